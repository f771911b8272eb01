//! Reads completions, puts packets in order, and delivers their frames.

use std::io;

use rmpi_control::log;
use zerocopy::FromBytes;

use super::buffers::PacketBuffer;
use super::endpoint::Completion;
use super::link::WINDOW;
use super::packet::{HEADER, Header, PACKET, PREFIX, cost, first_frame};
use super::{Ofi, Purpose};
use crate::Peer;
use crate::frame::{Fault, Flow, Sink};

enum Storage {
    /// A receive buffer, and the packet's length.
    Buffer(PacketBuffer, usize),
    Copy(Box<[u8]>),
}

/// A packet whose turn has come.
pub struct Arrival {
    from: Peer,
    storage: Storage,
    /// Where its next frame starts.
    offset: usize,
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
                self.link(peer).sends -= 1;
                if let Err(cause) = outcome {
                    self.fail(peer, cause);
                }
            }
            Purpose::Chunk(transfer) => self.on_chunk(transfer, outcome),
        }
    }

    /// Takes a packet. Returns whether it keeps the buffer.
    fn on_packet(&mut self, buffer: PacketBuffer, len: usize) -> bool {
        // SAFETY: the receive is complete, and the buffer is not posted again during this call.
        let bytes = unsafe { buffer.bytes(len) };
        let header = Header::read_from_prefix(bytes).ok().map(|(header, _)| header);
        let Some((header, &from)) = header.and_then(|it| Some((it, self.senders.get(&it.token)?))) else {
            log!(debug, "dropped a packet of {len} bytes from a sender that does not know the job's key");
            return false;
        };
        self.note_activity(from);
        let link = &mut self.links[from.index()];
        let lead = header.position.wrapping_sub(link.received);
        if !link.acknowledge(header.acknowledged) || (len > HEADER && lead >= WINDOW) {
            self.faults.push_back(Fault::Damaged { peer: from });
            return false;
        } else if len == HEADER {
            return false;
        } else if lead > 0 {
            // The packet that it has overtaken may need the buffer.
            link.early.insert(header.position, bytes.into());
            return false;
        }
        link.received = link.received.wrapping_add(cost(len));
        self.arrivals.push_back(Arrival { from, storage: Storage::Buffer(buffer, len), offset: HEADER });
        while let Some(bytes) = link.early.remove(&link.received) {
            link.received = link.received.wrapping_add(cost(bytes.len()));
            self.arrivals.push_back(Arrival { from, storage: Storage::Copy(bytes), offset: HEADER });
        }
        if link.unreported() >= WINDOW / 4 {
            self.mark_pending(from);
        }
        true
    }

    /// Hands over the frames that have arrived, until the sink has had enough.
    #[inline]
    pub(super) fn deliver(&mut self, sink: &mut impl Sink) {
        let mut flow = Flow::Continue;
        while flow == Flow::Continue
            && let Some(Arrival { from, storage, offset }) = self.arrivals.front_mut()
        {
            let bytes = match storage {
                // SAFETY: the buffer is not posted again until its last frame has been delivered.
                Storage::Buffer(buffer, len) => unsafe { buffer.bytes(*len) },
                Storage::Copy(bytes) => &**bytes,
            };
            if let Some((head, body)) = first_frame(&bytes[*offset..]) {
                *offset += PREFIX + body.len();
                flow = sink.frame(*from, &head, body);
            } else {
                *offset = bytes.len();
                self.faults.push_back(Fault::Damaged { peer: *from });
                flow = Flow::Stop;
            }
            if *offset == bytes.len()
                && let Some(Arrival { storage: Storage::Buffer(buffer, _), .. }) = self.arrivals.pop_front()
            {
                self.receive_buffers.free.push(buffer);
            }
        }
    }
}
