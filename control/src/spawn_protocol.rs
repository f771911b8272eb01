//! What passes between a process that spawns a job and the rmpirun that it starts for it.
//!
//! That rmpirun has a socket for its standard input. It reads two frames there, the [`VERSION`](crate::VERSION)
//! and a [`SpawnRequest`], and writes a [`SpawnResult`] when the job is over.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::JobId;

/// The only argument of such an rmpirun.
pub const SPAWN_FLAG: &str = "--internal-spawn";

/// Where a job comes from, and what the jobs that it spawns inherit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SpawnContext {
    /// For a spawned job, the ancestor that a user launched, and the port at which its parents wait.
    pub parents: Option<(JobId, String)>,
    /// The path of rmpirun, if that started the job.
    pub launcher: Option<OsString>,
    /// Whether a spawned job may land on another host.
    pub has_other_hosts: bool,
    /// The hosts and how they are reached, in the launcher's own encoding. It may be empty.
    pub allocation: Vec<u8>,
}

/// One program of a spawned job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// Its name, then its arguments.
    pub argv: Vec<OsString>,
    /// How many copies run.
    pub ranks: u32,
    /// Its hosts, as `--host` takes them.
    pub hosts: Option<String>,
    /// Its working directory.
    pub directory: Option<OsString>,
    /// Folders in which it is looked for first, as in `PATH`.
    pub path: Option<OsString>,
    /// Words of the form `NAME=VALUE`.
    pub variables: Vec<OsString>,
    /// Its `MPI_APPNUM`, if that is not its place among the programs.
    pub appnum: Option<u32>,
}

/// A job to spawn.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SpawnRequest {
    /// Its programs.
    pub programs: Vec<Program>,
    /// Its context, with its parents' allocation.
    pub spawn_context: SpawnContext,
    /// The process that spawns it. The job ends with the thread that started its launcher.
    pub pid: u32,
    /// That process's agent, which is bound to no core.
    pub agent_pid: Option<u32>,
    /// That process's host, as its launcher names it.
    pub host: String,
    /// How many processes it has spawned that still run.
    pub running: u32,
}

/// How a spawned job ended: well, or with an exit status and the first cause.
pub type SpawnResult = Result<(), (u8, String)>;
