//! The Wait and Test families as C and Fortran have them: on arrays of handles and of statuses.
//!
//! [`many`] finds out which requests are done. This module says what then happens to their handles and statuses,
//! including `MPI_ERR_IN_STATUS`. A binding lends its arrays through two traits, so nothing is copied, and each
//! function is compiled into the binding's entry points.

use std::mem::ManuallyDrop;

use super::Request;
use super::many::{self, Found, WaitMode};
use crate::base::status::{Outcome, Status};
use crate::runtime::progress;
use crate::{Error, Result, error};

/// A request that its handle still owns.
pub type BorrowedRequest = ManuallyDrop<Request>;

/// The caller's array of request handles. A single handle is an array of one.
pub trait RequestArray: Copy {
    /// The number of handles.
    fn count(self) -> usize;
    /// The request at `index`, or `None` for `MPI_REQUEST_NULL`. Any other handle that names none is an error.
    fn get(self, index: usize) -> Result<Option<BorrowedRequest>>;
    /// Makes the handle at `index` null, once its request has been consumed.
    fn clear(self, index: usize);
}

/// The caller's status, or the first of an array of them. Writes to an ignored one do nothing.
pub trait StatusArray: Copy {
    /// Whether this is `MPI_STATUS_IGNORE` or `MPI_STATUSES_IGNORE`.
    fn is_ignored(self) -> bool;
    /// The status at `index`, which lies within the length that the standard gives the array.
    fn at(self, index: usize) -> Self;
    /// Writes all but `MPI_ERROR`.
    fn write(self, status: Status);
    /// Sets `MPI_ERROR` to `MPI_SUCCESS`.
    fn write_success(self);
    /// Sets `MPI_ERROR` to the code of `error`, which happened in `function`.
    fn write_error(self, function: &str, error: &Error);
}

/// What a call does to a request that is done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnDone {
    /// Frees it, or makes it inactive if it is persistent.
    Complete,
    /// Leaves it as it is: the `MPI_Request_get_status` family.
    Peek,
}

/// Writes a status, and returns the error that goes with it.
#[inline(always)]
pub fn report(outcome: Outcome, status: impl StatusArray) -> Result<()> {
    status.write(outcome.status);
    outcome.error.map_or(Ok(()), Err)
}

/// Waits for a request that never had a handle, and reports its outcome.
#[inline(always)]
pub fn wait_and_report(request: Request, status: impl StatusArray) -> Result<()> {
    request.block();
    report(request.settle().0, status)
}

/// Writes the standard's empty status, which includes `MPI_ERROR`.
pub fn write_empty(status: impl StatusArray) -> Result<()> {
    status.write_success();
    status.write(Status::EMPTY);
    Ok(())
}

/// Reports on the request at `index`, which is done, inactive or null.
#[inline(always)]
fn report_at(
    on_done: OnDone,
    requests: impl RequestArray,
    index: usize,
    status: impl StatusArray,
) -> Result<()> {
    let Some(request) = requests.get(index)? else { return write_empty(status) };
    if on_done == OnDone::Peek {
        return report(request.peek(), status);
    }
    let (outcome, persistent) = ManuallyDrop::into_inner(request).settle();
    match persistent {
        Some(request) => std::mem::forget(request),
        None => requests.clear(index),
    }
    report(outcome, status)
}

/// Reports on several requests. Only if one has failed do the statuses get their `MPI_ERROR`.
#[inline(always)]
fn report_each(
    function: &str,
    on_done: OnDone,
    requests: impl RequestArray,
    indices: impl Iterator<Item = usize>,
    statuses: impl StatusArray,
) -> Result<()> {
    let mut in_status = None;
    for (nth, index) in indices.enumerate() {
        let result = report_at(on_done, requests, index, statuses.at(nth));
        if result.is_err() || in_status.is_some() {
            record_in_status(function, &mut in_status, result, (nth, index), statuses);
        }
    }
    in_status.map_or(Ok(()), Err)
}

