//! The sending half of the protocol.
//!
//! Every function here is reached through a lane's lock, which makes the transfers of the lane's
//! active slots its own. Their buffers are valid because those who started them have promised so.

use std::slice;

use rmpi_transport::{Peer, Port, SMALL_BODY, WHOLE_BODY};
use zerocopy::IntoBytes;

use super::Lane;
use super::books::Books;
use super::link::{Link, Seal, cost};
use super::matching::Key;
use super::slot::{Mode, RequestId, Stage, Transfer};
use super::wire::{Header, Kind, Terms};
use crate::base::buffer::Buffer;
use crate::{Context, Rank, Result, Tag};

/// The longest message that is sent unasked. Asking costs a round trip, and not asking costs a copy
/// when the message is unexpected.
pub const EAGER_LIMIT: usize = 256 << 10;
/// Over TCP a round trip costs more, so a message is also sent unasked if the credit would cover this many.
const EAGER_IN_CREDIT: usize = 4;
/// Data that one poll sends to one peer, so that the lock is not held for long and receives get their turn.
const SEND_BUDGET: usize = 128 << 10;

#[inline(always)]
unsafe fn send_whole(port: &mut Port, link: &mut Link, to: Peer, key: Key, buffer: &Buffer) -> bool {
    let header = Header::envelope(Kind::Whole, key, buffer.signature());
    let sent = match buffer.as_contiguous() {
        Some(start) if buffer.len() > SMALL_BODY && port.is_local(to) => {
            // SAFETY: the caller vouches for the buffer.
            let body = unsafe { slice::from_raw_parts(start, buffer.len()) };
            port.send_pooled(to, body, link.seal.checksum, |sum| link.seal.apply_summed(header, sum))
        }
        // SAFETY: the port lends `len` bytes, and the caller vouches for the buffer.
        _ => port.send(to, buffer.len(), false, |body, len| unsafe {
            buffer.pack(0, body, len);
            link.seal.apply(header, slice::from_raw_parts(body, len))
        }),
    };
    if sent {
        link.credit -= cost(buffer.len());
    }
    sent
}

fn send_terms(port: &mut Port, seal: &mut Seal, to: Peer, header: Header, terms: Terms) -> bool {
    port.send(to, size_of::<Terms>(), header.is(Kind::Begin), |body, _| {
        // SAFETY: the port lends that many bytes.
        unsafe { body.cast::<Terms>().write_unaligned(terms) };
        seal.apply(header, terms.as_bytes())
    })
}

