//! The table of requests. An entry never moves, so any thread can look at its state without a lock.
//!
//! A handle is the entry's index and a generation, which changes each time that the entry is released.

use std::any::Any;
use std::cell::UnsafeCell;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicUsize};

use crate::error::reserve_exact;
use crate::generation::Encoding;
use crate::transfer::{Stage, Transfer};
use crate::{Error, Result, Status};

/// Entries that a lane takes at a time.
pub const CHUNK: usize = 256;
/// A handle must fit an `int`. The first 65,536 entries have 8,192 generations, and the others have 8.
const HANDLES: Encoding = Encoding { bits: 30, low_index_bits: 16, index_bits: 26 };
/// The most requests that can be alive.
const MOST_REQUESTS: usize = 1 << HANDLES.index_bits;

/// Who owns a request's transfer.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum RequestState {
    /// There is no request.
    Vacant,
    /// The transfer belongs to whoever holds its lane.
    Active,
    /// The transfer belongs to the request's owner.
    Done,
    /// It holds a value of the lane's owner, which keeps its own state.
    Custom,
}

struct Entry {
    state: AtomicU8,
    /// Whether it holds a send or a receive. This is a hint that can be read without the lane.
    moves_data: AtomicBool,
    lane: u8,
    /// Only the lane's holder changes it.
    handle: AtomicU32,
    transfer: UnsafeCell<Transfer>,
}

// SAFETY: `state` says which one thread may reach the transfer, and its release and acquire hand it over.
unsafe impl Sync for Entry {}

impl Entry {
    const fn new(state: RequestState, lane: usize, index: usize, stage: Stage) -> Entry {
        Entry {
            state: AtomicU8::new(state as u8),
            moves_data: AtomicBool::new(false),
            lane: lane as u8,
            handle: AtomicU32::new(HANDLES.encode(index as u32, 0)),
            transfer: UnsafeCell::new(Transfer::idle(stage)),
        }
    }
}

/// The requests of all lanes of a process. A new one is all zeros, so its pages cost nothing until they are used.
pub struct RequestTable {
    /// The first stays null. Of its indices only zero is in use, for [`RequestId::sent`].
    chunks: [AtomicPtr<[Entry; CHUNK]>; MOST_REQUESTS / CHUNK],
    /// How many chunks have been asked for.
    taken: AtomicUsize,
}

impl RequestTable {
    /// An empty table.
    #[expect(clippy::new_without_default, reason = "it is too large for anything but a static")]
    pub const fn new() -> RequestTable {
        RequestTable { chunks: [const { AtomicPtr::new(ptr::null_mut()) }; _], taken: AtomicUsize::new(0) }
    }

    /// A chunk of vacant entries for a lane, the last first.
    #[cold]
    pub(crate) fn take_chunk(&self, lane: usize) -> Result<impl Iterator<Item = RequestId>> {
        let mut entries = Vec::new();
        reserve_exact(&mut entries, CHUNK)?;
        let number = self.taken.fetch_add(1, Relaxed) + 1;
        let place = self.chunks.get(number).ok_or(Error::TooManyRequests { limit: MOST_REQUESTS })?;
        entries.extend(
            (0..CHUNK).map(|at| Entry::new(RequestState::Vacant, lane, number * CHUNK + at, Stage::Task)),
        );
        let entries: &'static [Entry] = entries.leak();
        // Pairs with the acquire in `at`.
        place.store(entries.as_ptr().cast_mut().cast(), Release);
        Ok(entries.iter().rev().map(RequestId))
    }

    /// The request with this index, if there is one.
    #[inline(always)]
    pub fn at(&self, index: u32) -> Option<RequestId> {
        let chunk = self.chunks.get(index as usize / CHUNK)?.load(Acquire);
        // SAFETY: `take_chunk` has leaked and filled any chunk that the table points to.
        let Some(chunk) = (unsafe { chunk.as_ref() }) else {
            return (index == 0).then_some(RequestId::sent());
        };
        Some(RequestId(&chunk[index as usize % CHUNK])).filter(|request| !request.is(RequestState::Vacant))
    }

    /// The request with this handle, unless it has ended.
    #[inline(always)]
    pub fn with_handle(&self, handle: u32) -> Option<RequestId> {
        self.at(HANDLES.index(handle)).filter(|request| request.handle() == handle)
    }

