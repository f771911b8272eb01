//! The rules on 64-byte vectors, and the loop that runs them with aligned stores and masked ends.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::block;
use super::rules::*;
use crate::level::avx512;

const VECTOR: usize = 64;

/// Arrays this short use half vectors: a load cannot be served from an unaligned whole one still in flight.
const HALVES_UP_TO: usize = 128;

/// From this many bytes up, a short first step that aligns the stores repays its cost.
const ALIGN_FROM: usize = 512;

/// A rule applied to each `T` in a vector.
pub(super) trait Lanes<T>: Rule<T> {
    /// # Safety
    /// The processor has the AVX-512 level.
    unsafe fn lanes(left: __m512i, right: __m512i) -> __m512i;
}

macro_rules! lanes {
    ($vector:ty: $($rule:ident, $value:ty => $function:expr;)*) => {$(
        impl Lanes<$value> for $rule {
            avx512! {
                #[inline]
                #[allow(clippy::useless_transmute, clippy::redundant_closure_call)]
                unsafe fn lanes(left: __m512i, right: __m512i) -> __m512i {
                    // SAFETY: all three vector types are 64 plain bytes.
                    let [left, right] = unsafe { transmute::<[__m512i; 2], [$vector; 2]>([left, right]) };
                    let result = $function(left, right);
                    // SAFETY: the result is one of the same three 64-byte vector types, and any bits are an `__m512i`.
                    unsafe { transmute::<$vector, __m512i>(result) }
                }
            }
        }
    )*};
}

/// The three logical rules on one width: the lesser of a value and 1 is its truth.
macro_rules! logical {
    ($($value:ty: $min:ident, $splat:ident;)*) => {$(
        lanes! { __m512i:
            And, $value => |a, b| $min($min(a, $splat(1)), b);
            Or, $value => |a, b| $min(_mm512_or_si512(a, b), $splat(1));
            Xor, $value => |a, b| _mm512_xor_si512($min(a, $splat(1)), $min(b, $splat(1)));
        }
    )*};
}

logical! {
    u8: _mm512_min_epu8, _mm512_set1_epi8;
    u16: _mm512_min_epu16, _mm512_set1_epi16;
    u32: _mm512_min_epu32, _mm512_set1_epi32;
    u64: _mm512_min_epu64, _mm512_set1_epi64;
}

lanes! { __m512i:
    Sum, u8 => _mm512_add_epi8;
    Sum, u16 => _mm512_add_epi16;
    Sum, u32 => _mm512_add_epi32;
    Sum, u64 => _mm512_add_epi64;
    // There is no byte multiply: even and odd bytes each take a 16-bit one.
    Prod, u8 => |a, b| {
        let high = _mm512_set1_epi16(!0xff);
        let odd = _mm512_mullo_epi16(_mm512_srli_epi16::<8>(a), _mm512_and_si512(b, high));
        _mm512_or_si512(odd, _mm512_andnot_si512(high, _mm512_mullo_epi16(a, b)))
    };
    Prod, u16 => _mm512_mullo_epi16;
    Prod, u32 => _mm512_mullo_epi32;
    Prod, u64 => _mm512_mullo_epi64;
    Min, i8 => _mm512_min_epi8;
    Min, i16 => _mm512_min_epi16;
    Min, i32 => _mm512_min_epi32;
    Min, i64 => _mm512_min_epi64;
    Min, u8 => _mm512_min_epu8;
    Min, u16 => _mm512_min_epu16;
    Min, u32 => _mm512_min_epu32;
    Min, u64 => _mm512_min_epu64;
    Max, i8 => _mm512_max_epi8;
    Max, i16 => _mm512_max_epi16;
    Max, i32 => _mm512_max_epi32;
    Max, i64 => _mm512_max_epi64;
    Max, u8 => _mm512_max_epu8;
    Max, u16 => _mm512_max_epu16;
    Max, u32 => _mm512_max_epu32;
    Max, u64 => _mm512_max_epu64;
    BitAnd, u8 => _mm512_and_si512;
    BitOr, u8 => _mm512_or_si512;
    BitXor, u8 => _mm512_xor_si512;
}

/// The range instruction's selectors for the lesser and the greater, which put -0 below +0.
const LESSER: i32 = 0b0100;
const GREATER: i32 = 0b0101;

macro_rules! floats {
    ($vector:ty, $value:ty: $add:ident, $mul:ident, $range:ident, $compare:ident, $add_where:ident, $sub_where:ident,
     $permute:ident, $reals:literal, $imaginaries:literal, $swapped:literal, $even:literal) => {
        lanes! { $vector:
            Sum, $value => $add;
            Prod, $value => $mul;
            Min, $value => |a, b| $add_where($range::<LESSER>(a, b), $compare::<_CMP_UNORD_Q>(a, b), a, b);
            Max, $value => |a, b| $add_where($range::<GREATER>(a, b), $compare::<_CMP_UNORD_Q>(a, b), a, b);
            // Not fused, so that it rounds as the other levels do.
            Prod, [$value; 2] => |a, b| {
                let straight = $mul($permute::<$reals>(a), b);
                let crossed = $mul($permute::<$imaginaries>(a), $permute::<$swapped>(b));
                $sub_where($add(straight, crossed), $even, straight, crossed)
            };
        }
    };
}

