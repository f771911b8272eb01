//! Frames over TCP: one lane's listener and connections.
//!
//! A pair connects on its first frame. If both connect at once, the connections are *crossed*, and each side has
//! already sent frames on its own. The process with the higher name then flushes its connection, shuts it down for
//! writing, and goes on in the other one. The lower reads nothing from that until it has seen the first one end.
//!
//! A pair that retransmits or encrypts has a *session* below its frames. That sends nothing before its handshake is
//! complete, so it never has crossed connections. `liveness` says when any socket is dead, and `redial` acts on that.
//!
//! Every system call, and the time, comes through a [`Network`].

mod connect;
mod frames;
pub(crate) mod kernel;
mod liveness;
mod network;
mod policy;
mod queue;
mod reader;
mod redial;
mod session;
mod stream;
mod writer;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Instant;

use rmpi_control::handshake::{Answer, Greeting};
use rmpi_control::listener::{LISTENING_SOCKET, Partial};
use rmpi_control::{Key, Listener, ProcessName, log};

use self::liveness::Liveness;
pub use self::network::{Event, Health, Network, Output, Stream};
pub use self::policy::Policy;
use self::reader::Reader;
pub use self::redial::Repairs;
pub use self::session::Mishaps;
use self::session::Session;
use self::stream::ByteStream;
use self::writer::Writer;
use crate::frame::{Fault, Flow, Sink};
use crate::transport::Transport;
use crate::{Peer, PeerTable};

/// Set in the tokens of listeners, whose other bits are one of a [`Listener`]'s numbers.
const LISTENER: usize = 1 << (usize::BITS - 1);
/// One poll in this many asks epoll. The others try only the socket that was last used, which saves
/// a system call when the guess is right and delays the other sockets when it is wrong.
const EPOLL_EVERY: u32 = 4;
/// Reads from one socket in one poll, so that no sender or lock is held for long.
const READS: usize = 4;

/// How to reach a process.
#[derive(Clone, Debug)]
pub struct Contact {
    /// Who it is.
    pub name: ProcessName,
    /// Where this lane of it listens.
    pub address: SocketAddr,
    /// Where else the same port may lead to it.
    pub other_addresses: Vec<IpAddr>,
    /// The secret that both ends know.
    pub key: Key,
    /// What both ends do with their connection.
    pub policy: Policy,
}

impl Contact {
    fn address_count(&self) -> usize {
        1 + self.other_addresses.len()
    }

    fn address_at(&self, index: usize) -> SocketAddr {
        index
            .checked_sub(1)
            .map_or(self.address, |other| (self.other_addresses[other], self.address.port()).into())
    }
}

/// The processes of this one's job. A transport keeps nothing for one of them until the two talk.
pub struct Siblings {
    /// Their number, with this one.
    pub count: u32,
    /// The job's key.
    pub key: Key,
    /// What they do with their connections.
    pub policy: Policy,
}

struct Route {
    contact: Contact,
    /// The connection on which we send.
    sender: Option<usize>,
    /// After connections have crossed, the connection that we move to once ours is flushed.
    successor: Option<usize>,
    /// The peer's connection has been accepted. A second one would be a replay.
    accepted: bool,
    /// The peer's crossed connection has been read to its end.
    crossed_ended: bool,
    /// Why a connection has failed. Nothing is sent after that, since it would arrive in place of what was lost.
    failure: Option<String>,
    /// The caller knows that the peer has died.
    is_abandoned: bool,
}

impl Route {
    fn new(contact: Contact) -> Route {
        Route {
            contact,
            sender: None,
            successor: None,
            accepted: false,
            crossed_ended: false,
            failure: None,
            is_abandoned: false,
        }
    }
}

enum State {
    /// Our connection, with the greeting that we sent and as much of the answer as has arrived.
    Connecting(Box<(Greeting, Partial<{ Answer::SIZE }>)>),
    /// Our connection, whose incoming frames must wait until the peer's crossed connection has ended.
    Held,
    /// The peer's crossed connection.
    Crossed,
    /// Our crossed connection, shut down for writing. It stays open until the peer has read it and closed it:
    /// the kernel gives up on the data of a closed socket if the reader takes none for some minutes.
    Draining,
    Open,
}

