//! Requests with a life cycle of their own.

use std::any::Any;

use rmpi_proto::RequestId;

use crate::Result;
use crate::base::status::Outcome;

/// Where a request with a life cycle of its own stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// A persistent request that has not been started.
    Inactive,
    /// Under way.
    Active,
    /// A wait would return at once.
    Done,
}

/// A request with a life cycle of its own: a persistent, generalised or partitioned one.
pub trait Operation: Any + Send + Sync {
    /// Where it stands. Whoever makes this `Done` from outside a poll calls `progress::wake_threads`.
    fn phase(&self) -> Phase;

    /// The outcome of a request that is done, which stays so.
    fn peek(&self) -> Outcome;

    /// The outcome of a request that is done. A persistent one becomes inactive, and another ends.
    fn finish(&self) -> Outcome;

    /// Whether the request outlives [`finish`](Self::finish).
    fn is_persistent(&self) -> bool;

    /// `MPI_Start`, on a persistent request that is inactive.
    fn start(&self) -> Result<()>;

    /// `MPI_Cancel`.
    fn cancel(&self) -> Result<()>;

    /// `MPI_Request_free`. Returns `false` if the handle must stay valid for now.
    fn abandon(&self) -> Result<bool>;

    /// The request whose completion is this one's, for reports.
    fn inner_request(&self) -> Option<RequestId> {
        None
    }
}
