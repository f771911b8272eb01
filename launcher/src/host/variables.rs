//! Which variables a rank inherits from the launcher, and which from its own host.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::foreign::ORTE_DAEMON;
use crate::plan::Variables;

/// Variables that describe a host or a login. A rank gets its own host's. `*` ends a prefix.
const HOST_SPECIFIC: [&str; 32] = [
    "HOSTNAME",
    "HOST",
    "DISPLAY",
    "XAUTHORITY",
    "SSH_AUTH_SOCK",
    "SSH_AGENT_PID",
    "SSH_CLIENT",
    "SSH_CONNECTION",
    "SSH_TTY",
    "XDG_RUNTIME_DIR",
    "XDG_SESSION_*",
    "DBUS_SESSION_BUS_ADDRESS",
    "KRB5CCNAME",
    "SLURMD_*",
    "SLURM_NODEID",
    "SLURM_CPUS_ON_NODE",
    "SLURM_GPUS_ON_NODE",
    "SLURM_TASK_PID",
    "SLURM_TOPOLOGY_*",
    "SLURM_SHARDS_ON_NODE",
    "SLURM_JOB_GPUS",
    "SLURM_STEP_GPUS",
    "PBS_NODENUM",
    "PBS_VNODENUM",
    "PBS_TASKNUM",
    "PBS_MOMPORT",
    "LSB_BIND_CPU_LIST",
    "LSB_BIND_MEM_LIST",
    "CUDA_VISIBLE_DEVICES_ORIG",
    "SGE_BINDING",
    "SGE_HGR_*",
    "SGE_JOB_SPOOL_DIR",
];
/// Variables that choose devices. Either the user sets them for all hosts, or a scheduler sets them for each.
pub const DEVICES: [&str; 6] = [
    "CUDA_VISIBLE_DEVICES",
    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
];
/// Variables that a process has if a scheduler started it, and that a login lacks.
const JOB_IDS: [&str; 4] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_TASK_ID"];
/// Variables that a process has if a scheduler gave it GPUs.
const GPU_GRANTS: [&str; 5] =
    ["SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "CUDA_VISIBLE_DEVICES_ORIG", "SGE_HGR_gpu"];
/// Variables that would lead a rank to an outer launcher.
const WITHHELD: [&str; 5] = ["PMI_FD", "PMI_PORT", "PMI_ID", "PMIX_*", ORTE_DAEMON];

pub fn listed(patterns: &[&str], name: &OsStr) -> bool {
    patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => name.as_bytes().starts_with(prefix.as_bytes()),
        None => name == *pattern,
    })
}

fn has_any(environment: &Variables, patterns: &[&str]) -> bool {
    environment.iter().any(|(name, _)| listed(patterns, name))
}

/// Whether a scheduler has given GPUs to the process that has this environment.
fn has_granted_gpus(environment: &Variables) -> bool {
    // PBS leaves no other sign than that it names GPUs by their unique identifiers.
    let is_unique =
        |value: &OsStr| [b"GPU-", b"MIG-"].iter().any(|start| value.as_bytes().starts_with(*start));
    has_any(environment, &GPU_GRANTS)
        || has_any(environment, &JOB_IDS)
            && environment.iter().any(|(name, value)| listed(&DEVICES, name) && is_unique(value))
}

/// What a rank on this host inherits, given the `launcher`'s environment.
pub fn inherited(launcher: &Variables) -> BTreeMap<OsString, OsString> {
    merge(launcher, &env::vars_os().collect())
}

/// The same for a host whose agent has the environment `own`.
fn merge(launcher: &Variables, own: &Variables) -> BTreeMap<OsString, OsString> {
    let shares_devices = !has_granted_gpus(launcher) || has_granted_gpus(own);
    let is_scheduled = has_any(own, &JOB_IDS);
    let shared = launcher.iter().filter(|(name, _)| {
        !listed(&HOST_SPECIFIC, name)
            && !listed(&WITHHELD, name)
            && (shares_devices || !listed(&DEVICES, name))
    });
    let local =
        own.iter().filter(|(name, _)| listed(&HOST_SPECIFIC, name) || is_scheduled && listed(&DEVICES, name));
    let mut variables: BTreeMap<_, _> = shared.chain(local).cloned().collect();
    // Slurm sets the job's only for the batch script, but an agent's step has the same GPUs.
    if let Some(gpus) = variables.get(OsStr::new("SLURM_STEP_GPUS")).cloned() {
        variables.entry("SLURM_JOB_GPUS".into()).or_insert(gpus);
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_gets_the_users_gpus_or_those_that_a_scheduler_gave_its_host() {
        let environment = |text: &str| {
            let pairs = text.split_whitespace().filter_map(|word| word.split_once('='));
            pairs.map(|(name, value)| (name.replace("CUDA", DEVICES[0]).into(), value.into())).collect()
        };
        for (launcher, own, expected) in [
            ("CUDA=1", "", Some("1")),
            ("CUDA=1", "CUDA=0", Some("1")),
            ("CUDA=GPU-a", "", Some("GPU-a")),
            ("PBS_JOBID=7 CUDA=1", "", Some("1")),
            ("PBS_JOBID=7 CUDA=GPU-a", "", None),
            ("PBS_JOBID=7 CUDA=GPU-a", "PBS_JOBID=7 CUDA=GPU-b", Some("GPU-b")),
            ("LSB_JOBID=7 CUDA=0 CUDA_ORIG=2", "LSB_JOBID=7 CUDA=0,1 CUDA_ORIG=1,3", Some("0,1")),
            ("SLURM_JOB_ID=7 CUDA=1", "SLURM_JOB_ID=7", Some("1")),
            ("SLURM_JOB_ID=7 SLURM_JOB_GPUS=1 CUDA=1", "SLURM_JOB_ID=7", None),
            ("SLURM_JOB_ID=7 SLURM_JOB_GPUS=1 CUDA=1", "", None),
        ] {
            let merged = merge(&environment(launcher), &environment(own));
            let devices = merged.get(OsStr::new(DEVICES[0])).and_then(|value| value.to_str());
            assert_eq!(devices, expected, "{launcher} and {own}");
        }
    }
}
