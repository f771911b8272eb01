//! The words that lie beside each member's memory: its lock, and what makes accumulation atomic.
//!
//! While a member sees only accumulations of one aligned word, each is one atomic instruction. The first of any
//! other kind ends that for good: from then on all take the member's guard, and use the vector kernels.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, compiler_fence};
use std::time::{Duration, Instant};

use crate::{job, lock};

/// How long a reader stands back for a waiting writer. With none, overlapping readers would starve writers.
/// With no end, a reader that the current holders wait for would deadlock.
const COURTESY: Duration = Duration::from_millis(20);
/// Looks at a flag before a waiter gives up its core, which the holder may need.
const SPINS: u32 = 200;
/// The count of holders while one is exclusive.
const EXCLUSIVE: i32 = -1;

/// The kinds of lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockType {
    /// `MPI_LOCK_SHARED`.
    Shared,
    /// `MPI_LOCK_EXCLUSIVE`.
    Exclusive,
}

/// A value on cache lines of its own.
#[derive(Default)]
#[repr(C, align(128))]
struct Apart<T>(T);

/// All zeros is its initial state.
#[derive(Default)]
#[repr(C)]
pub(super) struct Control {
    holders: AtomicI32,
    waiters: AtomicU32,
    waiting_writers: AtomicU32,
    guard: AtomicBool,
    /// Origins may update this member's words without the guard.
    unguarded: Apart<AtomicBool>,
    /// This member is making such an update, on any target.
    updating: Apart<AtomicBool>,
}

/// A place among those who wait for a lock.
pub(super) struct Claim<'a> {
    control: &'a Control,
    kind: LockType,
    since: Instant,
}

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Lets other processes run a barrier in this one. Returns whether the kernel allows it.
pub(super) fn accept_barriers() -> bool {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED)
}

fn spin_while(mut busy: impl FnMut() -> bool) {
    let mut looks = 0_u32;
    while busy() {
        looks = looks.saturating_add(1);
        if looks < SPINS { std::hint::spin_loop() } else { std::thread::yield_now() }
    }
}

impl Control {
    /// Takes the lock if that needs no waiting. A `polite` reader also stands back for waiting writers.
    pub fn try_lock(&self, kind: LockType, polite: bool) -> bool {
        let next = |holders| match kind {
            LockType::Exclusive => (holders == 0).then_some(EXCLUSIVE),
            LockType::Shared if polite && self.waiting_writers.load(Relaxed) > 0 => None,
            LockType::Shared => (holders != EXCLUSIVE).then_some(holders + 1),
        };
        self.holders.fetch_update(SeqCst, SeqCst, next).is_ok()
    }

    /// Joins those who wait for the lock.
    pub fn claim(&self, kind: LockType) -> Claim<'_> {
        self.waiting_writers.fetch_add((kind == LockType::Exclusive).into(), Relaxed);
        self.waiters.fetch_add(1, SeqCst);
        Claim { control: self, kind, since: Instant::now() }
    }

    /// Gives the lock back. Returns whether somebody waits for it.
    pub fn unlock(&self, kind: LockType) -> bool {
        self.holders.fetch_sub(if kind == LockType::Exclusive { EXCLUSIVE } else { 1 }, SeqCst);
        self.waiters.load(SeqCst) > 0
    }

    /// Allows updates without the guard. Every member must have accepted barriers.
    pub fn drop_guard(&self) {
        self.unguarded.0.store(true, Relaxed);
    }

    /// Runs `update`, an atomic instruction on the memory of `target`, if it needs no guard. `self` is the origin.
    #[inline(always)]
    pub fn unguarded<T>(&self, target: &Control, update: impl FnOnce() -> T) -> Option<T> {
        // The flag serves one thread.
        if lock::is_engaged() {
            return None;
        }
        self.updating.0.store(true, Relaxed);
        // The barrier in `guarded` makes this a real one when it matters.
        compiler_fence(SeqCst);
        let result = target.unguarded.0.load(Relaxed).then(update);
        self.updating.0.store(false, Release);
        result
    }

    /// Runs `update` while no other accumulation touches this member's memory.
    pub fn guarded<'a>(&self, origins: impl Iterator<Item = &'a Control>, update: impl FnOnce()) {
        spin_while(|| self.guard.load(Relaxed) || self.guard.swap(true, Acquire));
        if self.unguarded.0.load(Relaxed) {
            self.unguarded.0.store(false, SeqCst);
            // After this, each origin either sees the change or shows that it is updating.
            if !membarrier(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED) {
                job::fail(format_args!("membarrier failed: {}", std::io::Error::last_os_error()));
            }
            origins.for_each(|origin| spin_while(|| origin.updating.0.load(Acquire)));
        }
        update();
        self.guard.store(false, Release);
    }
}

impl Claim<'_> {
    /// Takes the lock if its turn has come.
    pub fn attempt(&self) -> bool {
        self.control.try_lock(self.kind, self.since.elapsed() < COURTESY)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.control.waiting_writers.fetch_sub((self.kind == LockType::Exclusive).into(), Relaxed);
        self.control.waiters.fetch_sub(1, Relaxed);
    }
}
