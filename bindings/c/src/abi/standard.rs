//! The standard ABI of MPI 5.0.

/// What `MPI_Get_library_version` calls this ABI.
pub const NAME: &str = "standard";
/// What `MPI_Abi_get_version` returns.
pub const VERSION: (i32, i32) = (super::MPI_ABI_VERSION, super::MPI_ABI_SUBVERSION);
/// `MPI_T_PVAR_ALL_HANDLES`.
pub const ALL_HANDLES: usize = super::MPI_T_PVAR_ALL_HANDLES as usize;

/// A handle as C holds it.
pub type Handle = usize;

/// `MPI_Status`.
#[derive(Default)]
#[repr(C)]
pub struct Status {
    pub source: i32,
    pub tag: i32,
    pub error: i32,
    pub bytes_low: u32,
    /// The rest of the byte count, above one bit that says whether the operation was cancelled.
    pub bytes_high: u32,
    unused: [i32; 3],
}
