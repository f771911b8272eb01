//! AVX-512 kernels that move several runs with one masked load, one permute and one masked store.
//!
//! Masked-off bytes are neither read nor written and cannot fault. Bytes are only ever compressed and
//! expanded between registers: the memory forms, like gathers and scatters, are very slow on some processors.
//! A tile of whole 4-byte words needs only the AVX-512 level, and all else the level with byte permutes. `walk` sees to
//! that, and defines *movable*.

use std::arch::x86_64::*;

use super::moves::Cursor;
use super::{Grid, Layout, Leaf, Loop, Table, WINDOW, Window, low_bits};
use crate::level::{avx512, avx512_vbmi, prefetch};

/// Rows of at least this many vectors start with a short step that aligns the others.
const ALIGN_FROM: usize = 8;

/// How many windows ahead a long table is prefetched.
const PREFETCH_WINDOWS: usize = 24;

/// Rows of at least this many elements repay working out a permutation byte by byte.
const SHUFFLE_FROM: usize = 32;

/// In a mask of bytes, the first of each 4-byte word.
const FIRST_OF_WORD: u64 = u64::MAX / 0xf;

/// Whether [`shuffled`] suits a row of these elements: each fits in a window, but is not packed in order.
pub(super) fn shuffles(table: &Table, row: &Loop) -> bool {
    table.windows.len() != 1
        && table.footprint.len() <= WINDOW
        && row.unit <= WINDOW
        && row.count >= SHUFFLE_FROM
}

/// Data that fits in one window, in packed order: bit `i` is set if byte `i` is data. Bit 0 is set.
#[derive(Clone, Copy)]
pub(super) struct Tile(u64);

impl Tile {
    /// The leaf with as many of the `inner` loops as fit in a window, and the loops that are left.
    /// `None` if plain moves would do as well.
    #[inline]
    pub fn of<'a>(layout: &Layout, inner: &'a [Loop], outer: &Loop) -> Option<(Tile, &'a [Loop])> {
        let mut tile = match &layout.leaf {
            Leaf::Run if layout.leaf_size < WINDOW / 2 => Tile(low_bits(layout.leaf_size)),
            Leaf::Table(table) if table.windows.len() == 1 => Tile(table.windows[0].mask),
            _ => return None,
        };
        let mut rest = inner;
        while let [next, others @ ..] = rest
            && tile.fits(next.count, next.stride)
        {
            (tile, rest) = (tile.repeat(next.count, next.stride), others);
        }
        let one_run = tile.0 & tile.0.wrapping_add(1) == 0;
        let worthwhile = if layout.leaf_size.is_power_of_two() { 3 } else { 2 };
        (!one_run || tile.fits(worthwhile, rest.first().unwrap_or(outer).stride)).then_some((tile, rest))
    }

    /// Whether any number of its copies along `row` that share a window are whole 4-byte words.
    #[inline]
    pub fn moves_as_words(self, row: &Loop) -> bool {
        (self.0 & FIRST_OF_WORD) * 0xf == self.0 && (row.stride % 4 == 0 || !self.fits(2, row.stride))
    }

    /// A bit for each 4-byte word whose first byte is data.
    #[inline]
    pub fn words(self) -> u16 {
        (0..16).fold(0, |words, word| words | ((self.0 >> (4 * word) & 1) as u16) << word)
    }

    #[inline(always)]
    pub fn span(self) -> usize {
        WINDOW - self.0.leading_zeros() as usize
    }

    /// Whether `count` copies, `stride` apart, ascend and share a window.
    #[inline(always)]
    pub fn fits(self, count: usize, stride: isize) -> bool {
        (self.span()..WINDOW).contains(&(stride as usize))
            && count <= WINDOW
            && (count - 1) * stride as usize + self.span() <= WINDOW
    }

    /// `count` copies, which must fit.
    #[inline(always)]
    pub fn repeat(self, count: usize, stride: isize) -> Tile {
        let span = (count - 1) * stride as usize + self.span();
        let (mut mask, mut covered) = (self.0, 1);
        while covered < count {
            mask |= mask << (covered * stride as usize);
            covered *= 2;
        }
        Tile(mask & low_bits(span))
    }
}

/// The masks of one step: which bytes move in user memory, and in the packed stream.
#[derive(Clone, Copy)]
struct Masks {
    user: u64,
    packed: u64,
}

