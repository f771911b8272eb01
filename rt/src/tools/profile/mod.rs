//! The totals of `--profile` and the timeline of `--trace`.
//!
//! A [`Span`] times a call, and `lateness` finds the part of it that is due to a late partner. `record` keeps the
//! results, with `polling` to merge the calls of polling loops. `delivery` takes them to rmpirun or to rank 0.

mod delivery;
mod lateness;
mod polling;
pub(super) mod record;
pub(super) mod span;

pub(crate) use lateness::Lateness;
pub(crate) use record::{finish, start};
pub use span::{Span, begin, end};
