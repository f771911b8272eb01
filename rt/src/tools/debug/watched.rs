//! A request around another, which has something to check or record when that one completes.

use std::sync::Arc;

use super::is_checking;
use super::ledger::Entry;
use crate::base::lock::Lock;
use crate::base::status::{Outcome, Status};
use crate::runtime::request::{Operation, Phase, Request};
use crate::{Result, error};

type Duty = Box<dyn FnOnce(&Outcome) + Send>;

struct Watched {
    inner: Lock<Option<Request>>,
    /// Done when the program first learns of the completion. After that the buffer is the program's again.
    duty: Lock<Option<Duty>>,
    entry: Lock<Option<Entry>>,
}

/// Wraps a request that is not persistent.
pub fn watch(
    inner: Request,
    entry: Option<Entry>,
    duty: impl FnOnce(&Outcome) + Send + 'static,
) -> Result<Request> {
    let duty: Duty = Box::new(duty);
    let (inner, duty, entry) = (Lock::new(Some(inner)), Lock::new(Some(duty)), Lock::new(entry));
    Request::custom(Arc::new(Watched { inner, duty, entry }))
}

/// A request goes to the program, which must complete or free it.
#[inline(never)]
pub fn hand_out(request: Request) -> Result<Request> {
    if is_checking() && !request.is_custom() {
        watch(request, Some(Entry::open()), |_| {})
    } else {
        Ok(request)
    }
}

impl Watched {
    fn conclude(&self, outcome: Option<Outcome>) -> Outcome {
        let (outcome, duty) = (outcome.unwrap_or(Status::EMPTY.into()), self.duty.lock().take());
        duty.into_iter().for_each(|duty| duty(&outcome));
        self.entry.lock().iter_mut().for_each(Entry::release_memory);
        outcome
    }
}

impl Operation for Watched {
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

    fn stands_for(&self) -> Option<u32> {
        self.inner.lock().as_ref().map(Request::innermost)
    }
}
