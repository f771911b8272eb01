//! The kinds of object that have handles, and how their rules differ.

use std::sync::{Arc, LazyLock};

use super::Handles;
use crate::base::info::Info;
use crate::comm::{self, Comm};
use crate::init::lifecycle;
use crate::io::File;
use crate::object::attr::Attributes;
use crate::object::errhandler::{self, Errhandler, ErrhandlerCell};
use crate::object::group::Group;
use crate::object::op::Op;
use crate::object::session::Session;
use crate::object::types::Type;
use crate::rma::Win;
use crate::{Class, Result, dpm, ensure};

/// `MPI_INFO_ENV`.
pub(super) static INFO_ENV: LazyLock<Arc<Info>> = LazyLock::new(|| Arc::new(lifecycle::environment()));

/// A kind of object that has handles.
pub trait Object: Send + Sync + Sized + 'static {
    /// What messages call it.
    const NOUN: &str;
    /// The class of the error for a bad handle.
    const CLASS: Class;
    /// Whether freeing a predefined handle is allowed, and does nothing.
    const PREDEFINED_MAY_BE_FREED: bool = false;

    /// The predefined object with this name, if rmpi has it.
    fn predefined(_name: &str) -> Result<Option<Arc<Self>>> {
        Ok(None)
    }

    /// The handle that a call returns for this object without counting one more reference, if there is one.
    fn uncounted_handle(&self, _handles: &Handles<Self>) -> Option<u32> {
        None
    }

    /// The first step of freeing a handle. An error leaves the handle valid.
    fn prepare_free(&self) -> Result<()> {
        Ok(())
    }

    /// Its attributes, if the kind has any.
    fn attributes(&self) -> Option<&Attributes> {
        None
    }

    /// Its error handler, if the kind has one.
    fn errhandler(&self) -> Option<&ErrhandlerCell> {
        None
    }
}

impl Object for Comm {
    const NOUN: &str = "communicator";
    const CLASS: Class = Class::Comm;

    fn predefined(name: &str) -> Result<Option<Arc<Self>>> {
        lifecycle::ensure_running()?;
        Ok(Some(if name == "MPI_COMM_WORLD" { comm::world()? } else { comm::this()? }.clone()))
    }

    /// However often the program asks for its parent, it frees it once.
    #[inline]
    fn uncounted_handle(&self, handles: &Handles<Self>) -> Option<u32> {
        dpm::is_parent(self).then(|| handles.table.find(self))?
    }

    #[inline]
    fn attributes(&self) -> Option<&Attributes> {
        Some(&self.attributes)
    }

    fn errhandler(&self) -> Option<&ErrhandlerCell> {
        Some(&self.errhandler)
    }
}

impl Object for Group {
    const NOUN: &str = "group";
    const CLASS: Class = Class::Group;
    /// Constructors return `MPI_GROUP_EMPTY`, and programs free what they return.
    const PREDEFINED_MAY_BE_FREED: bool = true;

    fn predefined(_: &str) -> Result<Option<Arc<Self>>> {
        Ok(Some(Arc::default()))
    }

    #[inline]
    fn uncounted_handle(&self, handles: &Handles<Self>) -> Option<u32> {
        (self.size() == 0).then(|| handles.named("MPI_GROUP_EMPTY"))?
    }
}

impl Object for Type {
    const NOUN: &str = "datatype";
    const CLASS: Class = Class::Type;

    fn predefined(name: &str) -> Result<Option<Arc<Self>>> {
        Ok(Type::named(name).cloned())
    }

    /// The types of `MPI_Type_create_f90_real` and its relatives are predefined, though their handles are not.
    #[inline]
    fn prepare_free(&self) -> Result<()> {
        ensure!(!self.is_predefined(), Type, "{self} is predefined, and cannot be freed");
        Ok(())
    }

    #[inline]
    fn attributes(&self) -> Option<&Attributes> {
        Some(&self.attributes)
    }
}

impl Object for Op {
    const NOUN: &str = "operator";
    const CLASS: Class = Class::Op;

    fn predefined(name: &str) -> Result<Option<Arc<Self>>> {
        Ok(Op::named(name).cloned())
    }
}

impl Object for Errhandler {
    const NOUN: &str = "error handler";
    const CLASS: Class = Class::Errhandler;
    /// `MPI_Comm_get_errhandler` returns them, and programs free what it returns.
    const PREDEFINED_MAY_BE_FREED: bool = true;

    fn predefined(name: &str) -> Result<Option<Arc<Self>>> {
        Ok(Some(Arc::clone(match name {
            "MPI_ERRORS_RETURN" => &errhandler::RETURN,
            "MPI_ERRORS_ABORT" => &errhandler::ABORT,
            _ => &errhandler::FATAL,
        })))
    }
}

impl Object for File {
    const NOUN: &str = "file";
    const CLASS: Class = Class::File;

    fn errhandler(&self) -> Option<&ErrhandlerCell> {
        Some(&self.errhandler)
    }
}

impl Object for Info {
    const NOUN: &str = "info object";
    const CLASS: Class = Class::Info;

    fn predefined(_: &str) -> Result<Option<Arc<Self>>> {
        Ok(Some(INFO_ENV.clone()))
    }
}

impl Object for Session {
    const NOUN: &str = "session";
    const CLASS: Class = Class::Session;

    fn errhandler(&self) -> Option<&ErrhandlerCell> {
        Some(&self.errhandler)
    }
}

impl Object for Win {
    const NOUN: &str = "window";
    const CLASS: Class = Class::Win;

    fn prepare_free(&self) -> Result<()> {
        self.free()
    }

    fn attributes(&self) -> Option<&Attributes> {
        Some(&self.attributes)
    }

    fn errhandler(&self) -> Option<&ErrhandlerCell> {
        Some(Win::errhandler(self))
    }
}
