//! The shared memory in which the members of a group post the data of their collectives.
//!
//! A group is a whole communicator, or a node of a host's tree. Ranks are numbered here by their place in it.
//!
//! Collectives are cut into *steps*, which all ranks number alike. In a step a rank may post one chunk, and read
//! those that others posted. Each rank has an area that only it writes: an entry for each recent step, and the number
//! of the first step that it has not finished reading. A small chunk lies in its entry, where flag and data share a
//! cache line, and a large one in the rank's ring.
//!
//! A rank whose wait cannot end, since a member has died or the communicator is revoked, *leaves* for good. It says so in
//! its area, which ends the waits for it in turn, and runs through its remaining steps without waiting or posting.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use rmpi_transport::{AdaptiveCopy, Peer};
use zerocopy::{Immutable, IntoBytes};

use super::mapping::Slots;
use crate::base::signature;
use crate::coll::plan::{LinkCost, MAX_FLAT};
use crate::coll::run::mismatch;
use crate::pt2pt::channel::Channel;
use crate::runtime::process::Process;
use crate::runtime::{engine, failures};
use crate::{Error, Result, error};

/// The most bytes in a step. Smaller chunks stay in the nearest cache; larger ones need fewer handovers.
pub const CHUNK: usize = 32 << 10;
const _: () = assert!(CHUNK <= u16::MAX as usize, "a header has 16 bits for the length");
/// How many steps a rank may be ahead of the slowest.
const ENTRIES: u64 = 64;
/// Twice a large L2 cache, so that a line has left the readers' caches before it is written again.
const RING: usize = (ENTRIES as usize + 2) * CHUNK;
const INLINE: usize = 224;
const LINE: usize = 64;
/// The largest size of a page. No two ranks write to the same.
const PAGE: usize = 64 << 10;
/// From one rank's area to the next. Each is on a page of its own, and further into it, so that the entries of one step do
/// not compete for one set of the cache.
const AREA_STRIDE: usize = PAGE + align_of::<RankArea>();
const _: () =
    assert!(MAX_FLAT * align_of::<RankArea>() + size_of::<RankArea>() <= PAGE && RING.is_multiple_of(PAGE));
/// The memory for one member of a group. The pages of all the areas come first, and then the rings.
pub(super) const SLOT: usize = PAGE + RING;
/// Spins on a flag before the general wait takes over, which also serves other traffic but reacts later.
const SPINS: u32 = 40;
/// Marks, in a header's `call`, data that its sender knows to be wrong.
const FAILED: u16 = 1 << 15;

#[derive(Clone, Copy, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    /// The size of the sender's block in the whole collective.
    total: u64,
    /// Where the chunk is, from the start of the group's slots.
    at: u32,
    signature: u32,
    len: u16,
    /// The kind of collective, and its root.
    call: u16,
    checksum: u32,
}

#[repr(C, align(128))]
struct StepEntry {
    step: AtomicU64,
    header: UnsafeCell<Header>,
    payload: UnsafeCell<[u8; INLINE]>,
}

#[repr(C)]
struct RankArea {
    entries: [StepEntry; ENTRIES as usize],
    unread: AtomicU64,
    has_left: AtomicBool,
}

#[repr(align(64))]
struct StandIn([u8; CHUNK]);

/// One rank's side of a group's collectives in shared memory.
pub struct ShmColl {
    slots: Slots,
    pub(super) rank: usize,
    pub(super) size: usize,
    /// The first step of the current collective.
    pub(super) first: u64,
    /// Every rank has finished reading the steps before this one.
    read_by_all: u64,
    /// This rank's `total`, `call` and `signature` in the current collective.
    total: usize,
    call: u16,
    signature: u32,
    /// Where this rank's ring starts, and where its next chunk goes.
    ring: usize,
    head: usize,
    /// Whether this rank has changed its area since it last woke the others.
    needs_wake: bool,
    checksum: bool,
    oversubscribed: bool,
    /// Whether ranks may read one another's memory. That saves a copy, which pays only when they share cores.
    pub(super) fetches: bool,
    failure: Option<Error>,
    /// Once this rank has left, the memory that stands in for the chunks that it would post.
    stand_in: Option<Box<StandIn>>,
    pub(super) cost: LinkCost,
    pub(super) copier: AdaptiveCopy,
    /// Room for the partial results of a reduction.
    pub(super) partials: Vec<u8>,
    process: &'static Process,
    /// The whole communicator's, since a failure anywhere in that ends a wait.
    channel: Channel,
    /// Each member's rank in the communicator, and its process.
    pub(super) members: Box<[usize]>,
    peers: Box<[Peer]>,
}

