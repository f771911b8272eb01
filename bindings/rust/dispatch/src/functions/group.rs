//! Groups of processes.

pub use rmpi_rt::object::group::Group;
use rmpi_rt::runtime::process;
use rmpi_rt::{Rank, Result};

use crate::Shared;
use crate::table::functions;

functions!(
    /// `MPI_Group_size`.
    pub fn size(group: &Shared<Group>) -> usize {
        group.get().size()
    }

    /// Whether both have the same members in the same order.
    pub fn is_identical(group: &Shared<Group>, other: &Shared<Group>) -> bool {
        group.get() == other.get()
    }

    /// `MPI_Group_rank`.
    pub fn rank(group: &Shared<Group>) -> Result<Option<Rank>> {
        Ok(group.get().rank_of(process::me()?))
    }

    /// `MPI_Group_translate_ranks`, for one.
    pub fn translate(group: &Shared<Group>, rank: Rank, other: &Shared<Group>) -> Result<Option<Rank>> {
        Ok(other.get().rank_of(group.get().peer(rank)?))
    }

    /// `MPI_Group_incl`.
    pub fn include(group: &Shared<Group>, ranks: Vec<Rank>) -> Result<Shared<Group>> {
        group.get().include(&ranks).map(Shared::new)
    }

    /// `MPI_Group_excl`.
    pub fn exclude(group: &Shared<Group>, ranks: Vec<Rank>) -> Result<Shared<Group>> {
        group.get().exclude(&ranks).map(Shared::new)
    }

    /// `MPI_Group_union`.
    pub fn union(group: &Shared<Group>, other: &Shared<Group>) -> Shared<Group> {
        Shared::new(group.get().union(other.get()))
    }

    /// `MPI_Group_intersection`.
    pub fn intersection(group: &Shared<Group>, other: &Shared<Group>) -> Shared<Group> {
        Shared::new(group.get().intersection(other.get()))
    }

    /// `MPI_Group_difference`.
    pub fn difference(group: &Shared<Group>, other: &Shared<Group>) -> Shared<Group> {
        Shared::new(group.get().difference(other.get()))
    }
);
