//! A queue between one writer and one reader, with no atomic read-modify-write.
//!
//! The reader never writes to the lines. It tells a new entry from the last lap's by the stamp, and
//! the writer clears any old payload that would pass for one. Once a writer has closed the ring and the reader has
//! finished, another pair of ends carries on from the same position.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::queue::{Entry, Memory};

/// Lines that a writer claims at a time. More would fill the processor's queue of stores.
const AHEAD: u64 = 4;

/// A ring's writing end.
pub struct Writer<M> {
    pub memory: M,
    position: u64,
    /// How far the writer may go without looking at the reader's position again.
    limit: u64,
    /// From this position on, the lines hold nothing but entries' words from the last lap.
    clean_from: u64,
}

impl<M: Memory> Writer<M> {
    /// For a ring that is new, or [finished](Reader::finish).
    pub fn new(memory: M) -> Self {
        let position = memory.consumed().load(Relaxed);
        let limit = position + M::LINES;
        Self { memory, position, limit, clean_from: if position == 0 { 0 } else { limit } }
    }

    /// Leaves the ring. What is in it is still read.
    pub fn close(self) {
        // Pairs with the acquire in `Reader::finish`.
        self.memory.closed().store(1, Release);
    }

    /// Appends an entry, whose content `fill` writes, starting in the line that it is given.
    /// Returns the position behind the entry, or `None` if there is no room now.
    #[inline(always)]
    pub fn push(&mut self, entry: Entry, fill: impl FnOnce(&M, usize)) -> Option<u64> {
        let next = M::after(self.position, entry.lines());
        // The line at `next` must be free as well, since it may have to be cleared.
        if next >= self.limit {
            // Pairs with the release in `Reader::publish`: the reader has left those lines.
            self.limit = self.memory.consumed().load(Acquire) + M::LINES;
            if next >= self.limit {
                return None;
            }
        }
        if next < self.clean_from {
            let word = self.memory.word(M::line(next));
            if Entry(word.load(Relaxed)).is_from(next / M::LINES) {
                word.store(0, Relaxed);
            }
        }
        if entry.lines() > 1 {
            self.clean_from = next + M::LINES;
        }
        let line = M::line(self.position);
        fill(&self.memory, line);
        // Pairs with the acquire in `Reader::peek`.
        self.memory.word(line).store(entry.stamped(self.position / M::LINES), Release);
        self.position = next;
        Some(next)
    }

    /// Now and then clears a few free lines ahead, which takes them from the reader's cache together.
    /// A stream of entries would otherwise wait for one line at a time, and a prefetch does not take them.
    #[inline(always)]
    pub fn claim_ahead(&self) {
        let ahead = AHEAD.min(M::LINES / 4);
        if self.position.is_multiple_of(ahead) && self.position + 2 * ahead < self.limit {
            for position in self.position + ahead..self.position + 2 * ahead {
                self.memory.word(M::line(position)).store(0, Relaxed);
            }
        }
    }
}

/// A ring's reading end.
pub struct Reader<M> {
    pub memory: M,
    position: u64,
    published: u64,
}

impl<M: Memory> Reader<M> {
    /// For a ring that is new, or [finished](Self::finish).
    pub fn new(memory: M) -> Self {
        let position = memory.consumed().load(Relaxed);
        Self { memory, position, published: position }
    }

    /// The lines that have been passed since the ring was new.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Readies the ring for another writer, if this one has closed it and no entry is left. Returns whether it has.
    pub fn finish(&mut self) -> bool {
        let is_over = self.memory.closed().load(Acquire) != 0 && self.peek().is_none();
        if is_over {
            self.memory.closed().store(0, Relaxed);
            self.publish();
        }
        is_over
    }

    /// The oldest entry and its line.
    #[inline(always)]
    pub fn peek(&self) -> Option<(Entry, usize)> {
        let line = M::line(self.position);
        let entry = Entry(self.memory.word(line).load(Acquire));
        entry.is_from(self.position / M::LINES).then_some((entry, line))
    }

    /// Passes the entry that `peek` gave. Returns whether it is time to `publish`: doing so for each
    /// entry would move a second cache line with every message.
    #[inline(always)]
    pub fn advance(&mut self, entry: Entry) -> bool {
        self.position = M::after(self.position, entry.lines());
        self.position - self.published >= M::LINES / 4
    }

    /// Gives the passed lines back to the writer.
    #[inline]
    pub fn publish(&mut self) {
        self.published = self.position;
        self.memory.consumed().store(self.position, Release);
    }
}
