//! Non-blocking receives whose memory is allocated when a message matches them.

use std::ptr;
use std::sync::{Arc, Mutex, PoisonError};

use rmpi_dispatch::Callback;
use rmpi_dispatch::functions::request;
use rmpi_dispatch::functions::tools::Span;
use rmpi_rt::Rank;
use rmpi_rt::base::buffer::Buffer;

use crate::datatype::buffer;
use crate::operation::Operation;
use crate::staging::{Staging, UninitVec};
use crate::{Comm, Datatype, Request, Result, Source, Status, Tag};

/// The vector for a message, or why there is no room for it. It is `None` unless a message with some bytes has matched.
struct Room<T>(Mutex<Option<Result<UninitVec<T>>>>);

impl<T: Datatype> Room<T> {
    fn replace(&self, new: Option<Result<UninitVec<T>>>) -> Option<Result<UninitVec<T>>> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), new)
    }

    /// Returns the buffer for a message of so many bytes, or an empty one if memory is short.
    fn allocate(&self, bytes: usize) -> Buffer {
        let mut room = Buffer::EMPTY;
        // A message that ends inside a value fits too, so that its error is about its type.
        let values = UninitVec::new(bytes.div_ceil(T::SHAPE.size.max(1))).and_then(|mut values| {
            room = values.buffer()?;
            Ok(values)
        });
        self.replace(Some(values));
        room
    }

    /// The values that a receive has brought.
    ///
    /// # Safety
    /// `status` must be the outcome of the receive that has called [`allocate`](Self::allocate), if any has.
    unsafe fn finish(&self, status: Result<Status>) -> Result<(Vec<T>, Status)> {
        let (values, status) = (self.replace(None).transpose()?, status?);
        status.count::<T>()?;
        // SAFETY: the receive has succeeded, and `count` has found its message to be whole values, so it has filled the
        // vector.
        Ok((values.map_or(Ok(Vec::new()), |values| unsafe { values.finish() })?, status))
    }
}

/// # Non-blocking receives of any length
impl Comm {
    /// Starts to [`recv_vec`](Self::recv_vec).
    ///
    /// It is posted at once and keeps its place among all receives, as [`irecv`](Self::irecv) does: a message goes to the
    /// oldest one that it fits. If it is cancelled in time, or its source is `None`, the vector is empty.
    ///
    /// ```
    /// # let world = rmpi::init()?.world();
    /// let receiving = world.irecv_vec::<u32>(rmpi::ANY, 0)?;
    /// world.send(&[1_u32, 2, 3], world.rank(), 0)?;
    /// assert_eq!(receiving.wait()?, [1, 2, 3]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn irecv_vec<T: Datatype>(&self, source: impl Source, tag: impl Tag) -> Result<Request<Vec<T>>> {
        let _span = Span::enter("irecv_vec");
        self.irecv_converted(source.to_rank()?, tag, |values, _| Ok(values))
    }

    /// As [`irecv_vec`](Self::irecv_vec). The thread that waits for the request passes the values through `convert`.
    pub(crate) fn irecv_converted<T: Datatype, D: Send + 'static>(
        &self,
        source: Rank,
        tag: impl Tag,
        convert: fn(Vec<T>, Status) -> Result<D>,
    ) -> Result<Request<D>> {
        // A type that has no layout is refused before it takes a message.
        buffer::<T>(ptr::dangling(), 0)?;
        let (tag, room) = (tag.to_tag()?, Arc::new(Room(Mutex::new(None))));
        let shared = room.clone();
        let allocate = Callback::new(move |bytes| shared.allocate(bytes));
        // SAFETY: the closure below owns the vector, and the `Request` keeps that until the receive has finished.
        let receive = unsafe { request::irecv_any_length(self.shared(), allocate, source, tag) }?;
        Ok(Request::deferred(Operation::receiving::<T>(receive, Staging::default()), move |status| {
            // SAFETY: the `Request` passes the outcome of its operation, which alone can call `allocate`.
            let (values, status) = unsafe { room.finish(status) }?;
            Ok((convert(values, status)?, status))
        }))
    }
}
