//! The memory that processes, sessions and communicators attach for buffered sends.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::{Arc, LazyLock};
use std::task::Poll;

use crate::base::buffer::Buffer;
use crate::base::lock::Lock;
use crate::base::status::Status;

use crate::runtime::progress;
use crate::runtime::request::Request;
use crate::{Result, ensure, error};

/// What holds buffered messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// The user's memory, by address and length.
    Lent(usize, usize),
    /// As much of the heap as they need.
    Automatic,
}

struct Message {
    request: Request,
    /// Its bytes in lent memory.
    start: usize,
    end: usize,
    /// Its bytes otherwise.
    _storage: Vec<u8>,
}

#[derive(Default)]
struct State {
    space: Option<Space>,
    /// Oldest first. Lent memory is used as a circle, as in the standard's model.
    messages: VecDeque<Message>,
    /// How many messages have left that queue.
    retired: u64,
}

impl State {
    fn retire(&mut self) -> Result<()> {
        while self.messages.front().is_some_and(|oldest| oldest.request.is_done()) {
            self.retired += 1;
            // A message that was for a failed process, or in a revoked communicator, is no fault of a later call.
            let error = self.messages.pop_front().and_then(|oldest| oldest.request.finish().err());
            error.filter(|error| !error.is_interruption()).map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    /// The offset of `len` free bytes among `capacity`.
    fn find_room(&self, capacity: usize, len: usize) -> Option<usize> {
        let (Some(oldest), Some(newest)) = (self.messages.front(), self.messages.back()) else {
            return (len <= capacity).then_some(0);
        };
        if newest.start < oldest.start {
            (newest.end + len <= oldest.start).then_some(newest.end)
        } else if newest.end + len <= capacity {
            Some(newest.end)
        } else {
            (len <= oldest.start).then_some(0)
        }
    }
}

/// Freeing a communicator detaches its buffer, which waits for the messages in it.
impl Drop for State {
    fn drop(&mut self) {
        self.messages.iter().for_each(|message| message.request.block_if_active());
    }
}

/// A place to attach a [`Space`]. Clones are the same place.
#[derive(Clone, Default)]
pub struct SendBuffer(Arc<Lock<State>>);

impl std::fmt::Debug for SendBuffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.lock().space.fmt(f)
    }
}

/// The buffer of `MPI_Buffer_attach`.
pub static PROCESS: LazyLock<SendBuffer> = LazyLock::new(SendBuffer::default);

impl SendBuffer {
    /// Gives it space.
    ///
    /// # Safety
    /// Lent memory must stay writable, and be left alone, until it is detached.
    pub unsafe fn attach(&self, space: Space) -> Result<()> {
        if let Space::Lent(0, size @ 1..) = space {
            return Err(error!(Buffer, "the buffer is a null pointer, with a size of {size}"));
        }
        let mut state = self.0.lock();
        ensure!(state.space.is_none(), Buffer, "a buffer is attached already. Detach it first");
        state.space = Some(space);
        Ok(())
    }

    /// Waits until its messages have left, and gives back its space, if it has any.
    pub fn detach(&self) -> Result<Option<Space>> {
        let space = self.0.lock().space.take();
        if space.is_some() {
            progress::block_on(self.flush())?;
        }
        Ok(space)
    }

    /// Ready once the messages that it holds now have left.
    pub fn flush(&self) -> impl Future<Output = Result<Status>> + Send + use<> {
        let shared = self.0.clone();
        let goal = {
            let state = shared.lock();
            state.retired + state.messages.len() as u64
        };
        poll_fn(move |_| {
            let mut state = shared.lock();
            state.retire()?;
            if state.retired >= goal { Poll::Ready(Ok(Status::EMPTY)) } else { Poll::Pending }
        })
    }

    /// Copies `data` into this space, and has `start_send` send the copy. Returns `false` if it has no space.
    ///
    /// # Safety
    /// `data` must be readable.
    pub(crate) unsafe fn send(
        &self,
        data: &Buffer,
        start_send: impl FnOnce(Buffer) -> Result<Request>,
    ) -> Result<bool> {
        let mut state = self.0.lock();
        let Some(space) = state.space else { return Ok(false) };
        state.retire()?;
        // An empty message takes a byte, so that the circle's ends stay apart.
        let (len, taken) = (data.len(), data.len().max(1));
        // SAFETY: `send`'s caller keeps `data` readable. `attach`'s caller keeps lent memory writable, and `find_room`
        // has found `len` bytes of it that no message uses. The copy stays in `messages` until its request is done.
        unsafe {
            let (copy, start, storage) = match space {
                Space::Automatic => data.to_vec().map(|storage| (storage.as_ptr(), 0, storage))?,
                Space::Lent(address, capacity) => {
                    let start = state.find_room(capacity, taken).ok_or_else(|| {
                        let held = state.messages.len();
                        error!(
                            Buffer,
                            "a message of {len} bytes does not fit in the attached buffer of {capacity} bytes, which \
                             holds {held} messages. Attach a larger one, or MPI_BUFFER_AUTOMATIC"
                        )
                    })?;
                    let copy = std::ptr::with_exposed_provenance_mut(address + start);
                    data.pack(0, copy, len);
                    (copy.cast_const(), start, Vec::new())
                }
            };
            let copy = Buffer::bytes(copy, len).with_signature(data.signature());
            let request = start_send(copy)?;
            state.messages.push_back(Message { request, start, end: start + taken, _storage: storage });
        }
        Ok(true)
    }
}
