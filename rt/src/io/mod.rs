//! MPI-IO on POSIX files.
//!
//! A [`File`] turns each [`Access`] into packed bytes (`representation`) and a region of its view (`view`).
//! `transfer` moves those with this process's own system calls, and `collective` through aggregators.
//! Both write through a `writer`, which sieves and takes the `locks` that this needs.

mod access;
mod collective;
mod counter;
pub(crate) mod hints;
mod locks;
mod mode;
mod posix;
mod representation;
mod shared;
pub(crate) mod stats;
mod stripe;
mod transfer;
mod view;
mod writer;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, Weak};

pub(crate) use access::ACCESS_OBSERVER;
pub use access::{Access, Position, Whence};
pub use mode::Mode;
pub use posix::Direction;
pub use representation::{Conversion, Converter, Extent, register};
pub use view::View;

use self::access::Split;
use self::hints::{Choice, Hints};
use self::posix::Descriptor;
use self::shared::SharedPointer;
use crate::base::info::Info;
use crate::base::lock::hold;
use crate::comm::Comm;
use crate::object::errhandler::{ErrhandlerCell, RETURN};
use crate::object::group::Group;
use crate::object::types::Type;
use crate::pt2pt::revocation::Dependent;
use crate::runtime::{failures, misuse, progress};
use crate::{Class, Context, Error, Rank, Result, ensure, error};

/// Programs put these before a name to choose a driver in other libraries.
const PREFIXES: [&str; 4] = ["ufs:", "nfs:", "lustre:", "gpfs:"];

/// The handler of `MPI_FILE_NULL`: it takes errors that have no file, and new files inherit it.
pub static DEFAULT_ERRHANDLER: LazyLock<ErrhandlerCell> =
    LazyLock::new(|| ErrhandlerCell::new(RETURN.clone()));

static LIVE: LazyLock<Mutex<HashMap<Context, Weak<File>>>> = LazyLock::new(Mutex::default);

fn non_negative(value: i64, name: &str) -> Result<u64> {
    u64::try_from(value).map_err(|_| error!(Arg, "the {name} is {value}, and cannot be negative"))
}

fn without_prefix(name: &Path) -> &Path {
    let rest = PREFIXES.iter().find_map(|prefix| name.as_os_str().as_bytes().strip_prefix(prefix.as_bytes()));
    rest.map_or(name, |rest| OsStr::from_bytes(rest).as_ref())
}

/// `MPI_File_delete`.
pub fn delete(name: &Path) -> Result<()> {
    fs::remove_file(without_prefix(name)).map_err(|cause| posix::failure("delete", name, cause))
}

/// The error handler of a file, or with `None` that of `MPI_FILE_NULL`.
pub fn errhandler_of(file: Option<&File>) -> &ErrhandlerCell {
    file.map_or(&DEFAULT_ERRHANDLER, |file| &file.errhandler)
}

/// The file whose handler takes an error that was raised on this context.
pub fn by_context(context: Context) -> Option<Arc<File>> {
    hold(&LIVE).get(&context)?.upgrade()
}

/// Fails on every rank if it has failed on any. A rank with no error of its own gets the lowest rank's.
fn agree<T>(comm: &Comm, result: Result<T>) -> Result<T> {
    let classes = comm.coll().allgather(result.as_ref().err().map_or(0, |error| error.class() as i32))?;
    let Some(rank) = classes.iter().position(|&class| class != 0) else { return result };
    let mut message = result.as_ref().err().map_or(Vec::new(), |error| error.to_string().into());
    comm.coll().bcast_bytes(&mut message, Rank(rank as i32))?;
    let class = Class::ALL.iter().copied().find(|&class| class as i32 == classes[rank]).unwrap_or(Class::Io);
    result.and(Err(Error::new(class, format_args!("on rank {rank}, {}", String::from_utf8_lossy(&message)))))
}

fn require_same(comm: &Comm, value: u64, name: &str) -> Result<()> {
    let values = comm.coll().allgather(value)?;
    let Some(rank) = values.iter().position(|&other| other != values[0]) else { return Ok(()) };
    Err(error!(NotSame, "the {name} is {} on rank 0, but {} on rank {rank}", values[0], values[rank]))
}

/// A file that a group of processes has open. The calls that say so are collective, and fail on all
/// ranks or none, unless one of them dies.
pub struct File {
    /// A communicator of its own.
    comm: Arc<Comm>,
    /// As the user gave it.
    name: PathBuf,
    /// Still right after a change of directory.
    path: PathBuf,
    mode: Mode,
    atomic: AtomicBool,
    /// The collective reads and writes so far.
    collectives: AtomicU32,
    shared: SharedPointer,
    state: Mutex<State>,
    /// What happens when a call on it fails.
    pub errhandler: ErrhandlerCell,
}

