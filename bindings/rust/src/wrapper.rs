//! Types from other crates, which the orphan rule keeps from deriving [`Datatype`].

use std::mem::ManuallyDrop;
use std::slice;

use crate::Datatype;
use crate::datatype::Shape;

/// A [`Datatype`] that stands for a type from another crate, and converts its slices and vectors with no copy.
///
/// Deriving `Datatype` implements this for a `#[repr(transparent)]` struct whose one field has an `rmpi` attribute:
///
/// ```
/// use rmpi::Wrapper;
///
/// mod geometry {
///     #[derive(Clone, Copy, Debug, PartialEq)]
///     pub struct Point {
///         pub x: f64,
///         pub y: f64,
///     }
/// }
///
/// #[derive(Clone, Copy, rmpi::Datatype)]
/// #[repr(transparent)]
/// struct Point(#[rmpi(fields(x, y))] geometry::Point);
///
/// # let world = rmpi::init()?.world();
/// let mut points = vec![geometry::Point { x: 1.0, y: 2.0 }; 100];
/// world.broadcast(Point::wrap_slice_mut(&mut points), 0)?;
///
/// let leftmost = |a: Point, b: Point| if a.0.x <= b.0.x { a } else { b };
/// let Point(found) = world.all_reduce(Point(points[0]), leftmost)?;
/// assert_eq!(found, points[0]);
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// The attribute may be on any field of any struct that derives `Datatype`. It describes that field's type:
///
/// | attribute | the type is |
/// | --- | --- |
/// | `#[rmpi(fields(x, y))]`, `#[rmpi(fields(0, 1))]` | a struct whose fields are all public datatypes. They travel in this order. |
/// | `#[rmpi(fields(start: Point, end: Point, width))]` | the same, but some fields are foreign too, and have these wrappers |
/// | `#[rmpi(with = Point)]`, `#[rmpi(with = [Point; 3])]` | what that wrapper stands for |
/// | `#[rmpi(pod)]` | `bytemuck::Pod`, and so may have private fields. This needs the feature `bytemuck`. |
/// | `#[rmpi(unsafe(pod))]` | not `Pod`, but you promise that it has no padding and no pointers, and that any bytes are a value |
///
/// A `pod` travels as bytes. The label of its struct tells it from another only by size and alignment, so give
/// `Vector<f32>` and `Vector<u32>` a wrapper each. An enum from another crate cannot be described: convert it, or use
/// [`send_serde`](crate::Comm::send_serde).
///
/// The compiler checks every description but the `unsafe` one. No field may be left out,
///
/// ```compile_fail,E0063
/// # #[derive(Clone, Copy)]
/// # struct Foreign { x: f64, y: f64 }
/// #[derive(Clone, Copy, rmpi::Datatype)]
/// struct Point(#[rmpi(fields(x))] Foreign);
/// ```
///
/// or be listed twice,
///
/// ```compile_fail,E0062
/// # #[derive(Clone, Copy)]
/// # struct Foreign { x: f64, y: f64 }
/// #[derive(Clone, Copy, rmpi::Datatype)]
/// struct Point(#[rmpi(fields(x, y, x))] Foreign);
/// ```
///
/// or be private,
///
/// ```compile_fail,E0616
/// #[derive(Clone, Copy, rmpi::Datatype)]
/// struct Count(#[rmpi(fields(0))] std::num::NonZeroU8);
/// ```
///
/// or belong to a union,
///
/// ```compile_fail,E0133
/// # #[derive(Clone, Copy)]
/// # union Foreign { byte: u8, flag: bool }
/// #[derive(Clone, Copy, rmpi::Datatype)]
/// struct Byte(#[rmpi(fields(byte))] Foreign);
/// ```
///
/// or have the wrapper of another type.
///
/// ```compile_fail,E0308
/// # #[derive(Clone, Copy)]
/// # struct Foreign<T>(T);
/// #[derive(Clone, Copy, rmpi::Datatype)]
/// #[repr(transparent)]
/// struct Byte(#[rmpi(fields(0))] Foreign<u8>);
///
/// #[derive(Clone, Copy, rmpi::Datatype)]
/// struct Flag(#[rmpi(fields(0: Byte))] Foreign<Foreign<bool>>);
/// ```
///
/// `with` is held to its type as well,
///
/// ```compile_fail,E0271
/// # #[derive(Clone, Copy)]
/// # struct Foreign<T>(T);
/// # #[derive(Clone, Copy, rmpi::Datatype)]
/// # #[repr(transparent)]
/// # struct Byte(#[rmpi(fields(0))] Foreign<u8>);
/// #[derive(Clone, Copy, rmpi::Datatype)]
/// struct Flag(#[rmpi(with = Byte)] Foreign<bool>);
/// ```
///
/// and so is `pod`.
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, rmpi::Datatype)]
/// struct Count(#[rmpi(pod)] std::num::NonZeroU8);
/// ```
///
/// `unsafe(pod)` counts as unsafe code.
///
/// ```compile_fail
/// #![forbid(unsafe_code)]
/// #[derive(Clone, Copy, rmpi::Datatype)]
/// struct Address(#[rmpi(unsafe(pod))] std::net::Ipv4Addr);
/// ```
///
/// # Safety
/// Implement it only by deriving `Datatype`, which checks that the wrapper is its `Inner` and nothing else.
#[diagnostic::on_unimplemented(
    note = "a wrapper is `#[repr(transparent)]`, derives `rmpi::Datatype`, and has one field, with an `rmpi` attribute"
)]
pub unsafe trait Wrapper: Datatype {
    /// The type from the other crate.
    type Inner;

