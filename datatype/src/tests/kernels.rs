//! Every kernel on every level, against arithmetic done in the widest types.

use half::f16;

use super::{Guarded, noise, on_every_level};
use crate::{Kernel, Operator, Operator::*, Primitive, Primitive::*};

fn signed(primitive: Primitive) -> bool {
    matches!(primitive, I8 | I16 | I32 | I64 | I128 | Long)
}

fn integer(primitive: Primitive, bytes: &[u8]) -> u128 {
    let negative = signed(primitive) && bytes[bytes.len() - 1] >= 0x80;
    let mut wide = [if negative { 0xff } else { 0 }; 16];
    wide[..bytes.len()].copy_from_slice(bytes);
    u128::from_le_bytes(wide)
}

/// The real type that a primitive's parts have.
fn real_part(primitive: Primitive) -> Option<Primitive> {
    match primitive {
        F16 | ComplexF16 => Some(F16),
        F32 | ComplexF32 | F32F32 => Some(F32),
        F64 | ComplexF64 | F64F64 => Some(F64),
        _ => None,
    }
}

fn number(primitive: Primitive, bytes: &[u8]) -> f64 {
    match primitive {
        F16 => f16::from_le_bytes(bytes.try_into().unwrap()).into(),
        F32 => f32::from_le_bytes(bytes.try_into().unwrap()).into(),
        F64 => f64::from_le_bytes(bytes.try_into().unwrap()),
        _ => integer(primitive, bytes) as i128 as f64,
    }
}

/// Every NaN gives the same bytes.
fn encode(primitive: Primitive, value: f64) -> Vec<u8> {
    let value = if value.is_nan() { f64::NAN } else { value };
    match primitive {
        F16 => f16::from_f64(value).to_le_bytes().into(),
        F32 => (value as f32).to_le_bytes().into(),
        F64 => value.to_le_bytes().into(),
        _ => (value as i128).to_le_bytes()[..primitive.size()].into(),
    }
}

fn reference(operator: Operator, primitive: Primitive, left: &[u8], right: &[u8]) -> Vec<u8> {
    if matches!(operator, Replace | NoOp) {
        return if operator == Replace { left } else { right }.into();
    }
    if let Some((value, index)) = primitive.pair() {
        let key = |pair: &[u8]| {
            let (found, at) = (number(value, &pair[..value.size()]), number(index, &pair[value.size()..]));
            let ordered = if operator == MinLoc { found } else { -found };
            (!found.is_nan(), if found.is_nan() { 0.0 } else { ordered }, at)
        };
        return if key(left) < key(right) { left } else { right }.into();
    }
    if let Some(part) = real_part(primitive) {
        let [a, b] = [left, right]
            .map(|bytes| bytes.chunks(part.size()).map(|one| number(part, one)).collect::<Vec<_>>());
        let times = |x: f64, y: f64| number(part, &encode(part, x * y));
        let result = match (operator, &a[..], &b[..]) {
            (Sum, ..) => a.iter().zip(&b).map(|(a, b)| a + b).collect(),
            (Prod, &[a, i], &[b, j]) => vec![times(a, b) - times(i, j), times(a, j) + times(i, b)],
            (Prod, ..) => vec![a[0] * b[0]],
            _ if a[0].is_nan() || b[0].is_nan() => vec![f64::NAN],
            _ if a[0].total_cmp(&b[0]).is_lt() == (operator == Min) => a,
            _ => b,
        };
        return result.into_iter().flat_map(|value| encode(part, value)).collect();
    }
    let (a, b) = (integer(primitive, left), integer(primitive, right));
    let less = if signed(primitive) { (a as i128) < b as i128 } else { a < b };
    let result = match operator {
        Sum => a.wrapping_add(b),
        Prod => a.wrapping_mul(b),
        BitAnd => a & b,
        BitOr => a | b,
        BitXor => a ^ b,
        And => u128::from(a != 0 && b != 0),
        Or => u128::from(a != 0 || b != 0),
        Xor => u128::from((a != 0) != (b != 0)),
        _ if less == (operator == Min) => a,
        _ => b,
    };
    result.to_le_bytes()[..left.len()].into()
}

