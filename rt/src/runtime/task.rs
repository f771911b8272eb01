//! Operations made of other operations, written as futures that every progress call polls.

use std::pin::Pin;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use crate::base::lock::Lock;
use crate::base::status::Outcome;
use crate::runtime::engine::{self, RequestId};

pub(crate) type Body = Pin<Box<dyn Future<Output = Outcome> + Send>>;

struct Tasks {
    waiting: Vec<(RequestId, Body)>,
    /// Some thread is polling tasks that it has taken out of the list.
    in_hand: u32,
    /// Another came meanwhile, and may go to sleep on the belief that they have been polled.
    missed: bool,
}

static TASKS: Lock<Tasks> = Lock::new(Tasks { waiting: Vec::new(), in_hand: 0, missed: false });
/// Unfinished tasks, and [`HOOKED`]. It is written under the lock, and read without.
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// The bit of [`COUNT`] that says that every poll calls [`HOOK`].
const HOOKED: usize = 1 << (usize::BITS - 1);
static HOOK: OnceLock<fn()> = OnceLock::new();

/// Starts or stops the calls of `hook` in every poll. Unlike a task, it costs a poll no lock. There is one hook,
/// that of the windows' service.
pub(crate) fn set_hook(hook: fn(), on: bool) {
    HOOK.get_or_init(|| hook);
    let _tasks = TASKS.lock();
    COUNT.store(COUNT.load(Relaxed) & !HOOKED | if on { HOOKED } else { 0 }, Relaxed);
}

/// Polls a future once. Nothing wakes it but the next poll.
#[inline]
pub(crate) fn step<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Gives a task's outcome to its slot, which is active and in no queue.
pub(crate) fn finish(slot: RequestId, outcome: Outcome) {
    let mut lane = engine::get().lanes[slot.lane()].lock();
    // SAFETY: we hold the lock of the slot's lane.
    let extra = unsafe { slot.transfer() }.extra();
    (extra.status, extra.error) = (Some(outcome.status), outcome.error);
    lane.complete(slot);
}

pub(crate) fn add(slot: RequestId, body: Body) {
    let mut tasks = TASKS.lock();
    tasks.waiting.push((slot, body));
    COUNT.store(COUNT.load(Relaxed) + 1, Relaxed);
    drop(tasks);
    // What the task waits for may have happened since its first poll, before the others went to sleep.
    if crate::base::lock::is_engaged() {
        engine::get().fabric.wake_threads();
    }
}

/// Whether any task is unfinished.
#[inline(always)]
pub(crate) fn any() -> bool {
    COUNT.load(Relaxed) != 0
}

/// Polls every task, with no lock held. Returns whether any has finished.
#[inline(always)]
pub(crate) fn advance() -> bool {
    any() && advance_all()
}

#[inline(never)]
fn advance_all() -> bool {
    if let Some(hook) = HOOK.get().filter(|_| COUNT.load(Relaxed) & HOOKED != 0) {
        hook();
        if COUNT.load(Relaxed) == HOOKED {
            return false;
        }
    }
    let mut batch = {
        let mut tasks = TASKS.lock();
        tasks.missed |= tasks.in_hand > 0;
        if tasks.waiting.is_empty() {
            return false;
        }
        tasks.in_hand += 1;
        std::mem::take(&mut tasks.waiting)
    };
    let before = batch.len();
    batch.retain_mut(|(slot, body)| step(body.as_mut()).map(|outcome| finish(*slot, outcome)).is_pending());
    let finished = before - batch.len();

    let mut tasks = TASKS.lock();
    COUNT.store(COUNT.load(Relaxed) - finished, Relaxed);
    batch.append(&mut tasks.waiting);
    tasks.waiting = batch;
    tasks.in_hand -= 1;
    if std::mem::take(&mut tasks.missed) {
        engine::get().fabric.wake_threads();
    }
    finished > 0
}
