//! The lock that `MPI_Win_lock` takes. It lies in shared memory, or belongs to the target's server.
//!
//! It is a phase-fair reader-writer lock. Writers are served in the order of their tickets. A reader waits while a
//! writer holds the lock or waits for it, and each writer's unlock admits all waiting readers. So nobody starves.
//!
//! That alone could deadlock a legal program: the holders of a shared lock may be waiting for a reader that is queued
//! behind a writer, and they look just like holders that are slow. So a reader waits behind a writer only for a
//! delay. After it, readers may bypass the writer for the same length of time, and the delay doubles. The writer gets
//! the lock once the delay exceeds the time for which readers hold it. Readers that depend on each other run freely
//! for half of the time.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use nix::time::ClockId;

use crate::runtime::stall_watch::ExternalWakeup;

/// How many milliseconds readers first wait behind a writer that other readers keep out.
const READER_DELAY: u64 = 20;

/// The units of the fields of [`RwLock::state`]: readers that hold the lock, and readers that wait for it.
const READER: u64 = 1;
const QUEUED: u64 = 1 << 22;
/// A writer holds the lock.
const WRITER: u64 = 1 << 44;
/// Counts how often all waiting readers have been admitted, which is how each of them learns of it.
const PHASE: u64 = 1 << 45;

/// The unit of the second field of [`RwLock::bypass`].
const DOUBLING: u64 = 1 << 56;

/// The kinds of lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockType {
    /// `MPI_LOCK_SHARED`.
    Shared,
    /// `MPI_LOCK_EXCLUSIVE`.
    Exclusive,
}

/// All zeros is its initial state.
#[derive(Default)]
#[repr(C)]
pub(super) struct RwLock {
    state: AtomicU64,
    /// The ticket that the next waiting writer draws, and that of the writer whose turn it is.
    next: AtomicU32,
    serving: AtomicU32,
    /// The time until which readers may pass the first waiting writer, and how often they have begun to.
    bypass: AtomicU64,
}

/// A place in a lock's queue. It must be used until it has the lock, or be given to [`RwLock::withdraw`].
pub(super) enum Waiter {
    Writer {
        ticket: u32,
    },
    Reader {
        phase: u64,
        /// Since when only a waiting writer has kept it out. That wait has a timeout, so it is no deadlock.
        deferred: Option<(u64, ExternalWakeup)>,
    },
}

impl Waiter {
    pub fn kind(&self) -> LockType {
        if matches!(self, Waiter::Writer { .. }) { LockType::Exclusive } else { LockType::Shared }
    }

    /// Whether it will get the lock when its delay is over, even if nobody unlocks.
    pub fn has_timeout(&self) -> bool {
        matches!(self, Waiter::Reader { deferred: Some(_), .. })
    }
}

fn readers(state: u64) -> u64 {
    state % QUEUED
}

fn queued(state: u64) -> u64 {
    state % WRITER / QUEUED
}

/// Makes every waiting reader a holder.
fn admit_queued(state: u64) -> u64 {
    (state - queued(state) * QUEUED + queued(state) * READER).wrapping_add(PHASE)
}

/// Milliseconds, on a clock that the processes of a host share.
fn now() -> u64 {
    Duration::from(ClockId::CLOCK_MONOTONIC.now().expect("Linux has this clock")).as_millis() as u64
}

impl RwLock {
    fn update(&self, next: impl FnMut(u64) -> Option<u64>) -> Result<u64, u64> {
        self.state.fetch_update(SeqCst, SeqCst, next)
    }

    fn writers_wait(&self) -> bool {
        self.next.load(SeqCst) != self.serving.load(SeqCst)
    }

    fn take(&self, kind: LockType) -> bool {
        let next = |state| match kind {
            _ if state & WRITER != 0 => None,
            LockType::Shared => Some(state + READER),
            LockType::Exclusive => (readers(state) == 0).then_some(state | WRITER),
        };
        self.update(next).is_ok()
    }

    /// Takes the lock if that needs no waiting.
    pub fn try_lock(&self, kind: LockType) -> bool {
        !self.writers_wait() && self.take(kind)
    }

    /// Joins those who wait for the lock.
    pub fn enqueue(&self, kind: LockType) -> Waiter {
        match kind {
            LockType::Exclusive => Waiter::Writer { ticket: self.next.fetch_add(1, SeqCst) },
            LockType::Shared => {
                Waiter::Reader { phase: self.state.fetch_add(QUEUED, SeqCst) / PHASE, deferred: None }
            }
        }
    }

    /// Returns whether the waiter has the lock, and so has left the queue.
    pub fn attempt(&self, waiter: &mut Waiter) -> bool {
        self.attempt_at(waiter, now)
    }

