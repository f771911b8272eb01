//! Handles that are rt's numbers as they stand, as in the standard ABI and in MPICH's.

/// The bits that a handle has beyond rt's number, unless it is predefined.
pub const TAG: usize = 0;

/// rt's number for a handle. Junk gives a number that names nothing.
#[inline(always)]
pub fn number(handle: usize) -> u64 {
    handle as u64
}

/// The handle for one of rt's numbers.
#[inline(always)]
pub fn handle(number: u32) -> usize {
    number as usize
}

/// `MPI_Comm_c2f`, `MPI_Comm_toint` and their relatives.
#[inline(always)]
pub fn to_int(handle: usize) -> i32 {
    handle as i32
}

/// `MPI_Comm_f2c`, `MPI_Comm_fromint` and their relatives, for the kind whose null handle has the number `_null`.
#[inline(always)]
pub fn from_int(_null: u32, value: i32) -> usize {
    value as u32 as usize
}
