//! How the processes of different jobs find each other.

mod channel;
mod port;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::{env, fmt, io};

use serde::{Deserialize, Serialize};

pub use self::channel::Channel;
pub use self::port::{Port, check_name, connect};
use crate::network::{Interface, interfaces, wildcard};

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// The longest list of addresses as text, so that a port's name fits MPICH's 255 bytes.
const LIST_LIMIT: usize = 160;

/// A number that is the same in processes that can reach each other on loopback.
pub fn machine_id() -> io::Result<u64> {
    let mut hasher = DefaultHasher::new();
    interfaces()?.hash(&mut hasher);
    Ok(hasher.finish())
}

/// Where a listener may be reached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListenAddresses {
    port: u16,
    addresses: Vec<IpAddr>,
}

impl ListenAddresses {
    /// Has `listen` bind an address that this host can reach or, if `any_host`, that all can. A job that spans hosts uses the
    /// address that was chosen for it, `own`.
    pub fn open(
        own: IpAddr,
        any_host: bool,
        listen: impl FnOnce(IpAddr) -> io::Result<SocketAddr>,
    ) -> io::Result<ListenAddresses> {
        let choice = env::var("RMPI_IFACE").ok().filter(|choice| !choice.is_empty());
        let (bound, addresses) = match choice.as_deref() {
            _ if !any_host || !own.is_loopback() => (own, vec![own]),
            Some("lo") => (LOOPBACK, vec![LOOPBACK]),
            Some(choice) => {
                let chosen = interfaces()?.into_iter().find(|each| each.matches(choice));
                let chosen = chosen.ok_or_else(|| {
                    io::Error::other(format!("this host has no address that matches RMPI_IFACE={choice}"))
                })?;
                (chosen.address, vec![chosen.address])
            }
            None => everywhere(&interfaces()?),
        };
        Ok(ListenAddresses { port: listen(bound)?.port(), addresses })
    }

    /// The address to connect to from this host.
    pub fn choose(&self) -> io::Result<SocketAddr> {
        Ok(self.choose_from(&interfaces()?))
    }

    /// Skips the addresses that this host has too, unless all are such: then the listener is on this host. Among
    /// the others it prefers one on a network that this host is on.
    fn choose_from(&self, ours: &[Interface]) -> SocketAddr {
        let leads_here = |to: IpAddr| to.is_loopback() || ours.iter().any(|own| own.address == to);
        let is_far = |to: IpAddr| !ours.iter().any(|own| own.holds(to));
        let best = self.addresses.iter().copied().filter(|&to| !leads_here(to)).min_by_key(|&to| is_far(to));
        SocketAddr::new(best.or(self.addresses.first().copied()).unwrap_or(LOOPBACK), self.port)
    }

    fn parse(text: &str) -> Option<ListenAddresses> {
        let (port, list) = text.split_once(':')?;
        let addresses = list.split(',').map(|address| address.parse().ok()).collect::<Option<_>>()?;
        Some(ListenAddresses { port: port.parse().ok()?, addresses })
    }
}

impl fmt::Display for ListenAddresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.port, Vec::from_iter(self.addresses.iter().map(IpAddr::to_string)).join(","))
    }
}

/// What to bind in order to listen on all of `interfaces`, and as many of their addresses as fit in a name.
fn everywhere(interfaces: &[Interface]) -> (IpAddr, Vec<IpAddr>) {
    let mut addresses =
        Vec::from_iter([LOOPBACK].into_iter().chain(interfaces.iter().map(|own| own.address)));
    addresses.sort_by_key(IpAddr::is_ipv6);
    let mut length = 0;
    addresses.retain(|address| {
        length += address.to_string().len() + 1;
        length <= LIST_LIMIT
    });
    (wildcard(interfaces), addresses)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(addresses: &[&str]) -> Vec<Interface> {
        let interface =
            |text: &&str| Interface { name: "eth".into(), address: text.parse().unwrap(), prefix: 24 };
        addresses.iter().map(interface).collect()
    }

    #[test]
    fn the_address_on_a_shared_network_is_chosen() {
        let theirs = host(&["172.17.0.1", "198.51.100.2", "192.0.2.2"]);
        let advertised = ListenAddresses { port: 7, addresses: everywhere(&theirs).1 };
        assert_eq!(ListenAddresses::parse(&advertised.to_string()).as_ref(), Some(&advertised));
        let chosen = |ours: &[Interface]| advertised.choose_from(ours).to_string();
        assert_eq!(chosen(&host(&["172.17.0.1", "192.0.2.1"])), "192.0.2.2:7");
        assert_eq!(chosen(&host(&["172.17.0.1", "203.0.113.1"])), "198.51.100.2:7");
        assert_eq!(chosen(&theirs), "127.0.0.1:7");
    }
}
