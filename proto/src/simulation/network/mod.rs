//! TCP as a kernel offers it, with edge-triggered events. It delays, splits, runs out of room, resets and damages.

mod mishaps;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSliceMut, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::time::Instant;

use rmpi_control::handshake::Nonce;
use rmpi_control::listener::Acceptor;
use rmpi_control::{JobId, Key, ProcessName};
use rmpi_transport::tcp::{Event, Health, Network, Output, Stream, Tcp};
use rmpi_transport::{Contact, Peer, Policy};

pub use self::mishaps::HOST_TIMEOUT;
use self::mishaps::Outage;
use super::job::Job;
use super::random::Random;

/// Where a rank listens.
fn address_of(rank: usize) -> SocketAddr {
    (Ipv4Addr::UNSPECIFIED, rank as u16).into()
}

/// Every rank's second address.
const DETOUR: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);

/// One end of a connection. The two ends have neighbouring numbers, and the caller's is even.
#[derive(Default)]
struct Socket {
    rank: usize,
    /// The connection goes to a second address.
    is_detour: bool,
    /// Counts the answers to keepalive probes.
    segments: u32,
    /// What has been written and has not reached the other end.
    unsent: VecDeque<u8>,
    received: VecDeque<u8>,
    established: bool,
    /// Its owner has ended the stream.
    finished: bool,
    /// The end of the other side's stream has arrived.
    at_end: bool,
    /// Its owner has closed it.
    closed: bool,
    /// Nothing passes any more. The owner may not know.
    cut: bool,
    /// The owner has been told so.
    reset: bool,
    /// The error that the next call gets.
    error: Option<ErrorKind>,
    /// A write has found too little room, so room is an event.
    wants_room: bool,
    token: Option<usize>,
    changed: bool,
}

#[derive(Clone, Default)]
struct Host {
    /// The token of its listening socket, while that is open.
    listening: Option<usize>,
    backlog: VecDeque<usize>,
    changed: bool,
}

/// Every host's kernel, and the wires between them.
pub struct Internet {
    random: Random,
    sockets: Vec<Socket>,
    hosts: Vec<Host>,
    /// The size of each send and receive buffer.
    window: usize,
    outage: Option<Outage>,
    has_had_outage: bool,
}

impl Internet {
    pub fn new(random: &Random, ranks: usize) -> Internet {
        let window = random.pick(&[70, 300, 2000, 1 << 20]);
        let hosts = vec![Host::default(); ranks];
        Internet {
            random: random.clone(),
            sockets: Vec::new(),
            hosts,
            window,
            outage: None,
            has_had_outage: false,
        }
    }

    fn event(&self, socket: &Socket) -> Option<Event> {
        let closed = socket.at_end || socket.reset;
        let readable = closed || !socket.received.is_empty();
        let writable = socket.reset || (socket.established && socket.unsent.len() < self.window);
        Some(Event { token: socket.token?, readable, writable, closed })
            .filter(|_| socket.changed && (readable || writable))
    }

    /// Whether a rank's epoll descriptor is readable.
    pub fn has_events(&self, rank: usize) -> bool {
        let host = &self.hosts[rank];
        (host.changed && !host.backlog.is_empty())
            || self.sockets.iter().any(|socket| socket.rank == rank && self.event(socket).is_some())
    }

    /// Whether bytes that a rank has written have yet to reach their receiver's host.
    pub fn holds_bytes_of(&self, rank: usize) -> bool {
        self.sockets.iter().any(|socket| socket.rank == rank && !socket.unsent.is_empty())
    }

    /// How many pairs of ranks have connected to each other at once.
    pub fn crossings(&self) -> usize {
        let pairs = Vec::from_iter(self.sockets.chunks(2).map(|ends| (ends[0].rank, ends[1].rank)));
        pairs.iter().filter(|&&(from, to)| from < to && pairs.contains(&(to, from))).count()
    }

    fn deliver_reset(&mut self, at: usize, error: ErrorKind) {
        let socket = &mut self.sockets[at];
        (socket.cut, socket.reset, socket.error, socket.changed) = (true, true, Some(error), true);
    }

