//! The pipes to a rank's standard streams. Each moves one chunk at a time, so a slow end holds back
//! the other and nothing piles up between them.

use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};

use mio::Registry;
use nix::fcntl::{FcntlArg, fcntl};
use rmpi_control::agent_protocol::{CHUNK, Source, Up};

use super::event::Event;
use crate::sys::process::{set_nonblocking, watch};

/// Our end of a rank's standard output or error.
pub struct OutputPipe {
    source: Source,
    pipe: Option<PipeReader>,
    paused: bool,
    /// Once the job is over, the most that is still read: a stray writer cannot keep the pipe open.
    remaining: Option<usize>,
}

impl OutputPipe {
    /// Returns the rank's end too.
    pub fn new(source: Source, registry: &Registry, event: Event) -> io::Result<(OutputPipe, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        set_nonblocking(&reader)?;
        watch(registry, &reader, event)?;
        Ok((OutputPipe { source, pipe: Some(reader), paused: false, remaining: None }, writer))
    }

    pub fn is_open(&self) -> bool {
        self.pipe.is_some()
    }

    pub fn pump(&mut self, buffer: &mut [u8; CHUNK], up: &mut Vec<Up>) {
        let Some(pipe) = self.pipe.as_mut().filter(|_| !self.paused) else { return };
        let size = match pipe.read(&mut buffer[..self.remaining.map_or(CHUNK, |left| left.min(CHUNK))]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock && self.remaining.is_none() => return,
            result => result.unwrap_or(0),
        };
        self.remaining = self.remaining.map(|left| left - size);
        self.paused = true;
        self.pipe.take_if(|_| size == 0);
        up.push(Up::Output { source: self.source, bytes: buffer[..size].to_vec() });
    }

    pub fn resume(&mut self) {
        self.paused = false;
    }

    /// Ends the stream after what the pipe holds now.
    pub fn finish(&mut self) {
        let capacity = self.pipe.as_ref().and_then(|pipe| fcntl(pipe, FcntlArg::F_GETPIPE_SZ).ok());
        self.remaining = Some(capacity.unwrap_or(0) as usize);
    }
}

/// Our end of rank 0's standard input, when the launcher is on another host.
pub struct InputPipe {
    pipe: PipeWriter,
    pending: Vec<u8>,
}

impl InputPipe {
    /// Returns the rank's end too.
    pub fn new(registry: &Registry) -> io::Result<(InputPipe, PipeReader)> {
        let (reader, pipe) = io::pipe()?;
        set_nonblocking(&pipe)?;
        watch(registry, &pipe, Event::RankInput)?;
        Ok((InputPipe { pipe, pending: vec![] }, reader))
    }

    /// Adds `bytes` and writes what fits. If the rank has closed its end, no more is asked for.
    pub fn pump(&mut self, bytes: &[u8], up: &mut Vec<Up>) {
        self.pending.extend_from_slice(bytes);
        while !self.pending.is_empty() {
            let Ok(size) = self.pipe.write(&self.pending) else { return };
            self.pending.drain(..size);
            if self.pending.is_empty() {
                up.push(Up::InputTaken);
            }
        }
    }
}
