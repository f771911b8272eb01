//! Collective operations.
//!
//! A binding describes a collective as a [`Call`], and its communicator's [`CollContext`] runs it in blocking,
//! non-blocking or persistent form. `plan` turns the call into a schedule, and `run` executes that over a
//! channel. A busy communicator on one host does its commonest blocking calls in shared memory instead, in `shm`.

mod call;
mod context;
mod maximum;
mod plan;
mod run;
mod shm;

pub use call::{Call, Data, Operands};
pub use context::CollContext;
pub(crate) use context::{Agreement, Form, OBSERVER};
pub use plan::Kind;
pub(crate) use plan::{Neighbors, Place, Sides};
