//! Probes, and the messages that a matched probe sets aside.

use rmpi_transport::LANES;

use super::Channel;
use crate::base::buffer::Buffer;
use crate::base::generation::Encoding;
use crate::base::status::{Outcome, Status};
use crate::pt2pt::observer;
use crate::runtime::engine::{self, Awaited};
use crate::runtime::request::Request;
use crate::runtime::stall_watch::WaitReason;
use crate::runtime::{failures, instrumentation, overrun, progress};
use crate::{Class, Context, Rank, Result, Tag};

/// A message's index is its number and its lane. The first 1,024 numbers of a lane have 8,192 generations.
const MESSAGES: Encoding = Encoding { bits: 27, low_index_bits: 13, index_bits: 26 };
/// Messages that one lane can set aside for `MPI_Mrecv`.
const MOST_PROBED: usize = (1 << MESSAGES.index_bits) / LANES;

impl Channel {
    /// What `look` finds from `source`, or else the reason why it never will.
    #[inline(always)]
    fn unless_hopeless<T>(&self, source: Rank, look: impl FnOnce() -> Option<T>) -> Option<Result<T>> {
        // A failed process's messages have all come, so the look must follow the question.
        match failures::is_disturbed().then(|| self.obstacle(source)).flatten() {
            Some(error) if error.class() == Class::Revoked => Some(Err(error)),
            obstacle => look().map(Ok).or(obstacle.map(Err)),
        }
    }

    /// Makes progress until `look` finds a message for a pattern.
    #[inline(always)]
    fn await_message<T>(&self, source: Rank, tag: Tag, mut look: impl FnMut() -> Option<T>) -> Result<T> {
        progress::wait_for(
            || WaitReason::Message(self.envelope(source, tag)),
            Some(self.lane),
            Awaited::Arrival,
            || self.unless_hopeless(source, &mut look),
        )
    }

    /// Makes progress once, unless `look` finds a message for a pattern without.
    #[inline(always)]
    fn try_message<T>(
        &self,
        source: Rank,
        tag: Tag,
        mut look: impl FnMut() -> Option<T>,
    ) -> Result<Option<T>> {
        progress::attempt_for(
            || WaitReason::Message(self.envelope(source, tag)),
            Some(self.lane),
            Awaited::Anything,
            || self.unless_hopeless(source, &mut look),
        )
        .transpose()
    }

    /// Waits for a message of any length, and returns its bytes.
    pub(crate) fn recv_bytes(&self, source: Rank, tag: Tag) -> Result<Vec<u8>> {
        let (message, status) = self.mprobe(source, tag)?;
        let mut bytes = vec![0; status.bytes];
        // SAFETY: the vector has that many bytes, and is left alone until the wait is over.
        unsafe { message.start_receive(Buffer::bytes(bytes.as_mut_ptr(), bytes.len())) }?.wait()?;
        Ok(bytes)
    }

    /// Waits for a message, and leaves it to be received.
    pub fn probe(&self, source: Rank, tag: Tag) -> Result<Status> {
        if !self.check_source(source, tag)? {
            return self.unless_revoked(Status::NO_PROCESS);
        }
        self.await_message(source, tag, || self.lane.lock().probe(self.envelope(source, tag)))
    }

    /// Looks for a message, and leaves it to be received.
    #[inline]
    pub fn iprobe(&self, source: Rank, tag: Tag) -> Result<Option<Status>> {
        if !self.check_source(source, tag)? {
            return self.unless_revoked(Some(Status::NO_PROCESS));
        }
        self.try_message(source, tag, || self.lane.lock().probe(self.envelope(source, tag)))
    }

    #[inline(always)]
    fn take(&self, source: Rank, tag: Tag) -> Option<Result<usize>> {
        self.lane.lock().probe_and_take(self.envelope(source, tag), MOST_PROBED).map(|number| Ok(number?))
    }

    #[inline(always)]
    fn message(&self, number: usize) -> (Message, Status) {
        let (_, status, generation) = self.lane.lock().probed(number).expect("nobody else knows its number");
        (Message(Some(MESSAGES.encode((number * LANES + self.lane_index) as u32, generation))), status)
    }

    /// Waits for a message, and takes it away from every other receive.
    #[inline]
    pub fn mprobe(&self, source: Rank, tag: Tag) -> Result<(Message, Status)> {
        if !self.check_source(source, tag)? {
            return self.unless_revoked((Message::NO_PROCESS, Status::NO_PROCESS));
        }
        Ok(self.message(self.await_message(source, tag, || self.take(source, tag))??))
    }

