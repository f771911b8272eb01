//! The hosts that a job may use, and how they are reached.

pub mod hostlist;
mod local;
mod options;
mod scheduler;
mod settings;
mod starter;
#[cfg(test)]
mod tests;

use std::ffi::{OsStr, OsString};
use std::net::ToSocketAddrs;
use std::path::Path;
use std::{env, time::Duration};

use rmpi_control::bootstrap::{allowed_cores, host_name};
use rmpi_control::log;
use rmpi_control::variables::{DEFAULT_HOST_TIMEOUT, HOST_TIMEOUT};

pub use self::hostlist::Entry;
pub use self::local::{LocalHost, same_host};
pub use self::options::RemoteOptions;
use self::settings::Settings;
use super::ParseError;
use super::spelling::mca;
use crate::plan::{Environment, LauncherHost, MAX_RANKS, Remote, Scheduler, Tool};

const LEAST_HOST_TIMEOUT: Duration = Duration::from_millis(100);
const DEFAULT_FANOUT: u32 = 16;
/// Hostfiles that count as given on the command line.
pub const HOSTFILES: [&str; 2] = ["HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"];

/// The hosts for one program, from the first source that has any.
pub fn hosts(
    list: &[String],
    hostfile: Option<&Path>,
    remote: &Remote,
    environment: &Environment,
) -> Result<Vec<Entry>, String> {
    let inherited = || {
        let (name, path) = HOSTFILES.into_iter().find_map(|name| Some((name, environment.get(name)?)))?;
        log!(debug, "taking the hosts from {name}, {}", path.display());
        Some(hostlist::read_file(Path::new(path)).map_err(|cause| format!("{name}: {cause}")))
    };
    if !list.is_empty() {
        hostlist::parse_list(&list.join(",")).map_err(|cause| format!("--host: {cause}"))
    } else if let Some(entries) = hostfile.map(hostlist::read_file).or_else(inherited) {
        entries
    } else if let Some(scheduler) = remote.scheduler {
        scheduler::hosts(scheduler, environment)
    } else {
        log!(debug, "no hosts are listed, so the job runs on this one");
        Ok(vec![Entry { name: "localhost".into(), slots: allowed_cores(), max_slots: None }])
    }
}

/// `mca` holds the words of `--mca`.
pub fn remote(
    options: &RemoteOptions,
    mca: &[OsString],
    environment: &Environment,
) -> Result<Remote, ParseError> {
    let (settings, detected) = (Settings { mca, environment }, scheduler::detect(environment));
    let scheduler = match (&options.rmk, settings.variable(&["HYDRA_RMK", "I_MPI_HYDRA_RMK"])) {
        (Some(name), _) => scheduler::named(name, environment)?,
        (None, Some(name)) => scheduler::named(&name.to_string_lossy(), environment).unwrap_or(detected),
        (None, None) => detected,
    };
    let (starter, fallback) = starter::choose(options, scheduler.or(detected), &settings)?;
    let agent = env::current_exe()?.into_os_string();
    let (agent_wrapper, agent_choices) = starter::agent(options, &agent, &settings)?;
    let host_timeout =
        environment.seconds(options.host_timeout, HOST_TIMEOUT)?.unwrap_or(DEFAULT_HOST_TIMEOUT);
    if host_timeout < LEAST_HOST_TIMEOUT {
        return Err(
            format!("the host timeout must be at least {} s", LEAST_HOST_TIMEOUT.as_secs_f64()).into()
        );
    }
    let text = |value: &OsStr| value.to_string_lossy().replace(' ', "");
    let included = settings.parameter(&["btl_tcp_if_include"]);
    let is_slurm = detected == Some(Scheduler::Slurm);
    let mut remote = Remote {
        scheduler,
        slurm_nodes: if is_slurm { scheduler::slurm_nodes(environment) } else { vec![] },
        launcher: launcher_host(options.localhost.as_deref()),
        fanout: fanout(options, starter.tool, &settings),
        starter,
        fallback,
        agent,
        agent_choices,
        agent_wrapper,
        host_timeout,
        interface: options.iface.clone().or(environment.text("RMPI_IFACE")),
        included: included.or(settings.variable(&["HYDRA_IFACE", "I_MPI_HYDRA_IFACE"])).map(text),
        excluded: settings.parameter(&["btl_tcp_if_exclude"]).map(text),
    };
    spare_srun(&mut remote, &settings);
    Ok(remote)
}

/// This host, which other hosts know as `alias`.
fn launcher_host(alias: Option<&str>) -> LauncherHost {
    // If the name is unknown here, agents still try each of this host's addresses.
    let addresses = alias.into_iter().flat_map(|alias| (alias, 0).to_socket_addrs()).flatten();
    LauncherHost {
        name: host_name(),
        aliases: alias.into_iter().map(Into::into).collect(),
        addresses: addresses.map(|address| address.ip()).filter(|address| !address.is_loopback()).collect(),
        needs_srun: true,
    }
}

/// Lets a job do without `srun` if Slurm has allocated this node and no other.
fn spare_srun(remote: &mut Remote, settings: &Settings) {
    let ([node], Tool::Srun) = (&remote.slurm_nodes[..], remote.starter.tool) else { return };
    let is_named_here = settings.variable(&["SLURMD_NODENAME"]).is_some_and(|own| *own == *node.name);
    if !is_named_here && !same_host(&node.name, &remote.launcher.name) {
        return;
    }
    if scheduler::holds_slurm_node(&node.name, allowed_cores(), settings.environment)
        || settings.find_program(&remote.starter.command[0]).is_none()
    {
        remote.launcher.aliases.push(node.name.clone());
        remote.launcher.needs_srun = false;
    } else {
        // Only srun can give the ranks the job's CPUs and GPUs.
        remote.fallback = Some(starter::fork());
    }
}

/// The most agents that one host starts with `tool`.
fn fanout(options: &RemoteOptions, tool: Tool, settings: &Settings) -> u32 {
    let branches = || settings.variable(&["I_MPI_HYDRA_BRANCH_COUNT"])?.to_str()?.parse().ok();
    let branches = options.branch_count.or_else(branches);
    let no_tree = settings.parameter(&["plm_rsh_no_tree_spawn", "plm_ssh_no_tree_spawn"]);
    let is_flat = options.no_tree_spawn
        || no_tree.is_some_and(|value| mca::switch(&value.to_string_lossy()) == Some(true))
        || branches.is_some_and(|count| count <= 0)
        // The other tools are only sure to work on the job's first host.
        || !matches!(tool, Tool::Ssh | Tool::Srun);
    let asked = options.fanout.or(is_flat.then_some(MAX_RANKS)).or(branches.map(i32::unsigned_abs));
    asked.unwrap_or(DEFAULT_FANOUT)
}