struct Connection<S> {
    stream: ByteStream<S>,
    peer: Peer,
    state: State,
    reader: Reader,
    writer: Writer,
    /// It is in `Tcp::ready`.
    ready: bool,
    /// The other end has closed, so only a read of nothing shows that all has been read.
    closing: bool,
    /// The peer's host had every byte when the last open socket failed.
    was_acknowledged: bool,
    liveness: Liveness,
}

impl<S: Stream> Connection<S> {
    /// Whether its handshake is complete.
    fn is_open(&self) -> bool {
        !matches!(self.state, State::Connecting(_))
            && self.stream.session.as_ref().is_none_or(|it| it.is_open())
    }

    /// Whether the kernel has every byte, and none is needed from the sender's memory again.
    #[inline]
    fn is_flushed(&self) -> bool {
        let has_loans = self.stream.session.as_ref().is_some_and(|session| session.has_loans());
        self.writer.is_flushed() && self.stream.is_flushed() && !has_loans
    }

    /// Whether the peer's host has acknowledged every byte.
    fn is_acknowledged(&self) -> bool {
        self.writer.is_flushed() && self.stream.is_acknowledged()
    }
}

/// One lane's TCP [`Transport`].
pub struct Tcp<N: Network> {
    me: ProcessName,
    lane: usize,
    network: N,
    /// Empty between polls.
    events: Vec<Event>,
    listeners: Vec<(Listener<N::Acceptor>, SocketAddr)>,
    connections: Vec<Option<Connection<N::Stream>>>,
    vacant: Vec<usize>,
    routes: PeerTable<Route>,
    siblings: Option<Siblings>,
    /// Those of them that have connected before they had an address here. The owner takes them.
    pub(crate) newcomers: Vec<Peer>,
    /// The peers that have been added one by one.
    names: HashMap<ProcessName, Peer>,
    /// Connections that may have more to read, which epoll will not report again.
    ready: VecDeque<usize>,
    /// Connections that have sent since the last poll, or that owe an acknowledgement by the next.
    bursting: Vec<usize>,
    /// Peers whose sessions have borrowed a sender's memory.
    lenders: Vec<Peer>,
    /// The connection that was last used.
    expected: Option<usize>,
    polls: u32,
    /// Faults that no poll has returned yet. The caller may tolerate one, so each is reported.
    faults: VecDeque<Fault>,
    /// When the sockets are next checked, if there are connections, and when one is next dialled.
    next_check: Option<Instant>,
    next_redial: Option<Instant>,
    /// Those of the connections that have been closed.
    past_repairs: Vec<Repairs>,
    /// This process is about to exit.
    is_leaving: bool,
}

impl<N: Network> Tcp<N> {
    /// A transport that neither listens nor knows any peer yet.
    pub fn new(network: N, me: ProcessName, lane: usize) -> Tcp<N> {
        Tcp {
            me,
            lane,
            network,
            events: Vec::new(),
            listeners: Vec::new(),
            connections: Vec::new(),
            vacant: Vec::new(),
            routes: PeerTable::new(0),
            siblings: None,
            newcomers: Vec::new(),
            names: HashMap::new(),
            ready: VecDeque::new(),
            bursting: Vec::new(),
            lenders: Vec::new(),
            expected: None,
            polls: 0,
            faults: VecDeque::new(),
            next_check: None,
            next_redial: None,
            past_repairs: Vec::new(),
            is_leaving: false,
        }
    }

    /// Where it listens on `address`. If it does not yet, it starts to.
    pub fn listen_on(&mut self, address: IpAddr) -> io::Result<SocketAddr> {
        let covers = |bound: IpAddr| {
            bound == address || (bound.is_unspecified() && (bound.is_ipv6() || address.is_ipv4()))
        };
        if let Some((_, bound)) = self.listeners.iter().find(|(_, bound)| covers(bound.ip())) {
            return Ok((address, bound.port()).into());
        }
        let (socket, bound) = self.network.listen(address, LISTENER | LISTENING_SOCKET)?;
        log!(debug, "lane {} listens at {bound}", self.lane);
        self.listeners.push((Listener::new(socket), bound));
        Ok(bound)
    }

