//! The start and the end of MPI.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{panic, ptr};

use rmpi_dispatch::functions::{process, tools};

use crate::error::ensure;
use crate::{Comm, Result, exit, future, session};

/// The exit code of a Rust program that panics.
pub(crate) const PANICKED: i32 = 101;

/// Whether [`init`] has started MPI, so that the exit must end it.
static IS_OURS: AtomicBool = AtomicBool::new(false);

/// Runs after the constructors of the libraries that the program links, and before Rust's runtime starts.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        tools::yield_signals();
    }
    at_load
};

unsafe extern "C" {
    /// As `atexit`, but the function learns the exit code.
    fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// MPI, once it has started.
///
/// MPI ends when the process exits with code 0, not when this value is dropped. With any other code, as when
/// `main` returns an error, the whole job ends at once, so no rank waits for one that has given up.
///
/// An exit inside a scope cancels the receives that no message has matched. It fails the job if the exiting thread
/// has other borrowed data in flight, in a scope or an epoch, or is inside the operator of a collective.
#[derive(Debug)]
pub struct Mpi {
    world: Comm,
}

/// Starts MPI, which a process may do once. Any number of threads may then use it.
///
/// From here on a panic in any thread ends the whole job, with the panic's message. C libraries that the program links
/// find MPI started too: see [`Comm::as_raw`].
pub fn init() -> Result<Mpi> {
    ensure!(
        !process::is_running(),
        Other,
        "MPI was initialised before, and a process may do that only once. Use rmpi::world()"
    );
    process::init()?;
    IS_OURS.store(true, Relaxed);
    abort_on_panic();
    Ok(Mpi { world: try_world()? })
}

/// Makes a panic end the job, for as long as other ranks may be waiting for this one.
pub(crate) fn abort_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        if process::is_running() || session::is_open() {
            process::abort(PANICKED, &panic.to_string().replacen('\n', " ", 1));
        }
    }));
}

/// The communicator of all ranks, for code that is not given one.
///
/// MPI must have been started, by [`init`] or by a C, Fortran or Python program that has loaded this code.
///
/// ```
/// fn total(mine: f64) -> rmpi::Result<f64> {
///     rmpi::world().all_reduce(mine, rmpi::op::Sum)
/// }
///
/// assert!(rmpi::try_world().is_err());
/// let mpi = rmpi::init()?;
/// assert_eq!(total(1.0)?, mpi.world().size() as f64);
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// # Panics
/// If MPI has not started, or has ended. [`try_world`] returns an error instead.
#[track_caller]
pub fn world() -> Comm {
    match try_world() {
        Ok(world) => world,
        Err(error) => panic!("{error}"),
    }
}

/// As [`world`], but it is an error if MPI has not started, or has ended.
pub fn try_world() -> Result<Comm> {
    let world = process::world()?;
    attach().map(|()| Comm::new(world))
}

/// The communicator of this process alone, which is `MPI_COMM_SELF`. It is an error if [`try_world`] is one.
///
/// ```
/// rmpi::init()?;
/// assert_eq!(rmpi::comm_self()?.size(), 1);
/// # Ok::<(), rmpi::Error>(())
/// ```
pub fn comm_self() -> Result<Comm> {
    let comm = process::comm_self()?;
    attach().map(|()| Comm::new(comm))
}

/// Readies this interface for a runtime that has started, whoever has started it. It comes before the first [`Comm`].
pub(crate) fn attach() -> Result<()> {
    static IS_REGISTERED: LazyLock<bool> = LazyLock::new(|| {
        tools::introduce(concat!(env!("CARGO_MANIFEST_DIR"), "/src"), crate::datatype::name_of);
        // SAFETY: `introduce` has kept the function from being unloaded, and its argument is only a number.
        unsafe { on_exit(at_exit, ptr::without_provenance_mut(std::process::id() as usize)) == 0 }
    });
    ensure!(*IS_REGISTERED, NoMem, "cannot register a function to end MPI at exit");
    Ok(())
}

impl Mpi {
    /// The communicator of all ranks of the job.
    pub fn world(&self) -> Comm {
        self.world.clone()
    }

    /// The name of this rank's host.
    pub fn processor_name(&self) -> Result<String> {
        Ok(process::processor_name()?)
    }

    /// Ends MPI before the process exits, once every rank has come to its end. Later calls fail, except on
    /// the communicators of a [`Session`](crate::Session).
    ///
    /// ```
    /// let mpi = rmpi::init()?;
    /// let world = mpi.world();
    /// println!("rank {} ran on {}", world.rank(), mpi.processor_name()?);
    /// mpi.finalize()?;
    /// assert!(world.barrier().is_err() && rmpi::init().is_err());
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn finalize(self) -> Result<()> {
        Ok(process::finalize()?)
    }
}

/// Whether Rust has started the MPI that is in use, so that the exit must end it.
pub(crate) fn is_ours() -> bool {
    if process::is_running() { IS_OURS.load(Relaxed) } else { session::is_open() }
}

/// A child that `fork` made inherits this function, and is no rank.
extern "C" fn at_exit(code: c_int, rank_process: *mut c_void) {
    if rank_process.addr() != std::process::id() as usize || !process::is_usable() {
        return;
    }
    let is_ours = is_ours();
    if code != 0 && is_ours {
        // The launcher ends the job for a rank that exits early, but one that has finalised no longer counts as that.
        if process::is_finalized() {
            process::abort(code, &format!("exited with code {code}"));
        }
        return;
    }
    // Another language's exit handlers may go on to use MPI, whatever the code.
    exit::stop_transfers_or_fail();
    if is_ours || session::is_open() {
        future::wake_no_more();
        let ends_world = is_ours && process::is_running();
        let ended = session::close().and_then(|()| if ends_world { process::finalize() } else { Ok(()) });
        ended.unwrap_or_else(|error| process::fail(error));
    }
}
