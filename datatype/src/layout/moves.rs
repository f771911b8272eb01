//! Kernels for runs of one length, built from moves whose size is fixed at compile time.
//!
//! A length between two powers of two takes two moves that overlap inside the run, so no byte outside
//! it is read or written. Callers promise what those of `walk` do, and that the processor has `level`.

use std::ptr::copy_nonoverlapping;

use super::{Grid, Loop, WINDOW};
use crate::level::{Level, prefetch_far, strides_need_hints};

/// How many cache lines ahead user memory is prefetched. More hides more latency, and wastes more at the end.
const PREFETCH_LINES: usize = 32;

/// The same, in rows, for grids whose rows are too short to prefetch along.
const PREFETCH_ROWS: usize = 4;

/// From this length up a run goes to `memcpy`, whose call then costs less than its tuning gains.
const LIBRARY_COPY: usize = 8192;

/// A first-level cache has a set for each line of this many bytes, on every current processor.
const WAY: usize = 4096;

/// The least that a first-level cache holds.
const NEAREST_CACHE: usize = 8 * WAY;

/// Runs whose stride is a multiple of this, and no more, reach enough sets for a full queue of stores.
const UNCROWDED: usize = 256;

/// A place in user memory and the matching one in the packed stream. `PACK` is the direction.
#[derive(Clone, Copy)]
pub(super) struct Ends<const PACK: bool> {
    pub user: *mut u8,
    pub packed: *mut u8,
}

impl<const PACK: bool> Ends<PACK> {
    #[inline(always)]
    pub fn skip(self, user: isize, packed: usize) -> Self {
        Ends { user: self.user.wrapping_offset(user), packed: self.packed.wrapping_add(packed) }
    }

    #[inline(always)]
    fn source_and_target(self) -> (*mut u8, *mut u8) {
        if PACK { (self.user, self.packed) } else { (self.packed, self.user) }
    }

    #[inline(always)]
    pub unsafe fn copy(self, len: usize) {
        let (source, target) = self.source_and_target();
        // SAFETY: the caller's promise.
        unsafe { copy_nonoverlapping(source, target, len) }
    }

