//! A lane's state, apart from its port.

use rmpi_transport::Peer;

use super::link::{Link, cost};
use super::matching::{Key, Posted, Unexpected};
use super::slot::{CHUNK, RequestId, Stage, State, Transfer};
use super::wire::{Kind, Terms};
use crate::base::memory;
use crate::base::status::Status;
use crate::runtime::job;
use crate::{Error, Result};

/// Resting slots are used again once there are this many. More refuses stale handles for longer, and costs memory.
const LEAST_RESTING: usize = 1024;

/// Where an unexpected message's data is.
pub enum Payload {
    Whole(Vec<u8>),
    /// In, or on its way to, the storage of this slot.
    Arriving(RequestId),
    /// Still with the sender.
    Announced {
        request: u32,
        address: u64,
    },
    Damaged(Error),
}

/// A message that came before its receive.
pub struct Arrival {
    pub peer: Peer,
    pub signature: u32,
    pub total: usize,
    pub payload: Payload,
}

impl Arrival {
    #[inline(always)]
    pub fn status(&self, envelope: Key) -> Status {
        Status {
            source: envelope.source,
            tag: envelope.tag,
            bytes: self.total,
            cancelled: false,
            signature: self.signature,
        }
    }
}

#[derive(Default)]
pub struct Books {
    pub index: usize,
    pub links: Vec<Link>,
    pub posted: Posted<RequestId>,
    pub unexpected: Unexpected<Arrival>,
    /// Messages that a matched probe has taken, and the gaps among them.
    pub probed: Vec<Option<(Key, Arrival)>>,
    pub probed_gaps: Vec<usize>,
    /// How many messages each of those places has held.
    pub probed_uses: Vec<u32>,
    /// Memory of short unexpected messages, kept for the next ones.
    pub spares: Vec<Vec<u8>>,
    /// How many slots the lane has taken from the table.
    pub slots: usize,
    /// Slots to use next, the most recently used last.
    pub vacant: Vec<RequestId>,
    /// Vacant slots that have had all their handles, and rest before they give out the first again.
    pub resting: Vec<RequestId>,
    /// Sends and receives that have not completed.
    pub active: usize,
    /// Counts the calls that had no need to poll, since the last that did.
    pub unpolled_calls: u32,
    /// Peers with something to send.
    pub busy: Vec<Peer>,
    /// Peers whose memory is on offer.
    pub offering: Vec<Peer>,
    /// The poll stops when this completes, so that later messages can find their receives posted.
    pub awaited: Option<RequestId>,
    /// The poll stops at the first unexpected message.
    pub probing: bool,
    /// Something has happened that a sleeping thread may be waiting for.
    pub stirred: bool,
}

impl Books {
    #[inline(always)]
    pub fn link(&mut self, peer: Peer) -> &mut Link {
        &mut self.links[peer.index()]
    }

    /// A slot for the caller to occupy. `release` has left nothing in it to drop.
    #[inline(always)]
    pub fn vacant_slot(&mut self) -> Result<RequestId> {
        match self.vacant.pop() {
            Some(slot) => Ok(slot),
            None => self.grow(),
        }
    }

    /// Puts a transfer into a vacant slot.
    #[inline(always)]
    pub fn open(&mut self, transfer: Transfer) -> Result<RequestId> {
        let slot = self.vacant_slot()?;
        self.active += usize::from(transfer.stage != Stage::Task);
        // SAFETY: the slot is ours, and vacant.
        unsafe { slot.occupy(transfer) };
        Ok(slot)
    }

    #[cold]
    fn grow(&mut self) -> Result<RequestId> {
        if self.resting.len() >= LEAST_RESTING {
            self.vacant.extend(self.resting.drain(..).rev());
        } else {
            // Either list has room for every slot, so that a release never allocates.
            self.slots += CHUNK;
            for list in [&mut self.vacant, &mut self.resting] {
                memory::reserve(list, self.slots - list.len())?;
            }
            self.vacant.extend(RequestId::chunk(self.index)?);
        }
        Ok(self.vacant.pop().expect("a chunk is not empty"))
    }

    /// Makes a slot of this lane vacant.
    ///
    /// # Safety
    /// Its transfer must be the caller's, and is gone afterwards.
    #[inline(always)]
    pub unsafe fn release(&mut self, slot: RequestId) {
        // SAFETY: the caller's promise.
        let transfer = unsafe { slot.transfer() };
        transfer.buffer.forget_layout();
        if transfer.extra.is_some() {
            transfer.extra = None;
        }
        slot.set(State::Vacant);
        if slot.next_generation() { self.vacant.push(slot) } else { self.resting.push(slot) }
    }

    /// Hands an active slot of this lane to its owner. No queue may hold it any more.
    #[inline(always)]
    pub fn complete(&mut self, slot: RequestId) {
        self.stirred = true;
        self.active -= usize::from(slot.is_transfer());
        // SAFETY: an active slot's transfer is its lane's.
        if unsafe { slot.transfer() }.detached { self.discard(slot) } else { slot.set(State::Done) }
    }

    /// Releases a finished slot whose outcome nobody wants. An error in it has nowhere to go but up.
    #[inline(never)]
    pub fn discard(&mut self, slot: RequestId) {
        // SAFETY: the request's owner has let go of it.
        unsafe {
            if let Some(error) = slot.transfer().outcome().error {
                job::fail(format_args!("a request that had been freed failed: {error}"));
            }
            self.release(slot);
        }
    }

    /// Has the next poll send what is queued for `peer`.
    pub fn mark_busy(&mut self, peer: Peer) {
        if !std::mem::replace(&mut self.link(peer).busy, true) {
            self.busy.push(peer);
            self.stirred = true;
        }
    }

    /// Queues a control frame.
    pub fn note(&mut self, peer: Peer, kind: Kind, terms: Terms) {
        self.link(peer).notes.push_back((kind, terms));
        self.mark_busy(peer);
    }

    /// Frees the credit of a message of `len` bytes that was sent unasked.
    #[inline(always)]
    pub fn repay(&mut self, peer: Peer, len: usize) {
        let link = self.link(peer);
        link.seal.owed += cost(len);
        if link.seal.owed >= link.repay_at && link.notes.is_empty() {
            self.note(peer, Kind::Credit, Terms::default());
        }
    }
}
