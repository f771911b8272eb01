//! Writes frames to a socket, and keeps what the socket has no room for.

use std::io;
use std::time::Instant;

use super::network::{Output, Stream};
use super::queue::SendQueue;
use super::reader::{PREFIX, prefix};
use super::stream::ByteStream;
use crate::frame::Head;

/// Short frames in a row, with no poll between, after which the kernel may batch them.
/// Fewer would charge a halo exchange two more system calls for nothing.
const BURST: u32 = 4;
/// Frames are no burst if the pause between them is more than this many times what it took to send one.
const BURST_GAP: u32 = 4;
/// A longer body fills most of a segment by itself.
const LONGEST_BATCHED: usize = 32 << 10;

/// The sending side of a connection.
///
/// Each segment costs microseconds, so a burst of short frames turns Nagle's algorithm on. The kernel
/// then holds frames only while earlier ones are unacknowledged. The reader acknowledges as soon as it
/// runs dry, so nothing waits for this process to call MPI again.
#[derive(Default)]
pub struct Writer {
    queue: SendQueue,
    /// The stream has refused bytes, and an event will say when it takes more.
    pub blocked: bool,
    burst: u32,
    /// The latest time at which another frame continues the burst.
    burst_lapses: Option<Instant>,
    pub batching: bool,
}

impl Writer {
    /// Whether the stream has every byte.
    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.queue.is_empty()
    }

    /// Queues bytes of the handshake, which are not framed.
    pub fn queue_raw(&mut self, bytes: &[u8]) {
        self.queue.bytes.extend_from_slice(bytes);
    }

    /// Puts `bytes` in place of the first `len`, none of which has been written.
    pub fn replace_raw(&mut self, len: usize, bytes: &[u8]) {
        self.queue.bytes.splice(..len, bytes.iter().copied());
    }

    /// Runs `write`, which sends a frame with a body of `len` bytes, and counts that frame towards a burst.
    #[inline]
    pub fn in_burst<S: Stream>(
        &mut self,
        stream: &mut ByteStream<S>,
        len: usize,
        now: impl Fn() -> Instant,
        write: impl FnOnce(&mut Self, &mut ByteStream<S>) -> io::Result<()>,
    ) -> io::Result<()> {
        if len > LONGEST_BATCHED {
            self.end_burst(stream);
        } else {
            self.burst = self.burst.saturating_add(1);
        }
        let began = (self.burst >= BURST - 1 && !self.batching).then(&now);
        if began.zip(self.burst_lapses).is_some_and(|(began, lapses)| began <= lapses) {
            self.batching = true;
            stream.set_batching(true);
        }
        write(self, stream)?;
        self.burst_lapses = began.map(|began| began + (now() - began) * (BURST_GAP + 1));
        Ok(())
    }

    /// Ends a burst, and has the kernel send what it holds.
    #[inline]
    pub fn end_burst(&mut self, stream: &mut ByteStream<impl Stream>) {
        (self.burst, self.burst_lapses) = (0, None);
        if std::mem::take(&mut self.batching) {
            stream.set_batching(false);
        }
    }

    /// Queues a frame whose body `fill` writes.
    #[inline]
    pub fn append(&mut self, len: usize, fill: impl FnOnce(*mut u8, usize) -> Head) {
        self.queue.bytes.reserve(PREFIX + len);
        let end = self.queue.bytes.len();
        // SAFETY: `reserve` has made room for `PREFIX + len` bytes past `end`. The prefix is written here, and
        // whoever calls `Transport::send` gives a `fill` that writes all `len` bytes, so `set_len` exposes no unset byte.
        unsafe {
            let frame = self.queue.bytes.as_mut_ptr().add(end);
            let head = fill(frame.add(PREFIX), len);
            frame.cast::<[u8; PREFIX]>().write(prefix(&head, len, self.batching));
            self.queue.bytes.set_len(end + PREFIX + len);
        }
    }

    /// Writes what is queued, as far as the stream takes it.
    #[inline(always)]
    pub fn flush(&mut self, stream: &mut impl Output) -> io::Result<()> {
        self.queue.flush(stream).map(|()| self.blocked = !self.is_flushed())
    }

    /// Sends a frame straight from the caller's memory, and copies only what the stream refuses.
    pub fn send_borrowed(&mut self, stream: &mut impl Output, head: &Head, body: &[u8]) -> io::Result<()> {
        self.queue.bytes.extend_from_slice(&prefix(head, body.len(), self.batching));
        self.queue.write(stream, body).map(|()| self.blocked = !self.is_flushed())
    }
}
