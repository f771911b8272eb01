//! A host's addresses, and the choice of the one at which the other hosts reach it.

mod choice;
mod routes;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use serde::{Deserialize, Serialize};

pub use self::choice::{HostNetwork, choose};
use crate::descriptors::above_stdio;

/// One address of a network interface.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Interface {
    /// The interface's name.
    pub name: String,
    /// The address.
    pub address: IpAddr,
    /// The length of its network's prefix.
    pub prefix: u32,
}

/// The leading `prefix` bits of an address, with its family (true for IPv6).
fn network(address: IpAddr, prefix: u32) -> (bool, u128) {
    let bits = match address {
        IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
        IpAddr::V6(address) => address.to_bits(),
    };
    (address.is_ipv6(), bits & !u128::MAX.checked_shr(prefix).unwrap_or(0))
}

impl Interface {
    /// Whether `address` is on its network.
    pub fn holds(&self, address: IpAddr) -> bool {
        network(self.address, self.prefix) == network(address, self.prefix)
    }

    /// Whether `choice`, a comma-separated list of names and networks in CIDR form, includes it.
    pub fn matches(&self, choice: &str) -> bool {
        choice.split(',').any(|item| {
            let (address, prefix) = item.split_once('/').unwrap_or((item, "128"));
            match (address.parse(), prefix.parse()) {
                (Ok(address), Ok(prefix)) => network(address, prefix) == network(self.address, prefix),
                _ => item == self.name,
            }
        })
    }
}

/// The IP address in a socket's, if it has one.
pub fn ip(address: &SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
    v4.or_else(|| address.as_sockaddr_in6().map(|address| address.ip().into()))
}

/// This host's addresses that another host could use: not loopback, and not in need of an IPv6 zone.
pub fn interfaces() -> io::Result<Vec<Interface>> {
    let usable = above_stdio(nix::ifaddrs::getifaddrs)?.filter_map(|entry| {
        let address = ip(&entry.address?)?;
        let zoned = matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
        let prefix = network(ip(&entry.netmask?)?, 128).1.leading_ones();
        let up = entry.flags.contains(InterfaceFlags::IFF_UP);
        let name = entry.interface_name;
        (up && !address.is_loopback() && !zoned).then_some(Interface { name, address, prefix })
    });
    Ok(usable.collect())
}

/// What to bind in order to listen on all of `interfaces`.
pub fn wildcard(interfaces: &[Interface]) -> IpAddr {
    let has_ipv6 = interfaces.iter().any(|own| own.address.is_ipv6());
    if has_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() }
}

/// The addresses that a host offers beside its `chosen` one. There are few, since each costs a timeout if it is dead.
pub fn other_addresses(chosen: IpAddr, interfaces: &[Interface]) -> Vec<IpAddr> {
    const MOST: usize = 4;
    let mut others = Vec::from_iter(interfaces.iter().map(|own| own.address).filter(|&own| own != chosen));
    others.sort_by_key(IpAddr::is_ipv6);
    others.truncate(MOST);
    others
}

/// Those of a peer's `others` that are worth a dial when its `chosen` address fails: the ones on a network that this
/// host is on. An address that this host has too leads back here.
pub fn leading_away(chosen: IpAddr, others: &[IpAddr], ours: &[Interface]) -> Vec<IpAddr> {
    let is_far = |to: IpAddr| ours.iter().all(|own| own.address != to);
    let is_worthy = |&to: &IpAddr| to != chosen && is_far(to) && ours.iter().any(|own| own.holds(to));
    others.iter().copied().filter(is_worthy).collect()
}
