//! The receiving half of the protocol: posting receives, probing, and matching unexpected messages.

use rmpi_transport::{Peer, SMALL_BODY, Transport, copy_out, copy_summing};

use crate::buffer::{Allocate, Buffer, Combine};
use crate::endpoint::Inbound;
use crate::ids::Context;
use crate::state::{LaneState, Payload, UnexpectedMessage};
use crate::transfer::{NO_PEER, Stage, Transfer};
use crate::wire::{CREDIT_UNIT, Header, Kind, RdmaHeader, RendezvousHeader};
use crate::{Envelope, Error, Lane, RequestId, RequestState, Result, Status};

/// How many short messages' memory a lane keeps.
const SPARE_BUFFERS: usize = 128;
/// One blocking receive in this many takes the general path, so that one busy sender starves nobody.
const FULL_POLL_EVERY: u32 = 64;

impl LaneState {
    /// Asks for the data of a rendezvous message that `request` has matched.
    pub(crate) fn queue_cts(&mut self, peer: Peer, request: RequestId, rts: RendezvousHeader) {
        let endpoint = self.endpoint(peer);
        let readable = rts.address != 0;
        endpoint.inbound.push_back(Inbound { number: endpoint.cts_sent, request, rts, pushed: 0, readable });
        endpoint.cts_sent += 1;
        if readable && !self.readable.contains(&peer) {
            self.readable.push(peer);
        }
        self.queue_control(peer, Kind::Cts, rts);
    }

    /// Gives a receive what has arrived of an unexpected message, and has the rest come straight to it.
    fn take_over_from_storage(&mut self, receive: RequestId, storage: RequestId) {
        // SAFETY: `receive` is an active request of this lane, and `storage` has no owner but the lane, so
        // `&mut self` owns both transfers.
        let (transfer, stored) = unsafe { (receive.transfer(), storage.transfer()) };
        let (peer, total, arrived) = (transfer.peer, stored.total, stored.moved);
        let memory = std::mem::take(&mut stored.extra().storage);
        match stored.extra().error.take() {
            Some(error) => {
                transfer.moved = arrived;
                transfer.fail(*error);
            }
            // SAFETY: with no error, every byte that has arrived has been written.
            None => transfer.store(unsafe { std::slice::from_raw_parts(memory.as_ptr(), arrived) }),
        }
        self.return_credit(peer, total);
        if storage.is(RequestState::Done) {
            self.complete(receive);
        } else {
            // The transport may be reading the next piece into this memory.
            transfer.extra().storage = memory;
            self.endpoint(peer).arriving = Some(receive);
            (self.active, self.storing) = (self.active - 1, self.storing - 1);
        }
        // SAFETY: nothing names the storage's request any more.
        unsafe { self.release(storage) };
    }

    #[inline(always)]
    fn recycle(&mut self, bytes: Vec<u8>) {
        if bytes.capacity() <= SMALL_BODY && self.spare_buffers.len() < SPARE_BUFFERS {
            self.spare_buffers.push(bytes);
        }
    }

    /// Gives an unexpected message to a receive that has just been opened.
    #[inline]
    pub(crate) fn match_unexpected(
        &mut self,
        request: RequestId,
        (envelope, message): (Envelope, UnexpectedMessage),
    ) {
        let UnexpectedMessage { peer, signature, total, payload } = message;
        // SAFETY: this lane has just opened the request, so `&mut self` owns its transfer.
        let transfer = unsafe { request.transfer() };
        transfer.matched(peer, envelope, signature, total);
        match payload {
            Payload::Eager(bytes) => {
                transfer.store(&bytes);
                self.recycle(bytes);
            }
            Payload::EagerSync(bytes, theirs) => {
                transfer.store(&bytes);
                self.recycle(bytes);
                self.queue_control(peer, Kind::Fin, RendezvousHeader::about(theirs));
            }
            Payload::Damaged(checksums) => transfer.fail_as_damaged(checksums),
            Payload::Arriving(storage) => return self.take_over_from_storage(request, storage),
            Payload::Dropped => return self.receive_dropped(request),
            Payload::Rendezvous { .. } | Payload::Rdma { .. } if self.endpoint(peer).failed => {
                return self.interrupt(request, Error::PeerFailed { context: envelope.context, peer });
            }
            Payload::Rendezvous { request: theirs, address } => {
                let rts = RendezvousHeader { bytes: total as u64, address, request: theirs.into() };
                return self.queue_cts(peer, request, rts);
            }
            Payload::Rdma { request: theirs, sum, source } => {
                let rts = RdmaHeader { bytes: total as u64, request: theirs, sum, source };
                return self.queue_read(peer, request, rts);
            }
        }
        self.return_credit(peer, total);
        self.complete(request);
    }
}

