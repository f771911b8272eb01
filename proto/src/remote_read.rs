//! Reads a rendezvous message from its sender's memory when the sender is not there to push it.
//!
//! The pipeline through shared memory is faster, so the sender gets a chance first, and takes over again whenever it
//! comes back. The receiver waits for as long as its last read took, so neither waiting nor reading wastes more than that.

use std::slice;

use rmpi_transport::{Peer, Transport};

use crate::Lane;

/// One poll reads as much as this many whole frames hold, so that the lock is not held for long.
const FRAMES_PER_READ: usize = 16;

impl<T: Transport> Lane<T> {
    /// Called when a poll has found nothing to do. Returns whether it has read something.
    #[inline(never)]
    pub(crate) fn read_from_stalled_senders(&mut self) -> bool {
        let (now, mut happened, mut at) = (self.state.environment.now(), false, 0);
        let timeout = self.state.push_timeout;
        while let Some(&peer) = self.state.readable.get(at) {
            let endpoint = self.state.endpoint(peer);
            if !endpoint.inbound.iter().any(|inbound| inbound.readable) {
                endpoint.stalled_since = None;
                self.state.readable.swap_remove(at);
                continue;
            }
            // The sender must get the `Cts` before the `Fin`, and does, since control frames go in order.
            if now - *endpoint.stalled_since.get_or_insert(now) >= timeout && self.read_piece(peer) {
                (self.state.push_timeout, happened) = (self.state.environment.now() - now, true);
            }
            at += 1;
        }
        happened
    }

    fn read_piece(&mut self, peer: Peer) -> bool {
        let Lane { transport, state, .. } = self;
        let endpoint = state.endpoint(peer);
        let Some(inbound) = endpoint.inbound.front().filter(|inbound| inbound.readable) else { return false };
        // SAFETY: the endpoint's `inbound` holds the request, so `&mut self` owns its transfer.
        let transfer = unsafe { inbound.request.transfer() };
        let address = inbound.rts.address as usize + transfer.moved;
        let len = (FRAMES_PER_READ * T::WHOLE_BODY).min(transfer.total - transfer.moved);
        let read = match transfer.room_for(len) {
            Some(room) => {
                // SAFETY: `room_for` gives `len` bytes of the receive's buffer, which its owner keeps writable.
                let room = unsafe { slice::from_raw_parts_mut(room, len) };
                transport.read_remote(peer, address, room).then(|| transfer.moved += len)
            }
            None => {
                let mut piece = vec![0; len];
                transport.read_remote(peer, address, &mut piece).then(|| transfer.store(&piece))
            }
        };
        if read.is_none() {
            endpoint.inbound.iter_mut().for_each(|inbound| inbound.readable = false);
        } else if transfer.moved == transfer.total {
            state.finish_inbound(peer);
        }
        read.is_some()
    }
}