    fn attempt_at(&self, waiter: &mut Waiter, now: impl FnOnce() -> u64) -> bool {
        let (phase, deferred) = match waiter {
            Waiter::Reader { phase, deferred } => (*phase, deferred),
            Waiter::Writer { ticket } => {
                let taken = self.serving.load(SeqCst) == *ticket && self.take(LockType::Exclusive);
                if taken {
                    self.bypass.store(0, SeqCst);
                    self.serving.fetch_add(1, SeqCst);
                }
                return taken;
            }
        };
        // Whether the waiter has been admitted, by `next` or by somebody else.
        let admitted = |next: fn(u64) -> u64| {
            let open = |state| state / PHASE == phase && state & WRITER == 0;
            let updated = self.update(|state| open(state).then(|| next(state)));
            updated.err().is_none_or(|state| state / PHASE != phase)
        };
        let alone = |state| state - QUEUED + READER;
        let state = self.state.load(SeqCst);
        if readers(state) == 0 {
            *deferred = None;
        }
        if state / PHASE != phase || !self.writers_wait() {
            return admitted(alone);
        }
        if readers(state) == 0 {
            // A writer has the lock or is about to take it, and its unlock will admit this reader.
            return false;
        }
        let (now, bypass) = (now(), self.bypass.load(SeqCst));
        let (until, doublings) = (bypass % DOUBLING, bypass / DOUBLING);
        if now < until {
            return admitted(alone);
        }
        let (since, _) = deferred.get_or_insert_with(|| (now, ExternalWakeup::default()));
        let delay = READER_DELAY << doublings;
        let next = (doublings + 1) * DOUBLING + now + delay;
        now >= until.max(*since) + delay
            && self.bypass.compare_exchange(bypass, next, SeqCst, SeqCst).is_ok()
            && admitted(admit_queued)
    }

    /// Takes a reader out of the queue. Returns `true` if it was too late for that, and the reader has the lock.
    pub fn withdraw(&self, waiter: Waiter) -> bool {
        let Waiter::Reader { phase, .. } = waiter else { unreachable!("a writer never gives up its ticket") };
        self.update(|state| (state / PHASE == phase).then(|| state - QUEUED)).is_err()
    }

    /// Gives the lock back. Returns whether that lets a waiter in.
    pub fn unlock(&self, kind: LockType) -> bool {
        match kind {
            LockType::Shared => readers(self.state.fetch_sub(READER, SeqCst)) == 1 && self.writers_wait(),
            LockType::Exclusive => {
                let before = self.update(|state| Some(admit_queued(state - WRITER)));
                before.is_ok_and(|state| queued(state) > 0) || self.writers_wait()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::LockType::{Exclusive, Shared};
    use super::*;

    #[test]
    fn writers_keep_their_order_and_readers_enter_between_them() {
        let lock = RwLock::default();
        assert!(lock.try_lock(Exclusive));
        let mut waiters = [Exclusive, Exclusive, Shared, Shared].map(|kind| lock.enqueue(kind));
        let mut has = |index: usize| lock.attempt_at(&mut waiters[index], || 0);
        assert!(lock.unlock(Exclusive) && !lock.try_lock(Exclusive) && !lock.try_lock(Shared));
        assert_eq!([0, 1, 2, 3].map(&mut has), [false, false, true, true]);
        assert!(!lock.unlock(Shared) && lock.unlock(Shared));
        assert_eq!([1, 0].map(&mut has), [false, true]);
        assert!(lock.unlock(Exclusive) && has(1));
        assert!(!lock.unlock(Exclusive) && lock.try_lock(Shared));
    }

    #[test]
    fn a_reader_that_withdraws_too_late_has_the_lock() {
        let lock = RwLock::default();
        assert!(lock.try_lock(Exclusive));
        let (early, late) = (lock.enqueue(Shared), lock.enqueue(Shared));
        assert!(!lock.withdraw(early) && lock.unlock(Exclusive) && lock.withdraw(late));
        assert!(!lock.try_lock(Exclusive));
        lock.unlock(Shared);
        assert!(lock.try_lock(Exclusive));
    }

    /// A timeout would keep the deadlock detector from reporting a writer that never unlocks.
    #[test]
    fn a_reader_behind_a_holding_writer_has_no_timeout() {
        let lock = RwLock::default();
        assert!(lock.try_lock(Shared));
        let [mut writer, mut reader] = [Exclusive, Shared].map(|kind| lock.enqueue(kind));
        assert!(!lock.attempt_at(&mut reader, || 0) && reader.has_timeout());
        assert!(lock.unlock(Shared) && lock.attempt_at(&mut writer, || 1));
        assert!(!lock.attempt_at(&mut reader, || 1000) && !reader.has_timeout());
    }

    /// Each reader holds the lock until the next has it, and a millisecond more.
    #[test]
    fn a_waiting_writer_slows_dependent_readers_by_a_bounded_factor() {
        const READERS: u64 = 5000;
        let (lock, mut clock) = (RwLock::default(), 0);
        assert!(lock.try_lock(Shared));
        let mut writer = lock.enqueue(Exclusive);
        for _ in 0..READERS {
            let mut reader = lock.enqueue(Shared);
            while !lock.attempt_at(&mut reader, || clock) {
                clock += 1;
                assert!(clock < 3 * READERS);
            }
            clock += 1;
            lock.unlock(Shared);
            assert!(!lock.attempt_at(&mut writer, || clock));
        }
        assert!(lock.unlock(Shared) && lock.attempt_at(&mut writer, || clock));
    }

    /// A new reader comes every millisecond.
    #[test]
    fn a_writer_outlasts_readers_of_any_length() {
        for stay in [1, 30, 1000] {
            let lock = RwLock::default();
            assert!(lock.try_lock(Shared));
            let (mut writer, mut waiting, mut leaving) = (lock.enqueue(Exclusive), Vec::new(), vec![stay]);
            let served = (0..8 * stay).any(|clock| {
                waiting.push(lock.enqueue(Shared));
                let before = waiting.len();
                waiting.retain_mut(|reader| !lock.attempt_at(reader, || clock));
                leaving.resize(leaving.len() + before - waiting.len(), clock + stay);
                for _ in leaving.extract_if(.., |at| *at == clock) {
                    lock.unlock(Shared);
                }
                lock.attempt_at(&mut writer, || clock)
            });
            assert!(served && leaving.is_empty(), "readers that stay for {stay} ms");
        }
    }
}
