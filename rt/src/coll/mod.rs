//! Collective operations.
//!
//! A binding describes a collective as a [`Call`], and its communicator's [`CollContext`] runs it in blocking,
//! non-blocking or persistent form. `plan` turns the call into a schedule, and `run` executes that over a
//! channel. A busy communicator turns to shared memory for its blocking calls, in `shm`: a few ranks on one host for
//! whole calls, and any others for the stages of a schedule that stay on a host.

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
pub(crate) use shm::STAGES;
