//! The allocations of batch schedulers, as they describe them in a job's environment.

use std::path::Path;

use rmpi_control::log;

use super::hostlist::{self, Entry};
use crate::plan::Environment;
use crate::plan::{Scheduler, SlurmNode};

/// The schedulers in the order in which they are looked for, each with Hydra's name for it and the variables that may
/// list its hosts.
const SCHEDULERS: [(Scheduler, &str, &[&str]); 6] = [
    (
        Scheduler::Slurm,
        "slurm",
        &["SLURM_JOB_NODELIST", "SLURM_JOB_NODELIST_HET_GROUP_0", "SLURM_JOB_NODELIST_PACK_GROUP_0"],
    ),
    (Scheduler::Pbs, "pbs", &["PBS_NODEFILE"]),
    (Scheduler::Lsf, "lsf", &["LSB_DJOB_HOSTFILE", "LSB_MCPU_HOSTS", "LSB_HOSTS"]),
    (Scheduler::GridEngine, "sge", &["PE_HOSTFILE"]),
    (Scheduler::LoadLeveler, "ll", &["LOADL_HOSTFILE"]),
    (Scheduler::Cobalt, "cobalt", &["COBALT_NODEFILE"]),
];

/// The schedulers in whose allocation this process runs, with their names.
fn present(environment: &Environment) -> impl Iterator<Item = (Scheduler, &'static str)> {
    let is_present = |(scheduler, _, variables): &(_, _, &[&str])| {
        variables.iter().any(|name| environment.get(name).is_some())
            && (*scheduler != Scheduler::Slurm || environment.get("SLURM_JOB_ID").is_some())
    };
    SCHEDULERS.into_iter().filter(is_present).map(|(scheduler, name, _)| (scheduler, name))
}

pub fn detect(environment: &Environment) -> Option<Scheduler> {
    present(environment).next().map(|(scheduler, _)| scheduler)
}

/// The scheduler that Hydra's `-rmk` names. `user` is none.
pub fn named(name: &str, environment: &Environment) -> Result<Option<Scheduler>, String> {
    let wanted = name.to_ascii_lowercase();
    match present(environment).find(|(_, known)| *known == wanted) {
        Some((scheduler, _)) => Ok(Some(scheduler)),
        None if wanted == "user" => Ok(None),
        None => Err(match SCHEDULERS.iter().find(|(_, known, _)| *known == wanted) {
            Some((.., variables)) => {
                format!("-rmk {name} needs an allocation, but {} is not set", variables[0])
            }
            None => format!("-rmk {name}: expected user, slurm, pbs, lsf, sge, ll or cobalt"),
        }),
    }
}

/// The hosts of `scheduler`'s allocation, from the first of its variables that can be read.
pub fn hosts(scheduler: Scheduler, environment: &Environment) -> Result<Vec<Entry>, String> {
    if scheduler == Scheduler::Slurm {
        return Ok(slurm(environment)?.into_iter().map(|(entry, _)| entry).collect());
    }
    let read = |name: &&str| {
        let value = environment.get(name)?;
        log!(debug, "taking the hosts from {name}, {}", value.display());
        let entries = match *name {
            "LSB_MCPU_HOSTS" => hostlist::parse_pairs(&value.to_string_lossy()),
            "LSB_HOSTS" => hostlist::parse_list(&value.to_string_lossy().replace(char::is_whitespace, ",")),
            "PE_HOSTFILE" => hostlist::read_grid_engine_file(Path::new(value)),
            _ => hostlist::read_file(Path::new(value)),
        };
        Some(entries.map_err(|cause| format!("{name}: {cause}")))
    };
    let own = SCHEDULERS.iter().filter(|(known, ..)| *known == scheduler);
    let mut sources = own.flat_map(|(.., variables)| *variables).filter_map(read);
    let first = sources.next().ok_or("the scheduler's allocation is not in the environment")?;
    // LSF's file may lie outside a container that the variables reach.
    first.or_else(|cause| sources.find_map(Result::ok).ok_or(cause))
}

/// Slurm's nodes, with the component of each if the job is heterogeneous.
fn slurm(environment: &Environment) -> Result<Vec<(Entry, Option<u32>)>, String> {
    let component = |group: Option<u32>| {
        let text = |name: &str| match group {
            None => environment.text(name),
            // The second spelling is that of Slurm 19 and older.
            Some(group) => ["HET", "PACK"]
                .iter()
                .find_map(|kind| environment.text(&format!("{name}_{kind}_GROUP_{group}"))),
        };
        let nodes = text("SLURM_JOB_NODELIST")?;
        log!(debug, "taking the hosts from Slurm's allocation, {nodes}");
        let counts = text("SLURM_TASKS_PER_NODE").or(text("SLURM_JOB_CPUS_PER_NODE"));
        Some((hostlist::parse_slurm(&nodes, &counts.unwrap_or_default()), group))
    };
    let mut components = Vec::from_iter((0..).map(Some).map_while(component));
    if components.is_empty() {
        components.extend(component(None));
    }
    let mut nodes = vec![];
    for (entries, group) in components {
        let entries = entries.map_err(|cause| format!("Slurm's allocation: {cause}"))?;
        nodes.extend(entries.into_iter().map(|entry| (entry, group)));
    }
    Ok(nodes)
}

/// Slurm's nodes, or none if they cannot be read. That is an error only for a job that lists no hosts.
pub fn slurm_nodes(environment: &Environment) -> Vec<SlurmNode> {
    let node = |(entry, het_group): (Entry, _)| SlurmNode { name: entry.name, het_group };
    slurm(environment).unwrap_or_default().into_iter().map(node).collect()
}

/// Whether this process was started on `node` by Slurm, with all the CPUs that the job has there. A batch script was.
/// The shell of `salloc` may not have been, and a task of `srun` may have fewer.
pub fn holds_slurm_node(node: &str, cpus: u32, environment: &Environment) -> bool {
    let allocated = environment.text("SLURM_JOB_CPUS_PER_NODE").and_then(|count| count.parse::<u32>().ok());
    environment.get("SLURMD_NODENAME").is_some_and(|own| own == node)
        && (environment.get("SLURM_STEP_ID").is_none()
            || allocated.is_some_and(|allocated| allocated <= cpus))
}
