//! The job step in which an agent runs under Slurm: one task that may use all that the allocation has on its node.

use std::collections::HashMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, Stdio};

use rmpi_control::log;

use crate::cli::hostlist;
use crate::host::variables::{DEVICES, listed};
use crate::plan::Remote;

const OPTIONS: [&str; 8] = [
    "--nodes=1",
    "--ntasks=1",
    "--ntasks-per-node=1",
    "--overlap",
    "--whole",
    "--cpu-bind=none",
    "--mpi=none",
    "--export=ALL",
];
/// The only ones of Slurm's variables that srun gets: those that find the job, and those that set up a node. The rest
/// describe the user's own steps, and would narrow or break this one. Ranks get them all the same, from the plan.
const KEPT: [&str; 22] = [
    "SLURM_JOB_ID",
    "SLURM_CONF*",
    "SLURM_CLUSTER*",
    "SLURM_WORKING_CLUSTER",
    "SLURM_JWT",
    "SLURM_SACK_SOCKET",
    "SLURM_NODE_ALIASES",
    "SLURM_NODE_ADDRS",
    "SLURM_NETWORK",
    "SLURM_SPANK_*",
    "SLURM_CONTAINER*",
    "SRUN_CONTAINER*",
    "SLURM_CPU_FREQ_REQ",
    "SLURM_GPU_FREQ",
    "SLURM_ACCTG_FREQ",
    "SLURM_PROFILE",
    "SLURM_PROLOG",
    "SLURM_EPILOG",
    "SLURM_TASK_PROLOG",
    "SLURM_TASK_EPILOG",
    "SLURM_NO_KILL",
    "SLURM_UMASK",
];

/// Whether srun gets the variable `name`. Without the lists of devices, any that the agent has is Slurm's for its node.
pub fn gets(name: &OsStr) -> bool {
    listed(&KEPT, name) || !listed(&["SLURM*", "SRUN_*"], name) && !listed(&DEVICES, name)
}

/// The options with which a step asks for the GPUs and other devices that the job has on a node.
///
/// A step that asks for none inherits the job's request. That suits a request for each node, but not one for all nodes
/// (`--gpus`) or for one task (`--gpus-per-task`). No variable tells how many GPUs a node then has, and nodes may differ.
#[derive(Debug, Default, PartialEq)]
pub struct GenericResources(HashMap<String, Vec<String>>);

impl GenericResources {
    /// Asks the `scontrol` beside `srun`. If that fails, steps inherit the job's request.
    pub fn of_job(srun: &OsStr) -> GenericResources {
        let Ok(job) = env::var("SLURM_JOB_ID") else { return GenericResources::default() };
        let mut scontrol = Command::new(Path::new(srun).with_file_name("scontrol"));
        match scontrol.args(["--details", "--oneliner", "show", "job", &job]).stdin(Stdio::null()).output() {
            Ok(output) if output.status.success() => {
                Self::parse(&String::from_utf8_lossy(&output.stdout), &job)
            }
            outcome => {
                log!(info, "scontrol does not tell which GPUs the job has: {outcome:?}");
                GenericResources::default()
            }
        }
    }

    /// Reads the lines of `job` and its components, which hold `Nodes=n[1-2] CPU_IDs=0 Mem=0 GRES=gpu:2(IDX:0-1)`.
    fn parse(listing: &str, job: &str) -> GenericResources {
        // The listing of an array's last task has the other tasks too.
        let names = [format!("JobId={job}"), format!("HetJobId={job}")];
        let is_own = |line: &&str| line.split(' ').any(|word| names.iter().any(|name| name == word));
        let lines = listing.lines().filter(is_own).filter(|line| fields(line).any(is_not_per_node));
        let (mut nodes, mut found) = ("", HashMap::new());
        for (key, value) in lines.flat_map(fields) {
            if key == "Nodes" {
                nodes = value;
            } else if key == "GRES" {
                for node in hostlist::parse_list(nodes).unwrap_or_default() {
                    found.entry(node.name).or_insert_with(|| request(value));
                }
            }
        }
        GenericResources(found)
    }
}

fn fields(line: &str) -> impl Iterator<Item = (&str, &str)> {
    line.split_whitespace().filter_map(|word| word.split_once('='))
}

/// Whether this field of a job is a request for GPUs that a step of one task on one node cannot inherit.
fn is_not_per_node((key, value): (&str, &str)) -> bool {
    match key {
        "TresPerJob" | "TresPerSocket" | "TresPerTask" => value.contains("gpu"),
        _ => key == "NtasksPerTRES" && value != "0",
    }
}

/// The options that ask for what scontrol lists as `gpu:a100:2(IDX:0,3),nic:1(IDX:0)`.
fn request(allocated: &str) -> Vec<String> {
    let bare: String = allocated.split(['(', ')']).step_by(2).collect();
    let items = bare.split(',').filter_map(|item| Some((item.split_once(':')?.0, item.rsplit_once(':')?.1)));
    let items =
        items.filter_map(|(name, count)| Some((name, count.parse::<u64>().ok().filter(|count| *count > 0)?)));
    let (gpus, others): (Vec<_>, Vec<_>) = items.partition(|(name, _)| *name == "gpu");
    // Slurm would check a count in --gres against every node of the job, and a type against the job's request.
    let mut options = vec![format!("--gpus={}", gpus.iter().map(|(_, count)| count).sum::<u64>())];
    let others = Vec::from_iter(others.iter().map(|(name, count)| format!("{name}:{count}")));
    options.extend((!others.is_empty()).then(|| format!("--gres={}", others.join(","))));
    options
}

/// srun's options for an agent on `host`.
pub fn options(remote: &Remote, host: &str, resources: &GenericResources) -> Vec<OsString> {
    let node = remote.slurm_node(host);
    // Slurm minds the case of a name.
    let name = node.map_or(host, |node| &node.name);
    let mut options = Vec::from(OPTIONS.map(String::from));
    options.extend(node.and_then(|node| node.het_group).map(|group| format!("--het-group={group}")));
    options.extend(resources.0.get(name).into_iter().flatten().cloned());
    options.push(format!("--nodelist={name}"));
    options.into_iter().map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_asks_for_the_gpus_that_the_job_has_there() {
        let listing = "\
JobId=8 ArrayJobId=7   Nodes=n1 CPU_IDs=0 Mem=0 GRES=gpu:4(IDX:0-3) TresPerJob=gres:gpu:4
JobId=7   Nodes=n[1-2] CPU_IDs=0 GRES=gpu:a100:2(IDX:0,3),gpu:v100:1(IDX:4)   Nodes=n3 GRES= TresPerJob=gres/gpu:6
JobId=9 HetJobId=7   Nodes=m GRES=nic:1(IDX:0),gpu:1(IDX:2),mps:0 NtasksPerTRES=2
JobId=10 HetJobId=7   Nodes=k GRES=gpu:2(IDX:0-1) TresPerNode=gres:gpu:2 TresPerTask=cpu=2
";
        let expected =
            [("n1", "--gpus=3"), ("n2", "--gpus=3"), ("n3", "--gpus=0"), ("m", "--gpus=1 --gres=nic:1")];
        let expected =
            expected.map(|(node, options)| (node.into(), options.split(' ').map(Into::into).collect()));
        assert_eq!(GenericResources::parse(listing, "7"), GenericResources(expected.into()));
    }
}
