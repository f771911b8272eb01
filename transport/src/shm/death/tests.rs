//! Real processes that are killed while they use shared memory.

use std::os::unix::net::UnixDatagram;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, raise};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rmpi_control::Key;

use crate::host::Host;
use crate::shm::Shm;
use crate::shm::segment::{Segment, Shape};
use crate::{Flow, Head, Peer, Region, Sink, SocketName, Transport, WHOLE_BODY};

const TIME_LIMIT: Duration = Duration::from_secs(60);
const RANKS: usize = 4;
/// Inline, in a cell or inline, and in a cell or the pool.
const LENGTHS: [usize; 6] = [0, 24, 300, 2048, 1000, WHOLE_BODY];

/// Without `rings`, all frames stay in the inboxes.
fn ranks(rings: bool) -> [Shm; RANKS] {
    let (shape, key) = (Shape::new(RANKS, 1), Key([7; 32]));
    let (region, server) = Region::create(shape.bytes()).unwrap();
    let _first = Segment::create(region, shape).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| server.serve(RANKS, &key, None).unwrap());
        std::array::from_fn(|local| {
            let segment = Segment::adopt(Region::fetch(server.name(), &key).unwrap());
            segment.init_process(local, 1, SocketName::generate().unwrap()).unwrap();
            while !rings && segment.claim_ring(local).is_some() {}
            let (peers, socket) = ((0..RANKS as u32).map(Peer).collect(), UnixDatagram::unbound().unwrap());
            Shm::new(Arc::new(Host::new(segment, local, peers, true, socket).unwrap()), 0, RANKS)
        })
    })
}

/// A child process, which is killed when this is dropped.
struct Child(Pid);

impl Child {
    fn run(body: impl FnOnce()) -> Child {
        match unsafe { fork() }.unwrap() {
            ForkResult::Parent { child } => Child(child),
            ForkResult::Child => unsafe {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                let _ = catch_unwind(AssertUnwindSafe(body));
                libc::_exit(1)
            },
        }
    }

    fn await_stop(&self) {
        let status = waitpid(self.0, Some(WaitPidFlag::WUNTRACED)).unwrap();
        assert_eq!(status, WaitStatus::Stopped(self.0, Signal::SIGSTOP));
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        kill(self.0, Signal::SIGKILL).unwrap();
        let status = waitpid(self.0, None).unwrap();
        assert!(std::thread::panicking() || matches!(status, WaitStatus::Signaled(_, Signal::SIGKILL, _)));
    }
}

/// Sends numbered frames, and checks those that it receives. Their bytes would pass for the words of entries.
#[derive(Default)]
struct Traffic {
    sent: [usize; RANKS],
    received: [usize; RANKS],
}

fn body(number: usize) -> (usize, u8) {
    (LENGTHS[number % LENGTHS.len()], number as u8 | 0x80)
}

unsafe impl Sink for Traffic {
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

impl Traffic {
    /// Calls `meanwhile` when the entry has been claimed and written, but not published.
    fn send_and(&mut self, shm: &mut Shm, to: usize, meanwhile: impl FnOnce()) -> bool {
        let (number, (len, byte)) = (self.sent[to], body(self.sent[to]));
        let is_sent = shm.send(Peer(to as u32), len, false, |room, len| {
            unsafe { room.write_bytes(byte, len) };
            meanwhile();
            [number as u64; 4]
        });
        self.sent[to] += usize::from(is_sent);
        is_sent
    }

    fn send(&mut self, shm: &mut Shm, to: usize) -> bool {
        self.send_and(shm, to, || ())
    }

