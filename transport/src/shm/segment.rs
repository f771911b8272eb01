//! Where everything lies in the one region that a host's processes share.
//!
//! Each process has a section: a control page, and for each lane an inbox, the rings that it reads, a pool and cells.
//! Pages are backed as they come into use. Without the pools, and with one lane, a section is under 2 MiB.
//!
//! The control page and the inboxes are its *head*. All heads lie together, before the rest of the sections, so that a
//! first message to each peer needs no page table of its own.
//!
//! A section lies on its process's NUMA node, whoever touches it first. So a receiver polls near memory, and a
//! sender copies into near memory.

use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::cells::{Cell, SUPPLY, Supply};
use super::pool::PAGE;
use super::queue::{LINE, LONGEST, Memory, WORD};
use crate::doorbell::Doorbell;
use crate::sync::AtomicU64;
use crate::{Region, SocketName, numa};

/// Rings that one lane reads. More would give more peers the short path, and slow every poll.
pub const RINGS: usize = 20;
/// Lines in a ring or inbox. More let a sender run further ahead, and take more of the cache.
const QUEUE_LINES: usize = 1024;
/// Two lines, since processors fetch lines in pairs.
const APART: usize = 2 * LINE;
/// Where a control page has the name of its process's wakeup socket, and where the first has the [`Shape`].
const WAKEUP_SOCKET: usize = 2 * APART;
const SHAPE: usize = 3 * APART;
/// Where it has the count of its process's polling threads, and where its spare words start, one in each line.
const POLLERS: usize = 4 * APART;
const WORDS: usize = 8 * APART;
/// The spare words of a process.
pub const SPARE_WORDS: usize = (PAGE - WORDS) / LINE;
const QUEUE_CONTROL: usize = 2 * APART;
/// Behind an inbox's lines lies its lane's [`Intent`](super::inbox::Intent), away from all that other processes use.
const INTENT: usize = (QUEUE_CONTROL + (QUEUE_LINES + LONGEST) * LINE).next_multiple_of(APART);
/// Then comes a word with a bit for each of the lane's rings that has a writer.
const TAKEN_RINGS: usize = INTENT + APART;
const QUEUE_BYTES: usize = (TAKEN_RINGS + APART).next_multiple_of(PAGE);

/// The figures from which every process works out the same layout.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Shape {
    pub processes: usize,
    pub lanes: usize,
    pub pool: usize,
}

impl Shape {
    /// A layout whose pools are twice the size of the second-level cache.
    pub fn new(processes: usize, lanes: usize) -> Shape {
        // SAFETY: sysconf has no preconditions.
        let cache = unsafe { libc::sysconf(libc::_SC_LEVEL2_CACHE_SIZE) }.max(0) as usize;
        Shape { processes, lanes, pool: (2 * cache).clamp(2 << 20, 8 << 20).next_multiple_of(PAGE) }
    }

    fn head(self) -> usize {
        PAGE + self.lanes * QUEUE_BYTES
    }

    fn pools(self) -> usize {
        PAGE + self.lanes * (1 + RINGS) * QUEUE_BYTES
    }

    fn cells(self) -> usize {
        self.pools() + self.lanes * self.pool
    }

    fn section(self) -> usize {
        self.cells() + self.lanes * SUPPLY
    }

    pub fn bytes(self) -> usize {
        self.processes * self.section()
    }
}

/// A ring's or an inbox's memory. It must not outlive its [`Segment`].
#[derive(Clone, Copy)]
pub struct Queue(*mut u8);

// SAFETY: the memory is shared by design, and the queues' protocols order all access to it.
unsafe impl Send for Queue {}

impl Queue {
    #[inline(always)]
    fn at(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: every caller's offset is an aligned one inside the queue.
        unsafe { &*self.0.add(offset).cast() }
    }

    /// In an inbox, the word in which its owner shows what it is writing to any inbox of the same lane.
    #[inline(always)]
    pub fn owners_intent(&self) -> &AtomicU64 {
        self.at(INTENT)
    }

    /// The bytes behind the word of the entry that starts in `line`.
    #[inline(always)]
    pub fn content(&self, line: usize) -> *mut u8 {
        self.0.wrapping_add(QUEUE_CONTROL + line * LINE + WORD)
    }
}

impl Memory for Queue {
    const LINES: u64 = QUEUE_LINES as u64;

    #[inline(always)]
    fn word(&self, line: usize) -> &AtomicU64 {
        self.at(QUEUE_CONTROL + line % QUEUE_LINES * LINE)
    }

    #[inline(always)]
    fn consumed(&self) -> &AtomicU64 {
        self.at(0)
    }

    fn claimed(&self) -> &AtomicU64 {
        self.at(APART)
    }

    fn starved(&self) -> &AtomicU64 {
        self.at(WORD)
    }

    fn closed(&self) -> &AtomicU64 {
        self.at(2 * WORD)
    }
}

/// A host's shared memory. Processes are named by their index on the host.
pub struct Segment {
    region: Region,
    pub shape: Shape,
}

impl Segment {
    /// Lays out a fresh region, which no other process has yet.
    pub fn create(region: Region, shape: Shape) -> io::Result<Segment> {
        assert_eq!(region.len(), shape.bytes());
        region.populate(0..PAGE)?;
        // SAFETY: an aligned part of the first control page, which only this process has mapped.
        unsafe { region.as_ptr().add(SHAPE).cast::<Shape>().write(shape) };
        Ok(Segment { region, shape })
    }

