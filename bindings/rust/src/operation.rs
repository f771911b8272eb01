//! An operation under way, as a request, a future or a scope holds it.
//!
//! Its functions are inlined, so that it stays in registers, for the reason that the runtime's `Buffer` gives.

use rmpi_dispatch::functions::p2p::{self, Mode};
use rmpi_dispatch::functions::request;
use rmpi_rt::base::status::Outcome;

use crate::envelope::{Expected, ToTag};
use crate::staging::Staging;
use crate::{Comm, Data, DataMut, Datatype, Destination, Result, Source, Status, Tag};

/// An operation under way. Its data must outlive it, so it must be finished or leaked, and never dropped.
pub(crate) struct Operation {
    pub request: request::Request,
    pub staging: Staging,
    /// Present in a receive.
    pub expected: Option<&'static Expected>,
}

impl Operation {
    #[inline(always)]
    pub fn new(request: request::Request, staging: Staging) -> Operation {
        Operation { request, staging, expected: None }
    }

    /// # Safety
    /// The data must stay borrowed until the operation is finished.
    #[inline(always)]
    pub unsafe fn send<D: Data + ?Sized>(
        comm: &Comm,
        (data, dest, tag): (&D, impl Destination, u32),
        mode: Mode,
    ) -> Result<Operation> {
        let (dest, tag) = (dest.to_rank()?, tag.to_tag()?);
        // SAFETY: this function's contract keeps `data` borrowed until the returned operation has finished.
        Ok(Operation::new(
            unsafe { p2p::isend(comm.shared(), data.buffer()?, dest, tag, mode) }?,
            Staging::default(),
        ))
    }

    /// # Safety
    /// The data must stay borrowed until the operation is finished.
    #[inline(always)]
    pub unsafe fn receive<D: DataMut + ?Sized>(
        comm: &Comm,
        (data, source, tag): (&mut D, impl Source, impl Tag),
    ) -> Result<Operation> {
        let (source, tag) = (source.to_rank()?, tag.to_tag()?);
        let mut staging = Staging::default();
        // SAFETY: this function's contract keeps `data` mutably borrowed until the returned operation, which owns any
        // staging buffer, has finished and committed it.
        let request =
            unsafe { p2p::irecv(comm.shared(), staging.stage::<D::Item>(data.buffer_mut()?)?, source, tag) }?;
        Ok(Operation::receiving::<D::Item>(request, staging))
    }

    /// A receive of `T`s that has been started.
    #[inline(always)]
    pub fn receiving<T: Datatype>(request: request::Request, staging: Staging) -> Operation {
        Operation { request, staging, expected: Some(Expected::of::<T>()) }
    }

    #[inline]
    pub fn test(&self) -> bool {
        request::test(&self.request)
    }

    pub fn cancel(&self) -> Result<()> {
        Ok(request::cancel(&self.request)?)
    }

    /// Cancels it if it is a receive, and says whether it is done. It makes no progress, and touches no data.
    pub fn stop(&self) -> bool {
        (self.expected.is_none() || self.cancel().is_ok()) && request::is_done(&self.request)
    }

    /// Waits for it, and commits what it has received. `follows` is set if the caller has just waited for another.
    #[inline(always)]
    pub fn finish(self, follows: bool) -> Result<Status> {
        let Outcome { status, error } = request::wait(self.request, follows);
        let bytes = match (self.expected, error) {
            (Some(expected), error) if !status.cancelled => {
                expected.check(Outcome { status, error })?;
                status.bytes
            }
            (_, Some(error)) => return Err(error.into()),
            (_, None) => usize::MAX,
        };
        self.staging.commit(bytes).map(|()| Status(status))
    }

    /// Waits until one of the operations is done.
    pub fn wait_any<'a>(operations: impl Iterator<Item = &'a Operation>) -> Option<usize> {
        request::wait_any(&Vec::from_iter(operations.map(|operation| &operation.request)))
    }
}
