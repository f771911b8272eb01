//! Making, proving and ending connections.

use std::io::{self, Read};
use std::net::Shutdown;

use mio::net::TcpStream;
use mio::{Interest, Token};
use zerocopy::{FromBytes, IntoBytes};

use super::hello::{Hello, Purpose};
use super::{Connection, State, Tcp};
use crate::Peer;
use crate::frame::{Fault, Flow};
use crate::region::retry;
use rmpi_control::descriptors::above_stdio;
use rmpi_control::key::random;

/// Unproven connections that are kept, beyond one for each peer. The oldest makes way for a new one.
const STRANGERS: usize = 64;

/// Reads no further than the end of a greeting. Returns it once it is whole.
fn read_hello(mut stream: &TcpStream, so_far: &mut Vec<u8>) -> io::Result<Option<Hello>> {
    let mut rest = [0; size_of::<Hello>()];
    while so_far.len() < rest.len() {
        let missing = rest.len() - so_far.len();
        match retry(|| stream.read(&mut rest[..missing])) {
            Ok(0) => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the other end closed it")),
            Ok(got) => so_far.extend_from_slice(&rest[..got]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            Err(error) => return Err(error),
        }
    }
    Ok(Hello::read_from_bytes(so_far).ok())
}

impl Tcp {
    fn adopt(&mut self, mut stream: TcpStream, peer: Peer, state: State) -> io::Result<usize> {
        stream.set_nodelay(true)?;
        let index = self.vacant.last().copied().unwrap_or(self.connections.len());
        self.epoll.registry().register(&mut stream, Token(index), Interest::READABLE | Interest::WRITABLE)?;
        if self.vacant.pop().is_none() {
            self.connections.push(None);
        }
        let (reader, writer) = Default::default();
        self.connections[index] =
            Some(Connection { stream, peer, state, reader, writer, ready: false, closing: false });
        Ok(index)
    }

    /// Opens a connection, on which frames can be queued at once.
    #[cold]
    pub(super) fn call(&mut self, peer: Peer) -> Option<usize> {
        let contact = self.route(peer).contact.clone();
        let attempt = random().and_then(|nonce| {
            let stream = above_stdio(|| TcpStream::connect(contact.address))?;
            let index = self.adopt(stream, peer, State::Calling(nonce, Vec::new()))?;
            let hello = Hello::new(Purpose::Call, self.me, contact.name, self.lane, nonce, &contact.key);
            self.connection(index).writer.greet(hello.as_bytes());
            Ok(index)
        });
        match attempt {
            Ok(index) => self.route(peer).sender = Some(index),
            Err(cause) => {
                self.faults.push_back(Fault::Connect { peer, address: contact.address, cause });
            }
        }
        self.route(peer).sender
    }

    #[cold]
    pub(super) fn accept(&mut self, listener: usize) -> io::Result<()> {
        loop {
            match retry(|| self.listeners[listener].accept()) {
                Ok((stream, _)) => {
                    if self.strangers.len() >= self.names.len() + STRANGERS {
                        self.dismiss_stranger();
                    }
                    // A caller that has reset its connection already is no loss.
                    let Ok(()) = stream.set_nodelay(true) else { continue };
                    let index = self.adopt(stream, Peer(u32::MAX), State::Stranger(Vec::new()))?;
                    self.strangers.push_back(index);
                    self.read_greeting(index);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) if self.strangers.is_empty() => return Err(error),
                Err(_) => self.dismiss_stranger(),
            }
        }
    }

    /// Closes the oldest unproven connection, unless its proof has come by now.
    fn dismiss_stranger(&mut self) {
        if let Some(&index) = self.strangers.front()
            && !self.read_greeting(index)
        {
            self.close(index);
        }
    }

    /// Reads a connection that brings no frames now: its greeting, or its end. Returns whether that has settled its fate.
    #[cold]
    pub(super) fn read_greeting(&mut self, index: usize) -> bool {
        let Connection { stream, state, .. } = self.connection(index);
        match state {
            State::Stranger(so_far) => match read_hello(stream, so_far) {
                Ok(None) => return false,
                Ok(Some(hello)) => self.take_call(index, &hello),
                Err(_) => self.close(index),
            },
            State::Calling(nonce, so_far) => match (*nonce, read_hello(stream, so_far)) {
                (_, Ok(None)) => return false,
                (nonce, Ok(Some(hello))) => self.take_answer(index, &hello, nonce),
                (_, Err(cause)) => self.lose(index, cause),
            },
            State::Draining => match read_hello(stream, &mut Vec::new()) {
                Ok(None) => return false,
                end => self.end_draining(index, end.err()),
            },
            State::Held | State::Crossed | State::Open => return false,
        }
        true
    }

    fn take_call(&mut self, index: usize, hello: &Hello) {
        let (me, lane, caller) = (self.me, self.lane, hello.sender());
        let Some(&peer) = self.names.get(&caller) else { return self.close(index) };
        let route = self.route(peer);
        if route.called_us || !hello.proves(Purpose::Call, me, lane, &route.contact.key) {
            return self.close(index);
        }
        route.called_us = true;
        let purpose = if route.sender.is_none() {
            route.sender = Some(index);
            Some(Purpose::Answer)
        } else if me > caller {
            route.successor = Some(index);
            Some(Purpose::CrossedAnswer)
        } else {
            // An answer would lie unread when the caller closes, and that resets the connection.
            None
        };
        let answer =
            purpose.map(|purpose| Hello::new(purpose, me, caller, lane, hello.nonce, &route.contact.key));
        self.strangers.retain(|&each| each != index);
        self.mark_ready(index);
        let connection = self.connection(index);
        connection.peer = peer;
        connection.state = if answer.is_some() { State::Open } else { State::Crossed };
        if let Some(answer) = answer {
            connection.writer.greet(answer.as_bytes());
            self.flush(index);
        }
    }

    fn take_answer(&mut self, index: usize, hello: &Hello, nonce: [u8; 16]) {
        let (me, lane, peer) = (self.me, self.lane, self.connection(index).peer);
        let route = self.route(peer);
        let proves = |purpose| {
            hello.sender() == route.contact.name
                && hello.nonce == nonce
                && hello.proves(purpose, me, lane, &route.contact.key)
        };
        let state = if proves(Purpose::Answer) {
            State::Open
        } else if proves(Purpose::CrossedAnswer) {
            if route.crossed_call_ended { State::Open } else { State::Held }
        } else {
            return self
                .lose(index, io::Error::other("the process that answered does not know the job's key"));
        };
        self.connection(index).state = state;
        self.mark_ready(index);
    }

    /// Moves from our crossed call to the peer's, once all that we sent on ours is with the kernel.
    pub(super) fn leave_crossed_call(&mut self, peer: Peer) {
        let route = self.route(peer);
        if let (Some(ours), Some(theirs)) = (route.sender, route.successor)
            && self.connection(ours).writer.is_flushed()
        {
            let route = self.route(peer);
            (route.sender, route.successor) = (Some(theirs), None);
            let connection = self.connection(ours);
            connection.state = State::Draining;
            if let Err(cause) = connection.stream.shutdown(Shutdown::Write) {
                self.lose(ours, cause);
            }
        }
    }

    /// Closes our crossed call, on which something has come. That should be the end of the stream.
    fn end_draining(&mut self, index: usize, cause: Option<io::Error>) {
        let cause = cause.unwrap_or_else(|| io::Error::other("the other end answered a crossed call"));
        if cause.kind() == io::ErrorKind::UnexpectedEof && self.connection(index).is_acknowledged() {
            self.close(index);
        } else {
            self.lose(index, cause);
        }
    }

    /// Handles the end of a connection's stream.
    #[cold]
    pub(super) fn hang_up(&mut self, index: usize) -> Flow {
        let Connection { state, reader, peer, .. } = self.connection(index);
        let peer = *peer;
        if !(matches!(state, State::Crossed) && reader.is_between_frames()) {
            self.lose(index, io::Error::new(io::ErrorKind::UnexpectedEof, "the other end closed it"));
            return Flow::Continue;
        }
        self.close(index);
        let route = self.route(peer);
        route.crossed_call_ended = true;
        if let Some(ours) = route.sender
            && matches!(self.connection(ours).state, State::Held)
        {
            self.connection(ours).state = State::Open;
            self.mark_ready(ours);
        }
        Flow::Continue
    }
}
