//! Errors: the standard's class, and a sentence that names the offending values.

use std::fmt;

use crate::Context;

/// The result of an MPI operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// `MPI_SUCCESS`, which the standard fixes for every ABI.
pub const SUCCESS: i32 = 0;

macro_rules! classes {
    ($($variant:ident = $code:literal, $name:literal, $text:literal;)*) => {
        /// The standard's error classes, and those of fault tolerance. The numbers are those of the standard ABI.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(i32)]
        pub enum Class {
            $(#[doc = $text] $variant = $code,)*
        }

        impl Class {
            /// Every class, in numerical order.
            pub const ALL: &[Class] = &[$(Class::$variant),*];

            /// The constant's name in C.
            pub fn name(self) -> &'static str {
                match self {
                    $(Class::$variant if self.is_extension() => concat!("MPIX_ERR_", $name),)*
                    $(Class::$variant => concat!("MPI_ERR_", $name),)*
                }
            }

            /// What the class means, in a few words.
            pub fn text(self) -> &'static str {
                match self {
                    $(Class::$variant => $text,)*
                }
            }
        }
    };
}

classes! {
    Buffer = 1, "BUFFER", "invalid buffer";
    Count = 2, "COUNT", "invalid count";
    Type = 3, "TYPE", "invalid datatype";
    Tag = 4, "TAG", "invalid tag";
    Comm = 5, "COMM", "invalid communicator";
    Rank = 6, "RANK", "invalid rank";
    Request = 7, "REQUEST", "invalid request";
    Root = 8, "ROOT", "invalid root";
    Group = 9, "GROUP", "invalid group";
    Op = 10, "OP", "invalid operator";
    Topology = 11, "TOPOLOGY", "invalid topology";
    Dims = 12, "DIMS", "invalid dimensions";
    Arg = 13, "ARG", "invalid argument";
    Unknown = 14, "UNKNOWN", "unknown error";
    Truncate = 15, "TRUNCATE", "message truncated";
    Other = 16, "OTHER", "error of no other class";
    Intern = 17, "INTERN", "internal error";
    Pending = 18, "PENDING", "request still pending";
    InStatus = 19, "IN_STATUS", "the error is in a status";
    Access = 20, "ACCESS", "permission denied";
    Amode = 21, "AMODE", "invalid access mode";
    Assert = 22, "ASSERT", "invalid assertion";
    BadFile = 23, "BAD_FILE", "invalid file name";
    Base = 24, "BASE", "invalid base address";
    Conversion = 25, "CONVERSION", "data conversion failed";
    Disp = 26, "DISP", "invalid displacement";
    DupDatarep = 27, "DUP_DATAREP", "data representation already registered";
    FileExists = 28, "FILE_EXISTS", "file exists";
    FileInUse = 29, "FILE_IN_USE", "file in use";
    File = 30, "FILE", "invalid file";
    InfoKey = 31, "INFO_KEY", "invalid info key";
    InfoNokey = 32, "INFO_NOKEY", "no such info key";
    InfoValue = 33, "INFO_VALUE", "invalid info value";
    Info = 34, "INFO", "invalid info object";
    Io = 35, "IO", "input or output failed";
    Keyval = 36, "KEYVAL", "invalid attribute key";
    Locktype = 37, "LOCKTYPE", "invalid lock type";
    Name = 38, "NAME", "no such service name";
    NoMem = 39, "NO_MEM", "out of memory";
    NotSame = 40, "NOT_SAME", "arguments differ between processes";
    NoSpace = 41, "NO_SPACE", "no space left";
    NoSuchFile = 42, "NO_SUCH_FILE", "no such file";
    Port = 43, "PORT", "invalid port";
    Quota = 44, "QUOTA", "quota exceeded";
    ReadOnly = 45, "READ_ONLY", "read-only file or file system";
    RmaAttach = 46, "RMA_ATTACH", "memory cannot be attached";
    RmaConflict = 47, "RMA_CONFLICT", "conflicting accesses to a window";
    RmaRange = 48, "RMA_RANGE", "access outside the window";
    RmaShared = 49, "RMA_SHARED", "memory cannot be shared";
    RmaSync = 50, "RMA_SYNC", "wrong synchronisation of a window";
    Service = 51, "SERVICE", "invalid service name";
    Size = 52, "SIZE", "invalid size";
    Spawn = 53, "SPAWN", "processes could not be started";
    UnsupportedDatarep = 54, "UNSUPPORTED_DATAREP", "unsupported data representation";
    UnsupportedOperation = 55, "UNSUPPORTED_OPERATION", "unsupported operation";
    Win = 56, "WIN", "invalid window";
    RmaFlavor = 57, "RMA_FLAVOR", "wrong kind of window";
    ProcAborted = 58, "PROC_ABORTED", "a peer process aborted";
    ValueTooLarge = 59, "VALUE_TOO_LARGE", "value too large for its argument";
    Session = 60, "SESSION", "invalid session";
    Errhandler = 61, "ERRHANDLER", "invalid error handler";
    Abi = 62, "ABI", "invalid use of the ABI queries";
    ProcFailed = 101, "PROC_FAILED", "a process has failed";
    ProcFailedPending = 102, "PROC_FAILED_PENDING", "a process that could have sent the message has failed";
    Revoked = 103, "REVOKED", "the communicator has been revoked";
}