/// Values that are often zero, extreme, equal or not a number.
fn operands(primitive: Primitive, count: usize, seed: u64) -> Vec<u8> {
    const REALS: [f64; 10] =
        [0.0, -0.0, 1.0, -2.5, 3.0, 0.1, 7.7, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let mut bytes = noise(count * primitive.size(), seed);
    for value in bytes.chunks_mut(primitive.size()) {
        let (choice, last) = (usize::from(value[0]), value.len() - 1);
        if let Some((first, index)) = primitive.pair() {
            value.copy_from_slice(
                &[encode(first, REALS[choice % 10].clamp(-9.0, 9.0)), encode(index, (choice / 10) as f64)]
                    .concat(),
            );
        } else if let Some(part) = real_part(primitive) {
            value
                .chunks_mut(part.size())
                .for_each(|one| one.copy_from_slice(&encode(part, REALS[usize::from(one[0]) % 10])));
        } else if choice % 2 == 0 {
            value.fill(if choice % 8 == 0 { 0xff } else { 0 });
            value[last] |= if choice % 8 == 2 { 0x80 } else { 0 };
        }
    }
    bytes
}

fn canonical(operator: Operator, primitive: Primitive, bytes: &[u8]) -> Vec<u8> {
    match real_part(primitive).filter(|_| matches!(operator, Sum | Prod | Min | Max)) {
        Some(part) => bytes.chunks(part.size()).flat_map(|one| encode(part, number(part, one))).collect(),
        None => bytes.into(),
    }
}

#[test]
fn every_kernel_matches_the_reference_at_any_length_and_alignment() {
    const LONGEST: usize = 1400;
    let mut fences = [(); 3].map(|()| Guarded::new(2 * LONGEST));
    let mut tested = 0;
    for (&operator, &primitive) in
        Operator::ALL.iter().flat_map(|op| Primitive::ALL.iter().map(move |p| (op, p)))
    {
        if Kernel::find(operator, primitive).is_none() {
            continue;
        }
        tested += 1;
        let width = primitive.size();
        let [left, right] = [1, 2].map(|seed| operands(primitive, LONGEST / width, seed));
        let pairs = left.chunks(width).zip(right.chunks(width));
        let expected: Vec<_> = pairs.flat_map(|(a, b)| reference(operator, primitive, a, b)).collect();
        let counts = (0..=(130 / width)).chain([511, 513, 640, 1023, LONGEST].map(|len| len / width));
        for (round, len) in counts.map(|count| count * width).enumerate() {
            on_every_level(|level| {
                // Spare bytes after the output shift its alignment, and must survive.
                let spare = [0, 0, 1, 8, 0][round % 5];
                let with_spare = |bytes: &[u8]| [&bytes[..len], &[0xa5; 8][..spare]].concat();
                let [a, b, c] = &mut fences;
                let mut arrays = [
                    a.place(&with_spare(&left), true),
                    b.place(&with_spare(&right), true),
                    c.place(&with_spare(&left), true),
                ];
                let pointers = arrays.each_mut().map(|array| array.as_mut_ptr());
                let kernel = Kernel::find(operator, primitive).unwrap();
                // SAFETY: each array holds `len` bytes, and the output is one of the three.
                unsafe { kernel.combine(pointers[0], pointers[1], pointers[round % 3], len / width) };
                let (out, after) = arrays[round % 3].split_at(len);
                let right =
                    canonical(operator, primitive, out) == expected[..len] && after == &[0xa5; 8][..spare];
                assert!(right, "{operator:?} on {len} bytes of {primitive:?} at level {level:?}");
            });
        }
    }
    // Ten operators on the integers, then reals, complexes, logicals, bytes, pairs, and the two copies.
    assert_eq!(tested, 10 * 12 + 4 * 3 + 2 * 3 + 3 * 5 + 3 + 2 * 7 + 2 * Primitive::ALL.len());
}

#[test]
fn small_sums_wrap_in_every_position_of_long_arrays_too() {
    on_every_level(|_| {
        for len in [67, 300_001] {
            let (input, mut inout) = (vec![200u8; len], vec![200u8; len]);
            let out = inout.as_mut_ptr();
            // SAFETY: both arrays hold `len` values.
            unsafe { Kernel::find(Sum, U8).unwrap().combine(input.as_ptr(), out, out, len) };
            assert!(inout.iter().all(|&sum| sum == 144));
        }
    });
}
