//! Reads completions, puts packets in order, and delivers their frames.

use std::io;

use rmpi_control::log;
use zerocopy::FromBytes;

use super::buffers::PacketBuffer;
use super::endpoint::Completion;
use super::link::WINDOW;
use super::packet::{HAS_TAIL, HEADER, Header, PACKET, PREFIX, cost, first_frame};
use super::tail::{self, PlacedFrame};
use super::{Ofi, Purpose};
use crate::Peer;
use crate::frame::{Fault, Flow, Sink};

/// Where a packet is.
pub enum Storage {
    /// A receive buffer, and the packet's length.
    Buffer(PacketBuffer, usize),
    Copy(Box<[u8]>),
}

/// What is next to be delivered, and whose it is.
pub enum Arrival {
    /// A packet, and where its next frame starts.
    Packet(Peer, Storage, usize),
    /// A frame whose tail has come.
    Frame(Peer, Box<PlacedFrame>),
}

impl Storage {
    #[inline]
    fn bytes(&self) -> &[u8] {
        match self {
            // SAFETY: the buffer is not posted again while it is stored here.
            Storage::Buffer(buffer, len) => unsafe { buffer.bytes(*len) },
            Storage::Copy(bytes) => bytes,
        }
    }

    fn header(&self) -> Header {
        Header::read_from_prefix(self.bytes()).expect("shorter packets are dropped").0
    }
}

impl Ofi {
    /// Posts the receive buffers that are free.
    #[inline]
    pub(super) fn post_receives(&mut self) -> io::Result<()> {
        while let Some(&buffer) = self.receive_buffers.free.last()
            // SAFETY: the buffer leaves the pool until the receive has completed.
            && unsafe { self.endpoint.receive(buffer.first(PACKET), buffer.descriptor, Purpose::Receive(buffer)) }?
        {
            self.receive_buffers.free.pop();
        }
        Ok(())
    }

    /// Lets the provider make progress, and takes note of what it has completed. Returns whether there was anything.
    #[inline]
    pub(super) fn reap(&mut self) -> bool {
        if let Err(cause) =
            self.post_receives().and_then(|()| self.endpoint.read_completions(&mut self.completions))
        {
            self.faults.push_back(Fault::Fabric(cause));
        }
        let any = !self.completions.is_empty();
        if any {
            let mut completions = std::mem::take(&mut self.completions);
            completions.drain(..).for_each(|completion| self.on_completion(completion));
            self.completions = completions;
        }
        any
    }

    fn on_completion(&mut self, Completion { purpose, outcome }: Completion<Purpose>) {
        match purpose {
            // A failed receive names no peer. If a packet is lost, its sender misses the acknowledgement.
            Purpose::Receive(buffer) => {
                if !outcome.is_ok_and(|len| self.on_packet(buffer, len)) {
                    self.receive_buffers.free.push(buffer);
                }
            }
            Purpose::Send(peer, buffer) => {
                self.send_buffers.free.push(buffer);
                self.on_sent(peer, outcome);
            }
            Purpose::SendTail(peer) => self.on_sent(peer, outcome),
            Purpose::ReceiveTail(peer) => self.on_tail(peer, outcome),
            Purpose::Chunk(transfer) => self.on_chunk(transfer, outcome),
        }
    }

    fn on_sent(&mut self, peer: Peer, outcome: io::Result<usize>) {
        self.link(peer).sends -= 1;
        if let Err(cause) = outcome {
            self.fail(peer, cause);
        }
    }

