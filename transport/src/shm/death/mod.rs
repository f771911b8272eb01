//! Goes on without a process that has been killed, at whatever instruction.
//!
//! An entry in a ring appears with one store, so a dead writer leaves nothing half done there. In an inbox it may leave
//! a hole. A dead reader stops giving room back, so its frames are dropped and its pool pages written off. The rings
//! and cells that it had stay unused: nobody ever waits for either.

#[cfg(all(test, not(loom)))]
mod tests;

use super::cells::Cells;
use super::queue::{LINE, LONGEST};
use super::segment::Queue;
use super::{Mark, Shm};

/// Lets `fill` write an entry that nobody will read. Returns a mark in `inbox` that has been passed.
#[cold]
#[inline(never)]
pub(super) fn discard(inbox: Queue, fill: impl FnOnce(*mut u8)) -> Mark {
    fill([0u64; LONGEST * LINE / 8].as_mut_ptr().cast());
    Mark(inbox, 0)
}

impl Shm {
    /// Stops reading from a dead process, writing to it and waiting for it.
    pub(super) fn forget(&mut self, local: usize) {
        let dead = &mut self.neighbours[local];
        (dead.is_dead, dead.ring, dead.cells) = (true, None, Cells::new(1));
        if let Some(source) = dead.source {
            self.remove_source(source);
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
