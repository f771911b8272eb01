//! Attributes: values that users cache on communicators, datatypes and windows.
//!
//! Callbacks may call MPI, on the same object too, so none runs under a lock.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Result;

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

/// The attributes of one object, in the order in which they were set.
#[derive(Default)]
pub struct Attributes {
    owner: AtomicU32,
    used: AtomicBool,
    entries: Mutex<Vec<Entry>>,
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
        self.entries().iter().find(|entry| is(entry, key)).map(|entry| entry.1)
    }

    /// Stores `value` under `key`, after deleting the value that was there.
    pub fn set(&self, key: Arc<dyn Key>, value: usize) -> Result<()> {
        self.delete(&*key)?;
        self.used.store(true, Relaxed);
        let mut entries = self.entries();
        entries.retain(|entry| !is(entry, &*key));
        entries.push((key, value));
        Ok(())
    }

    /// Deletes the value under `key`, if there is one.
    pub fn delete(&self, key: &dyn Key) -> Result<()> {
        let mut entries = self.entries();
        let Some(position) = entries.iter().position(|entry| is(entry, key)) else { return Ok(()) };
        let entry = entries.remove(position);
        drop(entries);
        key.delete(self.owner.load(Relaxed), entry.1).inspect_err(|_| {
            let mut entries = self.entries();
            let position = position.min(entries.len());
            entries.insert(position, entry);
        })
    }

    /// Deletes every attribute, newest first, as freeing the object must. Stops at the first failure.
    pub fn clear(&self) -> Result<()> {
        let newest = || self.entries().last().map(|entry| entry.0.clone());
        while let Some(key) = newest() {
            self.delete(&*key)?;
        }
        Ok(())
    }

    /// Gives `duplicate` what each key's copy callback returns. After a failure it has no attributes.
    pub fn copy_to(&self, duplicate: &Attributes) -> Result<()> {
        duplicate.used.store(self.has_been_used(), Relaxed);
        let keys: Vec<_> = self.entries().iter().map(|entry| entry.0.clone()).collect();
        for key in keys {
            // An earlier callback may have deleted it.
            let Some(value) = self.get(&*key) else { continue };
            match key.copy(self.owner.load(Relaxed), value) {
                Ok(copy) => duplicate.entries().extend(copy.map(|copy| (key, copy))),
                Err(error) => {
                    // The first failure is the one to report.
                    let _ = duplicate.clear();
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn entries(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn is(entry: &Entry, key: &dyn Key) -> bool {
    std::ptr::addr_eq(Arc::as_ptr(&entry.0), key)
}

impl fmt::Debug for Attributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} attributes", self.entries().len())
    }
}
