//! Communicators as the C and Fortran interfaces name them.

use rmpi_rt::base::handle::is_predefined;
use rmpi_rt::{Result, ensure, error};

use super::comm::Comm;
use crate::Shared;
use crate::entry::engage_locks_if_threaded;
use crate::library::{self, CInterface};
use crate::table::functions;

fn c_interface() -> Result<&'static CInterface> {
    engage_locks_if_threaded();
    library::c_interface()
        .ok_or_else(|| error!(Comm, "there are no C handles: {}", library::why_no_c_interface()))
}

functions!(
    /// Fails unless a C handle fits in so many bytes.
    pub fn check_size(size: usize) -> Result<()> {
        let needed = c_interface()?.handle_size;
        ensure!(
            size >= needed,
            Arg,
            "the handle's type has {size} bytes, but in the C library's ABI a handle has {needed}"
        );
        Ok(())
    }

    /// A handle for the communicator, which must be given to [`free`].
    pub fn register(comm: &Shared<Comm>) -> Result<usize> {
        let c = c_interface()?;
        c.abi.comms.register(comm.enter()?.clone()).map(c.handle)
    }

    /// `MPI_Comm_free`, if `handle` still names `comm`.
    pub fn free(comm: &Shared<Comm>, handle: usize) -> Result<()> {
        let c = c_interface()?;
        let number = (c.number)(handle) as u32;
        let is_due =
            !is_predefined(number) && comm.enter().is_ok() && c.abi.comms.find(comm.get()) == Some(number);
        if is_due { c.abi.comms.free(number, comm.get()) } else { Ok(()) }
    }

    /// The communicator that a handle names.
    ///
    /// # Safety
    /// No thread may free the handle meanwhile.
    pub unsafe fn lookup(handle: usize) -> Result<Shared<Comm>> {
        let c = c_interface()?;
        // Where a handle is an `int`, it may have been widened with its sign.
        let handle = handle & usize::MAX >> (8 * (size_of::<usize>() - c.handle_size));
        // SAFETY: `lookup`'s caller keeps the handle from being freed until the clone has been made.
        Ok(Shared::new(unsafe { c.abi.comms.get((c.number)(handle), "the handle") }?.clone()))
    }

    /// `MPI_INFO_NULL`.
    pub fn info_null() -> Result<usize> {
        c_interface().map(|c| (c.handle)(c.info_null))
    }

    /// `MPI_Comm_c2f`.
    pub fn to_fortran(handle: usize) -> Result<i32> {
        Ok((c_interface()?.to_fortran)(handle))
    }

    /// `MPI_Comm_f2c`.
    pub fn from_fortran(handle: i32) -> Result<usize> {
        Ok((c_interface()?.from_fortran)(handle))
    }
);
