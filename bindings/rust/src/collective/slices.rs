//! The collectives on the caller's memory, each as a method of both [`Comm`] and [`Scope`].

use rmpi_dispatch::functions::collective::Kind::*;
use rmpi_dispatch::functions::tools::Span;

use super::{Form, Nonblocking, all_reduce, barrier, blocks, broadcast, reduce_scatter, reducing, same_len};
use crate::op::Op;
use crate::{Comm, DataMut, Datatype, Pending, Result, Scope};

/// In each entry, `'a` is how long the data is needed, and the closure's argument is the [`Form`].
macro_rules! collectives {
    ($($(#[$doc:meta])* fn $name:ident[$($generics:tt)*]($($argument:ident: $type:ty),*) |$form:ident| $body:block)*) => {
        /// # Collectives on slices
        ///
        /// All ranks call a collective, with the same root, operator and length of block. A slice that only the
        /// root uses may be empty on the other ranks. After an error, what is received into is unspecified.
        impl Comm {$(
            $(#[$doc])*
            #[inline]
            pub fn $name<'a, $($generics)*>(&'a self, $($argument: $type),*) -> Result<()> {
                let ($form, _span) = (self, Span::enter(stringify!($name)));
                // SAFETY: the blocking form finishes the call before this returns, while the arguments are still
                // borrowed.
                unsafe { $body }
            }
        )*}

        impl<'a> Scope<'a, '_> {$(
            #[doc = concat!("Starts [`Comm::", stringify!($name), "`].")]
            pub fn $name<$($generics)*>(&self, $($argument: $type),*) -> Result<Pending<'a>> {
                let ($form, _span) = (Nonblocking(self.comm), Span::enter(concat!("Scope::", stringify!($name))));
                // SAFETY: the arguments are borrowed for `'a`, and `keep` gives the operation to the scope, which
                // finishes it within `'a`.
                Ok(self.keep(unsafe { $body }?))
            }
        )*}
    };
}

impl Comm {
    /// Waits until every rank has called this.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        let _span = Span::enter("barrier");
        barrier(self)
    }
}

impl<'a> Scope<'a, '_> {
    /// Starts [`Comm::barrier`].
    pub fn barrier(&self) -> Result<Pending<'a>> {
        let _span = Span::enter("Scope::barrier");
        Ok(self.keep(barrier(Nonblocking(self.comm))?))
    }
}

