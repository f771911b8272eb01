//! Reduction kernels: one operator applied to two packed arrays of one primitive.

#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod rules;

use std::sync::atomic::{Ordering, compiler_fence};

use crate::level::Level;
use crate::{Error, Primitive, Result};
use rules::*;

/// How two values combine.
///
/// Integer arithmetic wraps. `Min` and `Max` give NaN if either operand is NaN, and order -0 below +0,
/// so their result never depends on the order of the operands. The logical operators take any value
/// but 0 as true, and give 1 or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum Operator {
    /// Addition.
    Sum,
    /// Multiplication.
    Prod,
    /// The lesser.
    Min,
    /// The greater.
    Max,
    /// Bitwise and.
    BitAnd,
    /// Bitwise or.
    BitOr,
    /// Bitwise exclusive or.
    BitXor,
    /// Logical and.
    And,
    /// Logical or.
    Or,
    /// Logical exclusive or.
    Xor,
    /// The pair with the lesser value, or a NaN; of equals, the one with the lesser index.
    MinLoc,
    /// The pair with the greater value, or a NaN; of equals, the one with the lesser index.
    MaxLoc,
    /// The left operand.
    Replace,
    /// The right operand.
    NoOp,
}

impl Operator {
    /// Every operator.
    pub const ALL: &[Operator] = {
        use Operator::*;
        &[Sum, Prod, Min, Max, BitAnd, BitOr, BitXor, And, Or, Xor, MinLoc, MaxLoc, Replace, NoOp]
    };
}

/// A kernel's code: `(left, right, out, length in bytes)`, under the terms of [`Kernel::combine`].
pub type KernelFn = unsafe extern "C" fn(*const u8, *const u8, *mut u8, usize);

/// The fastest code that this processor has for one operator on one primitive.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    function: KernelFn,
    width: usize,
}

impl Kernel {
    /// `None` if the operator means nothing on the primitive, and for arithmetic on long doubles and
    /// 128-bit floats, which Rust lacks.
    #[inline]
    pub fn find(operator: Operator, primitive: Primitive) -> Option<Kernel> {
        let function = TABLE[Level::current() as usize][operator as usize][primitive as usize]?;
        Some(Kernel { function, width: primitive.size() })
    }

    /// The kernel for data that consists of `primitive` alone.
    pub(crate) fn require(operator: Operator, primitive: Option<Primitive>) -> Result<Kernel> {
        primitive
            .and_then(|primitive| Kernel::find(operator, primitive))
            .ok_or(Error::Operator { operator, primitive })
    }

    /// A kernel from elsewhere, for values of `primitive`.
    pub const fn from_fn(primitive: Primitive, function: KernelFn) -> Kernel {
        Kernel { function, width: primitive.size() }
    }

    /// The bytes in one value. Pairs are packed, with no padding.
    #[inline]
    pub fn width(&self) -> usize {
        self.width
    }

    /// Sets `out[i] = left[i] op right[i]` for `elements` values, at any alignment.
    ///
    /// # Safety
    /// Each array is `elements * width()` valid bytes. `out` is writable, and for each input is either
    /// the same array or shares no byte with it.
    #[inline]
    pub unsafe fn combine(&self, left: *const u8, right: *const u8, out: *mut u8, elements: usize) {
        // SAFETY: this method's contract is that of a `KernelFn`, and `find` chose code for a level that the processor
        // has.
        unsafe { (self.function)(left, right, out, elements * self.width) }
    }
}

const LEVELS: usize = if cfg!(target_arch = "x86_64") {
    4
} else if cfg!(target_arch = "aarch64") {
    2
} else {
    1
};

/// One operator on one primitive, by level.
type Versions = [KernelFn; LEVELS];

static TABLE: [[[Option<KernelFn>; Primitive::ALL.len()]; Operator::ALL.len()]; LEVELS] = {
    let mut table = [[[None; Primitive::ALL.len()]; Operator::ALL.len()]; LEVELS];
    let mut index = 0;
    while index < LEVELS * Operator::ALL.len() * Primitive::ALL.len() {
        #[allow(clippy::modulo_one, reason = "some processors have only one level")]
        let (level, rest) = (index % LEVELS, index / LEVELS);
        let (operator, primitive) = (rest % Operator::ALL.len(), rest / Operator::ALL.len());
        if let Some(versions) = select(Operator::ALL[operator], Primitive::ALL[primitive]) {
            table[level][operator][primitive] = Some(versions[level]);
        }
        index += 1;
    }
    table
};