    /// As [`improbe`](Self::improbe), with no progress.
    pub(crate) fn take_arrived(&self, source: Rank, tag: Tag) -> Option<(Message, Status)> {
        self.take(source, tag)?.ok().map(|number| self.message(number))
    }

    /// Looks for a message, and takes it away from every other receive.
    #[inline]
    pub fn improbe(&self, source: Rank, tag: Tag) -> Result<Option<(Message, Status)>> {
        if !self.check_source(source, tag)? {
            return self.unless_revoked(Some((Message::NO_PROCESS, Status::NO_PROCESS)));
        }
        let number = self.try_message(source, tag, || self.take(source, tag))?;
        Ok(number.transpose()?.map(|number| self.message(number)))
    }
}

/// A message that a probe has matched, and that only its holder can receive.
#[must_use]
pub struct Message(Option<u32>);

impl Message {
    /// What a probe of `MPI_PROC_NULL` finds.
    pub const NO_PROCESS: Message = Message(None);

    /// Turns the message into a number below 2²⁷, for a handle. [`Message::NO_PROCESS`] has none.
    pub fn into_handle(self) -> Option<u32> {
        self.0
    }

    /// The reverse of [`into_handle`](Self::into_handle).
    ///
    /// # Safety
    /// The handle must come from there, and be used once.
    #[inline]
    pub unsafe fn from_own_handle(handle: Option<u32>) -> Message {
        Message(handle)
    }

    /// The message behind a handle, if it has not been received, and its context.
    #[inline(always)]
    pub fn from_handle(handle: u32) -> Option<(Message, Context)> {
        let index = MESSAGES.index(handle);
        let lane = engine::try_get()?.lanes.get(index as usize % LANES)?;
        let (context, _, generation) = lane.lock().probed(index as usize / LANES)?;
        (MESSAGES.encode(index, generation) == handle).then_some((Message(Some(handle)), context))
    }

    #[inline(always)]
    fn index(&self) -> Option<usize> {
        self.0.map(|handle| MESSAGES.index(handle) as usize)
    }

    /// Receives it.
    ///
    /// # Safety
    /// The buffer must be writable.
    #[inline(always)]
    pub unsafe fn recv(self, buffer: Buffer) -> Result<Outcome> {
        if let Some(index) = self.index().filter(|_| !instrumentation::is_on()) {
            let lane = &engine::get().lanes[index % LANES];
            // SAFETY: `receive_probed_at_once` writes the buffer only before it returns, while `recv`'s caller keeps it
            // writable.
            let received = unsafe { lane.lock().receive_probed_at_once(index / LANES, &buffer) };
            if let Some(status) = received {
                progress::advance_pending_on(Some(lane));
                return Ok(status.into());
            }
        }
        // SAFETY: `recv`'s caller keeps the buffer writable during this call, which blocks below until the request is
        // done.
        let request = unsafe { self.irecv(buffer.clone()) }?;
        request.block();
        Ok(request.settle().0)
    }

    /// Starts to receive it.
    ///
    /// # Safety
    /// The buffer must stay writable, and be left alone, until the request is done.
    pub unsafe fn irecv(self, buffer: Buffer) -> Result<Request> {
        let handle = self.0.filter(|_| instrumentation::is_on());
        let context = handle.and_then(Message::from_handle).map(|(_, context)| context);
        let after_start =
            context.and_then(|context| observer::get().before_matched_receive(context, &buffer));
        let buffer = if after_start.is_some() { overrun::confine(&buffer.view()) } else { buffer };
        // SAFETY: `start_receive` needs the buffer until the request is done, and `irecv`'s caller lends it for that long.
        let request = unsafe { self.start_receive(buffer) }?;
        match after_start {
            Some(after_start) => after_start(request),
            None => Ok(request),
        }
    }

    /// As [`irecv`](Self::irecv), unobserved.
    ///
    /// # Safety
    /// The buffer must stay writable, and be left alone, until the request is done.
    pub(crate) unsafe fn start_receive(self, buffer: Buffer) -> Result<Request> {
        let Some(index) = self.index() else {
            return Request::ready(Status::NO_PROCESS);
        };
        // SAFETY: the engine writes the buffer until the request is done, and this function's caller lends it for that
        // long. The message's number is valid, since only its holder can receive it.
        Request::started(unsafe {
            engine::get().lanes[index % LANES].lock().receive_probed(index / LANES, buffer)
        })
    }
}
