//! This process's file descriptors: which numbers the library may take, and how many it may open.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Files that occupy the numbers of closed standard streams while descriptors are being opened.
struct Placeholders {
    /// Reads and writes fail on these with `EBADF`, just as on a closed descriptor.
    files: Vec<File>,
    /// Calls of [`above_stdio`] that are under way.
    users: usize,
}

static PLACEHOLDERS: Mutex<Placeholders> = Mutex::new(Placeholders { files: Vec::new(), users: 0 });

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `open` so that no descriptor that it makes is 0, 1 or 2, even if the program has closed those.
/// They are closed again afterwards.
///
/// Every descriptor that the library keeps or writes to must be made in here. Otherwise the program's
/// output could go into it, and the program's next `dup2` would close it.
pub fn above_stdio<T>(open: impl FnOnce() -> T) -> T {
    let placeholder = || File::options().read(true).custom_flags(libc::O_PATH).open("/").ok();
    let mut held = lock(&PLACEHOLDERS);
    held.users += 1;
    held.files.extend(std::iter::from_fn(placeholder).take_while(|file| file.as_raw_fd() <= 2));
    drop(held);

    let opened = open();

    let mut held = lock(&PLACEHOLDERS);
    held.users -= 1;
    if held.users == 0 {
        for file in held.files.drain(..) {
            if !fcntl(&file, FcntlArg::F_GETFL).is_ok_and(|flags| flags & libc::O_PATH != 0) {
                // Another thread has put a file of its own at this number, and that must stay open.
                let _ = file.into_raw_fd();
            }
        }
    }
    opened
}

/// The library's share of the limit on descriptors.
struct Budget {
    /// The descriptors that it may come to need.
    reserved: u64,
    /// By how much it has raised the soft limit.
    raised: u64,
}

static BUDGET: Mutex<Budget> = Mutex::new(Budget { reserved: 0, raised: 0 });

/// Makes room for `count` more descriptors of the library's, by raising the soft limit as far as the hard one.
pub fn reserve(count: usize) -> io::Result<()> {
    let mut budget = lock(&BUDGET);
    budget.reserved += count as u64;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let programs_own = soft.saturating_sub(budget.raised);
    // A limit that is ample is left alone, since programs that use select() depend on it.
    if budget.reserved > programs_own / 2 {
        let wanted = programs_own.saturating_add(budget.reserved).min(hard);
        setrlimit(Resource::RLIMIT_NOFILE, wanted, hard)?;
        crate::log!(debug, "the limit on descriptors goes from {soft} to {wanted}");
        budget.raised = wanted - programs_own;
    }
    Ok(())
}
