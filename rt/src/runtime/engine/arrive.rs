//! What happens to a frame when it arrives.
//!
//! Every function here is reached through a lane's lock, which makes the transfers of the lane's
//! active slots its own.

use std::ptr::NonNull;
use std::slice;

use rmpi_transport::{Flow, Head, Peer, Sink, copy_summing};
use zerocopy::FromBytes;

use super::books::{Arrival, Books, Payload};
use super::matching::Key;
use super::slot::{RequestId, Stage, State, Transfer};
use super::wire::{CREDIT_UNIT, Header, Kind, Terms};
use crate::base::buffer::{Buffer, reserve};
use crate::runtime::job;
use crate::{Error, Tag, error};

/// A body whose sum is not the one that its sender computed.
#[derive(Clone, Copy)]
struct Damage {
    sent: u32,
    received: u32,
}

impl Damage {
    #[cold]
    fn error(self, part: &str, from: Peer, tag: Tag) -> Error {
        error!(
            Other,
            "checksum mismatch in the {part} of a message from {} to {} with tag {tag}: CRC-32 {:#010x} was sent \
             and {:#010x} received. The data was damaged in transit",
            job::describe(from),
            job::describe(job::me()),
            self.sent,
            self.received
        )
    }

    /// Nothing can be done with a frame that may have been meant for any receive.
    fn end_job(self, from: Peer, header: &Header) -> ! {
        job::fail(self.error("header", from, Tag(header.tag)))
    }
}

#[inline(never)]
fn check_header(from: Peer, header: &Header) {
    let damage = Damage { sent: header.head_sum, received: header.sum() };
    if damage.sent != damage.received {
        damage.end_job(from, header);
    }
}

impl Transfer {
    /// Takes a piece of the message, which may have been put in place already.
    #[inline(always)]
    fn take_piece(&mut self, piece: &[u8], damage: Option<Damage>) {
        match damage {
            None if self.room_for(piece.len()).is_none_or(|at| at.cast_const() != piece.as_ptr()) => {
                self.absorb(piece)
            }
            None => self.moved += piece.len(),
            Some(damage) => {
                self.moved += piece.len();
                self.fail(damage.error("data", self.peer, self.key.tag));
            }
        }
    }
}

