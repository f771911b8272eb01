//! What a lane keeps for each peer.
//!
//! A sender spends credit on eager data, and gets it back when that data is received. Without credit it sends
//! only an `Rts`. So a receiver can always drain its transport, which legal programs need, and its memory for
//! unexpected data is bounded all the same.

use std::collections::VecDeque;
use std::time::Instant;

use rmpi_transport::{Head, Peer, PeerTable};

use crate::notice::Notices;
use crate::wire::{CREDIT_UNIT, Header, Kind, RdmaHeader, RendezvousHeader};
use crate::{Mode, RequestId};

/// Unexpected data that all peers together may leave with a lane, within the bounds below.
const LANE_CREDIT: usize = 64 << 20;
/// The least and the most credit of one peer. More lets a sender run further ahead of its receiver.
const PEER_CREDIT: (usize, usize) = (512 << 10, 16 << 20);
/// What an unexpected message costs its receiver besides the data.
const ENVELOPE_COST: usize = 128;

/// The credit that an eager message of `len` bytes takes.
#[inline(always)]
pub fn cost(len: usize) -> usize {
    len + ENVELOPE_COST
}

/// Each peer's credit in a job of this size. Processes of different jobs count as a huge one.
pub fn credit_among(processes: usize) -> usize {
    (LANE_CREDIT / processes).clamp(PEER_CREDIT.0, PEER_CREDIT.1)
}

/// A rendezvous receive whose `Cts` has been queued.
pub struct Inbound {
    /// How many `Cts` frames came before its own.
    pub number: u64,
    pub request: RequestId,
    /// The body of the sender's `Rts`.
    pub rts: RendezvousHeader,
    /// The bytes that its `Data` frames have brought. Those read from the sender's memory count apart.
    pub pushed: usize,
    /// Whether to try reading the sender's memory.
    pub readable: bool,
}

/// Completes the headers for one peer with returned credit and with checksums.
pub struct HeaderEncoder {
    pub checksum: bool,
    /// The peer's credit that has come free, and that it does not know of yet.
    pub credit_owed: usize,
}

impl HeaderEncoder {
    /// Adds the credit that is owed to a header.
    #[inline(always)]
    pub fn with_credit(&self, mut header: Header) -> Header {
        header.credit = (self.credit_owed / CREDIT_UNIT) as u16;
        header
    }

    /// Records that such a header has left.
    #[inline(always)]
    pub fn credit_sent(&mut self) {
        self.credit_owed %= CREDIT_UNIT;
    }

    /// The head of a frame that is sure to leave.
    #[inline(always)]
    pub fn encode(&mut self, header: Header, body: &[u8]) -> Head {
        self.encode_summed(header, if self.checksum { crc32fast::hash(body) } else { 0 })
    }

    /// As `encode`, when the body's sum is known.
    #[inline(always)]
    pub fn encode_summed(&mut self, header: Header, body_sum: u32) -> Head {
        let mut header = self.with_credit(header);
        self.credit_sent();
        if self.checksum {
            header.body_sum = body_sum;
            header.head_sum = header.sum();
        }
        header.encode()
    }
}

/// A lane's endpoints. That of a process of the lane's own job is made when it is first needed.
pub struct Endpoints {
    table: PeerTable<Endpoint>,
    /// What those start with.
    credit: usize,
    checksum: bool,
}

impl Endpoints {
    /// For a job of this many processes.
    pub fn new(processes: usize, credit: usize, checksum: bool) -> Endpoints {
        Endpoints { table: PeerTable::new(processes), credit, checksum }
    }

    /// The number that the next peer gets.
    pub fn next_peer(&self) -> Peer {
        Peer(self.table.places() as u32)
    }

    pub fn add(&mut self, endpoint: Endpoint) -> Peer {
        let peer = self.next_peer();
        self.table.insert(peer, endpoint);
        peer
    }

    #[inline(always)]
    pub fn of(&mut self, peer: Peer) -> &mut Endpoint {
        let Endpoints { table, credit, checksum } = self;
        table.get_or_make(peer, || Endpoint::new(*credit, *checksum))
    }

    /// A peer's endpoint, if it has been needed.
    #[inline]
    pub fn get(&self, peer: Peer) -> Option<&Endpoint> {
        self.table.get(peer)
    }

    /// The credit that is left for sending to a peer, and what is owed to it.
    #[cfg(test)]
    pub fn credit_with(&self, peer: usize) -> (usize, usize) {
        self.get(Peer(peer as u32)).map_or((self.credit, 0), |it| (it.credit, it.encoder.credit_owed))
    }
}

pub struct Endpoint {
    pub encoder: HeaderEncoder,
    /// Bytes that may be sent eagerly.
    pub credit: usize,
    /// What is owed goes back in a `Credit` frame when it reaches this.
    pub credit_threshold: usize,
    /// The peer is in the lane's list of those with something to send.
    pub busy: bool,
    /// The peer has been declared dead.
    pub failed: bool,
    /// Sends whose envelope, or whose data behind `EagerFirst`, has yet to leave. They go in order.
    pub queued: VecDeque<RequestId>,
    /// Control frames. They go in order, and need not wait for the other queues.
    pub control: VecDeque<(Kind, RendezvousHeader)>,
    /// Notices that are on their way to the peer or from it, if there have been any.
    pub notices: Option<Box<Notices>>,
    /// Sends whose `Cts` has come, with their numbers.
    pub outbound: VecDeque<(u64, RequestId)>,
    pub cts_received: u64,
    /// Receives that have matched an `RtsRdma`, and have yet to read or to ask for its data.
    pub reads: Vec<(RequestId, RdmaHeader)>,
    /// Sends that are complete once the transport has flushed them.
    pub flushing: Vec<RequestId>,
    /// The receive that the peer's `EagerMore` frames belong to.
    pub arriving: Option<RequestId>,
    pub inbound: VecDeque<Inbound>,
    pub cts_sent: u64,
    /// Since when the lane has waited in vain for `Data`.
    pub stalled_since: Option<Instant>,
}

impl Endpoint {
    pub fn new(credit: usize, checksum: bool) -> Endpoint {
        Endpoint {
            encoder: HeaderEncoder { checksum, credit_owed: 0 },
            credit,
            credit_threshold: credit / 4,
            busy: false,
            failed: false,
            queued: VecDeque::new(),
            control: VecDeque::new(),
            notices: None,
            outbound: VecDeque::new(),
            cts_received: 0,
            reads: Vec::new(),
            flushing: Vec::new(),
            arriving: None,
            inbound: VecDeque::new(),
            cts_sent: 0,
            stalled_since: None,
        }
    }

    /// Whether a message may leave now as one `Eager` frame.
    #[inline(always)]
    pub fn allows_eager(&self, len: usize, mode: Mode) -> bool {
        mode != Mode::Synchronous && cost(len) <= self.credit && self.queued.is_empty()
    }

    #[inline]
    pub fn has_unsent_notices(&self) -> bool {
        self.notices.as_ref().is_some_and(|notices| notices.is_sending)
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !(self.queued.is_empty()
            && self.control.is_empty()
            && self.outbound.is_empty()
            && self.reads.is_empty()
            && self.flushing.is_empty())
            || self.has_unsent_notices()
    }
}
