//! Transfers that the network carries out by RDMA: the data of a rendezvous, and one-sided reads and writes.
//!
//! A sender exposes its buffer and names it in an `RtsRdma`. A receiver whose buffer can take the bytes as they are
//! reads them, and sends a `Fin`. Any other sends a `Cts`, and the data comes in frames.

use std::slice;

use rmpi_transport::{Direction, Peer, Rdma, RemoteAddress, Transport};

use crate::buffer::Buffer;
use crate::send::send_control;
use crate::state::LaneState;
use crate::transfer::{Stage, Transfer};
use crate::wire::{Header, Kind, RdmaHeader, RendezvousHeader};
use crate::{Checksums, Envelope, Error, Lane, RequestId, RequestState, Result, endpoint::Endpoint};

impl Transfer {
    /// The CRC-32 of the message, which lies in the buffer as one run.
    fn sum(&self) -> u32 {
        let start = self.buffer.as_contiguous().expect("RDMA moves only contiguous data");
        // SAFETY: the transfer is active, so its owner keeps the buffer valid, and the message fits it.
        crc32fast::hash(unsafe { slice::from_raw_parts(start, self.total) })
    }
}

/// Exposes a queued send's buffer, unless that has been done, and sends its `RtsRdma`. Returns whether there was room,
/// or `None` if the buffer cannot be exposed.
#[inline(never)]
pub(crate) fn send_rts_rdma(
    transport: &mut impl Transport,
    endpoint: &mut Endpoint,
    request: RequestId,
    transfer: &mut Transfer,
) -> Option<bool> {
    if !transfer.has_exposure() {
        // SAFETY: the caller of `Lane::send` keeps the buffer readable until the send completes, and
        // `complete_send` withdraws the exposure before that.
        let exposure = unsafe { transport.expose(transfer.buffer.as_contiguous()?, transfer.total, false) }?;
        let sum = if endpoint.encoder.checksum { transfer.sum() } else { 0 };
        let rts = RdmaHeader {
            bytes: transfer.total as u64,
            request: request.index(),
            sum,
            source: exposure.start,
        };
        (transfer.extra().exposure, transfer.extra().rts) = (Some(exposure), Some(rts));
    }
    let header = Header::new(Kind::RtsRdma, transfer.envelope, transfer.buffer.signature());
    let sent = send_control(transport, &mut endpoint.encoder, transfer.peer, header, transfer.extra().rts?);
    if sent {
        transfer.stage = Stage::AwaitingMatch;
    }
    Some(sent)
}

impl LaneState {
    /// Has the next poll fetch the message that `request` has matched.
    pub(crate) fn queue_read(&mut self, peer: Peer, request: RequestId, rts: RdmaHeader) {
        self.endpoint(peer).reads.push((request, rts));
        self.mark_busy(peer);
    }

    /// Completes the request whose RDMA the transport has finished, unless its peer's failure has done so.
    pub(crate) fn on_rdma_done(&mut self, handle: u32) {
        let request = self.requests.with_handle(handle).filter(|request| request.is(RequestState::Active));
        let Some(request) = request else { return };
        // SAFETY: the transport has held the request until now, so `&mut self` owns its transfer.
        let transfer = unsafe { request.transfer() };
        if let Some(rts) = transfer.extra.as_mut().and_then(|extra| extra.rts.take()) {
            transfer.moved = transfer.total;
            if self.endpoint(transfer.peer).encoder.checksum {
                let checksums = Checksums { sent: rts.sum, received: transfer.sum() };
                if checksums.sent != checksums.received {
                    transfer.fail_as_damaged(checksums);
                }
            }
            self.queue_control(transfer.peer, Kind::Fin, RendezvousHeader::about(rts.request));
        }
        self.complete(request);
    }
}

impl<T: Transport> Lane<T> {
    /// Starts to read each of a peer's matched messages, or else asks for its data.
    #[inline(never)]
    pub(crate) fn start_reads(&mut self, peer: Peer) {
        for (request, rts) in std::mem::take(&mut self.state.endpoint(peer).reads) {
            // SAFETY: the endpoint's `reads` has held the request, so `&mut self` owns its transfer.
            let transfer = unsafe { request.transfer() };
            let (len, token) = (transfer.total, request.handle());
            let read = |local| Rdma { direction: Direction::Read, local, remote: rts.source, len, token };
            let room = transfer.room_for(len).filter(|_| len > 0);
            // SAFETY: the room is in the receive's buffer, which its owner keeps writable until `on_rdma_done`.
            if room.is_some_and(|room| unsafe { self.transport.start_rdma(peer, read(room)) }) {
                transfer.extra().rts = Some(rts);
            } else {
                let pushed = RendezvousHeader { bytes: rts.bytes, ..RendezvousHeader::about(rts.request) };
                self.state.queue_cts(peer, request, pushed);
            }
        }
    }

    /// Completes a send of this lane that no queue holds, and whose buffer its receiver will not read again.
    #[inline]
    pub(crate) fn complete_send(&mut self, request: RequestId) {
        // SAFETY: the request is still active, so `&mut self` owns its transfer.
        if let Some(exposure) = unsafe { request.transfer() }.extra.as_mut().and_then(|it| it.exposure.take())
        {
            self.transport.withdraw(exposure);
        }
        self.state.complete(request);
    }

    /// Starts to read a buffer's bytes from memory that a peer has exposed, or to write them there. The request is
    /// done once they are in place. Returns `None` if RDMA cannot do it. Reports name the request by `envelope`.
    ///
    /// # Safety
    /// The buffer must stay valid, and be left alone, until the request is done.
    pub unsafe fn start_rdma(
        &mut self,
        (peer, remote): (Peer, RemoteAddress),
        direction: Direction,
        buffer: &Buffer,
        envelope: Envelope,
    ) -> Result<Option<RequestId>> {
        let Some(local) = buffer.as_contiguous().filter(|_| !buffer.is_empty()) else { return Ok(None) };
        if self.state.endpoint(peer).failed {
            return self
                .state
                .open_failed(envelope, Error::PeerFailed { context: envelope.context, peer })
                .map(Some);
        }
        let request =
            self.state.open(Transfer { peer, ..Transfer::new(Stage::OneSided, Buffer::EMPTY, envelope) })?;
        let rdma = Rdma { direction, local, remote, len: buffer.len(), token: request.handle() };
        // SAFETY: the caller lends the buffer until the request is done, which only `on_rdma_done` makes it.
        if unsafe { self.transport.start_rdma(peer, rdma) } {
            // A thread that sleeps may have to post what the transport had no room for.
            self.state.needs_wakeup = true;
            return Ok(Some(request));
        }
        self.state.active -= 1;
        // SAFETY: nothing else has seen the request.
        unsafe { self.state.release(request) };
        Ok(None)
    }
}
