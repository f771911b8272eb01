//! The receiving half of the protocol: posting receives, and joining them with their messages.
//!
//! Every function here is reached through a lane's lock, which makes the transfers of the lane's
//! active slots its own. Their buffers are valid because those who started them have promised so.

use rmpi_transport::{Peer, SMALL_BODY, WHOLE_BODY, copy_out, copy_summing};

use super::Lane;
use super::books::{Arrival, Books, Payload};
use super::link::Inbound;
use super::matching::Key;
use super::slot::{RequestId, Stage, State, Transfer};
use super::wire::{CREDIT_UNIT, Header, Kind, Terms};
use crate::base::buffer::{Buffer, Combine};
use crate::base::status::Status;
use crate::{Context, Result, ensure, error};

/// How many short messages' memory a lane keeps.
const SPARES: usize = 128;
/// One blocking receive in this many takes the general way, so that one busy sender starves nobody.
const FULL_POLL_EVERY: u32 = 64;

impl Transfer {
    /// Ties a receive to its message.
    #[inline(always)]
    pub(super) fn matched(&mut self, peer: Peer, envelope: Key, signature: u32, total: usize) {
        (self.stage, self.peer, self.key, self.total) = (Stage::Matched, peer, envelope, total);
        self.buffer.set_signature(signature);
        if total != self.buffer.len() && (total > self.buffer.len() || self.buffer.as_contiguous().is_none())
        {
            self.check_fit();
        }
    }

    /// Fails a message that is too long, or that ends inside one of a scattered buffer's values.
    #[cold]
    fn check_fit(&mut self) {
        let (Key { source, tag, .. }, total) = (self.key, self.total);
        if total > self.buffer.len() {
            self.truncated();
        } else if self.buffer.splits_a_value(total) {
            self.fail(error!(
                Type,
                "rank {source} sent {total} bytes with tag {tag}, which end inside one of the basic elements \
                 of the receive's datatype. The two datatypes must hold the same basic types"
            ));
        }
    }

    fn truncated(&mut self) {
        let (Key { source, tag, .. }, total, room) = (self.key, self.total, self.buffer.len());
        self.fail(error!(
            Truncate,
            "message truncated: rank {source} sent {total} bytes with tag {tag}, but the buffer holds {room}. \
             Receive with a larger count, or size it with MPI_Probe"
        ));
    }

    /// Where the next `len` bytes can be put as they are.
    pub(super) fn room_for(&self, len: usize) -> Option<*mut u8> {
        let plain = self.extra.as_ref().is_none_or(|extra| extra.combine.is_none());
        let start = self.buffer.as_contiguous().filter(|_| plain && self.moved + len <= self.buffer.len())?;
        Some(start.wrapping_add(self.moved))
    }

    /// Takes the message's next bytes, and drops those that the buffer has no room for.
    #[inline(always)]
    pub(super) fn absorb(&mut self, data: &[u8]) {
        let (offset, room) = (self.moved, self.buffer.len().saturating_sub(self.moved));
        self.moved += data.len();
        let data = &data[..data.len().min(room)];
        if data.is_empty() {
            return;
        }
        // SAFETY: the bytes lie in the buffer; see also the module's comment.
        unsafe {
            match self.extra.as_ref().and_then(|extra| extra.combine.as_ref()) {
                None => self.buffer.unpack_arrived(offset, data.as_ptr(), data.len()),
                Some(combine) => combine.apply(&self.buffer, offset, data),
            }
        }
    }
}

impl Books {
    /// Asks for the data of an announced message that `slot` has matched.
    pub(super) fn clear(&mut self, peer: Peer, slot: RequestId, terms: Terms) {
        let link = self.link(peer);
        let fetchable = terms.address != 0;
        link.inbound.push_back(Inbound { number: link.clears_sent, slot, terms, pushed: 0, fetchable });
        link.clears_sent += 1;
        if fetchable && !self.offering.contains(&peer) {
            self.offering.push(peer);
        }
        self.note(peer, Kind::Clear, terms);
    }

