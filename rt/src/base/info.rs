//! Info objects: ordered pairs of key and value.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Result, ensure, error};

/// The longest key, in bytes.
pub const MAX_KEY: usize = 255;
/// The longest value, in bytes.
pub const MAX_VALUE: usize = 1024;

#[derive(Clone, Debug, Default)]
struct Pairs {
    /// In the order in which they were first set.
    keys: Vec<Vec<u8>>,
    values: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The bytes in the longest key that was ever set.
    longest: usize,
}

impl Pairs {
    /// The keys of at most `limit` bytes. This copies nothing in the usual case, where that is all of them.
    fn keys_up_to(&self, limit: usize) -> Cow<'_, [Vec<u8>]> {
        match self.longest <= limit {
            true => Cow::Borrowed(&self.keys),
            false => self.keys.iter().filter(|key| key.len() <= limit).cloned().collect(),
        }
    }
}

/// A set of hints. A clone is an independent copy. Values are bytes, because some are file names.
#[derive(Debug, Default)]
pub struct Info(Mutex<Pairs>);

impl Info {
    /// An object with no keys.
    pub const fn new() -> Self {
        Self(Mutex::new(Pairs { keys: Vec::new(), values: BTreeMap::new(), longest: 0 }))
    }

    /// Adds a pair, or replaces the key's value in place.
    pub fn set(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        let (key, value) = (checked(key.as_ref())?, value.as_ref());
        let length = value.len();
        ensure!(length <= MAX_VALUE, InfoValue, "the value has {length} bytes, and the limit is {MAX_VALUE}");
        let mut pairs = self.pairs();
        if pairs.values.insert(key.to_vec(), value.to_vec()).is_none() {
            pairs.keys.push(key.to_vec());
            pairs.longest = pairs.longest.max(key.len());
        }
        Ok(())
    }

    /// The value of `key` exactly as it was set. A key that could never be set is an error.
    pub fn bytes(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        let key = checked(key.as_ref())?;
        Ok(self.pairs().values.get(key).cloned())
    }

    /// The value of a hint as text, without surrounding blanks.
    pub fn get(&self, key: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&self.bytes(key).ok()??).trim().to_owned())
    }

    /// The value of a hint that is `true` or `false`, in any letter case.
    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)?.to_ascii_lowercase().parse().ok()
    }

    /// Removes a pair, which must exist.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<()> {
        let key = checked(key.as_ref())?;
        let mut pairs = self.pairs();
        ensure!(pairs.values.remove(key).is_some(), InfoNokey, "there is no key \"{}\"", key.escape_ascii());
        pairs.keys.retain(|other| other != key);
        Ok(())
    }

    /// The keys, in the order in which they were first set.
    pub fn keys(&self) -> Vec<Vec<u8>> {
        self.pairs().keys.clone()
    }

    /// The number of keys of at most `limit` bytes.
    pub fn key_count(&self, limit: usize) -> usize {
        self.pairs().keys_up_to(limit).len()
    }

    /// The key at place `n` among those, in the order of [`keys`](Self::keys).
    pub fn key(&self, n: usize, limit: usize) -> Result<Vec<u8>> {
        let key = self.pairs().keys_up_to(limit).get(n).cloned();
        key.ok_or_else(|| error!(Arg, "n is {n}, but the info object has {} keys", self.key_count(limit)))
    }

    /// Sets every pair of `other`.
    pub fn merge(&self, other: &Info) {
        let Pairs { keys, values, .. } = other.pairs().clone();
        for key in keys {
            self.set(&key, &values[&key]).expect("the pair was accepted before");
        }
    }

    fn pairs(&self) -> MutexGuard<'_, Pairs> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Clone for Info {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.pairs().clone()))
    }
}

fn checked(key: &[u8]) -> Result<&[u8]> {
    ensure!(
        (1..=MAX_KEY).contains(&key.len()),
        InfoKey,
        "the key has {} bytes, not 1 to {MAX_KEY}",
        key.len()
    );
    Ok(key)
}
