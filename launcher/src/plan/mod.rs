//! What is to run, and where.

mod allocation;
pub mod binding;
pub mod environment;
mod local;
pub mod output;
mod program;
mod remote;
mod resilience;

use std::ffi::OsString;
use std::time::Duration;

use rmpi_control::spawn_protocol::SpawnContext;
use rmpi_control::{JobId, Key};
use serde::{Deserialize, Serialize};

pub use self::allocation::{Allocation, HostSlots};
use self::binding::Binding;
pub use self::environment::Environment;
use self::output::Output;
pub use self::program::{Directory, MPI4PY_ABI, PreloadedFile, Program};
pub use self::remote::{LauncherHost, Remote, Scheduler, SlurmNode, Starter, Tool};
pub use self::resilience::Resilience;
use crate::diagnostics::DiagnosticOptions;

/// The most ranks in a job.
pub const MAX_RANKS: u32 = 1 << 20;

/// Environment variables as names and values.
pub type Variables = Vec<(OsString, OsString)>;

/// A job: its plan, and the settings that concern the launcher alone.
#[derive(Debug)]
pub struct Job {
    pub plan: Plan,
    pub timeout: Option<Duration>,
    /// How long the ranks may run on after SIGTERM.
    pub grace: Duration,
    pub output: Output,
    /// Whether the others run on after a rank, outside MPI, has exited with a code other than 0.
    pub allows_nonzero_exit: bool,
    /// Whether an abort goes unreported.
    pub silences_abort: bool,
    /// Where the launcher writes its process id: a file, `-` for standard output, or `+` for standard error.
    pub report_pid: Option<OsString>,
    /// Lines for standard error, before the job starts.
    pub notices: Vec<String>,
    pub dry_run: bool,
    /// What is printed before the job starts, or in its place.
    pub preview: String,
    pub diagnostics: DiagnosticOptions,
}

/// What every host is told about a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub id: JobId,
    pub key: Key,
    pub programs: Vec<Program>,
    /// The launcher's environment.
    pub environment: Variables,
    /// The names of the hosts that have ranks.
    pub hosts: Vec<String>,
    /// The launcher's own host, if it is one of `hosts`.
    pub local_host: Option<u32>,
    /// Where each rank runs, and what.
    pub locations: Vec<Location>,
    /// The number of slots.
    pub universe: u32,
    pub binding: Binding,
    /// The ranks that get the launcher's standard input, in order.
    pub readers: Vec<u32>,
    /// Whether a rank's standard error is its standard output.
    pub merges_streams: bool,
    pub terminals: Terminals,
    pub debugged: Debugged,
    /// How many of its host's GPUs each rank gets for itself.
    pub gpus_per_rank: Option<u8>,
    /// Whether the launcher is told how the ranks that it has stopped have ended.
    pub reports_stopped_ranks: bool,
    /// Whether the job goes on without a rank that dies.
    pub fault_tolerant: bool,
    /// Whether a connection between hosts that breaks is made again.
    pub retransmit: bool,
    /// Whether the job has a setting that ranks of the first release would silently ignore.
    pub needs_current_ranks: bool,
    pub remote: Remote,
    pub spawn_context: SpawnContext,
}

/// The ranks that run in an `xterm` each.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Terminals {
    /// In order.
    pub ranks: Vec<u32>,
    /// Whether a window stays open after its rank has ended.
    pub stay_open: bool,
}

/// The ranks that `--gdb` has chosen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Debugged {
    /// In order.
    pub ranks: Vec<u32>,
    /// Whether they wait for a debugger to attach, and do not start under gdb.
    pub attach: bool,
}

impl Debugged {
    pub fn has(&self, rank: u32) -> bool {
        self.ranks.binary_search(&rank).is_ok()
    }

    pub fn runs_under_gdb(&self, rank: u32) -> bool {
        !self.attach && self.has(rank)
    }
}

/// A rank's host and program, as indices into the plan.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub host: u32,
    pub program: u32,
}

impl Plan {
    pub fn size(&self) -> u32 {
        self.locations.len() as u32
    }

    pub fn is_spawned(&self) -> bool {
        self.spawn_context.parents.is_some()
    }

    /// Whether one rank reads the launcher's standard input itself, with nothing in between.
    pub fn has_direct_reader(&self) -> bool {
        matches!(self.readers[..], [rank] if self.local_host == Some(self.host_of(rank)))
    }

    pub fn host_of(&self, rank: u32) -> u32 {
        self.locations[rank as usize].host
    }

    pub fn ranks_on(&self, host: u32) -> impl Iterator<Item = u32> {
        (0..self.size()).filter(move |rank| self.host_of(*rank) == host)
    }

    /// "rank 3 on node2".
    pub fn name_rank(&self, rank: u32) -> String {
        format!("rank {rank} on {}", self.hosts[self.host_of(rank) as usize])
    }

    /// What follows a rank's name in a note, since a spawned job shares its parents' standard error.
    pub fn whose(&self) -> &'static str {
        if self.is_spawned() { " of a spawned job" } else { "" }
    }

    /// A host's place in the tree, counted breadth first from the launcher at 0.
    fn position(&self, host: u32) -> u32 {
        match self.local_host {
            Some(local_host) if local_host == host => 0,
            Some(local_host) if local_host < host => host,
            _ => host + 1,
        }
    }

    fn above(&self, position: u32) -> Option<u32> {
        // A host that is lost must take no other with it, so with fault tolerance the launcher starts every agent.
        let fanout = if self.fault_tolerant { MAX_RANKS } else { self.remote.fanout };
        Some(position.checked_sub(1)? / fanout)
    }

    /// The hosts whose agents `parent` starts. `None` is a launcher without ranks.
    pub fn children(&self, parent: Option<u32>) -> impl Iterator<Item = u32> {
        let parent = parent.map_or(0, |host| self.position(host));
        (0..self.hosts.len() as u32).filter(move |host| self.above(self.position(*host)) == Some(parent))
    }

    /// Whether `host` is `top` or lies below it in the tree.
    pub fn leads_to(&self, top: u32, host: u32) -> bool {
        let mut path = std::iter::successors(Some(self.position(host)), |position| self.above(*position));
        path.any(|position| position == self.position(top))
    }
}
