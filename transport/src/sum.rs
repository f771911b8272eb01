//! Copies bytes and takes their CRC-32 in one pass, so that the arithmetic runs while the copy waits for lines.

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
    #[cfg(target_arch = "x86_64")]
    if len >= fused::SHORTEST && is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("vpclmulqdq")
    {
        // SAFETY: the caller provides valid, separate ranges, and the features have just been detected.
        return unsafe { fused::copy_summing(from, to, len) };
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

#[cfg(target_arch = "x86_64")]
mod fused {
    use std::arch::x86_64::*;
    use std::{array, mem, slice};

    /// The bytes that are folded at a time.
    const BLOCK: usize = 256;
    /// Shorter data gains less than the last block's second pass costs.
    pub const SHORTEST: usize = 4 * BLOCK;
    /// How far ahead lines are asked for, in bytes.
    const READ_AHEAD: usize = 2048;

    /// x to the power `exponent`, modulo CRC-32's polynomial, as a reflected operand of a carry-less product.
    const fn power(exponent: usize) -> i64 {
        let (mut remainder, mut left) = (1_u32 << 31, exponent);
        while left > 0 {
            remainder = (remainder >> 1) ^ ((remainder & 1) * 0xedb8_8320);
            left -= 1;
        }
        (remainder as i64) << 1
    }

    /// Folds the data into one block that has the same sum, and leaves that block to the library.
    ///
    /// # Safety
    /// The two ranges must be valid and separate, and at least [`SHORTEST`] bytes long.
    #[target_feature(enable = "avx512f,vpclmulqdq")]
    pub unsafe fn copy_summing(from: *const u8, to: *mut u8, len: usize) -> u32 {
        let factors = _mm_set_epi64x(const { power(8 * BLOCK - 32) }, const { power(8 * BLOCK + 32) });
        let factors = _mm512_broadcast_i32x4(factors);
        // SAFETY: `at` is a multiple of 64 below `whole`, so the line lies in both ranges.
        let pass = |at: usize| unsafe {
            _mm_prefetch::<_MM_HINT_T1>(from.add((at + READ_AHEAD).min(len - 1)).cast());
            let line = _mm512_loadu_si512(from.add(at).cast());
            _mm512_storeu_si512(to.add(at).cast(), line);
            line
        };
        let mut folded: [__m512i; 4] = array::from_fn(|line| pass(64 * line));
        folded[0] = _mm512_xor_si512(folded[0], _mm512_maskz_set1_epi32(1, -1));
        let whole = len - len % BLOCK;
        for at in (BLOCK..whole).step_by(BLOCK) {
            for (line, sum) in folded.iter_mut().enumerate() {
                let low = _mm512_clmulepi64_epi128::<0x00>(*sum, factors);
                let high = _mm512_clmulepi64_epi128::<0x11>(*sum, factors);
                *sum = _mm512_xor_si512(_mm512_xor_si512(low, pass(at + 64 * line)), high);
            }
        }
        // The first block has had the initial value, so this one must cancel.
        let mut sum = crc32fast::Hasher::new_with_initial(u32::MAX);
        // SAFETY: vectors are plain bytes, and `whole..len` is the end of both ranges.
        unsafe {
            sum.update(&mem::transmute::<[__m512i; 4], [u8; BLOCK]>(folded));
            super::copy(from.add(whole), to.add(whole), len - whole);
            sum.update(slice::from_raw_parts(to.add(whole), len - whole));
        }
        sum.finalize()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_copy_is_exact_and_the_sum_is_the_librarys() {
        let source: Vec<u8> = (0..70_000_u32).map(|at| (at.wrapping_mul(0x9e37_79b1) >> 13) as u8).collect();
        for len in (0..1600).chain([4096, 8191, 65_536]) {
            let (bytes, mut target) = (&source[len % 67..][..len], vec![0xa5; len + 70]);
            let sum = unsafe { copy_summing(bytes.as_ptr(), target[3..].as_mut_ptr(), len) };
            assert_eq!((sum, &target[3..][..len]), (crc32fast::hash(bytes), bytes), "{len} bytes");
            assert!(target[..3].iter().chain(&target[3 + len..]).all(|&byte| byte == 0xa5));
        }
    }
}
