//! The memory that a message is sent from or received into.

use std::sync::Arc;

use rmpi_rt::base::buffer::Buffer;

use crate::datatype::buffer;
use crate::{Datatype, Result};

/// What can be sent: one value of a [`Datatype`], a slice or vector of them, or a [`View`](crate::View).
///
/// With the feature `ndarray`, that crate's arrays and views are data too, in their logical order.
#[diagnostic::on_unimplemented(note = "derive `rmpi::Datatype` for it, or send it with `send_serde`")]
pub trait Data: Readable {
    /// The type of its values.
    type Item: Datatype;
}

/// [`Data`] that can also be received into. Receiving never changes its length.
pub trait DataMut: Data + Writable {}

/// Seals [`Data`].
pub trait Readable {
    /// Whether its items stay readable, and writable, even when `self` moves.
    #[doc(hidden)]
    #[inline(always)]
    fn is_indirect(&self) -> bool {
        false
    }

    /// Its items, which stay readable while `self` is borrowed and does not move.
    #[doc(hidden)]
    fn buffer(&self) -> Result<Buffer>;
}

/// Seals [`DataMut`].
pub trait Writable {
    /// Its items, which stay writable while `self` is borrowed and does not move.
    #[doc(hidden)]
    fn buffer_mut(&mut self) -> Result<Buffer>;
}

impl<T: Datatype> Data for T {
    type Item = T;
}

impl<T: Datatype> DataMut for T {}

impl<T: Datatype> Readable for T {
    #[inline(always)]
    fn buffer(&self) -> Result<Buffer> {
        buffer::<T>(self, 1)
    }
}

impl<T: Datatype> Writable for T {
    #[inline(always)]
    fn buffer_mut(&mut self) -> Result<Buffer> {
        buffer::<T>(&raw mut *self, 1)
    }
}

macro_rules! slices {
    (read $($slice:ty: $is_indirect:literal),*) => {$(
        impl<T: Datatype> Data for $slice {
            type Item = T;
        }

        impl<T: Datatype> Readable for $slice {
            #[inline(always)]
            fn is_indirect(&self) -> bool {
                $is_indirect
            }

            #[inline(always)]
            fn buffer(&self) -> Result<Buffer> {
                buffer::<T>(self.as_ptr(), self.len())
            }
        }
    )*};
    (write $($slice:ty),*) => {$(
        impl<T: Datatype> DataMut for $slice {}

        impl<T: Datatype> Writable for $slice {
            #[inline(always)]
            fn buffer_mut(&mut self) -> Result<Buffer> {
                let len = self.len();
                buffer::<T>(self.as_mut_ptr(), len)
            }
        }
    )*};
}

// To move a `&mut` or a `Box` claims that nothing else points to its items.
slices!(read [T]: false, &[T]: true, &mut [T]: false, Vec<T>: true, Box<[T]>: false, Arc<[T]>: true);
slices!(write[T], &mut [T], Vec<T>, Box<[T]>);
