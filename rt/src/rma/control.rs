//! The words that lie beside each member's memory: its lock, what makes accumulation atomic, and what it has attached.
//!
//! While a member sees only accumulations of one aligned word, each is one atomic instruction. The first of any
//! other kind ends that for good: from then on all take the member's guard, and use the vector kernels.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};

use super::rwlock::RwLock;
use crate::base::lock;
use crate::runtime::job;

/// Spins on a flag before a waiter gives up its core, which the holder may need.
const SPINS: u32 = 200;
/// Attached ranges that a member can show to others. They reach any further ones by message.
const LISTED: usize = 32;

/// A value on cache lines of its own.
#[derive(Default)]
#[repr(C, align(128))]
struct CachePadded<T>(T);

/// All zeros is its initial state.
#[derive(Default)]
#[repr(C)]
pub(super) struct Control {
    /// Unused unless the members share it. Otherwise the server has the lock.
    pub lock: RwLock,
    guard: AtomicBool,
    /// Origins may update this member's words without the guard.
    unguarded: CachePadded<AtomicBool>,
    /// This member is making such an update, on any target.
    updating: CachePadded<AtomicBool>,
    /// The start and the end of attached ranges, under the guard. A vacant entry ends at 0.
    attached: [[AtomicUsize; 2]; LISTED],
}

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes only integers, and touches no memory of this process.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Lets other processes run a barrier in this one. Returns whether the kernel allows it.
pub(super) fn accept_barriers() -> bool {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED)
}

fn spin_while(mut busy: impl FnMut() -> bool) {
    let mut spins = 0_u32;
    while busy() {
        spins = spins.saturating_add(1);
        if spins < SPINS { std::hint::spin_loop() } else { std::thread::yield_now() }
    }
}

impl Control {
    /// Allows updates without the guard. Every member must have accepted barriers.
    pub fn drop_guard(&self) {
        self.unguarded.0.store(true, Relaxed);
    }

    /// Runs `update`, an atomic instruction on the memory of `target`, if it needs no guard. `self` is the origin.
    #[inline(always)]
    pub fn unguarded<T>(&self, target: &Control, update: impl FnOnce() -> T) -> Option<T> {
        // There is one `updating` flag for the process, so it works only while one thread at a time is in MPI.
        if lock::is_program_threaded() {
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
    pub fn guarded<'a, T>(
        &self,
        origins: impl Iterator<Item = &'a Control>,
        update: impl FnOnce() -> T,
    ) -> T {
        spin_while(|| self.guard.load(Relaxed) || self.guard.swap(true, Acquire));
        if self.unguarded.0.load(Relaxed) {
            self.unguarded.0.store(false, SeqCst);
            // After this, each origin either sees the change or shows that it is updating.
            if !membarrier(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED) {
                job::fail(format_args!("membarrier failed: {}", std::io::Error::last_os_error()));
            }
            origins.for_each(|origin| spin_while(|| origin.updating.0.load(Acquire)));
        }
        let result = update();
        self.guard.store(false, Release);
        result
    }

    /// Runs `work` on the entries of `attached`. A dynamic window has no updates without the guard.
    fn with_list<T>(&self, work: impl FnOnce(std::slice::Iter<[AtomicUsize; 2]>) -> T) -> T {
        self.guarded(std::iter::empty(), || work(self.attached.iter()))
    }

    /// Shows the other members a range that this one has attached, if there is room.
    pub fn list(&self, start: usize, len: usize) {
        self.with_list(|mut all| {
            if let Some([first, end]) = all.find(|[_, end]| len > 0 && end.load(Relaxed) == 0) {
                first.store(start, Relaxed);
                end.store(start.saturating_add(len), Relaxed);
            }
        });
    }

    pub fn unlist(&self, start: usize) {
        self.with_list(|all| {
            all.filter(|[first, _]| first.load(Relaxed) == start).for_each(|[_, end]| end.store(0, Relaxed))
        });
    }

    /// Whether these bytes, of which there are some, lie in one listed range.
    pub fn lists(&self, start: usize, len: usize) -> bool {
        let covers = |[first, end]: &[AtomicUsize; 2]| {
            first.load(Relaxed) <= start && start.saturating_add(len) <= end.load(Relaxed)
        };
        self.with_list(|mut all| all.any(covers))
    }
}
