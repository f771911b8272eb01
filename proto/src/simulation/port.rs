//! A simulated rank's transport: simulated shared memory on its host, and to the others the real TCP transport or
//! a simulated fabric. It tells the model of each envelope that it delivers.

use std::cell::RefCell;
use std::ptr::NonNull;
use std::rc::Rc;
use std::time::Duration;

use rmpi_transport::tcp::Tcp;
use rmpi_transport::{Capabilities, Exposure, Fault, Flow, GRAIN, Head, Peer, Rdma, Sink, Transport};
use zerocopy::FromBytes;

use super::coverage::{Coverage, Path};
use super::fabric::FabricEndpoint;
use super::job::Job;
use super::model::{Fate, MessageId, Model};
use super::network::Interface;
use super::random::Random;
use super::shared_memory::{self, SharedMemory};
use crate::RequestTable;
use crate::transfer::Stage;
use crate::wire::{Header, Kind, RdmaHeader, RendezvousHeader};

/// Reads the frames that reach one rank.
pub struct Tap {
    /// The run has a model to tell.
    pub is_on: bool,
    pub model: Rc<RefCell<Model>>,
    pub job: Job,
    pub me: usize,
    pub checksum: bool,
    /// The sender, the sender's request and the message of each `Rts`, `RtsRdma` and `EagerSync`.
    pub rendezvous: Vec<(Peer, u64, MessageId)>,
    /// A bit for each kind of frame that has come.
    pub kinds: u32,
    /// The messages that have come as an `RtsRdma`.
    pub rdma_messages: Vec<MessageId>,
    pub coverage: Coverage,
    pub requests: &'static RequestTable,
}

impl Tap {
    /// For a run that checks its messages by itself.
    pub fn off(job: Job, me: usize, requests: &'static RequestTable) -> Tap {
        let (model, rendezvous, rdma_messages, coverage) = Default::default();
        Tap {
            is_on: false,
            model,
            job,
            me,
            checksum: false,
            rendezvous,
            kinds: 0,
            rdma_messages,
            coverage,
            requests,
        }
    }

    fn see(&mut self, from: Peer, head: &Head, body: &[u8]) {
        if !self.is_on {
            return;
        }
        let (header, model) = (Header::decode(head), &mut *self.model.borrow_mut());
        let is_sound = header.is(Kind::Eager) || header.body_sum == crc32fast::hash(body);
        if self.job.is_aborted() || (self.checksum && !(is_sound && header.sum() == header.head_sum)) {
            return;
        }
        let (kind, id) = (header.kind().unwrap(), header.signature as MessageId);
        let request = || match kind {
            Kind::EagerSync => header.request().into(),
            Kind::RtsRdma => RdmaHeader::read_from_bytes(body).unwrap().request.into(),
            _ => RendezvousHeader::read_from_bytes(body).unwrap().request,
        };
        trace!("rank {} gets {kind:?} from rank {}, {} bytes, signature {id}", self.me, from.0, body.len());
        self.kinds |= 1 << kind as u8;
        if matches!(kind, Kind::Rts | Kind::RtsRdma | Kind::EagerSync) {
            self.rendezvous.push((from, request(), id));
        }
        match kind {
            Kind::Eager | Kind::EagerFirst | Kind::EagerSync | Kind::Rts => {
                model.arrive(id, from.index(), self.me)
            }
            Kind::RtsRdma => {
                model.arrive(id, from.index(), self.me);
                self.rdma_messages.push(id);
                let is_matched = model.messages[id].fate == Fate::Matched;
                self.coverage.note(if is_matched { Path::Posted } else { Path::Unexpected });
            }
            Kind::Cts | Kind::Fin | Kind::CancelAck => self.note_reply(kind, request()),
            Kind::Cancel => {
                let meant =
                    self.rendezvous.iter().rfind(|&&(peer, theirs, _)| (peer, theirs) == (from, request()));
                model.cancel_arrives(meant.expect("a Cancel follows its Rts").2);
            }
            _ => {}
        }
    }

