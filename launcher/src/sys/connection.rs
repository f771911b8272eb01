//! A non-blocking connection that carries frames.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};

use mio::net::TcpStream;
use rmpi_control::codec;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Bytes asked of the socket at once.
const READ_SIZE: usize = 16 << 10;

/// A connection whose handshake is complete. Its socket is registered for reading and writing.
pub struct Connection {
    stream: TcpStream,
    input: Vec<u8>,
    /// Where the unread part of `input` starts.
    start: usize,
    output: VecDeque<u8>,
    missed_heartbeats: u32,
}

impl Connection {
    pub fn new(stream: TcpStream) -> Connection {
        Connection { stream, input: vec![], start: 0, output: VecDeque::new(), missed_heartbeats: 0 }
    }

    pub fn send(&mut self, message: &impl Serialize) {
        self.send_frame(&codec::frame(message));
    }

    /// Queues what the socket does not take. A broken connection shows in [`Connection::receive`].
    pub fn send_frame(&mut self, frame: &[u8]) {
        let sent = if self.output.is_empty() { self.stream.write(frame).unwrap_or(0) } else { 0 };
        self.output.extend(&frame[sent..]);
        self.flush();
    }

    pub fn flush(&mut self) {
        while !self.output.is_empty() {
            let Ok(sent) = self.stream.write(self.output.as_slices().0) else { return };
            self.output.drain(..sent);
        }
    }

    /// The next message, or `None` until more arrives. A closed connection is an error.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        loop {
            if let Some((message, size)) = codec::split_frame(&self.input[self.start..])? {
                self.start += size;
                return Ok(Some(message));
            }
            self.input.drain(..std::mem::take(&mut self.start));
            let mut buffer = [0; READ_SIZE];
            match self.stream.read(&mut buffer) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(size) => self.input.extend_from_slice(&buffer[..size]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            }
            self.missed_heartbeats = 0;
        }
    }

    /// Counts one more heartbeat, and returns how many have passed since a byte arrived. Unlike a clock, the count
    /// stands still while this process is stopped, so that is not mistaken for a silent peer.
    pub fn heartbeat(&mut self) -> u32 {
        self.missed_heartbeats += 1;
        self.missed_heartbeats
    }
}