impl Books {
    /// Checks a frame's sums. A body that has a place is copied there on the way, and returned as it lies there.
    #[inline(never)]
    fn check<'a>(&mut self, from: Peer, head: &Head, body: &'a [u8]) -> (&'a [u8], Option<Damage>) {
        let place =
            self.place(from, head, body.len()).filter(|place| place.as_ptr().cast_const() != body.as_ptr());
        let (body, received) = match place {
            // SAFETY: the place has room for the body, and stays valid until this frame has been taken.
            Some(place) => unsafe {
                let sum = copy_summing(body.as_ptr(), place.as_ptr(), body.len());
                (slice::from_raw_parts(place.as_ptr(), body.len()), sum)
            },
            None => (body, crc32fast::hash(body)),
        };
        let sent = Header::decode(head).body_sum;
        (body, (sent != received).then_some(Damage { sent, received }))
    }

    #[inline(always)]
    fn take_whole(&mut self, from: Peer, header: &Header, body: &[u8], damage: Option<Damage>) -> Flow {
        let Some(slot) = self.posted.take(header.key()) else {
            return self.keep_whole(from, header, body, damage);
        };
        // SAFETY: see the module's comment.
        let transfer = unsafe { slot.transfer() };
        transfer.matched(from, header.key(), header.signature, body.len());
        match damage {
            None => transfer.absorb(body),
            Some(damage) => transfer.fail(damage.error("data", from, transfer.key.tag)),
        }
        self.complete(slot);
        self.repay(from, body.len());
        if self.awaited == Some(slot) { Flow::Stop } else { Flow::Continue }
    }

    #[inline(never)]
    fn keep_whole(&mut self, from: Peer, header: &Header, body: &[u8], damage: Option<Damage>) -> Flow {
        let payload = match damage {
            Some(damage) => Payload::Damaged(damage.error("data", from, Tag(header.tag))),
            None => {
                let mut bytes = self.spares.pop().unwrap_or_default();
                bytes.clear();
                bytes
                    .try_reserve_exact(body.len())
                    .unwrap_or_else(|_| job::fail("out of memory for unexpected messages"));
                bytes.extend_from_slice(body);
                Payload::Whole(bytes)
            }
        };
        self.keep(from, header, body.len(), payload);
        if self.probing { Flow::Stop } else { Flow::Continue }
    }

    #[inline(always)]
    fn keep(&mut self, peer: Peer, header: &Header, total: usize, payload: Payload) {
        self.unexpected.push(header.key(), Arrival { peer, signature: header.signature, total, payload });
        self.stirred = true;
    }

    /// The receive that an envelope matches, tied to it.
    fn match_posted(&mut self, from: Peer, header: &Header, total: usize) -> Option<RequestId> {
        let slot = self.posted.take(header.key())?;
        // SAFETY: see the module's comment.
        unsafe { slot.transfer() }.matched(from, header.key(), header.signature, total);
        Some(slot)
    }

    /// A receive of the lane's own, for an unexpected message whose data is on its way.
    fn open_storage(&mut self, peer: Peer, envelope: Key, total: usize) -> crate::Result<RequestId> {
        let mut storage = reserve(total)?;
        let buffer = Buffer::bytes(storage.as_mut_ptr(), total);
        let mut transfer = Transfer { total, peer, ..Transfer::new(Stage::Matched, buffer, envelope) };
        transfer.extra().storage = storage;
        self.open(transfer)
    }

    fn take_begin(&mut self, from: Peer, header: &Header, total: usize) {
        let slot = self
            .match_posted(from, header, total)
            .inspect(|_| self.repay(from, total))
            .unwrap_or_else(|| {
                let storage = self.open_storage(from, header.key(), total);
                let storage = storage
                    .unwrap_or_else(|error| job::fail(format_args!("{error} for an unexpected message")));
                self.keep(from, header, total, Payload::Arriving(storage));
                storage
            });
        self.link(from).arriving = Some(slot);
    }

    fn take_more(&mut self, from: Peer, body: &[u8], damage: Option<Damage>) -> Option<()> {
        let slot = self.link(from).arriving?;
        // SAFETY: see the module's comment.
        let transfer = Some(unsafe { slot.transfer() }).filter(|it| body.len() <= it.total - it.moved)?;
        transfer.take_piece(body, damage);
        if transfer.moved == transfer.total {
            self.link(from).arriving = None;
            match transfer.extra.as_ref().and_then(|extra| extra.heir) {
                Some(heir) => {
                    self.active -= 1;
                    self.inherit(heir, slot)
                }
                None => self.complete(slot),
            }
        }
        Some(())
    }

    fn take_data(&mut self, from: Peer, number: u64, body: &[u8], damage: Option<Damage>) -> Option<()> {
        let link = self.link(from);
        link.stalled_since = None;
        let oldest = link.inbound.front().map_or(link.clears_sent, |inbound| inbound.number);
        if number < oldest {
            // This message has been read from the sender's memory meanwhile.
            return Some(());
        }
        let inbound = link.inbound.front_mut().filter(|inbound| inbound.number == number)?;
        // SAFETY: see the module's comment.
        let transfer =
            Some(unsafe { inbound.slot.transfer() }).filter(|it| body.len() <= it.total - inbound.pushed)?;
        let fetched = transfer.moved - inbound.pushed;
        inbound.pushed += body.len();
        transfer.take_piece(body.get(fetched..).unwrap_or_default(), damage);
        if transfer.moved == transfer.total {
            self.finish_inbound(from);
        }
        Some(())
    }

    /// Completes the oldest cleared receive from a peer.
    pub(super) fn finish_inbound(&mut self, from: Peer) {
        let inbound = self.link(from).inbound.pop_front().expect("the caller has just filled it");
        if inbound.terms.address != 0 {
            self.note(from, Kind::Taken, inbound.terms);
        }
        self.complete(inbound.slot);
    }

    fn take_recall(&mut self, from: Peer, terms: Terms) {
        let recalled = |arrival: &Arrival| match arrival.payload {
            Payload::Announced { request, .. } => arrival.peer == from && u64::from(request) == terms.request,
            _ => false,
        };
        let found = self.unexpected.iter().find(|(_, (_, arrival))| recalled(arrival));
        if let Some((at, _)) = found {
            self.unexpected.take(at);
            self.note(from, Kind::Recalled, terms);
        }
    }

    /// Takes any frame but `Whole`. Returns `None` if it breaks the protocol.
    fn take_other(&mut self, from: Peer, header: &Header, body: &[u8], damage: Option<Damage>) -> Option<()> {
        let terms = || match damage {
            Some(damage) => damage.end_job(from, header),
            None => Terms::read_from_bytes(body).ok(),
        };
        match header.kind()? {
            Kind::More => self.take_more(from, body, damage)?,
            Kind::Data => self.take_data(from, header.context, body, damage)?,
            Kind::Begin if self.link(from).arriving.is_none() => {
                self.take_begin(from, header, terms()?.bytes as usize)
            }
            Kind::Announce => {
                let terms = terms()?;
                let payload = Payload::Announced { request: terms.request as u32, address: terms.address };
                match self.match_posted(from, header, terms.bytes as usize) {
                    Some(slot) => self.clear(from, slot, terms),
                    None => self.keep(from, header, terms.bytes as usize, payload),
                }
            }
            kind @ (Kind::Clear | Kind::Taken | Kind::Recalled) => self.take_answer(from, kind, terms()?)?,
            Kind::Recall => self.take_recall(from, terms()?),
            Kind::Credit => {}
            Kind::Whole | Kind::Begin => return None,
        }
        Some(())
    }

    #[inline(never)]
    fn take_rare(&mut self, from: Peer, header: &Header, body: &[u8], damage: Option<Damage>) -> Flow {
        if self.take_other(from, header, body, damage).is_none() {
            let sender = job::describe(from);
            job::fail(format_args!(
                "a frame from {sender} makes no sense. Run with --checksum to see if data is damaged"
            ));
        }
        // A `Clear` should leave at once, so that the sender can start.
        let answer = header.is(Kind::Announce) && !self.link(from).notes.is_empty();
        let awaited = self.awaited.is_some_and(|slot| slot.is(State::Done));
        let probed = self.probing && self.link(from).arriving.is_none();
        if answer || awaited || probed { Flow::Stop } else { Flow::Continue }
    }
}

