//! Events, and the tools that have registered for them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use super::{FILES, Metadata, metadata};
use crate::base::lock::{self, hold};
use crate::io::Direction;
use crate::runtime::host;
use crate::runtime::process::ThreadLevel;

/// The rate of [`now`].
pub const TICKS_PER_SECOND: i64 = 1_000_000_000;

/// The time on the clock of `MPI_Wtime`, from which every event has its timestamp.
pub fn now() -> i64 {
    ticks(host::wtime())
}

fn ticks(seconds: f64) -> i64 {
    (seconds * TICKS_PER_SECOND as f64) as i64
}

/// A kind of event.
pub struct Event {
    /// Its name and description.
    pub metadata: Metadata,
    /// The names of its values.
    pub elements: [&'static str; 2],
}

const FILE_READ: usize = 0;
const FILE_WRITE: usize = 1;

/// The kinds of event.
pub static EVENTS: &[Event] = &[
    Event {
        metadata: metadata(FILES, "file_read", "A read has completed."),
        elements: ["bytes", "nanoseconds"],
    },
    Event {
        metadata: metadata(FILES, "file_write", "A write has completed."),
        elements: ["bytes", "nanoseconds"],
    },
];

/// One occurrence.
#[derive(Clone, Copy)]
pub struct Instance {
    /// When it happened.
    pub timestamp: i64,
    /// Its values.
    pub elements: [i64; 2],
}

/// What a callback must be safe for. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safety {
    /// Nothing.
    None,
    /// It calls only those MPI functions that the standard lists for callbacks.
    Restricted,
    /// Threads may run it at once.
    Threads,
    /// It may run in a signal handler.
    Signals,
}

/// Takes an event, and the level that applies.
pub type Callback = Arc<dyn Fn(Instance, Safety) + Send + Sync>;
/// Takes the number of events that found no callback safe enough, and the level that applies.
pub type Dropped = Arc<dyn Fn(i64, Safety) + Send + Sync>;

#[derive(Default)]
struct State {
    callbacks: [Option<Callback>; 4],
    on_dropped: Option<Dropped>,
    dropped: i64,
    on_end: Option<Box<dyn FnOnce(Safety) + Send>>,
}

/// A tool's interest in one kind of event, which lasts until it is dropped.
pub struct EventRegistration {
    event: usize,
    state: Mutex<State>,
}

static REGISTRATIONS: Mutex<Vec<Weak<EventRegistration>>> = Mutex::new(Vec::new());

/// The world model is running at a level below `MPI_THREAD_MULTIPLE`.
static IS_SERIAL: AtomicBool = AtomicBool::new(false);

/// The world model has started at this level, or with `None` has ended.
pub(crate) fn set_world_level(level: Option<ThreadLevel>) {
    IS_SERIAL.store(level.is_some_and(|level| level < ThreadLevel::Multiple), Relaxed);
}

/// The level for a callback that runs at the end of an MPI call, or else `within` the progress of any.
fn safety(within: bool) -> Safety {
    let serial = IS_SERIAL.load(Relaxed);
    match (within, lock::is_engaged()) {
        (true, false) => Safety::Restricted,
        (false, engaged) if serial || !engaged => Safety::None,
        _ => Safety::Threads,
    }
}

impl EventRegistration {
    /// A registration with no callbacks for the event at this place in [`EVENTS`].
    pub fn new(event: usize) -> Arc<EventRegistration> {
        let registration = Arc::new(EventRegistration { event, state: Mutex::default() });
        let mut registrations = hold(&REGISTRATIONS);
        registrations.retain(|registration| registration.strong_count() > 0);
        registrations.push(Arc::downgrade(&registration));
        registration
    }

    /// Sets or removes the callback of one level.
    pub fn set_callback(&self, level: Safety, callback: Option<Callback>) {
        hold(&self.state).callbacks[level as usize] = callback;
    }

    /// Sets who hears of dropped events, before the next callback and at the end.
    pub fn set_dropped(&self, handler: Option<Dropped>) {
        hold(&self.state).on_dropped = handler;
    }

    /// Sets what runs once the registration has been dropped and its last callback has returned.
    pub fn set_end(&self, end: Box<dyn FnOnce(Safety) + Send>) {
        hold(&self.state).on_end = Some(end);
    }

    fn report_dropped(&self, level: Safety) {
        let mut state = hold(&self.state);
        let Some(handler) = state.on_dropped.clone().filter(|_| state.dropped > 0) else { return };
        let count = std::mem::take(&mut state.dropped);
        drop(state);
        handler(count, level);
    }

    fn deliver(&self, instance: Instance, level: Safety) {
        let mut state = hold(&self.state);
        let Some(callback) = state.callbacks[level as usize..].iter().flatten().next().cloned() else {
            state.dropped += i64::from(state.callbacks.iter().any(Option::is_some));
            return;
        };
        drop(state);
        self.report_dropped(level);
        callback(instance, level);
    }
}

impl Drop for EventRegistration {
    fn drop(&mut self) {
        let (level, end) = (safety(false), hold(&self.state).on_end.take());
        self.report_dropped(level);
        end.into_iter().for_each(|end| end(level));
    }
}

/// Raises the event for a file access that began at the time `start`. `within` is as for [`safety`].
pub(crate) fn file_accessed(direction: Direction, bytes: usize, start: f64, within: bool) {
    let (event, start) = (if direction == Direction::Read { FILE_READ } else { FILE_WRITE }, ticks(start));
    let registrations = Vec::from_iter(hold(&REGISTRATIONS).iter().filter_map(Weak::upgrade));
    let timestamp = now();
    for registration in registrations.iter().filter(|registration| registration.event == event) {
        registration
            .deliver(Instance { timestamp, elements: [bytes as i64, timestamp - start] }, safety(within));
    }
}
