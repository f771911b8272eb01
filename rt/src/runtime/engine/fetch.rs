//! Reads a message from its sender's memory when the sender is not there to push it.
//!
//! The pipeline through shared memory is about three times as fast, so the sender gets a chance first,
//! and takes over again whenever it comes back.

use std::slice;
use std::time::{Duration, Instant};

use rmpi_transport::{Fabric, Peer};

use super::books::Books;

/// How long a sender has to start. Less would overlap more, and take the slow way more often.
pub const PATIENCE: Duration = Duration::from_micros(100);
/// Bytes read in one poll, so that the lock is not held for long.
const STEP: usize = 256 << 10;

impl Books {
    /// Called when a poll has found nothing to do. Returns whether it has read something.
    #[inline(never)]
    pub(super) fn fetch_stalled(&mut self, fabric: &Fabric) -> bool {
        let (now, mut happened, mut at) = (Instant::now(), false, 0);
        while let Some(&peer) = self.offering.get(at) {
            let link = self.link(peer);
            if !link.inbound.iter().any(|inbound| inbound.fetchable) {
                link.stalled_since = None;
                self.offering.swap_remove(at);
                continue;
            }
            // The sender must hear `Clear` before `Taken`, which the queue of notes sees to.
            if now - *link.stalled_since.get_or_insert(now) >= PATIENCE {
                happened |= self.fetch(fabric, peer);
            }
            at += 1;
        }
        happened
    }

    fn fetch(&mut self, fabric: &Fabric, peer: Peer) -> bool {
        let link = self.link(peer);
        let Some(inbound) = link.inbound.front().filter(|inbound| inbound.fetchable) else { return false };
        // SAFETY: the caller holds the lane's lock, and the slot is active.
        let transfer = unsafe { inbound.slot.transfer() };
        let (address, len) =
            (inbound.terms.address as usize + transfer.moved, STEP.min(transfer.total - transfer.moved));
        let read = match transfer.room_for(len) {
            // SAFETY: those bytes belong to the receive's buffer.
            Some(room) => fabric
                .read_memory(peer, address, unsafe { slice::from_raw_parts_mut(room, len) })
                .then(|| transfer.moved += len),
            None => {
                let mut step = vec![0; len];
                fabric.read_memory(peer, address, &mut step).then(|| transfer.absorb(&step))
            }
        };
        if read.is_none() {
            link.inbound.iter_mut().for_each(|inbound| inbound.fetchable = false);
        } else if transfer.moved == transfer.total {
            self.finish_inbound(peer);
        }
        read.is_some()
    }
}
