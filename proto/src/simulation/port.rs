//! A simulated rank's transport: simulated shared memory on its host, and the real TCP transport to the others.
//! It tells the model of each envelope that it delivers.

use std::cell::RefCell;
use std::ptr::NonNull;
use std::rc::Rc;

use rmpi_transport::tcp::Tcp;
use rmpi_transport::{Capabilities, Fault, Flow, GRAIN, Head, Peer, Sink, Transport};
use zerocopy::FromBytes;

use super::job::Job;
use super::model::{MessageId, Model};
use super::network::Interface;
use super::random::Random;
use super::shared_memory::{self, SharedMemory};
use crate::wire::{Header, Kind, RendezvousHeader};

/// Reads the frames that reach one rank.
pub struct Tap {
    pub model: Rc<RefCell<Model>>,
    pub job: Job,
    pub me: usize,
    pub checksum: bool,
    /// The sender, the sender's request and the message of each `Rts` and `EagerSync`.
    pub rendezvous: Vec<(Peer, u64, MessageId)>,
    /// A bit for each kind of frame that has come.
    pub kinds: u32,
}

impl Tap {
    fn see(&mut self, from: Peer, head: &Head, body: &[u8]) {
        let (header, model) = (Header::decode(head), &mut *self.model.borrow_mut());
        let is_sound = header.is(Kind::Eager) || header.body_sum == crc32fast::hash(body);
        if self.job.is_aborted() || (self.checksum && !(is_sound && header.sum() == header.head_sum)) {
            return;
        }
        let (kind, id) = (header.kind().unwrap(), header.signature as MessageId);
        let request = || match kind {
            Kind::EagerSync => header.request().into(),
            _ => RendezvousHeader::read_from_bytes(body).unwrap().request,
        };
        trace!("rank {} gets {kind:?} from rank {}, {} bytes, signature {id}", self.me, from.0, body.len());
        self.kinds |= 1 << kind as u8;
        if kind == Kind::Rts || kind == Kind::EagerSync {
            self.rendezvous.push((from, request(), id));
        }
        match kind {
            Kind::Eager | Kind::EagerFirst | Kind::EagerSync | Kind::Rts => {
                model.arrive(id, from.index(), self.me)
            }
            Kind::Cancel => {
                let meant =
                    self.rendezvous.iter().rfind(|&&(peer, theirs, _)| (peer, theirs) == (from, request()));
                model.cancel_arrives(meant.expect("a Cancel follows its Rts").2);
            }
            _ => {}
        }
    }
}

struct Tapped<'a, S>(&'a mut Tap, &'a mut S);

// SAFETY: it lends only what the inner sink lends.
unsafe impl<S: Sink> Sink for Tapped<'_, S> {
    fn frame(&mut self, from: Peer, head: &Head, body: &[u8]) -> Flow {
        self.0.see(from, head, body);
        self.1.frame(from, head, body)
    }

    fn place(&mut self, from: Peer, head: &Head, len: usize) -> Option<NonNull<u8>> {
        self.1.place(from, head, len)
    }

    fn rdma_done(&mut self, token: u32) {
        self.1.rdma_done(token);
    }
}

pub struct Port {
    pub shm: SharedMemory,
    pub tcp: Option<Tcp<Interface>>,
    /// For each rank, whether it is on this host.
    pub is_local: Vec<bool>,
    pub tap: Tap,
    pub random: Random,
}

macro_rules! route {
    ($port:ident, $peer:ident, $($call:tt)+) => {
        match &mut $port.tcp {
            Some(tcp) if !$port.is_local[$peer.index()] => tcp.$($call)+,
            _ => $port.shm.$($call)+,
        }
    };
}

impl Port {
    /// A limit for the next piece, so that short messages have several.
    fn piece(&self) -> usize {
        GRAIN * self.random.pick(&[1, 2, 5, 16, 100])
    }
}

// SAFETY: all calls for one peer go to one transport.
unsafe impl Transport for Port {
    const SMALL_BODY: usize = shared_memory::SMALL_BODY;
    const WHOLE_BODY: usize = shared_memory::WHOLE_BODY;

    fn capabilities(&self, peer: Peer) -> Capabilities {
        match &self.tcp {
            Some(tcp) if !self.is_local[peer.index()] => tcp.capabilities(peer),
            _ => self.shm.capabilities(peer),
        }
    }

    fn send(&mut self, to: Peer, len: usize, more: bool, fill: impl FnOnce(*mut u8, usize) -> Head) -> bool {
        assert!(len <= Self::WHOLE_BODY);
        route!(self, to, send(to, len, more, fill))
    }

    fn send_piece(
        &mut self,
        to: Peer,
        rest: usize,
        total: usize,
        fill: impl FnOnce(*mut u8, usize) -> Head,
    ) -> Option<usize> {
        let rest = rest.min(self.piece());
        route!(self, to, send_piece(to, rest, total, fill))
    }

    fn send_contiguous_piece(
        &mut self,
        to: Peer,
        rest: &[u8],
        total: usize,
        summed: bool,
        head: impl FnOnce(u32) -> Head,
    ) -> Option<usize> {
        let rest = &rest[..rest.len().min(self.piece())];
        route!(self, to, send_contiguous_piece(to, rest, total, summed, head))
    }

    unsafe fn send_fast(&mut self, to: Peer, head: Head, body: *const u8, len: usize) -> bool {
        unsafe { route!(self, to, send_fast(to, head, body, len)) }
    }

    fn receive_fast<R>(
        &mut self,
        from: Peer,
        spins: u32,
        take: impl FnOnce(&Head, &[u8]) -> Option<R>,
    ) -> Option<R> {
        let take = |head: &Head, body: &[u8]| take(head, body).inspect(|_| self.tap.see(from, head, body));
        route!(self, from, receive_fast(from, spins, take))
    }

    fn has_room(&mut self, to: Peer, len: usize) -> bool {
        route!(self, to, has_room(to, len))
    }

    fn read_remote(&mut self, from: Peer, address: usize, into: &mut [u8]) -> bool {
        route!(self, from, read_remote(from, address, into))
    }

    fn is_flushed(&mut self, to: Peer) -> bool {
        route!(self, to, is_flushed(to))
    }

    fn is_delivered(&self) -> bool {
        self.tcp.as_ref().is_none_or(Tcp::is_delivered)
    }

    fn may_have_arrivals(&self) -> bool {
        self.tcp.is_some() || self.shm.may_have_arrivals()
    }

    fn poll_is_costly(&self) -> bool {
        self.tcp.is_some()
    }

    fn poll(&mut self, thorough: bool, sink: &mut impl Sink) -> Result<bool, Box<Fault>> {
        let sink = &mut Tapped(&mut self.tap, sink);
        let happened = self.shm.poll(thorough, sink)?;
        Ok(self.tcp.as_mut().map_or(Ok(false), |tcp| tcp.poll(thorough, sink))? || happened)
    }
}
