//! One-sided communication.

use std::time::Duration;

use rmpi_tests::{Hosts, Program, repository};

/// Unoptimised, it would spend most of its time on filling and comparing.
pub fn transfers() -> Program {
    Program::build(&repository("tests/c/rma/transfers.c"), &["-O1"])
}

#[test]
fn every_operation_moves_the_right_bytes() {
    let program = transfers();
    program.job(1).passes();
    program.job(3).passes();
    program.job(2).tcp().checksum().passes();
    program.job(2).flags(["--check"]).passes();
}

#[test]
fn accumulation_is_atomic_and_ordered_and_locks_exclude() {
    let program = Program::c("rma/atomics");
    program.job(2).arg("1").passes();
    program.job(3).arg("1").passes_on_both_transports();
    program.job(2).arg("3").passes_on_both_transports();
}

#[test]
fn misuse_gets_its_error_class_and_harms_nothing() {
    let program = Program::c("rma/misuse");
    program.job(2).passes_on_both_transports();
    program.job(2).arg("fatal").run().failed_with(&["MPI_Win_flush", "is not locked", "MPI_ERR_RMA_SYNC"]);
}

#[test]
fn windows_describe_themselves_and_lay_out_their_memory() {
    Program::c("rma/objects").job(3).passes_on_both_transports();
}

#[test]
fn operations_complete_while_the_target_computes() {
    let program = Program::c("rma/computing");
    program.job(2).arg("near").passes();
    program.job(2).arg("far").tcp().passes();
}

#[test]
fn private_windows_on_one_host_need_no_help_from_the_target() {
    Program::c("rma/cross_copy").job(2).arg("stopped").passes();
}

#[test]
fn cross_process_copies_are_atomic_with_messages_and_give_way_to_them() {
    let program = Program::c("rma/cross_copy");
    program.job(2).arg("mixed").passes();
    program.job(3).arg("mixed").passes();
    program.job(3).arg("mixed").checksum().passes();
    for forbidden in ["readv", "writev"] {
        program.job(3).arg("mixed").arg(forbidden).passes();
    }
}

#[test]
fn leases_and_epochs_by_message_keep_their_guarantees() {
    let program = Program::c("rma/epochs");
    program.job(3).passes_on_both_transports();
    program.job(4).tcp().checksum().passes();
}

#[test]
fn the_progress_thread_hides_no_deadlock() {
    Program::c("rma/computing").job(2).arg("stuck").run().failed_with(&["deadlock", "MPI_Recv"]);
}

#[test]
fn windows_span_hosts() {
    let Some(hosts) = Hosts::start(2) else { return };
    hosts.passes(&Program::c("rma/computing").job(2).arg("hosts"), &[1, 1]);
    hosts.passes(&transfers().job(3).arg("unshared").checksum(), &[2, 1]);
}

#[test]
fn windows_span_jobs() {
    Program::c("rma/jobs").job(2).passes();
}

#[test]
fn no_kind_of_lock_starves() {
    let program = Program::c("rma/fairness");
    for case in ["writer", "lock_all", "coupling"] {
        program.job(4).arg(case).passes();
    }
}

#[test]
fn idle_windows_cost_a_poll_nothing() {
    Program::c("rma/idle").job(2).passes_on_both_transports();
}

#[test]
fn a_window_that_fails_on_one_rank_fails_on_all() {
    let program = Program::c("rma/shortage");
    for case in ["thread", "descriptors"] {
        program.job(3).arg(case).time_limit(Duration::from_secs(30)).passes();
    }
}

#[test]
fn a_target_without_memory_fails_the_operation() {
    Program::c("rma/shortage").job(2).arg("staging").passes_on_both_transports();
}

#[test]
fn one_sided_misuse_that_other_libraries_accept_fails_only_the_check() {
    let program = Program::c("rma/tolerated");
    let cases = [
        ("fence", ["MPI_Rput", "is not locked"]),
        ("start", ["MPI_Rput", "is not locked"]),
        ("roomy", ["MPI_Put", "bytes 8 to 87"]),
        ("bytes", ["MPI_Accumulate", "MPI_SUM is not defined on MPI_BYTE"]),
        ("alignment", ["MPI_Win_allocate", "not a power of two"]),
    ];
    for (case, [call, fault]) in cases {
        program.job(2).arg(case).passes();
        program.job(2).arg(case).flags(["--check"]).run().failed_with(&["check failed", call, fault]);
    }
}