collectives! {
    /// Replaces every rank's `data` with that of `root`.
    ///
    /// ```
    /// # let world = rmpi::init()?.world();
    /// let mut steps = if world.rank() == 0 { 100 } else { 0 };
    /// world.broadcast(&mut steps, 0)?;
    /// assert_eq!(steps, 100);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    fn broadcast[D: DataMut + ?Sized](data: &'a mut D, root: usize) |form| {
        broadcast(form, data, root)
    }

    /// Fills the root's `recv` with every rank's `send`, in the order of ranks.
    fn gather_into[T: Datatype](send: &'a [T], recv: &'a mut [T], root: usize) |form| {
        blocks(form, (Gather, Some(root)), (Some(send), Some(recv)), Some(send.len()))
    }

    /// The root's `data` has a block for each rank, with its own filled in. The others give just their block.
    fn gather_in_place[T: Datatype](data: &'a mut [T], root: usize) |form| {
        let sides = if form.comm().rank() == root { (None, Some(data)) } else { (Some(&*data), None) };
        blocks(form, (Gather, Some(root)), sides, None)
    }

    /// Fills each rank's `recv` with its block of the root's `send`.
    fn scatter_into[T: Datatype](send: &'a [T], recv: &'a mut [T], root: usize) |form| {
        let each = recv.len();
        blocks(form, (Scatter, Some(root)), (Some(send), Some(recv)), Some(each))
    }

    /// The root's `data` has a block for each rank, and stays as it is. The others' `data` gets their block.
    fn scatter_in_place[T: Datatype](data: &'a mut [T], root: usize) |form| {
        let sides = if form.comm().rank() == root { (Some(&*data), None) } else { (None, Some(data)) };
        blocks(form, (Scatter, Some(root)), sides, None)
    }

    /// Fills every rank's `recv` with every rank's `send`, in the order of ranks.
    fn all_gather_into[T: Datatype](send: &'a [T], recv: &'a mut [T]) |form| {
        blocks(form, (Allgather, None), (Some(send), Some(recv)), Some(send.len()))
    }

    /// `data` has a block for each rank, with this rank's filled in. It gets the others.
    fn all_gather_in_place[T: Datatype](data: &'a mut [T]) |form| {
        blocks(form, (Allgather, None), (None, Some(data)), None)
    }

    /// Block `j` of rank `i`'s `send` becomes block `i` of rank `j`'s `recv`.
    fn all_to_all_into[T: Datatype](send: &'a [T], recv: &'a mut [T]) |form| {
        same_len(send.len(), recv.len())?;
        blocks(form, (Alltoall, None), (Some(send), Some(recv)), None)
    }

    /// Block `j` of rank `i` changes places with block `i` of rank `j`.
    fn all_to_all_in_place[T: Datatype](data: &'a mut [T]) |form| {
        blocks(form, (Alltoall, None), (None, Some(data)), None)
    }

    /// On a [`Grid`](crate::Grid), fills `recv` with the neighbours' `send`: for each axis the one before, then
    /// the one after. The block of a neighbour that does not exist stays as it is.
    fn neighbor_all_gather_into[T: Datatype](send: &'a [T], recv: &'a mut [T]) |form| {
        blocks(form, (NeighborAllgather, None), (Some(send), Some(recv)), Some(send.len()))
    }

    /// As [`neighbor_all_gather_into`](Self::neighbor_all_gather_into), with a block of `send` for each neighbour.
    fn neighbor_all_to_all_into[T: Datatype](send: &'a [T], recv: &'a mut [T]) |form| {
        same_len(send.len(), recv.len())?;
        blocks(form, (NeighborAlltoall, None), (Some(send), Some(recv)), None)
    }

    /// Combines all ranks' `send`, value by value, into the root's `recv`.
    fn reduce_into[T: Datatype](send: &'a [T], recv: &'a mut [T], op: impl Op<T> + 'a, root: usize) |form| {
        reducing(form, (Reduce, Some(root), &[]), (Some(send), recv), op)
    }

    /// Combines all ranks' `data` into the root's. That of the others stays as it is.
    fn reduce_in_place[T: Datatype](data: &'a mut [T], op: impl Op<T> + 'a, root: usize) |form| {
        let sides = if form.comm().rank() == root { (None, data) } else { (Some(&*data), &mut [][..]) };
        reducing(form, (Reduce, Some(root), &[]), sides, op)
    }

    /// Combines all ranks' `send`, value by value, into every rank's `recv`.
    fn all_reduce_into[T: Datatype](send: &'a [T], recv: &'a mut [T], op: impl Op<T> + 'a) |form| {
        all_reduce(form, Some(send), recv, op)
    }

    /// Replaces every rank's `data` with the combination of all.
    ///
    /// ```
    /// # let world = rmpi::init()?.world();
    /// let mut histogram = vec![1; 10];
    /// world.all_reduce_in_place(&mut histogram, rmpi::op::Sum)?;
    /// assert_eq!(histogram, [world.size(); 10]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    fn all_reduce_in_place[T: Datatype](data: &'a mut [T], op: impl Op<T> + 'a) |form| {
        all_reduce(form, None, data, op)
    }

    /// Combines all ranks' `send`, and fills each rank's `recv` with its block of the result.
    fn reduce_scatter_into[T: Datatype](send: &'a [T], recv: &'a mut [T], op: impl Op<T> + 'a) |form| {
        reduce_scatter(form, Some(send), recv, op)
    }

    /// Combines all ranks' `data`. The first block of each rank's gets its block of the result, and the rest
    /// is unspecified.
    fn reduce_scatter_in_place[T: Datatype](data: &'a mut [T], op: impl Op<T> + 'a) |form| {
        reduce_scatter(form, None, data, op)
    }

    /// Combines the `send` of the ranks up to this one into `recv`.
    fn scan_into[T: Datatype](send: &'a [T], recv: &'a mut [T], op: impl Op<T> + 'a) |form| {
        reducing(form, (Scan, None, &[]), (Some(send), recv), op)
    }

    /// Replaces `data` with the combination of that of the ranks up to this one.
    fn scan_in_place[T: Datatype](data: &'a mut [T], op: impl Op<T> + 'a) |form| {
        reducing(form, (Scan, None, &[]), (None, data), op)
    }

    /// Combines the `send` of the ranks before this one into `recv`, which on rank 0 stays as it is.
    fn exclusive_scan_into[T: Datatype](send: &'a [T], recv: &'a mut [T], op: impl Op<T> + 'a) |form| {
        reducing(form, (Exscan, None, &[]), (Some(send), recv), op)
    }

    /// Replaces `data` with the combination of that of the ranks before this one. On rank 0 it stays as it is.
    fn exclusive_scan_in_place[T: Datatype](data: &'a mut [T], op: impl Op<T> + 'a) |form| {
        reducing(form, (Exscan, None, &[]), (None, data), op)
    }
}
