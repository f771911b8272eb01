//! Wakes the program's futures when their requests are done.
//!
//! An executor makes no MPI call while its tasks wait, so a thread of the library waits in their place. It starts with
//! the first waker, sleeps on a condition variable while there is none, and ends before MPI does.

use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;

use super::Request;
use crate::base::hash::{FastMap, fast_map};
use crate::base::lock::{self, hold};
use crate::base::threads::without_signals;
use crate::runtime::engine::RequestId;
use crate::runtime::stall_watch::{self, IgnoredThread, WaitReason};
use crate::runtime::{job, process, progress};
use crate::{Result, error};

/// Has an executor poll a future again. Calling it and dropping it run the program's code, so no lock is held then.
pub type Waker = Box<dyn FnOnce() + Send>;

struct State {
    /// The requests that futures wait for, by their index.
    waiting: FastMap<u32, (RequestId, Waker)>,
    thread: Option<JoinHandle<()>>,
    /// Present while the thread has no waker, and so can end no other thread's wait.
    idle: Option<IgnoredThread>,
    /// MPI is ending, so the thread must end, and no other may start.
    is_stopped: bool,
}

static STATE: Mutex<State> =
    Mutex::new(State { waiting: fast_map(), thread: None, idle: None, is_stopped: false });
/// Tells the thread that it is no longer idle.
static RESUMED: Condvar = Condvar::new();

thread_local! {
    static IS_WAKER_THREAD: Cell<bool> = const { Cell::new(false) };
}

impl State {
    /// Ends the thread's idleness. From this moment the search for deadlocks counts it, however late it runs.
    fn resume(&mut self) {
        if self.idle.take().is_some() {
            RESUMED.notify_one();
        }
    }

    /// Takes the wakers of the requests that are done. Returns `None` if the thread is to go on waiting.
    fn take_ready(&mut self) -> Option<Vec<Waker>> {
        let done = self.waiting.extract_if(|_, (id, _)| ManuallyDrop::new(Request::from_id(*id)).is_done());
        let ready = Vec::from_iter(done.map(|(_, (_, waker))| waker));
        // A search takes time in proportion to the capacity.
        self.waiting.shrink_to(4 * self.waiting.len());
        (!ready.is_empty() || self.waiting.is_empty() || self.is_stopped).then_some(ready)
    }
}

/// Has `waker` called once the request is done or MPI has ended, in place of any earlier one. Returns `false`, and
/// keeps no new waker, if the request is done already.
///
/// # Safety
/// If this has ever returned `true`, [`unregister`] must be called before the request is settled or freed.
pub unsafe fn register(request: &Request, waker: Waker) -> Result<bool> {
    lock::engage_from_any_thread();
    let mut state = hold(&STATE);
    // The thread searches under this lock, and whatever completes the request from now on ends its sleep.
    if request.is_done() {
        return Ok(false);
    }
    if state.thread.is_none() && !state.is_stopped {
        process::get()?;
        state.thread = Some(spawn()?);
    }
    let earlier = state.waiting.insert(request.0.index(), (request.0, waker));
    state.resume();
    drop(state);
    drop(earlier);
    Ok(true)
}

/// Drops the request's waker, if it still has one.
pub fn unregister(request: &Request) {
    let mut state = hold(&STATE);
    let removed = state.waiting.remove(&request.0.index());
    let was_last = removed.is_some() && state.waiting.is_empty();
    drop(state);
    if was_last {
        progress::wake_threads();
    }
}

/// While this lives there is no thread. Dropping it wakes the futures that are left, which then find that MPI has ended.
#[must_use]
pub(crate) struct Stopped(());

/// Ends the thread, if there is one.
pub(crate) fn stop() -> Stopped {
    let mut state = hold(&STATE);
    state.is_stopped = true;
    state.resume();
    let thread = state.thread.take();
    drop(state);
    // A waker may run its task at once, and that may end MPI.
    if let Some(thread) = thread.filter(|_| !IS_WAKER_THREAD.replace(false)) {
        progress::wake_threads();
        thread.join().expect("a panic on the thread ends the job");
    }
    Stopped(())
}

impl Drop for Stopped {
    fn drop(&mut self) {
        let mut state = hold(&STATE);
        state.is_stopped = false;
        let left = mem::take(&mut state.waiting);
        drop(state);
        left.into_values().for_each(|(_, waker)| waker());
    }
}

fn spawn() -> Result<JoinHandle<()>> {
    // The executor's threads may send when a timer or a socket tells them to.
    stall_watch::allow_threads();
    let body =
        || std::panic::catch_unwind(run).unwrap_or_else(|_| job::fail("internal error in the waker thread"));
    let thread = without_signals("rmpi-waker", |builder| builder.spawn(body));
    thread.map_err(|cause| error!(Other, "cannot start the thread that wakes futures: {cause}"))
}

fn run() {
    IS_WAKER_THREAD.set(true);
    while IS_WAKER_THREAD.get() && await_wakers() {
        let ready = progress::wait_asleep(WaitReason::Futures, || hold(&STATE).take_ready());
        ready.into_iter().for_each(|waker| waker());
    }
}

/// Sleeps until there is a waker. Returns `false` if the thread is to end.
fn await_wakers() -> bool {
    let mut state = hold(&STATE);
    while state.waiting.is_empty() && !state.is_stopped {
        state.idle.get_or_insert_default();
        state = RESUMED.wait(state).unwrap_or_else(PoisonError::into_inner);
    }
    !state.is_stopped
}
