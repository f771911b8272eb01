//! Opening, authenticating and closing connections.
//!
//! The connecting side's frames follow its greeting at once, so a first send does not wait for the receiver to
//! enter MPI. A replayed greeting is useless: it is addressed to one lane of one process, which accepts only one
//! connection from each peer, or for a session only one of a later dial.

use std::collections::HashMap;
use std::io;

use rmpi_control::handshake::{Answer, Greeting, Purpose};
use rmpi_control::key::Proof;
use rmpi_control::listener::{Caller, LISTENING_SOCKET, Partial};
use rmpi_control::{ProcessName, log};

use super::liveness::Liveness;
use super::reader::Reader;
use super::session::Session;
use super::stream::ByteStream;
use super::writer::Writer;
use super::{Connection, Contact, LISTENER, Network, Route, Siblings, State, Stream, Tcp};
use crate::Peer;
use crate::frame::{Fault, Flow};

/// The peer that has a name, among those that have been added and the `siblings` of `me`.
fn peer_named(
    name: ProcessName,
    added: &HashMap<ProcessName, Peer>,
    me: ProcessName,
    siblings: Option<&Siblings>,
) -> Option<Peer> {
    let is_sibling = name.job == me.job && siblings.is_some_and(|siblings| name.index < siblings.count);
    if is_sibling { Some(Peer(name.index)) } else { added.get(&name).copied() }
}

impl<N: Network> Tcp<N> {
    /// Stores a connection that has no socket yet.
    fn insert(&mut self, peer: Peer, state: State) -> usize {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.connections.push(None);
            self.connections.len() - 1
        });
        let (now, is_leaving) = (self.network.now(), self.is_leaving);
        let Contact { policy, key, .. } = &self.route(peer).contact;
        let mut session = policy.tcp_only_option().map(|_| Box::new(Session::new(*policy, key.clone())));
        session.iter_mut().filter(|_| is_leaving).for_each(|session| session.prepare_to_exit());
        let liveness = Liveness::new(*policy, now);
        self.next_check = self.next_check.into_iter().chain([now + liveness.check_interval()]).min();
        self.connections[index] = Some(Connection {
            stream: ByteStream { socket: None, session },
            peer,
            state,
            reader: Reader::default(),
            writer: Writer::default(),
            ready: false,
            closing: false,
            was_acknowledged: false,
            liveness,
        });
        index
    }

    /// Opens a connection, on which frames can be queued at once.
    #[cold]
    pub(super) fn connect(&mut self, peer: Peer) -> Option<usize> {
        let Contact { name, address, key, policy, .. } = self.route(peer).contact.clone();
        let index = if policy.tcp_only_option().is_some() {
            self.insert(peer, State::Open)
        } else {
            let nonce = self.network.nonce();
            let nonce =
                nonce.map_err(|cause| self.faults.push_back(Fault::Connect { peer, address, cause })).ok()?;
            let purpose = Purpose::Data { to: name, lane: self.lane as u8 };
            let greeting = Greeting::from_process(&key, purpose, self.me, nonce);
            let bytes = greeting.to_bytes();
            let index = self.insert(peer, State::Connecting(Box::new((greeting, Partial::default()))));
            self.connection(index).writer.queue_raw(&bytes);
            index
        };
        self.route(peer).sender = Some(index);
        self.dial(index);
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
        listener.expect(self.routes.places());
        listener.next_caller(
            |stream, number| self.network.watch(stream, LISTENER | number),
            |greeting| {
                let siblings = self.siblings.as_ref();
                let Some(peer) = peer_named(greeting.sender(), &self.names, self.me, siblings) else {
                    return false;
                };
                let is_new = |route: &Route| {
                    let connection = route.sender.and_then(|index| self.connections[index].as_ref());
                    match connection.and_then(|connection| connection.stream.session.as_ref()) {
                        Some(session) => session.welcomes(greeting),
                        None => !route.accepted,
                    }
                };
                match self.routes.get(peer) {
                    Some(route) => {
                        route.failure.is_none()
                            && is_new(route)
                            && greeting.proves(&route.contact.key, purpose)
                    }
                    None => siblings.is_some_and(|siblings| greeting.proves(&siblings.key, purpose)),
                }
            },
        )
    }

    /// Gives a connection the socket that its peer has dialled, in place of any that it has.
    fn adopt(&mut self, index: usize, mut socket: N::Stream) -> io::Result<()> {
        self.network.rewatch(&mut socket, index)?;
        let (has_progressed, now) = (self.drop_socket(index, None), self.network.now());
        let connection = self.connection(index);
        connection.stream.attach(socket);
        connection.liveness.on_accepted(has_progressed, now);
        self.mark_ready(index);
        Ok(())
    }

    fn on_greeting(&mut self, Caller { stream, greeting }: Caller<N::Stream>) -> io::Result<()> {
        let (me, lane) = (self.me, self.lane);
        let peer = peer_named(greeting.sender(), &self.names, me, self.siblings.as_ref())
            .expect("it has been let in");
        if self.routes.get(peer).is_none() {
            self.newcomers.push(peer);
        }
        let route = self.route(peer);
        route.accepted = true;
        let (ours, key) = (route.sender, route.contact.key.clone());
        let crossed = if ours.is_some() { ", crossed with ours" } else { "" };
        log!(debug, "lane {lane} accepted a connection from rank {}{crossed}", greeting.sender().index);
        if route.contact.policy.tcp_only_option().is_some() {
            return self.on_sessions_greeting(peer, Caller { stream, greeting });
        }
        let (index, answer) = match ours {
            // Our dial has not got through, and behind a firewall never will. Its frames take the peer's way.
            Some(ours) if !self.connection(ours).stream.has_written() => (ours, Some(Answer::Accepted)),
            None => (self.insert(peer, State::Open), Some(Answer::Accepted)),
            Some(_) if me > greeting.sender() => (self.insert(peer, State::Open), Some(Answer::Crossed)),
            // The peer will close this connection, and an answer that lay unread then would reset it.
            Some(_) => (self.insert(peer, State::Crossed), None),
        };
        self.adopt(index, stream)?;
        let Some(answer) = answer else { return Ok(()) };
        let route = self.route(peer);
        *if answer == Answer::Crossed { &mut route.successor } else { &mut route.sender } = Some(index);
        let connection = self.connection(index);
        connection.state = State::Open;
        let our_greeting = if ours == Some(index) { Greeting::SIZE } else { 0 };
        connection.writer.replace_raw(our_greeting, &greeting.answer(&key, answer));
        self.flush(index);
        Ok(())
    }

    /// Of two dials that cross, the one of the lower name is kept.
    fn on_sessions_greeting(
        &mut self,
        peer: Peer,
        Caller { stream, greeting }: Caller<N::Stream>,
    ) -> io::Result<()> {
        let index = self.route(peer).sender.unwrap_or_else(|| self.insert(peer, State::Open));
        self.route(peer).sender = Some(index);
        let (is_lower, ours) = (self.me < greeting.sender(), &mut self.connection(index).stream);
        if is_lower && ours.has_written() && ours.session.as_mut().is_some_and(|it| it.insists_on_own_dial())
        {
            stream.abort();
            return Ok(());
        }
        self.adopt(index, stream)?;
        self.connection(index).stream.session.as_mut().expect("the policy asks for one").accept(greeting);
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
