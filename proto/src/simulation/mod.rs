//! Runs random MPI programs on many ranks in one thread, each from one seed, against a naive model of matching.
//!
//! The lanes and the TCP transport are the real ones. Shared memory, a fabric with RDMA, the kernel's
//! sockets, the clock and the launcher are simulated. In every run:
//!
//! - each message arrives once, whole and in order, at the receive that the model names;
//! - the program ends, or a rank reports the reset, the damage or the cut link that kept it from ending;
//! - with retransmission, resets, damage and short outages change nothing;
//! - a call that changes what a sleeping thread waits for asks for a wake-up;
//! - RDMA touches only memory that is exposed, and that of its own active request;
//! - a send's exposure is withdrawn before the send completes;
//! - credit, exposures and memory return to where they began.
//!
//! `SIMULATION_SEEDS=FIRST..END` chooses the seeds. `SIMULATION_SEEDS=N` runs one, and prints what happens.

/// Prints an event, if one seed is being run.
macro_rules! trace {
    ($($format:tt)+) => {
        if $crate::simulation::SEEDS.end - $crate::simulation::SEEDS.start == 1 {
            eprintln!($($format)+);
        }
    };
}

mod adapters;
mod buffers;
mod coverage;
mod fabric;
mod job;
mod model;
mod network;
mod port;
mod program;
mod random;
mod shared_memory;
mod survival;
mod windows;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use self::coverage::Path;
use self::world::{Summary, World};
use crate::RequestTable;
use crate::wire::Kind;

/// Some seconds' worth.
const DEFAULT_SEEDS: Range<u64> = 0..20_000;

static SEEDS: LazyLock<Range<u64>> = LazyLock::new(|| {
    let Ok(text) = std::env::var("SIMULATION_SEEDS") else { return DEFAULT_SEEDS };
    let number = |text: &str| text.trim().parse::<u64>().expect("SIMULATION_SEEDS is N or FIRST..END");
    text.split_once("..")
        .map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
});

/// Runs one seed. Only one thread at a time may use a table.
fn run(seed: u64, requests: &'static RequestTable) -> Summary {
    let summary = catch_unwind(AssertUnwindSafe(|| World::new(seed, requests).run()));
    let summary =
        summary.unwrap_or_else(|_| panic!("seed {seed} failed. Watch it with SIMULATION_SEEDS={seed}"));
    unsafe { requests.clear() };
    summary
}

#[test]
fn random_programs_agree_with_the_model() {
    static REQUESTS: RequestTable = RequestTable::new();
    let messages: usize = SEEDS.clone().map(|seed| run(seed, &REQUESTS).messages).sum();
    eprintln!("seeds {:?} passed, with {messages} messages", *SEEDS);
}

#[test]
fn the_runs_reach_every_frame_and_every_kind_of_ending() {
    static REQUESTS: RequestTable = RequestTable::new();
    let runs = Vec::from_iter((0..2000).map(|seed| run(seed, &REQUESTS)));
    assert_eq!(runs.iter().fold(0, |kinds, run| kinds | run.kinds), (2 << Kind::RtsRdma as u8) - 1);
    let missed = runs.iter().fold(Path::ALL, |missed, run| missed & !run.rdma_paths);
    assert!(missed == 0, "no run takes the paths of RDMA with the bits {missed:#b}");
    assert!(runs.iter().any(|run| run.remote_reads > 0));
    assert!(runs.iter().any(|run| run.crossings > 0));
    assert!(runs.iter().any(|run| run.damage_reports > 0));
    assert!(runs.iter().any(|run| run.aborted));
    assert!(runs.iter().any(|run| run.timed_out));
    assert!(runs.iter().any(|run| run.reconnections > 10));
    assert!(runs.iter().any(|run| run.mended_damage > 0));
    assert!(runs.iter().any(|run| run.detours > 0));
    assert!(runs.iter().any(|run| run.lost_in_finalize));
}
