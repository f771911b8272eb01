//! The sessions model: handles on MPI that a process opens and closes as often as it likes.

use std::sync::Arc;

use super::users;
use crate::base::info::Info;
use crate::base::lock;
use crate::object::errhandler::ErrhandlerCell;
use crate::object::session::Session;
use crate::runtime::process::ThreadLevel;
use crate::runtime::request::wakers;
use crate::runtime::{debugger, engine, progress, stall_watch};
use crate::{Result, error};

/// Opens a session at the hint `thread_level`, which is always granted, or else at the highest level.
pub fn init(info: &Info, errhandler: ErrhandlerCell) -> Result<Arc<Session>> {
    let level = info.get("thread_level").map_or(Ok(ThreadLevel::Multiple), |name| {
        let level = ThreadLevel::ALL.into_iter().find(|level| level.name().eq_ignore_ascii_case(&name));
        level.ok_or_else(|| error!(InfoValue, "thread_level is {name:?}, which is no MPI_THREAD_ level"))
    })?;
    // The level binds only this session's calls. Another thread may use another session at the same time.
    lock::engage_from_any_thread();
    open(level, errhandler)
}

/// As [`init`], for a caller that itself engages the locks before a second thread enters MPI.
pub fn open(level: ThreadLevel, errhandler: ErrhandlerCell) -> Result<Arc<Session>> {
    stall_watch::allow_threads();
    users::add_session(level)?;
    debugger::await_attachment();
    Ok(Arc::new(Session::new(level, errhandler)))
}

/// Closes a session, once its buffered messages have left. The process serves its peers again when it exits.
pub fn finalize(session: &Session) -> Result<()> {
    let detached = session.send_buffer.detach();
    let _stopped = (!users::is_shared()).then(wakers::stop);
    while engine::try_get().is_some() && progress::poll_thoroughly() {}
    users::remove();
    detached.map(drop)
}
