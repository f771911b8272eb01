//! Requests that are made once and started many times.

use std::mem::ManuallyDrop;
use std::{fmt, ptr};

use rmpi_dispatch::functions::p2p::Mode;
use rmpi_dispatch::functions::request::{self, Request};
use rmpi_dispatch::functions::tools::Span;
use rmpi_dispatch::functions::{persistent, process};
use rmpi_rt::base::status;

use crate::datatype::buffer;
use crate::envelope::{Expected, ToTag};
use crate::error::ensure;
use crate::staging::Staging;
use crate::{Comm, Datatype, Destination, Result, Source, Status, Tag};

/// The values of a vector. Unlike a pointer made from a slice, this stays good when the vector is borrowed again.
pub(crate) fn raw_slice<T>(values: &mut Vec<T>) -> *mut [T] {
    ptr::slice_from_raw_parts_mut(values.as_mut_ptr(), values.len())
}

/// What sort of operation a request repeats, as far as that changes how it ends.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    Receive(&'static Expected),
    PartitionedSend,
    PartitionedReceive,
    Other,
}

/// A send, a receive or a collective that is set up once, and then started and waited for any number of times.
///
/// The methods of [`Comm`] whose names end in `_init` make one. It owns its data: a vector, or for a collective from one
/// slice to another a pair of them. It is *active* from a start until the next wait. Only while it is not do `data` and
/// `data_mut` lend the values.
///
/// ```
/// use rmpi::Persistent;
///
/// # let world = rmpi::init()?.world();
/// let (previous, next) = world.grid([0], [true])?.shift(0, 1)?;
/// let mut requests = [world.recv_init(vec![0; 2], previous, 0)?, world.send_init(vec![0; 2], next, 0)?];
/// for step in 0..10 {
///     requests[1].data_mut()?.fill(step);
///     Persistent::start_all(&mut requests)?;
///     assert!(requests[0].data().is_err());
///     Persistent::wait_all(&mut requests)?;
///     assert_eq!(requests[0].data()?, [step; 2]);
/// }
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// Dropping or forgetting an active one does what it does to a [`Request`](crate::Request).
///
/// No borrow of the data lasts over a start,
///
/// ```compile_fail,E0502
/// # let world = rmpi::init()?.world();
/// let mut request = world.recv_init(vec![0; 2], 0, 0)?;
/// let values = request.data()?;
/// request.start()?;
/// println!("{values:?}");
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// ```compile_fail,E0499
/// # let world = rmpi::init()?.world();
/// let mut request = world.all_gather_init(vec![1], vec![0; world.size()])?;
/// let (send, _) = request.data_mut()?;
/// request.start()?;
/// send[0] = 2;
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// the vector cannot be resized,
///
/// ```compile_fail,E0599
/// # let world = rmpi::init()?.world();
/// world.send_init(vec![0; 2], 0, 0)?.data_mut()?.push(0);
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// and an operator cannot borrow.
///
/// ```compile_fail,E0373
/// # let world = rmpi::init()?.world();
/// let modulus = 7;
/// let request = world.all_reduce_in_place_init(vec![1], |a: i32, b: i32| (a + b) % modulus)?;
/// # Ok::<(), rmpi::Error>(())
/// ```
#[must_use = "a persistent request does nothing until it is started"]
pub struct Persistent<D: Send + 'static> {
    comm: Comm,
    /// Until the request has been freed, it has pointers into the other two.
    parts: ManuallyDrop<(Request, Staging, D)>,
    role: Role,
    is_active: bool,
}