avx512! {
    #[inline]
    fn masks(user: u64) -> Masks {
        Masks { user, packed: _pext_u64(user, user) }
    }

    // A narrow access crosses cache lines half as often, masked-off bytes included.
    /// # Safety
    /// The processor has the AVX-512 level. The bytes that `mask` selects at `source` are readable, and lie in the
    /// first 32 unless `WIDE`.
    #[inline]
    unsafe fn load<const WIDE: bool>(source: *const u8, mask: u64) -> __m512i {
        // SAFETY: a masked load touches only the bytes in `mask`, which this function's contract makes readable.
        unsafe {
            if WIDE {
                _mm512_maskz_loadu_epi8(mask, source.cast())
            } else {
                _mm512_zextsi256_si512(_mm256_maskz_loadu_epi8(mask as u32, source.cast()))
            }
        }
    }

    /// # Safety
    /// The processor has the AVX-512 level. The bytes that `mask` selects at `target` are writable, and lie in the
    /// first 32 unless `WIDE`.
    #[inline]
    unsafe fn store<const WIDE: bool>(target: *mut u8, mask: u64, bytes: __m512i) {
        // SAFETY: a masked store touches only the bytes in `mask`, which this function's contract makes writable.
        unsafe {
            if WIDE {
                _mm512_mask_storeu_epi8(target.cast(), mask, bytes);
            } else {
                _mm256_mask_storeu_epi8(target.cast(), mask as u32, _mm512_castsi512_si256(bytes));
            }
        }
    }

    /// # Safety
    /// The processor has the AVX-512 level. The bytes that `masks` select at `cursor` are movable. `USER` and `PACKED`
    /// are set if that side's mask goes past 32 bytes.
    #[inline]
    unsafe fn step<const PACK: bool, const USER: bool, const PACKED: bool>(
        cursor: Cursor<PACK>,
        masks: Masks,
        permute: impl Fn(__m512i) -> __m512i,
    ) {
        // SAFETY: each side is accessed under its own mask and width, for which this function's contract makes the
        // source readable and the target writable.
        unsafe {
            if PACK {
                store::<PACKED>(cursor.packed, masks.packed, permute(load::<USER>(cursor.user, masks.user)));
            } else {
                store::<USER>(cursor.user, masks.user, permute(load::<PACKED>(cursor.packed, masks.packed)));
            }
        }
    }

    /// Moves `tile` at each element of `grid`, as many to a step as share a window.
    ///
    /// # Safety
    /// The processor has the AVX-512 level, and byte permutes unless the tile moves as words along the grid's rows.
    /// The tile is movable at each element of `grid`.
    pub(super) unsafe fn tiles<const PACK: bool>(tile: Tile, grid: &Grid, mut cursor: Cursor<PACK>) {
        let mut grid = *grid;
        let Loop { count, stride, unit } = grid.inner;
        let mut group = 1;
        if count > 1 && tile.fits(2, stride) {
            group = count.min(((WINDOW - tile.span()) as u32 / stride as u32) as usize + 1);
            let misaligned = cursor.user.addr().wrapping_neg() % WINDOW;
            let whole_lines = group * stride as usize == WINDOW && grid.outer.count == 1;
            if whole_lines && misaligned > 0 && count >= ALIGN_FROM * group {
                let head = misaligned.div_ceil(stride as usize);
                let start = Grid { inner: Loop { count: head, ..grid.inner }, ..grid };
                // SAFETY: `head` is at most `group`, so its copies fit one window, and is below `count`, so they are
                // elements of the grid that this function's contract makes movable.
                unsafe { by_permute::<PACK, true, true>(tile, head, &start, cursor) };
                cursor = cursor.skip(grid.inner.displacement(head), head * unit);
                grid.inner.count -= head;
            }
        }
        // SAFETY: `grid` is the movable rest of the original one, `group` was chosen to fit a window, and each arm
        // picks a narrow access only if that side's mask has at most 32 bytes.
        unsafe {
            match (tile.repeat(group, stride).span() > WINDOW / 2, group * unit > WINDOW / 2) {
                (false, _) => by_permute::<PACK, false, false>(tile, group, &grid, cursor),
                (true, false) => by_permute::<PACK, true, false>(tile, group, &grid, cursor),
                (true, true) => by_permute::<PACK, true, true>(tile, group, &grid, cursor),
            }
        }
    }

    /// Runs [`rows`] with a permute of words if that will do, and else of bytes.
    ///
    /// # Safety
    /// As for `rows`, and the processor has byte permutes unless the tile moves as words along the grid's rows.
    #[inline]
    unsafe fn by_permute<const PACK: bool, const USER: bool, const PACKED: bool>(
        tile: Tile,
        group: usize,
        grid: &Grid,
        cursor: Cursor<PACK>,
    ) {
        if !tile.moves_as_words(&grid.inner) {
            // SAFETY: this function's contract includes that of `rows`, and gives the processor byte permutes here.
            return unsafe { rows_of_bytes::<PACK, USER, PACKED>(tile, group, grid, cursor) };
        }
        let words = _pext_u64(tile.repeat(group, grid.inner.stride).0, FIRST_OF_WORD) as u16;
        let identity = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
        let order = if PACK { _mm512_maskz_compress_epi32(words, identity) } else { _mm512_maskz_expand_epi32(words, identity) };
        // SAFETY: this function's contract includes that of `rows`.
        unsafe { rows::<PACK, USER, PACKED>(tile, group, grid, cursor, |words| _mm512_permutexvar_epi32(order, words)) }
    }
}

