//! A transport that behaves as libfabric may: frames that are held, arrive late and are flushed late, and RDMA
//! through the [`Adapters`], which keeps no order with them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use rmpi_transport::{Capabilities, Exposure, Fault, Flow, Head, Peer, Rdma, Sink, Transport};
use zerocopy::FromBytes;

use super::adapters::Adapters;
use super::coverage::{Coverage, Path};
use super::random::Random;
use crate::wire::{Header, Kind, RdmaHeader};

/// The frames from one rank to another, oldest first.
#[derive(Clone, Default)]
struct Link {
    frames: VecDeque<(Head, Vec<u8>)>,
    /// How many of the oldest have reached the receiver.
    arrived: usize,
    /// How many of the newest wait for the sender's next send or poll.
    held: usize,
    /// The sender counts them as flushed only once all have arrived.
    awaits_completion: bool,
    /// One end has given the other up, so frames are dropped.
    is_abandoned: bool,
}

impl Link {
    fn in_flight(&self) -> usize {
        self.frames.len() - self.arrived - self.held
    }
}

/// The links between all pairs.
pub struct Fabric {
    random: Random,
    coverage: Coverage,
    ranks: usize,
    /// By sender, then by receiver.
    links: Vec<Link>,
    pub adapters: Adapters,
    /// For each rank, whether its frames have moved since it last polled.
    has_news: Vec<bool>,
    capacity: usize,
    /// The percentages of sends that find no room, that are flushed late, and that continue a burst.
    full_percent: usize,
    late_percent: usize,
    burst_percent: usize,
    /// An accident hits RDMA data, and no frame.
    damages_rdma: bool,
}

impl Fabric {
    pub fn new(random: &Random, coverage: &Coverage, ranks: usize) -> Fabric {
        Fabric {
            random: random.clone(),
            coverage: coverage.clone(),
            ranks,
            links: vec![Link::default(); ranks * ranks],
            adapters: Adapters::new(random, coverage, ranks),
            has_news: vec![false; ranks],
            capacity: random.pick(&[1, 2, 4, 16, 1000]),
            full_percent: random.pick(&[0, 10, 40, 70]),
            late_percent: random.pick(&[0, 30, 100]),
            burst_percent: random.pick(&[0, 30, 90]),
            damages_rdma: random.one_in(2),
        }
    }

    fn link(&mut self, from: usize, to: usize) -> &mut Link {
        &mut self.links[from * self.ranks + to]
    }

    fn links_from(&self, rank: usize) -> &[Link] {
        &self.links[rank * self.ranks..][..self.ranks]
    }

    fn happens(&self, percent: usize) -> bool {
        self.random.below(100) < percent
    }

    /// Lets a rank's held frames go, except those to `kept`.
    fn post_held(&mut self, from: usize, kept: Option<usize>) {
        (0..self.ranks).filter(|&to| Some(to) != kept).for_each(|to| self.link(from, to).held = 0);
    }

    /// Brings some frames of one link to their receiver, and advances RDMA. Returns `false` if nothing is under way.
    pub fn step(&mut self) -> bool {
        let (first, count) = (self.random.below(self.links.len()), self.links.len());
        let moving = (first..count).chain(0..first).find(|&at| self.links[at].in_flight() > 0);
        if let Some(at) = moving {
            let link = &mut self.links[at];
            link.arrived += 1 + self.random.below(link.in_flight());
            link.awaits_completion &= link.arrived < link.frames.len();
            (self.has_news[at / self.ranks], self.has_news[at % self.ranks]) = (true, true);
        }
        self.adapters.step() || moving.is_some()
    }

    /// Flips a bit in some frame, or in RDMA data. Returns whether there was any.
    pub fn damage(&mut self) -> bool {
        if self.damages_rdma {
            return self.adapters.damage();
        }
        let at = self.random.below(self.links.len());
        self.links[at].frames.back_mut().map(|(head, body)| self.random.flip_a_bit(head, body)).is_some()
    }

    /// Whether a rank's sleep ends.
    pub fn has_events(&self, rank: usize) -> bool {
        self.has_news[rank] || !self.adapters.done[rank].is_empty()
    }

    /// Whether frames wait for a rank's next send or poll.
    pub fn holds_frames_of(&self, rank: usize) -> bool {
        self.links_from(rank).iter().any(|link| link.held > 0)
    }

    pub fn is_empty(&self) -> bool {
        self.links.iter().all(|link| link.frames.is_empty())
    }
}

/// One rank's end of the links.
pub struct FabricEndpoint {
    pub fabric: Rc<RefCell<Fabric>>,
    pub me: usize,
}