    /// The same values, to be sent.
    #[inline]
    fn wrap_slice(values: &[Self::Inner]) -> &[Self] {
        // SAFETY: the trait's contract gives both types the same layout and the same values.
        unsafe { slice::from_raw_parts(values.as_ptr().cast(), values.len()) }
    }

    /// The same values, to be received into. They stay borrowed while the result is in use:
    ///
    /// ```compile_fail,E0506
    /// # use rmpi::Wrapper;
    /// # use std::num::Wrapping;
    /// # #[derive(Clone, Copy, rmpi::Datatype)]
    /// # #[repr(transparent)]
    /// # struct Counter(#[rmpi(fields(0))] Wrapping<u8>);
    /// # let world = rmpi::init()?.world();
    /// let mut values = [Wrapping(0); 2];
    /// let wrapped = Counter::wrap_slice_mut(&mut values);
    /// values[0] = Wrapping(1);
    /// world.recv_into(wrapped, 0, 0)?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[inline]
    fn wrap_slice_mut(values: &mut [Self::Inner]) -> &mut [Self] {
        // SAFETY: the trait's contract gives both types the same layout and the same values.
        unsafe { slice::from_raw_parts_mut(values.as_mut_ptr().cast(), values.len()) }
    }

    /// The same vector, for a [`Request`](crate::Request) to own.
    #[inline]
    fn wrap_vec(values: Vec<Self::Inner>) -> Vec<Self> {
        // SAFETY: the trait's contract gives both types the same layout and the same values.
        unsafe { cast_vec(values) }
    }

    /// The reverse, for a vector that a call has returned.
    #[inline]
    fn unwrap_vec(values: Vec<Self>) -> Vec<Self::Inner> {
        // SAFETY: the trait's contract gives both types the same layout and the same values.
        unsafe { cast_vec(values) }
    }
}

// SAFETY: arrays of one length have the same layout and values if their elements have, which `W`'s contract says.
unsafe impl<W: Wrapper, const N: usize> Wrapper for [W; N] {
    type Inner = [W::Inner; N];
}

/// # Safety
/// The types must have the same size and alignment, and each `A` must be a valid `B`.
unsafe fn cast_vec<A, B>(values: Vec<A>) -> Vec<B> {
    let mut values = ManuallyDrop::new(values);
    // SAFETY: this function's contract makes the allocation one of valid `B`s, and its old owner is never dropped.
    unsafe { Vec::from_raw_parts(values.as_mut_ptr().cast(), values.len(), values.capacity()) }
}

/// Stands for `bytemuck::Pod`, so that the derive has a bound to name with or without the feature.
///
/// # Safety
/// The type must have no padding and no pointers, and any bytes must be a value of it.
#[diagnostic::on_unimplemented(
    message = "`#[rmpi(pod)]` needs `{Self}` to be `bytemuck::Pod`, and rmpi's feature `bytemuck`"
)]
pub unsafe trait Pod {}

// SAFETY: `bytemuck::Pod` has the same contract.
#[cfg(feature = "bytemuck")]
unsafe impl<T: bytemuck::Pod> Pod for T {}

/// The shape of a field with `#[rmpi(pod)]`.
pub const fn pod_shape<T: Pod>() -> Shape {
    // SAFETY: the contract is that of `Pod`.
    unsafe { bytes_shape::<T>() }
}

/// The shape of a field with `#[rmpi(unsafe(pod))]`.
///
/// # Safety
/// The type must have no padding and no pointers, and any bytes must be a value of it.
pub const unsafe fn bytes_shape<T>() -> Shape {
    Shape::opaque(size_of::<T>(), align_of::<T>())
}

/// The shape of the field that a function reads.
pub const fn field_shape<S, F: Datatype>(_: fn(S) -> F) -> &'static Shape {
    F::SHAPE
}

/// The same for a field that `W` wraps.
pub const fn wrapped_shape<S, W: Wrapper>(_: fn(S) -> W::Inner) -> &'static Shape {
    W::SHAPE
}