    /// Completes a receive from the storage into which its message has arrived unexpected.
    pub(super) fn inherit(&mut self, heir: RequestId, storage: RequestId) {
        // SAFETY: see the module's comment. The storage slot has no owner but the lane, and is full.
        unsafe {
            let (transfer, stored) = (heir.transfer(), storage.transfer());
            let total = stored.total;
            match stored.extra().error.take() {
                Some(error) => transfer.fail(error),
                None => transfer.absorb(std::slice::from_raw_parts(stored.extra().storage.as_ptr(), total)),
            }
            self.repay(transfer.peer, total);
            self.release(storage);
        }
        self.complete(heir);
    }

    #[inline(always)]
    fn recycle(&mut self, bytes: Vec<u8>) {
        if bytes.capacity() <= SMALL_BODY && self.spares.len() < SPARES {
            self.spares.push(bytes);
        }
    }

    /// Gives a message that came early to a receive.
    fn join(&mut self, slot: RequestId, (envelope, arrival): (Key, Arrival)) {
        let Arrival { peer, signature, total, payload } = arrival;
        // SAFETY: see the module's comment.
        let transfer = unsafe { slot.transfer() };
        transfer.matched(peer, envelope, signature, total);
        match payload {
            Payload::Whole(bytes) => {
                transfer.absorb(&bytes);
                self.recycle(bytes);
            }
            Payload::Damaged(error) => transfer.fail(error),
            Payload::Arriving(storage) if storage.is(State::Done) => return self.inherit(slot, storage),
            // SAFETY: see the module's comment.
            Payload::Arriving(storage) => return unsafe { storage.transfer() }.extra().heir = Some(slot),
            Payload::Announced { request, address } => {
                return self.clear(
                    peer,
                    slot,
                    Terms { bytes: total as u64, address, request: request.into() },
                );
            }
        }
        self.repay(peer, total);
        self.complete(slot);
    }
}

impl Lane {
    /// Starts a receive.
    ///
    /// # Safety
    /// The buffer must stay writable, and any operand readable, until the receive completes.
    #[inline(always)]
    pub unsafe fn receive(
        &mut self,
        pattern: Key,
        buffer: Buffer,
        combine: Option<Combine>,
    ) -> Result<RequestId> {
        let slot = self.books.vacant_slot()?;
        self.books.active += 1;
        // SAFETY: the slot is ours, and vacant until this makes it active.
        unsafe { slot.occupy(Transfer::new(Stage::Posted, buffer, pattern)) };
        if combine.is_some() {
            // SAFETY: see the module's comment.
            unsafe { slot.transfer() }.extra().combine = combine;
        }
        match self.books.unexpected.find(pattern) {
            None => self.books.posted.push(pattern, slot),
            Some(at) => self.receive_unexpected(slot, at),
        }
        Ok(slot)
    }

    /// Receives a short message straight from its sender's ring, with no request, if it comes within `looks`
    /// looks and nothing else needs attention. Otherwise nothing has happened.
    ///
    /// # Safety
    /// The buffer must be writable.
    #[inline(always)]
    pub unsafe fn receive_at_once(
        &mut self,
        from: Peer,
        pattern: Key,
        buffer: &Buffer,
        looks: u32,
    ) -> Option<Status> {
        let Lane { port, books, polls } = self;
        *polls = polls.wrapping_add(1);
        let (start, room) = (buffer.as_contiguous()?, buffer.len());
        let quiet = books.active == 0 && books.unexpected.is_empty() && books.busy.is_empty();
        let link = books.link(from);
        if !quiet || polls.is_multiple_of(FULL_POLL_EVERY) || room > WHOLE_BODY {
            return None;
        }
        let status = port.take_from_ring(
            from,
            looks,
            #[inline(always)]
            |head, body| {
                let header = Header::decode(head);
                let Key { source, tag, .. } = header.key();
                if !header.is(Kind::Whole) || !pattern.accepts(header.key()) || body.len() > room {
                    return None;
                }
                // SAFETY: the caller's promise, and the body fits.
                unsafe {
                    if !link.seal.checksum {
                        copy_out(body.as_ptr(), start, body.len());
                    } else if header.sum() != header.head_sum
                        || copy_summing(body.as_ptr(), start, body.len()) != header.body_sum
                    {
                        // The general way reports the damage.
                        return None;
                    }
                }
                link.credit += usize::from(header.credit) * CREDIT_UNIT;
                Some(Status { source, tag, bytes: body.len(), cancelled: false, signature: header.signature })
            },
        )?;
        books.repay(from, status.bytes);
        Some(status)
    }