    /// Records the state in which a reply finds a send whose buffer is exposed.
    fn note_reply(&self, kind: Kind, request: u64) {
        let send = unsafe { self.requests.at(request as u32).unwrap().transfer() };
        match (kind, send.stage) {
            _ if !send.has_exposure() => {}
            (Kind::CancelAck, _) => self.coverage.note(Path::Cancelled),
            (Kind::Fin, Stage::Cancelling) => self.coverage.note(Path::FinOutrunsCancel),
            (Kind::Cts, Stage::Cancelling) => self.coverage.note(Path::CtsOutrunsCancel),
            _ if send.detached => self.coverage.note(Path::FreedSend),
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
    /// It has at most one of these two.
    pub tcp: Option<Tcp<Interface>>,
    pub fabric: Option<FabricEndpoint>,
    /// For each rank, whether it is on this host.
    pub is_local: Vec<bool>,
    pub tap: Tap,
    pub random: Random,
}

macro_rules! route {
    ($port:ident, $peer:ident, $($call:tt)+) => {
        match (&mut $port.tcp, &mut $port.fabric) {
            (Some(tcp), _) if !$port.is_local[$peer.index()] => tcp.$($call)+,
            (_, Some(fabric)) if !$port.is_local[$peer.index()] => fabric.$($call)+,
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
        match (&self.tcp, &self.fabric) {
            (Some(tcp), _) if !self.is_local[peer.index()] => tcp.capabilities(peer),
            (_, Some(fabric)) if !self.is_local[peer.index()] => fabric.capabilities(peer),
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

    unsafe fn send_contiguous_piece(
        &mut self,
        to: Peer,
        rest: &[u8],
        total: usize,
        summed: bool,
        head: impl FnOnce(u32) -> Head,
    ) -> Option<usize> {
        let rest = &rest[..rest.len().min(self.piece())];
        unsafe { route!(self, to, send_contiguous_piece(to, rest, total, summed, head)) }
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

    fn continues_burst(&mut self, to: Peer, is_blocking: bool) -> bool {
        route!(self, to, continues_burst(to, is_blocking))
    }

    fn has_room(&mut self, to: Peer, len: usize) -> bool {
        route!(self, to, has_room(to, len))
    }

    fn read_remote(&mut self, from: Peer, address: usize, into: &mut [u8]) -> bool {
        route!(self, from, read_remote(from, address, into))
    }

    unsafe fn expose(&mut self, start: *mut u8, len: usize, writable: bool) -> Option<Exposure> {
        unsafe { self.fabric.as_mut()?.expose(start, len, writable) }
    }

    fn withdraw(&mut self, exposure: Exposure) {
        self.fabric.as_mut().expect("only a fabric exposes memory").withdraw(exposure);
    }

    unsafe fn start_rdma(&mut self, peer: Peer, rdma: Rdma) -> bool {
        unsafe { route!(self, peer, start_rdma(peer, rdma)) }
    }

    fn abandon(&mut self, peer: Peer) {
        route!(self, peer, abandon(peer))
    }

    fn watch(&mut self, peer: Peer) {
        route!(self, peer, watch(peer))
    }

    fn is_flushed(&mut self, to: Peer) -> bool {
        route!(self, to, is_flushed(to))
    }

    fn is_delivered(&self) -> bool {
        self.tcp.as_ref().is_none_or(Tcp::is_delivered)
            && self.fabric.as_ref().is_none_or(FabricEndpoint::is_delivered)
    }

    fn may_have_arrivals(&self) -> bool {
        self.poll_is_costly() || self.shm.may_have_arrivals()
    }

    fn poll_is_costly(&self) -> bool {
        self.tcp.is_some() || self.fabric.is_some()
    }

    fn timeout(&self) -> Option<Duration> {
        self.tcp.as_ref()?.timeout()
    }

    fn poll(&mut self, thorough: bool, sink: &mut impl Sink) -> Result<bool, Box<Fault>> {
        let sink = &mut Tapped(&mut self.tap, sink);
        let mut happened = self.shm.poll(thorough, sink)?;
        happened |= self.fabric.as_mut().map_or(Ok(false), |fabric| fabric.poll(thorough, sink))?;
        Ok(self.tcp.as_mut().map_or(Ok(false), |tcp| tcp.poll(thorough, sink))? || happened)
    }
}
