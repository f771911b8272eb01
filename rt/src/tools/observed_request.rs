//! A request around another, which has something to check or record when that one completes.

use std::sync::Arc;

use super::check::requests::ActiveRequest;
use crate::base::lock::Lock;
use crate::base::status::{Outcome, Status};
use crate::runtime::engine::RequestId;
use crate::runtime::request::{Operation, Phase, Request};
use crate::{Result, error};

type OnCompletion = Box<dyn FnOnce(&Outcome) + Send>;

struct ObservedRequest {
    inner: Lock<Option<Request>>,
    /// Done when the program first learns of the completion. After that the buffer is the program's again.
    on_completion: Lock<Option<OnCompletion>>,
    active: Lock<Option<ActiveRequest>>,
}

/// Wraps a request that is not persistent.
pub fn wrap(
    inner: Request,
    active: Option<ActiveRequest>,
    on_completion: impl FnOnce(&Outcome) + Send + 'static,
) -> Result<Request> {
    let on_completion: OnCompletion = Box::new(on_completion);
    let (inner, on_completion, active) =
        (Lock::new(Some(inner)), Lock::new(Some(on_completion)), Lock::new(active));
    Request::custom(Arc::new(ObservedRequest { inner, on_completion, active }))
}

impl ObservedRequest {
    fn conclude(&self, outcome: Option<Outcome>) -> Outcome {
        let (outcome, on_completion) =
            (outcome.unwrap_or(Status::EMPTY.into()), self.on_completion.lock().take());
        on_completion.into_iter().for_each(|on_completion| on_completion(&outcome));
        self.active.lock().iter_mut().for_each(ActiveRequest::release_memory);
        outcome
    }
}

impl Operation for ObservedRequest {
    fn phase(&self) -> Phase {
        self.inner.lock().as_ref().map_or(Phase::Done, Request::phase)
    }

    fn peek(&self) -> Outcome {
        let outcome = self.inner.lock().as_ref().map(Request::peek);
        self.conclude(outcome)
    }

    fn finish(&self) -> Outcome {
        let inner = self.inner.lock().take();
        self.conclude(inner.map(|request| request.settle().0))
    }

    fn is_persistent(&self) -> bool {
        false
    }

    fn start(&self) -> Result<()> {
        Err(error!(Request, "the request is not persistent"))
    }

    fn cancel(&self) -> Result<()> {
        self.inner.lock().as_ref().map_or(Ok(()), Request::cancel)
    }

    fn abandon(&self) -> Result<bool> {
        let inner = self.inner.lock().take();
        inner.map_or(Ok(()), Request::free).map(|()| true)
    }

    fn inner_request(&self) -> Option<RequestId> {
        self.inner.lock().as_ref().map(Request::innermost)
    }
}
