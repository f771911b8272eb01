//! Views of parts of slices, and the constructors of the regular ones.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use rmpi_datatype::{Datatype as Layout, Order};
use rmpi_rt::base::buffer::Buffer;

use crate::data::{Readable, Writable};
use crate::error::{ensure, error};
use crate::{Data, DataMut, Datatype, Result};

/// Some values of a slice, to be sent without first being copied together.
///
/// ```
/// use rmpi::View;
///
/// # let world = rmpi::init()?.world();
/// let matrix = [1, 2, 3,
///               4, 5, 6];
/// let mut part = [0; 2];
/// let me = world.rank();
///
/// world.send_recv(&View::strided(&matrix[1..], 2, 1, 3)?, me, &mut part, me, 0)?;
/// assert_eq!(part, [2, 5]);
/// world.send_recv(&View::subarray(&matrix, [2, 3], [1..2, 0..2])?, me, &mut part, me, 0)?;
/// assert_eq!(part, [4, 5]);
/// # Ok::<(), rmpi::Error>(())
/// ```
#[derive(Clone)]
pub struct View<'a, T>(pub(crate) Buffer, pub(crate) PhantomData<&'a [T]>);

/// As [`View`], and it can be received into. The values outside it are not touched.
pub struct ViewMut<'a, T>(pub(crate) Buffer, pub(crate) PhantomData<&'a mut [T]>);

pub(crate) fn refused(cause: rmpi_datatype::Error) -> crate::Error {
    error!(Arg, "{cause}")
}

/// The values that `build` picks, given the layout of one.
pub(crate) fn pick<T: Datatype>(
    first: *const T,
    build: impl FnOnce(&Layout) -> Result<Layout>,
) -> Result<Buffer> {
    laid_out(first, &build(T::SHAPE.datatype()?.datatype())?)
}

/// The values that a layout of `T`s picks.
#[inline]
pub(crate) fn laid_out<T: Datatype>(first: *const T, layout: &Layout) -> Result<Buffer> {
    Ok(Buffer::typed(first.cast(), 1, layout).map_err(rmpi_rt::Error::from)?.with_signature(T::SHAPE.label))
}

fn strided<T: Datatype>(slice: *const [T], count: usize, block: usize, stride: usize) -> Result<Buffer> {
    ensure!(count <= 1 || block <= stride, Arg, "blocks of {block} values overlap at a stride of {stride}");
    let end = if count == 0 { 0 } else { (count - 1).saturating_mul(stride).saturating_add(block) };
    let len = slice.len();
    ensure!(
        end <= len,
        Arg,
        "{count} blocks of {block} values at a stride of {stride} reach past a slice of {len}"
    );
    pick(slice.cast::<T>(), |value| Layout::vector(count, block, stride as isize, value).map_err(refused))
}

fn subarray<T: Datatype>(slice: *const [T], shape: &[usize], ranges: &[Range<usize>]) -> Result<Buffer> {
    let (total, len) = (shape.iter().try_fold(1, |total: usize, &len| total.checked_mul(len)), slice.len());
    ensure!(total == Some(len), Arg, "an array of shape {shape:?} is not a slice of {len} values");
    pick(slice.cast::<T>(), |value| within(shape, ranges, value))
}

/// The layout of a box in a row-major array.
pub(crate) fn within(shape: &[usize], ranges: &[Range<usize>], value: &Layout) -> Result<Layout> {
    let inside = ranges.iter().zip(shape).all(|(range, &len)| range.start <= range.end && range.end <= len);
    ensure!(inside, Arg, "the ranges {ranges:?} are not within an array of shape {shape:?}");
    let (starts, lens): (Vec<_>, Vec<_>) = ranges.iter().map(|range| (range.start, range.len())).unzip();
    Layout::subarray(shape, &lens, &starts, Order::C, value).map_err(refused)
}

impl<'a, T: Datatype> View<'a, T> {
    /// `count` blocks of `block` values, which start `stride` apart from the start of the slice on.
    pub fn strided(slice: &'a [T], count: usize, block: usize, stride: usize) -> Result<Self> {
        Ok(View(strided(slice, count, block, stride)?, PhantomData))
    }

    /// A box within a slice that holds a row-major array of this `shape`.
    pub fn subarray<const N: usize>(
        slice: &'a [T],
        shape: [usize; N],
        ranges: [Range<usize>; N],
    ) -> Result<Self> {
        Ok(View(subarray(slice, &shape, &ranges)?, PhantomData))
    }
}

impl<'a, T: Datatype> ViewMut<'a, T> {
    /// As [`View::strided`].
    pub fn strided(slice: &'a mut [T], count: usize, block: usize, stride: usize) -> Result<Self> {
        Ok(ViewMut(strided(&raw mut *slice, count, block, stride)?, PhantomData))
    }

    /// As [`View::subarray`].
    pub fn subarray<const N: usize>(
        slice: &'a mut [T],
        shape: [usize; N],
        ranges: [Range<usize>; N],
    ) -> Result<Self> {
        Self::subarrays(slice, shape, [ranges]).map(|[view]| view)
    }

    /// Several boxes of one array that do not overlap, such as its edges and its halo, to be in flight together.
    pub fn subarrays<const N: usize, const M: usize>(
        slice: &'a mut [T],
        shape: [usize; N],
        boxes: [[Range<usize>; N]; M],
    ) -> Result<[Self; M]> {
        let (slice, mut views) = (&raw mut *slice, Vec::with_capacity(M));
        for (at, ranges) in boxes.iter().enumerate() {
            for other in &boxes[..at] {
                let apart = ranges.iter().zip(other).any(|(a, b)| a.start.max(b.start) >= a.end.min(b.end));
                ensure!(apart, Arg, "the subarrays {other:?} and {ranges:?} overlap");
            }
            views.push(ViewMut(subarray(slice, &shape, ranges)?, PhantomData));
        }
        Ok(views.try_into().expect("there is a view for each box"))
    }
}

macro_rules! views {
    ($($view:ident),*) => {$(
        impl<T: Datatype> Data for $view<'_, T> {
            type Item = T;
        }

        impl<T> Readable for $view<'_, T> {
            #[inline]
            fn buffer(&self) -> Result<Buffer> {
                Ok(self.0.clone())
            }
        }

        impl<T: Datatype> fmt::Debug for $view<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($view)).field("len", &T::SHAPE.count(self.0.len())).finish()
            }
        }
    )*};
}

views!(View, ViewMut);

impl<T: Datatype> DataMut for ViewMut<'_, T> {}

impl<T> Writable for ViewMut<'_, T> {
    #[inline]
    fn buffer_mut(&mut self) -> Result<Buffer> {
        Ok(self.0.clone())
    }
}
