//! What happens to a frame when it arrives.

use std::ptr::NonNull;
use std::slice;

use rmpi_transport::{Flow, Head, Peer, Sink, Transport, copy_summing};
use zerocopy::FromBytes;

use crate::buffer::Buffer;
use crate::endpoint::cost;
use crate::error::reserve_exact;
use crate::ids::Tag;
use crate::state::{LaneState, Payload, UnexpectedMessage};
use crate::transfer::{Stage, Transfer};
use crate::wire::{CREDIT_UNIT, Header, Kind, LEAVE_GAP, RdmaHeader, RendezvousHeader};
use crate::{Checksums, Envelope, Error, Failure, Lane, RequestId, RequestState, Result};

/// The sums of a damaged body, or `None` if it is sound or is not checked.
type Damage = Option<Checksums>;

impl Transfer {
    #[cold]
    pub(crate) fn fail_as_damaged(&mut self, checksums: Checksums) {
        self.fail(Error::Damaged { envelope: self.envelope, from: self.peer, checksums });
    }

    /// Takes a piece of the message, which the transport may have put in its place already.
    #[inline(always)]
    fn take_piece(&mut self, piece: &[u8], damage: Damage) {
        match damage {
            None if self.room_for(piece.len()).is_none_or(|at| at.cast_const() != piece.as_ptr()) => {
                self.store(piece)
            }
            None => self.moved += piece.len(),
            Some(checksums) => {
                self.moved += piece.len();
                self.fail_as_damaged(checksums);
            }
        }
    }
}

impl LaneState {
    /// Reports a frame that is dropped.
    #[cold]
    fn reject(&mut self, failure: Failure) -> Flow {
        self.environment.report(failure);
        Flow::Stop
    }

    /// Where in a receive's buffer the body of a frame with a sound header belongs.
    #[inline]
    fn destination(&mut self, from: Peer, header: &Header, len: usize) -> Option<NonNull<u8>> {
        let endpoint = self.endpoint(from);
        let request = match header.kind()? {
            Kind::EagerMore => endpoint.arriving?,
            Kind::Data => {
                endpoint.inbound.front().filter(|inbound| inbound.number == header.context)?.request
            }
            _ => return None,
        };
        // SAFETY: the endpoint's `arriving` or `inbound` holds the request, so `&mut self` owns its transfer.
        NonNull::new(unsafe { request.transfer() }.room_for(len)?)
    }

