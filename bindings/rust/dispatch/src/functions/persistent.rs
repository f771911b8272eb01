//! Persistent and partitioned requests.

use rmpi_rt::base::buffer::Buffer;
use rmpi_rt::base::status::Outcome;
use rmpi_rt::pt2pt::{p2p, partitioned};
use rmpi_rt::runtime::request::Request as Inner;
use rmpi_rt::runtime::request::many::WaitMode;
use rmpi_rt::{Rank, Result, Tag};

use super::comm::Comm;
use super::p2p::Mode;
use super::request::Request;
use crate::Shared;
use crate::entry::enter;
use crate::table::functions;

functions!(
    /// `MPI_Send_init` and `MPI_Ssend_init`.
    ///
    /// # Safety
    /// The buffer must be readable and unchanged whenever the request is active.
    pub unsafe fn send_init(
        comm: &Shared<Comm>,
        message: (Buffer, Rank, Tag),
        mode: Mode,
    ) -> Result<Request> {
        // SAFETY: `send_init`'s caller lends the buffer whenever the request is active.
        unsafe { p2p::send_init(comm.enter()?.p2p(), message, mode) }.map(Request::new)
    }

    /// `MPI_Recv_init`, but each start is an [`irecv`](super::p2p::irecv), which never stays pending after a failure.
    ///
    /// # Safety
    /// The buffer must be writable, and be left alone, whenever the request is active.
    pub unsafe fn recv_init(comm: &Shared<Comm>, message: (Buffer, Rank, Tag)) -> Result<Request> {
        let (channel, (buffer, source, tag)) = (comm.enter()?.p2p().clone(), message);
        channel.check_source(source, tag)?;
        // SAFETY: each receive lasts while the request is active, when `recv_init`'s caller lends the buffer.
        Inner::persistent(channel.context(), move || unsafe { channel.irecv(buffer.clone(), source, tag) })
            .map(Request::new)
    }

    /// `MPI_Start`. If it fails, no transfer has started.
    #[inline]
    pub fn start(comm: &Shared<Comm>, request: &Request) -> Result<()> {
        comm.enter().and_then(|_| request.get().start())
    }

    /// `MPI_Wait`, after which the request is inactive.
    ///
    /// # Safety
    /// The request must be persistent, and no other thread may be using it.
    #[inline]
    pub unsafe fn wait(request: &Request) -> Outcome {
        request.live().block();
        // SAFETY: `wait`'s caller passes a persistent request, so `settle` gives the copy back, to be forgotten.
        let (outcome, copy) = unsafe { std::ptr::read(request.get()) }.settle();
        std::mem::forget(copy);
        outcome
    }

    /// `MPI_Psend_init`.
    ///
    /// # Safety
    /// A partition must be readable and unchanged from when it is marked ready until the request is done.
    pub unsafe fn psend_init(
        comm: &Shared<Comm>,
        message: (Buffer, Rank, Tag),
        partitions: usize,
    ) -> Result<Request> {
        // SAFETY: `psend_init`'s caller lends each partition from its mark to the request's completion.
        unsafe { partitioned::send_init(comm.enter()?.p2p(), message, partitions) }.map(Request::new)
    }

    /// `MPI_Precv_init`.
    ///
    /// # Safety
    /// Whenever the request is active the buffer must be writable, and be left alone but for the partitions that have
    /// arrived.
    pub unsafe fn precv_init(
        comm: &Shared<Comm>,
        message: (Buffer, Rank, Tag),
        partitions: usize,
    ) -> Result<Request> {
        // SAFETY: `precv_init`'s caller lends each partition from a start until it has arrived.
        unsafe { partitioned::recv_init(comm.enter()?.p2p(), message, partitions) }.map(Request::new)
    }

    /// `MPI_Pready`.
    #[inline]
    pub fn ready(request: &Request, partition: i32) -> Result<()> {
        enter().and_then(|()| partitioned::ready(Some(request.get()), std::iter::once(partition)))
    }

    /// Gives up on the partitions from `first` to before `end` that are not ready, which fails the send and its receive.
    pub fn withhold(request: &Request, first: usize, end: usize) {
        if enter().is_ok() {
            partitioned::withhold(request.get(), first..end);
        }
    }

    /// `MPI_Parrived`. If it is to `wait`, it never returns `false`.
    #[inline]
    pub fn arrived(request: &Request, partition: i32, wait: bool) -> Result<bool> {
        enter()?;
        partitioned::arrival(request.get(), partition, if wait { WaitMode::Wait } else { WaitMode::Test })
    }
);
