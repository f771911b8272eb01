//! The rank's part in finding deadlocks, and in saying what it is doing.
//!
//! A rank that has waited long tells the launcher. Once all have, the launcher asks each of them twice. A rank
//! answers only after each of its waiting threads has heard the question, and has then polled in vain. If no
//! epoch differs between the rounds, then at some moment all ranks waited with nothing in transit, and none
//! found anything afterwards: no delay of any rank or message can make a right program look like that.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rmpi_control::diagnostics::{Insight, State, Wait};

use super::need::{self, WaitReason};
use super::{is_checking, is_on, lock, record};
use crate::runtime::{connected_jobs, engine, job};

/// How long a rank waits before it says so. Less would find deadlocks sooner, and chatter more.
const PATIENCE: Duration = Duration::from_secs(1);
/// The least time between two looks for a question, each of which is a system call.
const LISTEN_EVERY: Duration = Duration::from_millis(50);
/// A thread that has not polled in vain for this long has done something else meanwhile.
const POLLING_GAP: Duration = Duration::from_millis(500);

static THREADED: AtomicBool = AtomicBool::new(false);
static EXCUSES: AtomicUsize = AtomicUsize::new(0);
/// rmpi's own threads.
static SERVANTS: AtomicUsize = AtomicUsize::new(0);
/// Threads that have no part in the program.
static BYSTANDERS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static SERVES: Cell<bool> = const { Cell::new(false) };
    /// When this thread's polls began to find nothing, and when it last noted that.
    static POLLING: Cell<Option<(Instant, Instant)>> = const { Cell::new(None) };
}

/// From now on, any thread of the process may send.
pub fn allow_threads() {
    THREADED.store(true, Relaxed);
}

/// One of the process's threads, such as a test harness's, lives to the end and never ends a wait.
pub fn discount_thread() {
    BYSTANDERS.fetch_add(1, Relaxed);
}

/// While one of these lives, something other than a rank's MPI call may end a wait, so none is a deadlock.
pub struct ExternalWakeup(());

impl Default for ExternalWakeup {
    fn default() -> ExternalWakeup {
        EXCUSES.fetch_add(1, Relaxed);
        ExternalWakeup(())
    }
}

impl Drop for ExternalWakeup {
    fn drop(&mut self) {
        // What it stood for may have ended a wait that has yet to notice.
        lock(&WATCH).stir();
        EXCUSES.fetch_sub(1, Relaxed);
    }
}

/// Marks the calling thread as one of rmpi's, which acts only on messages, until the result is dropped.
pub fn serve_on_this_thread() -> impl Drop {
    struct Service;
    impl Drop for Service {
        fn drop(&mut self) {
            SERVANTS.fetch_sub(1, Relaxed);
        }
    }
    SERVES.set(true);
    SERVANTS.fetch_add(1, Relaxed);
    Service
}

struct Sleeper {
    /// The epoch in which it came.
    number: u64,
    serves: bool,
    /// Its wait, once it has polled after the open question.
    confirmed: Option<Wait>,
}

struct Watch {
    epoch: u64,
    /// When the epoch began.
    since: Option<Instant>,
    sleepers: Vec<Sleeper>,
    question: Option<u64>,
    listened: Option<Instant>,
    /// Whether the launcher takes this rank to be stuck.
    told: bool,
}

static WATCH: Mutex<Watch> = Mutex::new(Watch {
    epoch: 0,
    since: None,
    sleepers: Vec::new(),
    question: None,
    listened: None,
    told: false,
});

impl Watch {
    fn stir(&mut self) {
        (self.epoch, self.since) = (self.epoch + 1, Some(Instant::now()));
        self.sleepers.iter_mut().for_each(|sleeper| sleeper.confirmed = None);
    }

    fn listen(&mut self, now: Instant) {
        if self.listened.is_none_or(|last| now - last >= LISTEN_EVERY) {
            self.listened = Some(now);
            if let Some(question) = job::question() {
                self.question = Some(question);
                self.sleepers.iter_mut().for_each(|sleeper| sleeper.confirmed = None);
            }
        }
    }

