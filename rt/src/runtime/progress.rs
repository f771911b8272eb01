//! Waiting: polls the lanes and the tasks, and spins, yields and sleeps in between.

use std::cell::Cell;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use rmpi_transport::Backoff;

use crate::base::lock;
use crate::runtime::engine::{self, Awaited, Engine, SharedLane};
use crate::runtime::instrumentation::{self, LastPause};
use crate::runtime::stall_watch::{self, StallWatch, WaitReason};
use crate::runtime::{job, poller, task};

/// One poll of a lane in this many looks at the others too. More often would make threads contend.
const OTHER_LANES_EVERY: u32 = 32;
/// The longest sleep, after which a process checks that its launcher is alive.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

/// How often a blocking receive polls its sender's ring alone. All other traffic waits meanwhile.
const DIRECT_POLLS: u32 = 48;

/// How often a blocking receive may poll its sender's ring alone, before it posts a request.
#[inline(always)]
pub(crate) fn direct_polls() -> u32 {
    let alone = !lock::is_engaged() && !task::any() && !engine::get().fabric.contention.is_contended();
    if alone { DIRECT_POLLS } else { 0 }
}

fn poll_lanes(engine: &Engine) -> bool {
    engine
        .lanes
        .iter()
        .filter_map(SharedLane::try_lock)
        .fold(false, |any, mut lane| lane.advance(Awaited::Anything) | any)
}

/// Advances everything once, without waiting. Returns whether anything happened.
#[inline]
pub fn poll() -> bool {
    engine::try_get().is_some_and(|engine| poll_lanes(engine) | task::advance())
}

/// As [`poll`], but it waits for each lane's lock, and looks at every socket.
pub(crate) fn poll_thoroughly() -> bool {
    engine::get().lanes.iter().fold(false, |any, lane| lane.lock().poll(true) | any) | task::advance()
}

/// Advances one lane, the tasks, and now and then the other lanes.
/// Returns whether anything happened, and whether the poll was a costly one.
#[inline(always)]
fn poll_towards(lane: Option<&SharedLane>, awaited: Awaited) -> (bool, bool) {
    let Some(lane) = lane else { return (poll(), true) };
    let (happened, others, costly) = match lane.try_lock() {
        Some(mut lane) => {
            (lane.advance(awaited), lane.polls().is_multiple_of(OTHER_LANES_EVERY), lane.poll_is_costly())
        }
        None => (false, false, true),
    };
    let elsewhere = others && lock::is_engaged() && poll_lanes(engine::get());
    (happened | elsewhere | task::advance(), costly)
}

/// Advances the operations that are under way, for a call that could have waited and had no need to.
///
/// A program may loop on such calls until one of those operations completes, and make no other. `lane` is the
/// one that the call has used, if any.
#[inline(always)]
pub(crate) fn advance_pending_on(lane: Option<&SharedLane>) {
    advance_pending_for(true, lane);
}

/// The same for a call that `is_blocking`, or else is a test. A loop of tests may be a stall, whatever they find.
#[inline(always)]
pub(crate) fn advance_pending_for(is_blocking: bool, lane: Option<&SharedLane>) {
    if lock::is_engaged() {
        return advance_pending_among_threads(is_blocking, lane);
    }
    let lane = lane.or_else(|| engine::try_get()?.lanes.first());
    if lane.is_some_and(|lane| lane.lock().needs_poll(is_blocking)) || task::any() {
        poll_out_of_line();
    }
}

/// Advances the operations that are under way. Calls that can wait do this even when they return at once.
#[inline(always)]
pub fn advance_pending() {
    advance_pending_on(None);
}

#[inline(never)]
fn poll_out_of_line() {
    poll();
}

thread_local! {
    /// This thread's calls that had no need to wait, while threads share MPI: all of them, and the blocking ones.
    static CALLS: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
}

/// How many blocking calls of this thread have returned without waiting, while threads share MPI. No lane may know.
pub(super) fn blocking_calls() -> u32 {
    CALLS.get().1
}

/// Other threads' lanes get only an occasional poll, so that threads seldom contend.
#[inline(never)]
fn advance_pending_among_threads(is_blocking: bool, lane: Option<&SharedLane>) {
    let Some(Engine { lanes, .. }) = engine::try_get() else { return };
    let count = |calls: &Cell<(u32, u32)>| {
        let (all, blocking) = calls.get();
        calls.replace((all.wrapping_add(1), blocking.wrapping_add(is_blocking.into()))).0
    };
    if lanes.len() > 1 && CALLS.with(count).is_multiple_of(OTHER_LANES_EVERY) {
        poll_lanes(engine::get());
    } else if let Some(mut lane) =
        lane.or((lanes.len() == 1).then(|| &lanes[0])).and_then(SharedLane::try_lock)
        && lane.needs_poll(is_blocking)
    {
        lane.advance(Awaited::Anything);
    }
    task::advance();
}

fn reason_for(awaited: Awaited) -> WaitReason {
    if let Awaited::Completion(request) = awaited {
        WaitReason::Request(request)
    } else {
        WaitReason::Pending
    }
}

