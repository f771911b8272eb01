//! The world model: starting and ending MPI, and what a process may ask about its surroundings.

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering::AcqRel, Ordering::Acquire, Ordering::Release};
use std::thread::{self, ThreadId};

use rmpi_control::rank_protocol::ERRHANDLERS;

use super::users;
use crate::base::info::Info;
use crate::object::errhandler;
use crate::runtime::failures;
use crate::runtime::host;
use crate::runtime::job;
use crate::runtime::process::{self, ThreadLevel};
use crate::runtime::request::wakers;
use crate::tools::{check, mpi_t};
use crate::{Result, comm, dpm, ensure};

/// The library's name and version.
pub const LIBRARY_VERSION: &str = concat!("rmpi ", env!("CARGO_PKG_VERSION"));

const FRESH: u8 = 0;
const STARTING: u8 = 1;
const RUNNING: u8 = 2;
/// The callbacks that `finalize` runs may still use MPI.
const ENDING: u8 = 3;
const ENDED: u8 = 4;

static STATE: AtomicU8 = AtomicU8::new(FRESH);
static MAIN: OnceLock<(ThreadId, ThreadLevel)> = OnceLock::new();

/// Starts MPI at `level`, which is always granted. A process may do so once.
pub fn init(level: ThreadLevel) -> Result<()> {
    let first = STATE.compare_exchange(FRESH, STARTING, AcqRel, Acquire).is_ok();
    ensure!(first, Other, "MPI was initialised before, and a process may do that only once");
    users::add_world(level).inspect_err(|_| STATE.store(FRESH, Release))?;
    dpm::connect_to_parents().unwrap_or_else(|error| {
        if failures::is_tolerated() {
            // To end the job would end the parents too, who can go on without this process.
            eprintln!("rmpi: {} cannot join its parents: {error}", job::describe(job::me()));
            let _ = nix::sys::signal::raise(nix::sys::signal::SIGKILL);
        }
        job::fail(format_args!("cannot join its parents: {error}"))
    });
    MAIN.get_or_init(|| (thread::current().id(), level));
    mpi_t::set_world_level(Some(level));
    STATE.store(RUNNING, Release);
    Ok(())
}

/// Ends MPI, once every process of the job has called it.
pub fn finalize() -> Result<()> {
    ensure_running()?;
    let first = STATE.compare_exchange(RUNNING, ENDING, AcqRel, Acquire).is_ok();
    ensure!(first, Other, "MPI_Finalize is already under way");
    // Libraries hang their own clean-up on these attributes, and it may communicate.
    let cleaned = comm::this()
        .and_then(|this| this.attributes.clear())
        .and_then(|()| comm::world()?.attributes.clear())
        .and_then(|()| check::at_finalize(!users::is_shared()));
    cleaned.inspect_err(|_| STATE.store(RUNNING, Release))?;
    // It is dropped last, so the futures that it wakes see that MPI has ended.
    let _stopped = (!users::is_shared()).then(wakers::stop);
    let result = users::remove_world();
    mpi_t::set_world_level(None);
    STATE.store(ENDED, Release);
    result
}

/// Whether [`init`] has succeeded, even if MPI has ended since.
pub fn initialized() -> bool {
    STATE.load(Acquire) >= RUNNING
}

/// Whether [`finalize`] has completed.
pub fn finalized() -> bool {
    STATE.load(Acquire) == ENDED
}

/// Whether MPI has started and not ended.
#[inline(always)]
pub fn running() -> bool {
    matches!(STATE.load(Acquire), RUNNING | ENDING)
}

/// Fails unless MPI has started and not ended.
pub fn ensure_running() -> Result<()> {
    ensure!(initialized(), Other, "MPI is not initialised. Call MPI_Init first");
    ensure!(!finalized(), Other, "MPI cannot be used after MPI_Finalize");
    Ok(())
}

fn main() -> Result<&'static (ThreadId, ThreadLevel)> {
    ensure_running().map(|()| MAIN.wait())
}

/// The level that [`init`] granted.
pub fn thread_level() -> Result<ThreadLevel> {
    Ok(main()?.1)
}

/// Whether this thread called [`init`].
pub fn is_main_thread() -> Result<bool> {
    Ok(main()?.0 == thread::current().id())
}

/// Whether every process of the job reads the same clock.
pub fn wtime_is_global() -> Result<bool> {
    Ok(process::get()?.job().hosts.has_one_host())
}

/// The keys of `MPI_INFO_ENV`: those of [`environment`], and what [`init`] has settled.
pub fn settled_environment() -> Info {
    let info = environment();
    if let (Ok(process), Ok(level)) = (process::get(), thread_level()) {
        let level = level.name();
        for (key, value) in [("maxprocs", process.job().size.to_string()), ("thread_level", level)] {
            info.set(key, value).expect("both are short");
        }
    }
    info
}

/// How this process was started, for `MPI_Info_create_env`. Starting and ending MPI do not change it.
pub fn environment() -> Info {
    let info = Info::new();
    // A value too long for an info object is left out.
    let set = |key: &str, value: &[u8]| drop(info.set(key, value));
    let arguments: Vec<_> = std::env::args_os().map(OsStringExt::into_vec).collect();
    if let [command, rest @ ..] = &arguments[..] {
        set("command", command);
        if !rest.is_empty() {
            set("argv", &rest.join(&b' '));
        }
    }
    if let Some(size) = std::env::var_os("PMI_SIZE") {
        set("maxprocs", size.as_bytes());
    }
    if let Ok(host) = host::processor_name() {
        set("host", &host);
    }
    if let Ok(position) = errhandler::initial_position() {
        set(errhandler::INITIAL_KEY, ERRHANDLERS[position].as_bytes());
    }
    set("arch", std::env::consts::ARCH.as_bytes());
    if let Ok(directory) = std::env::current_dir() {
        set("wdir", directory.as_os_str().as_bytes());
    }
    info
}
