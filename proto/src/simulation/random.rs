//! The one source of chance in a run.

use std::cell::Cell;
use std::rc::Rc;

use rmpi_transport::Head;

/// SplitMix64. Clones share one sequence.
#[derive(Clone)]
pub struct Random(Rc<Cell<u64>>);

impl Random {
    pub fn new(seed: u64) -> Random {
        Random(Rc::new(Cell::new(seed)))
    }

    pub fn word(&self) -> u64 {
        let mut x = self.0.get().wrapping_add(0x9e37_79b9_7f4a_7c15);
        self.0.set(x);
        x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ (x >> 31)
    }

    /// A number in `0..end`.
    pub fn below(&self, end: usize) -> usize {
        ((u128::from(self.word()) * end as u128) >> 64) as usize
    }

    pub fn one_in(&self, cases: usize) -> bool {
        self.below(cases) == 0
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn pick_any<T: Copy>(&self, choices: &[T]) -> Option<T> {
        (!choices.is_empty()).then(|| self.pick(choices))
    }

    pub fn flip_a_bit(&self, head: &mut Head, body: &mut [u8]) {
        if body.is_empty() || self.one_in(4) {
            head[self.below(4)] ^= 1 << self.below(64);
        } else {
            body[self.below(body.len())] ^= 1 << self.below(8);
        }
    }
}
