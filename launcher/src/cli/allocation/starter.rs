//! Choosing the command that starts agents, and the rmpirun that it starts.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};

use super::RemoteOptions;
use super::settings::{Settings, words};
use crate::cli::ParseError;
use crate::plan::{Scheduler, Starter, Tool};

/// The tools that are known by the name of their program.
const PROGRAMS: [(&str, Tool); 5] = [
    ("srun", Tool::Srun),
    ("blaunch", Tool::Blaunch),
    ("qrsh", Tool::Qrsh),
    ("pbs_tmrsh", Tool::PbsTmrsh),
    ("pbsdsh", Tool::Pbsdsh),
];
/// Hydra's ways to start its proxies that make no difference to a job.
const IGNORED_LAUNCHERS: [&str; 5] = ["pdsh", "persist", "jmi", "ll", "service"];
const RMPIRUN: &str = "rmpirun";
/// Open MPI's agents.
const DAEMONS: [&str; 2] = ["orted", "prted"];

const LAUNCHER: [&str; 3] = ["HYDRA_LAUNCHER", "I_MPI_HYDRA_BOOTSTRAP", "HYDRA_BOOTSTRAP"];
const LAUNCHER_EXEC: [&str; 3] =
    ["HYDRA_LAUNCHER_EXEC", "I_MPI_HYDRA_BOOTSTRAP_EXEC", "HYDRA_BOOTSTRAP_EXEC"];
const EXTRA_ARGS: [&str; 3] =
    ["HYDRA_LAUNCHER_EXTRA_ARGS", "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", "HYDRA_LAUNCH_EXTRA_ARGS"];

fn file_name(program: &OsStr) -> &OsStr {
    Path::new(program).file_name().unwrap_or_default()
}

pub fn fork() -> Starter {
    Starter { tool: Tool::Fork, command: vec![] }
}

/// The starter that runs `command`. It is taken for the tool `otherwise` unless its name tells.
fn running(mut command: Vec<OsString>, otherwise: Tool) -> Starter {
    let name = file_name(&command[0]);
    if name == "ssh" {
        command.splice(1..1, Starter::ssh().command.split_off(1));
        return Starter { tool: Tool::Ssh, command };
    }
    let tool = PROGRAMS.iter().find(|(known, _)| name == *known).map_or(otherwise, |(_, tool)| *tool);
    Starter { tool, command }
}

/// `scheduler`'s own tool, if this host has it.
fn own_tool(scheduler: Scheduler, settings: &Settings) -> Option<Starter> {
    let folder = |name| settings.variable(&[name]).map(PathBuf::from);
    let (programs, folder): (&[&str], _) = match scheduler {
        // Each host of the tree finds it for itself.
        Scheduler::Slurm => return Some(running(vec!["srun".into()], Tool::Srun)),
        // Torque alone lacks the first.
        Scheduler::Pbs => {
            (&["pbs_tmrsh", "pbsdsh"], Some(folder("PBS_EXEC").unwrap_or("/opt/pbs".into()).join("bin")))
        }
        Scheduler::Lsf => (&["blaunch"], folder("LSF_BINDIR")),
        Scheduler::GridEngine => {
            let standard =
                folder("SGE_ROOT").zip(folder("ARC")).map(|(root, arch)| root.join("bin").join(arch));
            (&["qrsh"], standard.or(folder("SGE_BINARY_PATH")))
        }
        Scheduler::LoadLeveler | Scheduler::Cobalt => return None,
    };
    let find = |program: &&str| {
        let installed = || folder.as_ref().map(|folder| folder.join(program)).filter(|file| file.is_file());
        settings.find_program(program.as_ref()).or_else(installed)
    };
    programs.iter().find_map(find).map(|file| running(vec![file.into()], Tool::Ssh))
}

/// The starter that needs no scheduler and that Hydra calls `name`.
fn plain(name: &str) -> Option<Starter> {
    match &*name.to_ascii_lowercase() {
        "ssh" => Some(Starter::ssh()),
        "rsh" => Some(running(vec!["rsh".into()], Tool::Ssh)),
        "fork" => Some(fork()),
        _ => None,
    }
}

/// What `-launcher` and `-launcher-exec` ask for.
fn from_options(options: &RemoteOptions, settings: &Settings) -> Result<Option<Starter>, String> {
    let exec = options.launcher_exec.as_deref();
    let name = options.launcher.as_deref().unwrap_or_default().to_ascii_lowercase();
    let (scheduler, tool) = match &*name {
        "slurm" => (Scheduler::Slurm, Tool::Srun),
        "lsf" => (Scheduler::Lsf, Tool::Blaunch),
        "sge" => (Scheduler::GridEngine, Tool::Qrsh),
        "pbs" | "pbsdsh" => (Scheduler::Pbs, Tool::PbsTmrsh),
        "manual" => {
            return Err(
                "-launcher manual is not supported. Give --ssh a command that starts the agents".into()
            );
        }
        "fork" => return Ok(Some(fork())),
        _ => {
            if IGNORED_LAUNCHERS.contains(&&*name) {
                crate::cli::notices::ignore(&format!("-launcher {name}"));
            } else if !name.is_empty() && plain(&name).is_none() {
                return Err(format!("-launcher {name}: expected ssh, rsh, slurm, lsf, sge, pbs or fork"));
            }
            let exec = exec.or(settings.variable(&LAUNCHER_EXEC).filter(|_| name == "rsh"));
            return Ok(exec.map(|exec| running(vec![exec.into()], Tool::Ssh)).or(plain(&name)));
        }
    };
    let starter = exec.map(|exec| running(vec![exec.into()], tool)).or_else(|| own_tool(scheduler, settings));
    let missing =
        || format!("-launcher {name}: that scheduler's tool is not on the PATH. -launcher-exec names it");
    starter.ok_or_else(missing).map(Some)
}

