//! What every entry point does around its chapter's function: stop panics, and pass errors to rt.

use std::marker::PhantomData;

use rmpi_rt::init::abi::ErrorTarget;
use rmpi_rt::runtime::job;
use rmpi_rt::tools::profile;
use rmpi_rt::{Class, Error, Result};

use crate::abi::{self, Handle};
use crate::kind::{HasHandles, Name, lookup, number};
use crate::objects::{ABI, Errhandler};

/// Runs the body of the MPI function `name`. Every call that returns an error code passes through here, so
/// this is the place for anything that must see them all.
#[inline(always)]
pub fn run(name: Name, source: impl ErrhandlerSource, body: impl FnOnce() -> Result<()>) -> i32 {
    let guard = AbortOnUnwind(name);
    let span = profile::Span::enter(name);
    let result = body();
    drop(span);
    std::mem::forget(guard);
    match result {
        Ok(()) => abi::MPI_SUCCESS,
        Err(error) => fail(name, source, error),
    }
}

#[cold]
#[inline(never)]
fn fail(name: Name, source: impl ErrhandlerSource, error: Error) -> i32 {
    ABI.raise(name, source.target(), error)
}

/// Ends the job when dropped: after a panic the library's state cannot be trusted.
struct AbortOnUnwind(Name);

impl Drop for AbortOnUnwind {
    #[cold]
    #[inline(never)]
    fn drop(&mut self) {
        let cause =
            if std::thread::panicking() { "internal error in rmpi" } else { "a callback threw an exception" };
        job::abort(Class::Intern as i32, &format!("{}: {cause}", self.0));
    }
}

/// The argument whose error handler a function uses: `()` if there is none.
pub trait ErrhandlerSource {
    /// The handler, if the argument is valid.
    fn target(self) -> Option<ErrorTarget>;
}

impl ErrhandlerSource for () {
    fn target(self) -> Option<ErrorTarget> {
        None
    }
}

/// A handler that was found before the call, as a file's is: the call may close the file.
impl ErrhandlerSource for ErrorTarget {
    fn target(self) -> Option<ErrorTarget> {
        Some(self)
    }
}

/// The handle of an object that has a handler. It is looked up only after an error.
pub struct ObjectArgument<T>(pub Handle, pub PhantomData<T>);

impl<T: HasHandles> ErrhandlerSource for ObjectArgument<T> {
    fn target(self) -> Option<ErrorTarget> {
        ErrorTarget::of::<T>(number(self.0), lookup::<T>(self.0, "").ok()?)
    }
}

/// The handler that a constructor with no parent is given, and the number of the null handle of what it makes.
pub struct ErrhandlerArgument(pub Handle, pub u32);

impl ErrhandlerSource for ErrhandlerArgument {
    fn target(self) -> Option<ErrorTarget> {
        Some(ErrorTarget { handle: self.1, handler: lookup::<Errhandler>(self.0, "").ok()?.clone() })
    }
}
