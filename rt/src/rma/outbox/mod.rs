//! The origin's side of operations that travel as messages or by RDMA.
//!
//! Short records collect in a packet, which leaves when it is full or when somebody waits for it. So a put and
//! its flush take one message, and one comes back.

mod locks;

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex};

use rmpi_datatype::Datatype;
use rmpi_transport::{Direction, RemoteAddress};
use zerocopy::{FromBytes, IntoBytes};

use self::locks::Lease;
use super::wire::{Header, Opcode, PAYLOAD, REPLY, Refusal};
use crate::base::buffer::Buffer;
use crate::base::lock::{self, hold};
use crate::base::status::{Outcome, Status};
use crate::pt2pt::active_message::{PACKET, Protocol};
use crate::pt2pt::channel::{Channel, Mode};
use crate::runtime::engine::RequestId;
use crate::runtime::job;
use crate::runtime::request::{Operation, Phase, Request};
use crate::{Error, Rank, Result, Tag};

/// When this many messages to one target are under way, the origin waits for half of them.
/// It bounds both sides' memory.
const MOST_PENDING: usize = 1024;
/// With this many operations under way, a short one joins a packet, which takes many for the cost of one RDMA.
const MOST_SHORT_RDMA: usize = 16;
/// An outbox keeps the memory of a packet up to this long for the next one.
const KEPT_PACKET: usize = PACKET / 2;

/// Data in another process's part.
pub(super) struct RemoteTarget<'a> {
    pub rank: Rank,
    /// Where element 0 is, in bytes from the base.
    pub offset: isize,
    pub count: usize,
    pub layout: &'a Datatype,
}

/// What a message under way needs, or is checked against when it has arrived.
enum Purpose {
    Send { _bytes: Vec<u8> },
    Fetch { offset: isize },
    Ack(Vec<u8>),
    Rdma,
}

#[derive(Default)]
struct Outbox {
    /// The number that the target has given the window.
    number: i32,
    packet: Vec<u8>,
    pending: VecDeque<(Request, Purpose)>,
    /// How many have left `pending`.
    retired: usize,
    /// What `retired` will be when all RDMA so far is complete.
    rdma_ticket: usize,
    /// A remote flush must ask for an ack, since no expected reply will show that every record has been carried out.
    unconfirmed: bool,
    /// The target may have refused a record, which only an ack would show.
    refusable: bool,
    /// A short operation has gone by another way since the last flush.
    bypassed: bool,
    lease: Lease,
    /// The first failure that no call has returned yet.
    failure: Option<Error>,
}

impl Drop for Outbox {
    fn drop(&mut self) {
        // A window that was never freed may have messages under way, which use this memory.
        self.pending.drain(..).for_each(std::mem::forget);
    }
}

/// An outbox for each member.
pub(super) struct Outboxes {
    channel: Channel,
    /// The same members, in the context of packets.
    packets: Channel,
    /// The window is dynamic, so only the target can check an access.
    may_be_refused: bool,
    boxes: Box<[Mutex<Outbox>]>,
}

/// One outbox, locked.
struct OutboxGuard<'a> {
    channel: &'a Channel,
    packets: &'a Channel,
    rank: Rank,
    outbox: std::sync::MutexGuard<'a, Outbox>,
}

