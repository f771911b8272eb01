//! Frames between the processes of one host.
//!
//! A sender starts out in the receiver's inbox, and moves to a ring of its own while it is among the busiest.
//! Short bodies travel inside the entry, and long ones in a cell or through the sender's pool.

mod cells;
mod death;
mod frames;
mod inbox;
#[cfg(all(loom, test))]
mod loom_tests;
mod pool;
mod promotion;
mod queue;
mod ring;
pub(crate) mod segment;
#[cfg(all(test, not(loom)))]
pub(crate) mod test_ranks;

use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use self::cells::{Cell, Cells, Supply};
use self::pool::Pool;
use self::promotion::{Notice, Review};
use self::queue::{Entry, Kind, Memory};
use self::segment::Queue;
use crate::copy::{copy, prefetch};
use crate::doorbell::{Cause, Doorbell};
use crate::frame::{Flow, HEAD, Head, SMALL_BODY, Sink};
use crate::host::Host;
use crate::sum::copy_body;
use crate::{AdaptiveCopy, Peer};

/// Body bytes that one poll takes from one queue, so that no sender or lock is held for long.
const POLL_BUDGET: usize = 256 << 10;
/// What a frame costs of that budget besides its body.
const FRAME_COST: usize = 1024;
/// The pool is backed in steps of this size, so a few long messages do not pay for all of it.
const POOL_STEP: usize = 32 << 10;
/// From this length up, a body that fits the queue is faster in a cell. The queue's lines lie in the reader's cache.
const CELL_FROM: usize = 512;

/// A position in a peer's ring or inbox.
#[derive(Clone, Copy)]
struct Mark(Queue, u64);

impl Mark {
    #[inline]
    fn is_passed(self) -> bool {
        // Pairs with the reader's `publish`: it has copied out the pages of the entries before.
        self.0.consumed().load(Acquire) >= self.1
    }
}

/// Where a pooled body lies.
#[derive(Clone, Copy)]
#[repr(C)]
struct Span {
    offset: u32,
    len: u32,
}

/// What follows the head in a [`Kind::Cell`] entry.
#[derive(Clone, Copy)]
#[repr(C)]
struct Handover {
    cell: Cell,
    len: usize,
}

/// Where a long body is about to be written.
#[derive(Clone, Copy)]
enum Room {
    Cell(Cell),
    /// At this offset in the pool.
    Pool(usize),
}

/// Another process of this host, or this one.
struct Neighbour {
    ring: Option<ring::Writer<Queue>>,
    doorbell: *const Doorbell,
    segment: *mut u8,
    pool: *const u8,
    cells: Cells,
    inbox: Queue,
    peer: Peer,
    /// It has been abandoned.
    is_dead: bool,
    /// Frames that we have put in its inbox since we last tried to claim a ring.
    inbox_frames: u32,
    /// A ring that is ours, but that the reader has not been told of.
    claimed: Option<usize>,
    /// Where in `Shm::sources` the ring is that it writes to us.
    source: Option<usize>,
    copier: AdaptiveCopy,
}

impl Neighbour {
    /// The frame in one of its entries. The references are good until the entry is passed.
    #[inline(always)]
    fn frame(&self, entry: Entry, content: *const u8) -> (&Head, &[u8]) {
        // SAFETY: the writer made this entry as `send_small` or `send_long` do. It leaves the entry and its pages
        // alone until we publish a position behind it, and a cell until we send it back.
        unsafe {
            let body = if entry.kind() == Kind::Inline {
                slice::from_raw_parts(content.add(HEAD), entry.len() - HEAD)
            } else if entry.kind() == Kind::Cell {
                let Handover { cell, len } = content.add(HEAD).cast::<Handover>().read();
                slice::from_raw_parts(self.segment.add(cell.offset), len)
            } else {
                let span = content.add(HEAD).cast::<Span>().read();
                slice::from_raw_parts(self.pool.add(span.offset as usize), span.len as usize)
            };
            (&*content.cast::<Head>(), body)
        }
    }

