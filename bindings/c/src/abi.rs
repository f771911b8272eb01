//! The constants of the ABI being built, and the few layouts in which the two ABIs differ.
//!
//! Chapters compare with these constants by name, which keeps them free of either ABI. Each `*_VALUES` list
//! has the names and values of one kind of constant.

#![allow(dead_code, reason = "the table lists every constant, whether or not the library itself needs it")]

include!(concat!(env!("OUT_DIR"), "/constants.rs"));

/// Whether this is MPICH's ABI.
pub const MPICH: bool = cfg!(feature = "mpich-abi");

/// Programs built for MPICH read this from the library, so the value is ours to choose.
#[cfg(feature = "mpich-abi")]
pub const MPI_UNWEIGHTED: isize = 10;
/// Programs read this from the library too.
#[cfg(feature = "mpich-abi")]
pub const MPI_WEIGHTS_EMPTY: isize = 11;

/// A handle as C holds it.
#[cfg(not(feature = "mpich-abi"))]
pub type Handle = usize;
/// A handle as C holds it.
#[cfg(feature = "mpich-abi")]
pub type Handle = u32;

/// `MPI_Status`.
#[cfg(not(feature = "mpich-abi"))]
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

/// `MPI_Status`.
#[cfg(feature = "mpich-abi")]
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

/// The top bits of the handles that a kind gives out. `number` is the kind's own, from 1 to 31.
///
/// They keep a handle positive as an `int`, which `MPI_Comm_toint` and its relatives return.
pub const fn prefix(number: u32) -> u32 {
    // MPICH's null handles have the same number in these bits, but their low bits are in the predefined range.
    number << rmpi_rt::base::handle::INDEX_BITS
}
