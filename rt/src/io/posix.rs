//! The system calls on an open file, and the error classes of their failures.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl, posix_fallocate};
use nix::sys::statfs::{NFS_SUPER_MAGIC, fstatfs};

use super::stats;
use crate::base::lock::hold;
use crate::{Class, Error, Result};

/// The error for a system call that failed while it tried to `verb` the file.
pub fn failure(verb: &str, path: &Path, cause: impl Into<io::Error>) -> Error {
    let cause = cause.into();
    let class = match cause.raw_os_error() {
        Some(libc::ENOENT) => Class::NoSuchFile,
        Some(libc::EEXIST) => Class::FileExists,
        Some(libc::EACCES | libc::EPERM) => Class::Access,
        Some(libc::EROFS) => Class::ReadOnly,
        Some(libc::ENOSPC | libc::EFBIG) => Class::NoSpace,
        Some(libc::EDQUOT) => Class::Quota,
        Some(libc::ENAMETOOLONG | libc::ENOTDIR | libc::EISDIR | libc::ELOOP) => Class::BadFile,
        Some(libc::EBUSY | libc::ETXTBSY) => Class::FileInUse,
        Some(libc::ENOMEM) => Class::NoMem,
        None if cause.kind() == ErrorKind::InvalidInput => Class::BadFile,
        _ => Class::Io,
    };
    Error::new(class, format_args!("cannot {verb} {path:?}: {cause}"))
}

/// Makes room for `more` further values, or fails as a system call would.
pub fn reserve<T>(values: &mut Vec<T>, more: usize) -> io::Result<()> {
    values.try_reserve(more).map_err(|_| Errno::ENOMEM.into())
}

/// Lengthens `values` with zeros to at least `len`, or fails as a system call would.
pub fn grow<T: Clone + Default>(values: &mut Vec<T>, len: usize) -> io::Result<()> {
    let more = len.saturating_sub(values.len());
    values.try_reserve_exact(more).map_err(|_| Errno::ENOMEM)?;
    values.resize(values.len() + more, T::default());
    Ok(())
}

/// Which way data moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the file to memory.
    Read,
    /// From memory to the file.
    Write,
}

/// An open file.
pub struct Descriptor {
    file: fs::File,
    path: PathBuf,
    /// Whether hosts cache it without regard to each other, unless they hold locks.
    pub incoherent: bool,
    /// The kernel's locks belong to the descriptor, so they do not keep this process's threads apart.
    lock_owner: Mutex<()>,
    /// Whether it has changed the file since the last [`sync`](Self::sync).
    dirty: AtomicBool,
}

impl Descriptor {
    pub fn open(path: &Path, options: &OpenOptions) -> Result<Descriptor> {
        let open = || {
            let file = rmpi_control::descriptors::above_stdio(|| options.open(path))?;
            if file.metadata()?.is_dir() {
                return Err(io::Error::from(Errno::EISDIR));
            }
            let incoherent = fstatfs(&file)?.filesystem_type() == NFS_SUPER_MAGIC;
            if incoherent {
                rmpi_control::log!(debug, "{path:?} is on NFS, so ranks that share it lock every access");
            }
            Ok(Descriptor {
                file,
                path: path.into(),
                incoherent,
                lock_owner: Mutex::new(()),
                dirty: false.into(),
            })
        };
        open().map_err(|cause| failure("open", path, cause))
    }

    /// The error for a read or write that failed.
    pub fn failure(&self, direction: Direction, cause: io::Error) -> Error {
        failure(if direction == Direction::Read { "read" } else { "write" }, &self.path, cause)
    }

    /// Fills `bytes`, or as many as lie before the end of the file, and returns how many.
    pub fn read(&self, at: u64, bytes: &mut [u8]) -> io::Result<usize> {
        let mut done = 0;
        while done < bytes.len() {
            match self.file.read_at(&mut bytes[done..], at + done as u64) {
                Ok(0) => break,
                Ok(len) => done += len,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
        stats::READ_CALLS.fetch_add(1, Relaxed);
        stats::BYTES_READ.fetch_add(done as u64, Relaxed);
        Ok(done)
    }

    /// Writes all of `bytes`. After a short write, the next one reports the cause.
    pub fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.dirty.store(true, Relaxed);
        stats::WRITE_CALLS.fetch_add(1, Relaxed);
        self.file
            .write_all_at(bytes, at)
            .inspect(|()| _ = stats::BYTES_WRITTEN.fetch_add(bytes.len() as u64, Relaxed))
    }

    /// Runs `work`, which must not wait for another process. If `range` is given, no other locked
    /// access conflicts with it meanwhile.
    pub fn locked<T>(
        &self,
        direction: Direction,
        range: Option<Range<u64>>,
        work: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let Some(range) = range.filter(|range| !range.is_empty()) else { return work() };
        let set = |kind: i32| loop {
            let request = libc::flock {
                l_type: kind as _,
                l_whence: libc::SEEK_SET as _,
                l_start: range.start as _,
                l_len: (range.end - range.start) as _,
                l_pid: 0,
            };
            match fcntl(&self.file, FcntlArg::F_OFD_SETLKW(&request)) {
                Err(Errno::EINTR) => {}
                Err(cause) => {
                    break Err(io::Error::other(format!("the file system refused a lock: {cause}")));
                }
                Ok(_) => break Ok(()),
            }
        };
        let _owner = hold(&self.lock_owner);
        set(if direction == Direction::Read { libc::F_RDLCK } else { libc::F_WRLCK })?;
        let result = work();
        set(libc::F_UNLCK).and(result)
    }

    pub fn size(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(|cause| failure("measure", &self.path, cause))?.len())
    }

    pub fn resize(&self, size: u64) -> Result<()> {
        self.dirty.store(true, Relaxed);
        self.file.set_len(size).map_err(|cause| failure("resize", &self.path, cause))
    }

    pub fn allocate(&self, size: u64) -> Result<()> {
        self.dirty.store(true, Relaxed);
        let allocated = if size == 0 { Ok(()) } else { posix_fallocate(&self.file, 0, size as i64) };
        allocated.map_err(|cause| failure("allocate space for", &self.path, cause))
    }

    pub fn sync(&self) -> Result<()> {
        if !self.dirty.swap(false, Relaxed) {
            return Ok(());
        }
        match self.file.sync_data() {
            // A device such as /dev/null has nothing to store.
            Err(cause) if cause.kind() == ErrorKind::InvalidInput => Ok(()),
            Err(cause) => {
                self.dirty.store(true, Relaxed);
                Err(failure("synchronise", &self.path, cause))
            }
            Ok(()) => Ok(()),
        }
    }

    /// A network file system may report a failed write only here.
    pub fn close(self) -> Result<()> {
        nix::unistd::close(self.file).map_err(|cause| failure("close", &self.path, cause))
    }
}
