//! Finds this host's network adapters, and picks the domain that a rank uses.

use std::cmp::Reverse;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use rmpi_control::affinity::Numbers;
use rmpi_control::network::Interface;

use super::packet::PACKET;

/// Where the kernel lists the adapters that libfabric drives. Slingshot's are in the second.
const DEVICE_CLASSES: [&str; 2] = ["class/infiniband", "class/cxi"];
/// Providers that need no adapter, and `ofi_rxd`, which makes datagrams reliable in software. The others are hardware.
const SOFTWARE: [&str; 7] = ["tcp", "net", "sockets", "udp", "shm", "sm2", "ofi_rxd"];
/// Providers whose descriptor becomes readable when a packet comes. Others, such as `psm2`, offer one that does so only
/// while the process polls.
const WAKING: [&str; 4] = ["tcp", "net", "verbs", "ofi_rxm"];

/// One way to open an endpoint. With a hardware provider, a domain is an adapter.
#[derive(Clone, Debug, Default)]
pub struct Domain {
    /// Such as `verbs;ofi_rxm`.
    pub provider: String,
    pub fabric: String,
    pub name: String,
    pub address_format: u32,
    /// The address, if the provider uses those of IP.
    pub address: Option<IpAddr>,
    pub most_endpoints: usize,
    pub longest_message: usize,
    pub is_down: bool,
    /// In bits a second, or 0 if unknown.
    pub speed: usize,
    pub network_type: String,
    /// The kernel's name for the adapter.
    pub device: Option<String>,
    pub pci_address: Option<String>,
}

/// Where a rank runs.
pub struct Locality<'a> {
    /// `/sys`.
    pub sysfs: &'a Path,
    /// The CPUs that it may run on.
    pub cpus: &'a [usize],
    /// Its place among the job's ranks on its host.
    pub local_rank: usize,
    /// The address at which TCP reaches it.
    pub address: IpAddr,
    /// Its host's IP addresses.
    pub interfaces: &'a [Interface],
}

