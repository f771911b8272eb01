//! The check with which every call enters the runtime.
//!
//! The runtime takes no locks until it is told that several threads may be inside it. glibc knows whether the process
//! has ever started a second thread, so each call looks at that flag, and engages the locks if so. No call from Rust can
//! be under way without them at that moment: the first thread was outside when it started the second.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8};

use rmpi_rt::Result;
use rmpi_rt::base::lock;
use rmpi_rt::comm::Comm;
use rmpi_rt::init::lifecycle;
use rmpi_rt::runtime::process;

use crate::{Shared, library};

static NO: AtomicU8 = AtomicU8::new(0);
static YES: AtomicU8 = AtomicU8::new(1);
/// Points to a byte that is zero if the locks may need engaging: to glibc's flag, and to [`YES`] once they are engaged.
static IS_SAFE: AtomicPtr<AtomicU8> = AtomicPtr::new(ptr::from_ref(&NO).cast_mut());

#[inline(always)]
fn is_safe_for_threads() -> bool {
    // SAFETY: `engage_locks_slow` stores only references that last as long as the process.
    unsafe { &*IS_SAFE.load(Acquire) }.load(Relaxed) != 0
}

#[inline(always)]
fn can_enter_fast() -> bool {
    is_safe_for_threads() && lifecycle::running()
}

/// Makes the runtime safe for the threads that there are now. It must follow any code of the user's that has
/// run since the last such call, before the runtime is used again.
#[inline(always)]
pub(crate) fn engage_locks_if_threaded() {
    if !is_safe_for_threads() {
        engage_locks_slow();
    }
}

#[cold]
#[inline(never)]
fn engage_locks_slow() {
    let mut flag = lock::single_threaded();
    if flag.load(Relaxed) == 0 {
        // Beside the C library, another thread may be in a call from C, which makes no such check.
        if library::c_interface().is_some() {
            lock::engage_from_any_thread()
        } else {
            lock::engage()
        }
        flag = &YES;
    }
    IS_SAFE.store(ptr::from_ref(flag).cast_mut(), Release);
}

/// As [`engage_locks_if_threaded`], and fails unless the world model is running or a session is open.
#[inline(always)]
pub(crate) fn enter() -> Result<()> {
    if can_enter_fast() { Ok(()) } else { enter_slow(None) }
}

#[inline(never)]
fn enter_slow(comm: Option<&Comm>) -> Result<()> {
    engage_locks_if_threaded();
    let is_in_session = || process::me().is_ok() && comm.is_none_or(|comm| comm.group().session().is_some());
    if lifecycle::running() || is_in_session() { Ok(()) } else { lifecycle::ensure_running() }
}

impl Shared<Comm> {
    /// The communicator, after [`enter`]. One of the world model ends with that.
    #[inline(always)]
    pub(crate) fn enter(&self) -> Result<&std::sync::Arc<Comm>> {
        if can_enter_fast() { Ok(self.get()) } else { enter_slow(Some(self.get())).map(|()| self.get()) }
    }
}