/// `permute` closes the gaps of `group` tiles if `PACK`, and else opens them.
///
/// # Safety
/// The processor has the AVX-512 level. The tile is movable at each element of `grid`, and `group` copies of it fit
/// a window. `USER` and `PACKED` are set if a group goes past 32 bytes on that side.
#[inline(always)]
unsafe fn rows<const PACK: bool, const USER: bool, const PACKED: bool>(
    tile: Tile,
    group: usize,
    grid: &Grid,
    mut row: Cursor<PACK>,
    permute: impl Fn(__m512i) -> __m512i + Copy,
) {
    let Grid { inner, outer } = *grid;
    let (steps, left) =
        if group == 1 { (inner.count, 0) } else { (inner.count / group, inner.count % group) };
    let (stride, unit) = (inner.displacement(group), group * inner.unit);
    let ahead = grid.lookahead(steps, WINDOW, stride);
    // SAFETY: the full steps and the last one select exactly the tile at each element of `grid`, which this function's
    // contract makes movable at the AVX-512 level.
    unsafe {
        let full = masks(tile.repeat(group, inner.stride).0);
        let last = masks(if left > 0 { tile.repeat(left, inner.stride).0 } else { 0 });
        for _ in 0..outer.count {
            let mut cursor = row;
            for _ in 0..steps {
                if let Some(ahead) = ahead {
                    prefetch(cursor.user.wrapping_offset(ahead));
                }
                step::<PACK, USER, PACKED>(cursor, full, permute);
                cursor = cursor.skip(stride, unit);
            }
            if left > 0 {
                step::<PACK, USER, PACKED>(cursor, last, permute);
            }
            row = row.skip(outer.stride, outer.unit);
        }
    }
}

