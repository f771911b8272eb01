//! Making intercommunicators, and merging them. An argument that is an error makes the call fail on the others too.

use rmpi_rt::object::errhandler::ErrhandlerCell;
use rmpi_rt::{Rank, Result, Tag, comm};

use super::comm::Comm;
use super::group::Group;
use crate::table::functions;
use crate::{Shared, entry};

functions!(
    /// `MPI_Comm_remote_group`.
    pub fn remote_group(comm: &Shared<Comm>) -> Result<Shared<Group>> {
        Ok(Shared::new(comm.get().remote_group()?.clone()))
    }

    /// `MPI_Intercomm_create`.
    pub fn create(
        local: &Shared<Comm>,
        leader: Result<Rank>,
        bridge: &Shared<Comm>,
        remote_leader: Result<Rank>,
        tag: Result<Tag>,
    ) -> Result<Shared<Comm>> {
        let ready = leader.clone().and(tag.clone()).map(drop);
        let open = || Ok((&**bridge.enter()?, remote_leader?));
        local
            .enter()?
            .intercomm((leader.unwrap_or(Rank::NULL), ready), open, tag.unwrap_or(Tag::ANY))
            .map(Shared::new)
    }

    /// `MPI_Intercomm_create_from_groups`.
    pub fn from_groups(
        local: &Shared<Group>,
        leader: Result<Rank>,
        remote: &Shared<Group>,
        remote_leader: Result<Rank>,
        tag: &str,
    ) -> Result<Option<Shared<Comm>>> {
        entry::enter()?;
        let errhandler = leader.clone().map(|_| ErrhandlerCell::default());
        let local = (&**local.get(), leader.unwrap_or(Rank::NULL));
        let remote = || Ok((Group::clone(remote.get()), remote_leader?));
        Ok(comm::from_groups(local, remote, tag.as_bytes(), errhandler)?.map(Shared::new))
    }

    /// `MPI_Intercomm_merge`.
    pub fn merge(comm: &Shared<Comm>, high: bool) -> Result<Shared<Comm>> {
        comm.enter()?.merge(high).map(Shared::new)
    }
);
