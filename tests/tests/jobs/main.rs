//! Whole jobs, one module for each chapter. They are one binary so that they link once.

mod abi;
mod collectives;
mod communicators;
mod datatypes;
mod debugging;
mod environment;
mod fault_tolerance;
mod files;
mod fortran;
mod launcher;
mod lost_members;
mod network;
mod ofi;
mod openmpi_abi;
mod p2p;
mod processes;
mod rust;
mod toolchain;
mod variables;
mod windows;
