//! Sends most of a long body from the sender's memory straight to the receiver's, with no round trip.
//!
//! A packet's last frame may have a *tail*: the rest of its body, which follows as a tagged message. The receiver
//! asks its sink for a place when it reaches that frame, and posts a receive there. The packet counts as received
//! only once its tail has come, so the sender's later ones wait behind it.
//!
//! Only the `tcp` provider gets tails. Its round trips are long, and it reads nothing of a message before the
//! previous one has been reported.

use std::{io, ptr, slice};

use super::packet::{LONGEST_TAIL, Prefix};
use super::receive::Arrival;
use super::{Ofi, Purpose};
use crate::Peer;
use crate::frame::{Fault, Head, Sink};

/// The bytes of such a body that travel in the packet. They are more than the provider reads ahead.
pub const INLINE: usize = 14 << 10;

/// A tail that has yet to be posted.
#[derive(Clone, Copy)]
pub struct OutgoingTail {
    bytes: *const [u8],
    tag: u64,
}

/// A frame that waits for its tail.
pub struct PlacedFrame {
    pub head: Head,
    body: *mut [u8],
    /// The body's memory, if the sink has had no place for it.
    pub storage: Vec<u8>,
    tail: usize,
    tag: u64,
    /// The cost of its packet.
    cost: u32,
    pub is_posted: bool,
}

impl PlacedFrame {
    /// The body of a frame whose tail has come.
    pub fn body(&self) -> &[u8] {
        // SAFETY: the memory is the frame's own or lent until its delivery, and all of it has been written.
        unsafe { slice::from_raw_parts(self.body.cast(), self.body.len()) }
    }
}

/// Tells a packet's tail from those of all others that are under way to its receiver.
pub fn tag(token: u64, position: u32) -> u64 {
    token ^ u64::from(position)
}

impl Ofi {
    /// Sends a frame whose body is longer than [`INLINE`]. Returns `false` if there is no room for it now.
    ///
    /// # Safety
    /// The body must stay readable until the peer's frames are flushed.
    pub(super) unsafe fn send_with_tail(
        &mut self,
        to: Peer,
        body: &[u8],
        head: impl FnOnce() -> Head,
    ) -> bool {
        let (inline, tail) = body.split_at(INLINE);
        let sent = self.append(to, (INLINE, tail.len()), |room, _| {
            // SAFETY: the room is in a packet, and has this length.
            unsafe { room.copy_from_nonoverlapping(inline.as_ptr(), INLINE) };
            head()
        });
        if let Some(open) = self.open {
            let link = self.link(to);
            link.outgoing_tail = Some(OutgoingTail { bytes: tail, tag: tag(link.token, open.position) });
        }
        self.post_open();
        sent
    }

    /// Finds a place for a frame with a tail, and has the tail received there.
    pub(super) fn await_tail(
        &mut self,
        from: Peer,
        (prefix, inline): (Prefix, &[u8]),
        (tag, cost): (u64, u32),
        sink: &mut impl Sink,
    ) {
        let (head, tail) = (prefix.head, prefix.tail as usize);
        if tail > LONGEST_TAIL {
            return self.faults.push_back(Fault::Damaged { peer: from });
        }
        let (len, mut storage) = (inline.len() + tail, Vec::new());
        let start = sink.place(from, &head, len).map_or_else(
            || {
                storage = std::mem::take(&mut self.spare_storage);
                storage.reserve(len);
                storage.as_mut_ptr()
            },
            |place| place.as_ptr(),
        );
        // SAFETY: the place or the storage has room for the whole body, and is no packet's buffer.
        unsafe { start.copy_from_nonoverlapping(inline.as_ptr(), inline.len()) };
        let body = ptr::slice_from_raw_parts_mut(start, len);
        self.link(from).placed =
            Some(Box::new(PlacedFrame { head, body, storage, tail, tag, cost, is_posted: false }));
        self.post_tails(from);
    }

    /// Posts the send of the tail for a peer once its packet has left, and the receive of the one from there.
    pub(super) fn post_tails(&mut self, peer: Peer) {
        let link = &mut self.links[peer];
        let mut outcome = Ok(true);
        if let (Some(OutgoingTail { bytes, tag }), None, Some(address)) =
            (link.outgoing_tail, link.refused, link.address)
        {
            // SAFETY: the caller of `send_with_tail` keeps the bytes readable while `sends` counts them.
            outcome = unsafe { self.endpoint.send_tagged(address, bytes, tag, Purpose::SendTail(peer)) };
            if matches!(outcome, Ok(true)) {
                (link.outgoing_tail, link.sends) = (None, link.sends + 1);
            }
        }
        if let Some(frame) = link.placed.as_mut().filter(|frame| !frame.is_posted) {
            let start = frame.body.cast::<u8>().wrapping_add(frame.body.len() - frame.tail);
            let room = ptr::slice_from_raw_parts_mut(start, frame.tail);
            // SAFETY: the room is the end of the body, which stays writable until the frame is delivered.
            let posted = unsafe { self.endpoint.receive_tagged(room, frame.tag, Purpose::ReceiveTail(peer)) };
            frame.is_posted = matches!(posted, Ok(true));
            outcome = outcome.and_then(|sent| Ok(posted? && sent));
        }
        match outcome {
            Ok(true) => {}
            Ok(false) => self.mark_pending(peer),
            Err(cause) => self.fail(peer, cause),
        }
    }

    pub(super) fn on_tail(&mut self, from: Peer, outcome: io::Result<usize>) {
        let frame = self.link(from).placed.take().expect("a frame stays placed until its tail has come");
        match outcome {
            _ if self.link(from).is_abandoned => {}
            Ok(len) if len == frame.tail => {
                self.note_activity(from);
                let cost = frame.cost;
                self.arrivals.push_back(Arrival::Frame(from, frame));
                self.advance(from, cost);
            }
            Ok(_) => self.faults.push_back(Fault::Damaged { peer: from }),
            Err(cause) => self.fail(from, cause),
        }
    }
}
