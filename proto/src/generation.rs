//! Handles that tell the successive users of one place in a table apart.
//!
//! A handle is an index and a generation. Most programs use only the first few places of a table, and use them
//! over and over. So a flag marks the handles of those places, which give most of their bits to the generation.

/// How the bits of a handle are divided. The top one is the flag, and the index is at the bottom.
#[derive(Clone, Copy)]
pub struct Encoding {
    /// The width of a handle.
    pub bits: u32,
    /// The width of the index if the flag is set.
    pub low_index_bits: u32,
    /// The width of the index otherwise.
    pub index_bits: u32,
}

impl Encoding {
    #[inline(always)]
    const fn flag(self) -> u32 {
        1 << (self.bits - 1)
    }

    #[inline(always)]
    const fn index_width(self, handle: u32) -> u32 {
        if handle & self.flag() == 0 { self.index_bits } else { self.low_index_bits }
    }

    /// The handle of a place. It keeps as many low bits of `generation` as fit.
    #[inline(always)]
    pub const fn encode(self, index: u32, generation: u32) -> u32 {
        let first = if index >> self.low_index_bits == 0 { self.flag() | index } else { index };
        first | (generation << self.index_width(first)) & (self.flag() - 1)
    }

    /// The place that a handle names.
    #[inline(always)]
    pub const fn index(self, handle: u32) -> u32 {
        handle & ((1 << self.index_width(handle)) - 1)
    }

    /// The handle of the same place's next generation, and whether that has wrapped round to the first.
    #[inline(always)]
    pub const fn next(self, handle: u32) -> (u32, bool) {
        let counted = (handle & (self.flag() - 1)) + (1 << self.index_width(handle));
        (handle & self.flag() | counted & (self.flag() - 1), counted >= self.flag())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn each_generation_of_each_place_has_a_handle_of_its_own() {
        let encoding = Encoding { bits: 10, low_index_bits: 3, index_bits: 7 };
        let mut seen = HashSet::new();
        for index in 0..128 {
            let generations = if index < 8 { 64 } else { 4 };
            for generation in 0..generations {
                let handle = encoding.encode(index, generation);
                assert!(handle < 1 << 10 && seen.insert(handle));
                assert_eq!(encoding.index(handle), index);
                let next = encoding.encode(index, generation + 1);
                assert_eq!(encoding.next(handle), (next, generation + 1 == generations));
            }
        }
    }
}