fn children(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The name of an adapter of this host, unless all that it has are unplugged.
pub fn present(sysfs: &Path) -> Option<String> {
    let is_down = |port: PathBuf| fs::read_to_string(port.join("state")).is_ok_and(|it| it.contains("DOWN"));
    let is_unplugged = |device: &PathBuf| children(device.join("ports")).map(is_down).min() == Some(true);
    let devices = DEVICE_CLASSES.iter().flat_map(|class| children(sysfs.join(class)));
    Some(devices.filter(|device| !is_unplugged(device)).min()?.file_name()?.to_string_lossy().into())
}

impl Domain {
    pub fn is_hardware(&self) -> bool {
        !self.provider.split(';').any(|layer| SOFTWARE.contains(&layer))
    }

    /// Whether each packet is a system call.
    pub fn uses_sockets(&self) -> bool {
        self.provider.split(';').any(|layer| ["tcp", "net", "sockets"].contains(&layer))
    }

    fn adapter(&self) -> &str {
        self.device.as_deref().filter(|name| !name.is_empty()).unwrap_or(&self.name)
    }

    /// Whether a process may sleep until the provider wakes it.
    pub fn wakes_sleepers(&self) -> bool {
        self.provider.split(';').all(|layer| WAKING.contains(&layer))
    }

    /// Whether both are likely to be plugged into one network.
    fn is_alternative_to(&self, other: &Domain, rank: &Locality) -> bool {
        let subnet = |domain: &Domain| {
            rank.interfaces.iter().position(|it| domain.address.is_some_and(|at| it.holds(at)))
        };
        subnet(self) == subnet(other)
            && (&self.provider, &self.fabric, self.address_format, &self.network_type, self.speed)
                == (&other.provider, &other.fabric, other.address_format, &other.network_type, other.speed)
    }

    /// How many of the rank's CPUs are on the adapter's side of the machine.
    fn nearby_cpus(&self, rank: &Locality) -> usize {
        let by_bus = self.pci_address.iter().map(|address| format!("bus/pci/devices/{address}"));
        let by_name =
            self.device.iter().flat_map(|it| DEVICE_CLASSES.map(|class| format!("{class}/{it}/device")));
        let read = |device| fs::read_to_string(rank.sysfs.join(device).join("local_cpulist")).ok();
        let list = by_bus.chain(by_name).find_map(read).unwrap_or_default();
        let Numbers(ranges) = list.parse().unwrap_or(Numbers(Vec::new()));
        rank.cpus.iter().filter(|cpu| ranges.iter().any(|range| range.contains(cpu))).count()
    }
}

/// The index of the domain for a rank, among those that libfabric has offered in its own order.
///
/// The provider is the first hardware one, or else the first. A software provider uses TCP's network. Of the fastest
/// adapters, the rank takes the nearest, and ranks take turns among equally near ones.
pub fn choose(domains: &[Domain], rank: &Locality) -> Option<usize> {
    let usable = || domains.iter().enumerate().filter(|(_, it)| !it.is_down && it.longest_message >= PACKET);
    let (_, first) = usable().min_by_key(|(_, domain)| !domain.is_hardware())?;
    let of_provider = || usable().filter(|(_, domain)| domain.provider == first.provider);
    if !first.is_hardware() {
        let mismatch =
            |at: IpAddr| (at != rank.address, at.is_loopback() != rank.address.is_loopback(), at.is_ipv6());
        return of_provider().min_by_key(|(_, domain)| domain.address.map(mismatch)).map(|(index, _)| index);
    }
    let is_awkward = |at: IpAddr| at.is_loopback() || at.is_ipv6();
    let (_, best) =
        of_provider().min_by_key(|(_, it)| (it.address.is_some_and(is_awkward), Reverse(it.speed)))?;
    let mut adapters =
        Vec::from_iter(of_provider().filter(|(_, domain)| domain.is_alternative_to(best, rank)));
    // One adapter may have several domains that cannot reach each other, as with verbs' XRC. The first one counts.
    adapters.sort_by_key(|&(_, domain)| domain.adapter());
    adapters.dedup_by_key(|&mut (_, domain)| domain.adapter());
    let nearness = Vec::from_iter(adapters.iter().map(|(index, domain)| (*index, domain.nearby_cpus(rank))));
    let most = nearness.iter().map(|(_, cpus)| *cpus).max()?;
    let nearest = Vec::from_iter(nearness.into_iter().filter(|(_, cpus)| *cpus == most));
    Some(nearest[rank.local_rank % nearest.len()].0)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn write(sysfs: &Path, file: &str, text: &str) {
        fs::create_dir_all(sysfs.join(file).parent().unwrap()).unwrap();
        fs::write(sysfs.join(file), text).unwrap();
    }

    fn adapter(name: &str, speed: usize) -> Domain {
        let (provider, device) = ("verbs;ofi_rxm".into(), Some(name.into()));
        Domain { provider, name: name.into(), device, speed, longest_message: PACKET, ..Domain::default() }
    }

    fn software(address: &str) -> Domain {
        Domain {
            provider: "tcp".into(),
            name: address.into(),
            address: address.parse().ok(),
            longest_message: PACKET,
            ..Domain::default()
        }
    }

    fn chosen<'a>(domains: &'a [Domain], sysfs: &Path, cpus: &[usize], local_rank: usize) -> &'a str {
        let interface =
            |address: &str| Interface { name: "ib".into(), address: address.parse().unwrap(), prefix: 16 };
        let interfaces = &["10.1.0.1", "10.1.0.2", "10.2.0.1"].map(interface);
        let rank = Locality { sysfs, cpus, local_rank, address: "10.0.0.7".parse().unwrap(), interfaces };
        &domains[choose(domains, &rank).unwrap()].name
    }

    #[test]
    fn a_rank_takes_the_nearest_of_the_fastest_adapters() {
        let folder = tempfile::tempdir().unwrap();
        let sysfs = folder.path();
        write(sysfs, "class/infiniband/near/device/local_cpulist", "0-3,8\n");
        write(sysfs, "class/infiniband/twin/device/local_cpulist", "0-3,8\n");
        write(sysfs, "class/infiniband/slow/device/local_cpulist", "0-15\n");
        write(sysfs, "bus/pci/devices/0000:81:00.0/local_cpulist", "4-7,9-15\n");
        let domains = [
            software("10.0.0.7"),
            adapter("slow", 25),
            Domain { is_down: true, ..adapter("unplugged", 400) },
            adapter("near", 200),
            Domain { pci_address: Some("0000:81:00.0".into()), ..adapter("far", 200) },
            adapter("twin", 200),
            Domain { name: "near-xrc".into(), ..adapter("near", 200) },
        ];
        let on = |cpus, local_rank| chosen(&domains, sysfs, cpus, local_rank);
        assert_eq!([on(&[8], 0), on(&[2], 1), on(&[3], 2)], ["near", "twin", "near"]);
        assert_eq!([on(&[9], 0), on(&[3, 4, 5], 1)], ["far", "far"]);
        assert_eq!([0, 1, 2].map(|rank| on(&[0, 4], rank)), ["far", "near", "twin"]);
    }

    #[test]
    fn ranks_keep_to_the_adapters_of_one_subnet() {
        let domains = [("a", "10.1.0.1"), ("storage", "10.2.0.1"), ("b", "10.1.0.2")]
            .map(|(name, address)| Domain { address: address.parse().ok(), ..adapter(name, 200) });
        assert_eq!([0, 1, 2].map(|rank| chosen(&domains, Path::new("/none"), &[0], rank)), ["a", "b", "a"]);
    }

    #[test]
    fn a_software_provider_takes_the_network_of_tcp() {
        let domains = ["127.0.0.1", "fd00::1", "172.17.0.1", "10.0.0.7"].map(software);
        assert_eq!(chosen(&domains, Path::new("/"), &[], 0), "10.0.0.7");
        assert_eq!(chosen(&domains[..3], Path::new("/"), &[], 0), "172.17.0.1");
    }

    #[test]
    fn an_adapter_counts_unless_all_its_ports_are_down() {
        let folder = tempfile::tempdir().unwrap();
        let sysfs = folder.path();
        assert_eq!(present(sysfs), None);
        write(sysfs, "class/infiniband/mlx5_0/ports/1/state", "1: DOWN\n");
        assert_eq!(present(sysfs), None);
        write(sysfs, "class/infiniband/mlx5_0/ports/2/state", "4: ACTIVE\n");
        assert_eq!(present(sysfs).unwrap(), "mlx5_0");
        write(sysfs, "class/cxi/cxi0/uevent", "");
        assert_eq!(present(sysfs).unwrap(), "cxi0");
    }
}
