//! The ABI of Open MPI 4.1 and 5.0, with the symbols that its programs import beyond the standard's functions.

#![allow(non_snake_case, reason = "the names are Open MPI's")]

use super::MPI_SUCCESS;
pub use super::foreign::VERSION;
use super::foreign::{dup_callback, no_gpu_support, unsupported};

/// What `MPI_Get_library_version` calls this ABI.
pub const NAME: &str = "Open MPI";
/// `MPI_T_PVAR_ALL_HANDLES`.
pub const ALL_HANDLES: usize = super::MPI_T_PVAR_ALL_HANDLES as usize;

/// A handle as C holds it.
pub type Handle = usize;

/// `MPI_Status`. The two halves of the count stand where Open MPI has a `size_t`.
#[derive(Default)]
#[repr(C)]
pub struct Status {
    pub source: i32,
    pub tag: i32,
    pub error: i32,
    unused: i32,
    pub bytes_low: u32,
    /// The rest of the byte count, above one bit that says whether the operation was cancelled.
    pub bytes_high: u32,
}

/// Defines the predefined callbacks of one kind of keyval.
macro_rules! attribute_callbacks {
    ($dup:ident, $null_copy:ident, $null_delete:ident) => {
        dup_callback!($dup);

        #[unsafe(no_mangle)]
        extern "C" fn $null_copy(_: Handle, _: i32, _: usize, _: usize, _: usize, flag: &mut i32) -> i32 {
            *flag = 0;
            MPI_SUCCESS
        }

        #[unsafe(no_mangle)]
        extern "C" fn $null_delete(_: Handle, _: i32, _: usize, _: usize) -> i32 {
            MPI_SUCCESS
        }
    };
}

attribute_callbacks!(OMPI_C_MPI_DUP_FN, OMPI_C_MPI_NULL_COPY_FN, OMPI_C_MPI_NULL_DELETE_FN);
attribute_callbacks!(OMPI_C_MPI_COMM_DUP_FN, OMPI_C_MPI_COMM_NULL_COPY_FN, OMPI_C_MPI_COMM_NULL_DELETE_FN);
attribute_callbacks!(OMPI_C_MPI_TYPE_DUP_FN, OMPI_C_MPI_TYPE_NULL_COPY_FN, OMPI_C_MPI_TYPE_NULL_DELETE_FN);
attribute_callbacks!(OMPI_C_MPI_WIN_DUP_FN, OMPI_C_MPI_WIN_NULL_COPY_FN, OMPI_C_MPI_WIN_NULL_DELETE_FN);

no_gpu_support!(MPIX_Query_cuda_support, MPIX_Query_rocm_support);

// Open MPI 4.1's header puts a call of this into every C++ file, as part of `MPI::Op::Init`.
unsupported!("rmpi lacks MPI's C++ classes. Use MPI_Op_create": ompi_op_set_cxx_callback);