    /// Takes a region that another process has laid out.
    pub fn adopt(region: Region) -> Segment {
        // SAFETY: `create` wrote the shape before the region was handed out, and nothing changes it.
        let shape = unsafe { region.as_ptr().add(SHAPE).cast::<Shape>().read() };
        assert_eq!(region.len(), shape.bytes());
        Segment { region, shape }
    }

    #[inline]
    fn offset(&self, process: usize, within: usize) -> usize {
        assert!(process < self.shape.processes);
        let head = self.shape.head();
        match within.checked_sub(head) {
            None => process * head + within,
            Some(behind) => self.shape.processes * head + process * (self.shape.section() - head) + behind,
        }
    }

    #[inline]
    fn at(&self, process: usize, within: usize) -> *mut u8 {
        self.region.as_ptr().wrapping_add(self.offset(process, within))
    }

    fn populate(&self, process: usize, within: usize, len: usize) -> io::Result<()> {
        let start = self.offset(process, within);
        self.region.populate(start..start + len)
    }

    /// Backs what a process needs from the start, its control page and its inboxes, and names its wakeup socket.
    /// Only that process may call it.
    pub fn init_process(&self, process: usize, lanes: usize, wakeup_socket: SocketName) -> io::Result<()> {
        let (head, section) = (self.shape.head(), self.shape.section());
        let part = |within, len| self.offset(process, within)..self.offset(process, within) + len;
        numa::prefer_own_node(&self.region, &[part(0, head), part(head, section - head)]);
        self.populate(process, 0, PAGE + lanes * QUEUE_BYTES)?;
        // SAFETY: a part of the control page that others read only once this process has armed its doorbell.
        unsafe { self.at(process, WAKEUP_SOCKET).cast::<SocketName>().write(wakeup_socket) };
        Ok(())
    }

    /// The wakeup socket of a process whose doorbell the caller has just rung.
    pub fn wakeup_socket(&self, process: usize) -> SocketName {
        // SAFETY: the process wrote it in `init_process` before it armed the doorbell, and ringing acquires that.
        unsafe { self.at(process, WAKEUP_SOCKET).cast::<SocketName>().read() }
    }

    #[inline]
    pub fn doorbell(&self, process: usize) -> &Doorbell {
        // SAFETY: a doorbell is one atomic word, at the start of the control page.
        unsafe { &*self.at(process, 0).cast() }
    }

    #[inline]
    pub fn pollers(&self, process: usize) -> &AtomicU32 {
        // SAFETY: an aligned word of the control page, used for nothing else.
        unsafe { &*self.at(process, POLLERS).cast() }
    }

    pub fn spare_word(&self, process: usize, index: usize) -> &std::sync::atomic::AtomicU64 {
        assert!(index < SPARE_WORDS);
        // SAFETY: an aligned word of the control page, used for nothing else.
        unsafe { &*self.at(process, WORDS + index * LINE).cast() }
    }

    pub fn inbox(&self, process: usize, lane: usize) -> Queue {
        assert!(lane < self.shape.lanes);
        Queue(self.at(process, PAGE + lane * QUEUE_BYTES))
    }

    fn ring_offset(&self, lane: usize, index: usize) -> usize {
        assert!(lane < self.shape.lanes && index < RINGS);
        PAGE + (self.shape.lanes + lane * RINGS + index) * QUEUE_BYTES
    }

    pub fn ring(&self, process: usize, lane: usize, index: usize) -> Queue {
        Queue(self.at(process, self.ring_offset(lane, index)))
    }

    /// Takes one of the rings that a lane of `process` reads, if one is free and memory allows.
    pub fn claim_ring(&self, process: usize, lane: usize) -> Option<usize> {
        let lowest_free = |taken: u64| Some(taken.trailing_ones() as usize).filter(|&index| index < RINGS);
        let claim = |taken| Some(taken | 1 << lowest_free(taken)?);
        // Pairs with the release in `free_ring`.
        let taken = self.inbox(process, lane).at(TAKEN_RINGS).fetch_update(Acquire, Relaxed, claim);
        // A ring that cannot be backed stays taken, so that nobody tries again.
        lowest_free(taken.ok()?)
            .filter(|&index| self.populate(process, self.ring_offset(lane, index), QUEUE_BYTES).is_ok())
    }

    /// Lets another writer claim a ring that its reader has finished.
    pub fn free_ring(&self, process: usize, lane: usize, index: usize) {
        self.inbox(process, lane).at(TAKEN_RINGS).fetch_and(!(1 << index), Release);
    }

    fn pool_offset(&self, lane: usize) -> usize {
        self.shape.pools() + lane * self.shape.pool
    }

    pub fn pool(&self, process: usize, lane: usize) -> *mut u8 {
        self.at(process, self.pool_offset(lane))
    }

    /// The first byte, from which a [`Cell`]'s offset counts.
    pub fn base(&self) -> *mut u8 {
        self.region.as_ptr()
    }

    pub fn cell_supply(&self, process: usize, lane: usize) -> Supply {
        Supply::new(self.offset(process, self.shape.cells() + lane * SUPPLY))
    }

    /// Backs the first `len` bytes of a cell.
    #[cold]
    pub fn populate_cell(&self, cell: &mut Cell, len: usize) -> io::Result<()> {
        let backed = len.next_multiple_of(PAGE);
        self.region
            .populate(cell.offset + cell.backed as usize..cell.offset + backed)
            .map(|()| cell.backed = backed as u32)
    }

    /// Backs `len` bytes of a pool, from `offset` on.
    pub fn populate_pool(&self, process: usize, lane: usize, offset: usize, len: usize) -> io::Result<()> {
        self.populate(process, self.pool_offset(lane) + offset, len.min(self.shape.pool - offset))
    }
}
