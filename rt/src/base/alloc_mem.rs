//! `MPI_Alloc_mem` and `MPI_Free_mem`.

use crate::base::info::Info;
use crate::{Result, ensure, error};

/// The least alignment: a cache line, which suits the copy and reduction kernels.
const ALIGNMENT: usize = 64;

/// At least `size` bytes, aligned to a cache line and to the hint `mpi_minimum_memory_alignment`.
pub fn allocate(size: isize, info: &Info) -> Result<*mut u8> {
    ensure!(size >= 0, Arg, "size is {size}, and cannot be negative");
    let alignment = info.get("mpi_minimum_memory_alignment").map_or(Ok(ALIGNMENT), |hint| {
        let parsed = hint.parse().ok().filter(|n: &usize| n.is_power_of_two());
        parsed
            .ok_or_else(|| error!(InfoValue, "mpi_minimum_memory_alignment is {hint:?}, not a power of two"))
    })?;
    let mut base = std::ptr::null_mut();
    // SAFETY: the call writes only to `base`, a local.
    let failure = unsafe { libc::posix_memalign(&mut base, alignment.max(ALIGNMENT), size.max(1) as usize) };
    ensure!(failure == 0, NoMem, "{size} bytes could not be allocated");
    Ok(base.cast())
}

/// Frees what [`allocate`] returned.
///
/// # Safety
/// `base` must be null, or come from [`allocate`] and not have been freed.
pub unsafe fn free(base: *mut u8) {
    // SAFETY: this function's contract makes `base` null or a live block from `posix_memalign`.
    unsafe { libc::free(base.cast()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Class;

    #[test]
    fn the_alignment_hint_is_obeyed_and_must_be_a_power_of_two() {
        let info = Info::new();
        info.set("mpi_minimum_memory_alignment", "8192").unwrap();
        let base = allocate(0, &info).unwrap();
        assert!(!base.is_null() && base.addr().is_multiple_of(8192));
        // SAFETY: `base` was allocated above, and this is its last use.
        unsafe { free(base) };
        info.set("mpi_minimum_memory_alignment", "48").unwrap();
        assert_eq!(allocate(1, &info).unwrap_err().class(), Class::InfoValue);
    }
}
