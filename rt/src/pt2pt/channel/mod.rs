//! Sends and receives within one context. `probe` has the probes.

mod interruption;
mod probe;

use std::sync::Arc;

use rmpi_transport::{Direction, Peer, RemoteAddress, SMALL_BODY};

pub use self::probe::Message;
use super::any_source::{self, Acknowledgements, OnFailure};
use super::observer::{self, ObservedSend};
pub use crate::base::buffer::Combine;
use crate::base::buffer::{Allocate, Buffer};
use crate::base::lock;
use crate::base::status::{Outcome, Status};
pub use crate::runtime::engine::Mode;
use crate::runtime::engine::{self, Awaited, Envelope, SharedLane};
use crate::runtime::failures::{self, FirstFailure};
use crate::runtime::instrumentation;
use crate::runtime::request::Request;
use crate::runtime::stall_watch::WaitReason;
use crate::runtime::{overrun, progress, task};
use crate::{Context, Error, Rank, Result, Tag, error};

/// A context, and the processes that its ranks stand for.
#[derive(Clone)]
pub struct Channel {
    context: Context,
    lane: &'static SharedLane,
    lane_index: usize,
    rank: Rank,
    peers: Arc<[Peer]>,
    /// It carries the program's own messages, and those are being checked or recorded.
    observed: bool,
    /// Present if it carries the program's own messages, and the job goes on without a process that fails.
    acknowledgements: Option<Arc<Acknowledgements>>,
    first_failure: FirstFailure,
}

impl Channel {
    /// Calls address `peers` by position, and receivers see `rank` as the source. All members must
    /// give the same context and lane. MPI must have been initialised.
    pub fn new(context: Context, lane: usize, rank: Rank, peers: Arc<[Peer]>) -> Channel {
        Channel {
            context,
            lane: &engine::get().lanes[lane],
            lane_index: lane,
            rank,
            peers,
            observed: false,
            acknowledgements: None,
            first_failure: FirstFailure::default(),
        }
    }

    /// Marks it as carrying the program's own messages, which the tools observe if any is on. `members` are those of its
    /// communicator, in both groups.
    pub(crate) fn of_program(self, members: &Arc<[Peer]>) -> Channel {
        let acknowledgements =
            failures::is_tolerated().then(|| Arc::new(Acknowledgements::new(members.clone())));
        Channel { observed: instrumentation::is_on(), acknowledgements, ..self }
    }

    /// Its context.
    #[inline]
    pub fn context(&self) -> Context {
        self.context
    }

    /// Its lane.
    #[inline]
    pub fn lane(&self) -> usize {
        self.lane_index
    }

    /// What receivers see as the source.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The processes that ranks stand for.
    #[inline]
    pub fn peers(&self) -> &Arc<[Peer]> {
        &self.peers
    }

    #[cold]
    fn bad_rank(&self, role: &str, rank: Rank) -> Error {
        error!(Rank, "the {role} is {rank}, but ranks go from 0 to {}", self.peers.len() as i64 - 1)
    }

    #[cold]
    fn bad_tag(tag: Tag) -> Error {
        error!(Tag, "the tag is {tag}, but must be from 0 to {}", Tag::MAX)
    }