    /// Every request.
    pub(crate) fn all(&self) -> impl Iterator<Item = RequestId> {
        let chunks = (self.taken.load(Relaxed) + 1).min(self.chunks.len());
        (CHUNK..chunks * CHUNK).filter_map(|index| self.at(index as u32))
    }

    /// Frees every chunk.
    ///
    /// # Safety
    /// No lane or request of this table may be used again.
    #[cfg(test)]
    pub(crate) unsafe fn clear(&self) {
        for chunk in &self.chunks[1..=self.taken.swap(0, Relaxed)] {
            drop(unsafe { Box::from_raw(chunk.swap(ptr::null_mut(), Relaxed)) });
        }
    }
}

/// Names a request.
#[derive(Clone, Copy)]
pub struct RequestId(&'static Entry);

impl PartialEq for RequestId {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

static SENT: Entry = Entry::new(RequestState::Done, 0, 0, Stage::Sending);

impl RequestId {
    /// Stands for every send that completed at once. It is never written, and must not be released.
    #[inline(always)]
    pub fn sent() -> RequestId {
        RequestId(&SENT)
    }

    /// Its place in the table.
    #[inline(always)]
    pub fn index(self) -> u32 {
        HANDLES.index(self.handle())
    }

    /// A number below 2³⁰ that tells it from the earlier and later requests in its place.
    #[inline(always)]
    pub fn handle(self) -> u32 {
        self.0.handle.load(Relaxed)
    }

    /// Makes its handle stale. Returns `false` if the new one is its first again. Its lane's holder calls this.
    #[inline(always)]
    pub(crate) fn next_generation(self) -> bool {
        let (handle, wrapped) = HANDLES.next(self.handle());
        self.0.handle.store(handle, Relaxed);
        !wrapped
    }

    /// The number of its lane.
    #[inline(always)]
    pub fn lane(self) -> usize {
        usize::from(self.0.lane)
    }

    /// The acquire pairs with the release in `set`, which hands the transfer and its buffer over.
    #[inline(always)]
    pub fn is(self, state: RequestState) -> bool {
        self.0.state.load(Acquire) == state as u8
    }

    #[inline(always)]
    pub(crate) fn set(self, state: RequestState) {
        self.0.state.store(state as u8, Release);
    }

    /// Whether it is a send or a receive.
    #[inline(always)]
    pub fn is_transfer(self) -> bool {
        self.0.moves_data.load(Relaxed)
    }

    /// Makes a vacant entry active.
    ///
    /// # Safety
    /// The caller must hold the entry's lane, and have taken the entry from its list of vacant ones.
    #[inline(always)]
    pub(crate) unsafe fn occupy(self, transfer: Transfer) {
        self.0.moves_data.store(transfer.stage != Stage::Task, Relaxed);
        // SAFETY: only the caller can reach a vacant entry's transfer, and `release` has left nothing to drop.
        unsafe { self.0.transfer.get().write(transfer) };
        self.set(RequestState::Active);
    }

    /// The transfer.
    ///
    /// # Safety
    /// It must be the caller's, as [`RequestState`] describes, and no other reference to it may be in use.
    #[inline(always)]
    pub(crate) unsafe fn transfer<'a>(self) -> &'a mut Transfer {
        // SAFETY: the caller owns the transfer and holds no other reference, so this one is unique.
        unsafe { &mut *self.0.transfer.get() }
    }

    /// The status of a request that is done, and its error. A truncated receive has both.
    ///
    /// # Safety
    /// It must be done, and must not be released while the result is in use.
    #[inline(always)]
    pub unsafe fn outcome<'a>(self) -> (Status, Option<&'a Error>) {
        // SAFETY: nobody writes to the transfer of a request that is done, until its owner releases it.
        unsafe { &*self.0.transfer.get() }.outcome()
    }

    /// The value that it holds, if it is a custom request.
    ///
    /// # Safety
    /// It must not be released while the result is in use.
    #[inline(always)]
    pub unsafe fn custom<'a>(self) -> Option<&'a (dyn Any + Send + Sync)> {
        if !self.is(RequestState::Custom) {
            return None;
        }
        // SAFETY: nobody writes to the transfer of a custom request, until its owner releases it.
        unsafe { &*self.0.transfer.get() }.extra.as_ref()?.custom.as_deref()
    }
}
