//! The check with which every call enters the runtime.
//!
//! The runtime takes no locks until it is told that several threads may be inside it. glibc knows whether the process
//! has ever started a second thread, so each call looks at that flag, and engages the locks if so. No call from Rust can
//! be under way without them at that moment: the first thread was outside when it started the second.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU8};

use rmpi_rt::Result;
use rmpi_rt::base::lock;
use rmpi_rt::comm::Comm;
use rmpi_rt::init::lifecycle;
use rmpi_rt::runtime::process;

use crate::{Shared, library};

static NO: AtomicU8 = AtomicU8::new(0);
/// Points to a byte that is zero unless every communicator can be used and no locks need engaging.
static FAST_ENTRY: AtomicPtr<AtomicU8> = AtomicPtr::new(ptr::from_ref(&NO).cast_mut());

/// Says that every communicator can now be used, or that some may not. The C library may end the world model with no
/// word to this module, so its copy always makes the whole check.
pub(crate) fn set_running(running: bool) {
    let flag = if running && library::c_interface().is_none() { lock::single_threaded() } else { &NO };
    FAST_ENTRY.store(ptr::from_ref(flag).cast_mut(), Relaxed);
}

#[inline(always)]
fn can_enter_fast() -> bool {
    // SAFETY: `set_running` stores only references that last as long as the process.
    unsafe { &*FAST_ENTRY.load(Relaxed) }.load(Relaxed) != 0
}

/// Makes the runtime safe for the threads that there are now. It must follow any code of the user's that has
/// run since the last such call, before the runtime is used again.
#[inline(always)]
pub(crate) fn engage_locks_if_threaded() {
    if !can_enter_fast() {
        engage_locks_slow();
    }
}

#[inline(never)]
fn engage_locks_slow() {
    if lock::single_threaded().load(Relaxed) != 0 {
    } else if library::c_interface().is_some() {
        // Another thread may be in a call from C, which makes no such check.
        lock::engage_from_any_thread();
    } else if !lock::is_program_threaded() {
        lock::engage();
    }
}

/// As [`engage_locks_if_threaded`], and fails unless the world model is running or a session is open.
#[inline(always)]
pub(crate) fn enter() -> Result<()> {
    if can_enter_fast() { Ok(()) } else { enter_slow(None) }
}

#[inline(never)]
fn enter_slow(comm: Option<&Comm>) -> Result<()> {
    engage_locks_slow();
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
