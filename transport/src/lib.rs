//! Moves bytes between the processes of a job, through shared memory or TCP.
//!
//! This crate is internal to rmpi and may change in any release. It knows nothing of tags,
//! communicators or datatypes.
//!
//! A process meets its job through [`rmpi_control::bootstrap`], and opens a [`Fabric`] with one [`Port`] for each
//! lane. A port carries frames, in order between each pair of processes. The caller writes a frame
//! into memory that the port lends, and a [`Sink`] reads it from memory that the port lends. A port
//! never blocks: a caller with nothing to do follows a [`Backoff`], and then begins a [`Sleep`].

#![cfg_attr(test, allow(clippy::undocumented_unsafe_blocks))]

mod backoff;
mod bell;
mod copy;
mod courier;
mod fabric;
mod frame;
mod host;
mod peer;
mod port;
mod region;
mod shm;
mod sum;
mod sync;
mod tcp;

pub use backoff::{Backoff, CoreContention};
pub use copy::{copy, copy_out};
pub use courier::AdaptiveCopy;
pub use fabric::{Fabric, LANES, Options, SegmentServer};
pub use frame::{Fault, Flow, GRAIN, HEAD, Head, SMALL_BODY, Sink, WHOLE_BODY};
pub use host::Sleep;
pub use peer::Peer;
pub use port::Port;
pub use region::{Offer, Region, Ticket};
pub use sum::copy_summing;
pub use tcp::Contact;
