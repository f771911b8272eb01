//! Endpoints for the processes of other jobs, which are all in the first lane.

use std::io;
use std::net::{IpAddr, SocketAddr};

use rmpi_control::bootstrap::JobInfo;
use rmpi_control::descriptors;
use rmpi_proto::credit_among;
use rmpi_transport::{Contact, OfiContact, Peer};

use super::Engine;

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
        let contact = self.fabric.network.offer_to_other_jobs(job, self.lanes[0].lock().transport(), wide);
        // The endpoint may be new, and a thread that sleeps does not watch it.
        self.fabric.wake_threads();
        contact
    }

    /// Gives a process the next number, and an endpoint. The engine must be listening.
    pub fn add_foreign_peer(
        &self,
        contact: Contact,
        ofi: Option<&OfiContact>,
        checksum: bool,
    ) -> io::Result<Peer> {
        descriptors::reserve(DESCRIPTORS_EACH)?;
        let mut lane = self.lanes[0].lock();
        let peer = lane.add_peer(credit_among(usize::MAX), checksum);
        lane.transport().add_foreign_peer(peer, contact, ofi).map(|()| peer)
    }
}
