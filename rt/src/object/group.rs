//! Groups: ordered sets of processes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rmpi_transport::Peer;

use crate::base::memory;
use crate::object::session::Session;
use crate::{Rank, Result, ensure};

/// How alike two groups or communicators are. The numbers are those of the standard ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(i32)]
pub enum Comparison {
    /// The same communicator, or groups with the same members in the same order.
    Identical = 201,
    /// Different communicators with the same members in the same order.
    Congruent = 202,
    /// The same members in another order.
    Similar = 203,
    /// Different members.
    Unequal = 204,
}

/// An ordered set of processes. A clone shares the list.
#[derive(Clone, Debug, Default)]
pub struct Group(Arc<[Peer]>, Option<Arc<Session>>);

impl PartialEq for Group {
    fn eq(&self, other: &Group) -> bool {
        self.0 == other.0
    }
}

impl Eq for Group {}

impl FromIterator<Peer> for Group {
    fn from_iter<I: IntoIterator<Item = Peer>>(members: I) -> Self {
        Self(members.into_iter().collect(), None)
    }
}

impl Group {
    /// The members, by rank.
    #[inline]
    pub fn peers(&self) -> &Arc<[Peer]> {
        &self.0
    }

    /// The session that it comes from, or `None` in the world model.
    pub fn session(&self) -> Option<&Arc<Session>> {
        self.1.as_ref()
    }

    pub(crate) fn in_session(self, session: Option<&Arc<Session>>) -> Group {
        Group(self.0, session.cloned())
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// The rank of `peer`, if it is a member.
    pub fn rank_of(&self, peer: Peer) -> Option<Rank> {
        self.0.iter().position(|&member| member == peer).map(|rank| Rank(rank as i32))
    }

    /// The member with this rank.
    pub fn peer(&self, rank: Rank) -> Result<Peer> {
        let size = self.size();
        ensure!((rank.0 as usize) < size, Rank, "rank {rank} is not in a group of {size} processes");
        Ok(self.0[rank.0 as usize])
    }

    /// The ranks in `other` of the given members, or `None` for those that it lacks.
    pub fn translate(&self, ranks: &[Rank], other: &Group) -> Result<Vec<Option<Rank>>> {
        // An index of the other group pays only when several ranks are looked up.
        let index: Option<HashMap<Peer, Rank>> =
            (ranks.len() > 8).then(|| other.0.iter().copied().zip((0..).map(Rank)).collect());
        let find =
            |peer| index.as_ref().map_or_else(|| other.rank_of(peer), |index| index.get(&peer).copied());
        let translate = |&rank| if rank == Rank::NULL { Ok(Some(rank)) } else { self.peer(rank).map(find) };
        memory::try_collect(ranks.iter().map(translate))
    }

    /// Compares members and order.
    pub fn compare(&self, other: &Group) -> Comparison {
        if self == other {
            Comparison::Identical
        } else if self.size() == other.size() && self.difference(other).size() == 0 {
            Comparison::Similar
        } else {
            Comparison::Unequal
        }
    }

    /// This group, then the members of `other` that it lacks.
    pub fn union(&self, other: &Group) -> Group {
        let members = self.0.iter().chain(other.difference(self).0.iter()).copied().collect();
        Group(members, self.session().or(other.session()).cloned())
    }

    /// The members that are also in `other`, in this group's order.
    pub fn intersection(&self, other: &Group) -> Group {
        self.select(other, true)
    }

    /// The members that are not in `other`.
    pub fn difference(&self, other: &Group) -> Group {
        self.select(other, false)
    }

    fn select(&self, other: &Group, shared: bool) -> Group {
        let others: HashSet<&Peer> = other.0.iter().collect();
        Group(self.0.iter().filter(|peer| others.contains(peer) == shared).copied().collect(), self.1.clone())
    }

    /// The members with these ranks, in the order given.
    pub fn include(&self, ranks: &[Rank]) -> Result<Group> {
        let mut seen = vec![false; self.size()];
        let pick = |&rank: &Rank| {
            let peer = self.peer(rank)?;
            ensure!(
                !std::mem::replace(&mut seen[rank.0 as usize], true),
                Rank,
                "rank {rank} is listed twice"
            );
            Ok(peer)
        };
        Ok(Group(ranks.iter().map(pick).collect::<Result<_>>()?, self.1.clone()))
    }

    /// The members other than those with these ranks.
    pub fn exclude(&self, ranks: &[Rank]) -> Result<Group> {
        Ok(self.difference(&self.include(ranks)?))
    }

    /// The ranks that triplets of first rank, last rank and stride stand for.
    pub fn expand(&self, ranges: &[[i32; 3]]) -> Result<Vec<Rank>> {
        let size = self.size();
        let mut ranks = Vec::new();
        for range in ranges {
            let [first, last, stride] = range.map(i64::from);
            ensure!(
                stride != 0 && (last - first) * stride.signum() >= 0,
                Arg,
                "a stride of {stride} does not lead from rank {first} to rank {last}"
            );
            for step in 0..=(last - first) / stride {
                let rank = first + step * stride;
                ensure!(
                    (0..size as i64).contains(&rank),
                    Arg,
                    "the range {range:?} reaches rank {rank}, which is not in a group of {size} processes"
                );
                ranks.push(Rank(rank as i32));
            }
            ensure!(ranks.len() <= size, Arg, "the range {range:?} repeats a rank of an earlier range");
        }
        Ok(ranks)
    }
}
