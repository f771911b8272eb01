//! One member's state in one agreement, from its start to its decision.
//!
//! Packets and failures only add to what it knows. [`Instance::advance`] then sends whatever has become due.

use std::collections::BTreeMap;
use std::sync::Arc;

use rmpi_transport::Peer;

use super::packet::{Kind, Packet, Summary};
use super::tree::Tree;
use super::{Contribution, Decision, Outbox};

/// What has passed between this member and a neighbour in the tree, in one direction or the other.
#[derive(Clone, Copy, Default)]
struct Edge {
    /// The child has sent its summary.
    contributed: bool,
    /// The last ballot that the parent has sent down.
    proposed: Option<usize>,
    /// The last ballot that the child has accepted.
    accepted: Option<usize>,
    /// The neighbour has decided.
    committed: bool,
}

struct Proposal {
    ballot: usize,
    summary: Summary,
}

pub(super) struct Instance {
    id: u64,
    members: Arc<[Peer]>,
    tree: Tree,
    /// By the neighbour's place.
    edges: BTreeMap<usize, Edge>,
    /// This member's contribution, and those that have come from below.
    gathered: Summary,
    /// The proposal with the highest ballot so far.
    proposal: Option<Proposal>,
    /// Some member has decided.
    committed: bool,
}

impl Instance {
    pub fn new(id: u64, members: Arc<[Peer]>, tree: Tree, mine: &Contribution) -> Instance {
        let gathered = Summary::of(mine);
        Instance { id, members, tree, edges: BTreeMap::new(), gathered, proposal: None, committed: false }
    }

    pub fn peer_failed(&mut self, peer: Peer) {
        if let Some(member) = self.members.iter().position(|&member| member == peer) {
            self.tree.remove(member);
        }
    }

    /// Whether a member that keeps to the protocol could have sent this.
    pub fn fits(&self, from: Peer, packet: &Packet) -> bool {
        let me = self.tree.me;
        let direction_fits = match packet.kind {
            Kind::Contribute | Kind::Rejoin | Kind::Accept => packet.sender > me,
            Kind::Propose => packet.sender < me,
            Kind::Commit => self.proposal.is_some(),
        };
        direction_fits
            && packet.receiver == me
            && self.members.get(packet.sender) == Some(&from)
            && packet.summary.failed.iter().all(|member| member < self.members.len() && member != me)
    }

    /// Takes a packet that [`fits`](Self::fits).
    pub fn receive(&mut self, Packet { kind, sender, ballot, summary, .. }: Packet) {
        // The sender may have heard of failures sooner. After this it is a neighbour here too, or dead.
        self.tree.join(sender);
        summary.failed.iter().for_each(|member| self.tree.remove(member));
        let edge = self.edges.entry(sender).or_default();
        match kind {
            Kind::Contribute | Kind::Rejoin => {
                edge.contributed = true;
                self.gathered.combine(&summary);
            }
            Kind::Propose if self.proposal.as_ref().is_none_or(|held| held.ballot < ballot) => {
                self.proposal = Some(Proposal { ballot, summary });
            }
            Kind::Propose => {}
            Kind::Accept => edge.accepted = Some(ballot),
            Kind::Commit => (edge.committed, self.committed) = (true, true),
        }
    }

    /// Sends what is due. Returns the decision once there is one, and must not be called after that.
    pub fn advance(&mut self, outbox: &mut Outbox) -> Option<Decision> {
        let (parent, children) = (self.tree.parent(), self.tree.children());
        if !self.committed {
            self.gather(parent, &children, outbox);
            self.spread_proposal(parent, &children, outbox);
        }
        if !self.committed {
            return None;
        }
        for neighbour in children.into_iter().chain(parent) {
            if !self.edge(neighbour).committed {
                self.send(Kind::Commit, neighbour, Summary::default(), outbox);
            }
        }
        self.proposal.as_ref().map(|proposal| proposal.summary.decision())
    }

    /// Passes the subtree's summary up. At the root, makes the proposal.
    fn gather(&mut self, parent: Option<usize>, children: &[usize], outbox: &mut Outbox) {
        let me = self.tree.me;
        // A proposal shows that this member has had a contribution from all who live below it.
        if self.proposal.is_none() && !children.iter().all(|&child| self.edge(child).contributed) {
            return;
        }
        self.gathered.failed.unite(self.tree.dead());
        match (parent, &mut self.proposal) {
            (Some(parent), _) => {
                if !std::mem::replace(&mut self.edge(parent).contributed, true) {
                    let kind = if self.proposal.is_some() { Kind::Rejoin } else { Kind::Contribute };
                    self.send(kind, parent, self.gathered.clone(), outbox);
                }
            }
            // An earlier root may have decided on this value, so it must stay.
            (None, Some(proposal)) => proposal.ballot = me,
            (None, None) => self.proposal = Some(Proposal { ballot: me, summary: self.gathered.clone() }),
        }
    }

    /// Passes the proposal down, and its acceptance up. At the root, commits once all have accepted.
    fn spread_proposal(&mut self, parent: Option<usize>, children: &[usize], outbox: &mut Outbox) {
        let Some(Proposal { ballot, summary }) = &self.proposal else { return };
        let (ballot, summary) = (*ballot, summary.clone());
        let mut all_accept = true;
        for &child in children {
            let edge = self.edge(child);
            if edge.accepted != Some(ballot) {
                all_accept = false;
                if edge.proposed.replace(ballot) != Some(ballot) {
                    self.send(Kind::Propose, child, summary.clone(), outbox);
                }
            }
        }
        match parent {
            _ if !all_accept => {}
            None => self.committed = true,
            Some(parent) => {
                if self.edge(parent).accepted.replace(ballot) != Some(ballot) {
                    self.send(Kind::Accept, parent, Summary::default(), outbox);
                }
            }
        }
    }

    fn ballot(&self) -> Option<usize> {
        self.proposal.as_ref().map(|proposal| proposal.ballot)
    }

    fn edge(&mut self, neighbour: usize) -> &mut Edge {
        self.edges.entry(neighbour).or_default()
    }

    fn send(&self, kind: Kind, receiver: usize, summary: Summary, outbox: &mut Outbox) {
        let ballot = self.ballot().unwrap_or(0);
        let packet = Packet { kind, id: self.id, sender: self.tree.me, receiver, ballot, summary };
        outbox.push_back((self.members[receiver], packet.encode()));
    }
}
