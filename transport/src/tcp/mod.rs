//! Frames over TCP: one lane's listener and connections.
//!
//! A pair connects on its first frame. If both connect at once, the connections are *crossed*, and each side has
//! already sent frames on its own. The process with the higher name then flushes its connection, shuts it down for
//! writing, and goes on in the other one. The lower reads nothing from that until it has seen the first one end.

mod connect;
mod frames;
mod reader;
mod writer;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use socket2::SockRef;

use self::reader::Reader;
use self::writer::Writer;
use crate::Peer;
use crate::frame::{Fault, Flow, Head, Sink};
use rmpi_control::descriptors::above_stdio;
use rmpi_control::handshake::{Answer, Greeting};
use rmpi_control::listener::{LISTENING_SOCKET, Partial};
use rmpi_control::{Key, Listener, ProcessName, socket};

/// Set in the tokens of listeners, whose other bits are one of a [`Listener`]'s numbers.
const LISTENER: usize = 1 << (usize::BITS - 1);
/// One poll in this many asks epoll. The others try only the socket that was last used, which saves
/// a system call when the guess is right and delays the other sockets when it is wrong.
const EPOLL_EVERY: u32 = 4;
/// Reads from one socket in one poll, so that no sender or lock is held for long.
const READS: usize = 4;

fn listener_token(number: usize) -> Token {
    Token(LISTENER | number)
}

/// How to reach a process.
#[derive(Clone, Debug)]
pub struct Contact {
    /// Who it is.
    pub name: ProcessName,
    /// Where this lane of it listens.
    pub address: SocketAddr,
    /// The secret that both ends know.
    pub key: Key,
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

struct Connection {
    stream: TcpStream,
    peer: Peer,
    state: State,
    reader: Reader,
    writer: Writer,
    /// It is in `Tcp::ready`.
    ready: bool,
    /// The other end has closed, so only a read of nothing shows that all has been read.
    closing: bool,
}

impl Connection {
    /// Whether the peer's host has acknowledged every byte. It can be asked of a broken connection too.
    fn is_acknowledged(&self) -> bool {
        let mut unacknowledged: libc::c_int = 0;
        // SAFETY: `TIOCOUTQ` writes one int, to the local above, and `self.stream` keeps the descriptor open.
        let asked = unsafe { libc::ioctl(self.stream.as_raw_fd(), libc::TIOCOUTQ, &raw mut unacknowledged) };
        self.writer.is_flushed() && asked == 0 && unacknowledged == 0
    }
}

pub(crate) struct Tcp {
    me: ProcessName,
    lane: usize,
    epoll: Poll,
    events: Events,
    listeners: Vec<Listener<TcpListener>>,
    connections: Vec<Option<Connection>>,
    vacant: Vec<usize>,
    routes: Vec<Option<Route>>,
    names: HashMap<ProcessName, Peer>,
    /// Connections that may have more to read, which epoll will not report again.
    ready: VecDeque<usize>,
    /// Connections that have sent since the last poll.
    bursting: Vec<usize>,
    expected: Option<usize>,
    polls: u32,
    /// Faults that no poll has returned yet. The caller may tolerate one, so each is reported.
    faults: VecDeque<Fault>,
}

impl Tcp {
    pub fn new(me: ProcessName, lane: usize) -> io::Result<Tcp> {
        Ok(Tcp {
            me,
            lane,
            epoll: above_stdio(Poll::new)?,
            events: Events::with_capacity(256),
            listeners: Vec::new(),
            connections: Vec::new(),
            vacant: Vec::new(),
            routes: Vec::new(),
            names: HashMap::new(),
            ready: VecDeque::new(),
            bursting: Vec::new(),
            expected: None,
            polls: 0,
            faults: VecDeque::new(),
        })
    }

    /// Where it listens on `address`. If it does not yet, it starts to.
    pub fn listen_on(&mut self, address: IpAddr) -> io::Result<SocketAddr> {
        let mut bound = self.listeners.iter().filter_map(|listener| listener.socket().local_addr().ok());
        if let Some(found) = bound.find(|bound| bound.ip() == address) {
            return Ok(found);
        }
        let mut listener = socket::listen(address)?;
        self.epoll.registry().register(
            &mut listener,
            listener_token(LISTENING_SOCKET),
            Interest::READABLE,
        )?;
        let bound = listener.local_addr();
        self.listeners.push(Listener::new(listener));
        bound
    }

    /// A descriptor that is readable when a thorough poll has work.
    pub fn readiness(&self) -> io::Result<OwnedFd> {
        // SAFETY: `self.epoll` keeps the descriptor open during this call.
        unsafe { BorrowedFd::borrow_raw(self.epoll.as_raw_fd()) }.try_clone_to_owned()
    }

    pub fn add_route(&mut self, peer: Peer, contact: Contact) {
        if self.routes.len() <= peer.index() {
            self.routes.resize_with(peer.index() + 1, || None);
        }
        self.names.insert(contact.name, peer);
        self.routes[peer.index()] =
            Some(Route { contact, sender: None, successor: None, accepted: false, crossed_ended: false });
    }

    pub fn locate(&mut self, peer: Peer, address: SocketAddr) {
        self.route(peer).contact.address = address;
    }

    fn route(&mut self, peer: Peer) -> &mut Route {
        self.routes[peer.index()].as_mut().expect("every peer off this host has a route")
    }

    fn connection(&mut self, index: usize) -> &mut Connection {
        self.connections[index].as_mut().expect("closed connections are forgotten")
    }

