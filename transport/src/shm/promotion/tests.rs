use std::ops::Range;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::shm::Shm;
use crate::shm::cells::Cells;
use crate::shm::segment::RINGS;
use crate::shm::test_ranks::{Traffic, ranks};
use crate::{Transport, WHOLE_BODY};

const RANKS: usize = 2 * RINGS + 8;

/// Rank 0, and those that send to it.
struct Job {
    ranks: [Shm; RANKS],
    traffic: [Traffic<RANKS>; RANKS],
}

impl Job {
    fn new() -> Job {
        Job { ranks: ranks(true, |_| ()), traffic: std::array::from_fn(|_| Traffic::default()) }
    }

    fn poll(&mut self, rank: usize) -> bool {
        self.ranks[rank].poll(true, &mut self.traffic[rank]).unwrap()
    }

    /// Each of `senders` sends so many frames, in turns. Those in `polling` poll meanwhile, and the others compute.
    fn run(&mut self, senders: Range<usize>, frames: usize, polling: Range<usize>) {
        for _ in 0..frames {
            for sender in senders.clone() {
                assert!(self.traffic[sender].send(&mut self.ranks[sender], 0));
                self.poll(0);
            }
            polling.clone().for_each(|rank| _ = self.poll(rank));
        }
    }

    fn ring_writers(&self) -> Vec<usize> {
        (0..RANKS).filter(|&rank| self.ranks[rank].neighbours[0].ring.is_some()).collect()
    }

    fn assert_all_arrive(&mut self) {
        while self.poll(0) {}
        assert_eq!(self.traffic[0].received, std::array::from_fn(|rank| self.traffic[rank].sent[0]));
    }
}

#[test]
fn the_rings_go_to_those_that_send_most_now() {
    let mut job = Job::new();
    for senders in [1..RINGS + 1, RINGS + 1..2 * RINGS + 1, 1..RINGS + 1] {
        job.run(senders.clone(), 300, 1..RANKS);
        assert_eq!(job.ring_writers(), Vec::from_iter(senders));
    }
    job.assert_all_arrive();
}

#[test]
fn equally_busy_senders_never_swap() {
    let mut job = Job::new();
    job.run(1..RANKS, 20, 1..RANKS);
    for _ in 0..600 {
        job.run(1..RANKS, 1, 1..RANKS);
        assert!(job.ring_writers().into_iter().eq(1..=RINGS));
    }
}

#[test]
fn writers_that_compute_keep_their_rings_and_hold_up_no_other_recall() {
    let mut job = Job::new();
    job.run(1..RINGS + 1, 20, 0..0);
    job.run(RINGS + 1..RINGS + 2, 10_000, 3..RANKS);
    let writers = job.ring_writers();
    assert!(
        writers.len() == RINGS && writers.starts_with(&[1, 2]) && writers.contains(&(RINGS + 1)),
        "{writers:?}"
    );
}

/// Partners change all the time, and senders hear of a recall late, so rings are closed with frames still in them.
#[test]
fn no_frame_is_lost_or_overtaken_while_rings_change_hands() {
    let (mut random, mut job) = (TestRng::deterministic_rng(RngAlgorithm::ChaCha), Job::new());
    let mut below = |bound: usize| random.next_u32() as usize % bound;
    let mut closed_with_frames = 0;
    for _ in 0..100 {
        let busy = Vec::from_iter((0..RINGS).map(|_| 1 + below(RANKS - 1)));
        for _ in 0..4000 {
            let rank = busy[below(busy.len())];
            job.traffic[rank].send(&mut job.ranks[rank], 0);
            let unread = job.traffic[rank].sent[0] > job.traffic[0].received[rank];
            let had_ring = job.ranks[rank].neighbours[0].ring.is_some();
            if below(10) == 0 {
                job.poll([0, rank][below(2)]);
            }
            closed_with_frames +=
                usize::from(unread && had_ring && job.ranks[rank].neighbours[0].ring.is_none());
        }
    }
    job.assert_all_arrive();
    assert!(closed_with_frames > 100, "{closed_with_frames}");
}

#[test]
fn a_late_partner_gets_the_cells_that_early_ones_have_left() {
    let (mut job, late) = (Job::new(), RANKS - 1);
    let exchange = |job: &mut Job, partner: usize| {
        assert!(job.traffic[partner].send(&mut job.ranks[partner], 0) && job.poll(0));
        assert!(job.traffic[0].send(&mut job.ranks[0], partner) && job.poll(partner));
    };
    // Each exchange that ends with the partner's frame leaves its cell with rank 0.
    for partner in 1..late {
        (0..12).for_each(|_| exchange(&mut job, partner));
        job.run(partner..partner + 1, 6, 0..0);
    }
    // Neither end can make another.
    for rank in [0, late] {
        let (mut greedy, supply) = (Cells::new(1), &mut job.ranks[rank].cell_supply);
        (0..100).for_each(|_| greedy.note_missing(WHOLE_BODY));
        while greedy.take(WHOLE_BODY, supply).is_some() {}
    }
    (0..1000).for_each(|_| exchange(&mut job, late));
    assert!(job.ranks[late].find_cell(0, WHOLE_BODY).is_some());
}
