//! Allocations whose size comes from the user. They fail with `MPI_ERR_NO_MEM`, where plain ones end the process.

use crate::{Error, Result, error};

/// The error for `count` values of `T` that do not fit in memory.
#[cold]
pub fn exhausted<T>(count: usize) -> Error {
    error!(NoMem, "cannot allocate {} bytes", count as u128 * size_of::<T>() as u128)
}

/// Makes room for `more` further values.
#[inline]
pub fn reserve<T>(values: &mut Vec<T>, more: usize) -> Result<()> {
    values.try_reserve(more).map_err(|_| exhausted::<T>(values.len().saturating_add(more)))
}

/// An empty vector with room for `count` values.
#[inline]
pub fn with_capacity<T>(count: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(count).map_err(|_| exhausted::<T>(count))?;
    Ok(values)
}

/// Appends a value.
#[inline]
pub fn push<T>(values: &mut Vec<T>, value: T) -> Result<()> {
    reserve(values, 1).map(|()| values.push(value))
}

/// The values in a vector.
#[inline]
pub fn collect<T>(values: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    try_collect(values.into_iter().map(Ok))
}

/// The values in a vector, or the first error among them.
#[inline]
pub fn try_collect<T>(values: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut values = values.into_iter();
    let mut all = with_capacity(values.size_hint().0)?;
    values.try_for_each(|value| push(&mut all, value?))?;
    Ok(all)
}
