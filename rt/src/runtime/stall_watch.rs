//! The rank's part in finding deadlocks and stalls, and in reporting what it waits for.
//!
//! A rank that has waited long tells the launcher. Once all have, the launcher asks each of them twice. A rank
//! answers only after each of its waiting threads has seen the question, and has then polled and found nothing. The
//! answer holds the rank's *epoch*, which grows whenever a wait begins or ends. If no epoch differs between the two
//! rounds, then at some moment all ranks waited with nothing in transit, and none found anything afterwards. No delay
//! of a rank or a message can make a correct program look like that.
//!
//! A stall is less certain, and only a warning. `stall_warning` says when `idle_clock` has run for long.

use std::cell::Cell;
use std::fs::{self, DirEntry, ReadDir};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use nix::time::ClockId;
use rmpi_control::diagnostics::{Diagnostic, State, Wait};
use rmpi_transport::{Peer, ofi};

use crate::Context;
use crate::base::lock::hold;
use crate::runtime::engine::{self, Envelope, RequestId};
use crate::runtime::idle_clock::{IdleClock, Sample};
use crate::runtime::stall_warning::StallWarning;
use crate::runtime::{connected_jobs, failures, instrumentation, job, misuse, poller};

/// How long a rank waits before it says so. Less would find deadlocks sooner, and chatter more.
const REPORT_AFTER: Duration = Duration::from_secs(1);
/// The least time between two polls for a question, each of which is a system call.
const POLL_LAUNCHER_EVERY: Duration = Duration::from_millis(50);
/// The threads that wait hold back their answer for a thread that has polled so lately.
const RECENT_POLL: Duration = Duration::from_millis(250);
/// The most polls of one loop that an answer describes.
const MOST_POLLS: usize = 4;

static THREADED: AtomicBool = AtomicBool::new(false);
static EXTERNAL_WAKEUPS: AtomicUsize = AtomicUsize::new(0);
/// rmpi's progress threads, which act only on messages.
static PROGRESS_THREADS: AtomicUsize = AtomicUsize::new(0);
/// Threads that have no part in the program.
static IGNORED_THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_PROGRESS_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// What a wait is for.
#[derive(Clone, Copy)]
pub(crate) enum WaitReason {
    /// Any or all of the operations under way.
    Pending,
    /// One request, which stays alive meanwhile.
    Request(RequestId),
    /// A message that fits a pattern.
    Message(Envelope),
    /// A rank's part in a collective that sends no messages.
    Member(Context, Peer),
    /// Any of the requests that the program's futures await.
    Futures,
    /// Every other process's `MPI_Finalize`.
    Finalize,
}

/// The hook through which the tools describe waits.
pub(crate) trait WaitObserver: Sync {
    /// Puts the calling thread's wait into words. `verb` is "in" or the like, and goes before the call's name.
    fn describe(&self, reason: WaitReason, verb: &str) -> Wait;

    /// The launcher is about to get an answer, and may then end the job. Called only while instrumentation is on.
    fn before_answer(&self);
}

/// Filled by `init`.
pub(crate) static OBSERVER: OnceLock<&dyn WaitObserver> = OnceLock::new();

fn observer() -> &'static dyn WaitObserver {
    *OBSERVER.get().expect("init fills the hooks before the process joins its job")
}

/// From now on, any thread of the process may send.
pub fn allow_threads() {
    THREADED.store(true, Relaxed);
}

/// One of the process's threads, such as a test harness's, lives to the end and never ends a wait.
pub fn ignore_thread() {
    IGNORED_THREADS.fetch_add(1, Relaxed);
}

/// While one of these lives, one of the process's threads ends no wait.
pub(crate) struct IgnoredThread(());

impl Default for IgnoredThread {
    fn default() -> IgnoredThread {
        ignore_thread();
        IgnoredThread(())
    }
}

impl Drop for IgnoredThread {
    fn drop(&mut self) {
        IGNORED_THREADS.fetch_sub(1, Relaxed);
    }
}

/// While one of these lives, something other than a rank's MPI call may end a wait, so none is a deadlock.
pub struct ExternalWakeup(());

impl Default for ExternalWakeup {
    fn default() -> ExternalWakeup {
        EXTERNAL_WAKEUPS.fetch_add(1, Relaxed);
        ExternalWakeup(())
    }
}

impl Drop for ExternalWakeup {
    fn drop(&mut self) {
        // The external event may just have ended a wait, whose thread has not woken yet.
        hold(&WATCH).next_epoch();
        EXTERNAL_WAKEUPS.fetch_sub(1, Relaxed);
    }
}

/// Marks the calling thread as one of rmpi's, which acts only on messages, until the result is dropped.
pub(crate) fn mark_progress_thread() -> impl Drop {
    struct Mark;
    impl Drop for Mark {
        fn drop(&mut self) {
            PROGRESS_THREADS.fetch_sub(1, Relaxed);
        }
    }
    IS_PROGRESS_THREAD.set(true);
    PROGRESS_THREADS.fetch_add(1, Relaxed);
    Mark
}

