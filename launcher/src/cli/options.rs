//! The definition of the command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, value_parser};
use rmpi_control::rank_protocol::ERRHANDLERS;

use super::allocation::RemoteOptions;
use super::placement::{JobPlacementOptions, PlacementOptions};
use crate::plan::MAX_RANKS;

/// The longest time limit, in seconds: over thirty years.
const MAX_SECONDS: f64 = 1e9;

const USAGE: &str = "rmpirun [OPTIONS] PROGRAM [ARGS]... [: [OPTIONS] PROGRAM [ARGS]...]...";
const AFTER_HELP: &str = "\
Long options take one dash or two. `:` separates programs; after `-- PROGRAM` it is an ordinary argument.
Accepted for other launchers' scripts, and ignored: --allow-run-as-root, --mca KEY VALUE.";

/// Starts an MPI job on this host or on many.
#[derive(Parser)]
#[command(name = "rmpirun", version, override_usage = USAGE, after_help = AFTER_HELP, args_override_self = true)]
pub struct Options {
    #[command(flatten)]
    pub program: ProgramOptions,

    #[command(flatten)]
    pub placement: JobPlacementOptions,
    /// Print the placement and start nothing
    #[arg(long, alias = "do-not-launch")]
    pub dry_run: bool,

    /// Set a variable for all programs
    #[arg(long, value_name = "NAME VALUE", help_heading = "Job")]
    pub genv: Vec<OsString>,
    /// Use TCP, or libfabric (ofi), between all ranks [env: RMPI_TRANSPORT]
    #[arg(long, value_name = "KIND", value_parser = ["auto", "tcp", "ofi"], ignore_case = true, help_heading = "Job")]
    pub transport: Option<String>,
    /// Print which transports the job uses [env: RMPI_VERBOSE]
    #[arg(short = 'v', long, help_heading = "Job")]
    pub verbose: bool,
    /// Verify every message with a CRC-32
    #[arg(long, help_heading = "Job")]
    pub checksum: bool,
    /// Go on when a rank dies (ulfm or mpi), or not (no) [env: RMPI_WITH_FT]
    #[arg(long, value_name = "KIND", help_heading = "Job")]
    pub with_ft: Option<String>,
    /// Have mpi4py's wheel choose MPICH's ABI. Other programs need no flag
    #[arg(long, help_heading = "Job")]
    pub mpich_abi: bool,
    /// Do not load rmpi in place of Open MPI or MPICH [env: RMPI_REDIRECT=0]
    #[arg(long, help_heading = "Job")]
    pub no_redirect: bool,
    /// Start no job, but become PROGRAM with rmpi as its MPI, as for srun
    #[arg(long, help_heading = "Job")]
    pub exec: bool,
    /// Start each line of output with its rank
    #[arg(short = 'l', long, alias = "prepend-rank", help_heading = "Job")]
    pub tag_output: bool,
    /// End the job after this long [env: MPIEXEC_TIMEOUT]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Job")]
    pub timeout: Option<Duration>,
    /// After SIGTERM, give the ranks this long to end [default: 10] [env: RMPI_GRACE_PERIOD]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Job")]
    pub grace_period: Option<Duration>,

    /// Find misuse of MPI, at a cost in speed
    #[arg(long, help_heading = "Debugging")]
    pub check: bool,
    /// Print where the time went, at the end
    #[arg(long, help_heading = "Debugging")]
    pub profile: bool,
    /// Write a timeline that Perfetto opens
    #[arg(long, value_name = "FILE", help_heading = "Debugging")]
    pub trace: Option<PathBuf>,
    /// Print what each rank of the running rmpirun PID is doing
    #[arg(long, value_name = "PID", exclusive = true, value_parser = value_parser!(i32).range(1..), help_heading = "Debugging")]
    pub status: Option<i32>,
    /// Let a deadlocked job hang, as for a debugger
    #[arg(long, help_heading = "Debugging")]
    pub no_deadlock_check: bool,

    #[command(flatten)]
    pub remote: RemoteOptions,
    /// Mend TCP connections that are reset, and resend damaged frames [env: RMPI_RETRANSMIT]
    #[arg(long, help_heading = "Network")]
    pub retransmit: bool,
    /// Encrypt the messages between hosts [env: RMPI_ENCRYPT]
    #[arg(long, help_heading = "Network")]
    pub encrypt: bool,

    #[arg(long, hide = true, aliases = ["envall", "genvall"])]
    allow_run_as_root: bool,
    #[arg(long, hide = true, aliases = ["gmca", "prtemca", "pmixmca"])]
    pub mca: Vec<OsString>,
}

/// The options that each program of a job has for itself.
#[derive(Args, Default)]
#[command(about = None, long_about = None)]
pub struct ProgramOptions {
    #[command(flatten)]
    pub placement: PlacementOptions,
    /// Set a variable, or pass on a host-specific one
    #[arg(short = 'x', alias = "x", value_name = "NAME[=VALUE]")]
    pub export: Vec<OsString>,
    /// Set a variable for this program only
    #[arg(long, value_name = "NAME VALUE")]
    pub env: Vec<OsString>,
    /// Run in this directory
    #[arg(long, alias = "wd", value_name = "DIR")]
    pub wdir: Option<PathBuf>,
    /// Handle errors this way until the program sets a handler [env: RMPI_INITIAL_ERRHANDLER]
    #[arg(long, value_name = "NAME", value_parser = ERRHANDLERS, ignore_case = true)]
    pub initial_errhandler: Option<String>,
}

pub fn count() -> clap::builder::RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=i64::from(MAX_RANKS))
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| format!("expected seconds, from 0 to {MAX_SECONDS}"))
}
