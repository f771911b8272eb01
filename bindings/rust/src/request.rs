//! Non-blocking operations that own their data.

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use rmpi_dispatch::functions::p2p::Mode;
use rmpi_dispatch::functions::tools::Span;
use rmpi_dispatch::functions::{process, request};
use rmpi_dispatch::{Callback, Marshal};

use crate::collective::{self, Nonblocking};
use crate::error::error;
use crate::op::Op;
use crate::operation::Operation;
use crate::owned::Owned;
use crate::staging::Staging;
use crate::{Comm, Data, DataMut, Datatype, Destination, Result, Source, Status, Tag, future};

/// Makes the result of a request from the outcome of its operation.
type Conclude<D> = Box<dyn FnOnce(Result<Status>) -> Result<(D, Status)> + Send + Sync>;

/// The memory that a request's operation uses. If dropped, it leaks.
enum Payload<D> {
    /// It is the result too.
    Data(Owned<D>),
    Deferred(ManuallyDrop<Conclude<D>>),
}

/// A non-blocking operation that owns its data until it is done. [`Comm::scope`] borrows data instead.
///
/// It is also a [future](#impl-Future-for-Request<D>).
///
/// ```
/// # let world = rmpi::init()?.world();
/// let (next, previous) = ((world.rank() + 1) % world.size(), rmpi::ANY);
/// let receiving = world.irecv(vec![0; 3], previous, 0)?;
/// let sending = world.isend(vec![1, 2, 3], next, 0)?;
/// // Compute here.
/// assert_eq!(receiving.wait()?, [1, 2, 3]);
/// sending.wait()?;
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// Dropping a request cancels a receive, or discards the message that has matched it, even one that is too long.
/// Anything else goes on by itself, and ends the job if it fails for any cause but a lost rank or a revocation.
/// Forgetting one only leaks its data, which cannot be touched meanwhile:
///
/// ```compile_fail,E0382
/// # let world = rmpi::init()?.world();
/// let mut data = vec![0; 3];
/// let receiving = world.irecv(data, 0, 0)?;
/// data[0] = 1;
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// ```compile_fail,E0597
/// # let world = rmpi::init()?.world();
/// let mut data = vec![0; 3];
/// std::mem::forget(world.irecv(&mut data[..], 0, 0)?);
/// # Ok::<(), rmpi::Error>(())
/// ```
#[must_use = "a receive that is dropped is cancelled"]
pub struct Request<D: Send + 'static> {
    /// `None` once the result has been taken.
    active: Option<(Operation, Payload<D>)>,
    /// Whether the runtime may hold a waker for it.
    has_waker: bool,
}

