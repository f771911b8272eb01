//! NEON kernels for runs of 1, 2, 4 or 8 bytes. Each run is one lane of a vector, so the packed stream takes one load
//! or store for every 16 bytes.
//!
//! NEON has no masks, and its loads that pick every second or third value would read the gaps. So user memory still
//! takes one access for each run. *Movable* is defined in `walk`.

use std::arch::aarch64::*;

use super::Grid;
use super::moves::Cursor;

const VECTOR: usize = 16;

/// Whether the kernels move `count` runs of `len` bytes, and these fill at least two vectors.
#[inline]
pub(super) fn suits(len: usize, count: usize) -> bool {
    matches!(len, 1 | 2 | 4 | 8) && len * count >= 2 * VECTOR
}

/// Moves the runs of `N` bytes that make up one vector of the packed stream. `run` gives each one's address.
///
/// # Safety
/// `N` is 1, 2, 4 or 8, and the runs are movable.
#[inline(always)]
unsafe fn vector<const PACK: bool, const N: usize>(packed: *mut u8, run: impl Fn(usize) -> *mut u8) {
    macro_rules! by_lanes {
        ($value:ty, $vector:ty, $splat:ident, $set:ident, $get:ident, $($lane:literal)*) => {{
            let (packed, run) = (packed.cast::<$vector>(), |lane| run(lane).cast::<$value>());
            if PACK {
                let mut vector = $splat(run(0).read_unaligned());
                $(vector = $set::<$lane>(run($lane).read_unaligned(), vector);)*
                packed.write_unaligned(vector);
            } else {
                let vector = packed.read_unaligned();
                run(0).write_unaligned($get::<0>(vector));
                $(run($lane).write_unaligned($get::<$lane>(vector));)*
            }
        }};
    }
    // SAFETY: each arm touches just the runs and their 16 packed bytes, which this function's contract makes movable.
    // Linux requires NEON.
    unsafe {
        match N {
            1 => {
                by_lanes!(u8, uint8x16_t, vdupq_n_u8, vsetq_lane_u8, vgetq_lane_u8, 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
            }
            2 => by_lanes!(u16, uint16x8_t, vdupq_n_u16, vsetq_lane_u16, vgetq_lane_u16, 1 2 3 4 5 6 7),
            4 => by_lanes!(u32, uint32x4_t, vdupq_n_u32, vsetq_lane_u32, vgetq_lane_u32, 1 2 3),
            _ => by_lanes!(u64, uint64x2_t, vdupq_n_u64, vsetq_lane_u64, vgetq_lane_u64, 1),
        }
    }
}

/// Moves `count` runs of `N` bytes that follow each other in the packed stream.
///
/// # Safety
/// `N` is 1, 2, 4 or 8. `displacement` gives a movable run for each index below `count`.
#[inline(always)]
unsafe fn row<const PACK: bool, const N: usize>(
    count: usize,
    displacement: impl Fn(usize) -> isize,
    cursor: Cursor<PACK>,
) {
    let run = |index: usize| cursor.skip(displacement(index), index * N);
    let (lanes, mut first) = (VECTOR / N, 0);
    // SAFETY: the loops visit each index below `count` once, and this function's contract makes those runs movable.
    unsafe {
        while first + 2 * lanes <= count {
            for first in [first, first + lanes] {
                vector::<PACK, N>(run(first).packed, |lane| run(first + lane).user);
            }
            first += 2 * lanes;
        }
        (first..count).for_each(|index| run(index).copy(N));
    }
}

/// As [`row`], for runs of `len` bytes.
///
/// # Safety
/// As for [`row`].
#[inline(always)]
unsafe fn row_by_length<const PACK: bool>(
    len: usize,
    count: usize,
    displacement: impl Fn(usize) -> isize,
    cursor: Cursor<PACK>,
) {
    // SAFETY: the contract is the same, and makes `len` one of these.
    unsafe {
        match len {
            1 => row::<PACK, 1>(count, displacement, cursor),
            2 => row::<PACK, 2>(count, displacement, cursor),
            4 => row::<PACK, 4>(count, displacement, cursor),
            _ => row::<PACK, 8>(count, displacement, cursor),
        }
    }
}

/// # Safety
/// [`suits`] accepts `len`, which is the unit of the grid's rows. So many bytes are movable at each element of `grid`.
#[inline(never)]
pub(super) unsafe fn strided<const PACK: bool>(len: usize, grid: &Grid, mut cursor: Cursor<PACK>) {
    let Grid { inner, outer } = *grid;
    for _ in 0..outer.count {
        // SAFETY: this is one row of the grid that this function's contract makes movable.
        unsafe { row_by_length(len, inner.count, |index| inner.displacement(index), cursor) };
        cursor = cursor.skip(outer.stride, outer.unit);
    }
}

/// # Safety
/// [`suits`] accepts `len`, and so many bytes are movable at each of `displacements`.
#[inline(never)]
pub(super) unsafe fn listed<const PACK: bool>(len: usize, displacements: &[isize], cursor: Cursor<PACK>) {
    // SAFETY: `row` asks only for indices below the count, and this function's contract makes their runs movable.
    unsafe { row_by_length(len, displacements.len(), |index| *displacements.get_unchecked(index), cursor) }
}
