//! The start and the end of MPI, and the check with which every call enters the runtime.
//!
//! The runtime takes no locks until it is told that several threads may be inside it. The C library knows whether the
//! process has ever started a second thread, so each call looks at that flag, and engages the locks if so. No
//! call can be under way without them at that moment: the first thread was outside when it started the second.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU8};
use std::{panic, process, ptr};

use rmpi_rt::base::lock;
use rmpi_rt::init::lifecycle;
use rmpi_rt::runtime::host;
use rmpi_rt::runtime::job;
use rmpi_rt::runtime::process::ThreadLevel;

use crate::error::ensure;
use crate::{Comm, Result, exit};

/// The exit code of a Rust program that panics.
pub(crate) const PANICKED: i32 = 101;

static YES: AtomicU8 = AtomicU8::new(1);
static NO: AtomicU8 = AtomicU8::new(0);
/// Points to a byte that is not zero while MPI is not finalised and no locks need engaging.
static FAST_ENTRY: AtomicPtr<AtomicU8> = AtomicPtr::new(ptr::from_ref(&YES).cast_mut());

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
/// From here on a panic in any thread ends the whole job, with the panic's message.
pub fn init() -> Result<Mpi> {
    let alone = lock::single_threaded();
    lifecycle::init(if alone.load(Relaxed) != 0 { ThreadLevel::Funneled } else { ThreadLevel::Multiple })?;
    FAST_ENTRY.store(ptr::from_ref(alone).cast_mut(), Relaxed);
    // A thread that starts later may end a wait, even before it has made an MPI call.
    rmpi_rt::runtime::stall_watch::allow_threads();
    rmpi_rt::base::call_site::locate_interface(concat!(env!("CARGO_MANIFEST_DIR"), "/src"));
    rmpi_rt::base::signature::supply_names(crate::datatype::name_of);
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        if lifecycle::running() {
            job::abort(PANICKED, &panic.to_string().replacen('\n', " ", 1));
        }
    }));
    // SAFETY: the function lasts as long as the process, and its argument is only a number.
    let registered = unsafe { on_exit(at_exit, ptr::without_provenance_mut(process::id() as usize)) } == 0;
    ensure!(registered, NoMem, "cannot register a function to end MPI at exit");
    Ok(Mpi { world: Comm::new(rmpi_rt::comm::world()?.clone()) })
}

impl Mpi {
    /// The communicator of all ranks of the job.
    pub fn world(&self) -> Comm {
        self.world.clone()
    }

    /// The name of this rank's host.
    pub fn processor_name(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&host::processor_name()?).into_owned())
    }

    /// Ends MPI before the process exits, once every rank has come to its end. Later calls fail.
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
        finalize()
    }
}

fn finalize() -> Result<()> {
    enter()?;
    FAST_ENTRY.store(ptr::from_ref(&NO).cast_mut(), Relaxed);
    Ok(lifecycle::finalize()?)
}

/// A child that `fork` made inherits this function, and is no rank.
extern "C" fn at_exit(code: c_int, rank_process: *mut c_void) {
    if code == 0 && rank_process.addr() == process::id() as usize && lifecycle::running() {
        if let Err(place) = exit::stop_transfers() {
            job::fail(format_args!(
                "exited inside {place}, where MPI is still using borrowed data that the exit may have freed. \
                 Return from the closure first"
            ));
        }
        finalize().unwrap_or_else(|error| job::fail(error));
    }
}

#[inline(always)]
fn can_enter_fast() -> bool {
    // SAFETY: this module stores only the addresses of `YES`, `NO` and the C library's flag, which all last as long as
    // the process.
    unsafe { &*FAST_ENTRY.load(Relaxed) }.load(Relaxed) != 0
}

/// Makes the runtime safe for the threads that there are now. It must follow any code of the user's that has
/// run since the last such call, before the runtime is used again.
#[inline(always)]
pub(crate) fn engage_locks_if_threaded() {
    if !can_enter_fast() && !lock::is_program_threaded() {
        lock::engage();
    }
}

/// As [`engage_locks_if_threaded`], and fails if MPI has ended.
#[inline(always)]
pub(crate) fn enter() -> Result<()> {
    if can_enter_fast() { Ok(()) } else { enter_slow() }
}

#[inline(never)]
fn enter_slow() -> Result<()> {
    engage_locks_if_threaded();
    Ok(lifecycle::ensure_running()?)
}
