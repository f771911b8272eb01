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
