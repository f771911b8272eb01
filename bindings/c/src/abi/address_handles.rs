//! Handles as Open MPI has them: pointers, with each predefined one the address of an exported variable.
//!
//! The loader moves such a variable into any executable that names it, so the addresses are known only at run time,
//! and follow no pattern. `build/openmpi.rs` defines the variables and lists their addresses by rt's number, which is
//! the kind's own number above the handle's value in Fortran. Any other handle is rt's number with [`TAG`] set.
//! No handle is ever dereferenced, so junk is refused as it is in the other ABIs.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use super::{FORTRAN_BITS, PREDEFINED_NUMBERS};

/// The bit that sets a handle apart from every address. Such a handle is still exact as a `double`.
pub const TAG: usize = 1 << 52;

const FORTRAN_MASK: u32 = (1 << FORTRAN_BITS) - 1;
/// The smallest variable has this many bytes, so no two share the bits of an address above.
const SMALLEST_VARIABLE: usize = 256;

// SAFETY: `build/openmpi.rs` defines this constant array of pointers, with this length.
unsafe extern "C" {
    /// The address for each number, and 0 for a number that is unused.
    #[link_name = "rmpi_predefined_addresses"]
    safe static ADDRESSES: [usize; PREDEFINED_NUMBERS];
}

/// The number that an address last turned out to have, by the address's low bits. It is a guess, checked at each use.
static GUESSES: [AtomicU16; 4096] = [const { AtomicU16::new(0) }; 4096];

/// rt's number for a handle. Junk gives a number that names nothing.
#[inline(always)]
pub fn number(handle: usize) -> u64 {
    if handle & TAG != 0 {
        return (handle ^ TAG) as u64;
    }
    let guess = &GUESSES[handle / SMALLEST_VARIABLE % GUESSES.len()];
    let number = usize::from(guess.load(Relaxed)) % PREDEFINED_NUMBERS;
    if ADDRESSES[number] == handle { number as u64 } else { search(handle, guess) }
}

#[cold]
#[inline(never)]
fn search(handle: usize, guess: &AtomicU16) -> u64 {
    let Some(number) = ADDRESSES.iter().position(|&address| address == handle) else {
        // Junk stays as it is, for the error's message, unless it could pass for one of rt's numbers.
        return (if u32::try_from(handle).is_ok() { handle | TAG } else { handle }) as u64;
    };
    guess.store(number as u16, Relaxed);
    number as u64
}

/// The handle for one of rt's numbers.
#[inline(always)]
pub fn handle(number: u32) -> usize {
    ADDRESSES.get(number as usize).copied().unwrap_or(TAG | number as usize)
}

/// `MPI_Comm_c2f`, `MPI_Comm_toint` and their relatives. Junk gives -1.
#[inline(always)]
pub fn to_int(handle: usize) -> i32 {
    match number(handle) {
        0 => -1,
        number if number < PREDEFINED_NUMBERS as u64 => (number as u32 & FORTRAN_MASK) as i32,
        number => i32::try_from(number).unwrap_or(-1),
    }
}

/// `MPI_Comm_f2c`, `MPI_Comm_fromint` and their relatives, for the kind whose null handle has the number `null`.
#[inline(always)]
pub fn from_int(null: u32, value: i32) -> usize {
    match value as u32 {
        value @ ..=FORTRAN_MASK => handle(null & !FORTRAN_MASK | value),
        value if (value as usize) < PREDEFINED_NUMBERS => 0,
        value => handle(value),
    }
}
