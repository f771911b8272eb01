//! The ABI being built: its constants, its layouts, and how its handles map to rt's numbers.
//!
//! Chapters use these names alone, which keeps them free of any one ABI. A constant that is a handle, such as
//! `MPI_COMM_NULL`, is rt's number for it, which [`handle`] turns into what C holds. Each `*_VALUES` list has the
//! names and values of one kind of constant.

#![allow(dead_code, reason = "the table lists every constant, whether or not the library itself needs it")]

#[cfg(all(feature = "mpich-abi", feature = "openmpi-abi"))]
compile_error!("a library has one ABI: choose the feature mpich-abi or openmpi-abi");

#[cfg_attr(feature = "mpich-abi", path = "mpich.rs")]
#[cfg_attr(feature = "openmpi-abi", path = "openmpi.rs")]
#[cfg_attr(not(any(feature = "mpich-abi", feature = "openmpi-abi")), path = "standard.rs")]
mod chosen;
#[cfg(any(feature = "mpich-abi", feature = "openmpi-abi"))]
mod foreign;
#[cfg_attr(feature = "openmpi-abi", path = "address_handles.rs")]
#[cfg_attr(not(feature = "openmpi-abi"), path = "integer_handles.rs")]
mod handles;

pub use chosen::*;
pub use handles::*;

include!(concat!(env!("OUT_DIR"), "/constants.rs"));

/// The top bits of the handles that a kind gives out. `number` is the kind's own, from 1 to 31.
///
/// They keep a handle positive as an `int`, which `MPI_Comm_toint` and its relatives return.
pub const fn prefix(number: u32) -> u32 {
    // MPICH's null handles have the same number in these bits, but their low bits are in the predefined range.
    number << rmpi_rt::base::handle::INDEX_BITS
}
