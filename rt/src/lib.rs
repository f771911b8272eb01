//! The rules of MPI: requests, communicators, collectives, windows and files, above the protocol of `rmpi_proto`.
//!
//! This crate is internal to rmpi and may change in any release. Programs use the `rmpi` crate or
//! the C and Fortran interfaces, which convert their arguments and call in here.
//!
//! Its modules are layers. Each uses only those on the lines below its own, which `tests/layers` checks. A layer that
//! must call a higher one declares a hook, and `init/hooks.rs` fills it.
//!
//! | layer | job |
//! | --- | --- |
//! | [`init`] | The world model and sessions: start-up, finalisation and exit |
//! | [`tools`] | `--check`, stall reports, the profile, the trace, `MPI_T` |
//! | [`rma`], [`io`], [`dpm`], [`ft`] | Windows; files; spawn and ports; revoke, agree and shrink |
//! | [`comm`] | Communicators, their constructors, topologies |
//! | [`coll`] | Schedules and the shared-memory path, over a group and a context |
//! | [`pt2pt`] | Sends, receives and probes, their other forms, and active messages |
//! | [`object`] | Groups, datatypes, operators, attributes, error handlers, sessions, attached buffers |
//! | [`runtime`] | The process, its lanes, progress, requests, tasks |
//! | [`base`] | Errors, ids, status, info, handle tables, locks, settings |

pub mod base;
pub mod coll;
pub mod comm;
pub mod dpm;
pub mod ft;
pub mod init;
pub mod io;
pub mod object;
pub mod pt2pt;
pub mod rma;
pub mod runtime;
pub mod tools;

pub use base::error::{Class, Error, Result};
pub use base::ids::{Context, Rank, Tag};
