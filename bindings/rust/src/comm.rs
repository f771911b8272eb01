//! Communicators, and the ways to make one from another.

use std::fmt;
use std::sync::Arc;

use rmpi_rt::base::info::Info;
use rmpi_rt::comm::Split;
use rmpi_rt::tools::profile::Span;

use crate::envelope::int;
use crate::process::enter;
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
pub struct Comm(Arc<rmpi_rt::comm::Comm>);

impl Comm {
    pub(crate) fn new(comm: Arc<rmpi_rt::comm::Comm>) -> Comm {
        Comm(comm)
    }

    /// The runtime's communicator, for use before any more of the user's code runs.
    #[inline(always)]
    pub(crate) fn enter(&self) -> Result<&Arc<rmpi_rt::comm::Comm>> {
        enter().map(|()| &self.0)
    }

    /// This process's number, from 0 to `size() - 1`.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.rank().0 as usize
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// Its processes.
    pub fn group(&self) -> Group {
        Group(self.0.group().clone())
    }

    /// A new communicator of the same ranks. All of them call this.
    pub fn duplicate(&self) -> Result<Comm> {
        let _span = Span::enter("duplicate");
        Ok(Comm(self.enter()?.dup()?))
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
        let numbers = int(color, "color").and_then(|color| Ok((color, int(key, "key")?)));
        let (color, key) = self.or_fail_constructor(numbers)?;
        Ok(Comm(self.enter()?.split(Some(color), key)?.expect("a rank with a color is in some part")))
    }

    /// A constructor's checked arguments. If they are bad, this makes the call fail on the other ranks too.
    pub(crate) fn or_fail_constructor<T>(&self, arguments: Result<T>) -> Result<T> {
        let comm = self.enter()?;
        arguments.inspect_err(|cause| _ = comm.fail_constructor(rmpi_rt::error!(Arg, "{cause}")))
    }

    /// The communicator of the ranks on this host. All ranks call this.
    pub fn split_shared(&self) -> Result<Comm> {
        let _span = Span::enter("split_shared");
        let part = self.enter()?.split_type(Some(Split::Shared), 0, &Info::new())?;
        Ok(Comm(part.expect("every rank is on some host")))
    }

    /// The communicator of `group`, or `None` on ranks outside it, which need not call this. Its members
    /// wait for one another.
    pub fn create(&self, group: &Group) -> Result<Option<Comm>> {
        let _span = Span::enter("create");
        Ok(self.enter()?.create_group(&group.0, rmpi_rt::Tag(0))?.map(Comm))
    }

    /// Ends every rank of the job at once, with this exit code.
    pub fn abort(&self, code: i32) -> ! {
        rmpi_rt::runtime::job::abort(code, &format!("the program aborted with code {code}"))
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        crate::process::engage_locks_if_threaded();
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Comm").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
