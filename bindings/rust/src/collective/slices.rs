//! The collectives on slices, each in three forms: blocking, in a [`Scope`], and [`Persistent`].

use std::ptr;

use rmpi_dispatch::functions::collective::Kind::*;
use rmpi_dispatch::functions::tools::Span;

use super::neighborhood::block_for_each_destination;
use super::{Form, Init, Nonblocking, barrier, blocks, broadcast, reduce_scatter, reducing, same_len};
use crate::op::Op;
use crate::persistent::{Role, raw_slice};
use crate::{Comm, DataMut, Datatype, Pending, Persistent, Result, Scope};

/// The vectors that a persistent collective owns.
macro_rules! vectors {
    () => { Vec<T> };
    ($send:ident) => { (Vec<T>, Vec<T>) };
}

/// An entry names the blocking method, the persistent one, and their parameters: `from` a slice that is only read, `to`
/// one that is written, `with` an operator and `at` a root. Its body gets the [`Form`], and the slices as raw pointers,
/// since the program goes on using those of a persistent request.
macro_rules! collectives {
    ($(
        $(#[$doc:meta])*
        fn $name:ident / $init:ident($(from $send:ident,)? to $data:ident $(, with $op:ident)? $(, at $root:ident)?)
        |$form:ident| $body:block
    )*) => {
        /// # Collectives on slices
        ///
        /// All ranks call a collective, with the same root, operator and length of block. A slice that only the
        /// root uses may be empty on the other ranks. After an error, what is received into is unspecified.
        impl Comm {$(
            $(#[$doc])*
            #[inline]
            pub fn $name<'a, T: Datatype>(
                &'a self, $($send: &'a [T],)? $data: &'a mut [T] $(, $op: impl Op<T> + 'a)? $(, $root: usize)?
            ) -> Result<()> {
                let ($form, _span) = (self, Span::enter(stringify!($name)));
                let ($($send,)? $data,) = ($(ptr::from_ref($send),)? ptr::from_mut($data),);
                // SAFETY: the blocking form finishes the call before this returns, while the arguments are still
                // borrowed.
                unsafe { $body }
            }
        )*}

        impl<'a> Scope<'a, '_> {$(
            #[doc = concat!("Starts [`Comm::", stringify!($name), "`].")]
            pub fn $name<T: Datatype>(
                &self, $($send: &'a [T],)? $data: &'a mut [T] $(, $op: impl Op<T> + 'a)? $(, $root: usize)?
            ) -> Result<Pending<'a>> {
                let ($form, _span) = (Nonblocking(self.comm), Span::enter(concat!("Scope::", stringify!($name))));
                let ($($send,)? $data,) = ($(ptr::from_ref($send),)? ptr::from_mut($data),);
                // SAFETY: the arguments are borrowed for `'a`, and `keep` gives the operation to the scope, which
                // finishes it within `'a`.
                Ok(self.keep(unsafe { $body }?))
            }
        )*}

        /// # Persistent collectives
        ///
        /// All ranks make these requests in the same order, as they call other collectives. All of them then start each
        /// request equally often.
        impl Comm {$(
            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") as a [`Persistent`] request.")]
            pub fn $init<T: Datatype>(
                &self, $(mut $send: Vec<T>,)? mut $data: Vec<T> $(, $op: impl Op<T> + 'static)? $(, $root: usize)?
            ) -> Result<Persistent<vectors!($($send)?)>> {
                let ($form, _span) = (Init(self), Span::enter(stringify!($init)));
                // SAFETY: the `Persistent` owns the vectors, and a `'static` operator borrows nothing.
                unsafe {
                    let request = {
                        let ($($send,)? $data,) = ($(raw_slice(&mut $send).cast_const(),)? raw_slice(&mut $data),);
                        $body
                    }?;
                    Ok(Persistent::new(self, request, ($($send,)? $data), Role::Other))
                }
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

    /// Replaces every rank's `data` with that of `root`.
    ///
    /// ```
    /// # let world = rmpi::init()?.world();
    /// let mut steps = if world.rank() == 0 { 100 } else { 0 };
    /// world.broadcast(&mut steps, 0)?;
    /// assert_eq!(steps, 100);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[inline]
    pub fn broadcast<'a, D: DataMut + ?Sized>(&'a self, data: &'a mut D, root: usize) -> Result<()> {
        let _span = Span::enter("broadcast");
        // SAFETY: the blocking form finishes the call before this returns, while `data` is still borrowed.
        unsafe { broadcast(self, data, root) }
    }

    /// A [`barrier`](Self::barrier) as a [`Persistent`] request.
    pub fn barrier_init(&self) -> Result<Persistent<()>> {
        let _span = Span::enter("barrier_init");
        // SAFETY: a barrier has no data.
        Ok(unsafe { Persistent::new(self, barrier(Init(self))?, (), Role::Other) })
    }

    /// A [`broadcast`](Self::broadcast) as a [`Persistent`] request.
    pub fn broadcast_init<T: Datatype>(&self, mut data: Vec<T>, root: usize) -> Result<Persistent<Vec<T>>> {
        let _span = Span::enter("broadcast_init");
        // SAFETY: the `Persistent` owns the vector.
        unsafe {
            let request = blocks(Init(self), (Bcast, Some(root)), (None, Some(raw_slice(&mut data))), None)?;
            Ok(Persistent::new(self, request, data, Role::Other))
        }
    }
}

