//! Active messages: packets that their target handles with no call from its program.
//!
//! An object that other processes reach this way, such as a window, registers a [`Handler`] and gets a number. Origins
//! send their packets with that number as the tag, in the context of the handler's [`Protocol`]. The lane's
//! `dispatcher` receives them, and `service` polls the dispatchers from every progress call and from the progress
//! thread.

mod dispatcher;
mod service;

use rmpi_transport::LANES;

pub(crate) use self::dispatcher::{Dispatcher, announce_failures};
pub(crate) use self::service::{Registration, SERVER_POLLS, poll_from_program, register};
use super::channel::Channel;
use crate::{Context, Rank, Result};

/// The longest packet. Each running dispatcher keeps a buffer of this size.
pub(crate) const PACKET: usize = 8 << 10;

/// The kinds of handler. Each has a context and dispatchers of its own, so that a packet costs no dynamic dispatch.
#[derive(Clone, Copy)]
pub(crate) enum Protocol {
    /// One-sided operations and locks.
    Window,
    /// Additions to a shared file pointer.
    Counter,
}

impl Protocol {
    const ALL: [Protocol; 2] = [Protocol::Window, Protocol::Counter];
    const COUNT: usize = Protocol::ALL.len();

    fn context(self) -> Context {
        Context(u64::from_le_bytes(match self {
            Protocol::Window => *b"rma-pkts",
            Protocol::Counter => *b"ctr-pkts",
        }))
    }

    /// The channel on which the members of `members` send each other packets.
    pub fn channel(self, members: &Channel) -> Channel {
        Channel::new(self.context(), members.lane(), members.rank(), members.peers().clone())
    }
}

/// The target's side of one object. Its methods run on any thread, and never run a user's code. Their errors end the
/// job, since no call could return them, unless they say that the origin has died.
pub(crate) trait Handler: Send + Sized + 'static {
    /// No other type of handler has the same.
    const PROTOCOL: Protocol;

    /// A static with one dispatcher for each lane.
    fn dispatchers() -> &'static [Dispatcher<Self>; LANES];

    /// Carries out a packet. The future is polled to its end, and the lane's next packet waits for it.
    fn serve(&mut self, origin: Rank, packet: &[u8]) -> impl Future<Output = Result<()>> + Send;

    /// Some process has failed, which may be none of the handler's origins.
    fn note_failures(&mut self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Whether [`poll_timeout`](Self::poll_timeout) must be called even if no packet comes.
    fn has_timeout(&self) -> bool {
        false
    }

    /// Does the work that the passing of time has made due.
    fn poll_timeout(&mut self) -> Result<()> {
        Ok(())
    }
}
