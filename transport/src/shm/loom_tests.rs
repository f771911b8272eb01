//! loom's checks of the ring, the inbox, and sleeping and waking, over every interleaving.
//!
//! Run with `RUSTFLAGS="--cfg loom" cargo test -p rmpi-transport --lib loom`.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use loom::cell::UnsafeCell;
use loom::sync::{Arc, Condvar, Mutex};
use loom::thread;

use super::queue::{Entry, Kind, LINE, Memory, WORD};
use super::{inbox, ring};
use crate::doorbell::{Cause, Doorbell};
use crate::sync::{AtomicU64, fence};

const LINES: usize = 4;

/// Four lines and one of slack. loom reports any unordered access to a line's content.
#[derive(Default)]
struct Lines {
    words: [AtomicU64; LINES + 1],
    contents: [UnsafeCell<u64>; LINES + 1],
    control: [AtomicU64; 4],
    /// By writer.
    intents: [AtomicU64; 2],
}

unsafe impl Sync for Lines {}

impl Memory for Arc<Lines> {
    const LINES: u64 = LINES as u64;

    fn word(&self, line: usize) -> &AtomicU64 {
        &self.words[line]
    }

    fn consumed(&self) -> &AtomicU64 {
        &self.control[0]
    }

    fn claimed(&self) -> &AtomicU64 {
        &self.control[1]
    }

    fn starved(&self) -> &AtomicU64 {
        &self.control[2]
    }

    fn closed(&self) -> &AtomicU64 {
        &self.control[3]
    }
}

fn model(test: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(test);
}

fn entry(lines: usize, writer: u32) -> Entry {
    Entry::new(Kind::Inline, lines * LINE - WORD, writer)
}

/// Fills an entry. Its later lines start with payload that looks like an entry of the next lap.
fn fill(value: u64, lines: usize) -> impl FnOnce(&Arc<Lines>, usize) {
    move |memory, first| {
        for line in first..first + lines {
            memory.contents[line].with_mut(|content| unsafe { *content = value });
            if line > first {
                memory.words[line].store(entry(1, 0).stamped(1), Relaxed);
            }
        }
    }
}

fn push(
    memory: &Arc<Lines>,
    writer: u32,
    lines: usize,
    fill: impl FnOnce(&Arc<Lines>, usize),
) -> Option<u64> {
    inbox::push(memory, 0, &memory.intents[writer as usize], entry(lines, writer), fill)
}

fn content(memory: &Lines, (entry, first): (Entry, usize)) -> u64 {
    let values: Vec<_> =
        (first..first + entry.lines()).map(|line| memory.contents[line].with(|at| unsafe { *at })).collect();
    assert!(values.iter().all(|&value| value == values[0]));
    values[0]
}

fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(value) => return value,
            None => thread::yield_now(),
        }
    }
}

#[test]
fn loom_ring_keeps_order_across_a_wrap_and_takes_no_payload_for_an_entry() {
    const SIZES: [usize; 5] = [2, 1, 2, 1, 1];
    model(|| {
        let memory = Arc::new(Lines::default());
        let mut writer = ring::Writer::new(memory.clone());
        let mut reader = ring::Reader::new(memory.clone());
        let writing = thread::spawn(move || {
            for (value, lines) in (1..).zip(SIZES) {
                until(|| writer.push(entry(lines, 0), fill(value, lines)));
                writer.claim_ahead();
            }
        });
        for (value, lines) in (1..).zip(SIZES) {
            let found = until(|| reader.peek());
            assert_eq!((found.0.lines(), content(&memory, found)), (lines, value));
            if reader.advance(found.0) {
                reader.publish();
            }
        }
        writing.join().unwrap();
        assert!(reader.peek().is_none());
    });
}

#[test]
fn loom_a_closed_ring_loses_nothing_and_its_next_writer_carries_on() {
    model(|| {
        let memory = Arc::new(Lines::default());
        for sizes in [&[1, 2][..], &[1, 1, 1]] {
            let mut writer = ring::Writer::new(memory.clone());
            let mut reader = ring::Reader::new(memory.clone());
            let writing = thread::spawn(move || {
                for (value, &lines) in (1..).zip(sizes) {
                    writer.push(entry(lines, 0), fill(value, lines)).unwrap();
                }
                writer.close();
            });
            let mut values = Vec::new();
            until(|| {
                if let Some(found) = reader.peek() {
                    values.push(content(&memory, found));
                    reader.advance(found.0);
                }
                reader.finish().then_some(())
            });
            writing.join().unwrap();
            assert!(values.into_iter().eq(1..=sizes.len() as u64) && reader.peek().is_none());
        }
    });
}

#[test]
fn loom_inbox_keeps_each_writers_order() {
    model(|| {
        let memory = Arc::new(Lines::default());
        let write = |writer: u32, sizes: &'static [usize]| {
            let memory = memory.clone();
            thread::spawn(move || {
                for (value, &lines) in (1..).zip(sizes) {
                    push(&memory, writer, lines, fill(value, lines)).unwrap();
                }
            })
        };
        let writers = [write(0, &[1, 2]), write(1, &[1])];
        let mut reader = inbox::Reader::new(memory.clone());
        let mut counts = [0, 0];
        let mut drain = || {
            while let Some(found) = reader.peek() {
                counts[found.0.writer()] += 1;
                assert_eq!(content(&memory, found), counts[found.0.writer()]);
                reader.advance(found.0);
            }
        };
        drain();
        writers.into_iter().for_each(|writer| writer.join().unwrap());
        drain();
        assert_eq!(counts, [2, 1]);
    });
}

