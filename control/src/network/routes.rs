//! What the kernel knows about where this host's interfaces lead. Nothing here sends a packet.

use std::ffi::c_char;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::{fs, mem};

use super::Interface;

/// The request for a device's `struct ethtool_drvinfo`, from `linux/ethtool.h`.
const ETHTOOL_GDRVINFO: u32 = 3;
/// Any port will do for a socket that never sends.
const DISCARD_PORT: u16 = 9;

/// `struct ethtool_drvinfo`.
#[repr(C)]
struct DriverInfo {
    command: u32,
    driver: [u8; 32],
    rest: [u8; 160],
}

impl Interface {
    /// Its name without the label of a further address, as in `eth0:1`.
    fn device(&self) -> &str {
        self.name.split_once(':').map_or(&self.name, |(device, _)| device)
    }
}

/// The address from which this host would send to `peer`.
pub fn source_towards(peer: IpAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if peer.is_ipv6() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((peer, DISCARD_PORT)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// The devices that have a route through a gateway, given the file of a routing table and two of its columns.
fn devices_with_gateway(table: &str, device: usize, flags: usize) -> Vec<String> {
    let with_gateway = |line: &str| {
        let columns = Vec::from_iter(line.split_whitespace());
        let flags = u32::from_str_radix(columns.get(flags)?, 16).ok()?;
        columns.get(device).filter(|_| flags & u32::from(libc::RTF_GATEWAY) != 0).map(|name| name.to_string())
    };
    fs::read_to_string(table).unwrap_or_default().lines().filter_map(with_gateway).collect()
}

/// The addresses of those `interfaces` that lead to other networks through a gateway.
pub fn routed(interfaces: &[Interface]) -> Vec<IpAddr> {
    let v4 = devices_with_gateway("/proc/net/route", 0, 3);
    let v6 = devices_with_gateway("/proc/net/ipv6_route", 9, 8);
    let is_routed = |own: &&Interface| {
        if own.address.is_ipv6() { &v6 } else { &v4 }.iter().any(|device| device == own.device())
    };
    interfaces.iter().filter(is_routed).map(|own| own.address).collect()
}

/// Whether it is a software bridge. `/sys` would tell too, but may describe another network namespace.
pub fn is_bridge(interface: &Interface) -> bool {
    let Ok(socket) = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)) else { return false };
    let mut info = DriverInfo { command: ETHTOOL_GDRVINFO, driver: [0; 32], rest: [0; 160] };
    // SAFETY: `ifreq` holds only numbers and a raw pointer, for which zero is valid.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    let name = request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut();
    name.zip(interface.device().bytes()).for_each(|(place, byte)| *place = byte as c_char);
    request.ifr_ifru.ifru_data = (&raw mut info).cast();
    // SAFETY: the name ends in a zero, and `info` has the size of what the kernel writes for this command.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
    status == 0 && info.driver.starts_with(b"bridge\0")
}
