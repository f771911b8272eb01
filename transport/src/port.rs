//! One lane's way to every peer: it passes each call to the transport that reaches the peer.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use rmpi_control::ProcessName;

use crate::Peer;
use crate::frame::{Fault, Head, Sink};
use crate::host::Host;
use crate::shm::Shm;
use crate::tcp::kernel::Kernel;
use crate::tcp::{Contact, Tcp};
use crate::transport::{Capabilities, Transport};

/// While shared memory is the busy one, only one poll in this many pays for a look at the sockets.
const SOCKETS_EVERY: u32 = 16;

/// Shared memory for the peers on this host, and TCP for the others.
pub struct Port {
    shm: Shm,
    tcp: Option<Box<Tcp<Kernel>>>,
    /// Polls to let pass before the next look at the sockets.
    socket_delay: u32,
    /// The last frame from or to another process went over TCP.
    sockets_busy: bool,
    host: Arc<Host>,
    me: ProcessName,
    lane: usize,
}

/// Evaluates `$call` with `$transport` bound to the transport that reaches `$peer`. The dispatch is static.
macro_rules! route {
    ($port:ident, $peer:ident, $transport:ident => $call:expr) => {
        if $port.shares_memory($peer) {
            let $transport = &mut $port.shm;
            $call
        } else {
            let $transport = $port.sockets();
            $call
        }
    };
}

impl Port {
    pub(crate) fn new(host: Arc<Host>, me: ProcessName, lane: usize, job_size: usize) -> Port {
        let shm = Shm::new(Arc::clone(&host), lane, job_size);
        Port { shm, tcp: None, socket_delay: 0, sockets_busy: true, host, me, lane }
    }

    /// Where this lane listens on `address`. If it does not yet, it starts to.
    pub fn listen(&mut self, address: IpAddr) -> io::Result<SocketAddr> {
        if self.tcp.is_none() {
            let kernel = Kernel::new()?;
            let _ = self.host.sockets[self.lane].set(kernel.readiness()?);
            self.tcp = Some(Box::new(Tcp::new(kernel, self.me, self.lane)));
        }
        self.sockets().listen_on(address)
    }

    /// Makes a process reachable over TCP, and lets it connect. The port must be listening.
    pub fn add_peer(&mut self, peer: Peer, contact: Contact) {
        self.sockets().add_peer(peer, contact);
    }

    /// Says where a process of this job listens, once its business card has come.
    pub fn set_address(&mut self, peer: Peer, address: SocketAddr) {
        self.sockets().set_address(peer, address);
    }

    /// Whether frames to `peer` go through shared memory.
    #[inline(always)]
    pub(crate) fn shares_memory(&self, peer: Peer) -> bool {
        self.shm.local(peer).is_some()
    }

    #[inline]
    fn sockets(&mut self) -> &mut Tcp<Kernel> {
        (self.sockets_busy, self.socket_delay) = (true, 0);
        self.tcp.as_mut().expect("a port with peers off its host listens")
    }

    /// The second half of a poll. `shm_was_busy` says whether the first half found anything.
    #[inline(never)]
    fn poll_sockets(
        &mut self,
        shm_was_busy: bool,
        thorough: bool,
        sink: &mut impl Sink,
    ) -> Result<bool, Box<Fault>> {
        self.sockets_busy &= !shm_was_busy;
        let Some(tcp) = self.tcp.as_deref_mut().filter(|_| thorough || self.socket_delay == 0) else {
            self.socket_delay -= 1;
            return Ok(shm_was_busy);
        };
        let happened = tcp.poll(thorough || !self.sockets_busy, sink)?;
        self.sockets_busy |= happened;
        self.socket_delay = if self.sockets_busy { 0 } else { SOCKETS_EVERY };
        Ok(happened || shm_was_busy)
    }
}

// SAFETY: all calls for one peer go to one transport, which keeps the trait's contract for that peer.
unsafe impl Transport for Port {
    #[inline(always)]
    fn capabilities(&self, peer: Peer) -> Capabilities {
        match &self.tcp {
            Some(tcp) if !self.shares_memory(peer) => tcp.capabilities(peer),
            _ => self.shm.capabilities(peer),
        }
    }

    #[inline(always)]
    fn send(&mut self, to: Peer, len: usize, more: bool, fill: impl FnOnce(*mut u8, usize) -> Head) -> bool {
        route!(self, to, transport => transport.send(to, len, more, fill))
    }

    #[inline]
    fn send_contiguous(
        &mut self,
        to: Peer,
        body: &[u8],
        summed: bool,
        head: impl FnOnce(u32) -> Head,
    ) -> bool {
        route!(self, to, transport => transport.send_contiguous(to, body, summed, head))
    }

    #[inline]
    fn send_piece(
        &mut self,
        to: Peer,
        rest: usize,
        total: usize,
        fill: impl FnOnce(*mut u8, usize) -> Head,
    ) -> Option<usize> {
        route!(self, to, transport => transport.send_piece(to, rest, total, fill))
    }

    #[inline]
    fn send_contiguous_piece(
        &mut self,
        to: Peer,
        rest: &[u8],
        total: usize,
        summed: bool,
        head: impl FnOnce(u32) -> Head,
    ) -> Option<usize> {
        route!(self, to, transport => transport.send_contiguous_piece(to, rest, total, summed, head))
    }

    #[inline(always)]
    unsafe fn send_fast(&mut self, to: Peer, head: Head, body: *const u8, len: usize) -> bool {
        // SAFETY: `send_fast` requires its caller to pass `len` readable bytes at `body`.
        unsafe { self.shm.send_fast(to, head, body, len) }
    }

    #[inline(always)]
    fn receive_fast<R>(
        &mut self,
        from: Peer,
        spins: u32,
        take: impl FnOnce(&Head, &[u8]) -> Option<R>,
    ) -> Option<R> {
        self.shm.receive_fast(from, spins, take)
    }

    #[inline]
    fn has_room(&mut self, to: Peer, len: usize) -> bool {
        self.shm.has_room(to, len)
    }

    fn read_remote(&mut self, from: Peer, address: usize, into: &mut [u8]) -> bool {
        self.shm.read_remote(from, address, into)
    }

    #[inline(always)]
    fn is_flushed(&mut self, to: Peer) -> bool {
        route!(self, to, transport => transport.is_flushed(to))
    }

    fn is_delivered(&self) -> bool {
        self.tcp.as_ref().is_none_or(|tcp| tcp.is_delivered())
    }

    #[inline(always)]
    fn may_have_arrivals(&self) -> bool {
        self.tcp.is_some() || self.shm.may_have_arrivals()
    }

    #[inline(always)]
    fn poll_is_costly(&self) -> bool {
        self.tcp.is_some()
    }

    #[inline(always)]
    fn poll(&mut self, thorough: bool, sink: &mut impl Sink) -> Result<bool, Box<Fault>> {
        let happened = self.shm.poll(thorough, sink)?;
        if self.tcp.is_none() { Ok(happened) } else { self.poll_sockets(happened, thorough, sink) }
    }
}
