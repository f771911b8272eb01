//! The neighbourhood collectives on values, and those whose blocks differ from one neighbour to the next.

use std::slice::from_ref;

use rmpi_dispatch::functions::collective::{self, Data as Side, Kind};
use rmpi_dispatch::functions::tools::Span;
use rmpi_rt::base::buffer::Buffer;

use super::varying::{length, measure};
use super::{Form, Init, Nonblocking, block_len, equal_blocks, moving};
use crate::data::{Readable, Writable};
use crate::datatype::buffer;
use crate::error::ensure;
use crate::persistent::{Role, raw_slice};
use crate::staging::{self, Staging, UninitVec};
use crate::{Comm, Data, DataMut, Datatype, Pending, Persistent, Result, Scope, View, ViewMut};

/// How many blocks this rank sends to its neighbours, and how many it receives.
#[inline]
fn degrees(comm: &Comm) -> Result<(usize, usize)> {
    let (destinations, sources) = collective::blocks(comm.shared(), Kind::NeighborAlltoall, None)?;
    Ok((destinations.unwrap_or(0), sources.unwrap_or(0)))
}

/// The length of a block when `len` values are shared among the destinations, if there are any.
#[inline]
pub(super) fn block_for_each_destination(comm: &Comm, len: usize) -> Result<Option<usize>> {
    let (destinations, _) = degrees(comm)?;
    block_len(len, destinations).map(|each| (destinations > 0).then_some(each))
}

#[inline]
fn require_one_each(len: usize, what: &str, neighbors: usize, role: &str) -> Result<()> {
    ensure!(len == neighbors, Count, "there are {len} {what}, but this rank has {neighbors} {role}");
    Ok(())
}

/// Exchanges a buffer with each neighbour.
///
/// # Safety
/// The buffers must be `T`s that stay valid until the form has finished the call. Those to receive into must be
/// writable, and overlap no other.
#[inline]
unsafe fn exchange<F: Form, T: Datatype>(
    form: F,
    (send, recv): (Vec<Buffer>, Vec<Buffer>),
) -> Result<F::Output> {
    let input = |count| {
        require_one_each(send.len(), "blocks to send", count, "destinations").map(|()| Side::Blocks(send))
    };
    let output = |count, staging: &mut Staging| {
        require_one_each(recv.len(), "blocks to receive", count, "sources")?;
        // SAFETY: this function's contract keeps the buffers writable until the form commits the staging buffer.
        unsafe { staging.stage_each::<T>(recv) }.map(Side::Blocks)
    };
    // The call is not marked as varying, since that would let a short block leave old values behind in silence.
    // SAFETY: the buffers are those of this function's contract, or lie in the staging buffer.
    unsafe { moving::<F, T>(form, (Kind::NeighborAlltoall, None, false), input, output) }
}

#[inline]
fn buffers(send: &[impl Readable], recv: &mut [impl Writable]) -> Result<(Vec<Buffer>, Vec<Buffer>)> {
    let send = send.iter().map(Readable::buffer).collect::<Result<_>>()?;
    Ok((send, recv.iter_mut().map(Writable::buffer_mut).collect::<Result<_>>()?))
}

/// Makes a buffer within `slice` use that pointer, which stays good while the program borrows the values in between.
fn rebase<T>(buffer: &mut Buffer, slice: *mut [T]) -> Result<()> {
    let (base, len, layout, signature) = buffer.to_parts();
    let is_inside = base.addr().wrapping_sub(slice.addr()) < slice.len() * size_of::<T>();
    ensure!(is_inside || len == 0, Buffer, "a view is not of the request's own data");
    *buffer = Buffer::from_parts((slice.cast::<u8>().with_addr(base.addr()), len, layout, signature));
    Ok(())
}