    fn close(&mut self, index: usize) {
        // A child that was forked may hold the socket open, so closing alone would not do.
        if let Some(mut connection) = self.connections[index].take() {
            let _ = self.epoll.registry().deregister(&mut connection.stream);
            let _ = connection.stream.shutdown(std::net::Shutdown::Write);
            self.vacant.push(index);
        }
        self.ready.retain(|&each| each != index);
        self.bursting.retain(|&each| each != index);
        self.expected.take_if(|each| *each == index);
    }

    /// Closes a connection that has failed, and keeps the fault for the next poll.
    #[cold]
    fn fail(&mut self, index: usize, cause: io::Error) {
        let connection = self.connection(index);
        let (peer, connecting) = (connection.peer, matches!(connection.state, State::Connecting(..)));
        let undelivered = !connection.is_acknowledged();
        self.close(index);
        let route = self.route(peer);
        route.sender.take_if(|each| *each == index);
        route.successor.take_if(|each| *each == index);
        let address = route.contact.address;
        let fault = if connecting {
            Fault::Connect { peer, address, cause }
        } else {
            Fault::Lost { peer, undelivered, cause }
        };
        self.faults.push_back(fault);
    }

    /// Runs `write` on the connection to `to`, unless that has no room now.
    #[inline]
    fn write(&mut self, to: Peer, write: impl FnOnce(&mut Writer, &TcpStream) -> io::Result<()>) -> bool {
        let Some(index) = self.route(to).sender.or_else(|| self.connect(to)) else { return false };
        let Connection { writer, stream, .. } = self.connection(index);
        if writer.blocked {
            return false;
        }
        if let Err(cause) = write(writer, stream) {
            self.fail(index, cause);
            return true;
        }
        if self.bursting.last() != Some(&index) && !self.bursting.contains(&index) {
            self.bursting.push(index);
        }
        self.expected = Some(index);
        true
    }

    /// Sends a frame whose body `fill` writes. With `more`, it waits to share the next frame's segment.
    #[inline(never)]
    pub fn send(
        &mut self,
        to: Peer,
        len: usize,
        more: bool,
        fill: impl FnOnce(*mut u8, usize) -> Head,
    ) -> bool {
        self.write(to, |writer, stream| {
            if len > crate::frame::WHOLE_BODY {
                writer.end_burst(stream)?;
            } else if !more {
                writer.note_frame(stream)?;
            }
            writer.append(len, fill);
            if more { Ok(()) } else { writer.flush(stream) }
        })
    }

    pub fn send_borrowed(&mut self, to: Peer, body: &[u8], head: impl FnOnce() -> Head) -> bool {
        self.write(to, |writer, stream| writer.send_borrowed(stream, &head(), body))
    }

    /// Whether the kernel has all that was sent to `to`.
    #[inline]
    pub fn is_flushed(&mut self, to: Peer) -> bool {
        self.route(to).sender.is_none_or(|index| self.connection(index).writer.is_flushed())
    }

    /// Whether every connection has been accepted, and all its bytes acknowledged.
    pub fn is_delivered(&self) -> bool {
        let is_settled =
            |connection: &Connection| matches!(connection.state, State::Open) && connection.is_acknowledged();
        self.faults.is_empty() && self.connections.iter().flatten().all(is_settled)
    }

    /// Delivers what has arrived, and writes what is queued. Returns whether anything happened.
    /// Only a thorough poll is sure to look at every socket.
    pub fn poll(&mut self, thorough: bool, sink: &mut impl Sink) -> Result<bool, Fault> {
        while let Some(index) = self.bursting.pop() {
            let Connection { writer, stream, .. } = self.connection(index);
            if let Err(cause) = writer.end_burst(stream) {
                self.fail(index, cause);
            }
        }
        let mut happened = false;
        self.polls = self.polls.wrapping_add(1);
        match self.expected.filter(|_| !thorough && !self.polls.is_multiple_of(EPOLL_EVERY)) {
            Some(index) => self.mark_ready(index),
            None => happened = self.ask_epoll()?,
        }
        for _ in 0..self.ready.len() {
            let Some(index) = self.ready.pop_front() else { break };
            self.connection(index).ready = false;
            let outcome = self.receive(index, sink)?;
            happened |= outcome.is_some();
            if outcome == Some(Flow::Stop) {
                break;
            }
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
        match self.epoll.poll(&mut self.events, Some(Duration::ZERO)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(true),
            result => result?,
        }
        if self.events.is_empty() {
            return Ok(false);
        }
        let events = std::mem::replace(&mut self.events, Events::with_capacity(0));
        let (mut unblocked, mut incoming) = (false, false);
        for event in &events {
            let index = event.token().0;
            if index & LISTENER != 0 {
                // Listeners count alike, and a false notice costs one only a read.
                self.listeners.iter_mut().for_each(|listener| listener.notify(index & !LISTENER));
                incoming = true;
            }
            let Some(Some(connection)) = self.connections.get_mut(index) else { continue };
            connection.closing |= event.is_read_closed() || event.is_error();
            let resume = connection.writer.blocked && (event.is_writable() || event.is_error());
            if event.is_readable() || connection.closing {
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
        writer.blocked = false;
        match writer.flush(stream) {
            Ok(()) => self.leave_crossed_connection(peer),
            Err(cause) => self.fail(index, cause),
        }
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
            match reader.fill(&*stream) {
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
            SockRef::from(&*stream).set_tcp_quickack(true)?;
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