/// What the settings of other MPIs ask for. Those that name a scheduler are passed over: Slurm and sites set them for
/// all jobs, and inside its allocation a scheduler's tool is used anyway. So is `fork`: a variable that was left over
/// would put every rank on this host, in silence.
fn from_settings(settings: &Settings, is_slurm: bool) -> Result<Option<Starter>, String> {
    let named = LAUNCHER
        .iter()
        .find_map(|name| plain(&settings.environment.text(name)?).filter(|named| *named != fork()));
    let framework = settings.parameter(&["plm"]).and_then(OsStr::to_str);
    let named =
        named.or(framework.filter(|name| ["rsh", "ssh", "^slurm"].contains(name)).map(|_| Starter::ssh()));
    if is_slurm && named.is_none() {
        return Ok(named);
    } else if let Some(exec) = settings.variable(&LAUNCHER_EXEC) {
        return Ok(Some(running(vec![exec.into()], Tool::Ssh)));
    }
    // Colons separate alternatives.
    let agents =
        settings.parameter(&["plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent"]).unwrap_or_default();
    for agent in agents.as_bytes().split(|byte| *byte == b':').filter(|agent| !agent.trim_ascii().is_empty())
    {
        let command = words(OsStr::from_bytes(agent), "plm_rsh_agent")?;
        if settings.find_program(&command[0]).is_some() {
            return Ok(Some(running(command, Tool::Ssh)));
        }
    }
    Ok(named)
}

/// The options for ssh in the settings of other MPIs.
fn ssh_options(settings: &Settings) -> Result<Vec<OsString>, String> {
    let lists = EXTRA_ARGS.iter().map(|name| (settings.variable(&[name]), *name));
    let lists = lists.chain([(settings.parameter(&["plm_rsh_args", "plm_ssh_args"]), "plm_rsh_args")]);
    for (list, name) in lists {
        let Some(list) = list.filter(|list| !list.as_bytes().trim_ascii().is_empty()) else { continue };
        let options = words(list, name)?;
        // ssh has no long options. Such a list is meant for srun, and Slurm itself sets some.
        if !options.iter().any(|word| word.as_bytes().starts_with(b"--")) {
            return Ok(options);
        }
    }
    Ok(vec![])
}

/// The starter, and the one to fall back on. There is none for a starter that rmpirun's own options have named.
///
/// A scheduler's tool may be installed and yet be closed to a job, and another MPI's settings may be left over.
pub fn choose(
    options: &RemoteOptions,
    scheduler: Option<Scheduler>,
    settings: &Settings,
) -> Result<(Starter, Option<Starter>), String> {
    let named = from_options(options, settings)?;
    let own_ssh = settings
        .variable(&["RMPI_SSH"])
        .filter(|_| named.as_ref().is_none_or(|named| *named == Starter::ssh()));
    if let Some(command) = options.ssh.as_deref().or(own_ssh) {
        return Ok((Starter { tool: Tool::Ssh, command: words(command, "the ssh command")? }, None));
    }
    let (is_named, is_slurm) = (named.is_some(), scheduler == Some(Scheduler::Slurm));
    let own_tool = || scheduler.and_then(|scheduler| own_tool(scheduler, settings));
    let chosen = if is_named { named } else { from_settings(settings, is_slurm)?.or_else(own_tool) };
    let mut starter = chosen.unwrap_or_else(Starter::ssh);
    if let Some(extra) = &options.bootstrap_exec_args {
        starter.command.extend(words(extra, "-bootstrap-exec-args")?);
    } else if starter.tool == Tool::Ssh {
        starter.command.extend(ssh_options(settings)?);
    }
    if options.enable_x && starter.tool == Tool::Ssh {
        starter.command.iter_mut().filter(|word| *word == "-x").for_each(|word| *word = "-X".into());
    }
    let usual = if is_slurm { own_tool() } else { Some(Starter::ssh()) };
    let is_open = !is_named && options.bootstrap_exec_args.is_none() && !options.enable_x;
    let fallback = usual.filter(|usual| is_open && *usual != starter);
    Ok((starter, fallback))
}

/// The words that wrap an agent, and the places where a host is to look for rmpirun if not only at `own`.
pub fn agent(
    options: &RemoteOptions,
    own: &OsStr,
    settings: &Settings,
) -> Result<(Vec<OsString>, Vec<OsString>), ParseError> {
    let (mut wrapper, mut choices) = (vec![], vec![]);
    if let Some(prefix) = &options.prefix {
        choices.push(path::absolute(prefix)?.join("bin").join(RMPIRUN).into());
    }
    let parameter = || settings.parameter(&["orte_launch_agent", "prte_launch_agent"]);
    if let Some(command) = options.launch_agent.as_deref().or_else(parameter) {
        wrapper = words(command, "--launch-agent")?;
        let is_agent =
            |word: &OsString| DAEMONS.iter().chain([&RMPIRUN]).any(|name| file_name(word) == *name);
        match wrapper.iter().rposition(is_agent) {
            Some(place) => {
                choices.push(Path::new(&wrapper[place]).with_file_name(RMPIRUN).into());
                wrapper.truncate(place);
            }
            // A site's parameter for Open MPI must not stop a job.
            None if options.launch_agent.is_none() => wrapper.clear(),
            None => {
                let example = "as in --launch-agent 'apptainer exec image.sif rmpirun'";
                return Err(format!(
                    "--launch-agent {command:?} must end in rmpirun, orted or prted, {example}"
                )
                .into());
            }
        }
    }
    choices.extend(options.noprefix.then(|| RMPIRUN.into()));
    choices.extend((!choices.is_empty()).then(|| own.into()));
    Ok((wrapper, choices))
}