/// # Neighbourhood collectives
///
/// All ranks of a [`Graph`](crate::Graph) or a [`Grid`](crate::Grid) call these. On a grid, the sources and the
/// destinations are both the rank before and the rank after along each axis, even where there is none.
/// [`neighbor_all_gather_into`](Self::neighbor_all_gather_into) and
/// [`neighbor_all_to_all_into`](Self::neighbor_all_to_all_into) are among the collectives on slices.
impl Comm {
    /// Each source's value. Past the end of a grid it is this rank's own.
    pub fn neighbor_all_gather<T: Datatype>(&self, value: T) -> Result<Vec<T>> {
        let _span = Span::enter("neighbor_all_gather");
        let mut all = staging::repeated(value, degrees(self)?.1)?;
        self.neighbor_all_gather_into(from_ref(&value), &mut all).map(|()| all)
    }

    /// Gives each destination one of the `values`, and returns the one from each source. A value for a rank past the end
    /// of a grid comes back.
    pub fn neighbor_all_to_all<T: Datatype>(&self, values: &[T]) -> Result<Vec<T>> {
        let _span = Span::enter("neighbor_all_to_all");
        let (destinations, sources) = degrees(self)?;
        require_one_each(values.len(), "values", destinations, "destinations")?;
        let mut all = UninitVec::<T>::zeroed(sources)?;
        let (send, recv) = (buffer(values.as_ptr(), destinations)?, all.buffer()?);
        // SAFETY: the copy is between distinct buffers of one length. The blocking form finishes the call while `values`
        // and `all` are alive, and `all` was zeroed, as `finish` requires if part of it is left unwritten.
        unsafe {
            if sources == destinations {
                recv.copy_from(&send);
            }
            let input = |_| equal_blocks::<T>(send, destinations, destinations, Some(1));
            let output = |_, _: &mut _| equal_blocks::<T>(recv, sources, sources, Some(1));
            moving::<_, T>(self, (Kind::NeighborAlltoall, None, false), input, output)?;
            all.finish()
        }
    }

    /// Each source's values, however many they are. Past the end of a grid there are none.
    pub fn neighbor_all_gather_varying<T: Datatype>(&self, values: &[T]) -> Result<Vec<Vec<T>>> {
        let _span = Span::enter("neighbor_all_gather_varying");
        let mut lens = staging::repeated(0, degrees(self)?.1)?;
        self.neighbor_all_gather_into(&[length(values)], &mut lens)?;
        self.exchange_lists((Kind::NeighborAllgather, None, true), &[values], &lens)
    }

    /// Gives each destination one of the `lists`, and returns the one from each source, however long it is. Past the end
    /// of a grid it is empty.
    pub fn neighbor_all_to_all_varying<T: Datatype>(&self, lists: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        let _span = Span::enter("neighbor_all_to_all_varying");
        let (destinations, sources) = degrees(self)?;
        require_one_each(lists.len(), "lists", destinations, "destinations")?;
        let ((lists, ours), mut theirs) = (measure(lists), staging::repeated(0, sources)?);
        self.neighbor_all_to_all_into(&ours, &mut theirs)?;
        self.exchange_lists((Kind::NeighborAlltoall, None, true), &lists, &theirs)
    }

    /// Sends each destination its element of `send`, and fills each element of `recv` from its source. The elements are
    /// slices, vectors or views of any lengths, on which the two ends of an edge must agree.
    ///
    /// ```
    /// # let world = rmpi::init()?.world();
    /// let ring = world.grid([0], [true])?;
    /// // Two cells of its own, with a ghost at each end.
    /// let mut cells = [0, 1, 2, 0];
    /// let (edges, mut ghosts) = rmpi::Halo::new(&[[1], [2]], &[[0], [3]])?.views(&mut cells)?;
    /// ring.neighbor_all_to_all_each(&edges, &mut ghosts)?;
    /// assert_eq!(cells, [2, 1, 2, 1]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "neighbor_alltoallv", alias = "neighbor_alltoallw")]
    pub fn neighbor_all_to_all_each<S: Data, R: DataMut<Item = S::Item>>(
        &self,
        send: &[S],
        recv: &mut [R],
    ) -> Result<()> {
        let _span = Span::enter("neighbor_all_to_all_each");
        // SAFETY: the blocking form finishes the call while all elements are borrowed, those of `recv` exclusively.
        unsafe { exchange::<_, S::Item>(self, buffers(send, recv)?) }
    }

