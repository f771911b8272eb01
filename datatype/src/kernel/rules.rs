//! What each operator does to two values. Every level gives exactly these results.

use half::f16;

/// An operator on values of `T`.
pub(super) trait Rule<T> {
    fn apply(left: T, right: T) -> T;
}

pub(super) struct Sum;
pub(super) struct Prod;
pub(super) struct Min;
pub(super) struct Max;
pub(super) struct BitAnd;
pub(super) struct BitOr;
pub(super) struct BitXor;
pub(super) struct And;
pub(super) struct Or;
pub(super) struct Xor;

/// A value and its index, as they are packed.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub(super) struct Pair<V, I>(V, I);

macro_rules! rules {
    ($($rule:ident for [$($value:ty),+] as $alias:ident = |$a:ident, $b:ident| $body:expr;)*) => {$($(
        const _: () = {
            type $alias = $value;
            impl Rule<$alias> for $rule {
                #[inline(always)]
                fn apply($a: $alias, $b: $alias) -> $alias {
                    $body
                }
            }
        };
    )+)*};
}

rules! {
    Sum for [u8, u16, u32, u64, u128] as T = |a, b| a.wrapping_add(b);
    Prod for [u8, u16, u32, u64, u128] as T = |a, b| a.wrapping_mul(b);
    Min for [u8, u16, u32, u64, u128, i8, i16, i32, i64, i128] as T = |a, b| a.min(b);
    Max for [u8, u16, u32, u64, u128, i8, i16, i32, i64, i128] as T = |a, b| a.max(b);
    BitAnd for [u8] as T = |a, b| a & b;
    BitOr for [u8] as T = |a, b| a | b;
    BitXor for [u8] as T = |a, b| a ^ b;
    And for [u8, u16, u32, u64, u128] as T = |a, b| T::from((a != 0) & (b != 0));
    Or for [u8, u16, u32, u64, u128] as T = |a, b| T::from((a | b) != 0);
    Xor for [u8, u16, u32, u64, u128] as T = |a, b| T::from((a != 0) ^ (b != 0));

    Sum for [f16, f32, f64] as T = |a, b| a + b;
    Prod for [f16, f32, f64] as T = |a, b| a * b;
    Prod for [[f16; 2], [f32; 2], [f64; 2]] as T = |a, b| [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]];
    // The two choices differ only for zeros of opposite sign and where there is a NaN. Merging their bits
    // then gives -0 or a NaN, with no branch to keep the compiler from vectorising.
    Min for [f16, f32, f64] as T = |a, b| {
        let (one, other) = (if a < b { a } else { b }, if b < a { b } else { a });
        T::from_bits(one.to_bits() | other.to_bits())
    };
    Max for [f16, f32, f64] as T = |a, b| -<Min as Rule<T>>::apply(-a, -b);
}

/// The pair whose value compares as `wanted`. A NaN beats any number, and ties go to the lesser index.
#[inline(always)]
fn locate<V: PartialOrd + Copy, I: PartialOrd + Copy>(
    a: Pair<V, I>,
    b: Pair<V, I>,
    wanted: std::cmp::Ordering,
) -> Pair<V, I> {
    let (Pair(left, left_index), Pair(right, right_index)) = (a, b);
    let is_nan = |value: V| value.partial_cmp(&value).is_none();
    let left_wins = match left.partial_cmp(&right) {
        Some(order) if order.is_ne() => order == wanted,
        None if is_nan(left) != is_nan(right) => is_nan(left),
        _ => left_index < right_index,
    };
    if left_wins { a } else { b }
}

impl<V: PartialOrd + Copy, I: PartialOrd + Copy> Rule<Pair<V, I>> for Min {
    #[inline(always)]
    fn apply(left: Pair<V, I>, right: Pair<V, I>) -> Pair<V, I> {
        locate(left, right, std::cmp::Ordering::Less)
    }
}

impl<V: PartialOrd + Copy, I: PartialOrd + Copy> Rule<Pair<V, I>> for Max {
    #[inline(always)]
    fn apply(left: Pair<V, I>, right: Pair<V, I>) -> Pair<V, I> {
        locate(left, right, std::cmp::Ordering::Greater)
    }
}
