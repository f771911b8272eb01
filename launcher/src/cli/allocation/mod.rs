//! The hosts that a job may use, and how they are reached.

pub mod hostlist;
mod options;

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::{env, time::Duration};

use rmpi_control::bootstrap::allowed_cores;
use rmpi_control::variables::{DEFAULT_HOST_TIMEOUT, HOST_TIMEOUT};
use rmpi_control::{log, network};

pub use self::hostlist::Entry;
pub use self::options::RemoteOptions;
use super::{Environment, ParseError};
use crate::plan::{Remote, SSH, Starter};

const LEAST_HOST_TIMEOUT: Duration = Duration::from_millis(100);

impl Environment {
    fn slurm_nodes(&self) -> Option<String> {
        self.get("SLURM_JOB_ID").and(self.text("SLURM_JOB_NODELIST"))
    }
}

/// The hosts for one program, from the first source that has any.
pub fn hosts(
    list: &[String],
    hostfile: Option<&Path>,
    environment: &Environment,
) -> Result<Vec<Entry>, String> {
    if !list.is_empty() {
        hostlist::parse_list(&list.join(",")).map_err(|cause| format!("--host: {cause}"))
    } else if let Some(path) = hostfile {
        hostlist::read_file(path)
    } else if let Some(nodes) = environment.slurm_nodes() {
        log!(debug, "taking the hosts from Slurm's allocation, {nodes}");
        let counts = environment.text("SLURM_TASKS_PER_NODE").or(environment.text("SLURM_JOB_CPUS_PER_NODE"));
        hostlist::parse_slurm(&nodes, &counts.unwrap_or_default())
            .map_err(|cause| format!("Slurm's allocation: {cause}"))
    } else if let Some(path) = environment.get("PBS_NODEFILE") {
        log!(debug, "taking the hosts from PBS_NODEFILE, {}", path.display());
        hostlist::read_file(Path::new(path))
    } else {
        log!(debug, "no hosts are listed, so the job runs on this one");
        Ok(vec![Entry { name: "localhost".into(), slots: allowed_cores(), max_slots: None }])
    }
}

/// The names of this host, known without a look-up.
pub struct LocalHost<'a> {
    /// Absent under Slurm, where even this host is reached by `srun`, to get its share of the allocation.
    name: Option<&'a str>,
    addresses: Vec<IpAddr>,
}

impl<'a> LocalHost<'a> {
    pub fn new(name: &'a str, remote: &Remote, entries: &[Entry]) -> std::io::Result<LocalHost<'a>> {
        let mut addresses = vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        if entries.iter().any(|entry| entry.name.parse::<IpAddr>().is_ok()) {
            addresses.extend(network::interfaces()?.iter().map(|own| own.address));
        }
        Ok(LocalHost { name: Some(name).filter(|_| !matches!(remote.starter, Starter::Srun)), addresses })
    }

    pub fn is(&self, listed: &str) -> bool {
        // A short name matches a full one that starts with it.
        let shortens = |full: &str, short: &str| {
            full.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(short))
        };
        let same =
            |own: &str| own.eq_ignore_ascii_case(listed) || shortens(own, listed) || shortens(listed, own);
        match listed.parse() {
            Ok(address) => self.addresses.contains(&address),
            Err(_) => listed == "localhost" || self.name.is_some_and(same),
        }
    }
}

pub fn remote(options: &RemoteOptions, environment: &Environment) -> Result<Remote, ParseError> {
    let starter = match options.ssh.as_deref().or(environment.get("RMPI_SSH")) {
        Some(command) => {
            let words = shlex::bytes::split(command.as_bytes()).filter(|words| !words.is_empty());
            let words =
                words.ok_or_else(|| format!("the ssh command {command:?} is empty or has an open quote"))?;
            Starter::Ssh(words.into_iter().map(OsString::from_vec).collect())
        }
        None if environment.slurm_nodes().is_some() => Starter::Srun,
        None => Starter::Ssh(SSH.map(Into::into).into()),
    };
    let host_timeout =
        environment.seconds(options.host_timeout, HOST_TIMEOUT)?.unwrap_or(DEFAULT_HOST_TIMEOUT);
    if host_timeout < LEAST_HOST_TIMEOUT {
        return Err(
            format!("the host timeout must be at least {} s", LEAST_HOST_TIMEOUT.as_secs_f64()).into()
        );
    }
    let interface = options.iface.clone().or(environment.text("RMPI_IFACE"));
    Ok(Remote { starter, agent: env::current_exe()?.into(), fanout: options.fanout, host_timeout, interface })
}
