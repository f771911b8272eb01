//! Locks on byte ranges of a file.
//!
//! Atomic mode and NFS lock the very bytes of an access. Sieving needs a second kind, the *write guard*: a sieving
//! writer holds it exclusively, and every other writer holds it shared. Guards lie far beyond any data, so that they
//! do not meet the first kind, or the program's own locks on ranges.

use std::fs::File;
use std::io;
use std::ops::Range;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

/// Where the guard of byte 0 lies. Bytes from this offset on share the last guard.
const GUARDS: u64 = 1 << 62;
/// What the kernel reports as the owner of a lock that belongs to a descriptor, as ours do, and not to a process.
const NO_PROCESS: libc::pid_t = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    Shared = libc::F_RDLCK as isize,
    Exclusive = libc::F_WRLCK as isize,
    Unlocked = libc::F_UNLCK as isize,
}

fn request(kind: LockKind, range: &Range<u64>) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: range.start as _,
        l_len: (range.end - range.start) as _,
        l_pid: 0,
    }
}

/// Sets the lock on a range that is not empty, and waits while another conflicts with it.
pub fn set(file: &File, kind: LockKind, range: &Range<u64>) -> io::Result<()> {
    loop {
        match fcntl(file, FcntlArg::F_OFD_SETLKW(&request(kind, range))) {
            Err(Errno::EINTR) => {}
            Err(cause) => return Err(io::Error::other(format!("the file system refused a lock: {cause}"))),
            Ok(_) => return Ok(()),
        }
    }
}

/// Takes the write guard of a range that is not empty. Returns `false` if it cannot be had: the file system refuses,
/// or some program has locked the whole file, and may never unlock it. Nobody can then sieve.
pub fn take_guard(file: &File, kind: LockKind, range: &Range<u64>) -> bool {
    let guard = |byte: u64| GUARDS + byte.min(GUARDS - 2);
    let range = guard(range.start)..guard(range.end - 1) + 1;
    let mut lock = request(kind, &range);
    match fcntl(file, FcntlArg::F_OFD_SETLK(&lock)) {
        Ok(_) => true,
        Err(Errno::EAGAIN | Errno::EACCES | Errno::EINTR) => {
            let is_foreign = |holder: libc::flock| {
                holder.l_type != LockKind::Unlocked as _
                    && (holder.l_pid != NO_PROCESS || (holder.l_start as u64) < GUARDS)
            };
            fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok()
                && !is_foreign(lock)
                && set(file, kind, &range).is_ok()
        }
        Err(_) => false,
    }
}

/// Gives back every guard that this descriptor holds.
pub fn release_guards(file: &File) -> io::Result<()> {
    set(file, LockKind::Unlocked, &(GUARDS..2 * GUARDS - 1))
}