    /// [`neighbor_all_to_all_each`](Self::neighbor_all_to_all_each) as a [`Persistent`] request. `views` is called
    /// once, to pick the parts of `data` to send and those to receive into.
    ///
    /// ```
    /// # let world = rmpi::init()?.world();
    /// let ring = world.grid([0], [true])?;
    /// let halo = rmpi::Halo::new(&[[1], [2]], &[[0], [3]])?;
    /// let mut cells = ring.neighbor_all_to_all_each_init(vec![0; 4], |cells| halo.views(cells))?;
    /// for step in 0..3 {
    ///     cells.data_mut()?[1..3].copy_from_slice(&[step, -step]);
    ///     cells.start()?;
    ///     cells.wait()?;
    ///     assert_eq!(cells.data()?, [-step, step, -step, step]);
    /// }
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    ///
    /// The closure can keep no way into the data,
    ///
    /// ```compile_fail,E0521
    /// # let world = rmpi::init()?.world();
    /// let mut kept = None;
    /// let request = world.neighbor_all_to_all_each_init(vec![0; 4], |cells| {
    ///     kept = Some(cells);
    ///     Ok((vec![], vec![]))
    /// })?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    ///
    /// and cannot give views of anything that the request might outlive.
    ///
    /// ```compile_fail,E0597
    /// # let world = rmpi::init()?.world();
    /// let other = [1, 2];
    /// let view = rmpi::View::indexed(&other, &[0])?;
    /// let request = world.neighbor_all_to_all_each_init(vec![0; 4], |_| Ok((vec![view], vec![])))?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn neighbor_all_to_all_each_init<T: Datatype>(
        &self,
        mut data: Vec<T>,
        views: impl for<'a> FnOnce(&'a mut [T]) -> Result<(Vec<View<'a, T>>, Vec<ViewMut<'a, T>>)>,
    ) -> Result<Persistent<Vec<T>>> {
        let (mut send, mut recv) = views(&mut data).and_then(|(send, mut recv)| buffers(&send, &mut recv))?;
        let _span = Span::enter("neighbor_all_to_all_each_init");
        let slice = raw_slice(&mut data);
        send.iter_mut().chain(&mut recv).try_for_each(|buffer| rebase(buffer, slice))?;
        // SAFETY: the views lie in the vector, which the `Persistent` owns. They were all alive at once, so none that is
        // received into overlaps another.
        unsafe { Ok(Persistent::new(self, exchange::<_, T>(Init(self), (send, recv))?, data, Role::Other)) }
    }
}

impl<'a> Scope<'a, '_> {
    /// Starts [`Comm::neighbor_all_to_all_each`].
    ///
    /// ```compile_fail,E0506
    /// # let world = rmpi::init()?.world();
    /// let (send, mut recv) = ([[1, 2]], [[0, 0]]);
    /// world.scope(|scope| {
    ///     scope.neighbor_all_to_all_each(&send, &mut recv)?;
    ///     recv[0] = [3, 4];
    ///     Ok(())
    /// })?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn neighbor_all_to_all_each<S: Data, R: DataMut<Item = S::Item>>(
        &self,
        send: &'a [S],
        recv: &'a mut [R],
    ) -> Result<Pending<'a>> {
        let _span = Span::enter("Scope::neighbor_all_to_all_each");
        // SAFETY: all elements are borrowed for `'a`, those of `recv` exclusively, and `keep` gives the operation to the
        // scope, which finishes it within `'a`.
        Ok(self.keep(unsafe { exchange::<_, S::Item>(Nonblocking(self.comm), buffers(send, recv)?) }?))
    }
}

/// Lets one of [`ViewMut::subarrays`] stand among views that are only sent.
impl<'a, T> From<ViewMut<'a, T>> for View<'a, T> {
    fn from(view: ViewMut<'a, T>) -> Self {
        View(view.0, std::marker::PhantomData)
    }
}
