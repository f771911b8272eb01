//! Matching and the point-to-point protocols.
//!
//! A process has one [`Lane`], or several if its threads communicate at once. Each has its own port,
//! queues and lock, and a communicator keeps to one, so threads on different communicators do not meet.
//!
//! A sender spends credit on data that it sends unasked, and gets it back when that data is received.
//! Without credit it sends the envelope alone. So a receiver can always drain its port, which legal
//! programs need, and its memory for unexpected data is bounded all the same.

mod abroad;
mod arrive;
mod books;
mod census;
mod fault;
mod fetch;
mod link;
mod matching;
mod receive;
mod send;
mod slot;
mod wire;

use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;
use std::time::Duration;

use rmpi_control::bootstrap::JobInfo;
use rmpi_transport::{Fabric, Peer, Port};

use self::books::Books;
pub(crate) use self::census::{Pending, Unreceived};
use self::link::Link;
pub(crate) use self::matching::Key;
pub(crate) use self::send::EAGER_LIMIT;
pub use self::slot::{Mode, Operation, Phase};
pub(crate) use self::slot::{RequestId, Stage, State, Transfer};
use crate::Result;
use crate::base::lock::{self, Guard, Lock};
use crate::runtime::job;

/// Polls for this process's answers to itself. Two suffice for a short message; more would hold the lock longer.
const OWN_POLLS: u32 = 8;
/// An idle lane is polled after this many calls in a row that need no progress, since a peer may want an answer.
/// Such a poll costs a second copy of each message that it finds before its receive is posted.
const IDLE_POLL_EVERY: u32 = 64;

static ENGINE: OnceLock<Engine> = OnceLock::new();

pub(crate) struct Engine {
    pub fabric: Fabric,
    pub lanes: Box<[SharedLane]>,
}

impl Engine {
    /// Takes the card of a process of the job, which can then be sent to.
    pub fn admit(&self, job: &JobInfo, peer: Peer, card: &[u8]) -> io::Result<()> {
        self.fabric.admit(job, peer, card, |lane, address| self.lanes[lane].lock().port.locate(peer, address))
    }
}

/// Starts the engine. A process does so once.
pub(crate) fn start(fabric: Fabric, ports: Vec<Port>, processes: usize, checksum: bool) -> &'static Engine {
    let lane = |(index, port)| {
        let links = (0..processes).map(|_| Link::new(link::credit_among(processes), checksum)).collect();
        SharedLane(Lock::new(Lane { port, books: Books { index, links, ..Books::default() }, polls: 0 }))
    };
    ENGINE.get_or_init(|| Engine { fabric, lanes: ports.into_iter().enumerate().map(lane).collect() })
}

/// The engine, if it has been started.
#[inline(always)]
pub(crate) fn try_get() -> Option<&'static Engine> {
    ENGINE.get()
}

/// The engine, for callers that hold a request or a channel, and so know that it runs.
#[inline(always)]
pub(crate) fn get() -> &'static Engine {
    try_get().expect("requests and channels come from a running engine")
}

/// A lane and its lock, on cache lines of their own.
#[repr(align(128))]
pub(crate) struct SharedLane(Lock<Lane>);

impl SharedLane {
    #[inline(always)]
    pub fn lock(&self) -> LaneGuard<'_> {
        LaneGuard(self.0.lock())
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<LaneGuard<'_>> {
        self.0.try_lock().map(LaneGuard)
    }
}

/// Wakes the process's sleeping threads if its holder has done something that they may wait for.
pub(crate) struct LaneGuard<'a>(Guard<'a, Lane>);

impl Deref for LaneGuard<'_> {
    type Target = Lane;

    #[inline(always)]
    fn deref(&self) -> &Lane {
        &self.0
    }
}

impl DerefMut for LaneGuard<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Lane {
        &mut self.0
    }
}

impl Drop for LaneGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if lock::is_engaged() && self.books.stirred {
            self.wake_threads();
        }
    }
}

pub(crate) struct Lane {
    port: Port,
    books: Books,
    /// Counts polls, so that other lanes get a turn now and then.
    pub polls: u32,
}

/// What a poll is for, which tells it when to stop.
#[derive(Clone, Copy)]
pub(crate) enum Aim {
    Anything,
    Completion(RequestId),
    Arrival,
}

/// What a lane's queues hold.
pub(crate) struct Census {
    pub posted: usize,
    pub unexpected: usize,
    pub unexpected_bytes: usize,
}

