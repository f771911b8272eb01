//! Real processes that are killed while they use shared memory.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, raise};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::shm::{Shm, test_ranks};
use crate::{Peer, Transport};

const TIME_LIMIT: Duration = Duration::from_secs(60);
const RANKS: usize = 4;

type Traffic = test_ranks::Traffic<RANKS>;

/// Without `rings`, all frames stay in the inboxes.
fn ranks(rings: bool) -> [Shm; RANKS] {
    let all = test_ranks::ranks(true, |_| ());
    for shm in all.iter().filter(|_| !rings) {
        while shm.host.segment.claim_ring(shm.host.me, 0).is_some() {}
    }
    all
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
