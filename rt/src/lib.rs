//! The rules of MPI: matching, protocols, requests, communicators and collectives.
//!
//! This crate is internal to rmpi and may change in any release. Programs use the `rmpi` crate or
//! the C and Fortran interfaces, which check and translate their arguments and call in here.

pub mod base;
pub mod coll;
pub mod comm;
pub mod dpm;
pub mod init;
pub mod io;
pub mod object;
pub mod pt2pt;
pub mod rma;
pub mod runtime;
pub mod tools;

pub use base::error::{Class, Error, Result};
pub use base::ids::{Context, Rank, Tag};
