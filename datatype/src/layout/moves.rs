//! Kernels for runs of one length, built from moves whose size is fixed at compile time.
//!
//! A length between two powers of two takes two moves that overlap inside the run, so no byte outside
//! it is read or written. *Movable* is defined in `walk`.

use std::ptr::copy_nonoverlapping;

#[cfg(target_arch = "aarch64")]
use super::neon;
use super::{Grid, Loop, WINDOW};
use crate::level::{Level, prefetch_far};

/// How many cache lines ahead user memory is prefetched. More hides more latency, and wastes more at the end.
const PREFETCH_LINES: usize = 32;

/// The same, in rows, for grids whose rows are too short to prefetch along.
const PREFETCH_ROWS: usize = 4;

/// Processors follow a constant stride up to this long by themselves, and hints then only slow the loop.
const FOLLOWED_STRIDE: usize = 2048;

/// From this length up a run goes to `memcpy`, whose call then costs less than its tuning gains.
const LIBRARY_COPY: usize = 8192;

/// A first-level cache has a set for each line of this many bytes, on every current x86 processor.
const WAY: usize = 4096;

/// The least that a first-level cache holds.
const L1_BYTES: usize = 8 * WAY;

/// Runs whose stride is a multiple of this, and no more, map to enough cache sets for a full queue of stores.
pub(super) const CONFLICT_FREE_STRIDE: usize = 256;

/// An address in user memory and the matching one in the packed stream. `PACK` is the direction.
#[derive(Clone, Copy)]
pub(super) struct Cursor<const PACK: bool> {
    pub user: *mut u8,
    pub packed: *mut u8,
}

impl<const PACK: bool> Cursor<PACK> {
    #[inline(always)]
    pub fn skip(self, user: isize, packed: usize) -> Self {
        Cursor { user: self.user.wrapping_offset(user), packed: self.packed.wrapping_add(packed) }
    }

    #[inline(always)]
    fn source_and_target(self) -> (*mut u8, *mut u8) {
        if PACK { (self.user, self.packed) } else { (self.packed, self.user) }
    }

    /// # Safety
    /// `len` bytes at the cursor are movable.
    #[inline(always)]
    pub unsafe fn copy(self, len: usize) {
        let (source, target) = self.source_and_target();
        // SAFETY: this method's contract makes `len` bytes readable at the source, writable at the target, and
        // disjoint.
        unsafe { copy_nonoverlapping(source, target, len) }
    }

    /// Moves a run of `len` bytes: exactly `N`, or if `LONGER`, over `N` and (below [`WINDOW`]) up to twice `N`.
    /// It prefetches the run that lies `ahead` bytes further on in user memory.
    ///
    /// # Safety
    /// `len` is within those bounds, and `len` bytes at the cursor are movable.
    #[inline(always)]
    unsafe fn fixed<const N: usize, const LONGER: bool>(self, len: usize, ahead: Option<isize>) {
        let fetch = |at: usize| {
            if let Some(ahead) = ahead {
                prefetch_far(self.user.wrapping_offset(ahead).wrapping_add(at));
            }
        };
        // SAFETY: `len` is at least `N`, so each move of `N` bytes, at 0, at `at` or at `len - N`, lies inside the run
        // that this method's contract makes movable.
        unsafe {
            fetch(0);
            self.copy(N);
            if LONGER && N == WINDOW && len > 2 * N {
                // The stores in the middle are aligned.
                let mut at = N - self.source_and_target().1.addr() % N;
                while at + N < len {
                    fetch(at);
                    self.skip(at as isize, at).copy(N);
                    at += N;
                }
            }
            if LONGER {
                if N == WINDOW {
                    fetch(len - 1);
                }
                self.skip((len - N) as isize, len - N).copy(N);
            }
        }
    }
}

/// How many steps of `len` bytes ahead to prefetch.
#[inline(always)]
fn steps_ahead(len: usize) -> usize {
    if len <= WINDOW { PREFETCH_LINES } else { (PREFETCH_LINES * WINDOW).div_ceil(len) }
}

