//! What a completed operation tells of its message.

use crate::ids::{Rank, Tag};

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
    /// The type signature that the sender gave its [`Buffer`](crate::buffer::Buffer).
    pub signature: u32,
}

impl Status {
    /// The standard's empty status.
    pub const EMPTY: Status =
        Status { source: Rank::ANY, tag: Tag::ANY, bytes: 0, cancelled: false, signature: 0 };
    /// The status of a receive from `MPI_PROC_NULL`.
    pub const NO_PROCESS: Status = Status { source: Rank::NULL, ..Status::EMPTY };
}
