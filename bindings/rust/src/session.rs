//! Sessions: MPI without [`init`](crate::init).
//!
//! All [`Session`]s stand for one session of the runtime, which the first opens and the exit closes. To close it sooner
//! would gain nothing, since the runtime stays up for a later one. It would pull MPI from under the objects that live
//! on. And a `main` that fails drops its sessions, after which the exit would wait for the other ranks.

use std::fmt;
use std::sync::{Mutex, OnceLock, PoisonError};

use rmpi_dispatch::Shared;
use rmpi_dispatch::functions::session;

use crate::process::{abort_on_panic, attach};
use crate::{Group, Result};

static SESSION: OnceLock<Shared<session::Session>> = OnceLock::new();

/// Access to MPI that needs no [`init`](crate::init), and no agreement with other code on who starts it.
///
/// Any thread may open any number of sessions: without `init`, before it, beside it or after
/// [`finalize`](crate::Mpi::finalize). Dropping one closes it. The groups and communicators that have come from it go on
/// working, as do their requests, windows and files.
///
/// ```
/// use rmpi::{Comm, Session};
///
/// let group = Session::open()?.group(Session::WORLD)?;
/// let comm = Comm::from_group(&group, "my solver")?;
/// assert_eq!(comm.all_reduce(1, rmpi::op::Sum)?, group.size());
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// A process that has opened a session ends as one with an [`Mpi`](crate::Mpi) does. An exit with code 0 waits for the
/// other ranks. Any other code ends the job, and so does a panic in any thread.
pub struct Session(Shared<session::Session>);

impl Session {
    /// The process set of all ranks of the job.
    pub const WORLD: &str = "mpi://WORLD";
    /// The process set of this process alone.
    pub const SELF: &str = "mpi://SELF";

    /// Opens a session. It waits for no other process, but every rank of the job must at some time call this or
    /// [`init`](crate::init).
    pub fn open() -> Result<Session> {
        static OPENING: Mutex<()> = Mutex::new(());
        let _one_at_a_time = OPENING.lock().unwrap_or_else(PoisonError::into_inner);
        if !is_open() {
            let opened = session::open()?;
            SESSION.get_or_init(|| opened);
            abort_on_panic();
        }
        attach().map(|()| Session(SESSION.wait().clone()))
    }

    /// The names of the process sets.
    pub fn process_sets(&self) -> Vec<String> {
        session::process_sets(&self.0)
    }

    /// The members of a process set. The letter case of its name does not matter.
    pub fn group(&self, process_set: &str) -> Result<Group> {
        Ok(Group(session::group(&self.0, process_set)?))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}

/// Whether the process has ever opened a [`Session`].
pub(crate) fn is_open() -> bool {
    SESSION.get().is_some()
}

/// Closes the runtime's session, if there is one. Only the exit calls this.
pub(crate) fn close() -> rmpi_rt::Result<()> {
    SESSION.get().map_or(Ok(()), session::close)
}
