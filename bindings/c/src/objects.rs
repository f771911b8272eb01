//! This ABI's tables: the handles of each kind of object, and the error codes.
//!
//! A new kind needs an `Object` in rt, a `handles!` here and its name in `HANDLES` of `build/kinds.rs`, and in
//! `WITH_ERRHANDLER` of `build/entries.rs` if it has an error handler.

use rmpi_rt::base::error_codes::{ErrorCodes, ErrorNumbers};
use rmpi_rt::init::abi::{Abi, HandleValues, Handles};

pub use rmpi_rt::base::info::Info;
pub use rmpi_rt::comm::Comm;
pub use rmpi_rt::io::File;
pub use rmpi_rt::object::errhandler::Errhandler;
pub use rmpi_rt::object::group::Group;
pub use rmpi_rt::object::op::Op;
pub use rmpi_rt::object::session::Session;
pub use rmpi_rt::object::types::Type as Datatype;
pub use rmpi_rt::rma::Win;

use crate::{abi, operators};

pub static CODES: ErrorCodes = ErrorCodes::new(ErrorNumbers {
    classes: abi::CLASS_VALUES,
    tool_errors: abi::TOOL_ERROR_VALUES,
    last_code: abi::MPI_ERR_LASTCODE,
    max_string: abi::MPI_MAX_ERROR_STRING as usize,
});

pub static ABI: Abi = Abi { codes: &CODES, comms: &COMMS, wins: &WINS, files: &FILES };

/// Defines a kind's table: its type, a number of its own below 14, its null handle, its list of constants, and what
/// must run before one of those is first used.
macro_rules! handles {
    ($table:ident: $type:ty, $number:literal, $null:ident, $constants:ident, $before_predefined:expr) => {
        static $table: Handles<$type> = Handles::new(
            HandleValues { null: abi::$null, prefix: abi::prefix($number), constants: abi::$constants },
            $before_predefined,
        );

        impl crate::kind::HasHandles for $type {
            const NULL: u32 = abi::$null;

            #[inline(always)]
            fn handles() -> &'static Handles<Self> {
                &$table
            }
        }
    };
}

handles!(COMMS: Comm, 1, MPI_COMM_NULL, COMM_VALUES, || ());
handles!(GROUPS: Group, 2, MPI_GROUP_NULL, GROUP_VALUES, || ());
handles!(DATATYPES: Datatype, 3, MPI_DATATYPE_NULL, DATATYPE_VALUES, || ());
handles!(OPS: Op, 4, MPI_OP_NULL, OP_VALUES, operators::supply_wide_floats);
handles!(ERRHANDLERS: Errhandler, 5, MPI_ERRHANDLER_NULL, ERRHANDLER_VALUES, || ());
handles!(INFOS: Info, 6, MPI_INFO_NULL, INFO_VALUES, || ());
handles!(WINS: Win, 8, MPI_WIN_NULL, WIN_VALUES, || ());
handles!(SESSIONS: Session, 11, MPI_SESSION_NULL, SESSION_VALUES, || ());
handles!(FILES: File, 13, MPI_FILE_NULL, FILE_VALUES, || ());
