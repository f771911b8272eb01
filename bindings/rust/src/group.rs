//! Groups of processes.

use rmpi_rt::Rank;

use crate::Result;
use crate::envelope::ToRank;

/// An ordered set of processes, from which [`Comm::create`](crate::Comm::create) makes a communicator.
///
/// ```
/// # let world = rmpi::init()?.world();
/// let even = world.group().include((0..world.size()).step_by(2))?;
/// assert_eq!(world.create(&even)?.is_some(), world.rank() % 2 == 0);
/// # Ok::<(), rmpi::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group(pub(crate) rmpi_rt::object::group::Group);

fn listed(ranks: impl IntoIterator<Item = usize>) -> Result<Vec<Rank>> {
    ranks.into_iter().map(usize::to_rank).collect()
}

impl Group {
    /// The number of members.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// This process's rank, if it is a member.
    pub fn rank(&self) -> Result<Option<usize>> {
        Ok(self.0.rank_of(rmpi_rt::runtime::process::get()?.me()).map(|rank| rank.0 as usize))
    }

    /// The rank in `other` of the member with this `rank`, if it is in both.
    pub fn translate(&self, rank: usize, other: &Group) -> Result<Option<usize>> {
        Ok(other.0.rank_of(self.0.peer(rank.to_rank()?)?).map(|rank| rank.0 as usize))
    }

    /// The members with these ranks, in the order given.
    pub fn include(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Group> {
        Ok(Group(self.0.include(&listed(ranks)?)?))
    }

    /// The members other than those with these ranks.
    pub fn exclude(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Group> {
        Ok(Group(self.0.exclude(&listed(ranks)?)?))
    }

    /// This group, then the members of `other` that it lacks.
    pub fn union(&self, other: &Group) -> Group {
        Group(self.0.union(&other.0))
    }

    /// The members that are also in `other`.
    pub fn intersection(&self, other: &Group) -> Group {
        Group(self.0.intersection(&other.0))
    }

    /// The members that are not in `other`.
    pub fn difference(&self, other: &Group) -> Group {
        Group(self.0.difference(&other.0))
    }
}
