//! The totals of `--profile` and the timeline of `--trace`.

pub(super) mod record;
pub(super) mod span;

pub(crate) use record::{finish, start};
pub use span::Span;
