//! A transport that behaves as shared memory may: bounded queues, a fast path, and reads of a peer's memory.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use rmpi_transport::{Capabilities, Fault, Flow, GRAIN, Head, Peer, Sink, Transport};

use super::random::Random;

/// Frames are tiny, so that short messages take every path.
pub const SMALL_BODY: usize = GRAIN;
pub const WHOLE_BODY: usize = 3 * GRAIN;

#[derive(Clone, Default)]
struct Queue {
    frames: VecDeque<(Head, Vec<u8>)>,
    /// How many of them the reader can see yet.
    visible: usize,
    /// One end has given the other up, so frames are dropped.
    is_abandoned: bool,
}

/// What may end a rank's sleep.
#[derive(Clone, Copy, Default)]
pub struct Doorbell {
    pub data: bool,
    pub room: bool,
}

/// The queues between all pairs.
pub struct Segment {
    random: Random,
    ranks: usize,
    /// By sender, then by receiver.
    queues: Vec<Queue>,
    pub doorbells: Vec<Doorbell>,
    capacity: usize,
    /// The percentage of sends that find their queue full just before the reader makes room.
    full_percent: usize,
    /// Bodies past `SMALL_BODY` ever find room.
    has_pool: bool,
    /// For each rank, whether its memory can be read.
    pub readable: Vec<bool>,
    pub remote_reads: u64,
}

impl Segment {
    pub fn new(random: &Random, ranks: usize) -> Segment {
        Segment {
            random: random.clone(),
            ranks,
            queues: vec![Queue::default(); ranks * ranks],
            doorbells: vec![Doorbell::default(); ranks],
            capacity: random.pick(&[1, 2, 4, 16, 1000]),
            full_percent: random.pick(&[0, 10, 40, 70, 80]),
            has_pool: !random.one_in(8),
            readable: (0..ranks).map(|_| !random.one_in(8)).collect(),
            remote_reads: 0,
        }
    }

    fn queue(&mut self, from: usize, to: usize) -> &mut Queue {
        &mut self.queues[from * self.ranks + to]
    }

    /// Makes some frames of one queue visible. Returns `false` if all are.
    pub fn step(&mut self) -> bool {
        let (first, count) = (self.random.below(self.queues.len()), self.queues.len());
        let mut queues = (first..count).chain(0..first);
        let Some(at) = queues.find(|&at| self.queues[at].visible < self.queues[at].frames.len()) else {
            return false;
        };
        let queue = &mut self.queues[at];
        queue.visible += 1 + self.random.below(queue.frames.len() - queue.visible);
        self.doorbells[at % self.ranks].data = true;
        true
    }

    /// Flips a bit in some frame. Returns whether there was one.
    pub fn damage(&mut self) -> bool {
        let at = self.random.below(self.queues.len());
        let Some((head, body)) = self.queues[at].frames.back_mut() else { return false };
        self.random.flip_a_bit(head, body);
        true
    }

    pub fn is_empty(&self) -> bool {
        self.queues.iter().all(|queue| queue.frames.is_empty())
    }

    /// Takes the oldest frame of a queue, if `take` accepts it.
    fn pop<R>(&mut self, from: usize, to: usize, take: impl FnOnce(&Head, &[u8]) -> Option<R>) -> Option<R> {
        let queue = self.queue(from, to);
        let (head, body) = queue.frames.front().filter(|_| queue.visible > 0)?;
        let taken = take(head, body)?;
        queue.frames.pop_front();
        queue.visible -= 1;
        self.doorbells[from].room = true;
        Some(taken)
    }
}

/// One rank's end of the queues.
pub struct SharedMemory {
    pub segment: Rc<RefCell<Segment>>,
    pub me: usize,
}

// SAFETY: `fill` gets a vector of the length that it is told, and no poll calls `place`.
unsafe impl Transport for SharedMemory {
    const SMALL_BODY: usize = SMALL_BODY;
    const WHOLE_BODY: usize = WHOLE_BODY;

    fn capabilities(&self, _: Peer) -> Capabilities {
        Capabilities { remote_read: true, cheap_round_trip: true, rdma: false }
    }

