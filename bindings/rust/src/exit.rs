//! What an exit does about operations that are using borrowed data.
//!
//! `process::exit` does not unwind, so scopes and epochs stay open. It does drop the thread's locals, even those that
//! are borrowed, and ending MPI afterwards would go on to read and write them. So each call that runs the user's
//! code while data is in flight says here how to stop that.

use std::cell::Cell;
use std::ptr;

use rmpi_dispatch::functions::process;

/// Stops a call's transfers without touching their data. If some cannot be stopped, it names the call.
type Stop<'a> = &'a dyn Fn() -> Result<(), &'static str>;

/// A call of [`guard`] that has not returned. It lies in that call's stack frame.
struct Guard<'a> {
    stop: Stop<'a>,
    outer: *const Guard<'static>,
}

impl Drop for Guard<'_> {
    #[inline]
    fn drop(&mut self) {
        INNERMOST.set(self.outer);
    }
}

/// Stops the transfers when it is dropped. Locals are dropped newest first, so that is before the destructors of
/// those that are older than the thread's first guard, which could free a buffer and then make MPI progress.
struct EarlyStop;

impl Drop for EarlyStop {
    fn drop(&mut self) {
        if !process::is_usable() {
            return;
        }
        if crate::process::is_ours() {
            // Only the exit handler knows the exit code, so that is where a failure is reported.
            let _ = stop_transfers();
        } else {
            // The host program's exit handlers may run before ours, and end MPI.
            stop_transfers_or_fail();
        }
    }
}

thread_local! {
    /// It has no destructor, so the exit handler can still read it.
    static INNERMOST: Cell<*const Guard<'static>> = const { Cell::new(ptr::null()) };
    static EARLY_STOP: EarlyStop = const { EarlyStop };
}

/// Runs `body`. If that exits the process, `stop` is called before MPI ends.
#[inline]
pub(crate) fn guard<R>(stop: Stop<'_>, body: impl FnOnce() -> R) -> R {
    // The first use registers the destructor. It fails only once that has run.
    let _ = EARLY_STOP.try_with(|_| ());
    let guard = Guard { stop, outer: INNERMOST.get() };
    INNERMOST.set((&raw const guard).cast());
    body()
}

/// As [`stop_transfers`], and ends the job if some go on.
pub(crate) fn stop_transfers_or_fail() {
    if let Err(place) = stop_transfers() {
        process::fail(format_args!(
            "exited inside {place}, where MPI is still using borrowed data that the exit may have freed. \
             Return from the closure first"
        ));
    }
}

/// Stops the transfers of all calls that this thread is inside. The error names the innermost that still has some.
fn stop_transfers() -> Result<(), &'static str> {
    let (mut next, mut outcome) = (INNERMOST.get(), Ok(()));
    // SAFETY: a guard takes itself off the list when it is dropped, so each one on it is in a live stack frame.
    while let Some(guard) = unsafe { next.as_ref() } {
        outcome = outcome.and((guard.stop)());
        next = guard.outer;
    }
    outcome
}
