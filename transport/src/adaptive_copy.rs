//! Chooses how to copy into memory that another core reads.
//!
//! Between cores that share a cache, plain stores are about twice as fast as streaming ones. Between those that
//! do not, each plain store must first take its line from the reader, and streaming is five times as fast.
//! Virtual machines hide which case holds, and change it as they run, so the copies are timed.

use std::time::Instant;

use crate::copy::stream;
use crate::sum::copy_body;

/// Shorter copies are not worth the fence behind streaming stores.
const SHORTEST: usize = 2048;
/// One copy in this many is timed. More would slow the copies, and fewer would notice a change later.
const TIMED_EVERY: u32 = 64;
/// One copy in this many tries the way that is not in use.
const TRIAL_EVERY: u32 = 4 * TIMED_EVERY;
/// Nanoseconds for a KiB that streaming is unlikely to beat, so that it needs no trial.
const GOOD_ENOUGH: u32 = 100;
/// How many times dearer plain stores must be, since the reader of streamed data waits for main memory.
const HANDICAP: u32 = 2;

/// Copies data for one reader, or one set of readers.
pub struct AdaptiveCopy {
    copies: u32,
    /// Nanoseconds for a KiB, with plain and with streaming stores.
    costs: [u32; 2],
    streaming: bool,
}

impl Default for AdaptiveCopy {
    fn default() -> AdaptiveCopy {
        AdaptiveCopy { copies: 0, costs: [GOOD_ENOUGH; 2], streaming: false }
    }
}

/// Copies with streaming stores. Returns the CRC-32 if `summed`, and else 0.
///
/// # Safety
/// `to` must start a cache line, be writable for `from.len()` bytes, and lie outside `from`.
unsafe fn stream_body(from: &[u8], to: *mut u8, summed: bool) -> u32 {
    // SAFETY: a slice is readable, and this function's contract covers `to`.
    unsafe { stream(from.as_ptr(), to, from.len()) };
    if summed { crc32fast::hash(from) } else { 0 }
}

impl AdaptiveCopy {
    /// Copies `len` bytes. Returns their CRC-32 if `summed`, and else 0.
    ///
    /// # Safety
    /// `from` must be readable and `to` writable for `len` bytes, and they must not overlap. If there are more
    /// than 2 KiB, `to` must start a cache line.
    #[inline(always)]
    pub unsafe fn copy(&mut self, from: *const u8, to: *mut u8, len: usize, summed: bool) -> u32 {
        // SAFETY: the caller provides valid, separate ranges, and aligns `to` for the lengths that reach
        // `copy_long`.
        unsafe {
            if len <= SHORTEST {
                copy_body(from, to, len, summed)
            } else {
                self.copy_long(from, to, len, summed)
            }
        }
    }

    /// # Safety
    /// As for [`copy`](Self::copy), with more than 2 KiB.
    #[inline(never)]
    unsafe fn copy_long(&mut self, from: *const u8, to: *mut u8, len: usize, summed: bool) -> u32 {
        self.copies = self.copies.wrapping_add(1);
        let trial = self.copies.is_multiple_of(TRIAL_EVERY) && self.costs[0] > GOOD_ENOUGH;
        let streaming = self.streaming != trial;
        let began = self.copies.is_multiple_of(TIMED_EVERY).then(Instant::now);
        // SAFETY: `copy` passes valid, separate ranges that are not empty, with `to` at the start of a line.
        let sum = unsafe {
            if streaming {
                stream_body(std::slice::from_raw_parts(from, len), to, summed)
            } else {
                copy_body(from, to, len, summed)
            }
        };
        if let Some(began) = began {
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
            self.learn(
                streaming,
                (began.elapsed().as_nanos() as u64 * 1024 / len as u64).min(1 << 20) as u32,
            );
        }
        sum
    }

    /// An interrupt can make a copy slow, but nothing makes it fast, so costs fall at once and rise in steps.
    fn learn(&mut self, streamed: bool, cost: u32) {
        let known = &mut self.costs[usize::from(streamed)];
        *known = cost.min(*known + *known / 2 + 1);
        self.streaming = self.costs[0] > (HANDICAP * self.costs[1]).max(GOOD_ENOUGH);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn it_streams_while_plain_stores_stay_slow() {
        let mut copier = AdaptiveCopy::default();
        copier.learn(false, 30);
        copier.learn(false, 100_000);
        assert!(!copier.streaming);
        (0..8).for_each(|_| copier.learn(false, 350));
        assert!(copier.streaming);
        copier.learn(false, 40);
        assert!(!copier.streaming);
    }

    #[test]
    fn both_ways_copy_exactly_the_bytes() {
        #[repr(align(64))]
        struct Lines([u8; 8192]);
        let source: Vec<u8> = (0..8192).map(|at| (at % 251) as u8 + 1).collect();
        for (streaming, skew, len) in (0..260).map(|case| (case % 2 == 0, case % 7, 2000 + case * 13)) {
            let mut target = Lines([0; 8192]);
            let mut copier = AdaptiveCopy { streaming, ..AdaptiveCopy::default() };
            let sum = unsafe { copier.copy(source[skew..].as_ptr(), target.0.as_mut_ptr(), len, true) };
            assert_eq!(sum, crc32fast::hash(&source[skew..][..len]));
            assert_eq!(target.0[..len], source[skew..][..len]);
            assert!(target.0[len..].iter().all(|&byte| byte == 0));
        }
    }
}