    /// Keeps the cell of an entry whose frame has been taken.
    #[inline(always)]
    fn keep_cell(&mut self, entry: Entry, content: *const u8) {
        match entry.kind() {
            // SAFETY: `send_long` wrote a handover here, and the entry has not been passed.
            Kind::Cell => self.cells.keep(unsafe { content.add(HEAD).cast::<Handover>().read() }.cell),
            Kind::Inline if entry.len() < HEAD + CELL_FROM => {}
            Kind::Inline | Kind::Pooled => self.cells.note_missing(self.frame(entry, content).1.len()),
            Kind::Notice => {}
        }
    }

    /// Passes an entry in its ring, and gives room back when that is due.
    #[inline(always)]
    fn pass(&self, ring: &mut ring::Reader<Queue>, entry: Entry, host: &Host, local: usize) {
        if ring.advance(entry) || entry.kind() == Kind::Pooled {
            ring.publish();
            // SAFETY: the doorbell lies in the segment, which `host` keeps mapped.
            host.wake(unsafe { &*self.doorbell }, local, Cause::Room);
        }
    }
}

/// A ring that this lane reads.
struct Source {
    ring: ring::Reader<Queue>,
    /// Its writer's index on the host.
    local: usize,
    /// Its own index among the lane's rings.
    index: usize,
}

/// One lane's ends of the queues.
pub(crate) struct Shm {
    pub host: Arc<Host>,
    lane: usize,
    /// For each peer of this job, its index on this host plus one, or zero. Pages of zeros take no memory.
    locals: Box<[u32]>,
    neighbours: Vec<Neighbour>,
    inbox: inbox::Reader<Queue>,
    sources: Vec<Source>,
    /// The source to read first, so that a talkative one cannot shut out those behind it.
    first_source: usize,
    review: Review,
    pool: Pool<Mark>,
    pool_backed: usize,
    cell_supply: Supply,
    /// The neighbour that was last asked to give up a cell.
    last_donor: usize,
}

// SAFETY: the pointers lead into the segment, which `host` keeps mapped.
unsafe impl Send for Shm {}

impl Shm {
    pub fn new(host: Arc<Host>, lane: usize, job_size: usize) -> Shm {
        let mut locals = vec![0; job_size].into_boxed_slice();
        for (local, peer) in host.peers.iter().enumerate() {
            locals[peer.index()] = local as u32 + 1;
        }
        let segment = &host.segment;
        let neighbour = |(local, &peer)| Neighbour {
            ring: None,
            doorbell: segment.doorbell(local),
            segment: segment.base(),
            pool: segment.pool(local, lane),
            cells: Cells::new(host.peers.len() - 1),
            inbox: segment.inbox(local, lane),
            peer,
            is_dead: false,
            inbox_frames: 0,
            claimed: None,
            source: None,
            copier: AdaptiveCopy::default(),
        };
        Shm {
            lane,
            locals,
            neighbours: host.peers.iter().enumerate().map(neighbour).collect(),
            inbox: inbox::Reader::new(segment.inbox(host.me, lane)),
            sources: Vec::new(),
            first_source: 0,
            review: Review::new(host.peers.len()),
            // Ranks that take turns on a core share its cache, and long cycles would push each other out of it.
            pool: Pool::new(
                segment.shape.pool,
                if host.crowded { 0 } else { segment.shape.pool },
                host.peers.len(),
            ),
            cell_supply: segment.cell_supply(host.me, lane),
            last_donor: 0,
            pool_backed: 0,
            host,
        }
    }

    /// A peer's index on this host, if shared memory reaches it.
    #[inline(always)]
    pub fn local(&self, peer: Peer) -> Option<usize> {
        (*self.locals.get(peer.index())? as usize).checked_sub(1)
    }

    #[inline(always)]
    fn wake(&self, local: usize, cause: Cause) {
        // SAFETY: the doorbell lies in the segment, which `self.host` keeps mapped.
        self.host.wake(unsafe { &*self.neighbours[local].doorbell }, local, cause);
    }

