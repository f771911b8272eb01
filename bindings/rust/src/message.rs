//! Matched probes.

use std::fmt;

use rmpi_dispatch::functions::p2p;
use rmpi_dispatch::functions::tools::Span;
use rmpi_rt::Rank;
use rmpi_rt::base::buffer::Buffer;
use rmpi_rt::base::status::Outcome;

use crate::envelope::Expected;
use crate::error::ensure;
use crate::p2p::receive_into;
use crate::staging::{self, UninitVec};
use crate::{Comm, DataMut, Datatype, Result, Source, Status, Tag};

/// A message that only its holder can receive, from [`Comm::matched_probe`]. Dropping it discards it.
///
/// ```
/// use rmpi::ANY;
///
/// # let world = rmpi::init()?.world();
/// # world.send(&[1_u32, 2, 3], 0, 7)?;
/// let message = world.matched_probe(ANY, ANY)?;
/// println!("rank {} sent {} numbers", message.source(), message.count::<u32>()?);
/// let numbers: Vec<u32> = message.recv_vec()?;
/// # assert_eq!(numbers, [1, 2, 3]);
/// # Ok::<(), rmpi::Error>(())
/// ```
#[must_use = "a message that is dropped is lost"]
pub struct Message {
    /// `None` once it is received.
    matched: Option<p2p::Message>,
    status: Status,
}

fn non_null_source(source: impl Source) -> Result<Rank> {
    let source = source.to_rank()?;
    ensure!(source != Rank::NULL, Rank, "the source of a matched probe is None, from which no message comes");
    Ok(source)
}

/// # Matched probes
impl Comm {
    /// Waits for a message, and takes it away from every other receive, in any thread.
    #[inline]
    pub fn matched_probe(&self, source: impl Source, tag: impl Tag) -> Result<Message> {
        let _span = Span::enter("matched_probe");
        self.take(non_null_source(source)?, tag.to_tag()?)
    }

    /// As [`matched_probe`](Self::matched_probe), but it does not wait.
    pub fn try_matched_probe(&self, source: impl Source, tag: impl Tag) -> Result<Option<Message>> {
        let _span = Span::enter("try_matched_probe");
        Ok(p2p::try_matched_probe(self.shared(), non_null_source(source)?, tag.to_tag()?)?.map(Message::new))
    }

    pub(crate) fn take(&self, source: Rank, tag: rmpi_rt::Tag) -> Result<Message> {
        Ok(Message::new(p2p::matched_probe(self.shared(), source, tag)?))
    }
}

impl Message {
    fn new((matched, status): (p2p::Message, rmpi_rt::base::status::Status)) -> Message {
        Message { matched: Some(matched), status: Status(status) }
    }

    /// The sender's rank.
    pub fn source(&self) -> usize {
        self.status.0.source.0 as usize
    }

    /// Its tag.
    pub fn tag(&self) -> u32 {
        self.status.0.tag.0 as u32
    }

    /// How many values it has. It is an error if they are not of type `T`.
    pub fn count<T: Datatype>(&self) -> Result<usize> {
        self.status.count::<T>()
    }

    /// Receives it as one value.
    pub fn recv<T: Datatype>(mut self) -> Result<T> {
        let _span = Span::enter("recv");
        staging::value(|buffer| {
            // SAFETY: `staging::value` keeps the buffer writable until this closure returns, and the receive blocks until
            // it is over.
            Expected::of::<T>().check(unsafe { self.receive(buffer) }?)?.require_one::<T>()
        })
    }

    /// Receives all its values.
    pub fn recv_vec<T: Datatype>(mut self) -> Result<Vec<T>> {
        let _span = Span::enter("recv_vec");
        let mut values = UninitVec::new(self.count::<T>()?)?;
        // SAFETY: the buffer is the vector's. It is as long as the message, so a receive that succeeds fills it.
        unsafe {
            self.receive(values.buffer()?)?.into_result()?;
            values.finish()
        }
    }

    /// Receives it into the start of `data`, which must have room for it.
    pub fn recv_into<D: DataMut + ?Sized>(mut self, data: &mut D) -> Result<Status> {
        let _span = Span::enter("recv_into");
        // SAFETY: `receive_into` keeps the buffer writable until this closure returns, and the receive blocks until it
        // is over.
        receive_into(data, |buffer| unsafe { self.receive(buffer) })
    }

    /// # Safety
    /// The buffer must be writable.
    unsafe fn receive(&mut self, buffer: Buffer) -> rmpi_rt::Result<Outcome> {
        let matched = self.matched.take().expect("a message is received once");
        // SAFETY: this method's contract makes the buffer writable, and the receive is done with it when it returns.
        unsafe { p2p::recv_matched(matched, buffer) }
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        if self.matched.is_some() {
            // The sender may be waiting for this receive, whose truncation is intended.
            // SAFETY: the empty buffer has no bytes, so nothing is written.
            let _ = unsafe { self.receive(Buffer::EMPTY) };
        }
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message").field("source", &self.source()).field("tag", &self.tag()).finish()
    }
}
