//! Uniform agreement among processes of which any may die: what `MPIX_Comm_agree` and `MPIX_Comm_shrink` rest on.
//!
//! `docs/agreement.md` gives the packets, the states and the proof. In short, contributions go up a tree, and the
//! root's proposal goes down. Acceptances go up again, and then the word to commit goes down. So nobody decides
//! before every living member holds the value, and a member that has decided need not remember anything.
//!
//! The owner of an [`Agreements`] must see to this:
//!
//! - Packets between two living processes arrive once and in order. A dead one's last packets may be lost.
//! - Only a process that has ended is reported as failed, and each is reported to every survivor in the end.
//! - Packets are passed to [`Agreements::receive`] even while no agreement is in progress.

mod instance;
mod member_set;
mod packet;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use rmpi_transport::Peer;

use self::instance::Instance;
pub use self::packet::longest_packet;
use self::packet::{Kind, Packet};
use self::tree::Tree;
use crate::Failure;
use crate::ids::Context;

/// The children of a member while none has failed. Up to nine members then talk only to the first.
const RADIX: usize = 8;

/// What one member brings.
#[derive(Clone, Debug, Default)]
pub struct Contribution {
    /// The bits that are combined by AND.
    pub flag: u32,
    /// 1 in the second group of an intercommunicator, and otherwise 0.
    pub side: usize,
    /// The members whose failure the program has acknowledged.
    pub acknowledged: Vec<usize>,
    /// Values of which the greatest is wanted.
    pub numbers: [u64; 3],
}

/// What every member that decides gets, even one that dies afterwards.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// For each side, the AND of its flags.
    pub flags: [u32; 2],
    /// Dead members, in order. Among them are all whose contribution is missing, and all that a contributor knew to
    /// have failed when it started.
    pub failed: Vec<usize>,
    /// Some contributor had not acknowledged one of them.
    pub unacknowledged: bool,
    /// The greatest of each of the numbers.
    pub numbers: [u64; 3],
}

/// Packets that wait to be sent, each with its destination.
type Outbox = VecDeque<(Peer, Vec<u8>)>;

/// One process's part in all its agreements.
pub struct Agreements {
    radix: usize,
    /// By id. An agreement leaves when it is decided.
    running: BTreeMap<u64, Instance>,
    /// Decisions that have not been taken yet.
    decided: BTreeMap<u64, Decision>,
    /// Contributions to agreements that this process has not started yet.
    early: Vec<(Peer, Packet)>,
    failed: BTreeSet<Peer>,
    outbox: Outbox,
}

impl Default for Agreements {
    fn default() -> Self {
        Self::new()
    }
}

impl Agreements {
    /// With no agreement in progress, and no failure known.
    pub const fn new() -> Self {
        Self::with_radix(RADIX)
    }

    /// A low radix gives tests a deep tree with few members.
    pub(crate) const fn with_radix(radix: usize) -> Self {
        Agreements {
            radix,
            running: BTreeMap::new(),
            decided: BTreeMap::new(),
            early: Vec::new(),
            failed: BTreeSet::new(),
            outbox: VecDeque::new(),
        }
    }

    /// Takes part in an agreement as `members[me]`.
    ///
    /// All members give the same `id`, which no other agreement ever has, and list the members in the same order.
    pub fn start(&mut self, id: Context, members: Arc<[Peer]>, me: usize, mine: Contribution) {
        let mut tree = Tree::new(self.radix, members.len(), me);
        let dead = (0..members.len()).filter(|&member| self.failed.contains(&members[member]));
        dead.chain(mine.acknowledged.iter().copied()).for_each(|member| tree.remove(member));
        let mut instance = Instance::new(id.0, members, tree, &mine);
        for (from, packet) in self.early.extract_if(.., |(_, packet)| packet.id == id.0) {
            assert!(instance.fits(from, &packet), "the members of an agreement disagree on who they are");
            instance.receive(packet);
        }
        assert!(self.running.insert(id.0, instance).is_none(), "two agreements have the same id");
        self.advance(id.0);
    }

    /// Takes a packet that another process's [`next_packet`](Self::next_packet) has given.
    pub fn receive(&mut self, from: Peer, bytes: &[u8]) -> Result<(), Failure> {
        let packet = Packet::decode(bytes).ok_or(Failure::Malformed { from })?;
        if self.failed.contains(&from) {
            return Ok(());
        }
        let id = packet.id;
        match (self.running.get_mut(&id), packet.kind) {
            (Some(instance), _) if !instance.fits(from, &packet) => return Err(Failure::Malformed { from }),
            (Some(instance), _) => {
                instance.receive(packet);
                self.advance(id);
            }
            (None, Kind::Contribute) => self.early.push((from, packet)),
            // The sender holds a proposal, which cannot be made until this process has started. So it has decided.
            (None, Kind::Rejoin | Kind::Propose) => {
                self.outbox.push_back((from, packet.commit_in_reply().encode()));
            }
            // Whoever sends an acceptance has been sent the commit, or has sent a rejoin first.
            (None, Kind::Accept | Kind::Commit) => {}
        }
        Ok(())
    }

    /// Notes that a process has ended, for the agreements in progress and for all later ones.
    pub fn peer_failed(&mut self, peer: Peer) {
        if !self.failed.insert(peer) {
            return;
        }
        self.early.retain(|&(from, _)| from != peer);
        self.running.values_mut().for_each(|instance| instance.peer_failed(peer));
        for id in Vec::from_iter(self.running.keys().copied()) {
            self.advance(id);
        }
    }

    /// The next packet to send, and to whom. Any of the three inputs may have made some.
    pub fn next_packet(&mut self) -> Option<(Peer, Vec<u8>)> {
        self.outbox.pop_front()
    }

    /// The decision, once there is one. It is given once, and nothing of the agreement is kept after that.
    pub fn take_decision(&mut self, id: Context) -> Option<Decision> {
        self.decided.remove(&id.0)
    }

    /// Whether nothing is held but the list of failed processes.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.decided.is_empty() && self.early.is_empty() && self.outbox.is_empty()
    }

    fn advance(&mut self, id: u64) {
        if let Some(decision) = self.running.get_mut(&id).and_then(|it| it.advance(&mut self.outbox)) {
            self.running.remove(&id);
            self.decided.insert(id, decision);
        }
    }
}
