//! Sends, receives and probes, and their buffered, persistent and partitioned forms.

pub(crate) mod active_message;
pub(crate) mod any_source;
pub mod channel;
pub(crate) mod contexts;
pub(crate) mod exit_barrier;
pub(crate) mod observer;
pub mod p2p;
pub mod partitioned;
pub(crate) mod revocation;
