//! Starts rmpi's own threads.

use std::{io, thread};

use rmpi_control::signals;

/// Starts a thread that takes none of the program's signals. `start` spawns it from the builder.
pub(crate) fn without_signals<T>(
    name: &str,
    start: impl FnOnce(thread::Builder) -> io::Result<T>,
) -> io::Result<T> {
    signals::blocked(|| start(thread::Builder::new().name(name.into())))?
}
