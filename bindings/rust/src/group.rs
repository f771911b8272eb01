//! Groups of processes.

use std::fmt;

use rmpi_dispatch::Shared;
use rmpi_dispatch::functions::group;
use rmpi_rt::Rank;

use crate::Result;
use crate::envelope::ToRank;

/// An ordered set of processes, from which [`Comm::create`](crate::Comm::create) and
/// [`Comm::from_group`](crate::Comm::from_group) make a communicator.
///
/// ```
/// # let world = rmpi::init()?.world();
/// let even = world.group().include((0..world.size()).step_by(2))?;
/// assert_eq!(world.create(&even)?.is_some(), world.rank() % 2 == 0);
/// # Ok::<(), rmpi::Error>(())
/// ```
#[derive(Clone)]
pub struct Group(pub(crate) Shared<group::Group>);

impl PartialEq for Group {
    fn eq(&self, other: &Group) -> bool {
        group::is_identical(&self.0, &other.0)
    }
}

impl Eq for Group {}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("size", &self.size()).finish_non_exhaustive()
    }
}

fn listed(ranks: impl IntoIterator<Item = usize>) -> Result<Vec<Rank>> {
    ranks.into_iter().map(usize::to_rank).collect()
}

impl Group {
    /// The number of members.
    pub fn size(&self) -> usize {
        group::size(&self.0)
    }

    /// This process's rank, if it is a member.
    pub fn rank(&self) -> Result<Option<usize>> {
        Ok(group::rank(&self.0)?.map(|rank| rank.0 as usize))
    }

    /// The rank in `other` of the member with this `rank`, if it is in both.
    pub fn translate(&self, rank: usize, other: &Group) -> Result<Option<usize>> {
        Ok(group::translate(&self.0, rank.to_rank()?, &other.0)?.map(|rank| rank.0 as usize))
    }

    /// The members with these ranks, in the order given.
    pub fn include(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Group> {
        Ok(Group(group::include(&self.0, listed(ranks)?)?))
    }

    /// The members other than those with these ranks.
    pub fn exclude(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Group> {
        Ok(Group(group::exclude(&self.0, listed(ranks)?)?))
    }

    /// This group, then the members of `other` that it lacks.
    pub fn union(&self, other: &Group) -> Group {
        Group(group::union(&self.0, &other.0))
    }

    /// The members that are also in `other`.
    pub fn intersection(&self, other: &Group) -> Group {
        Group(group::intersection(&self.0, &other.0))
    }

    /// The members that are not in `other`.
    pub fn difference(&self, other: &Group) -> Group {
        Group(group::difference(&self.0, &other.0))
    }
}
