//! Operations made of other operations, written as futures that every progress call polls.

use std::pin::Pin;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use crate::base::lock::Lock;
use crate::base::status::Outcome;
use crate::runtime::engine::{self, RequestId};
use crate::runtime::failures;

pub(crate) type Body = Pin<Box<dyn Future<Output = Outcome> + Send>>;

struct Tasks {
    waiting: Vec<(RequestId, Body)>,
    /// Some thread is polling tasks that it has taken out of the list.
    polling_threads: u32,
    /// Another came meanwhile, and may go to sleep on the belief that they have been polled.
    missed: bool,
}

static TASKS: Lock<Tasks> = Lock::new(Tasks { waiting: Vec::new(), polling_threads: 0, missed: false });
/// Unfinished tasks, and [`HOOKED`]. It is written under the lock, and read without.
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// The bit of [`COUNT`] that says that every poll calls [`POLL_HOOK`].
const HOOKED: usize = 1 << (usize::BITS - 1);
/// Serves active messages. Unlike a task, it costs a poll no lock. Filled by `init`.
pub(crate) static POLL_HOOK: OnceLock<fn()> = OnceLock::new();

/// Starts or stops the calls of [`POLL_HOOK`] in every poll.
pub(crate) fn enable_poll_hook(on: bool) {
    let _tasks = TASKS.lock();
    COUNT.store(COUNT.load(Relaxed) & !HOOKED | if on { HOOKED } else { 0 }, Relaxed);
}

/// Polls a future once. Nothing wakes it but the next poll.
#[inline]
pub(crate) fn step<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Completes a request from `open_task`.
///
/// # Safety
/// It must still be active.
pub(crate) unsafe fn finish(id: RequestId, Outcome { status, error }: Outcome) {
    // SAFETY: this is the request's own lane, and the caller passes one that is active.
    unsafe { engine::get().lanes[id.lane()].lock().complete_task(id, status, error.map(Into::into)) }
}

pub(crate) fn add(id: RequestId, body: Body) {
    let mut tasks = TASKS.lock();
    tasks.waiting.push((id, body));
    COUNT.store(COUNT.load(Relaxed) + 1, Relaxed);
    drop(tasks);
    // What the task waits for may have happened since its first poll, before the others went to sleep.
    if crate::base::lock::is_engaged() {
        engine::get().fabric.wake_threads();
    }
}

/// Whether any task is unfinished, or there is news of a failure or a revocation to act on.
#[inline(always)]
pub(crate) fn any() -> bool {
    (COUNT.load(Relaxed) != 0) | failures::has_news()
}

/// Whether polls serve active messages.
#[inline(always)]
pub(crate) fn is_hooked() -> bool {
    COUNT.load(Relaxed) & HOOKED != 0
}

/// Polls every task, with no lock held. Returns whether any has finished.
#[inline(always)]
pub(crate) fn advance() -> bool {
    any() && advance_all()
}

#[inline(never)]
fn advance_all() -> bool {
    (failures::has_news() && failures::act_on_news()) | advance_tasks()
}

#[inline(always)]
fn advance_tasks() -> bool {
    if let Some(hook) = POLL_HOOK.get().filter(|_| COUNT.load(Relaxed) & HOOKED != 0) {
        hook();
        if COUNT.load(Relaxed) == HOOKED {
            return false;
        }
    }
    let mut batch = {
        let mut tasks = TASKS.lock();
        tasks.missed |= tasks.polling_threads > 0;
        if tasks.waiting.is_empty() {
            return false;
        }
        tasks.polling_threads += 1;
        std::mem::take(&mut tasks.waiting)
    };
    let before = batch.len();
    batch.retain_mut(|(id, body)| {
        // SAFETY: a listed task's request is active until this call, after which the task leaves the list.
        step(body.as_mut()).map(|outcome| unsafe { finish(*id, outcome) }).is_pending()
    });
    let finished = before - batch.len();

    let mut tasks = TASKS.lock();
    COUNT.store(COUNT.load(Relaxed) - finished, Relaxed);
    batch.append(&mut tasks.waiting);
    tasks.waiting = batch;
    tasks.polling_threads -= 1;
    if std::mem::take(&mut tasks.missed) {
        engine::get().fabric.wake_threads();
    }
    finished > 0
}
