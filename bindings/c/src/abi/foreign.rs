//! What the ABIs of MPICH and Open MPI have in common.

// The addresses of Fortran's constants, which are null in a program without Fortran.
#[unsafe(no_mangle)]
static mut MPI_F_STATUS_IGNORE: usize = 0;
#[unsafe(no_mangle)]
static mut MPI_F_STATUSES_IGNORE: usize = 0;
#[unsafe(no_mangle)]
static mut MPI_F08_STATUS_IGNORE: usize = 0;
#[unsafe(no_mangle)]
static mut MPI_F08_STATUSES_IGNORE: usize = 0;

/// What the standard asks `MPI_Abi_get_version` to return in a library that does not have its ABI.
pub const VERSION: (i32, i32) = (-1, -1);

/// Defines `MPI_COMM_DUP_FN`, or one of its relatives, under this name.
macro_rules! dup_callback {
    ($name:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(
            _: Handle,
            _: i32,
            _: usize,
            value: usize,
            copy: &mut usize,
            flag: &mut i32,
        ) -> i32 {
            (*copy, *flag) = (value, 1);
            crate::abi::MPI_SUCCESS
        }
    };
}

/// Defines the functions that programs ask before they pass a buffer that is on a GPU.
macro_rules! no_gpu_support {
    ($($name:ident),*) => {
        $(#[unsafe(no_mangle)]
        extern "C" fn $name() -> i32 {
            0
        })*
    };
}

/// Defines functions that programs must find in order to load, and seldom call. They read no argument, and fail with
/// `MPI_ERR_UNSUPPORTED_OPERATION` and this `$reason`.
macro_rules! unsupported {
    ($reason:literal: $($name:ident),*) => {
        $(#[unsafe(no_mangle)]
        extern "C-unwind" fn $name() -> i32 {
            crate::entry::run(stringify!($name), (), || Err(rmpi_rt::error!(UnsupportedOperation, $reason)))
        })*
    };
}

pub(super) use {dup_callback, no_gpu_support, unsupported};