    /// Checks a frame's sums. A body that has a destination is copied there on the way, and returned as it lies
    /// there. Returns `None` if the header is damaged, which it has reported.
    #[inline(never)]
    fn verify<'a>(&mut self, from: Peer, head: &Head, body: &'a [u8]) -> Option<(&'a [u8], Damage)> {
        let header = Header::decode(head);
        let checksums = Checksums { sent: header.head_sum, received: header.sum() };
        if checksums.sent != checksums.received {
            self.reject(Failure::DamagedHeader { from, tag: Tag(header.tag), checksums });
            return None;
        }
        let place = self.destination(from, &header, body.len());
        let (body, received) = match place.filter(|place| place.as_ptr().cast_const() != body.as_ptr()) {
            // SAFETY: the place is `body.len()` bytes of a receive's buffer, which its owner keeps writable, and
            // the receive cannot complete before this frame has been taken.
            Some(place) => unsafe {
                let sum = copy_summing(body.as_ptr(), place.as_ptr(), body.len());
                (slice::from_raw_parts(place.as_ptr(), body.len()), sum)
            },
            None => (body, crc32fast::hash(body)),
        };
        let sent = header.body_sum;
        Some((body, (sent != received).then_some(Checksums { sent, received })))
    }

    #[inline(always)]
    fn on_eager(&mut self, from: Peer, header: &Header, body: &[u8], damage: Damage) -> Flow {
        let Some(request) = self.posted.take(header.envelope()) else {
            return self.on_unexpected_eager(from, header, body, damage);
        };
        // SAFETY: the posted queue held the request until now, so `&mut self` owns its transfer.
        let transfer = unsafe { request.transfer() };
        transfer.matched(from, header.envelope(), header.signature, body.len());
        match damage {
            None => transfer.store(body),
            Some(checksums) => transfer.fail_as_damaged(checksums),
        }
        self.complete(request);
        self.return_credit(from, body.len());
        // With no receive left, a look at the next frame would cost a cache miss, or make its message unexpected.
        if self.awaited == Some(request) || self.posted.is_empty() { Flow::Stop } else { Flow::Continue }
    }

    #[inline(never)]
    fn on_unexpected_eager(&mut self, from: Peer, header: &Header, body: &[u8], damage: Damage) -> Flow {
        let payload = match damage {
            Some(checksums) => Payload::Damaged(checksums),
            None => match self.copy_of(body) {
                Ok(bytes) if header.is(Kind::EagerSync) => Payload::EagerSync(bytes, header.request()),
                Ok(bytes) => Payload::Eager(bytes),
                Err(error) => return self.reject(Failure::Unexpected(error)),
            },
        };
        self.push_unexpected(from, header, body.len(), payload);
        if self.probing { Flow::Stop } else { Flow::Continue }
    }

    #[inline(always)]
    fn copy_of(&mut self, body: &[u8]) -> Result<Vec<u8>> {
        let mut bytes = self.spare_buffers.pop().unwrap_or_default();
        bytes.clear();
        reserve_exact(&mut bytes, body.len())?;
        bytes.extend_from_slice(body);
        Ok(bytes)
    }

    fn on_eager_sync(&mut self, from: Peer, header: &Header, body: &[u8]) {
        let Some(request) = self.match_posted(from, header, body.len()) else {
            self.on_unexpected_eager(from, header, body, None);
            return;
        };
        // SAFETY: the posted queue held the request until now, so `&mut self` owns its transfer.
        unsafe { request.transfer() }.store(body);
        self.complete(request);
        self.queue_control(from, Kind::Fin, RendezvousHeader::about(header.request()));
        self.return_credit(from, body.len());
    }

    #[inline(always)]
    fn push_unexpected(&mut self, peer: Peer, header: &Header, total: usize, payload: Payload) {
        let message = UnexpectedMessage { peer, signature: header.signature, total, payload };
        self.unexpected.push(header.envelope(), message);
        self.needs_wakeup = true;
    }

    /// The receive that an envelope matches, tied to it.
    fn match_posted(&mut self, from: Peer, header: &Header, total: usize) -> Option<RequestId> {
        let request = self.posted.take(header.envelope())?;
        // SAFETY: the posted queue held the request until now, so `&mut self` owns its transfer.
        unsafe { request.transfer() }.matched(from, header.envelope(), header.signature, total);
        Some(request)
    }

    /// Keeps an unexpected message whose data is on its way. Returns the lane's own receive for that data.
    fn open_storage(&mut self, peer: Peer, header: &Header, total: usize) -> Result<RequestId> {
        let mut storage = Vec::new();
        reserve_exact(&mut storage, total)?;
        let buffer = Buffer::bytes(storage.as_mut_ptr(), total);
        let mut transfer =
            Transfer { total, peer, ..Transfer::new(Stage::Storing, buffer, header.envelope()) };
        transfer.extra().storage = storage;
        let request = self.open(transfer)?;
        self.storing += 1;
        self.push_unexpected(peer, header, total, Payload::Arriving(request));
        Ok(request)
    }

    fn on_eager_first(&mut self, from: Peer, header: &Header, total: usize) {
        let posted = self.match_posted(from, header, total).inspect(|_| self.return_credit(from, total));
        match posted.map_or_else(|| self.open_storage(from, header, total), Ok) {
            Ok(request) => self.endpoint(from).arriving = Some(request),
            Err(error) => self.environment.report(Failure::Unexpected(error)),
        }
    }

    fn on_eager_more(&mut self, from: Peer, body: &[u8], damage: Damage) -> Option<()> {
        let request = self.endpoint(from).arriving?;
        // SAFETY: the endpoint's `arriving` holds the request, so `&mut self` owns its transfer.
        let transfer = Some(unsafe { request.transfer() }).filter(|it| body.len() <= it.total - it.moved)?;
        transfer.take_piece(body, damage);
        if transfer.moved == transfer.total {
            self.endpoint(from).arriving = None;
            self.storing -= usize::from(transfer.stage == Stage::Storing);
            self.complete(request);
        }
        Some(())
    }

    fn on_rts(&mut self, from: Peer, header: &Header, rts: RendezvousHeader) {
        let payload = Payload::Rendezvous { request: rts.request as u32, address: rts.address };
        match self.match_posted(from, header, rts.bytes as usize) {
            Some(request) => self.queue_cts(from, request, rts),
            None => self.push_unexpected(from, header, rts.bytes as usize, payload),
        }
    }

    fn on_rts_rdma(&mut self, from: Peer, header: &Header, rts: RdmaHeader) {
        let payload = Payload::Rdma { request: rts.request, sum: rts.sum, source: rts.source };
        match self.match_posted(from, header, rts.bytes as usize) {
            Some(request) => self.queue_read(from, request, rts),
            None => self.push_unexpected(from, header, rts.bytes as usize, payload),
        }
    }

    fn on_data(&mut self, from: Peer, number: u64, body: &[u8], damage: Damage) -> Option<()> {
        let endpoint = self.endpoint(from);
        endpoint.stalled_since = None;
        let oldest = endpoint.inbound.front().map_or(endpoint.cts_sent, |inbound| inbound.number);
        if number < oldest {
            // This message has been read from the sender's memory meanwhile.
            return Some(());
        }
        let inbound = endpoint.inbound.front_mut().filter(|inbound| inbound.number == number)?;
        // SAFETY: the endpoint's `inbound` holds the request, so `&mut self` owns its transfer.
        let transfer = unsafe { inbound.request.transfer() };
        let transfer = Some(transfer).filter(|it| body.len() <= it.total - inbound.pushed)?;
        let read_already = transfer.moved - inbound.pushed;
        inbound.pushed += body.len();
        transfer.take_piece(body.get(read_already..).unwrap_or_default(), damage);
        if transfer.moved == transfer.total {
            self.finish_inbound(from);
        }
        Some(())
    }

    /// Completes the oldest rendezvous receive from a peer.
    pub(crate) fn finish_inbound(&mut self, from: Peer) {
        let inbound = self.endpoint(from).inbound.pop_front().expect("the caller has just filled it");
        if inbound.rts.address != 0 {
            self.queue_control(from, Kind::Fin, inbound.rts);
        }
        self.complete(inbound.request);
    }

    /// Drops the message if it is still unmatched. Otherwise its `Cts` or `Fin` is the answer.
    fn on_cancel(&mut self, from: Peer, cancel: RendezvousHeader) {
        let is_meant = |message: &UnexpectedMessage| match message.payload {
            Payload::Rendezvous { request, .. }
            | Payload::Rdma { request, .. }
            | Payload::EagerSync(_, request) => message.peer == from && u64::from(request) == cancel.request,
            _ => false,
        };
        let found = self.unexpected.iter().find(|(_, (_, message))| is_meant(message));
        if let Some((at, _)) = found {
            let (_, message) = self.unexpected.get_mut(at);
            let (payload, total) = (std::mem::replace(&mut message.payload, Payload::Dropped), message.total);
            if cancel.bytes != LEAVE_GAP {
                self.unexpected.take(at);
            }
            self.queue_control(from, Kind::CancelAck, cancel);
            if let Payload::EagerSync(..) = payload {
                self.return_credit(from, total);
            }
        }
    }

    /// Takes any frame but `Eager`. Returns `None` if it breaks the protocol.
    fn dispatch(&mut self, from: Peer, header: &Header, body: &[u8], damage: Damage) -> Option<()> {
        let rendezvous = || RendezvousHeader::read_from_bytes(body).ok();
        match (header.kind()?, damage) {
            (Kind::EagerMore, _) => self.on_eager_more(from, body, damage)?,
            (Kind::Data, _) => self.on_data(from, header.context, body, damage)?,
            (Kind::Credit, _) => {}
            (_, Some(checksums)) => {
                self.environment.report(Failure::DamagedHeader { from, tag: Tag(header.tag), checksums })
            }
            (Kind::EagerFirst, _) if self.endpoint(from).arriving.is_none() => {
                self.on_eager_first(from, header, rendezvous()?.bytes as usize)
            }
            (Kind::EagerSync, _) => self.on_eager_sync(from, header, body),
            (Kind::Rts, _) => self.on_rts(from, header, rendezvous()?),
            (Kind::RtsRdma, _) => self.on_rts_rdma(from, header, RdmaHeader::read_from_bytes(body).ok()?),
            (kind @ (Kind::Cts | Kind::Fin | Kind::CancelAck), _) => {
                self.on_reply(from, kind, rendezvous()?)?
            }
            (Kind::Cancel, _) => self.on_cancel(from, rendezvous()?),
            (Kind::Notice, _) => self.on_notice(from, header, body),
            (Kind::Eager | Kind::EagerFirst, _) => return None,
        }
        Some(())
    }

    #[inline(never)]
    fn on_other(&mut self, from: Peer, header: &Header, body: &[u8], damage: Damage) -> Flow {
        if self.dispatch(from, header, body, damage).is_none() {
            return self.reject(Failure::Malformed { from });
        }
        // A `Cts` or a `Fin` should leave at once, so that the sender can go on.
        let has_reply =
            (header.is(Kind::Rts) || header.is(Kind::EagerSync)) && !self.endpoint(from).control.is_empty();
        let awaited = self.awaited.is_some_and(|request| request.is(RequestState::Done));
        let probed = self.probing && self.endpoint(from).arriving.is_none();
        if has_reply || awaited || probed {
            Flow::Stop
        } else if header.is(Kind::EagerFirst) && self.has_completed && self.is_storing(from) {
            // What has completed may let the program post the receive, which would save a copy of the data.
            Flow::Pause
        } else {
            Flow::Continue
        }
    }

    /// Whether the message that is arriving from a peer has no receive yet.
    fn is_storing(&mut self, from: Peer) -> bool {
        // SAFETY: the endpoint's `arriving` holds the request, so `&mut self` owns its transfer.
        self.endpoint(from)
            .arriving
            .is_some_and(|request| unsafe { request.transfer() }.stage == Stage::Storing)
    }
}

