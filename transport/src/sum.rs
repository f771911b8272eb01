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

#[cfg(target_arch = "x86_64")]
mod fused {
    use std::arch::x86_64::*;
    use std::{array, mem, slice};

    use crate::vectors::allowed;

    /// Shorter data gains less than the last block's second pass costs.
    pub const SHORTEST: usize = 1024;
    /// How far ahead lines are asked for, in bytes.
    const READ_AHEAD: usize = 2048;

    /// Needs two valid, separate ranges of at least [`SHORTEST`] bytes.
    pub type Kernel = unsafe fn(*const u8, *mut u8, usize) -> u32;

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

    /// x to the power `exponent`, modulo CRC-32's polynomial, as a reflected operand of a carry-less product.
    const fn power(exponent: usize) -> i64 {
        let (mut remainder, mut left) = (1_u32 << 31, exponent);
        while left > 0 {
            remainder = (remainder >> 1) ^ ((remainder & 1) * 0xedb8_8320);
            left -= 1;
        }
        (remainder as i64) << 1
    }

    /// Defines a kernel. It folds the data into one block of `$count` vectors that has the same sum, and leaves that
    /// block to the library.
    macro_rules! kernel {
        ($name:ident, $features:literal, [$vector:ty; $count:literal], $splat:path, $multiply:ident, $xor:ident) => {
            /// # Safety
            /// The processor has the features, and the ranges are as a [`Kernel`] needs them.
            #[target_feature(enable = $features)]
            unsafe fn $name(from: *const u8, to: *mut u8, len: usize) -> u32 {
                const WIDTH: usize = size_of::<$vector>();
                const BLOCK: usize = $count * WIDTH;
                let factors =
                    $splat(_mm_set_epi64x(const { power(8 * BLOCK - 32) }, const { power(8 * BLOCK + 32) }));
                // SAFETY: the vector lies in a block that ends at or below `whole`, and so in both ranges.
                let pass = |block: usize, nth: usize| unsafe {
                    let at = block + nth * WIDTH;
                    if (nth * WIDTH).is_multiple_of(64) {
                        _mm_prefetch::<_MM_HINT_T1>(from.add((at + READ_AHEAD).min(len - 1)).cast());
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
                        let (low, high) =
                            ($multiply::<0x00>(*sum, factors), $multiply::<0x11>(*sum, factors));
                        *sum = $xor($xor(low, pass(block, nth)), high);
                    }
                }
                // The first block has had the initial value, so this one must cancel.
                let mut sum = crc32fast::Hasher::new_with_initial(u32::MAX);
                // SAFETY: vectors are plain bytes, and `whole..len` is the end of both ranges.
                unsafe {
                    sum.update(&mem::transmute::<[$vector; $count], [u8; BLOCK]>(folded));
                    super::copy(from.add(whole), to.add(whole), len - whole);
                    sum.update(slice::from_raw_parts(to.add(whole), len - whole));
                }
                sum.finalize()
            }
        };
    }

    kernel!(
        by_64,
        "avx512f,vpclmulqdq",
        [__m512i; 4],
        _mm512_broadcast_i32x4,
        _mm512_clmulepi64_epi128,
        _mm512_xor_si512
    );
    kernel!(
        by_32,
        "avx2,vpclmulqdq",
        [__m256i; 4],
        _mm256_broadcastsi128_si256,
        _mm256_clmulepi64_epi128,
        _mm256_xor_si256
    );
    kernel!(by_16, "pclmulqdq", [__m128i; 8], std::convert::identity, _mm_clmulepi64_si128, _mm_xor_si128);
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
        #[cfg(target_arch = "x86_64")]
        fused::kernels().for_each(|kernel| check(kernel, fused::SHORTEST));
    }
}
