//! The stream of bytes that a connection's frames are written to and read from. It lasts while sockets come and go.
//!
//! The layers around a system call are always inlined. Where the kernel guards against speculation, it wipes the
//! processor's prediction of returns, so each function that is left afterwards costs tens of nanoseconds.

use std::io::{self, ErrorKind, IoSliceMut, Read};

use super::network::{Health, Output, Stream};
use super::session::Session;

/// A socket whose failure another one may make good. Writes then only find no room, so that their callers keep their
/// bytes, and the next read reports the error.
pub struct Socket<S> {
    pub stream: S,
    /// Some bytes have gone to the kernel, so the peer may have them.
    pub has_written: bool,
    /// The bytes are a session's, which can send them again.
    is_sessions: bool,
    write_error: Option<io::Error>,
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

impl<S> Socket<S> {
    /// What had arrived before a write failed is read first.
    #[inline(always)]
    fn or_write_error(&mut self, outcome: io::Result<usize>) -> io::Result<usize> {
        match outcome {
            Ok(1..) => outcome,
            Err(ref error) if error.kind() == ErrorKind::Interrupted => outcome,
            _ => self.write_error.take().map_or(outcome, Err),
        }
    }
}

impl<S: Stream> Read for Socket<S> {
    #[inline(always)]
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let outcome = self.stream.read(into);
        self.or_write_error(outcome)
    }

    #[inline(always)]
    fn read_vectored(&mut self, into: &mut [IoSliceMut]) -> io::Result<usize> {
        let outcome = self.stream.read_vectored(into);
        self.or_write_error(outcome)
    }
}

impl<S: Stream> Output for Socket<S> {
    #[inline(always)]
    fn send(&mut self, first: &[u8], second: &[u8]) -> io::Result<usize> {
        match self.stream.send(first, second) {
            Err(error) if !is_transient(&error) && (self.is_sessions || !self.has_written) => {
                self.write_error.get_or_insert(error);
                Ok(0)
            }
            outcome => outcome.inspect(|_| self.has_written = true),
        }
    }
}

pub struct ByteStream<S> {
    /// Absent between a failure and the next dial.
    pub socket: Option<Socket<S>>,
    /// Present if the pair retransmits or encrypts. Otherwise the bytes go to the socket as they are.
    pub session: Option<Box<Session>>,
}

impl<S: Stream> ByteStream<S> {
    /// Goes on with a new socket. It must have none.
    pub fn attach(&mut self, stream: S) {
        let is_sessions = self.session.is_some();
        self.socket = Some(Socket { stream, has_written: false, is_sessions, write_error: None });
    }

    pub fn has_written(&self) -> bool {
        self.socket.as_ref().is_some_and(|socket| socket.has_written)
    }

    /// Whether the next read fails, even if no event comes.
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.socket.as_ref().is_some_and(|socket| socket.write_error.is_some())
            || self.session.as_ref().is_some_and(|session| session.has_failed())
    }

    /// Whether the kernel has every byte that it has taken.
    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.session.as_ref().is_none_or(|session| session.is_flushed())
    }

    /// Writes what the session holds.
    pub fn flush(&mut self) -> io::Result<()> {
        self.session
            .as_mut()
            .zip(self.socket.as_mut())
            .map_or(Ok(()), |(session, socket)| session.flush(socket))
    }

    /// Whether the peer's host has acknowledged every byte.
    pub fn is_acknowledged(&self) -> bool {
        self.is_flushed() && self.socket.as_ref().is_some_and(|socket| socket.stream.is_acknowledged())
    }

    pub fn health(&self) -> Option<Health> {
        self.socket.as_ref()?.stream.health()
    }

    /// See [`Stream::set_batching`].
    pub fn set_batching(&mut self, on: bool) {
        self.socket.iter_mut().for_each(|socket| socket.stream.set_batching(on));
    }

    /// See [`Stream::acknowledge`].
    pub fn acknowledge(&mut self) {
        self.socket.iter_mut().for_each(|socket| socket.stream.acknowledge());
    }

    /// See [`Stream::finish`].
    pub fn finish(&mut self) -> io::Result<()> {
        self.socket.as_mut().map_or(Ok(()), |socket| socket.stream.finish())
    }
}

impl<S: Stream> Read for ByteStream<S> {
    #[inline(always)]
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match (&mut self.socket, &self.session) {
            (Some(socket), None) => socket.read(into),
            _ => self.read_vectored(&mut [IoSliceMut::new(into)]),
        }
    }

    #[inline(always)]
    fn read_vectored(&mut self, into: &mut [IoSliceMut]) -> io::Result<usize> {
        match (&mut self.socket, &mut self.session) {
            (Some(socket), None) => socket.read_vectored(into),
            (Some(socket), Some(session)) => session.read(socket, into),
            (None, _) => Err(ErrorKind::WouldBlock.into()),
        }
    }
}

impl<S: Stream> Output for ByteStream<S> {
    #[inline(always)]
    fn send(&mut self, first: &[u8], second: &[u8]) -> io::Result<usize> {
        match (&mut self.socket, &mut self.session) {
            (Some(socket), None) => socket.send(first, second),
            (Some(socket), Some(session)) => session.send(socket, [first, second]),
            (None, _) => Ok(0),
        }
    }
}
