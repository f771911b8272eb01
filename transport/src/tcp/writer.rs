//! Writes frames to a socket, and keeps what the socket has no room for.

use std::io;
use std::time::{Duration, Instant};

use super::network::Stream;
use super::reader::{PREFIX, prefix};
use crate::frame::{Head, WHOLE_BODY};
use crate::region::retry;

/// Short frames in a row, with no poll between, after which the kernel may batch them.
/// Fewer would charge a halo exchange two more system calls for nothing.
const BURST: u32 = 4;
/// Frames further apart than this are no burst.
const BURST_GAP: Duration = Duration::from_micros(50);

/// The sending side of a connection.
///
/// Each segment costs microseconds, so a burst of short frames turns Nagle's algorithm on. The kernel
/// then holds frames only while earlier ones are unacknowledged. The reader acknowledges as soon as it
/// runs dry, so nothing waits for this process to call MPI again.
#[derive(Default)]
pub struct Writer {
    pending: Vec<u8>,
    sent: usize,
    /// The socket has refused bytes, and epoll will say when it takes more.
    pub blocked: bool,
    burst: u32,
    last_frame: Option<Instant>,
    pub batching: bool,
}

impl Writer {
    /// Whether the kernel has every byte.
    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.pending.is_empty()
    }

    /// Queues bytes of the handshake, which are not framed.
    pub fn queue_raw(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
    }

    /// Counts a short frame towards a burst.
    #[inline]
    pub fn note_frame(&mut self, stream: &mut impl Stream, now: impl FnOnce() -> Instant) -> io::Result<()> {
        self.burst += 1;
        if self.burst >= BURST && !self.batching {
            let now = now();
            if self.last_frame.replace(now).is_some_and(|last| now - last < BURST_GAP) {
                self.batching = true;
                stream.set_batching(true)?;
            }
        }
        Ok(())
    }

    /// Ends a burst, and has the kernel send what it holds.
    #[inline]
    pub fn end_burst(&mut self, stream: &mut impl Stream) -> io::Result<()> {
        self.burst = 0;
        if std::mem::take(&mut self.batching) { stream.set_batching(false) } else { Ok(()) }
    }

    /// Queues a frame whose body `fill` writes.
    #[inline]
    pub fn append(&mut self, len: usize, fill: impl FnOnce(*mut u8, usize) -> Head) {
        self.pending.reserve(PREFIX + len);
        let end = self.pending.len();
        // SAFETY: `reserve` has made room for `PREFIX + len` bytes past `end`. The prefix is written here, and
        // whoever calls `Transport::send` gives a `fill` that writes all `len` bytes, so `set_len` exposes no unset byte.
        unsafe {
            let frame = self.pending.as_mut_ptr().add(end);
            let head = fill(frame.add(PREFIX), len);
            frame.cast::<[u8; PREFIX]>().write(prefix(&head, len, self.batching));
            self.pending.set_len(end + PREFIX + len);
        }
    }

    fn write(&mut self, stream: &mut impl Stream, more: &[u8]) -> io::Result<usize> {
        let queued = &self.pending[self.sent..];
        let written = match retry(|| stream.send(queued, more)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            result => result?,
        };
        self.blocked = written < queued.len() + more.len();
        let of_more = written.saturating_sub(queued.len());
        self.sent += written - of_more;
        if self.sent == self.pending.len() {
            self.sent = 0;
            self.pending.clear();
        }
        Ok(of_more)
    }

    /// Writes what is queued, as far as the socket takes it.
    #[inline]
    pub fn flush(&mut self, stream: &mut impl Stream) -> io::Result<()> {
        if self.is_flushed() { Ok(()) } else { self.write(stream, &[]).map(drop) }
    }

    /// Sends a frame straight from the caller's memory, and copies only what the socket refuses.
    pub fn send_borrowed(&mut self, stream: &mut impl Stream, head: &Head, body: &[u8]) -> io::Result<()> {
        if body.len() > WHOLE_BODY {
            self.end_burst(stream)?;
        }
        self.pending.extend_from_slice(&prefix(head, body.len(), self.batching));
        let written = self.write(stream, body)?;
        self.pending.extend_from_slice(&body[written..]);
        Ok(())
    }
}
