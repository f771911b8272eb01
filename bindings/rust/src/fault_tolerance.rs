//! User-level failure mitigation (ULFM): how the survivors go on when a rank dies.

use rmpi_dispatch::functions::fault_tolerance as ft;
use rmpi_dispatch::functions::tools::Span;

use crate::{Comm, Group, Request, Result};

/// # Fault tolerance
///
/// Under `rmpirun --with-ft ulfm` a job goes on when a rank dies, and a call that needs that rank fails with
/// [`ProcessFailed`](crate::ErrorKind::ProcessFailed). It may succeed on other ranks, so recovery has three steps:
///
/// ```
/// # let mut comm = rmpi::init()?.world();
/// let total = loop {
///     let total = comm.all_reduce(1, rmpi::op::Sum);
///     if total.is_err() {
///         comm.revoke()?;
///     }
///     match comm.agree(total.is_ok().into()) {
///         Ok(1) => break total?,
///         _ => comm = comm.shrink()?,
///     }
/// };
/// # assert_eq!(total, comm.size());
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// A panic still ends the whole job. An exit with a code other than 0 counts as a death.
impl Comm {
    /// Makes every call on this communicator fail with [`Revoked`](crate::ErrorKind::Revoked), on all ranks, including
    /// the calls that are waiting. One rank calls this. The calls of this section go on working.
    pub fn revoke(&self) -> Result<()> {
        let _span = Span::enter("revoke");
        Ok(ft::revoke(self.shared())?)
    }

    /// Whether this rank knows that the communicator has been revoked.
    pub fn is_revoked(&self) -> Result<bool> {
        Ok(ft::is_revoked(self.shared())?)
    }

    /// The members that this rank knows to have died, in the order in which it learnt that.
    pub fn failed(&self) -> Result<Group> {
        Ok(Group(ft::failed(self.shared())?))
    }

    /// Acknowledges the deaths of the first `most` of the [`failed`](Self::failed), and returns how many are
    /// acknowledged. Until then a receive from [`ANY`](crate::ANY) fails rather than wait, and so does an agreement.
    pub fn acknowledge_failed(&self, most: usize) -> Result<usize> {
        Ok(ft::acknowledge_failed(self.shared(), most)?)
    }

    /// The bitwise AND of the ranks' flags. All survivors call this, and all get the same result or the same error.
    /// It fails if a rank has died, and some survivor has not [acknowledged](Self::acknowledge_failed) that.
    pub fn agree(&self, flag: u32) -> Result<u32> {
        let _span = Span::enter("agree");
        Ok(ft::agree(self.shared(), flag)?)
    }

    /// Starts to [`agree`](Self::agree).
    pub fn iagree(&self, flag: u32) -> Result<Request<u32>> {
        let _span = Span::enter("iagree");
        Request::delivered(flag, |flag| flag, |deliver| ft::iagree(self.shared(), flag, deliver))
    }

    /// A new communicator of the survivors, in their old order. All of them call this.
    pub fn shrink(&self) -> Result<Comm> {
        let _span = Span::enter("shrink");
        Ok(Comm::new(ft::shrink(self.shared())?))
    }

    /// Starts to [`shrink`](Self::shrink).
    pub fn ishrink(&self) -> Result<Request<Comm>> {
        let _span = Span::enter("ishrink");
        Request::delivered(self.clone(), Comm::new, |deliver| ft::ishrink(self.shared(), deliver))
    }
}
