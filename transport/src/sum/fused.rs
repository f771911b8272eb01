//! Each processor's kernels for a copy that also takes the CRC-32.

use std::{array, mem, slice};

#[cfg(target_arch = "aarch64")]
pub use self::aarch64::kernels;
#[cfg(target_arch = "x86_64")]
pub use self::x86_64::kernels;
use crate::copy::{copy, prefetch_far};

/// Shorter data gains less than the last block's second pass costs.
pub const SHORTEST: usize = 1024;
/// How far ahead lines are asked for, in bytes.
const READ_AHEAD: usize = 2048;

/// Needs two valid, separate ranges of at least [`SHORTEST`] bytes.
pub type Kernel = unsafe fn(*const u8, *mut u8, usize) -> u32;

/// x to the power `exponent`, modulo CRC-32's polynomial, as a reflected operand of a carry-less product.
const fn power(exponent: usize) -> i64 {
    let (mut remainder, mut left) = (1_u32 << 31, exponent);
    while left > 0 {
        remainder = (remainder >> 1) ^ ((remainder & 1) * 0xedb8_8320);
        left -= 1;
    }
    (remainder as i64) << 1
}

/// Defines a kernel from carry-less products. It folds the data into one block of `$count` vectors that has the same sum, and leaves that
/// block to the library. `pair(high, low)` must make a vector of two 64-bit halves.
macro_rules! folding_kernel {
    ($name:ident, $features:literal, [$vector:ty; $count:literal], $splat:path, $multiply:ident, $xor:ident) => {
        /// # Safety
        /// The processor has the features, and the ranges are as a [`Kernel`] needs them.
        #[target_feature(enable = $features)]
        unsafe fn $name(from: *const u8, to: *mut u8, len: usize) -> u32 {
            const WIDTH: usize = size_of::<$vector>();
            const BLOCK: usize = $count * WIDTH;
            let factors = $splat(pair(const { power(8 * BLOCK - 32) }, const { power(8 * BLOCK + 32) }));
            // SAFETY: the vector lies in a block that ends at or below `whole`, and so in both ranges.
            let pass = |block: usize, nth: usize| unsafe {
                let at = block + nth * WIDTH;
                if (nth * WIDTH).is_multiple_of(64) {
                    prefetch_far(from.add((at + READ_AHEAD).min(len - 1)));
                }
                let vector = from.add(at).cast::<$vector>().read_unaligned();
                to.add(at).cast::<$vector>().write_unaligned(vector);
                vector
            };
            let mut folded: [$vector; $count] = array::from_fn(|nth| pass(0, nth));
            let initial: [u32; WIDTH / 4] = array::from_fn(|word| if word == 0 { u32::MAX } else { 0 });
            // SAFETY: any bytes are a vector.
            folded[0] = $xor(folded[0], unsafe { mem::transmute::<[u32; WIDTH / 4], $vector>(initial) });
            let whole = len - len % BLOCK;
            for block in (BLOCK..whole).step_by(BLOCK) {
                for (nth, sum) in folded.iter_mut().enumerate() {
                    let (low, high) = ($multiply::<0x00>(*sum, factors), $multiply::<0x11>(*sum, factors));
                    *sum = $xor($xor(low, pass(block, nth)), high);
                }
            }
            // The first block has had the initial value, so this one must cancel.
            let mut sum = crc32fast::Hasher::new_with_initial(u32::MAX);
            // SAFETY: vectors are plain bytes, and `whole..len` is the end of both ranges.
            unsafe {
                sum.update(&mem::transmute::<[$vector; $count], [u8; BLOCK]>(folded));
                copy(from.add(whole), to.add(whole), len - whole);
                sum.update(slice::from_raw_parts(to.add(whole), len - whole));
            }
            sum.finalize()
        }
    };
}

#[cfg(target_arch = "x86_64")]
mod x86_64 {
    use std::arch::x86_64::{_mm_set_epi64x as pair, *};

    use super::*;
    use crate::vectors::allowed;