    #[inline(always)]
    fn push(&mut self, to: usize, kind: Kind, len: usize, fill: impl FnOnce(*mut u8)) -> Option<Mark> {
        let mark = match &mut self.neighbours[to].ring {
            Some(ring) => Mark(
                ring.memory,
                ring.push(Entry::new(kind, len, 0), |queue, line| fill(queue.content(line)))?,
            ),
            None => self.push_to_inbox(to, kind, len, fill)?,
        };
        self.wake(to, Cause::Data);
        Some(mark)
    }

    #[inline(never)]
    fn push_to_inbox(
        &mut self,
        to: usize,
        kind: Kind,
        len: usize,
        fill: impl FnOnce(*mut u8),
    ) -> Option<Mark> {
        if self.neighbours[to].is_dead {
            return Some(death::discard(self.neighbours[to].inbox, fill));
        }
        let (entry, intent) = (Entry::new(kind, len, self.host.me as u32), self.inbox.memory.owners_intent());
        let write = |queue: &Queue, line| fill(queue.content(line));
        let Some(position) = inbox::push(&self.neighbours[to].inbox, to, intent, entry, write) else {
            self.wake(to, Cause::Data);
            return None;
        };
        self.consider_promotion(to);
        Some(Mark(self.neighbours[to].inbox, position))
    }

    /// Sends a body of at most [`SMALL_BODY`] bytes, which needs no room but the queue's.
    #[inline(always)]
    fn send_small(&mut self, to: usize, len: usize, fill: impl FnOnce(*mut u8, usize) -> Head) -> bool {
        debug_assert!(len <= SMALL_BODY);
        if let Some(cell) = (len >= CELL_FROM).then(|| self.find_cell(to, len)).flatten() {
            return self.send_long(to, Room::Cell(cell), len, fill);
        }
        // SAFETY: `push` claims an entry with room for the head and `len` bytes, and its content is aligned.
        let write = |content: *mut u8| unsafe { content.cast::<Head>().write(fill(content.add(HEAD), len)) };
        self.push(to, Kind::Inline, HEAD + len, write).is_some()
    }

    /// Sends such a body inside the queue, if that suits it and `to` reads a ring of ours that has room.
    ///
    /// # Safety
    /// `body` must be readable for `len` bytes.
    #[inline(always)]
    unsafe fn send_by_ring(&mut self, to: usize, head: Head, body: *const u8, len: usize) -> bool {
        debug_assert!(len <= SMALL_BODY);
        let Some(ring) = self.neighbours[to].ring.as_mut().filter(|_| len < CELL_FROM) else { return false };
        let pushed = ring.push(
            Entry::new(Kind::Inline, HEAD + len, 0),
            #[inline(always)]
            // SAFETY: `push` claims an entry with room for the head and `len` bytes, and this function requires
            // `body` to hold as many.
            |queue, line| unsafe {
                copy(body, queue.content(line).add(HEAD), len);
                queue.content(line).cast::<Head>().write(head);
            },
        );
        if pushed.is_none() {
            return false;
        }
        ring.claim_ahead();
        self.wake(to, Cause::Data);
        true
    }

    /// Offers `take` the next frame in the ring that `local` writes, if one comes within `spins` more looks.
    #[inline(always)]
    fn take_from_ring<T>(
        &mut self,
        local: usize,
        mut spins: u32,
        take: impl FnOnce(&Head, &[u8]) -> Option<T>,
    ) -> Option<T> {
        let from = &mut self.neighbours[local];
        let ring = &mut self.sources[from.source?].ring;
        let (entry, line) = loop {
            if let Some(found) = ring.peek() {
                break found;
            }
            spins = spins.checked_sub(1)?;
            std::hint::spin_loop();
        };
        let (head, body) = from.frame(entry, ring.memory.content(line));
        let taken = take(head, body)?;
        from.keep_cell(entry, ring.memory.content(line));
        from.pass(ring, entry, &self.host, local);
        Some(taken)
    }