struct State {
    /// `None` once the file is closed. Each access under way holds it too.
    descriptor: Option<Arc<Descriptor>>,
    view: Arc<View>,
    /// In etypes.
    pointer: u64,
    hints: Hints,
    split: Option<Split>,
}

impl Drop for File {
    fn drop(&mut self) {
        hold(&LIVE).remove(&self.comm.context());
    }
}

impl File {
    /// Opens a file. Collective.
    pub fn open(comm: &Comm, name: &Path, mode: Mode, info: &Info) -> Result<Arc<File>> {
        File::open_with(comm, Ok((name, mode, info)))
    }

    /// Takes part in [`File::open`] for a rank whose arguments have a `fault`, so that it fails on all.
    pub fn fail_open(comm: &Comm, fault: Error) -> Error {
        File::open_with(comm, Err(fault)).err().expect("one failure fails all")
    }

    fn open_with(comm: &Comm, arguments: Result<(&Path, Mode, &Info)>) -> Result<Arc<File>> {
        ensure!(
            !comm.is_inter(),
            Comm,
            "{} is an intercommunicator, and cannot open a file",
            comm.describe()
        );
        let (parent, comm) = (comm.context(), comm.internal_dup()?);
        let _dependent = Dependent::new(parent, comm.coll().channel().context());
        let ((name, mode, info), mut hints) =
            agree(&comm, arguments.and_then(|it| Ok((it, Hints::new(&comm)?))))?;
        let same = require_same(&comm, mode.0.into(), "access mode");
        mode.check().and(same)?;

        let permissions = info.get("file_perm").and_then(|digits| u32::from_str_radix(&digits, 8).ok());
        let open = |first: bool| {
            let path = std::path::absolute(without_prefix(name))
                .map_err(|cause| posix::failure("open", name, cause))?;
            let creates = first && mode.has(Mode::CREATE);
            let mut options = OpenOptions::new();
            options.write(!mode.has(Mode::RDONLY));
            options.create(creates).create_new(creates && mode.has(Mode::EXCL));
            let descriptor = Descriptor::open(&path, options.mode(permissions.unwrap_or(0o666)), mode)?;
            Ok((path, if mode.has(Mode::APPEND) { descriptor.size()? } else { 0 }, descriptor))
        };
        let created = agree(&comm, (comm.rank() == Rank(0)).then(|| open(true)).transpose())?;
        let (path, end, mut descriptor) = agree(&comm, created.map_or_else(|| open(false), Ok))?;
        let pointer = if mode.has(Mode::APPEND) { comm.coll().allgather(end)?[0] } else { 0 };

        hints.update(info, comm.size());
        if !mode.has(Mode::RDONLY) {
            let guards = descriptor.start_guarding(hints.sieves_writes == Choice::Enable);
            let [some_do_not] = comm.coll().maximum([(!guards).into()])?;
            descriptor.all_guard = some_do_not == 0;
        }
        let descriptor = Some(Arc::new(descriptor));
        let file = Arc::new(File {
            shared: SharedPointer::new(&comm, pointer)?,
            comm,
            name: name.into(),
            path,
            mode,
            atomic: AtomicBool::new(false),
            collectives: AtomicU32::new(0),
            state: Mutex::new(State { descriptor, view: Arc::default(), pointer, hints, split: None }),
            errhandler: DEFAULT_ERRHANDLER.clone(),
        });
        hold(&LIVE).insert(file.comm.context(), Arc::downgrade(&file));
        Ok(file)
    }

    /// Completes the accesses under way, and closes the file even if something fails. Collective.
    pub fn close(&self) -> Result<()> {
        let descriptor = self.descriptor()?;
        hold(&self.state).descriptor = None;
        progress::wait_until(|| Arc::strong_count(&descriptor) == 1);
        let closed = self.agree(Arc::into_inner(descriptor).map_or(Ok(()), Descriptor::close));
        let mut ranks = (0..).map(Rank).zip(self.group().peers().iter());
        let is_first =
            ranks.find(|it| !failures::has_failed(*it.1)).is_some_and(|it| it.0 == self.comm.rank());
        let deletes = self.mode.has(Mode::DELETE_ON_CLOSE) && is_first;
        let removed = if deletes { delete(&self.path) } else { Ok(()) };
        let (removed, confirmed) = (self.agree(removed), self.comm.confirm_closing());
        // After a death, other survivors may not have got here, and may still use the shared pointer.
        if confirmed.is_ok() {
            self.shared.close();
        }
        closed.and(removed).and(confirmed).and(self.comm.disconnect_internal())
    }

    /// The processes that opened it.
    pub fn group(&self) -> &Group {
        self.comm.group()
    }

    /// How it was opened.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Its length in bytes.
    pub fn size(&self) -> Result<u64> {
        self.descriptor()?.size()
    }

    /// Cuts or extends it. Collective.
    pub fn set_size(&self, size: i64) -> Result<()> {
        self.change_size(size, Descriptor::resize)
    }

