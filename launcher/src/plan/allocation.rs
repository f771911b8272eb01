//! The hosts that a job passes on to those that it spawns.

use rmpi_control::codec;
use rmpi_control::spawn_protocol::SpawnContext;
use serde::{Deserialize, Serialize};

use super::Remote;

/// A listed host.
#[derive(Clone, Serialize, Deserialize)]
pub struct HostSlots {
    pub name: String,
    pub slots: u32,
    /// The ranks that a job and its ancestors have there.
    pub used: u32,
}

/// The hosts of the job that a user launched.
#[derive(Serialize, Deserialize)]
pub struct Allocation {
    pub hosts: Vec<HostSlots>,
    /// How they are reached. If no rmpirun launched the job, the first that it spawns decides.
    pub remote: Option<Remote>,
}

impl Allocation {
    /// The spawn context of a job that has these hosts.
    pub fn spawn_context(&self) -> SpawnContext {
        SpawnContext {
            parents: None,
            launcher: self.remote.as_ref().map(|remote| remote.agent.clone()),
            has_other_hosts: self.hosts.len() > 1,
            allocation: codec::encode(self),
        }
    }
}
