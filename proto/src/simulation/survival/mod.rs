//! Runs jobs that go on without their dead, each from one seed.
//!
//! The ranks make several agreements in a row, some at once and some that shrink the group, while any number of them
//! die. Each survivor hears of each death at a time of its own. The `ledger` checks every decision, even that of a rank
//! which dies afterwards. There are two kinds of run:
//!
//! - `channels` has up to 32 ranks and deep trees, over bare queues.
//! - `cluster` has a few ranks with real lanes, over the simulated shared memory, fabric and network, which also
//!   resets and damages. Between their agreements they exchange messages and revoke contexts. Every operation must end: with its message, once and in
//!   order, or with an error that has a cause. Requests, credit and exposures must return.

mod channels;
mod cluster;
mod ledger;
mod member;
mod rank;
mod traffic;

use std::panic::{AssertUnwindSafe, catch_unwind};

use self::cluster::Cluster;
use self::ledger::Summary;
use super::SEEDS;
use crate::RequestTable;

/// Runs one seed both ways. Only one thread at a time may use a table.
fn run(seed: u64, requests: &'static RequestTable) -> [Summary; 2] {
    let summaries =
        catch_unwind(AssertUnwindSafe(|| [channels::run(seed), Cluster::new(seed, requests).run()]));
    let summaries =
        summaries.unwrap_or_else(|_| panic!("seed {seed} failed. Watch it with SIMULATION_SEEDS={seed}"));
    unsafe { requests.clear() };
    summaries
}

#[test]
fn all_survivors_agree_and_end() {
    static REQUESTS: RequestTable = RequestTable::new();
    let (mut decisions, mut deaths) = (0, 0);
    for summary in SEEDS.clone().flat_map(|seed| run(seed, &REQUESTS)) {
        (decisions, deaths) = (decisions + summary.decisions, deaths + summary.deaths);
    }
    eprintln!("seeds {:?} passed, with {decisions} decisions and {deaths} deaths", *SEEDS);
}

#[test]
fn the_runs_reach_the_hard_cases() {
    static REQUESTS: RequestTable = RequestTable::new();
    let runs = Vec::from_iter((0..1000).map(|seed| run(seed, &REQUESTS)));
    for kind in 0..2 {
        let some = |has: fn(&Summary) -> bool| runs.iter().any(|run| has(&run[kind]));
        assert!(some(|run| run.deaths >= 3));
        assert!(some(|run| run.only_the_dead_had_decided));
        assert!(some(|run| run.answers_after_deciding > 0));
        assert!(some(|run| run.acknowledged_by_all) && some(|run| run.acknowledged_by_some));
    }
    let some = |has: fn(&Summary) -> bool| runs.iter().any(|[_, run]| has(run));
    assert!(some(|run| run.failed_operations > 0) && some(|run| run.revoked_operations > 0));
    assert!(some(|run| run.deaths > 1 && run.reconnections > 0 && run.mended_damage > 0));
}
