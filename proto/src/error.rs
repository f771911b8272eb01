//! What can go wrong. These are values: the lane's owner gives each its error class and its words.

use std::sync::Arc;

use rmpi_transport::{Fault, Peer};

use crate::Envelope;
use crate::ids::{Context, Tag};

/// The box keeps results one pointer wide, so that they stay in registers.
pub type Result<T> = std::result::Result<T, Box<Error>>;

/// Two CRC-32s that should have been equal.
#[derive(Clone, Copy, Debug)]
pub struct Checksums {
    /// What the sender computed.
    pub sent: u32,
    /// What the receiver computed.
    pub received: u32,
}

/// Why one call or one request has failed. The lane goes on working.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the variants explain the fields")]
pub enum Error {
    /// A message of `sent` bytes has matched a receive with `room` for fewer.
    Truncated { envelope: Envelope, sent: usize, room: usize },
    /// A message of `sent` bytes ends inside a basic element of the receive's datatype.
    SplitElement { envelope: Envelope, sent: usize },
    /// A message's data was damaged in transit.
    Damaged { envelope: Envelope, from: Peer, checksums: Checksums },
    /// The process at the other end has failed, or one that the operation depends on.
    PeerFailed { context: Context, peer: Peer },
    /// The context has been revoked.
    Revoked { context: Context },
    /// `count` elements of `size` bytes are more than an address space holds.
    BufferTooLong { count: usize, size: usize },
    /// An allocation has failed.
    OutOfMemory { bytes: u128 },
    /// The request table is full.
    TooManyRequests { limit: usize },
    /// As many messages as the caller allows have been matched by a probe and not received.
    TooManyProbed { limit: usize },
    /// A message that a probe has matched has been received already.
    AlreadyReceived,
    /// The error that the lane's owner gave to [`Lane::complete_task`](crate::Lane::complete_task).
    Task(Arc<dyn std::error::Error + Send + Sync>),
}

/// Something that no call can return, and that goes to [`Environment::report`](crate::Environment::report).
///
/// After any but a transport's fault, messages have been lost and the job must end.
#[derive(Debug)]
#[allow(missing_docs, reason = "the variants explain the fields")]
pub enum Failure {
    /// The transport has lost a peer, or cannot go on. See [`peer_failure`](crate::peer_failure).
    Transport(Fault),
    /// A header or a control frame was damaged, so it is unknown which message it belongs to.
    DamagedHeader { from: Peer, tag: Tag, checksums: Checksums },
    /// A frame breaks the protocol.
    Malformed { from: Peer },
    /// An unexpected message cannot be kept.
    Unexpected(Box<Error>),
    /// A request has failed after its owner had freed it.
    FreedRequest(Box<Error>),
}

/// Makes room for exactly `more` further values, or fails where a plain allocation would end the process.
#[inline]
pub(crate) fn reserve_exact<T>(values: &mut Vec<T>, more: usize) -> Result<()> {
    values.try_reserve_exact(more).map_err(|_| out_of_memory::<T>(values.len().saturating_add(more)))
}

#[cold]
pub(crate) fn out_of_memory<T>(count: usize) -> Box<Error> {
    Box::new(Error::OutOfMemory { bytes: count as u128 * size_of::<T>() as u128 })
}
