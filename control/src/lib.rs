//! How processes find and trust each other.
//!
//! This crate is internal to rmpi and may change in any release. Ranks and rmpirun both use it.
//!
//! A rank learns of its job through [`bootstrap`]. Every connection proves the job's [`Key`], and then carries
//! messages in the encoding of [`codec`].

#![cfg_attr(test, allow(clippy::undocumented_unsafe_blocks))]

pub mod bootstrap;
pub mod codec;
pub mod descriptors;
pub mod diagnostics;
pub mod dpm;
pub mod key;
pub mod log;
mod name;
pub mod network;
pub mod spawn_protocol;

pub use key::Key;
pub use name::{JobId, ProcessName};
