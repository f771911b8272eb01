//! Compiled layouts: a few nested loops around a leaf, with all knowledge of primitives gone.
//!
//! `build` normalises a type to this form, `seek` answers questions about it, and `walk` cuts a range
//! of the packed stream into the whole loops that the kernels in `moves`, `masked`, `masked_avx2` and `neon` run.
//!
//! A layout's `offset` is the displacement of its first packed byte, and every displacement inside it is measured
//! from that byte. Each is then a distance between two bytes of data, which the constructors have checked to fit
//! in an `isize`. The bounds checks of `Convertor` rely on that, because they compare displacements.

mod build;
#[cfg(target_arch = "x86_64")]
mod masked;
#[cfg(target_arch = "x86_64")]
mod masked_avx2;
mod moves;
#[cfg(target_arch = "aarch64")]
mod neon;
mod seek;
mod walk;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use build::Builder;

/// Loops that a layout holds without allocating. Deeper nests become the leaf of another layout.
const MAX_LOOPS: usize = 4;

/// The bytes in one vector register at the highest level.
const WINDOW: usize = 64;

/// `count` repetitions, `stride` bytes apart, of something that packs to `unit` bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Loop {
    count: usize,
    stride: isize,
    unit: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    /// The displacement of the first packed byte. It is added to every other.
    offset: isize,
    leaf: Leaf,
    leaf_size: usize,
    /// Innermost first. Only the first `depth` are used, and each repeats at least twice.
    loops: [Loop; MAX_LOOPS],
    depth: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Leaf {
    /// Adjacent bytes.
    Run,
    Table(Arc<Table>),
    List(Arc<List>),
}

/// Runs at irregular places. The first is at displacement 0.
#[derive(Debug, PartialEq, Eq)]
struct Table {
    displacements: Vec<isize>,
    lengths: Lengths,
    /// The same bytes, grouped for masked moves. Empty where that would not pay.
    windows: Vec<Window>,
    /// The displacements between which all its bytes lie.
    footprint: Range<isize>,
}

#[derive(Debug, PartialEq, Eq)]
enum Lengths {
    Equal(usize),
    /// Where each run starts in the packed stream, and where the last one ends.
    Starts(Vec<usize>),
}

/// Up to [`WINDOW`] bytes that are packed in the order in which they lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Window {
    displacement: isize,
    /// Bit `i` is set if byte `displacement + i` is data.
    mask: u64,
    /// Where its bytes start in the packed stream.
    start: usize,
}

/// Layouts that are too long to list run by run, each with its start in the packed stream. The first has offset 0.
#[derive(Debug, PartialEq, Eq)]
struct List {
    items: Vec<(usize, Layout)>,
    /// The displacements between which all its bytes lie.
    footprint: Range<isize>,
}

/// Two nested loops: what one kernel call covers.
#[derive(Clone, Copy)]
struct Grid {
    inner: Loop,
    outer: Loop,
}

/// A range of the packed stream, cut at the repetitions of a loop.
enum Piece {
    /// `len` bytes from byte `offset` of one repetition.
    Partial { offset: usize, len: usize },
    /// Full repetitions.
    Full(Loop),
}

/// A mask of the lowest `count` bits, for `count` from 1 to 64.
#[inline(always)]
fn low_bits(count: usize) -> u64 {
    u64::MAX >> (64 - count)
}

impl Loop {
    const ONCE: Loop = Loop { count: 1, stride: 0, unit: 0 };

    #[inline(always)]
    fn displacement(&self, index: usize) -> isize {
        (index as isize).wrapping_mul(self.stride)
    }

    /// Visits the up to three pieces of `offset..offset + len`, each with the displacement of its
    /// repetition and its distance from `offset`. The loop's own count plays no part.
    #[inline(always)]
    fn cut(&self, offset: usize, len: usize, mut visit: impl FnMut(isize, usize, Piece)) {
        let (mut index, skip) = if offset == 0 { (0, 0) } else { (offset / self.unit, offset % self.unit) };
        let mut done = 0;
        if skip > 0 {
            done = len.min(self.unit - skip);
            visit(self.displacement(index), 0, Piece::Partial { offset: skip, len: done });
            index += 1;
        }
        let count = (len - done) / self.unit;
        if count > 0 {
            visit(self.displacement(index), done, Piece::Full(Loop { count, ..*self }));
            done += count * self.unit;
        }
        if done < len {
            visit(self.displacement(index + count), done, Piece::Partial { offset: 0, len: len - done });
        }
    }
}

impl Layout {
    #[inline]
    fn loops(&self) -> &[Loop] {
        &self.loops[..self.depth]
    }

    #[inline]
    fn size(&self) -> usize {
        self.loops().last().map_or(self.leaf_size, |outer| outer.count * outer.unit)
    }

    /// The displacement, if this is one run.
    #[inline]
    pub fn as_run(&self) -> Option<isize> {
        (self.depth == 0 && matches!(self.leaf, Leaf::Run)).then_some(self.offset)
    }

    /// The inner loops and the outermost one of an endless array of elements `extent` apart.
    #[inline]
    fn tiled(&self, extent: isize) -> (&[Loop], Loop) {
        match self.loops().split_last() {
            Some((outer, inner)) if outer.displacement(outer.count) == extent => (inner, *outer),
            _ => (self.loops(), Loop { count: usize::MAX, stride: extent, unit: self.size() }),
        }
    }
}

impl Table {
    /// Where run `index` starts in the packed stream.
    #[inline]
    fn start(&self, index: usize) -> usize {
        match &self.lengths {
            Lengths::Equal(len) => index * len,
            Lengths::Starts(starts) => starts[index],
        }
    }

    /// The run that holds packed byte `offset`.
    #[inline]
    fn find(&self, offset: usize) -> usize {
        match &self.lengths {
            _ if offset == 0 => 0,
            Lengths::Equal(len) => offset / len,
            Lengths::Starts(starts) => starts.partition_point(|&start| start <= offset) - 1,
        }
    }

    /// The displacement and length of the runs, or parts of runs, in `offset..offset + len`.
    #[inline]
    fn runs(&self, offset: usize, len: usize) -> impl Iterator<Item = (isize, usize)> {
        (self.find(offset)..self.displacements.len()).map_while(move |index| {
            let start = self.start(index);
            let (from, to) = (start.max(offset), self.start(index + 1).min(offset + len));
            (from < to).then(|| (self.displacements[index].wrapping_add_unsigned(from - start), to - from))
        })
    }
}

impl List {
    /// The items in `offset..offset + len`, each with the offset and length of its share.
    fn items(&self, offset: usize, len: usize) -> impl Iterator<Item = (&Layout, usize, usize)> {
        let first = if offset == 0 { 0 } else { self.items.partition_point(|item| item.0 <= offset) - 1 };
        self.items[first..].iter().map_while(move |(start, item)| {
            let (from, to) = (offset.max(*start), (start + item.size()).min(offset + len));
            (from < to).then(|| (item, from - start, to - from))
        })
    }
}