const fn select(operator: Operator, primitive: Primitive) -> Option<Versions> {
    use Primitive::*;

    /// One value at a time on every level.
    macro_rules! plain {
        ($rule:ty, $value:ty) => {
            [one_by_one::<$rule, $value> as KernelFn; LEVELS]
        };
    }
    macro_rules! wide {
        ($rule:ty, $value:ty) => {
            [
                blocks::<$rule, $value, { BLOCK / size_of::<$value>() }>,
                #[cfg(target_arch = "aarch64")]
                neon::kernel::<$rule, $value>,
                #[cfg(target_arch = "x86_64")]
                blocks_avx2::<$rule, $value, { BLOCK / size_of::<$value>() }>,
                #[cfg(target_arch = "x86_64")]
                avx512::kernel::<$rule, $value>,
                #[cfg(target_arch = "x86_64")]
                avx512::kernel::<$rule, $value>,
            ]
        };
    }
    /// For rules in which the sign plays no part.
    macro_rules! by_width {
        ($rule:ty) => {
            match primitive.size() {
                1 => wide!($rule, u8),
                2 => wide!($rule, u16),
                4 => wide!($rule, u32),
                8 => wide!($rule, u64),
                _ => plain!($rule, u128),
            }
        };
    }
    macro_rules! real {
        ($rule:ty) => {
            match primitive {
                F16 => plain!($rule, half::f16),
                F32 => wide!($rule, f32),
                F64 => wide!($rule, f64),
                _ => return None,
            }
        };
    }
    macro_rules! ordered {
        ($rule:ty) => {
            match primitive {
                I8 => wide!($rule, i8),
                I16 => wide!($rule, i16),
                I32 => wide!($rule, i32),
                I64 | Long => wide!($rule, i64),
                I128 => plain!($rule, i128),
                U8 | U16 | U32 | U64 | UnsignedLong | U128 => by_width!($rule),
                _ => real!($rule),
            }
        };
    }
    macro_rules! located {
        ($rule:ty) => {
            match primitive {
                I16I32 => plain!($rule, Pair<i16, i32>),
                I32I32 => plain!($rule, Pair<i32, i32>),
                LongI32 => plain!($rule, Pair<i64, i32>),
                F32I32 => plain!($rule, Pair<f32, i32>),
                F64I32 => plain!($rule, Pair<f64, i32>),
                F32F32 => plain!($rule, Pair<f32, f32>),
                F64F64 => plain!($rule, Pair<f64, f64>),
                _ => return None,
            }
        };
    }

    let integer = matches!(primitive, I8 | I16 | I32 | I64 | I128 | Long)
        || matches!(primitive, U8 | U16 | U32 | U64 | U128 | UnsignedLong);
    let bits = integer || matches!(primitive, Byte);
    let truth = integer || matches!(primitive, Bool | Bool16 | Bool32 | Bool64 | Bool128);
    Some(match (operator, primitive) {
        (Operator::Sum, _) if integer => by_width!(Sum),
        (Operator::Sum, ComplexF16) => plain!(Sum, half::f16),
        (Operator::Sum, ComplexF32) => wide!(Sum, f32),
        (Operator::Sum, ComplexF64) => wide!(Sum, f64),
        (Operator::Sum, _) => real!(Sum),
        (Operator::Prod, _) if integer => by_width!(Prod),
        (Operator::Prod, ComplexF16) => plain!(Prod, [half::f16; 2]),
        (Operator::Prod, ComplexF32) => wide!(Prod, [f32; 2]),
        (Operator::Prod, ComplexF64) => wide!(Prod, [f64; 2]),
        (Operator::Prod, _) => real!(Prod),
        (Operator::Min, _) => ordered!(Min),
        (Operator::Max, _) => ordered!(Max),
        (Operator::BitAnd, _) if bits => wide!(BitAnd, u8),
        (Operator::BitOr, _) if bits => wide!(BitOr, u8),
        (Operator::BitXor, _) if bits => wide!(BitXor, u8),
        (Operator::And, _) if truth => by_width!(And),
        (Operator::Or, _) if truth => by_width!(Or),
        (Operator::Xor, _) if truth => by_width!(Xor),
        (Operator::MinLoc, _) => located!(Min),
        (Operator::MaxLoc, _) => located!(Max),
        (Operator::Replace, _) => [choose::<true> as KernelFn; LEVELS],
        (Operator::NoOp, _) => [choose::<false> as KernelFn; LEVELS],
        _ => return None,
    })
}

/// The bytes that the compiler is given to vectorise at a time.
const BLOCK: usize = 32;

/// From this many bytes up, it pays to align the stores.
const ALIGN_FROM: usize = 512;

/// The `KernelFn` that copies one operand.
///
/// # Safety
/// Each array is `len` valid bytes. `out` is writable, and for each input is either the same array or shares no byte
/// with it.
unsafe extern "C" fn choose<const LEFT: bool>(left: *const u8, right: *const u8, out: *mut u8, len: usize) {
    let source = if LEFT { left } else { right };
    if source != out && len > 0 {
        // SAFETY: `source` is not `out`, so this function's contract makes them `len` valid bytes that do not overlap.
        unsafe { std::ptr::copy_nonoverlapping(source, out, len) }
    }
}

