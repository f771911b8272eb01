//! An AVX2 kernel that packs several runs of 4-byte words with one masked load, one permute and one plain store.
//!
//! Nothing unpacks this way, since AVX2's masked stores are slower on many processors than a store for each run.
//! *Movable* is defined in `walk`.

use std::arch::x86_64::*;

use super::masked::Tile;
use super::moves::Cursor;
use super::{Grid, Loop};

const VECTOR: usize = 32;

/// With fewer runs in a vector, a plain move for each does as well.
const LEAST_RUNS: u32 = 3;

/// So many full steps always pack at least a vector's length.
const STEPS_IN_VECTOR: usize = VECTOR.div_ceil(4 * LEAST_RUNS as usize);

/// How many copies of `tile` along `row` share a vector. `None` if the kernel cannot move them, or would gain nothing.
#[inline]
pub(super) fn group(tile: Tile, row: &Loop) -> Option<usize> {
    let room = VECTOR.checked_sub(tile.span()).filter(|_| tile.moves_as_words(row))?;
    let group = if tile.fits(2, row.stride) { room / row.stride as usize + 1 } else { 1 };
    let words = tile.repeat(group, row.stride).words();
    let runs = (words & !(words << 1)).count_ones();
    (runs >= LEAST_RUNS && group <= row.count).then_some(group)
}

/// The form in which AVX2 takes a mask of words.
#[target_feature(enable = "avx2")]
#[inline]
fn lanes(words: u16) -> __m256i {
    _mm256_sllv_epi32(_mm256_set1_epi32(words.into()), _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24))
}

/// The permutation that moves the selected words to the front.
#[target_feature(enable = "avx2")]
#[inline]
fn compression(words: u16) -> __m256i {
    let selected = (0..8).rev().filter(|word| words >> word & 1 != 0);
    _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(selected.fold(0, |order, word| order << 8 | word)))
}

/// Packs `tile` at each element of `grid`, `group` to a step.
///
/// # Safety
/// The processor has AVX2, and `group` comes from [`group`] for the grid's rows. The tile is movable at each element of
/// `grid`, whose rows follow each other in the packed stream.
#[target_feature(enable = "avx2")]
pub(super) unsafe fn pack(tile: Tile, group: usize, grid: &Grid, mut row: Cursor<true>) {
    let Grid { inner, outer } = *grid;
    let words = |count| if count > 0 { tile.repeat(count, inner.stride).words() } else { 0 };
    let (steps, left) = (inner.count / group, inner.count % group);
    let (full, last, order) = (lanes(words(group)), lanes(words(left)), compression(words(group)));
    let (stride, unit) = (inner.displacement(group), group * inner.unit);
    let end = row.packed.addr() + outer.count * inner.count * inner.unit;
    // SAFETY: each load touches only the tiles under its mask, and each store only bytes before `end`. This function's
    // contract makes both movable.
    unsafe {
        let load = |from: *mut u8, mask| {
            _mm256_permutevar8x32_epi32(_mm256_maskload_epi32(from.cast(), mask), order)
        };
        // Later steps overwrite what a vector holds beyond its data.
        let store = |to: *mut u8, data| match end - to.addr() {
            VECTOR.. => _mm256_storeu_si256(to.cast(), data),
            room => _mm256_maskstore_epi32(to.cast(), lanes((1 << (room / 4)) - 1), data),
        };
        let far_from_end = steps.saturating_sub(STEPS_IN_VECTOR - 1);
        for _ in 0..outer.count {
            let mut cursor = row;
            for _ in 0..far_from_end {
                _mm256_storeu_si256(cursor.packed.cast(), load(cursor.user, full));
                cursor = cursor.skip(stride, unit);
            }
            for _ in far_from_end..steps {
                store(cursor.packed, load(cursor.user, full));
                cursor = cursor.skip(stride, unit);
            }
            if left > 0 {
                store(cursor.packed, load(cursor.user, last));
            }
            row = row.skip(outer.stride, outer.unit);
        }
    }
}