impl<'a> Scope<'a, '_> {
    /// Starts [`Comm::barrier`].
    pub fn barrier(&self) -> Result<Pending<'a>> {
        let _span = Span::enter("Scope::barrier");
        Ok(self.keep(barrier(Nonblocking(self.comm))?))
    }

    /// Starts [`Comm::broadcast`].
    pub fn broadcast<D: DataMut + ?Sized>(&self, data: &'a mut D, root: usize) -> Result<Pending<'a>> {
        let _span = Span::enter("Scope::broadcast");
        // SAFETY: `data` is borrowed for `'a`, and `keep` gives the operation to the scope, which finishes it within `'a`.
        Ok(self.keep(unsafe { broadcast(Nonblocking(self.comm), data, root) }?))
    }
}

collectives! {
    /// Fills the root's `recv` with every rank's `send`, in the order of ranks.
    fn gather_into / gather_init(from send, to recv, at root) |form| {
        blocks(form, (Gather, Some(root)), (Some(send), Some(recv)), Some(send.len()))
    }

    /// The root's `data` has a block for each rank, with its own filled in. The others give just their block.
    fn gather_in_place / gather_in_place_init(to data, at root) |form| {
        let sides = if form.comm().rank() == root { (None, Some(data)) } else { (Some(data.cast_const()), None) };
        blocks(form, (Gather, Some(root)), sides, None)
    }

    /// Fills each rank's `recv` with its block of the root's `send`.
    fn scatter_into / scatter_init(from send, to recv, at root) |form| {
        let each = recv.len();
        blocks(form, (Scatter, Some(root)), (Some(send), Some(recv)), Some(each))
    }

    /// The root's `data` has a block for each rank, and stays as it is. The others' `data` gets their block.
    fn scatter_in_place / scatter_in_place_init(to data, at root) |form| {
        let sides = if form.comm().rank() == root { (Some(data.cast_const()), None) } else { (None, Some(data)) };
        blocks(form, (Scatter, Some(root)), sides, None)
    }

    /// Fills every rank's `recv` with every rank's `send`, in the order of ranks.
    fn all_gather_into / all_gather_init(from send, to recv) |form| {
        blocks(form, (Allgather, None), (Some(send), Some(recv)), Some(send.len()))
    }

    /// `data` has a block for each rank, with this rank's filled in. It gets the others.
    fn all_gather_in_place / all_gather_in_place_init(to data) |form| {
        blocks(form, (Allgather, None), (None, Some(data)), None)
    }

    /// Block `j` of rank `i`'s `send` becomes block `i` of rank `j`'s `recv`.
    fn all_to_all_into / all_to_all_init(from send, to recv) |form| {
        same_len(send.len(), recv.len())?;
        blocks(form, (Alltoall, None), (Some(send), Some(recv)), None)
    }

    /// Block `j` of rank `i` changes places with block `i` of rank `j`.
    fn all_to_all_in_place / all_to_all_in_place_init(to data) |form| {
        blocks(form, (Alltoall, None), (None, Some(data)), None)
    }

    /// Fills `recv` with the neighbours' `send`.
    ///
    /// On a [`Graph`](crate::Graph), `recv` has a block for each of the sources. On a [`Grid`](crate::Grid) it has two
    /// for each axis: from the rank before, then from the one after. The block of a neighbour that does not exist
    /// stays as it is.
    fn neighbor_all_gather_into / neighbor_all_gather_init(from send, to recv) |form| {
        blocks(form, (NeighborAllgather, None), (Some(send), Some(recv)), Some(send.len()))
    }

    /// As [`neighbor_all_gather_into`](Self::neighbor_all_gather_into), with a block of `send` for each of a
    /// graph's destinations or a grid's neighbours.
    fn neighbor_all_to_all_into / neighbor_all_to_all_init(from send, to recv) |form| {
        let each = block_for_each_destination(form.comm(), send.len())?;
        blocks(form, (NeighborAlltoall, None), (Some(send), Some(recv)), each)
    }

    /// Combines all ranks' `send`, value by value, into the root's `recv`.
    fn reduce_into / reduce_init(from send, to recv, with op, at root) |form| {
        reducing(form, (Reduce, Some(root), &[]), (Some(send), recv), op)
    }

    /// Combines all ranks' `data` into the root's. That of the others stays as it is.
    fn reduce_in_place / reduce_in_place_init(to data, with op, at root) |form| {
        let sides = if form.comm().rank() == root { (None, data) } else { (Some(data.cast_const()), ptr::from_mut(&mut [][..])) };
        reducing(form, (Reduce, Some(root), &[]), sides, op)
    }

    /// Combines all ranks' `send`, value by value, into every rank's `recv`.
    fn all_reduce_into / all_reduce_init(from send, to recv, with op) |form| {
        reducing(form, (Allreduce, None, &[]), (Some(send), recv), op)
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
    fn all_reduce_in_place / all_reduce_in_place_init(to data, with op) |form| {
        reducing(form, (Allreduce, None, &[]), (None, data), op)
    }

    /// Combines all ranks' `send`, and fills each rank's `recv` with its block of the result.
    fn reduce_scatter_into / reduce_scatter_init(from send, to recv, with op) |form| {
        reduce_scatter(form, Some(send), recv, op)
    }

    /// Combines all ranks' `data`. The first block of each rank's gets its block of the result, and the rest
    /// is unspecified.
    fn reduce_scatter_in_place / reduce_scatter_in_place_init(to data, with op) |form| {
        reduce_scatter(form, None, data, op)
    }

    /// Combines the `send` of the ranks up to this one into `recv`.
    fn scan_into / scan_init(from send, to recv, with op) |form| {
        reducing(form, (Scan, None, &[]), (Some(send), recv), op)
    }

    /// Replaces `data` with the combination of that of the ranks up to this one.
    fn scan_in_place / scan_in_place_init(to data, with op) |form| {
        reducing(form, (Scan, None, &[]), (None, data), op)
    }

    /// Combines the `send` of the ranks before this one into `recv`, which on rank 0 stays as it is.
    fn exclusive_scan_into / exclusive_scan_init(from send, to recv, with op) |form| {
        reducing(form, (Exscan, None, &[]), (Some(send), recv), op)
    }

    /// Replaces `data` with the combination of that of the ranks before this one. On rank 0 it stays as it is.
    fn exclusive_scan_in_place / exclusive_scan_in_place_init(to data, with op) |form| {
        reducing(form, (Exscan, None, &[]), (None, data), op)
    }
}
