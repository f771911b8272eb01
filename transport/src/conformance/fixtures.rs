//! Each function returns [`RANKS`] connected transports, which stand for as many processes.

use std::fs::File;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

use rmpi_control::{JobId, Key, ProcessName};

use super::cases::RANKS;
use crate::host::Host;
use crate::ofi::{Ofi, Request};
use crate::remote_memory::Identity;
use crate::shm::Shm;
use crate::shm::segment::{Segment, Shape};
use crate::tcp::Tcp;
use crate::tcp::kernel::Kernel;
use crate::{Contact, Peer, Policy, Port, Region, SocketName};

const KEY: Key = Key([7; 32]);
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

fn name(rank: usize) -> ProcessName {
    ProcessName { job: JobId(1), index: rank as u32 }
}

/// Passes `add` each rank's number and the contact of each other rank.
fn introduce(addresses: Vec<SocketAddr>, mut add: impl FnMut(usize, Peer, Contact)) {
    for (rank, other) in (0..RANKS * RANKS).map(|pair| (pair / RANKS, pair % RANKS)).filter(|(a, b)| a != b) {
        let (name, address, policy) = (name(other), addresses[other], Policy::default());
        add(
            rank,
            Peer(other as u32),
            Contact { name, address, other_addresses: Vec::new(), key: KEY, policy },
        );
    }
}

/// A host for each of these ranks. Each has its own mapping of one segment.
fn hosts(ranks: &[u32]) -> Vec<Arc<Host>> {
    let shape = Shape::new(ranks.len(), 1);
    let (region, server) = Region::create(shape.bytes()).unwrap();
    let mut segments = vec![Segment::create(region, shape).unwrap()];
    std::thread::scope(|scope| {
        scope.spawn(|| server.serve(ranks.len() - 1, &KEY, None).unwrap());
        segments
            .extend(ranks[1..].iter().map(|_| Segment::adopt(Region::fetch(server.name(), &KEY).unwrap())));
    });
    let host = |(local, segment): (usize, Segment)| {
        segment.init_process(local, 1, SocketName::generate().unwrap()).unwrap();
        let peers = ranks.iter().copied().map(Peer).collect();
        let host = Host::new(segment, local, peers, false, UnixDatagram::unbound().unwrap()).unwrap();
        for memory in &host.memories {
            memory.identity.get_or_init(|| Identity::of_this_process().unwrap());
        }
        Arc::new(host)
    };
    segments.into_iter().enumerate().map(host).collect()
}

fn ports(hosts: impl IntoIterator<Item = Arc<Host>>) -> Vec<Port> {
    hosts
        .into_iter()
        .enumerate()
        .map(|(rank, host)| Port::new(host, name(rank), 0, RANKS, Policy::default().timeout))
        .collect()
}

pub fn shm() -> Vec<Shm> {
    hosts(&[0, 1, 2]).into_iter().map(|host| Shm::new(host, 0, RANKS)).collect()
}

pub fn tcp() -> Vec<Tcp<Kernel>> {
    tcp_with(Policy::default())
}

pub fn tcp_with(policy: Policy) -> Vec<Tcp<Kernel>> {
    let mut all =
        Vec::from_iter((0..RANKS).map(|rank| Tcp::new(Kernel::new(policy.timeout).unwrap(), name(rank), 0)));
    let addresses = all.iter_mut().map(|tcp| tcp.listen_on(LOOPBACK).unwrap()).collect();
    introduce(addresses, |rank, peer, contact| all[rank].add_peer(peer, Contact { policy, ..contact }));
    all
}

pub fn port_over_shm() -> Vec<Port> {
    ports(hosts(&[0, 1, 2]))
}

/// Ranks 1 and 2 share a host, and reach rank 0 over TCP.
pub fn port_over_both() -> Vec<Port> {
    let mut all = ports(hosts(&[0]).into_iter().chain(hosts(&[1, 2])));
    let addresses = all.iter_mut().map(|port| port.listen(LOOPBACK).unwrap()).collect();
    introduce(addresses, |rank, peer, contact| {
        if !all[rank].shares_memory(peer) {
            all[rank].add_foreign_peer(peer, contact, None).unwrap();
        }
    });
    all
}

/// Endpoints that know no peer yet. If libfabric is missing, the test counts as skipped, which under CI is a failure.
fn endpoints(file: &str, provider: &str) -> Option<Vec<Ofi>> {
    let open = |rank| {
        let request = Request {
            file: file.into(),
            provider: Some(provider),
            hardware_only: false,
            between_hosts: false,
            me: name(rank),
            address: LOOPBACK,
            local_rank: rank,
            local_size: RANKS,
            job_size: RANKS,
            lanes: 1,
        };
        request.open().map(|mut lanes| lanes.remove(0))
    };
    let failure = match (0..RANKS).map(open).collect::<Result<_, _>>() {
        Ok(all) => return Some(all),
        Err(cause) => cause.to_string(),
    };
    assert!(failure.starts_with("cannot load") && std::env::var("CI").as_deref() != Ok("true"), "{failure}");
    let list = File::options()
        .create(true)
        .append(true)
        .open(concat!(env!("CARGO_MANIFEST_DIR"), "/../target/skipped-tests"));
    writeln!(list.unwrap(), "{}: {failure}", std::thread::current().name().unwrap()).unwrap();
    None
}

pub fn ofi(file: &str, provider: &str) -> Option<Vec<Ofi>> {
    let mut all = endpoints(file, provider)?;
    let addresses = Vec::from_iter(all.iter().map(|ofi| ofi.address().unwrap()));
    introduce(vec![(LOOPBACK, 0).into(); RANKS], |rank, peer, contact| {
        all[rank].add_peer(peer, &contact);
        all[rank].set_address(peer, &addresses[peer.index()], true).unwrap();
    });
    Some(all)
}

/// Ranks 1 and 2 share a host, and reach rank 0 through libfabric's `tcp`.
pub fn port_over_ofi(file: &str) -> Option<Vec<Port>> {
    let mut all = ports(hosts(&[0]).into_iter().chain(hosts(&[1, 2])));
    let addresses = all.iter_mut().map(|port| port.listen(LOOPBACK).unwrap()).collect();
    all.iter_mut().zip(endpoints(file, "tcp")?).for_each(|(port, ofi)| port.attach(ofi).unwrap());
    let endpoints = Vec::from_iter(all.iter().map(Port::ofi_contact));
    introduce(addresses, |rank, peer, contact| {
        if !all[rank].shares_memory(peer) {
            all[rank].add_foreign_peer(peer, contact, endpoints[peer.index()].as_ref()).unwrap();
        }
    });
    Some(all)
}