    /// Lets one socket take its next step, if it has one.
    fn advance(&mut self, at: usize) -> bool {
        let outage = self.outage_at(at);
        let [ours, theirs] = self.sockets.get_disjoint_mut([at, at ^ 1]).unwrap();
        let room = self.window - theirs.received.len();
        let has_output = !ours.unsent.is_empty() || (ours.finished && !theirs.at_end);
        if ours.reset || outage.is_some_and(|outage| !outage.refuses) {
            return false;
        } else if !ours.established && at.is_multiple_of(2) && !ours.closed {
            let host = &mut self.hosts[theirs.rank];
            if host.listening.is_some() && outage.is_none() {
                (ours.established, ours.changed, theirs.established, host.changed) = (true, true, true, true);
                host.backlog.push_back(at ^ 1);
            } else {
                self.deliver_reset(at, ErrorKind::ConnectionRefused);
            }
        } else if !has_output || !ours.established {
            return false;
        } else if ours.cut || theirs.cut || outage.is_some() || (theirs.closed && !ours.unsent.is_empty()) {
            self.deliver_reset(at, ErrorKind::ConnectionReset);
        } else if ours.unsent.is_empty() {
            (theirs.at_end, theirs.changed) = (true, true);
        } else if room > 0 {
            let most = room.min(ours.unsent.len());
            let len = if self.random.one_in(2) { most } else { 1 + self.random.below(most) };
            theirs.received.extend(&ours.unsent.make_contiguous()[..len]);
            ours.unsent.drain(..len);
            theirs.changed = true;
            ours.changed |= std::mem::take(&mut ours.wants_room);
        } else if ours.closed {
            // The kernel gives up on a closed socket whose reader takes nothing, and tells nobody.
            (ours.cut, ours.reset) = (true, true);
        } else {
            return false;
        }
        true
    }

    /// Lets some socket take a step. Returns `false` if none can.
    pub fn step(&mut self) -> bool {
        let (first, count) = (self.random.below(self.sockets.len()), self.sockets.len());
        (first..count).chain(0..first).any(|at| self.advance(at))
    }

    fn close(&mut self, at: usize) {
        let socket = &mut self.sockets[at];
        (socket.closed, socket.finished, socket.token) = (true, true, None);
        if !socket.received.is_empty() && !socket.cut {
            // Closing with unread data resets the connection.
            (socket.cut, socket.reset) = (true, true);
            self.deliver_reset(at ^ 1, ErrorKind::ConnectionReset);
        }
    }
}

/// A socket's number, or for a listening socket its rank.
pub struct Descriptor<const LISTENS: bool>(Rc<RefCell<Internet>>, usize);

impl<const LISTENS: bool> Drop for Descriptor<LISTENS> {
    fn drop(&mut self) {
        let internet = &mut *self.0.borrow_mut();
        if !LISTENS {
            return internet.close(self.1);
        }
        let backlog = std::mem::take(&mut internet.hosts[self.1]).backlog;
        backlog.into_iter().for_each(|at| internet.close(at));
    }
}

impl Acceptor for Descriptor<true> {
    type Stream = Descriptor<false>;

    fn accept(&self) -> io::Result<Self::Stream> {
        let at = self.0.borrow_mut().hosts[self.1].backlog.pop_front().ok_or(ErrorKind::WouldBlock)?;
        Ok(Descriptor(self.0.clone(), at))
    }

    fn refuse(&self, _: Self::Stream) {}
}

impl Read for Descriptor<false> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.read_vectored(&mut [IoSliceMut::new(into)])
    }

    fn read_vectored(&mut self, into: &mut [IoSliceMut]) -> io::Result<usize> {
        let internet = &mut *self.0.borrow_mut();
        let socket = &mut internet.sockets[self.1];
        if internet.random.one_in(64) {
            return Err(ErrorKind::Interrupted.into());
        }
        if socket.received.is_empty() {
            let is_open = !socket.at_end && !socket.reset;
            return socket
                .error
                .take()
                .or(is_open.then_some(ErrorKind::WouldBlock))
                .map_or(Ok(0), |kind| Err(kind.into()));
        }
        let got = (&*socket.received.make_contiguous()).read_vectored(into)?;
        socket.received.drain(..got);
        Ok(got)
    }
}

impl Output for Descriptor<false> {
    fn send(&mut self, first: &[u8], second: &[u8]) -> io::Result<usize> {
        let internet = &mut *self.0.borrow_mut();
        let socket = &mut internet.sockets[self.1];
        if socket.reset || socket.finished {
            return Err(socket.error.take().unwrap_or(ErrorKind::BrokenPipe).into());
        }
        let room = if socket.established { internet.window - socket.unsent.len() } else { 0 };
        let len = room.min(first.len() + second.len());
        socket.wants_room |= len < first.len() + second.len();
        socket.unsent.extend(&first[..len.min(first.len())]);
        socket.unsent.extend(&second[..len.saturating_sub(first.len())]);
        if internet.random.one_in(2) {
            internet.advance(self.1);
        }
        if len == 0 { Err(ErrorKind::WouldBlock.into()) } else { Ok(len) }
    }
}

impl Stream for Descriptor<false> {
    /// The reset may be lost.
    fn abort(self) {
        let internet = &mut *self.0.borrow_mut();
        let is_heard = internet.outage_at(self.1).is_none() && !internet.random.one_in(4);
        let socket = &mut internet.sockets[self.1];
        let was_cut = std::mem::replace(&mut socket.cut, true);
        socket.reset = true;
        socket.unsent.clear();
        if is_heard && !was_cut && socket.established {
            internet.deliver_reset(self.1 ^ 1, ErrorKind::ConnectionReset);
        }
    }

