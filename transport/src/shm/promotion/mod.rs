//! Keeps a receiver's few rings for its busiest senders.
//!
//! A sender that uses the inbox claims a ring whenever one is free. While the inbox is busy, the receiver now and then
//! reviews its rings, and recalls those that carry much less than some sender puts in the inbox. A ring has no atomic
//! read-modify-write, so only its writer can end its use: it closes the ring at its next poll, and goes back to the inbox.

#[cfg(all(test, not(loom)))]
mod tests;

use rmpi_control::log;

use super::queue::{Entry, Kind};
use super::segment::{Queue, RINGS};
use super::{Shm, Source, inbox, ring};
use crate::doorbell::Cause;

/// Frames that a sender puts in an inbox between its tries for a ring. More would keep the rings for
/// the busiest peers, and start those more slowly.
const PROMOTION_AFTER: u32 = 16;
/// Inbox frames between reviews, for each process of the host. Fewer would mistake the turns of an all-to-all for
/// differences, and more would follow a change of partners more slowly.
const REVIEW_AFTER: usize = 32;
/// A ring is recalled for a sender that is over so many times as busy as its writer, so equals never swap.
const HYSTERESIS: u64 = 2;

/// The content of a [`Kind::Notice`] entry.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub enum Notice {
    /// The ring with this index carries everything from the writer from now on.
    Promotion(usize),
    /// The writer wants back the ring that it reads.
    Recall,
}

/// What a receiver has seen since its last review.
pub struct Review {
    /// The lines that each process of the host has put in the inbox.
    inbox_lines: Box<[u32]>,
    inbox_frames: usize,
    /// By ring: where its reader stood, and whether it has been recalled.
    rings: [(u64, bool); RINGS],
}

impl Review {
    pub fn new(processes: usize) -> Review {
        Review { inbox_lines: vec![0; processes].into(), inbox_frames: 0, rings: [(0, false); RINGS] }
    }

    /// Counts a frame in the inbox.
    #[inline]
    pub fn count(&mut self, sender: usize, lines: usize) {
        self.inbox_lines[sender] += lines as u32;
        self.inbox_frames += 1;
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.inbox_frames >= REVIEW_AFTER * self.inbox_lines.len()
    }
}

impl Shm {
    /// Returns whether the inbox of `to` had room.
    fn send_notice(&self, to: usize, notice: Notice) -> bool {
        let entry = Entry::new(Kind::Notice, size_of::<Notice>(), self.host.me as u32);
        // SAFETY: the entry has room for the notice, and its content is aligned.
        let write = |queue: &Queue, line| unsafe { queue.content(line).cast::<Notice>().write(notice) };
        inbox::push(&self.neighbours[to].inbox, to, self.inbox.memory.owners_intent(), entry, write).is_some()
    }

    /// Moves to a ring if it is time and one is free. Call it after each frame that has gone to the inbox of `to`.
    pub(super) fn consider_promotion(&mut self, to: usize) {
        let neighbour = &mut self.neighbours[to];
        neighbour.inbox_frames = (neighbour.inbox_frames + 1) % PROMOTION_AFTER;
        if neighbour.inbox_frames == 0 && neighbour.claimed.is_none() {
            neighbour.claimed = self.host.segment.claim_ring(to, self.lane);
        }
        // The notice follows our frames in the inbox, so the reader turns to the ring only after them.
        if let Some(index) = neighbour.claimed
            && self.send_notice(to, Notice::Promotion(index))
        {
            let neighbour = &mut self.neighbours[to];
            neighbour.ring = Some(ring::Writer::new(self.host.segment.ring(to, self.lane, index)));
            neighbour.claimed = None;
        }
    }

    pub(super) fn take_notice(&mut self, from: usize, notice: Notice) {
        match notice {
            Notice::Promotion(index) => {
                let ring = ring::Reader::new(self.host.segment.ring(self.host.me, self.lane, index));
                self.review.rings[index] = (ring.position(), false);
                self.neighbours[from].source = Some(self.sources.len());
                self.sources.push(Source { ring, local: from, index });
            }
            Notice::Recall => {
                let neighbour = &mut self.neighbours[from];
                if let Some(ring) = neighbour.ring.take() {
                    log!(
                        debug,
                        "rank {} has busier senders, so frames to it go back to its inbox",
                        neighbour.peer.0
                    );
                    ring.close();
                }
            }
        }
    }

    /// Stops reading one of `sources`. The last takes its place.
    pub(super) fn remove_source(&mut self, source: usize) -> Source {
        let removed = self.sources.swap_remove(source);
        self.neighbours[removed.local].source = None;
        if let Some(moved) = self.sources.get(source) {
            self.neighbours[moved.local].source = Some(source);
        }
        self.first_source = 0;
        removed
    }

    /// Frees the ring of one of `sources`, if its writer has closed it and it is empty. Returns whether it has.
    #[cold]
    pub(super) fn free_if_finished(&mut self, source: usize) -> bool {
        let is_finished = self.sources[source].ring.finish();
        if is_finished {
            let index = self.remove_source(source).index;
            self.host.segment.free_ring(self.host.me, self.lane, index);
        }
        is_finished
    }

    /// Frees the rings that have come back, or else recalls the quietest for the busiest senders that have none.
    #[cold]
    pub(super) fn review_rings(&mut self) {
        let freed = (0..self.sources.len()).rev().filter(|&source| self.free_if_finished(source)).count();
        let mut holders = Vec::new();
        for Source { ring, local, index } in &self.sources {
            let (before, is_recalled) = &mut self.review.rings[*index];
            let lines = ring.position() - std::mem::replace(before, ring.position());
            // A writer that has had its ring for only a part of the time has used the inbox too.
            let lines = lines + u64::from(std::mem::take(&mut self.review.inbox_lines[*local]));
            // One that is computing may not answer for long, so it is asked once and then passed over.
            holders.extend((!*is_recalled).then_some((lines, *local, *index)));
        }
        holders.sort_unstable();
        self.review.inbox_lines.sort_unstable();
        let busiest = self.review.inbox_lines.iter().rev().skip(freed);
        for ((held, local, index), &wanted) in holders.into_iter().zip(busiest) {
            if u64::from(wanted) > HYSTERESIS * held + u64::from(PROMOTION_AFTER) {
                self.review.rings[index].1 = self.send_notice(local, Notice::Recall);
                self.wake(local, Cause::Data);
            }
        }
        self.review.inbox_lines.fill(0);
        self.review.inbox_frames = 0;
    }
}
