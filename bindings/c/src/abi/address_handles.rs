//! Handles as Open MPI has them: pointers, with each predefined one the address of an exported variable.
//!
//! The loader moves such a variable into any executable that names it, so the addresses are known only at run time,
//! and follow no pattern. `build/openmpi.rs` defines the variables and lists their addresses by rt's number, which is
//! the kind's own number above the handle's value in Fortran. Any other handle is rt's number with [`TAG`] set.
//! No handle is ever dereferenced, so junk is refused as it is in the other ABIs.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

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

/// The predefined handles in use, by the low bits of their addresses. An entry is the [`key`] plus the number.
static CACHE: [AtomicUsize; 4096] = [const { AtomicUsize::new(0) }; 4096];

/// An address with room for a number below it. Addresses lie below [`TAG`], so no bit is lost.
#[inline(always)]
fn key(address: usize) -> usize {
    const { assert!(TAG.checked_mul(PREDEFINED_NUMBERS).is_some()) };
    address * PREDEFINED_NUMBERS
}

/// rt's number for a handle. Junk gives a number that names nothing.
#[inline(always)]
pub fn number(handle: usize) -> u64 {
    if handle >= TAG {
        return (handle ^ TAG) as u64;
    }
    let entry = &CACHE[handle / SMALLEST_VARIABLE % CACHE.len()];
    let number = entry.load(Relaxed).wrapping_sub(key(handle));
    if number < PREDEFINED_NUMBERS { number as u64 } else { search(handle, entry) }
}

#[cold]
#[inline(never)]
fn search(address: usize, entry: &AtomicUsize) -> u64 {
    let Some(number) = ADDRESSES.iter().position(|&known| known == address) else {
        // Junk stays as it is, for the error's message, unless it could pass for one of rt's numbers.
        return (if u32::try_from(address).is_ok() { address | TAG } else { address }) as u64;
    };
    entry.store(key(address) + number, Relaxed);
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
