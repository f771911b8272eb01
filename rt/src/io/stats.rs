//! Counts of the process's reads and writes of files, which `MPI_T` shows.

use std::sync::atomic::AtomicU64;

pub static READ_CALLS: AtomicU64 = AtomicU64::new(0);
pub static WRITE_CALLS: AtomicU64 = AtomicU64::new(0);
pub static BYTES_READ: AtomicU64 = AtomicU64::new(0);
pub static BYTES_WRITTEN: AtomicU64 = AtomicU64::new(0);
