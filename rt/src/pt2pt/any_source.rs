//! Receives from `MPI_ANY_SOURCE` in a job that goes on without a process that fails.
//!
//! The failed process may be the one that was to send, so such a receive must not wait until the program has
//! acknowledged the failure.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rmpi_transport::Peer;

use super::channel::Channel;
use crate::base::lock::Lock;
use crate::base::status::{Outcome, Status};
use crate::runtime::engine::RequestId;
use crate::runtime::request::{Operation, Phase, Request};
use crate::runtime::{failures, job};
use crate::{Class, Error, Result, error};

/// The failures in one communicator that the program has acknowledged. They are always the earliest.
pub(crate) struct Acknowledgements {
    /// Those of both groups, if there are two.
    members: Arc<[Peer]>,
    count: AtomicUsize,
}

impl Acknowledgements {
    pub fn new(members: Arc<[Peer]>) -> Acknowledgements {
        Acknowledgements { members, count: AtomicUsize::new(0) }
    }

    fn failed(&self) -> impl ExactSizeIterator<Item = Peer> {
        failures::among(&self.members).into_iter().map(|(peer, _)| peer)
    }

    /// Acknowledges the first `most` failures, or as many as there are. Returns how many are acknowledged.
    pub fn acknowledge(&self, most: usize) -> usize {
        let count = self.failed().len().min(most);
        self.count.fetch_max(count, Relaxed).max(count)
    }

    pub fn acknowledged(&self) -> impl Iterator<Item = Peer> {
        self.failed().take(self.count.load(Relaxed))
    }

    /// The first of `senders` whose failure has not been acknowledged.
    pub fn missing_among(&self, senders: &[Peer]) -> Option<Peer> {
        self.failed().skip(self.count.load(Relaxed)).find(|peer| senders.contains(peer))
    }
}

/// The error of a receive or a probe from any source, while the failure of `peer` has not been acknowledged.
pub(super) fn unacknowledged(class: Class, peer: Peer) -> Error {
    let advice = "Call MPIX_Comm_ack_failed to go on receiving from MPI_ANY_SOURCE";
    Error::new(class, format_args!("{} is lost, and may have been the sender. {advice}", job::describe(peer)))
}

/// What becomes of a receive that has no message when a possible sender fails.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnFailure {
    /// It ends with `MPIX_ERR_PROC_FAILED`.
    Fail,
    /// Each wait gives `MPIX_ERR_PROC_FAILED_PENDING`, and the receive stays posted.
    StayPending,
}

struct AnySource {
    channel: Channel,
    on_failure: OnFailure,
    /// The receive, until its outcome has been taken, and the last failure that has interrupted it.
    state: Lock<(Option<Request>, Option<Peer>)>,
}

/// Makes a receive of `channel` heed the failures there.
pub(super) fn wrap(channel: &Channel, receive: Request, on_failure: OnFailure) -> Result<Request> {
    let state = Lock::new((Some(receive), None));
    Request::custom(Arc::new(AnySource { channel: channel.clone(), on_failure, state }))
}

impl AnySource {
    /// Replaces the `outcome` of a receive that has been interrupted by the failure of `cause`. `None` is the outcome of
    /// one that is still active.
    fn explain(&self, outcome: Option<Outcome>, cause: Option<Peer>) -> Outcome {
        let class = match outcome {
            None => Class::ProcFailedPending,
            Some(it) if it.status.cancelled && cause.is_some() && self.on_failure == OnFailure::Fail => {
                Class::ProcFailed
            }
            Some(outcome) => return outcome,
        };
        let error = cause.map(|peer| unacknowledged(class, peer).on(self.channel.context()));
        Outcome { status: Status::EMPTY, error }
    }
}

impl Operation for AnySource {
    fn phase(&self) -> Phase {
        let (Some(receive), cause) = &mut *self.state.lock() else { return Phase::Done };
        let Some(peer) = self.channel.unacknowledged_failure().filter(|_| receive.is_unmatched()) else {
            return receive.phase();
        };
        *cause = Some(peer);
        if self.on_failure == OnFailure::StayPending {
            return Phase::Done;
        }
        receive.cancel().expect("a receive can be cancelled");
        receive.phase()
    }

    fn peek(&self) -> Outcome {
        let (receive, cause) = &*self.state.lock();
        self.explain(receive.as_ref().filter(|it| it.is_done()).map(Request::peek), *cause)
    }

    fn finish(&self) -> Outcome {
        let (receive, cause) = &mut *self.state.lock();
        self.explain(receive.take_if(|it| it.is_done()).map(|it| it.settle().0), *cause)
    }

    /// It outlives a [`finish`](Self::finish) that has left it pending.
    fn is_persistent(&self) -> bool {
        matches!(*self.state.lock(), (Some(_), Some(_)))
    }

    fn start(&self) -> Result<()> {
        Err(error!(Request, "the request is not persistent"))
    }

    fn cancel(&self) -> Result<()> {
        self.state.lock().0.as_ref().map_or(Ok(()), Request::cancel)
    }

    fn abandon(&self) -> Result<bool> {
        let receive = self.state.lock().0.take();
        receive.map_or(Ok(()), Request::free).map(|()| true)
    }

    fn inner_request(&self) -> Option<RequestId> {
        self.state.lock().0.as_ref().map(Request::innermost)
    }
}
