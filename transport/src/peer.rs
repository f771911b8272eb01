//! How processes are named.

use serde::{Deserialize, Serialize};

/// A job's random identifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub u64);

/// A process's name, which means the same in every process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessName {
    /// The job that started it.
    pub job: JobId,
    /// Its index in that job.
    pub index: u32,
}

/// This process's short name for another. The processes of its own job come first, by index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub u32);

impl Peer {
    /// Its place in tables of peers.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}
