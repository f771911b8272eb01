//! Blocking sends, receives and probes.

use rmpi_dispatch::functions::p2p::{self, Mode};
use rmpi_dispatch::functions::tools::Span;
use rmpi_rt::base::buffer::Buffer;

use crate::envelope::{Expected, ToTag};
use crate::staging::{self, Staging};
use crate::{Comm, Data, DataMut, Datatype, Destination, Result, Source, Status, Tag};

/// # Messages
///
/// Messages from one rank that fit a receive arrive in the order in which they were sent. A receive that fails
/// for the message's type or length still takes the message, and may have changed its data.
impl Comm {
    /// Sends a value, a slice or a view. It may wait until the receiver takes the message.
    ///
    /// ```
    /// # let world = rmpi::init()?.world();
    /// match world.rank() {
    ///     0 if world.size() > 1 => world.send(&[1.5, 2.5], 1, 0)?,
    ///     1 => assert_eq!(world.recv_vec::<f64>(0, 0)?, [1.5, 2.5]),
    ///     _ => {}
    /// }
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[inline]
    pub fn send<D: Data + ?Sized>(&self, data: &D, dest: impl Destination, tag: u32) -> Result<()> {
        let _span = Span::enter("send");
        let (dest, tag) = (dest.to_rank()?, tag.to_tag()?);
        // SAFETY: `data` is borrowed, and so readable, until this blocking send returns.
        Ok(unsafe { p2p::send(self.shared(), data.buffer()?, dest, tag, Mode::Standard) }?)
    }

    /// As [`send`](Self::send), but it always waits until a receive has matched the message.
    pub fn send_synchronous<D: Data + ?Sized>(
        &self,
        data: &D,
        dest: impl Destination,
        tag: u32,
    ) -> Result<()> {
        let _span = Span::enter("send_synchronous");
        let (dest, tag) = (dest.to_rank()?, tag.to_tag()?);
        // SAFETY: `data` is borrowed, and so readable, until a receive has matched and this blocking send returns.
        Ok(unsafe { p2p::send(self.shared(), data.buffer()?, dest, tag, Mode::Synchronous) }?)
    }

    /// Receives a message of one value. [`matched_probe`](Self::matched_probe) also tells who sent it.
    #[inline]
    pub fn recv<T: Datatype>(&self, source: impl Source, tag: impl Tag) -> Result<T> {
        let _span = Span::enter("recv");
        let (source, tag) = (source.to_rank()?, tag.to_tag()?);
        staging::value(
            #[inline(always)]
            |buffer| {
                // SAFETY: `staging::value` keeps the buffer writable until this closure returns, and the receive blocks
                // until it is over.
                let outcome = unsafe { p2p::recv(self.shared(), buffer, source, tag) }?;
                Expected::of::<T>().check(outcome)?.require_one::<T>()
            },
        )
    }

    /// Receives a message of any length.
    #[inline]
    pub fn recv_vec<T: Datatype>(&self, source: impl Source, tag: impl Tag) -> Result<Vec<T>> {
        let _span = Span::enter("recv_vec");
        self.take(source.to_rank()?, tag.to_tag()?)?.recv_vec()
    }

    /// Receives a message into the start of `data`, which must have room for it.
    #[inline]
    pub fn recv_into<D: DataMut + ?Sized>(
        &self,
        data: &mut D,
        source: impl Source,
        tag: impl Tag,
    ) -> Result<Status> {
        let _span = Span::enter("recv_into");
        let (source, tag) = (source.to_rank()?, tag.to_tag()?);
        receive_into(
            data,
            #[inline(always)]
            // SAFETY: `receive_into` keeps the buffer writable until this closure returns, and the receive blocks until
            // it is over.
            |buffer| unsafe { p2p::recv(self.shared(), buffer, source, tag) },
        )
    }

    /// Sends and receives at once, so that ranks in a ring do not wait for one another.
    #[inline]
    pub fn send_recv<S: Data + ?Sized, R: DataMut + ?Sized>(
        &self,
        send: &S,
        dest: impl Destination,
        recv: &mut R,
        source: impl Source,
        tag: u32,
    ) -> Result<Status> {
        let _span = Span::enter("send_recv");
        self.exchange((send.buffer()?, dest), recv, source, tag)
    }

    /// Sends `data`, and replaces it with what is received.
    pub fn send_recv_in_place<D: DataMut + ?Sized>(
        &self,
        data: &mut D,
        dest: impl Destination,
        source: impl Source,
        tag: u32,
    ) -> Result<Status> {
        let _span = Span::enter("send_recv_in_place");
        // SAFETY: the buffer describes `data`, which is borrowed, and so readable, while it is copied.
        let copy = unsafe { data.buffer()?.to_vec() }.map_err(rmpi_rt::Error::from)?;
        let send = Buffer::bytes(copy.as_ptr(), copy.len()).with_signature(D::Item::SHAPE.label);
        self.exchange((send, dest), data, source, tag)
    }

    #[inline(always)]
    fn exchange<R: DataMut + ?Sized>(
        &self,
        (send, dest): (Buffer, impl Destination),
        recv: &mut R,
        source: impl Source,
        tag: u32,
    ) -> Result<Status> {
        let (dest, source, tag) = (dest.to_rank()?, source.to_rank()?, tag.to_tag()?);
        // SAFETY: `send_recv` and `send_recv_in_place` keep the memory of `send` alive, and `receive_into` keeps
        // `buffer` writable, until this blocking exchange returns.
        receive_into(recv, |buffer| unsafe { p2p::send_recv(self.shared(), send, dest, buffer, source, tag) })
    }

    /// Waits for a message, and leaves it to be received, perhaps by another thread.
    pub fn probe(&self, source: impl Source, tag: impl Tag) -> Result<Status> {
        let _span = Span::enter("probe");
        Ok(Status(p2p::probe(self.shared(), source.to_rank()?, tag.to_tag()?)?))
    }

    /// As [`probe`](Self::probe), but it does not wait.
    pub fn try_probe(&self, source: impl Source, tag: impl Tag) -> Result<Option<Status>> {
        let _span = Span::enter("try_probe");
        Ok(p2p::try_probe(self.shared(), source.to_rank()?, tag.to_tag()?)?.map(Status))
    }
}

/// Calls `receive` with a buffer for `data`, and checks the type and the values of what it has received.
#[inline(always)]
pub(crate) fn receive_into<D: DataMut + ?Sized>(
    data: &mut D,
    receive: impl FnOnce(Buffer) -> rmpi_rt::Result<rmpi_rt::base::status::Outcome>,
) -> Result<Status> {
    let mut staging = Staging::default();
    // SAFETY: `data` is mutably borrowed for this whole function, which ends with the commit.
    let buffer = unsafe { staging.stage::<D::Item>(data.buffer_mut()?) }?;
    let status = Expected::of::<D::Item>().check(receive(buffer)?)?;
    staging.commit(status.0.bytes).map(|()| status)
}
