//! Accepts connections, and hands out those whose [`Greeting`] is valid.
//!
//! A [`Listener`] never blocks, and has no clock and no randomness, so it also runs on a simulated network. Its
//! owner does the waiting: it watches the listening socket and each unproven connection, passes their events to
//! [`Listener::notify`], and then calls [`Listener::next_caller`] until that returns `None`.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, Read};

use crate::handshake::Greeting;
use crate::log;

/// Connections that may owe their greeting, beyond the expected callers.
const UNPROVEN_LIMIT: usize = 64;
/// Connections accepted in one call, so that a flood does not starve the owner's other work.
const ACCEPT_LIMIT: usize = 256;

/// The number for events of the listening socket. Connections have higher ones, and none is used twice.
pub const LISTENING_SOCKET: usize = 0;

/// A listening socket. Neither it nor its connections block: they fail with `WouldBlock`.
pub trait Acceptor {
    /// A connection.
    type Stream: Read;

    /// The next connection. The error is `ConnectionAborted` if only that connection has failed, and
    /// `InvalidInput` if the socket no longer listens. Any other is taken for a lack of descriptors or memory.
    fn accept(&self) -> io::Result<Self::Stream>;

    /// Closes a connection that is refused.
    fn refuse(&self, stream: Self::Stream);
}

/// A message of `N` bytes that may arrive in pieces.
pub struct Partial<const N: usize> {
    bytes: [u8; N],
    filled: usize,
}

impl<const N: usize> Default for Partial<N> {
    fn default() -> Self {
        Partial { bytes: [0; N], filled: 0 }
    }
}

impl<const N: usize> Partial<N> {
    /// Reads what has arrived, but nothing past the message. Returns the message once it is whole.
    pub fn read(&mut self, mut stream: impl Read) -> io::Result<Option<[u8; N]>> {
        while self.filled < N {
            match stream.read(&mut self.bytes[self.filled..]) {
                Ok(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the other end closed it")),
                Ok(got) => self.filled += got,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Some(self.bytes))
    }
}

/// A connection whose greeting is valid, and has not been answered.
pub struct Caller<S> {
    /// Whatever followed the greeting is still unread.
    pub stream: S,
    /// What it sent.
    pub greeting: Greeting,
}

/// A listening socket, and the connections that have yet to send a whole greeting.
///
/// When there are too many of those, or descriptors run out, the oldest is closed. So strangers can neither use up
/// the descriptors nor keep others out.
pub struct Listener<A: Acceptor> {
    socket: A,
    limit: usize,
    /// By number, and so by age.
    unproven: BTreeMap<usize, (A::Stream, Partial<{ Greeting::SIZE }>)>,
    /// The unproven connections that may have bytes to read.
    readable: BTreeSet<usize>,
    last_number: usize,
    has_backlog: bool,
}

impl<A: Acceptor> Listener<A> {
    /// Takes over a socket that listens.
    pub fn new(socket: A) -> Listener<A> {
        Listener {
            socket,
            limit: UNPROVEN_LIMIT,
            unproven: BTreeMap::new(),
            readable: BTreeSet::new(),
            last_number: LISTENING_SOCKET,
            has_backlog: false,
        }
    }

    /// Makes room for `callers` legitimate connections that all owe their greeting at once.
    pub fn expect(&mut self, callers: usize) {
        self.limit = UNPROVEN_LIMIT + callers;
    }

    /// The listening socket.
    pub fn socket(&self) -> &A {
        &self.socket
    }

    /// The same, for registering it.
    pub fn socket_mut(&mut self) -> &mut A {
        &mut self.socket
    }

    /// The connections that owe their greeting, with their numbers.
    pub fn unproven(&self) -> impl Iterator<Item = (usize, &A::Stream)> {
        self.unproven.iter().map(|(&number, (stream, _))| (number, stream))
    }

    /// Notes an event of the connection with this number. Any other number is ignored.
    pub fn notify(&mut self, number: usize) {
        if self.unproven.contains_key(&number) {
            self.readable.insert(number);
        }
    }

    /// Whether [`next_caller`](Self::next_caller) returned `None` only because it had done its share of work. An
    /// edge-triggered poller does not report the remaining connections again, so the owner must re-arm it.
    pub fn has_backlog(&self) -> bool {
        self.has_backlog
    }

    /// The next connection whose greeting `is_valid`, or `None` if there is none now. Later ones stay in the
    /// socket's backlog, where they do not count towards the limit.
    ///
    /// `watch` gets each new connection with its number, and must have its events passed to
    /// [`notify`](Self::notify). A caller's stream is still watched in that way when it is handed out.
    pub fn next_caller(
        &mut self,
        mut watch: impl FnMut(&mut A::Stream, usize) -> io::Result<()>,
        mut is_valid: impl FnMut(&Greeting) -> bool,
    ) -> io::Result<Option<Caller<A::Stream>>> {
        let (mut attempts, mut exhausted) = (0, false);
        loop {
            let caller = if let Some(number) = self.readable.pop_first() {
                self.read_greeting(number, &mut is_valid)
            } else if std::mem::take(&mut exhausted) || self.unproven.len() > self.limit {
                self.evict_oldest(&mut is_valid)
            } else if attempts == ACCEPT_LIMIT {
                self.has_backlog = true;
                return Ok(None);
            } else {
                attempts += 1;
                match self.socket.accept() {
                    Ok(stream) => self.add(stream, &mut watch)?,
                    Err(error) => match error.kind() {
                        ErrorKind::WouldBlock => {
                            self.has_backlog = false;
                            return Ok(None);
                        }
                        ErrorKind::ConnectionAborted | ErrorKind::Interrupted => {}
                        kind if kind == ErrorKind::InvalidInput || self.unproven.is_empty() => {
                            return Err(error);
                        }
                        _ => exhausted = true,
                    },
                }
                None
            };
            if caller.is_some() {
                return Ok(caller);
            }
        }
    }

    fn add(
        &mut self,
        mut stream: A::Stream,
        watch: impl FnOnce(&mut A::Stream, usize) -> io::Result<()>,
    ) -> io::Result<()> {
        self.last_number += 1;
        watch(&mut stream, self.last_number)?;
        self.unproven.insert(self.last_number, (stream, Partial::default()));
        self.readable.insert(self.last_number);
        Ok(())
    }

    /// Reads from an unproven connection. Unless its greeting is still incomplete, it is handed out or closed.
    fn read_greeting(
        &mut self,
        number: usize,
        is_valid: impl FnOnce(&Greeting) -> bool,
    ) -> Option<Caller<A::Stream>> {
        let (stream, partial) = self.unproven.get_mut(&number)?;
        let outcome = partial.read(stream).transpose()?;
        let (stream, _) = self.unproven.remove(&number)?;
        match outcome.map(Greeting::from_bytes) {
            Ok(greeting) if is_valid(&greeting) => return Some(Caller { stream, greeting }),
            Ok(_) => log!(debug, "refused a connection with an invalid or repeated greeting"),
            Err(cause) => log!(debug, "a connection ended before its greeting: {cause}"),
        }
        self.socket.refuse(stream);
        None
    }

    /// Closes the oldest unproven connection, unless its greeting has arrived by now.
    fn evict_oldest(&mut self, is_valid: impl FnOnce(&Greeting) -> bool) -> Option<Caller<A::Stream>> {
        let oldest = *self.unproven.keys().next()?;
        let caller = self.read_greeting(oldest, is_valid);
        if let Some((stream, _)) = self.unproven.remove(&oldest) {
            log!(debug, "closed the oldest connection without a greeting, to make room");
            self.socket.refuse(stream);
        }
        caller
    }
}
