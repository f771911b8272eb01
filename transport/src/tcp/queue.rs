//! The bytes that a stream has had no room for.

use std::io;

use super::network::Output;
use crate::region::retry;

#[derive(Default)]
pub struct SendQueue {
    /// New bytes are appended here. Those before `sent` have left.
    pub bytes: Vec<u8>,
    sent: usize,
}

impl SendQueue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn clear(&mut self) {
        self.sent = 0;
        self.bytes.clear();
    }

    /// Writes what is queued, and then `more`. What the stream refuses of either stays queued.
    #[inline(always)]
    pub fn write(&mut self, stream: &mut impl Output, more: &[u8]) -> io::Result<()> {
        let queued = &self.bytes[self.sent..];
        let written = match retry(|| stream.send(queued, more)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            result => result?,
        };
        let of_more = written.saturating_sub(queued.len());
        self.sent += written - of_more;
        if self.sent == self.bytes.len() {
            self.clear();
        }
        self.bytes.extend_from_slice(&more[of_more..]);
        Ok(())
    }

    /// Writes what is queued, as far as the stream takes it.
    #[inline(always)]
    pub fn flush(&mut self, stream: &mut impl Output) -> io::Result<()> {
        if self.is_empty() { Ok(()) } else { self.write(stream, &[]) }
    }
}