/// Stores the result of request `index` in status `nth`. The first failure also marks the earlier statuses as
/// successful, and makes the call's `MPI_ERR_IN_STATUS`.
#[cold]
fn record_in_status(
    function: &str,
    in_status: &mut Option<Error>,
    result: Result<()>,
    (nth, index): (usize, usize),
    statuses: impl StatusArray,
) {
    let Err(cause) = result else { return statuses.at(nth).write_success() };
    statuses.at(nth).write_error(function, &cause);
    if in_status.is_none() {
        (0..nth).for_each(|earlier| statuses.at(earlier).write_success());
        *in_status = Some(Error::in_status(index, cause));
    }
}

/// Checks every handle, before anything is waited for. Returns a function that looks them up.
#[inline(always)]
fn checked(requests: impl RequestArray) -> Result<impl Fn(usize) -> Option<BorrowedRequest>> {
    (0..requests.count()).try_for_each(|index| requests.get(index).map(drop))?;
    Ok(
        #[inline(always)]
        move |index| requests.get(index).ok().flatten(),
    )
}

/// `MPI_Wait` and `MPI_Test`, on the first handle. Returns whether the request was done.
#[inline(always)]
pub fn one(mode: WaitMode, requests: impl RequestArray, status: impl StatusArray) -> Result<bool> {
    match (requests.get(0)?, mode) {
        (Some(request), WaitMode::Wait) => request.block(),
        (Some(request), WaitMode::Test) if !request.test() => return Ok(false),
        (Some(_), WaitMode::Test) => {}
        (None, _) => progress::advance_pending_for(mode == WaitMode::Wait, None),
    }
    report_at(OnDone::Complete, requests, 0, status).map(|()| true)
}

/// `MPI_Request_get_status`.
pub fn get_status(request: Option<BorrowedRequest>, status: impl StatusArray) -> Result<bool> {
    match request {
        Some(request) if !request.test() => return Ok(false),
        Some(request) => report(request.peek(), status)?,
        None => write_empty(status)?,
    }
    Ok(true)
}

/// `MPI_Waitall` and its relatives. `set_flag` learns whether all are done, even if the call then fails.
#[inline(always)]
pub fn all(
    function: &str,
    mode: WaitMode,
    on_done: OnDone,
    requests: impl RequestArray,
    statuses: impl StatusArray,
    set_flag: impl FnOnce(bool) -> Result<()>,
) -> Result<()> {
    let done = many::all(requests.count(), checked(requests)?, mode);
    set_flag(done)?;
    if mode == WaitMode::Wait && !statuses.is_ignored() {
        // The standard leaves these alone on success, but Open MPI and MPICH clear them, and programs read them.
        (0..requests.count()).for_each(|nth| statuses.at(nth).write_success());
    }
    if done { report_each(function, on_done, requests, 0..requests.count(), statuses) } else { Ok(()) }
}

/// `MPI_Waitany` and its relatives. `set_outputs` learns the flag and the index, even if the call then fails.
#[inline(always)]
pub fn any(
    mode: WaitMode,
    on_done: OnDone,
    requests: impl RequestArray,
    status: impl StatusArray,
    set_outputs: impl FnOnce(bool, Option<usize>) -> Result<()>,
) -> Result<()> {
    let found = many::any(requests.count(), checked(requests)?, mode);
    set_outputs(found != Found::NotYet, if let Found::At(index) = found { Some(index) } else { None })?;
    match found {
        Found::At(index) => report_at(on_done, requests, index, status),
        Found::NoneActive => write_empty(status),
        Found::NotYet => Ok(()),
    }
}

/// `MPI_Waitsome` and its relatives. `set_indices` learns which are done, or `None` if none is active, even if the
/// call then fails.
#[inline(always)]
pub fn some(
    function: &str,
    mode: WaitMode,
    on_done: OnDone,
    requests: impl RequestArray,
    statuses: impl StatusArray,
    set_indices: impl FnOnce(Option<&[usize]>) -> Result<()>,
) -> Result<()> {
    let done = many::some(requests.count(), checked(requests)?, mode)?;
    set_indices(done.as_deref())?;
    report_each(function, on_done, requests, done.unwrap_or_default().into_iter(), statuses)
}

