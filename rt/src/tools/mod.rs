//! `--check`, stall reports, the profile, the trace and `MPI_T`.

pub mod debug;
pub mod mpi_t;
