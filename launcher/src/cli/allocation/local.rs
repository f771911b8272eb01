//! Telling which of the listed hosts is this one.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use rmpi_control::network;

use super::Entry;
use crate::plan::{Remote, Tool};

/// Whether two names mean one host. A short name matches a full one that starts with it.
pub fn same_host(one: &str, other: &str) -> bool {
    let shortens = |full: &str, short: &str| {
        full.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(short))
    };
    one.eq_ignore_ascii_case(other) || shortens(one, other) || shortens(other, one)
}

/// The names of this host, known without a look-up.
pub struct LocalHost {
    /// Empty if even this host is reached by `srun`.
    names: Vec<String>,
    addresses: Vec<IpAddr>,
}

impl LocalHost {
    pub fn new(name: &str, remote: &Remote, entries: &[Entry]) -> io::Result<LocalHost> {
        let mut addresses = vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        if entries.iter().any(|entry| entry.name.parse::<IpAddr>().is_ok()) {
            addresses.extend(network::interfaces()?.iter().map(|own| own.address));
        }
        let (launcher, mut names) = (&remote.launcher, vec![name.to_owned()]);
        if launcher.name == name {
            names.extend_from_slice(&launcher.aliases);
            addresses.extend_from_slice(&launcher.addresses);
        }
        if remote.starter.tool == Tool::Srun && launcher.needs_srun {
            names.clear();
        }
        Ok(LocalHost { names, addresses })
    }

    pub fn is(&self, listed: &str) -> bool {
        match listed.parse() {
            Ok(address) => self.addresses.contains(&address),
            Err(_) => listed == "localhost" || self.names.iter().any(|own| same_host(own, listed)),
        }
    }
}
