//! Tables that give objects 32-bit names, for the languages that cannot hold an `Arc`.
//!
//! A handle is six bits of the caller's choosing, a generation and an entry number. Each entry records the whole
//! handle that owns it, so one comparison refuses junk, handles of another kind and freed handles alike.

use std::cell::UnsafeCell;
use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use crate::base::hash::{FastMap, fast_map};
use crate::base::lock::{Guard, Lock};
use crate::{Result, ensure};

/// The low bits of a handle that a table chooses. The rest are the caller's prefix.
pub const INDEX_BITS: u32 = 26;
const ENTRY_BITS: u32 = 22;
const ENTRY_MASK: u32 = (1 << ENTRY_BITS) - 1;
const GENERATION_MASK: u32 = ((1 << INDEX_BITS) - 1) & !ENTRY_MASK;
const CHUNK: usize = 1024;
/// Entries below this are kept for predefined handles, whose values an ABI fixes.
const RESERVED: u32 = 0x4000;
/// Freed entries that wait before one is reused: more catches stale handles for longer, and costs memory.
const QUARANTINE: usize = 256;

/// The owner of an empty entry: a number that would name another entry, and so equals no handle of this one.
const fn vacant(entry: usize) -> u64 {
    !(entry as u64)
}

struct Entry<T> {
    owner: AtomicU64,
    object: UnsafeCell<MaybeUninit<Arc<T>>>,
}

struct Registry {
    next_unused: u32,
    /// The index that each freed entry will have next, oldest first.
    freed: VecDeque<u32>,
    /// The handle of each object, by address, and how many times the user holds it.
    by_address: FastMap<usize, (u32, usize)>,
}

/// The live handles of one kind of object. Lookups take no lock and change no count.
pub struct Table<T> {
    chunks: [AtomicPtr<[Entry<T>; CHUNK]>; (1 << ENTRY_BITS) / CHUNK],
    registry: Lock<Registry>,
    has_all_predefined: AtomicBool,
}

impl<T: Send + Sync> Default for Table<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Send + Sync> Table<T> {
    /// An empty table, for a `static`: its memory is never given back.
    pub const fn new() -> Self {
        Self {
            chunks: [const { AtomicPtr::new(std::ptr::null_mut()) }; (1 << ENTRY_BITS) / CHUNK],
            registry: Lock::new(Registry { next_unused: 0, freed: VecDeque::new(), by_address: fast_map() }),
            has_all_predefined: AtomicBool::new(false),
        }
    }

    /// The object that `handle` names, if it is live.
    ///
    /// # Safety
    /// The handle must not be released while the reference is in use.
    #[inline(always)]
    pub unsafe fn get(&self, handle: u64) -> Option<&Arc<T>> {
        let entry = self.entry(handle as u32)?;
        // Acquires what `fill` released.
        let live = entry.owner.load(Acquire) == handle;
        // SAFETY: an entry has an owner only while it holds an object, and the caller keeps it so.
        live.then(|| unsafe { (*entry.object.get()).assume_init_ref() })
    }

    /// Gives `object` a handle that starts with `prefix`. An object that has one keeps it, held once more.
    pub fn insert(&self, prefix: u32, object: Arc<T>) -> Result<u32> {
        let mut registry = self.registry();
        if let Some((handle, holds)) = registry.by_address.get_mut(&Arc::as_ptr(&object).addr()) {
            *holds += 1;
            return Ok(*handle);
        }
        let exhausted = RESERVED + registry.next_unused > ENTRY_MASK;
        let reused =
            if exhausted || registry.freed.len() > QUARANTINE { registry.freed.pop_front() } else { None };
        let index = match reused {
            Some(index) => index,
            None => {
                ensure!(
                    !exhausted,
                    NoMem,
                    "all {} handles of this kind are in use. Free some",
                    registry.next_unused
                );
                registry.next_unused += 1;
                RESERVED + registry.next_unused - 1
            }
        };
        self.fill(&mut registry, prefix | index, object);
        Ok(prefix | index)
    }

    /// Gives `object` the predefined value `handle`, unless that is already defined.
    pub fn define(&self, handle: u32, object: Arc<T>) {
        assert!(is_predefined(handle), "{handle:#x} is not in the predefined range");
        let mut registry = self.registry();
        // SAFETY: handles are released only under the lock that this call holds.
        if unsafe { self.get(handle.into()) }.is_none() {
            self.fill(&mut registry, handle, object);
        }
    }

    /// Records that every predefined handle has been defined.
    pub fn mark_all_predefined(&self) {
        self.has_all_predefined.store(true, Release);
    }

    /// Whether [`Table::mark_all_predefined`] was called.
    pub fn has_all_predefined(&self) -> bool {
        self.has_all_predefined.load(Acquire)
    }

    /// How many times the user holds the handle of `object`.
    pub fn holds(&self, object: &T) -> usize {
        self.registry().by_address.get(&std::ptr::from_ref(object).addr()).map_or(0, |held| held.1)
    }

    /// The handle of `object`, if it has one.
    pub fn find(&self, object: &T) -> Option<u32> {
        self.registry().by_address.get(&std::ptr::from_ref(object).addr()).map(|held| held.0)
    }