impl OutboxGuard<'_> {
    /// Starts to send `buffer`, which may lie in `bytes`. Returns those if the send is over.
    ///
    /// # Safety
    /// Unless the buffer lies in `bytes`, it must stay readable until the outbox's next flush.
    unsafe fn send(
        &mut self,
        channel: &Channel,
        buffer: Buffer,
        bytes: Vec<u8>,
        tag: Tag,
    ) -> Result<Vec<u8>> {
        // SAFETY: the request goes into `pending` together with `bytes`, and a flush waits for all that is there.
        // `send`'s caller keeps any other memory readable until then.
        let request = unsafe { channel.isend(buffer, self.rank, tag, Mode::Standard) }?;
        if request.is_done() {
            match request.finish() {
                // The caller may have other targets to see to, so the next flush returns this.
                Err(error) if error.is_interruption() => _ = self.outbox.failure.get_or_insert(error),
                sent => _ = sent?,
            }
            return Ok(bytes);
        }
        self.outbox.pending.push_back((request, Purpose::Send { _bytes: bytes }));
        Ok(Vec::new())
    }

    fn send_bytes(&mut self, channel: &Channel, bytes: Vec<u8>, tag: Tag) -> Result<Vec<u8>> {
        if bytes.is_empty() {
            return Ok(bytes);
        }
        // SAFETY: the buffer is the heap memory of `bytes`, which `send` keeps until the request is done.
        unsafe { self.send(channel, Buffer::bytes(bytes.as_ptr(), bytes.len()), bytes, tag) }
    }

    fn dispatch(&mut self) -> Result<()> {
        let packet = std::mem::take(&mut self.outbox.packet);
        let mut spent = self.send_bytes(self.packets, packet, Tag(self.outbox.number))?;
        if spent.capacity() <= KEPT_PACKET {
            spent.clear();
            self.outbox.packet = spent;
        }
        Ok(())
    }

    /// Adds a header to the packet, with room for what follows it there.
    fn record(&mut self, header: Header) -> Result<&mut Vec<u8>> {
        let len = size_of::<Header>() + header.inline_len().unwrap_or(0);
        if self.outbox.packet.len() + len > PACKET {
            self.dispatch()?;
        }
        // A record that asks for an ack often comes next.
        self.outbox.packet.reserve(len + size_of::<Header>());
        self.outbox.packet.extend_from_slice(header.as_bytes());
        Ok(&mut self.outbox.packet)
    }

    /// Posts the receive for the target's next reply.
    ///
    /// # Safety
    /// The buffer must lie in `purpose`, or stay writable until the outbox's next flush.
    unsafe fn expect(&mut self, buffer: Buffer, purpose: Purpose) -> Result<()> {
        // SAFETY: the request goes into `pending` together with `purpose`, and a flush waits for all that is there.
        // `expect`'s caller keeps any other memory writable until then.
        let request = unsafe { self.channel.irecv(buffer, self.rank, REPLY) }?;
        self.outbox.pending.push_back((request, purpose));
        Ok(())
    }

    /// Sends the packet off with a last record that asks for an ack.
    fn ask_for_ack(&mut self, opcode: Opcode) -> Result<()> {
        self.record(Header::new(opcode))?;
        self.dispatch()?;
        (self.outbox.unconfirmed, self.outbox.refusable) = (false, false);
        let mut address = Vec::from([0; size_of::<isize>()]);
        // SAFETY: the purpose keeps the bytes until the receive is done.
        let expected =
            unsafe { self.expect(Buffer::bytes(address.as_mut_ptr(), address.len()), Purpose::Ack(address)) };
        // Without this receive, each later one would get the reply before its own.
        expected.or_else(|cause| job::fail(cause))
    }

    /// What `retired` will be when all that is under way has arrived.
    fn ticket(&self) -> usize {
        self.outbox.retired + self.outbox.pending.len()
    }

    fn last_request(&self) -> Option<RequestId> {
        self.outbox.pending.back().map(|(request, _)| request.innermost())
    }

    /// Retires the oldest messages that are done. Returns whether that has reached `ticket`.
    fn reap(&mut self, ticket: usize) -> bool {
        let outbox = &mut *self.outbox;
        while outbox.pending.front().is_some_and(|(request, _)| request.is_done())
            && let Some((request, purpose)) = outbox.pending.pop_front()
        {
            let failure = match (request.finish(), purpose) {
                (Err(error), _) => Some(error),
                (Ok(Status { bytes: 0, signature, .. }), Purpose::Fetch { offset }) => {
                    Some(Refusal::error(signature, self.rank, offset))
                }
                (Ok(Status { bytes, signature, .. }), Purpose::Ack(address)) => {
                    isize::read_from_bytes(&address[..bytes])
                        .ok()
                        .map(|address| Refusal::error(signature, self.rank, address))
                }
                _ => None,
            };
            outbox.failure = outbox.failure.take().or(failure);
            outbox.retired += 1;
        }
        outbox.retired >= ticket
    }
}

impl Outboxes {
    /// An outbox for each member, given the number by which each knows the window.
    pub fn new(channel: Channel, numbers: impl IntoIterator<Item = Tag>, may_be_refused: bool) -> Outboxes {
        let outbox = |number: Tag| {
            let mut outbox = Outbox::default();
            outbox.number = number.0;
            Mutex::new(outbox)
        };
        Outboxes {
            boxes: numbers.into_iter().map(outbox).collect(),
            packets: Protocol::Window.channel(&channel),
            channel,
            may_be_refused,
        }
    }

