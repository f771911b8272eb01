//! The pipes to a rank's standard streams. Each moves one chunk at a time, so a slow end holds back
//! the other and nothing piles up between them.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};

use mio::Registry;
use nix::fcntl::{FcntlArg, fcntl};
use rmpi_control::agent_protocol::{CHUNK, Source, Up};

use super::event::Event;
use crate::plan::Plan;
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

/// How far the input may run ahead of a rank when several read it. A rank need not read at all.
const INPUT_BACKLOG: usize = 64 << 20;

struct InputPipe {
    rank: u32,
    pipe: PipeWriter,
    /// How many of the last pending bytes it has yet to take.
    behind: usize,
}

/// Our ends of the ranks' standard input, unless a rank reads the launcher's itself.
#[derive(Default)]
pub struct InputPipes {
    pipes: Vec<InputPipe>,
    pending: VecDeque<u8>,
    /// Whether the launcher waits for leave to send more.
    is_awaited: bool,
    has_ended: bool,
}

impl InputPipes {
    /// Returns the rank's end.
    pub fn add(&mut self, rank: u32, registry: &Registry) -> io::Result<PipeReader> {
        let (reader, pipe) = io::pipe()?;
        set_nonblocking(&pipe)?;
        watch(registry, &pipe, Event::RankInput)?;
        self.pipes.push(InputPipe { rank, pipe, behind: 0 });
        Ok(reader)
    }

    /// Takes input; none means its end.
    pub fn take(&mut self, bytes: &[u8]) {
        self.pending.extend(bytes);
        self.pipes.iter_mut().for_each(|pipe| pipe.behind += bytes.len());
        (self.is_awaited, self.has_ended) = (!self.pipes.is_empty(), bytes.is_empty());
    }

    /// Writes what fits, and asks for more if the ranks of `host` have kept up.
    pub fn pump(&mut self, plan: &Plan, host: u32, up: &mut Vec<Up>) {
        let (front, back) = self.pending.as_slices();
        self.pipes.retain_mut(|InputPipe { rank, pipe, behind }| {
            while *behind > 0 {
                let start = self.pending.len() - *behind;
                match pipe.write(if start < front.len() {
                    &front[start..]
                } else {
                    &back[start - front.len()..]
                }) {
                    Ok(size) => *behind -= size,
                    Err(error) if error.kind() == ErrorKind::WouldBlock => return true,
                    Err(_) => {
                        up.push(Up::InputClosed { rank: *rank });
                        return false;
                    }
                }
            }
            !self.has_ended
        });
        let behind = self.pipes.iter().map(|pipe| pipe.behind).max().unwrap_or(0);
        self.pending.drain(..self.pending.len() - behind);
        if self.is_awaited && behind <= if plan.readers.len() > 1 { INPUT_BACKLOG } else { 0 } {
            self.is_awaited = false;
            up.push(Up::InputTaken { host });
        }
    }
}
