//! What a request holds: one send or receive, and how far it has come.

use std::any::Any;

use rmpi_transport::{Exposure, Peer};

use crate::buffer::{Allocate, Buffer, Combine};
use crate::ids::{Context, Rank, Tag};
use crate::wire::RdmaHeader;
use crate::{Envelope, Error, Status};

/// Stands for no process in particular.
pub const NO_PEER: Peer = Peer(u32::MAX);

/// How far a transfer has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// A receive that has no message yet.
    Posted,
    /// A receive that has one.
    Matched,
    /// The lane's own receive for the data of an unexpected message.
    Storing,
    /// A send whose envelope has not left.
    Queued,
    /// A send whose `Rts` or `EagerSync` has left.
    AwaitingMatch,
    /// Such a send that has been cancelled. It waits for a `CancelAck`, or for a `Cts` or `Fin` if that was too late.
    Cancelling,
    /// A send whose data is under way.
    Sending,
    Cancelled,
    /// A read or a write of a peer's memory, with no message.
    OneSided,
    /// No transfer, but a request of the lane's owner.
    Task,
}

/// When a send may complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Once the buffer can be used again.
    Standard,
    /// Once a receive has matched it too.
    Synchronous,
    /// As `Standard`, for a caller that waits at once. The receiver then has no need to read the data from this
    /// process's memory, which saves the `Fin`.
    Blocking,
    /// As `Standard`, from a copy that the program has made room for, so `--check` must not make it synchronous.
    Buffered,
}

/// What few transfers need.
#[derive(Default)]
pub struct Extra {
    pub error: Option<Box<Error>>,
    pub combine: Option<Combine>,
    /// Present in a receive of any length, until it has a buffer.
    pub allocate: Option<Allocate>,
    /// The memory into which an unexpected message arrives, or into which it began to.
    pub storage: Vec<u8>,
    /// A send's buffer, while its receiver may read it by RDMA.
    pub exposure: Option<Exposure>,
    /// The `RtsRdma` of such a send, or of a receive that is reading.
    pub rts: Option<RdmaHeader>,
    /// The status of a task, or of a transfer that was interrupted.
    pub status: Option<Status>,
    /// A custom request's value.
    pub custom: Option<Box<dyn Any + Send + Sync>>,
}

/// A send or a receive. It is small, since a program may have millions.
pub struct Transfer {
    pub buffer: Buffer,
    /// The message's envelope, or the pattern of a receive that has not matched yet.
    pub envelope: Envelope,
    /// The message's length, which a receive's buffer may fall short of.
    pub total: usize,
    pub moved: usize,
    pub extra: Option<Box<Extra>>,
    /// The other end, or [`NO_PEER`] in a receive that any process may match.
    pub peer: Peer,
    pub stage: Stage,
    pub mode: Mode,
    /// The receiver may read the buffer, so the send lasts until its `Fin`.
    pub exposed: bool,
    /// Nobody will ask for the outcome.
    pub detached: bool,
}

impl Transfer {
    #[inline(always)]
    pub const fn new(stage: Stage, buffer: Buffer, envelope: Envelope) -> Transfer {
        let (peer, mode) = (NO_PEER, Mode::Standard);
        Transfer {
            buffer,
            envelope,
            total: 0,
            moved: 0,
            extra: None,
            peer,
            stage,
            mode,
            exposed: false,
            detached: false,
        }
    }

    /// One that moves no data.
    #[inline(always)]
    pub const fn idle(stage: Stage) -> Transfer {
        Transfer::new(
            stage,
            Buffer::EMPTY,
            Envelope { context: Context(0), source: Rank::ANY, tag: Tag::ANY },
        )
    }

    #[inline]
    pub fn extra(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    pub fn has_exposure(&self) -> bool {
        self.extra.as_ref().is_some_and(|extra| extra.exposure.is_some())
    }

    /// Records an error, unless there is one already.
    #[cold]
    pub fn fail(&mut self, error: Error) {
        self.extra().error.get_or_insert(Box::new(error));
    }

    #[inline(always)]
    pub fn outcome(&self) -> (Status, Option<&Error>) {
        let status = match self.stage {
            Stage::Matched => Status {
                source: self.envelope.source,
                tag: self.envelope.tag,
                bytes: self.total.min(self.buffer.len()),
                cancelled: false,
                signature: self.buffer.signature(),
            },
            stage => Status { cancelled: stage == Stage::Cancelled, ..Status::EMPTY },
        };
        match &self.extra {
            None => (status, None),
            Some(extra) => (extra.status.unwrap_or(status), extra.error.as_deref()),
        }
    }

    /// Ties a receive to its message.
    #[inline(always)]
    pub fn matched(&mut self, peer: Peer, envelope: Envelope, signature: u32, total: usize) {
        (self.stage, self.peer, self.envelope, self.total) = (Stage::Matched, peer, envelope, total);
        self.buffer.set_signature(signature);
        if total != self.buffer.len() && (total > self.buffer.len() || self.buffer.as_contiguous().is_none())
        {
            self.check_fit();
        }
    }

    /// Makes the buffer of a receive of any length. Then it fails a message that is too long, or that ends inside one
    /// of a scattered buffer's values.
    #[cold]
    fn check_fit(&mut self) {
        if let Some(allocate) = self.extra.as_mut().and_then(|extra| extra.allocate.take()) {
            self.buffer = allocate(self.total).with_signature(self.buffer.signature());
        }
        let (envelope, sent, room) = (self.envelope, self.total, self.buffer.len());
        if sent > room {
            self.fail(Error::Truncated { envelope, sent, room });
        } else if self.buffer.splits_a_value(sent) {
            self.fail(Error::SplitElement { envelope, sent });
        }
    }

    /// Where in a receive's buffer the next `len` bytes can be put as they are.
    #[inline]
    pub fn room_for(&self, len: usize) -> Option<*mut u8> {
        let plain = self.extra.as_ref().is_none_or(|extra| extra.combine.is_none());
        let start = self.buffer.as_contiguous().filter(|_| plain && self.moved + len <= self.buffer.len())?;
        Some(start.wrapping_add(self.moved))
    }

    /// Gives a receive its message's next bytes, and drops those that the buffer has no room for.
    #[inline(always)]
    pub fn store(&mut self, data: &[u8]) {
        let (offset, room) = (self.moved, self.buffer.len().saturating_sub(self.moved));
        self.moved += data.len();
        let data = &data[..data.len().min(room)];
        if data.is_empty() {
            return;
        }
        // SAFETY: `data` has been cut to the buffer's room. The caller of `Lane::receive` keeps the buffer
        // writable, and any operand readable, until the receive completes.
        unsafe {
            match self.extra.as_ref().and_then(|extra| extra.combine.as_ref()) {
                None => self.buffer.unpack_arrived(offset, data.as_ptr(), data.len()),
                Some(combine) => combine.apply(&self.buffer, offset, data),
            }
        }
    }
}