/// The request, for a call that does not accept `MPI_REQUEST_NULL`.
#[inline(always)]
pub fn non_null(request: Option<BorrowedRequest>) -> Result<BorrowedRequest> {
    request.ok_or_else(|| error!(Request, "the request is MPI_REQUEST_NULL"))
}

/// `MPI_Start` and `MPI_Startall`, which stops at the first failure.
pub fn start_all(requests: impl RequestArray) -> Result<()> {
    (0..requests.count()).try_for_each(|index| non_null(requests.get(index)?)?.start())
}

/// `MPI_Request_free`, on the first handle. That becomes null even if the call fails.
pub fn free(requests: impl RequestArray) -> Result<()> {
    let request = non_null(requests.get(0)?)?;
    requests.clear(0);
    ManuallyDrop::into_inner(request).free()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::Class;

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Handle {
        Null,
        Sent,
        Junk,
    }

    impl RequestArray for &[Cell<Handle>] {
        fn count(self) -> usize {
            self.len()
        }

        fn get(self, index: usize) -> Result<Option<BorrowedRequest>> {
            match self[index].get() {
                Handle::Null => Ok(None),
                Handle::Sent => Ok(Some(ManuallyDrop::new(Request::sent()))),
                Handle::Junk => Err(error!(Request, "junk")),
            }
        }

        fn clear(self, index: usize) {
            self[index].set(Handle::Null);
        }
    }

    const UNTOUCHED: i32 = -1;

    /// Statuses of which only `MPI_ERROR` is kept, as the number of its class.
    impl StatusArray for &[Cell<i32>] {
        fn is_ignored(self) -> bool {
            false
        }

        fn at(self, index: usize) -> Self {
            &self[index..]
        }

        fn write(self, _: Status) {}

        fn write_success(self) {
            self[0].set(0);
        }

        fn write_error(self, _: &str, error: &Error) {
            self[0].set(error.class() as i32);
        }
    }

    /// Reports on three requests. Returns the call's error class, then the handles and `MPI_ERROR` fields.
    fn report_on(handles: [Handle; 3], on_done: OnDone) -> (Option<Class>, [Handle; 3], [i32; 3]) {
        let (handles, errors) = (handles.map(Cell::new), [UNTOUCHED; 3].map(Cell::new));
        let result = report_each("MPI_Testall", on_done, &handles[..], 0..3, &errors[..]);
        (result.err().map(|error| error.class()), handles.map(Cell::into_inner), errors.map(Cell::into_inner))
    }

    #[test]
    fn only_an_empty_status_gets_an_error_field_when_all_succeed() {
        let handles = [Handle::Sent, Handle::Null, Handle::Sent];
        assert_eq!(
            report_on(handles, OnDone::Complete),
            (None, [Handle::Null; 3], [UNTOUCHED, 0, UNTOUCHED])
        );
    }

    #[test]
    fn one_failure_gives_every_status_an_error_field_and_completes_the_rest() {
        let (class, handles, errors) =
            report_on([Handle::Sent, Handle::Junk, Handle::Sent], OnDone::Complete);
        assert_eq!((class, errors), (Some(Class::InStatus), [0, Class::Request as i32, 0]));
        assert_eq!(handles, [Handle::Null, Handle::Junk, Handle::Null]);
    }

    #[test]
    fn a_junk_handle_fails_waitany_before_any_request_is_completed() {
        let (handles, errors) = ([Handle::Sent, Handle::Junk].map(Cell::new), [Cell::new(UNTOUCHED)]);
        let result = any(WaitMode::Wait, OnDone::Complete, &handles[..], &errors[..], |_, _| Ok(()));
        assert_eq!((result.unwrap_err().class(), handles[0].get()), (Class::Request, Handle::Sent));
    }
}
