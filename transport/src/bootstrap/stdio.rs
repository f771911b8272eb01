//! The standard streams of a process whose output goes to a launcher.

use std::io::{self, Write};
use std::ptr;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    fn __fbufsize(stream: *mut libc::FILE) -> usize;
}

/// Makes C's `stdout` write whole lines, as on a terminal. On a pipe it would cut lines at the end of
/// its buffer, and lose the last ones when the job is ended.
pub fn buffer_by_line() {
    // SAFETY: `stdout` is a valid stream, and these calls lock it. A one-byte buffer means that the
    // program chose no buffering, which stays.
    unsafe {
        if __fbufsize(stdout) != 1 {
            libc::fflush(stdout);
            libc::setvbuf(stdout, ptr::null_mut(), libc::_IOLBF, 0);
        }
    }
}

/// Writes out what the program has printed. Other streams are left alone: a thread that waits for
/// input holds the lock of one.
pub fn flush() {
    // SAFETY: `stdout` is a valid stream.
    unsafe { libc::fflush(stdout) };
}

/// Prints one line on standard error with one write, so that it stays whole.
pub fn complain(message: &str) {
    let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}
