//! Where arriving bytes go, so that the user never sees any that are no value of their type.

use std::mem::MaybeUninit;

use rmpi_rt::base::buffer::Buffer;

use crate::datatype::{buffer, validate};
use crate::error::error;
use crate::{Datatype, Result};

/// Checks a stage's first so many packed bytes, and copies them to their target.
type Delivery = Box<dyn FnOnce(usize) -> Result<()> + Send + Sync>;

/// Stands between a transfer and the user's memory if the type is restricted, and otherwise is nothing.
#[derive(Default)]
pub(crate) struct Landing(Option<Delivery>);

impl Landing {
    /// The buffer that a transfer is to use in place of `target`. It has the same content.
    ///
    /// # Safety
    /// `target` must be values of `T`, and stay writable until [`deliver`](Self::deliver) has returned.
    #[inline(always)]
    pub unsafe fn shield<T: Datatype>(&mut self, target: Buffer) -> Result<Buffer> {
        if !T::SHAPE.restricted {
            return Ok(target);
        }
        let count = T::SHAPE.count(target.len());
        // SAFETY: the caller's promise.
        buffer(unsafe { self.stage::<T>(target) }?, count)
    }

    /// The same for a slice.
    ///
    /// # Safety
    /// It must stay borrowed until [`deliver`](Self::deliver) has returned.
    #[inline(always)]
    pub unsafe fn shield_slice<T: Datatype>(&mut self, target: &mut [T]) -> Result<*mut T> {
        let (len, first) = (target.len(), target.as_mut_ptr());
        // SAFETY: the caller's promise.
        if T::SHAPE.restricted { unsafe { self.stage(buffer(first, len)?) } } else { Ok(first) }
    }

    unsafe fn stage<T: Datatype>(&mut self, target: Buffer) -> Result<*mut T> {
        let count = T::SHAPE.count(target.len());
        let mut stage = room::<T>(count)?;
        let first = stage.as_mut_ptr();
        // SAFETY: the caller vouches for the target, and the stage has as much room.
        unsafe { buffer(first, count)?.copy_from(&target) };
        self.0 = Some(Box::new(move |bytes| {
            let count = bytes.min(target.len()).div_ceil(T::SHAPE.size.max(1));
            // SAFETY: the stage was filled above, and the target is writable until now.
            unsafe {
                validate(stage.as_ptr(), count)?;
                target.copy_from(&buffer(stage.as_ptr(), count)?);
            }
            Ok(())
        }));
        Ok(first)
    }

    /// Hands over what a finished transfer has brought, up to `bytes`. If any of it is invalid, none is.
    #[inline(always)]
    pub fn deliver(self, bytes: usize) -> Result<()> {
        self.0.map_or(Ok(()), |delivery| delivery(bytes))
    }
}

/// An empty vector with room for `count` values.
#[inline]
fn room<T>(count: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let failed = |_| error!(NoMem, "cannot allocate {count} values of {} bytes", size_of::<T>());
    values.try_reserve_exact(count).map_err(failed)?;
    Ok(values)
}

/// As `vec![value; count]`, but running out of memory is an error.
#[inline]
pub(crate) fn repeated<T: Copy>(value: T, count: usize) -> Result<Vec<T>> {
    let mut values = room(count)?;
    values.resize(count, value);
    Ok(values)
}

/// As `to_vec`, but running out of memory is an error.
#[inline]
pub(crate) fn copied<T: Copy>(source: &[T]) -> Result<Vec<T>> {
    let mut values = room(source.len())?;
    values.extend_from_slice(source);
    Ok(values)
}

/// A vector that a transfer is about to fill.
pub(crate) struct Unfilled<T>(Vec<T>, usize);

impl<T: Datatype> Unfilled<T> {
    #[inline]
    pub fn new(count: usize) -> Result<Self> {
        Ok(Unfilled(room(count)?, count))
    }

    /// For a transfer that may leave some of it unwritten.
    pub fn zeroed(count: usize) -> Result<Self> {
        let mut this = Self::new(count)?;
        this.0.spare_capacity_mut()[..count].fill(MaybeUninit::zeroed());
        Ok(this)
    }

    #[inline]
    pub fn buffer(&mut self) -> Result<Buffer> {
        buffer(self.0.as_mut_ptr(), self.1)
    }

    /// # Safety
    /// It must be zeroed, or all of its buffer written.
    #[inline]
    pub unsafe fn finish(mut self) -> Result<Vec<T>> {
        // SAFETY: the caller's promise, and then the values are known to be valid.
        unsafe {
            validate(self.0.as_ptr(), self.1)?;
            self.0.set_len(self.1);
        }
        Ok(self.0)
    }
}

/// The value that `fill` writes to a buffer.
#[inline(always)]
pub(crate) fn value<T: Datatype>(fill: impl FnOnce(Buffer) -> Result<()>) -> Result<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    fill(buffer(value.as_mut_ptr(), 1)?)?;
    // SAFETY: every byte is initialised, and then the value is known to be valid.
    unsafe { validate(value.as_ptr(), 1).map(|()| value.assume_init()) }
}