    /// Lets the processes of this job connect. It comes before any peer is added, and each needs an address to be sent to.
    pub fn join_job(&mut self, siblings: Siblings) {
        (self.routes, self.siblings) = (PeerTable::new(siblings.count as usize), Some(siblings));
    }

    /// Makes a process reachable, and lets it connect.
    pub fn add_peer(&mut self, peer: Peer, contact: Contact) {
        self.names.insert(contact.name, peer);
        self.routes.insert(peer, Route::new(contact));
    }

    /// Says where a peer listens.
    pub fn set_address(&mut self, peer: Peer, address: SocketAddr, other_addresses: Vec<IpAddr>) {
        let contact = &mut self.route(peer).contact;
        (contact.address, contact.other_addresses) = (address, other_addresses);
    }

    /// Asks the peers to acknowledge at once what this process may have to send again.
    pub fn prepare_to_exit(&mut self) {
        self.is_leaving = true;
        for index in 0..self.connections.len() {
            if let Some(session) = self.connections[index].as_mut().and_then(|it| it.stream.session.as_mut())
            {
                session.prepare_to_exit();
                self.flush(index);
            }
        }
    }

    /// Whether no peer can need anything sent again.
    pub fn may_exit(&self) -> bool {
        self.connections
            .iter()
            .flatten()
            .filter_map(|it| it.stream.session.as_ref())
            .all(|it| it.is_confirmed())
    }

    /// Ends the sessions, in a way that tells their peers not to dial again. Nothing is sent afterwards.
    pub fn close_sessions(&mut self) {
        let peers =
            self.connections.iter().flatten().filter(|it| it.stream.session.is_some()).map(|it| it.peer);
        for peer in Vec::from_iter(peers) {
            self.listeners.clear();
            self.abandon(peer);
        }
    }

    #[inline]
    fn route(&mut self, peer: Peer) -> &mut Route {
        self.routes.get_or_make(peer, || {
            let Siblings { key, policy, .. } =
                self.siblings.as_ref().expect("other peers are added with a route");
            let (name, address) =
                (ProcessName { index: peer.0, ..self.me }, (Ipv4Addr::UNSPECIFIED, 0).into());
            Route::new(Contact {
                name,
                address,
                other_addresses: Vec::new(),
                key: key.clone(),
                policy: *policy,
            })
        })
    }

    fn connection(&mut self, index: usize) -> &mut Connection<N::Stream> {
        self.connections[index].as_mut().expect("closed connections are forgotten")
    }

    #[inline]
    fn session_to(&mut self, peer: Peer) -> Option<&mut Session> {
        let index = self.route(peer).sender?;
        self.connection(index).stream.session.as_deref_mut()
    }

    fn close(&mut self, index: usize) {
        // A child that was forked may hold the socket open, so closing alone would not do.
        if let Some(mut connection) = self.connections[index].take() {
            self.past_repairs.extend(self.repairs_of(&connection));
            connection.stream.socket.iter_mut().for_each(|socket| self.network.unwatch(&mut socket.stream));
            let _ = connection.stream.finish();
            self.vacant.push(index);
        }
        self.ready.retain(|&each| each != index);
        self.bursting.retain(|&each| each != index);
        self.expected.take_if(|each| *each == index);
    }

    /// Delivers what has arrived, and writes what is queued. Returns whether anything happened.
    /// Only a thorough poll is sure to look at every socket.
    fn poll_connections(&mut self, thorough: bool, sink: &mut impl Sink) -> Result<bool, Fault> {
        while let Some(index) = self.bursting.pop() {
            let Connection { writer, stream, .. } = self.connection(index);
            writer.end_burst(stream);
            if stream.session.as_ref().is_some_and(|session| session.owes_record()) {
                self.flush(index);
            }
        }
        let mut happened = false;
        self.polls = self.polls.wrapping_add(1);
        match self.expected.filter(|_| !thorough && !self.polls.is_multiple_of(EPOLL_EVERY)) {
            Some(index) => self.mark_ready(index),
            None => {
                happened = self.ask_epoll()?;
                self.run_timers();
            }
        }
        for _ in 0..self.ready.len() {
            let Some(index) = self.ready.pop_front() else { break };
            self.connection(index).ready = false;
            let outcome = self.receive(index, sink)?;
            happened |= outcome.is_some() | self.serve_session(index, outcome.is_some());
            if outcome == Some(Flow::Stop) {
                break;
            }
        }
        if !self.lenders.is_empty() {
            happened |= self.poll_loans(thorough && !happened);
        }
        self.faults.pop_front().map_or(Ok(happened), Err)
    }

