//! Which variables a rank inherits from the launcher, and which from its own host.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::foreign::ORTE_DAEMON;
use crate::plan::Variables;

/// Variables that describe a host or a login. A rank gets its own host's. `*` ends a prefix.
const HOST_SPECIFIC: [&str; 19] = [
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
];
/// Variables that would lead a rank to an outer launcher.
const WITHHELD: [&str; 5] = ["PMI_FD", "PMI_PORT", "PMI_ID", "PMIX_*", ORTE_DAEMON];

fn listed(patterns: &[&str], name: &OsStr) -> bool {
    patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => name.as_bytes().starts_with(prefix.as_bytes()),
        None => name == *pattern,
    })
}

/// What a rank on this host inherits, given the `launcher`'s environment.
pub fn inherited(launcher: &Variables) -> BTreeMap<OsString, OsString> {
    let shared =
        launcher.iter().filter(|(name, _)| !listed(&HOST_SPECIFIC, name) && !listed(&WITHHELD, name));
    shared.cloned().chain(env::vars_os().filter(|(name, _)| listed(&HOST_SPECIFIC, name))).collect()
}
