//! The table of requests. A slot never moves, so its index serves as a name on the wire.
//!
//! A handle is the index and a generation, which changes each time that the slot is released.

use std::any::Any;
use std::cell::UnsafeCell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicUsize};

use rmpi_transport::Peer;

use super::matching::Key;
use crate::base::buffer::{Buffer, Combine};
use crate::base::generation::Encoding;
use crate::base::memory;
use crate::base::status::{Outcome, Status};
use crate::{Context, Error, Rank, Result, Tag, ensure};

/// Slots that a lane takes at a time.
pub const CHUNK: usize = 256;
/// A handle must fit an `int`. The first 65,536 slots have 8,192 generations, and the others have 8.
pub const HANDLES: Encoding = Encoding { bits: 30, low_index_bits: 16, index_bits: 26 };
/// The most requests that can be alive.
pub const MOST_REQUESTS: usize = 1 << HANDLES.index_bits;

static CHUNKS: [AtomicPtr<Cell>; MOST_REQUESTS / CHUNK] =
    [const { AtomicPtr::new(ptr::null_mut()) }; MOST_REQUESTS / CHUNK];
/// The first chunk's indices are not given out, but for zero, which is [`RequestId::SENT`].
static CHUNKS_USED: AtomicUsize = AtomicUsize::new(1);

/// A slot's state, which can be read without a lock.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum State {
    Vacant,
    /// The transfer belongs to whoever holds the lane's lock.
    Active,
    /// The transfer belongs to the request's owner.
    Done,
    /// The slot holds an [`Operation`], which keeps its own state.
    Custom,
}

/// How far a transfer has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// A receive that has no message yet.
    Posted,
    /// A receive that has one.
    Matched,
    /// A send whose envelope has not left.
    Queued,
    /// A send that waits for `Clear`.
    Announced,
    /// A send whose data is under way.
    Sending,
    Cancelled,
    /// The outcome is in `Extra`.
    Task,
}

/// When a send may complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Once the buffer can be used again.
    Standard,
    /// Once a receive has matched it too.
    Synchronous,
    /// As `Standard`, with the promise that the caller waits at once. The receiver then has no need to
    /// read the data from this process's memory, which saves a message.
    Attended,
    /// As `Standard`, from a copy that the program has made room for, so that no check may hold it back.
    Buffered,
}

/// Where a request with a life cycle of its own stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// A persistent request that has not been started.
    Inactive,
    /// Under way.
    Active,
    /// A wait would return at once.
    Done,
}

/// A request with a life cycle of its own: a persistent, generalised or partitioned one.
pub trait Operation: Any + Send + Sync {
    /// Where it stands. Whoever makes this `Done` from outside a poll calls `progress::wake_threads`.
    fn phase(&self) -> Phase;

    /// The outcome of a request that is done, which stays so.
    fn peek(&self) -> Outcome;

    /// The outcome of a request that is done. A persistent one becomes inactive, and another ends.
    fn finish(&self) -> Outcome;

    /// Whether the request outlives [`finish`](Self::finish).
    fn is_persistent(&self) -> bool;

    /// `MPI_Start`, on a persistent request that is inactive.
    fn start(&self) -> Result<()>;

    /// `MPI_Cancel`.
    fn cancel(&self) -> Result<()>;

    /// `MPI_Request_free`. Returns `false` if the handle must stay valid for now.
    fn abandon(&self) -> Result<bool>;

    /// The request whose completion is this one's, for reports.
    fn inner_request(&self) -> Option<RequestId> {
        None
    }
}

/// What few transfers need.
#[derive(Default)]
pub struct Extra {
    pub error: Option<Error>,
    pub combine: Option<Combine>,
    /// The memory into which an unexpected message arrives.
    pub storage: Vec<u8>,
    /// The receive that has matched that message meanwhile.
    pub heir: Option<RequestId>,
    /// A task's status.
    pub status: Option<Status>,
    pub operation: Option<Arc<dyn Operation>>,
}

/// A send or a receive. It is small, since a program may have millions.
pub struct Transfer {
    pub buffer: Buffer,
    /// The envelope, or the pattern of a receive that has not matched yet.
    pub key: Key,
    /// The message's length, which a receive's buffer may fall short of.
    pub total: usize,
    pub moved: usize,
    pub extra: Option<Box<Extra>>,
    pub peer: Peer,
    pub stage: Stage,
    pub mode: Mode,
    /// The receiver may read the buffer, and says when it has finished.
    pub offered: bool,
    /// Nobody will ask for the outcome.
    pub detached: bool,
}

impl Transfer {
    #[inline(always)]
    pub const fn new(stage: Stage, buffer: Buffer, key: Key) -> Transfer {
        let (peer, mode) = (Peer(0), Mode::Standard);
        Transfer {
            buffer,
            key,
            total: 0,
            moved: 0,
            extra: None,
            peer,
            stage,
            mode,
            offered: false,
            detached: false,
        }
    }

    /// One that moves no data.
    #[inline(always)]
    pub const fn idle(stage: Stage) -> Transfer {
        Transfer::new(stage, Buffer::EMPTY, Key { context: Context(0), source: Rank::ANY, tag: Tag::ANY })
    }

