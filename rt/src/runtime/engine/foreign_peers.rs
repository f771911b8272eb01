//! Endpoints for the processes of other jobs, which are all in the first lane.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};

use rmpi_control::bootstrap::JobInfo;
use rmpi_control::descriptors;
use rmpi_proto::credit_among;
use rmpi_transport::{Contact, OfiContact, Peer, Transport};

use super::{Engine, link_keeper};
use crate::runtime::{connected_jobs, failures, job};

/// What a process of another job may cost: two crossed connections, and a socket to its launcher.
const DESCRIPTORS_EACH: usize = 3;

impl Engine {
    /// Listens on `address`, if it does not yet.
    pub fn listen(&self, address: IpAddr) -> io::Result<SocketAddr> {
        let listening = self.lanes[0].lock().transport().listen(address);
        // A thread that sleeps does not watch the new socket.
        self.fabric.wake_threads();
        listening
    }

    /// This process's endpoint of libfabric, if processes of other jobs can use it. They are on other machines too
    /// if `wide`. The engine must be listening.
    pub fn ofi_contact(&self, job: &JobInfo, wide: bool) -> Option<OfiContact> {
        let contact =
            self.fabric.directory.network.offer_to_other_jobs(job, self.lanes[0].lock().transport(), wide);
        // The endpoint may be new, and a thread that sleeps does not watch it.
        self.fabric.wake_threads();
        contact
    }

    /// Gives a process the next number, and an endpoint. The engine must be listening.
    pub fn add_foreign_peer(&self, contact: Contact, ofi: Option<&OfiContact>) -> io::Result<Peer> {
        descriptors::reserve(DESCRIPTORS_EACH)?;
        if contact.policy.tcp_only_option().is_some() {
            link_keeper::start()?;
        }
        let mut lane = self.lanes[0].lock();
        let peer = lane.add_peer(credit_among(usize::MAX), contact.policy.checksum);
        lane.transport().add_foreign_peer(peer, contact, ofi).map(|()| peer)
    }

    /// Makes sure that this process notices when the other jobs among `peers` are lost, as no launcher will tell it.
    ///
    /// A job that loses a process ends, so to watch one process of each is enough, unless jobs go on without a rank.
    pub fn watch(&self, peers: &[Peer]) {
        let mut jobs = BTreeMap::<_, Vec<_>>::new();
        for (&peer, name) in peers.iter().filter_map(|peer| Some((peer, connected_jobs::name_of(*peer)?))) {
            jobs.entry(name.job).or_default().push(peer);
        }
        let mut lane = self.lanes[0].lock();
        for members in jobs.values() {
            let one = std::slice::from_ref(&members[job::me().index() % members.len()]);
            let watched = if failures::is_tolerated() { members } else { one };
            watched.iter().for_each(|&peer| lane.transport().watch(peer));
        }
    }
}
