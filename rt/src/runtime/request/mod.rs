//! Operations under way, and the ways to complete them.

pub mod completion;
pub mod generalized;
pub mod many;
mod operation;
mod persistent;
pub mod wakers;

use std::any::Any;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

pub use self::operation::{Operation, Phase};
use crate::base::status::{Outcome, Status};
use crate::runtime::engine::{self, Awaited, REQUESTS, RequestId, RequestState, SharedLane};
use crate::runtime::{job, progress, task};
use crate::{Context, Result, ensure, error};

/// An operation under way. If it is dropped, the operation goes on, and an error in it ends the job.
#[must_use]
#[repr(transparent)]
pub struct Request(RequestId);

fn first_lane() -> Result<&'static SharedLane> {
    // A session may have left it to a thread to start the engine.
    let engine = engine::try_get().map_or_else(|| crate::runtime::process::get().map(|_| engine::get()), Ok);
    engine.map(|engine| &engine.lanes[0])
}

impl Request {
    /// A send that has completed.
    #[inline(always)]
    pub fn sent() -> Request {
        Request(RequestId::sent())
    }

    #[inline(always)]
    pub(crate) fn from_id(id: RequestId) -> Request {
        Request(id)
    }

    /// The request that a lane has opened, or its error.
    #[inline(always)]
    pub(crate) fn started(opened: rmpi_proto::Result<RequestId>) -> Result<Request> {
        Ok(Request(opened?))
    }

    /// A request that is complete from the start.
    pub fn ready(outcome: impl Into<Outcome>) -> Result<Request> {
        match outcome.into() {
            Outcome { status: Status::EMPTY, error: None } => Ok(Request::sent()),
            outcome => {
                let id = first_lane()?.lock().open_task()?;
                // SAFETY: the request has just been opened.
                unsafe { task::finish(id, outcome) };
                Ok(Request(id))
            }
        }
    }

    /// Runs a future as a request. It is polled at once, and then by every progress call, with no
    /// lock held. It must not wait other than by `.await`.
    pub fn spawn<T: Into<Outcome>>(future: impl Future<Output = T> + Send + 'static) -> Result<Request> {
        // The request is opened first. Once the future has started transfers, it must be polled to its end.
        let id = first_lane()?.lock().open_task()?;
        let mut body: task::Body = Box::pin(async { future.await.into() });
        match task::step(body.as_mut()) {
            // SAFETY: the request has just been opened, and nothing else knows of it.
            Poll::Ready(outcome) => unsafe { task::finish(id, outcome) },
            Poll::Pending => task::add(id, body),
        }
        Ok(Request(id))
    }

    /// An inactive persistent request. Each start calls `start`, and errors are raised on `context`.
    pub fn persistent(
        context: Context,
        start: impl FnMut() -> Result<Request> + Send + 'static,
    ) -> Result<Request> {
        Request::custom(Arc::new(persistent::Persistent::new(context, Box::new(start))))
    }

    /// A request with a life cycle of its own.
    pub fn custom(operation: Arc<dyn Operation>) -> Result<Request> {
        Request::started(first_lane()?.lock().open_custom(Box::new(operation)))
    }

    /// Turns the request into a number below 2³⁰, for a handle.
    #[inline(always)]
    pub fn into_handle(self) -> u32 {
        ManuallyDrop::new(self).0.handle()
    }

    /// The request behind a handle, if it is alive. The handle still owns it.
    ///
    /// # Safety
    /// No other thread may complete or free the request meanwhile.
    #[inline(always)]
    pub unsafe fn from_handle(handle: u32) -> Option<ManuallyDrop<Request>> {
        REQUESTS.with_handle(handle).map(|id| ManuallyDrop::new(Request(id)))
    }

