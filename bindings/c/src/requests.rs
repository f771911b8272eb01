//! Completing requests, and their statuses.

use rmpi_rt::base::status::{Outcome, Status};
use rmpi_rt::runtime::progress;
use rmpi_rt::runtime::request::many::WaitMode::{self, Test, Wait};
use rmpi_rt::runtime::request::many::{self, Found};
use rmpi_rt::runtime::request::{Request, generalized};
use rmpi_rt::{Error, Result, error};

use self::Effect::{Peek, Settle};
use crate::callbacks::{
    MPI_Grequest_cancel_function, MPI_Grequest_free_function, MPI_Grequest_query_function,
};
use crate::kind::{Lent, Name, OutArray, Place, Pointer, Requests, Statuses};
use crate::{abi, codes};

entry_points!("requests");

/// `MPI_UNDEFINED` in the place of an index.
const NO_INDEX: usize = abi::MPI_UNDEFINED as usize;

/// What a call does to a request that is done.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Settle,
    Peek,
}

/// Writes a status, and returns the error that goes with it.
#[inline(always)]
pub fn report(outcome: Outcome, status: Statuses) -> Result<()> {
    status.set(outcome.status)?;
    outcome.error.map_or(Ok(()), Err)
}

/// The second half of a blocking call.
#[inline(always)]
pub fn conclude(request: Request, status: Statuses) -> Result<()> {
    request.block();
    report(request.settle().0, status)
}

fn empty(status: Statuses) -> Result<()> {
    status.set_error(abi::MPI_SUCCESS);
    status.set(Status::EMPTY)
}

/// Reports on the request at `index`, which is done, inactive or null.
#[inline(always)]
fn collect(effect: Effect, requests: Requests, index: usize, status: Statuses) -> Result<()> {
    let Some(request) = requests.get(index)? else { return empty(status) };
    if effect == Peek {
        return report(request.peek(), status);
    }
    let (outcome, persistent) = Lent::into_inner(request).settle();
    match persistent {
        Some(request) => std::mem::forget(request),
        None => requests.clear(index),
    }
    report(outcome, status)
}

/// Reports on several requests. Only if one has failed do the statuses get their `MPI_ERROR`.
#[inline(always)]
fn collect_each(
    function: Name,
    effect: Effect,
    requests: Requests,
    indices: impl Iterator<Item = usize>,
    statuses: Statuses,
) -> Result<()> {
    let mut failure = None;
    for (nth, index) in indices.enumerate() {
        let result = collect(effect, requests, index, statuses.at(nth));
        if result.is_err() || failure.is_some() {
            note_failure(function, &mut failure, result, (nth, index), statuses);
        }
    }
    failure.map_or(Ok(()), Err)
}

#[cold]
fn note_failure(
    function: Name,
    first: &mut Option<Error>,
    result: Result<()>,
    (nth, index): (usize, usize),
    statuses: Statuses,
) {
    statuses.at(nth).set_error(
        result.as_ref().map_or_else(|error| codes::encode(function, error), |()| abi::MPI_SUCCESS),
    );
    if let (None, Err(cause)) = (&first, result) {
        (0..nth).for_each(|earlier| statuses.at(earlier).set_error(abi::MPI_SUCCESS));
        let error = error!(InStatus, "request {index} failed with {}: {cause}", cause.class().name());
        *first = Some(cause.context().into_iter().fold(error, Error::on));
    }
}

/// Checks every handle, before anything is waited for. Returns a way to look them up.
#[inline(always)]
fn checked(requests: Requests) -> Result<impl Fn(usize) -> Option<Lent>> {
    (0..requests.len()).try_for_each(|index| requests.get(index).map(drop))?;
    Ok(
        #[inline(always)]
        move |index| requests.get(index).ok().flatten(),
    )
}

#[inline(always)]
fn one(mode: WaitMode, requests: Requests, status: Statuses) -> Result<bool> {
    match (requests.get(0)?, mode) {
        (Some(request), Wait) => request.block(),
        (Some(request), Test) if !request.test() => return Ok(false),
        (Some(_), Test) => {}
        (None, _) => progress::advance_pending(),
    }
    collect(Settle, requests, 0, status).map(|()| true)
}

