//! The operators of reductions.
//!
//! The named operators run as vector code on numbers of up to 64 bits, and on arrays of them element by
//! element. Features add more numbers:
//!
//! | feature | types | operators |
//! | --- | --- | --- |
//! | `num-complex` | `Complex<f32>`, `Complex<f64>` | [`Sum`], [`Product`] |
//! | `half` | `f16` | [`Sum`], [`Product`], [`Min`], [`Max`] |
//! | `half` | `bf16` | the same, but at the speed of a closure, and not in a window |
//! | both | `Complex<f16>` | [`Sum`], [`Product`] |
//!
//! Any other combination is a closure, which works on every [`Datatype`]:
//!
//! ```
//! use rmpi::op::{Commutative, Max};
//!
//! # let world = rmpi::init()?.world();
//! let error = 0.25;
//! assert_eq!(world.all_reduce(error, Max)?, 0.25);
//!
//! // The largest error, and a rank that has it.
//! let larger = |a: (f64, usize), b: (f64, usize)| if a >= b { a } else { b };
//! let (_, rank) = world.all_reduce((error, world.rank()), Commutative(larger))?;
//! assert_eq!(rank, world.size() - 1);
//! # Ok::<(), rmpi::Error>(())
//! ```

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use rmpi_datatype::Operator;
use rmpi_dispatch::functions::process;
use rmpi_dispatch::{Callback, Combiner, Element};

pub(crate) use self::sealed::{Bind, Bound, Named};
use crate::process::PANICKED;
use crate::{Datatype, Result, exit};

/// A way to combine two values of `T`: an operator of this module, or a closure `Fn(T, T) -> T`.
///
/// A closure must be associative, and the same on all ranks. Its left argument stands for lower ranks than its
/// right one. It may run on any thread that is in MPI.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot combine values of `{T}`",
    note = "a closure `|a: {T}, b: {T}| ...` is an operator too, if it is `Copy + Send + Sync`"
)]
pub trait Op<T>: Bind<T> {}

/// The named operators, which are the ones that a [`Window`](crate::Window) applies atomically.
pub trait Builtin<T>: Op<T> + Named<T> {}

/// A closure whose arguments may change places, which allows faster algorithms.
#[derive(Clone, Copy, Debug)]
pub struct Commutative<F>(pub F);

mod sealed {
    use super::*;

    /// An operator as the runtime takes it.
    pub struct Bound {
        pub(crate) element: &'static Element,
        /// How many of those one value is.
        pub(crate) elements: usize,
        pub(crate) combiner: Combiner,
    }

    pub trait Bind<T>: Copy + Send + Sync {
        /// # Safety
        /// The operator must not be applied once a borrow in `self` has ended.
        #[doc(hidden)]
        unsafe fn bind(self) -> Result<Bound>;

        /// Sets `inout[i] = op(input[i], inout[i])`, as far as both slices go.
        #[doc(hidden)]
        fn apply(self, input: &[T], inout: &mut [T]) -> Result<()>;
    }

    /// One of the standard's operators, which is defined on `T`.
    pub trait Named<T>: Copy + Send + Sync {
        #[doc(hidden)]
        const OPERATOR: Operator;
        /// How many elements one `T` is.
        #[doc(hidden)]
        const COUNT: usize;
        #[doc(hidden)]
        fn element() -> &'static Element;
    }

    /// A type that named operators combine, or an array of one.
    pub trait Elements: Datatype {
        #[doc(hidden)]
        const COUNT: usize;
        #[doc(hidden)]
        fn element() -> &'static Element;

        #[doc(hidden)]
        #[inline(always)]
        fn combiner(operator: Operator) -> Combiner {
            Combiner::Builtin(operator)
        }
    }

    /// The runtime has kernels for it, which a window needs.
    pub trait Predefined: Elements {}
    pub trait Numbers: Elements {}
    pub trait Ordered: Elements {}
    pub trait Integers: Elements {}
    pub trait Booleans: Elements {}
}

use sealed::{Booleans, Elements, Integers, Numbers, Ordered, Predefined};

macro_rules! elements {
    ($($scalar:ty = $name:literal: $($class:ident),+;)*) => {$(
        impl Elements for $scalar {
            const COUNT: usize = 1;

            #[inline]
            fn element() -> &'static Element {
                static ELEMENT: LazyLock<Element> = LazyLock::new(|| Element::named($name));
                &ELEMENT
            }
        }
        impl Predefined for $scalar {}
        $(impl $class for $scalar {})+
    )*};
}

