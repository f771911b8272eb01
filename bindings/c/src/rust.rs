//! Lets Rust code in the same process use this library's runtime, so that the process has one MPI.

use rmpi_dispatch::{CInterface, Function};

use crate::abi;
use crate::objects::ABI;

static INTERFACE: CInterface = CInterface {
    abi: &ABI,
    handle_size: size_of::<abi::Handle>(),
    info_null: abi::MPI_INFO_NULL,
    handle: abi::handle,
    number: abi::number,
    to_fortran: abi::to_int,
    from_fortran: |value| abi::from_int(abi::MPI_COMM_NULL, value),
};

/// The function of `rmpi_dispatch` with this signature, or null.
///
/// # Safety
/// The arguments must be the parts of a `&str`.
#[unsafe(no_mangle)]
unsafe extern "C" fn rmpi_rust_function(signature: *const u8, len: usize) -> Option<Function> {
    // SAFETY: this function's contract makes the bytes readable, and UTF-8.
    let signature = unsafe { str::from_utf8_unchecked(std::slice::from_raw_parts(signature, len)) };
    rmpi_dispatch::export(&INTERFACE, signature)
}
