//! Opening, authenticating and closing connections.
//!
//! The connecting side's frames follow its greeting at once, so a first send does not wait for the receiver to
//! enter MPI. A replayed greeting is useless: it is addressed to one lane of one process, which accepts only one
//! connection from each peer.

use std::io;

use rmpi_control::handshake::{Answer, Greeting, Purpose};
use rmpi_control::key::Proof;
use rmpi_control::listener::{Caller, LISTENING_SOCKET, Partial};
use rmpi_control::log;

use super::{Connection, LISTENER, Network, State, Stream, Tcp};
use crate::Peer;
use crate::frame::{Fault, Flow};

impl<N: Network> Tcp<N> {
    /// Stores a connection. `watch` is [`Network::watch`] or [`Network::rewatch`].
    fn insert(
        &mut self,
        mut stream: N::Stream,
        peer: Peer,
        state: State,
        watch: fn(&mut N, &mut N::Stream, usize) -> io::Result<()>,
    ) -> io::Result<usize> {
        let index = self.vacant.last().copied().unwrap_or(self.connections.len());
        watch(&mut self.network, &mut stream, index)?;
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
    pub(super) fn connect(&mut self, peer: Peer) -> Option<usize> {
        let contact = self.route(peer).contact.clone();
        log!(debug, "lane {} connects to rank {} at {}", self.lane, contact.name.index, contact.address);
        let attempt = self.network.nonce().and_then(|nonce| {
            let stream = self.network.connect(contact.address)?;
            let purpose = Purpose::Data { to: contact.name, lane: self.lane as u8 };
            let greeting = Greeting::from_process(&contact.key, purpose, self.me, nonce);
            let bytes = greeting.to_bytes();
            let state = State::Connecting(Box::new((greeting, Partial::default())));
            let index = self.insert(stream, peer, state, N::watch)?;
            self.connection(index).writer.queue_raw(&bytes);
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

    /// Takes the connections whose greetings have arrived. Returns whether there were any.
    #[cold]
    pub(super) fn accept(&mut self) -> io::Result<bool> {
        let mut accepted = false;
        for listener in 0..self.listeners.len() {
            while let Some(caller) = self.next_caller(listener)? {
                self.on_greeting(caller)?;
                accepted = true;
            }
            let (listener, _) = &mut self.listeners[listener];
            if listener.has_backlog() {
                self.network.rearm(listener.socket_mut(), LISTENER | LISTENING_SOCKET)?;
            }
        }
        Ok(accepted)
    }

    fn next_caller(&mut self, listener: usize) -> io::Result<Option<Caller<N::Stream>>> {
        let purpose = Purpose::Data { to: self.me, lane: self.lane as u8 };
        let (listener, _) = &mut self.listeners[listener];
        // A peer sends its greeting only when it next polls, so all of them may owe it at once.
        listener.expect(self.names.len());
        listener.next_caller(
            |stream, number| self.network.watch(stream, LISTENER | number),
            |greeting| {
                let route =
                    self.names.get(&greeting.sender()).and_then(|peer| self.routes[peer.index()].as_ref());
                route.is_some_and(|route| !route.accepted && greeting.proves(&route.contact.key, purpose))
            },
        )
    }

    fn on_greeting(&mut self, Caller { stream, greeting }: Caller<N::Stream>) -> io::Result<()> {
        let (me, peer) = (self.me, self.names[&greeting.sender()]);
        let index = self.insert(stream, peer, State::Crossed, N::rewatch)?;
        self.mark_ready(index);
        let (lane, route) = (self.lane, self.route(peer));
        route.accepted = true;
        let crossed = if route.sender.is_some() { ", crossed with ours" } else { "" };
        log!(debug, "lane {lane} accepted a connection from rank {}{crossed}", greeting.sender().index);
        let answer = if route.sender.is_none() {
            route.sender = Some(index);
            Answer::Accepted
        } else if me > greeting.sender() {
            route.successor = Some(index);
            Answer::Crossed
        } else {
            // The peer will close this connection, and an answer that lay unread then would reset it.
            return Ok(());
        };
        let answer = greeting.answer(&route.contact.key, answer);
        let connection = self.connection(index);
        connection.state = State::Open;
        connection.writer.queue_raw(&answer);
        self.flush(index);
        Ok(())
    }

    /// Reads a connection that carries no frames now, for its answer or its end. Returns whether its state changed.
    #[cold]
    pub(super) fn read_handshake(&mut self, index: usize) -> bool {
        let Connection { stream, state, .. } = self.connection(index);
        match state {
            State::Connecting(handshake) => match (handshake.0.clone(), handshake.1.read(stream)) {
                (_, Ok(None)) => return false,
                (greeting, Ok(Some(reply))) => self.on_answer(index, &greeting, &reply),
                (_, Err(cause)) => self.fail(index, cause),
            },
            State::Draining => match Partial::<1>::default().read(stream) {
                Ok(None) => return false,
                end => self.end_draining(index, end.err()),
            },
            State::Held | State::Crossed | State::Open => return false,
        }
        true
    }

    fn on_answer(&mut self, index: usize, greeting: &Greeting, reply: &Proof) {
        let peer = self.connection(index).peer;
        let route = self.route(peer);
        let state = match greeting.read_answer(&route.contact.key, reply) {
            Some(Answer::Crossed) if !route.crossed_ended => State::Held,
            Some(Answer::Crossed | Answer::Accepted) => State::Open,
            None => {
                let cause = io::Error::other("the process that answered does not know the job's key");
                return self.fail(index, cause);
            }
        };
        self.connection(index).state = state;
        self.mark_ready(index);
    }

    /// Moves from our crossed connection to the peer's, once the kernel has all that we sent on ours.
    pub(super) fn leave_crossed_connection(&mut self, peer: Peer) {
        let route = self.route(peer);
        if let (Some(ours), Some(theirs)) = (route.sender, route.successor)
            && self.connection(ours).writer.is_flushed()
        {
            let route = self.route(peer);
            (route.sender, route.successor) = (Some(theirs), None);
            let connection = self.connection(ours);
            connection.state = State::Draining;
            if let Err(cause) = connection.stream.finish() {
                self.fail(ours, cause);
            }
        }
    }

    /// Closes our crossed connection once it is readable. Anything but a clean end of the stream is a fault.
    fn end_draining(&mut self, index: usize, cause: Option<io::Error>) {
        let cause = cause.unwrap_or_else(|| io::Error::other("the other end answered a crossed connection"));
        if cause.kind() == io::ErrorKind::UnexpectedEof && self.connection(index).is_acknowledged() {
            self.close(index);
        } else {
            self.fail(index, cause);
        }
    }

    /// Handles the end of a connection's stream, which is expected only of the peer's crossed connection.
    #[cold]
    pub(super) fn on_eof(&mut self, index: usize) -> Flow {
        let Connection { state, reader, peer, .. } = self.connection(index);
        let peer = *peer;
        if !(matches!(state, State::Crossed) && reader.is_between_frames()) {
            self.fail(index, io::Error::new(io::ErrorKind::UnexpectedEof, "the other end closed it"));
            return Flow::Continue;
        }
        self.close(index);
        let route = self.route(peer);
        route.crossed_ended = true;
        if let Some(ours) = route.sender
            && matches!(self.connection(ours).state, State::Held)
        {
            self.connection(ours).state = State::Open;
            self.mark_ready(ours);
        }
        Flow::Continue
    }
}
