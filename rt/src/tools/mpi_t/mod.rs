//! What the tool interface shows: settings, measurements and events.
//!
//! Nothing here adds work to a message's path. The lengths of the queues are read from the engine on demand.

mod events;
mod gauge;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use events::{Callback, Dropped, EVENTS, Event, Instance, Listener, Safety, TICKS_PER_SECOND, now};
pub(crate) use events::{FILE_READ, FILE_WRITE, raise};
pub use gauge::Gauge;

use crate::base::lock;
use crate::base::settings::Settings;
use crate::io::hints;
use crate::runtime::engine::{self, Census};
use crate::runtime::process;

/// What every variable, event and category has.
pub struct Label {
    /// Unique among its kind.
    pub name: &'static str,
    /// A sentence about it.
    pub description: &'static str,
    /// The place of its category in [`CATEGORIES`].
    pub category: usize,
}

const fn label(category: usize, name: &'static str, description: &'static str) -> Label {
    Label { name, description, category }
}

const MESSAGES: usize = 0;
const FILES: usize = 1;
const DEBUGGING: usize = 2;

/// The categories, none of which holds another.
pub const CATEGORIES: &[Label] = &[
    label(MESSAGES, "messages", "Transports, protocols and queues."),
    label(FILES, "files", "MPI-IO."),
    label(DEBUGGING, "debugging", "Checks and profiles."),
];

/// Where a control variable's value is.
pub enum Setting {
    /// One of these words, fixed when the job starts. The function gives its place among them.
    Choice(&'static [&'static str], fn(&Settings) -> usize),
    /// A number that is built in.
    Constant(usize),
    /// A number from 1 to this limit, which each process may change.
    Adjustable(&'static AtomicU64, u64),
}

impl Setting {
    /// The value, unless the environment has a malformed setting.
    pub fn get(&self) -> Option<u64> {
        Some(match self {
            Self::Choice(_, chosen) => {
                let settings =
                    process::get().map(|process| *process.settings()).or_else(|_| Settings::read());
                chosen(&settings.ok()?) as u64
            }
            Self::Constant(value) => *value as u64,
            Self::Adjustable(value, _) => value.load(Relaxed),
        })
    }
}

/// The control variables.
pub static CONTROLS: &[(Label, Setting)] = &[
    (
        label(MESSAGES, "RMPI_CHECKSUM", "Whether every message carries a checksum."),
        Setting::Choice(&["off", "on"], |settings| settings.checksum.into()),
    ),
    (
        label(MESSAGES, "RMPI_TRANSPORT", "Whether the ranks of one host also use TCP."),
        Setting::Choice(&["auto", "tcp"], |settings| settings.tcp_only.into()),
    ),
    (
        label(DEBUGGING, "RMPI_CHECK", "Whether rmpi looks for misuse of MPI."),
        Setting::Choice(&["off", "on"], |settings| settings.check.into()),
    ),
    (
        label(DEBUGGING, "RMPI_PROFILE", "Whether the job ends with a profile."),
        Setting::Choice(&["off", "on"], |settings| settings.profile.into()),
    ),
    (
        label(MESSAGES, "small_message_bytes", "The longest message that fits a shared-memory queue."),
        Setting::Constant(rmpi_transport::SMALL_BODY),
    ),
    (
        label(MESSAGES, "eager_limit_bytes", "The longest message that crosses shared memory unasked."),
        Setting::Constant(engine::EAGER_LIMIT),
    ),
    (
        label(FILES, "file_aggregators_per_host", "The default of cb_nodes, for each host."),
        Setting::Constant(hints::AGGREGATORS_PER_HOST),
    ),
    (
        label(FILES, "file_stripe_bytes", "The default of cb_buffer_size, for files opened later."),
        Setting::Adjustable(&hints::STRIPE, hints::LONGEST_STRIPE),
    ),
];

/// A sum that only grows.
pub struct Total(AtomicU64);

impl Total {
    pub(crate) fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Relaxed);
    }
}

pub(crate) static SERVER_POLLS: Total = Total(AtomicU64::new(0));
pub(crate) static READ_CALLS: Total = Total(AtomicU64::new(0));
pub(crate) static WRITE_CALLS: Total = Total(AtomicU64::new(0));
pub(crate) static BYTES_READ: Total = Total(AtomicU64::new(0));
pub(crate) static BYTES_WRITTEN: Total = Total(AtomicU64::new(0));

/// What a performance variable measures.
pub enum Measure {
    /// How much there is now. It is always running, and cannot be set.
    Level(fn() -> u64),
    /// How often something has happened.
    Counter(&'static Total),
    /// The sum of its amounts.
    Aggregate(&'static Total),
}

fn census(part: fn(Census) -> usize) -> u64 {
    let lanes = engine::try_get().map_or(&[][..], |engine| &engine.lanes);
    lanes.iter().map(|lane| part(lane.lock().census()) as u64).sum()
}

/// The performance variables.
pub static MEASURES: &[(Label, Measure)] = &[
    (
        label(MESSAGES, "posted_queue_length", "Receives that wait for a message."),
        Measure::Level(|| census(|lane| lane.posted)),
    ),
    (
        label(MESSAGES, "unexpected_queue_length", "Messages that wait for a receive."),
        Measure::Level(|| census(|lane| lane.unexpected)),
    ),
    (
        label(MESSAGES, "unexpected_bytes", "The lengths of the messages that wait for a receive."),
        Measure::Level(|| census(|lane| lane.unexpected_bytes)),
    ),
    (label(FILES, "file_read_calls", "Reads asked of the operating system."), Measure::Counter(&READ_CALLS)),
    (
        label(FILES, "file_write_calls", "Writes asked of the operating system."),
        Measure::Counter(&WRITE_CALLS),
    ),
    (label(FILES, "file_bytes_read", "Bytes in those reads."), Measure::Aggregate(&BYTES_READ)),
    (label(FILES, "file_bytes_written", "Bytes in those writes."), Measure::Aggregate(&BYTES_WRITTEN)),
    (
        label(MESSAGES, "window_server_polls", "Polls that had work to do for other ranks' one-sided calls."),
        Measure::Counter(&SERVER_POLLS),
    ),
];

/// Lets a tool's threads read the queues while the program is in MPI. That can be arranged only before MPI
/// starts, so the result says whether it holds.
pub fn admit_threads() -> bool {
    if engine::try_get().is_none() {
        lock::engage();
    }
    lock::is_engaged()
}
