//! Collectives of serde values.
//!
//! Every value is encoded as at least one byte. So a rank that cannot serialize takes part with none, and nobody waits for it.

use rmpi_dispatch::functions::tools::Span;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Encoded, decode, encode};
use crate::error::{ensure, error};
use crate::{Comm, Result};

/// What a rank sends for a value.
pub(super) fn bytes(encoded: &Result<Vec<Encoded>>) -> &[Encoded] {
    encoded.as_deref().unwrap_or_default()
}

/// Runs `exchange` on what a rank sends for several values. A failure to serialize is reported afterwards.
pub(super) fn with_encoded<T: Serialize, R>(
    values: &[T],
    exchange: impl FnOnce(&[&[Encoded]]) -> Result<R>,
) -> Result<R> {
    let encoded = Vec::from_iter(values.iter().map(encode));
    let received = exchange(&Vec::from_iter(encoded.iter().map(bytes)))?;
    encoded.into_iter().try_for_each(|each| each.map(drop)).map(|()| received)
}

pub(super) fn value_from<T: DeserializeOwned>(sender: usize, encoded: &[Encoded]) -> Result<T> {
    ensure!(!encoded.is_empty(), Conversion, "rank {sender} could not serialize its value");
    decode(encoded, sender)
}

/// The value of each rank in turn.
pub(super) fn values_from<T: DeserializeOwned>(all: Vec<Vec<Encoded>>) -> impl Iterator<Item = Result<T>> {
    all.into_iter().enumerate().map(|(sender, encoded)| value_from(sender, &encoded))
}

/// # Collectives of serde values
///
/// A rank whose value cannot be serialized takes part all the same. It gets an error, and so does each rank that needed
/// the value.
impl Comm {
    /// Replaces every rank's `value` with that of `root`.
    pub fn broadcast_serde<T: Serialize + DeserializeOwned>(&self, value: &mut T, root: usize) -> Result<()> {
        let _span = Span::enter("broadcast_serde");
        if self.rank() == root {
            let mut encoded = encode(value);
            self.broadcast_vec(encoded.as_mut().unwrap_or(&mut Vec::new()), root)?;
            return encoded.map(drop);
        }
        let mut encoded = Vec::new();
        self.broadcast_vec(&mut encoded, root)?;
        *value = value_from(root, &encoded)?;
        Ok(())
    }

    /// Every rank's value, on the root.
    pub fn gather_serde<T: Serialize + DeserializeOwned>(
        &self,
        value: &T,
        root: usize,
    ) -> Result<Option<Vec<T>>> {
        let _span = Span::enter("gather_serde");
        self.gather_encoded(value, root)?.map(|all| values_from(all).collect()).transpose()
    }

    /// This rank's value among the root's `values`, of which there is one for each rank. Other ranks' are ignored.
    pub fn scatter_serde<T: Serialize + DeserializeOwned>(&self, values: &[T], root: usize) -> Result<T> {
        let _span = Span::enter("scatter_serde");
        let values = if self.rank() == root { values } else { &[] };
        value_from(root, &with_encoded(values, |lists| self.scatter_varying(lists, root))?)
    }

    /// Every rank's value.
    ///
    /// ```
    /// # let world = rmpi::init()?.world();
    /// let names = world.all_gather_serde(&format!("rank {}", world.rank()))?;
    /// assert_eq!(names[0], "rank 0");
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn all_gather_serde<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        let _span = Span::enter("all_gather_serde");
        let encoded = encode(value);
        let all = self.all_gather_varying(bytes(&encoded))?;
        drop(encoded?);
        values_from(all).collect()
    }

    /// Gives each rank one of the `values`, and returns the one from each.
    pub fn all_to_all_serde<T: Serialize + DeserializeOwned>(&self, values: &[T]) -> Result<Vec<T>> {
        let _span = Span::enter("all_to_all_serde");
        values_from(with_encoded(values, |lists| self.all_to_all_varying(lists))?).collect()
    }

    /// The combination of all ranks' values, on the root.
    ///
    /// The root gathers all the encoded values, and needs the memory for them. It alone calls `op`, on the result so far
    /// and the next rank's value, so that need not be associative.
    pub fn reduce_serde<T: Serialize + DeserializeOwned>(
        &self,
        value: &T,
        mut op: impl FnMut(T, T) -> T,
        root: usize,
    ) -> Result<Option<T>> {
        let _span = Span::enter("reduce_serde");
        let mut values = values_from(self.gather_encoded(value, root)?.unwrap_or_default());
        let Some(first) = values.next() else { return Ok(None) };
        values.try_fold(first?, |left, right| Ok(op(left, right?))).map(Some)
    }

    /// The combination of all ranks' values, which rank 0 makes as in [`reduce_serde`](Self::reduce_serde). If any value
    /// or the result cannot be serialized, all ranks get an error.
    ///
    /// ```
    /// use std::collections::BTreeSet;
    ///
    /// # let world = rmpi::init()?.world();
    /// let mine = BTreeSet::from([format!("rank {}", world.rank()), "shared".into()]);
    /// let all = world.all_reduce_serde(&mine, |mut left, right| {
    ///     left.extend(right);
    ///     left
    /// })?;
    /// assert_eq!(all.len(), world.size() + 1);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn all_reduce_serde<T: Serialize + DeserializeOwned>(
        &self,
        value: &T,
        op: impl FnMut(T, T) -> T,
    ) -> Result<T> {
        let _span = Span::enter("all_reduce_serde");
        let mut result =
            self.reduce_serde(value, op, 0).and_then(|it| it.map_or(Ok(Vec::new()), |it| encode(&it)));
        let mut encoded = result.as_mut().map(std::mem::take).unwrap_or_default();
        self.broadcast_vec(&mut encoded, 0)?;
        if !encoded.is_empty() {
            return decode(&encoded, 0);
        }
        // Rank 0 has failed, and tells the others why.
        let mut cause = result.as_ref().err().map(|error| error.to_string().into_bytes()).unwrap_or_default();
        self.broadcast_vec(&mut cause, 0)?;
        result.and(Err(error!(Conversion, "on rank 0: {}", String::from_utf8_lossy(&cause))))
    }

    /// What every rank sends for its value, on the root.
    fn gather_encoded<T: Serialize>(&self, value: &T, root: usize) -> Result<Option<Vec<Vec<Encoded>>>> {
        let encoded = encode(value);
        let all = self.gather_varying(bytes(&encoded), root)?;
        encoded.map(|_| all)
    }
}