    fn lock_outbox(&self, rank: usize) -> OutboxGuard<'_> {
        let Outboxes { channel, packets, boxes, .. } = self;
        OutboxGuard { channel, packets, rank: Rank(rank as i32), outbox: hold(&boxes[rank]) }
    }

    /// Starts an operation. An operand that fits a packet is copied at once.
    ///
    /// # Safety
    /// The operand must stay readable, and the result writable, until the next flush.
    pub unsafe fn issue(
        &self,
        opcode: Opcode,
        remote: RemoteTarget,
        operand: &Buffer,
        result: Option<&Buffer>,
    ) -> Result<()> {
        let RemoteTarget { rank, offset, count, layout } = remote;
        let (offset, count, layout) = match layout.contiguous(count) {
            Some(first) => (offset + first, count * layout.size(), Vec::new()),
            None => (offset, count, layout.try_to_bytes()?),
        };
        let mut header = Header::new(opcode);
        (header.fetches, header.offset, header.count) = (result.is_some().into(), offset, count);
        (header.layout_len, header.operand_len) = (layout.len(), operand.len());

        let mut locked = self.lock_outbox(rank.0 as usize);
        locked.reap(0);
        // A fetch that finds nothing under way leaves at once, so that it can overlap with computation.
        let urgent = result.is_some() && locked.outbox.pending.is_empty();
        // SAFETY: `issue`'s caller lends the operand and the result until the next flush. `record` has reserved room in
        // the packet for the layout and the operand, and `pack` fills the bytes that `set_len` adds.
        unsafe {
            result.map(|result| locked.expect(result.clone(), Purpose::Fetch { offset })).transpose()?;
            let is_staged =
                header.inline_len().is_none() && !(matches!(opcode, Opcode::Put) && layout.is_empty());
            locked.outbox.refusable |= result.is_none() && (self.may_be_refused || is_staged);
            locked.outbox.unconfirmed = result.is_none() || locked.outbox.refusable;
            let packet = locked.record(header)?;
            if header.inline_len().is_some() {
                packet.extend_from_slice(&layout);
                operand.pack(0, packet.as_mut_ptr().add(packet.len()), operand.len());
                packet.set_len(packet.len() + operand.len());
            } else {
                locked.dispatch()?;
                locked.send_bytes(&self.channel, layout, PAYLOAD)?;
                if !operand.is_empty() {
                    locked.send(&self.channel, operand.clone(), Vec::new(), PAYLOAD)?;
                }
            }
        }
        if urgent {
            locked.dispatch()?;
        }
        self.wait_if_full(locked)
    }

    fn wait_if_full(&self, mut locked: OutboxGuard) -> Result<()> {
        if locked.outbox.pending.len() >= MOST_PENDING {
            locked.dispatch()?;
            let (rank, ticket) = (locked.rank.0 as usize, locked.ticket() - MOST_PENDING / 2);
            drop(locked);
            self.channel.wait_until(|| self.lock_outbox(rank).reap(ticket));
        }
        Ok(())
    }

    /// Starts a put or a get by RDMA, which is complete at both ends once it is complete here. Returns `false` if it
    /// must go by message instead.
    ///
    /// # Safety
    /// The origin must stay valid until the next flush.
    pub unsafe fn issue_rdma(
        &self,
        rank: Rank,
        direction: Direction,
        origin: &Buffer,
        remote: RemoteAddress,
    ) -> Result<bool> {
        let mut locked = self.lock_outbox(rank.0 as usize);
        locked.reap(0);
        if origin.len() <= PACKET && locked.outbox.pending.len() >= MOST_SHORT_RDMA {
            return Ok(false);
        }
        // SAFETY: the request goes into `pending`, and a flush waits for all that is there.
        let Some(request) = unsafe { self.channel.start_rdma(rank, direction, origin, remote) }? else {
            return Ok(false);
        };
        locked.outbox.pending.push_back((request, Purpose::Rdma));
        locked.outbox.rdma_ticket = locked.ticket();
        self.wait_if_full(locked).map(|()| true)
    }

    /// Waits for the RDMA with these members, which a record that ends an epoch could overtake.
    fn complete_rdma(&self, ranks: impl Iterator<Item = usize>) -> Result<()> {
        for rank in ranks {
            let mut locked = self.lock_outbox(rank);
            let ticket = locked.outbox.rdma_ticket;
            if locked.outbox.retired < ticket {
                // An earlier fetch may still lie in the packet.
                locked.dispatch()?;
                drop(locked);
                self.channel.wait_until(|| self.lock_outbox(rank).reap(ticket));
            }
        }
        Ok(())
    }

    /// Lets `last` add to each outbox, sends all off, and waits for everything that is then under way.
    fn drain(
        &self,
        ranks: impl Iterator<Item = usize>,
        last: impl Fn(&mut OutboxGuard) -> Result<()>,
    ) -> Result<()> {
        let (mut newest, mut earlier) = (None, Vec::new());
        for rank in ranks {
            let mut locked = self.lock_outbox(rank);
            last(&mut locked)?;
            locked.dispatch()?;
            locked.outbox.bypassed = false;
            if !locked.outbox.pending.is_empty() || locked.outbox.failure.is_some() {
                earlier.extend(newest.replace((rank, locked.ticket(), locked.last_request())));
            }
        }
        let mut outcome = Ok(());
        for (rank, ticket, last) in earlier.into_iter().chain(newest) {
            // Only the program's threads retire requests, so its only thread can watch one with no lock.
            if let Some(last) = last.filter(|_| !lock::is_program_threaded()) {
                ManuallyDrop::new(Request::from_id(last)).block_if_active();
            }
            let mut failure = None;
            self.channel.wait_until(|| {
                let mut locked = self.lock_outbox(rank);
                let is_over = locked.reap(ticket);
                failure = locked.outbox.failure.take_if(|_| is_over);
                is_over
            });
            outcome = outcome.and(failure.map_or(Ok(()), Err));
        }
        outcome
    }

    /// Completes the operations on these members here, and if `remotely`, there too.
    pub fn flush(&self, ranks: impl Iterator<Item = usize>, remotely: bool) -> Result<()> {
        self.drain(ranks, |locked| match remotely && locked.outbox.unconfirmed {
            true => locked.ask_for_ack(Opcode::Flush),
            false => Ok(()),
        })
    }

    /// Completes the operations on these members here, and ends the epoch with a record behind them. It waits for a
    /// member only if that may have refused one.
    pub fn end_epoch(&self, ranks: impl Iterator<Item = usize> + Clone, opcode: Opcode) -> Result<()> {
        self.complete_rdma(ranks.clone())?;
        self.drain(ranks, |locked| {
            if matches!(opcode, Opcode::Fence) {
                // Behind a fence, the answer to a recall would be held back.
                locked.give_up_lease()?;
            }
            if locked.outbox.refusable {
                locked.ask_for_ack(Opcode::Flush)?;
            }
            // This also keeps cross-process copies from passing a fence that the target has not completed.
            locked.outbox.unconfirmed = true;
            locked.record(Header::new(opcode)).map(drop)
        })
    }

    /// Whether an operation may go to `rank` by another way, which it does only if it overtakes nothing. Of the short
    /// ones between two flushes only the first does, since a packet takes many for the cost of one.
    pub fn may_bypass(&self, rank: Rank, is_short: bool) -> bool {
        let outbox = &mut *hold(&self.boxes[rank.0 as usize]);
        let is_idle = outbox.packet.is_empty() && outbox.pending.is_empty() && !outbox.unconfirmed;
        is_idle && !(is_short && std::mem::replace(&mut outbox.bypassed, true))
    }

    /// A request that is done when the operations issued so far on `rank` are complete here.
    pub fn request(self: &Arc<Self>, rank: Rank) -> Result<Request> {
        let (rank, mut locked) = (rank.0 as usize, self.lock_outbox(rank.0 as usize));
        locked.dispatch()?;
        locked.outbox.bypassed = false;
        if locked.outbox.pending.is_empty() && locked.outbox.failure.is_none() {
            return Ok(Request::sent());
        }
        let ticket = locked.ticket();
        drop(locked);
        Request::custom(Arc::new(Completion { outboxes: self.clone(), rank, ticket }))
    }
}

struct Completion {
    outboxes: Arc<Outboxes>,
    rank: usize,
    ticket: usize,
}

impl Completion {
    fn outcome(&self, failure: Option<Error>) -> Outcome {
        Outcome {
            status: Status::EMPTY,
            error: failure.map(|error| error.on(self.outboxes.channel.context())),
        }
    }
}

impl Operation for Completion {
    fn phase(&self) -> Phase {
        if self.outboxes.lock_outbox(self.rank).reap(self.ticket) { Phase::Done } else { Phase::Active }
    }

    fn peek(&self) -> Outcome {
        self.outcome(self.outboxes.lock_outbox(self.rank).outbox.failure.clone())
    }

    fn finish(&self) -> Outcome {
        self.outcome(self.outboxes.lock_outbox(self.rank).outbox.failure.take())
    }

    fn is_persistent(&self) -> bool {
        false
    }

    fn start(&self) -> Result<()> {
        unreachable!("the request is not persistent")
    }

    /// The operation has gone too far, and the status will say so.
    fn cancel(&self) -> Result<()> {
        Ok(())
    }

    fn abandon(&self) -> Result<bool> {
        Ok(true)
    }
}
