//! User-level failure mitigation (ULFM): how the survivors go on when a rank dies.

use rmpi_rt::ft::{self, Agreed};
use rmpi_rt::tools::profile::Span;

use crate::{Comm, Group, Request, Result};

fn flag_of(Agreed { flag, result }: Agreed) -> Result<u32> {
    Ok(result.map(|()| flag.cast_unsigned())?)
}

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
        Ok(ft::revoke(self.enter()?)?)
    }

    /// Whether this rank knows that the communicator has been revoked.
    pub fn is_revoked(&self) -> Result<bool> {
        Ok(ft::is_revoked(self.enter()?))
    }

    /// The members that this rank knows to have died, in the order in which it learnt that.
    pub fn failed(&self) -> Result<Group> {
        Ok(Group(ft::failed(self.enter()?)))
    }

    /// Acknowledges the deaths of the first `most` of the [`failed`](Self::failed), and returns how many are
    /// acknowledged. Until then a receive from [`ANY`](crate::ANY) fails rather than wait, and so does an agreement.
    pub fn acknowledge_failed(&self, most: usize) -> Result<usize> {
        Ok(ft::ack_failed(self.enter()?, most))
    }

    /// The bitwise AND of the ranks' flags. All survivors call this, and all get the same result or the same error.
    /// It fails if a rank has died, and some survivor has not [acknowledged](Self::acknowledge_failed) that.
    pub fn agree(&self, flag: u32) -> Result<u32> {
        let _span = Span::enter("agree");
        flag_of(ft::agree(self.enter()?, flag.cast_signed()))
    }

    /// Starts to [`agree`](Self::agree).
    pub fn iagree(&self, flag: u32) -> Result<Request<u32>> {
        let _span = Span::enter("iagree");
        let agreed = ft::iagree(self.enter()?, flag.cast_signed())?;
        Request::of_future(flag, async { flag_of(agreed.await) })
    }

    /// A new communicator of the survivors, in their old order. All of them call this.
    pub fn shrink(&self) -> Result<Comm> {
        let _span = Span::enter("shrink");
        Ok(Comm::new(ft::shrink(self.enter()?)?))
    }

    /// Starts to [`shrink`](Self::shrink).
    pub fn ishrink(&self) -> Result<Request<Comm>> {
        let _span = Span::enter("ishrink");
        let shrunken = ft::ishrink(self.enter()?)?;
        Request::of_future(self.clone(), async { Ok(Comm::new(shrunken.await?)) })
    }
}
