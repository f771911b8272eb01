//! One rank of a random, legal MPI program, which checks each result against the model.
//!
//! The rank first makes random calls. Then it receives whatever is left for it, cancels the receives that nothing
//! will match, and finalises. It waits as the runtime does: it polls, and then sleeps until it is woken.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use rmpi_transport::{Direction, Peer};

use super::buffers::{LONGEST, Layout, Memory, content};
use super::coverage::Path;
use super::job::Job;
use super::model::{Fate, MessageId, Model, ReceiveId};
use super::port::Port;
use super::random::Random;
use super::windows::{Access, Window};
use crate::ids::{Context, Rank, Tag};
use crate::{Awaited, Envelope, Error, Lane, Mode, RequestId, RequestState, Status};

#[derive(Clone, Copy, Debug)]
enum Work {
    Send { id: MessageId, synchronous: bool },
    Receive { id: ReceiveId, cancelled: bool },
    OneSided(Access),
}

struct Operation {
    request: RequestId,
    work: Work,
    memory: Memory,
}

/// What ends a rank's sleep, besides data.
#[derive(Clone, Copy)]
pub struct Sleep {
    pub wants_room: bool,
    pub until: Option<Instant>,
}

pub struct Program {
    pub me: usize,
    pub lane: Lane<Port>,
    pub sleep: Option<Sleep>,
    /// Receives that have reported damaged data.
    pub damage_reports: usize,
    random: Random,
    model: Rc<RefCell<Model>>,
    job: Job,
    /// Each rank's window, if the run has one-sided operations.
    windows: Rc<RefCell<Vec<Window>>>,
    /// The destination of each send that it has yet to make.
    sends: Vec<usize>,
    /// One send in this many is synchronous. Cancellations are half as common.
    rendezvous_one_in: usize,
    /// It mostly receives by the fast path, which needs an idle lane.
    prefers_fast_path: bool,
    operations: Vec<Operation>,
    /// The request that it is blocked on.
    waiting: Option<RequestId>,
    /// The lane's number and the model's for each message that a probe has matched.
    probed: Vec<(usize, ReceiveId)>,
    /// The memory of completed operations, which must stay blank.
    retired: Vec<Memory>,
    /// The memory of sends that were freed while active.
    detached: Vec<Memory>,
    /// The same for receives, with the message that each must get.
    freed_receives: Vec<(MessageId, Memory)>,
}

impl Program {
    pub fn new(lane: Lane<Port>, sends: Vec<usize>, windows: Rc<RefCell<Vec<Window>>>) -> Program {
        let Port { tap, random, .. } = &lane.transport;
        Program {
            me: tap.me,
            sleep: None,
            damage_reports: 0,
            random: random.clone(),
            model: tap.model.clone(),
            job: tap.job.clone(),
            windows,
            sends,
            rendezvous_one_in: random.pick(&[2, 5, 20]),
            prefers_fast_path: random.one_in(4),
            operations: Vec::new(),
            waiting: None,
            probed: Vec::new(),
            retired: Vec::new(),
            detached: Vec::new(),
            freed_receives: Vec::new(),
            lane,
        }
    }

    /// Whether it has a call to make other than a wait.
    pub fn has_call_to_make(&self) -> bool {
        let queues = &self.model.borrow().ranks[self.me];
        let can_finalize = self.operations.is_empty() && !self.job.lock().finalizing[self.me];
        let can_clean_up = queues.to_come == 0 && (!queues.posted.is_empty() || can_finalize);
        let can_receive = !self.probed.is_empty() || !queues.unexpected.is_empty();
        self.waiting.is_none() && (!self.sends.is_empty() || can_receive || can_clean_up)
    }

