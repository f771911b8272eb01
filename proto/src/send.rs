//! The sending half of the protocol.

use std::slice;

use rmpi_transport::{Peer, Transport};
use zerocopy::{Immutable, IntoBytes};

use crate::buffer::Buffer;
use crate::endpoint::{Endpoint, HeaderEncoder, cost};
use crate::ids::{Context, Rank, Tag};
use crate::rdma::send_rts_rdma;
use crate::state::LaneState;
use crate::transfer::{Stage, Transfer};
use crate::wire::{Header, Kind, RendezvousHeader};
use crate::{Envelope, Lane, Mode, RequestId, RequestState, Result};

/// The usual [`Config::eager_limit`](crate::Config::eager_limit). A rendezvous costs a round trip, and an eager
/// message costs a copy when it is unexpected.
pub const EAGER_LIMIT: usize = 256 << 10;
/// Where a round trip is dear, a longer message is eager too if the credit would cover this many of it.
const EAGER_IN_CREDIT: usize = 4;
/// One poll sends one peer about as much as this many whole frames hold, so that the lock is not held for long
/// and receives get their turn.
const FRAMES_PER_POLL: usize = 8;

/// Sends a message as one frame. Returns whether there was room. With `more`, the transport may hold it back.
///
/// # Safety
/// The buffer must be readable.
#[inline(always)]
unsafe fn send_eager<T: Transport>(
    transport: &mut T,
    endpoint: &mut Endpoint,
    to: Peer,
    header: Header,
    buffer: &Buffer,
    more: bool,
) -> bool {
    let encoder = &mut endpoint.encoder;
    let sent = match buffer.as_contiguous() {
        Some(start) if buffer.len() > T::SMALL_BODY && !more => {
            // SAFETY: the caller passes a readable buffer, and its bytes lie side by side from `start` on.
            let body = unsafe { slice::from_raw_parts(start, buffer.len()) };
            transport.send_contiguous(to, body, encoder.checksum, |sum| encoder.encode_summed(header, sum))
        }
        // SAFETY: the transport lends `len` bytes, which `pack` fills from the caller's readable buffer.
        _ => transport.send(to, buffer.len(), more, |body, len| unsafe {
            buffer.pack(0, body, len);
            encoder.encode(header, slice::from_raw_parts(body, len))
        }),
    };
    if sent {
        endpoint.credit -= cost(buffer.len());
    }
    sent
}

/// Sends a frame that carries no data. Returns whether there was room.
pub(crate) fn send_control<B: Copy + IntoBytes + Immutable>(
    transport: &mut impl Transport,
    encoder: &mut HeaderEncoder,
    to: Peer,
    header: Header,
    body: B,
) -> bool {
    transport.send(to, size_of::<B>(), header.is(Kind::EagerFirst), |room, _| {
        // SAFETY: the transport lends as many bytes as were asked for.
        unsafe { room.cast::<B>().write_unaligned(body) };
        encoder.encode(header, body.as_bytes())
    })
}

/// Sends an active send's data while there is room and budget. Returns whether all has gone.
fn send_data(
    transport: &mut impl Transport,
    encoder: &mut HeaderEncoder,
    header: Header,
    transfer: &mut Transfer,
    budget: &mut usize,
) -> bool {
    let Transfer { buffer, total, moved, peer, .. } = transfer;
    while *budget > 0 {
        let rest = *total - *moved;
        let sent = match buffer.as_contiguous() {
            Some(start) if rest > 0 => {
                // SAFETY: these are the buffer's last bytes, which the caller of `Lane::send` keeps readable.
                let rest = unsafe { slice::from_raw_parts(start.add(*moved), rest) };
                let summed = encoder.checksum;
                let head = |sum| encoder.encode_summed(header, sum);
                // SAFETY: the send completes only once it is flushed, unless its peer can read remote memory.
                unsafe { transport.send_contiguous_piece(*peer, rest, *total, summed, head) }
            }
            // SAFETY: the transport lends `len` bytes, no more than the rest, and `pack` fills them from a buffer
            // that the caller of `Lane::send` keeps readable.
            _ => transport.send_piece(*peer, rest, *total, |body, len| unsafe {
                buffer.pack(*moved, body, len);
                encoder.encode(header, slice::from_raw_parts(body, len))
            }),
        };
        let Some(len) = sent else { break };
        *moved += len;
        *budget = budget.saturating_sub(cost(len));
        if moved == total {
            return true;
        }
    }
    false
}

