//! One lane's way to every peer, whichever transport reaches it.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use crate::Peer;
use crate::frame::{Fault, Flow, GRAIN, Head, SMALL_BODY, Sink, WHOLE_BODY};
use crate::host::Host;
use crate::shm::Shm;
use crate::tcp::{self, Contact, Tcp};
use rmpi_control::ProcessName;

/// Marks a peer that is reached over TCP.
const REMOTE: u32 = u32::MAX;
/// The shortest and the longest piece of a long body in shared memory. Short pieces let the receiver
/// start sooner, and each piece costs a queue entry.
const SHM_PIECES: (usize, usize) = (8 << 10, 64 << 10);
/// Long data is cut into about this many pieces, within those bounds.
const PIECES: usize = 4;
/// A piece that is packed for TCP. It should stay in the cache, beside its source, until the kernel has copied it.
const TCP_PIECE: usize = 128 << 10;
/// The same for a piece that is only summed.
const SUMMED_PIECE: usize = 2 * TCP_PIECE;
/// While shared memory is the busy one, only one poll in this many pays for a look at the sockets.
const SOCKETS_EVERY: u32 = 16;

/// Sends and receives frames. "No room now" is an ordinary result: poll, and try again.
///
/// In each `send`, `fill` is given the body's memory and length. It writes all of it, and returns the head.
pub struct Port {
    shm: Shm,
    /// For each peer of this job, its index on this host, or [`REMOTE`].
    locals: Box<[u32]>,
    tcp: Option<Box<Tcp>>,
    /// Polls to let pass before the next look at the sockets.
    socket_delay: u32,
    /// The last frame from or to another process went over TCP.
    sockets_busy: bool,
    host: Arc<Host>,
    me: ProcessName,
    lane: usize,
}

impl Port {
    pub(crate) fn new(host: Arc<Host>, me: ProcessName, lane: usize, job_size: usize) -> Port {
        let mut locals = vec![REMOTE; job_size].into_boxed_slice();
        for (local, peer) in host.peers.iter().enumerate() {
            locals[peer.index()] = local as u32;
        }
        let shm = Shm::new(Arc::clone(&host), lane);
        Port { shm, locals, tcp: None, socket_delay: 0, sockets_busy: true, host, me, lane }
    }

    fn attach(&mut self, tcp: Tcp) -> io::Result<()> {
        let _ = self.host.sockets[self.lane].set(tcp.readiness()?);
        self.tcp = Some(Box::new(tcp));
        Ok(())
    }

    /// Where this lane takes calls on `address`. If it takes none there yet, it starts to.
    pub fn listen(&mut self, address: IpAddr) -> io::Result<SocketAddr> {
        if self.tcp.is_none() {
            self.attach(Tcp::new(self.me, self.lane)?)?;
        }
        self.sockets().listen_on(address)
    }

    /// Makes a process reachable over TCP, and lets it call. The port must be listening.
    pub fn add_peer(&mut self, peer: Peer, contact: Contact) {
        self.sockets().add_route(peer, contact);
    }

    /// Says where a process of this job listens, once its card has come.
    pub fn locate(&mut self, peer: Peer, address: SocketAddr) {
        self.sockets().locate(peer, address);
    }

    #[inline]
    fn sockets(&mut self) -> &mut Tcp {
        (self.sockets_busy, self.socket_delay) = (true, 0);
        self.tcp.as_mut().expect("a port with peers off its host listens")
    }

    #[inline(always)]
    fn local(&self, peer: Peer) -> Option<usize> {
        self.locals.get(peer.index()).filter(|&&local| local != REMOTE).map(|&local| local as usize)
    }

    /// Whether frames to `peer` go through shared memory.
    #[inline(always)]
    pub fn is_local(&self, peer: Peer) -> bool {
        self.local(peer).is_some()
    }

    /// Whether a poll makes system calls.
    #[inline(always)]
    pub fn has_sockets(&self) -> bool {
        self.tcp.is_some()
    }

    /// Sends a body of up to [`WHOLE_BODY`] bytes. Past [`SMALL_BODY`], room may never come.
    /// `more` promises that another frame follows at once, unless there is no room for it.
    #[inline(always)]
    pub fn send(
        &mut self,
        to: Peer,
        len: usize,
        more: bool,
        fill: impl FnOnce(*mut u8, usize) -> Head,
    ) -> bool {
        debug_assert!(len <= WHOLE_BODY);
        match self.local(to) {
            Some(local) if len <= SMALL_BODY => self.shm.send_inline(local, len, fill),
            Some(local) => {
                self.shm.find_room(local, len).is_some_and(|at| self.shm.send_pooled(local, at, len, fill))
            }
            None => self.sockets().send(to, len, more, fill),
        }
    }

    /// The shortest way out: sends up to [`SMALL_BODY`] bytes, but only if `to` reads a ring of ours.
    ///
    /// # Safety
    /// `body` must be readable for `len` bytes.
    #[inline(always)]
    pub unsafe fn send_by_ring(&mut self, to: Peer, head: Head, body: *const u8, len: usize) -> bool {
        let Some(local) = self.local(to) else { return false };
        // SAFETY: the caller's promise.
        unsafe { self.shm.send_by_ring(local, head, body, len) }
    }

    /// The shortest way in: looks up to `looks` times for a frame in the ring that `from` writes, if there is
    /// one, and offers it to `take`. A frame that is refused stays for the next poll.
    #[inline(always)]
    pub fn take_from_ring<T>(
        &mut self,
        from: Peer,
        looks: u32,
        take: impl FnOnce(&Head, &[u8]) -> Option<T>,
    ) -> Option<T> {
        self.shm.take_from_ring(self.local(from)?, looks, take)
    }