    #[inline(never)]
    fn receive_unexpected(&mut self, slot: RequestId, at: usize) {
        let message = self.books.unexpected.take(at);
        self.join(slot, message);
    }

    fn join(&mut self, slot: RequestId, message: (Key, Arrival)) {
        let peer = message.1.peer;
        self.books.join(slot, message);
        if !self.books.busy.is_empty() {
            self.send_all_queued();
            self.settle_own(slot, peer);
        }
    }

    /// The status of the oldest message that a pattern takes.
    pub fn probe(&mut self, pattern: Key) -> Option<Status> {
        let at = self.books.unexpected.find(pattern)?;
        let (envelope, arrival) = self.books.unexpected.get(at);
        Some(arrival.status(*envelope))
    }

    /// Sets that message aside, under the number that it returns, unless `limit` are aside already.
    #[inline(always)]
    pub fn probe_and_take(&mut self, pattern: Key, limit: usize) -> Option<Result<usize>> {
        let at = self.books.unexpected.find(pattern)?;
        Some(self.set_aside(at, limit))
    }

    fn set_aside(&mut self, at: usize, limit: usize) -> Result<usize> {
        let Books { unexpected, probed, probed_gaps, probed_uses, .. } = &mut self.books;
        let number = probed_gaps.pop().unwrap_or(probed.len());
        ensure!(number < limit, NoMem, "{limit} messages have been matched by a probe and not received");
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
        let (envelope, arrival) = self.books.probed.get(number)?.as_ref()?;
        Some((envelope.context, arrival.status(*envelope), self.books.probed_uses[number]))
    }

    /// Receives such a message with no request, if it is all here and fits.
    ///
    /// # Safety
    /// The buffer must be writable.
    #[inline(always)]
    pub unsafe fn receive_probed_at_once(&mut self, number: usize, buffer: &Buffer) -> Option<Status> {
        let place = self.books.probed.get_mut(number)?;
        let (envelope, arrival) = place.as_mut().filter(|(_, arrival)| arrival.total <= buffer.len())?;
        let (status, peer) = (arrival.status(*envelope), arrival.peer);
        let Payload::Whole(bytes) = &mut arrival.payload else { return None };
        // SAFETY: the caller's promise, and the message fits.
        unsafe { buffer.unpack(0, bytes.as_ptr(), bytes.len()) };
        let bytes = std::mem::take(bytes);
        *place = None;
        self.books.recycle(bytes);
        self.books.probed_gaps.push(number);
        self.books.repay(peer, status.bytes);
        Some(status)
    }

    /// Starts to receive a message that has been set aside.
    ///
    /// # Safety
    /// The buffer must stay writable until the receive completes.
    #[inline]
    pub unsafe fn receive_probed(&mut self, number: usize, buffer: Buffer) -> Result<RequestId> {
        let Some(&Some((envelope, _))) = self.books.probed.get(number) else {
            return Err(error!(Request, "the message has been received already"));
        };
        let slot = self.books.open(Transfer::new(Stage::Posted, buffer, envelope))?;
        let message = self.books.probed[number].take().expect("it has just been seen");
        self.books.probed_gaps.push(number);
        self.join(slot, message);
        Ok(slot)
    }

    /// Withdraws a receive that has not matched.
    pub(super) fn cancel_receive(&mut self, slot: RequestId) {
        // SAFETY: see the module's comment.
        let transfer = unsafe { slot.transfer() };
        if self.books.posted.remove(transfer.key, slot) {
            transfer.stage = Stage::Cancelled;
            self.books.complete(slot);
        }
    }
}
