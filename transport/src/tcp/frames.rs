//! TCP as a [`Transport`]: how long its frames are.

use super::Tcp;
use super::reader::LONGEST_BODY;
use crate::Peer;
use crate::frame::{Fault, Head, Sink};
use crate::transport::{Capabilities, Transport};

/// A piece that is packed. It should stay in the cache, beside its source, until the kernel has copied it.
const PACKED_PIECE: usize = 128 << 10;
/// The same for a piece that is only summed.
const SUMMED_PIECE: usize = 2 * PACKED_PIECE;

// SAFETY: `fill` gets room that the connection's writer has reserved for its length. There is no remote read.
unsafe impl Transport for Tcp {
    #[inline(always)]
    fn capabilities(&self, _: Peer) -> Capabilities {
        Capabilities::default()
    }

    #[inline]
    fn send(&mut self, to: Peer, len: usize, more: bool, fill: impl FnOnce(*mut u8, usize) -> Head) -> bool {
        Tcp::send(self, to, len, more, fill)
    }

    #[inline]
    fn send_piece(
        &mut self,
        to: Peer,
        rest: usize,
        _: usize,
        fill: impl FnOnce(*mut u8, usize) -> Head,
    ) -> Option<usize> {
        let len = rest.min(PACKED_PIECE);
        Tcp::send(self, to, len, false, fill).then_some(len)
    }

    #[inline]
    fn send_contiguous_piece(
        &mut self,
        to: Peer,
        rest: &[u8],
        _: usize,
        summed: bool,
        head: impl FnOnce(u32) -> Head,
    ) -> Option<usize> {
        let piece = &rest[..rest.len().min(if summed { SUMMED_PIECE } else { LONGEST_BODY })];
        let head = || head(if summed { crc32fast::hash(piece) } else { 0 });
        self.send_borrowed(to, piece, head).then_some(piece.len())
    }

    #[inline]
    fn is_flushed(&mut self, to: Peer) -> bool {
        Tcp::is_flushed(self, to)
    }

    fn is_delivered(&self) -> bool {
        Tcp::is_delivered(self)
    }

    #[inline(always)]
    fn may_have_arrivals(&self) -> bool {
        true
    }

    #[inline(always)]
    fn poll_is_costly(&self) -> bool {
        true
    }

    #[inline]
    fn poll(&mut self, thorough: bool, sink: &mut impl Sink) -> Result<bool, Box<Fault>> {
        Ok(Tcp::poll(self, thorough, sink)?)
    }
}
