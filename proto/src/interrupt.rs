//! Ends operations early, because their peer has failed or their context has been revoked.
//!
//! An interrupted request completes with an error, and only once nothing can touch its buffer. With a dead peer that
//! is at once. A live peer is asked to give up a message that it has not matched, and one that it has is finished.

use rmpi_transport::{Peer, Transport};

use crate::buffer::Buffer;
use crate::endpoint::Endpoint;
use crate::ids::{Context, Rank, Tag};
use crate::state::{LaneState, Payload, UnexpectedMessage};
use crate::transfer::{NO_PEER, Stage, Transfer};
use crate::wire::{Kind, LEAVE_GAP, RendezvousHeader};
use crate::{Envelope, Error, Failure, Lane, RequestId, RequestState, Result, Status};

/// The most polls for the frames that a peer sent before it died. Other peers can keep polls busy for ever.
const LAST_POLLS: usize = 256;

impl Transfer {
    /// Gives it an error that replaces any other, and a status that does not say "cancelled".
    fn mark_interrupted(&mut self, error: Error) {
        let Envelope { source, tag, .. } = self.envelope;
        let receives = matches!(self.stage, Stage::Posted | Stage::Matched);
        let status = if receives { Status { source, tag, ..Status::EMPTY } } else { Status::EMPTY };
        (self.extra().status, self.extra().error) = (Some(status), Some(Box::new(error)));
    }
}

impl LaneState {
    /// Why no operation with `peer` can start in a context.
    fn obstacle(&self, context: Context, peer: Peer) -> Option<Error> {
        let failed = || peer != NO_PEER && self.endpoints.get(peer).is_some_and(|it| it.failed);
        self.revoked
            .get(&context)
            .cloned()
            .or_else(|| failed().then_some(Error::PeerFailed { context, peer }))
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn refuses(&self, context: Context, peer: Peer) -> bool {
        self.obstacle(context, peer).is_some()
    }

    /// The request of a send that the lane [`refuses`](Self::refuses).
    #[cold]
    #[inline(never)]
    pub(crate) fn refuse_send(&mut self, context: Context, to: Peer) -> Result<RequestId> {
        let error = self.obstacle(context, to).expect("the caller has asked");
        self.open_failed(Envelope { context, source: Rank::ANY, tag: Tag::ANY }, error)
    }

    /// A request that has failed before it began.
    pub(crate) fn open_failed(&mut self, envelope: Envelope, error: Error) -> Result<RequestId> {
        let request = self.open(Transfer::new(Stage::Queued, Buffer::EMPTY, envelope))?;
        self.interrupt(request, error);
        Ok(request)
    }

    /// Fails a receive that has just been opened, if no message can match it. Returns whether it has.
    #[cold]
    #[inline(never)]
    pub(crate) fn refuse_receive(&mut self, request: RequestId) -> bool {
        // SAFETY: this lane has just opened the request, so `&mut self` owns its transfer.
        let Transfer { envelope, peer, .. } = *unsafe { request.transfer() };
        let Some(error) = self.obstacle(envelope.context, peer) else { return false };
        // What a peer sent before it died can still be received.
        let is_hopeless =
            self.revoked.contains_key(&envelope.context) || self.unexpected.find(envelope).is_none();
        if is_hopeless {
            self.interrupt(request, error);
        }
        is_hopeless
    }

    /// Fails a receive that has matched a dropped message. If only its sender has revoked the context so far, the
    /// receive waits outside all queues until this lane does so too, or the sender fails.
    #[cold]
    pub(crate) fn receive_dropped(&mut self, request: RequestId) {
        // SAFETY: this lane has just opened the request, so `&mut self` owns its transfer.
        let transfer = unsafe { request.transfer() };
        transfer.stage = Stage::Posted;
        if let Some(error) = self.obstacle(transfer.envelope.context, transfer.peer) {
            self.interrupt(request, error);
        }
    }

    /// Completes an active request of this lane, which no queue holds, with an error.
    pub(crate) fn interrupt(&mut self, request: RequestId, error: Error) {
        // SAFETY: the request is this lane's and is still active, so `&mut self` owns its transfer.
        unsafe { request.transfer() }.mark_interrupted(error);
        self.complete(request);
    }

    /// This lane's active sends and receives that `wanted` accepts. This walks the whole request table.
    fn transfers(&mut self, wanted: impl Fn(&Transfer) -> bool) -> Vec<RequestId> {
        let is_ours = |it: &RequestId| {
            it.lane() == self.config.index && it.is(RequestState::Active) && it.is_transfer()
        };
        // SAFETY: `is_ours` has checked that it is an active request of this lane, so `&mut self` owns its transfer.
        self.requests.all().filter(is_ours).filter(|it| wanted(unsafe { it.transfer() })).collect()
    }

    /// Receives a message into nothing, which gives its sender the credit or the answer that it is owed.
    fn drop_message(&mut self, (envelope, message): (Envelope, UnexpectedMessage)) {
        if let Payload::Dropped = message.payload {
            return;
        }
        let mut sink = Transfer { detached: true, ..Transfer::new(Stage::Posted, Buffer::EMPTY, envelope) };
        sink.fail(Error::Revoked { context: envelope.context });
        match self.open(sink) {
            Ok(request) => self.match_unexpected(request, (envelope, message)),
            Err(error) => self.environment.report(Failure::Unexpected(error)),
        }
    }

    /// Drops the unexpected messages that `unwanted` picks. It sees them in the order of their arrival.
    fn drop_unexpected(&mut self, mut unwanted: impl FnMut(Envelope, &UnexpectedMessage) -> bool) {
        for (envelope, message) in std::mem::take(&mut self.unexpected).into_messages() {
            if unwanted(envelope, &message) {
                self.drop_message((envelope, message));
            } else {
                self.unexpected.push(envelope, message);
            }
        }
    }
}

impl<T: Transport> Lane<T> {
    /// Declares a peer dead. Its whole messages that have arrived can still be received, up to the first that is not
    /// whole. Every other operation with it fails, now or when it starts.
    pub fn fail_peer(&mut self, peer: Peer) {
        if self.state.endpoint(peer).failed {
            return;
        }
        for _ in 0..LAST_POLLS {
            if !self.poll(true) {
                break;
            }
        }
        self.transport.abandon(peer);
        let state = &mut self.state;
        let fresh = Endpoint::new(state.endpoint(peer).credit, state.endpoint(peer).encoder.checksum);
        let arriving = std::mem::replace(state.endpoint(peer), Endpoint { failed: true, ..fresh }).arriving;
        state.busy.retain(|&other| other != peer);
        state.readable.retain(|&other| other != peer);
        (state.is_disturbed, state.needs_wakeup) = (true, true);
        for request in state.transfers(|transfer| transfer.peer == peer) {
            // SAFETY: it is an active request of this lane, so `&mut self` owns its transfer.
            let transfer = unsafe { request.transfer() };
            match transfer.stage {
                Stage::Posted => _ = self.state.posted.remove(transfer.envelope, request),
                Stage::Storing => self.state.storing -= 1,
                _ => {}
            }
            transfer.mark_interrupted(Error::PeerFailed { context: transfer.envelope.context, peer });
            self.complete_send(request);
        }
        // A later message must not be received in the place of one that is lost.
        let mut has_gap = false;
        self.state.drop_unexpected(|_, message| {
            has_gap |= message.peer == peer
                && match message.payload {
                    Payload::Rendezvous { .. } | Payload::Rdma { .. } | Payload::Dropped => true,
                    Payload::Arriving(storage) => Some(storage) == arriving,
                    _ => false,
                };
            has_gap && message.peer == peer
        });
    }

