//! A lock that costs nothing while only one thread at a time can be in MPI.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};

/// Attempts before a waiter gives up its core, which the holder may need.
const SPINS: u32 = 64;

static ENGAGED: AtomicBool = AtomicBool::new(false);

/// Makes every [`Lock`] real from now on. The one thread in MPI calls it, while it holds no lock,
/// before a second thread can enter.
pub fn engage() {
    ENGAGED.store(true, Relaxed);
}

/// Whether several threads may be in MPI at once.
#[inline(always)]
pub fn is_engaged() -> bool {
    ENGAGED.load(Relaxed)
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

/// Guards short stretches of work. Nobody sleeps or runs a user's code while holding it.
#[derive(Default)]
pub struct Lock<T> {
    held: AtomicBool,
    /// Threads in [`Lock::lock`]. Those that only poll stand back for them.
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
        Self { held: AtomicBool::new(false), waiters: AtomicU32::new(0), value: UnsafeCell::new(value) }
    }

    /// Waits for the value.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        self.lock_if(is_engaged())
    }

    /// As [`lock`](Self::lock), for a value that any thread may reach whatever the thread level.
    #[inline]
    pub(crate) fn lock_against_all(&self) -> Guard<'_, T> {
        self.lock_if(single_threaded().load(Relaxed) == 0)
    }

    #[inline(always)]
    fn lock_if(&self, shared: bool) -> Guard<'_, T> {
        if shared && self.held.swap(true, Acquire) {
            self.queue();
        }
        Guard(self)
    }

    /// Takes the value unless another thread has it or wants it.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        let taken =
            || self.waiters.load(Relaxed) != 0 || self.held.load(Relaxed) || self.held.swap(true, Acquire);
        if is_engaged() && taken() { None } else { Some(Guard(self)) }
    }

    #[cold]
    fn queue(&self) {
        self.waiters.fetch_add(1, Relaxed);
        let mut attempts = 0_u32;
        while self.held.load(Relaxed) || self.held.swap(true, Acquire) {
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
        // SAFETY: the guard stands for exclusive access.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard stands for exclusive access.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.held.store(false, Release);
    }
}
