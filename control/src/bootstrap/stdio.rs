//! The streams of a process whose output goes to a launcher, and their last flush before an abort.

use std::ffi::{c_int, c_void};
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::sync::mpsc;
use std::time::{Duration, Instant};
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
    // A buffer of one byte means that the program chose no buffering, which stays.
    // SAFETY: glibc initialises `stdout` before `main` and never frees the standard streams. `fflush` and `setvbuf`
    // lock it, and with a null buffer `setvbuf` keeps no pointer of ours.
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
    // SAFETY: glibc never frees the standard streams, so `stdout` is valid, and trying its lock is thread-safe.
    let flush_stdout: fn() = match unsafe { ftrylockfile(stdout) } {
        // SAFETY: an unlocked flush needs the only access to the stream. The aborting thread has just taken its
        // lock, never releases it, and does not touch the stream while this task runs.
        0 => || _ = unsafe { fflush_unlocked(stdout) },
        // SAFETY: `stdout` stays valid until exit, and `fflush` waits for its lock, which another thread holds.
        _ => || _ = unsafe { libc::fflush(stdout) },
    };
    run_with_timeout([flush_stdout, flush_other_c_streams, flush_fortran_units, || _ = io::stdout().flush()]);
}

/// Unlike `fflush(NULL)`, it skips streams without pending output, whose lock a blocked reader may hold for ever.
fn flush_other_c_streams() {
    let mut pending = Vec::new();
    // SAFETY: this thread takes the list's lock and never releases it, so `fclose` cannot free a listed stream, nor
    // close its descriptor. A stream is flushed without locking only after `ftrylockfile` has given us its lock.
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
    // SAFETY: libgfortran's ABI gives this symbol, the FLUSH intrinsic, the type `Flush`, and there a null unit
    // means all units. If the symbol is missing, `dlsym` returns null, which is `None`.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"_gfortran_flush_i4".as_ptr());
        if let Some(flush) = std::mem::transmute::<*mut c_void, Flush>(symbol) {
            flush(ptr::null());
        }
    }
}

/// Prints one line on standard error, unless that takes longer than `OUTPUT_WAIT`. It takes no lock, and
/// makes one write, so that the line stays whole.
pub fn print_error(message: &str) {
    let line = format!("{message}\n");
    run_with_timeout([move || _ = nix::unistd::write(io::stderr(), line.as_bytes())]);
}

/// Gives the launcher time to pass on what has been written to standard error. Other launchers than rmpirun drop what
/// is on its way when they are asked to end the job.
pub fn let_errors_drain() {
    /// How long the launcher may take to empty the pipe, and the time that it then gets to reach the user.
    const WAITS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_millis(250));
    let is_pipe = fstat(io::stderr()).is_ok_and(|file| file.st_mode & libc::S_IFMT == libc::S_IFIFO);
    let has_unread = || {
        let mut bytes: libc::c_int = 0;
        // SAFETY: `FIONREAD` writes one integer, or fails.
        unsafe { libc::ioctl(libc::STDERR_FILENO, libc::FIONREAD, &mut bytes) == 0 && bytes > 0 }
    };
    let deadline = Instant::now() + WAITS.0;
    while is_pipe && has_unread() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
    thread::sleep(WAITS.1);
}