    /// Whether only a message from another rank of the job can make this process do anything.
    fn is_stuck(&self) -> bool {
        let serving = self.sleepers.iter().filter(|sleeper| sleeper.serves).count();
        let threads = || std::fs::read_dir("/proc/self/task").map_or(usize::MAX, Iterator::count);
        self.since.is_some_and(|since| since.elapsed() >= PATIENCE)
            && EXCUSES.load(Relaxed) == 0
            && serving == SERVANTS.load(Relaxed)
            && serving < self.sleepers.len()
            && !connected_jobs::has_reached_out()
            && (!THREADED.load(Relaxed) || threads() == self.sleepers.len() + BYSTANDERS.load(Relaxed))
            && engine::get().lanes.iter().all(|lane| lane.lock().has_nothing_in_transit())
    }

    fn answer(&mut self, question: u64, stuck: bool, waits: Vec<Wait>) {
        (self.question, self.told) = (None, stuck);
        if is_on() {
            record::flush();
        }
        job::tell(Insight::Answer(
            question,
            State { epoch: self.epoch, stuck, checking: is_checking(), waits },
        ));
    }
}

/// A stretch of a wait in which nothing happens.
pub struct StallWatch {
    began: Instant,
    /// Its number among the sleepers, once it is one.
    number: Option<u64>,
    /// The question and the epoch of its last look.
    heard: Option<(u64, u64)>,
}

impl StallWatch {
    #[cold]
    pub fn begin() -> Box<StallWatch> {
        Box::new(StallWatch { began: Instant::now(), number: None, heard: None })
    }

    /// Called after each thorough poll that has found nothing, before the thread sleeps. Returns `true` if
    /// it should poll again at once.
    pub fn look(&mut self, need: WaitReason) -> bool {
        let mut watch = lock(&WATCH);
        let number = *self.number.get_or_insert_with(|| {
            watch.stir();
            let number = watch.epoch;
            watch.sleepers.push(Sleeper { number, serves: SERVES.get(), confirmed: None });
            number
        });
        watch.listen(Instant::now());
        let Some(question) = watch.question else {
            if !watch.told && watch.is_stuck() {
                watch.told = true;
                job::tell(Insight::Stuck);
            }
            return false;
        };
        if self.heard.replace((question, watch.epoch)) != self.heard {
            return true;
        }
        let seconds = self.began.elapsed().as_secs_f32();
        let own = watch.sleepers.iter_mut().find(|sleeper| sleeper.number == number);
        own.expect("a sleeper stays listed").confirmed.get_or_insert_with(|| match SERVES.get() {
            true => Wait::default(),
            false => Wait { seconds, ..need::describe(need, "in") },
        });
        let users = || watch.sleepers.iter().filter(|sleeper| !sleeper.serves);
        // A rank that computes leaves the question open.
        if watch.sleepers.iter().all(|sleeper| sleeper.confirmed.is_some()) && users().count() > 0 {
            let (waits, stuck) =
                (users().filter_map(|sleeper| sleeper.confirmed.clone()).collect(), watch.is_stuck());
            watch.answer(question, stuck, waits);
        }
        false
    }
}

impl Drop for StallWatch {
    #[inline(never)]
    fn drop(&mut self) {
        if is_on() && !SERVES.get() {
            record::waited(self.began.elapsed());
        }
        if let Some(number) = self.number {
            let mut watch = lock(&WATCH);
            watch.sleepers.retain(|sleeper| sleeper.number != number);
            watch.stir();
        }
    }
}

/// Called now and then by a thread whose tests or probes find nothing. Such a rank is never stuck, since it may
/// give up, but it can say what it polls for.
#[cold]
#[inline(never)]
pub fn polling(need: WaitReason) {
    let now = Instant::now();
    let began = POLLING.get().filter(|&(_, last)| now - last < POLLING_GAP).map_or(now, |(began, _)| began);
    POLLING.set(Some((began, now)));
    let Ok(mut watch) = WATCH.try_lock() else { return };
    watch.listen(now);
    if let Some(question) = watch.question.filter(|_| watch.sleepers.iter().all(|sleeper| sleeper.serves)) {
        let wait = Wait { seconds: (now - began).as_secs_f32(), ..need::describe(need, "polling in") };
        watch.answer(question, false, vec![wait]);
    }
}
