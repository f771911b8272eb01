//! Keeps the program's signals away from the threads of rmpi and of the libraries that it loads.

use std::io;

use nix::sys::signal::{SigSet, SigmaskHow};

/// Runs `start` with every signal blocked. A thread that it starts inherits the mask, so no signal can reach that thread
/// even as it starts.
pub fn blocked<T>(start: impl FnOnce() -> T) -> io::Result<T> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let started = start();
    mask.thread_set_mask()?;
    Ok(started)
}
