//! Views of the values at listed indices, and lists that are compiled once for many views.

use std::fmt;
use std::marker::PhantomData;

use rmpi_datatype::Datatype as Layout;
use rmpi_rt::base::buffer::Buffer;

use crate::error::{ensure, error};
use crate::view::{laid_out, refused};
use crate::{Datatype, Result, View, ViewMut, staging};

/// A list of indices as a layout of `T`s.
#[derive(Clone)]
struct Compiled<T> {
    layout: Layout,
    largest: Option<usize>,
    values: PhantomData<T>,
}

impl<T: Datatype> Compiled<T> {
    /// The layout's compiler turns runs of consecutive indices into blocks, and regular steps into strides.
    fn new(indices: &[usize]) -> Result<Self> {
        let largest = indices.iter().copied().max();
        if let Some(largest) = largest {
            let possible = largest < isize::MAX as usize / size_of::<T>().max(1);
            ensure!(possible, Arg, "index {largest} is outside any slice");
        }
        let displacements = indices.iter().map(|&index| index as isize);
        let layout = Layout::indexed_block(1, displacements, T::SHAPE.datatype()?.datatype());
        let layout = layout.and_then(|layout| layout.try_commit().map(|()| layout)).map_err(refused)?;
        Ok(Compiled { layout, largest, values: PhantomData })
    }

    #[inline]
    fn buffer(&self, slice: *const [T]) -> Result<Buffer> {
        if let Some(largest) = self.largest {
            ensure!(largest < slice.len(), Arg, "index {largest} is outside a slice of {}", slice.len());
        }
        laid_out(slice.cast::<T>(), &self.layout)
    }
}

/// All the indices of some lists, in ascending order.
fn sorted(lists: &[&[usize]]) -> Result<Vec<usize>> {
    let mut all = staging::repeated(0, lists.iter().fold(0, |len, list| list.len().saturating_add(len)))?;
    all.iter_mut().zip(lists.iter().copied().flatten()).for_each(|(place, &index)| *place = index);
    all.sort_unstable();
    Ok(all)
}

fn first_repeat(sorted: &[usize]) -> Option<usize> {
    sorted.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0])
}

#[inline]
fn refuse_repeat(repeat: Option<usize>) -> Result<()> {
    repeat.map_or(Ok(()), |index| Err(error!(Arg, "index {index} is listed twice to be received into")))
}

impl<'a, T: Datatype> View<'a, T> {
    /// The values at `indices`, in that order. An index may be repeated.
    ///
    /// Each call compiles the list. [`Indices`] and [`Halo`] do that once.
    ///
    /// ```
    /// use rmpi::{View, ViewMut};
    ///
    /// # let world = rmpi::init()?.world();
    /// let (values, mut ghosts, me) = ([10, 11, 12, 13], [0; 4], world.rank());
    /// let mut room = ViewMut::indexed(&mut ghosts, &[0, 3, 1])?;
    /// world.send_recv(&View::indexed(&values, &[2, 0, 2])?, me, &mut room, me, 0)?;
    /// assert_eq!(ghosts, [12, 12, 0, 10]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn indexed(slice: &'a [T], indices: &[usize]) -> Result<Self> {
        Ok(View(Compiled::new(indices)?.buffer(slice)?, PhantomData))
    }
}

impl<'a, T: Datatype> ViewMut<'a, T> {
    /// As [`View::indexed`], but no index may be repeated. [`Halo`] gives several such views of one slice, for this one
    /// borrows all of it:
    ///
    /// ```compile_fail,E0502
    /// # let world = rmpi::init()?.world();
    /// let mut values = [1, 2, 3];
    /// let edge = rmpi::View::indexed(&values, &[0])?;
    /// let mut ghost = rmpi::ViewMut::indexed(&mut values, &[2])?;
    /// world.send_recv(&edge, 0, &mut ghost, 0, 0)?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn indexed(slice: &'a mut [T], indices: &[usize]) -> Result<Self> {
        Indices::new(indices)?.view_mut(slice)
    }
}

/// A list of indices into slices of `T`, checked and compiled once. A view then costs the same for any length of list.
///
/// ```
/// # let world = rmpi::init()?.world();
/// let boundary = rmpi::Indices::new(&[3, 0])?;
/// let (mut values, mut ghosts, me) = ([1, 2, 3, 4], [0; 2], world.rank());
/// for _ in 0..3 {
///     values[3] *= 10;
///     world.send_recv(&boundary.view(&values)?, me, &mut ghosts, me, 0)?;
/// }
/// assert_eq!(ghosts, [4000, 1]);
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// A view borrows its whole slice:
///
/// ```compile_fail,E0506
/// # let world = rmpi::init()?.world();
/// let mut values = [1, 2, 3, 4];
/// let view = rmpi::Indices::new(&[3, 0])?.view(&values)?;
/// values[3] = 0;
/// world.send(&view, 0, 0)?;
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// ```compile_fail,E0499
/// # let world = rmpi::init()?.world();
/// let (mut values, indices) = ([1, 2, 3, 4], rmpi::Indices::new(&[3, 0])?);
/// let views = [indices.view_mut(&mut values)?, indices.view_mut(&mut values)?];
/// # Ok::<(), rmpi::Error>(())
/// ```
#[derive(Clone)]
pub struct Indices<T> {
    list: Compiled<T>,
    repeat: Option<usize>,
}