/// Goes on with the send at the head of an endpoint's `queued`. Returns whether the next one may follow.
fn send_first_queued<T: Transport>(
    transport: &mut T,
    endpoint: &mut Endpoint,
    request: RequestId,
    eager_limit: usize,
    budget: &mut usize,
) -> bool {
    // SAFETY: the endpoint's `queued` holds the request, so the lane that lends the endpoint owns its transfer.
    let transfer = unsafe { request.transfer() };
    if transfer.stage == Stage::Queued {
        let Transfer { peer, envelope, total, mode, .. } = *transfer;
        let capabilities = transport.capabilities(peer);
        // Data that is read from here would have no sum to check it against.
        let may_expose =
            capabilities.remote_read && mode != Mode::Blocking && total > 0 && !endpoint.encoder.checksum;
        let exposed = transfer.buffer.as_contiguous().filter(|_| may_expose);
        let suits_rdma =
            capabilities.rdma && total > T::WHOLE_BODY && transfer.buffer.as_contiguous().is_some();
        let limit = match capabilities.cheap_round_trip {
            true => eager_limit,
            false => eager_limit.max(endpoint.credit / EAGER_IN_CREDIT),
        };
        let eager = mode != Mode::Synchronous && total <= limit && cost(total) <= endpoint.credit;
        let signature = transfer.buffer.signature();
        let header = |kind| Header::new(kind, envelope, signature);
        let body = RendezvousHeader {
            bytes: total as u64,
            address: exposed.map_or(0, |at| at as u64),
            request: request.index().into(),
        };
        if mode == Mode::Synchronous
            && total <= T::SMALL_BODY
            && cost(total) <= endpoint.credit
            && !endpoint.encoder.checksum
        {
            let header = Header::eager_sync(envelope, signature, request.index());
            // SAFETY: the caller of `Lane::send` keeps the buffer readable until the send completes.
            let sent = unsafe { send_eager(transport, endpoint, peer, header, &transfer.buffer, false) };
            if sent {
                (transfer.stage, transfer.moved) = (Stage::AwaitingMatch, total);
            }
            return sent;
        } else if eager && total <= T::SMALL_BODY {
            // SAFETY: the caller of `Lane::send` keeps the buffer readable until the send completes.
            if !unsafe { send_eager(transport, endpoint, peer, header(Kind::Eager), &transfer.buffer, false) }
            {
                return false;
            }
            transfer.moved = total;
        } else if eager && (exposed.is_none() || transport.has_room(peer, total)) {
            if !send_control(transport, &mut endpoint.encoder, peer, header(Kind::EagerFirst), body) {
                return false;
            }
            endpoint.credit -= cost(total);
        } else if suits_rdma && let Some(sent) = send_rts_rdma(transport, endpoint, request, transfer) {
            return sent;
        } else {
            let sent = send_control(transport, &mut endpoint.encoder, peer, header(Kind::Rts), body);
            if sent {
                (transfer.stage, transfer.exposed) = (Stage::AwaitingMatch, exposed.is_some());
            }
            return sent;
        }
        transfer.stage = Stage::Sending;
    }
    let gone = transfer.moved == transfer.total
        || send_data(transport, &mut endpoint.encoder, Header::bare(Kind::EagerMore), transfer, budget);
    if gone {
        endpoint.flushing.push(request);
    }
    gone
}

impl<T: Transport> Lane<T> {
    /// Starts a send. Returns [`RequestId::sent`] if it is complete.
    ///
    /// # Safety
    /// The buffer must stay readable until the send completes.
    #[inline(always)]
    pub unsafe fn send(
        &mut self,
        to: Peer,
        envelope: Envelope,
        buffer: &Buffer,
        mode: Mode,
    ) -> Result<RequestId> {
        if self.state.is_disturbed && self.state.refuses(envelope.context, to) {
            return self.state.refuse_send(envelope.context, to);
        }
        let (endpoint, len) = (self.state.endpoints.of(to), buffer.len());
        if let Some(start) = buffer.as_contiguous()
            && len <= T::SMALL_BODY
            && !endpoint.encoder.checksum
            && endpoint.allows_eager(len, mode)
        {
            let header = Header::new(Kind::Eager, envelope, buffer.signature());
            let head = endpoint.encoder.with_credit(header).encode();
            // SAFETY: the caller passes a readable buffer, and its `len` bytes lie side by side from `start` on.
            if unsafe { self.transport.send_fast(to, head, start, len) } {
                endpoint.encoder.credit_sent();
                endpoint.credit -= cost(len);
                return Ok(RequestId::sent());
            }
        }
        // SAFETY: the caller keeps the buffer readable until the send completes.
        unsafe {
            self.send_general(to, envelope.context, (envelope.source, envelope.tag), &buffer.view(), mode)
        }
    }