/// The `N` results at byte `at`.
///
/// # Safety
/// `N` values at byte `at` are readable in `left` and `right`.
#[inline(always)]
unsafe fn results<R: Rule<T>, T: Copy, const N: usize>(
    left: *const u8,
    right: *const u8,
    at: usize,
) -> [T; N] {
    // SAFETY: this function's contract makes `N` values valid at `at`, and the reads are unaligned ones.
    let (left, mut values) = unsafe {
        (left.add(at).cast::<[T; N]>().read_unaligned(), right.add(at).cast::<[T; N]>().read_unaligned())
    };
    for index in 0..N {
        values[index] = R::apply(left[index], values[index]);
    }
    values
}

/// Combines the `N` values at byte `at`. All are read before any is written, which lets the compiler
/// vectorise although `out` may be an input.
///
/// # Safety
/// `N` values at byte `at` are readable in `left` and `right`, and writable in `out`.
#[inline(always)]
unsafe fn block<R: Rule<T>, T: Copy, const N: usize>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    at: usize,
) {
    // SAFETY: this function's contract makes `N` values valid at `at`, and the write is an unaligned one.
    unsafe { out.add(at).cast::<[T; N]>().write_unaligned(results::<R, T, N>(left, right, at)) }
}

/// # Safety
/// Each array is `len` valid bytes of whole values. `out` is writable, and for each input is either the same array or
/// shares no byte with it.
#[inline(never)]
unsafe extern "C" fn one_by_one<R: Rule<T>, T: Copy>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    len: usize,
) {
    let mut at = 0;
    while at < len {
        // SAFETY: `len` is whole values by this function's contract, so one more lies at `at` in each array.
        unsafe { block::<R, T, 1>(left, right, out, at) };
        at += size_of::<T>();
    }
}

/// Combines the whole blocks from byte `at` up to byte `end`.
///
/// # Safety
/// Those bytes are readable in `left` and `right`, and writable in `out`. `N` values are [`BLOCK`] bytes.
#[inline(always)]
unsafe fn run_of_blocks<R: Rule<T>, T: Copy, const N: usize>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    mut at: usize,
    end: usize,
) {
    while at + BLOCK <= end {
        // SAFETY: the block ends at or before `end`.
        unsafe { block::<R, T, N>(left, right, out, at) };
        at += BLOCK;
        // This costs no instruction, and stops the compiler from vectorising across blocks as well.
        compiler_fence(Ordering::SeqCst);
    }
}

/// # Safety
/// Each array is `len` valid bytes of whole values. `out` is writable, and for each input is either the same array or
/// shares no byte with it. `N` values are [`BLOCK`] bytes.
#[inline(always)]
unsafe extern "C" fn blocks<R: Rule<T>, T: Copy, const N: usize>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    len: usize,
) {
    // SAFETY: the conditions keep each block within the `len` bytes that this function's contract makes valid, and
    // each starts at a whole value.
    unsafe {
        if len < ALIGN_FROM {
            let whole = len - len % BLOCK;
            run_of_blocks::<R, T, N>(left, right, out, 0, whole);
            if whole < len {
                one_by_one::<R, T>(left.add(whole), right.add(whole), out.add(whole), len - whole);
            }
            return;
        }
        // The first and the last block overlap the aligned ones, so they are computed before those and stored after.
        let (first, last) =
            (results::<R, T, N>(left, right, 0), results::<R, T, N>(left, right, len - BLOCK));
        let mut at = BLOCK - out.addr() % BLOCK / size_of::<T>() * size_of::<T>();
        while at + 4 * BLOCK <= len {
            run_of_blocks::<R, T, N>(left.add(at), right.add(at), out.add(at), 0, 4 * BLOCK);
            at += 4 * BLOCK;
        }
        run_of_blocks::<R, T, N>(left, right, out, at, len);
        out.cast::<[T; N]>().write_unaligned(first);
        out.add(len - BLOCK).cast::<[T; N]>().write_unaligned(last);
    }
}

/// # Safety
/// The processor has AVX2. Each array is `len` valid bytes of whole values. `out` is writable, and for each input is
/// either the same array or shares no byte with it. `N` values are [`BLOCK`] bytes.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe extern "C" fn blocks_avx2<R: Rule<T>, T: Copy, const N: usize>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    len: usize,
) {
    // SAFETY: this only compiles `blocks` for AVX2, and this function's contract gives it the same valid arrays.
    unsafe { blocks::<R, T, N>(left, right, out, len) }
}
