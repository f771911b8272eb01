//! A lock that costs nothing while only one thread at a time can be in MPI.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, compiler_fence};
use std::sync::{LazyLock, Mutex, MutexGuard, Once, PoisonError};

/// Attempts before a waiter gives up its core, which the holder may need.
const SPINS: u32 = 64;

static ENGAGED: AtomicBool = AtomicBool::new(false);
/// They are engaged for threads of the program, and not only for the progress thread.
static PROGRAM_THREADED: AtomicBool = AtomicBool::new(false);

/// Makes every [`Lock`] use atomic instructions from now on. The one thread in MPI calls it, while it holds no lock,
/// before a second thread can enter.
pub fn engage() {
    PROGRAM_THREADED.store(true, Relaxed);
    engage_for_progress_thread();
}

/// As [`engage`], when the second thread is the library's own, which makes none of the program's calls.
pub(crate) fn engage_for_progress_thread() {
    ENGAGED.store(true, Release);
}

/// As [`engage`], for a thread that enters MPI while another may be inside, even holding a lock.
///
/// That other thread marks a lock and then looks at `ENGAGED`, with no fence in between. The barrier stands in
/// for the fence: afterwards this thread sees the mark, or the other one sees that locks are engaged.
pub fn engage_from_any_thread() {
    static BARRIER: Once = Once::new();
    BARRIER.call_once(|| {
        PROGRAM_THREADED.store(true, SeqCst);
        if !ENGAGED.swap(true, SeqCst) && single_threaded().load(Relaxed) == 0 {
            // Where these fail, `engage_unless_it_can_wait` runs before the first lock is taken.
            membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
            membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
        }
    });
}

/// Engages the locks as MPI starts, if the kernel lacks the barrier that [`engage_from_any_thread`] needs.
pub(crate) fn engage_unless_it_can_wait() {
    let supported = membarrier(libc::MEMBARRIER_CMD_QUERY).max(0);
    if supported & libc::c_long::from(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0 {
        engage();
    }
}

fn membarrier(command: libc::c_int) -> libc::c_long {
    // SAFETY: the system call takes no pointer.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) }
}

/// Whether several threads may be in MPI at once.
#[inline(always)]
pub fn is_engaged() -> bool {
    ENGAGED.load(Relaxed)
}

/// Whether several of the program's threads may be in MPI at once.
#[inline(always)]
pub fn is_program_threaded() -> bool {
    PROGRAM_THREADED.load(Relaxed)
}

/// The C library's flag, which is not zero until the process starts a second thread. Before glibc 2.32 there
/// is none, and every process counts as threaded.
#[inline]
pub fn single_threaded() -> &'static AtomicU8 {
    static NO: AtomicU8 = AtomicU8::new(0);
    // SAFETY: the symbol is a byte that lasts as long as the process, and changes only while there is one thread.
    static FLAG: LazyLock<&AtomicU8> = LazyLock::new(|| unsafe {
        libc::dlsym(libc::RTLD_DEFAULT, c"__libc_single_threaded".as_ptr())
            .cast::<AtomicU8>()
            .as_ref()
            .unwrap_or(&NO)
    });
    *FLAG
}

/// Locks a mutex, even a poisoned one. It is for data that a panic cannot leave half changed.
pub(crate) fn hold<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Guards short stretches of work. Nobody sleeps or runs a user's code while holding it.
#[derive(Default)]
pub struct Lock<T> {
    held: AtomicBool,
    /// Set in place of `held`, with a plain store, by a thread that takes the lock before locks are engaged.
    held_unengaged: AtomicBool,
    /// Threads in [`Lock::lock`]. [`Lock::try_lock`] fails while there are any, so pollers cannot starve them.
    waiters: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: the lock, or else the program's thread level, lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for Lock<T> {}

/// Access to a [`Lock`]'s value.
pub struct Guard<'a, T>(&'a Lock<T>);

impl<T> Lock<T> {
    /// An open lock.
    pub const fn new(value: T) -> Self {
        Self {
            held: AtomicBool::new(false),
            held_unengaged: AtomicBool::new(false),
            waiters: AtomicU32::new(0),
            value: UnsafeCell::new(value),
        }
    }

    /// Waits for the value.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        if !self.take_unengaged() && !self.take() {
            self.queue();
        }
        Guard(self)
    }

    /// As [`lock`](Self::lock), for a value that any thread may reach whatever the thread level.
    #[inline]
    pub(crate) fn lock_against_all(&self) -> Guard<'_, T> {
        if single_threaded().load(Relaxed) == 0 && !self.take() {
            self.queue();
        }
        Guard(self)
    }

    /// Takes the value unless another thread has it or wants it.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        let is_free = || self.waiters.load(Relaxed) == 0 && !self.held.load(Relaxed);
        if self.take_unengaged() || (is_free() && self.take()) { Some(Guard(self)) } else { None }
    }

    /// Takes the lock with no atomic instruction, unless locks are engaged.
    #[inline(always)]
    fn take_unengaged(&self) -> bool {
        if is_engaged() {
            return false;
        }
        self.held_unengaged.store(true, Relaxed);
        // `engage_from_any_thread` makes this a real fence when it matters.
        compiler_fence(SeqCst);
        if is_engaged() {
            self.held_unengaged.store(false, Release);
            return false;
        }
        true
    }

    /// Takes the lock if it is free. Both reads acquire what the last guard released.
    #[inline(always)]
    fn take(&self) -> bool {
        !self.held_unengaged.load(Acquire) && !self.held.swap(true, Acquire)
    }

    #[cold]
    fn queue(&self) {
        self.waiters.fetch_add(1, Relaxed);
        let mut attempts = 0_u32;
        while self.held.load(Relaxed) || !self.take() {
            attempts = attempts.saturating_add(1);
            if attempts < SPINS { std::hint::spin_loop() } else { std::thread::yield_now() }
        }
        self.waiters.fetch_sub(1, Relaxed);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: a guard exists only while its thread holds the lock, so no other thread reaches the value.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard's thread holds the lock, and `&mut self` excludes other references through this guard.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // The guard's holder set one of the two, and no other thread holds the lock through the other. In this
        // order, nobody can set `held` before it has been cleared here.
        self.0.held.store(false, Release);
        self.0.held_unengaged.store(false, Release);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_lock_taken_before_locks_are_engaged_excludes_a_thread_that_comes_later() {
        let (lock, (entered, news)) = (Lock::new(0), mpsc::channel());
        let mut guard = lock.lock();
        thread::scope(|scope| {
            scope.spawn(|| {
                engage_from_any_thread();
                entered.send(lock.try_lock().is_some()).unwrap();
                assert_eq!(*lock.lock(), 1);
            });
            assert_eq!(news.recv_timeout(Duration::from_secs(60)), Ok(false));
            *guard = 1;
            drop(guard);
        });
    }
}
