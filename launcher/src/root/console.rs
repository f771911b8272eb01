//! The launcher's standard output and error.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::{thread, time::Instant};

use mio::Waker;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;
use nix::unistd;
use rmpi_control::agent_protocol::{Source, Stream};

use super::OutputSink;
use super::lines::{LAUNCHER, Lines};

/// Unwritten bytes past which the ranks are made to wait.
const BACKLOG: usize = 256 << 10;

/// Runs `attempt` as if `fd` were blocking, whatever another process has made it.
pub fn as_if_blocking<T>(
    fd: impl AsFd,
    ready: PollFlags,
    mut attempt: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    loop {
        match attempt() {
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                let _ = poll(&mut [PollFd::new(fd.as_fd(), ready)], PollTimeout::NONE);
            }
            result => return result,
        }
    }
}

fn write_all(fd: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[as_if_blocking(&fd, PollFlags::POLLOUT, || Ok(unistd::write(&fd, bytes)?))?..];
    }
    Ok(())
}

/// A thread that writes to one stream, so that a slow reader never holds up the event loop.
struct Writer {
    chunks: mpsc::Sender<Vec<u8>>,
    /// The first error. Everything after it is dropped.
    error: mpsc::Receiver<io::Error>,
    unwritten: Arc<AtomicUsize>,
}

impl Writer {
    fn new(stream: Stream, waker: Arc<Waker>) -> io::Result<Writer> {
        let ((chunks, queue), (report, error)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
        let unwritten = Arc::new(AtomicUsize::new(0));
        let writer = Writer { chunks, error, unwritten: unwritten.clone() };
        thread::Builder::new().spawn(move || {
            let mut report = Some(report);
            for chunk in queue {
                let result = match (&report, stream) {
                    (None, _) => Ok(()),
                    (_, Stream::Out) => write_all(io::stdout(), &chunk),
                    (_, Stream::Err) => write_all(io::stderr(), &chunk),
                };
                if let Err(error) = result {
                    report.take().map(|report| report.send(error));
                }
                unwritten.fetch_sub(chunk.len(), Ordering::Release);
                let _ = waker.wake();
            }
        })?;
        Ok(writer)
    }
}

struct OutputFile {
    stream: Stream,
    lines: Lines,
    /// Started by the first output.
    writer: Option<Writer>,
    /// The writer's backlog when the outlet last advanced.
    unwritten: usize,
}

pub struct Console {
    /// One for both streams if they are the same file, so that their lines do not mix either.
    outputs: Vec<OutputFile>,
    waker: Arc<Waker>,
    resumed: Vec<Source>,
}

impl Console {
    pub fn new(tagged: bool, waker: Arc<Waker>) -> Console {
        let [out, err] = [fstat(io::stdout()), fstat(io::stderr())]
            .map(|file| file.map(|file| (file.st_dev, file.st_ino)));
        let streams = &[Stream::Out, Stream::Err][..if out == err { 1 } else { 2 }];
        let output = |&stream| OutputFile { stream, lines: Lines::new(tagged), writer: None, unwritten: 0 };
        Console { outputs: streams.iter().map(output).collect(), waker, resumed: vec![] }
    }
}

impl OutputSink for Console {
    fn take(&mut self, source: Source, bytes: Vec<u8>) {
        let output = (source.stream as usize).min(self.outputs.len() - 1);
        self.outputs[output].lines.take(source, &bytes, Instant::now());
    }

    fn note(&mut self, line: &str) {
        self.take(LAUNCHER, format!("{line}\n").into_bytes());
    }

    fn end(&mut self) {
        self.outputs.iter_mut().for_each(|output| output.lines.end());
    }

    fn advance(&mut self, now: Instant) -> io::Result<Vec<Source>> {
        for output in &mut self.outputs {
            if let Some(writer) = &output.writer {
                // Read first, so that a backlog of zero means that any error is there to be seen.
                output.unwritten = writer.unwritten.load(Ordering::Acquire);
                writer.error.try_recv().map_or(Ok(()), Err)?;
            }
            if output.unwritten >= BACKLOG {
                output.lines.hold();
                continue;
            }
            let bytes = output.lines.release(now, &mut self.resumed);
            if !bytes.is_empty() {
                let writer = match &output.writer {
                    Some(writer) => writer,
                    None => output.writer.insert(Writer::new(output.stream, self.waker.clone())?),
                };
                output.unwritten += bytes.len();
                writer.unwritten.fetch_add(bytes.len(), Ordering::Relaxed);
                writer.chunks.send(bytes).map_err(io::Error::other)?;
            }
        }
        Ok(std::mem::take(&mut self.resumed))
    }

    fn deadline(&self) -> Option<Instant> {
        let open = self.outputs.iter().filter(|output| output.unwritten < BACKLOG);
        open.filter_map(|output| output.lines.deadline()).min()
    }

    fn is_about_to_write(&self) -> bool {
        let stderr = io::stderr();
        let has_room =
            || poll(&mut [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1);
        self.outputs.last().is_some_and(|errors| errors.unwritten > 0) && has_room()
    }

    fn is_flushed(&self) -> bool {
        self.outputs.iter().all(|output| output.unwritten == 0 && output.lines.is_empty())
    }
}
