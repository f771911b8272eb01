//! Where a byte or a range of the packed stream lies in memory, found without walking up to it.

use std::ops::Range;

use super::{Layout, Leaf, Loop, Piece, Table};

pub(super) fn union(a: Range<isize>, b: Range<isize>) -> Range<isize> {
    a.start.min(b.start)..a.end.max(b.end)
}

fn shifted(range: Range<isize>, by: isize) -> Range<isize> {
    range.start.wrapping_add(by)..range.end.wrapping_add(by)
}

/// The displacements that all repetitions of a loop cover, if the first covers `range`.
fn repeated_footprint(range: Range<isize>, outer: &Loop) -> Range<isize> {
    let last = outer.displacement(outer.count - 1);
    range.start.wrapping_add(last.min(0))..range.end.wrapping_add(last.max(0))
}

impl Table {
    pub(super) fn footprint(&self, offset: usize, len: usize) -> Range<isize> {
        let runs = self.runs(offset, len).map(|(start, len)| start..start.wrapping_add_unsigned(len));
        runs.reduce(union).unwrap_or(0..0)
    }
}

impl Layout {
    /// The displacement of packed byte `offset` in an array of elements `extent` apart, and how many
    /// bytes are known to follow it without a gap, itself included.
    pub fn run_at(&self, extent: isize, offset: usize) -> (isize, usize) {
        let (index, offset) = (offset / self.size(), offset % self.size());
        let (displacement, len) = self.run_in_element(offset);
        (displacement.wrapping_add((index as isize).wrapping_mul(extent)), len)
    }

    pub(super) fn run_in_element(&self, mut offset: usize) -> (isize, usize) {
        let mut displacement = self.offset;
        for outer in self.loops().iter().rev() {
            displacement = displacement.wrapping_add(outer.displacement(offset / outer.unit));
            offset %= outer.unit;
        }
        let rest = self.leaf_size - offset;
        let run = match &self.leaf {
            Leaf::Run => None,
            Leaf::Table(table) => table.runs(offset, rest).next(),
            Leaf::List(list) => list.items(offset, rest).next().map(|(item, at, _)| item.run_in_element(at)),
        };
        let (start, len) = run.unwrap_or((offset as isize, rest));
        (displacement.wrapping_add(start), len)
    }

    /// The displacements between which packed bytes `offset..offset + len` lie, exactly, in an array of
    /// elements `extent` apart. `len` is not 0.
    pub fn footprint(&self, extent: isize, offset: usize, len: usize) -> Range<isize> {
        let (inner, outer) = self.tiled(extent);
        shifted(self.loop_footprint(inner, &outer, offset, len), self.offset)
    }

    pub(super) fn whole_footprint(&self) -> Range<isize> {
        shifted(self.nest_footprint(self.loops()), self.offset)
    }

    fn nest_footprint(&self, loops: &[Loop]) -> Range<isize> {
        let leaf = match &self.leaf {
            Leaf::Run => 0..self.leaf_size as isize,
            Leaf::Table(table) => table.footprint.clone(),
            Leaf::List(list) => list.footprint.clone(),
        };
        loops.iter().fold(leaf, repeated_footprint)
    }

    fn loop_footprint(&self, inner: &[Loop], outer: &Loop, offset: usize, len: usize) -> Range<isize> {
        let mut all = Range { start: isize::MAX, end: isize::MIN };
        outer.cut(offset, len, |displacement, _, piece| {
            let footprint = match piece {
                Piece::Full(outer) => repeated_footprint(self.nest_footprint(inner), &outer),
                Piece::Partial { offset, len } => self.partial_footprint(inner, offset, len),
            };
            all = union(all.clone(), shifted(footprint, displacement));
        });
        all
    }

    fn partial_footprint(&self, loops: &[Loop], offset: usize, len: usize) -> Range<isize> {
        match (loops.split_last(), &self.leaf) {
            (Some((outer, inner)), _) => self.loop_footprint(inner, outer, offset, len),
            (None, Leaf::Run) => offset as isize..(offset + len) as isize,
            (None, Leaf::Table(table)) => table.footprint(offset, len),
            (None, Leaf::List(list)) => list
                .items(offset, len)
                .map(|(item, offset, len)| {
                    shifted(item.partial_footprint(item.loops(), offset, len), item.offset)
                })
                .reduce(union)
                .unwrap_or(0..0),
        }
    }
}
