//! Cuts a range of the packed stream into whole loops, and hands each to the kernel that suits it.
//!
//! In the safety contracts here and in the kernels, bytes are *movable* if they are readable on the side that they
//! come from and writable on the other, and the two sides do not overlap.

use super::moves::{self, Cursor};
use super::{Grid, Layout, Leaf, Lengths, Loop, MAX_LOOPS, Piece, Table};
#[cfg(target_arch = "x86_64")]
use super::{masked, masked_avx2};
use crate::level::Level;

/// Without windows, a table of up to this many runs is moved one run at a time over a batch of elements.
const COLUMN_RUNS: usize = 16;

/// The elements in such a batch. More spreads the cost of a call; fewer stay in the first-level cache.
const COLUMN_BATCH: usize = 48;

/// A loop of up to this many short runs spends most of its time on starting.
const SHORT_LOOP: usize = 4;

/// Fewer packed bytes than this do not repay working out a permutation with AVX2.
#[cfg(target_arch = "x86_64")]
const PERMUTE_FROM: usize = 512;

impl Layout {
    /// Moves packed bytes `offset..offset + len` of an array of elements `extent` apart: out of `user`
    /// if `PACK`, and else into it.
    ///
    /// # Safety
    /// `len` is not 0, and the range is movable between `user` and `packed`.
    #[inline]
    pub unsafe fn transfer<const PACK: bool>(
        &self,
        extent: isize,
        user: *mut u8,
        offset: usize,
        packed: *mut u8,
        len: usize,
    ) {
        let cursor = Cursor::<PACK> { user, packed }.skip(self.offset, 0);
        let (inner, outer) = self.tiled(extent);
        // SAFETY: both branches move just `offset..offset + len`, which this method's contract makes movable. The plain
        // copy runs only if the elements have no gaps.
        unsafe {
            if self.as_run().is_some() && extent == self.leaf_size as isize {
                cursor.skip(offset as isize, 0).copy(len);
            } else {
                self.range(inner, &outer, cursor, offset, len);
            }
        }
    }

    /// Bytes `offset..offset + len` of the loop `outer` around `inner`.
    ///
    /// # Safety
    /// The range is movable. `cursor` is at the loop's first repetition in user memory, and at byte `offset` in the
    /// packed stream.
    unsafe fn range<const PACK: bool>(
        &self,
        inner: &[Loop],
        outer: &Loop,
        cursor: Cursor<PACK>,
        offset: usize,
        len: usize,
    ) {
        outer.cut(offset, len, |displacement, done, piece| {
            let cursor = cursor.skip(displacement, done);
            // SAFETY: `cut` splits the range that this method's contract makes movable, and gives each piece's place on
            // both sides.
            unsafe {
                match piece {
                    Piece::Full(outer) => self.full(inner, outer, cursor),
                    Piece::Partial { offset, len } => self.partial(inner, cursor, offset, len),
                }
            }
        });
    }

    /// Bytes `offset..offset + len` of `loops` around the leaf.
    ///
    /// # Safety
    /// The range is not empty, lies within `loops`, and is movable.
    unsafe fn partial<const PACK: bool>(
        &self,
        loops: &[Loop],
        mut cursor: Cursor<PACK>,
        offset: usize,
        len: usize,
    ) {
        // SAFETY: each arm moves exactly `offset..offset + len`, which this method's contract makes movable. `items`
        // splits it among a list's layouts.
        unsafe {
            match (loops.split_last(), &self.leaf) {
                (Some((outer, inner)), _) => self.range(inner, outer, cursor, offset, len),
                (None, Leaf::Run) => cursor.skip(offset as isize, 0).copy(len),
                (None, Leaf::Table(table)) => table.partial(cursor, offset, len),
                (None, Leaf::List(list)) => {
                    for (item, offset, len) in list.items(offset, len) {
                        item.partial(item.loops(), cursor.skip(item.offset, 0), offset, len);
                        cursor = cursor.skip(0, len);
                    }
                }
            }
        }
    }

