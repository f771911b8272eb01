//! How an operation ended.

use crate::{Error, Rank, Result, Tag};

/// What `MPI_Status` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// The sender's rank in the communicator.
    pub source: Rank,
    /// The message's tag.
    pub tag: Tag,
    /// The packed bytes that were received.
    pub bytes: usize,
    /// Whether the operation was cancelled.
    pub cancelled: bool,
    /// The label that the sender gave its [`Buffer`](crate::base::buffer::Buffer).
    pub signature: u32,
}

impl Status {
    /// The standard's empty status.
    pub const EMPTY: Status =
        Status { source: Rank::ANY, tag: Tag::ANY, bytes: 0, cancelled: false, signature: 0 };
    /// The status of a receive from `MPI_PROC_NULL`.
    pub const NO_PROCESS: Status = Status { source: Rank::NULL, ..Status::EMPTY };
}

/// A status with the error, if there was one. A truncated receive has both.
#[derive(Clone, Debug)]
#[must_use]
pub struct Outcome {
    /// As far as it is known.
    pub status: Status,
    /// Why the operation failed.
    pub error: Option<Error>,
}

impl Outcome {
    /// The status, unless there was an error.
    #[inline(always)]
    pub fn into_result(self) -> Result<Status> {
        self.error.map_or(Ok(self.status), Err)
    }
}

impl From<Status> for Outcome {
    #[inline(always)]
    fn from(status: Status) -> Self {
        Outcome { status, error: None }
    }
}

impl From<Result<Status>> for Outcome {
    #[inline]
    fn from(result: Result<Status>) -> Self {
        result.map_or_else(|error| Outcome { status: Status::EMPTY, error: Some(error) }, Outcome::from)
    }
}