    /// The handle of some object that passes `test`. This looks at every one.
    pub fn search(&self, test: impl Fn(&T) -> bool) -> Option<u32> {
        let registry = self.registry();
        // SAFETY: handles are released only under the lock that this call holds.
        let passes = |&handle: &u32| unsafe { self.get(handle.into()) }.is_some_and(|object| test(object));
        registry.by_address.values().map(|held| held.0).find(passes)
    }

    /// Releases one hold on `handle`. The last one frees it and returns the table's reference.
    pub fn release(&self, handle: u32) -> Option<Arc<T>> {
        let mut registry = self.registry();
        // SAFETY: handles are released only under the lock that this call holds.
        let address = Arc::as_ptr(unsafe { self.get(handle.into()) }?).addr();
        if !is_predefined(handle) {
            let holds = &mut registry.by_address.get_mut(&address)?.1;
            *holds -= 1;
            if *holds > 0 {
                return None;
            }
            let generation = handle.wrapping_add(1 << ENTRY_BITS) & GENERATION_MASK;
            registry.freed.push_back(generation | handle & ENTRY_MASK);
        }
        registry.by_address.remove(&address);
        let entry = self.entry(handle)?;
        entry.owner.store(vacant(handle as usize), Relaxed);
        // SAFETY: the entry was live, and is now marked vacant, so the object is moved out once.
        Some(unsafe { (*entry.object.get()).assume_init_read() })
    }

    /// Makes the handles of the `chosen` objects invalid. Those are never dropped, so references stay good.
    pub fn abandon(&self, chosen: impl Fn(&T) -> bool) {
        self.registry().by_address.retain(|_, &mut (handle, _)| {
            // SAFETY: handles are released only under the lock that this call holds.
            let is_chosen = unsafe { self.get(handle.into()) }.is_some_and(|object| chosen(object));
            let entry = self.entry(handle).filter(|_| is_chosen);
            entry.inspect(|entry| entry.owner.store(vacant(handle as usize), Relaxed)).is_none()
        });
    }

    #[inline(always)]
    fn entry(&self, handle: u32) -> Option<&Entry<T>> {
        let number = (handle & ENTRY_MASK) as usize;
        // SAFETY: a chunk is published initialised (`fill` releases it), and never freed.
        unsafe { self.chunks[number / CHUNK].load(Acquire).as_ref() }.map(|chunk| &chunk[number % CHUNK])
    }

    fn fill(&self, registry: &mut Registry, handle: u32, object: Arc<T>) {
        let chunk = &self.chunks[(handle & ENTRY_MASK) as usize / CHUNK];
        if chunk.load(Relaxed).is_null() {
            let empty =
                |entry| Entry::<T> { owner: vacant(entry).into(), object: MaybeUninit::uninit().into() };
            chunk.store(Box::into_raw((0..CHUNK).map(empty).collect::<Box<[_]>>()).cast(), Release);
        }
        registry.by_address.entry(Arc::as_ptr(&object).addr()).or_insert((handle, 1));
        let entry = self.entry(handle).expect("the chunk was just made");
        // SAFETY: the entry is vacant, so no lookup reads the object, and the registry's lock keeps writers out.
        unsafe { (*entry.object.get()).write(object) };
        entry.owner.store(handle.into(), Release);
    }

    fn registry(&self) -> Guard<'_, Registry> {
        self.registry.lock_against_all()
    }
}

/// Whether `handle` lies in the range that [`Table::insert`] never gives out.
pub fn is_predefined(handle: u32) -> bool {
    handle & ENTRY_MASK < RESERVED
}

#[cfg(test)]
mod tests {
    use super::*;

    const PREFIX: u32 = 3 << INDEX_BITS;

    fn value(table: &Table<u32>, handle: u32) -> Option<u32> {
        // SAFETY: the reference ends here.
        unsafe { table.get(handle.into()) }.map(|object| **object)
    }

    #[test]
    fn freed_and_junk_handles_name_nothing() {
        let table = Table::new();
        table.define(0x101, Arc::new(1));
        let stale = table.insert(PREFIX, Arc::new(2)).unwrap();
        assert_eq!(table.release(stale).as_deref(), Some(&2));
        for round in 0..10 * QUARANTINE as u32 {
            let handle = table.insert(PREFIX, Arc::new(round)).unwrap();
            assert_eq!(value(&table, handle), Some(round));
            for junk in [stale, 0, u32::MAX, handle ^ PREFIX, 0x100] {
                assert_eq!(value(&table, junk), None, "{junk:#x}");
            }
            table.release(handle);
        }
        assert_eq!(value(&table, 0x101), Some(1));
        assert!(table.release(stale).is_none());
    }

    #[test]
    fn an_object_keeps_one_handle_until_every_hold_is_released() {
        let (table, object) = (Table::new(), Arc::new(7));
        let handle = table.insert(PREFIX, object.clone()).unwrap();
        assert_eq!(table.insert(PREFIX, object.clone()).unwrap(), handle);
        assert!(table.release(handle).is_none());
        assert_eq!((table.find(&object), table.holds(&object)), (Some(handle), 1));
        assert!(table.release(handle).is_some());
        assert_eq!((table.find(&object), Arc::strong_count(&object)), (None, 1));
    }
}
