//! The chapter on error classes, codes and handlers.

use std::sync::Arc;

use rmpi_rt::object::errhandler::{Errhandler, ErrhandlerCell, Owner};
use rmpi_rt::{Result, ensure, error};

use crate::abi::{Handle, MPI_SUCCESS};
use crate::callbacks::MPI_Comm_errhandler_function;
use crate::kind::{Held, Name, Object, Ref, lookup};
use crate::objects::Comm;
use crate::{codes, entry};

entry_points!("errors");

pub fn create(owner: Owner, function: Option<MPI_Comm_errhandler_function>) -> Result<Errhandler> {
    let function = function.ok_or_else(|| error!(Arg, "the handler's function is a null pointer"))?;
    // SAFETY: the user's function takes a pointer to a handle and one to a code.
    let call = move |handle, mut code| unsafe {
        function(&mut (handle as Handle), &mut code);
        code
    };
    Ok(Errhandler::User(owner, Box::new(call)))
}

pub fn set(owner: Owner, slot: &ErrhandlerCell, handler: &Arc<Errhandler>) -> Result<()> {
    if let Errhandler::User(made_for, _) = **handler {
        ensure!(made_for == owner, Errhandler, "the handler was created for a {made_for:?}, not a {owner:?}");
    }
    slot.set(handler.clone());
    Ok(())
}

/// Predefined handlers may be freed, since the functions that get a handler return them too.
fn free(handler: Held<Errhandler>) -> Result<()> {
    handler.release();
    Ok(())
}

/// The handler runs outside `entry::run`, so that it may throw.
pub fn call<T: Object>(name: Name, handle: Handle, code: i32) -> i32 {
    let mut handler = None;
    let result = entry::run(name, Ref::<T>::blame(handle), || {
        handler = lookup::<T>(handle, "the handle")?.errhandler().map(ErrhandlerCell::get);
        Ok(())
    });
    if let Some(handler) =
        handler.filter(|handler| code != MPI_SUCCESS || matches!(**handler, Errhandler::User(..)))
    {
        entry::invoke(&handler, handle, code);
    }
    result
}