impl Grid {
    /// Visits every element, in packed order.
    #[inline(always)]
    pub(super) fn each<const PACK: bool>(&self, mut row: Cursor<PACK>, mut visit: impl FnMut(Cursor<PACK>)) {
        let Grid { inner, outer } = *self;
        for _ in 0..outer.count {
            let mut cursor = row;
            for _ in 0..inner.count {
                visit(cursor);
                cursor = cursor.skip(inner.stride, inner.unit);
            }
            row = row.skip(outer.stride, outer.unit);
        }
    }

    /// Moves `N` bytes at each element of rows that pack with no gaps, several to a step.
    ///
    /// # Safety
    /// The rows' unit is `N`, and so many bytes are movable at each element.
    #[inline(always)]
    unsafe fn words<const PACK: bool, const N: usize>(&self, mut row: Cursor<PACK>) {
        const STEP: usize = 8;
        let Grid { inner: Loop { count, stride, .. }, outer } = *self;
        for _ in 0..outer.count {
            let (mut cursor, mut left) = (row, count);
            // SAFETY: the loops visit each element of the row once, and this method's contract makes those movable.
            unsafe {
                while left >= STEP {
                    let mut nth = 0;
                    while nth < STEP {
                        cursor.skip(stride.wrapping_mul(nth as isize), nth * N).copy(N);
                        nth += 1;
                    }
                    cursor = cursor.skip(stride.wrapping_mul(STEP as isize), STEP * N);
                    left -= STEP;
                }
                while left > 0 {
                    cursor.copy(N);
                    (cursor, left) = (cursor.skip(stride, N), left - 1);
                }
            }
            row = row.skip(outer.stride, outer.unit);
        }
    }

    /// The distance in user memory to an element that is worth prefetching, when a row takes `steps` that each
    /// move `len` bytes and lie `stride` apart.
    #[inline(always)]
    pub(super) fn lookahead(&self, steps: usize, len: usize, stride: isize) -> Option<isize> {
        let is_followed = |stride: isize| stride.unsigned_abs() <= FOLLOWED_STRIDE;
        match steps_ahead(len) {
            // A long run is a stream of its own.
            _ if len > 2 * WINDOW => None,
            ahead if steps >= 2 * ahead => {
                (!is_followed(stride)).then(|| stride.wrapping_mul(ahead as isize))
            }
            _ => (!is_followed(self.outer.stride)).then(|| self.outer.displacement(PREFETCH_ROWS)),
        }
    }
}

impl Loop {
    /// How many idle stores should follow each short run that is unpacked.
    ///
    /// A stride with a large power of two in it reaches few sets of the cache. An x86 processor fetches a line for
    /// every store in its queue, and those lines then evict each other before they are written, which makes the
    /// loop up to four times slower. Idle stores take up the queue's spare places.
    #[inline(always)]
    fn idle_stores(&self) -> usize {
        let alignment = 1 << (self.stride as usize | WAY).trailing_zeros();
        if cfg!(target_arch = "x86_64") && self.count.saturating_mul(alignment) > L1_BYTES {
            (alignment / CONFLICT_FREE_STRIDE).saturating_sub(1)
        } else {
            0
        }
    }
}

/// Where the runs lie that one kernel call moves.
trait Runs: Copy {
    /// # Safety
    /// `len` bytes are movable at each run, and `len` suits `N` and `LONGER` as [`Cursor::fixed`] requires.
    unsafe fn run<const PACK: bool, const N: usize, const LONGER: bool>(
        self,
        len: usize,
        cursor: Cursor<PACK>,
    );
    fn visit<const PACK: bool>(self, len: usize, cursor: Cursor<PACK>, visit: impl FnMut(Cursor<PACK>));
}

