//! Attributes: values that users cache on communicators, datatypes and windows.
//!
//! Callbacks may call MPI, on the same object too, so none runs under a lock.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Result;
use crate::base::hash::FastMap;

/// What happens to the attributes of one key when their object is duplicated or freed.
///
/// `owner` is the value that the object's binding gave to [`Attributes::set_owner`].
pub trait Key: Send + Sync {
    /// The value that a duplicate gets, if any.
    fn copy(&self, owner: u32, value: usize) -> Result<Option<usize>>;
    /// Releases `value`. After an error the attribute stays.
    fn delete(&self, owner: u32, value: usize) -> Result<()>;
}

type Entry = (Arc<dyn Key>, usize);

/// Attributes that can be found by key, and listed in the order in which they were set.
#[derive(Default)]
struct Entries {
    /// Each entry under its serial number.
    in_order: BTreeMap<u64, Entry>,
    /// The serial number of each key, by the key's address.
    serials: FastMap<usize, u64>,
    last_serial: u64,
}

fn address(key: &dyn Key) -> usize {
    std::ptr::from_ref(key).addr()
}

impl Entries {
    fn get(&self, key: &dyn Key) -> Option<usize> {
        Some(self.in_order[self.serials.get(&address(key))?].1)
    }

    fn remove(&mut self, key: &dyn Key) -> Option<(u64, Entry)> {
        self.in_order.remove_entry(&self.serials.remove(&address(key))?)
    }

    /// Puts an entry at a place in the order. It replaces one that a callback has set meanwhile.
    fn insert(&mut self, serial: u64, entry: Entry) {
        self.remove(&*entry.0);
        self.serials.insert(address(&*entry.0), serial);
        self.in_order.insert(serial, entry);
    }

    fn push(&mut self, entry: Entry) {
        self.last_serial += 1;
        self.insert(self.last_serial, entry);
    }
}

/// The attributes of one object.
#[derive(Default)]
pub struct Attributes {
    owner: AtomicU32,
    used: AtomicBool,
    /// Most objects never have one, and should be small and quick to make.
    entries: Mutex<Option<Box<Entries>>>,
}

impl Attributes {
    /// Records the handle by which callbacks know the object.
    pub fn set_owner(&self, handle: u32) {
        self.owner.store(handle, Relaxed);
    }

    /// Whether an attribute has ever been set. This takes no lock.
    #[inline]
    pub fn has_been_used(&self) -> bool {
        self.used.load(Relaxed)
    }

    /// The value under `key`.
    pub fn get(&self, key: &dyn Key) -> Option<usize> {
        self.entries().as_ref()?.get(key)
    }

    /// Stores `value` under `key`, after deleting the value that was there.
    pub fn set(&self, key: Arc<dyn Key>, value: usize) -> Result<()> {
        self.delete(&*key)?;
        self.push((key, value));
        Ok(())
    }

    fn push(&self, entry: Entry) {
        self.used.store(true, Relaxed);
        self.entries().get_or_insert_default().push(entry);
    }

    /// Deletes the value under `key`, if there is one.
    pub fn delete(&self, key: &dyn Key) -> Result<()> {
        let removed = self.entries().as_mut().and_then(|entries| entries.remove(key));
        let Some((serial, entry)) = removed else { return Ok(()) };
        key.delete(self.owner.load(Relaxed), entry.1)
            .inspect_err(|_| self.entries().get_or_insert_default().insert(serial, entry))
    }

    /// Deletes every attribute, newest first, as freeing the object must. Stops at the first failure.
    pub fn clear(&self) -> Result<()> {
        let newest = || Some(self.entries().as_ref()?.in_order.last_key_value()?.1.0.clone());
        while let Some(key) = newest() {
            self.delete(&*key)?;
        }
        Ok(())
    }

    /// Gives `duplicate` what each key's copy callback returns. After a failure it has no attributes.
    pub fn copy_to(&self, duplicate: &Attributes) -> Result<()> {
        let keys = |entries: &Entries| Vec::from_iter(entries.in_order.values().map(|entry| entry.0.clone()));
        let keys = self.entries().as_deref().map(keys).unwrap_or_default();
        for key in keys {
            // An earlier callback may have deleted it.
            let Some(value) = self.get(&*key) else { continue };
            match key.copy(self.owner.load(Relaxed), value) {
                Ok(Some(copy)) => duplicate.push((key, copy)),
                Ok(None) => {}
                Err(error) => {
                    // The first failure is the one to report.
                    let _ = duplicate.clear();
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn entries(&self) -> MutexGuard<'_, Option<Box<Entries>>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Attributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} attributes", self.entries().as_ref().map_or(0, |entries| entries.in_order.len()))
    }
}
