//! What a new agent reads on its standard input, so that its key is on no command line.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use rmpi_control::{Key, VERSION, codec};
use serde::{Deserialize, Serialize};

/// How an agent connects to the node that started it.
#[derive(Debug, Serialize, Deserialize)]
pub struct AgentContact {
    /// It admits this agent until it has the plan, which holds the job's key. So whoever merely reads it on its way,
    /// which under srun is not encrypted, learns nothing.
    pub key: Key,
    /// The agent's number in the plan.
    pub host: u32,
    pub addresses: Vec<IpAddr>,
    pub port: u16,
    pub host_timeout: Duration,
    pub retransmit: bool,
}

impl AgentContact {
    /// One line of text. Every version keeps its first two words, so that a mismatch can be named.
    pub fn to_line(&self) -> String {
        format!("rmpi {VERSION} {}\n", hex::encode(codec::encode(self)))
    }

    pub fn from_line(line: &str) -> io::Result<AgentContact> {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["rmpi", VERSION, body] => codec::decode(&hex::decode(body).map_err(io::Error::other)?),
            ["rmpi", version, ..] => Err(io::Error::other(format!(
                "this host has rmpi {VERSION}, but the launcher is rmpi {version}"
            ))),
            _ => Err(io::Error::other(
                "the agent got no contact information: the remote command must pass on standard input",
            )),
        }
    }
}
