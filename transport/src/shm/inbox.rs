//! A queue from any number of writers to one reader.
//!
//! Writers claim lines with a compare-and-swap. The reader zeroes the first word of each line that it
//! passes, so a word that is not zero is an entry.
//!
//! A writer that dies between its claim and its entry leaves a *hole*, which would hold up all later entries. So each
//! writer shows its [`Intent`] in a word of its own. Nobody else reads that until some writer has died.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::compiler_fence;

use super::queue::{Entry, LONGEST, Memory};
use crate::sync::{AtomicU64, fence};

/// What a writer is about: 6 bits of lines, 23 of the inbox's owner plus one, and the low 35 of the position.
///
/// The lines are 0 while the writer tries to claim that position, and the entry's once it has. Between entries the
/// whole word is 0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Intent(u64);

impl Intent {
    const LINES: u64 = 63;

    #[inline]
    fn to_claim(owner: usize, position: u64) -> Intent {
        const { assert!(LONGEST as u64 <= Intent::LINES) };
        Intent((owner as u64 + 1) << 6 | position << 29)
    }

    /// Its lines, if it concerns the same position of the same inbox as `claim`.
    fn lines_at(self, claim: Intent) -> Option<usize> {
        (self.0 & !Intent::LINES == claim.0).then_some((self.0 & Intent::LINES) as usize)
    }
}

/// Appends an entry to the inbox of the process `owner`, as [`Writer::push`](super::ring::Writer::push) does for a
/// ring. `intent` is the caller's own word. The reader must be woken even if there is no room, since it may have
/// waited for that word to change.
pub fn push<M: Memory>(
    memory: &M,
    owner: usize,
    intent: &AtomicU64,
    entry: Entry,
    fill: impl FnOnce(&M, usize),
) -> Option<u64> {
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
                intent.store(0, Release);
                return None;
            }
        }
        // Every store to `intent` is a release, so whoever sees a later intent sees the entries before it.
        intent.store(Intent::to_claim(owner, position).0, Release);
        // Pairs with the acquire in `Reader::suspect_holes`: whoever sees the claim sees the intent.
        match memory.claimed().compare_exchange(position, next, Release, Relaxed) {
            Ok(_) => break next,
            Err(now) => position = now,
        }
    };
    intent.store(Intent::to_claim(owner, position).0 | entry.lines() as u64, Release);
    // A process is killed between two instructions. Until the store above, the lines must stay zeroed.
    compiler_fence(SeqCst);
    let line = M::line(position);
    fill(memory, line);
    // Pairs with the acquire in `Reader::peek`.
    memory.word(line).store(entry.stamped(0), Release);
    intent.store(0, Release);
    Some(next)
}

/// What the reader puts in the word of a line that may be a hole, so that every poll looks at it again. An entry
/// overwrites it.
const SUSPECT: u64 = 1;

/// An inbox's reading end.
pub struct Reader<M> {
    pub memory: M,
    position: u64,
    /// No writer that is known to be dead has claimed a line from here on.
    holes_end: u64,
}

impl<M: Memory> Reader<M> {
    pub fn new(memory: M) -> Self {
        Self { memory, position: 0, holes_end: 0 }
    }

    /// Whether [`peek`](Self::peek) or [`pass_hole`](Self::pass_hole) may have something to do.
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        self.memory.word(M::line(self.position)).load(Relaxed) != 0
    }

    /// The oldest entry and its line.
    #[inline(always)]
    pub fn peek(&self) -> Option<(Entry, usize)> {
        let line = M::line(self.position);
        let word = self.memory.word(line).load(Acquire);
        (word > SUSPECT).then_some((Entry(word), line))
    }

    /// Passes the entry that `peek` gave.
    pub fn advance(&mut self, entry: Entry) {
        self.pass(entry.lines());
    }

    fn pass(&mut self, lines: usize) {
        let next = M::after(self.position, lines);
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

    /// Notes that a writer has died.
    pub fn suspect_holes(&mut self) {
        self.holes_end = self.memory.claimed().load(Acquire);
    }

    /// Makes [`has_work`](Self::has_work) say yes if the next line may be a hole.
    pub fn mark_if_suspect(&self) {
        if self.position < self.holes_end {
            let _ = self.memory.word(M::line(self.position)).compare_exchange(0, SUSPECT, Relaxed, Relaxed);
        }
    }

    /// Passes the next lines if a dead writer has left them empty, and returns whether it has.
    ///
    /// `writers` gives each writer's word, and whether that writer is known to be dead.
    #[inline]
    pub fn pass_hole<'a>(
        &mut self,
        owner: usize,
        writers: impl Iterator<Item = (&'a AtomicU64, bool)>,
    ) -> bool {
        if self.position >= self.holes_end {
            return false;
        }
        // If no intent has the length, then the writer has touched no line, and each is passed in turn.
        let (claim, mut lines) = (Intent::to_claim(owner, self.position), 1);
        for (intent, is_dead) in writers {
            match Intent(intent.load(Acquire)).lines_at(claim) {
                Some(_) if !is_dead => return false,
                Some(claimed) => lines = lines.max(claimed),
                None => {}
            }
        }
        // A living writer that has claimed these lines has moved on, so its entry shows by now.
        let is_hole = self.peek().is_none();
        if is_hole {
            self.pass(lines);
        }
        is_hole
    }
}