elements! {
    u8 = "MPI_UINT8_T": Numbers, Ordered, Integers;
    u16 = "MPI_UINT16_T": Numbers, Ordered, Integers;
    u32 = "MPI_UINT32_T": Numbers, Ordered, Integers;
    u64 = "MPI_UINT64_T": Numbers, Ordered, Integers;
    usize = "MPI_UINT64_T": Numbers, Ordered, Integers;
    i8 = "MPI_INT8_T": Numbers, Ordered, Integers;
    i16 = "MPI_INT16_T": Numbers, Ordered, Integers;
    i32 = "MPI_INT32_T": Numbers, Ordered, Integers;
    i64 = "MPI_INT64_T": Numbers, Ordered, Integers;
    isize = "MPI_INT64_T": Numbers, Ordered, Integers;
    f32 = "MPI_FLOAT": Numbers, Ordered;
    f64 = "MPI_DOUBLE": Numbers, Ordered;
    bool = "MPI_C_BOOL": Booleans;
}

#[cfg(feature = "num-complex")]
elements! {
    num_complex::Complex<f32> = "MPI_C_COMPLEX": Numbers;
    num_complex::Complex<f64> = "MPI_C_DOUBLE_COMPLEX": Numbers;
}

#[cfg(feature = "half")]
elements! {
    half::f16 = "MPI_REAL2": Numbers, Ordered;
}

#[cfg(all(feature = "num-complex", feature = "half"))]
elements! {
    num_complex::Complex<half::f16> = "MPI_COMPLEX4": Numbers;
}

/// MPI has no such type, so closures stand in for the runtime's kernels.
#[cfg(feature = "half")]
const _: () = {
    use half::bf16;

    fn least(a: bf16, b: bf16) -> bf16 {
        if a.is_nan() || b.is_nan() { bf16::NAN } else { std::cmp::min_by(a, b, bf16::total_cmp) }
    }

    impl Elements for bf16 {
        const COUNT: usize = 1;

        fn element() -> &'static Element {
            u16::element()
        }

        fn combiner(operator: Operator) -> Combiner {
            // SAFETY: these closures borrow nothing.
            unsafe {
                match operator {
                    Operator::Sum => user_combiner(|a: bf16, b| a + b, true),
                    Operator::Prod => user_combiner(|a: bf16, b| a * b, true),
                    Operator::Min => user_combiner(least, true),
                    Operator::Max => user_combiner(|a: bf16, b| -least(-a, -b), true),
                    _ => unreachable!("no other operator is defined on `Numbers` or `Ordered`"),
                }
            }
        }
    }

    impl Numbers for bf16 {}
    impl Ordered for bf16 {}
};

impl<T: Elements, const N: usize> Elements for [T; N] {
    const COUNT: usize = N * T::COUNT;

    #[inline]
    fn element() -> &'static Element {
        T::element()
    }

    #[inline(always)]
    fn combiner(operator: Operator) -> Combiner {
        T::combiner(operator)
    }
}

impl<T: Predefined, const N: usize> Predefined for [T; N] {}
impl<T: Numbers, const N: usize> Numbers for [T; N] {}
impl<T: Ordered, const N: usize> Ordered for [T; N] {}
impl<T: Integers, const N: usize> Integers for [T; N] {}
impl<T: Booleans, const N: usize> Booleans for [T; N] {}

macro_rules! operators {
    ($($(#[$doc:meta])* $name:ident = $operator:ident on $class:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl<T: $class> Op<T> for $name {}
        impl<T: $class + Predefined> Builtin<T> for $name {}

        impl<T: $class + Predefined> Named<T> for $name {
            const OPERATOR: Operator = Operator::$operator;
            const COUNT: usize = T::COUNT;

            #[inline]
            fn element() -> &'static Element {
                T::element()
            }
        }

        impl<T: $class> Bind<T> for $name {
            #[inline(always)]
            unsafe fn bind(self) -> Result<Bound> {
                let combiner = T::combiner(Operator::$operator);
                Ok(Bound { element: T::element(), elements: T::COUNT, combiner })
            }

            #[inline(always)]
            fn apply(self, input: &[T], inout: &mut [T]) -> Result<()> {
                let count = input.len().min(inout.len()) * T::COUNT;
                let reducer = T::combiner(Operator::$operator).bind(T::element())?;
                // SAFETY: both slices hold `count` elements, and cannot overlap.
                unsafe { reducer.apply(input.as_ptr().cast(), inout.as_mut_ptr().cast(), count) };
                Ok(())
            }
        }
    )*};
}

