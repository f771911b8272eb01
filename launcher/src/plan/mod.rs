//! What is to run, and where.

pub mod binding;
mod remote;

use std::ffi::OsString;
use std::{fmt, time::Duration};

use rmpi_control::spawn_protocol::SpawnContext;
use rmpi_control::{JobId, Key};
use serde::{Deserialize, Serialize};

use self::binding::Binding;
pub use self::remote::{LauncherHost, Remote, Scheduler, SlurmNode, Starter, Tool};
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
    pub tag_output: bool,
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
    /// Whether rank 0 gets the launcher's standard input.
    pub input: bool,
    /// Whether the job goes on without a rank that dies.
    pub fault_tolerant: bool,
    /// Whether a connection between hosts that breaks is made again.
    pub retransmit: bool,
    /// Whether the job has a setting that ranks of the first release would silently ignore.
    pub needs_current_ranks: bool,
    pub remote: Remote,
    pub spawn_context: SpawnContext,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    /// Its name, then its arguments.
    pub argv: Vec<OsString>,
    pub directory: OsString,
    /// Set on every host, over the plan's environment. Later ones win.
    pub variables: Variables,
    /// Its `MPI_APPNUM`, if that is not its place among the programs.
    pub appnum: Option<u32>,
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

/// The placement, one rank a line.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoter = shlex::Quoter::new().allow_nul(true);
        let line = |program: &Program| {
            let words: Vec<_> = program.argv.iter().map(|word| word.to_string_lossy()).collect();
            quoter.join(words.iter().map(|word| &**word)).unwrap_or_default()
        };
        let lines: Vec<_> = self.programs.iter().map(line).collect();
        (0..).zip(&self.locations).try_for_each(|(rank, location)| {
            writeln!(f, "{}: {}", self.name_rank(rank), lines[location.program as usize])
        })
    }
}
