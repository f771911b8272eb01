//! For tests: the ranks of a host inside one process, and traffic between them that checks itself.

use std::os::unix::net::UnixDatagram;
use std::ptr::NonNull;
use std::sync::Arc;

use super::Shm;
use super::segment::{Segment, Shape};
use crate::host::Host;
use crate::{Flow, Head, Peer, Region, Sink, SocketName, Transport, WHOLE_BODY};

/// Inline, in a cell or inline, and in a cell or the pool.
const LENGTHS: [usize; 6] = [0, 24, 300, 2048, 1000, WHOLE_BODY];

/// So many ranks, each with a mapping of its own. `prepare` runs just before each one starts.
pub fn ranks<const RANKS: usize>(crowded: bool, prepare: impl Fn(usize)) -> [Shm; RANKS] {
    let (shape, key) = (Shape::new(RANKS, 1), rmpi_control::Key([7; 32]));
    let (region, server) = Region::create(shape.bytes()).unwrap();
    let _first = Segment::create(region, shape).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| server.serve(RANKS, &key, None).unwrap());
        std::array::from_fn(|local| {
            prepare(local);
            let segment = Segment::adopt(Region::fetch(server.name(), &key).unwrap());
            segment.init_process(local, 1, SocketName::generate().unwrap()).unwrap();
            let (peers, socket) = ((0..RANKS as u32).map(Peer).collect(), UnixDatagram::unbound().unwrap());
            Shm::new(Arc::new(Host::new(segment, local, peers, crowded, socket).unwrap()), 0, RANKS)
        })
    })
}

/// Sends numbered frames, and checks those that it receives. Their bytes would pass for the words of entries.
pub struct Traffic<const RANKS: usize> {
    pub sent: [usize; RANKS],
    pub received: [usize; RANKS],
}

impl<const RANKS: usize> Default for Traffic<RANKS> {
    fn default() -> Self {
        Traffic { sent: [0; RANKS], received: [0; RANKS] }
    }
}

fn body(number: usize) -> (usize, u8) {
    (LENGTHS[number % LENGTHS.len()], number as u8 | 0x80)
}

unsafe impl<const RANKS: usize> Sink for Traffic<RANKS> {
    fn frame(&mut self, from: Peer, head: &Head, bytes: &[u8]) -> Flow {
        let number = self.received[from.index()];
        let (len, byte) = body(number);
        assert!(*head == [number as u64; 4] && bytes == vec![byte; len], "frame {number} from {from:?}");
        self.received[from.index()] += 1;
        Flow::Continue
    }

    fn place(&mut self, _: Peer, _: &Head, _: usize) -> Option<NonNull<u8>> {
        None
    }

    fn rdma_done(&mut self, _: u32) {}
}

impl<const RANKS: usize> Traffic<RANKS> {
    /// Calls `meanwhile` when the entry has been claimed and written, but not published.
    pub fn send_and(&mut self, shm: &mut Shm, to: usize, meanwhile: impl FnOnce()) -> bool {
        let (number, (len, byte)) = (self.sent[to], body(self.sent[to]));
        let is_sent = shm.send(Peer(to as u32), len, false, |room, len| {
            unsafe { room.write_bytes(byte, len) };
            meanwhile();
            [number as u64; 4]
        });
        self.sent[to] += usize::from(is_sent);
        is_sent
    }

    pub fn send(&mut self, shm: &mut Shm, to: usize) -> bool {
        self.send_and(shm, to, || ())
    }

    /// Tries to send a frame to each rank, and polls.
    pub fn exchange(&mut self, shm: &mut Shm) {
        (0..RANKS).for_each(|to| _ = self.send(shm, to));
        shm.poll(true, self).unwrap();
    }
}