operators! {
    /// Adds numbers. Integers wrap.
    Sum = Sum on Numbers;
    /// Multiplies numbers. Integers wrap.
    Product = Prod on Numbers;
    /// The least number, or NaN if there is one. Complex numbers have no order:
    ///
    /// ```compile_fail,E0277
    /// # let world = rmpi::init()?.world();
    /// world.all_reduce(num_complex::Complex::new(1.0, 2.0), rmpi::op::Min)?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    Min = Min on Ordered;
    /// The greatest number, or NaN if there is one.
    Max = Max on Ordered;
    /// `&` on integers.
    BitAnd = BitAnd on Integers;
    /// `|` on integers.
    BitOr = BitOr on Integers;
    /// `^` on integers.
    BitXor = BitXor on Integers;
    /// Whether all of some `bool`s are true.
    And = And on Booleans;
    /// Whether any of some `bool`s is true.
    Or = Or on Booleans;
    /// Whether an odd number of some `bool`s is true.
    Xor = Xor on Booleans;
}

impl<T: Datatype, F: Fn(T, T) -> T + Copy + Send + Sync> Op<T> for F {}

impl<T: Datatype, F: Fn(T, T) -> T + Copy + Send + Sync> Bind<T> for F {
    unsafe fn bind(self) -> Result<Bound> {
        // SAFETY: `Bind::bind` forbids applying the operator after a borrow in the closure `self` has ended.
        unsafe { bind_closure(self, false) }
    }

    fn apply(self, input: &[T], inout: &mut [T]) -> Result<()> {
        input.iter().zip(inout).for_each(|(left, right)| *right = self(*left, *right));
        Ok(())
    }
}

impl<T: Datatype, F: Fn(T, T) -> T + Copy + Send + Sync> Op<T> for Commutative<F> {}

impl<T: Datatype, F: Fn(T, T) -> T + Copy + Send + Sync> Bind<T> for Commutative<F> {
    unsafe fn bind(self) -> Result<Bound> {
        // SAFETY: the closure is all that `self` holds, so `Bind::bind` forbids applying the operator after its borrows
        // have ended.
        unsafe { bind_closure(self.0, true) }
    }

    fn apply(self, input: &[T], inout: &mut [T]) -> Result<()> {
        self.0.apply(input, inout)
    }
}

/// # Safety
/// The operator must not be applied once a borrow in `closure` has ended.
unsafe fn bind_closure<T: Datatype>(
    closure: impl Fn(T, T) -> T + Copy + Send + Sync,
    commutative: bool,
) -> Result<Bound> {
    // SAFETY: this function's contract is the same.
    let combiner = unsafe { user_combiner(closure, commutative) };
    Ok(Bound { element: T::SHAPE.datatype()?, elements: 1, combiner })
}

/// # Safety
/// The operator must not be applied once a borrow in `closure` has ended.
unsafe fn user_combiner<T: Datatype>(
    closure: impl Fn(T, T) -> T + Copy + Send + Sync,
    commutative: bool,
) -> Combiner {
    let function = move |(left, right, count): (*const u8, *mut u8, usize)| {
        // SAFETY: the runtime gives `count` values on each side, in their own layout and with all their padding.
        let all = || unsafe { combine(closure, left.cast(), right.cast(), count) };
        // Any call of this thread may run the operator, so what that call has borrowed is not known.
        let at_exit = || Err("the operator of a reduction");
        // Unwinding would leave transfers under way into memory that is then freed. The payload is never dropped,
        // because that may panic again.
        if let Err(_payload) = catch_unwind(AssertUnwindSafe(|| exit::guard(&at_exit, all))) {
            process::abort(PANICKED, "the operator of a reduction panicked");
        }
    };
    // SAFETY: this function's contract forbids calls once the borrows have ended, and a closure that is `Copy` has
    // nothing to drop later.
    Combiner::User(unsafe { Callback::borrowing(function) }, commutative)
}

/// Sets `right[i] = closure(left[i], right[i])`. An invalid operand is passed on as the result, so that validating
/// the result reports it.
///
/// # Safety
/// Both point to `count` places for a `T`, of any alignment, in which all but the padding is initialised.
unsafe fn combine<T: Datatype>(closure: impl Fn(T, T) -> T, left: *const T, right: *mut T, count: usize) {
    for at in 0..count {
        // SAFETY: `at` is below `count`, so this function's contract makes both places initialised. A `T` is read only
        // after `valid` has accepted its bytes.
        unsafe {
            let (left, right) = (left.add(at), right.add(at));
            let valid = |value: *const T| !T::SHAPE.restricted || T::SHAPE.allows(value.cast());
            if !valid(left) {
                right.cast::<u8>().copy_from(left.cast(), size_of::<T>());
            } else if valid(right) {
                right.write_unaligned(closure(left.read_unaligned(), right.read_unaligned()));
            }
        }
    }
}
