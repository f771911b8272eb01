//! What a transport carries: frames of a fixed head and a body, in order between each pair.

use std::io;
use std::net::SocketAddr;
use std::ptr::NonNull;

use crate::Peer;

/// The caller's header. The transport does not look inside. Words, unlike bytes, travel in registers.
pub type Head = [u64; HEAD / 8];
/// The size of a [`Head`].
pub const HEAD: usize = 32;
/// A body of this size needs no room but the queue's, so it can always be sent in the end.
pub const SMALL_BODY: usize = 2048;
/// The longest body that [`Transport::send`](crate::Transport::send) takes whole.
pub const WHOLE_BODY: usize = 16 << 10;
/// Long data is cut at multiples of this, so that no cut falls inside a number.
pub const GRAIN: usize = 64;

/// Whether a poll goes on after a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// Deliver the next frame too.
    Continue,
    /// The sender's later frames had better wait for the next poll. Other senders' need not.
    Pause,
    /// The caller has what it came for: later frames stay where they are.
    Stop,
}

/// Receives frames.
///
/// # Safety
/// Memory returned by [`place`](Sink::place) must be writable for `len` bytes, and stay so until
/// that frame is delivered, which may be in a later poll.
pub unsafe trait Sink {
    /// Takes a frame. The body is lent for this call only.
    fn frame(&mut self, from: Peer, head: &Head, body: &[u8]) -> Flow;

    /// Offers memory for a body that has yet to arrive, which saves a copy. The frame is delivered
    /// later, with its body lying there.
    fn place(&mut self, from: Peer, head: &Head, len: usize) -> Option<NonNull<u8>>;

    /// The [`Rdma`](crate::Rdma) with this token is complete: its bytes are in their new place.
    fn rdma_done(&mut self, token: u32);
}

/// A failure after which frames have been lost.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// A connection could not be made.
    #[error("cannot connect to {address}: {cause}")]
    Connect {
        /// Who was called.
        peer: Peer,
        /// Where.
        address: SocketAddr,
        /// What the system said.
        cause: io::Error,
    },
    /// Nothing has got through for the host timeout. The peer may be alive.
    #[error("nothing gets through to {address} within {seconds} s (--host-timeout sets the limit): {cause}")]
    Unreachable {
        /// Who cannot be reached.
        peer: Peer,
        /// Where it listens.
        address: SocketAddr,
        /// The host timeout.
        seconds: f32,
        /// What went wrong last.
        cause: io::Error,
    },
    /// A connection ended.
    #[error("the connection was lost{}: {cause}", if *.undelivered { " with messages undelivered" } else { "" })]
    Lost {
        /// Who was at its other end.
        peer: Peer,
        /// Whether its host had yet to acknowledge some of what we sent.
        undelivered: bool,
        /// What the system said.
        cause: io::Error,
    },
    /// The stream of frames makes no sense.
    #[error("checksum mismatch in a frame's length or position: the data was damaged in transit")]
    Damaged {
        /// Who sent it.
        peer: Peer,
    },
    /// An encrypted record is not what the peer has sent.
    #[error(
        "encrypted data was damaged or tampered with in transit. With --retransmit it would be sent again"
    )]
    Tampered {
        /// Who seemed to send it.
        peer: Peer,
    },
    /// This process cannot take or watch connections.
    #[error("cannot accept a connection: {0}")]
    Local(#[from] io::Error),
    /// This process's endpoint of libfabric has stopped working.
    #[error("{0}")]
    Fabric(io::Error),
}

impl Fault {
    /// The peer that it concerns.
    pub fn peer(&self) -> Option<Peer> {
        match *self {
            Fault::Connect { peer, .. }
            | Fault::Unreachable { peer, .. }
            | Fault::Lost { peer, .. }
            | Fault::Damaged { peer }
            | Fault::Tampered { peer } => Some(peer),
            Fault::Local(_) | Fault::Fabric(_) => None,
        }
    }
}