impl ShmColl {
    /// The bytes of a group's slots that one of its `size` members writes: its area, from the start of a page, and its ring.
    pub(super) fn written_by(rank: usize, size: usize) -> [Range<usize>; 2] {
        let ring = size * PAGE + rank * RING;
        [rank * PAGE..rank * AREA_STRIDE + size_of::<RankArea>(), ring..ring + RING]
    }

    /// The side of the member at place `rank`. The slots must be zeroed.
    pub(super) fn new(
        process: &'static Process,
        channel: &Channel,
        slots: Slots,
        (members, rank): (&[usize], usize),
        cost: LinkCost,
    ) -> ShmColl {
        assert!(members.len() <= MAX_FLAT && slots.len == members.len() * SLOT);
        let ring = Self::written_by(rank, members.len())[1].start;
        let (checksum, oversubscribed) =
            (process.settings().checksum, process.is_oversubscribed(process.host_of(process.me())));
        ShmColl {
            slots,
            rank,
            size: members.len(),
            // Step 0 would look posted in zeroed memory.
            first: 1,
            read_by_all: 1,
            total: 0,
            call: 0,
            signature: 0,
            ring,
            head: ring,
            needs_wake: false,
            checksum,
            oversubscribed,
            fetches: oversubscribed && !checksum,
            failure: None,
            stand_in: None,
            cost,
            copier: AdaptiveCopy::default(),
            partials: Vec::new(),
            process,
            channel: channel.clone(),
            members: members.into(),
            peers: members.iter().map(|&member| channel.peers()[member]).collect(),
        }
    }

    /// Reads a rank's own memory. Returns whether the host allows that.
    pub(super) fn fetch(&self, rank: usize, address: usize, into: &mut [u8]) -> bool {
        engine::get().fabric.read_memory(self.peers[rank], address, into)
    }

    /// How many steps a rank posts before it reads. Ranks that share a core do all they can in one turn.
    #[inline]
    pub(super) fn window(&self) -> usize {
        ENTRIES as usize / if self.oversubscribed { 4 } else { 8 }
    }

    #[inline]
    fn area(&self, rank: usize) -> &RankArea {
        debug_assert!(rank < self.size);
        // SAFETY: the slots start with an area for each rank, as `new` has checked, and every bit pattern is a valid area.
        unsafe { &*self.slots.start.cast::<[u8; AREA_STRIDE]>().add(rank).cast::<RankArea>() }
    }

    #[inline]
    fn entry(&self, rank: usize, step: usize) -> &StepEntry {
        &self.area(rank).entries[((self.first + step as u64) % ENTRIES) as usize]
    }

