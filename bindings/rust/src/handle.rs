//! Communicators as C and Fortran name them.

use std::sync::OnceLock;

use rmpi_dispatch::Shared;
use rmpi_dispatch::functions::{comm, handles, process};

use self::sealed::Bits;
use crate::error::ensure;
use crate::process::attach;
use crate::{Comm, Result};

/// A type that holds a C handle, such as an `MPI_Comm`: an `i32` in MPICH's ABI, a pointer in the standard's and in
/// Open MPI's, or a `usize` in any of them.
pub trait RawHandle: Bits {}

impl RawHandle for i32 {}
impl RawHandle for usize {}
impl<T> RawHandle for *mut T {}

mod sealed {
    pub trait Bits: Copy {
        #[doc(hidden)]
        fn from_bits(bits: usize) -> Self;
        #[doc(hidden)]
        fn to_bits(self) -> usize;
    }

    macro_rules! bits {
        ($($type:ty $(where $generic:ident)?),*) => {$(
            impl$(<$generic>)? Bits for $type {
                fn from_bits(bits: usize) -> Self {
                    bits as Self
                }

                fn to_bits(self) -> usize {
                    self as usize
                }
            }
        )*};
    }

    bits!(i32, usize, *mut T where T);
}

/// `MPI_INFO_NULL` in the ABI of the C library, which libraries such as HDF5 take beside a communicator.
pub fn raw_info_null<H: RawHandle>() -> Result<H> {
    handles::check_size(size_of::<H>())?;
    Ok(H::from_bits(handles::info_null()?))
}

/// What the clones of a communicator share.
pub(crate) struct Communicator {
    pub shared: Shared<comm::Comm>,
    pub rank: usize,
    pub size: usize,
    /// Its handle in C, once one has been asked for.
    handle: OnceLock<Result<usize>>,
}

impl Communicator {
    pub fn new(shared: Shared<comm::Comm>) -> Communicator {
        let (rank, size) = comm::place(&shared);
        Communicator { shared, rank, size, handle: OnceLock::new() }
    }

    pub fn as_raw<H: RawHandle>(&self) -> Result<H> {
        handles::check_size(size_of::<H>())?;
        self.handle.get_or_init(|| Ok(handles::register(&self.shared)?)).clone().map(H::from_bits)
    }

    pub fn as_fortran(&self) -> Result<i32> {
        Ok(handles::to_fortran(self.as_raw()?)?)
    }

    /// # Safety
    /// No thread may free the handle meanwhile.
    pub unsafe fn from_raw<H: RawHandle>(handle: H) -> Result<Communicator> {
        handles::check_size(size_of::<H>())?;
        // SAFETY: this function's contract keeps the handle from being freed.
        let shared = unsafe { handles::lookup(handle.to_bits()) }?;
        attach().map(|()| Communicator::new(shared))
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if let Some(&Ok(handle)) = self.handle.get() {
            handles::free(&self.shared, handle).unwrap_or_else(|error| {
                process::fail(format_args!("cannot free a communicator's C handle: {error}"))
            });
        }
    }
}

/// # Sharing MPI with C, Fortran and Python
///
/// A process has one MPI. If rmpi's C library is loaded when MPI starts, this crate runs on that, in any of its ABIs, and
/// both languages see the same communicators and messages. Without the library there are no handles, and these calls fail.
///
/// Errors in Rust calls are returned, whatever error handler C has set.
impl Comm {
    /// The `MPI_Comm` for this communicator, to pass to a C library. It is valid until the last clone of this value is
    /// dropped, and C must not free it.
    ///
    /// ```no_run
    /// # use std::ffi::c_void;
    /// # unsafe fn solver_create(_: *mut c_void) {}
    /// let world = rmpi::init()?.world();
    /// let row = world.split(world.rank() / 4, 0)?;
    /// unsafe { solver_create(row.as_raw()?) };
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn as_raw<H: RawHandle>(&self) -> Result<H> {
        self.0.as_raw()
    }

    /// As [`as_raw`](Self::as_raw), as Fortran's `INTEGER`.
    pub fn as_fortran(&self) -> Result<i32> {
        self.0.as_fortran()
    }

    /// The communicator that an `MPI_Comm` names. It stays usable after C has freed its handle. A null handle, a stale
    /// one and an [intercommunicator](crate::InterComm::from_raw) are errors.
    ///
    /// ```
    /// use std::ffi::{c_int, c_void};
    ///
    /// #[unsafe(no_mangle)]
    /// pub unsafe extern "C" fn count_ranks(comm: *mut c_void) -> c_int {
    ///     let comm = unsafe { rmpi::Comm::from_raw(comm) };
    ///     comm.and_then(|comm| comm.all_reduce(1, rmpi::op::Sum)).unwrap_or(-1)
    /// }
    /// # assert_eq!(unsafe { count_ranks(std::ptr::null_mut()) }, -1);
    /// ```
    ///
    /// # Safety
    /// No other thread may free the handle during this call.
    pub unsafe fn from_raw<H: RawHandle>(handle: H) -> Result<Comm> {
        // SAFETY: this function's contract keeps the handle from being freed.
        let comm = unsafe { Communicator::from_raw(handle) }?;
        ensure!(
            !comm::is_inter(&comm.shared),
            Comm,
            "the handle names an intercommunicator. Use InterComm::from_raw or from_fortran"
        );
        Ok(Comm(comm.into()))
    }

    /// As [`from_raw`](Self::from_raw), from Fortran's `INTEGER`, or from `comm.py2f()` in mpi4py.
    ///
    /// # Safety
    /// No other thread may free the handle during this call.
    pub unsafe fn from_fortran(handle: i32) -> Result<Comm> {
        // SAFETY: this function's contract keeps the handle from being freed.
        unsafe { Comm::from_raw(handles::from_fortran(handle)?) }
    }
}
