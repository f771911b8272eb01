//! Communicators.

use std::sync::{Mutex, PoisonError};

use crate::Rank;
use crate::attr::Attributes;
use crate::errhandler::Slot;
use crate::group::Group;
use crate::info::Info;

/// A communicator. It is held in an `Arc`.
#[derive(Debug)]
pub struct Comm {
    rank: Rank,
    group: Group,
    name: Mutex<String>,
    /// What the user has cached on it.
    pub attributes: Attributes,
    /// What happens when a call on it fails.
    pub errhandler: Slot,
    /// Its hints.
    pub info: Info,
}

impl Comm {
    /// This process's rank in the local group.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The size of the local group.
    pub fn size(&self) -> usize {
        self.group.size()
    }

    /// The name that the user gave it.
    pub fn name(&self) -> String {
        self.name.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
