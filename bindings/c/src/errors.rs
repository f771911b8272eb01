//! The chapter on error classes, codes and handlers.

use rmpi_rt::object::errhandler::{Errhandler, Owner};
use rmpi_rt::{Result, error};

use crate::abi::Handle;
use crate::callbacks::MPI_Comm_errhandler_function;
use crate::entry::{self, ErrhandlerSource};
use crate::kind::{self, HasHandles, Name, Ref, lookup};
use crate::objects::{ABI, CODES, Comm};

entry_points!("errors");

pub fn create(owner: Owner, function: Option<MPI_Comm_errhandler_function>) -> Result<Errhandler> {
    let function = function.ok_or_else(|| error!(Arg, "the handler's function is a null pointer"))?;
    // SAFETY: the program registered a function that takes pointers to a handle and to a code, and both point to
    // locals.
    let call = move |number, mut code| unsafe {
        function(&mut kind::handle(number), &mut code);
        code
    };
    Ok(Errhandler::User(owner, Box::new(call)))
}

/// The handler runs outside `entry::run`, so that it may throw.
pub fn call<T: HasHandles>(name: Name, handle: Handle, code: i32) -> i32 {
    let mut target = None;
    let result = entry::run(name, Ref::<T>::errhandler_source(handle), || {
        lookup::<T>(handle, "the handle")?;
        target = Ref::<T>::errhandler_source(handle).target();
        Ok(())
    });
    target.inspect(|target| ABI.call_errhandler(target, code));
    result
}
