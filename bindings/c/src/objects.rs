//! The kinds of object that C names by handle. A new one needs an `object!` here and its name in `HANDLES`
//! of `build/kinds.rs`, and in `BLAMED` of `build/entries.rs` if it has an error handler.

use std::sync::{Arc, LazyLock};

use rmpi_rt::object::attr::Attributes;
use rmpi_rt::object::errhandler::{self, ErrhandlerCell};
use rmpi_rt::{Result, comm};

pub use rmpi_rt::base::info::Info;
pub use rmpi_rt::comm::Comm;
pub use rmpi_rt::object::errhandler::Errhandler;
pub use rmpi_rt::object::group::Group;
pub use rmpi_rt::object::op::Op;
pub use rmpi_rt::object::session::Session;
pub use rmpi_rt::object::types::Type as Datatype;
pub use rmpi_rt::rma::Win;

use crate::abi;

/// Implements `Object`: the type, a number of its own below 14, its noun, error class, null handle and list
/// of constants, then the methods that it overrides.
macro_rules! object {
    ($type:ty, $number:literal, $noun:literal, $class:ident, $null:ident, $constants:ident, { $($method:item)* }) => {
        impl crate::kind::Object for $type {
            const NOUN: &str = $noun;
            const CLASS: rmpi_rt::Class = rmpi_rt::Class::$class;
            const NULL: u32 = abi::$null;
            const PREFIX: u32 = abi::prefix($number);
            const CONSTANTS: &[(&str, u32)] = abi::$constants;

            #[inline(always)]
            fn table() -> &'static rmpi_rt::base::handle::Table<Self> {
                static TABLE: rmpi_rt::base::handle::Table<$type> = rmpi_rt::base::handle::Table::new();
                &TABLE
            }

            $($method)*
        }
    };
}

object!(Comm, 1, "communicator", Comm, MPI_COMM_NULL, COMM_VALUES, {
    fn predefined(name: &str) -> Result<Option<Arc<Self>>> {
        rmpi_rt::init::lifecycle::ensure_running()?;
        Ok(Some(if name == "MPI_COMM_WORLD" { comm::world()? } else { comm::this()? }.clone()))
    }
    fn constant(&self) -> Option<u32> {
        // However often the program asks for its parent, it frees it once.
        rmpi_rt::dpm::is_parent(self).then(|| Self::table().find(self))?
    }
    fn attributes(&self) -> Option<&Attributes> {
        Some(&self.attributes)
    }
    fn errhandler(&self) -> Option<&ErrhandlerCell> {
        Some(&self.errhandler)
    }
});

object!(Group, 2, "group", Group, MPI_GROUP_NULL, GROUP_VALUES, {
    fn predefined(_: &str) -> Result<Option<Arc<Self>>> {
        Ok(Some(Arc::default()))
    }
    fn constant(&self) -> Option<u32> {
        (self.size() == 0).then_some(abi::MPI_GROUP_EMPTY)
    }
});

object!(Datatype, 3, "datatype", Type, MPI_DATATYPE_NULL, DATATYPE_VALUES, {
    fn predefined(name: &str) -> Result<Option<Arc<Self>>> {
        Ok(Datatype::named(name).cloned())
    }
    fn attributes(&self) -> Option<&Attributes> {
        Some(&self.attributes)
    }
});

object!(Op, 4, "operator", Op, MPI_OP_NULL, OP_VALUES, {
    fn predefined(name: &str) -> Result<Option<Arc<Self>>> {
        rmpi_rt::object::op::supply_wide_floats(crate::operators::wide_floats);
        Ok(Op::named(name).cloned())
    }
});

object!(Errhandler, 5, "error handler", Errhandler, MPI_ERRHANDLER_NULL, ERRHANDLER_VALUES, {
    fn predefined(name: &str) -> Result<Option<Arc<Self>>> {
        Ok(Some(Arc::clone(match name {
            "MPI_ERRORS_RETURN" => &errhandler::RETURN,
            "MPI_ERRORS_ABORT" => &errhandler::ABORT,
            _ => &errhandler::FATAL,
        })))
    }
});

object!(rmpi_rt::io::File, 13, "file", File, MPI_FILE_NULL, FILE_VALUES, {});

/// `MPI_INFO_ENV`.
pub static ENVIRONMENT: LazyLock<Arc<Info>> =
    LazyLock::new(|| Arc::new(rmpi_rt::init::lifecycle::environment()));

object!(Info, 6, "info object", Info, MPI_INFO_NULL, INFO_VALUES, {
    fn predefined(_: &str) -> Result<Option<Arc<Self>>> {
        Ok(Some(ENVIRONMENT.clone()))
    }
});

object!(Session, 11, "session", Session, MPI_SESSION_NULL, SESSION_VALUES, {
    fn errhandler(&self) -> Option<&ErrhandlerCell> {
        Some(&self.errhandler)
    }
});

object!(Win, 8, "window", Win, MPI_WIN_NULL, WIN_VALUES, {
    fn attributes(&self) -> Option<&Attributes> {
        Some(&self.attributes)
    }
    fn errhandler(&self) -> Option<&ErrhandlerCell> {
        Some(Win::errhandler(self))
    }
});