    /// Moves a run of `len` bytes: exactly `N`, or if `MORE`, over `N` and (below [`WINDOW`]) up to twice `N`.
    /// It prefetches the run that lies `ahead` bytes further on in user memory.
    #[inline(always)]
    unsafe fn fixed<const N: usize, const MORE: bool>(self, len: usize, ahead: Option<isize>) {
        let fetch = |at: usize| {
            if let Some(ahead) = ahead {
                prefetch_far(self.user.wrapping_offset(ahead).wrapping_add(at));
            }
        };
        // SAFETY: every move lies inside the run.
        unsafe {
            fetch(0);
            self.copy(N);
            if MORE && N == WINDOW && len > 2 * N {
                // The stores in the middle are aligned.
                let mut at = N - self.source_and_target().1.addr() % N;
                while at + N < len {
                    fetch(at);
                    self.skip(at as isize, at).copy(N);
                    at += N;
                }
            }
            if MORE {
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
    pub(super) fn each<const PACK: bool>(&self, mut row: Ends<PACK>, mut visit: impl FnMut(Ends<PACK>)) {
        let Grid { inner, outer } = *self;
        for _ in 0..outer.count {
            let mut ends = row;
            for _ in 0..inner.count {
                visit(ends);
                ends = ends.skip(inner.stride, inner.unit);
            }
            row = row.skip(outer.stride, outer.unit);
        }
    }

    /// The distance in user memory to an element that is needed soon, when a row takes `steps` that each
    /// move `len` bytes and lie `stride` apart.
    #[inline(always)]
    pub(super) fn lookahead(&self, steps: usize, len: usize, stride: isize) -> isize {
        match steps_ahead(len) {
            ahead if steps >= 2 * ahead => stride.wrapping_mul(ahead as isize),
            _ => self.outer.displacement(PREFETCH_ROWS),
        }
    }
}

impl Loop {
    /// How many idle stores should follow each short run that is unpacked.
    ///
    /// A stride with a large power of two in it reaches few sets of the cache. The processor fetches a line for
    /// every store in its queue, and those lines then evict each other before they are written, which makes the
    /// loop up to four times slower. Idle stores take up the queue's spare places.
    #[inline(always)]
    fn ballast(&self) -> usize {
        let alignment = 1 << (self.stride as usize | WAY).trailing_zeros();
        if self.count.saturating_mul(alignment) > NEAREST_CACHE {
            (alignment / UNCROWDED).saturating_sub(1)
        } else {
            0
        }
    }
}

/// The places of the runs that one kernel call moves.
trait Places: Copy {
    unsafe fn run<const PACK: bool, const N: usize, const MORE: bool>(self, len: usize, ends: Ends<PACK>);
    fn visit<const PACK: bool>(self, len: usize, ends: Ends<PACK>, visit: impl FnMut(Ends<PACK>));
}

impl Places for &Grid {
    #[inline(always)]
    unsafe fn run<const PACK: bool, const N: usize, const MORE: bool>(self, len: usize, ends: Ends<PACK>) {
        // SAFETY: the caller's promise covers every run of the grid.
        unsafe {
            // Every processor's own prefetcher follows dense accesses.
            let follows = self.inner.stride.unsigned_abs() < WINDOW || !strides_need_hints();
            let ahead = (!follows).then(|| self.lookahead(self.inner.count, len, self.inner.stride));
            let ballast = if !PACK && N < WINDOW { self.inner.ballast() } else { 0 };
            let mut idle = 0_usize;
            match (ahead, ballast) {
                (None, 0) => self.each(
                    ends,
                    #[inline(always)]
                    |ends| ends.fixed::<N, MORE>(len, None),
                ),
                (Some(ahead), 0) => self.each(
                    ends,
                    #[inline(always)]
                    |ends| ends.fixed::<N, MORE>(len, Some(ahead)),
                ),
                _ => self.each(
                    ends,
                    #[inline(always)]
                    |ends| {
                        ends.fixed::<N, MORE>(len, ahead);
                        (0..ballast).for_each(|_| (&raw mut idle).write_volatile(0));
                    },
                ),
            }
        }
    }

    #[inline(always)]
    fn visit<const PACK: bool>(self, _: usize, ends: Ends<PACK>, visit: impl FnMut(Ends<PACK>)) {
        self.each(ends, visit);
    }
}

/// Whether a list seems to climb through neighbouring lines, as the processor's own prefetcher expects.
#[inline(always)]
fn is_dense(displacements: &[isize]) -> bool {
    let step = |pair: &[isize]| pair[1].wrapping_sub(pair[0]) as usize;
    displacements.windows(2).take(8).all(|pair| step(pair) <= 2 * WINDOW)
}

impl Places for &[isize] {
    #[inline(always)]
    unsafe fn run<const PACK: bool, const N: usize, const MORE: bool>(
        self,
        len: usize,
        mut ends: Ends<PACK>,
    ) {
        // Neighbours in a list often share a line, so this looks twice as far.
        let later = self.get(2 * steps_ahead(len)..).filter(|_| !is_dense(self)).unwrap_or_default();
        // SAFETY: the caller's promise covers every listed run.
        unsafe {
            for (&displacement, &later) in self.iter().zip(later) {
                ends.skip(displacement, 0).fixed::<N, MORE>(len, Some(later.wrapping_sub(displacement)));
                ends = ends.skip(0, len);
            }
            self[later.len()..].visit(
                len,
                ends,
                #[inline(always)]
                |ends| ends.fixed::<N, MORE>(len, None),
            );
        }
    }

    #[inline(always)]
    fn visit<const PACK: bool>(self, len: usize, ends: Ends<PACK>, mut visit: impl FnMut(Ends<PACK>)) {
        for (index, &displacement) in self.iter().enumerate() {
            visit(ends.skip(displacement, index * len));
        }
    }
}

#[inline(always)]
unsafe fn by_length<const PACK: bool>(len: usize, places: impl Places, ends: Ends<PACK>) {
    // SAFETY: each arm meets the bounds of `fixed`; the rest is the caller's promise.
    unsafe {
        match len {
            1 => places.run::<PACK, 1, false>(1, ends),
            2 => places.run::<PACK, 2, false>(2, ends),
            3 => places.run::<PACK, 2, true>(3, ends),
            4 => places.run::<PACK, 4, false>(4, ends),
            5..8 => places.run::<PACK, 4, true>(len, ends),
            8 => places.run::<PACK, 8, false>(8, ends),
            9..16 => places.run::<PACK, 8, true>(len, ends),
            16 => places.run::<PACK, 16, false>(16, ends),
            17..32 => places.run::<PACK, 16, true>(len, ends),
            32 => places.run::<PACK, 32, false>(32, ends),
            33..=WINDOW => places.run::<PACK, 32, true>(len, ends),
            65..LIBRARY_COPY => places.run::<PACK, WINDOW, true>(len, ends),
            _ => places.visit(len, ends, |ends| ends.copy(len)),
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn by_length_avx2<const PACK: bool>(len: usize, places: impl Places, ends: Ends<PACK>) {
    // SAFETY: the caller's promise.
    unsafe { by_length(len, places, ends) }
}

#[cfg(target_arch = "x86_64")]
crate::level::avx512! {
    unsafe fn long_avx512<const PACK: bool>(len: usize, places: impl Places, ends: Ends<PACK>) {
        // SAFETY: the caller's promise, and `len` is over `WINDOW`.
        unsafe { places.run::<PACK, WINDOW, true>(len, ends) }
    }
}

#[inline(never)]
unsafe fn by_level<const PACK: bool>(level: Level, len: usize, places: impl Places, ends: Ends<PACK>) {
    // SAFETY: the caller's promise.
    unsafe {
        match level {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 if (WINDOW + 1..LIBRARY_COPY).contains(&len) => long_avx512(len, places, ends),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 | Level::Avx2 => by_length_avx2(len, places, ends),
            Level::Portable => by_length(len, places, ends),
        }
    }
}

/// Moves a run of `len` bytes at each element of `grid`.
#[inline]
pub(super) unsafe fn strided<const PACK: bool>(level: Level, len: usize, grid: &Grid, ends: Ends<PACK>) {
    // SAFETY: the caller's promise.
    unsafe { by_level(level, len, grid, ends) }
}

/// Moves a run of `len` bytes at each of `displacements`.
#[inline]
pub(super) unsafe fn listed<const PACK: bool>(
    level: Level,
    len: usize,
    displacements: &[isize],
    ends: Ends<PACK>,
) {
    // SAFETY: the caller's promise.
    unsafe { by_level(level, len, displacements, ends) }
}
