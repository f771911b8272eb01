//! Frames and RDMA through libfabric: one lane's reliable datagram endpoint.
//!
//! Frames travel in packets, from and to registered buffers. libfabric may complete those in any order,
//! so each carries its position in the pair's stream. Each also acknowledges the opposite stream. That bounds what a
//! provider must hold for a receiver, and tells when nothing is in transit. libfabric reports no peer's death, so
//! `liveness` asks over TCP when acknowledgements stay away.

mod adapter;
mod buffers;
mod burst;
mod endpoint;
mod frames;
mod library;
mod link;
mod liveness;
mod open;
mod packet;
mod provider;
mod rdma;
mod receive;
mod send;
mod sys;
mod tail;
#[cfg(all(test, not(loom)))]
mod tests;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::OwnedFd;

use rmpi_control::ProcessName;

use self::adapter::Domain;
use self::buffers::{PacketBuffer, Pool};
use self::burst::{Burst, Timer};
pub use self::burst::{FlushTimer, TimerNeed};
use self::endpoint::{Completion, Endpoint};
pub use self::library::THREAD_NAME;
use self::link::Link;
use self::liveness::Watch;
pub(crate) use self::open::{Provider, Request, adapter_name, library_file};
use self::rdma::Transfers;
pub use self::rdma::{BYTES_READ, BYTES_WRITTEN};
use self::receive::Arrival;
use self::send::Packet;
use crate::frame::Fault;
use crate::tcp::{Contact, Siblings};
use crate::{Peer, PeerTable};

/// Slabs of receive buffers. When more packets come at once, the provider holds them or has them sent again.
const RECEIVE_SLABS: usize = 4;

/// What an operation is for.
#[derive(Clone, Copy)]
enum Purpose {
    Receive(PacketBuffer),
    Send(Peer, PacketBuffer),
    SendTail(Peer),
    ReceiveTail(Peer),
    /// A chunk of the RDMA transfer with this index.
    Chunk(usize),
}

/// One lane's libfabric [`Transport`](crate::Transport).
pub(crate) struct Ofi {
    /// It comes first, so that it is closed before the buffers are unmapped.
    endpoint: Endpoint<Purpose>,
    domain: Domain,
    /// The provider sends nothing, not even what it injects, until its completion queue is read.
    sends_need_progress: bool,
    /// Long bodies have [tails](tail).
    sends_tails: bool,
    me: ProcessName,
    send_buffers: Pool,
    /// Those that are free have yet to be posted.
    receive_buffers: Pool,
    links: PeerTable<Link>,
    /// Frames go to some peer this way.
    pub(crate) is_chosen: bool,
    /// This process's token in its job, and that of the job's first process.
    tokens: (u64, u64),
    /// The number of processes in the job, if they may send to this one.
    siblings: u32,
    /// Those of them whose packets have come before they had an address here. The owner takes them.
    pub(crate) newcomers: Vec<Peer>,
    /// The peer that each token names, for those that have been added one by one.
    senders: HashMap<u64, Peer>,
    /// The packet that frames are being added to.
    open: Option<Packet>,
    burst: Burst,
    timer: Timer,
    /// Peers with a packet, an acknowledgement or RDMA that the next poll should try to post.
    pending: VecDeque<Peer>,
    /// Packets whose frames are next to be delivered.
    arrivals: VecDeque<Arrival>,
    /// The memory of the last frame whose tail had no place, for the next.
    spare_storage: Vec<u8>,
    transfers: Transfers,
    watch: Watch,
    /// Empty between calls.
    completions: Vec<Completion<Purpose>>,
    /// Faults that no poll has returned yet.
    faults: VecDeque<Fault>,
    polls: u32,
    /// Thorough polls since something last happened.
    idle_polls: u32,
    /// The last of those has shown that whatever comes next makes the endpoint's descriptor readable.
    may_sleep: bool,
    /// This process may exit soon, which would lose packets that have only been injected.
    is_leaving: bool,
}

// SAFETY: its pointers name libfabric's objects and memory that it owns or has been lent. It uses them only through
// `&mut self`, which is the serial access that `FI_THREAD_DOMAIN` asks for, on any thread.
unsafe impl Send for Ofi {}