impl Runs for &Grid {
    #[inline(always)]
    unsafe fn run<const PACK: bool, const N: usize, const LONGER: bool>(
        self,
        len: usize,
        cursor: Cursor<PACK>,
    ) {
        // SAFETY: `each` visits just the grid's runs, for which `Runs::run` requires what `fixed` does. The volatile
        // stores go to the local `idle`.
        unsafe {
            let ahead = self.lookahead(self.inner.count, len, self.inner.stride);
            let idle_stores = if !PACK && N < WINDOW { self.inner.idle_stores() } else { 0 };
            let mut idle = 0_usize;
            match (ahead, idle_stores) {
                (None, 0) if !LONGER && N <= 8 && self.inner.unit == N => self.words::<PACK, N>(cursor),
                (None, 0) => self.each(
                    cursor,
                    #[inline(always)]
                    |cursor| cursor.fixed::<N, LONGER>(len, None),
                ),
                (Some(ahead), 0) => self.each(
                    cursor,
                    #[inline(always)]
                    |cursor| cursor.fixed::<N, LONGER>(len, Some(ahead)),
                ),
                _ => self.each(
                    cursor,
                    #[inline(always)]
                    |cursor| {
                        cursor.fixed::<N, LONGER>(len, ahead);
                        (0..idle_stores).for_each(|_| (&raw mut idle).write_volatile(0));
                    },
                ),
            }
        }
    }

    #[inline(always)]
    fn visit<const PACK: bool>(self, _: usize, cursor: Cursor<PACK>, visit: impl FnMut(Cursor<PACK>)) {
        self.each(cursor, visit);
    }
}

/// Whether a list seems to climb through neighbouring lines, as the processor's own prefetcher expects.
#[inline(always)]
fn is_dense(displacements: &[isize]) -> bool {
    let step = |pair: &[isize]| pair[1].wrapping_sub(pair[0]) as usize;
    displacements.windows(2).take(8).all(|pair| step(pair) <= 2 * WINDOW)
}

impl Runs for &[isize] {
    #[inline(always)]
    unsafe fn run<const PACK: bool, const N: usize, const LONGER: bool>(
        self,
        len: usize,
        mut cursor: Cursor<PACK>,
    ) {
        // Neighbours in a list often share a line, so this looks twice as far.
        let later = self.get(2 * steps_ahead(len)..).filter(|_| !is_dense(self)).unwrap_or_default();
        // SAFETY: the two loops together visit each listed run once, and for those `Runs::run` requires what `fixed`
        // does.
        unsafe {
            for (&displacement, &later) in self.iter().zip(later) {
                cursor.skip(displacement, 0).fixed::<N, LONGER>(len, Some(later.wrapping_sub(displacement)));
                cursor = cursor.skip(0, len);
            }
            self[later.len()..].visit(
                len,
                cursor,
                #[inline(always)]
                |cursor| cursor.fixed::<N, LONGER>(len, None),
            );
        }
    }

    #[inline(always)]
    fn visit<const PACK: bool>(self, len: usize, cursor: Cursor<PACK>, mut visit: impl FnMut(Cursor<PACK>)) {
        for (index, &displacement) in self.iter().enumerate() {
            visit(cursor.skip(displacement, index * len));
        }
    }
}

/// # Safety
/// `len` bytes are movable at each of `runs`.
#[inline(always)]
unsafe fn by_length<const PACK: bool>(len: usize, runs: impl Runs, cursor: Cursor<PACK>) {
    // SAFETY: each arm picks the `N` and `LONGER` whose bounds its lengths meet, and this function's contract makes
    // every run movable.
    unsafe {
        match len {
            1 => runs.run::<PACK, 1, false>(1, cursor),
            2 => runs.run::<PACK, 2, false>(2, cursor),
            3 => runs.run::<PACK, 2, true>(3, cursor),
            4 => runs.run::<PACK, 4, false>(4, cursor),
            5..8 => runs.run::<PACK, 4, true>(len, cursor),
            8 => runs.run::<PACK, 8, false>(8, cursor),
            9..16 => runs.run::<PACK, 8, true>(len, cursor),
            16 => runs.run::<PACK, 16, false>(16, cursor),
            17..32 => runs.run::<PACK, 16, true>(len, cursor),
            32 => runs.run::<PACK, 32, false>(32, cursor),
            33..=WINDOW => runs.run::<PACK, 32, true>(len, cursor),
            65..LIBRARY_COPY => runs.run::<PACK, WINDOW, true>(len, cursor),
            _ => runs.visit(len, cursor, |cursor| cursor.copy(len)),
        }
    }
}

