//! Notices: short words between the owners of two lanes, such as a revocation or a packet of an agreement.
//!
//! A notice needs no receive, no context and no credit, so it gets through whatever state the program's messages are
//! in, and waiting for one costs nothing. Those between two lanes arrive once and in order.

use std::collections::VecDeque;

use rmpi_transport::{Peer, Transport};

use crate::Lane;
use crate::state::LaneState;
use crate::wire::{Header, Kind};

/// The notices between a lane and one peer.
#[derive(Default)]
pub struct Notices {
    /// Pieces that have yet to leave, each with whether more of its notice follows.
    unsent: VecDeque<(Vec<u8>, bool)>,
    /// Some piece is unsent, or the transport has yet to flush it.
    pub is_sending: bool,
    /// The pieces that have come of a notice that is not whole.
    arriving: Vec<u8>,
}

impl LaneState {
    pub(crate) fn on_notice(&mut self, from: Peer, header: &Header, piece: &[u8]) {
        let arriving = &mut self.endpoint(from).notices.get_or_insert_default().arriving;
        arriving.extend_from_slice(piece);
        if header.tag == 0 {
            let bytes = std::mem::take(arriving);
            self.environment.notice(from, bytes);
        }
    }
}

impl<T: Transport> Lane<T> {
    /// Sends `bytes`, which are not empty, to the peer's [`Environment::notice`](crate::Environment::notice), unless the
    /// peer has failed.
    pub fn notify(&mut self, peer: Peer, bytes: &[u8]) {
        let endpoint = self.state.endpoint(peer);
        if endpoint.failed {
            return;
        }
        let (notices, count) =
            (endpoint.notices.get_or_insert_default(), bytes.len().div_ceil(T::SMALL_BODY));
        let pieces = bytes.chunks(T::SMALL_BODY).enumerate();
        notices.unsent.extend(pieces.map(|(number, piece)| (piece.to_vec(), number + 1 < count)));
        notices.is_sending = true;
        self.send_notices(peer);
        if self.state.endpoint(peer).has_unsent_notices() {
            self.state.mark_busy(peer);
        }
    }

    /// Whether the notices for these peers will arrive with no more polling here.
    pub fn has_sent_notices(&self, peers: &[Peer]) -> bool {
        let is_waiting = |peer: &Peer| {
            self.state.endpoints.get(*peer).is_some_and(|it| it.has_unsent_notices()) && peers.contains(peer)
        };
        !self.state.busy.iter().any(is_waiting)
    }

    /// Sends the pieces that there is room for. Returns whether anything left.
    #[cold]
    pub(crate) fn send_notices(&mut self, peer: Peer) -> bool {
        let endpoint = self.state.endpoint(peer);
        let notices = endpoint.notices.get_or_insert_default();
        let before = notices.unsent.len();
        while let Some((piece, has_more)) = notices.unsent.front()
            && self.transport.send(peer, piece.len(), false, |room, len| {
                // SAFETY: the transport lends as many bytes as the piece has.
                unsafe { room.copy_from_nonoverlapping(piece.as_ptr(), len) };
                let mut header = Header::bare(Kind::Notice);
                header.tag = (*has_more).into();
                endpoint.encoder.encode(header, piece)
            })
        {
            notices.unsent.pop_front();
        }
        notices.is_sending = !(notices.unsent.is_empty() && self.transport.is_flushed(peer));
        let happened = notices.unsent.len() < before || !notices.is_sending;
        self.state.needs_wakeup |= happened;
        happened
    }
}
