//! Copies bytes and takes their CRC-32 in one pass, so that the arithmetic runs while the copy waits for lines.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod fused;

use std::slice;

use crate::copy::copy;

/// Copies `len` bytes. Returns their CRC-32 if `summed`, and else 0.
///
/// # Safety
/// `from` must be readable and `to` writable for `len` bytes, and they must not overlap.
#[inline(always)]
pub(crate) unsafe fn copy_body(from: *const u8, to: *mut u8, len: usize, summed: bool) -> u32 {
    // SAFETY: both copies need only the valid, separate ranges that the caller provides.
    unsafe {
        if summed {
            return copy_summing(from, to, len);
        }
        copy(from, to, len);
    }
    0
}

/// Copies `len` bytes, and returns their CRC-32.
///
/// # Safety
/// `from` must be readable and `to` writable for `len` bytes, and they must not overlap.
#[inline]
pub unsafe fn copy_summing(from: *const u8, to: *mut u8, len: usize) -> u32 {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    if len >= fused::SHORTEST
        && let Some(kernel) = fused::kernels().next()
    {
        // SAFETY: the caller provides valid, separate ranges, and `kernels` has detected the features.
        return unsafe { kernel(from, to, len) };
    }
    if len == 0 {
        return crc32fast::hash(&[]);
    }
    // SAFETY: the caller provides valid, separate ranges, and `copy` has written the bytes that are then summed.
    unsafe {
        copy(from, to, len);
        crc32fast::hash(slice::from_raw_parts(to, len))
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn check(kernel: unsafe fn(*const u8, *mut u8, usize) -> u32, shortest: usize) {
        let source: Vec<u8> = (0..70_000_u32).map(|at| (at.wrapping_mul(0x9e37_79b1) >> 13) as u8).collect();
        for len in (shortest..1600).chain([4096, 8191, 65_536]) {
            let (bytes, mut target) = (&source[len % 67..][..len], vec![0xa5; len + 70]);
            let sum = unsafe { kernel(bytes.as_ptr(), target[3..].as_mut_ptr(), len) };
            assert_eq!((sum, &target[3..][..len]), (crc32fast::hash(bytes), bytes), "{len} bytes");
            assert!(target[..3].iter().chain(&target[3 + len..]).all(|&byte| byte == 0xa5));
        }
    }

    #[test]
    fn the_copy_is_exact_and_the_sum_is_the_librarys() {
        check(copy_summing, 0);
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        fused::kernels().for_each(|kernel| check(kernel, fused::SHORTEST));
    }

    /// The library has code for each processor too, so this holds it to the definition.
    #[test]
    fn the_sum_is_the_same_on_every_processor() {
        let bit = |sum: u32, _| (sum >> 1) ^ ((sum & 1) * 0xedb8_8320);
        let source: Vec<u8> = (0..5000_u32).map(|at| ((at * at) >> 3) as u8).collect();
        for len in [1, 9, 200, 1023, 1024, 5000] {
            let bit_by_bit =
                !source[..len].iter().fold(u32::MAX, |sum, &byte| (0..8).fold(sum ^ u32::from(byte), bit));
            assert_eq!(unsafe { copy_summing(source.as_ptr(), vec![0; len].as_mut_ptr(), len) }, bit_by_bit);
        }
    }
}