impl Ofi {
    fn new(endpoint: Endpoint<Purpose>, domain: Domain, me: ProcessName) -> io::Result<Ofi> {
        let mut ofi = Ofi {
            sends_tails: domain.provider == "tcp" && !endpoint.needs_local_registration(),
            endpoint,
            sends_need_progress: domain.provider == "sockets",
            domain,
            me,
            send_buffers: Pool::default(),
            receive_buffers: Pool::default(),
            links: PeerTable::new(0),
            tokens: (0, 0),
            siblings: 0,
            newcomers: Vec::new(),
            is_chosen: false,
            senders: HashMap::new(),
            open: None,
            burst: Burst::default(),
            timer: Timer::default(),
            pending: VecDeque::new(),
            arrivals: VecDeque::new(),
            spare_storage: Vec::new(),
            transfers: Transfers::default(),
            watch: Watch::new(),
            completions: Vec::new(),
            faults: VecDeque::new(),
            polls: 0,
            idle_polls: 0,
            may_sleep: false,
            is_leaving: false,
        };
        ofi.send_buffers.grow(&mut ofi.endpoint, sys::FI_SEND)?;
        for _ in 0..RECEIVE_SLABS {
            ofi.receive_buffers.grow(&mut ofi.endpoint, sys::FI_RECV)?;
        }
        ofi.receive_buffers.free.truncate(ofi.endpoint.receive_limit);
        ofi.post_receives().map(|()| ofi)
    }

    pub(crate) fn provider(&self) -> Provider {
        Provider { name: self.domain.provider.clone(), address_format: self.domain.address_format }
    }

    /// Its provider and domain, in words.
    pub(crate) fn describe(&self) -> String {
        format!("provider {}, domain {}", self.domain.provider, self.domain.name)
    }

    pub(crate) fn is_hardware(&self) -> bool {
        self.domain.is_hardware()
    }

    /// What peers give to [`set_address`](Self::set_address).
    pub(crate) fn address(&self) -> io::Result<Vec<u8>> {
        self.endpoint.address()
    }

    /// A descriptor that is readable when a poll has work, if the provider has one.
    pub(crate) fn readiness(&self) -> io::Result<Option<OwnedFd>> {
        self.endpoint.readiness()
    }

    /// Lets the processes of this job send to this one. It comes before any peer is added.
    pub(crate) fn join_job(&mut self, Siblings { count, key, policy }: &Siblings) {
        self.tokens = (packet::token(key, self.me), packet::token(key, ProcessName { index: 0, ..self.me }));
        (self.links, self.siblings) = (PeerTable::new(*count as usize), *count);
        self.watch.timeout = policy.timeout;
    }

    /// The peer that a token names.
    #[inline]
    fn sender(&mut self, token: u64) -> Option<Peer> {
        let sibling =
            packet::index_in_job(token, self.tokens.1).filter(|&index| index < self.siblings).map(Peer);
        self.newcomers.extend(sibling.filter(|&peer| self.links.get(peer).is_none()));
        sibling.or_else(|| self.senders.get(&token).copied())
    }

    /// Lets a process send to this one. Both know the key.
    pub(crate) fn add_peer(&mut self, peer: Peer, Contact { name, key, policy, .. }: &Contact) {
        self.senders.insert(packet::token(key, *name), peer);
        self.links.insert(peer, Link::new(packet::token(key, self.me), name.job != self.me.job));
        self.watch.timeout = self.watch.timeout.max(policy.timeout);
    }

    /// Says where a peer is, so that its packets can be acknowledged. If `chosen`, frames go to it this way too.
    pub(crate) fn set_address(&mut self, peer: Peer, address: &[u8], chosen: bool) -> io::Result<()> {
        let address = self.endpoint.insert(address)?;
        let link = self.link(peer);
        (link.address, link.is_chosen) = (Some(address), chosen);
        self.is_chosen |= chosen;
        Ok(())
    }

    /// Whether frames to `peer` go this way.
    #[inline]
    pub(crate) fn reaches(&self, peer: Peer) -> bool {
        self.links.get(peer).is_some_and(|link| link.is_chosen)
    }

    /// From now on, a frame counts as flushed only once the provider has completed it.
    pub(crate) fn prepare_to_exit(&mut self) {
        self.is_leaving = true;
    }

    #[inline]
    fn link(&mut self, peer: Peer) -> &mut Link {
        self.links.get_or_make(peer, || Link::new(self.tokens.0, false))
    }

    /// Has the next poll post what waits for `peer`.
    fn mark_pending(&mut self, peer: Peer) {
        if !std::mem::replace(&mut self.link(peer).is_pending, true) {
            self.pending.push_back(peer);
        }
    }

    /// Gives up on a peer. Nothing is sent to it afterwards, since that would arrive in place of what was lost.
    #[cold]
    fn fail(&mut self, peer: Peer, cause: io::Error) {
        let link = &mut self.links[peer];
        if link.failure.is_none() {
            let undelivered = !link.is_delivered();
            link.failure = Some(cause.to_string().into());
            self.send_buffers.free.extend(link.refused.take().map(|packet| packet.buffer));
            link.outgoing_tail = None;
            self.faults.push_back(Fault::Lost { peer, undelivered, cause });
        }
    }
}
