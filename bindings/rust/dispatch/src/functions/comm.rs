//! Communicators, and the ways to make one from another.

use rmpi_rt::base::info::Info;
pub use rmpi_rt::comm::Comm;
use rmpi_rt::comm::topology::{Axis, Cart, Topology};
use rmpi_rt::comm::{self, Split};
use rmpi_rt::object::errhandler::ErrhandlerCell;
use rmpi_rt::{Error, Result, Tag};

use super::group::Group;
use crate::marshal::marshal_as;
use crate::table::functions;
use crate::{Shared, entry};

marshal_as!(Axis, (i32, bool), |axis| (axis.len, axis.periodic), |(len, periodic)| Axis { len, periodic });

functions!(
    /// This process's rank, and the size of its group.
    pub fn place(comm: &Shared<Comm>) -> (usize, usize) {
        (comm.get().rank().0 as usize, comm.get().size())
    }

    /// `MPI_Comm_test_inter`.
    pub fn is_inter(comm: &Shared<Comm>) -> bool {
        comm.get().is_inter()
    }

    /// `MPI_Comm_group`.
    pub fn group(comm: &Shared<Comm>) -> Shared<Group> {
        Shared::new(comm.get().group().clone())
    }

    /// Takes part in a constructor with bad arguments, which makes it fail on the other ranks too.
    pub fn fail_constructor(comm: &Shared<Comm>, cause: Error) -> Result<()> {
        comm.enter().map(|comm| drop(comm.fail_constructor(cause)))
    }

    /// `MPI_Comm_dup`.
    pub fn duplicate(comm: &Shared<Comm>) -> Result<Shared<Comm>> {
        comm.enter()?.dup().map(Shared::new)
    }

    /// `MPI_Comm_split`.
    pub fn split(comm: &Shared<Comm>, color: i32, key: i32) -> Result<Option<Shared<Comm>>> {
        Ok(comm.enter()?.split(Some(color), key)?.map(Shared::new))
    }

    /// `MPI_Comm_split_type` with `MPI_COMM_TYPE_SHARED`.
    pub fn split_shared(comm: &Shared<Comm>) -> Result<Option<Shared<Comm>>> {
        Ok(comm.enter()?.split_type(Some(Split::Shared), 0, &Info::new())?.map(Shared::new))
    }

    /// `MPI_Comm_create_group`.
    pub fn create_group(
        comm: &Shared<Comm>,
        group: &Shared<Group>,
        tag: Tag,
    ) -> Result<Option<Shared<Comm>>> {
        Ok(comm.enter()?.create_group(group.get(), tag)?.map(Shared::new))
    }

    /// As [`create_group`] of all ranks, for a communicator that the program never sees, and so cannot disconnect.
    pub fn create_temporary(comm: &Shared<Comm>, tag: Tag) -> Result<Shared<Comm>> {
        comm.enter()?.create_temporary(tag).map(Shared::new)
    }

    /// `MPI_Comm_create_from_group`.
    pub fn from_group(group: &Shared<Group>, tag: &str) -> Result<Option<Shared<Comm>>> {
        entry::enter()?;
        Ok(comm::from_group(group.get(), tag.as_bytes(), Ok(ErrhandlerCell::default()))?.map(Shared::new))
    }

    /// `MPI_Comm_disconnect`, but for the freeing.
    pub fn disconnect(comm: &Shared<Comm>) -> Result<()> {
        comm.enter()?.disconnect()
    }

    /// `MPI_Cart_create`, with axes that [`Cart::new`] accepts.
    pub fn cart_create(comm: &Shared<Comm>, axes: Vec<Axis>) -> Result<Option<Shared<Comm>>> {
        let comm = comm.enter()?;
        Ok(comm.with_topology(Topology::Cart(Cart::new(axes, comm.size())?))?.map(Shared::new))
    }

    /// `MPI_Cart_sub`.
    pub fn cart_sub(comm: &Shared<Comm>, keep: &[bool]) -> Result<Shared<Comm>> {
        comm.enter()?.cart_sub(keep).map(Shared::new)
    }
);
