//! The collectives between two groups, on the caller's memory. None is in place, and the groups' blocks may differ.

mod values;

use std::ptr;

use rmpi_dispatch::functions::collective::{Data, Kind};
use rmpi_dispatch::functions::tools::Span;
use rmpi_rt::Rank;

use super::{Form, Init, Nonblocking, equal_blocks, moving_at, reducing_at, same_len};
use crate::datatype::buffer;
use crate::envelope::ToRank;
use crate::op::Op;
use crate::persistent::{Role, raw_slice};
use crate::staging::{self, Staging};
use crate::{DataMut, Datatype, InterComm, InterScope, Pending, Persistent, Request, Result};

/// Where the root of a collective on an [`InterComm`] is, as seen from the calling rank.
///
/// The data moves between the root and the other group. So in a broadcast from rank 0 of the parents to their children:
///
/// ```
/// # use rmpi::{InterComm, Result, Root};
/// fn parent(children: &InterComm, mut steps: u32) -> Result<()> {
///     children.broadcast(&mut steps, if children.rank() == 0 { Root::This } else { Root::Local })
/// }
///
/// fn child(parents: &InterComm) -> Result<u32> {
///     let mut steps = 0;
///     parents.broadcast(&mut steps, Root::Remote(0)).map(|()| steps)
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// This rank is the root, which is `MPI_ROOT`.
    This,
    /// Another rank of this group is, so this one neither gives nor gets data. That is `MPI_PROC_NULL`.
    Local,
    /// This rank of the other group is.
    Remote(usize),
}

impl Root {
    #[inline]
    fn rank(self) -> Result<Option<Rank>> {
        match self {
            Root::This => Ok(Rank::ROOT),
            Root::Local => Ok(Rank::NULL),
            Root::Remote(rank) => rank.to_rank(),
        }
        .map(Some)
    }
}

/// Moves equal blocks. `each` is the length that they must have in both directions, if there is one.
///
/// # Safety
/// Both slices must stay valid until the form has finished the call.
#[inline(always)]
unsafe fn blocks<F: Form, T: Datatype>(
    form: F,
    (kind, root): (Kind, Option<Rank>),
    (send, recv): (*const [T], *mut [T]),
    each: Option<usize>,
) -> Result<F::Output> {
    let input = |blocks| equal_blocks::<T>(buffer(send.cast::<T>(), send.len())?, send.len(), blocks, each);
    let output = |blocks, staging: &mut Staging| {
        let len = recv.len();
        // SAFETY: this function's contract keeps `recv` borrowed until the form commits the staging buffer.
        equal_blocks::<T>(buffer(unsafe { staging.stage_slice(recv) }?, len)?, len, blocks, each)
    };
    // SAFETY: both buffers lie within the slices, which this function's contract keeps borrowed, or in the staging buffer.
    unsafe { moving_at::<F, T>(form, (kind, root, false), input, output) }
}

/// # Safety
/// `data` must stay borrowed until the form has finished the call.
#[inline]
unsafe fn broadcast<F: Form, D: DataMut + ?Sized>(form: F, data: &mut D, root: Root) -> Result<F::Output> {
    // SAFETY: this function's contract keeps `data` borrowed until the form has committed any staging buffer.
    unsafe {
        let output = |_, staging: &mut Staging| Ok(Data::one(staging.stage::<D::Item>(data.buffer_mut()?)?));
        moving_at::<F, D::Item>(form, (Kind::Bcast, root.rank()?, false), |_| Ok(Data::Unused), output)
    }
}

impl<'a> InterScope<'a, '_> {
    /// Starts [`InterComm::broadcast`].
    pub fn broadcast<D: DataMut + ?Sized>(&self, data: &'a mut D, root: Root) -> Result<Pending<'a>> {
        let _span = Span::enter("Scope::broadcast");
        // SAFETY: `data` is borrowed for `'a`, within which the scope finishes what `keep` gives it.
        Ok(self.scope.keep(unsafe { broadcast(Nonblocking(self.scope.comm), data, root) }?))
    }
}

/// # Broadcasts, and non-blocking collectives that own their data
impl InterComm {
    /// Replaces the `data` of every rank of the other group with that of the root.
    #[inline]
    pub fn broadcast<D: DataMut + ?Sized>(&self, data: &mut D, root: Root) -> Result<()> {
        let _span = Span::enter("broadcast");
        // SAFETY: the blocking form finishes the call while `data` is still borrowed.
        unsafe { broadcast(&self.comm, data, root) }
    }

    /// A [`broadcast`](Self::broadcast) as a [`Persistent`] request.
    pub fn broadcast_init<T: Datatype>(&self, mut data: Vec<T>, root: Root) -> Result<Persistent<Vec<T>>> {
        let _span = Span::enter("broadcast_init");
        let slice = raw_slice(&mut data);
        // SAFETY: the `Persistent` owns the vector. A broadcast has no input.
        unsafe {
            let request = blocks(Init(&self.comm), (Kind::Bcast, root.rank()?), (slice, slice), None)?;
            Ok(Persistent::new(&self.comm, request, data, Role::Other))
        }
    }

