//! Goes on without a process that has been killed, at whatever instruction.
//!
//! An entry in a ring appears with one store, so a dead writer leaves nothing half done there. In an inbox it may leave
//! a hole. A dead reader stops giving room back, so its frames are dropped and its pool pages written off. The rings
//! and cells that it had stay unused: nobody ever waits for either.

#[cfg(all(test, not(loom)))]
mod tests;

use super::Shm;
use super::cells::Cells;
use super::pool::Mark;
use super::queue::{LINE, LONGEST};

/// Lets `fill` write an entry that nobody will read. Every reader has passed the mark that this returns.
#[cold]
#[inline(never)]
pub(super) fn discard(fill: impl FnOnce(*mut u8)) -> Mark {
    fill([0u64; LONGEST * LINE / 8].as_mut_ptr().cast());
    Mark::Inbox(0)
}

impl Shm {
    /// Stops reading from a dead process, writing to it and waiting for it.
    pub(super) fn forget(&mut self, local: usize) {
        let dead = &mut self.neighbours[local];
        (dead.is_dead, dead.ring, dead.cells) = (true, None, Cells::new(1));
        if let Some(index) = dead.source.take() {
            self.sources.swap_remove(index);
            if let Some(moved) = self.sources.get(index) {
                self.neighbours[moved.local].source = Some(index);
            }
            self.first_source = 0;
        }
        self.pool.write_off(local);
        self.inbox.suspect_holes();
        self.inbox.mark_if_suspect();
        self.host.wake_after_death();
    }

    /// Passes a hole at the head of the inbox. Returns whether there was one.
    #[inline]
    pub(super) fn pass_hole(&mut self) -> bool {
        let writers = self.neighbours.iter().map(|writer| (writer.inbox.owners_intent(), writer.is_dead));
        self.inbox.pass_hole(self.host.me, writers)
    }
}