    /// Each look stands for a keepalive probe.
    fn health(&self) -> Option<Health> {
        let internet = &mut *self.0.borrow_mut();
        let is_cut = internet.sockets[self.1].cut || internet.sockets[self.1 ^ 1].cut;
        match internet.outage_at(self.1) {
            _ if internet.sockets[self.1].reset || !internet.sockets[self.1].established => {}
            None if !is_cut => internet.sockets[self.1].segments += 1,
            Some(outage) if !outage.refuses => {}
            _ => internet.deliver_reset(self.1, ErrorKind::ConnectionReset),
        }
        let socket = &internet.sockets[self.1];
        Some(Health {
            is_connected: socket.established,
            segments_received: socket.segments,
            bytes_acknowledged: 0,
            awaits_acknowledgement: false,
        })
    }

    fn finish(&mut self) -> io::Result<()> {
        self.0.borrow_mut().sockets[self.1].finished = true;
        Ok(())
    }

    fn set_batching(&mut self, _: bool) {}

    fn acknowledge(&mut self) {}

    fn is_acknowledged(&self) -> bool {
        self.0.borrow().sockets[self.1].unsent.is_empty()
    }
}

/// One rank's view of the network.
pub struct Interface {
    pub internet: Rc<RefCell<Internet>>,
    pub job: Job,
    pub me: usize,
}

impl Interface {
    /// The real transport on this interface, which listens and knows `peers`.
    pub fn into_tcp(self, peers: impl Iterator<Item = usize>, policy: Policy) -> Tcp<Interface> {
        let name = |rank: usize| ProcessName { job: JobId(1), index: rank as u32 };
        let me = self.me;
        let mut tcp = Tcp::new(self, name(me), 0);
        tcp.listen_on(address_of(me).ip()).unwrap();
        for rank in peers {
            let (address, other_addresses, key) = (address_of(rank), vec![DETOUR], Key([7; 32]));
            tcp.add_peer(
                Peer(rank as u32),
                Contact { name: name(rank), address, other_addresses, key, policy },
            );
        }
        tcp
    }
}

/// A policy with a small window. Encryption is rare, since it is slow.
pub fn random_policy(random: &Random, retransmit: bool, checksum: bool) -> Policy {
    let (window, encrypt) = (random.pick(&[64, 500, 5000, 1 << 20]), random.one_in(8));
    Policy { timeout: HOST_TIMEOUT, retransmit, checksum, encrypt, window }
}

impl Network for Interface {
    type Stream = Descriptor<false>;
    type Acceptor = Descriptor<true>;

    fn listen(&mut self, _: IpAddr, token: usize) -> io::Result<(Self::Acceptor, SocketAddr)> {
        self.internet.borrow_mut().hosts[self.me].listening = Some(token);
        Ok((Descriptor(self.internet.clone(), self.me), address_of(self.me)))
    }

    fn rearm(&mut self, _: &mut Self::Acceptor, _: usize) -> io::Result<()> {
        self.internet.borrow_mut().hosts[self.me].changed = true;
        Ok(())
    }

    fn connect(&mut self, address: SocketAddr) -> io::Result<Self::Stream> {
        let internet = &mut *self.internet.borrow_mut();
        let at = internet.sockets.len();
        let end = |rank| Socket { rank, is_detour: address.ip() == DETOUR, ..Socket::default() };
        internet.sockets.extend([self.me, address.port().into()].map(end));
        if internet.random.one_in(2) {
            internet.advance(at);
        }
        Ok(Descriptor(self.internet.clone(), at))
    }

    fn watch(&mut self, stream: &mut Self::Stream, token: usize) -> io::Result<()> {
        let socket = &mut self.internet.borrow_mut().sockets[stream.1];
        (socket.token, socket.changed) = (Some(token), true);
        Ok(())
    }

    fn rewatch(&mut self, stream: &mut Self::Stream, token: usize) -> io::Result<()> {
        self.watch(stream, token)
    }

    fn unwatch(&mut self, stream: &mut Self::Stream) {
        self.internet.borrow_mut().sockets[stream.1].token = None;
    }

    fn poll(&mut self, events: &mut Vec<Event>) -> io::Result<()> {
        let internet = &mut *self.internet.borrow_mut();
        let host = &mut internet.hosts[self.me];
        if std::mem::take(&mut host.changed) && !host.backlog.is_empty() {
            events.extend(host.listening.map(|token| Event {
                token,
                readable: true,
                writable: false,
                closed: false,
            }));
        }
        for at in 0..internet.sockets.len() {
            if internet.sockets[at].rank == self.me {
                events.extend(internet.event(&internet.sockets[at]));
                internet.sockets[at].changed = false;
            }
        }
        let first = internet.random.below(events.len());
        events.rotate_left(first);
        Ok(())
    }

    fn now(&self) -> Instant {
        self.job.now()
    }

    fn nonce(&mut self) -> io::Result<Nonce> {
        Ok(u128::from(self.internet.borrow().random.word()).to_le_bytes())
    }
}
