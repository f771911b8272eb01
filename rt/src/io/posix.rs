//! The system calls on an open file, and the error classes of their failures.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use nix::errno::Errno;
use nix::fcntl::posix_fallocate;
use nix::sys::statfs::{self, FsType, NFS_SUPER_MAGIC, fstatfs};
use rmpi_control::descriptors::above_stdio;

use super::locks::{self, LockKind};
use super::{Mode, stats};
use crate::base::lock::hold;
use crate::{Class, Error, Result};

/// File systems of one host, whose kernel caches the data and decides every lock. The number is that of ZFS.
const LOCAL: [FsType; 7] = [
    statfs::EXT4_SUPER_MAGIC,
    statfs::XFS_SUPER_MAGIC,
    statfs::BTRFS_SUPER_MAGIC,
    statfs::F2FS_SUPER_MAGIC,
    statfs::TMPFS_MAGIC,
    statfs::OVERLAYFS_SUPER_MAGIC,
    FsType(0x2fc1_2fc1),
];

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
    /// Whether it is a regular file on one of the [`LOCAL`] file systems.
    pub is_local: bool,
    /// Whether the descriptor may read, whatever the program may.
    pub is_readable: bool,
    /// Whether its writes take guards, and whether those of all ranks do.
    guards: bool,
    pub all_guard: bool,
    /// The kernel's locks belong to the descriptor, so they do not keep this process's threads apart. These do, for
    /// locks on the data and then for guards.
    lock_owner: Mutex<()>,
    guard_owner: Mutex<()>,
    /// Whether it has changed the file since the last [`sync`](Self::sync).
    dirty: AtomicBool,
}

impl Descriptor {
    /// Opens for reading as well, which sieving needs, unless that is forbidden and `mode` does not ask for it.
    pub fn open(path: &Path, options: &mut OpenOptions, mode: Mode) -> Result<Descriptor> {
        let mut open_as =
            |readable| above_stdio(|| options.read(readable).open(path)).map(|file| (file, readable));
        let mut open = || {
            let (file, is_readable) = match open_as(true) {
                Err(cause) if cause.kind() == ErrorKind::PermissionDenied && mode.has(Mode::WRONLY) => {
                    open_as(false)
                }
                opened => opened,
            }?;
            let (kind, file_system) = (file.metadata()?.file_type(), fstatfs(&file)?.filesystem_type());
            if kind.is_dir() {
                return Err(io::Error::from(Errno::EISDIR));
            }
            let incoherent = file_system == NFS_SUPER_MAGIC;
            if incoherent {
                rmpi_control::log!(debug, "{path:?} is on NFS, so ranks that share it lock every access");
            }
            Ok(Descriptor {
                file,
                path: path.into(),
                incoherent,
                is_local: kind.is_file() && LOCAL.contains(&file_system),
                is_readable,
                guards: false,
                all_guard: false,
                lock_owner: Mutex::new(()),
                guard_owner: Mutex::new(()),
                dirty: false.into(),
            })
        };
        open().map_err(|cause| failure("open", path, cause))
    }

    pub fn file(&self) -> &fs::File {
        &self.file
    }

    /// Has writes take guards, if the file system grants locks and is known to show them to every writer. A shared one
    /// may keep locks to each host in silence, so there it takes the program's word: `trusted`. Returns whether they do.
    pub fn start_guarding(&mut self, trusted: bool) -> bool {
        self.guards = (self.is_local || trusted) && locks::release_guards(&self.file).is_ok();
        if !self.guards {
            rmpi_control::log!(
                debug,
                "locks on {:?} are refused or not trusted, so writes are not sieved",
                self.path
            );
        }
        self.guards
    }

    /// Waits until no other thread holds a guard through this descriptor. `None` if writes take none.
    pub fn take_turn_to_guard(&self) -> Option<MutexGuard<'_, ()>> {
        self.guards.then(|| hold(&self.guard_owner))
    }

    pub fn may_sieve(&self) -> bool {
        self.all_guard && self.is_readable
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
        let kind = if direction == Direction::Read { LockKind::Shared } else { LockKind::Exclusive };
        let _owner = hold(&self.lock_owner);
        locks::set(&self.file, kind, &range)?;
        let result = work();
        locks::set(&self.file, LockKind::Unlocked, &range).and(result)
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