    /// Room in the pool for a body of `len` bytes.
    #[inline]
    fn find_pages(&mut self, to: usize, len: usize) -> Option<usize> {
        let offset = self.pool.find(to, len, Mark::is_passed)?;
        while offset + len > self.pool_backed {
            self.host.segment.populate_pool(self.host.me, self.lane, self.pool_backed, POOL_STEP).ok()?;
            self.pool_backed += POOL_STEP;
        }
        Some(offset)
    }

    /// Room for a body of at most a cell's length, which the caller must pass to [`send_long`](Self::send_long).
    #[inline]
    fn find_room(&mut self, to: usize, len: usize) -> Option<Room> {
        self.find_cell(to, len).map(Room::Cell).or_else(|| self.find_pages(to, len).map(Room::Pool))
    }

    #[inline]
    fn find_cell(&mut self, to: usize, len: usize) -> Option<Cell> {
        let cells = &mut self.neighbours[to].cells;
        let mut cell = match cells.take(len, &mut self.cell_supply) {
            Some(cell) => cell,
            None if cells.is_owed(len) => self.reassign_cell(to, len)?,
            None => return None,
        };
        if len > cell.backed as usize && self.host.segment.populate_cell(&mut cell, len).is_err() {
            self.neighbours[to].cells.keep(cell);
            return None;
        }
        Some(cell)
    }

    /// Once the supply is used up: asks one neighbour, each time the next, for a cell that `to` is owed.
    #[cold]
    fn reassign_cell(&mut self, to: usize, len: usize) -> Option<Cell> {
        self.last_donor = (self.last_donor + 1) % self.neighbours.len();
        let cell = self.neighbours[self.last_donor].cells.surrender(len)?;
        Some(self.neighbours[to].cells.grant(cell))
    }

    /// Sends a body through the room that [`find_room`](Self::find_room) has just given.
    #[inline]
    fn send_long(
        &mut self,
        to: usize,
        room: Room,
        len: usize,
        fill: impl FnOnce(*mut u8, usize) -> Head,
    ) -> bool {
        let me = &self.neighbours[self.host.me];
        let (kind, body, place) = match room {
            Room::Cell(cell) => (Kind::Cell, me.segment.wrapping_add(cell.offset), size_of::<Handover>()),
            Room::Pool(at) => (Kind::Pooled, me.pool.wrapping_add(at).cast_mut(), size_of::<Span>()),
        };
        // SAFETY: the entry has room for the head and the body's place, and its content is aligned.
        let write = |content: *mut u8| unsafe {
            content.cast::<Head>().write(fill(body, len));
            match room {
                Room::Cell(cell) => content.add(HEAD).cast::<Handover>().write(Handover { cell, len }),
                Room::Pool(at) => {
                    content.add(HEAD).cast::<Span>().write(Span { offset: at as u32, len: len as u32 })
                }
            }
        };
        let pushed = self.push(to, kind, HEAD + place, write);
        match (room, pushed) {
            (Room::Pool(_), Some(mark)) => self.pool.lend(to, len, mark),
            (Room::Cell(cell), None) => self.neighbours[to].cells.keep(cell),
            _ => {}
        }
        pushed.is_some()
    }

    /// As [`send_long`](Self::send_long), for a body that lies in memory as it is.
    #[inline]
    fn send_long_copy(
        &mut self,
        to: usize,
        room: Room,
        body: &[u8],
        summed: bool,
        head: impl FnOnce(u32) -> Head,
    ) -> bool {
        let mut copier = self.neighbours[to].copier;
        // SAFETY: `find_room` gave whole pages, at least as long as the body, that no reader holds.
        let fill = |pages, len| unsafe {
            head(match room {
                Room::Cell(_) => copy_body(body.as_ptr(), pages, len, summed),
                Room::Pool(_) => copier.copy(body.as_ptr(), pages, len, summed),
            })
        };
        let sent = self.send_long(to, room, body.len(), fill);
        self.neighbours[to].copier = copier;
        sent
    }

