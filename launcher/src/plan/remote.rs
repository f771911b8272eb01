//! How the agents of other hosts are started.

use std::ffi::OsString;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use rmpi_control::bootstrap::host_name;
use rmpi_control::network::{HostNetwork, Interface};
use rmpi_control::variables::DEFAULT_HOST_TIMEOUT;
use serde::{Deserialize, Serialize};

/// The default ssh command: no terminal, no X11, and an error in place of a prompt.
const SSH: [&str; 5] = ["ssh", "-T", "-x", "-o", "BatchMode=yes"];

/// How other hosts are reached.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remote {
    /// Whose allocation the job uses, unless the user lists hosts.
    pub scheduler: Option<Scheduler>,
    /// The nodes of Slurm's allocation, if the job runs in one.
    pub slurm_nodes: Vec<SlurmNode>,
    pub launcher: LauncherHost,
    pub starter: Starter,
    /// What is tried for a host on which `starter` has failed.
    pub fallback: Option<Starter>,
    /// The path of the launcher's rmpirun, and so of every host's unless there are `agent_choices`.
    pub agent: OsString,
    /// Paths or names of rmpirun. Each host runs the first that it has.
    pub agent_choices: Vec<OsString>,
    /// A command that runs the agent, as in a container.
    pub agent_wrapper: Vec<OsString>,
    /// The most agents that one host starts.
    pub fanout: u32,
    /// How long a host may stay silent.
    pub host_timeout: Duration,
    /// The interfaces to use, as `--iface` names them.
    pub interface: Option<String>,
    /// The interfaces that another MPI's settings include. Unlike `interface`, they need not exist.
    pub included: Option<String>,
    /// Those that its settings exclude.
    pub excluded: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scheduler {
    Slurm,
    Pbs,
    Lsf,
    GridEngine,
    LoadLeveler,
    Cobalt,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SlurmNode {
    pub name: String,
    /// Its component, if the job is heterogeneous.
    pub het_group: Option<u32>,
}

/// The host on which the user started the job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LauncherHost {
    /// The name that it has for itself.
    pub name: String,
    /// Other names that mean this host.
    pub aliases: Vec<String>,
    /// Addresses that lead to it, even if none of its interfaces has them.
    pub addresses: Vec<IpAddr>,
    /// Whether even this host's ranks are started by `srun`, to get their share of the allocation.
    pub needs_srun: bool,
}

impl LauncherHost {
    /// Whether this process runs there. The launcher of a spawned job may not.
    pub fn is_here(&self) -> bool {
        self.name == host_name()
    }
}

/// The command that starts an agent on another host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Starter {
    pub tool: Tool,
    /// The tool's program, and the user's options for it.
    pub command: Vec<OsString>,
}

impl Starter {
    pub fn ssh() -> Starter {
        Starter { tool: Tool::Ssh, command: SSH.map(Into::into).into() }
    }
}

/// The programs that run a command on another host.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tool {
    /// Also any program that, like it, takes a host and then a command for the shell there.
    Ssh,
    /// Slurm's.
    Srun,
    /// LSF's.
    Blaunch,
    /// Grid Engine's.
    Qrsh,
    /// OpenPBS's and PBS Professional's.
    PbsTmrsh,
    /// Torque's.
    Pbsdsh,
    /// No program: the agent runs on this host, whatever its own host is called.
    Fork,
}

impl Remote {
    /// For a job that has no other host.
    pub fn unused() -> Remote {
        Remote {
            scheduler: None,
            slurm_nodes: vec![],
            launcher: LauncherHost {
                name: host_name(),
                aliases: vec![],
                addresses: vec![],
                needs_srun: false,
            },
            starter: Starter::ssh(),
            fallback: None,
            agent: OsString::new(),
            agent_choices: vec![],
            agent_wrapper: vec![],
            fanout: 1,
            host_timeout: DEFAULT_HOST_TIMEOUT,
            interface: None,
            included: None,
            excluded: None,
        }
    }

    /// This host's network. `parent` is the address at which it has reached the host that started it.
    pub fn own_network(&self, parent: Option<IpAddr>) -> io::Result<HostNetwork> {
        let mut network = HostNetwork::own(parent)?;
        let is_preferred = |own: &&Interface| {
            self.included.as_ref().is_none_or(|included| own.matches(included))
                && !self.excluded.as_ref().is_some_and(|excluded| own.matches(excluded))
        };
        network.preferred = network.interfaces.iter().filter(is_preferred).map(|own| own.address).collect();
        Ok(network)
    }

    pub fn slurm_node(&self, host: &str) -> Option<&SlurmNode> {
        self.slurm_nodes.iter().find(|node| node.name.eq_ignore_ascii_case(host))
    }

    /// The ways to start an agent on `host`, in the order in which they are tried.
    pub fn starters(&self, host: &str) -> impl Iterator<Item = &Starter> {
        // To fork is a fallback only in an allocation of this one node, and so only for that node.
        let fits = |fallback: &&Starter| fallback.tool != Tool::Fork || self.slurm_node(host).is_some();
        [&self.starter].into_iter().chain(self.fallback.as_ref().filter(fits))
    }
}
