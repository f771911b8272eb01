//! Buffers that change owner with the frame that they carry.
//!
//! A core that has just read a line holds it, and can write it again with no trip to another core. So whoever
//! receives a body in a *cell* keeps the cell, and sends its next long body to that peer in it. Cells serve traffic
//! that goes both ways. In a one-way stream they all end up at the receiver, and the sender uses its pool.

/// The bytes in a cell, and so the longest piece of a message.
pub const CELL: usize = 64 << 10;
/// The cells that a lane can make. They stay with the pair of processes for which they were made.
pub const CELLS: usize = 32;
/// The most of those that it makes for one peer.
const CELLS_PER_PEER: u8 = 16;

/// One cell, which its owner alone may read and write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Cell {
    /// Where it starts in the segment.
    pub offset: usize,
    /// How many of its bytes have memory behind them.
    pub backed: usize,
}

/// A lane's cells that have not been made yet.
pub struct Supply {
    next: usize,
    end: usize,
}

impl Supply {
    /// For [`CELLS`] cells from `offset` on.
    pub fn new(offset: usize) -> Supply {
        Supply { next: offset, end: offset + CELLS * CELL }
    }
}

/// The cells that a process owns for sending to one peer.
#[derive(Default)]
pub struct Cells {
    /// The one that was read last, and is likeliest to be in the cache, comes last.
    owned: Vec<Cell>,
    made: u8,
    /// Each body that the peer had no cell for earns it one, so a peer that only receives gets none.
    earned: u8,
}

impl Cells {
    /// A cell for the next body, if there is one.
    #[inline]
    pub fn take(&mut self, supply: &mut Supply) -> Option<Cell> {
        self.owned.pop().or_else(|| {
            (self.made < self.earned && supply.next < supply.end).then(|| {
                (self.made, supply.next) = (self.made + 1, supply.next + CELL);
                Cell { offset: supply.next - CELL, backed: 0 }
            })
        })
    }

    /// Keeps a cell that has come from the peer, or that could not be sent.
    #[inline]
    pub fn keep(&mut self, cell: Cell) {
        self.owned.push(cell);
    }

    /// Notes that the peer has sent a body through its pool.
    #[inline]
    pub fn note_pooled(&mut self) {
        self.earned = CELLS_PER_PEER.min(self.earned + 1);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn only_a_peer_that_sends_gets_cells_and_the_newest_goes_back_first() {
        let (mut supply, mut cells) = (Supply::new(0), Cells::default());
        assert_eq!(cells.take(&mut supply), None);
        (0..2).for_each(|_| cells.note_pooled());
        let made = Vec::from_iter(std::iter::from_fn(|| cells.take(&mut supply)));
        assert_eq!(Vec::from_iter(made.iter().map(|cell| cell.offset)), [0, CELL]);
        made.iter().for_each(|&cell| cells.keep(cell));
        assert_eq!(cells.take(&mut supply), Some(made[1]));
    }

    #[test]
    fn no_peer_takes_the_whole_supply_and_all_together_take_no_more() {
        let mut supply = Supply::new(CELL);
        let mut greedy = || {
            let mut cells = Cells::default();
            (0..1000).for_each(|_| cells.note_pooled());
            std::iter::from_fn(|| cells.take(&mut supply)).count()
        };
        assert_eq!([greedy(), greedy(), greedy()], [16, 16, 0]);
    }
}
