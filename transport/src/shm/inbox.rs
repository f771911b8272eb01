//! A queue from any number of writers to one reader.
//!
//! Writers claim lines with a compare-and-swap. The reader zeroes the first word of each line that it
//! passes, so a word that is not zero is an entry.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::queue::{Entry, Memory};
use crate::sync::fence;

/// Appends an entry, as [`Writer::push`](super::ring::Writer::push) does for a ring.
pub fn push<M: Memory>(memory: &M, entry: Entry, fill: impl FnOnce(&M, usize)) -> Option<u64> {
    // The acquire pairs with the release in `Reader::publish`: those lines are zeroed and free.
    let fits = |next: u64| next <= memory.consumed().load(Acquire) + M::LINES;
    let mut position = memory.claimed().load(Relaxed);
    let next = loop {
        let next = M::after(position, entry.lines());
        if !fits(next) {
            // Pairs with the fence in `Reader::publish`: it sees the flag, or we see the room.
            memory.starved().store(1, Relaxed);
            fence(SeqCst);
            if !fits(next) {
                return None;
            }
        }
        match memory.claimed().compare_exchange(position, next, Relaxed, Relaxed) {
            Ok(_) => break next,
            Err(now) => position = now,
        }
    };
    let line = M::line(position);
    fill(memory, line);
    // Pairs with the acquire in `Reader::peek`.
    memory.word(line).store(entry.stamped(0), Release);
    Some(next)
}

/// An inbox's reading end.
pub struct Reader<M> {
    pub memory: M,
    position: u64,
}

impl<M: Memory> Reader<M> {
    pub fn new(memory: M) -> Self {
        Self { memory, position: 0 }
    }

    /// The oldest entry and its line.
    #[inline(always)]
    pub fn peek(&self) -> Option<(Entry, usize)> {
        let line = M::line(self.position);
        let word = self.memory.word(line).load(Acquire);
        (word != 0).then_some((Entry(word), line))
    }

    /// Passes the entry that `peek` gave.
    pub fn advance(&mut self, entry: Entry) {
        let next = M::after(self.position, entry.lines());
        for position in self.position..next {
            self.memory.word(M::line(position)).store(0, Relaxed);
        }
        self.position = next;
    }

    /// Gives the passed lines back. Returns whether some writer waits for them.
    pub fn publish(&mut self) -> bool {
        self.memory.consumed().store(self.position, Release);
        fence(SeqCst);
        self.memory.starved().load(Relaxed) != 0 && self.memory.starved().swap(0, SeqCst) != 0
    }
}
