//! Cuts a range of the packed stream into whole loops, and hands each to the kernel that suits it.
//!
//! Every function here asks the same of its caller: the bytes that it is told to move are valid on
//! both sides, writable on the receiving side, and the two sides do not overlap.

#[cfg(target_arch = "x86_64")]
use super::masked;
use super::moves::{self, Ends};
use super::{Grid, Layout, Leaf, Lengths, Loop, Piece, Table};
use crate::level::Level;

/// Without windows, a table of up to this many runs is moved one run at a time over a batch of elements.
const COLUMN_RUNS: usize = 16;

/// The elements in such a batch. More spreads the cost of a call; fewer stay in the first-level cache.
const COLUMN_BATCH: usize = 48;

impl Layout {
    /// Moves packed bytes `offset..offset + len` of an array of elements `extent` apart: out of `user`
    /// if `PACK`, and else into it.
    ///
    /// # Safety
    /// As the module says. `len` is not 0.
    #[inline]
    pub unsafe fn transfer<const PACK: bool>(
        &self,
        extent: isize,
        user: *mut u8,
        offset: usize,
        packed: *mut u8,
        len: usize,
    ) {
        let ends = Ends::<PACK> { user, packed }.skip(self.offset, 0);
        let (inner, outer) = self.tiled(extent);
        // SAFETY: the caller's promise.
        unsafe {
            if self.as_run().is_some() && extent == self.leaf_size as isize {
                ends.skip(offset as isize, 0).copy(len);
            } else {
                self.range(inner, &outer, ends, offset, len);
            }
        }
    }

    /// Bytes `offset..offset + len` of the loop `outer` around `inner`.
    unsafe fn range<const PACK: bool>(
        &self,
        inner: &[Loop],
        outer: &Loop,
        ends: Ends<PACK>,
        offset: usize,
        len: usize,
    ) {
        outer.cut(offset, len, |displacement, done, piece| {
            let ends = ends.skip(displacement, done);
            // SAFETY: the piece is part of the caller's range.
            unsafe {
                match piece {
                    Piece::Whole(outer) => self.whole(inner, outer, ends),
                    Piece::Partial { offset, len } => self.partial(inner, ends, offset, len),
                }
            }
        });
    }

    /// Bytes `offset..offset + len` of `loops` around the leaf.
    unsafe fn partial<const PACK: bool>(
        &self,
        loops: &[Loop],
        mut ends: Ends<PACK>,
        offset: usize,
        len: usize,
    ) {
        // SAFETY: each arm moves exactly the caller's range.
        unsafe {
            match (loops.split_last(), &self.leaf) {
                (Some((outer, inner)), _) => self.range(inner, outer, ends, offset, len),
                (None, Leaf::Run) => ends.skip(offset as isize, 0).copy(len),
                (None, Leaf::Table(table)) => table.partial(ends, offset, len),
                (None, Leaf::List(list)) => {
                    for (item, offset, len) in list.items(offset, len) {
                        item.partial(item.loops(), ends.skip(item.offset, 0), offset, len);
                        ends = ends.skip(0, len);
                    }
                }
            }
        }
    }

    /// All of the loop `outer` around `inner`.
    unsafe fn whole<const PACK: bool>(&self, inner: &[Loop], outer: Loop, ends: Ends<PACK>) {
        let level = Level::current();
        #[cfg(target_arch = "x86_64")]
        if level == Level::Avx512
            && let Some((tile, inner)) = masked::Tile::of(self, inner, &outer)
        {
            // SAFETY: the processor has the level, and the grids make up the caller's range.
            return grids(inner, outer, ends, &|grid, ends| unsafe { masked::tiles(tile, grid, ends) });
        }
        // SAFETY: likewise.
        grids(inner, outer, ends, &|grid, ends| unsafe {
            match &self.leaf {
                Leaf::Run => moves::strided(level, self.leaf_size, grid, ends),
                Leaf::Table(table) => table.grid(level, grid, ends),
                Leaf::List(_) => grid.each(ends, |ends| self.partial(&[], ends, 0, self.leaf_size)),
            }
        });
    }
}

/// Calls `kernel` for the innermost two loops at each step of the others.
fn grids<const PACK: bool>(
    inner: &[Loop],
    outer: Loop,
    ends: Ends<PACK>,
    kernel: &impl Fn(&Grid, Ends<PACK>),
) {
    match *inner {
        [] => kernel(&Grid { inner: outer, outer: Loop::ONCE }, ends),
        [inner] => kernel(&Grid { inner, outer }, ends),
        [ref inner @ .., next] => {
            for index in 0..outer.count {
                grids(inner, next, ends.skip(outer.displacement(index), index * outer.unit), kernel);
            }
        }
    }
}

impl Table {
    unsafe fn grid<const PACK: bool>(&self, level: Level, grid: &Grid, ends: Ends<PACK>) {
        #[cfg(target_arch = "x86_64")]
        if level == Level::Avx512 && masked::shuffles(self, &grid.inner) {
            // SAFETY: the processor has the level; the rest is the caller's promise.
            return unsafe { masked::shuffled(self, grid, ends) };
        }
        #[cfg(target_arch = "x86_64")]
        if level == Level::Avx512 && !self.windows.is_empty() {
            // SAFETY: the processor has the level; the rest is the caller's promise.
            return unsafe { masked::window_grid(&self.windows, grid, ends) };
        }
        let Grid { inner, outer } = *grid;
        if self.displacements.len() > COLUMN_RUNS.min(inner.count) {
            // SAFETY: each call moves one element of the caller's grid.
            return grid.each(ends, |ends| unsafe { self.partial(ends, 0, inner.unit) });
        }
        for row in 0..outer.count {
            let ends = ends.skip(outer.displacement(row), row * outer.unit);
            for first in (0..inner.count).step_by(COLUMN_BATCH) {
                let count = COLUMN_BATCH.min(inner.count - first);
                let batch = Grid { inner: Loop { count, ..inner }, outer: Loop::ONCE };
                let mut ends = ends.skip(inner.displacement(first), first * inner.unit);
                for (displacement, len) in self.runs(0, inner.unit) {
                    // SAFETY: this is one run of some elements of the caller's grid.
                    unsafe { moves::strided(level, len, &batch, ends.skip(displacement, 0)) };
                    ends = ends.skip(0, len);
                }
            }
        }
    }

    unsafe fn partial<const PACK: bool>(&self, mut ends: Ends<PACK>, offset: usize, len: usize) {
        let level = Level::current();
        // SAFETY: the processor has the level, and the calls together move exactly the caller's range.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if level == Level::Avx512 && !self.windows.is_empty() {
                return masked::window_range(&self.windows, ends, offset, len);
            }
            if let Lengths::Equal(unit) = self.lengths {
                // Cutting a loop of stride 1 gives run numbers in place of displacements.
                return Loop { count: 0, stride: 1, unit }.cut(offset, len, |index, done, piece| {
                    let (rest, ends) = (&self.displacements[index as usize..], ends.skip(0, done));
                    match piece {
                        Piece::Whole(runs) => moves::listed(level, unit, &rest[..runs.count], ends),
                        Piece::Partial { offset, len } => ends.skip(rest[0] + offset as isize, 0).copy(len),
                    }
                });
            }
            for (displacement, len) in self.runs(offset, len) {
                ends.skip(displacement, 0).copy(len);
                ends = ends.skip(0, len);
            }
        }
    }
}