    /// Tries to send a frame to each rank, and polls.
    fn exchange(&mut self, shm: &mut Shm) {
        (0..RANKS).for_each(|to| _ = self.send(shm, to));
        shm.poll(true, self).unwrap();
    }
}

/// A writer that stops in its fourth frame to rank 0, which takes many lines.
fn stop_in_an_entry(shm: &mut Shm) -> Child {
    let child = Child::run(|| {
        let mut traffic = Traffic::default();
        (0..3).for_each(|_| assert!(traffic.send(shm, 0)));
        traffic.send_and(shm, 0, || raise(Signal::SIGSTOP).unwrap());
        loop {
            nix::unistd::pause();
        }
    });
    child.await_stop();
    child
}

#[test]
fn a_dead_writers_hole_is_passed_and_a_stopped_writers_entry_is_waited_for() {
    let [mut reader, mut dead, mut stopped, mut other] = ranks(false);
    let (victim, sleeper) = (stop_in_an_entry(&mut dead), stop_in_an_entry(&mut stopped));
    let mut traffic = Traffic::default();
    assert!(traffic.send(&mut other, 0));
    drop(victim);
    reader.poll(true, &mut traffic).unwrap();
    assert_eq!(traffic.received, [0, 3, 0, 0]);

    reader.abandon(Peer(1));
    assert!(reader.may_have_arrivals() && reader.poll(true, &mut traffic).unwrap());
    assert!(!reader.poll(true, &mut traffic).unwrap(), "the reader could never sleep");
    assert_eq!(traffic.received, [0, 3, 3, 0]);

    kill(sleeper.0, Signal::SIGCONT).unwrap();
    let began = Instant::now();
    while !reader.poll(true, &mut traffic).unwrap() {
        assert!(began.elapsed() < TIME_LIMIT);
    }
    assert_eq!(traffic.received, [0, 3, 4, 1]);
    assert!(!reader.may_have_arrivals());
}

#[test]
fn a_dead_reader_holds_no_room_and_its_last_frames_are_dropped() {
    for rings in [false, true] {
        let [mut survivor, mut dead, ..] = ranks(rings);
        let (mut traffic, mut theirs) = (Traffic::default(), Traffic::default());
        (0..20).for_each(|_| assert!(theirs.send(&mut dead, 0)));
        survivor.poll(true, &mut traffic).unwrap();
        assert!(theirs.send(&mut dead, 0));
        while traffic.send(&mut survivor, 1) {}
        assert!(survivor.pool.has_lent_to(1));

        survivor.abandon(Peer(1));
        assert!(!survivor.pool.has_lent_to(1));
        (0..10_000).for_each(|_| assert!(traffic.send(&mut survivor, 1)));
        survivor.poll(true, &mut traffic).unwrap();
        assert_eq!(survivor.receive_fast(Peer(1), 0, |_, _| Some(())), None);
        assert_eq!(traffic.received[1], 20);
    }
}

#[test]
fn a_sleeper_is_woken_although_a_dead_process_has_rung_its_doorbell() {
    let [mut shm, ..] = ranks(true);
    let (host, began) = (shm.host.clone(), Instant::now());
    std::thread::scope(|scope| {
        let sleep = host.prepare_to_sleep(false);
        scope.spawn(|| sleep.begin(TIME_LIMIT));
        std::thread::sleep(Duration::from_millis(50));
        assert!(host.segment.doorbell(0).ring().is_some());
        shm.abandon(Peer(1));
    });
    assert!(began.elapsed() < TIME_LIMIT);
}

/// Ranks 2 and 3 are killed while all four flood each other. Ranks 0 and 1 hear of it at different times.
#[test]
fn survivors_lose_no_frame_when_two_processes_are_killed_at_random_moments() {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut holes = 0;
    for round in 0..60 {
        let (mut all, began) = (ranks(round % 4 == 0), Instant::now());
        let (survivors, victims) = all.split_at_mut(2);
        let mut traffic = [Traffic::default(), Traffic::default()];
        let mut exchange = |survivors: &mut [Shm]| {
            assert!(began.elapsed() < TIME_LIMIT, "round {round} is stuck");
            traffic.iter_mut().zip(survivors).for_each(|(traffic, shm)| traffic.exchange(shm));
            std::array::from_fn::<_, 2, _>(|rank| (traffic[rank].sent, traffic[rank].received))
        };
        let flood = |shm: &mut Shm| {
            let mut traffic = Traffic::default();
            loop {
                traffic.exchange(shm);
            }
        };
        let children = Vec::from_iter(victims.iter_mut().map(|shm| Child::run(|| flood(shm))));
        for (victim, child) in (2..).zip(children) {
            let frames = exchange(survivors)[0].1[victim] + random.next_u32() as usize % 200;
            while exchange(survivors)[0].1[victim] < frames {}
            drop(child);
            if survivors[0].neighbours[victim].inbox.owners_intent().load(Relaxed) != 0 {
                holes += 1;
            }
            for rank in 0..2 {
                (0..random.next_u32() % 4).for_each(|_| _ = exchange(survivors));
                survivors[rank].abandon(Peer(victim as u32));
            }
        }
        // Several laps of each queue.
        let [(zero_sent, zero_received), (one_sent, _)] = exchange(survivors);
        while exchange(survivors)[0].1[1] < one_sent[0] + 500 {}
        while exchange(survivors)[1].1[0] < zero_sent[1] + 500 {}
        assert_eq!(exchange(survivors)[0].1[2..], zero_received[2..]);
    }
    eprintln!("{holes} deaths came in the middle of an entry");
}