    /// All of the loop `outer` around `inner`.
    ///
    /// # Safety
    /// Every repetition of `outer` is movable.
    unsafe fn full<const PACK: bool>(&self, inner: &[Loop], outer: Loop, cursor: Cursor<PACK>) {
        let level = Level::current();
        #[cfg(target_arch = "x86_64")]
        if level >= Level::Avx512
            && let Some((tile, inner)) = masked::Tile::of(self, inner, &outer)
            && (level == Level::Avx512Vbmi || tile.moves_as_words(inner.first().unwrap_or(&outer)))
        {
            // SAFETY: `Level::current` has found the permute that the tile needs, and the tile at the elements of the grids makes up the loop
            // that this method's contract makes movable.
            return grids(inner, outer, cursor, &|grid, cursor| unsafe { masked::tiles(tile, grid, cursor) });
        }
        let has_columns = matches!(self.leaf, Leaf::Run) && suits_columns(inner, &outer);
        #[cfg(target_arch = "x86_64")]
        if PACK
            && level == Level::Avx2
            && outer.count * outer.unit >= PERMUTE_FROM
            && let Some((tile, inner)) = masked::Tile::of(self, inner, &outer)
            // The kernel works out its permutation anew for each grid, and a small nest would make many grids.
            && (inner.len() < 2 || !has_columns)
            && let Some(group) = masked_avx2::group(tile, inner.first().unwrap_or(&outer))
        {
            // SAFETY: `Level::current` has found AVX2, and the tile at the elements of the grids makes up, in packed
            // order, the loop that this method's contract makes movable.
            return grids(inner, outer, cursor, &|grid, Cursor { user, packed }| unsafe {
                masked_avx2::pack(tile, group, grid, Cursor { user, packed })
            });
        }
        // SAFETY: `level` is the processor's, and the leaf at the elements of the grids makes up the loop that this
        // method's contract makes movable.
        let kernel = |grid: &Grid, cursor| unsafe {
            match &self.leaf {
                Leaf::Run => moves::strided(level, self.leaf_size, grid, cursor),
                Leaf::Table(table) => table.grid(level, grid, cursor),
                Leaf::List(_) => grid.each(cursor, |cursor| self.partial(&[], cursor, 0, self.leaf_size)),
            }
        };
        if has_columns {
            in_columns(inner, outer, cursor, &kernel);
        } else {
            grids(inner, outer, cursor, &kernel);
        }
    }
}

/// Whether a long loop goes round a small nest of short ones, and a batch of its elements stays in the cache.
fn suits_columns(inner: &[Loop], outer: &Loop) -> bool {
    let is_short = |first: &Loop| first.count <= SHORT_LOOP && first.unit <= super::WINDOW / 4;
    inner.first().is_some_and(is_short)
        && inner.iter().map(|each| each.count).product::<usize>() <= COLUMN_RUNS
        && outer.count >= COLUMN_BATCH
        && outer.stride % moves::CONFLICT_FREE_STRIDE as isize != 0
}

/// As [`grids`], but a batch of the outer loop runs innermost.
fn in_columns<const PACK: bool>(
    inner: &[Loop],
    outer: Loop,
    cursor: Cursor<PACK>,
    kernel: &impl Fn(&Grid, Cursor<PACK>),
) {
    let mut loops = [outer; MAX_LOOPS + 1];
    loops[1..=inner.len()].copy_from_slice(inner);
    for first in (0..outer.count).step_by(COLUMN_BATCH) {
        loops[0].count = COLUMN_BATCH.min(outer.count - first);
        grids(
            &loops[..inner.len()],
            loops[inner.len()],
            cursor.skip(outer.displacement(first), first * outer.unit),
            kernel,
        );
    }
}