    /// Takes a packet. Returns whether it keeps the buffer.
    fn on_packet(&mut self, buffer: PacketBuffer, len: usize) -> bool {
        // SAFETY: the receive is complete, and the buffer is not posted again during this call.
        let bytes = unsafe { buffer.bytes(len) };
        let header = Header::read_from_prefix(bytes).ok().map(|(header, _)| header);
        let Some((header, from)) = header.and_then(|it| Some((it, self.sender(it.token)?))) else {
            log!(debug, "dropped a packet of {len} bytes from a sender that does not know the job's key");
            return false;
        };
        if self.link(from).is_abandoned {
            return false;
        }
        self.note_activity(from);
        let link = &mut self.links[from];
        let position = header.position & !HAS_TAIL;
        let lead = position.wrapping_sub(link.received);
        if !link.acknowledge(header.acknowledged) || (len > HEADER && lead >= WINDOW) {
            self.faults.push_back(Fault::Damaged { peer: from });
            return false;
        } else if len == HEADER {
            return false;
        } else if lead > 0 {
            // The packet that it has overtaken may need the buffer.
            link.early.insert(position, bytes.into());
            return false;
        }
        self.arrivals.push_back(Arrival::Packet(from, Storage::Buffer(buffer, len), HEADER));
        if header.position == position {
            self.advance(from, cost(len));
        }
        true
    }

    /// Counts a peer's next packet as received, and lets those follow that have waited for it.
    #[inline]
    pub(super) fn advance(&mut self, from: Peer, cost_of_next: u32) {
        let link = &mut self.links[from];
        link.received = link.received.wrapping_add(cost_of_next);
        while let Some(storage) = link.early.remove(&link.received).map(Storage::Copy) {
            if storage.header().position & HAS_TAIL == 0 {
                link.received = link.received.wrapping_add(cost(storage.bytes().len()));
            }
            self.arrivals.push_back(Arrival::Packet(from, storage, HEADER));
        }
        if link.unreported() >= WINDOW / 4 {
            self.mark_pending(from);
        }
    }

    /// Drops what has arrived from a peer.
    pub(super) fn discard_arrivals(&mut self, peer: Peer) {
        self.link(peer).early.clear();
        self.arrivals.retain(|arrival| {
            let (Arrival::Packet(from, ..) | Arrival::Frame(from, _)) = *arrival;
            if let (Arrival::Packet(_, Storage::Buffer(buffer, _), _), true) = (arrival, from == peer) {
                self.receive_buffers.free.push(*buffer);
            }
            from != peer
        });
    }

    /// Hands over the frames that have arrived, until the sink has had enough.
    #[inline]
    pub(super) fn deliver(&mut self, sink: &mut impl Sink) {
        while let Some(arrival) = self.arrivals.pop_front() {
            let flow = match arrival {
                Arrival::Packet(from, storage, offset) => {
                    self.deliver_from_packet(from, storage, offset, sink)
                }
                Arrival::Frame(from, frame) => {
                    let flow = sink.frame(from, &frame.head, frame.body());
                    if frame.storage.capacity() > 0 {
                        self.spare_storage = frame.storage;
                    }
                    flow
                }
            };
            if flow != Flow::Continue {
                break;
            }
        }
    }

    /// Takes the frame at `offset`, and puts the packet back if it has more.
    #[inline]
    fn deliver_from_packet(
        &mut self,
        from: Peer,
        storage: Storage,
        offset: usize,
        sink: &mut impl Sink,
    ) -> Flow {
        let bytes = storage.bytes();
        let frame = first_frame(&bytes[offset..]);
        let end = frame.map_or(bytes.len(), |(_, body)| offset + PREFIX + body.len());
        let Header { token, position, .. } = storage.header();
        let is_announced = end == bytes.len() && position & HAS_TAIL != 0;
        let flow = match frame.filter(|(prefix, _)| (prefix.tail > 0) == is_announced) {
            Some(frame) if is_announced => {
                self.await_tail(from, frame, (tail::tag(token, position & !HAS_TAIL), cost(end)), sink);
                Flow::Continue
            }
            Some((prefix, body)) => sink.frame(from, &prefix.head, body),
            None => {
                self.faults.push_back(Fault::Damaged { peer: from });
                Flow::Stop
            }
        };
        if end < bytes.len() {
            self.arrivals.push_front(Arrival::Packet(from, storage, end));
        } else if let Storage::Buffer(buffer, _) = storage {
            self.receive_buffers.free.push(buffer);
        }
        flow
    }
}