    /// Checks a send's envelope. Returns the process, or `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn destination(&self, dest: Rank, tag: Tag) -> Result<Option<Peer>> {
        match self.peers.get(dest.0 as usize) {
            _ if tag.0 < 0 => Err(Self::bad_tag(tag)),
            None if dest != Rank::NULL => Err(self.bad_rank("destination", dest)),
            peer => Ok(peer.copied()),
        }
    }

    /// Checks a receive's envelope. Returns `false` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn check_source(&self, source: Rank, tag: Tag) -> Result<bool> {
        if tag.0 < 0 && tag != Tag::ANY {
            Err(Self::bad_tag(tag))
        } else if (source.0 as usize) < self.peers.len() || source == Rank::ANY {
            Ok(true)
        } else if source == Rank::NULL {
            Ok(false)
        } else {
            Err(self.bad_rank("source", source))
        }
    }

    #[inline(always)]
    fn envelope(&self, source: Rank, tag: Tag) -> Envelope {
        Envelope { context: self.context, source, tag }
    }

    /// Checks a send's envelope, and starts it.
    ///
    /// # Safety
    /// The buffer must stay readable and unchanged until the program learns that the request is done.
    #[inline(always)]
    unsafe fn start_send(&self, buffer: &Buffer, dest: Rank, tag: Tag, mode: Mode) -> Result<Request> {
        let Some(peer) = self.destination(dest, tag)? else { return self.with_no_process(Status::EMPTY) };
        // SAFETY: either way the buffer is read only until the program learns that the request is done, and
        // `start_send`'s caller lends it for that long.
        unsafe {
            if self.observed {
                return self.send_observed(&buffer.view(), peer, tag, mode);
            }
            self.send_unobserved(buffer, peer, tag, mode)
        }
    }

    /// Starts a send whose envelope has been checked, between the observer's two steps.
    ///
    /// # Safety
    /// The buffer must stay readable and unchanged until the program learns that the request is done.
    #[cold]
    #[inline(never)]
    unsafe fn send_observed(&self, buffer: &Buffer, to: Peer, tag: Tag, mode: Mode) -> Result<Request> {
        // SAFETY: the observer and the engine both read the buffer only until the program learns that the request is
        // done, and this function's caller keeps it readable for that long.
        unsafe {
            let ObservedSend { buffer, mode, after_start } =
                observer::get().before_send(self.context, to, tag, buffer, mode)?;
            after_start(self.send_unobserved(&buffer, to, tag, mode)?)
        }
    }

    /// Starts a send whose envelope has been checked.
    ///
    /// # Safety
    /// The buffer must stay readable and unchanged until the request is done.
    #[inline(always)]
    unsafe fn send_unobserved(&self, buffer: &Buffer, to: Peer, tag: Tag, mode: Mode) -> Result<Request> {
        // SAFETY: the engine reads the buffer until the request is done, and this function's caller keeps it readable
        // and unchanged until then.
        Request::started(unsafe { self.lane.lock().send(to, self.envelope(self.rank, tag), buffer, mode) })
    }

    /// Starts to read a buffer's bytes from memory that a member has exposed, or to write them there. Returns `None`
    /// if RDMA cannot do it.
    ///
    /// # Safety
    /// The buffer must stay valid, and be left alone, until the request is done.
    pub(crate) unsafe fn start_rdma(
        &self,
        rank: Rank,
        direction: Direction,
        buffer: &Buffer,
        remote: RemoteAddress,
    ) -> Result<Option<Request>> {
        let (target, envelope) = ((self.peers[rank.0 as usize], remote), self.envelope(rank, Tag::ANY));
        // SAFETY: the caller lends the buffer until the request is done.
        let started = unsafe { self.lane.lock().start_rdma(target, direction, buffer, envelope) };
        started.transpose().map(Request::started).transpose()
    }

    /// Starts a send that owns its bytes, and completes in the background.
    pub(crate) fn post(&self, bytes: Vec<u8>, dest: Rank, tag: Tag) -> Result<()> {
        // SAFETY: the task keeps the bytes until the send is over.
        let sending =
            unsafe { self.isend(Buffer::bytes(bytes.as_ptr(), bytes.len()), dest, tag, Mode::Standard) }?;
        Request::spawn(async move { sending.await.inspect(|_| drop(bytes)) }).map(drop)
    }

    /// Sends this process an empty message in the name of `source`. It may overtake earlier ones.
    pub(crate) fn signal_self(&self, source: Rank, tag: Tag) -> Result<()> {
        let (mut lane, envelope) = (self.lane.lock(), self.envelope(source, tag));
        if lane.signal_self(envelope) {
            return Ok(());
        }
        // SAFETY: the buffer is empty.
        let sending =
            unsafe { lane.send(self.peers[self.rank.0 as usize], envelope, &Buffer::EMPTY, Mode::Standard) };
        drop(lane);
        Request::started(sending)?.free()
    }

    /// Sends a message.
    ///
    /// # Safety
    /// The buffer must be readable.
    #[inline(always)]
    pub unsafe fn send(&self, buffer: &Buffer, dest: Rank, tag: Tag, mode: Mode) -> Result<()> {
        let mode = if mode == Mode::Standard { Mode::Blocking } else { mode };
        // SAFETY: `send`'s caller keeps the buffer readable during this call, which waits below until the request is
        // done.
        let request = unsafe { self.start_send(buffer, dest, tag, mode) }?;
        self.block_on(&request);
        request.finish().map(drop)
    }

    /// As [`Request::block`], for a request of this channel's.
    #[inline(always)]
    fn block_on(&self, request: &Request) {
        if request.is_done() { self.advance_pending() } else { request.block_if_active() }
    }

    /// Advances the operations that are under way, above all on this channel's lane.
    #[inline(always)]
    pub(crate) fn advance_pending(&self) {
        progress::advance_pending_on(Some(self.lane));
    }

    /// Starts to send a message.
    ///
    /// # Safety
    /// The buffer must stay readable and unchanged until the request is done.
    #[inline(always)]
    pub unsafe fn isend(&self, buffer: Buffer, dest: Rank, tag: Tag, mode: Mode) -> Result<Request> {
        // SAFETY: the returned request is the send's own, until whose completion `isend`'s caller keeps the buffer
        // readable and unchanged.
        unsafe { self.start_send(&buffer, dest, tag, mode) }
    }

    /// Checks a receive's envelope, and posts it.
    ///
    /// # Safety
    /// The buffer must stay writable and be left alone, and any operand of `combine` must stay readable, until the
    /// request is done.
    #[inline(always)]
    unsafe fn start_receive(
        &self,
        buffer: Buffer,
        combine: Option<Combine>,
        (source, tag): (Rank, Tag),
        on_failure: OnFailure,
    ) -> Result<Request> {
        if !self.check_source(source, tag)? {
            return self.with_no_process(Status::NO_PROCESS);
        }
        // SAFETY: the engine uses the buffer and the operand until the returned request is done, and `start_receive`'s
        // caller lends both for that long.
        unsafe {
            if self.observed || (source == Rank::ANY && self.acknowledgements.is_some()) {
                return self.receive_wrapped(&buffer.view(), None, source, tag, on_failure);
            }
            self.post_receive(buffer, combine, source, tag)
        }
    }

    /// The one process that a receive from `source` waits for, if there is one.
    #[inline(always)]
    fn sender(&self, source: Rank) -> Peer {
        self.peers.get(source.0 as usize).copied().unwrap_or(rmpi_proto::NO_PEER)
    }

    /// Posts a receive whose envelope has been checked.
    ///
    /// # Safety
    /// As for [`start_receive`](Self::start_receive).
    #[inline(always)]
    unsafe fn post_receive(
        &self,
        buffer: Buffer,
        combine: Option<Combine>,
        source: Rank,
        tag: Tag,
    ) -> Result<Request> {
        let peer = self.sender(source);
        // SAFETY: the caller lends the buffer and the operand until the request is done.
        Request::started(unsafe {
            self.lane.lock().receive_from(peer, self.envelope(source, tag), buffer, combine)
        })
    }

    /// Posts one of the program's receives, whose envelope has been checked, if tools observe it, any process's failure
    /// may end it, or `allocate` is to replace its buffer.
    ///
    /// # Safety
    /// Either buffer must stay writable, and be left alone, until the request is done.
    #[cold]
    #[inline(never)]
    unsafe fn receive_wrapped(
        &self,
        buffer: &Buffer,
        allocate: Option<Allocate>,
        source: Rank,
        tag: Tag,
        on_failure: OnFailure,
    ) -> Result<Request> {
        let after_start =
            self.observed.then(|| observer::get().before_receive(self.context, self.peers.clone(), buffer));
        let buffer = if self.observed { overrun::confine(buffer) } else { buffer.clone() };
        // SAFETY: the engine writes the buffer until the request is done, and this function's caller leaves it alone for that long.
        let mut request = unsafe {
            match allocate {
                None => self.post_receive(buffer, None, source, tag),
                Some(allocate) => Request::started(self.lane.lock().receive_any_length(
                    self.sender(source),
                    self.envelope(source, tag),
                    allocate,
                )),
            }
        }?;
        if let Some(after_start) = after_start {
            request = after_start(request)?;
        }
        if source == Rank::ANY && self.acknowledgements.is_some() {
            request = any_source::wrap(self, request, on_failure)?;
        }
        Ok(request)
    }

    /// Starts to receive a message.
    ///
    /// # Safety
    /// The buffer must stay writable, and be left alone, until the request is done.
    #[inline(always)]
    pub unsafe fn irecv(&self, buffer: Buffer, source: Rank, tag: Tag) -> Result<Request> {
        // SAFETY: there is no operand, and `irecv`'s caller keeps the buffer writable and leaves it alone until the
        // request is done.
        unsafe { self.start_receive(buffer, None, (source, tag), OnFailure::Fail) }
    }

    /// Starts to receive a message of any length. `allocate` runs under the lane's lock, on any thread.
    ///
    /// # Safety
    /// The buffer that `allocate` returns must stay writable, and be left alone, until the request is done.
    pub unsafe fn irecv_any_length(&self, allocate: Allocate, source: Rank, tag: Tag) -> Result<Request> {
        if !self.check_source(source, tag)? {
            return self.with_no_process(Status::NO_PROCESS);
        }
        // SAFETY: the empty buffer has no bytes, and this function's caller lends the one that replaces it.
        unsafe { self.receive_wrapped(&Buffer::EMPTY, Some(allocate), source, tag, OnFailure::Fail) }
    }

    /// `MPI_Irecv`. It differs from [`irecv`](Self::irecv) when a receive from any source meets a failed process. It
    /// then seems done, but [`Request::settle`] gives `MPIX_ERR_PROC_FAILED_PENDING` and the request, still active.
    ///
    /// # Safety
    /// The buffer must stay writable, and be left alone, until the request has ended.
    #[inline(always)]
    pub unsafe fn irecv_resumable(&self, buffer: Buffer, source: Rank, tag: Tag) -> Result<Request> {
        // SAFETY: there is no operand, and the caller lends the buffer until the receive is over.
        unsafe { self.start_receive(buffer, None, (source, tag), OnFailure::StayPending) }
    }

    /// Starts to receive a message that is reduced into a contiguous buffer as it arrives.
    ///
    /// # Safety
    /// Until the request is done, `out` must stay writable and be left alone, and the operand must stay readable.
    #[inline]
    pub unsafe fn irecv_combining(
        &self,
        out: Buffer,
        combine: Combine,
        source: Rank,
        tag: Tag,
    ) -> Result<Request> {
        assert!(out.as_contiguous().is_some());
        // SAFETY: the buffer is contiguous, as just asserted, and this function's caller lends it and the operand until
        // the request is done.
        unsafe { self.start_receive(out, Some(combine), (source, tag), OnFailure::Fail) }
    }

    /// Receives a message.
    ///
    /// # Safety
    /// The buffer must be writable.
    #[inline(always)]
    pub unsafe fn recv(&self, buffer: Buffer, source: Rank, tag: Tag) -> Result<Status> {
        // SAFETY: `recv_outcome` is done with the buffer when it returns, and `recv`'s caller keeps it writable until
        // then.
        unsafe { self.recv_outcome(buffer, source, tag) }?.into_result()
    }

    /// As [`recv`](Self::recv), but a failed receive keeps its status.
    ///
    /// # Safety
    /// The buffer must be writable.
    #[inline(always)]
    pub unsafe fn recv_outcome(&self, buffer: Buffer, source: Rank, tag: Tag) -> Result<Outcome> {
        if let Some(&peer) = self.peers.get(source.0 as usize).filter(|_| !self.observed)
            // SAFETY: `receive_at_once` writes the buffer only before it returns, while this function's caller keeps it
            // writable. The tag need not be checked, since an invalid one matches no message.
            && let Some(status) = unsafe {
                self.lane.lock().receive_at_once(peer, self.envelope(source, tag), &buffer, progress::direct_polls())
            }
        {
            // Nothing is under way on this lane, but there may be tasks and other lanes.
            if task::any() || lock::is_engaged() {
                self.advance_pending();
            }
            return Ok(status.into());
        }
        // SAFETY: this function's caller keeps the buffer writable during the call, which waits below until the request
        // is done.
        let request = unsafe { self.irecv(buffer, source, tag) }?;
        self.block_on(&request);
        Ok(request.settle().0)
    }

    /// Starts a send and a receive, or neither.
    ///
    /// # Safety
    /// Until its request is done, the first buffer must stay readable and unchanged, and the second writable.
    #[inline]
    pub(crate) unsafe fn start_both(
        &self,
        send: (&Buffer, Rank, Tag),
        recv: (Buffer, Rank, Tag),
        mode: Mode,
    ) -> Result<[Request; 2]> {
        self.destination(send.1, send.2)?;
        // SAFETY: `start_both`'s caller lends each buffer until its request is done. If the send cannot start, the
        // receive is cancelled and waited for here.
        unsafe {
            let receiving = self.irecv(recv.0, recv.1, recv.2)?;
            match self.start_send(send.0, send.1, send.2, mode) {
                Ok(sending) => Ok([sending, receiving]),
                Err(error) => receiving.cancel().and_then(|()| receiving.wait()).and(Err(error)),
            }
        }
    }

    /// Sends and receives at once. Each triple is a buffer, a rank and a tag.
    ///
    /// # Safety
    /// The first buffer must be readable, and the second writable.
    #[inline]
    pub unsafe fn sendrecv(&self, send: (&Buffer, Rank, Tag), recv: (Buffer, Rank, Tag)) -> Result<Outcome> {
        if send.0.len() <= SMALL_BODY && self.check_source(recv.1, recv.2)? {
            // A short message mostly leaves at once, and the receive then needs no request.
            // SAFETY: `sendrecv`'s caller lends both buffers during this call. The receive blocks, and the send is
            // waited for below even if that fails.
            let (sending, outcome) = unsafe {
                let sending = self.start_send(send.0, send.1, send.2, Mode::Blocking)?;
                (sending, self.recv_outcome(recv.0, recv.1, recv.2))
            };
            return sending.wait().and(outcome);
        }
        // SAFETY: `sendrecv`'s caller lends both buffers during this call, which waits below for both requests.
        let [sending, receiving] = unsafe { self.start_both(send, recv, Mode::Blocking) }?;
        self.block_on(&receiving);
        let (outcome, _) = receiving.settle();
        sending.wait().map(|_| outcome)
    }

    /// Makes progress, above all on this channel's lane, until `done` returns `true`.
    ///
    /// Whoever makes it so from outside the engine must wake this process afterwards.
    #[inline]
    pub fn wait_until(&self, mut done: impl FnMut() -> bool) {
        progress::wait(Some(self.lane), Awaited::Anything, || done().then_some(()));
    }

    /// As [`wait_until`](Self::wait_until), for something that another rank has to do.
    /// `awaited_rank` names that rank in a stall report.
    #[inline]
    pub(crate) fn wait_for_rank(&self, awaited_rank: impl Fn() -> usize, mut done: impl FnMut() -> bool) {
        let wait_reason = || WaitReason::Member(self.context, self.peers[awaited_rank()]);
        progress::wait_for(wait_reason, Some(self.lane), Awaited::Anything, || done().then_some(()));
    }
}
