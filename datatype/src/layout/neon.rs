//! NEON kernels that pack runs of 1, 2, 4 or 8 bytes. Each run is loaded into one lane of a vector, so 16 bytes take
//! one store.
//!
//! NEON has no masks, and its loads that pick every second or third value would read the gaps. Nothing unpacks this
//! way, since each run would still take a store of its own. *Movable* is defined in `walk`.

use std::arch::aarch64::*;

use super::moves::Cursor;
use super::{Grid, Loop};

const VECTOR: usize = 16;

/// The packed bytes of one step of a loop.
const STEP: usize = 4 * VECTOR;

/// Whether the kernels pack runs of `len` bytes, and `count` of them fill a step.
#[inline]
pub(super) fn suits(len: usize, count: usize) -> bool {
    matches!(len, 1 | 2 | 4 | 8) && len * count >= STEP
}

/// A vector of the next runs of `N` bytes. Each call of `next` gives the address of one.
///
/// # Safety
/// `N` is 1, 2, 4 or 8, and the runs are readable.
#[inline(always)]
unsafe fn gather<const N: usize>(mut next: impl FnMut() -> *const u8) -> uint8x16_t {
    macro_rules! by_lanes {
        ($value:ty, $splat:ident, $set:ident, $($lane:literal)*) => {{
            let mut vector = $splat(next().cast::<$value>().read_unaligned());
            $(vector = $set::<$lane>(next().cast::<$value>().read_unaligned(), vector);)*
            vector
        }};
    }
    // SAFETY: each arm reads just the runs, which this function's contract makes readable. Linux requires NEON.
    unsafe {
        match N {
            1 => by_lanes!(u8, vdupq_n_u8, vsetq_lane_u8, 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15),
            2 => vreinterpretq_u8_u16(by_lanes!(u16, vdupq_n_u16, vsetq_lane_u16, 1 2 3 4 5 6 7)),
            4 => vreinterpretq_u8_u32(by_lanes!(u32, vdupq_n_u32, vsetq_lane_u32, 1 2 3)),
            _ => vreinterpretq_u8_u64(by_lanes!(u64, vdupq_n_u64, vsetq_lane_u64, 1)),
        }
    }
}

/// Packs `count` runs of `N` bytes. Each call of `next` gives the address of one, and there are `count` calls.
///
/// # Safety
/// `N` is 1, 2, 4 or 8, and the runs are movable to `packed`.
#[inline(always)]
unsafe fn row<const N: usize>(count: usize, mut next: impl FnMut() -> *const u8, mut packed: *mut u8) {
    // SAFETY: the loops together move `count` runs, which this function's contract makes movable.
    unsafe {
        for _ in 0..count / (STEP / N) {
            // All are read before any is written, which lets the compiler store them in pairs.
            let step = [
                gather::<N>(&mut next),
                gather::<N>(&mut next),
                gather::<N>(&mut next),
                gather::<N>(&mut next),
            ];
            packed.cast::<[uint8x16_t; STEP / VECTOR]>().write_unaligned(step);
            packed = packed.add(STEP);
        }
        for index in 0..count % (STEP / N) {
            packed.add(index * N).copy_from_nonoverlapping(next(), N);
        }
    }
}

/// As [`row`], for runs of `len` bytes.
///
/// # Safety
/// As for [`row`].
#[inline(always)]
unsafe fn row_by_length(len: usize, count: usize, next: impl FnMut() -> *const u8, packed: *mut u8) {
    // SAFETY: the contract is the same, and makes `len` one of these.
    unsafe {
        match len {
            1 => row::<1>(count, next, packed),
            2 => row::<2>(count, next, packed),
            4 => row::<4>(count, next, packed),
            _ => row::<8>(count, next, packed),
        }
    }
}

/// Packs a run of `len` bytes at each element of `grid`.
///
/// # Safety
/// [`suits`] accepts `len`, which is the unit of the grid's rows. So many bytes are movable at each element of `grid`.
#[inline(never)]
pub(super) unsafe fn pack_strided(len: usize, grid: &Grid, mut cursor: Cursor<true>) {
    let Grid { inner: Loop { count, stride, .. }, outer } = *grid;
    for _ in 0..outer.count {
        let mut run = cursor.user.cast_const();
        let next = || {
            let later = run.wrapping_offset(stride);
            std::mem::replace(&mut run, later)
        };
        // SAFETY: this is one row of the grid that this function's contract makes movable.
        unsafe { row_by_length(len, count, next, cursor.packed) };
        cursor = cursor.skip(outer.stride, outer.unit);
    }
}

/// Packs a run of `len` bytes at each of `displacements`.
///
/// # Safety
/// [`suits`] accepts `len`, and so many bytes are movable at each of `displacements`.
#[inline(never)]
pub(super) unsafe fn pack_listed(len: usize, displacements: &[isize], cursor: Cursor<true>) {
    let mut rest = displacements.iter();
    // SAFETY: `row` calls `next` once for each displacement, and this function's contract makes their runs movable.
    unsafe {
        let next = || cursor.user.wrapping_offset(*rest.next().unwrap_unchecked()).cast_const();
        row_by_length(len, displacements.len(), next, cursor.packed)
    }
}
