//! Chooses how to copy into memory that another core has last read.
//!
//! Between cores that share a cache, plain stores are the faster. Between those that do not, each plain store must
//! first take its line from the reader, and streaming stores are several times as fast. Virtual machines hide which
//! case holds, and change it as they run, so the copies are timed.

use crate::copy::stream;
use crate::sum::copy_body;
use crate::timed_choice::TimedChoice;

/// Shorter copies are not worth the fence behind streaming stores.
const SHORTEST: usize = 2048;
/// How many times dearer plain stores must be, since the reader of streamed data waits for main memory.
const HANDICAP: f32 = 2.0;

/// Copies data for one reader, or one set of readers.
#[derive(Clone, Copy)]
pub struct AdaptiveCopy(TimedChoice);

impl Default for AdaptiveCopy {
    fn default() -> AdaptiveCopy {
        AdaptiveCopy(TimedChoice::new())
    }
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
        // SAFETY: `copy` passes valid, separate ranges that are not empty, with `to` at the start of a line.
        self.0.run(len, HANDICAP, |streaming| unsafe {
            if !streaming {
                return copy_body(from, to, len, summed);
            }
            stream(from, to, len);
            if summed { crc32fast::hash(std::slice::from_raw_parts(from, len)) } else { 0 }
        })
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// Every trial takes each way once.
    #[test]
    fn both_ways_copy_exactly_the_bytes() {
        #[repr(align(64))]
        struct Lines([u8; 8192]);
        let source: Vec<u8> = (0..8192).map(|at| (at % 251) as u8 + 1).collect();
        for (skew, len) in (0..260).map(|case| (case % 7, 2000 + case * 13)) {
            let mut copier = AdaptiveCopy::default();
            for _ in 0..8 {
                let mut target = Lines([0; 8192]);
                let sum = unsafe { copier.copy(source[skew..].as_ptr(), target.0.as_mut_ptr(), len, true) };
                assert_eq!(sum, crc32fast::hash(&source[skew..][..len]));
                assert_eq!(target.0[..len], source[skew..][..len]);
                assert!(target.0[len..].iter().all(|&byte| byte == 0));
            }
        }
    }
}
