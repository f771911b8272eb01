//! Completing requests, and their statuses.

use rmpi_rt::base::error::check_callback;
use rmpi_rt::base::status::{Outcome, Status};
use rmpi_rt::runtime::request::completion::OnDone::{self, Complete, Peek};
use rmpi_rt::runtime::request::completion::{self, RequestArray};
use rmpi_rt::runtime::request::many::WaitMode::{self, Test, Wait};
use rmpi_rt::runtime::request::{Request, generalized};
use rmpi_rt::{Class, Result};

use crate::abi;
use crate::callbacks::{
    MPI_Grequest_cancel_function, MPI_Grequest_free_function, MPI_Grequest_query_function,
};
use crate::kind::{InOut, Name, OutArray, Pointer, Requests, Statuses};

entry_points!("requests");

/// A request that has failed is complete, unless it is a receive that stays pending.
#[inline(always)]
fn test(request: Requests, flag: InOut<bool>, status: Statuses) -> Result<()> {
    match completion::one(Test, request, status) {
        Ok(done) => flag.set(done),
        Err(error) if error.is_interruption() => {
            flag.set(error.class() != Class::ProcFailedPending).and(Err(error))
        }
        Err(error) => Err(error),
    }
}

fn any(
    mode: WaitMode,
    on_done: OnDone,
    requests: Requests,
    index: InOut<usize>,
    flag: Option<InOut<bool>>,
    status: Statuses,
) -> Result<()> {
    completion::any(mode, on_done, requests, status, |done, found| {
        flag.map_or(Ok(()), |flag| flag.set(done))?;
        index.set(found.unwrap_or(abi::MPI_UNDEFINED as usize))
    })
}

fn some(
    function: Name,
    mode: WaitMode,
    on_done: OnDone,
    requests: Requests,
    outcount: InOut<i32>,
    indices: OutArray<usize>,
    statuses: Statuses,
) -> Result<()> {
    completion::some(function, mode, on_done, requests, statuses, |done| {
        let Some(done) = done else { return outcount.set(abi::MPI_UNDEFINED) };
        indices.fill(done.iter().copied())?;
        outcount.set(done.len() as i32)
    })
}

/// A generalised request's functions. One that is null does nothing.
struct GrequestCallbacks {
    query: Option<MPI_Grequest_query_function>,
    free: Option<MPI_Grequest_free_function>,
    cancel: Option<MPI_Grequest_cancel_function>,
    state: usize,
}

impl generalized::Callbacks for GrequestCallbacks {
    fn query(&self) -> Outcome {
        let mut raw = abi::Status::default();
        let raw = &raw mut raw;
        // SAFETY: `raw` points to a local status, which outlives `status`.
        let status = unsafe { Statuses::array(raw.cast()) };
        // SAFETY: the program gave `MPI_Grequest_start` this function with its state, and `raw` is a live status.
        let call = |query: MPI_Grequest_query_function| unsafe { query(self.state as Pointer, raw) };
        let result = completion::write_empty(status)
            .and_then(|()| check_callback(self.query.map_or(abi::MPI_SUCCESS, call), "query function"));
        Outcome { status: status.get(), error: result.err() }
    }

    fn free(&self) -> Result<()> {
        // SAFETY: the program keeps its state valid until this function has run, and rt runs it once.
        let code = self.free.map_or(abi::MPI_SUCCESS, |free| unsafe { free(self.state as Pointer) });
        check_callback(code, "free function")
    }

    fn cancel(&self, complete: bool) -> Result<()> {
        let Some(cancel) = self.cancel else { return Ok(()) };
        // SAFETY: the request is still live, so `free` has not run, and the program keeps its state valid until then.
        check_callback(unsafe { cancel(self.state as Pointer, complete.into()) }, "cancel function")
    }
}

fn start_generalized(
    query: Option<MPI_Grequest_query_function>,
    free: Option<MPI_Grequest_free_function>,
    cancel: Option<MPI_Grequest_cancel_function>,
    state: Pointer,
) -> Result<Request> {
    generalized::start(GrequestCallbacks { query, free, cancel, state: state as usize })
}
