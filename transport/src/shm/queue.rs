//! What rings and inboxes have in common: a circle of cache lines that holds entries of whole lines.
//!
//! An entry's first word says that it is there, so a short one reaches the reader in a single line.
//! Positions count lines and only grow. An entry that starts near the end of the circle runs on into
//! some slack behind it, and the next one starts a new lap: no entry is ever split.

use crate::frame::{HEAD, SMALL_BODY};
use crate::sync::AtomicU64;

/// The size of a cache line.
pub const LINE: usize = 64;
/// The size of the word that starts an entry.
pub const WORD: usize = 8;
/// The most lines that one entry takes.
pub const LONGEST: usize = lines_for(HEAD + SMALL_BODY);

/// The lines that an entry with `len` bytes behind its word takes.
#[inline]
pub const fn lines_for(len: usize) -> usize {
    (WORD + len).div_ceil(LINE)
}

/// A queue's shared words. Real queues lie in a segment; loom's are made of its own atomics.
pub trait Memory {
    /// Lines in a lap: a power of two.
    const LINES: u64;
    /// The first word of a line.
    fn word(&self, line: usize) -> &AtomicU64;
    /// The position up to which the reader has finished.
    fn consumed(&self) -> &AtomicU64;
    /// An inbox's position up to which writers have claimed lines.
    fn claimed(&self) -> &AtomicU64;
    /// Set when a writer has found an inbox full.
    fn starved(&self) -> &AtomicU64;
    /// Set when a ring's writer has left it for good.
    fn closed(&self) -> &AtomicU64;

    /// The line at a position.
    #[inline]
    fn line(position: u64) -> usize {
        (position % Self::LINES) as usize
    }

    /// The position behind an entry.
    #[inline]
    fn after(position: u64, lines: usize) -> u64 {
        (position + lines as u64).min((position | (Self::LINES - 1)) + 1)
    }
}

/// What an entry holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A head and its body.
    Inline,
    /// A head, and where its body lies in the writer's pool.
    Pooled,
    /// A head, and the cell that holds its body, which the reader then owns.
    Cell,
    /// A [`Notice`](super::promotion::Notice) about a ring. Only inboxes carry these.
    Notice,
}

/// An entry's first word: 16 bits of length, 2 of kind, 22 of writer, and 24 of stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry(pub u64);

impl Entry {
    const STAMP_SHIFT: u32 = 40;

    /// An entry of `len` bytes from the process with the local index `writer`.
    #[inline]
    pub fn new(kind: Kind, len: usize, writer: u32) -> Entry {
        Entry(len as u64 | (kind as u64) << 16 | u64::from(writer) << 18)
    }

    /// The word as it is stored in the given lap, which is never zero.
    #[inline]
    pub fn stamped(self, lap: u64) -> u64 {
        self.0 | lap << Self::STAMP_SHIFT | 1 << 63
    }

    /// Whether a reader in the given lap takes this word for an entry.
    #[inline]
    pub fn is_from(self, lap: u64) -> bool {
        (self.0 ^ Entry(0).stamped(lap)) >> Self::STAMP_SHIFT == 0
    }

    /// The bytes behind the word.
    #[inline]
    pub fn len(self) -> usize {
        usize::from(self.0 as u16)
    }

    /// The lines that it takes.
    #[inline]
    pub fn lines(self) -> usize {
        lines_for(self.len())
    }

    /// What it holds.
    #[inline]
    pub fn kind(self) -> Kind {
        match self.0 >> 16 & 3 {
            0 => Kind::Inline,
            1 => Kind::Pooled,
            2 => Kind::Cell,
            _ => Kind::Notice,
        }
    }

    /// The writer's index on this host.
    #[inline]
    pub fn writer(self) -> usize {
        (self.0 >> 18) as usize & ((1 << 22) - 1)
    }
}