floats!(__m512, f32: _mm512_add_ps, _mm512_mul_ps, _mm512_range_ps, _mm512_cmp_ps_mask, _mm512_mask_add_ps,
    _mm512_mask_sub_ps, _mm512_permute_ps, 0xa0, 0xf5, 0xb1, 0x5555);
floats!(__m512d, f64: _mm512_add_pd, _mm512_mul_pd, _mm512_range_pd, _mm512_cmp_pd_mask, _mm512_mask_add_pd,
    _mm512_mask_sub_pd, _mm512_permute_pd, 0x00, 0xff, 0x55, 0x55);

avx512! {
    /// Combines the `len` bytes at `at`, which are fewer than a vector.
    ///
    /// # Safety
    /// The processor has the AVX-512 level. `len` bytes at `at` are readable in `left` and `right`, and writable in
    /// `out`.
    #[inline]
    unsafe fn partial<R: Lanes<T>, T>(left: *const u8, right: *const u8, out: *mut u8, at: usize, len: usize) {
        let mask = _bzhi_u64(u64::MAX, len as u32);
        // SAFETY: the mask selects the first `len` bytes at `at`, which this function's contract makes valid, and the
        // other bytes are not accessed.
        unsafe {
            let left = _mm512_maskz_loadu_epi8(mask, left.add(at).cast());
            let right = _mm512_maskz_loadu_epi8(mask, right.add(at).cast());
            _mm512_mask_storeu_epi8(out.add(at).cast(), mask, R::lanes(left, right));
        }
    }

    /// # Safety
    /// The processor has the AVX-512 level. 64 bytes at `at` are readable in `left` and `right`, and writable in `out`.
    #[inline]
    unsafe fn full<R: Lanes<T>, T>(left: *const u8, right: *const u8, out: *mut u8, at: usize) {
        // SAFETY: these unaligned accesses touch 64 bytes at `at`, which this function's contract makes valid in all
        // three arrays.
        unsafe {
            let (left, right) = (_mm512_loadu_si512(left.add(at).cast()), _mm512_loadu_si512(right.add(at).cast()));
            _mm512_storeu_si512(out.add(at).cast(), R::lanes(left, right));
        }
    }

    /// # Safety
    /// The processor has the AVX-512 level. 32 bytes at `at` are readable in `left` and `right`, and writable in `out`.
    #[inline]
    unsafe fn half<R: Lanes<T>, T>(left: *const u8, right: *const u8, out: *mut u8, at: usize) {
        // SAFETY: these unaligned accesses touch 32 bytes at `at`, which this function's contract makes valid in all
        // three arrays.
        unsafe {
            let load = |from: *const u8| _mm512_zextsi256_si512(_mm256_loadu_si256(from.add(at).cast()));
            _mm256_storeu_si256(out.add(at).cast(), _mm512_castsi512_si256(R::lanes(load(left), load(right))));
        }
    }

    /// A `KernelFn`. Stores are unmasked where they can be, because a load cannot be served from a
    /// masked store that is still in flight.
    ///
    /// # Safety
    /// The processor has the AVX-512 level. Each array is `len` valid bytes of whole values. `out` is writable, and for
    /// each input is either the same array or shares no byte with it.
    pub(super) unsafe extern "C" fn kernel<R: Lanes<T>, T: Copy>(left: *const u8, right: *const u8, out: *mut u8, len: usize) {
        let mut at = 0;
        // SAFETY: the conditions keep each step within the `len` bytes that this function's contract makes valid, and
        // each step starts at a whole value.
        unsafe {
            if len == size_of::<T>() {
                return block::<R, T, 1>(left, right, out, 0);
            }
            if len <= HALVES_UP_TO {
                while at + VECTOR / 2 <= len {
                    half::<R, T>(left, right, out, at);
                    at += VECTOR / 2;
                }
            } else if len >= ALIGN_FROM {
                let head = out.addr().wrapping_neg() % VECTOR;
                if head > 0 && head.is_multiple_of(size_of::<T>()) {
                    partial::<R, T>(left, right, out, 0, head);
                    at = head;
                }
                while at + 4 * VECTOR <= len {
                    (0..4).for_each(|step| full::<R, T>(left, right, out, at + step * VECTOR));
                    at += 4 * VECTOR;
                }
            }
            while at + VECTOR <= len {
                full::<R, T>(left, right, out, at);
                at += VECTOR;
            }
            if at < len {
                partial::<R, T>(left, right, out, at, len - at);
            }
        }
    }
}
