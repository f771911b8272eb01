//! MPICH's ABI, with the symbols that its programs import beyond the standard's functions.

#![allow(non_snake_case, reason = "the names are MPICH's")]

use rmpi_rt::error;

pub use super::foreign::VERSION;
use super::foreign::{dup_callback, no_gpu_support, unsupported};
use crate::entry;

/// What `MPI_Get_library_version` calls this ABI.
pub const NAME: &str = "MPICH";

// Programs read these three from the library, so their values are ours to choose.
pub const MPI_UNWEIGHTED: isize = 10;
pub const MPI_WEIGHTS_EMPTY: isize = 11;
pub const ALL_HANDLES: usize = 1;

#[unsafe(export_name = "MPI_UNWEIGHTED")]
static UNWEIGHTED: isize = MPI_UNWEIGHTED;
#[unsafe(export_name = "MPI_WEIGHTS_EMPTY")]
static WEIGHTS_EMPTY: isize = MPI_WEIGHTS_EMPTY;
#[unsafe(no_mangle)]
static MPI_T_PVAR_ALL_HANDLES: usize = ALL_HANDLES;

/// A handle as C holds it.
pub type Handle = u32;

/// `MPI_Status`.
#[derive(Default)]
#[repr(C)]
pub struct Status {
    pub bytes_low: u32,
    /// The rest of the byte count, above one bit that says whether the operation was cancelled.
    pub bytes_high: u32,
    pub source: i32,
    pub tag: i32,
    pub error: i32,
}

dup_callback!(MPIR_Dup_fn);

no_gpu_support!(MPIX_Query_cuda_support, MPIX_Query_hip_support, MPIX_Query_ze_support);

#[unsafe(no_mangle)]
extern "C-unwind" fn MPIX_GPU_query_support(_: i32, is_supported: Option<&mut i32>) -> i32 {
    entry::run("MPIX_GPU_query_support", (), || {
        *is_supported.ok_or_else(|| error!(Arg, "is_supported is a null pointer"))? = 0;
        Ok(())
    })
}

// PETSc imports these.
unsupported!("rmpi has no GPU streams": MPIX_Isend_enqueue, MPIX_Irecv_enqueue, MPIX_Waitall_enqueue);