impl<T: Transport> Lane<T> {
    /// Has an empty message from this process arrive at once, ahead of any that are in the transport. Returns `false`
    /// if the credit for it is spent.
    pub fn signal_self(&mut self, envelope: Envelope) -> bool {
        let me = self.state.config.me;
        let credit = &mut self.state.endpoint(me).credit;
        let Some(left) = credit.checked_sub(cost(0)) else { return false };
        *credit = left;
        self.state.on_eager(me, &Header::new(Kind::Eager, envelope, 0), &[], None);
        true
    }
}

// SAFETY: a place is part of a matched receive's buffer, or of storage that such a receive takes over. Such a receive cannot be cancelled, and only the frame
// that was placed can complete it, since `Transport` forbids placing the frames of a peer with remote reads.
unsafe impl Sink for LaneState {
    #[inline(always)]
    fn frame(&mut self, from: Peer, head: &Head, body: &[u8]) -> Flow {
        let header = Header::decode(head);
        let (body, damage) = if self.endpoint(from).encoder.checksum {
            let Some(verified) = self.verify(from, head, body) else { return Flow::Stop };
            verified
        } else {
            (body, None)
        };
        self.endpoint(from).credit += usize::from(header.credit) * CREDIT_UNIT;
        if header.is(Kind::Eager) {
            self.on_eager(from, &header, body, damage)
        } else {
            self.on_other(from, &header, body, damage)
        }
    }

    fn place(&mut self, from: Peer, head: &Head, len: usize) -> Option<NonNull<u8>> {
        let header = Header::decode(head);
        // A damaged header is reported when its frame is delivered.
        let is_damaged = self.endpoint(from).encoder.checksum && header.sum() != header.head_sum;
        if is_damaged { None } else { self.destination(from, &header, len) }
    }

    fn rdma_done(&mut self, token: u32) {
        self.on_rdma_done(token);
    }
}
