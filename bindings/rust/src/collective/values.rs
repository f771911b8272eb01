//! The collectives that take one value from each rank, or give one to each, and return their result.

use std::slice::{from_mut, from_ref};

use rmpi_dispatch::functions::collective::{Data, Kind};
use rmpi_dispatch::functions::tools::Span;

use super::{equal_blocks, moving};
use crate::datatype::buffer;
use crate::error::ensure;
use crate::op::Op;
use crate::{Comm, Datatype, Result, staging};

/// # Collectives on values
///
/// All ranks call a collective, with the same root and operator.
impl Comm {
    /// Every rank's value, on the root.
    pub fn gather<T: Datatype>(&self, value: T, root: usize) -> Result<Option<Vec<T>>> {
        let _span = Span::enter("gather");
        let mut all = (self.rank() == root).then(|| staging::repeated(value, self.size())).transpose()?;
        self.gather_into(from_ref(&value), all.as_deref_mut().unwrap_or_default(), root).map(|()| all)
    }

    /// This rank's value among the root's `values`, of which there is one for each rank.
    pub fn scatter<T: Datatype>(&self, values: &[T], root: usize) -> Result<T> {
        let _span = Span::enter("scatter");
        let input =
            |ranks| equal_blocks::<T>(buffer(values.as_ptr(), values.len())?, values.len(), ranks, Some(1));
        // SAFETY: the blocking form finishes the call while `values` is borrowed and `staging::value` holds `mine`.
        staging::value(|mine| unsafe {
            moving::<_, T>(self, (Kind::Scatter, Some(root), false), input, |_, _| Ok(Data::one(mine)))
        })
    }

    /// Every rank's value.
    pub fn all_gather<T: Datatype>(&self, value: T) -> Result<Vec<T>> {
        let _span = Span::enter("all_gather");
        let mut all = staging::repeated(value, self.size())?;
        self.all_gather_into(from_ref(&value), &mut all).map(|()| all)
    }

    /// Gives each rank one of the `values`, and returns the one from each.
    pub fn all_to_all<T: Datatype>(&self, values: &[T]) -> Result<Vec<T>> {
        let _span = Span::enter("all_to_all");
        self.require_one_each(values.len(), "values")?;
        let mut all = staging::copied(values)?;
        self.all_to_all_into(values, &mut all).map(|()| all)
    }

    /// The combination of all ranks' values, on the root.
    #[inline]
    pub fn reduce<T: Datatype>(&self, value: T, op: impl Op<T>, root: usize) -> Result<Option<T>> {
        let _span = Span::enter("reduce");
        let mut result = value;
        self.reduce_into(from_ref(&value), from_mut(&mut result), op, root)?;
        Ok((self.rank() == root).then_some(result))
    }

    /// The combination of all ranks' values, which is the same bits on every rank.
    ///
    /// ```
    /// # let world = rmpi::init()?.world();
    /// let converged = true;
    /// assert!(world.all_reduce(converged, rmpi::op::And)?);
    /// assert_eq!(world.all_reduce(1, |a: usize, b: usize| a + b)?, world.size());
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[inline]
    pub fn all_reduce<T: Datatype>(&self, value: T, op: impl Op<T>) -> Result<T> {
        let _span = Span::enter("all_reduce");
        let mut result = value;
        self.all_reduce_into(from_ref(&value), from_mut(&mut result), op).map(|()| result)
    }

    /// The combination of the values that all ranks have for this one. There is one of `values` for each rank.
    pub fn reduce_scatter<T: Datatype>(&self, values: &[T], op: impl Op<T>) -> Result<T> {
        let _span = Span::enter("reduce_scatter");
        self.require_one_each(values.len(), "values")?;
        let mut result = values[0];
        self.reduce_scatter_into(values, from_mut(&mut result), op).map(|()| result)
    }

    /// The combination of the values of the ranks up to this one.
    pub fn scan<T: Datatype>(&self, value: T, op: impl Op<T>) -> Result<T> {
        let _span = Span::enter("scan");
        let mut result = value;
        self.scan_into(from_ref(&value), from_mut(&mut result), op).map(|()| result)
    }

    /// The combination of the values of the ranks before this one, of which rank 0 has none.
    pub fn exclusive_scan<T: Datatype>(&self, value: T, op: impl Op<T>) -> Result<Option<T>> {
        let _span = Span::enter("exclusive_scan");
        let mut result = value;
        self.exclusive_scan_into(from_ref(&value), from_mut(&mut result), op)?;
        Ok((self.rank() > 0).then_some(result))
    }

    pub(super) fn require_one_each(&self, len: usize, what: &str) -> Result<()> {
        let size = self.size();
        ensure!(len == size, Count, "there are {len} {what}, but must be one for each of the {size} ranks");
        Ok(())
    }
}
