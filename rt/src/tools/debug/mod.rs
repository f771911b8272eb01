//! Explains deadlocks and misuse, and records where the time goes.
//!
//! Deadlock detection is always there, and begins only when a wait goes to sleep: see `vigil`. The rest is
//! switched on by settings, and otherwise costs a test of [`is_on`] in each call. It sees calls through
//! [`Span`], datatypes through `labels`, and the user's messages through `messages`.

mod labels;
mod ledger;
pub(crate) mod messages;
pub(crate) mod need;
mod record;
mod site;
mod span;
pub(crate) mod vigil;
mod watched;

use std::fmt::Display;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(crate) use labels::{Content, label};
pub use site::{Site, locate_interface};
pub use span::Span;
pub(crate) use span::count_bytes;
pub use vigil::{ExternalWakeup, allow_threads, discount_thread, serve_on_this_thread};
pub use watched::hand_out;

use crate::base::settings::Settings;
use crate::runtime::{job, process};
use crate::{Result, comm};

/// A bad setting is reported when MPI starts.
static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings::read().unwrap_or_default());
static ON: AtomicBool = AtomicBool::new(false);

/// Whether calls are being checked, profiled or traced.
#[inline(always)]
pub fn is_on() -> bool {
    ON.load(Relaxed)
}

/// Whether they will be, once MPI has started.
pub(crate) fn is_wanted() -> bool {
    SETTINGS.check || SETTINGS.profile || SETTINGS.trace
}

/// Whether misuse is being looked for.
#[inline(always)]
pub fn is_checking() -> bool {
    is_on() && SETTINGS.check
}

/// MPI has started, or has raised its thread level.
pub(crate) fn start(threaded: bool) {
    if threaded {
        allow_threads();
    }
    if is_wanted() && !ON.swap(true, Relaxed) {
        record::start();
    }
}

/// The program has called `MPI_Finalize`, and may have left something undone.
pub(crate) fn check_finalize() -> Result<()> {
    if !is_checking() {
        return Ok(());
    }
    // A session that is still open may finish what is under way.
    let last = !process::is_shared();
    if last {
        ledger::ensure_empty();
    }
    // Once every rank's word has come, so have the messages that it sent before.
    comm::world()?.team().agree_to_finalize()?;
    if last {
        messages::ensure_all_received();
    }
    Ok(())
}

/// The process leaves its job.
pub(crate) fn finish() {
    if is_on() {
        record::finish();
    }
}

/// Ends the job for misuse that a check has found.
#[cold]
pub fn misuse(report: impl Display) -> ! {
    job::fail(format_args!("check failed: {report}"))
}

/// The current call is wrong in a way that other libraries accept. It goes on, unless misuse is being looked for.
#[cold]
pub fn tolerate(fault: impl Display) {
    if is_checking() {
        misuse(format_args!("{}: {fault}", Site::here()));
    }
}

/// Tells of something that is legal, and likely not meant.
#[cold]
pub fn warn(report: impl Display) {
    eprintln!("rmpi: {}: warning: {report}", job::describe(job::me()));
}

/// A mutex whose data a panic cannot leave half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