impl<D: Send + 'static> Persistent<D> {
    /// # Safety
    /// The request must be persistent and inactive. It and the staging buffer may use no memory of the user's but the
    /// values of the vectors in `data`, through [`raw_slice`].
    pub(crate) unsafe fn new(
        comm: &Comm,
        (request, staging): (Request, Staging),
        data: D,
        role: Role,
    ) -> Self {
        let parts = ManuallyDrop::new((request, staging, data));
        Persistent { comm: comm.clone(), parts, role, is_active: false }
    }

    pub(crate) fn request(&self) -> &Request {
        &self.parts.0
    }

    /// Whether it has been started, and not waited for since.
    pub fn is_active(&self) -> bool {
        self.is_active
    }

    #[inline]
    pub(crate) fn require_inactive(&self) -> Result<()> {
        ensure!(
            !self.is_active,
            Other,
            "the request is active, and its data is in flight. Wait for it first"
        );
        Ok(())
    }

    /// Starts the operation. It is an error if it is active.
    #[inline]
    pub fn start(&mut self) -> Result<()> {
        let _span = Span::enter("start");
        self.require_inactive()?;
        // SAFETY: the request is inactive, and the staged memory is its own, of which `&mut self` rules out any borrow.
        unsafe { self.parts.1.reload() }?;
        persistent::start(self.comm.shared(), self.request())?;
        self.is_active = true;
        Ok(())
    }

    /// Lets a partitioned send end. With `&mut self`, no partition is left that could still be marked ready.
    #[inline]
    fn withhold_rest(&mut self) {
        if matches!(self.role, Role::PartitionedSend) {
            persistent::withhold(self.request(), 0, usize::MAX);
        }
    }

    /// Waits for the operation, if it is active. Afterwards it is inactive, even if it has failed.
    #[inline]
    pub fn wait(&mut self) -> Result<Status> {
        let _span = Span::enter("wait");
        if !self.is_active {
            return Ok(Status(status::Status::EMPTY));
        }
        self.withhold_rest();
        // SAFETY: `new`'s caller has passed a persistent request, which `&mut self` keeps from other threads.
        let outcome = unsafe { persistent::wait(self.request()) };
        self.is_active = false;
        let (status, bytes) = match self.role {
            Role::Receive(_) if outcome.status.cancelled => (Status(outcome.into_result()?), 0),
            Role::Receive(expected) => expected.check(outcome).map(|status| (status, status.0.bytes))?,
            _ => (Status(outcome.into_result()?), usize::MAX),
        };
        // SAFETY: the transfer is over, and the staged memory is the request's own, which nobody has borrowed.
        unsafe { self.parts.1.commit_and_keep(bytes) }.map(|()| status)
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once. It stays active until that is called.
    #[inline]
    pub fn test(&mut self) -> bool {
        let _span = Span::enter("test");
        !self.is_active || {
            self.withhold_rest();
            request::test(self.request())
        }
    }

    /// Asks that the active send or receive does not happen. [`Status::is_cancelled`] tells whether that was in time.
    pub fn cancel(&mut self) -> Result<()> {
        let _span = Span::enter("cancel");
        if self.is_active { Ok(request::cancel(self.request())?) } else { Ok(()) }
    }

    /// Starts the requests in order. If one is active, that is an error and none is started.
    pub fn start_all(requests: &mut [Self]) -> Result<()> {
        let _span = Span::enter("start_all");
        requests.iter().try_for_each(Self::require_inactive)?;
        requests.iter_mut().try_for_each(Self::start)
    }

    /// Waits for all the requests, and returns the first error.
    pub fn wait_all(requests: &mut [Self]) -> Result<()> {
        let _span = Span::enter("wait_all");
        requests.iter_mut().map(|request| request.wait().map(drop)).fold(Ok(()), Result::and)
    }

    /// Waits until [`wait`](Self::wait) would return at once for one of the active requests, and returns its index. That
    /// is `None` if none is active.
    pub fn wait_any(requests: &mut [Self]) -> Option<usize> {
        let _span = Span::enter("wait_any");
        requests.iter().any(Self::is_active).then_some(())?;
        request::wait_any(&Vec::from_iter(requests.iter().map(Self::request)))
    }

    /// [Waits](Self::wait), frees the request, and gives the data back.
    pub fn into_data(mut self) -> Result<D>
    where
        D: Default,
    {
        self.wait().map(|_| std::mem::take(&mut self.parts.2))
    }
}

impl<T: Datatype> Persistent<Vec<T>> {
    /// Its values. It is an error if the request is active.
    #[inline]
    pub fn data(&self) -> Result<&[T]> {
        self.require_inactive().map(|()| &self.parts.2[..])
    }

    /// The same, to be changed.
    #[inline]
    pub fn data_mut(&mut self) -> Result<&mut [T]> {
        self.require_inactive().map(|()| &mut self.parts.2[..])
    }
}

