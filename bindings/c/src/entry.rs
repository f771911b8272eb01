//! What every entry point does around its chapter's function: stop panics, and hand errors to a handler.

use std::sync::Arc;

use rmpi_rt::base::call_site::CallSite;
use rmpi_rt::init::lifecycle;
use rmpi_rt::object::errhandler::{self, Errhandler};
use rmpi_rt::runtime::misuse;
use rmpi_rt::runtime::process;
use rmpi_rt::tools::profile;
use rmpi_rt::{Class, Error, Result, comm};

use crate::abi::{self, Handle};
use crate::codes;
use crate::kind::{Culprit, Name, Object, lookup};
use crate::objects::Comm;

/// Runs the body of the MPI function `name`. Every call that returns an error code passes through here, so
/// this is the place for anything that must see them all.
#[inline(always)]
pub fn run(name: Name, blame: impl Blame, body: impl FnOnce() -> Result<()>) -> i32 {
    let guard = AbortOnUnwind(name);
    let span = profile::Span::enter(name);
    let result = body();
    drop(span);
    std::mem::forget(guard);
    match result {
        Ok(()) => abi::MPI_SUCCESS,
        Err(error) => fail(name, blame, error),
    }
}

/// Ends the job when dropped: after a panic the library's state cannot be trusted.
struct AbortOnUnwind(Name);

impl Drop for AbortOnUnwind {
    #[cold]
    #[inline(never)]
    fn drop(&mut self) {
        let cause =
            if std::thread::panicking() { "internal error in rmpi" } else { "a callback threw an exception" };
        process::abort(Class::Intern as i32, &format!("{}: {cause}", self.0));
    }
}

/// An object's handle and its error handler.
type Target = (Handle, Arc<Errhandler>);

/// The argument whose error handler a function uses: `()` if there is none.
pub trait Blame {
    fn target(self) -> Option<Target>;
}

impl Blame for () {
    fn target(self) -> Option<Target> {
        None
    }
}

impl<T: Object> Blame for Culprit<T> {
    fn target(self) -> Option<Target> {
        Some((self.0, lookup::<T>(self.0, "").ok()?.errhandler()?.get()))
    }
}

impl Blame for crate::kind::FileCulprit {
    fn target(self) -> Option<Target> {
        Some((self.0, self.1))
    }
}

/// The handler that a constructor is given, and the null handle of what it makes.
pub struct Given(pub Handle, pub u32);

impl Blame for Given {
    fn target(self) -> Option<Target> {
        Some((self.1 as Handle, lookup::<Errhandler>(self.0, "").ok()?.clone()))
    }
}

#[cold]
#[inline(never)]
fn fail(name: Name, blame: impl Blame, error: Error) -> i32 {
    if misuse::is_checking() && error.class() == Class::RmaSync {
        misuse::fail(format_args!("{}: {error}", CallSite::here()));
    }
    let (handle, handler) = blame.target().or_else(|| by_context(&error)).unwrap_or_else(unattached);
    invoke(&handler, handle, codes::encode(name, &error))
}

/// The file, window or communicator of the request or message that failed.
fn by_context(error: &Error) -> Option<Target> {
    if let Some(file) = rmpi_rt::io::by_context(error.context()?) {
        let handle = rmpi_rt::io::File::table().find(&file).unwrap_or(abi::MPI_FILE_NULL);
        return Some((handle as Handle, file.errhandler.get()));
    }
    if let Some(handle) = crate::objects::Win::table().search(|win| error.context() == Some(win.context())) {
        return crate::kind::Ref::<crate::objects::Win>::blame(handle as Handle).target();
    }
    let comm = comm::by_context(error.context()?)?;
    let predefined = [(abi::MPI_COMM_WORLD, comm::world()), (abi::MPI_COMM_SELF, comm::this())];
    let constant =
        predefined.into_iter().find(|(_, other)| other.as_ref().is_ok_and(|other| Arc::ptr_eq(other, &comm)));
    let handle = constant.map(|(handle, _)| handle).or_else(|| Comm::table().find(&comm));
    Some((handle.unwrap_or(abi::MPI_COMM_NULL) as Handle, comm.errhandler.get()))
}

/// The handler for an error that belongs to no object: that of `MPI_COMM_SELF`. While that is still fatal,
/// `MPI_COMM_WORLD` decides, as it did before MPI 4.0 and as most programs expect. Outside the world model it
/// is the initial error handler.
fn unattached() -> Target {
    let candidates = [abi::MPI_COMM_SELF, abi::MPI_COMM_WORLD].into_iter().filter(|_| lifecycle::running());
    // Under another initial handler, a fatal one on `MPI_COMM_SELF` is the program's own choice.
    let is_default = |handler: &Errhandler| {
        matches!((handler, &**errhandler::INITIAL), (Errhandler::Fatal, Errhandler::Fatal))
    };
    candidates
        .filter_map(|handle| crate::kind::Ref::<Comm>::blame(handle as Handle).target())
        .find(|(_, handler)| !is_default(handler))
        .unwrap_or_else(|| (abi::MPI_COMM_NULL as Handle, errhandler::INITIAL.clone()))
}

/// Calls an error handler, and returns the code as that leaves it. A user's may throw, so the caller holds
/// no lock and no guard.
pub fn invoke(handler: &Errhandler, handle: Handle, code: i32) -> i32 {
    match handler {
        Errhandler::Return => code,
        Errhandler::User(_, function) => function(handle as u32, code),
        Errhandler::Fatal | Errhandler::Abort => {
            let class = codes::standard_class(code).unwrap_or(Class::Unknown);
            let text = codes::text(code).ok().filter(|text| !text.is_empty());
            let message =
                text.map_or(format!("error code {code}"), |text| String::from_utf8_lossy(&text).into());
            let site = misuse::is_checking().then(CallSite::here).unwrap_or_default();
            let place = site.place().map(|place| format!(" at {place}")).unwrap_or_default();
            process::abort(class as i32, &format!("{message} [{}{place}]", class.name()))
        }
    }
}
