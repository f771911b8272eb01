//! Generalised requests: the user does the work, and says when it is done.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::{Operation, Phase, Request};
use crate::base::lock;
use crate::base::status::Outcome;
use crate::runtime::progress;
use crate::runtime::stall_watch::ExternalWakeup;
use crate::{Result, ensure, error};

/// The user's three functions.
pub trait Callbacks: Send + Sync + 'static {
    /// Reports how the work ended.
    fn query(&self) -> Outcome;
    /// Called once, when the request is both complete and freed or waited for.
    fn free(&self) -> Result<()>;
    /// Asks to withdraw the work, which may be `complete` already.
    fn cancel(&self, complete: bool) -> Result<()>;
}

const COMPLETE: u8 = 1;
const ABANDONED: u8 = 2;

struct Generalized {
    callbacks: Box<dyn Callbacks>,
    flags: AtomicU8,
    /// Even a signal handler may complete it.
    _external_wakeup: ExternalWakeup,
}

/// `MPI_Grequest_start`.
pub fn start(callbacks: impl Callbacks) -> Result<Request> {
    // Any thread may complete it, whatever the thread level. If it has been freed, that thread releases it too.
    lock::engage();
    Request::custom(Arc::new(Generalized {
        callbacks: Box::new(callbacks),
        flags: AtomicU8::new(0),
        _external_wakeup: ExternalWakeup::default(),
    }))
}

/// `MPI_Grequest_complete`, on the request behind a handle, which may have been freed.
pub fn complete(request: ManuallyDrop<Request>) -> Result<()> {
    let work = request
        .downcast::<Generalized>()
        .ok_or_else(|| error!(Request, "the request is not a generalised one"))?;
    let before = work.flags.fetch_or(COMPLETE, AcqRel);
    ensure!(before & COMPLETE == 0, Request, "the request has been completed already");
    progress::wake_threads();
    if before & ABANDONED == 0 {
        return Ok(());
    }
    ManuallyDrop::into_inner(request).release();
    work.callbacks.free()
}

impl Operation for Generalized {
    fn phase(&self) -> Phase {
        if self.flags.load(Acquire) & COMPLETE == 0 { Phase::Active } else { Phase::Done }
    }

    fn peek(&self) -> Outcome {
        self.callbacks.query()
    }

    fn finish(&self) -> Outcome {
        let outcome = self.callbacks.query();
        Outcome { error: self.callbacks.free().err().or(outcome.error), ..outcome }
    }

    fn is_persistent(&self) -> bool {
        false
    }

    fn start(&self) -> Result<()> {
        Err(error!(Request, "a generalised request cannot be started"))
    }

    fn cancel(&self) -> Result<()> {
        self.callbacks.cancel(self.phase() == Phase::Done)
    }

    fn abandon(&self) -> Result<bool> {
        let complete = self.flags.fetch_or(ABANDONED, AcqRel) & COMPLETE != 0;
        if complete { self.callbacks.free().map(|()| true) } else { Ok(false) }
    }
}
