//! Complex numbers, and floats of 16 bits.

use std::fmt::Debug;

use half::{bf16, f16};
use num_complex::Complex;
use rmpi::ErrorKind::*;
use rmpi::op::{Builtin, Max, Min, Op, Product, Sum};
use rmpi::{Comm, Datatype, Result};

use crate::assert_fails;
use crate::datatypes::packed;

/// Compares `op` with `model` on three ranks. `of(rank, at)` is an operand so small that nothing is rounded.
fn reduces<T: Datatype + PartialEq + Debug, O: Op<T> + Op<[T; 2]> + 'static>(
    world: &Comm,
    of: impl Fn(usize, usize) -> T,
    op: O,
    model: impl Fn(T, T) -> T,
) -> Result<()> {
    let (rank, up_to) =
        (world.rank(), |last, at| (0..=last).map(|rank| of(rank, at)).reduce(&model).unwrap());
    assert_eq!(world.all_reduce(of(rank, 1), op)?, up_to(2, 1));
    assert_eq!(world.all_reduce([of(rank, 1), of(rank, 2)], op)?, [up_to(2, 1), up_to(2, 2)]);
    assert_eq!(world.scan(of(rank, 3), op)?, up_to(rank, 3));

    let long = |rank| Vec::from_iter((0..20_001).map(|at| of(rank, at)));
    let expected = |last| Vec::from_iter((0..20_001).map(|at| up_to(last, at)));
    assert!(world.iall_reduce(long(rank), op)?.wait()? == expected(2));
    let mut values = long(rank);
    world.all_reduce_in_place(&mut values, op)?;
    assert!(values == expected(2));
    let mut values = long(1);
    rmpi::reduce_local(&long(0), &mut values, op)?;
    assert!(values == expected(1));
    Ok(())
}

/// The same in a window, which starts with the operands of a fourth rank.
fn accumulates<T: Datatype + PartialEq + Debug>(
    world: &Comm,
    of: impl Fn(usize, usize) -> T,
    op: impl Builtin<T>,
    model: impl Fn(T, T) -> T,
) -> Result<()> {
    let (rank, mut window) = (world.rank(), world.window(5, of(3, 0))?);
    let mine = [0, 1, 2, 3].map(|at| of(rank, at));
    window.fence(|epoch| epoch.accumulate(&mine, 1, 1, op))?;
    let total = |at| (0..3).map(|rank| of(rank, at)).fold(of(3, 0), &model);
    let old = window.lock_shared(1, |epoch| epoch.fetch_and_op(of(0, 0), 1, 1 + rank, op))?;
    assert_eq!(old, total(rank));
    assert_eq!(window.lock_shared(1, |epoch| epoch.load(1, 1 + rank))?, model(old, of(0, 0)));
    window.free()
}

fn small(rank: usize, at: usize) -> f32 {
    [-2.0, 1.0, 3.0, -1.0, 2.0][(rank * 2 + at) % 5]
}

#[rmpi::test(ranks = 3)]
fn complex_numbers_add_and_multiply(world: &Comm) -> Result<()> {
    macro_rules! check {
        ($($float:ty = $from:expr),*) => {$(
            let of = |rank, at| Complex::new($from(small(rank, at)), $from(small(rank + 1, at / 2)));
            let plus = |a: Complex<$float>, b: Complex<$float>| Complex::new(a.re + b.re, a.im + b.im);
            let times = |a: Complex<$float>, b: Complex<$float>| {
                Complex::new(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)
            };
            reduces(world, of, Sum, plus)?;
            reduces(world, of, Product, times)?;
            accumulates(world, of, Sum, plus)?;
            accumulates(world, of, Product, times)?;
        )*};
    }
    check!(f32 = f32::from, f64 = f64::from, f16 = f16::from_f32);
    Ok(())
}

#[rmpi::test(ranks = 3)]
fn short_floats_have_all_four_operators(world: &Comm) -> Result<()> {
    macro_rules! check {
        ($($check:ident on $float:ty),*) => {$(
            let of = |rank, at| <$float>::from_f32(small(rank, at));
            $check(world, of, Sum, |a, b| a + b)?;
            $check(world, of, Product, |a, b| a * b)?;
            $check(world, of, Min, <$float>::min)?;
            $check(world, of, Max, <$float>::max)?;

            let odd = [if world.rank() == 1 { <$float>::NAN } else { <$float>::ONE }];
            assert!(world.all_reduce(odd, Min)?[0].is_nan() && world.all_reduce(odd, Max)?[0].is_nan());
            let zero = if world.rank() == 1 { <$float>::NEG_ZERO } else { <$float>::ZERO };
            assert!(world.all_reduce(zero, Min)?.is_sign_negative());
            assert!(world.all_reduce(zero, Max)?.is_sign_positive());
        )*};
    }
    check!(reduces on f16, reduces on bf16, accumulates on f16);
    Ok(())
}

#[test]
fn a_complex_of_any_datatype_is_its_two_parts() -> Result<()> {
    assert_eq!(packed(&Complex::new(1.5, -2.0)), packed(&[1.5, -2.0]));
    assert_eq!(packed(&Complex::new([1_f32; 2], [2.0; 2])), packed(&[1_f32, 1.0, 2.0, 2.0]));
    assert_eq!(packed(&Complex::new((1_u8, 0x0202_u16), (3, 0x0404))), [1, 2, 2, 3, 4, 4]);
    assert_fails(rmpi::unpack(&mut &[0, 2][..], &mut Complex::new(false, false)), InvalidData, "not a valid");
    let mut sums = [bf16::ONE];
    rmpi::reduce_local(&[bf16::ONE], &mut sums, Sum)?;
    assert_eq!(sums[0].to_f32(), 2.0);
    Ok(())
}

#[rmpi::test(ranks = 2)]
fn each_number_has_its_own_name(world: &Comm) -> Result<()> {
    fn mismatch<T: Datatype + Debug>(world: &Comm, value: impl Datatype, text: &str) -> Result<()> {
        match world.rank() {
            0 => world.send(&value, 1, 0)?,
            _ => assert_fails(world.recv_vec::<T>(0, 0), TypeMismatch, text),
        }
        Ok(())
    }
    mismatch::<Complex<f32>>(
        world,
        Complex::new(1.0, 2.0),
        "Complex<f64>, which is received as Complex<f32>",
    )?;
    mismatch::<f64>(world, Complex::new(1.0, 2.0), "sent Complex<f64>, which is received as f64")?;
    mismatch::<Complex<f16>>(world, Complex::new(1_u16, 2), "Complex, which is received as Complex<f16>")?;
    mismatch::<Complex<u32>>(world, Complex::new(1, 2), "Complex with other fields")?;
    mismatch::<bf16>(world, f16::ONE, "sent f16, which is received as bf16")?;
    mismatch::<u16>(world, bf16::ONE, "sent bf16, which is received as u16")
}
