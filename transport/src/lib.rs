//! Moves bytes between the processes of a job, through shared memory or TCP.
//!
//! This crate is internal to rmpi and may change in any release. It knows nothing of tags,
//! communicators or datatypes.

pub mod bootstrap;
pub mod codec;
pub mod key;
mod peer;

pub use key::Key;
pub use peer::{JobId, Peer, ProcessName};