impl<D: Send + 'static> Request<D> {
    /// Lends the data to `start` for as long as the operation that it returns may last.
    #[inline(always)]
    pub(crate) fn new(data: D, start: impl FnOnce(&mut D) -> Result<Operation>) -> Result<Self>
    where
        D: Data,
    {
        let is_indirect = data.is_indirect();
        Request::owning(Owned::new(data, is_indirect), start)
    }

    #[inline(always)]
    fn owning(mut data: Owned<D>, start: impl FnOnce(&mut D) -> Result<Operation>) -> Result<Self> {
        // SAFETY: no operation has been given the data yet.
        match start(unsafe { data.get_mut() }) {
            Ok(operation) => Ok(Request { active: Some((operation, Payload::Data(data))), has_waker: false }),
            Err(error) => {
                // SAFETY: `start` has failed, so no operation holds a pointer into the data.
                drop(unsafe { data.into_inner() });
                Err(error)
            }
        }
    }

    /// An operation that passes its result to a callback before it is done. That result replaces `placeholder`.
    pub(crate) fn delivered<R: Marshal + 'static>(
        placeholder: D,
        convert: fn(R) -> D,
        start: impl FnOnce(Callback<R, ()>) -> rmpi_rt::Result<request::Request>,
    ) -> Result<Self> {
        Request::owning(Owned::new(placeholder, false), |data| {
            let data = AtomicPtr::new(data);
            // SAFETY: the `Request` owns the data at a fixed address, and lets nobody reach it until the operation is
            // done, which is after its one call of this.
            let deliver = move |result| unsafe { *data.load(Relaxed) = convert(result) };
            Ok(Operation::new(start(Callback::new(deliver))?, Staging::default()))
        })
    }

    /// An operation whose result `conclude` makes, on the thread that waits for it. That closure owns the operation's
    /// memory, and is dropped on any thread if the request is.
    pub(crate) fn deferred(
        operation: Operation,
        conclude: impl FnOnce(Result<Status>) -> Result<(D, Status)> + Send + Sync + 'static,
    ) -> Self {
        let payload = Payload::Deferred(ManuallyDrop::new(Box::new(conclude)));
        Request { active: Some((operation, payload)), has_waker: false }
    }

    /// Takes the operation out, unless `.await` has done so.
    #[inline(always)]
    fn take(&mut self) -> Option<(Operation, Payload<D>)> {
        let (operation, payload) = self.active.take()?;
        if self.has_waker {
            request::unregister_waker(&operation.request);
        }
        Some((operation, payload))
    }

    /// Waits for the operation, and leaves the request empty.
    #[inline(always)]
    fn finish(&mut self) -> Result<(D, Status)> {
        let (operation, payload) =
            self.take().ok_or_else(|| error!(Arg, "the request has given its result to `.await` already"))?;
        let status = operation.finish(false);
        match payload {
            // SAFETY: `finish` has waited for the operation, so the runtime no longer uses the data.
            Payload::Data(data) => Ok((unsafe { data.into_inner() }, status?)),
            Payload::Deferred(conclude) => ManuallyDrop::into_inner(conclude)(status),
        }
    }

    /// Gives what [`wait_with_status`](Self::wait_with_status) does if the operation is done, or else has the task woken
    /// when it is.
    pub(crate) fn poll_with_status(&mut self, context: &Context<'_>) -> Poll<Result<(D, Status)>> {
        let _span = Span::enter("await");
        if let Some((Operation { request, .. }, _)) = &self.active
            && !request::is_done(request)
        {
            self.has_waker = true;
            // SAFETY: the request is given up only through `take`, which now unregisters the waker.
            if unsafe { request::register_waker(request, future::callback(context.waker())) }? {
                return Poll::Pending;
            }
        }
        Poll::Ready(self.finish())
    }

    /// Waits for the operation, and gives the data back.
    #[inline(always)]
    pub fn wait(self) -> Result<D> {
        self.wait_with_status().map(|(data, _)| data)
    }

    /// As [`wait`](Self::wait), with what is known of the message that was received.
    #[inline(always)]
    pub fn wait_with_status(mut self) -> Result<(D, Status)> {
        let _span = Span::enter("wait");
        self.finish()
    }

    fn operation(&self) -> Option<&Operation> {
        self.active.as_ref().map(|(operation, _)| operation)
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&mut self) -> bool {
        let _span = Span::enter("test");
        self.operation().is_none_or(Operation::test)
    }

    /// Asks that a send or receive does not happen. [`Status::is_cancelled`] tells whether that was in time.
    pub fn cancel(&mut self) -> Result<()> {
        self.operation().map_or(Ok(()), Operation::cancel)
    }

    /// Waits until one of the requests is done, and returns its index. That is `None` if there are none.
    pub fn wait_any(requests: &mut [Self]) -> Option<usize> {
        let _span = Span::enter("wait_any");
        let awaited = requests.iter().position(|request| request.active.is_none());
        awaited.or_else(|| Operation::wait_any(requests.iter().flat_map(Request::operation)))
    }

    /// Cancels a receive, and has the runtime free the data once the operation is done.
    fn abandon(&mut self) {
        // After the end of MPI, the operation and its data are leaked.
        let active = ManuallyDrop::new(self.take());
        if !process::is_usable() {
            return;
        }
        let Some((operation, payload)) = ManuallyDrop::into_inner(active) else { return };
        let Operation { request, staging, expected } = operation;
        let cancelled = if expected.is_some() { request::cancel(&request) } else { Ok(()) };
        let staging = ManuallyDrop::new(staging);
        let rest = async move {
            let outcome = request.outcome().await;
            drop(ManuallyDrop::into_inner(staging));
            match payload {
                // SAFETY: the request has been awaited, so the runtime no longer uses the data.
                Payload::Data(data) => drop(unsafe { data.into_inner() }),
                Payload::Deferred(conclude) => drop(ManuallyDrop::into_inner(conclude)),
            }
            // Nobody wants a dropped receive's message, so it does not matter whether that has fitted.
            if expected.is_some() { rmpi_rt::base::status::Status::EMPTY.into() } else { outcome }
        };
        drop(cancelled.and(request::Request::spawn(rest)).unwrap_or_else(|error| process::fail(error)));
    }
}

impl<D: Send + 'static> Drop for Request<D> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.active.is_some() {
            self.abandon();
        }
    }
}

impl<D: Send + 'static> fmt::Debug for Request<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

/// # Non-blocking calls that own their data
impl Comm {
    /// Starts to [`send`](Self::send) `data`.
    #[inline]
    pub fn isend<D: Data + Send + 'static>(
        &self,
        data: D,
        dest: impl Destination,
        tag: u32,
    ) -> Result<Request<D>> {
        let _span = Span::enter("isend");
        // SAFETY: the `Request` owns `data` at a fixed address, and frees it only after the send has finished.
        Request::new(data, |data| unsafe { Operation::send(self, (&*data, dest, tag), Mode::Standard) })
    }

    /// Starts to [`recv_into`](Self::recv_into) `data`.
    #[inline]
    pub fn irecv<D: DataMut + Send + 'static>(
        &self,
        data: D,
        source: impl Source,
        tag: impl Tag,
    ) -> Result<Request<D>> {
        let _span = Span::enter("irecv");
        // SAFETY: the `Request` owns `data` at a fixed address, and lets nobody reach it until the receive has
        // finished.
        Request::new(data, |data| unsafe { Operation::receive(self, (data, source, tag)) })
    }

    /// Starts a [`barrier`](Self::barrier).
    pub fn ibarrier(&self) -> Result<Request<()>> {
        let _span = Span::enter("ibarrier");
        Request::new((), |()| collective::barrier(Nonblocking(self)))
    }

    /// Starts to [`broadcast`](Self::broadcast) `data`.
    pub fn ibroadcast<D: DataMut + Send + 'static>(&self, data: D, root: usize) -> Result<Request<D>> {
        let _span = Span::enter("ibroadcast");
        // SAFETY: the `Request` owns `data` at a fixed address, and lets nobody reach it until the broadcast has
        // finished.
        Request::new(data, |data| unsafe { collective::broadcast(Nonblocking(self), data, root) })
    }

    /// Starts to [`all_reduce_in_place`](Self::all_reduce_in_place) `data`.
    pub fn iall_reduce<T: Datatype>(
        &self,
        data: Vec<T>,
        op: impl Op<T> + 'static,
    ) -> Result<Request<Vec<T>>> {
        let _span = Span::enter("iall_reduce");
        // SAFETY: the `Request` owns the vector until the reduction has finished, and a `'static` operator borrows
        // nothing.
        Request::new(data, |data| unsafe { collective::all_reduce(Nonblocking(self), None, data, op) })
    }
}
