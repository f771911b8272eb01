//! Sends the ranks' output to the launcher's standard output and error, and to files.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Instant, SystemTime};
use std::{io, mem};

use mio::Waker;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;
use nix::unistd;
use rmpi_control::agent_protocol::{Source, Stream};

use super::lines::LAUNCHER;
use super::outlet::Outlet;
use super::{OutputSink, files};
use crate::plan::Job;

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

/// A rank's bytes as an element of the document that Open MPI's `--xml` writes.
fn as_xml(source: Source, bytes: &[u8]) -> Vec<u8> {
    let name = ["stdout", "stderr"][source.stream as usize];
    let mut element = format!("<{name} rank=\"{}\">", source.rank);
    for letter in String::from_utf8_lossy(bytes).chars() {
        match letter {
            '&' | '<' | '>' | '\n' | '\r' | '\t' => element += &format!("&#{:03};", letter as u32),
            // XML has no way to write the other control characters.
            ..' ' => element.push(char::REPLACEMENT_CHARACTER),
            _ => element.push(letter),
        }
    }
    format!("{element}</{name}>\n").into_bytes()
}

pub struct Console<'a> {
    job: &'a Job,
    /// One for both streams if they are the same file, so that their lines do not mix either.
    streams: Vec<Outlet>,
    files: Outlet,
    file_of: BTreeMap<Source, usize>,
    /// The sources whose last bytes went to a file and to a stream, and have left neither outlet.
    copied: BTreeSet<Source>,
    resumed: Vec<Source>,
    is_xml_open: bool,
}

impl<'a> Console<'a> {
    pub fn new(job: &'a Job, waker: Arc<Waker>) -> io::Result<Console<'a>> {
        let [out, err] = [fstat(io::stdout()), fstat(io::stderr())]
            .map(|file| file.map(|file| (file.st_dev, file.st_ino)));
        let mut streams =
            vec![Outlet::new(1, Box::new(|_, bytes| write_all(io::stdout(), bytes)), waker.clone())];
        if out != err {
            streams.push(Outlet::new(1, Box::new(|_, bytes| write_all(io::stderr(), bytes)), waker.clone()));
        }
        let (files, file_of) = files::open(job, waker)?;
        let (copied, resumed, is_xml_open) = (BTreeSet::new(), vec![], job.output.xml);
        let mut console = Console { job, streams, files, file_of, copied, resumed, is_xml_open };
        if is_xml_open {
            console.put_in_document(b"<mpirun>\n");
            console.advance(Instant::now())?;
        }
        Ok(console)
    }

    fn stream(&mut self, stream: Stream) -> &mut Outlet {
        let last = self.streams.len() - 1;
        &mut self.streams[last.min(stream as usize)]
    }

    /// Adds a line to every copy of the XML document.
    fn put_in_document(&mut self, line: &[u8]) {
        for file in BTreeSet::from_iter(self.file_of.values()) {
            self.files.take(*file, LAUNCHER, line);
        }
        if !self.job.output.is_hidden[0] {
            self.stream(Stream::Out).take(0, LAUNCHER, line);
        }
    }
}

impl OutputSink for Console<'_> {
    fn take(&mut self, source: Source, mut bytes: Vec<u8>) {
        let (output, mut stream) = (&self.job.output, source.stream);
        if output.only.is_some_and(|rank| rank != source.rank) {
            return self.resumed.extend((!bytes.is_empty()).then_some(source));
        }
        if output.xml && !bytes.is_empty() {
            (bytes, stream) = (as_xml(source, &bytes), Stream::Out);
        }
        let file = self.file_of.get(&Source { stream, ..source });
        if let Some(&file) = file {
            self.files.take(file, source, &bytes);
        }
        if file.is_none() || !output.is_hidden[stream as usize] {
            self.copied.extend((file.is_some() && !bytes.is_empty()).then_some(source));
            self.stream(stream).take(0, source, &bytes);
        }
    }

    fn note(&mut self, stream: Stream, line: &str) {
        self.stream(stream).take(0, LAUNCHER, format!("{line}\n").as_bytes());
    }

    fn end(&mut self) {
        if mem::take(&mut self.is_xml_open) {
            self.put_in_document(b"</mpirun>\n");
        }
        self.streams.iter_mut().chain([&mut self.files]).for_each(Outlet::end);
    }

    fn advance(&mut self, now: Instant) -> io::Result<Vec<Source>> {
        let Job { plan, output, .. } = self.job;
        let label = |source| output.label.expand(plan, source, SystemTime::now());
        for outlet in self.streams.iter_mut().chain([&mut self.files]) {
            outlet.advance(now, &label, &mut self.resumed)?;
        }
        self.resumed.retain(|source| !self.copied.remove(source));
        Ok(mem::take(&mut self.resumed))
    }

    fn deadline(&self) -> Option<Instant> {
        self.streams.iter().chain([&self.files]).filter_map(Outlet::deadline).min()
    }

    fn is_about_to_write(&self) -> bool {
        let stderr = io::stderr();
        let has_room =
            || poll(&mut [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1);
        self.streams.last().is_some_and(Outlet::is_writing) && has_room()
    }

    fn is_flushed(&self) -> bool {
        self.streams.iter().chain([&self.files]).all(Outlet::is_flushed)
    }
}