    pub fn extra(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    /// Records an error, unless there is one already.
    #[cold]
    pub fn fail(&mut self, error: Error) {
        let error = error.on(self.key.context);
        self.extra().error.get_or_insert(error);
    }

    #[inline(always)]
    pub fn outcome(&self) -> Outcome {
        let status = match self.stage {
            Stage::Matched => Status {
                source: self.key.source,
                tag: self.key.tag,
                bytes: self.total.min(self.buffer.len()),
                cancelled: false,
                signature: self.buffer.signature(),
            },
            stage => Status { cancelled: stage == Stage::Cancelled, ..Status::EMPTY },
        };
        match &self.extra {
            None => status.into(),
            Some(extra) => Outcome { status: extra.status.unwrap_or(status), error: extra.error.clone() },
        }
    }
}

pub struct Cell {
    state: AtomicU8,
    /// Whether it holds a send or a receive. This is a hint that can be read without the lock.
    moves_data: AtomicBool,
    lane: u8,
    /// It changes only under the lane's lock.
    handle: AtomicU32,
    transfer: UnsafeCell<Transfer>,
}

// SAFETY: `State` says which one thread may reach the transfer.
unsafe impl Sync for Cell {}

/// A place in the table.
#[derive(Clone, Copy)]
pub struct RequestId(&'static Cell);

impl PartialEq for RequestId {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

static SENT: Cell = Cell {
    state: AtomicU8::new(State::Done as u8),
    moves_data: AtomicBool::new(false),
    lane: 0,
    handle: AtomicU32::new(HANDLES.encode(0, 0)),
    transfer: UnsafeCell::new(Transfer::idle(Stage::Sending)),
};

impl RequestId {
    /// Stands for every send that completed at once. It is never written.
    pub const SENT: RequestId = RequestId(&SENT);

    /// A chunk of vacant slots for a lane.
    #[cold]
    pub fn chunk(lane: usize) -> Result<impl Iterator<Item = RequestId>> {
        let mut cells = memory::with_capacity(CHUNK)?;
        let number = CHUNKS_USED.fetch_add(1, Relaxed);
        ensure!(
            number < CHUNKS.len(),
            NoMem,
            "more than {MOST_REQUESTS} requests are alive. Complete or free some"
        );
        let cell = |at| Cell {
            state: AtomicU8::new(State::Vacant as u8),
            moves_data: AtomicBool::new(false),
            lane: lane as u8,
            handle: AtomicU32::new(HANDLES.encode((number * CHUNK + at) as u32, 0)),
            transfer: UnsafeCell::new(Transfer::idle(Stage::Task)),
        };
        cells.extend((0..CHUNK).map(cell));
        let cells: &'static [Cell] = cells.leak();
        // Pairs with the acquire in `at`.
        CHUNKS[number].store(cells.as_ptr().cast_mut(), Release);
        Ok(cells.iter().rev().map(RequestId))
    }

    /// The slot with this index, unless it is vacant.
    #[inline(always)]
    pub fn at(index: u32) -> Option<RequestId> {
        let chunk = CHUNKS.get(index as usize / CHUNK)?.load(Acquire);
        if chunk.is_null() {
            return (index == 0).then_some(RequestId::SENT);
        }
        // SAFETY: a chunk has `CHUNK` cells, and is never freed.
        Some(RequestId(unsafe { &*chunk.add(index as usize % CHUNK) })).filter(|slot| !slot.is(State::Vacant))
    }

    /// Every slot that is not vacant.
    pub fn all() -> impl Iterator<Item = RequestId> {
        (CHUNK..CHUNKS_USED.load(Relaxed).min(CHUNKS.len()) * CHUNK)
            .filter_map(|index| RequestId::at(index as u32))
    }

    #[inline(always)]
    pub fn index(self) -> u32 {
        HANDLES.index(self.handle())
    }

    /// The name of the request that it holds now.
    #[inline(always)]
    pub fn handle(self) -> u32 {
        self.0.handle.load(Relaxed)
    }

    /// The slot of the request with this handle, unless that has ended.
    #[inline(always)]
    pub fn with_handle(handle: u32) -> Option<RequestId> {
        RequestId::at(HANDLES.index(handle)).filter(|slot| slot.handle() == handle)
    }

    /// Makes its handle stale. Returns `false` if the new one is its first again. Its lane's holder calls this.
    #[inline(always)]
    pub fn next_generation(self) -> bool {
        let (handle, wrapped) = HANDLES.next(self.handle());
        self.0.handle.store(handle, Relaxed);
        !wrapped
    }

    #[inline(always)]
    pub fn lane(self) -> usize {
        usize::from(self.0.lane)
    }

    /// The acquire pairs with the release in `set`, which hands the transfer and its buffer over.
    #[inline(always)]
    pub fn is(self, state: State) -> bool {
        self.0.state.load(Acquire) == state as u8
    }

    #[inline(always)]
    pub fn set(self, state: State) {
        self.0.state.store(state as u8, Release);
    }

    /// Makes a vacant slot active.
    ///
    /// # Safety
    /// It must be the caller's, and hold nothing that needs dropping.
    #[inline(always)]
    pub unsafe fn occupy(self, transfer: Transfer) {
        self.0.moves_data.store(transfer.stage != Stage::Task, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.0.transfer.get().write(transfer) };
        self.set(State::Active);
    }

    #[inline(always)]
    pub fn is_transfer(self) -> bool {
        self.0.moves_data.load(Relaxed)
    }

    /// The transfer.
    ///
    /// # Safety
    /// It must be the caller's, as [`State`] describes, and no other reference to it may be in use.
    #[inline(always)]
    pub unsafe fn transfer<'a>(self) -> &'a mut Transfer {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.0.transfer.get() }
    }

    /// The transfer of a slot that is done or custom, which nobody writes to.
    ///
    /// # Safety
    /// The slot must stay in that state while the reference is in use.
    #[inline(always)]
    pub unsafe fn settled<'a>(self) -> &'a Transfer {
        // SAFETY: the caller's promise.
        unsafe { &*self.0.transfer.get() }
    }
}