    /// Makes one call.
    pub fn step(&mut self) {
        self.sleep = None;
        let (unexpected, wanted_room) = (self.lane.queue_lengths().unexpected, self.lane.wants_room());
        if !self.has_call_to_make() {
            self.wait();
        } else if self.sends.is_empty() && !self.random.one_in(4) {
            self.wind_up();
        } else if self.random.one_in(2 * self.rendezvous_one_in) {
            self.cancel_any();
        } else if !self.windows.borrow().is_empty() && self.random.one_in(8) {
            self.put_or_get();
        } else {
            match self.random.below(16) {
                0..=4 => self.send(),
                5..=7 | 13..=15 if self.prefers_fast_path => self.receive_at_once(),
                5..=7 => self.receive(self.pattern(None)),
                8 => self.receive_at_once(),
                9 => self.probe(),
                10 => self.matched_probe(),
                11 => self.matched_receive(),
                12 => self.block_or_free(),
                _ => drop(self.lane.advance(self.random.pick(&[Awaited::Anything, Awaited::Arrival]))),
            }
        }
        // Another thread of the rank may be asleep in a wait or a probe, and would not know of any of these.
        let has_news = self.lane.queue_lengths().unexpected > unexpected
            || (self.lane.wants_room() && !wanted_room)
            || self
                .operations
                .iter()
                .any(|it| it.request != RequestId::sent() && it.request.is(RequestState::Done));
        assert!(
            self.lane.take_wakeup() || !has_news,
            "rank {} would leave its other threads asleep",
            self.me
        );
        self.collect_results();
    }

    fn wind_up(&mut self) {
        let queues = self.model.borrow().ranks[self.me].clone();
        if !self.probed.is_empty() {
            self.matched_receive();
        } else if let Some(id) = self.random.pick_any(&queues.unexpected) {
            self.receive(self.pattern(Some(id)));
        } else if let Some(&(_, receive)) = queues.posted.first() {
            let is_it =
                |operation: &Operation| matches!(operation.work, Work::Receive { id, .. } if id == receive);
            self.cancel(self.operations.iter().position(is_it).unwrap());
        } else {
            trace!("rank {} finalises", self.me);
            self.job.lock().finalizing[self.me] = true;
        }
    }

    fn wait(&mut self) {
        if self.lane.advance(self.waiting.map_or(Awaited::Anything, Awaited::Completion))
            || self.random.one_in(2)
        {
            return;
        }
        let wants_room = self.lane.wants_room();
        *self.doorbell() = Default::default();
        if !self.lane.poll(true) && (wants_room || !self.lane.wants_room()) {
            let until = self.lane.timeout().map(|timeout| self.job.lock().now + timeout);
            self.sleep = Some(Sleep { wants_room, until });
        }
    }

