//! Property tests. They live inside the crate so that they can run the kernels of every level.

mod kernels;
mod layouts;
mod model;

use proptest::test_runner::{Config, RngSeed};

use crate::level::{FORCED, Level};

fn config(cases: u32) -> Config {
    Config {
        cases,
        max_global_rejects: 10 * cases,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..Config::default()
    }
}

fn on_every_level(mut test: impl FnMut(Level)) {
    for level in Level::supported() {
        FORCED.set(Some(level));
        test(level);
    }
    FORCED.set(None);
}

/// Bytes with no short period.
fn noise(len: usize, seed: u64) -> Vec<u8> {
    let mut state = seed;
    let next = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 56) as u8
    };
    std::iter::repeat_with(next).take(len).collect()
}

/// Memory between two pages that fault when touched.
struct Guarded {
    start: *mut u8,
    len: usize,
}

impl Guarded {
    /// A multiple of every page size in use.
    const PAGE: usize = 65536;

    fn new(len: usize) -> Guarded {
        let len = len.max(1).next_multiple_of(Self::PAGE);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the mapping is anonymous and at an address of the kernel's choice, and `mprotect` and `start` stay
        // inside it.
        unsafe {
            let all = libc::mmap(std::ptr::null_mut(), len + 2 * Self::PAGE, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(all, libc::MAP_FAILED);
            assert_eq!(libc::mprotect(all.add(Self::PAGE), len, libc::PROT_READ | libc::PROT_WRITE), 0);
            Guarded { start: all.add(Self::PAGE).cast(), len }
        }
    }

    /// A copy of `bytes` that touches the upper guard page, or else the lower one.
    fn place(&mut self, bytes: &[u8], upper: bool) -> &mut [u8] {
        // SAFETY: `new` made `len` bytes at `start` readable and writable, and the slice borrows `self` mutably.
        let all = unsafe { std::slice::from_raw_parts_mut(self.start, self.len) };
        let part = &mut all[if upper { self.len - bytes.len() } else { 0 }..][..bytes.len()];
        part.copy_from_slice(bytes);
        part
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: this is exactly the mapping that `new` made, and no slice from `place` outlives `self`.
        unsafe { libc::munmap(self.start.sub(Self::PAGE).cast(), self.len + 2 * Self::PAGE) };
    }
}