    #[inline(always)]
    fn lane(&self) -> &'static SharedLane {
        &engine::get().lanes[self.0.lane()]
    }

    /// The lane on which it completes, if that is known. Tasks and custom requests may work in any.
    #[inline(always)]
    fn likely_lane(&self) -> Option<&'static SharedLane> {
        (!crate::base::lock::is_engaged() || self.0.is_transfer()).then(|| self.lane())
    }

    #[inline(always)]
    fn operation(&self) -> Option<&Arc<dyn Operation>> {
        // SAFETY: only this request's owner can release it, and the result borrows from that owner.
        unsafe { self.0.custom() }?.downcast_ref()
    }

    /// Whether [`Request::custom`] made it.
    pub(crate) fn is_custom(&self) -> bool {
        self.0.is(RequestState::Custom)
    }

    /// The request that this one wraps, or else its own id.
    pub(crate) fn innermost(&self) -> RequestId {
        self.operation().and_then(|operation| operation.inner_request()).unwrap_or(self.0)
    }

    /// Whether it is, or wraps, a receive that waits for a message.
    pub(crate) fn is_unmatched(&self) -> bool {
        let id = self.innermost();
        // SAFETY: this is the request's own lane.
        unsafe { engine::get().lanes[id.lane()].lock().is_unmatched(id) }
    }

    /// The operation behind a request that [`Request::custom`] made, if it is a `T`.
    pub fn downcast<T: Operation>(&self) -> Option<Arc<T>> {
        (self.operation()?.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// Where it stands. This makes no progress.
    #[inline(always)]
    pub fn phase(&self) -> Phase {
        if self.0.is(RequestState::Done) {
            Phase::Done
        } else {
            self.operation().map_or(Phase::Active, |it| it.phase())
        }
    }

    /// Whether a wait would return at once. This makes no progress.
    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.phase() != Phase::Active
    }

    /// Makes progress once, and says whether the request is done.
    #[inline]
    pub fn test(&self) -> bool {
        progress::attempt(self.likely_lane(), Awaited::Completion(self.0), || self.is_done().then_some(()))
            .is_some()
    }

    /// Makes progress until the request is done. Other operations advance even if it is done already.
    #[inline(always)]
    pub fn block(&self) {
        if self.is_done() { progress::advance_pending() } else { self.block_for(Awaited::Completion(self.0)) }
    }

    /// As [`block`](Self::block), but for a request that is done it does nothing.
    #[inline(always)]
    pub(crate) fn block_if_active(&self) {
        if !self.is_done() {
            self.block_for(Awaited::Completion(self.0));
        }
    }

    /// Waits for one of several requests that the caller needs. Its polls go on after this one is done, and if that
    /// is done already there are none.
    #[inline(always)]
    pub fn block_with_others(&self) {
        if !self.is_done() {
            self.block_for(Awaited::Anything);
        }
    }

    #[inline(never)]
    fn block_for(&self, awaited: Awaited) {
        progress::wait(self.likely_lane(), awaited, || self.is_done().then_some(()));
    }

    /// # Safety
    /// Its state must be [`RequestState::Done`].
    #[inline(always)]
    unsafe fn final_outcome(&self) -> Outcome {
        // SAFETY: the caller has seen that it is done, and `&self` keeps its owner from releasing it.
        let (status, error) = unsafe { self.0.outcome() };
        Outcome { status, error: error.map(Into::into) }
    }

    /// The outcome of a request that is done or inactive, which stays as it is.
    pub fn peek(&self) -> Outcome {
        match self.operation() {
            Some(operation) if operation.phase() == Phase::Inactive => Status::EMPTY.into(),
            Some(operation) => operation.peek(),
            None => {
                assert!(self.is_done());
                // SAFETY: it is done, as just asserted, and is not custom.
                unsafe { self.final_outcome() }
            }
        }
    }

    /// The outcome of a request that is done or inactive, and the request again if it is persistent.
    #[inline(always)]
    pub fn settle(self) -> (Outcome, Option<Request>) {
        if self.0 == RequestId::sent() {
            std::mem::forget(self);
            (Status::EMPTY.into(), None)
        } else if self.0.is(RequestState::Done) {
            // It is taken apart, since code to drop it whole would move it to memory.
            // SAFETY: its state has just been seen to be `Done`.
            let Outcome { status, error } = unsafe { self.final_outcome() };
            self.release();
            (Outcome { status, error }, None)
        } else {
            self.settle_custom()
        }
    }

    #[inline(never)]
    fn settle_custom(self) -> (Outcome, Option<Request>) {
        let operation = self.operation().expect("the request is done").clone();
        let outcome =
            if operation.phase() == Phase::Inactive { Status::EMPTY.into() } else { operation.finish() };
        if operation.is_persistent() {
            return (outcome, Some(self));
        }
        self.release();
        (outcome, None)
    }

    /// Gives up a request that is not active. The caller holds a reference to any operation in it, so
    /// that none is dropped under the lock.
    #[inline(always)]
    fn release(self) {
        let this = ManuallyDrop::new(self);
        // SAFETY: this is the request's own lane. Every caller has seen it done or custom, and has consumed it.
        unsafe { this.lane().lock().release(this.0) }
    }

    /// The result of a request that is done.
    #[inline(always)]
    pub fn finish(self) -> Result<Status> {
        self.settle().0.into_result()
    }

    /// Waits for the result. If the request is done, this makes no progress.
    #[inline(always)]
    pub fn wait(self) -> Result<Status> {
        self.block_if_active();
        self.finish()
    }

    /// As `.await`, but a failure keeps its status.
    pub async fn outcome(self) -> Outcome {
        std::future::poll_fn(|_| if self.is_done() { Poll::Ready(()) } else { Poll::Pending }).await;
        self.settle().0
    }

    /// `MPI_Start`.
    pub fn start(&self) -> Result<()> {
        let operation = self.operation().filter(|operation| operation.is_persistent());
        let operation = operation.ok_or_else(|| error!(Request, "the request is not persistent"))?;
        ensure!(
            operation.phase() == Phase::Inactive,
            Request,
            "the request is active. Complete it before the next start"
        );
        operation.start()
    }

    /// `MPI_Cancel`. The request must still be completed, and its status says whether this worked.
    pub fn cancel(&self) -> Result<()> {
        match self.operation() {
            Some(operation) => operation.cancel(),
            None if self.0 == RequestId::sent() => Ok(()),
            None => {
                // SAFETY: this is the request's own lane.
                unsafe { self.lane().lock().cancel(self.0) };
                Ok(())
            }
        }
    }

    /// `MPI_Request_free`: the operation goes on unobserved.
    pub fn free(self) -> Result<()> {
        let this = ManuallyDrop::new(self);
        match this.operation().cloned() {
            Some(operation) => {
                let gone = operation.abandon();
                if !matches!(gone, Ok(false)) {
                    ManuallyDrop::into_inner(this).release();
                }
                return gone.map(drop);
            }
            None if this.0 == RequestId::sent() => {}
            // SAFETY: this is the request's own lane. It is not custom, and `self` has been consumed.
            None => unsafe { this.lane().lock().detach(this.0) },
        }
        Ok(())
    }
}

impl Drop for Request {
    #[inline]
    fn drop(&mut self) {
        if self.0 != RequestId::sent() {
            Request(self.0).free().unwrap_or_else(|error| job::fail(error));
        }
    }
}

impl Future for Request {
    type Output = Result<Status>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, _: &mut std::task::Context<'_>) -> Poll<Result<Status>> {
        if self.is_done() {
            Poll::Ready(std::mem::replace(&mut *self, Request::sent()).finish())
        } else {
            Poll::Pending
        }
    }
}
