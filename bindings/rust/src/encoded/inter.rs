//! Collectives of serde values between two groups.

use rmpi_dispatch::functions::tools::Span;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::collective::{bytes, value_from, values_from, with_encoded};
use super::encode;
use crate::{InterComm, Result, Root};

/// # Collectives of serde values
///
/// A rank whose value cannot be serialized takes part all the same. It gets an error, and so does each rank that needed
/// the value.
impl InterComm {
    /// Replaces the `value` of every rank of the other group with that of the root.
    pub fn broadcast_serde<T: Serialize + DeserializeOwned>(&self, value: &mut T, root: Root) -> Result<()> {
        let _span = Span::enter("broadcast_serde");
        let mut encoded = if root == Root::This { encode(value) } else { Ok(Vec::new()) };
        self.broadcast_vec(encoded.as_mut().unwrap_or(&mut Vec::new()), root)?;
        let Root::Remote(sender) = root else { return encoded.map(drop) };
        *value = value_from(sender, &encoded?)?;
        Ok(())
    }

    /// On the root, the value of every rank of the other group. The `value` of the root's group is ignored.
    pub fn gather_serde<T: Serialize + DeserializeOwned>(
        &self,
        value: &T,
        root: Root,
    ) -> Result<Option<Vec<T>>> {
        let _span = Span::enter("gather_serde");
        let encoded = if matches!(root, Root::Remote(_)) { encode(value) } else { Ok(Vec::new()) };
        let all = self.gather_varying(bytes(&encoded), root)?;
        encoded.and(all.map(|all| values_from(all).collect()).transpose())
    }

    /// In the other group, this rank's value among the root's `values`, of which there is one for each.
    pub fn scatter_serde<T: Serialize + DeserializeOwned>(
        &self,
        values: &[T],
        root: Root,
    ) -> Result<Option<T>> {
        let _span = Span::enter("scatter_serde");
        let values = if root == Root::This { values } else { &[] };
        match (root, with_encoded(values, |lists| self.scatter_varying(lists, root))?) {
            (Root::Remote(sender), Some(encoded)) => value_from(sender, &encoded).map(Some),
            _ => Ok(None),
        }
    }

    /// The value of every rank of the other group.
    pub fn all_gather_serde<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        let _span = Span::enter("all_gather_serde");
        let encoded = encode(value);
        let all = self.all_gather_varying(bytes(&encoded))?;
        encoded.and_then(|_| values_from(all).collect())
    }

    /// Gives each rank of the other group one of the `values`, and returns the one from each.
    pub fn all_to_all_serde<T: Serialize + DeserializeOwned>(&self, values: &[T]) -> Result<Vec<T>> {
        let _span = Span::enter("all_to_all_serde");
        values_from(with_encoded(values, |lists| self.all_to_all_varying(lists))?).collect()
    }

    /// On the root, the combination of the other group's values. It gathers them all, and calls `op` in their order.
    pub fn reduce_serde<T: Serialize + DeserializeOwned>(
        &self,
        value: &T,
        op: impl FnMut(T, T) -> T,
        root: Root,
    ) -> Result<Option<T>> {
        let _span = Span::enter("reduce_serde");
        Ok(self.gather_serde(value, root)?.into_iter().flatten().reduce(op))
    }

    /// The combination of the other group's values, which each rank makes as in [`reduce_serde`](Self::reduce_serde).
    pub fn all_reduce_serde<T: Serialize + DeserializeOwned>(
        &self,
        value: &T,
        op: impl FnMut(T, T) -> T,
    ) -> Result<T> {
        let _span = Span::enter("all_reduce_serde");
        Ok(self.all_gather_serde(value)?.into_iter().reduce(op).expect("a group has some rank"))
    }
}
