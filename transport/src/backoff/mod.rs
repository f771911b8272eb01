//! How long to spin and to yield before sleeping.
//!
//! Spinning answers soonest, but only if nobody else wants the core. How long a yield takes tells who
//! does: at once if nobody, microseconds if other waiters, and a time slice if a computation, which
//! only a sleeper can preempt.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Idle polls before the first yield, about 20 µs. More would delay noticing that the core is shared.
const SPINS: u32 = 2000;
/// The same for threads that must take a lock to poll, or make a system call.
const COSTLY_POLL: u32 = 8;
/// How long a process with a core of its own yields before it sleeps. Waking costs some 50 µs.
const YIELD_TIME: Duration = Duration::from_millis(2);
/// Yields before a process without a core of its own sleeps. More would burn a CPU quota.
const CROWDED_YIELDS: u32 = 48;
/// A yield that takes longer than this has run another thread.
const SWITCHED: Duration = Duration::from_nanos(1500);
/// A yield that takes longer than this has run a computation.
const TIME_SLICE: Duration = Duration::from_micros(1500);
/// Quick yields in a row after which the core counts as ours again.
const ALONE_AFTER: u32 = 8;
/// Idle polls between looks at the clock. More would keep a program that naps between polls from being heard.
const DUTIES_EVERY: u32 = 32;
/// The most waits that go straight to sleep before yielding is tried again.
const LONGEST_BAN: u32 = 4096;

/// A process's estimate of whether other threads want its core. Races between threads only blur the estimate.
#[derive(Default)]
pub struct CoreContention {
    crowded: bool,
    /// Quick yields still needed before spinning is allowed.
    shared: AtomicU32,
    /// Waits left that skip yielding.
    ban: AtomicU32,
    /// Grows with each yield that lost a time slice, and shrinks with each that did not.
    next_ban: AtomicU32,
    idle_polls: AtomicU32,
}

impl CoreContention {
    pub(crate) fn new(crowded: bool) -> CoreContention {
        CoreContention { crowded, ..CoreContention::default() }
    }

    fn observe(&self, took: Duration) {
        let (shared, next_ban) = (self.shared.load(Relaxed), self.next_ban.load(Relaxed));
        self.shared.store(if took > SWITCHED { ALONE_AFTER } else { shared.saturating_sub(1) }, Relaxed);
        if took > TIME_SLICE {
            self.ban.store(next_ban, Relaxed);
            self.next_ban.store((next_ban * 4).clamp(4, LONGEST_BAN), Relaxed);
        } else {
            self.next_ban.store(next_ban - next_ban.div_ceil(8), Relaxed);
        }
    }

    /// Lets other waiters run, if there are any. For polls that found nothing and must not wait.
    /// Returns `true` now and then, for a caller with rare duties.
    #[inline]
    pub fn share_core(&self) -> bool {
        let polls = self.idle_polls.load(Relaxed).wrapping_add(1);
        self.idle_polls.store(polls, Relaxed);
        if self.is_contended() || polls.is_multiple_of(SPINS) {
            self.yield_now();
        }
        polls.is_multiple_of(DUTIES_EVERY)
    }

    fn yield_now(&self) -> Duration {
        let before = Instant::now();
        std::thread::yield_now();
        let took = before.elapsed();
        self.observe(took);
        took
    }

    /// Whether waiting by spinning would keep another thread from running.
    #[inline]
    pub fn is_contended(&self) -> bool {
        self.crowded || self.shared.load(Relaxed) > 0
    }
}

/// The state of one wait.
#[derive(Default)]
pub struct Backoff {
    spins: u32,
    yields: u32,
    yielded: Duration,
}

impl Backoff {
    /// Passes a little time after a poll that found nothing. Returns `false` when it is time to sleep.
    #[inline(always)]
    pub fn snooze(&mut self, contention: &CoreContention, costly_poll: bool) -> bool {
        if self.spins < SPINS && !contention.is_contended() {
            self.spins += if costly_poll { COSTLY_POLL } else { 1 };
            std::hint::spin_loop();
            return true;
        }
        self.give_way(contention)
    }

    #[inline(never)]
    fn give_way(&mut self, contention: &CoreContention) -> bool {
        if self.yielded > YIELD_TIME || (contention.crowded && self.yields >= CROWDED_YIELDS) {
            return false;
        }
        if let Some(left) = contention.ban.load(Relaxed).checked_sub(1) {
            contention.ban.store(left, Relaxed);
            return false;
        }
        self.yields += 1;
        self.yielded += contention.yield_now();
        true
    }
}
