//! rmpirun, the launcher of rmpi jobs.
//!
//! This crate is internal to rmpi and may change in any release; the command's flags are stable.
//!
//! `cli` turns the command line into a `plan`. Each host runs one event loop, a `host::Node`, which
//! starts that host's ranks and the agents of a few further hosts, so the nodes form a tree. Nodes decide
//! nothing: events travel up the tree to `root`, which evaluates them, writes the output and sends commands
//! down (see [`rmpi_control::agent_protocol`]).
//! On the launcher's own host the node runs inside the launcher; elsewhere it runs in `agent`, at the end of a `link`.
//! `redirect` has programs that were built for another MPI load rmpi, and `stacks` reads the ranks' stacks.
//!
//! The default feature `cli` is the command. Without it only [`capture()`] is left, which is all that `#[rmpi::test]` needs.

// The rest is shared, and has parts that only the command uses.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

#[cfg(feature = "cli")]
mod agent;
mod capture;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod command;
mod diagnostics;
mod host;
mod link;
mod logging;
#[cfg(feature = "cli")]
mod manuals;
mod plan;
mod redirect;
mod root;
#[cfg(feature = "cli")]
mod spawned;
mod stacks;
mod sys;

pub use capture::{Captured, capture};
#[cfg(feature = "cli")]
pub use command::main;
pub use rmpi_control::agent_protocol::Failure;

/// The exit status for a bad command line or variable.
const USAGE: u8 = 2;