// SAFETY: `fill` gets a vector of the length that it is told, and there is no remote read.
unsafe impl Transport for FabricEndpoint {
    fn capabilities(&self, _: Peer) -> Capabilities {
        Capabilities { rdma: true, ..Capabilities::default() }
    }

    fn send(&mut self, to: Peer, len: usize, more: bool, fill: impl FnOnce(*mut u8, usize) -> Head) -> bool {
        let (fabric, me, to) = (&mut *self.fabric.borrow_mut(), self.me, to.index());
        fabric.post_held(me, more.then_some(to));
        if fabric.link(me, to).frames.len() >= fabric.capacity {
            return false;
        }
        if fabric.happens(fabric.full_percent) {
            fabric.has_news[me] = true;
            return false;
        }
        let mut body = vec![0; len];
        let (head, is_late) = (fill(body.as_mut_ptr(), len), fabric.happens(fabric.late_percent));
        if Header::decode(&head).is(Kind::RtsRdma) {
            fabric.adapters.announce(RdmaHeader::read_from_bytes(&body).unwrap().source);
        } else if more && Header::decode(&head).is(Kind::Eager) {
            fabric.coverage.note(Path::BurstHeld);
        }
        let link = fabric.link(me, to);
        if !link.is_abandoned {
            link.frames.push_back((head, body));
            link.held += usize::from(more);
            link.awaits_completion |= is_late;
        }
        true
    }

    fn send_piece(
        &mut self,
        to: Peer,
        rest: usize,
        _: usize,
        fill: impl FnOnce(*mut u8, usize) -> Head,
    ) -> Option<usize> {
        self.send(to, rest, false, fill).then_some(rest)
    }

    unsafe fn send_contiguous_piece(
        &mut self,
        to: Peer,
        rest: &[u8],
        _: usize,
        summed: bool,
        head: impl FnOnce(u32) -> Head,
    ) -> Option<usize> {
        self.send_contiguous(to, rest, summed, head).then_some(rest.len())
    }

    fn continues_burst(&mut self, _: Peer, _: bool) -> bool {
        let fabric = self.fabric.borrow();
        fabric.happens(fabric.burst_percent)
    }

    unsafe fn expose(&mut self, start: *mut u8, len: usize, writable: bool) -> Option<Exposure> {
        self.fabric.borrow_mut().adapters.expose(self.me, start, len, writable)
    }

    fn withdraw(&mut self, exposure: Exposure) {
        self.fabric.borrow_mut().adapters.withdraw(self.me, exposure);
    }

    unsafe fn start_rdma(&mut self, peer: Peer, rdma: Rdma) -> bool {
        self.fabric.borrow_mut().adapters.start(self.me, peer.index(), rdma)
    }

    fn abandon(&mut self, peer: Peer) {
        for (from, to) in [(self.me, peer.index()), (peer.index(), self.me)] {
            *self.fabric.borrow_mut().link(from, to) = Link { is_abandoned: true, ..Link::default() };
        }
    }

    fn is_flushed(&mut self, to: Peer) -> bool {
        let fabric = self.fabric.borrow();
        let link = &fabric.links_from(self.me)[to.index()];
        link.held == 0 && !link.awaits_completion
    }

    fn is_delivered(&self) -> bool {
        let fabric = self.fabric.borrow();
        fabric.links_from(self.me).iter().all(|link| link.arrived == link.frames.len())
            && fabric.adapters.is_idle(self.me)
    }

    fn may_have_arrivals(&self) -> bool {
        true
    }

    fn poll_is_costly(&self) -> bool {
        true
    }

    fn poll(&mut self, _: bool, sink: &mut impl Sink) -> Result<bool, Box<Fault>> {
        let (fabric, me) = (&mut *self.fabric.borrow_mut(), self.me);
        fabric.post_held(me, None);
        fabric.has_news[me] = false;
        let mut happened = !fabric.adapters.done[me].is_empty();
        fabric.adapters.done[me].drain(..).for_each(|token| sink.rdma_done(token));
        let first = fabric.random.below(fabric.ranks);
        for from in (first..fabric.ranks).chain(0..first) {
            while let link @ Link { arrived: 1.., .. } = fabric.link(from, me) {
                link.arrived -= 1;
                let (head, body) = link.frames.pop_front().unwrap();
                (fabric.has_news[from], happened) = (true, true);
                if sink.frame(Peer(from as u32), &head, &body) != Flow::Continue || fabric.random.one_in(16) {
                    return Ok(true);
                }
            }
        }
        Ok(happened)
    }
}