impl<T: Transport> Lane<T> {
    /// Starts a receive that no peer's failure ends before it has matched.
    ///
    /// # Safety
    /// The buffer must stay writable, and any operand readable, until the receive completes.
    #[inline(always)]
    pub unsafe fn receive(
        &mut self,
        pattern: Envelope,
        buffer: Buffer,
        combine: Option<Combine>,
    ) -> Result<RequestId> {
        // SAFETY: the caller lends the buffer and the operand until the receive completes.
        unsafe { self.receive_from(NO_PEER, pattern, buffer, combine) }
    }

    /// Starts a receive whose pattern's source is the process `peer`.
    ///
    /// # Safety
    /// The buffer must stay writable, and any operand readable, until the receive completes.
    #[inline(always)]
    pub unsafe fn receive_from(
        &mut self,
        peer: Peer,
        pattern: Envelope,
        buffer: Buffer,
        combine: Option<Combine>,
    ) -> Result<RequestId> {
        // SAFETY: the caller lends the buffer and the operand until the receive completes.
        unsafe { self.post(peer, pattern, buffer, combine, None) }
    }

    /// As [`receive_from`](Self::receive_from), for a message of any length. It matches as any other receive does.
    ///
    /// # Safety
    /// The buffer that `allocate` returns must stay writable until the receive completes.
    pub unsafe fn receive_any_length(
        &mut self,
        peer: Peer,
        pattern: Envelope,
        allocate: Allocate,
    ) -> Result<RequestId> {
        // SAFETY: the empty buffer has no bytes, and the caller lends the one that replaces it.
        unsafe { self.post(peer, pattern, Buffer::EMPTY, None, Some(allocate)) }
    }

    /// # Safety
    /// Both buffers must stay writable, and any operand readable, until the receive completes.
    #[inline(always)]
    unsafe fn post(
        &mut self,
        peer: Peer,
        pattern: Envelope,
        buffer: Buffer,
        combine: Option<Combine>,
        allocate: Option<Allocate>,
    ) -> Result<RequestId> {
        let request = self.state.take_vacant()?;
        self.state.active += 1;
        // SAFETY: the entry has just left this lane's list of vacant ones.
        unsafe { request.occupy(Transfer { peer, ..Transfer::new(Stage::Posted, buffer, pattern) }) };
        if self.state.is_disturbed && self.state.refuse_receive(request) {
            return Ok(request);
        }
        if combine.is_some() || allocate.is_some() {
            // SAFETY: this lane has just opened the request, so `&mut self` owns its transfer.
            let extra = unsafe { request.transfer() }.extra();
            (extra.combine, extra.allocate) = (combine, allocate);
        }
        match self.state.unexpected.find(pattern) {
            None => self.state.posted.push(pattern, request),
            Some(at) => self.receive_unexpected(request, at),
        }
        Ok(request)
    }

    /// Receives a short message by the transport's fast path, with no request, if it comes within `spins` looks
    /// and nothing else needs attention. Otherwise nothing has happened.
    ///
    /// # Safety
    /// The buffer must be writable.
    #[inline(always)]
    pub unsafe fn receive_at_once(
        &mut self,
        from: Peer,
        pattern: Envelope,
        buffer: &Buffer,
        spins: u32,
    ) -> Option<Status> {
        let Lane { transport, state, polls } = self;
        *polls = polls.wrapping_add(1);
        let (start, room) = (buffer.as_contiguous()?, buffer.len());
        let quiet = state.active == 0 && state.unexpected.is_empty() && state.busy.is_empty();
        if state.is_disturbed && state.refuses(pattern.context, from) {
            return None;
        }
        let endpoint = state.endpoint(from);
        if !quiet || polls.is_multiple_of(FULL_POLL_EVERY) || room > T::WHOLE_BODY {
            return None;
        }
        let status = transport.receive_fast(
            from,
            spins,
            #[inline(always)]
            |head, body| {
                let header = Header::decode(head);
                let Envelope { source, tag, .. } = header.envelope();
                if !header.is(Kind::Eager) || !pattern.accepts(header.envelope()) || body.len() > room {
                    return None;
                }
                // SAFETY: the caller passes a writable buffer, which is contiguous and has room for the body.
                unsafe {
                    if !endpoint.encoder.checksum {
                        copy_out(body.as_ptr(), start, body.len());
                    } else if header.sum() != header.head_sum
                        || copy_summing(body.as_ptr(), start, body.len()) != header.body_sum
                    {
                        // The general path reports the damage.
                        return None;
                    }
                }
                endpoint.credit += usize::from(header.credit) * CREDIT_UNIT;
                Some(Status { source, tag, bytes: body.len(), cancelled: false, signature: header.signature })
            },
        )?;
        state.return_credit(from, status.bytes);
        Some(status)
    }