/// # Safety
/// The processor has AVX2, and `len` bytes are movable at each of `runs`.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn by_length_avx2<const PACK: bool>(len: usize, runs: impl Runs, cursor: Cursor<PACK>) {
    // SAFETY: this only compiles `by_length` for AVX2, and this function's contract makes the same runs movable.
    unsafe { by_length(len, runs, cursor) }
}

#[cfg(target_arch = "x86_64")]
crate::level::avx512! {
    /// # Safety
    /// The processor has the AVX-512 level. `len` is over [`WINDOW`], and that many bytes are movable at each of
    /// `runs`.
    unsafe fn long_avx512<const PACK: bool>(len: usize, runs: impl Runs, cursor: Cursor<PACK>) {
        // SAFETY: this function's contract puts `len` over `WINDOW`, the bound for these parameters, and makes every
        // run movable.
        unsafe { runs.run::<PACK, WINDOW, true>(len, cursor) }
    }
}

/// # Safety
/// The processor has `level`, and `len` bytes are movable at each of `runs`.
#[inline(never)]
unsafe fn by_level<const PACK: bool>(level: Level, len: usize, runs: impl Runs, cursor: Cursor<PACK>) {
    // SAFETY: this function's contract makes the runs movable and gives the processor `level`. Each arm uses only that
    // level's instructions or fewer, and the first one's guard puts `len` over `WINDOW`.
    unsafe {
        match level {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 | Level::Avx512Vbmi if (WINDOW + 1..LIBRARY_COPY).contains(&len) => {
                long_avx512(len, runs, cursor)
            }
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512 | Level::Avx512Vbmi => by_length_avx2(len, runs, cursor),
            _ => by_length(len, runs, cursor),
        }
    }
}

/// Moves a run of `len` bytes at each element of `grid`.
///
/// # Safety
/// The processor has `level`, and `len` bytes are movable at each element of `grid`.
#[inline]
pub(super) unsafe fn strided<const PACK: bool>(level: Level, len: usize, grid: &Grid, cursor: Cursor<PACK>) {
    #[cfg(target_arch = "aarch64")]
    if PACK
        && level == Level::Neon
        && neon::suits(len, grid.inner.count)
        && grid.inner.unit == len
        && grid.lookahead(grid.inner.count, len, grid.inner.stride).is_none()
    {
        // SAFETY: the conditions above are the kernel's, and this function's contract makes the runs movable.
        return unsafe { neon::pack_strided(len, grid, Cursor { user: cursor.user, packed: cursor.packed }) };
    }
    // SAFETY: the runs are the elements of `grid`, which this function's contract makes movable at `level`.
    unsafe { by_level(level, len, grid, cursor) }
}

/// Moves a run of `len` bytes at each of `displacements`.
///
/// # Safety
/// The processor has `level`, and `len` bytes are movable at each of `displacements`.
#[inline]
pub(super) unsafe fn listed<const PACK: bool>(
    level: Level,
    len: usize,
    displacements: &[isize],
    cursor: Cursor<PACK>,
) {
    #[cfg(target_arch = "aarch64")]
    if PACK && level == Level::Neon && neon::suits(len, displacements.len()) && is_dense(displacements) {
        // SAFETY: `suits` has accepted the length, and this function's contract makes the runs movable.
        return unsafe {
            neon::pack_listed(len, displacements, Cursor { user: cursor.user, packed: cursor.packed })
        };
    }
    // SAFETY: the runs are at `displacements`, which this function's contract makes movable at `level`.
    unsafe { by_level(level, len, displacements, cursor) }
}
