//! Receive buffers whose bytes are validated before the user can see them as values.

use std::mem::MaybeUninit;

use rmpi_rt::base::buffer::Buffer;

use crate::datatype::{buffer, validate};
use crate::error::error;
use crate::{Datatype, Result};

/// Validates the given number of packed bytes in a staging buffer, and copies them to the user's memory.
type Commit = Box<dyn FnOnce(usize) -> Result<()> + Send + Sync>;

/// A staging buffer, which a transfer fills in place of the user's memory if some bytes are no value of the type.
/// For any other type it is empty, and the transfer uses the user's memory.
#[derive(Default)]
pub(crate) struct Staging(Option<Commit>);

impl Staging {
    /// The buffer that a transfer is to use in place of `target`. It has the same content.
    ///
    /// # Safety
    /// `target` must be values of `T`, and stay writable until [`commit`](Self::commit) has returned.
    #[inline(always)]
    pub unsafe fn stage<T: Datatype>(&mut self, target: Buffer) -> Result<Buffer> {
        if !T::SHAPE.restricted {
            return Ok(target);
        }
        let count = T::SHAPE.count(target.len());
        // SAFETY: this method's contract makes `target` values of `T` that stay writable until the commit.
        buffer(unsafe { self.copy_to_stage::<T>(target) }?, count)
    }

    /// The same for a slice.
    ///
    /// # Safety
    /// It must stay borrowed until [`commit`](Self::commit) has returned.
    #[inline(always)]
    pub unsafe fn stage_slice<T: Datatype>(&mut self, target: &mut [T]) -> Result<*mut T> {
        let (len, first) = (target.len(), target.as_mut_ptr());
        // SAFETY: a `&mut [T]` holds valid values, and this method's contract keeps it borrowed until the commit.
        if T::SHAPE.restricted { unsafe { self.copy_to_stage(buffer(first, len)?) } } else { Ok(first) }
    }

    /// # Safety
    /// `target` must hold valid values of `T`, and stay writable until [`commit`](Self::commit) has returned.
    unsafe fn copy_to_stage<T: Datatype>(&mut self, target: Buffer) -> Result<*mut T> {
        let count = T::SHAPE.count(target.len());
        let mut stage = try_with_capacity::<T>(count)?;
        let first = stage.as_mut_ptr();
        // SAFETY: this method's contract makes `target` readable, and `stage` is a new allocation with room for as many
        // values.
        unsafe { buffer(first, count)?.copy_from(&target) };
        self.0 = Some(Box::new(move |bytes| {
            let count = bytes.min(target.len()).div_ceil(T::SHAPE.size.max(1));
            // SAFETY: the copy above initialised all of `stage`, of which `count` is a prefix, and this method's
            // contract keeps `target` writable until the commit, which runs this closure.
            unsafe {
                validate(stage.as_ptr(), count)?;
                target.copy_from(&buffer(stage.as_ptr(), count)?);
            }
            Ok(())
        }));
        Ok(first)
    }

    /// Copies the first `bytes` of a finished transfer to the user's memory. If any value is invalid, nothing is copied.
    #[inline(always)]
    pub fn commit(self, bytes: usize) -> Result<()> {
        self.0.map_or(Ok(()), |commit| commit(bytes))
    }
}

/// An empty vector with room for `count` values.
#[inline]
fn try_with_capacity<T>(count: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let failed = |_| error!(NoMem, "cannot allocate {count} values of {} bytes", size_of::<T>());
    values.try_reserve_exact(count).map_err(failed)?;
    Ok(values)
}

/// As `vec![value; count]`, but running out of memory is an error.
#[inline]
pub(crate) fn repeated<T: Copy>(value: T, count: usize) -> Result<Vec<T>> {
    let mut values = try_with_capacity(count)?;
    values.resize(count, value);
    Ok(values)
}

/// As `to_vec`, but running out of memory is an error.
#[inline]
pub(crate) fn copied<T: Copy>(source: &[T]) -> Result<Vec<T>> {
    let mut values = try_with_capacity(source.len())?;
    values.extend_from_slice(source);
    Ok(values)
}

/// A vector that a transfer is about to fill.
pub(crate) struct UninitVec<T>(Vec<T>, usize);

impl<T: Datatype> UninitVec<T> {
    #[inline]
    pub fn new(count: usize) -> Result<Self> {
        Ok(UninitVec(try_with_capacity(count)?, count))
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
        // SAFETY: this method's contract makes the values' bytes initialised, within the capacity that `new` reserved,
        // and `set_len` runs only once `validate` has accepted them.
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
    // SAFETY: `zeroed` initialised every byte, and `assume_init` runs only once `validate` has accepted the value.
    unsafe { validate(value.as_ptr(), 1).map(|()| value.assume_init()) }
}
