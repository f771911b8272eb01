//! Communicators, and the ways to make one from another.

use std::fmt;
use std::sync::Arc;

use rmpi_dispatch::Shared;
use rmpi_dispatch::functions::tools::Span;
use rmpi_dispatch::functions::{comm, process};

use crate::envelope::int;
use crate::error::error;
use crate::handle::Communicator;
use crate::{Group, Result};

/// A communicator: ranks that exchange messages apart from all other traffic.
///
/// A clone is the same communicator, and any threads may use it at once. All ranks must call its collectives
/// and constructors in the same order, so give each thread that does so a [`duplicate`](Self::duplicate).
///
/// ```
/// # let world = rmpi::init()?.world();
/// let (world, me) = (&world, world.rank());
/// world.barrier()?;
/// std::thread::scope(|threads| {
///     for tag in 0..4 {
///         threads.spawn(move || {
///             for round in 0..1000 {
///                 let mut echo = 0;
///                 world.send_recv(&(tag + round), me, &mut echo, me, tag).unwrap();
///                 assert_eq!(echo, tag + round);
///             }
///         });
///     }
/// });
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// The forms of a collective are named alike. The plain name takes one value and returns the result, `_into`
/// goes from one slice to another, `_in_place` works on a single slice, and `_varying` lets lengths differ.
#[derive(Clone)]
pub struct Comm(pub(crate) Arc<Communicator>);

impl Comm {
    pub(crate) fn new(comm: Shared<comm::Comm>) -> Comm {
        Comm(Arc::new(Communicator::new(comm)))
    }

    /// The runtime's communicator.
    #[inline(always)]
    pub(crate) fn shared(&self) -> &Shared<comm::Comm> {
        &self.0.shared
    }

    /// This process's number, from 0 to `size() - 1`.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// Its processes.
    pub fn group(&self) -> Group {
        Group(comm::group(self.shared()))
    }

    /// A new communicator of the same ranks. All of them call this.
    pub fn duplicate(&self) -> Result<Comm> {
        let _span = Span::enter("duplicate");
        Ok(Comm::new(comm::duplicate(self.shared())?))
    }

    /// The communicator of the ranks that give the same `color`, ordered by `key` and then by their rank
    /// here. All ranks call this. Both numbers are below 2³¹.
    ///
    /// ```
    /// # let world = rmpi::init()?.world();
    /// let row = world.split(world.rank() / 4, 0)?;
    /// assert_eq!(row.rank(), world.rank() % 4);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn split(&self, color: usize, key: usize) -> Result<Comm> {
        let _span = Span::enter("split");
        Ok(self.split_part(color, key)?.expect("a rank with a color is in some part"))
    }

    /// The part with this `color`. Between two groups there is none if the other has no such rank.
    pub(crate) fn split_part(&self, color: usize, key: usize) -> Result<Option<Comm>> {
        let numbers = int(color, "color").and_then(|color| Ok((color, int(key, "key")?)));
        let (color, key) = self.or_fail_constructor(numbers)?;
        Ok(comm::split(self.shared(), color, key)?.map(Comm::new))
    }

    /// A constructor's checked arguments. If they are bad, this makes the call fail on the other ranks too.
    pub(crate) fn or_fail_constructor<T>(&self, arguments: Result<T>) -> Result<T> {
        arguments.or_else(|cause| {
            comm::fail_constructor(self.shared(), rmpi_rt::error!(Arg, "{cause}"))?;
            Err(cause)
        })
    }

    /// The communicator of the ranks on this host. All ranks call this.
    pub fn split_shared(&self) -> Result<Comm> {
        let _span = Span::enter("split_shared");
        Ok(Comm::new(comm::split_shared(self.shared())?.expect("every rank is on some host")))
    }

    /// The communicator of `group`, or `None` on ranks outside it, which need not call this. Its members
    /// wait for one another.
    pub fn create(&self, group: &Group) -> Result<Option<Comm>> {
        let _span = Span::enter("create");
        Ok(comm::create_group(self.shared(), &group.0, rmpi_rt::Tag(0))?.map(Comm::new))
    }

    /// The communicator of `group`, which needs no other communicator: see [`Session`](crate::Session). All its members
    /// call this, and only they.
    ///
    /// They give the same `tag`, of at most 1023 bytes. It keeps apart calls that may be under way at the same time, so a
    /// library should use its own name.
    pub fn from_group(group: &Group, tag: &str) -> Result<Comm> {
        let _span = Span::enter("from_group");
        comm::from_group(&group.0, tag)?.map(Comm::new).ok_or_else(|| error!(Group, "the group is empty"))
    }

    /// Gives the communicator up, once its messages have arrived. All ranks call this, each on its last clone.
    ///
    /// Jobs that have met wait for each other when they end, and fail together, until they have disconnected every
    /// communicator that they share. Dropping one does not do that.
    ///
    /// ```compile_fail,E0505
    /// # let comm = rmpi::init()?.world().duplicate()?;
    /// comm.scope(|scope| {
    ///     scope.barrier()?;
    ///     comm.disconnect()
    /// })?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn disconnect(self) -> Result<()> {
        let _span = Span::enter("disconnect");
        let last = Arc::into_inner(self.0).ok_or_else(|| {
            error!(Comm, "cannot disconnect a communicator that has other clones or persistent requests. Drop them first")
        })?;
        Ok(comm::disconnect(&last.shared)?)
    }

    /// Ends every rank of the job at once, with this exit code.
    pub fn abort(&self, code: i32) -> ! {
        process::abort(code, &format!("the program aborted with code {code}"))
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Comm").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
