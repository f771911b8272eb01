//! Intercommunicators. Each wraps a [`Comm`] that never reaches the user, whose collectives assume one group.

mod forwarded;

use std::fmt;

use rmpi_dispatch::Shared;
use rmpi_dispatch::functions::tools::Span;
use rmpi_dispatch::functions::{comm, fault_tolerance, group, handles, inter};

pub use self::forwarded::InterScope;
use crate::envelope::{ToRank, ToTag};
use crate::error::error;
use crate::handle::Communicator;
use crate::{Comm, Group, RawHandle, Request, Result};

/// An intercommunicator: two groups of ranks, each of which talks to the other.
///
/// Every destination and source is a rank of the remote group, and the data of a collective goes from each group to the
/// other. As with a [`Comm`], a clone is the same communicator, and any threads may use it.
///
/// ```
/// use rmpi::InterComm;
///
/// # let world = rmpi::init()?.world();
/// # if world.size() > 1 {
/// let side = world.rank() % 2;
/// let half = world.split(side, 0)?;
/// let inter = InterComm::create(&half, 0, &world, 1 - side, 0)?;
/// assert_eq!(inter.all_reduce(1, rmpi::op::Sum)?, inter.remote_size());
/// # }
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// [`Comm::spawn`], [`parent`](crate::parent), [`Comm::accept`] and [`Comm::connect`] give one too. For windows, files,
/// grids and scans, [`merge`](Self::merge) its groups.
#[derive(Clone)]
pub struct InterComm {
    pub(crate) comm: Comm,
    remote_size: usize,
}

impl InterComm {
    pub(crate) fn new(shared: Shared<comm::Comm>) -> Result<InterComm> {
        InterComm::wrap(Comm::new(shared))
    }

    /// Fails unless `comm` has two groups.
    pub(crate) fn wrap(comm: Comm) -> Result<InterComm> {
        Ok(InterComm { remote_size: group::size(&inter::remote_group(comm.shared())?), comm })
    }

    /// Joins the ranks of `local` to another communicator's, with which they have none in common. All of both call this.
    ///
    /// Each side has a `leader` among its ranks. The two meet on `bridge`, in which the other is `remote_leader`; those
    /// arguments count only on them. Both sides give the same `tag`, which no message on `bridge` can be mistaken for.
    pub fn create(
        local: &Comm,
        leader: usize,
        bridge: &Comm,
        remote_leader: usize,
        tag: u32,
    ) -> Result<InterComm> {
        let _span = Span::enter("InterComm::create");
        let (leader, remote_leader) = (deferred(leader.to_rank()), deferred(remote_leader.to_rank()));
        InterComm::new(inter::create(
            local.shared(),
            leader,
            bridge.shared(),
            remote_leader,
            deferred(tag.to_tag()),
        )?)
    }

    /// Joins two groups that have no member in common, with no other communicator. All members of both call this, with a
    /// `tag` as in [`Comm::from_group`]. Each leader is a rank in its own group.
    pub fn from_groups(
        local: &Group,
        leader: usize,
        remote: &Group,
        remote_leader: usize,
        tag: &str,
    ) -> Result<InterComm> {
        let _span = Span::enter("InterComm::from_groups");
        let (leader, remote_leader) = (deferred(leader.to_rank()), deferred(remote_leader.to_rank()));
        let made = inter::from_groups(&local.0, leader, &remote.0, remote_leader, tag)?;
        InterComm::new(made.ok_or_else(|| error!(Group, "one of the two groups is empty"))?)
    }

    /// This process's number in its own group.
    #[inline]
    pub fn rank(&self) -> usize {
        self.comm.rank()
    }

    /// The number of ranks in this process's group.
    #[inline]
    pub fn size(&self) -> usize {
        self.comm.size()
    }

    /// The number of ranks in the other group.
    #[inline]
    pub fn remote_size(&self) -> usize {
        self.remote_size
    }

    /// This process's group.
    pub fn group(&self) -> Group {
        self.comm.group()
    }

    /// The other group.
    pub fn remote_group(&self) -> Group {
        Group(inter::remote_group(self.comm.shared()).expect("`wrap` has found that it has one"))
    }

    /// A new intercommunicator of the same groups. All ranks of both call this.
    pub fn duplicate(&self) -> Result<InterComm> {
        InterComm::wrap(self.comm.duplicate()?)
    }

    /// As [`Comm::split`], in both groups. It is `None` if no rank of the other group gives this `color`.
    pub fn split(&self, color: usize, key: usize) -> Result<Option<InterComm>> {
        let _span = Span::enter("split");
        self.comm.split_part(color, key)?.map(InterComm::wrap).transpose()
    }

    /// One communicator of both groups. All their ranks call this, with the same `high` within a group. A group that is
    /// `high` comes after one that is not.
    pub fn merge(&self, high: bool) -> Result<Comm> {
        let _span = Span::enter("merge");
        Ok(Comm::new(inter::merge(self.comm.shared(), high)?))
    }

    /// As [`Comm::shrink`]. It fails if the other group has no survivor.
    pub fn shrink(&self) -> Result<InterComm> {
        InterComm::wrap(self.comm.shrink()?)
    }

    /// Starts to [`shrink`](Self::shrink).
    pub fn ishrink(&self) -> Result<Request<InterComm>> {
        let _span = Span::enter("ishrink");
        let wrap = |shared| InterComm::new(shared).expect("the survivors are two groups too");
        Request::delivered(self.clone(), wrap, |deliver| {
            fault_tolerance::ishrink(self.comm.shared(), deliver)
        })
    }

    /// As [`Comm::disconnect`], which all ranks of both groups call.
    pub fn disconnect(self) -> Result<()> {
        self.comm.disconnect()
    }

    /// As [`Comm::from_raw`], for a handle that names an intercommunicator.
    ///
    /// # Safety
    /// No other thread may free the handle during this call.
    pub unsafe fn from_raw<H: RawHandle>(handle: H) -> Result<InterComm> {
        // SAFETY: this function's contract keeps the handle from being freed.
        InterComm::wrap(Comm(unsafe { Communicator::from_raw(handle) }?.into()))
    }

    /// As [`Comm::from_fortran`], for a handle that names an intercommunicator.
    ///
    /// # Safety
    /// No other thread may free the handle during this call.
    pub unsafe fn from_fortran(handle: i32) -> Result<InterComm> {
        // SAFETY: this function's contract keeps the handle from being freed.
        unsafe { InterComm::from_raw(handles::from_fortran(handle)?) }
    }
}

/// An argument whose error the runtime is to report, so that the other ranks hear of it too.
fn deferred<T>(argument: Result<T>) -> rmpi_rt::Result<T> {
    argument.map_err(|error| error.0)
}

impl fmt::Debug for InterComm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InterComm")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .field("remote_size", &self.remote_size)
            .finish()
    }
}
