//! Sessions and their process sets.

use rmpi_rt::Result;
use rmpi_rt::init::session;
use rmpi_rt::object::errhandler::ErrhandlerCell;
use rmpi_rt::object::session::PROCESS_SETS;
pub use rmpi_rt::object::session::Session;

use super::group::Group;
use super::process::thread_level;
use crate::table::functions;
use crate::{Shared, entry, library};

/// `MPI_Session_init`.
pub fn open() -> Result<Shared<Session>> {
    library::choose();
    open_chosen()
}

functions!(
    fn open_chosen() -> Result<Shared<Session>> {
        entry::engage_locks_if_threaded();
        let session = session::open(thread_level(), ErrhandlerCell::default())?;
        Ok(Shared::new(session))
    }

    /// `MPI_Session_finalize`, which may be called once for a session.
    pub fn close(session: &Shared<Session>) -> Result<()> {
        entry::engage_locks_if_threaded();
        session::finalize(session.get())
    }

    /// The names of a session's process sets.
    pub fn process_sets(_session: &Shared<Session>) -> Vec<String> {
        PROCESS_SETS.map(String::from).into()
    }

    /// `MPI_Group_from_session_pset`.
    pub fn group(session: &Shared<Session>, process_set: &str) -> Result<Shared<Group>> {
        session.get().group(process_set).map(Shared::new)
    }
);
