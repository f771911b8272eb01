//! The chapter on starting and ending MPI, and on the machine.

use rmpi_rt::base::info::Info;
use rmpi_rt::init::lifecycle;
use rmpi_rt::runtime::host;
use rmpi_rt::runtime::process::{self, ThreadLevel};
use rmpi_rt::{Result, ensure, error};

use crate::abi;
use crate::kind::{Object, Pointer};
use crate::objects::{Comm, ENVIRONMENT};

entry_points!("environment");

/// The least alignment of `MPI_Alloc_mem`: a cache line, which suits the copy and reduction kernels.
const ALIGNMENT: usize = 64;

const LEVELS: [(i32, ThreadLevel); 4] = [
    (abi::MPI_THREAD_SINGLE, ThreadLevel::Single),
    (abi::MPI_THREAD_FUNNELED, ThreadLevel::Funneled),
    (abi::MPI_THREAD_SERIALIZED, ThreadLevel::Serialized),
    (abi::MPI_THREAD_MULTIPLE, ThreadLevel::Multiple),
];

fn init(required: i32) -> Result<i32> {
    let level = LEVELS.iter().find(|level| level.0 == required);
    lifecycle::init(
        level.ok_or_else(|| error!(Arg, "required is {required}, which is no MPI_THREAD_ level"))?.1,
    )?;
    ENVIRONMENT.merge(&lifecycle::settled_environment());
    query_thread()
}

fn query_thread() -> Result<i32> {
    let current = lifecycle::thread_level()?;
    Ok(LEVELS.iter().find(|level| level.1 == current).expect("every level is listed").0)
}

fn finalize() -> Result<()> {
    lifecycle::finalize()?;
    crate::leaks::report();
    Comm::table().abandon(|comm| comm.group().session().is_none());
    Ok(())
}

fn abort(code: i32) -> Result<()> {
    process::abort(code, &format!("MPI_Abort was called with error code {code}"))
}

fn library_version() -> Result<String> {
    Ok(format!("{} ({} ABI)", lifecycle::LIBRARY_VERSION, if abi::MPICH { "MPICH" } else { "standard" }))
}

fn alloc_mem(size: isize, info: &Info) -> Result<Pointer> {
    ensure!(size >= 0, Arg, "size is {size}, and cannot be negative");
    let hint = info.get("mpi_minimum_memory_alignment");
    let wanted = hint
        .as_deref()
        .map_or(Some(ALIGNMENT), |hint| hint.parse().ok().filter(|n: &usize| n.is_power_of_two()));
    let wanted = wanted.ok_or_else(|| {
        error!(
            InfoValue,
            "mpi_minimum_memory_alignment is {:?}, not a power of two",
            hint.unwrap_or_default()
        )
    })?;
    let mut base = std::ptr::null_mut();
    // SAFETY: `base` is a place for the result.
    let failure = unsafe { libc::posix_memalign(&mut base, wanted.max(ALIGNMENT), size.max(1) as usize) };
    ensure!(failure == 0, NoMem, "{size} bytes could not be allocated");
    Ok(base.cast())
}

fn free_mem(base: Pointer) -> Result<()> {
    // SAFETY: the caller had it from `alloc_mem`.
    unsafe { libc::free(base.cast()) };
    Ok(())
}