impl<T: Datatype> Indices<T> {
    /// Compiles a list, which may be in any order.
    pub fn new(indices: &[usize]) -> Result<Self> {
        Ok(Indices { list: Compiled::new(indices)?, repeat: first_repeat(&sorted(&[indices])?) })
    }

    /// The listed values of a slice. It fails if an index is outside the slice.
    #[inline]
    pub fn view<'a>(&self, slice: &'a [T]) -> Result<View<'a, T>> {
        Ok(View(self.list.buffer(slice)?, PhantomData))
    }

    /// The same, to be received into. It also fails if an index is repeated.
    #[inline]
    pub fn view_mut<'a>(&self, slice: &'a mut [T]) -> Result<ViewMut<'a, T>> {
        refuse_repeat(self.repeat)?;
        Ok(ViewMut(self.list.buffer(&raw mut *slice)?, PhantomData))
    }
}

/// Lists of indices to send from and to receive into, whose views of one slice can all be in flight together.
///
/// As with [`Indices`], the lists are checked and compiled once.
///
/// ```
/// # let world = rmpi::init()?.world();
/// # let neighbors = [world.rank(); 2];
/// // Node 1 goes to both neighbours. Nodes 3 to 5 are ghosts.
/// let halo = rmpi::Halo::new(&[vec![0, 1], vec![1]], &[vec![5, 3], vec![4]])?;
/// let mut values = [1.0, 2.0, 3.0, 0.0, 0.0, 0.0];
///
/// let (edges, mut ghosts) = halo.views(&mut values)?;
/// world.scope(|scope| {
///     for ((edge, ghost), rank) in edges.iter().zip(&mut ghosts).zip(neighbors) {
///         scope.recv_into(ghost, rank, 0)?;
///         scope.send(edge, rank, 0)?;
///     }
///     Ok(())
/// })?;
/// assert_eq!(values[3..], [2.0, 2.0, 1.0]);
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// The slice stays borrowed while any of the views is in use:
///
/// ```compile_fail,E0506
/// # let world = rmpi::init()?.world();
/// let mut values = [1, 2];
/// let (edges, _) = rmpi::Halo::new(&[[0]], &[[1]])?.views(&mut values)?;
/// values[0] = 0;
/// world.send(&edges[0], 0, 0)?;
/// # Ok::<(), rmpi::Error>(())
/// ```
#[derive(Clone)]
pub struct Halo<T> {
    send: Vec<Compiled<T>>,
    recv: Vec<Compiled<T>>,
}

impl<T: Datatype> Halo<T> {
    /// Compiles the lists. An index may be in `send` any number of times, or else in `recv` once.
    pub fn new<L: AsRef<[usize]>>(send: &[L], recv: &[L]) -> Result<Self> {
        // `as_ref` is called once, so the lists that are checked are those that are compiled.
        let [send, recv] = [send, recv].map(|lists| Vec::from_iter(lists.iter().map(L::as_ref)));
        let received = sorted(&recv)?;
        refuse_repeat(first_repeat(&received))?;
        for index in send.iter().copied().flatten() {
            let apart = received.binary_search(index).is_err();
            ensure!(apart, Arg, "index {index} is listed both to be sent and to be received into");
        }
        let compile = |lists: Vec<_>| lists.into_iter().map(Compiled::new).collect::<Result<_>>();
        Ok(Halo { send: compile(send)?, recv: compile(recv)? })
    }

    /// A view for each list to send, and one for each list to receive. It fails if an index is outside the slice.
    #[expect(clippy::type_complexity, reason = "an alias would hide the two kinds of view")]
    pub fn views<'a>(&self, slice: &'a mut [T]) -> Result<(Vec<View<'a, T>>, Vec<ViewMut<'a, T>>)> {
        let slice = &raw mut *slice;
        let send = self.send.iter().map(|list| Ok(View(list.buffer(slice)?, PhantomData)));
        let recv = self.recv.iter().map(|list| Ok(ViewMut(list.buffer(slice)?, PhantomData)));
        Ok((send.collect::<Result<_>>()?, recv.collect::<Result<_>>()?))
    }
}

impl<T> fmt::Debug for Indices<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Indices").field("largest", &self.list.largest).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Halo<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Halo").field("send", &self.send.len()).field("recv", &self.recv.len()).finish()
    }
}