    /// The ranks other than this one, starting after it.
    #[inline]
    pub(super) fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (self.rank + 1..self.size).chain(0..self.rank)
    }

    /// Begins a collective in which this rank's block has `total` bytes. Steps count from 0 within it.
    #[inline]
    pub(super) fn begin(&mut self, call: u16, signature: u32, total: usize) {
        (self.call, self.signature, self.total) = (call, signature, total);
    }

    /// Changes that size, before anything has been posted.
    #[inline]
    pub(super) fn set_total(&mut self, total: usize) {
        self.total = total;
    }

    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Keeps an error for the end of the collective, unless there is one. What this rank posts until then is marked.
    #[cold]
    pub(super) fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    /// Fails a collective in which the ranks compare calls, on all of them. This rank must have begun it with a size that
    /// no sound call has.
    #[cold]
    pub(super) fn abstain(&mut self) -> Result<()> {
        self.fail(error!(Other, "the collective has failed on this rank"));
        self.write(0, 0, |_| {});
        self.compare_calls().and_then(|()| self.end(self.window()))
    }

    /// Ends a collective of so many steps, with its first error.
    #[inline]
    pub(super) fn end(&mut self, steps: usize) -> Result<()> {
        self.release(steps - 1);
        self.first += steps as u64;
        self.wake_others();
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Says that this rank has finished reading `step` and all before it.
    #[inline]
    pub(super) fn release(&mut self, step: usize) {
        // `claim` acquires this.
        self.area(self.rank).unread.store(self.first + step as u64 + 1, Release);
        self.needs_wake = true;
    }

    #[inline]
    pub(super) fn wake_others(&mut self) {
        if std::mem::take(&mut self.needs_wake) {
            self.others().for_each(|rank| self.process.wake(self.peers[rank]));
        }
    }

    /// Takes no further part in the communicator's collectives, and tells the others.
    #[cold]
    pub fn leave(&mut self) {
        if self.stand_in.is_none() {
            self.stand_in = Some(Box::new(StandIn([0; CHUNK])));
            // `obstacle` acquires this, and then sees all that this rank has posted.
            self.area(self.rank).has_left.store(true, Release);
            self.needs_wake = true;
            self.wake_others();
        }
    }

    pub fn has_left(&self) -> bool {
        self.stand_in.is_some()
    }

    /// Why `rank` may never take another step.
    #[cold]
    fn obstacle(&self, rank: usize) -> Option<Error> {
        let error = self.channel.interruption()?;
        self.channel.give_up_if_overdue();
        let is_gone = self.area(rank).has_left.load(Acquire) || failures::has_failed(self.peers[rank]);
        (is_gone || self.channel.revocation().is_some()).then_some(error)
    }

    /// Waits until `ready`. Returns `false` if this rank has left instead.
    #[inline]
    fn wait(&mut self, awaited_rank: impl Fn(&Self) -> usize, ready: impl Fn(&Self) -> bool) -> bool {
        if ready(self) {
            return true;
        } else if self.stand_in.is_some() {
            return false;
        }
        self.wake_others();
        for _ in 0..if self.oversubscribed { 0 } else { SPINS } {
            if ready(self) {
                return true;
            }
            std::hint::spin_loop();
        }
        let mut obstacle = None;
        self.channel.wait_for_rank(
            || self.members[awaited_rank(self)],
            || {
                if failures::is_disturbed() {
                    obstacle = self.obstacle(awaited_rank(self));
                }
                obstacle.is_some() || ready(self)
            },
        );
        let Some(error) = obstacle.filter(|_| !ready(self)) else { return true };
        self.failure = Some(error);
        self.leave();
        false
    }

    /// Room for this rank's chunk of `step`, once nobody can still be reading what was there.
    #[inline]
    pub(super) fn claim(&mut self, step: usize, len: usize) -> *mut u8 {
        assert!(len <= CHUNK);
        let number = self.first + step as u64;
        if number >= self.read_by_all + ENTRIES {
            let slowest = |this: &Self| this.others().map(|rank| this.area(rank).unread.load(Acquire)).min();
            let awaited_rank = |this: &Self| {
                this.others().min_by_key(|&rank| this.area(rank).unread.load(Relaxed)).unwrap_or(0)
            };
            self.wait(awaited_rank, |this| slowest(this).is_none_or(|unread| number < unread + ENTRIES));
            self.read_by_all = slowest(self).unwrap_or(number);
        }
        if let Some(stand_in) = &mut self.stand_in {
            return stand_in.0.as_mut_ptr();
        } else if len <= INLINE {
            return self.entry(self.rank, step).payload.get().cast();
        }
        if self.head + CHUNK > self.ring + RING {
            self.head = self.ring;
        }
        let at = self.head;
        self.head += len.next_multiple_of(LINE);
        self.slots.start.wrapping_add(at)
    }

    /// Shows the others a chunk that was claimed and filled.
    #[inline]
    pub(super) fn post(&mut self, step: usize, chunk: *mut u8, len: usize) {
        if self.stand_in.is_some() {
            return;
        }
        let mut header = Header {
            total: self.total as u64,
            at: (chunk.addr() - self.slots.start.addr()) as u32,
            signature: self.signature,
            len: len as u16,
            call: self.call | if self.failure.is_some() { FAILED } else { 0 },
            checksum: 0,
        };
        if self.checksum {
            header.checksum = self.sum(header);
        }
        let entry = self.entry(self.rank, step);
        // SAFETY: `claim` saw that nobody reads this entry, and nobody will before the store below.
        unsafe { entry.header.get().write(header) };
        // `header` acquires this.
        entry.step.store(self.first + step as u64, Release);
        self.needs_wake = true;
    }

    /// A chunk's address. Even if the header is damaged, [`CHUNK`] bytes from there lie in the region.
    #[inline]
    fn chunk(&self, header: Header) -> *const u8 {
        self.slots.start.wrapping_add((header.at as usize).min(self.slots.len - CHUNK))
    }

    fn sum(&self, header: Header) -> u32 {
        let mut sum = crc32fast::Hasher::new();
        sum.update(Header { checksum: 0, ..header }.as_bytes());
        // SAFETY: the bytes lie in the region, and their owner leaves them alone until they are released.
        sum.update(unsafe { std::slice::from_raw_parts(self.chunk(header), CHUNK.min(header.len as usize)) });
        sum.finalize()
    }

    #[inline]
    fn header(&mut self, rank: usize, step: usize) -> Header {
        let number = self.first + step as u64;
        if !self.wait(|_| rank, |this| this.entry(rank, step).step.load(Acquire) == number) {
            // An empty chunk of a call like this rank's. The collective has failed, so what is read there is no matter.
            let (total, at) = (self.total as u64, self.ring as u32);
            return Header { total, at, signature: self.signature, len: 0, call: self.call, checksum: 0 };
        }
        // SAFETY: the wait has acquired the step's flag, so the header is written. Its owner does not claim the entry
        // again until this rank releases the step.
        unsafe { self.entry(rank, step).header.get().read() }
    }

    /// Waits for a rank's chunk, and checks it. A fault is kept for the end of the collective.
    #[inline]
    pub(super) fn await_chunk(&mut self, rank: usize, step: usize) -> *const u8 {
        let header = self.header(rank, step);
        if header.total > u64::from(header.len) {
            // More may follow, and the next flag can cross between cores while this chunk is copied.
            std::hint::black_box(self.entry(rank, step + 1).step.load(Relaxed));
        }
        if self.checksum || header.call & FAILED != 0 {
            self.verify(rank, header);
        }
        self.chunk(header)
    }

    /// As [`await_chunk`](Self::await_chunk), and says whether the chunk is fit to pass on.
    pub(super) fn await_to_relay(&mut self, rank: usize, step: usize) -> (*const u8, bool) {
        let header = self.header(rank, step);
        let is_intact = self.verify(rank, header);
        let is_ours =
            header.call == self.call && signature::check(rank, header.signature, self.signature).is_ok();
        (self.chunk(header), is_intact && is_ours)
    }

    #[inline]
    fn awaited_header(&self, rank: usize, step: usize) -> Header {
        // SAFETY: callers name only steps that are posted, and that this rank has not released, so the entry's owner
        // leaves the header alone.
        unsafe { self.entry(rank, step).header.get().read() }
    }

    /// The address of a chunk that was awaited before, or that this rank posted.
    #[inline]
    pub(super) fn awaited(&self, rank: usize, step: usize) -> *const u8 {
        self.chunk(self.awaited_header(rank, step))
    }

    /// The length of a chunk that was awaited before.
    pub(super) fn awaited_len(&self, rank: usize, step: usize) -> usize {
        if self.has_left() { 0 } else { self.awaited_header(rank, step).len.into() }
    }

    /// Whether the header and its chunk are as they were posted.
    fn verify(&mut self, rank: usize, header: Header) -> bool {
        let (sent, found) = (header.checksum, if self.checksum { self.sum(header) } else { header.checksum });
        let (me, rank) = (self.members[self.rank], self.members[rank]);
        if sent != found {
            self.failure.get_or_insert(error!(
                Other,
                "checksum mismatch: rank {rank} posted {} bytes of a collective in shared memory with CRC-32 \
                 {sent:#010x}, but rank {me} found {found:#010x}. The data was damaged on the way",
                header.len
            ));
        } else if header.call & FAILED != 0 {
            self.failure.get_or_insert(error!(Other, "the collective failed on rank {rank}"));
        }
        sent == found
    }

    /// Waits for a rank's first step. If its call is not like this rank's, returns the size of its block.
    #[inline]
    pub(super) fn disagreement(&mut self, rank: usize) -> Option<usize> {
        let header = self.header(rank, 0);
        let agrees = (header.total, header.call & !FAILED, header.signature)
            == (self.total as u64, self.call, self.signature);
        if agrees { None } else { self.disagree(rank, header) }
    }

    #[cold]
    fn disagree(&mut self, rank: usize, header: Header) -> Option<usize> {
        if !self.verify(rank, header) {
            return None;
        }
        let (total, rank) = (header.total as usize, self.members[rank]);
        if header.call & !FAILED != self.call {
            self.failure.get_or_insert(error!(
                NotSame,
                "rank {rank} is in another collective, or names another root"
            ));
            return Some(total);
        }
        // A rank with no type signature does not notice this mismatch, so it must not change which steps are taken.
        if let Err(error) = signature::check(rank, header.signature, self.signature) {
            self.failure.get_or_insert(error);
        }
        (total != self.total).then(|| {
            self.failure.get_or_insert(mismatch(rank, total, self.total));
            total
        })
    }

    /// As [`compare_calls`](Self::compare_calls), but if only the sizes differ it ends the collective with `false`.
    #[inline]
    pub(super) fn totals_agree(&mut self) -> Result<bool> {
        let (mut same_call, mut same_total) = (true, true);
        for rank in self.others() {
            let header = self.header(rank, 0);
            same_call &= header.call & !FAILED == self.call;
            same_total &= header.total == self.total as u64 || !self.verify(rank, header);
        }
        if same_total || !same_call {
            return self.compare_calls().map(|()| true);
        }
        self.end(self.window()).map(|()| false)
    }

    /// Waits until every rank has posted its first step. If any two calls differ every rank sees it, and all
    /// skip past the steps that any of them can have posted.
    #[inline]
    pub(super) fn compare_calls(&mut self) -> Result<()> {
        let differing = self.others().filter(|&rank| self.disagreement(rank).is_some()).count();
        self.read_by_all = self.read_by_all.max(self.first);
        if differing == 0 { Ok(()) } else { self.end(self.window()) }
    }
}