    /// The envelope comes in parts, which are passed in registers.
    ///
    /// # Safety
    /// The buffer must stay readable until the send completes.
    #[inline(never)]
    unsafe fn send_general(
        &mut self,
        to: Peer,
        context: Context,
        (source, tag): (Rank, Tag),
        buffer: &Buffer,
        mode: Mode,
    ) -> Result<RequestId> {
        let (endpoint, envelope) = (self.state.endpoints.of(to), Envelope { context, source, tag });
        let at_once = buffer.len() <= T::WHOLE_BODY && endpoint.allows_eager(buffer.len(), mode);
        let header = Header::new(Kind::Eager, envelope, buffer.signature());
        let more =
            at_once && mode != Mode::Buffered && self.transport.continues_burst(to, mode == Mode::Blocking);
        // SAFETY: the caller passes a readable buffer.
        let sent = at_once && unsafe { send_eager(&mut self.transport, endpoint, to, header, buffer, more) };
        if sent && self.transport.is_flushed(to) {
            Ok(RequestId::sent())
        } else {
            self.queue_send(to, envelope, buffer, mode, sent)
        }
    }

    /// Opens a request for a send that cannot complete at once. If it has been `sent`, it waits only for a flush.
    #[inline(never)]
    fn queue_send(
        &mut self,
        peer: Peer,
        envelope: Envelope,
        buffer: &Buffer,
        mode: Mode,
        sent: bool,
    ) -> Result<RequestId> {
        let stage = if sent { Stage::Sending } else { Stage::Queued };
        let transfer =
            Transfer { total: buffer.len(), peer, mode, ..Transfer::new(stage, buffer.clone(), envelope) };
        let request = self.state.open(transfer)?;
        let may_be_eager = buffer.len() <= self.state.config.eager_limit;
        let endpoint = self.state.endpoint(peer);
        let short_of_credit = may_be_eager && endpoint.credit < cost(buffer.len());
        if sent {
            endpoint.flushing.push(request)
        } else {
            endpoint.queued.push_back(request)
        }
        self.state.mark_busy(peer);
        if short_of_credit {
            // A process that only sends has had no other reason to collect its credit.
            self.poll(true);
        }
        // The caller may now compute for long, so the transport gets all that it will take.
        while self.send_queued(peer) && self.state.endpoint(peer).queued.back() == Some(&request) {}
        Ok(request)
    }

    /// Sends what is queued for every busy peer. Returns whether anything left.
    #[inline(never)]
    pub(crate) fn send_all_queued(&mut self) -> bool {
        let (mut happened, mut at) = (false, 0);
        while let Some(&peer) = self.state.busy.get(at) {
            happened |= self.send_queued(peer);
            let endpoint = self.state.endpoint(peer);
            endpoint.busy = endpoint.has_work();
            if endpoint.busy {
                at += 1;
            } else {
                self.state.busy.swap_remove(at);
            }
        }
        happened
    }