    /// Whether `len` bytes could go to a peer on this host now, without waiting for it.
    pub fn has_room(&mut self, to: Peer, len: usize) -> bool {
        self.local(to).is_some_and(|local| self.shm.find_room(local, len).is_some())
    }

    /// Where the next piece of the `rest` of `total` bytes goes, and its length. `None` if it must wait.
    #[inline]
    fn place_piece(&mut self, local: usize, rest: usize, total: usize) -> Option<(Option<usize>, usize)> {
        if rest > SMALL_BODY {
            let len =
                rest.min((total / PIECES).clamp(SHM_PIECES.0, SHM_PIECES.1).next_multiple_of(GRAIN * GRAIN));
            if let Some(at) = self.shm.find_room(local, len) {
                return Some((Some(at), len));
            }
            if self.shm.has_lent_to(local) {
                return None;
            }
        }
        // Stalled receivers hold the pool, or memory is short. The queue alone is slow but sure.
        Some((None, rest.min(SMALL_BODY)))
    }

    /// Sends a piece of the `rest` of `total` bytes. Returns its length, which is all of the rest
    /// or a multiple of [`GRAIN`].
    #[inline]
    pub fn send_piece(
        &mut self,
        to: Peer,
        rest: usize,
        total: usize,
        fill: impl FnOnce(*mut u8, usize) -> Head,
    ) -> Option<usize> {
        let Some(local) = self.local(to) else {
            let len = rest.min(TCP_PIECE);
            return self.sockets().send(to, len, false, fill).then_some(len);
        };
        match self.place_piece(local, rest, total)? {
            (Some(at), len) => self.shm.send_pooled(local, at, len, fill).then_some(len),
            (None, len) => self.shm.send_inline(local, len, fill).then_some(len),
        }
    }

    /// As [`send_piece`](Self::send_piece), for bytes that lie in memory as they are. `head` is given the
    /// piece's CRC-32 if `summed`, and else 0.
    #[inline]
    pub fn send_slice(
        &mut self,
        to: Peer,
        rest: &[u8],
        total: usize,
        summed: bool,
        head: impl FnOnce(u32) -> Head,
    ) -> Option<usize> {
        let sum = |piece| if summed { crc32fast::hash(piece) } else { 0 };
        let Some(local) = self.local(to) else {
            let piece = &rest[..rest.len().min(if summed { SUMMED_PIECE } else { tcp::LONGEST_BODY })];
            return self.sockets().send_borrowed(to, piece, || head(sum(piece))).then_some(piece.len());
        };
        let (place, len) = self.place_piece(local, rest.len(), total)?;
        let piece = &rest[..len];
        let sent = match place {
            Some(at) => self.shm.send_copy(local, at, piece, summed, head),
            None => self.shm.send_inline(local, len, |room, _| {
                // SAFETY: the room is as long as the piece.
                unsafe { crate::copy(piece.as_ptr(), room, len) };
                head(sum(piece))
            }),
        };
        sent.then_some(len)
    }

    /// As [`send_slice`](Self::send_slice), for a whole body of up to [`WHOLE_BODY`] bytes and a peer on this host.
    #[inline]
    pub fn send_pooled(
        &mut self,
        to: Peer,
        body: &[u8],
        summed: bool,
        head: impl FnOnce(u32) -> Head,
    ) -> bool {
        let room = self.local(to).and_then(|local| Some((local, self.shm.find_room(local, body.len())?)));
        room.is_some_and(|(local, at)| self.shm.send_copy(local, at, body, summed, head))
    }

    /// Whether all that was sent to `to` will arrive with no more polling here.
    #[inline(always)]
    pub fn is_flushed(&mut self, to: Peer) -> bool {
        self.is_local(to) || self.sockets().is_flushed(to)
    }

    /// Whether every frame that was sent has reached its receiver's host. This makes system calls.
    pub fn is_delivered(&self) -> bool {
        self.tcp.as_ref().is_none_or(|tcp| tcp.is_delivered())
    }

    /// Whether a poll may find something. It is cheaper than one.
    #[inline(always)]
    pub fn may_have_arrivals(&self) -> bool {
        self.tcp.is_some() || self.shm.has_arrivals()
    }

    /// Delivers frames that have arrived, and returns whether anything happened. If a `thorough`
    /// poll says no, then whatever comes next ends a [`Sleep`](crate::Sleep) announced before it.
    #[inline(always)]
    pub fn poll(&mut self, thorough: bool, sink: &mut impl Sink) -> Result<bool, Box<Fault>> {
        let local = self.shm.poll(sink);
        if self.tcp.is_none() {
            return Ok(local.is_some());
        }
        self.poll_sockets(local, thorough, sink)
    }

    #[inline(never)]
    fn poll_sockets(
        &mut self,
        local: Option<Flow>,
        thorough: bool,
        sink: &mut impl Sink,
    ) -> Result<bool, Box<Fault>> {
        self.sockets_busy &= local.is_none();
        let Some(tcp) = self.tcp.as_mut().filter(|_| thorough || self.socket_delay == 0) else {
            self.socket_delay -= 1;
            return Ok(local.is_some());
        };
        let remote = tcp.poll(thorough || !self.sockets_busy, sink)?;
        self.sockets_busy |= remote;
        self.socket_delay = if self.sockets_busy { 0 } else { SOCKETS_EVERY };
        Ok(remote || local.is_some())
    }
}
