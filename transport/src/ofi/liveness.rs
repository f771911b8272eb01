//! Finds out why a peer does not acknowledge.
//!
//! To libfabric, a peer that computes, one that has died and one that the network cannot reach often look the same:
//! a send finds no room, or is never answered. So a *probe* asks the peer over TCP. A dead one refuses the connection.
//! One that computes answers later. One that keeps answering, while nothing passes through libfabric, is unreachable.
//!
//! A process of another job is probed before the first packet, so that the end of that connection tells of its death.

use std::io;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use rmpi_control::rank_protocol::LOSS_GRACE;

use super::Ofi;
use crate::Peer;
use crate::frame::{Fault, Flow, Head, Sink};
use crate::tcp::Tcp;
use crate::tcp::kernel::Kernel;
use crate::transport::Transport;

/// How often overdue acknowledgements are sent and silence is counted, as long as the process polls.
pub const TICK: Duration = Duration::from_millis(100);
/// Ticks of silence before each probe.
const TICKS_TO_PROBE: u32 = 10;
/// The time from one probe to the next, if the peer answers at once.
const PROBE_INTERVAL: Duration = TICK.saturating_mul(TICKS_TO_PROBE + 1);

/// The first half of the head of a probe or an answer. No frame of the protocol starts so.
const MARK: [u64; 2] = [u64::MAX; 2];
const PROBE: u64 = 0;
const ANSWER: u64 = 1;

/// How long one peer has been silent.
#[derive(Default)]
pub struct Silence {
    /// The peer is in `Watch::active`.
    is_active: bool,
    /// Counts its packets and the chunks of RDMA with it.
    events: u32,
    /// That count at the last tick, and the peer's own count in its last answer.
    events_at_tick: u32,
    peers_events: u32,
    ticks: u32,
    has_been_probed: bool,
    owes_answer: bool,
    vain_answers: u32,
}

pub struct Watch {
    /// Peers that owe this process something, or to which it owes an acknowledgement.
    active: Vec<Peer>,
    next_tick: Instant,
    /// The longest of the peers' host timeouts.
    pub timeout: Duration,
    /// Probes and answers to send over TCP.
    outgoing: Vec<(Peer, Head)>,
    /// Peers whose TCP connection has ended. Their last packets may have yet to be read.
    closed: Vec<(Peer, io::Error)>,
}

impl Watch {
    pub fn new() -> Watch {
        Watch {
            active: Vec::new(),
            next_tick: Instant::now(),
            timeout: Duration::ZERO,
            outgoing: Vec::new(),
            closed: Vec::new(),
        }
    }

    pub fn active(&self) -> &[Peer] {
        &self.active
    }
}

/// Takes probes and answers, and passes other frames on.
struct ProbeFilter<'a, S>(&'a mut Ofi, &'a mut S);

// SAFETY: it lends only what the inner sink lends.
unsafe impl<S: Sink> Sink for ProbeFilter<'_, S> {
    fn frame(&mut self, from: Peer, head: &Head, body: &[u8]) -> Flow {
        if head[..2] != MARK || from.index() >= self.0.links.places() {
            return self.1.frame(from, head, body);
        }
        match head[2] {
            PROBE => self.0.on_probe(from),
            _ => self.0.on_answer(from, head[3] as u32, (head[3] >> 32) as u32),
        }
        Flow::Continue
    }

    fn place(&mut self, from: Peer, head: &Head, len: usize) -> Option<NonNull<u8>> {
        self.1.place(from, head, len)
    }

    fn rdma_done(&mut self, token: u32) {
        self.1.rdma_done(token);
    }
}

impl Ofi {
    #[inline]
    fn activate(&mut self, peer: Peer) {
        if !std::mem::replace(&mut self.link(peer).silence.is_active, true) {
            self.watch.active.push(peer);
        }
    }

    /// Something is on its way to a peer.
    #[inline]
    pub(super) fn watch_sends(&mut self, peer: Peer) {
        self.activate(peer);
        let link = self.link(peer);
        if link.is_foreign && !link.silence.has_been_probed {
            self.probe(peer);
        }
    }

    /// Something has passed between this process and a peer.
    #[inline]
    pub(super) fn note_activity(&mut self, peer: Peer) {
        self.activate(peer);
        let events = &mut self.link(peer).silence.events;
        *events = events.wrapping_add(1);
    }

