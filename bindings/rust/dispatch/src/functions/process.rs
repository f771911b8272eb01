//! The start and the end of MPI, and of the job.

use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;

use rmpi_rt::base::lock;
use rmpi_rt::init::lifecycle;
use rmpi_rt::runtime::process::ThreadLevel;
use rmpi_rt::runtime::{host, job, stall_watch};
use rmpi_rt::{Result, comm, ensure};

use super::comm::Comm;
use crate::table::functions;
use crate::{Shared, entry, library};

/// Starts the world model.
pub fn init() -> Result<()> {
    library::choose();
    init_chosen()
}

/// Ends the job with an exit code, and has the launcher print `message`.
pub fn abort(code: i32, message: &str) -> ! {
    abort_job(code, message);
    unreachable!("the process has ended")
}

/// Ends the job for a failure that no call can return.
#[cold]
pub fn fail(cause: impl Display) -> ! {
    abort(1, &cause.to_string())
}

/// The level to ask for. Any level will do for threads that start later, since each call engages the locks for them.
pub(super) fn thread_level() -> ThreadLevel {
    let is_alone = lock::single_threaded().load(Relaxed) != 0;
    if is_alone { ThreadLevel::Funneled } else { ThreadLevel::Multiple }
}

/// For the body of a function only: the check before a predefined communicator is given out.
pub(super) fn enter_world_model() -> Result<()> {
    entry::engage_locks_if_threaded();
    ensure!(lifecycle::initialized(), Other, "MPI is not initialised. Call rmpi::init or MPI_Init first");
    lifecycle::ensure_running()
}

functions!(
    fn init_chosen() -> Result<()> {
        entry::engage_locks_if_threaded();
        let level = thread_level();
        library::c_interface().map_or_else(|| lifecycle::init(level), |c| c.abi.init(level))
    }

    /// Ends the world model.
    pub fn finalize() -> Result<()> {
        entry::engage_locks_if_threaded();
        library::c_interface().map_or_else(lifecycle::finalize, |c| c.abi.finalize())
    }

    /// Whether the world model has started, in any language, and has not ended.
    pub fn is_running() -> bool {
        lifecycle::running()
    }

    /// Whether the world model has ended.
    pub fn is_finalized() -> bool {
        lifecycle::finalized()
    }

    /// Whether the world model is running or a session is open.
    pub fn is_usable() -> bool {
        entry::enter().is_ok()
    }

    /// `MPI_COMM_WORLD`.
    pub fn world() -> Result<Shared<Comm>> {
        enter_world_model()?;
        Ok(Shared::new(comm::world()?.clone()))
    }

    /// `MPI_COMM_SELF`.
    pub fn comm_self() -> Result<Shared<Comm>> {
        enter_world_model()?;
        Ok(Shared::new(comm::this()?.clone()))
    }

    /// The name of this host.
    pub fn processor_name() -> Result<String> {
        Ok(String::from_utf8_lossy(&host::processor_name()?).into_owned())
    }

    /// Tells the search for deadlocks that this thread will never end another one's wait.
    pub fn ignore_thread() {
        stall_watch::ignore_thread();
    }

    fn abort_job(code: i32, message: &str) {
        job::abort(code, message)
    }
);
