//! Receive buffers whose bytes are validated before the user can see them as values.

use std::mem::MaybeUninit;

use rmpi_rt::base::buffer::Buffer;

use crate::datatype::{buffer, validate};
use crate::error::error;
use crate::{Datatype, Result};

/// Copies of some buffers of the user's, one after another, which stand in for them in a transfer.
struct Copies<T, L> {
    /// Only its capacity is used, since that may hold bytes that are no `T`.
    memory: Vec<T>,
    targets: L,
}

/// [`Copies`] of any type.
trait Stage: Send + Sync {
    /// Copies the user's memory to the stage.
    fn load(&mut self) -> Result<()>;

    /// Validates the first so many packed bytes, and copies them to the user's memory.
    fn commit(&self, bytes: usize) -> Result<()>;
}

impl<T: Datatype, L: AsRef<[Buffer]> + Send + Sync> Stage for Copies<T, L> {
    fn load(&mut self) -> Result<()> {
        let mut first = self.memory.as_mut_ptr();
        for target in self.targets.as_ref() {
            let count = T::SHAPE.count(target.len());
            // SAFETY: whoever has staged `target` keeps it readable, and `memory` has room for all targets' values.
            unsafe { buffer(first, count)?.copy_from(target) };
            first = first.wrapping_add(count);
        }
        Ok(())
    }

    fn commit(&self, bytes: usize) -> Result<()> {
        let (mut first, targets) = (self.memory.as_ptr(), self.targets.as_ref());
        let mut left = bytes.min(targets.iter().map(Buffer::len).sum()).div_ceil(T::SHAPE.size.max(1));
        // SAFETY: `load` has initialised the copies of all targets, of which these values are a prefix.
        unsafe { validate(first, left) }?;
        for target in targets {
            let count = left.min(T::SHAPE.count(target.len()));
            // SAFETY: these values have just been validated, and whoever has staged `target` keeps it writable.
            unsafe { target.copy_from(&buffer(first, count)?) };
            (first, left) = (first.wrapping_add(count), left - count);
        }
        Ok(())
    }
}

/// A staging buffer, which a transfer fills in place of the user's memory if some bytes are no value of the type.
/// For any other type it is empty, and the transfer uses the user's memory.
#[derive(Default)]
pub(crate) struct Staging(Option<Box<dyn Stage>>);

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
        buffer(unsafe { self.copy_to_stage::<T>([target]) }?, count)
    }

    /// The same for a slice.
    ///
    /// # Safety
    /// As for [`stage`](Self::stage).
    #[inline(always)]
    pub unsafe fn stage_slice<T: Datatype>(&mut self, target: *mut [T]) -> Result<*mut T> {
        let (len, first) = (target.len(), target.cast::<T>());
        // SAFETY: this method's contract makes `target` values of `T` that stay writable until the commit.
        if T::SHAPE.restricted { unsafe { self.copy_to_stage([buffer(first, len)?]) } } else { Ok(first) }
    }

    /// The same for several buffers.
    ///
    /// # Safety
    /// As for [`stage`](Self::stage), for each of them.
    #[inline]
    pub unsafe fn stage_each<T: Datatype>(&mut self, mut targets: Vec<Buffer>) -> Result<Vec<Buffer>> {
        if T::SHAPE.restricted {
            // SAFETY: this method's contract makes all targets values of `T` that stay writable until the commit.
            let mut first = unsafe { self.copy_to_stage::<T>(targets.clone()) }?;
            for target in &mut targets {
                let count = T::SHAPE.count(target.len());
                (*target, first) = (buffer(first, count)?, first.wrapping_add(count));
            }
        }
        Ok(targets)
    }

    /// # Safety
    /// The targets must hold valid values of `T`, and stay writable until [`commit`](Self::commit) has returned.
    unsafe fn copy_to_stage<T: Datatype>(
        &mut self,
        targets: impl AsRef<[Buffer]> + Send + Sync + 'static,
    ) -> Result<*mut T> {
        let mut memory =
            try_with_capacity::<T>(T::SHAPE.count(targets.as_ref().iter().map(Buffer::len).sum()))?;
        let first = memory.as_mut_ptr();
        self.0.insert(Box::new(Copies { memory, targets })).load().map(|()| first)
    }

    /// Copies the first `bytes` of a finished transfer to the user's memory. If any value is invalid, nothing is copied.
    #[inline(always)]
    pub fn commit(self, bytes: usize) -> Result<()> {
        // SAFETY: this is the commit until which the memory has been lent.
        unsafe { self.commit_and_keep(bytes) }
    }

    /// As [`commit`](Self::commit), for a transfer that is repeated.
    ///
    /// # Safety
    /// The memory that was staged must be writable, and no transfer may be under way.
    #[inline(always)]
    pub unsafe fn commit_and_keep(&self, bytes: usize) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |stage| stage.commit(bytes))
    }

    /// Gives the staging buffer the content of the user's memory again, before a transfer is repeated.
    ///
    /// # Safety
    /// The memory that was staged must be readable, and no transfer may be under way.
    #[inline(always)]
    pub unsafe fn reload(&mut self) -> Result<()> {
        self.0.as_mut().map_or(Ok(()), |stage| stage.load())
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