// SAFETY: a place is part of a matched receive's buffer. Such a receive cannot be cancelled, and only
// the frame that was placed can move it on, since memory is fetched only from peers without sockets.
unsafe impl Sink for Books {
    #[inline(always)]
    fn frame(&mut self, from: Peer, head: &Head, body: &[u8]) -> Flow {
        let header = Header::decode(head);
        let (body, damage) =
            if self.link(from).seal.checksum { self.check(from, head, body) } else { (body, None) };
        self.link(from).credit += usize::from(header.credit) * CREDIT_UNIT;
        if header.is(Kind::Whole) {
            self.take_whole(from, &header, body, damage)
        } else {
            self.take_rare(from, &header, body, damage)
        }
    }

    fn place(&mut self, from: Peer, head: &Head, len: usize) -> Option<NonNull<u8>> {
        let header = Header::decode(head);
        let link = self.link(from);
        if link.seal.checksum {
            check_header(from, &header);
        }
        let slot = match header.kind()? {
            Kind::More => link.arriving?,
            Kind::Data => link.inbound.front().filter(|inbound| inbound.number == header.context)?.slot,
            _ => return None,
        };
        // SAFETY: see the module's comment.
        NonNull::new(unsafe { slot.transfer() }.room_for(len)?)
    }
}