    /// Hands an entry's frame to the sink, and takes its cost from `budget`.
    #[inline(always)]
    fn deliver(
        from: &mut Neighbour,
        entry: Entry,
        content: *const u8,
        budget: &mut isize,
        sink: &mut impl Sink,
    ) -> Flow {
        let (head, body) = from.frame(entry, content);
        *budget -= (FRAME_COST + body.len()) as isize;
        let flow = sink.frame(from.peer, head, body);
        from.keep_cell(entry, content);
        flow
    }

    /// Delivers what has arrived. Returns whether anything has.
    #[inline(always)]
    fn drain(&mut self, sink: &mut impl Sink) -> bool {
        let mut outcome = None;
        if self.inbox.has_work() {
            outcome = self.drain_inbox(sink);
        }
        let mut index = self.first_source;
        for _ in 0..self.sources.len() {
            let next = if index + 1 == self.sources.len() { 0 } else { index + 1 };
            if outcome != Some(Flow::Stop) && self.sources[index].ring.peek().is_some() {
                outcome = Some(self.drain_ring(index, sink));
                self.first_source = next;
            }
            index = next;
        }
        outcome.is_some()
    }

    #[inline(always)]
    fn drain_ring(&mut self, index: usize, sink: &mut impl Sink) -> Flow {
        let Source { ring, local, .. } = &mut self.sources[index];
        let from = &mut self.neighbours[*local];
        let mut budget = POLL_BUDGET as isize;
        while let Some((entry, line)) = ring.peek() {
            if entry.kind() != Kind::Inline {
                // The next entry can cross between the cores while this body is copied.
                prefetch(ring.memory.content(line + 1));
            }
            let flow = Self::deliver(from, entry, ring.memory.content(line), &mut budget, sink);
            from.pass(ring, entry, &self.host, *local);
            if flow != Flow::Continue || budget <= 0 {
                return flow;
            }
        }
        Flow::Continue
    }

    /// Returns `None` if it has passed nothing.
    #[inline(never)]
    fn drain_inbox(&mut self, sink: &mut impl Sink) -> Option<Flow> {
        let (mut flow, mut budget, mut has_passed) = (Flow::Continue, POLL_BUDGET as isize, false);
        while flow == Flow::Continue && budget > 0 {
            let Some((entry, line)) = self.inbox.peek() else {
                if !self.pass_hole() {
                    break;
                }
                has_passed = true;
                continue;
            };
            has_passed = true;
            let (local, content) = (entry.writer(), self.inbox.memory.content(line));
            // SAFETY: `send_notice` wrote one here.
            let notice = (entry.kind() == Kind::Notice).then(|| unsafe { content.cast::<Notice>().read() });
            // Anything else from the writer of a ring shows that it has left the ring, and comes after all that is there.
            if let Some(source) = self.neighbours[local].source.filter(|_| notice != Some(Notice::Recall))
                && !self.free_if_finished(source)
            {
                flow = self.drain_ring(source, sink);
                break;
            }
            if self.neighbours[local].is_dead {
                // Its last frames are dropped.
            } else if let Some(notice) = notice {
                self.take_notice(local, notice);
            } else {
                self.review.count(local, entry.lines());
                flow = Self::deliver(&mut self.neighbours[local], entry, content, &mut budget, sink);
            }
            self.inbox.advance(entry);
            if entry.kind() == Kind::Pooled {
                self.publish_inbox();
                self.wake(local, Cause::Room);
            }
        }
        self.inbox.mark_if_suspect();
        self.publish_inbox();
        if self.review.is_due() {
            self.review_rings();
        }
        has_passed.then_some(flow)
    }

    fn publish_inbox(&mut self) {
        if self.inbox.publish() {
            (0..self.neighbours.len()).for_each(|local| self.wake(local, Cause::Room));
        }
    }
}
