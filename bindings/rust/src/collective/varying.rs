//! The collectives whose blocks differ in length. They first tell the receivers the lengths.

use rmpi_dispatch::functions::collective::{Data, Kind};
use rmpi_dispatch::functions::tools::Span;
use rmpi_rt::Rank;

use super::{moving_at, reducing};
use crate::datatype::buffer;
use crate::envelope::ToRank;
use crate::error::ensure;
use crate::op::Op;
use crate::staging::{self, UninitVec};
use crate::{Comm, Datatype, Result};

/// # Collectives of varying length
///
/// The receivers need not know the lengths: finding them out is one more small collective.
impl Comm {
    /// Replaces every rank's vector with that of `root`.
    pub fn broadcast_vec<T: Datatype>(&self, values: &mut Vec<T>, root: usize) -> Result<()> {
        let _span = Span::enter("broadcast_vec");
        let mut len = length(values);
        self.broadcast(&mut len, root)?;
        if self.rank() == root {
            return self.broadcast(values, root);
        }
        *values = self.exchange_lists((Kind::Bcast, Some(root.to_rank()?), false), &[], &[len])?.remove(0);
        Ok(())
    }

    /// Every rank's values, on the root.
    pub fn gather_varying<T: Datatype>(&self, values: &[T], root: usize) -> Result<Option<Vec<Vec<T>>>> {
        let _span = Span::enter("gather_varying");
        let lens = self.gather(length(values), root)?;
        let call = (Kind::Gather, Some(root.to_rank()?), true);
        let all = self.exchange_lists(call, &[values], lens.as_deref().unwrap_or_default())?;
        Ok(lens.map(|_| all))
    }

    /// This rank's list among the root's `lists`, of which there is one for each rank.
    pub fn scatter_varying<T: Datatype>(&self, lists: &[impl AsRef<[T]>], root: usize) -> Result<Vec<T>> {
        let _span = Span::enter("scatter_varying");
        let (lists, lens) = measure(lists);
        let len = self.scatter(&lens, root)?;
        Ok(self.exchange_lists((Kind::Scatter, Some(root.to_rank()?), true), &lists, &[len])?.remove(0))
    }

    /// Every rank's values.
    ///
    /// ```
    /// # let world = rmpi::init()?.world();
    /// let mine = vec![7; world.rank() + 1];
    /// assert_eq!(world.all_gather_varying(&mine)?[0], [7]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn all_gather_varying<T: Datatype>(&self, values: &[T]) -> Result<Vec<Vec<T>>> {
        let _span = Span::enter("all_gather_varying");
        self.exchange_lists((Kind::Allgather, None, true), &[values], &self.all_gather(length(values))?)
    }

    /// Gives each rank one of the `lists`, and returns the one from each.
    pub fn all_to_all_varying<T: Datatype>(&self, lists: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        let _span = Span::enter("all_to_all_varying");
        self.require_one_each(lists.len(), "lists")?;
        let (lists, lens) = measure(lists);
        self.exchange_lists((Kind::Alltoall, None, true), &lists, &self.all_to_all(&lens)?)
    }

    /// Combines all ranks' `values`, and gives each rank in turn as many as `counts` says. All give the same counts.
    pub fn reduce_scatter_varying<T: Datatype>(
        &self,
        values: &[T],
        counts: &[usize],
        op: impl Op<T>,
    ) -> Result<Vec<T>> {
        let _span = Span::enter("reduce_scatter_varying");
        self.require_one_each(counts.len(), "counts")?;
        let (total, len) =
            (counts.iter().try_fold(0, |sum: usize, &count| sum.checked_add(count)), values.len());
        ensure!(total == Some(len), Count, "the counts {counts:?} do not add up to the {len} values");
        let mut mine = staging::copied(&values[..counts[self.rank()]])?;
        // SAFETY: the blocking form finishes the call while both slices are borrowed, and the checks above show that
        // `counts` has an entry for each rank and adds up to the input.
        unsafe { reducing(self, (Kind::ReduceScatter, None, counts), (Some(values), &mut mine[..]), op) }?;
        Ok(mine)
    }

    /// Sends `lists`, and receives lists of these [lengths](length). Each significant side has one list for
    /// each of its blocks.
    pub(super) fn exchange_lists<T: Datatype>(
        &self,
        call: (Kind, Option<Rank>, bool),
        lists: &[&[T]],
        lens: &[usize],
    ) -> Result<Vec<Vec<T>>> {
        let mut received = lens
            .iter()
            .map(|&len| UninitVec::zeroed(len / T::SHAPE.size.max(1)))
            .collect::<Result<Vec<_>>>()?;
        let side = |mut buffers: Vec<_>| {
            let single = buffers.len() == 1 && !matches!(call.0, Kind::Alltoall);
            if single { Data::one(buffers.remove(0)) } else { Data::Blocks(buffers) }
        };
        let input =
            |_| lists.iter().map(|list| buffer(list.as_ptr(), list.len())).collect::<Result<_>>().map(side);
        let output =
            |_, _: &mut _| received.iter_mut().map(UninitVec::buffer).collect::<Result<_>>().map(side);
        // SAFETY: the blocking form finishes the call while `lists` and `received` are alive. The vectors were zeroed,
        // as `finish` requires if the call leaves part of one unwritten.
        unsafe {
            moving_at::<_, T>(self, call, input, output)?;
            received.into_iter().map(|list| list.finish()).collect()
        }
    }
}

/// The length by which a list is announced: its packed bytes, or its values if they have no bytes. A count of values
/// would not do, since a receiver may take an array as its elements, or the reverse.
pub(super) fn length<T: Datatype>(list: &[T]) -> usize {
    list.len() * T::SHAPE.size.max(1)
}

pub(super) fn measure<T: Datatype>(lists: &[impl AsRef<[T]>]) -> (Vec<&[T]>, Vec<usize>) {
    lists.iter().map(AsRef::as_ref).map(|list| (list, length(list))).unzip()
}
