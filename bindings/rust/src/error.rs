//! Errors.

use std::fmt;

use rmpi_rt::Class;

/// The result of an MPI operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed operation. Its text, under `Debug` too, says what happened and with which values.
#[derive(Clone)]
pub struct Error(pub(crate) rmpi_rt::Error);

/// What sort of [`Error`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rank, tag, length or other argument is not allowed.
    InvalidArgument,
    /// There is more data than room for it.
    Truncated,
    /// The data was sent as another type.
    TypeMismatch,
    /// The data is no value of its type, such as a `bool` of 2, or serde refuses it.
    InvalidData,
    /// The file does not exist, or a service has no one published port.
    NotFound,
    /// Any other failure of a file.
    Io,
    /// Anything else. A later release may give some of these errors a kind of their own.
    Other,
    /// A process that the operation needs has died. See [`Comm::shrink`](crate::Comm::shrink).
    ProcessFailed,
    /// Some rank has [revoked](crate::Comm::revoke) the communicator.
    Revoked,
    /// A receive of a serde value was [cancelled](crate::Request::cancel) in time, so there is no value.
    Cancelled,
    /// A [`Program`](crate::Program) could not be started, or ended before it had started MPI.
    Spawn,
    /// A [`Port`](crate::Port) could not be opened or reached, or nobody accepted there in time.
    Port,
}

impl Error {
    /// What sort of error it is.
    pub fn kind(&self) -> ErrorKind {
        use Class::*;
        match self.0.class() {
            Arg | Buffer | Comm | Count | Dims | Disp | Group | InfoValue | Op | Rank | RmaRange | Root
            | Service | Size | Tag | Topology => ErrorKind::InvalidArgument,
            Truncate => ErrorKind::Truncated,
            Type => ErrorKind::TypeMismatch,
            Conversion => ErrorKind::InvalidData,
            Name | NoSuchFile => ErrorKind::NotFound,
            Access | BadFile | FileExists | FileInUse | Io | NoSpace | Quota | ReadOnly => ErrorKind::Io,
            ProcFailed | ProcFailedPending => ErrorKind::ProcessFailed,
            Revoked => ErrorKind::Revoked,
            // The standard has no class for it, and the runtime gives this one to no call of this crate.
            Pending => ErrorKind::Cancelled,
            Spawn => ErrorKind::Spawn,
            Port => ErrorKind::Port,
            _ => ErrorKind::Other,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The same as `Display`, because this is what a `main` that fails prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<rmpi_rt::Error> for Error {
    #[inline(always)]
    fn from(error: rmpi_rt::Error) -> Error {
        Error(error)
    }
}

/// Builds an [`Error`] of one of the standard's classes.
macro_rules! error {
    ($($arguments:tt)+) => {
        $crate::Error(rmpi_rt::error!($($arguments)+))
    };
}

/// Returns such an error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($arguments:tt)+) => {
        if !$condition {
            return Err($crate::error::error!($($arguments)+));
        }
    };
}

pub(crate) use {ensure, error};
