//! Keeps the totals of `--profile` and the timeline of `--trace`, and sends both to the launcher.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant, SystemTime};

use rmpi_control::diagnostics::{Counters, Diagnostic, Event, Profile};
use rmpi_transport::Peer;

use crate::base::hash::FastMap;
use crate::base::lock::hold;
use crate::runtime::instrumentation::SETTINGS;
use crate::runtime::job;
use crate::{Context, Tag};

/// Events that are held before they go to the launcher.
const BATCH: usize = 4096;
/// The most events of one rank. Viewers cannot open traces much larger than that makes them.
const MOST_EVENTS: usize = 1_000_000;
/// Calls of one function that move no data, and are closer than this in nanoseconds, make one event.
const SAME_STRETCH: u64 = 20_000;

#[derive(Default)]
struct Records {
    waited: u64,
    calls: BTreeMap<&'static str, Counters>,
    sent: BTreeMap<u32, Counters>,
    events: Vec<Event>,
    recorded: usize,
    /// For each envelope, how many messages have left with it, and how many have come.
    numbers: FastMap<Context, [u64; 2]>,
}

static RECORDS: LazyLock<Mutex<Records>> = LazyLock::new(Mutex::default);
/// When the process joined its job, by a clock that never jumps and by one that hosts share.
static ORIGIN: LazyLock<(Instant, Duration)> =
    LazyLock::new(|| (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()));

thread_local! {
    static THREAD: u32 = {
        static THREADS: AtomicU32 = AtomicU32::new(0);
        THREADS.fetch_add(1, Relaxed)
    };
}

pub fn start() {
    LazyLock::force(&ORIGIN);
}

/// Nanoseconds since 1970.
pub fn now() -> u64 {
    (ORIGIN.1 + ORIGIN.0.elapsed()).as_nanos() as u64
}

impl Records {
    fn is_tracing(&self) -> bool {
        SETTINGS.trace && self.recorded < MOST_EVENTS
    }

    fn push(&mut self, event: Event) {
        self.events.push(event);
        self.recorded += 1;
        if self.recorded == MOST_EVENTS {
            self.events.push(Event::Full);
        }
        if self.events.len() >= BATCH {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if !self.events.is_empty() {
            job::send_diagnostic(Diagnostic::Trace(std::mem::take(&mut self.events)));
        }
    }
}

/// A call has ended.
pub fn call(name: &'static str, start: u64, bytes: usize) {
    let (end, thread, bytes) = (now(), THREAD.with(|thread| *thread), bytes as u64);
    let mut records = hold(&RECORDS);
    *records.calls.entry(name).or_default() += Counters { count: 1, bytes, nanos: end - start };
    if !records.is_tracing() {
        return;
    }
    match records.events.last_mut() {
        Some(Event::Call { thread: same, name: last, end: until, count, bytes: 0, .. })
            if (*same, &**last, bytes) == (thread, name, 0) && start < *until + SAME_STRETCH =>
        {
            (*until, *count) = (end, *count + 1);
        }
        _ => records.push(Event::Call { thread, name: name.into(), start, end, count: 1, bytes }),
    }
}

/// A receive that an earlier call of `name` began has brought this many bytes.
pub fn credit(name: &'static str, bytes: usize) {
    hold(&RECORDS).calls.entry(name).or_default().bytes += bytes as u64;
}

/// A message leaves for `peer`, or has come from there. Both ends count the messages of one envelope, which
/// do not overtake one another, and so give it the same number.
pub fn message(context: Context, peer: Peer, tag: Tag, bytes: usize, arrives: bool) {
    let mut records = hold(&RECORDS);
    if !arrives {
        *records.sent.entry(peer.0).or_default() += Counters { count: 1, bytes: bytes as u64, nanos: 0 };
    }
    if records.is_tracing() {
        let (from, to) = if arrives { (peer, job::me()) } else { (job::me(), peer) };
        let envelope = context.derive(u64::from(from.0) << 32 | u64::from(to.0)).derive(tag.0 as u64);
        let number = &mut records.numbers.entry(envelope).or_default()[usize::from(arrives)];
        *number += 1;
        let id = envelope.derive(*number).0;
        records.push(Event::Message { thread: THREAD.with(|thread| *thread), at: now(), id, arrives });
    }
}

pub fn waited(time: Duration) {
    hold(&RECORDS).waited += time.as_nanos() as u64;
}

/// Sends the timeline so far, since the job may not live to send it later.
pub fn flush() {
    hold(&RECORDS).flush();
}

pub fn finish() {
    let mut records = hold(&RECORDS);
    records.flush();
    if SETTINGS.profile {
        job::send_diagnostic(Diagnostic::Profile(Profile {
            elapsed: ORIGIN.0.elapsed().as_nanos() as u64,
            waited: records.waited,
            calls: records.calls.iter().map(|(&name, &tally)| (name.into(), tally)).collect(),
            sent: records.sent.iter().map(|(&peer, &tally)| (peer, tally)).collect(),
        }));
    }
}