    /// Starts to [`broadcast`](Self::broadcast) `data`.
    pub fn ibroadcast<D: DataMut + Send + 'static>(&self, data: D, root: Root) -> Result<Request<D>> {
        let _span = Span::enter("ibroadcast");
        // SAFETY: the `Request` owns `data` at a fixed address, and lets nobody reach it until the broadcast has finished.
        Request::new(data, |data| unsafe { broadcast(Nonblocking(&self.comm), data, root) })
    }

    /// Starts to replace `data` with what [`all_reduce_into`](Self::all_reduce_into) makes of it.
    pub fn iall_reduce<T: Datatype>(
        &self,
        data: Vec<T>,
        op: impl Op<T> + 'static,
    ) -> Result<Request<Vec<T>>> {
        let _span = Span::enter("iall_reduce");
        let (form, len, mut result) = (Nonblocking(&self.comm), data.len(), staging::copied(&data)?);
        // SAFETY: both vectors have `len` values. The closure below owns them, and the `Request` keeps that until the
        // reduction has finished. A `'static` operator borrows nothing.
        let operation = unsafe {
            reducing_at(form, (Kind::Allreduce, None, &[]), len, (Some(&data[..]), &mut result[..]), op)
        }?;
        Ok(Request::deferred(operation, move |status| {
            drop(data);
            Ok((result, status?))
        }))
    }
}

/// An entry names the blocking method and the persistent one, its two slices, and its parameters `with` an operator and `at`
/// a root. Its body gets the [`Form`], and the slices as raw pointers. A reduction takes its counts from those that are
/// significant on this rank, so they are never too short.
macro_rules! collectives {
    ($(
        $(#[$doc:meta])*
        fn $name:ident / $init:ident($send:ident, $recv:ident $(, with $op:ident)? $(, at $root:ident)?)
        |$form:ident| $body:block
    )*) => {
        /// # Collectives on slices
        ///
        /// All ranks of both groups call a collective. A slice that a rank has no use for may be empty.
        impl InterComm {$(
            $(#[$doc])*
            #[inline]
            pub fn $name<T: Datatype>(
                &self, $send: &[T], $recv: &mut [T] $(, $op: impl Op<T>)? $(, $root: Root)?
            ) -> Result<()> {
                let ($form, _span) = (&self.comm, Span::enter(stringify!($name)));
                let ($send, $recv) = (ptr::from_ref($send), ptr::from_mut($recv));
                // SAFETY: the blocking form finishes the call while the arguments are still borrowed.
                unsafe { $body }
            }
        )*}

        impl<'a> InterScope<'a, '_> {$(
            #[doc = concat!("Starts [`InterComm::", stringify!($name), "`].")]
            pub fn $name<T: Datatype>(
                &self, $send: &'a [T], $recv: &'a mut [T] $(, $op: impl Op<T> + 'a)? $(, $root: Root)?
            ) -> Result<Pending<'a>> {
                let ($form, _span) = (Nonblocking(self.scope.comm), Span::enter(concat!("Scope::", stringify!($name))));
                let ($send, $recv) = (ptr::from_ref($send), ptr::from_mut($recv));
                // SAFETY: the arguments are borrowed for `'a`, within which the scope finishes what `keep` gives it.
                Ok(self.scope.keep(unsafe { $body }?))
            }
        )*}

        /// # Persistent collectives
        impl InterComm {$(
            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") as a [`Persistent`] request.")]
            pub fn $init<T: Datatype>(
                &self, mut $send: Vec<T>, mut $recv: Vec<T> $(, $op: impl Op<T> + 'static)? $(, $root: Root)?
            ) -> Result<Persistent<(Vec<T>, Vec<T>)>> {
                let ($form, _span) = (Init(&self.comm), Span::enter(stringify!($init)));
                // SAFETY: the `Persistent` owns the vectors, and a `'static` operator borrows nothing.
                unsafe {
                    let request = {
                        let ($send, $recv) = (raw_slice(&mut $send).cast_const(), raw_slice(&mut $recv));
                        $body
                    }?;
                    Ok(Persistent::new(&self.comm, request, ($send, $recv), Role::Other))
                }
            }
        )*}
    };
}

collectives! {
    /// Fills the root's `recv` with the `send` of the other group's ranks, in their order.
    fn gather_into / gather_init(send, recv, at root) |form| {
        blocks(form, (Kind::Gather, root.rank()?), (send, recv), None)
    }

    /// Fills the `recv` of each rank of the other group with its block of the root's `send`.
    fn scatter_into / scatter_init(send, recv, at root) |form| {
        blocks(form, (Kind::Scatter, root.rank()?), (send, recv), None)
    }

    /// Fills `recv` with the `send` of the other group's ranks, in their order. Each group has its own length of `send`.
    fn all_gather_into / all_gather_init(send, recv) |form| {
        blocks(form, (Kind::Allgather, None), (send, recv), None)
    }

    /// Block `j` of rank `i`'s `send` becomes block `i` of the `recv` of the other group's rank `j`.
    fn all_to_all_into / all_to_all_init(send, recv) |form| {
        blocks(form, (Kind::Alltoall, None), (send, recv), None)
    }

    /// Combines the `send` of the other group's ranks, value by value, into the root's `recv`.
    fn reduce_into / reduce_init(send, recv, with op, at root) |form| {
        let len = if root == Root::This { recv.len() } else { send.len() };
        reducing_at(form, (Kind::Reduce, root.rank()?, &[]), len, (Some(send), recv), op)
    }

    /// Combines the `send` of the other group's ranks, value by value, into `recv`.
    fn all_reduce_into / all_reduce_init(send, recv, with op) |form| {
        same_len(send.len(), recv.len())?;
        reducing_at(form, (Kind::Allreduce, None, &[]), send.len(), (Some(send), recv), op)
    }

    /// Combines the `send` of the other group's ranks, and fills each rank's `recv` with its block of the result. `send`
    /// is as long in both groups, so its length is a multiple of both their sizes.
    fn reduce_scatter_into / reduce_scatter_init(send, recv, with op) |form| {
        // It shares the result among the ranks of this group, just as within one group.
        super::reduce_scatter(form, Some(send), recv, op)
    }
}
