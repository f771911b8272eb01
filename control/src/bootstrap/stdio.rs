//! The streams of a process whose output goes to a launcher, and their last flush before an abort.

use std::ffi::{c_int, c_void};
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::sync::mpsc;
use std::time::Duration;
use std::{ptr, thread};

use nix::sys::stat::fstat;

/// How long an abort waits for output that is stuck behind a lock or a full pipe.
const OUTPUT_WAIT: Duration = Duration::from_secs(1);

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    fn __fbufsize(stream: *mut libc::FILE) -> usize;
    fn __fpending(stream: *mut libc::FILE) -> usize;
    fn ftrylockfile(stream: *mut libc::FILE) -> c_int;
    fn fflush_unlocked(stream: *mut libc::FILE) -> c_int;
    fn fileno_unlocked(stream: *mut libc::FILE) -> c_int;
    // glibc's list of open streams. The iterator is null at its end.
    fn _IO_list_lock();
    fn _IO_iter_begin() -> *mut c_void;
    fn _IO_iter_next(iterator: *mut c_void) -> *mut c_void;
    fn _IO_iter_file(iterator: *mut c_void) -> *mut libc::FILE;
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

/// Runs each task in a thread of its own, and leaves behind those that outlast [`OUTPUT_WAIT`].
fn run_with_timeout(tasks: impl IntoIterator<Item = impl FnOnce() + Clone + Send + 'static>) {
    let (running, finished) = mpsc::channel::<()>();
    for task in tasks {
        let (own, running) = (task.clone(), running.clone());
        let run = move || {
            own();
            drop(running);
        };
        // An abort for lack of memory must still print its cause.
        if thread::Builder::new().spawn(run).is_err() {
            task();
        }
    }
    drop(running);
    let _ = finished.recv_timeout(OUTPUT_WAIT);
}

/// Writes out what the program has buffered, as far as that can be done within [`OUTPUT_WAIT`]. It leaves
/// streams locked, so the process must end next.
pub fn flush_for_abort() {
    // The lock is recursive, so this succeeds too if the program aborts while it holds it.
    // SAFETY: `stdout` is a valid stream.
    let flush_stdout: fn() = match unsafe { ftrylockfile(stdout) } {
        // SAFETY: the calling thread holds the lock for good, and leaves the stream to this task.
        0 => || _ = unsafe { fflush_unlocked(stdout) },
        // SAFETY: `stdout` is a valid stream, and the call locks it.
        _ => || _ = unsafe { libc::fflush(stdout) },
    };
    run_with_timeout([flush_stdout, flush_other_c_streams, flush_fortran_units, || _ = io::stdout().flush()]);
}

/// Unlike `fflush(NULL)`, it waits for no stream without output. A thread that reads one holds its lock.
fn flush_other_c_streams() {
    let mut pending = Vec::new();
    // SAFETY: while this thread holds the list's lock, `fclose` frees no stream that is in the list.
    unsafe {
        _IO_list_lock();
        let mut iterator = _IO_iter_begin();
        while !iterator.is_null() {
            let stream = _IO_iter_file(iterator);
            if stream != stdout && __fpending(stream) > 0 {
                pending.push(stream);
            }
            iterator = _IO_iter_next(iterator);
        }
        let is_file = |fd| {
            fd >= 0
                && fstat(BorrowedFd::borrow_raw(fd))
                    .is_ok_and(|found| found.st_mode & libc::S_IFMT == libc::S_IFREG)
        };
        // What may block comes last: pipes and the like, and then streams that other threads have locked.
        pending.sort_by_key(|&stream| !is_file(fileno_unlocked(stream)));
        pending.retain(|&stream| {
            let is_busy = ftrylockfile(stream) != 0;
            if !is_busy {
                fflush_unlocked(stream);
            }
            is_busy
        });
        pending.into_iter().for_each(|stream| _ = libc::fflush(stream));
    }
}

/// gfortran's units have buffers of their own, if the program has that runtime.
fn flush_fortran_units() {
    type Flush = Option<unsafe extern "C" fn(unit: *const i32)>;
    // SAFETY: the symbol is the FLUSH intrinsic, which has this type and takes null for every unit.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"_gfortran_flush_i4".as_ptr());
        if let Some(flush) = std::mem::transmute::<*mut c_void, Flush>(symbol) {
            flush(ptr::null());
        }
    }
}

/// Prints one line on standard error, unless that takes longer than [`OUTPUT_WAIT`]. It takes no lock, and
/// makes one write, so that the line stays whole.
pub fn print_error(message: &str) {
    let line = format!("{message}\n");
    run_with_timeout([move || _ = nix::unistd::write(io::stderr(), line.as_bytes())]);
}
