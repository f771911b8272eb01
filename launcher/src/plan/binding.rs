//! Which CPUs the ranks are to get.

use serde::{Deserialize, Serialize};

/// A kind of group of CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Level {
    Thread,
    Core,
    Cache,
    Numa,
    Socket,
}

/// What each rank is bound to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Target {
    /// An equal share of the allowed CPUs if the ranks fit them, and otherwise nothing.
    #[default]
    Share,
    Nothing,
    One(Level),
}

/// How a host divides its CPUs among its ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub target: Target,
    /// Ranks are dealt out to groups of this level, so many at a time.
    pub spread: Option<(Level, u32)>,
    /// Cores for each rank.
    pub width: Option<u32>,
}
