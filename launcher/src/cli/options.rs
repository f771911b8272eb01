//! The definition of the command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, value_parser};
use nix::sys::signal::Signal;
use rmpi_control::rank_protocol::ERRHANDLERS;

use super::allocation::RemoteOptions;
use super::exports::{ExportOptions, JobExportOptions};
use super::placement::{JobPlacementOptions, PlacementOptions};
use super::streams::StreamOptions;
use crate::plan::MAX_RANKS;
use crate::sys::supervisor::PASSED;

/// The longest time limit, in seconds: over thirty years.
const MAX_SECONDS: f64 = 1e9;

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

/// Absent for `auto`, which leaves the ranks all GPUs.
type GpuCount = Option<u8>;

fn gpu_count(text: &str) -> Result<GpuCount, &'static str> {
    let count = (!text.eq_ignore_ascii_case("auto")).then(|| text.parse());
    count.transpose().map_err(|_| "expected auto, or a number up to 255")
}

fn umask(text: &str) -> Result<u32, &'static str> {
    let mask = u32::from_str_radix(text, 8).ok().filter(|mask| *mask <= 0o777);
    mask.ok_or("expected an octal mask, as in 022")
}

/// Checks that a list has only signals that are forwarded anyway.
fn forwarded_signals(list: &str) -> Result<(), String> {
    let is_passed = |item: &str| {
        let is_it = |signal: &Signal| {
            [signal.as_str(), &signal.as_str()[3..], &(*signal as i32).to_string()].contains(&item)
        };
        PASSED.iter().any(is_it)
    };
    match list.to_uppercase().split(',').all(is_passed) {
        true => Ok(()),
        false => Err(format!(
            "rmpirun forwards these signals, always, and no others: {}",
            PASSED.map(Signal::as_str).join(", ")
        )),
    }
}

/// The largest number of ranks, up to `most`, that the standard's `-soft` list of `a`, `a:b` and `a:b:c` allows.
pub fn largest_soft_count(list: &str, most: u32) -> Result<u32, String> {
    let largest = |triplet: &str| {
        let numbers = triplet.split(':').map(|number| number.trim().parse::<i32>().ok().map(i64::from));
        let (first, last, step) = match numbers.collect::<Option<Vec<_>>>().as_deref() {
            Some(&[only]) => (only, only, 1),
            Some(&[first, last]) => (first, last, 1),
            Some(&[first, last, step]) if step != 0 => (first, last, step),
            _ => return Err(format!("-soft {list}: expected numbers and ranges, as in 2,4:16:4")),
        };
        let (low, high) = if step > 0 { (first, last) } else { (last, first) };
        let high = high.min(most.into());
        Ok(Some(high - (high - first).rem_euclid(step)).filter(|count| *count >= low.max(1)))
    };
    let counts = list.split(',').map(largest).collect::<Result<Vec<_>, _>>()?;
    let count = counts.into_iter().flatten().max().map(|count| count as u32);
    count.ok_or_else(|| format!("-soft {list} allows no number of ranks from 1 to {most}"))
}

/// The size that `-usize` or `MPIEXEC_UNIVERSE_SIZE` sets. `SYSTEM` and `INFINITE` leave it at the number of slots.
pub fn universe_size(text: &str) -> Result<Option<u32>, String> {
    match &*text.trim().to_uppercase() {
        "SYSTEM" | "INFINITE" | "0" => Ok(None),
        number => number.parse().ok().filter(|size| *size <= MAX_RANKS).map(Some).ok_or_else(|| {
            format!(
                "the universe size is {text:?}, but must be SYSTEM, INFINITE or a number up to {MAX_RANKS}"
            )
        }),
    }
}

pub fn count() -> clap::builder::RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=i64::from(MAX_RANKS))
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| format!("expected seconds, from 0 to {MAX_SECONDS}"))
}
