//! What a lane knows of one peer: how far each of their two streams of packets has come.

use std::collections::{BTreeMap, VecDeque};

use super::endpoint::Address;
use super::liveness::Silence;
use super::send::Packet;
use super::tail::{OutgoingTail, PlacedFrame};

/// No packet is begun while this much [cost](super::packet::cost) is unacknowledged. It is several times what the
/// fastest networks hold in flight.
pub const WINDOW: u32 = 2 << 20;

#[derive(Default)]
pub struct Link {
    /// Absent until the peer's business card has come.
    pub address: Option<Address>,
    /// This process sends the peer its frames through libfabric.
    pub is_chosen: bool,
    /// The peer belongs to another job, so it may exit at any time, and no launcher reports its death.
    pub is_foreign: bool,
    /// This process's token, as the peer knows it.
    pub token: u64,
    /// The position of the next packet to send, and how far the peer has acknowledged.
    pub sent: u32,
    pub acknowledged: u32,
    /// The position of the next packet to receive, and how far this process has acknowledged.
    pub received: u32,
    pub reported: u32,
    /// Copies of packets that have overtaken an earlier one, by position.
    pub early: BTreeMap<u32, Box<[u8]>>,
    /// A packet for which the provider has had no room. No other is begun meanwhile.
    pub refused: Option<Packet>,
    /// The same for a tail.
    pub outgoing_tail: Option<OutgoingTail>,
    /// The frame at `received`, while its tail is on its way.
    pub placed: Option<Box<PlacedFrame>>,
    /// Sends and chunks of RDMA that the provider has yet to complete.
    pub sends: u32,
    pub chunks: u32,
    /// RDMA transfers that have chunks to post, oldest first.
    pub transfers: VecDeque<usize>,
    /// The peer is in `Ofi::pending`.
    pub is_pending: bool,
    pub silence: Silence,
    pub failure: Option<Box<str>>,
    /// The caller knows that the peer has died.
    pub is_abandoned: bool,
}

impl Link {
    pub fn new(token: u64, is_foreign: bool) -> Link {
        Link { token, is_foreign, ..Link::default() }
    }

    #[inline]
    pub fn unacknowledged(&self) -> u32 {
        self.sent.wrapping_sub(self.acknowledged)
    }

    /// What has come, and has not been acknowledged.
    #[inline]
    pub fn unreported(&self) -> u32 {
        self.received.wrapping_sub(self.reported)
    }

    /// Takes the peer's acknowledgement, which a later one may have overtaken. Returns `false` if it is impossible.
    #[inline]
    pub fn acknowledge(&mut self, position: u32) -> bool {
        let gain = position.wrapping_sub(self.acknowledged);
        let is_news = gain <= self.unacknowledged();
        if is_news {
            self.acknowledged = position;
        }
        is_news || gain.cast_signed() < 0
    }

    /// Whether the provider has had no room for something, which must leave first.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        self.refused.is_some() || self.outgoing_tail.is_some()
    }

    /// Whether the peer has all its packets, and no RDMA with it is under way.
    pub fn is_delivered(&self) -> bool {
        self.unacknowledged() == 0 && self.chunks == 0 && self.transfers.is_empty()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn acknowledgements_may_wrap_around_and_come_late_but_not_early() {
        let mut link = Link { acknowledged: u32::MAX - 99, sent: 900, ..Link::default() };
        assert!(link.acknowledge(400) && link.unacknowledged() == 500);
        assert!(link.acknowledge(u32::MAX - 9) && link.unacknowledged() == 500);
        assert!(!link.acknowledge(901) && !link.is_delivered());
        assert!(link.acknowledge(900) && link.is_delivered());
    }
}
