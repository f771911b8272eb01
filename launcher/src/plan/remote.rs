//! How the agents of other hosts are started.

use std::ffi::OsString;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use rmpi_control::network::HostNetwork;
use serde::{Deserialize, Serialize};

/// The default ssh command: no terminal, no X11, and an error in place of a prompt.
pub const SSH: [&str; 5] = ["ssh", "-T", "-x", "-o", "BatchMode=yes"];

/// How other hosts are reached.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remote {
    pub starter: Starter,
    /// The path of rmpirun on every host.
    pub agent: OsString,
    /// The most agents that one host starts.
    pub fanout: u32,
    /// How long a host may stay silent.
    pub host_timeout: Duration,
    /// The interfaces to use, as `--iface` names them.
    pub interface: Option<String>,
}

impl Remote {
    /// This host's network. `parent` is the address at which it has reached the host that started it.
    pub fn own_network(&self, parent: Option<IpAddr>) -> io::Result<HostNetwork> {
        HostNetwork::own(parent)
    }
}

/// The command that starts an agent on another host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Starter {
    /// These words, then the host, then a command for the remote shell.
    Ssh(Vec<OsString>),
    Srun,
}
