//! Choosing the address at which each host is reached by the others.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};

use super::{Interface, interfaces, network, routes};
use crate::descriptors::above_stdio;
use crate::log;

/// What a host reports of its network.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostNetwork {
    /// Its [`interfaces`].
    pub interfaces: Vec<Interface>,
    /// Its addresses that the user would rather have used, if any.
    pub preferred: Vec<IpAddr>,
    /// The two ends of a connection between it and its launcher, which are thus on networks that work.
    reachable: Vec<IpAddr>,
    /// Its addresses that lead to other networks through a gateway.
    routed: Vec<IpAddr>,
    /// Its other addresses on software bridges. Most, such as `docker0`'s, lead only to its own containers or guests.
    bridged: Vec<IpAddr>,
}

impl HostNetwork {
    /// This host's. `launcher` is an address of its launcher that it is known to reach.
    pub fn own(launcher: Option<IpAddr>) -> io::Result<HostNetwork> {
        let interfaces = interfaces()?;
        Ok(above_stdio(|| {
            let reachable = launcher.into_iter().chain(launcher.and_then(routes::source_towards)).collect();
            let routed = routes::routed(&interfaces);
            let is_bridged = |own: &&Interface| !routed.contains(&own.address) && routes::is_bridge(own);
            let bridged = interfaces.iter().filter(is_bridged).map(|own| own.address).collect();
            HostNetwork { interfaces, preferred: vec![], reachable, routed, bridged }
        }))
    }

    /// Whether `own` is on a bridge that probably leads to no other host.
    pub fn is_bridged(&self, own: &Interface) -> bool {
        self.bridged.contains(&own.address)
    }
}

