//! The launcher's standard input, read for a rank on another host or for several.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::sync::{Arc, mpsc};
use std::thread;

use mio::Waker;
use rmpi_control::agent_protocol::CHUNK;

use super::console::as_if_blocking;
use crate::plan::Plan;

/// A thread reads it: the input may be a file, which epoll refuses, or shared with other processes,
/// which must not find it made non-blocking.
pub struct Input {
    chunks: mpsc::Receiver<Vec<u8>>,
    /// The hosts and the ranks that still read it.
    readers: BTreeSet<(u32, u32)>,
    /// The hosts that have yet to take the last chunk. Absent until the ranks have been started.
    awaited: Option<BTreeSet<u32>>,
}

impl Input {
    pub fn new(plan: &Plan, waker: Arc<Waker>) -> io::Result<Input> {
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
        let readers = plan.readers.iter().map(|&rank| (plan.host_of(rank), rank)).collect();
        Ok(Input { chunks, readers, awaited: None })
    }

    /// The ranks have been started.
    pub fn start(&mut self) {
        self.awaited = Some(BTreeSet::new());
    }

    /// The ranks of `host` have room for one more chunk.
    pub fn taken(&mut self, host: u32) {
        self.awaited.iter_mut().for_each(|hosts| _ = hosts.remove(&host));
    }

    /// `rank`, on `host`, wants no more.
    pub fn close(&mut self, host: u32, rank: u32) {
        if self.readers.remove(&(host, rank)) && self.readers.range((host, 0)..(host + 1, 0)).next().is_none()
        {
            self.taken(host);
        }
    }

    /// The next chunk to send. An empty one is the last.
    pub fn next(&mut self) -> Option<Vec<u8>> {
        let awaited = self.awaited.as_mut().filter(|hosts| hosts.is_empty() && !self.readers.is_empty())?;
        let chunk = self.chunks.try_recv().ok()?;
        awaited.extend(self.readers.iter().map(|(host, _)| host));
        Some(chunk)
    }
}
