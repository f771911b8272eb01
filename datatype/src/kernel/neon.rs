//! NEON kernels. Each gives the same results as its rule in `rules`.

use std::arch::aarch64::*;
use std::mem::transmute;

use super::one_by_one;
use super::rules::*;

const VECTOR: usize = 16;

/// A rule on a vector of values of `T`.
pub(super) trait VectorRule<T>: Rule<T> {
    fn apply_to_vectors(left: uint8x16_t, right: uint8x16_t) -> uint8x16_t;
}

macro_rules! vector_rules {
    ($($vector:ty { $($rule:ty, $value:ty => $apply:expr;)* })*) => {$($(
        impl VectorRule<$value> for $rule {
            #[inline(always)]
            #[allow(clippy::useless_transmute, reason = "some rules take vectors of bytes")]
            fn apply_to_vectors(left: uint8x16_t, right: uint8x16_t) -> uint8x16_t {
                // SAFETY: any 16 bytes are a vector of any type, and Linux requires NEON.
                unsafe {
                    let [left, right] = transmute::<[uint8x16_t; 2], [$vector; 2]>([left, right]);
                    let apply: unsafe fn($vector, $vector) -> $vector = $apply;
                    transmute::<$vector, uint8x16_t>(apply(left, right))
                }
            }
        }
    )*)*};
}

/// The logical rules. A test sets every bit of the values that are not 0, and a shift leaves one of those bits.
macro_rules! logical_rules {
    ($($vector:ty, $value:ty: $test:ident, $and:ident, $or:ident, $xor:ident, $shift:ident;)*) => {
        vector_rules! {$(
            $vector {
                And, $value => |a, b| $shift::<{ <$value>::BITS as i32 - 1 }>($and($test(a, a), $test(b, b)));
                Or, $value => |a, b| $shift::<{ <$value>::BITS as i32 - 1 }>($test($or(a, b), $or(a, b)));
                Xor, $value => |a, b| $shift::<{ <$value>::BITS as i32 - 1 }>($xor($test(a, a), $test(b, b)));
            }
        )*}
    };
}

logical_rules! {
    uint8x16_t, u8: vtstq_u8, vandq_u8, vorrq_u8, veorq_u8, vshrq_n_u8;
    uint16x8_t, u16: vtstq_u16, vandq_u16, vorrq_u16, veorq_u16, vshrq_n_u16;
    uint32x4_t, u32: vtstq_u32, vandq_u32, vorrq_u32, veorq_u32, vshrq_n_u32;
    uint64x2_t, u64: vtstq_u64, vandq_u64, vorrq_u64, veorq_u64, vshrq_n_u64;
}

// NEON's minimum and maximum of reals give NaN for a NaN and order -0 below +0, just as the rules do.
//
// A complex product is `re(a) * b`, plus `im(a) * b` with its parts swapped and one of them negated. The fused
// multiplication is by -1 or 1, so it rounds as a plain subtraction or addition does.
vector_rules! {
    uint8x16_t {
        Sum, u8 => vaddq_u8;
        Prod, u8 => vmulq_u8;
        Min, u8 => vminq_u8;
        Max, u8 => vmaxq_u8;
        BitAnd, u8 => vandq_u8;
        BitOr, u8 => vorrq_u8;
        BitXor, u8 => veorq_u8;
    }
    uint16x8_t {
        Sum, u16 => vaddq_u16;
        Prod, u16 => vmulq_u16;
        Min, u16 => vminq_u16;
        Max, u16 => vmaxq_u16;
    }
    uint32x4_t {
        Sum, u32 => vaddq_u32;
        Prod, u32 => vmulq_u32;
        Min, u32 => vminq_u32;
        Max, u32 => vmaxq_u32;
    }
    uint64x2_t {
        Sum, u64 => vaddq_u64;
        Min, u64 => |a, b| vbslq_u64(vcltq_u64(a, b), a, b);
        Max, u64 => |a, b| vbslq_u64(vcgtq_u64(a, b), a, b);
    }
    // NEON has no product of 64-bit integers.
    [u64; 2] {
        Prod, u64 => |a, b| [a[0].wrapping_mul(b[0]), a[1].wrapping_mul(b[1])];
    }
    int8x16_t {
        Min, i8 => vminq_s8;
        Max, i8 => vmaxq_s8;
    }
    int16x8_t {
        Min, i16 => vminq_s16;
        Max, i16 => vmaxq_s16;
    }
    int32x4_t {
        Min, i32 => vminq_s32;
        Max, i32 => vmaxq_s32;
    }
    int64x2_t {
        Min, i64 => |a, b| vbslq_s64(vcltq_s64(a, b), a, b);
        Max, i64 => |a, b| vbslq_s64(vcgtq_s64(a, b), a, b);
    }
    float32x4_t {
        Sum, f32 => vaddq_f32;
        Prod, f32 => vmulq_f32;
        Min, f32 => vminq_f32;
        Max, f32 => vmaxq_f32;
        Prod, [f32; 2] => |a, b| {
            let (straight, crossed) = (vmulq_f32(vtrn1q_f32(a, a), b), vmulq_f32(vtrn2q_f32(a, a), vrev64q_f32(b)));
            vfmaq_f32(straight, crossed, vld1q_f32([-1.0, 1.0, -1.0, 1.0].as_ptr()))
        };
    }
    float64x2_t {
        Sum, f64 => vaddq_f64;
        Prod, f64 => vmulq_f64;
        Min, f64 => vminq_f64;
        Max, f64 => vmaxq_f64;
        Prod, [f64; 2] => |a, b| {
            let (straight, crossed) = (vmulq_laneq_f64::<0>(b, a), vmulq_laneq_f64::<1>(vextq_f64::<1>(b, b), a));
            vfmaq_f64(straight, crossed, vld1q_f64([-1.0, 1.0].as_ptr()))
        };
    }
}

/// Combines `N` vectors at a time from byte `at` on, and returns where fewer are left.
///
/// # Safety
/// As for [`kernel`], and `at` starts a value.
#[inline(always)]
unsafe fn steps<R: VectorRule<T>, T, const N: usize>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    mut at: usize,
    len: usize,
) -> usize {
    while at + N * VECTOR <= len {
        // SAFETY: the vectors end at or before `len`, and the accesses are unaligned ones.
        unsafe {
            // All are read before any is written, which lets the compiler load and store them in pairs.
            let results: [_; N] = std::array::from_fn(|nth| {
                let at = at + nth * VECTOR;
                R::apply_to_vectors(vld1q_u8(left.add(at)), vld1q_u8(right.add(at)))
            });
            for (nth, result) in results.into_iter().enumerate() {
                vst1q_u8(out.add(at + nth * VECTOR), result);
            }
        }
        at += N * VECTOR;
    }
    at
}

/// # Safety
/// Each array is `len` valid bytes of whole values. `out` is writable, and for each input is either the same array or
/// shares no byte with it.
pub(super) unsafe extern "C" fn kernel<R: VectorRule<T>, T: Copy>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    len: usize,
) {
    // SAFETY: a vector holds whole values, so each call starts at one and gets the rest of the same valid arrays.
    unsafe {
        let at = steps::<R, T, 4>(left, right, out, 0, len);
        let at = steps::<R, T, 1>(left, right, out, at, len);
        if at < len {
            one_by_one::<R, T>(left.add(at), right.add(at), out.add(at), len - at);
        }
    }
}