/// Calls `kernel` for the innermost two loops at each step of the others.
fn grids<const PACK: bool>(
    inner: &[Loop],
    outer: Loop,
    cursor: Cursor<PACK>,
    kernel: &impl Fn(&Grid, Cursor<PACK>),
) {
    match *inner {
        [] => kernel(&Grid { inner: outer, outer: Loop::ONCE }, cursor),
        [inner] => kernel(&Grid { inner, outer }, cursor),
        [ref inner @ .., next] => {
            for index in 0..outer.count {
                grids(inner, next, cursor.skip(outer.displacement(index), index * outer.unit), kernel);
            }
        }
    }
}

impl Table {
    /// # Safety
    /// The processor has `level`, and the table's runs are movable at each element of `grid`.
    unsafe fn grid<const PACK: bool>(&self, level: Level, grid: &Grid, cursor: Cursor<PACK>) {
        #[cfg(target_arch = "x86_64")]
        if level == Level::Avx512Vbmi && masked::shuffles(self, &grid.inner) {
            // SAFETY: this method's contract gives the processor `level`, which has byte permutes, and makes the grid
            // movable. `shuffles` has accepted the table.
            return unsafe { masked::shuffled(self, grid, cursor) };
        }
        #[cfg(target_arch = "x86_64")]
        if level == Level::Avx512Vbmi && !self.windows.is_empty() {
            // SAFETY: this method's contract gives the processor `level`, which has byte permutes, and the windows hold
            // the same bytes as the runs that it makes movable.
            return unsafe { masked::window_grid(&self.windows, grid, cursor) };
        }
        let Grid { inner, outer } = *grid;
        if self.displacements.len() > COLUMN_RUNS.min(inner.count) {
            // SAFETY: each call moves the whole table at one element of `grid`, which this method's contract makes
            // movable.
            return grid.each(cursor, |cursor| unsafe { self.partial(cursor, 0, inner.unit) });
        }
        for row in 0..outer.count {
            let cursor = cursor.skip(outer.displacement(row), row * outer.unit);
            for first in (0..inner.count).step_by(COLUMN_BATCH) {
                let count = COLUMN_BATCH.min(inner.count - first);
                let batch = Grid { inner: Loop { count, ..inner }, outer: Loop::ONCE };
                let mut cursor = cursor.skip(inner.displacement(first), first * inner.unit);
                for (displacement, len) in self.runs(0, inner.unit) {
                    // SAFETY: this moves one of the table's runs at the elements of `batch`, a part of the grid that
                    // this method's contract makes movable at `level`.
                    unsafe { moves::strided(level, len, &batch, cursor.skip(displacement, 0)) };
                    cursor = cursor.skip(0, len);
                }
            }
        }
    }

    /// # Safety
    /// Packed bytes `offset..offset + len` are not empty, lie within the table, and are movable.
    unsafe fn partial<const PACK: bool>(&self, mut cursor: Cursor<PACK>, offset: usize, len: usize) {
        let level = Level::current();
        // SAFETY: `level` is the processor's, and on each path the calls together move exactly the range that this
        // method's contract makes movable.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if level == Level::Avx512Vbmi && !self.windows.is_empty() {
                return masked::window_range(&self.windows, cursor, offset, len);
            }
            if let Lengths::Equal(unit) = self.lengths {
                // Cutting a loop of stride 1 gives run numbers in place of displacements.
                return Loop { count: 0, stride: 1, unit }.cut(offset, len, |index, done, piece| {
                    let (rest, cursor) = (&self.displacements[index as usize..], cursor.skip(0, done));
                    match piece {
                        Piece::Full(runs) => moves::listed(level, unit, &rest[..runs.count], cursor),
                        Piece::Partial { offset, len } => cursor.skip(rest[0] + offset as isize, 0).copy(len),
                    }
                });
            }
            for (displacement, len) in self.runs(offset, len) {
                cursor.skip(displacement, 0).copy(len);
                cursor = cursor.skip(0, len);
            }
        }
    }
}
