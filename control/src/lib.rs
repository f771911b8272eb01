//! How processes find and trust each other.
//!
//! This crate is internal to rmpi and may change in any release. Ranks and rmpirun both use it.
//!
//! A rank learns of its job through [`bootstrap`]. Every connection starts with the [`handshake`], which proves a
//! [`Key`], and is accepted by a [`Listener`]. Control connections then carry messages in the encoding of [`codec`]:
//! those of [`rank_protocol`], [`agent_protocol`] and [`spawn_protocol`]. Jobs find each other through [`dpm`].
//! `docs/control-protocol.md` describes all of these.
//!
//! What ranks say of themselves is in [`diagnostics`]. rmpirun, or else rank 0, makes the [`profile`] and the [`trace`] of it.

#![cfg_attr(test, allow(clippy::undocumented_unsafe_blocks))]

pub mod affinity;
pub mod agent_protocol;
pub mod bootstrap;
pub mod clock;
pub mod codec;
pub mod descriptors;
pub mod diagnostics;
pub mod dpm;
pub mod handshake;
pub mod keepalive;
pub mod key;
pub mod listener;
pub mod log;
mod name;
pub mod network;
pub mod noise;
pub mod profile;
pub mod rank_protocol;
pub mod records;
pub mod signals;
pub mod socket;
pub mod spawn_protocol;
pub mod stacks;
pub mod suppressions;
pub mod trace;
pub mod variables;

pub use key::Key;
pub use listener::Listener;
pub use name::{JobId, ProcessName};

/// The version that all the processes of a job must share: the package's, and a number that counts the changes of
/// the protocols between them.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+7");

/// What ranks of the first release give as their version. rmpirun still runs jobs of those.
pub const FIRST_RELEASE: &str = "0.1.0";