    /// Reserves space for its first `size` bytes, and extends it if it is shorter. Collective.
    pub fn preallocate(&self, size: i64) -> Result<()> {
        self.change_size(size, Descriptor::allocate)
    }

    fn change_size(&self, size: i64, change: fn(&Descriptor, u64) -> Result<()>) -> Result<()> {
        self.require_writable().and(self.require_random_access())?;
        let size = self.agree(non_negative(size, "size"))?;
        self.require_same(size, "size")?;
        let descriptor = self.descriptor()?;
        self.agree(if self.comm.rank() == Rank(0) { change(&descriptor, size) } else { Ok(()) })
    }

    /// Puts what has been written on the storage device. Collective.
    pub fn sync(&self) -> Result<()> {
        self.agree(self.require_no_split().and(self.descriptor()?.sync()))
    }

    /// Whether each access takes effect as a whole.
    pub fn is_atomic(&self) -> bool {
        self.atomic.load(Relaxed)
    }

    /// Turns atomic mode on or off. Collective.
    pub fn set_atomic(&self, atomic: bool) -> Result<()> {
        self.require_same(atomic.into(), "flag")?;
        self.atomic.store(atomic, Relaxed);
        Ok(())
    }

    /// Takes the hints that apply to a file, and ignores the rest.
    pub fn set_info(&self, info: &Info) {
        hold(&self.state).hints.update(info, self.comm.size());
    }

    /// The hints in force.
    pub fn info(&self) -> Result<Info> {
        let info = Info::new();
        hold(&self.state).hints.report(&info)?;
        info.set("mpi_memory_alloc_kinds", "mpi,system")?;
        // A name too long for an info object is left out.
        drop(info.set("filename", self.name.as_os_str().as_bytes()));
        Ok(info)
    }

    /// The current view.
    pub fn view(&self) -> Arc<View> {
        hold(&self.state).view.clone()
    }

    /// Replaces the view, and sets both pointers to 0. `None` is `MPI_DISPLACEMENT_CURRENT`. Collective.
    pub fn set_view(
        &self,
        displacement: Option<i64>,
        (etype, filetype): (&Arc<Type>, &Arc<Type>),
        datarep: &str,
        info: &Info,
    ) -> Result<()> {
        let current = self.shared.advance_all(&self.comm, 0)?;
        let displacement = match (displacement, self.mode.has(Mode::SEQUENTIAL)) {
            (Some(displacement), false) => non_negative(displacement, "displacement"),
            (None, true) => self.view().byte_offset(current),
            (Some(_), true) => Err(error!(Arg, "MPI_MODE_SEQUENTIAL needs MPI_DISPLACEMENT_CURRENT")),
            (None, false) => Err(error!(Arg, "MPI_DISPLACEMENT_CURRENT needs MPI_MODE_SEQUENTIAL")),
        };
        // `begin` has done all its work, so the new view cannot disturb it.
        self.require_no_split().unwrap_or_else(misuse::tolerate);
        let writable = !self.mode.has(Mode::RDONLY);
        let view = self.agree(
            displacement.and_then(|displacement| View::new(displacement, etype, filetype, datarep, writable)),
        )?;
        self.shared.jump(current, 0);
        self.set_info(info);
        let mut state = hold(&self.state);
        (state.view, state.pointer) = (Arc::new(view), 0);
        Ok(())
    }

    /// Takes part in [`File::set_view`] or [`File::seek_shared`] for a rank whose arguments have a `fault`, so that
    /// it fails on all. Both begin with these steps.
    pub fn fail_positioning(&self, fault: Error) -> Error {
        let agreed = self.shared.advance_all(&self.comm, 0).and_then(|_| self.agree::<()>(Err(fault)));
        agreed.expect_err("one failure fails all")
    }

    /// The extent of a type in the view's representation.
    pub fn type_extent(&self, datatype: &Arc<Type>) -> Result<isize> {
        Ok(self.view().representation.layout(datatype)?.extent())
    }

    fn descriptor(&self) -> Result<Arc<Descriptor>> {
        hold(&self.state).descriptor.clone().ok_or_else(|| error!(File, "{:?} has been closed", self.name))
    }

    fn agree<T>(&self, result: Result<T>) -> Result<T> {
        agree(&self.comm, result)
    }

    fn require_same(&self, value: u64, name: &str) -> Result<()> {
        require_same(&self.comm, value, name)
    }

    fn require_writable(&self) -> Result<()> {
        ensure!(!self.mode.has(Mode::RDONLY), ReadOnly, "{:?} was opened for reading only", self.name);
        Ok(())
    }

    fn require_random_access(&self) -> Result<()> {
        ensure!(
            !self.mode.has(Mode::SEQUENTIAL),
            UnsupportedOperation,
            "{:?} was opened with MPI_MODE_SEQUENTIAL, which allows only shared and ordered access",
            self.name
        );
        Ok(())
    }
}
