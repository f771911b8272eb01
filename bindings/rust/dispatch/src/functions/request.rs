//! Operations under way.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, Waker};

use rmpi_rt::base::buffer::Buffer;
use rmpi_rt::base::status::Outcome;
use rmpi_rt::runtime::request::Request as Inner;
use rmpi_rt::runtime::request::many::{self, Found, WaitMode};
use rmpi_rt::runtime::request::wakers;
use rmpi_rt::runtime::{job, progress};
use rmpi_rt::{Rank, Result, Tag};

use super::comm::Comm;
use crate::entry::{engage_locks_if_threaded, enter};
use crate::marshal::{Lendable, marshal_pointers};
use crate::table::functions;
use crate::{Callback, Shared};

/// A request of the runtime. If it is dropped, the operation goes on, and an error in it ends the job.
#[must_use]
#[repr(transparent)]
pub struct Request(MaybeUninit<Inner>);

impl Request {
    /// For the body of a function only, as are the next four.
    #[inline(always)]
    pub(crate) fn new(request: Inner) -> Request {
        Request(MaybeUninit::new(request))
    }

    pub(crate) fn of_task<T: Into<Outcome>>(
        task: impl Future<Output = T> + Send + 'static,
    ) -> Result<Request> {
        Inner::spawn(task).map(Request::new)
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> &Inner {
        // SAFETY: only bodies call this and `new`, and all bodies of a process run in one copy.
        unsafe { self.0.assume_init_ref() }
    }

    #[inline(always)]
    pub(crate) fn into_inner(self) -> Inner {
        // SAFETY: `self` is never dropped, so the request has one owner.
        unsafe { std::ptr::read(ManuallyDrop::new(self).get()) }
    }

    /// Ends the job if the operation can never be done: its data could then be neither used nor freed.
    #[inline(always)]
    pub(crate) fn live(&self) -> &Inner {
        if enter().is_err() && !self.get().is_done() {
            job::fail("MPI was finalised while a non-blocking operation was under way");
        }
        self.get()
    }

    /// Runs a future as a request. It is polled at once, and then by every call that makes progress, on any thread. It
    /// must not panic, nor wait other than by `.await`.
    pub fn spawn(future: impl Future<Output = Outcome> + Send + 'static) -> Result<Request> {
        let future = Mutex::new(Box::pin(future));
        spawn(Callback::new(move |()| {
            let mut future = future.lock().unwrap_or_else(PoisonError::into_inner);
            match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(outcome) => Some(outcome),
                Poll::Pending => None,
            }
        }))
    }

    /// Awaits the outcome, within [`spawn`](Self::spawn). Nothing wakes the future but the next poll.
    pub async fn outcome(self) -> Outcome {
        std::future::poll_fn(|_| if is_done(&self) { Poll::Ready(()) } else { Poll::Pending }).await;
        settle(self)
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        // SAFETY: this is the destructor, so the copy is the request's only owner.
        free(unsafe { std::ptr::read(self) });
    }
}

// SAFETY: it is one pointer, to its entry in a table.
unsafe impl Lendable for Request {}

marshal_pointers!(impl[] Request, 1);

functions!(
    fn spawn(poll: Callback<(), Option<Outcome>>) -> Result<Request> {
        enter()?;
        Request::of_task(std::future::poll_fn(move |_| poll.call(()).map_or(Poll::Pending, Poll::Ready)))
    }

    /// `MPI_Irecv` of a message of any length. Unless that is empty, `allocate` is given its bytes when it matches. It must
    /// make no MPI call.
    ///
    /// # Safety
    /// The buffer that `allocate` returns must stay writable, and be left alone, until the request is done.
    pub unsafe fn irecv_any_length(
        comm: &Shared<Comm>,
        allocate: Callback<usize, Buffer>,
        source: Rank,
        tag: Tag,
    ) -> Result<Request> {
        let allocate = Box::new(move |bytes| allocate.call(bytes));
        // SAFETY: this function's caller lends the buffer until the request is done.
        unsafe { comm.enter()?.p2p().irecv_any_length(allocate, source, tag) }.map(Request::new)
    }

    /// Makes progress once. Then it has `wake` called when the request is done or MPI has ended, in place of any earlier
    /// one. Returns `false` if the request is done already.
    ///
    /// # Safety
    /// If this has ever returned `true`, [`unregister_waker`] must be called before the request is given up.
    pub unsafe fn register_waker(request: &Request, wake: Callback<(), ()>) -> Result<bool> {
        enter()?;
        progress::poll();
        // SAFETY: this function's caller unregisters the waker in time.
        unsafe { wakers::register(request.get(), Box::new(move || wake.call(()))) }
    }

    /// Drops the request's waker, if it still has one.
    pub fn unregister_waker(request: &Request) {
        wakers::unregister(request.get());
    }

    /// Whether a wait would return at once. This makes no progress.
    #[inline]
    pub fn is_done(request: &Request) -> bool {
        engage_locks_if_threaded();
        request.get().is_done()
    }

    /// Makes progress once, and says whether the request is done.
    #[inline]
    pub fn test(request: &Request) -> bool {
        request.live().test()
    }

    /// `MPI_Wait`, on a request that is not persistent. One that `follows` another in the same call needs no progress
    /// if it is done, and its polls go on for those after it.
    #[inline(always)]
    pub fn wait(request: Request, follows: bool) -> Outcome {
        let live = request.live();
        if follows {
            live.block_with_others()
        } else {
            live.block()
        }
        request.into_inner().settle().0
    }

    /// The outcome of a request that is done. This makes no progress.
    fn settle(request: Request) -> Outcome {
        request.into_inner().settle().0
    }

    /// Waits until one of the requests is done, and returns its index. That is `None` if none is active.
    pub fn wait_any(requests: &[&Request]) -> Option<usize> {
        match many::any(requests.len(), |at| Some(requests[at].live()), WaitMode::Wait) {
            Found::At(at) => Some(at),
            Found::NoneActive | Found::NotYet => None,
        }
    }

    /// `MPI_Cancel`.
    pub fn cancel(request: &Request) -> Result<()> {
        request.live().cancel()
    }

    fn free(request: Request) {
        engage_locks_if_threaded();
        drop(request.into_inner());
    }
);