    /// Sends what is queued for one peer. Returns whether anything left or completed.
    fn send_queued(&mut self, peer: Peer) -> bool {
        let mut happened = !self.state.endpoint(peer).reads.is_empty();
        if happened {
            self.start_reads(peer);
        }
        if self.state.endpoint(peer).has_unsent_notices() {
            happened |= self.send_notices(peer);
        }
        let Lane { transport, state, .. } = self;
        let (full_budget, eager_limit) = (FRAMES_PER_POLL * T::WHOLE_BODY, state.config.eager_limit);
        let mut budget = full_budget;
        let endpoint = state.endpoint(peer);
        while let Some(&(kind, body)) = endpoint.control.front()
            && send_control(transport, &mut endpoint.encoder, peer, Header::bare(kind), body)
        {
            endpoint.control.pop_front();
            happened = true;
        }
        while let Some(&request) = endpoint.queued.front()
            && budget > 0
            && send_first_queued(transport, endpoint, request, eager_limit, &mut budget)
        {
            endpoint.queued.pop_front();
            budget = budget.saturating_sub(cost(0));
        }
        while let Some(&(number, request)) = endpoint.outbound.front() {
            // SAFETY: the endpoint's `outbound` holds the request, so `&mut self` owns its transfer.
            let transfer = unsafe { request.transfer() };
            if !send_data(transport, &mut endpoint.encoder, Header::data(number), transfer, &mut budget) {
                break;
            }
            endpoint.outbound.pop_front();
            if !transfer.exposed {
                endpoint.flushing.push(request);
            }
        }
        if !endpoint.flushing.is_empty() && transport.is_flushed(peer) {
            while let Some(request) = self.state.endpoint(peer).flushing.pop() {
                self.complete_send(request);
            }
            happened = true;
        }
        happened || budget < full_budget
    }

    /// Withdraws an active send of this lane: now if its envelope is still here, and else when its receiver agrees.
    pub(crate) fn cancel_send(&mut self, request: RequestId) {
        // SAFETY: `cancel` has checked that it is an active request of this lane, so `&mut self` owns its transfer.
        let transfer = unsafe { request.transfer() };
        let peer = transfer.peer;
        if transfer.stage == Stage::Queued {
            self.state.endpoint(peer).queued.retain(|&each| each != request);
            transfer.stage = Stage::Cancelled;
            self.complete_send(request);
        } else if transfer.stage == Stage::AwaitingMatch {
            transfer.stage = Stage::Cancelling;
            self.state.queue_control(peer, Kind::Cancel, RendezvousHeader::about(request.index()));
            self.send_queued(peer);
            self.finish_if_self(request, peer);
        }
    }
}

impl LaneState {
    /// Takes a receiver's reply to an `Rts`, an `RtsRdma`, an `EagerSync` or a `Cancel`. Returns `None` if it fits no send.
    pub(crate) fn on_reply(&mut self, from: Peer, kind: Kind, body: RendezvousHeader) -> Option<()> {
        let request = self.requests.at(body.request.try_into().ok()?)?;
        if request.lane() != self.config.index || !request.is(RequestState::Active) {
            return None;
        }
        // SAFETY: it has just been seen to be an active request of this lane, so `&mut self` owns its transfer.
        let transfer = Some(unsafe { request.transfer() }).filter(|transfer| transfer.peer == from)?;
        let endpoint = self.endpoint(from);
        if transfer.stage == Stage::Cancelling {
            // The reply settles the matter. A `Cancel` that left later could hit the next send with this index.
            endpoint.control.retain(|&(kind, queued)| kind != Kind::Cancel || queued.request != body.request);
        }
        match (kind, transfer.stage) {
            (Kind::Cts, Stage::AwaitingMatch | Stage::Cancelling) => {
                transfer.stage = Stage::Sending;
                endpoint.outbound.push_back((endpoint.cts_received, request));
                endpoint.cts_received += 1;
                self.mark_busy(from);
            }
            (Kind::Fin, Stage::Sending) if transfer.exposed => {
                // The receiver finishes messages in order, so one that it has read from our memory is the oldest.
                if endpoint.outbound.front().is_some_and(|&(_, oldest)| oldest == request) {
                    endpoint.outbound.pop_front();
                }
                self.complete(request);
            }
            (Kind::Fin, Stage::AwaitingMatch | Stage::Cancelling) | (Kind::CancelAck, Stage::Cancelling)
                if transfer.has_exposure() =>
            {
                // Withdrawing the exposure takes the transport, which is busy with this frame.
                transfer.stage = if kind == Kind::Fin { Stage::Sending } else { Stage::Cancelled };
                endpoint.flushing.push(request);
                self.mark_busy(from);
            }
            (Kind::Fin, Stage::AwaitingMatch | Stage::Cancelling) if transfer.moved == transfer.total => {
                transfer.stage = Stage::Sending;
                self.complete(request);
            }
            (Kind::CancelAck, Stage::Cancelling) => {
                transfer.stage = Stage::Cancelled;
                self.complete(request);
            }
            _ => return None,
        }
        Some(())
    }
}