avx512_vbmi! {
    /// Closes the gaps of `mask` if `PACK`, and else opens them.
    #[inline]
    fn rearrange<const PACK: bool>(mask: u64, bytes: __m512i) -> __m512i {
        if PACK { _mm512_maskz_compress_epi8(mask, bytes) } else { _mm512_maskz_expand_epi8(mask, bytes) }
    }

    /// # Safety
    /// As for [`rows`], and the processor has byte permutes.
    unsafe fn rows_of_bytes<const PACK: bool, const USER: bool, const PACKED: bool>(
        tile: Tile,
        group: usize,
        grid: &Grid,
        cursor: Cursor<PACK>,
    ) {
        let identity: [u8; WINDOW] = std::array::from_fn(|index| index as u8);
        // SAFETY: `identity` is one vector long, and this function's contract includes that of `rows`.
        unsafe {
            let mask = tile.repeat(group, grid.inner.stride).0;
            let order = rearrange::<PACK>(mask, _mm512_loadu_si512(identity.as_ptr().cast()));
            rows::<PACK, USER, PACKED>(tile, group, grid, cursor, |bytes| _mm512_permutexvar_epi8(order, bytes));
        }
    }

    /// Moves the table's runs at each element of `grid`, for which [`shuffles`] holds.
    ///
    /// # Safety
    /// The processor has byte permutes. The table's runs are movable at each element of `grid`.
    pub(super) unsafe fn shuffled<const PACK: bool>(table: &Table, grid: &Grid, cursor: Cursor<PACK>) {
        let (Loop { count, stride, unit }, span) = (grid.inner, table.footprint.len());
        let in_user = if stride >= span as isize { (WINDOW - span) / stride as usize + 1 } else { 1 };
        let group = in_user.min(WINDOW / unit).min(count);
        let (mut order, mut user, mut packed, mut left_over) = ([0_u8; WINDOW], 0_u64, 0, 0);
        for element in 0..group {
            if element == count % group {
                left_over = user;
            }
            for (displacement, len) in table.runs(0, unit) {
                let start = (grid.inner.displacement(element) + displacement - table.footprint.start) as usize;
                for at in start..start + len {
                    if PACK { order[packed] = at as u8 } else { order[at] = packed as u8 }
                    (user, packed) = (user | 1 << at, packed + 1);
                }
            }
        }
        let full = Masks { user, packed: low_bits(packed) };
        let last = Masks { user: left_over, packed: (1 << (count % group * unit)) - 1 };
        let (stride, unit) = (grid.inner.displacement(group), group * unit);
        let ahead = grid.lookahead(count / group, WINDOW, stride);
        // SAFETY: `order` is one vector long. The full steps and the last one select exactly the table's runs at each
        // element of `grid`, which this function's contract makes movable.
        unsafe {
            let order = _mm512_loadu_si512(order.as_ptr().cast());
            let permute = |bytes| _mm512_permutexvar_epi8(order, bytes);
            for row in 0..grid.outer.count {
                let mut cursor = cursor.skip(grid.outer.displacement(row) + table.footprint.start, row * grid.outer.unit);
                for _ in 0..count / group {
                    if let Some(ahead) = ahead {
                        prefetch(cursor.user.wrapping_offset(ahead));
                    }
                    step::<PACK, true, true>(cursor, full, permute);
                    cursor = cursor.skip(stride, unit);
                }
                if left_over != 0 {
                    step::<PACK, true, true>(cursor, last, permute);
                }
            }
        }
    }

    /// # Safety
    /// The processor has byte permutes. The user bytes that `mask` selects at `cursor`, and as many packed ones,
    /// are movable.
    #[inline]
    unsafe fn window<const PACK: bool>(mask: u64, cursor: Cursor<PACK>) {
        let Masks { user, packed } = masks(mask);
        // SAFETY: `user` is the given mask and `packed` has as many low bits, which are the bytes that this function's
        // contract makes movable.
        unsafe {
            if PACK {
                store::<true>(cursor.packed, packed, rearrange::<PACK>(user, load::<true>(cursor.user, user)));
            } else {
                store::<true>(cursor.user, user, rearrange::<PACK>(user, load::<true>(cursor.packed, packed)));
            }
        }
    }

    /// Moves whole windows. `cursor` is where displacement 0 and packed byte 0 would be.
    ///
    /// # Safety
    /// The processor has byte permutes. The bytes of every window are movable.
    #[inline]
    unsafe fn windows<const PACK: bool>(all: &[Window], cursor: Cursor<PACK>) {
        for (index, next) in all.iter().enumerate() {
            if let Some(later) = all.get(index + PREFETCH_WINDOWS) {
                prefetch(cursor.user.wrapping_offset(later.displacement));
            }
            // SAFETY: `next` is one of the windows that this function's contract makes movable, and `skip` goes to its
            // place on both sides.
            unsafe { window(next.mask, cursor.skip(next.displacement, next.start)) };
        }
    }

    /// Moves all the windows at each element of `grid`.
    ///
    /// # Safety
    /// The processor has byte permutes. The bytes of every window are movable at each element of `grid`.
    pub(super) unsafe fn window_grid<const PACK: bool>(all: &[Window], grid: &Grid, cursor: Cursor<PACK>) {
        // SAFETY: `each` visits just the elements of `grid`, at which this function's contract makes every window
        // movable.
        grid.each(cursor, |cursor| unsafe { windows(all, cursor) });
    }

    /// Moves packed bytes `offset..offset + len` of the windows. `len` is not 0.
    ///
    /// # Safety
    /// The processor has byte permutes. The range lies within the windows, and is movable.
    pub(super) unsafe fn window_range<const PACK: bool>(all: &[Window], cursor: Cursor<PACK>, offset: usize, len: usize) {
        let end = offset + len;
        let first = all.partition_point(|window| window.start <= offset) - 1;
        let last = all.partition_point(|window| window.start < end) - 1;
        let origin = Cursor::<PACK> { packed: cursor.packed.wrapping_sub(offset), ..cursor };
        let clipped = |edge: &Window| {
            let from = offset.max(edge.start);
            let wanted = low_bits(WINDOW.min(end - from)) << (from - edge.start);
            // SAFETY: the mask keeps only this window's bytes inside `offset..end`, which this function's contract
            // makes movable.
            unsafe { window(_pdep_u64(wanted, edge.mask), origin.skip(edge.displacement, from)) };
        };
        clipped(&all[first]);
        if first < last {
            // SAFETY: the windows between `first` and `last` lie wholly inside `offset..end`, which this function's
            // contract makes movable.
            unsafe { windows(&all[first + 1..last], origin) };
            clipped(&all[last]);
        }
    }
}