    #[cold]
    fn probe(&mut self, peer: Peer) {
        let silence = &mut self.link(peer).silence;
        (silence.has_been_probed, silence.owes_answer) = (true, true);
        self.watch.outgoing.push((peer, [MARK[0], MARK[1], PROBE, 0]));
    }

    /// The answer acknowledges too, since this process may not know the peer's address yet.
    fn on_probe(&mut self, peer: Peer) {
        let link = self.link(peer);
        let state = u64::from(link.received) | u64::from(link.silence.events) << 32;
        self.watch.outgoing.push((peer, [MARK[0], MARK[1], ANSWER, state]));
    }

    fn on_answer(&mut self, peer: Peer, acknowledged: u32, peers_events: u32) {
        let link = self.link(peer);
        link.acknowledge(acknowledged);
        let silence = &mut link.silence;
        let is_vain = std::mem::replace(&mut silence.peers_events, peers_events) == peers_events;
        silence.vain_answers = if is_vain { silence.vain_answers + 1 } else { 0 };
        (silence.owes_answer, silence.ticks) = (false, 0);
        // The first answer is never vain, and the job takes some time to end.
        let waited = PROBE_INTERVAL * (silence.vain_answers + 1) + LOSS_GRACE;
        if silence.vain_answers >= 2 && waited + PROBE_INTERVAL > self.watch.timeout {
            self.fail(peer, self.unreachable());
        }
    }

    #[cold]
    fn unreachable(&self) -> io::Error {
        // A provider that cannot register its own buffers only ever says that it has no room.
        let is_limited = getrlimit(Resource::RLIMIT_MEMLOCK).is_ok_and(|(soft, _)| soft != RLIM_INFINITY);
        let memory = if is_limited && self.is_hardware() { "Raise `ulimit -l`, check" } else { "Check" };
        io::Error::other(format!(
            "it answers over TCP, but nothing passes through libfabric ({}). {memory} the network, choose an \
             adapter with the provider's variables, or choose TCP with --iface",
            self.describe()
        ))
    }

    /// Acknowledges and probes, if a tick is due. No packet may be open.
    pub(super) fn tick(&mut self) {
        if self.watch.active.is_empty() || Instant::now() < self.watch.next_tick {
            return;
        }
        self.watch.next_tick = Instant::now() + TICK;
        for peer in std::mem::take(&mut self.watch.active) {
            if self.link(peer).unreported() > 0 {
                self.acknowledge(peer);
            }
            let link = self.link(peer);
            let waits = !link.is_delivered() || link.sends > 0;
            let is_active = link.failure.is_none() && (waits || link.unreported() > 0);
            let silence = &mut link.silence;
            let is_silent = std::mem::replace(&mut silence.events_at_tick, silence.events) == silence.events;
            if waits && is_silent {
                silence.ticks = silence.ticks.saturating_add(1);
            } else {
                (silence.ticks, silence.vain_answers) = (0, 0);
            }
            silence.is_active = is_active;
            if is_active && silence.ticks >= TICKS_TO_PROBE && !silence.owes_answer {
                self.probe(peer);
            }
            self.watch.active.extend(is_active.then_some(peer));
        }
    }

    /// Gives up on the peers whose TCP connections have ended. Call it when no packet is left to read.
    pub(super) fn fail_closed_peers(&mut self) {
        while let Some((peer, cause)) = self.watch.closed.pop() {
            self.fail(peer, cause);
        }
    }

    /// Whether [`poll_tcp`](Self::poll_tcp) has something to send.
    #[inline]
    pub(crate) fn has_probes(&self) -> bool {
        !self.watch.outgoing.is_empty()
    }

    /// Polls the lane's TCP transport, which carries the probes beside any frames of its own.
    pub(crate) fn poll_tcp(
        &mut self,
        tcp: &mut Tcp<Kernel>,
        thorough: bool,
        sink: &mut impl Sink,
    ) -> Result<bool, Box<Fault>> {
        let polled = tcp.poll(thorough, &mut ProbeFilter(self, sink));
        self.watch.outgoing.retain(|&(peer, head)| !tcp.send(peer, 0, false, |_, _| head));
        match polled.map_err(|fault| *fault) {
            Err(Fault::Lost { peer, cause, .. } | Fault::Connect { peer, cause, .. })
                if self.reaches(peer) =>
            {
                self.watch.closed.push((peer, cause));
                Ok(true)
            }
            polled => Ok(polled?),
        }
    }
}
