//! Error handlers, and the cell in which a communicator, window, file or session keeps its own.

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use rmpi_control::rank_protocol::{ERRHANDLER_VARIABLE, ERRHANDLERS};

use crate::{Class, Error, Result, ensure, error};

/// The kinds of object that have an error handler or attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// A communicator.
    Comm,
    /// A datatype.
    Type,
    /// A window.
    Win,
    /// A file.
    File,
    /// A session.
    Session,
}

/// What happens to an error before the failed call returns it.
pub enum Errhandler {
    /// `MPI_ERRORS_ARE_FATAL`.
    Fatal,
    /// `MPI_ERRORS_ABORT`.
    Abort,
    /// `MPI_ERRORS_RETURN`.
    Return,
    /// A user's function for one kind of object, called with the object's handle and the error code.
    /// It returns the code that the failed call then returns.
    User(Owner, Box<dyn Fn(u32, i32) -> i32 + Send + Sync>),
}

impl Errhandler {
    /// Whether an error under this handler ends the job.
    pub fn ends_job(&self) -> bool {
        matches!(self, Self::Fatal | Self::Abort)
    }

    /// The kind of object for which the handler was created, if that is not `owner`.
    fn other_owner(&self, owner: Owner) -> Option<Owner> {
        match *self {
            Self::User(made_for, _) if made_for != owner => Some(made_for),
            _ => None,
        }
    }
}

/// The one `MPI_ERRORS_ARE_FATAL`.
pub static FATAL: LazyLock<Arc<Errhandler>> = LazyLock::new(|| Arc::new(Errhandler::Fatal));
/// The one `MPI_ERRORS_ABORT`.
pub static ABORT: LazyLock<Arc<Errhandler>> = LazyLock::new(|| Arc::new(Errhandler::Abort));
/// The one `MPI_ERRORS_RETURN`.
pub static RETURN: LazyLock<Arc<Errhandler>> = LazyLock::new(|| Arc::new(Errhandler::Return));

/// The info key that names an initial error handler, in `MPI_Comm_spawn` and in `MPI_INFO_ENV`.
pub(crate) const INITIAL_KEY: &str = "mpi_initial_errhandler";

/// The index of `name` in [`ERRHANDLERS`], in any letter case. `source` and `class` are for the error.
pub(crate) fn position(name: &str, source: &str, class: Class) -> Result<usize> {
    ERRHANDLERS.iter().position(|known| known.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
        Error::new(class, format_args!("{source} is {name:?}, but must be one of {}", ERRHANDLERS.join(", ")))
    })
}

/// The index in [`ERRHANDLERS`] of the handler that this process was started with.
pub(crate) fn initial_position() -> Result<usize> {
    let name = std::env::var_os(ERRHANDLER_VARIABLE).filter(|name| !name.is_empty());
    name.map_or(Ok(0), |name| position(&name.to_string_lossy(), ERRHANDLER_VARIABLE, Class::Arg))
}

/// The initial error handler: the one that the predefined communicators start with, and the one for errors
/// before `MPI_Init` and after `MPI_Finalize`. A bad name is reported when MPI starts.
pub static INITIAL: LazyLock<Arc<Errhandler>> =
    LazyLock::new(|| Arc::clone([&FATAL, &ABORT, &RETURN][initial_position().unwrap_or(0)]));

/// An object's error handler: fatal by default. A new object inherits its parent's by cloning the cell.
pub struct ErrhandlerCell(Mutex<Arc<Errhandler>>);

impl ErrhandlerCell {
    /// A cell that holds `handler`.
    pub fn new(handler: Arc<Errhandler>) -> Self {
        Self(Mutex::new(handler))
    }

    /// The cell of a communicator that has no parent, and is given its `handler`.
    pub fn for_new_comm(handler: &Arc<Errhandler>) -> Result<Self> {
        let fits = handler.other_owner(Owner::Comm).is_none();
        ensure!(fits, Errhandler, "the error handler was not made for communicators");
        Ok(Self::new(handler.clone()))
    }

    /// `MPI_Comm_set_errhandler` and its relatives, on the cell of an object of the kind `owner`.
    pub fn set_for(&self, owner: Owner, handler: &Arc<Errhandler>) -> Result<()> {
        if let Some(made_for) = handler.other_owner(owner) {
            return Err(error!(Errhandler, "the handler was created for a {made_for:?}, not a {owner:?}"));
        }
        self.set(handler.clone());
        Ok(())
    }

    /// The current handler.
    pub fn get(&self) -> Arc<Errhandler> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Replaces the handler.
    pub fn set(&self, handler: Arc<Errhandler>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = handler;
    }
}

impl Default for ErrhandlerCell {
    fn default() -> Self {
        Self::new(FATAL.clone())
    }
}

impl Clone for ErrhandlerCell {
    fn clone(&self) -> Self {
        Self::new(self.get())
    }
}

impl std::fmt::Debug for ErrhandlerCell {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("error handler")
    }
}
