//! Statuses, alone and in arrays.

use rmpi_rt::base::status::Status;
use rmpi_rt::{Result, Tag, ensure};

use super::{Integer, Name, Pointer, non_null, rank_from, swap_any_tag};
use crate::abi;

/// The caller's status, or the first of an array of them. Writes to an ignored one do nothing.
#[derive(Clone, Copy)]
pub struct Statuses(*mut abi::Status);

impl Statuses {
    /// An output, which may be `MPI_STATUS_IGNORE`.
    #[inline(always)]
    pub unsafe fn new(pointer: Pointer, name: Name) -> Result<Self> {
        if pointer as isize != abi::MPI_STATUS_IGNORE {
            non_null::<u8>(pointer, name)?;
        }
        // SAFETY: passed on from the caller.
        Ok(unsafe { Self::array(pointer) })
    }

    /// An output array, which may be `MPI_STATUSES_IGNORE`, or null because it is empty.
    #[inline(always)]
    pub unsafe fn array(pointer: Pointer) -> Self {
        Self(if pointer as isize == abi::MPI_STATUSES_IGNORE { std::ptr::null_mut() } else { pointer.cast() })
    }

    /// An input.
    pub unsafe fn needed(pointer: Pointer, name: Name) -> Result<Self> {
        ensure!(
            pointer as isize != abi::MPI_STATUS_IGNORE,
            Arg,
            "{name} is MPI_STATUS_IGNORE, and must be a status"
        );
        Ok(Self(non_null(pointer, name)?))
    }

    #[inline(always)]
    pub fn is_ignored(self) -> bool {
        self.0.is_null()
    }

    /// The status at `index`, which must lie within the length that the standard gives the array.
    #[inline(always)]
    pub fn at(self, index: usize) -> Self {
        if self.is_ignored() { self } else { Self(self.0.wrapping_add(index)) }
    }

    /// Writes all but `MPI_ERROR`.
    #[inline(always)]
    pub fn set(self, status: Status) -> Result<()> {
        if let Some(raw) = self.raw() {
            raw.source = status.source.widen() as i32;
            raw.tag = swap_any_tag(status.tag.0);
            raw.bytes_low = status.bytes as u32;
            raw.bytes_high = ((status.bytes >> 32) as u32) << 1 | u32::from(status.cancelled);
        }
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

    /// Writes `MPI_ERROR`. `codes::encode` makes the code of an error.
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
        // SAFETY: the pointer is null or the caller's status, and no two of these references overlap in time.
        unsafe { self.0.as_mut() }
    }
}