struct Waiter {
    /// The epoch in which it began to wait, which identifies it.
    number: u64,
    is_progress_thread: bool,
    /// Its wait, once it has polled after the open question.
    confirmed: Option<Wait>,
}

/// The different polls since the open question.
#[derive(Default)]
struct Polls {
    waits: Vec<Wait>,
    /// Whether one has come round again.
    is_whole: bool,
}

struct WatchState {
    epoch: u64,
    /// When the epoch began.
    since: Option<Instant>,
    waiters: Vec<Waiter>,
    question: Option<u64>,
    last_polled: Option<Instant>,
    last_watched: Option<Instant>,
    /// Whether the launcher takes this rank to be stuck.
    reported_stuck: bool,
    idle_clock: IdleClock,
    warning: StallWarning,
    /// When a thread last polled in this epoch.
    polled: Option<Instant>,
    polls: Polls,
}

static WATCH: Mutex<WatchState> = Mutex::new(WatchState {
    epoch: 0,
    since: None,
    waiters: Vec::new(),
    question: None,
    last_polled: None,
    last_watched: None,
    reported_stuck: false,
    idle_clock: IdleClock::NEW,
    warning: StallWarning::NEW,
    polled: None,
    polls: Polls { waits: Vec::new(), is_whole: false },
});

/// The process's threads, without libfabric's.
fn count_threads() -> usize {
    let is_libfabrics = |thread: &DirEntry| {
        fs::read_to_string(thread.path().join("comm")).is_ok_and(|name| name.trim_end() == ofi::THREAD_NAME)
    };
    let others = |all: ReadDir| all.filter(|thread| !thread.as_ref().is_ok_and(is_libfabrics)).count();
    fs::read_dir("/proc/self/task").map_or(usize::MAX, others)
}

fn sample(epoch: u64) -> Sample {
    let lanes = engine::get().lanes.iter();
    let activity = lanes.fold(epoch, |sum, lane| sum + u64::from(lane.lock().activity()));
    Sample { activity, processor_time: poller::processor_time(ClockId::CLOCK_PROCESS_CPUTIME_ID) }
}

impl WatchState {
    fn next_epoch(&mut self) {
        (self.epoch, self.since, self.polled) = (self.epoch + 1, Some(Instant::now()), None);
        self.polls = Default::default();
        self.waiters.iter_mut().for_each(|waiter| waiter.confirmed = None);
    }

    fn poll_launcher(&mut self, now: Instant) {
        if self.last_polled.is_none_or(|last| now - last >= POLL_LAUNCHER_EVERY) {
            self.last_polled = Some(now);
            if let Some(question) = job::question() {
                (self.question, self.polls) = (Some(question), Default::default());
                self.waiters.iter_mut().for_each(|waiter| waiter.confirmed = None);
            }
        }
    }

    /// A long wait may be for another job that is gone, which only a connection with it can show.
    fn watch_other_jobs(&mut self, waited: Duration) {
        if waited >= REPORT_AFTER
            && connected_jobs::is_open_to_other_jobs()
            && self.last_watched.is_none_or(|last| last.elapsed() >= REPORT_AFTER)
        {
            self.last_watched = Some(Instant::now());
            connected_jobs::spanning_sets().iter().for_each(|members| engine::get().watch(members));
        }
    }

    /// Whether only a message from another rank of the job can make this process do anything.
    fn is_stuck(&self) -> bool {
        self.since.is_some_and(|since| since.elapsed() >= REPORT_AFTER)
            && EXTERNAL_WAKEUPS.load(Relaxed) == 0
            && self.is_blocked()
            && engine::get().lanes.iter().all(|lane| lane.lock().has_nothing_in_transit())
    }

    fn is_blocked(&self) -> bool {
        let progress_threads = self.waiters.iter().filter(|waiter| waiter.is_progress_thread).count();
        !failures::has_news()
            && progress_threads == PROGRESS_THREADS.load(Relaxed)
            && progress_threads < self.waiters.len()
            && !connected_jobs::is_open_to_other_jobs()
            && (!THREADED.load(Relaxed)
                || count_threads() == self.waiters.len() + IGNORED_THREADS.load(Relaxed))
    }

    /// A thread of the program waits or polls, as `wait` describes.
    fn watch_for_stall(&mut self, now: Instant, wait: impl FnOnce() -> Wait) {
        self.idle_clock.tick(now);
        if self.question.is_none() {
            self.idle_clock.sample_if_due(now, || sample(self.epoch));
        }
        self.warning.update(self.idle_clock.idle_time(), wait);
    }

    fn answer(&mut self, question: u64, stuck: bool, mut waits: Vec<Wait>) {
        (self.question, self.reported_stuck) = (None, stuck);
        waits.append(&mut self.polls.waits);
        self.idle_clock.skip_to(Instant::now(), sample(self.epoch));
        self.warning.tell_rmpirun(self.idle_clock.idle_time());
        if instrumentation::is_on() {
            observer().before_answer();
        }
        job::send_diagnostic(Diagnostic::State(
            question,
            State { epoch: self.epoch, stuck, checking: misuse::is_checking(), waits },
        ));
    }
}

