//! libfabric as a [`Transport`].

use std::io;
use std::time::{Duration, Instant};

use super::Ofi;
use super::liveness::TICK;
use super::packet::{LONGEST_BODY, LONGEST_TAIL};
use super::tail::INLINE;
use crate::Peer;
use crate::frame::{Fault, Head, Sink};
use crate::rdma::{Exposure, Rdma};
use crate::sum::copy_body;
use crate::transport::{Capabilities, Transport};

/// One poll in this many looks at the clock, as every thorough one does.
const CLOCK_EVERY: u32 = 256;
/// The first and the longest sleep while nothing can wake the process. Longer ones would delay its peers more.
const NAPS: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(1));

// SAFETY: `fill` gets room that `append` has reserved in a packet for its length. There is no remote read.
unsafe impl Transport for Ofi {
    #[inline(always)]
    fn capabilities(&self, _: Peer) -> Capabilities {
        // With tails, a message that is sent at once takes no more copies than one that is read.
        Capabilities { remote_read: false, cheap_round_trip: !self.sends_tails, rdma: true }
    }

    /// With `more`, the frame waits to share the next one's packet.
    #[inline(never)]
    fn send(&mut self, to: Peer, len: usize, more: bool, fill: impl FnOnce(*mut u8, usize) -> Head) -> bool {
        let sent = self.append(to, (len, 0), fill);
        if !more {
            self.post_open();
        }
        self.timer.note_frame();
        sent
    }

    #[inline]
    fn send_piece(
        &mut self,
        to: Peer,
        rest: usize,
        _: usize,
        fill: impl FnOnce(*mut u8, usize) -> Head,
    ) -> Option<usize> {
        let len = rest.min(LONGEST_BODY);
        self.send(to, len, false, fill).then_some(len)
    }

    #[inline]
    unsafe fn send_contiguous_piece(
        &mut self,
        to: Peer,
        rest: &[u8],
        total: usize,
        summed: bool,
        head: impl FnOnce(u32) -> Head,
    ) -> Option<usize> {
        if self.sends_tails && rest.len() > LONGEST_BODY {
            let piece = &rest[..rest.len().min(INLINE + LONGEST_TAIL)];
            let head = || head(if summed { crc32fast::hash(piece) } else { 0 });
            // SAFETY: the caller keeps the bytes readable until they are flushed.
            return unsafe { self.send_with_tail(to, piece, head) }.then_some(piece.len());
        }
        self.send_piece(to, rest.len(), total, |room, len| {
            // SAFETY: the room is in a packet, and no longer than the rest.
            head(unsafe { copy_body(rest.as_ptr(), room, len, summed) })
        })
    }

    fn continues_burst(&mut self, to: Peer, is_blocking: bool) -> bool {
        self.may_hold(to, is_blocking)
    }

    unsafe fn expose(&mut self, start: *mut u8, len: usize, writable: bool) -> Option<Exposure> {
        // SAFETY: the two have the same contract.
        unsafe { self.register_for_peers(start, len, writable) }
    }

    fn withdraw(&mut self, exposure: Exposure) {
        self.endpoint.deregister(exposure.id);
    }

    unsafe fn start_rdma(&mut self, peer: Peer, rdma: Rdma) -> bool {
        // SAFETY: the two have the same contract.
        unsafe { self.start_transfer(peer, rdma) }
    }

    fn abandon(&mut self, peer: Peer) {
        // A process of another job may have been added before this endpoint was opened.
        if peer.index() >= self.links.places() {
            return;
        }
        self.link(peer).is_abandoned = true;
        self.send_buffers.free.extend(self.open.take_if(|open| open.to == peer).map(|open| open.buffer));
        self.fail(peer, io::Error::other("it has died"));
        self.faults.retain(|fault| fault.peer() != Some(peer));
        self.discard_arrivals(peer);
        self.link(peer).placed.take_if(|frame| !frame.is_posted);
        // The provider may still be moving the peer's last bytes into memory that the caller is about to take back.
        // It ends such an operation when it finds the connection closed. If it does not, nothing more is coming.
        let deadline = Instant::now() + TICK;
        while (self.link(peer).placed.is_some() || self.link(peer).chunks > 0) && Instant::now() < deadline {
            self.reap();
        }
    }

    #[inline]
    fn is_flushed(&mut self, to: Peer) -> bool {
        let link = &self.links[to];
        link.failure.is_some()
            || (link.sends == 0
                && !link.is_blocked()
                && self.open.is_none_or(|it| it.to != to || self.timer.covers_last_frame()))
    }

    fn is_delivered(&self) -> bool {
        let is_settled = |peer: &Peer| {
            let link = &self.links[*peer];
            link.is_abandoned || link.is_delivered()
        };
        self.faults.is_empty() && self.open.is_none() && self.watch.active().iter().all(is_settled)
    }

    #[inline(always)]
    fn may_have_arrivals(&self) -> bool {
        true
    }

    #[inline(always)]
    fn poll_is_costly(&self) -> bool {
        true
    }

    fn timeout(&self) -> Option<Duration> {
        if !self.may_sleep || !self.pending.is_empty() {
            Some(NAPS.0.saturating_mul(self.idle_polls).clamp(NAPS.0, NAPS.1))
        } else {
            (!self.watch.active().is_empty()).then_some(TICK)
        }
    }

    #[inline(never)]
    fn poll(&mut self, thorough: bool, sink: &mut impl Sink) -> Result<bool, Box<Fault>> {
        self.post_open();
        // Frames that an earlier poll has left seldom cost a call of the provider.
        let skips_provider =
            !self.arrivals.is_empty() && !thorough && !self.polls.is_multiple_of(CLOCK_EVERY);
        let mut happened =
            (!skips_provider && self.reap()) | !self.arrivals.is_empty() | !self.transfers.done.is_empty();
        self.transfers.done.drain(..).for_each(|token| sink.rdma_done(token));
        self.burst.note_poll(!self.arrivals.is_empty());
        self.deliver(sink);
        if !self.pending.is_empty() {
            happened |= self.post_pending();
        }
        self.polls = self.polls.wrapping_add(1);
        if thorough || self.polls.is_multiple_of(CLOCK_EVERY) {
            self.tick();
        }
        if happened {
            self.idle_polls = 0;
        } else {
            self.fail_closed_peers();
            if thorough {
                (self.may_sleep, self.idle_polls) =
                    (self.endpoint.may_sleep(), self.idle_polls.saturating_add(1));
            }
        }
        self.faults.pop_front().map_or(Ok(happened), |fault| Err(fault.into()))
    }
}