impl Lane {
    /// Walks the queues.
    pub fn census(&self) -> Census {
        let lengths = || self.books.unexpected.iter().map(|(_, (_, arrival))| arrival.total);
        Census {
            posted: self.books.posted.count(),
            unexpected: lengths().count(),
            unexpected_bytes: lengths().sum(),
        }
    }

    #[inline(never)]
    fn wake_threads(&mut self) {
        self.books.stirred = false;
        get().fabric.wake_threads();
    }

    /// Receives and sends what it can. Returns whether anything happened.
    #[inline(always)]
    pub fn advance(&mut self, aim: Aim) -> bool {
        self.polls = self.polls.wrapping_add(1);
        if !self.port.may_have_arrivals() && self.books.busy.is_empty() && self.books.offering.is_empty() {
            return false;
        }
        self.books.awaited = if let Aim::Completion(slot) = aim { Some(slot) } else { None };
        self.books.probing = matches!(aim, Aim::Arrival);
        self.exchange(false)
    }

    /// As `advance`, with no aim. See [`Port::poll`] for `thorough`.
    pub fn poll(&mut self, thorough: bool) -> bool {
        (self.books.awaited, self.books.probing) = (None, false);
        self.exchange(thorough)
    }

    #[inline(never)]
    fn exchange(&mut self, thorough: bool) -> bool {
        self.books.unpolled_calls = 0;
        let mut happened =
            self.port.poll(thorough, &mut self.books).unwrap_or_else(|fault| fault::report(*fault));
        if !happened && !self.books.offering.is_empty() {
            happened = self.books.fetch_stalled(&get().fabric);
        }
        if !self.books.busy.is_empty() {
            happened |= self.send_all_queued();
        }
        happened
    }

    /// Whether a call that needs no progress itself should poll all the same.
    #[inline(always)]
    pub fn needs_poll(&mut self) -> bool {
        let Books { active, busy, unpolled_calls, .. } = &mut self.books;
        *unpolled_calls = unpolled_calls.wrapping_add(1);
        *active != 0 || !busy.is_empty() || unpolled_calls.is_multiple_of(IDLE_POLL_EVERY)
    }

    /// Whether a poll makes system calls.
    #[inline(always)]
    pub fn has_sockets(&self) -> bool {
        self.port.has_sockets()
    }

    /// Whether some frame is waiting for room.
    pub fn wants_room(&self) -> bool {
        !self.books.busy.is_empty()
    }

    /// How soon the lane needs a poll even if nothing happens.
    pub fn alarm(&self) -> Option<Duration> {
        (!self.books.offering.is_empty()).then_some(fetch::PATIENCE)
    }

    /// Opens a slot that no queue of the engine holds.
    pub fn open(&mut self, transfer: Transfer) -> Result<RequestId> {
        self.books.open(transfer)
    }

    /// Completes such a slot, which must be active.
    pub fn complete(&mut self, slot: RequestId) {
        self.books.complete(slot);
    }

    /// Makes a slot vacant.
    ///
    /// # Safety
    /// It must be this lane's, not active, and the caller's to give up.
    #[inline(always)]
    pub unsafe fn release(&mut self, slot: RequestId) {
        // SAFETY: the caller's promise.
        unsafe { self.books.release(slot) }
    }

    /// Lets a slot of this lane, active or done, end by itself. Its owner must not use it again.
    pub fn detach(&mut self, slot: RequestId) {
        if slot.is(State::Done) {
            return self.books.discard(slot);
        }
        // SAFETY: an active slot's transfer is its lane's.
        unsafe { slot.transfer() }.detached = true;
    }

    /// Goes through the steps that a transfer with this very process waits for. In other libraries those take
    /// no time, so mpi4py asks for the outcome of a cancellation at once, and drops a receive after one test.
    fn settle_own(&mut self, slot: RequestId, peer: Peer) {
        let mut polls = if peer == job::me() { 0..OWN_POLLS } else { 0..0 };
        while polls.next().is_some() && slot.is(State::Active) {
            self.poll(true);
        }
    }

    /// Withdraws the transfer in a slot of this lane, if it has not gone too far.
    pub fn cancel(&mut self, slot: RequestId) {
        if slot.is(State::Active) {
            // SAFETY: an active slot's transfer is its lane's.
            match unsafe { slot.transfer() }.stage {
                Stage::Posted => self.cancel_receive(slot),
                _ => self.cancel_send(slot),
            }
        }
    }
}
