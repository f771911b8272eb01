//! Lists of the bytes in one stripe of a file: those that a rank names, and those that all ranks cover.

use std::io;
use std::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::posix::{grow, reserve};

/// Equal pieces at equal distances, measured from the start of the stripe.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Run {
    start: u32,
    len: u32,
    stride: u32,
    count: u32,
}

/// Adds a piece that lies after all those in `runs`.
pub fn push(runs: &mut Vec<Run>, piece: Range<usize>) -> io::Result<()> {
    let (start, len) = (piece.start as u32, piece.len() as u32);
    match runs.last_mut().filter(|last| last.len == len) {
        Some(last) if last.count == 1 => (last.stride, last.count) = (start - last.start, 2),
        Some(last) if start - last.start == last.count * last.stride => last.count += 1,
        _ => reserve(runs, 1).map(|()| runs.push(Run { start, len, stride: 0, count: 1 }))?,
    }
    Ok(())
}

/// The pieces that were pushed.
pub fn pieces(runs: &[Run]) -> impl DoubleEndedIterator<Item = Range<usize>> {
    runs.iter().flat_map(|run| {
        let starts = (0..run.count).map(|index| (run.start + index * run.stride) as usize);
        starts.map(|start| start..start + run.len as usize)
    })
}

/// The bytes in all the pieces.
pub fn total(runs: &[Run]) -> usize {
    runs.iter().map(|run| (run.count * run.len) as usize).sum()
}

/// A bit for each byte.
pub struct Coverage(Vec<u64>);

impl Coverage {
    pub fn new(len: usize) -> io::Result<Coverage> {
        let mut words = Vec::new();
        grow(&mut words, len.div_ceil(64)).map(|()| Coverage(words))
    }

    /// Covers a piece that is not empty.
    pub fn add(&mut self, piece: Range<usize>) {
        let last = piece.end - 1;
        let (head, tail) = (u64::MAX << (piece.start % 64), u64::MAX >> (63 - last % 64));
        match &mut self.0[piece.start / 64..=last / 64] {
            [first, middle @ .., last] => {
                *first |= head;
                middle.fill(u64::MAX);
                *last |= tail;
            }
            words => words[0] |= head & tail,
        }
    }

    /// The first byte at or after `from` that is `covered`, or is not.
    fn find(&self, from: usize, covered: bool) -> Option<usize> {
        let (flip, mut mask) = (if covered { 0 } else { u64::MAX }, u64::MAX << (from % 64));
        self.0.iter().enumerate().skip(from / 64).find_map(|(index, word)| {
            let bits = (word ^ flip) & std::mem::replace(&mut mask, u64::MAX);
            (bits != 0).then(|| index * 64 + bits.trailing_zeros() as usize)
        })
    }

    /// The longest covered runs from byte `from` on.
    pub fn runs(&self, from: usize) -> impl Iterator<Item = Range<usize>> {
        let mut end = from;
        std::iter::from_fn(move || {
            let start = self.find(end, true)?;
            end = self.find(start, false).unwrap_or(self.0.len() * 64);
            Some(start..end)
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn lists_and_coverage_keep_exactly_the_pieces(
            steps in prop::collection::vec((1..3_usize, prop_oneof![1..3_usize, 60..200_usize]), 0..40)
        ) {
            let mut end = 0;
            let wanted = Vec::from_iter(steps.into_iter().map(|(gap, len)| {
                end += gap + len;
                end - len..end
            }));
            let (mut runs, mut coverage) = (Vec::new(), Coverage::new(end).unwrap());
            for piece in &wanted {
                push(&mut runs, piece.clone()).unwrap();
                coverage.add(piece.clone());
            }
            prop_assert_eq!(total(&runs), wanted.iter().map(Range::len).sum::<usize>());
            prop_assert_eq!(&Vec::from_iter(pieces(&runs)), &wanted);
            prop_assert_eq!(Vec::from_iter(coverage.runs(0)), wanted);
        }
    }
}
