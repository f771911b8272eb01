//! Sends, receives and probes, and their buffered, persistent and partitioned forms.

pub mod channel;
pub(crate) mod exit_barrier;
pub mod p2p;
pub mod partitioned;
pub mod send_buffer;
