//! Persistent requests: each start begins an ordinary request.

use super::{Operation, Phase, Request};
use crate::base::lock::Lock;
use crate::base::status::{Outcome, Status};
use crate::runtime::engine::RequestId;
use crate::{Context, Result};

type Start = Box<dyn FnMut() -> Result<Request> + Send>;

pub(super) struct Persistent {
    context: Context,
    /// Taken out while it runs, since it may call a user's operator.
    start: Lock<Option<Start>>,
    active: Lock<Option<Request>>,
}

impl Persistent {
    pub fn new(context: Context, start: Start) -> Self {
        Self { context, start: Lock::new(Some(start)), active: Lock::new(None) }
    }

    fn raise(&self, outcome: Option<Outcome>) -> Outcome {
        let outcome = outcome.unwrap_or(Status::EMPTY.into());
        Outcome { error: outcome.error.map(|error| error.on(self.context)), ..outcome }
    }
}

impl Operation for Persistent {
    fn phase(&self) -> Phase {
        self.active.lock().as_ref().map_or(Phase::Inactive, Request::phase)
    }

    fn peek(&self) -> Outcome {
        self.raise(self.active.lock().as_ref().map(Request::peek))
    }

    fn finish(&self) -> Outcome {
        let active = self.active.lock().take();
        // A receive from any source stays active when it reports that a sender may have failed.
        let (outcome, pending) = active.map(Request::settle).unzip();
        *self.active.lock() = pending.flatten();
        self.raise(outcome)
    }

    fn is_persistent(&self) -> bool {
        true
    }

    fn start(&self) -> Result<()> {
        let start = self.start.lock().take();
        let mut start =
            start.ok_or_else(|| crate::error!(Request, "another thread is starting the request"))?;
        let started = start();
        *self.start.lock() = Some(start);
        *self.active.lock() = Some(started.map_err(|error| error.on(self.context))?);
        Ok(())
    }

    fn cancel(&self) -> Result<()> {
        self.active.lock().as_ref().map_or(Ok(()), Request::cancel)
    }

    fn abandon(&self) -> Result<bool> {
        let active = self.active.lock().take();
        active.map_or(Ok(()), Request::free).map(|()| true)
    }

    fn inner_request(&self) -> Option<RequestId> {
        self.active.lock().as_ref().map(Request::innermost)
    }
}
