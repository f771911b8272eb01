//! A non-blocking connection, with its buffers.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};

use mio::net::TcpStream;
use nix::sys::socket::{setsockopt, sockopt};
use rmpi_control::codec;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Bytes asked of the socket at once.
const READ_SIZE: usize = 16 << 10;

/// A connection whose greeting is over. Its socket is registered for reading and writing.
pub struct Connection {
    stream: TcpStream,
    input: Vec<u8>,
    /// Where the unread part of `input` starts.
    start: usize,
    output: VecDeque<u8>,
    /// The first error of a write. The kernel reports a reset only once, and a read after that finds a plain end.
    write_error: Option<io::Error>,
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl Connection {
    pub fn new(stream: TcpStream) -> Connection {
        Connection { stream, input: vec![], start: 0, output: VecDeque::new(), write_error: None }
    }

    /// The address and port of the other end.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.stream.peer_addr().ok().map(|peer| (peer.ip().to_canonical(), peer.port()).into())
    }

    pub fn send(&mut self, message: &impl Serialize) {
        self.send_bytes(&codec::frame(message));
    }

    /// Queues what the socket does not take. A broken connection shows when it is read.
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        let sent = if self.is_flushed() { write(&self.stream, bytes, &mut self.write_error) } else { None };
        self.output.extend(&bytes[sent.unwrap_or(0)..]);
        self.flush();
    }

    pub fn flush(&mut self) {
        while !self.is_flushed()
            && let Some(sent) = write(&self.stream, self.output.as_slices().0, &mut self.write_error)
        {
            self.output.drain(..sent);
        }
    }

    pub fn is_flushed(&self) -> bool {
        self.output.is_empty()
    }

    /// The next message, or `None` until more arrives. A closed connection is an error.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        loop {
            if let Some((message, size)) = codec::split_frame(&self.input[self.start..])? {
                self.start += size;
                return Ok(Some(message));
            } else if !self.read_more()? {
                return Ok(None);
            }
        }
    }

    /// The same for the next `size` bytes.
    pub fn receive_bytes(&mut self, size: usize) -> io::Result<Option<&[u8]>> {
        while self.input.len() - self.start < size {
            if !self.read_more()? {
                return Ok(None);
            }
        }
        self.start += size;
        Ok(Some(&self.input[self.start - size..self.start]))
    }

    /// Returns whether anything came. The error is `UnexpectedEof` only if the other end has closed in good order.
    fn read_more(&mut self) -> io::Result<bool> {
        self.input.drain(..std::mem::take(&mut self.start));
        let mut buffer = [0; READ_SIZE];
        match self.stream.read(&mut buffer) {
            Ok(0) => {
                // A write gets `BrokenPipe` from a reset that follows an orderly close.
                let reset = self.write_error.take().filter(|error| error.kind() != ErrorKind::BrokenPipe);
                return Err(reset.unwrap_or(ErrorKind::UnexpectedEof.into()));
            }
            Ok(size) => self.input.extend_from_slice(&buffer[..size]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    /// Ends it with a reset, which the other end does not take for an orderly close.
    pub fn reset(self) {
        let _ = setsockopt(&self.stream, sockopt::Linger, &libc::linger { l_onoff: 1, l_linger: 0 });
    }
}

fn write(mut stream: &TcpStream, bytes: &[u8], first_error: &mut Option<io::Error>) -> Option<usize> {
    match stream.write(bytes) {
        Ok(sent) => return Some(sent),
        Err(error) if error.kind() == ErrorKind::WouldBlock => {}
        Err(error) => _ = first_error.get_or_insert(error),
    }
    None
}
