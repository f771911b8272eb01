//! What a lane keeps for each peer.

use std::collections::VecDeque;
use std::time::Instant;

use rmpi_transport::Head;

use super::slot::{Mode, RequestId};
use super::wire::{CREDIT_UNIT, Header, Kind, Terms};

/// Unexpected data that all peers together may leave with a lane, within the bounds below.
const LANE_CREDIT: usize = 64 << 20;
/// The least and the most credit of one peer. More lets a sender run further ahead of its receiver.
const PEER_CREDIT: (usize, usize) = (512 << 10, 16 << 20);
/// What an unexpected message costs its receiver besides the data.
const ENVELOPE_COST: usize = 128;

/// The credit that a message of `len` bytes takes if it is sent unasked.
#[inline(always)]
pub fn cost(len: usize) -> usize {
    len + ENVELOPE_COST
}

/// Each peer's credit in a job of this size. Processes of different jobs count as a huge one.
pub fn credit_among(processes: usize) -> usize {
    (LANE_CREDIT / processes).clamp(PEER_CREDIT.0, PEER_CREDIT.1)
}

/// A matched message whose data has been asked for.
pub struct Inbound {
    pub number: u64,
    pub slot: RequestId,
    /// The sender's terms.
    pub terms: Terms,
    /// The bytes that its `Data` frames have brought. Those that were fetched count apart.
    pub pushed: usize,
    /// Whether to try reading the sender's memory.
    pub fetchable: bool,
}

/// The part of a link that goes into every header.
pub struct Seal {
    pub checksum: bool,
    /// The peer's credit that has come free, and that it does not know of yet.
    pub owed: usize,
}

impl Seal {
    /// Adds the credit that is owed to a header.
    #[inline(always)]
    pub fn with_credit(&self, mut header: Header) -> Header {
        header.credit = (self.owed / CREDIT_UNIT) as u16;
        header
    }

    /// Records that such a header has left.
    #[inline(always)]
    pub fn forget_credit(&mut self) {
        self.owed %= CREDIT_UNIT;
    }

    /// Completes a header with the credit and the sums.
    #[inline(always)]
    pub fn apply(&mut self, header: Header, body: &[u8]) -> Head {
        self.apply_summed(header, if self.checksum { crc32fast::hash(body) } else { 0 })
    }

    /// As `apply`, when the body's sum is known.
    #[inline(always)]
    pub fn apply_summed(&mut self, header: Header, body_sum: u32) -> Head {
        let mut header = self.with_credit(header);
        self.forget_credit();
        if self.checksum {
            header.body_sum = body_sum;
            header.head_sum = header.sum();
        }
        header.encode()
    }
}

pub struct Link {
    pub seal: Seal,
    /// Bytes that may be sent unasked.
    pub credit: usize,
    /// What is owed goes back in a frame of its own when it reaches this.
    pub repay_at: usize,
    /// The peer is in the lane's list of those with something to send.
    pub busy: bool,
    /// Sends whose envelope, or whose data behind `Begin`, has yet to leave. They go in order.
    pub queued: VecDeque<RequestId>,
    /// Control frames, which pass everything else.
    pub notes: VecDeque<(Kind, Terms)>,
    /// Cleared sends, with their numbers.
    pub outbound: VecDeque<(u64, RequestId)>,
    pub clears_received: u64,
    /// Sends that are complete once the transport has flushed them.
    pub flushing: Vec<RequestId>,
    /// The receive that the peer's `More` frames belong to.
    pub arriving: Option<RequestId>,
    pub inbound: VecDeque<Inbound>,
    pub clears_sent: u64,
    /// Since when the lane has waited in vain for `Data`.
    pub stalled_since: Option<Instant>,
}

impl Link {
    pub fn new(credit: usize, checksum: bool) -> Link {
        Link {
            seal: Seal { checksum, owed: 0 },
            credit,
            repay_at: credit / 4,
            busy: false,
            queued: VecDeque::new(),
            notes: VecDeque::new(),
            outbound: VecDeque::new(),
            clears_received: 0,
            flushing: Vec::new(),
            arriving: None,
            inbound: VecDeque::new(),
            clears_sent: 0,
            stalled_since: None,
        }
    }

    /// Whether a message may leave now, unasked and in one frame.
    #[inline(always)]
    pub fn takes_whole(&self, len: usize, mode: Mode) -> bool {
        mode != Mode::Synchronous && cost(len) <= self.credit && self.queued.is_empty()
    }

    pub fn has_work(&self) -> bool {
        !(self.queued.is_empty()
            && self.notes.is_empty()
            && self.outbound.is_empty()
            && self.flushing.is_empty())
    }
}