/// One step for a call that must not wait, such as `MPI_Test`. Returns what `check` then says.
///
/// Programs call those in a loop, so a step that finds nothing yields if the core is shared.
#[inline]
pub(crate) fn attempt<T>(
    lane: Option<&SharedLane>,
    awaited: Awaited,
    check: impl FnMut() -> Option<T>,
) -> Option<T> {
    attempt_for(|| reason_for(awaited), lane, awaited, check)
}

/// As [`attempt`]. `wait_reason` says what it is for, should the launcher ask.
#[inline]
pub(crate) fn attempt_for<T>(
    wait_reason: impl Fn() -> WaitReason,
    lane: Option<&SharedLane>,
    awaited: Awaited,
    mut check: impl FnMut() -> Option<T>,
) -> Option<T> {
    check().inspect(|_| advance_pending_for(false, lane)).or_else(|| {
        let (happened, _) = poll_towards(lane, awaited);
        let found = check();
        if found.is_none() && instrumentation::is_on() {
            instrumentation::test_failed(wait_reason(), happened);
        }
        if found.is_none()
            && !happened
            && engine::try_get()
                .is_some_and(|engine| engine.fabric.contention.share_core() | poller::notes_each_poll())
        {
            stall_watch::polling(wait_reason());
        }
        found
    })
}

/// Polls until `check` has a value. A lane, if given, is the one on which it most likely comes about.
#[inline(always)]
pub(crate) fn wait<T>(lane: Option<&SharedLane>, awaited: Awaited, check: impl FnMut() -> Option<T>) -> T {
    wait_for(|| reason_for(awaited), lane, awaited, check)
}

/// As [`wait`]. `wait_reason` says what it is for, should the launcher ask.
#[inline(always)]
pub(crate) fn wait_for<T>(
    wait_reason: impl Fn() -> WaitReason,
    lane: Option<&SharedLane>,
    awaited: Awaited,
    mut check: impl FnMut() -> Option<T>,
) -> T {
    let (mut backoff, mut watch, mut has_polled) = (Backoff::default(), None, false);
    // Origins on this host then prefer active messages to cross-process copies.
    let mut polling = None;
    let mut last_pause = LastPause::Never;
    loop {
        if let Some(value) = check() {
            if !has_polled {
                advance_pending_on(lane);
            }
            return value;
        }
        has_polled = true;
        if polling.is_none() && task::is_hooked() {
            polling = Some(engine::get().fabric.begin_polling());
        }
        let (mut happened, costly) = poll_towards(lane, awaited);
        if !happened && instrumentation::is_on() {
            instrumentation::pause_begins(wait_reason(), last_pause);
            last_pause = LastPause::ThisPoll;
        }
        if !happened && !backoff.snooze(&engine::get().fabric.contention, costly) {
            let mut found = None;
            happened = sleep(watch.get_or_insert_with(StallWatch::begin), wait_reason(), &mut || {
                found = check();
                found.is_some()
            });
            if let Some(value) = found {
                return value;
            }
        }
        if happened {
            (backoff, watch) = (Backoff::default(), None);
        }
        if last_pause != LastPause::Never {
            last_pause = instrumentation::poll_ends(wait_reason(), last_pause, happened);
        }
    }
}

/// As [`wait_for`], with no spinning, for a thread that shares its core with those of the program.
pub(crate) fn wait_asleep<T>(wait_reason: WaitReason, mut check: impl FnMut() -> Option<T>) -> T {
    let (mut watch, mut found) = (None, check());
    loop {
        if let Some(value) = found {
            return value;
        }
        let mut done = || {
            found = found.take().or_else(&mut check);
            found.is_some()
        };
        if poll() || sleep(watch.get_or_insert_with(StallWatch::begin), wait_reason, &mut done) {
            watch = None;
        }
        done();
    }
}

/// Sleeps unless something happens or `done` says so. Returns whether something had happened.
#[cold]
#[inline(never)]
fn sleep(watch: &mut StallWatch, wait_reason: WaitReason, done: &mut dyn FnMut() -> bool) -> bool {
    let Engine { fabric, lanes } = engine::get();
    let wants_room = || lanes.iter().any(|lane| lane.lock().wants_room());
    let wanted_room = wants_room();
    let sleep = fabric.prepare_to_sleep(wanted_room);
    if poll_thoroughly() || done() || (!wanted_room && wants_room()) {
        return true;
    }
    if !watch.check(wait_reason) {
        sleep.begin(lanes.iter().filter_map(|lane| lane.lock().timeout()).min().unwrap_or(LONGEST_SLEEP));
        job::check_alive();
    }
    false
}

/// Makes progress until `done` returns `true`.
///
/// Whoever makes it so from outside the engine must wake this process afterwards.
#[inline]
pub fn wait_until(mut done: impl FnMut() -> bool) {
    wait(None, Awaited::Anything, || done().then_some(()));
}

/// Makes progress until a future is ready.
#[inline]
pub fn block_on<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    wait(None, Awaited::Anything, || match task::step(future.as_mut()) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    })
}

/// Ends the sleep of this process's other threads, after a change that they may be waiting for.
pub fn wake_threads() {
    if let Some(engine) = engine::try_get() {
        engine.fabric.wake_threads();
    }
}
