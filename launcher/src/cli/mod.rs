//! From the command line and the environment to a job.

mod allocation;
mod exports;
mod notices;
mod options;
mod placement;
mod program;
mod spawned;
mod spelling;
mod streams;
mod suppressions;
#[cfg(test)]
mod tests;
mod text_file;
mod values;

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;

use clap::{Args, Command, CommandFactory, FromArgMatches};
use rmpi_control::agent_protocol::Failure;
use rmpi_control::variables::TRACE;
use rmpi_control::{JobId, Key, key};

pub use self::allocation::hostlist;
use self::options::{Options, ProgramOptions};
pub use self::spawned::spawned;
use self::spelling::Grammar;
use crate::diagnostics::{self, DiagnosticOptions};
use crate::plan::{Allocation, Debugged, Environment, Job, MAX_RANKS, Plan, Remote, Resilience, Variables};
use crate::{USAGE, redirect};

/// As `--timeout`. The first that is set counts.
const TIMEOUTS: [&str; 3] = ["MPIEXEC_TIMEOUT", "I_MPI_JOB_TIMEOUT", "I_MPI_MPIEXEC_TIMEOUT"];

/// The definition of rmpirun's command line, for a manual page or shell completions.
pub fn command() -> Command {
    Options::command()
}

/// The job that `arguments` describe. Prints and exits for `--help`, for `--status` and for a malformed option.
pub fn parse(arguments: Vec<OsString>) -> Result<Job, Failure> {
    interpret(arguments, env::vars_os().collect()).map_err(|cause| match cause {
        ParseError::Clap(error) => error.exit(),
        ParseError::Status(pid) => match diagnostics::print_status(pid) {
            Ok(code) => std::process::exit(code.into()),
            Err(failure) => failure,
        },
        ParseError::Other(cause) => Failure::new(USAGE, cause),
    })
}

#[derive(Debug, thiserror::Error)]
enum ParseError {
    #[error(transparent)]
    Clap(#[from] clap::Error),
    #[error("{0}")]
    Other(String),
    #[error("the command line asks for the status of process {0}")]
    Status(i32),
}

impl From<String> for ParseError {
    fn from(cause: String) -> ParseError {
        ParseError::Other(cause)
    }
}

impl From<std::io::Error> for ParseError {
    fn from(error: std::io::Error) -> ParseError {
        ParseError::Other(error.to_string())
    }
}

fn interpret(arguments: Vec<OsString>, environment: Variables) -> Result<Job, ParseError> {
    let mut whole = command().no_binary_name(true);
    whole.build();
    let environment = Environment(environment);
    let line = Grammar { job: &whole }.read(arguments, &environment)?;
    let mut segments = line.segments.into_iter();
    let first = segments.next().unwrap_or_default();
    let words = line.options.into_iter().chain(first.options);
    let mut options = Options::from_arg_matches_mut(&mut whole.try_get_matches_from_mut(words)?)?;
    if let Some(pid) = options.status {
        let alone = first.argv.is_empty() && segments.len() == 0;
        return Err(if alone {
            ParseError::Status(pid)
        } else {
            ParseError::Other("--status takes no program".into())
        });
    }
    options.trace = options.trace.or(environment.get(TRACE).map(Into::into));
    if options.exec {
        return Err(ParseError::Other(redirect::EXEC_USAGE.into()));
    }
    let mut programs = vec![(std::mem::take(&mut options.program), first.argv)];
    for segment in segments {
        let part = ProgramOptions::augment_args(Command::new("rmpirun"))
            .no_binary_name(true)
            .args_override_self(true);
        let own = ProgramOptions::from_arg_matches(&part.try_get_matches_from(segment.options)?)?;
        programs.push((own, segment.argv));
    }
    if programs.iter().any(|(_, argv)| argv.is_empty()) {
        let place = if programs.len() > 1 {
            " on one side of a `:`. To pass a colon, put `--` before the program"
        } else {
            ""
        };
        return Err(format!("no program was given{place}. See rmpirun --help.").into());
    }
    for (own, _) in &mut programs {
        if let Some(list) = &own.soft {
            own.placement.np = Some(values::largest_soft_count(list, own.placement.np.unwrap_or(MAX_RANKS))?);
        }
    }
    let remote = allocation::remote(&options.remote, &options.mca, &environment)?;
    let ignored = Vec::from_iter(BTreeSet::from_iter(line.ignored));
    if !ignored.is_empty() {
        notices::ignore(&format!("what only tunes another MPI: {} (-q hides this)", ignored.join(", ")));
    }
    build(&options, &programs, line.is_from_file, environment, remote)
}

/// Unless the `programs` `stand_alone`, the first one's options are the default for the others.
fn build(
    options: &Options,
    programs: &[(ProgramOptions, Vec<OsString>)],
    stand_alone: bool,
    environment: Environment,
    remote: Remote,
) -> Result<Job, ParseError> {
    let wanted = Vec::from_iter(programs.iter().map(|(own, _)| &own.placement));
    let placement = placement::place(&options.placement, &wanted, &environment, &remote)?;
    let planned = program::plan(options, programs, stand_alone, &environment)?;
    let size = placement.locations.len() as u32;
    let (output, merges_streams) = options.streams.output(size)?;
    let universe = environment.universe(options.universe.clone())?;
    let timeout =
        TIMEOUTS.iter().try_fold(options.timeout, |given, name| environment.seconds(given, name))?;
    let debugged =
        options.gdb.as_deref().map_or(Ok(Debugged::default()), |value| streams::debugged(value, size))?;
    let is_debugged = !debugged.ranks.is_empty();
    let mut timeout = timeout.filter(|limit| !limit.is_zero());
    if timeout.take_if(|_| is_debugged).is_some() {
        notices::ignore("the time limit, because of --gdb");
    }
    let terminals = options.streams.terminals(size)?;
    let grace = environment.grace_period(options.grace_period)?;
    let resilience = Resilience::read(&planned, &environment)?;
    let plan = Plan {
        id: JobId(u64::from_le_bytes(key::random()?)),
        key: Key::generate()?,
        programs: planned,
        environment: environment.0,
        local_host: placement.local_host,
        universe: universe.unwrap_or(placement.universe),
        spawn_context: Allocation { hosts: placement.allocated.clone(), remote: Some(remote.clone()) }
            .spawn_context(),
        hosts: placement.hosts,
        locations: placement.locations,
        binding: placement.binding,
        readers: options.streams.readers(size, &debugged, &terminals)?,
        merges_streams,
        terminals,
        debugged,
        gpus_per_rank: options.gpus_per_proc.flatten(),
        reports_stopped_ranks: output.exit_codes || is_debugged,
        fault_tolerant: resilience.fault_tolerant,
        retransmit: resilience.retransmit,
        needs_current_ranks: resilience.is_any_on(),
        remote,
    };
    let preview = options.placement.preview(&plan, &placement.allocated, options.dry_run)?;
    let diagnostics = DiagnosticOptions {
        ignore_deadlock: options.no_deadlock_check || is_debugged,
        trace: options.trace.clone(),
    };
    Ok(Job {
        plan,
        timeout,
        grace,
        output,
        allows_nonzero_exit: options.allow_nonzero_exit || options.disable_auto_cleanup,
        silences_abort: options.silent_abort,
        report_pid: options.report_pid.clone(),
        notices: notices::take().into_iter().filter(|_| !options.quiet).collect(),
        dry_run: options.dry_run,
        preview,
        diagnostics,
    })
}