fn count<T: Eq + std::hash::Hash>(items: impl Iterator<Item = T>) -> HashMap<T, usize> {
    let mut counts = HashMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

/// An address for each of the named hosts, among those that match `choice`.
///
/// An address that several machines have is used for none of them. Of the rest, the best is, in this order: preferred;
/// on a network that is known to work; not on a bridge; able to reach all machines, directly or through a gateway; on
/// the network that most machines share; IPv4; the lowest.
pub fn choose(names: &[String], hosts: &[HostNetwork], choice: Option<&str>) -> Result<Vec<IpAddr>, String> {
    // Names with the very same addresses are one machine.
    let machines: HashSet<&[Interface]> = hosts.iter().map(|host| &host.interfaces[..]).collect();
    if machines.len() <= 1 && (choice.is_none_or(|choice| choice == "lo") || hosts.len() == 1) {
        log!(debug, "all ranks are on one machine, so they use loopback");
        return Ok(vec![Ipv4Addr::LOCALHOST.into(); hosts.len()]);
    }
    let network_of = |own: &Interface| network(own.address, own.prefix);
    let machines_with =
        count(machines.iter().flat_map(|machine| BTreeSet::from_iter(machine.iter().map(|own| own.address))));
    let members =
        count(machines.iter().flat_map(|machine| BTreeSet::from_iter(machine.iter().map(network_of))));
    // How many ends of working connections lie in each network, for each length of prefix that occurs.
    let prefixes = BTreeSet::from_iter(machines.iter().copied().flatten().map(|own| own.prefix));
    let ends = hosts.iter().flat_map(|host| &host.reachable);
    let ends =
        count(ends.flat_map(|&end| prefixes.iter().map(move |&prefix| (network(end, prefix), prefix))));
    let best = |(name, host): (&String, &HostNetwork)| {
        let allowed = |own: &&Interface| choice.is_none_or(|choice| own.matches(choice));
        let unique = host.interfaces.iter().filter(allowed).filter(|own| machines_with[&own.address] == 1);
        let best = unique.max_by_key(|own| {
            let (network, is_preferred) = (network_of(own), host.preferred.contains(&own.address));
            let ends = ends.get(&(network, own.prefix)).copied().unwrap_or(0);
            let reaches_all = members[&network] == machines.len() || host.routed.contains(&own.address);
            let is_usable = (ends > 0, !host.is_bridged(own), reaches_all);
            (is_preferred, is_usable, members[&network], ends, Reverse(own.address))
        });
        let all = || {
            let describe = |own: &Interface| format!("{} {}/{}", own.name, own.address, own.prefix);
            Vec::from_iter(host.interfaces.iter().map(describe)).join(", ")
        };
        log!(debug, "host {name} has: {}", all());
        best.map(|own| own.address).ok_or_else(|| {
            let wanted = choice.map_or(String::new(), |choice| format!(" that matches {choice:?}"));
            format!("host {name} has no address of its own{wanted}. It has: {}", all())
        })
    };
    names.iter().zip(hosts).map(best).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads `eth0=192.0.2.1/24 ...`. Names that start with `docker` are bridges, and those with `eth` have a gateway.
    fn host(text: &str, reachable: &[&str]) -> HostNetwork {
        let interface = |text: &str| {
            let [name, address, prefix] = text.split(['=', '/']).collect::<Vec<_>>()[..] else {
                panic!("{text}")
            };
            Interface {
                name: name.into(),
                address: address.parse().unwrap(),
                prefix: prefix.parse().unwrap(),
            }
        };
        let interfaces = Vec::from_iter(text.split(' ').map(interface));
        let named = |start| {
            interfaces.iter().filter(|own| own.name.starts_with(start)).map(|own| own.address).collect()
        };
        let (routed, bridged) = (named("eth"), named("docker"));
        let reachable = reachable.iter().map(|address| address.parse().unwrap()).collect();
        HostNetwork { interfaces, preferred: vec![], reachable, routed, bridged }
    }

    fn chosen(hosts: [&str; 2], reachable: &[&str], choice: Option<&str>) -> Result<String, String> {
        let addresses = choose(&["a".into(), "b".into()], &hosts.map(|text| host(text, reachable)), choice)?;
        Ok(addresses.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn addresses_are_chosen_on_a_shared_network() {
        let hosts = [
            "docker0=172.17.0.1/16 vpn=10.0.0.9/24 eth0=fd00::1/64 eth0=192.0.2.1/24 ib0=198.51.100.1/24",
            "docker0=172.17.0.1/16 eth0=fd00::2/64 ib0=198.51.100.2/24 eth0=192.0.2.2/24",
        ];
        assert_eq!(chosen(hosts, &[], None).unwrap(), "192.0.2.1 192.0.2.2");
        assert_eq!(chosen(hosts, &["fd00::2"], None).unwrap(), "fd00::1 fd00::2");
        assert_eq!(chosen(hosts, &[], Some("ib0")).unwrap(), "198.51.100.1 198.51.100.2");
        assert_eq!(chosen(hosts, &[], Some("fd00::/8")).unwrap(), "fd00::1 fd00::2");
        assert!(chosen(hosts, &[], Some("vpn")).unwrap_err().starts_with("host b has no address"));
        assert_eq!(chosen([hosts[0], hosts[0]], &[], None).unwrap(), "127.0.0.1 127.0.0.1");
    }

    #[test]
    fn between_subnets_the_address_with_a_gateway_is_chosen() {
        for others in [
            ["docker0=172.17.0.1/16", "docker0=172.18.0.1/16"],
            ["docker0=172.17.0.1/16", "docker0=172.17.0.2/16"],
            ["docker0=172.17.0.1/16", "bmc=10.0.0.1/24"],
        ] {
            let hosts =
                [format!("{} eth0=192.0.2.1/24", others[0]), format!("{} eth0=203.0.113.2/32", others[1])];
            for reachable in [&[][..], &["192.0.2.1"], &["203.0.113.2"]] {
                assert_eq!(chosen([&hosts[0], &hosts[1]], reachable, None).unwrap(), "192.0.2.1 203.0.113.2");
            }
        }
    }

    #[test]
    fn a_bridge_is_chosen_if_it_is_known_to_work_or_is_all_there_is() {
        let hosts = ["docker0=172.17.0.1/16 eth0=192.0.2.1/24", "docker0=172.17.0.2/16 eth0=203.0.113.2/24"];
        assert_eq!(chosen(hosts, &["172.17.0.1"], None).unwrap(), "172.17.0.1 172.17.0.2");
        assert_eq!(
            chosen(["docker0=10.0.0.1/8", "docker0=10.0.0.2/8"], &[], None).unwrap(),
            "10.0.0.1 10.0.0.2"
        );
    }
}
