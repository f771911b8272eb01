//! One program of a job: its files, its directory and its variables.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::ptr;

use rmpi_control::log;
use rmpi_control::rank_protocol::ERRHANDLER_VARIABLE;
use rmpi_control::suppressions::{self as rules, RULES_VARIABLE};
use rmpi_control::variables::{
    CHECK, CheckMode, ENCRYPT, HOST_TIMEOUT, INTERNAL_TRACE, RETRANSMIT, STALL_REPORT, WITH_FT, check_mode,
};

use super::options::{Options, ProgramOptions};
use super::spelling::items;
use super::suppressions;
use crate::host::locate;
use crate::plan::environment::GRACE_PERIOD;
use crate::plan::{Environment, MPI4PY_ABI, PreloadedFile, Program, Variables};
use crate::redirect;

/// The most bytes of all preloaded files. They travel in the plan, which must fit a message.
const PRELOAD_LIMIT: u64 = 48 << 20;

/// The variables that stand for the options of the whole job.
fn settings(options: &Options) -> Variables {
    let switches = [
        (options.checksum, "RMPI_CHECKSUM"),
        (options.retransmit, RETRANSMIT),
        (options.encrypt, ENCRYPT),
        (options.verbose, "RMPI_VERBOSE"),
        (options.remote.iface.is_some(), "RMPI_INTERNAL_IFACE"),
        (options.profile, "RMPI_PROFILE"),
        (options.trace.is_some(), INTERNAL_TRACE),
    ];
    // Ranks of earlier releases know only the switch.
    let check =
        options.check.as_ref().map(|mode| if mode.eq_ignore_ascii_case("warn") { "warn" } else { "1" });
    let values = [
        (CHECK, check.map(Into::into)),
        ("RMPI_TRANSPORT", options.transport.as_ref().map(|kind| kind.to_lowercase())),
        (WITH_FT, options.with_ft.clone().or(options.disable_auto_cleanup.then(|| "ulfm".into()))),
        (HOST_TIMEOUT, options.remote.host_timeout.map(|limit| limit.as_secs_f64().to_string())),
        (GRACE_PERIOD, options.grace_period.map(|grace| grace.as_secs_f64().to_string())),
        (STALL_REPORT, options.stall_report.map(|time| time.as_secs_f64().to_string())),
        (MPI4PY_ABI, options.mpich_abi.then(|| "mpich".into())),
    ];
    let all = switches.into_iter().map(|(on, name)| (name, on.then(|| "1".into()))).chain(values);
    all.filter_map(|(name, value)| Some((name.into(), value?.into()))).collect()
}

/// The suppression file of a program that sets `variables`, if it is checked.
fn suppression_file(
    options: &Options,
    variables: &Variables,
    environment: &Environment,
) -> Result<Option<PathBuf>, String> {
    let value = |name| environment.get_under(variables, name).filter(|value| !value.is_empty());
    let is_checked = check_mode(value(CHECK)) != Ok(CheckMode::Off);
    match &options.suppressions {
        Some(_) if !is_checked => Err("--suppressions has no effect without --check".into()),
        Some(path) => Ok(Some(path.clone())),
        None => Ok(value(rules::VARIABLE).filter(|_| is_checked).map(Into::into)),
    }
}

/// Reads a file that is to be copied to the hosts, out of the bytes that are `left` for that.
fn preload(path: &Path, left: &mut u64) -> Result<PreloadedFile, String> {
    let mut bytes = vec![];
    let read = File::open(path).and_then(|file| {
        (&file).take(*left + 1).read_to_end(&mut bytes)?;
        file.metadata()
    });
    let mode = read.map_err(|error| format!("cannot preload {}: {error}", path.display()))?.mode();
    *left = left.checked_sub(bytes.len() as u64).ok_or_else(|| {
        format!("the files to preload exceed {} MiB. Copy them with scp or sbcast", PRELOAD_LIMIT >> 20)
    })?;
    Ok(PreloadedFile { name: path.file_name().unwrap_or_default().into(), mode, bytes })
}

/// Plans `programs`. Unless they `stand_alone`, the first one's options are the default for the others.
pub fn plan(
    options: &Options,
    programs: &[(ProgramOptions, Vec<OsString>)],
    stand_alone: bool,
    environment: &Environment,
) -> Result<Vec<Program>, String> {
    let mut left = PRELOAD_LIMIT;
    let mut read_rules = HashMap::new();
    let plan = |(own, argv): &(ProgramOptions, Vec<OsString>)| {
        let first = if stand_alone { own } else { &programs[0].0 };
        let mut program = plan_one(options, first, own, argv.clone(), environment)?;
        if let Some(path) = suppression_file(options, &program.variables, environment)? {
            // The file may be a pipe, which can be read only once.
            if !read_rules.contains_key(&path) {
                read_rules.insert(path.clone(), suppressions::read(&path)?);
            }
            program.variables.push((RULES_VARIABLE.into(), (&read_rules[&path]).into()));
        }
        for path in own.preload_files.iter().flat_map(|list| items(list)) {
            program.files.push(preload(path.as_ref(), &mut left)?);
        }
        if own.preload_binary {
            let path = locate(&argv[0], program.search_path(environment.get("PATH")).as_ref(), ".".as_ref());
            let path = path.map_err(|error| format!("cannot preload {}: {error}", argv[0].display()))?;
            program.binary = Some(preload(&path, &mut left)?);
        }
        Ok(program)
    };
    programs.iter().map(plan).collect()
}

fn plan_one(
    options: &Options,
    first: &ProgramOptions,
    own: &ProgramOptions,
    mut argv: Vec<OsString>,
    environment: &Environment,
) -> Result<Program, String> {
    let mut variables = settings(options);
    let errhandler = own.initial_errhandler.as_ref().or(first.initial_errhandler.as_ref());
    variables.extend(errhandler.map(|name| (ERRHANDLER_VARIABLE.into(), name.into())));
    let inherited = (!ptr::eq(first, own)).then_some(&first.exports);
    own.exports.set(&options.exports, inherited, environment, &mut variables)?;
    if let Some((_, value)) = variables.iter().rfind(|(name, _)| name == log::VARIABLE) {
        log::Filter::parse(value)?;
    }
    variables.extend(options.no_redirect.then(|| (redirect::SWITCH.into(), "0".into())));
    if let Some(agent) = &options.exec_agent {
        let words = shlex::split(agent).ok_or_else(|| format!("--exec-agent {agent:?} has an open quote"))?;
        argv.splice(..0, words.into_iter().map(Into::into));
    }
    let wanted = own.wdir.as_deref().or(options.gwdir.as_deref()).or(first.wdir.as_deref());
    Ok(Program {
        is_in_session_directory: own.set_cwd_to_session_dir
            || first.set_cwd_to_session_dir && own.wdir.is_none(),
        path: own.path.as_ref().or(options.gpath.as_ref()).or(first.path.as_ref()).cloned(),
        umask: own.umask.or(options.gumask).or(first.umask),
        has_rank_in_name: options.index_argv_by_rank,
        withheld: own.exports.withheld(&options.exports, environment),
        ..Program::new(argv, variables, wanted, environment)?
    })
}
