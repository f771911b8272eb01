//! Collective operations.

use rmpi_tests::{Hosts, Job, Program};

use crate::fault_tolerance::{leaves, tolerant};

/// Uneven NUMA nodes and caches, which lie between one another, and an unbound rank.
const SCATTERED: &str = "0.0,1.2,0.0,0.1,1.2,-,0.1,0.0,1.3,1.3";
/// For 12 ranks, domains that are parts of the tree of operands.
const ALIGNED: &str = "0.0,0.0,0.0,0.0,0.1,0.1,0.1,0.1,1.2,1.2,1.3,1.3";

fn bound<'a>(job: Job<'a>, domains: &str) -> Job<'a> {
    job.env("RMPI_INTERNAL_DOMAINS", domains)
}

fn passes_on_any_number_of_ranks(name: &str) {
    let program = Program::c(name);
    for ranks in [1, 2, 3, 5, 8] {
        program.job(ranks).passes_on_both_transports();
    }
    program.job(3).checksum().passes();
}

#[test]
fn data_moves_as_a_serial_program_would_move_it() {
    passes_on_any_number_of_ranks("coll/moves");
}

#[test]
fn reductions_equal_serial_ones_in_rank_order() {
    passes_on_any_number_of_ranks("coll/reductions");
}

#[test]
fn collectives_work_across_hosts() {
    let Some(hosts) = Hosts::start(3) else { return };
    for name in ["coll/moves", "coll/reductions"] {
        hosts.passes(&Program::c(name).job(6), &[3, 1, 2]);
    }
    hosts.passes(&Program::c("comm/constructors").job(5).arg("3"), &[2, 1, 2]);
    hosts.passes(&Program::c("comm/topologies").job(5), &[2, 1, 2]);
}

#[test]
fn floating_point_sums_have_the_same_bits_on_every_path() {
    let program = Program::c("coll/bits");
    for ranks in [2, 7] {
        assert_eq!(program.job(ranks).passes().stdout, program.job(ranks).tcp().passes().stdout);
    }
    assert_eq!(
        bound(program.job(12), ALIGNED).passes().stdout,
        bound(program.job(12), SCATTERED).passes().stdout
    );
}

#[test]
fn misuse_is_an_error_and_overruns_nothing() {
    let program = Program::c("coll/misuse");
    for ranks in [2, 4] {
        program.job(ranks).arg("direct").passes();
        program.job(ranks).tcp().passes();
    }
}

#[test]
fn checksums_cover_the_direct_path() {
    Program::c("coll/damage").job(2).checksum().passes();
}

#[test]
fn a_job_of_256_ranks_works() {
    Program::c("coll/wide").job(256).passes();
}

#[test]
fn roomy_counts_give_what_other_libraries_give() {
    passes_on_any_number_of_ranks("coll/roomy");
}

#[test]
fn a_tree_of_domains_gives_right_values_from_every_root() {
    let program = Program::c("coll/stages");
    bound(program.job(12), ALIGNED).arg("1").passes();
    bound(program.job(11), SCATTERED).arg("1").checksum().passes();
    bound(program.job(9), SCATTERED).arg("4").flags(["--check"]).passes();
}

#[test]
fn a_tree_takes_any_layout_and_any_operator() {
    for name in ["coll/moves", "coll/reductions"] {
        bound(Program::c(name).job(9), SCATTERED).passes();
    }
}

#[test]
fn a_tree_takes_more_than_64_ranks() {
    Program::c("coll/stages").job(70).arg("23").passes();
}

#[test]
fn across_hosts_only_leaders_use_the_network() {
    let Some(hosts) = Hosts::start(3) else { return };
    let job = Program::c("coll/stages");
    let job = bound(job.job(24), SCATTERED).arg("5");
    hosts.passes(&job, &[7, 10, 7]);
    hosts.passes(&job.arg("dealt"), &[10, 9, 5]);
}

#[test]
fn a_fault_in_a_tree_reaches_all_who_depend_on_it() {
    let program = Program::c("coll/stage_faults");
    let job = |fault| bound(program.job(12), ALIGNED).arg(fault);
    for fault in ["counts", "memory", "revoke"] {
        job(fault).passes();
    }
    job("damage").checksum().passes();
    job("deadlock").run().failed_with(&[
        "deadlock",
        "cycle: 0 -> 8 -> 10 -> 11 -> 0",
        "(rank 8 for rank 0) in a collective on MPI_COMM_WORLD",
    ]);
}

#[test]
fn no_stage_waits_for_a_dead_rank() {
    let program = Program::c("ft/collectives");
    let job =
        |ranks, warm_up: &str, first: usize| tolerant(&program, ranks).arg(warm_up).arg(first.to_string());
    for first in [1, 2] {
        leaves(&bound(job(10, "60", first), SCATTERED), 9);
    }
    let Some(hosts) = Hosts::start(2) else { return };
    // With 47 calls behind it, the next one sets shared memory up.
    for (warm_up, first) in [("60", 0), ("60", 1), ("60", 3), ("60", 4), ("47", 0)] {
        let outcome = hosts.run(&job(4, warm_up, first), &[2, 2]).succeeded();
        assert_eq!(outcome.stdout.matches("survived").count(), 3, "{outcome}");
    }
}
