//! The symbols that programs built for MPICH import beyond the standard's functions.

#![allow(non_snake_case, reason = "the names are MPICH's")]

use rmpi_rt::error;

use crate::abi::{self, Handle};
use crate::entry;

#[unsafe(no_mangle)]
static MPI_UNWEIGHTED: isize = abi::MPI_UNWEIGHTED;
#[unsafe(no_mangle)]
static MPI_WEIGHTS_EMPTY: isize = abi::MPI_WEIGHTS_EMPTY;

// The addresses of Fortran's constants, which are null in a program without Fortran.
#[unsafe(no_mangle)]
static mut MPI_F_STATUS_IGNORE: usize = 0;
#[unsafe(no_mangle)]
static mut MPI_F_STATUSES_IGNORE: usize = 0;
#[unsafe(no_mangle)]
static mut MPI_F08_STATUS_IGNORE: usize = 0;
#[unsafe(no_mangle)]
static mut MPI_F08_STATUSES_IGNORE: usize = 0;

/// `MPI_COMM_DUP_FN` and its relatives.
#[unsafe(no_mangle)]
extern "C" fn MPIR_Dup_fn(
    _: Handle,
    _: i32,
    _: usize,
    value: usize,
    copy: &mut usize,
    flag: &mut i32,
) -> i32 {
    (*copy, *flag) = (value, 1);
    abi::MPI_SUCCESS
}

// Programs ask these before they pass a buffer that is on a GPU.
#[unsafe(no_mangle)]
extern "C" fn MPIX_Query_cuda_support() -> i32 {
    0
}
#[unsafe(no_mangle)]
extern "C" fn MPIX_Query_hip_support() -> i32 {
    0
}
#[unsafe(no_mangle)]
extern "C" fn MPIX_Query_ze_support() -> i32 {
    0
}
#[unsafe(no_mangle)]
extern "C-unwind" fn MPIX_GPU_query_support(_: i32, is_supported: Option<&mut i32>) -> i32 {
    entry::run("MPIX_GPU_query_support", (), || {
        *is_supported.ok_or_else(|| error!(Arg, "is_supported is a null pointer"))? = 0;
        Ok(())
    })
}

/// Defines functions for GPU streams, which PETSc needs to find in order to load. They read no argument.
macro_rules! unsupported {
    ($($name:ident),*) => {
        $(#[unsafe(no_mangle)]
        extern "C-unwind" fn $name() -> i32 {
            entry::run(stringify!($name), (), || Err(error!(UnsupportedOperation, "rmpi has no GPU streams")))
        })*
    };
}
unsupported!(MPIX_Isend_enqueue, MPIX_Irecv_enqueue, MPIX_Waitall_enqueue);