/// Writer 0 dies in its entry, with or without having said how long that is, while writer 1 writes one.
///
/// The reader marks no line as suspect: loom lets a compare-and-swap outlast a plain store that it has not read.
#[test]
fn loom_the_inbox_passes_a_dead_writers_hole_and_no_living_writers_entry() {
    for has_filled in [false, true] {
        model(move || {
            let memory = Arc::new(Lines::default());
            let their_memory = memory.clone();
            let living = thread::spawn(move || push(&their_memory, 1, 1, fill(7, 1)).unwrap());
            // All that `push` does after the moment of death goes to a queue that nobody reads.
            let dying = Dying { real: memory.clone(), void: Arc::default() };
            let (intent, mut last_intent) = (AtomicU64::new(0), 0);
            inbox::push(&dying, 0, &intent, entry(2, 0), |_, line| {
                last_intent = intent.load(Relaxed) - if has_filled { 0 } else { 2 };
                if has_filled {
                    fill(9, 2)(&memory, line);
                }
            });
            memory.intents[0].store(last_intent, Relaxed);

            let mut reader = inbox::Reader::new(memory.clone());
            reader.suspect_holes();
            let mut values = Vec::new();
            let mut drain = || {
                loop {
                    if let Some(found) = reader.peek() {
                        values.push(content(&memory, found));
                        reader.advance(found.0);
                    } else if !reader.pass_hole(0, memory.intents.iter().zip([true, false])) {
                        return;
                    }
                    reader.publish();
                }
            };
            drain();
            living.join().unwrap();
            drain();
            assert_eq!((values, memory.consumed().load(Relaxed)), (vec![7], 3));
        });
    }
}

/// An inbox whose writer claims lines, and never gets to publish its entry.
struct Dying {
    real: Arc<Lines>,
    void: Arc<Lines>,
}

impl Memory for Dying {
    const LINES: u64 = LINES as u64;

    fn word(&self, line: usize) -> &AtomicU64 {
        self.void.word(line)
    }

    fn consumed(&self) -> &AtomicU64 {
        self.real.consumed()
    }

    fn claimed(&self) -> &AtomicU64 {
        self.real.claimed()
    }

    fn starved(&self) -> &AtomicU64 {
        self.real.starved()
    }

    fn closed(&self) -> &AtomicU64 {
        self.real.closed()
    }
}

/// A doorbell with a futex, as `Host` uses them while wakers fence.
#[derive(Default)]
struct Bed {
    doorbell: Doorbell,
    lock: Mutex<()>,
    woken: Condvar,
}

impl Bed {
    fn wake(&self, cause: Cause) {
        fence(SeqCst);
        if self.doorbell.is_armed_for(cause) && self.doorbell.ring().is_some() {
            let _held = self.lock.lock().unwrap();
            self.woken.notify_all();
        }
    }

    /// A lost wake-up leaves this asleep, which loom reports as a deadlock.
    fn sleep_until<T>(&self, wants_room: bool, mut attempt: impl FnMut() -> Option<T>) -> T {
        loop {
            let word = self.doorbell.arm(wants_room, false).word;
            fence(SeqCst);
            if let Some(value) = attempt() {
                return value;
            }
            let held = self.lock.lock().unwrap();
            if self.doorbell.0.load(SeqCst) == word {
                drop(self.woken.wait(held));
            }
        }
    }
}

#[test]
fn loom_no_wake_up_is_lost_between_a_full_ring_and_an_empty_one() {
    model(|| {
        let (memory, beds) = (Arc::new(Lines::default()), Arc::new([Bed::default(), Bed::default()]));
        let (mut writer, their_beds) = (ring::Writer::new(memory.clone()), beds.clone());
        let writing = thread::spawn(move || {
            for value in 1..=2 {
                their_beds[0].sleep_until(true, || writer.push(entry(2, 0), fill(value, 2)));
                their_beds[1].wake(Cause::Data);
            }
        });
        let mut reader = ring::Reader::new(memory.clone());
        for value in 1..=2 {
            let found = beds[1].sleep_until(false, || reader.peek());
            assert_eq!(content(&memory, found), value);
            reader.advance(found.0);
            reader.publish();
            beds[0].wake(Cause::Room);
        }
        writing.join().unwrap();
    });
}

#[test]
fn loom_a_writer_that_found_the_inbox_full_is_woken_and_reuses_its_lines() {
    model(|| {
        let (memory, bed) = (Arc::new(Lines::default()), Arc::new(Bed::default()));
        (1..=2).for_each(|value| assert!(push(&memory, 0, 2, fill(value, 2)).is_some()));
        let (their_memory, their_bed) = (memory.clone(), bed.clone());
        let writing =
            thread::spawn(move || their_bed.sleep_until(true, || push(&their_memory, 1, 1, fill(3, 1))));
        let mut reader = inbox::Reader::new(memory.clone());
        let mut take = |value| {
            let found = reader.peek().unwrap();
            assert_eq!(content(&memory, found), value);
            reader.advance(found.0);
            if reader.publish() {
                bed.wake(Cause::Room);
            }
        };
        take(1);
        writing.join().unwrap();
        take(2);
        take(3);
        assert!(reader.peek().is_none());
    });
}

#[test]
fn loom_one_ring_of_the_bell_wakes_every_thread() {
    model(|| {
        let (bed, flag) = (Arc::new(Bed::default()), Arc::new(AtomicU64::new(0)));
        let sleep = || {
            let (bed, flag) = (bed.clone(), flag.clone());
            thread::spawn(move || {
                bed.sleep_until(false, || Some(flag.load(Relaxed)).filter(|&value| value != 0))
            })
        };
        let sleepers = [sleep(), sleep()];
        flag.store(7, Relaxed);
        bed.wake(Cause::Data);
        assert_eq!(sleepers.map(|sleeper| sleeper.join().unwrap()), [7, 7]);
    });
}