/// Sends a transfer's data while there is room and budget. Returns whether all has gone.
fn send_data(
    port: &mut Port,
    seal: &mut Seal,
    header: Header,
    transfer: &mut Transfer,
    budget: &mut usize,
) -> bool {
    let Transfer { buffer, total, moved, peer, .. } = transfer;
    while *budget > 0 {
        let rest = *total - *moved;
        let sent = match buffer.as_contiguous() {
            Some(start) if rest > 0 => {
                // SAFETY: these are the buffer's last bytes.
                let rest = unsafe { slice::from_raw_parts(start.add(*moved), rest) };
                port.send_slice(*peer, rest, *total, seal.checksum, |sum| seal.apply_summed(header, sum))
            }
            // SAFETY: the port lends `len` bytes, which is no more than the rest.
            _ => port.send_piece(*peer, rest, *total, |body, len| unsafe {
                buffer.pack(*moved, body, len);
                seal.apply(header, slice::from_raw_parts(body, len))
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

impl Lane {
    /// Starts a send. Returns [`RequestId::SENT`] if it is complete.
    ///
    /// # Safety
    /// The buffer must stay readable until the send completes.
    #[inline(always)]
    pub unsafe fn send(&mut self, to: Peer, key: Key, buffer: &Buffer, mode: Mode) -> Result<RequestId> {
        let (link, len) = (&mut self.books.links[to.index()], buffer.len());
        if let Some(start) = buffer.as_contiguous()
            && len <= SMALL_BODY
            && !link.seal.checksum
            && link.takes_whole(len, mode)
        {
            let header = Header::envelope(Kind::Whole, key, buffer.signature());
            let head = link.seal.with_credit(header).encode();
            // SAFETY: the caller's promise.
            if unsafe { self.port.send_by_ring(to, head, start, len) } {
                link.seal.forget_credit();
                link.credit -= cost(len);
                return Ok(RequestId::SENT);
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.send_any(to, key.context, (key.source, key.tag), &buffer.view(), mode) }
    }

    /// The key comes in parts, which are passed in registers.
    #[inline(never)]
    unsafe fn send_any(
        &mut self,
        to: Peer,
        context: Context,
        (source, tag): (Rank, Tag),
        buffer: &Buffer,
        mode: Mode,
    ) -> Result<RequestId> {
        let (link, key) = (&mut self.books.links[to.index()], Key { context, source, tag });
        let at_once = buffer.len() <= WHOLE_BODY && link.takes_whole(buffer.len(), mode);
        // SAFETY: the caller's promise.
        let sent = at_once && unsafe { send_whole(&mut self.port, link, to, key, buffer) };
        if sent && self.port.is_flushed(to) {
            Ok(RequestId::SENT)
        } else {
            self.send_later(to, key, buffer, mode, sent)
        }
    }

    #[inline(never)]
    fn send_later(
        &mut self,
        peer: Peer,
        key: Key,
        buffer: &Buffer,
        mode: Mode,
        sent: bool,
    ) -> Result<RequestId> {
        let stage = if sent { Stage::Sending } else { Stage::Queued };
        let slot = self.books.open(Transfer {
            total: buffer.len(),
            peer,
            mode,
            ..Transfer::new(stage, buffer.clone(), key)
        })?;
        let link = self.books.link(peer);
        let short_of_credit = buffer.len() <= EAGER_LIMIT && link.credit < cost(buffer.len());
        if sent {
            link.flushing.push(slot)
        } else {
            link.queued.push_back(slot)
        }
        self.books.mark_busy(peer);
        if short_of_credit {
            // A process that only sends has had no other reason to collect its credit.
            self.poll(true);
        }
        // A sender that goes off to compute must have left all that the transport would take.
        while self.send_queued(peer) && self.books.link(peer).queued.back() == Some(&slot) {}
        Ok(slot)
    }

    /// Sends what is queued for every busy peer. Returns whether anything left.
    #[inline(never)]
    pub(super) fn send_all_queued(&mut self) -> bool {
        let (mut happened, mut at) = (false, 0);
        while let Some(&peer) = self.books.busy.get(at) {
            happened |= self.send_queued(peer);
            let link = self.books.link(peer);
            link.busy = link.has_work();
            if link.busy {
                at += 1;
            } else {
                self.books.busy.swap_remove(at);
            }
        }
        happened
    }

    /// Sends what is queued for one peer. Returns whether anything left or completed.
    fn send_queued(&mut self, peer: Peer) -> bool {
        let Lane { port, books, .. } = self;
        let mut budget = SEND_BUDGET;
        let mut happened = false;
        let link = books.link(peer);
        while let Some(&(kind, terms)) = link.notes.front()
            && send_terms(port, &mut link.seal, peer, Header::bare(kind), terms)
        {
            link.notes.pop_front();
            happened = true;
        }
        while let Some(&slot) = link.queued.front()
            && budget > 0
            && send_envelope(port, link, slot, &mut budget)
        {
            link.queued.pop_front();
            budget = budget.saturating_sub(cost(0));
        }
        while let Some(&(number, slot)) = link.outbound.front() {
            // SAFETY: see the module's comment.
            let transfer = unsafe { slot.transfer() };
            if !send_data(port, &mut link.seal, Header::data(number), transfer, &mut budget) {
                break;
            }
            link.outbound.pop_front();
            if !transfer.offered {
                link.flushing.push(slot);
            }
        }
        if !link.flushing.is_empty() && port.is_flushed(peer) {
            while let Some(slot) = books.link(peer).flushing.pop() {
                books.complete(slot);
            }
            happened = true;
        }
        happened || budget < SEND_BUDGET
    }

    /// Withdraws a send, now if its envelope is still here, and else when its receiver agrees.
    pub(super) fn cancel_send(&mut self, slot: RequestId) {
        // SAFETY: see the module's comment.
        let Transfer { stage, peer, .. } = unsafe { slot.transfer() };
        if *stage == Stage::Queued {
            self.books.link(*peer).queued.retain(|&each| each != slot);
            *stage = Stage::Cancelled;
            self.books.complete(slot);
        } else if *stage == Stage::Announced {
            self.books.note(*peer, Kind::Recall, Terms { request: slot.index().into(), ..Terms::default() });
            let peer = *peer;
            self.send_queued(peer);
            self.settle_own(slot, peer);
        }
    }
}

/// Goes on with the send at the head of a link's queue. Returns whether the next one may follow.
fn send_envelope(port: &mut Port, link: &mut Link, slot: RequestId, budget: &mut usize) -> bool {
    // SAFETY: see the module's comment.
    let transfer = unsafe { slot.transfer() };
    if transfer.stage == Stage::Queued {
        let Transfer { peer, key, total, mode, .. } = *transfer;
        // Data that is read from here would have no sum to check it against.
        let may_offer = mode != Mode::Attended && total > 0 && !link.seal.checksum && port.is_local(peer);
        let offer = transfer.buffer.as_contiguous().filter(|_| may_offer);
        let limit =
            if port.is_local(peer) { EAGER_LIMIT } else { EAGER_LIMIT.max(link.credit / EAGER_IN_CREDIT) };
        let eager = mode != Mode::Synchronous && total <= limit && cost(total) <= link.credit;
        let envelope = |kind| Header::envelope(kind, key, transfer.buffer.signature());
        let terms = Terms {
            bytes: total as u64,
            address: offer.map_or(0, |at| at as u64),
            request: slot.index().into(),
        };
        if eager && total <= SMALL_BODY {
            // SAFETY: see the module's comment.
            if !unsafe { send_whole(port, link, peer, key, &transfer.buffer) } {
                return false;
            }
            transfer.moved = total;
        } else if eager && (offer.is_none() || port.has_room(peer, total)) {
            if !send_terms(port, &mut link.seal, peer, envelope(Kind::Begin), terms) {
                return false;
            }
            link.credit -= cost(total);
        } else {
            let sent = send_terms(port, &mut link.seal, peer, envelope(Kind::Announce), terms);
            if sent {
                (transfer.stage, transfer.offered) = (Stage::Announced, offer.is_some());
            }
            return sent;
        }
        transfer.stage = Stage::Sending;
    }
    let gone = transfer.moved == transfer.total
        || send_data(port, &mut link.seal, Header::bare(Kind::More), transfer, budget);
    if gone {
        link.flushing.push(slot);
    }
    gone
}

impl Books {
    /// Takes a receiver's answer to an announcement. Returns `None` if it fits no send.
    pub(super) fn take_answer(&mut self, from: Peer, kind: Kind, terms: Terms) -> Option<()> {
        let slot = RequestId::at(terms.request.try_into().ok()?)?;
        if slot.lane() != self.index || !slot.is(super::State::Active) {
            return None;
        }
        // SAFETY: see the module's comment.
        let transfer = Some(unsafe { slot.transfer() }).filter(|transfer| transfer.peer == from)?;
        let link = self.link(from);
        match (kind, transfer.stage) {
            (Kind::Clear, Stage::Announced) => {
                transfer.stage = Stage::Sending;
                link.outbound.push_back((link.clears_received, slot));
                link.clears_received += 1;
                self.mark_busy(from);
            }
            (Kind::Taken, Stage::Sending) if transfer.offered => {
                // Messages are taken in order, so one that was read from our memory is the oldest.
                if link.outbound.front().is_some_and(|&(_, oldest)| oldest == slot) {
                    link.outbound.pop_front();
                }
                self.complete(slot);
            }
            (Kind::Recalled, Stage::Announced) => {
                transfer.stage = Stage::Cancelled;
                self.complete(slot);
            }
            _ => return None,
        }
        Some(())
    }
}
