//! Files that take lines from many ranks, and a thread that writes to them.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::{thread, time::Instant};

use mio::Waker;
use rmpi_control::agent_protocol::Source;

use super::lines::{Label, Lines};

/// Unwritten bytes past which the ranks are made to wait.
const BACKLOG: usize = 256 << 10;

/// Writes bytes to the file with that number.
pub type Write = Box<dyn FnMut(usize, &[u8]) -> io::Result<()> + Send>;

/// The writing thread, thanks to which a slow reader or disk never holds up the event loop.
struct Writer {
    chunks: mpsc::Sender<(usize, Vec<u8>)>,
    /// The first error. Everything after it is dropped.
    error: mpsc::Receiver<io::Error>,
    unwritten: Arc<AtomicUsize>,
}

impl Writer {
    fn new(mut write: Write, waker: Arc<Waker>) -> io::Result<Writer> {
        let ((chunks, queue), (report, error)) = (mpsc::channel(), mpsc::channel());
        let unwritten = Arc::new(AtomicUsize::new(0));
        let writer = Writer { chunks, error, unwritten: unwritten.clone() };
        thread::Builder::new().spawn(move || {
            let mut report = Some(report);
            for (file, chunk) in queue {
                if let Some(Err(error)) = report.is_some().then(|| write(file, &chunk)) {
                    report.take().map(|report| report.send(error));
                }
                unwritten.fetch_sub(chunk.len(), Ordering::Release);
                let _ = waker.wake();
            }
        })?;
        Ok(writer)
    }
}

pub struct Outlet {
    files: Vec<Lines>,
    /// The files that hold bytes back.
    busy: BTreeSet<usize>,
    /// What the writer is made of, until the first output starts it.
    unstarted: Option<(Write, Arc<Waker>)>,
    writer: Option<Writer>,
    /// The writer's backlog when the outlet last advanced.
    unwritten: usize,
}

impl Outlet {
    pub fn new(files: usize, write: Write, waker: Arc<Waker>) -> Outlet {
        let files = (0..files).map(|_| Lines::default()).collect();
        Outlet { files, busy: BTreeSet::new(), unstarted: Some((write, waker)), writer: None, unwritten: 0 }
    }

    pub fn take(&mut self, file: usize, source: Source, bytes: &[u8]) {
        self.files[file].take(source, bytes, Instant::now());
        self.busy.insert(file);
    }

    pub fn end(&mut self) {
        self.files.iter_mut().for_each(Lines::end);
    }

    /// Writes what is due, and adds the sources that may send more to `resumed`.
    pub fn advance(&mut self, now: Instant, label: Label, resumed: &mut Vec<Source>) -> io::Result<()> {
        if let Some(writer) = &self.writer {
            // Read first, so that a backlog of zero means that any error is there to be seen.
            self.unwritten = writer.unwritten.load(Ordering::Acquire);
            writer.error.try_recv().map_or(Ok(()), Err)?;
        }
        if self.unwritten >= BACKLOG {
            self.busy.iter().for_each(|&file| self.files[file].hold());
            return Ok(());
        }
        for &file in &self.busy {
            let bytes = self.files[file].release(now, label, resumed);
            if let Some((write, waker)) = self.unstarted.take_if(|_| !bytes.is_empty()) {
                self.writer = Some(Writer::new(write, waker)?);
            }
            if let Some(writer) = self.writer.as_ref().filter(|_| !bytes.is_empty()) {
                self.unwritten += bytes.len();
                writer.unwritten.fetch_add(bytes.len(), Ordering::Relaxed);
                writer.chunks.send((file, bytes)).map_err(io::Error::other)?;
            }
        }
        self.busy.retain(|&file| !self.files[file].is_empty());
        Ok(())
    }

    pub fn deadline(&self) -> Option<Instant> {
        let busy = self.busy.iter().filter(|_| self.unwritten < BACKLOG);
        busy.filter_map(|&file| self.files[file].deadline()).min()
    }

    pub fn is_writing(&self) -> bool {
        self.unwritten > 0
    }

    pub fn is_flushed(&self) -> bool {
        !self.is_writing() && self.busy.is_empty()
    }
}
