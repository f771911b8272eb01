//! The definition of the command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, Args, Command, Parser, value_parser};
use rmpi_control::rank_protocol::ERRHANDLERS;

use super::allocation::RemoteOptions;
use super::exports::{ExportOptions, JobExportOptions};
use super::placement::{JobPlacementOptions, PlacementOptions};
use super::streams::StreamOptions;
use super::values::{GpuCount, forwarded_signals, gpu_count, umask};
use crate::plan::MAX_RANKS;
use crate::plan::environment::seconds;

const USAGE: &str = "rmpirun [OPTIONS] PROGRAM [ARGS]... [: [OPTIONS] PROGRAM [ARGS]...]...";
const AFTER_HELP: &str = "\
Long options take one dash or two. `:` separates programs; after `-- PROGRAM` it is an ordinary argument.
The options of Open MPI's mpirun, and of Hydra's and Intel MPI's mpiexec, are understood too.";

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

    /// Read the programs and their options from FILE, one a line [also: -configfile]
    #[arg(long, value_name = "FILE", help_heading = "Job", hide_short_help = true)]
    app: Option<PathBuf>,
    #[command(flatten)]
    pub exports: JobExportOptions,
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
    #[arg(long, help_heading = "Job", hide_short_help = true)]
    pub mpich_abi: bool,
    /// Do not load rmpi in place of Open MPI or MPICH [env: RMPI_REDIRECT=0]
    #[arg(long, help_heading = "Job", hide_short_help = true)]
    pub no_redirect: bool,
    /// Start no job, but become PROGRAM with rmpi as its MPI, as for srun
    #[arg(long, help_heading = "Job")]
    pub exec: bool,
    /// Print no notice about the options that are ignored
    #[arg(short, long, help_heading = "Job", hide_short_help = true)]
    pub quiet: bool,
    /// End the job after this long [env: MPIEXEC_TIMEOUT]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Job")]
    pub timeout: Option<Duration>,
    /// After SIGTERM, give the ranks this long to end [default: 10] [env: RMPI_GRACE_PERIOD]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Job")]
    pub grace_period: Option<Duration>,

    #[command(flatten)]
    pub streams: StreamOptions,

    /// Find misuse of MPI, at a cost in speed. With =warn, report each call site once and go on
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "abort", value_parser = ["abort", "warn"], ignore_case = true, help_heading = "Debugging")]
    pub check: Option<String>,
    /// Have --check ignore the libraries, files and functions that FILE names [env: RMPI_SUPPRESSIONS]
    #[arg(long, value_name = "FILE", help_heading = "Debugging", hide_short_help = true)]
    pub suppressions: Option<PathBuf>,
    /// Print where the time went, at the end
    #[arg(long, help_heading = "Debugging")]
    pub profile: bool,
    /// Write a timeline that Perfetto opens
    #[arg(long, value_name = "FILE", help_heading = "Debugging")]
    pub trace: Option<PathBuf>,
    /// Print what each rank of the running rmpirun PID is doing
    #[arg(long, value_name = "PID", exclusive = true, value_parser = value_parser!(i32).range(1..), help_heading = "Debugging")]
    pub status: Option<i32>,
    /// Start these ranks under gdb, as in 0,4-7. With :attach after them, they wait in MPI_Init for a debugger
    #[arg(long, value_name = "RANKS", help_heading = "Debugging")]
    pub gdb: Option<String>,
    /// Warn when all ranks have waited or polled this long; 0 is never [default: 60] [env: RMPI_STALL_REPORT]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Debugging", hide_short_help = true)]
    pub stall_report: Option<Duration>,
    /// Let a deadlocked job hang, as for a debugger
    #[arg(long, help_heading = "Debugging", hide_short_help = true)]
    pub no_deadlock_check: bool,

    #[command(flatten)]
    pub remote: RemoteOptions,
    /// Mend TCP connections that are reset, and resend damaged frames [env: RMPI_RETRANSMIT]
    #[arg(long, help_heading = "Network")]
    pub retransmit: bool,
    /// Encrypt the messages between hosts [env: RMPI_ENCRYPT]
    #[arg(long, help_heading = "Network")]
    pub encrypt: bool,

    // The rest are here for other launchers' scripts.
    #[arg(long, hide = true)]
    pub mca: Vec<OsString>,
    #[arg(long, hide = true)]
    tune: Vec<OsString>,
    #[arg(long, hide = true, alias = "rtos")]
    runtime_options: Vec<String>,
    #[arg(long, hide = true)]
    pub allow_nonzero_exit: bool,
    #[arg(long, hide = true, alias = "dac")]
    pub disable_auto_cleanup: bool,
    #[arg(long, hide = true)]
    pub silent_abort: bool,
    #[arg(long, hide = true, value_parser = forwarded_signals)]
    forward_signals: Option<()>,
    #[arg(long, hide = true)]
    pub report_pid: Option<OsString>,
    #[arg(long, hide = true)]
    pub exec_agent: Option<String>,
    #[arg(long, hide = true)]
    pub index_argv_by_rank: bool,
    #[arg(long, hide = true, value_parser = gpu_count)]
    pub gpus_per_proc: Option<GpuCount>,
    #[arg(long = "usize", hide = true)]
    pub universe: Option<String>,
    #[arg(long, hide = true)]
    pub gwdir: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub gpath: Option<OsString>,
    #[arg(long, hide = true, value_parser = umask)]
    pub gumask: Option<u32>,
}

/// The [`ProgramOptions`] among all those of a `job`, which they precede. Defining them again would slow every start.
pub fn program_options(job: &Command) -> impl Iterator<Item = &Arg> {
    job.get_arguments().take_while(|option| option.get_id() != "report_bindings")
}

/// The options that each program of a job has for itself.
#[derive(Args, Default)]
#[command(about = None, long_about = None)]
pub struct ProgramOptions {
    #[command(flatten)]
    pub placement: PlacementOptions,
    #[command(flatten)]
    pub exports: ExportOptions,
    /// Look for the program in these folders before those of PATH
    #[arg(long, value_name = "DIRS", hide_short_help = true)]
    pub path: Option<OsString>,
    /// Run in this directory
    #[arg(long, alias = "wd", value_name = "DIR")]
    pub wdir: Option<PathBuf>,
    /// Handle errors this way until the program sets a handler [env: RMPI_INITIAL_ERRHANDLER]
    #[arg(long, value_name = "NAME", value_parser = ERRHANDLERS, ignore_case = true, hide_short_help = true)]
    pub initial_errhandler: Option<String>,
    #[arg(long, hide = true)]
    pub soft: Option<String>,
    #[arg(long, hide = true, value_parser = umask)]
    pub umask: Option<u32>,
    #[arg(long, hide = true)]
    pub set_cwd_to_session_dir: bool,
    #[arg(long, hide = true)]
    pub preload_binary: bool,
    #[arg(long, hide = true)]
    pub preload_files: Vec<OsString>,
}

pub fn count() -> clap::builder::RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=i64::from(MAX_RANKS))
}