impl Class {
    /// Whether it belongs to fault tolerance, which the standard does not have yet.
    pub fn is_extension(self) -> bool {
        matches!(self, Class::ProcFailed | Class::ProcFailedPending | Class::Revoked)
    }

    /// The class with this number, as another process has sent it.
    pub fn from_number(number: i32) -> Class {
        Class::ALL.iter().copied().find(|&class| class as i32 == number).unwrap_or(Class::Unknown)
    }
}

/// A failed operation. It is one pointer wide, so results stay in registers.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    class: Class,
    message: String,
    user_code: Option<i32>,
    context: Option<Context>,
    /// Behind `MPI_ERR_IN_STATUS`, the error of the first request that has failed.
    in_status: Option<Error>,
}

impl Error {
    /// An error of `class`. The message says what happened, with which values, and what to do.
    #[cold]
    pub fn new(class: Class, message: impl fmt::Display) -> Self {
        Self(Box::new(Details {
            class,
            message: message.to_string(),
            user_code: None,
            context: None,
            in_status: None,
        }))
    }

    /// The failure of a user's callback, whose own code must reach the caller unchanged.
    #[cold]
    pub fn from_callback(code: i32, callback: &str) -> Self {
        let mut error = Self::new(Class::Other, format_args!("the {callback} returned error code {code}"));
        error.0.user_code = Some(code);
        error
    }

    /// The `MPI_ERR_IN_STATUS` of a call whose request at `index` is the first to have failed, for `cause`.
    #[cold]
    pub fn in_status(index: usize, cause: Error) -> Self {
        let name = cause.class().name();
        let mut error =
            Self::new(Class::InStatus, format_args!("request {index} failed with {name}: {cause}"));
        (error.0.context, error.0.in_status) = (cause.context(), Some(cause));
        error
    }

    /// The request's own error, if this is `MPI_ERR_IN_STATUS`.
    pub fn cause_in_status(&self) -> Option<&Error> {
        self.0.in_status.as_ref()
    }

    /// Names the communicator whose handler takes this error when the call has no communicator argument.
    #[must_use]
    pub fn on(mut self, context: Context) -> Self {
        self.0.context = Some(context);
        self
    }

    /// The context that [`Error::on`] named.
    pub fn context(&self) -> Option<Context> {
        self.0.context
    }

    /// The standard's class.
    pub fn class(&self) -> Class {
        self.0.class
    }

    /// Whether a process's failure or a revocation has caused it.
    pub fn is_interruption(&self) -> bool {
        self.0.class.is_extension()
    }

    /// The code that a user's callback returned, if that was the cause.
    pub fn user_code(&self) -> Option<i32> {
        self.0.user_code
    }
}

/// The result of a user's `callback` that has returned `code`.
pub fn check_callback(code: i32, callback: &str) -> Result<()> {
    if code == SUCCESS { Ok(()) } else { Err(Error::from_callback(code, callback)) }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

/// Builds an [`Error`]: `error!(Rank, "rank {rank} is outside 0..{size}")`.
#[macro_export]
macro_rules! error {
    ($class:ident, $($format:tt)+) => {
        $crate::Error::new($crate::Class::$class, format_args!($($format)+))
    };
}

/// Returns an [`Error`] unless the condition holds: `ensure!(n >= 0, Count, "count is {n}")`.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $class:ident, $($format:tt)+) => {
        if !$condition {
            return Err($crate::error!($class, $($format)+));
        }
    };
}
