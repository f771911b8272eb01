//! Buffers that change owner with the frame that they carry.
//!
//! A core that has just read a line holds it, and can write it again with no trip to another core. So whoever
//! receives a body in a *cell* keeps the cell, and sends its next long body to that peer in it. Cells serve traffic
//! that goes both ways. In a one-way stream they all end up at the receiver, and the sender uses its pool.

use crate::frame::WHOLE_BODY;

/// The bytes in a large cell, and so the longest piece of a message.
pub const CELL: usize = 64 << 10;
/// The bytes in a small cell and in a large one.
const SIZES: [usize; 2] = [WHOLE_BODY, CELL];
/// The bytes of all the cells that a lane can make. Once it has, a busy peer gets those that a quiet one has left here.
pub const SUPPLY: usize = 9 * CELL;

/// One cell, which its owner alone may read and write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Cell {
    /// Where it starts in the segment.
    pub offset: usize,
    /// How many of its bytes have memory behind them.
    pub backed: u32,
    /// Its index in [`SIZES`].
    class: u32,
}

#[inline]
fn class_for(len: usize) -> usize {
    usize::from(len > SIZES[0])
}

/// The memory from which a lane makes cells.
pub struct Supply {
    next: usize,
    end: usize,
}

impl Supply {
    /// For [`SUPPLY`] bytes from `offset` on.
    pub fn new(offset: usize) -> Supply {
        Supply { next: offset, end: offset + SUPPLY }
    }
}

/// The cells that a process owns for sending to one peer.
pub struct Cells {
    /// By size. The one that was read last, and is likeliest to be in the cache, comes last.
    owned: [Vec<Cell>; 2],
    /// By size. Each body that the peer had no cell for earns it one, so a peer that only receives gets none.
    earned: [u8; 2],
    /// What is left of the peer's share of the supply.
    share: usize,
    /// A cell has come from the peer since the last call of `surrender`.
    is_busy: bool,
}

impl Cells {
    /// For one of so many `peers` on the host.
    pub fn new(peers: usize) -> Cells {
        Cells {
            owned: Default::default(),
            earned: [0; 2],
            share: (SUPPLY / peers.max(1)).max(CELL),
            is_busy: false,
        }
    }

    /// A cell for a body of `len` bytes, if there is one.
    #[inline]
    pub fn take(&mut self, len: usize, supply: &mut Supply) -> Option<Cell> {
        let class = class_for(len);
        self.owned[class..].iter_mut().find_map(Vec::pop).or_else(|| {
            let size = SIZES[class];
            (self.is_owed(len) && size <= supply.end - supply.next).then(|| {
                supply.next += size;
                self.grant(Cell { offset: supply.next - size, backed: 0, class: class as u32 })
            })
        })
    }

    /// Whether the peer has earned a further cell for a body of `len` bytes, and has the share for it.
    #[inline]
    pub fn is_owed(&self, len: usize) -> bool {
        self.earned[class_for(len)] > 0 && SIZES[class_for(len)] <= self.share
    }

    /// Charges the peer for a cell that it [is owed](Self::is_owed).
    pub fn grant(&mut self, cell: Cell) -> Cell {
        self.earned[cell.class as usize] -= 1;
        self.share -= SIZES[cell.class as usize];
        cell
    }

    /// Gives up a cell for a body of `len` bytes, unless the peer has sent one since it was last asked.
    pub fn surrender(&mut self, len: usize) -> Option<Cell> {
        if std::mem::take(&mut self.is_busy) {
            return None;
        }
        self.owned[class_for(len)].pop().inspect(|_| self.share += SIZES[class_for(len)])
    }

    /// Keeps a cell that has come from the peer, or that could not be sent.
    #[inline]
    pub fn keep(&mut self, cell: Cell) {
        self.owned[cell.class as usize].push(cell);
        self.is_busy = true;
    }

    /// Notes that the peer has had no cell for a body of `len` bytes.
    #[inline]
    pub fn note_missing(&mut self, len: usize) {
        let earned = &mut self.earned[class_for(len)];
        *earned = earned.saturating_add(1);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn only_a_peer_that_sends_gets_cells_and_the_newest_that_fits_goes_back_first() {
        let (mut supply, mut cells) = (Supply::new(0), Cells::new(1));
        assert_eq!(cells.take(600, &mut supply), None);
        [CELL, 600, 600].into_iter().for_each(|len| cells.note_missing(len));
        let made = [600, 600, CELL].map(|len| cells.take(len, &mut supply).unwrap());
        assert_eq!(made.map(|cell| cell.offset), [0, SIZES[0], 2 * SIZES[0]]);
        made.into_iter().for_each(|cell| cells.keep(cell));
        let taken = [600, SIZES[0] + 1, CELL].map(|len| cells.take(len, &mut supply));
        assert_eq!(taken, [Some(made[1]), Some(made[2]), None]);
    }

    #[test]
    fn no_peer_takes_more_than_its_share_and_all_together_no_more_than_the_supply() {
        let mut supply = Supply::new(CELL);
        let greedy = |(peers, len)| {
            let mut cells = Cells::new(peers);
            (0..1000).for_each(|_| cells.note_missing(len));
            std::iter::from_fn(|| cells.take(len, &mut supply)).count()
        };
        assert_eq!([(3, CELL), (60, 600), (1, CELL), (1, 600)].map(greedy), [3, 4, 5, 0]);
    }
}
