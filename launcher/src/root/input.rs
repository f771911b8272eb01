//! The launcher's standard input, read for a rank 0 on another host.

use std::io::{self, Read};
use std::sync::{Arc, mpsc};
use std::thread;

use mio::Waker;
use rmpi_control::agent_protocol::CHUNK;

use super::console::as_if_blocking;

/// A thread reads it: the input may be a file, which epoll refuses, or shared with other processes,
/// which must not find it made non-blocking.
pub struct Input {
    chunks: mpsc::Receiver<Vec<u8>>,
    allowed: bool,
}

impl Input {
    pub fn new(waker: Arc<Waker>) -> io::Result<Input> {
        let (sender, chunks) = mpsc::sync_channel(1);
        thread::Builder::new().spawn(move || {
            loop {
                let mut chunk = vec![0; CHUNK];
                let size = as_if_blocking(io::stdin(), nix::poll::PollFlags::POLLIN, || {
                    io::stdin().read(&mut chunk)
                })
                .unwrap_or(0);
                chunk.truncate(size);
                if sender.send(chunk).is_err() || waker.wake().is_err() || size == 0 {
                    return;
                }
            }
        })?;
        Ok(Input { chunks, allowed: false })
    }

    /// Rank 0 has room for one more chunk.
    pub fn allow(&mut self) {
        self.allowed = true;
    }

    /// The next chunk to send. An empty one is the last.
    pub fn next(&mut self) -> Option<Vec<u8>> {
        let chunk = self.allowed.then(|| self.chunks.try_recv().ok())??;
        self.allowed = false;
        Some(chunk)
    }
}