    #[inline(never)]
    fn receive_unexpected(&mut self, request: RequestId, at: usize) {
        let message = self.state.unexpected.take(at);
        self.match_unexpected(request, message);
    }

    fn match_unexpected(&mut self, request: RequestId, message: (Envelope, UnexpectedMessage)) {
        let peer = message.1.peer;
        self.state.match_unexpected(request, message);
        if !self.state.busy.is_empty() {
            self.send_all_queued();
            self.finish_if_self(request, peer);
        }
    }

    /// The status of the oldest unexpected message that a pattern takes.
    pub fn probe(&mut self, pattern: Envelope) -> Option<Status> {
        let at = self.state.unexpected.find(pattern)?;
        let (envelope, message) = self.state.unexpected.get(at);
        Some(message.status(*envelope))
    }

    /// Sets that message aside, under the number that it returns, unless `limit` are aside already.
    #[inline(always)]
    pub fn probe_and_take(&mut self, pattern: Envelope, limit: usize) -> Option<Result<usize>> {
        let at = self.state.unexpected.find(pattern)?;
        Some(self.set_aside(at, limit))
    }

    fn set_aside(&mut self, at: usize, limit: usize) -> Result<usize> {
        let LaneState { unexpected, probed, probed_gaps, probed_uses, .. } = &mut self.state;
        let number = probed_gaps.pop().unwrap_or(probed.len());
        if number >= limit {
            return Err(Error::TooManyProbed { limit }.into());
        }
        if number == probed.len() {
            probed.push(None);
            probed_uses.push(0);
        }
        probed_uses[number] = probed_uses[number].wrapping_add(1);
        unexpected.take_into(at, &mut probed[number]);
        Ok(number)
    }

    /// The context and the status of a message that has been set aside, and a count that tells it from the
    /// earlier ones with its number.
    #[inline(always)]
    pub fn probed(&self, number: usize) -> Option<(Context, Status, u32)> {
        let (envelope, message) = self.state.probed.get(number)?.as_ref()?;
        Some((envelope.context, message.status(*envelope), self.state.probed_uses[number]))
    }

    /// Receives such a message with no request, if it is all here and fits.
    ///
    /// # Safety
    /// The buffer must be writable.
    #[inline(always)]
    pub unsafe fn receive_probed_at_once(&mut self, number: usize, buffer: &Buffer) -> Option<Status> {
        let place = self.state.probed.get_mut(number)?;
        let (envelope, message) = place.as_mut().filter(|(_, message)| message.total <= buffer.len())?;
        let (status, peer) = (message.status(*envelope), message.peer);
        let Payload::Eager(bytes) = &mut message.payload else { return None };
        // SAFETY: the caller passes a writable buffer, and the message is no longer than it.
        unsafe { buffer.unpack(0, bytes.as_ptr(), bytes.len()) };
        let bytes = std::mem::take(bytes);
        *place = None;
        self.state.recycle(bytes);
        self.state.probed_gaps.push(number);
        self.state.return_credit(peer, status.bytes);
        Some(status)
    }

    /// Starts to receive a message that has been set aside.
    ///
    /// # Safety
    /// The buffer must stay writable until the receive completes.
    #[inline]
    pub unsafe fn receive_probed(&mut self, number: usize, buffer: Buffer) -> Result<RequestId> {
        let Some(&Some((envelope, _))) = self.state.probed.get(number) else {
            return Err(Error::AlreadyReceived.into());
        };
        let request = self.state.open(Transfer::new(Stage::Posted, buffer, envelope))?;
        let message = self.state.probed[number].take().expect("it has just been seen");
        self.state.probed_gaps.push(number);
        self.match_unexpected(request, message);
        Ok(request)
    }

    /// Withdraws an active receive of this lane that has not matched.
    pub(crate) fn cancel_receive(&mut self, request: RequestId) {
        // SAFETY: `cancel` has checked that it is an active request of this lane, so `&mut self` owns its transfer.
        let transfer = unsafe { request.transfer() };
        if self.state.posted.remove(transfer.envelope, request) {
            transfer.stage = Stage::Cancelled;
            self.state.complete(request);
        }
    }
}