    /// The kernels that this process may run, fastest first.
    #[inline(always)]
    pub fn kernels() -> impl Iterator<Item = Kernel> {
        use std::arch::is_x86_feature_detected as has;
        (0..3).filter_map(|rank| match rank {
            0 if allowed(64) && has!("avx512f") && has!("vpclmulqdq") => Some(by_64 as Kernel),
            1 if allowed(32) && has!("avx2") && has!("vpclmulqdq") => Some(by_32 as Kernel),
            2 if has!("pclmulqdq") => Some(by_16 as Kernel),
            _ => None,
        })
    }

    folding_kernel!(
        by_64,
        "avx512f,vpclmulqdq",
        [__m512i; 4],
        _mm512_broadcast_i32x4,
        _mm512_clmulepi64_epi128,
        _mm512_xor_si512
    );
    folding_kernel!(
        by_32,
        "avx2,vpclmulqdq",
        [__m256i; 4],
        _mm256_broadcastsi128_si256,
        _mm256_clmulepi64_epi128,
        _mm256_xor_si256
    );
    folding_kernel!(
        by_16,
        "pclmulqdq",
        [__m128i; 8],
        std::convert::identity,
        _mm_clmulepi64_si128,
        _mm_xor_si128
    );
}

#[cfg(target_arch = "aarch64")]
mod aarch64 {
    use std::arch::aarch64::*;
    use std::convert::identity;

    use super::*;

    /// The kernels that this process may run, fastest first. Several carry-less products can be under way at once,
    /// where each CRC instruction waits for the last.
    #[inline(always)]
    pub fn kernels() -> impl Iterator<Item = Kernel> {
        use std::arch::is_aarch64_feature_detected as has;
        (0..2).filter_map(|rank| match rank {
            // The compiler counts the carry-less product among the AES instructions.
            0 if has!("aes") => Some(by_16 as Kernel),
            1 if has!("crc") => Some(by_crc_instruction as Kernel),
            _ => None,
        })
    }

    #[target_feature(enable = "neon")]
    #[inline]
    fn pair(high: i64, low: i64) -> uint64x2_t {
        vcombine_u64(vcreate_u64(low as u64), vcreate_u64(high as u64))
    }

    /// The carry-less product of the low halves if `HALVES` is 0, and else of the high ones.
    #[target_feature(enable = "aes")]
    #[inline]
    fn multiply<const HALVES: u8>(a: uint64x2_t, b: uint64x2_t) -> uint64x2_t {
        vreinterpretq_u64_p128(match HALVES {
            0 => vmull_p64(vgetq_lane_u64::<0>(a), vgetq_lane_u64::<0>(b)),
            _ => vmull_high_p64(vreinterpretq_p64_u64(a), vreinterpretq_p64_u64(b)),
        })
    }

    folding_kernel!(by_16, "aes", [uint64x2_t; 8], identity, multiply, veorq_u64);

    /// # Safety
    /// The processor has the CRC instructions, and the ranges are as a [`Kernel`] needs them.
    #[target_feature(enable = "crc")]
    unsafe fn by_crc_instruction(from: *const u8, to: *mut u8, len: usize) -> u32 {
        type Line = [u64; 8];
        let (whole, mut sum) = (len - len % size_of::<Line>(), u32::MAX);
        // SAFETY: each line ends at or below `whole`, and each byte lies below `len`, so all are in both ranges.
        unsafe {
            for at in (0..whole).step_by(size_of::<Line>()) {
                prefetch_far(from.add((at + READ_AHEAD).min(len - 1)));
                let line = from.add(at).cast::<Line>().read_unaligned();
                to.add(at).cast::<Line>().write_unaligned(line);
                sum = line.into_iter().fold(sum, |sum, word| __crc32d(sum, word));
            }
            for at in whole..len {
                let byte = from.add(at).read();
                to.add(at).write(byte);
                sum = __crc32b(sum, byte);
            }
        }
        !sum
    }
}
