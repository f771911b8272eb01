//! From the command line and the environment to a job.

mod allocation;
mod options;
mod placement;
mod resilience;
mod spawned;
mod spelling;
#[cfg(test)]
mod tests;
mod text_file;

use std::ffi::{OsStr, OsString};
use std::path;
use std::{env, time::Duration};

use clap::{Args, Command, CommandFactory, FromArgMatches};
use rmpi_control::agent_protocol::Failure;
use rmpi_control::rank_protocol::ERRHANDLER_VARIABLE;
use rmpi_control::variables::{ENCRYPT, HOST_TIMEOUT, RETRANSMIT, WITH_FT, is_on};
use rmpi_control::{JobId, Key, key, log};

pub use self::allocation::hostlist;
use self::options::{Options, ProgramOptions};
use self::resilience::Resilience;
pub use self::spawned::spawned;
use self::spelling::split_assignment;
use crate::diagnostics::{self, DiagnosticOptions};
use crate::plan::{Job, Plan, Program, Remote, Variables};
use crate::redirect;

/// The exit status for a bad command line.
pub const USAGE: u8 = 2;
/// As `--grace-period`.
const GRACE_PERIOD: &str = "RMPI_GRACE_PERIOD";
const DEFAULT_GRACE_PERIOD: Duration = Duration::from_secs(10);
/// The variable that chooses among the builds in mpi4py's wheel.
const MPI4PY_ABI: &str = "MPI4PY_MPIABI";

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

