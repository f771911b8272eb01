//! Shared memory as a [`Transport`]: which frames travel inside the queue, and which beside it.

use super::cells::CELL;
use super::{Room, Shm};
use crate::Peer;
use crate::frame::{Fault, GRAIN, Head, SMALL_BODY, Sink, WHOLE_BODY};
use crate::sum::copy_body;
use crate::transport::{Capabilities, Transport};

/// The shortest and the longest piece of a long body. Short pieces let the receiver start sooner, and each
/// piece costs a queue entry.
const PIECE_BOUNDS: (usize, usize) = (16 << 10, CELL);
/// Long data is cut into about this many pieces, within those bounds.
const PIECES: usize = 4;

impl Shm {
    #[inline(always)]
    fn expect_local(&self, peer: Peer) -> usize {
        self.local(peer).expect("only peers on this host are sent to through shared memory")
    }

    /// The length of the next piece, and its room unless it goes inline. `None` if it must wait.
    #[inline]
    fn place_piece(&mut self, local: usize, rest: usize, total: usize) -> Option<(Option<Room>, usize)> {
        if rest > SMALL_BODY {
            let piece = (total / PIECES).clamp(PIECE_BOUNDS.0, PIECE_BOUNDS.1);
            let len = rest.min(piece.next_multiple_of(GRAIN * GRAIN));
            if let Some(at) = self.find_room(local, len) {
                return Some((Some(at), len));
            }
            if self.pool.has_lent_to(local) {
                return None;
            }
        }
        // Stalled receivers hold the pool, or memory is short. The queue alone is slow but sure.
        Some((None, rest.min(SMALL_BODY)))
    }

    #[inline(always)]
    fn send_small_copy(
        &mut self,
        to: usize,
        body: &[u8],
        summed: bool,
        head: impl FnOnce(u32) -> Head,
    ) -> bool {
        self.send_small(to, body.len(), |room, _| {
            // SAFETY: `send_small` lends `body.len()` bytes of a queue entry or a cell that nobody else has yet.
            head(unsafe { copy_body(body.as_ptr(), room, body.len(), summed) })
        })
    }
}

// SAFETY: `fill` gets a queue entry, a cell or pool pages that were claimed for its length. No poll calls `place`.
unsafe impl Transport for Shm {
    #[inline(always)]
    fn capabilities(&self, _: Peer) -> Capabilities {
        Capabilities { remote_read: true, cheap_round_trip: true, rdma: false }
    }

    #[inline(always)]
    fn send(&mut self, to: Peer, len: usize, _: bool, fill: impl FnOnce(*mut u8, usize) -> Head) -> bool {
        debug_assert!(len <= WHOLE_BODY);
        let local = self.expect_local(to);
        if len <= SMALL_BODY {
            return self.send_small(local, len, fill);
        }
        self.find_room(local, len).is_some_and(|at| self.send_long(local, at, len, fill))
    }

    #[inline]
    fn send_contiguous(
        &mut self,
        to: Peer,
        body: &[u8],
        summed: bool,
        head: impl FnOnce(u32) -> Head,
    ) -> bool {
        let local = self.expect_local(to);
        if body.len() <= SMALL_BODY {
            return self.send_small_copy(local, body, summed, head);
        }
        self.find_room(local, body.len()).is_some_and(|at| self.send_long_copy(local, at, body, summed, head))
    }

    #[inline]
    fn send_piece(
        &mut self,
        to: Peer,
        rest: usize,
        total: usize,
        fill: impl FnOnce(*mut u8, usize) -> Head,
    ) -> Option<usize> {
        let local = self.expect_local(to);
        match self.place_piece(local, rest, total)? {
            (Some(at), len) => self.send_long(local, at, len, fill).then_some(len),
            (None, len) => self.send_small(local, len, fill).then_some(len),
        }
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
        let local = self.expect_local(to);
        match self.place_piece(local, rest.len(), total)? {
            (Some(at), len) => self.send_long_copy(local, at, &rest[..len], summed, head).then_some(len),
            (None, len) => self.send_small_copy(local, &rest[..len], summed, head).then_some(len),
        }
    }

    /// It takes the frame only if `to` reads a ring of ours.
    #[inline(always)]
    unsafe fn send_fast(&mut self, to: Peer, head: Head, body: *const u8, len: usize) -> bool {
        let Some(local) = self.local(to) else { return false };
        // SAFETY: `send_fast` requires its caller to pass `len` readable bytes at `body`.
        unsafe { self.send_by_ring(local, head, body, len) }
    }

    /// It looks only at the ring that `from` writes, if there is one.
    #[inline(always)]
    fn receive_fast<R>(
        &mut self,
        from: Peer,
        spins: u32,
        take: impl FnOnce(&Head, &[u8]) -> Option<R>,
    ) -> Option<R> {
        self.take_from_ring(self.local(from)?, spins, take)
    }

    #[inline]
    fn has_room(&mut self, to: Peer, len: usize) -> bool {
        self.local(to).is_some_and(|local| self.find_pages(local, len).is_some())
    }

    fn read_remote(&mut self, from: Peer, address: usize, into: &mut [u8]) -> bool {
        // A dead process's ID may be another's by now.
        let living = self.local(from).filter(|&local| !self.neighbours[local].is_dead);
        living.is_some_and(|local| self.host.memories[local].read(address, into))
    }

    fn abandon(&mut self, peer: Peer) {
        self.forget(self.expect_local(peer));
    }

    #[inline(always)]
    fn is_flushed(&mut self, _: Peer) -> bool {
        true
    }

    fn is_delivered(&self) -> bool {
        true
    }

    #[inline(always)]
    fn may_have_arrivals(&self) -> bool {
        self.inbox.has_work() || self.sources.iter().any(|source| source.ring.peek().is_some())
    }

    #[inline(always)]
    fn poll_is_costly(&self) -> bool {
        false
    }

    #[inline(always)]
    fn poll(&mut self, _: bool, sink: &mut impl Sink) -> Result<bool, Box<Fault>> {
        Ok(self.drain(sink))
    }
}