    /// Makes the operations of some contexts fail in this lane, now or when they start. Their error is `Revoked`, or
    /// `PeerFailed` if the `cause` is a peer's failure. A transfer whose ends have matched goes on.
    pub fn revoke(&mut self, contexts: &[Context], cause: Option<Peer>) {
        let error =
            |context| cause.map_or(Error::Revoked { context }, |peer| Error::PeerFailed { context, peer });
        let state = &mut self.state;
        state.revoked.extend(contexts.iter().map(|&context| (context, error(context))));
        (state.is_disturbed, state.needs_wakeup) = (true, true);
        for request in state.transfers(|transfer| contexts.contains(&transfer.envelope.context)) {
            // SAFETY: it is an active request of this lane, so `&mut self` owns its transfer.
            let transfer = unsafe { request.transfer() };
            let (error, peer) = (error(transfer.envelope.context), transfer.peer);
            match transfer.stage {
                Stage::Posted => {
                    self.state.posted.remove(transfer.envelope, request);
                    self.state.interrupt(request, error);
                }
                Stage::Queued => {
                    self.state.endpoint(peer).queued.retain(|&each| each != request);
                    transfer.mark_interrupted(error);
                    self.complete_send(request);
                }
                Stage::AwaitingMatch => {
                    transfer.mark_interrupted(error);
                    transfer.stage = Stage::Cancelling;
                    let cancel =
                        RendezvousHeader { bytes: LEAVE_GAP, ..RendezvousHeader::about(request.index()) };
                    self.state.queue_control(peer, Kind::Cancel, cancel);
                }
                _ => {}
            }
        }
        self.drop_revoked_messages();
        self.send_all_queued();
    }

    /// Drops what has arrived in revoked contexts, including what came after an earlier revocation.
    fn drop_revoked_messages(&mut self) {
        let revoked = std::mem::take(&mut self.state.revoked);
        // The sender withdraws a message that it waits for an answer to, unless a probe has matched it.
        self.state.drop_unexpected(|envelope, message| {
            revoked.contains_key(&envelope.context)
                && !matches!(
                    message.payload,
                    Payload::Rendezvous { .. } | Payload::Rdma { .. } | Payload::EagerSync(..)
                )
        });
        for number in 0..self.state.probed.len() {
            let Some((envelope, message)) = &mut self.state.probed[number] else { continue };
            if revoked.contains_key(&envelope.context) {
                let payload = std::mem::replace(&mut message.payload, Payload::Dropped);
                let dropped = (*envelope, UnexpectedMessage { payload, ..*message });
                self.state.drop_message(dropped);
            }
        }
        self.state.revoked = revoked;
    }

    /// The error of a context that has been revoked.
    pub fn revocation(&self, context: Context) -> Option<&Error> {
        self.state.revoked.get(&context)
    }

    /// Whether a request is a receive that waits for a message.
    ///
    /// # Safety
    /// The request must be this lane's.
    pub unsafe fn is_unmatched(&mut self, request: RequestId) -> bool {
        // SAFETY: the caller passes a request of this lane, and it is active, so `&mut self` owns its transfer.
        request.is(RequestState::Active) && unsafe { request.transfer() }.stage == Stage::Posted
    }
}
