//! Routes the log lines of rmpirun and its agents.
//!
//! They travel as [`Up::Note`]s, like the ranks' output. So an agent's lines reach the user, no line lands inside a
//! rank's, and a slow reader does not hold up an event loop.

use std::ffi::OsStr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rmpi_control::agent_protocol::{Failure, Up};
use rmpi_control::log::{self, Filter};

use crate::USAGE;

/// Lines that no event loop has taken yet.
static PENDING: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn pending() -> MutexGuard<'static, Vec<String>> {
    PENDING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts to log what `value`, that of `RMPI_LOG`, asks for. Each line names `process`.
pub fn start(value: Option<&OsStr>, process: &str) -> Result<(), Failure> {
    let filter = Filter::parse(value.unwrap_or_default()).map_err(|cause| Failure::new(USAGE, cause))?;
    filter.start(process, |line| pending().push(String::from_utf8_lossy(line).trim_end().into()));
    Ok(())
}

/// Moves the pending lines to the messages for the launcher.
pub fn forward(up: &mut Vec<Up>) {
    up.extend(pending().drain(..).map(Up::Note));
}

/// Writes the pending lines to standard error, once no event loop runs.
pub fn flush() {
    pending().drain(..).for_each(|line| log::to_stderr(format!("{line}\n").as_bytes()));
}
