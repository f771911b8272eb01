//! One-sided communication.

use rmpi_tests::{Hosts, Program, repository};

/// Unoptimised, it would spend most of its time on filling and comparing.
fn transfers() -> Program {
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
