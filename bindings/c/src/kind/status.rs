//! Statuses, alone and in arrays.

use rmpi_rt::base::status::Status;
use rmpi_rt::runtime::request::completion::StatusArray;
use rmpi_rt::{Error, Result, Tag, ensure};

use super::{Integer, Name, Pointer, non_null, rank_from, swap_any_tag};
use crate::abi;
use crate::objects::CODES;

/// The caller's status, or the first of an array of them. Writes to an ignored one do nothing.
#[derive(Clone, Copy)]
pub struct Statuses(*mut abi::Status);

impl Statuses {
    /// An output, which may be `MPI_STATUS_IGNORE`.
    ///
    /// # Safety
    /// Any other pointer must be null, or point to a status that stays writable while the result is in use.
    #[inline(always)]
    pub unsafe fn new(pointer: Pointer, name: Name) -> Result<Self> {
        if pointer as isize != abi::MPI_STATUS_IGNORE {
            non_null::<u8>(pointer, name)?;
        }
        // SAFETY: this function's contract leaves the sentinel or a writable status, which is an array of one.
        Ok(unsafe { Self::array(pointer) })
    }

    /// An output array, which may be `MPI_STATUSES_IGNORE`, or null because it is empty.
    ///
    /// # Safety
    /// Any other pointer must point to as many writable statuses as the call has requests, while the result is in use.
    #[inline(always)]
    pub unsafe fn array(pointer: Pointer) -> Self {
        Self(if pointer as isize == abi::MPI_STATUSES_IGNORE { std::ptr::null_mut() } else { pointer.cast() })
    }

    /// An input.
    ///
    /// # Safety
    /// Unless `pointer` is null or `MPI_STATUS_IGNORE`, it must point to a status while the result is in use.
    pub unsafe fn needed(pointer: Pointer, name: Name) -> Result<Self> {
        ensure!(
            pointer as isize != abi::MPI_STATUS_IGNORE,
            Arg,
            "{name} is MPI_STATUS_IGNORE, and must be a status"
        );
        Ok(Self(non_null(pointer, name)?))
    }

    /// Writes all but `MPI_ERROR`.
    #[inline(always)]
    pub fn set(self, status: Status) -> Result<()> {
        self.write(status);
        Ok(())
    }

    /// Reads all but `MPI_ERROR`.
    pub fn get(self) -> Status {
        self.raw().map_or(Status::EMPTY, |raw| Status {
            source: rank_from(raw.source),
            tag: Tag(swap_any_tag(raw.tag)),
            bytes: (raw.bytes_high as usize >> 1) << 32 | raw.bytes_low as usize,
            cancelled: raw.bytes_high & 1 == 1,
            ..Status::EMPTY
        })
    }

    /// Writes `MPI_ERROR`.
    #[inline(always)]
    pub fn set_error(self, code: i32) {
        if let Some(raw) = self.raw() {
            raw.error = code;
        }
    }

    /// Reads `MPI_ERROR`.
    pub fn error(self) -> i32 {
        self.raw().map_or(abi::MPI_SUCCESS, |raw| raw.error)
    }

    #[inline(always)]
    fn raw<'call>(self) -> Option<&'call mut abi::Status> {
        // SAFETY: the constructors' contracts make the pointer null or a live status, and each method here drops the
        // reference before it returns, so no two overlap.
        unsafe { self.0.as_mut() }
    }
}

impl StatusArray for Statuses {
    #[inline(always)]
    fn is_ignored(self) -> bool {
        self.0.is_null()
    }

    #[inline(always)]
    fn at(self, index: usize) -> Self {
        if self.is_ignored() { self } else { Self(self.0.wrapping_add(index)) }
    }

    #[inline(always)]
    fn write(self, status: Status) {
        if let Some(raw) = self.raw() {
            raw.source = status.source.widen() as i32;
            raw.tag = swap_any_tag(status.tag.0);
            raw.bytes_low = status.bytes as u32;
            raw.bytes_high = ((status.bytes >> 32) as u32) << 1 | u32::from(status.cancelled);
        }
    }

    #[inline(always)]
    fn write_success(self) {
        self.set_error(abi::MPI_SUCCESS);
    }

    fn write_error(self, function: &str, error: &Error) {
        self.set_error(CODES.encode(function, error));
    }
}
