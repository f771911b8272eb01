//! What failed processes and a revocation mean for one channel.

use std::time::Duration;

use rmpi_transport::Peer;

use super::Channel;
use crate::base::status::{Outcome, Status};
use crate::pt2pt::any_source::{self, Acknowledgements};
use crate::runtime::failures;
use crate::runtime::request::Request;
use crate::{Class, Error, Rank, Result};

/// How long a collective may go on after a member has failed. The member may have done its part, and then the others
/// still succeed. Longer would let more of them, and keep one waiting whose partner has seen the failure and left.
const COLLECTIVE_GRACE: Duration = Duration::from_millis(200);

impl Channel {
    /// The failures that the program has acknowledged, if there can be any.
    pub(crate) fn acknowledgements(&self) -> Option<&Acknowledgements> {
        self.acknowledgements.as_deref()
    }

    /// A failed process that keeps the program from receiving from any source.
    pub(crate) fn unacknowledged_failure(&self) -> Option<Peer> {
        let acknowledgements = self.acknowledgements()?;
        self.first_failure.among(&self.peers).and_then(|_| acknowledgements.missing_among(&self.peers))
    }

    /// The error of every operation in its context, if that has been revoked or [given up](Self::give_up_if_overdue).
    #[inline]
    pub(crate) fn revocation(&self) -> Option<Error> {
        if failures::is_disturbed() {
            self.lane.lock().revocation(self.context).map(Error::from)
        } else {
            None
        }
    }

    /// The request of a transfer with `MPI_PROC_NULL`. A revocation fails even that, so a rank at the edge of a grid
    /// learns of it from the same call as the others.
    #[inline(never)]
    pub(super) fn with_no_process(&self, status: Status) -> Result<Request> {
        Request::ready(Outcome { status, error: self.revocation() })
    }

    /// The same for a call with `MPI_PROC_NULL` that has no request, and otherwise gives `found`.
    pub(crate) fn unless_revoked<T>(&self, found: T) -> Result<T> {
        self.revocation().map_or(Ok(found), Err)
    }

    /// Why a collective operation of all its ranks must fail, if it must.
    #[inline]
    pub(crate) fn interruption(&self) -> Option<Error> {
        if failures::is_disturbed() { self.find_interruption() } else { None }
    }

    #[cold]
    fn find_interruption(&self) -> Option<Error> {
        self.revocation().or_else(|| Some(failures::error(self.first_failure.among(&self.peers)?.0)))
    }

    /// Fails every operation of a context for collectives, once one of its ranks has been dead for a while.
    #[cold]
    pub(crate) fn give_up_if_overdue(&self) {
        let overdue = self.first_failure.among(&self.peers).filter(|it| it.1.elapsed() > COLLECTIVE_GRACE);
        if let Some((peer, _)) = overdue {
            let mut lane = self.lane.lock();
            if lane.revocation(self.context).is_none() {
                lane.revoke(&[self.context], Some(peer));
            }
        }
    }

    /// Why no message can pass to or from `rank` any more, if none can.
    #[cold]
    pub(crate) fn obstacle(&self, rank: Rank) -> Option<Error> {
        self.revocation().or_else(|| match self.peers.get(rank.0 as usize) {
            Some(&peer) => failures::has_failed(peer).then(|| failures::error(peer)),
            None => Some(any_source::unacknowledged(Class::ProcFailed, self.unacknowledged_failure()?)),
        })
    }
}
