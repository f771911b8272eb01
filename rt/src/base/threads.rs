//! Starts rmpi's own threads.

use std::{io, thread};

use nix::sys::signal::{SigSet, SigmaskHow};

/// Starts a thread that takes none of the program's signals. `start` spawns it from the builder.
pub(crate) fn without_signals<T>(
    name: &str,
    start: impl FnOnce(thread::Builder) -> io::Result<T>,
) -> io::Result<T> {
    // The thread inherits the mask, so no signal can reach it even as it starts.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let started = start(thread::Builder::new().name(name.into()));
    mask.thread_set_mask()?;
    started
}
