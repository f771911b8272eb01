//! The collectives between two groups that return their result.

use std::slice::{from_mut, from_ref};

use rmpi_dispatch::functions::collective::{Data, Kind};
use rmpi_dispatch::functions::tools::Span;

use super::{Root, blocks};
use crate::collective::varying::{length, measure};
use crate::collective::{equal_blocks, moving_at};
use crate::datatype::buffer;
use crate::op::Op;
use crate::{Datatype, InterComm, Result, staging};

/// # Collectives on values
///
/// All ranks of both groups call a collective. In one that has a root, the `value` of the root's group is ignored.
impl InterComm {
    /// On the root, the value of every rank of the other group.
    pub fn gather<T: Datatype>(&self, value: T, root: Root) -> Result<Option<Vec<T>>> {
        let _span = Span::enter("gather");
        let mut all =
            (root == Root::This).then(|| staging::repeated(value, self.remote_size())).transpose()?;
        self.gather_into(from_ref(&value), all.as_deref_mut().unwrap_or_default(), root).map(|()| all)
    }

    /// In the other group, this rank's value among the root's `values`, of which there is one for each.
    pub fn scatter<T: Datatype>(&self, values: &[T], root: Root) -> Result<Option<T>> {
        let _span = Span::enter("scatter");
        let input =
            |ranks| equal_blocks::<T>(buffer(values.as_ptr(), values.len())?, values.len(), ranks, Some(1));
        let call = (Kind::Scatter, root.rank()?, false);
        // SAFETY: the blocking form finishes the call while `values` is borrowed and `staging::value` holds `mine`.
        let scatter = |mine| unsafe { moving_at::<_, T>(&self.comm, call, input, |_, _| Ok(mine)) };
        match root {
            Root::Remote(_) => staging::value(|mine| scatter(Data::one(mine))).map(Some),
            Root::This | Root::Local => scatter(Data::Unused).map(|()| None),
        }
    }

    /// The value of every rank of the other group.
    pub fn all_gather<T: Datatype>(&self, value: T) -> Result<Vec<T>> {
        let _span = Span::enter("all_gather");
        let mut all = staging::repeated(value, self.remote_size())?;
        self.all_gather_into(from_ref(&value), &mut all).map(|()| all)
    }

    /// Gives each rank of the other group one of the `values`, and returns the one from each.
    pub fn all_to_all<T: Datatype>(&self, values: &[T]) -> Result<Vec<T>> {
        let _span = Span::enter("all_to_all");
        let mut all = staging::copied(values)?;
        // SAFETY: the blocking form finishes the call while both slices are borrowed.
        unsafe { blocks(&self.comm, (Kind::Alltoall, None), (values, &mut all[..]), Some(1)) }.map(|()| all)
    }

    /// On the root, the combination of the other group's values.
    #[inline]
    pub fn reduce<T: Datatype>(&self, value: T, op: impl Op<T>, root: Root) -> Result<Option<T>> {
        let _span = Span::enter("reduce");
        let mut result = value;
        self.reduce_into(from_ref(&value), from_mut(&mut result), op, root)?;
        Ok((root == Root::This).then_some(result))
    }

    /// The combination of the other group's values.
    #[inline]
    pub fn all_reduce<T: Datatype>(&self, value: T, op: impl Op<T>) -> Result<T> {
        self.comm.all_reduce(value, op)
    }
}

/// # Collectives of varying length
///
/// The receivers need not know the lengths: finding them out is one more small collective.
impl InterComm {
    /// Replaces the vector of every rank of the other group with that of the root.
    pub fn broadcast_vec<T: Datatype>(&self, values: &mut Vec<T>, root: Root) -> Result<()> {
        let _span = Span::enter("broadcast_vec");
        let mut len = length(values);
        self.broadcast(&mut len, root)?;
        let Root::Remote(_) = root else { return self.broadcast(values, root) };
        *values = self.comm.exchange_lists((Kind::Bcast, root.rank()?, false), &[], &[len])?.remove(0);
        Ok(())
    }

    /// On the root, the values of every rank of the other group.
    pub fn gather_varying<T: Datatype>(&self, values: &[T], root: Root) -> Result<Option<Vec<Vec<T>>>> {
        let _span = Span::enter("gather_varying");
        let lens = self.gather(length(values), root)?;
        let call = (Kind::Gather, root.rank()?, true);
        let all = self.comm.exchange_lists(call, &[values], lens.as_deref().unwrap_or_default())?;
        Ok(lens.map(|_| all))
    }

    /// In the other group, this rank's list among the root's `lists`, of which there is one for each.
    pub fn scatter_varying<T: Datatype>(
        &self,
        lists: &[impl AsRef<[T]>],
        root: Root,
    ) -> Result<Option<Vec<T>>> {
        let _span = Span::enter("scatter_varying");
        let (lists, lens) = measure(lists);
        let len = self.scatter(&lens, root)?;
        Ok(self.comm.exchange_lists((Kind::Scatter, root.rank()?, true), &lists, len.as_slice())?.pop())
    }

    /// The values of every rank of the other group.
    pub fn all_gather_varying<T: Datatype>(&self, values: &[T]) -> Result<Vec<Vec<T>>> {
        let _span = Span::enter("all_gather_varying");
        self.comm.exchange_lists((Kind::Allgather, None, true), &[values], &self.all_gather(length(values))?)
    }

    /// Gives each rank of the other group one of the `lists`, and returns the one from each.
    pub fn all_to_all_varying<T: Datatype>(&self, lists: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        let _span = Span::enter("all_to_all_varying");
        let (lists, lens) = measure(lists);
        self.comm.exchange_lists((Kind::Alltoall, None, true), &lists, &self.all_to_all(&lens)?)
    }

    /// Combines the other group's `values`, and gives each rank of this one in turn as many as `counts` says. Both groups
    /// have as many values, and the ranks of one give the same counts.
    pub fn reduce_scatter_varying<T: Datatype>(
        &self,
        values: &[T],
        counts: &[usize],
        op: impl Op<T>,
    ) -> Result<Vec<T>> {
        self.comm.reduce_scatter_varying(values, counts, op)
    }
}