fn get_status(request: Option<Lent>, status: Statuses) -> Result<bool> {
    match request {
        Some(request) if !request.test() => return Ok(false),
        Some(request) => report(request.peek(), status)?,
        None => empty(status)?,
    }
    Ok(true)
}

#[inline(always)]
fn all(
    function: Name,
    mode: WaitMode,
    effect: Effect,
    requests: Requests,
    statuses: Statuses,
    flag: Option<Place<bool>>,
) -> Result<()> {
    let done = many::all(requests.len(), checked(requests)?, mode);
    flag.map_or(Ok(()), |flag| flag.set(done))?;
    if mode == Wait && !statuses.is_ignored() {
        // The standard leaves these alone on success, but Open MPI and MPICH clear them, and programs read them.
        (0..requests.len()).for_each(|nth| statuses.at(nth).set_error(abi::MPI_SUCCESS));
    }
    if done { collect_each(function, effect, requests, 0..requests.len(), statuses) } else { Ok(()) }
}

fn any(
    mode: WaitMode,
    effect: Effect,
    requests: Requests,
    index: Place<usize>,
    flag: Option<Place<bool>>,
    status: Statuses,
) -> Result<()> {
    let found = many::any(requests.len(), checked(requests)?, mode);
    flag.map_or(Ok(()), |flag| flag.set(found != Found::NotYet))?;
    match found {
        Found::At(at) => index.set(at).and_then(|()| collect(effect, requests, at, status)),
        Found::NoneActive => index.set(NO_INDEX).and_then(|()| empty(status)),
        Found::NotYet => index.set(NO_INDEX),
    }
}

fn some(
    function: Name,
    mode: WaitMode,
    effect: Effect,
    requests: Requests,
    outcount: Place<i32>,
    indices: OutArray<usize>,
    statuses: Statuses,
) -> Result<()> {
    let Some(done) = many::some(requests.len(), checked(requests)?, mode)? else {
        return outcount.set(abi::MPI_UNDEFINED);
    };
    indices.fill(done.iter().copied())?;
    outcount.set(done.len() as i32)?;
    collect_each(function, effect, requests, done.into_iter(), statuses)
}

fn null_request() -> Error {
    error!(Request, "the request is MPI_REQUEST_NULL")
}

fn live(requests: Requests, index: usize) -> Result<Lent> {
    requests.get(index)?.ok_or_else(null_request)
}

fn start(requests: Requests) -> Result<()> {
    (0..requests.len()).try_for_each(|index| live(requests, index)?.start())
}

fn free(request: Requests) -> Result<()> {
    request.take(0)?.ok_or_else(null_request)?.free()
}

/// A generalised request's functions. One that is null does nothing.
struct UserWork {
    query: Option<MPI_Grequest_query_function>,
    free: Option<MPI_Grequest_free_function>,
    cancel: Option<MPI_Grequest_cancel_function>,
    state: usize,
}

fn returned(code: Option<i32>, callback: &str) -> Result<()> {
    code.filter(|&code| code != abi::MPI_SUCCESS)
        .map_or(Ok(()), |code| Err(Error::from_callback(code, callback)))
}

impl generalized::Callbacks for UserWork {
    fn query(&self) -> Outcome {
        // SAFETY: a status is plain integers, and this one outlives its uses. The function is the user's.
        unsafe {
            let mut raw: abi::Status = std::mem::zeroed();
            let raw = &raw mut raw;
            let status = Statuses::array(raw.cast());
            let code = empty(status).ok().and(self.query).map(|query| query(self.state as Pointer, raw));
            Outcome { status: status.get(), error: returned(code, "query function").err() }
        }
    }

    fn free(&self) -> Result<()> {
        // SAFETY: the user's promise.
        returned(self.free.map(|free| unsafe { free(self.state as Pointer) }), "free function")
    }

    fn cancel(&self, complete: bool) -> Result<()> {
        // SAFETY: the user's promise.
        returned(
            self.cancel.map(|cancel| unsafe { cancel(self.state as Pointer, complete.into()) }),
            "cancel function",
        )
    }
}

fn start_generalized(
    query: Option<MPI_Grequest_query_function>,
    free: Option<MPI_Grequest_free_function>,
    cancel: Option<MPI_Grequest_cancel_function>,
    state: Pointer,
) -> Result<Request> {
    generalized::start(UserWork { query, free, cancel, state: state as usize })
}