/// A job on this host for [`capture`](crate::capture).
pub fn embedded(
    ranks: u32,
    argv: Vec<OsString>,
    variables: Variables,
    limit: Duration,
) -> Result<Job, Failure> {
    let options = format!("-n {ranks} -H localhost --bind-to none --timeout {} --", limit.as_secs_f64());
    let arguments = options.split(' ').map(OsString::from).chain(argv).collect();
    let inherited = env::vars_os().filter(|(name, _)| variables.iter().all(|(given, _)| given != name));
    let environment = inherited.chain(variables.iter().cloned()).collect();
    let mut job = interpret(arguments, environment).map_err(|cause| Failure::new(USAGE, cause))?;
    job.plan.programs[0].variables.extend(variables);
    job.plan.input = false;
    job.plan.spawn_context.launcher = None;
    Ok(job)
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

/// The launcher's environment.
struct Environment(Variables);

impl Environment {
    /// A variable that is set and not empty.
    fn get(&self, name: impl AsRef<OsStr>) -> Option<&OsStr> {
        self.0
            .iter()
            .find(|(known, value)| known == name.as_ref() && !value.is_empty())
            .map(|(_, value)| &**value)
    }

    /// The same for a program that sets `variables` over this environment.
    fn get_under<'a>(&'a self, variables: &'a Variables, name: &str) -> Option<&'a OsStr> {
        variables.iter().rfind(|(known, _)| known == name).map(|(_, value)| &**value).or(self.get(name))
    }

    fn text(&self, name: &str) -> Option<String> {
        self.get(name).map(|value| value.to_string_lossy().into_owned())
    }

    /// `given`, or else the variable `name`.
    fn seconds(&self, given: Option<Duration>, name: &str) -> Result<Option<Duration>, String> {
        let read = |text: String| options::seconds(&text).map_err(|cause| format!("{name}={text}: {cause}"));
        given.map(Ok).or_else(|| self.text(name).map(read)).transpose()
    }
}

fn interpret(arguments: Vec<OsString>, environment: Variables) -> Result<Job, ParseError> {
    let mut whole = command().no_binary_name(true);
    let mut part =
        ProgramOptions::augment_args(Command::new("rmpirun")).no_binary_name(true).args_override_self(true);
    whole.build();
    let mut segments = spelling::split(arguments, &whole, &part)?.into_iter();
    let first = segments.next().unwrap_or_default();
    let mut options = Options::from_arg_matches(&whole.try_get_matches_from_mut(first.options)?)?;
    if let Some(pid) = options.status {
        let alone = first.argv.is_empty() && segments.len() == 0;
        return Err(if alone {
            ParseError::Status(pid)
        } else {
            ParseError::Other("--status takes no program".into())
        });
    }
    if options.exec {
        return Err(ParseError::Other(redirect::EXEC_USAGE.into()));
    }
    let mut programs = vec![(std::mem::take(&mut options.program), first.argv)];
    for segment in segments {
        let own = ProgramOptions::from_arg_matches(&part.try_get_matches_from_mut(segment.options)?)?;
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
    let environment = Environment(environment);
    let remote = allocation::remote(&options.remote, &options.mca, &environment)?;
    build(&options, &programs, environment, remote)
}

fn build(
    options: &Options,
    programs: &[(ProgramOptions, Vec<OsString>)],
    environment: Environment,
    remote: Remote,
) -> Result<Job, ParseError> {
    let first = &programs[0].0;
    let wanted = Vec::from_iter(programs.iter().map(|(own, _)| &own.placement));
    let placement = placement::place(&options.placement, &wanted, &environment, &remote)?;
    let planned = programs.iter().map(|(own, argv)| program(options, first, own, argv.clone(), &environment));
    let planned = planned.collect::<Result<Vec<_>, _>>()?;
    let timeout = environment.seconds(options.timeout, "MPIEXEC_TIMEOUT")?.filter(|limit| !limit.is_zero());
    let grace = environment.seconds(options.grace_period, GRACE_PERIOD)?.unwrap_or(DEFAULT_GRACE_PERIOD);
    let Resilience { fault_tolerant, retransmit, encrypt } = Resilience::read(&planned, &environment)?;
    let plan = Plan {
        id: JobId(u64::from_le_bytes(key::random()?)),
        key: Key::generate()?,
        programs: planned,
        environment: environment.0,
        local_host: placement.local_host,
        universe: placement.universe,
        spawn_context: spawned::spawn_context(placement.allocated.clone(), &remote),
        hosts: placement.hosts,
        locations: placement.locations,
        binding: placement.binding,
        input: true,
        fault_tolerant,
        retransmit,
        needs_current_ranks: fault_tolerant || retransmit || encrypt,
        remote,
    };
    let preview = options.placement.preview(&plan, &placement.allocated, options.dry_run)?;
    let diagnostics =
        DiagnosticOptions { ignore_deadlock: options.no_deadlock_check, trace: options.trace.clone() };
    Ok(Job {
        plan,
        timeout,
        grace,
        tag_output: options.tag_output,
        dry_run: options.dry_run,
        preview,
        diagnostics,
    })
}

/// One program. `-x`, `-wdir` and `-initial-errhandler` before the `first` program hold for all.
fn program(
    options: &Options,
    first: &ProgramOptions,
    own: &ProgramOptions,
    argv: Vec<OsString>,
    environment: &Environment,
) -> Result<Program, String> {
    let mut variables = Variables::new();
    variables
        .extend(options.transport.as_ref().map(|kind| ("RMPI_TRANSPORT".into(), kind.to_lowercase().into())));
    let switches = [
        (options.checksum, "RMPI_CHECKSUM"),
        (options.retransmit, RETRANSMIT),
        (options.encrypt, ENCRYPT),
        (options.verbose, "RMPI_VERBOSE"),
        (options.remote.iface.is_some(), "RMPI_INTERNAL_IFACE"),
        (options.check, "RMPI_CHECK"),
        (options.profile, "RMPI_PROFILE"),
        (options.trace.is_some(), "RMPI_INTERNAL_TRACE"),
    ];
    variables.extend(switches.into_iter().filter(|(on, _)| *on).map(|(_, name)| (name.into(), "1".into())));
    variables.extend(options.with_ft.as_ref().map(|kind| (WITH_FT.into(), kind.into())));
    let host_timeout = options.remote.host_timeout.map(|limit| limit.as_secs_f64().to_string());
    variables.extend(host_timeout.map(|seconds| (HOST_TIMEOUT.into(), seconds.into())));
    // For the jobs that it spawns.
    variables.extend(
        options.grace_period.map(|grace| (GRACE_PERIOD.into(), grace.as_secs_f64().to_string().into())),
    );
    variables.extend(options.mpich_abi.then(|| (MPI4PY_ABI.into(), "mpich".into())));
    let errhandler = own.initial_errhandler.as_ref().or(first.initial_errhandler.as_ref());
    variables.extend(errhandler.map(|name| (ERRHANDLER_VARIABLE.into(), name.into())));
    let wanted = own.wdir.as_ref().or(first.wdir.as_ref());
    let directory = wanted.map_or_else(env::current_dir, path::absolute);
    let directory = directory.map_err(|error| format!("cannot find the working directory: {error}"))?;
    variables.extend(wanted.map(|_| ("PWD".into(), directory.clone().into())));
    let inherited = if std::ptr::eq(first, own) { &[][..] } else { &first.export };
    for word in [&options.genv, inherited, &own.export, &own.env].into_iter().flatten() {
        let (name, value) = split_assignment(word);
        if name.is_empty() {
            return Err(format!("the variable {word:?} has no name"));
        }
        variables.extend(value.or(environment.get(name)).map(|value| (name.into(), value.into())));
    }
    if let Some((_, value)) = variables.iter().rfind(|(name, _)| name == log::VARIABLE) {
        log::Filter::parse(value)?;
    }
    variables.extend(options.no_redirect.then(|| (redirect::SWITCH.into(), "0".into())));
    let value = |name: &str| environment.get_under(&variables, name);
    let mut added = redirect::variables(|name| value(name).map(Into::into))?;
    // mpi4py's wheel has fault tolerance only in its build for Open MPI.
    if is_on(WITH_FT, value(WITH_FT))?
        && value(MPI4PY_ABI).is_none()
        && redirect::offers_openmpi(value(redirect::SWITCH))
    {
        added.push((MPI4PY_ABI.into(), "openmpi".into()));
    }
    variables.extend(added);
    Ok(Program { argv, directory: directory.into(), variables, appnum: None })
}