    fn send(&mut self, to: Peer, len: usize, _: bool, fill: impl FnOnce(*mut u8, usize) -> Head) -> bool {
        let segment = &mut *self.segment.borrow_mut();
        if (len > SMALL_BODY && !segment.has_pool)
            || segment.queue(self.me, to.index()).frames.len() >= segment.capacity
        {
            return false;
        }
        if segment.random.below(100) < segment.full_percent {
            segment.doorbells[self.me].room = true;
            return false;
        }
        let mut body = vec![0; len];
        let (head, is_prompt) =
            (fill(body.as_mut_ptr(), len), to.index() == self.me || segment.random.one_in(2));
        let queue = segment.queue(self.me, to.index());
        queue.frames.extend((!queue.is_abandoned).then_some((head, body)));
        if is_prompt {
            queue.visible = queue.frames.len();
            segment.doorbells[to.index()].data = true;
        }
        true
    }

    fn send_piece(
        &mut self,
        to: Peer,
        rest: usize,
        _: usize,
        fill: impl FnOnce(*mut u8, usize) -> Head,
    ) -> Option<usize> {
        let len = rest.min(if self.segment.borrow().has_pool { usize::MAX } else { SMALL_BODY });
        self.send(to, len, false, fill).then_some(len)
    }

    unsafe fn send_contiguous_piece(
        &mut self,
        to: Peer,
        rest: &[u8],
        total: usize,
        summed: bool,
        head: impl FnOnce(u32) -> Head,
    ) -> Option<usize> {
        self.send_piece(to, rest.len(), total, |room, len| {
            unsafe { room.copy_from(rest.as_ptr(), len) };
            head(if summed { crc32fast::hash(&rest[..len]) } else { 0 })
        })
    }

    unsafe fn send_fast(&mut self, to: Peer, head: Head, body: *const u8, len: usize) -> bool {
        self.send(to, len, false, |room, _| {
            unsafe { room.copy_from(body, len) };
            head
        })
    }

    fn receive_fast<R>(
        &mut self,
        from: Peer,
        _: u32,
        take: impl FnOnce(&Head, &[u8]) -> Option<R>,
    ) -> Option<R> {
        self.segment.borrow_mut().pop(from.index(), self.me, take)
    }

    fn has_room(&mut self, _: Peer, _: usize) -> bool {
        !self.segment.borrow().random.one_in(3)
    }

    fn read_remote(&mut self, from: Peer, address: usize, into: &mut [u8]) -> bool {
        let segment = &mut *self.segment.borrow_mut();
        if segment.readable[from.index()] {
            segment.remote_reads += 1;
            unsafe { into.as_mut_ptr().copy_from(address as *const u8, into.len()) };
        }
        segment.readable[from.index()]
    }

    fn abandon(&mut self, peer: Peer) {
        for (from, to) in [(self.me, peer.index()), (peer.index(), self.me)] {
            *self.segment.borrow_mut().queue(from, to) = Queue { is_abandoned: true, ..Queue::default() };
        }
    }

    fn is_flushed(&mut self, _: Peer) -> bool {
        true
    }

    fn is_delivered(&self) -> bool {
        true
    }

    fn may_have_arrivals(&self) -> bool {
        let segment = self.segment.borrow();
        segment.queues.iter().skip(self.me).step_by(segment.ranks).any(|queue| queue.visible > 0)
    }

    fn poll_is_costly(&self) -> bool {
        false
    }

    fn poll(&mut self, _: bool, sink: &mut impl Sink) -> Result<bool, Box<Fault>> {
        let segment = &mut *self.segment.borrow_mut();
        let (first, mut happened) = (segment.random.below(segment.ranks), false);
        for from in (first..segment.ranks).chain(0..first) {
            while let Some(flow) =
                segment.pop(from, self.me, |head, body| Some(sink.frame(Peer(from as u32), head, body)))
            {
                happened = true;
                if flow != Flow::Continue || segment.random.one_in(16) {
                    return Ok(true);
                }
            }
        }
        Ok(happened)
    }
}