    fn doorbell(&self) -> std::cell::RefMut<'_, super::shared_memory::Doorbell> {
        std::cell::RefMut::map(self.lane.transport.shm.segment.borrow_mut(), |it| &mut it.doorbells[self.me])
    }

    fn envelope(&self, source: usize) -> Envelope {
        let (context, tag) = (Context(self.random.one_in(4).into()), Tag(self.random.below(3) as i32));
        Envelope { context, source: Rank(source as i32), tag }
    }

    /// A pattern that takes a certain message, or any pattern.
    fn pattern(&self, taking: Option<MessageId>) -> Envelope {
        let model = self.model.borrow();
        let exact = taking.map_or_else(
            || self.envelope(self.random.below(model.ranks.len())),
            |id| model.messages[id].envelope,
        );
        let source = if self.random.one_in(3) { Rank::ANY } else { exact.source };
        Envelope { source, tag: if self.random.one_in(3) { Tag::ANY } else { exact.tag }, ..exact }
    }

    fn length(&self) -> usize {
        let longest = self.random.pick(&[1, 16, 70, 70, 200, 200, 700, 700, 2500, 2500]);
        self.random.below(if self.random.one_in(100) { LONGEST } else { longest })
    }

    /// Memory for a receive. It is mostly long enough for the message, if that is known.
    fn room(&self, message: Option<MessageId>) -> Memory {
        let enough = message.map_or(2500, |id| self.model.borrow().messages[id].len);
        let len = if self.random.one_in(6) { self.length() } else { enough };
        let layouts =
            [Layout::Contiguous, Layout::Contiguous, Layout::Contiguous, Layout::Strided, Layout::Combining];
        Memory::blank(len, self.random.pick(&layouts))
    }

    /// Keeps an operation that has just started.
    fn track(&mut self, request: RequestId, work: Work, memory: Memory) {
        if let Some(endpoint) = &self.lane.transport.fabric {
            endpoint.fabric.borrow_mut().adapters.lend(memory.addresses(), request);
        }
        self.operations.push(Operation { request, work, memory });
    }

    /// Records a path, if the message has come as an `RtsRdma`.
    fn note_if_rdma(&self, id: MessageId, path: Path) {
        let tap = &self.lane.transport.tap;
        if tap.rdma_messages.contains(&id) {
            tap.coverage.note(path);
        }
    }

    fn put_or_get(&mut self) {
        let target = self.random.below(self.windows.borrow().len());
        let direction = self.random.pick(&[Direction::Read, Direction::Write]);
        let Some((access, remote)) = self.windows.borrow()[target].plan(direction, self.length()) else {
            return;
        };
        let mut memory =
            access.origin(if self.random.one_in(8) { Layout::Strided } else { Layout::Contiguous });
        let (remote, envelope) = ((Peer(target as u32), remote), self.envelope(target));
        let started = unsafe { self.lane.start_rdma(remote, direction, &memory.buffer(), envelope) }.unwrap();
        trace!("rank {} tries {access:?}, {:?}. It starts: {}", self.me, memory.layout, started.is_some());
        if let Some(request) = started {
            assert!(
                self.lane.state.needs_wakeup,
                "rank {} would leave RDMA to a thread that sleeps",
                self.me
            );
            self.lane.transport.tap.coverage.note(if direction == Direction::Read {
                Path::Get
            } else {
                Path::Put
            });
            self.windows.borrow_mut()[target].start(access);
            self.track(request, Work::OneSided(access), memory);
        }
    }

    fn send(&mut self) {
        let Some(to) = self.sends.pop() else { return };
        let (envelope, len) = (self.envelope(self.me), self.length());
        let id = self.model.borrow_mut().send(self.me, to, envelope, len);
        let synchronous = self.random.one_in(self.rendezvous_one_in);
        let mode = if synchronous {
            Mode::Synchronous
        } else {
            self.random.pick(&[Mode::Standard, Mode::Standard, Mode::Blocking])
        };
        let layout = if self.random.one_in(5) { Layout::Strided } else { Layout::Contiguous };
        let mut memory = Memory::holding(content(id, len), len, layout);
        trace!(
            "rank {} sends message {id} to rank {to}: {len} bytes, {mode:?}, {layout:?}, {envelope:?}",
            self.me
        );
        let buffer = memory.buffer().with_signature(id as u32);
        let request = unsafe { self.lane.send(Peer(to as u32), envelope, &buffer, mode) }.unwrap();
        self.track(request, Work::Send { id, synchronous }, memory);
        if self.random.one_in(2 * self.rendezvous_one_in) && request != RequestId::sent() {
            self.cancel(self.operations.len() - 1);
        }
    }

    fn receive(&mut self, pattern: Envelope) {
        let id = self.model.borrow_mut().post(self.me, pattern);
        let mut memory = self.room(self.model.borrow().matches[id]);
        trace!("rank {} posts receive {id}: {} bytes, {:?}, {pattern:?}", self.me, memory.len, memory.layout);
        let request = unsafe { self.lane.receive(pattern, memory.buffer(), memory.combine()) }.unwrap();
        self.track(request, Work::Receive { id, cancelled: false }, memory);
    }

    fn receive_at_once(&mut self) {
        let from = self.random.below(self.model.borrow().ranks.len());
        let pattern = Envelope { source: Rank(from as i32), ..self.pattern(None) };
        let mut memory = Memory::blank(self.random.below(200), Layout::Contiguous);
        if let Some(status) =
            unsafe { self.lane.receive_at_once(Peer(from as u32), pattern, &memory.buffer(), 0) }
        {
            let id = self.model.borrow_mut().post(self.me, pattern);
            self.check_receive(id, status, None, &memory);
        }
    }

    fn status_of(&self, id: MessageId, room: usize) -> Status {
        let message = self.model.borrow().messages[id];
        let Envelope { source, tag, .. } = message.envelope;
        Status { source, tag, bytes: message.len.min(room), cancelled: false, signature: id as u32 }
    }

    fn probe(&mut self) {
        let pattern = self.pattern(None);
        let expected = self.model.borrow().probe(self.me, pattern).map(|id| self.status_of(id, usize::MAX));
        assert_eq!(self.lane.probe(pattern), expected, "a probe for {pattern:?}");
    }

    fn matched_probe(&mut self) {
        let pattern = self.pattern(self.random.pick_any(&self.model.borrow().ranks[self.me].unexpected));
        let expected = self.model.borrow_mut().probe_and_take(self.me, pattern);
        let number = self.lane.probe_and_take(pattern, usize::MAX).map(Result::unwrap);
        let status = expected.map(|id| self.status_of(self.model.borrow().matches[id].unwrap(), usize::MAX));
        assert_eq!(
            number.map(|number| self.lane.probed(number).unwrap().1),
            status,
            "a probe for {pattern:?}"
        );
        self.probed.extend(number.zip(expected));
    }

    fn matched_receive(&mut self) {
        if self.probed.is_empty() {
            return;
        }
        let (number, id) = self.probed.swap_remove(self.random.below(self.probed.len()));
        let message = self.model.borrow().matches[id].unwrap();
        self.note_if_rdma(message, Path::Probed);
        let room = self.room(Some(message));
        let mut memory =
            if room.layout == Layout::Combining { Memory::blank(room.len, Layout::Contiguous) } else { room };
        trace!("rank {} starts receive {id} of a probed message", self.me);
        if self.random.one_in(2)
            && let Some(status) = unsafe { self.lane.receive_probed_at_once(number, &memory.buffer()) }
        {
            return self.check_receive(id, status, None, &memory);
        }
        let request = unsafe { self.lane.receive_probed(number, memory.buffer()) }.unwrap();
        self.track(request, Work::Receive { id, cancelled: false }, memory);
    }

    fn cancel_any(&mut self) {
        if !self.operations.is_empty() {
            self.cancel(self.random.below(self.operations.len()));
        }
    }

    fn cancel(&mut self, at: usize) {
        let Operation { request, work, .. } = &mut self.operations[at];
        trace!("rank {} cancels {work:?}", self.me);
        match work {
            Work::Send { id, .. } => self.model.borrow_mut().messages[*id].cancel_called = true,
            Work::Receive { id, cancelled } => {
                *cancelled = self.model.borrow_mut().cancel_receive(self.me, *id)
            }
            Work::OneSided(_) => {}
        }
        unsafe { self.lane.cancel(*request) };
    }

    /// Blocks on a receive that has matched, a cancelled send or a one-sided operation, which must all end whatever
    /// the program does. Or frees a send, or a receive that its message fits.
    fn block_or_free(&mut self) {
        let at = self.random.below(self.operations.len());
        let Some(&Operation { request, work, .. }) = self.operations.get(at) else { return };
        let model = self.model.borrow();
        match work {
            Work::Receive { id, .. } => match model.matches[id] {
                Some(id)
                    if model.messages[id].len <= self.operations[at].memory.len && self.random.one_in(2) =>
                {
                    trace!("rank {} frees {work:?}", self.me);
                    self.note_if_rdma(id, Path::FreedReceive);
                    unsafe { self.lane.detach(request) };
                    self.freed_receives.push((id, self.operations.swap_remove(at).memory));
                }
                message => self.waiting = message.map(|_| request),
            },
            Work::OneSided(_) => self.waiting = Some(request),
            // A message that a probe has matched waits for its receiver's next call.
            Work::Send { id, .. } if model.messages[id].cancel_called => {
                self.waiting = Some(request).filter(|_| model.messages[id].fate == Fate::Cancelled);
            }
            Work::Send { .. } => {
                trace!("rank {} frees {work:?}", self.me);
                unsafe { self.lane.detach(request) };
                self.detached.push(self.operations.swap_remove(at).memory);
            }
        }
    }

    fn collect_results(&mut self) {
        if self.job.is_aborted() {
            return;
        }
        while let Some(at) = self.operations.iter().position(|it| it.request.is(RequestState::Done)) {
            let Operation { request, work, mut memory } = self.operations.swap_remove(at);
            let (status, error) = unsafe { request.outcome() };
            trace!("rank {} completes {work:?}: {status:?}, {error:?}", self.me);
            match work {
                Work::Send { id, synchronous } => {
                    assert!(error.is_none(), "{work:?} failed: {error:?}");
                    self.model.borrow_mut().send_completes(id, synchronous, status.cancelled);
                }
                Work::Receive { cancelled: true, .. } => {
                    assert!(status.cancelled && memory.holds(&[]), "{work:?}")
                }
                Work::Receive { id, .. } => self.check_receive(id, status, error, &memory),
                Work::OneSided(access) => {
                    assert!(
                        error.is_none() && !status.cancelled,
                        "{work:?} ended with {status:?}, {error:?}"
                    );
                    self.windows.borrow()[access.target].check(access, &memory);
                }
            }
            if request != RequestId::sent() {
                unsafe { self.lane.release(request) };
            }
            memory.overwrite();
            self.retired.push(memory);
            self.waiting.take_if(|waiting| *waiting == request);
            self.sleep = None;
        }
    }

    fn check_receive(&mut self, receive: ReceiveId, status: Status, error: Option<&Error>, memory: &Memory) {
        let id = self.model.borrow().matches[receive].expect("a receive completes only with its message");
        let message = self.model.borrow().messages[id];
        assert_eq!(status, self.status_of(id, memory.len), "receive {receive} must get {message:?}");
        match memory.layout {
            Layout::Contiguous if message.len > memory.len => self.note_if_rdma(id, Path::Truncated),
            Layout::Contiguous => {}
            Layout::Strided => self.note_if_rdma(id, Path::Strided),
            Layout::Combining => self.note_if_rdma(id, Path::Combining),
        }
        match error {
            Some(Error::Damaged { .. }) => self.damage_reports += 1,
            Some(Error::Truncated { .. }) if message.len > memory.len => {
                // This error hides a report of damage, which only a run with checksums can have.
                assert!(
                    self.lane.transport.tap.checksum || memory.holds(content(id, memory.len)),
                    "receive {receive} has wrong data for the start of {message:?}"
                );
            }
            None if message.len <= memory.len => {
                assert!(
                    memory.holds(content(id, message.len)),
                    "receive {receive} has wrong data for {message:?}"
                );
            }
            _ => panic!("receive {receive} of {} bytes ended with {error:?} for {message:?}", memory.len),
        }
    }

    /// What it still waits for.
    pub fn unfinished(&self) -> String {
        format!(
            "rank {}: {:?}",
            self.me,
            Vec::from_iter(self.operations.iter().map(|operation| operation.work))
        )
    }

    /// Call it once the lane is idle.
    pub fn check_freed_receives(&self) {
        for (id, memory) in &self.freed_receives {
            let message = self.model.borrow().messages[*id];
            assert!(
                memory.holds(content(*id, message.len)),
                "a freed receive has wrong data for {message:?}"
            );
        }
    }

    pub fn check_retired_memory(&self) {
        assert!(self.retired.iter().all(|memory| memory.holds(&[])), "memory was written after its receive");
    }
}
