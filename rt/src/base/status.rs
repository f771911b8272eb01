//! How an operation ended.

pub use rmpi_proto::Status;

use crate::{Error, Result};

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