impl<T: Datatype> Persistent<(Vec<T>, Vec<T>)> {
    /// The values that it sends, and those that it receives into. It is an error if the request is active.
    #[inline]
    pub fn data(&self) -> Result<(&[T], &[T])> {
        let (send, recv) = &self.parts.2;
        self.require_inactive().map(|()| (&send[..], &recv[..]))
    }

    /// The same, to be changed.
    #[inline]
    pub fn data_mut(&mut self) -> Result<(&mut [T], &mut [T])> {
        self.require_inactive()?;
        let (send, recv) = &mut self.parts.2;
        Ok((send, recv))
    }
}

impl<D: Send + 'static> Drop for Persistent<D> {
    fn drop(&mut self) {
        let is_usable = process::is_usable();
        if self.is_active {
            self.withhold_rest();
        }
        // SAFETY: this is the destructor, so nothing uses the field after it has been taken.
        let (request, staging, data) = unsafe { ManuallyDrop::take(&mut self.parts) };
        match (self.is_active, is_usable) {
            (false, true) => drop(request),
            (false, false) => std::mem::forget(request),
            (true, false) => std::mem::forget((request, staging, data)),
            (true, true) => {
                let (role, memory) = (self.role, ManuallyDrop::new((staging, data)));
                let cancelled = if let Role::Receive(_) = role { request::cancel(&request) } else { Ok(()) };
                let rest = async move {
                    let outcome = request.outcome().await;
                    drop(ManuallyDrop::into_inner(memory));
                    // Nobody wants a dropped receive's message, and the receiver of a partitioned send hears of its failure.
                    if let Role::Other = role { outcome } else { status::Status::EMPTY.into() }
                };
                drop(cancelled.and(Request::spawn(rest)).unwrap_or_else(|error| process::fail(error)));
            }
        }
    }
}

impl<D: Send + 'static> fmt::Debug for Persistent<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Persistent").field("is_active", &self.is_active).finish_non_exhaustive()
    }
}

/// # Persistent sends and receives
impl Comm {
    /// A [`send`](Self::send) as a [`Persistent`] request. Any receive can take its messages.
    pub fn send_init<T: Datatype>(
        &self,
        data: Vec<T>,
        dest: impl Destination,
        tag: u32,
    ) -> Result<Persistent<Vec<T>>> {
        let _span = Span::enter("send_init");
        self.send_init_in(Mode::Standard, (data, dest, tag))
    }

    /// A [`send_synchronous`](Self::send_synchronous) as a [`Persistent`] request.
    pub fn send_synchronous_init<T: Datatype>(
        &self,
        data: Vec<T>,
        dest: impl Destination,
        tag: u32,
    ) -> Result<Persistent<Vec<T>>> {
        let _span = Span::enter("send_synchronous_init");
        self.send_init_in(Mode::Synchronous, (data, dest, tag))
    }

    fn send_init_in<T: Datatype>(
        &self,
        mode: Mode,
        (mut data, dest, tag): (Vec<T>, impl Destination, u32),
    ) -> Result<Persistent<Vec<T>>> {
        let slice = raw_slice(&mut data);
        let message = (buffer(slice.cast::<T>(), slice.len())?, dest.to_rank()?, tag.to_tag()?);
        // SAFETY: the `Persistent` owns the vector, and lends it only while the request is inactive.
        unsafe {
            let request = persistent::send_init(self.shared(), message, mode)?;
            Ok(Persistent::new(self, (request, Staging::default()), data, Role::Other))
        }
    }

    /// A [`recv_into`](Self::recv_into) as a [`Persistent`] request. It can take the messages of any send.
    pub fn recv_init<T: Datatype>(
        &self,
        mut data: Vec<T>,
        source: impl Source,
        tag: impl Tag,
    ) -> Result<Persistent<Vec<T>>> {
        let _span = Span::enter("recv_init");
        let (slice, mut staging) = (raw_slice(&mut data), Staging::default());
        // SAFETY: the `Persistent` owns the vector and any staging buffer, and lends the vector only while the request is
        // inactive.
        unsafe {
            let message =
                (buffer(staging.stage_slice(slice)?, slice.len())?, source.to_rank()?, tag.to_tag()?);
            let request = persistent::recv_init(self.shared(), message)?;
            Ok(Persistent::new(self, (request, staging), data, Role::Receive(Expected::of::<T>())))
        }
    }
}