    fn mark_ready(&mut self, index: usize) {
        if !std::mem::replace(&mut self.connection(index).ready, true) {
            self.ready.push_back(index);
        }
    }

    /// Returns whether a blocked connection has got room, or a new one has been accepted.
    fn ask_epoll(&mut self) -> Result<bool, Fault> {
        match self.network.poll(&mut self.events) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(true),
            result => result?,
        }
        if self.events.is_empty() {
            return Ok(false);
        }
        let mut events = std::mem::take(&mut self.events);
        let (mut unblocked, mut incoming) = (false, false);
        for event in events.drain(..) {
            let index = event.token;
            if index & LISTENER != 0 {
                // The token does not say which listener it is for. The others lose only a read.
                self.listeners.iter_mut().for_each(|(listener, _)| listener.notify(index & !LISTENER));
                incoming = true;
            }
            let Some(Some(connection)) = self.connections.get_mut(index) else { continue };
            connection.closing |= event.closed;
            let resume = event.writable && (connection.writer.blocked || !connection.stream.is_flushed());
            if event.readable || connection.closing {
                self.mark_ready(index);
            }
            if resume {
                unblocked = true;
                self.flush(index);
            }
        }
        self.events = events;
        let accepted = incoming && self.accept()?;
        Ok(unblocked || accepted)
    }

    fn flush(&mut self, index: usize) {
        let Connection { writer, stream, peer, .. } = self.connection(index);
        let peer = *peer;
        match stream.flush().and_then(|()| writer.flush(stream)) {
            Ok(()) => self.leave_crossed_connection(peer),
            Err(cause) => self.fail(index, cause),
        }
    }

    /// Writes what a session's last reads have made due or possible. Returns whether frames may have got room.
    #[inline(always)]
    fn serve_session(&mut self, index: usize, has_delivered: bool) -> bool {
        let Some(Connection { stream, writer, .. }) = &mut self.connections[index] else { return false };
        let Some(session) = &mut stream.session else { return false };
        let has_opened = session.take_opened();
        let has_room = session.take_released_room() || (writer.blocked && session.has_room());
        if has_opened || has_room || (session.owes_record() && !has_delivered) {
            self.flush(index);
        } else if session.owes_record() && !self.bursting.contains(&index) {
            // The caller may be about to reply, and the acknowledgement then needs no record of its own.
            self.bursting.push(index);
        }
        if self.connections[index].as_ref().is_some_and(|connection| connection.stream.has_failed()) {
            self.mark_ready(index);
        }
        has_opened || has_room
    }

    /// Reads from one connection. Returns `None` if nothing came, and else what the sink last returned.
    #[inline]
    fn receive(&mut self, index: usize, sink: &mut impl Sink) -> Result<Option<Flow>, Fault> {
        if !matches!(self.connection(index).state, State::Open | State::Crossed) {
            return Ok(self.read_handshake(index).then_some(Flow::Continue));
        }
        let Connection { stream, peer, reader, closing, .. } = self.connection(index);
        let mut outcome = (!reader.is_between_frames()).then(|| reader.deliver(*peer, sink)).transpose()?;
        let (mut reads, mut dry) = (0, false);
        while outcome != Some(Flow::Stop) && !dry && reads < READS {
            match reader.fill(&mut *stream) {
                Ok((0, _)) => return Ok(Some(self.on_eof(index))),
                Ok((got, asked)) => {
                    reads += 1;
                    dry = got < asked && !*closing;
                    outcome = Some(reader.deliver(*peer, sink)?);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => dry = true,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => {
                    self.fail(index, cause);
                    return Ok(Some(Flow::Continue));
                }
            }
        }
        let leftovers = outcome == Some(Flow::Stop) && !reader.is_between_frames();
        if dry && !leftovers && std::mem::take(&mut reader.owes_acknowledgement) {
            stream.acknowledge();
        }
        if !dry || leftovers {
            self.mark_ready(index);
        }
        if reads > 0 {
            self.expected = Some(index);
        }
        Ok(outcome)
    }
}
