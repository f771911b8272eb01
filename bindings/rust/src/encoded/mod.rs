//! Serde values as messages.

mod collective;
mod format;
mod inter;
mod reader;
mod writer;

use std::any::type_name;
use std::slice;

use rmpi_datatype::Primitive;
use rmpi_dispatch::functions::p2p::Mode;
use rmpi_dispatch::functions::tools::Span;
use rmpi_rt::{Class, Rank};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::format::Failure;
use crate::datatype::Shape;
use crate::error::{ensure, error};
use crate::operation::Operation;
use crate::{Comm, Datatype, Destination, Message, Request, Result, Source, Tag};

const NAME: &str = "a serde value";
crate::__type_name!(NAME);

/// A byte of an encoded value. It has a label of its own.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Encoded(u8);

// SAFETY: `Encoded` is `repr(transparent)` over a `u8`, so it has the shape's one byte, and every byte is a value.
unsafe impl Datatype for Encoded {
    const SHAPE: &'static Shape = &Shape::scalar(NAME, Primitive::Byte);
}

fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<Encoded>> {
    let bytes = writer::to_bytes(value).map_err(|cause| {
        let class = if matches!(cause, Failure::NoMemory(_)) { Class::NoMem } else { Class::Conversion };
        rmpi_rt::Error::new(class, format_args!("cannot serialize {}: {cause}", type_name::<T>()))
    })?;
    Ok(bytes.into_iter().map(Encoded).collect())
}

fn decode<T: DeserializeOwned>(encoded: &[Encoded], sender: usize) -> Result<T> {
    // SAFETY: `Encoded` is `repr(transparent)` over a `u8`, so the slice is as many initialised bytes, borrowed as
    // long.
    let bytes = unsafe { slice::from_raw_parts(encoded.as_ptr().cast::<u8>(), encoded.len()) };
    reader::from_bytes(bytes).map_err(|cause| {
        error!(Conversion, "the value from rank {sender} is not a {}: {cause}", type_name::<T>())
    })
}

/// # Serde values
///
/// Anything that serde can serialize is a message, at the cost of encoding it. A value may nest 256 deep.
impl Comm {
    /// Sends a value to be received by [`recv_serde`](Self::recv_serde).
    ///
    /// ```
    /// use std::collections::HashMap;
    ///
    /// # let world = rmpi::init()?.world();
    /// world.send_serde(&HashMap::from([("steps", 100)]), 0, 0)?;
    /// let settings: HashMap<String, u32> = world.recv_serde(rmpi::ANY, 0)?;
    /// assert_eq!(settings["steps"], 100);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn send_serde<T: Serialize + ?Sized>(
        &self,
        value: &T,
        dest: impl Destination,
        tag: u32,
    ) -> Result<()> {
        let _span = Span::enter("send_serde");
        self.send(&encode(value)?, dest, tag)
    }

    /// Receives a value from [`send_serde`](Self::send_serde).
    pub fn recv_serde<T: DeserializeOwned>(&self, source: impl Source, tag: impl Tag) -> Result<T> {
        let _span = Span::enter("recv_serde");
        self.matched_probe(source, tag)?.recv_serde()
    }

    /// Starts to [`send_serde`](Self::send_serde) a value. It is serialized before this returns, so it is not borrowed.
    pub fn isend_serde<T: Serialize + ?Sized>(
        &self,
        value: &T,
        dest: impl Destination,
        tag: u32,
    ) -> Result<Request<()>> {
        let _span = Span::enter("isend_serde");
        let encoded = encode(value)?;
        // SAFETY: the closure below owns the vector, and the `Request` keeps that until the send has finished.
        let operation = unsafe { Operation::send(self, (&encoded, dest, tag), Mode::Standard) }?;
        Ok(Request::deferred(operation, move |status| {
            drop(encoded);
            Ok(((), status?))
        }))
    }

    /// Starts to [`recv_serde`](Self::recv_serde). It matches in order, as [`irecv_vec`](Self::irecv_vec) does.
    ///
    /// The value is deserialized by the `wait` or the `.await` that returns it. A receive that is cancelled in time has no
    /// value, and gives an error of the kind [`Cancelled`](crate::ErrorKind::Cancelled).
    ///
    /// ```
    /// # let world = rmpi::init()?.world();
    /// let receiving = world.irecv_serde::<Vec<String>>(rmpi::ANY, 0)?;
    /// let sending = world.isend_serde(&["mesh", "field"], world.rank(), 0)?;
    /// assert_eq!(receiving.wait()?, ["mesh", "field"]);
    /// sending.wait()?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn irecv_serde<T: DeserializeOwned + Send + 'static>(
        &self,
        source: impl Source,
        tag: impl Tag,
    ) -> Result<Request<T>> {
        let _span = Span::enter("irecv_serde");
        let source = source.to_rank()?;
        ensure!(source != Rank::NULL, Rank, "the source of a serde value is None, from which no value comes");
        self.irecv_converted(source, tag, |encoded, status| {
            let sender = status.source().ok_or_else(|| error!(Pending, "the receive was cancelled"))?;
            decode(&encoded, sender)
        })
    }
}

impl Message {
    /// Receives it as a value from [`Comm::send_serde`].
    pub fn recv_serde<T: DeserializeOwned>(self) -> Result<T> {
        let _span = Span::enter("recv_serde");
        let sender = self.source();
        decode(&self.recv_vec()?, sender)
    }
}