/// Whether every thread that may call MPI is asleep in a wait for this job's ranks, or about to be.
pub(crate) fn is_blocked() -> bool {
    hold(&WATCH).is_blocked()
}

/// Whether some thread is asleep in a wait, or about to be.
pub(crate) fn has_waiters() -> bool {
    !hold(&WATCH).waiters.is_empty()
}

/// A stretch of a wait in which nothing happens.
pub(crate) struct StallWatch {
    began: Instant,
    /// Its number among the waiters, once it has been about to sleep.
    number: Option<u64>,
    /// The question and the epoch at its last check.
    seen: Option<(u64, u64)>,
}

impl StallWatch {
    #[cold]
    pub fn begin() -> Box<StallWatch> {
        Box::new(StallWatch { began: Instant::now(), number: None, seen: None })
    }

    /// Called after each thorough poll that has found nothing, before the thread sleeps. Returns `true` if
    /// it should poll again at once.
    pub fn check(&mut self, reason: WaitReason) -> bool {
        let mut watch = hold(&WATCH);
        let number = *self.number.get_or_insert_with(|| {
            watch.next_epoch();
            let number = watch.epoch;
            watch.waiters.push(Waiter {
                number,
                is_progress_thread: IS_PROGRESS_THREAD.get(),
                confirmed: None,
            });
            number
        });
        let now = Instant::now();
        watch.poll_launcher(now);
        watch.watch_other_jobs(now - self.began);
        if !IS_PROGRESS_THREAD.get() {
            watch.watch_for_stall(now, || observer().describe(reason, "in"));
        }
        let Some(question) = watch.question else {
            if !watch.reported_stuck && watch.is_stuck() {
                watch.reported_stuck = true;
                job::send_diagnostic(Diagnostic::Stalled);
            }
            return false;
        };
        if self.seen.replace((question, watch.epoch)) != self.seen {
            return true;
        }
        let seconds = self.began.elapsed().as_secs_f32();
        let own = watch.waiters.iter_mut().find(|waiter| waiter.number == number);
        own.expect("a waiter stays listed").confirmed.get_or_insert_with(|| match IS_PROGRESS_THREAD.get() {
            true => Wait::default(),
            false => Wait { seconds, ..observer().describe(reason, "in") },
        });
        let users = || watch.waiters.iter().filter(|waiter| !waiter.is_progress_thread);
        let awaits_polls = !watch.polls.is_whole && watch.polled.is_some_and(|at| now - at < RECENT_POLL);
        // If none of the program's threads waits, the rank is computing, and does not answer yet.
        if watch.waiters.iter().all(|waiter| waiter.confirmed.is_some())
            && users().count() > 0
            && !awaits_polls
        {
            let (waits, stuck) =
                (users().filter_map(|waiter| waiter.confirmed.clone()).collect(), watch.is_stuck());
            watch.answer(question, stuck, waits);
        }
        false
    }
}

impl Drop for StallWatch {
    #[inline(never)]
    fn drop(&mut self) {
        if let Some(number) = self.number {
            let mut watch = hold(&WATCH);
            watch.waiters.retain(|waiter| waiter.number != number);
            watch.next_epoch();
        }
    }
}

/// Called now and then by a thread whose tests or probes find nothing. Such a rank is never stuck, since it may
/// give up, but it can say what it polls for.
#[cold]
#[inline(never)]
pub(crate) fn polling(reason: WaitReason) {
    let now = Instant::now();
    let (time, done) = poller::note(now);
    // Most calls have nothing to add, and need not wait for another thread.
    let Some(mut watch) = done.map(|_| hold(&WATCH)).or_else(|| WATCH.try_lock().ok()) else { return };
    done.into_iter().for_each(|done| watch.idle_clock.add_polling(done));
    watch.polled = Some(now);
    watch.poll_launcher(now);
    watch.watch_other_jobs(time);
    watch.watch_for_stall(now, || observer().describe(reason, "polling in"));
    let Some(question) = watch.question else { return };
    // A loop may poll for several things, so the answer waits until one comes round again.
    if !watch.polls.is_whole {
        let verb = if watch.idle_clock.is_computing() { "computing, and polling in" } else { "polling in" };
        let (wait, Polls { waits: polls, is_whole }) = (observer().describe(reason, verb), &mut watch.polls);
        *is_whole = polls.len() == MOST_POLLS || polls.iter().any(|poll| poll.what == wait.what);
        if !*is_whole {
            polls.push(Wait { seconds: time.as_secs_f32(), ..wait });
            return poller::note_next_poll();
        }
    }
    if watch.waiters.iter().all(|waiter| waiter.is_progress_thread) {
        watch.answer(question, false, Vec::new());
    }
}
