//! The words that lie beside each member's memory: its lock, what makes accumulation atomic, and what it has attached.
//!
//! While a member sees only accumulations of one aligned word, each is one atomic instruction. The first of any
//! other kind ends that for good: from then on all take the member's guard, and use the vector kernels.
//!
//! A member may die at any instruction. So each word that another member waits on says whose doing it is.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicUsize, compiler_fence};

use super::local::LocalWindow;
use super::rwlock::RwLock;
use crate::base::lock;
use crate::runtime::{failures, job};

/// Spins on a flag before a waiter gives up its core, which the holder may need.
const SPINS: u32 = 200;
/// Attached ranges that a member can show to others. They reach any further ones by message.
const LISTED: usize = 32;

/// A value on cache lines of its own.
#[derive(Default)]
#[repr(C, align(128))]
struct CachePadded<T>(T);

/// What a member is doing to others.
#[derive(Default)]
#[repr(C)]
struct Activity {
    /// How many locks it holds or waits for, by the target's rank modulo 64.
    claims: [[AtomicU16; 32]; 2],
    /// Its cross-process copies that are under way.
    copies: AtomicU32,
}

/// All zeros is its initial state.
#[derive(Default)]
#[repr(C)]
pub(super) struct Control {
    /// Unused unless the members share it. Otherwise the server has the lock.
    pub lock: RwLock,
    /// The rank of its holder plus one, or 0.
    guard: AtomicU32,
    /// Some origin may be updating this member's words without the guard. It is cleared under the guard.
    may_be_unguarded: AtomicBool,
    /// This member has given its private memory back, so no origin may copy to or from it.
    is_closed: AtomicBool,
    /// Origins may update this member's words without the guard.
    unguarded: CachePadded<AtomicBool>,
    /// This member is making such an update, on any target.
    updating: CachePadded<AtomicBool>,
    /// Kept only if the job goes on without a process that fails.
    activity: CachePadded<Activity>,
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

/// Spins until `blocker` names no member, or one that is dead. Returns that one.
fn spin_behind(window: &LocalWindow, mut blocker: impl FnMut() -> Option<usize>) -> Option<usize> {
    let mut spins = 0_u32;
    loop {
        let rank = blocker()?;
        spins = spins.saturating_add(1);
        if spins < SPINS {
            std::hint::spin_loop();
        } else if failures::is_reported_dead(window.peers[rank]) {
            return Some(rank);
        } else {
            std::thread::yield_now();
        }
    }
}

/// Waits until no living member is `busy`.
fn await_members(window: &LocalWindow, busy: impl Fn(&Control) -> bool) {
    for rank in 0..window.peers.len() {
        spin_behind(window, || window.control_of(rank).is_some_and(&busy).then_some(rank));
    }
}

impl Control {
    /// Allows updates without the guard. Every member must have accepted barriers.
    pub fn drop_guard(&self) {
        self.may_be_unguarded.store(true, Relaxed);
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

    /// Runs `update` while no other accumulation touches this member's memory. `window` is this process's.
    ///
    /// It takes the guard over from a holder that has died, whose update may then be only partly done.
    pub fn guarded<T>(&self, window: &LocalWindow, update: impl FnOnce() -> T) -> T {
        let take_from =
            |holder| self.guard.compare_exchange(holder, window.rank.0 as u32 + 1, Acquire, Relaxed);
        let holder = || match self.guard.load(Relaxed) {
            0 => take_from(0).err().map(|holder| holder as usize - 1),
            holder => Some(holder as usize - 1),
        };
        while spin_behind(window, holder).is_some_and(|dead| take_from(dead as u32 + 1).is_err()) {}
        if self.may_be_unguarded.load(Relaxed) {
            self.unguarded.0.store(false, SeqCst);
            // After this, each origin either sees the change or shows that it is updating.
            if !membarrier(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED) {
                job::fail(format_args!("membarrier failed: {}", std::io::Error::last_os_error()));
            }
            await_members(window, |origin| origin.updating.0.load(Acquire));
            self.may_be_unguarded.store(false, Release);
        }
        let result = update();
        self.guard.store(0, Release);
        result
    }

    /// Counts this member's claims on the lock of `target`, and on those whose rank differs by a multiple of 64.
    pub fn claims_on(&self, target: usize) -> &AtomicU16 {
        let claims = self.activity.0.claims.as_flattened();
        &claims[target % claims.len()]
    }

    /// Runs `copy` on the private memory of `target`, unless that has been closed. `self` is the origin.
    pub fn unless_closed(&self, target: &Control, copy: impl FnOnce() -> bool) -> bool {
        // Either this sees the flag, or `close` sees the count.
        self.activity.0.copies.fetch_add(1, SeqCst);
        let copied = !target.is_closed.load(SeqCst) && copy();
        self.activity.0.copies.fetch_sub(1, Release);
        copied
    }

    /// Ends the cross-process copies to and from this process's part, though other members still use the window.
    pub fn close(&self, window: &LocalWindow) {
        self.is_closed.store(true, SeqCst);
        await_members(window, |origin| origin.activity.0.copies.load(SeqCst) > 0);
    }

    /// Runs `work` on the entries of `attached`.
    fn with_list<T>(
        &self,
        window: &LocalWindow,
        work: impl FnOnce(std::slice::Iter<[AtomicUsize; 2]>) -> T,
    ) -> T {
        self.guarded(window, || work(self.attached.iter()))
    }

    /// Shows the other members a range that this one has attached, if there is room.
    pub fn list(&self, window: &LocalWindow, start: usize, len: usize) {
        self.with_list(window, |mut all| {
            if let Some([first, end]) = all.find(|[_, end]| len > 0 && end.load(Relaxed) == 0) {
                first.store(start, Relaxed);
                end.store(start.saturating_add(len), Relaxed);
            }
        });
    }

    pub fn unlist(&self, window: &LocalWindow, start: usize) {
        self.with_list(window, |all| {
            all.filter(|[first, _]| first.load(Relaxed) == start).for_each(|[_, end]| end.store(0, Relaxed))
        });
    }

    /// Whether these bytes, of which there are some, lie in one listed range.
    pub fn lists(&self, window: &LocalWindow, start: usize, len: usize) -> bool {
        let covers = |[first, end]: &[AtomicUsize; 2]| {
            first.load(Relaxed) <= start && start.saturating_add(len) <= end.load(Relaxed)
        };
        self.with_list(window, |mut all| all.any(covers))
    }
}
