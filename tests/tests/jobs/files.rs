//! MPI-IO and the tool interface through the C interface.

use rmpi_tests::{Hosts, Job, Program};

/// Runs `check` on a job of `tests/c/io/NAME.c`, which must leave its directory empty.
fn in_directory(name: &str, ranks: usize, check: impl Fn(Job)) {
    let directory = tempfile::tempdir().unwrap();
    check(Program::c(&format!("io/{name}")).job(ranks).arg(directory.path()));
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

fn on_one_host(name: &str, ranks: usize) {
    in_directory(name, ranks, |job| {
        job.passes();
        job.tcp().checksum().passes();
    });
}

#[test]
fn every_form_of_access() {
    on_one_host("basics", 1);
    on_one_host("basics", 3);
}

#[test]
fn random_views_change_only_their_own_bytes() {
    on_one_host("random", 4);
}

#[test]
fn interleaved_access_takes_few_system_calls() {
    in_directory("interleaved", 3, |job| drop(job.passes()));
}

#[test]
fn sieving_loses_nothing_that_others_write_to_its_gaps() {
    in_directory("sieving", 4, |job| drop(job.arg("race").passes()));
}

#[test]
fn sieving_follows_its_hints_and_stops_where_locks_or_reads_are_refused() {
    for case in ["hints", "write_only", "no_locks", "late_no_locks", "no_reads", "program_lock"] {
        in_directory("sieving", 4, |job| drop(job.arg(case).passes()));
    }
}

#[test]
fn shared_pointer_and_atomic_mode() {
    on_one_host("sharing", 1);
    on_one_host("sharing", 4);
}

#[test]
fn threads_share_the_pointer_beside_a_window() {
    on_one_host("threads", 3);
}

#[test]
fn the_shared_pointer_does_not_depend_on_names() {
    on_one_host("names", 3);
}

#[test]
fn an_aborted_job_leaves_nothing_beside_its_files() {
    in_directory("names", 2, |job| drop(job.arg("abort").run().failed_with(&["MPI_Abort"])));
}

#[test]
fn an_aggregator_without_memory_fails_the_access() {
    on_one_host("shortage", 2);
}

#[test]
fn file_misuse_that_other_libraries_accept_fails_only_the_check() {
    let (program, directory) = (Program::c("io/tolerated"), tempfile::tempdir().unwrap());
    let cases = [
        ("amode", ["MPI_File_open", "no mode of a file"]),
        ("end", ["MPI_File_read_all_end", "matching _begin"]),
        ("view", ["MPI_File_set_view", "Call its _end first"]),
    ];
    for (case, [call, fault]) in cases {
        let job = program.job(2).arg(directory.path()).arg(case);
        job.passes();
        job.flags(["--check"]).run().failed_with(&["check failed", call, fault]);
    }
}

#[test]
fn representations() {
    on_one_host("representations", 3);
}

#[test]
fn bad_input_and_a_full_disk() {
    on_one_host("failures", 2);
}

#[test]
fn files_across_hosts() {
    let Some(hosts) = Hosts::start(2) else { return };
    for name in ["sharing", "names", "random"] {
        in_directory(name, 3, |job| drop(hosts.passes(&job, &[2, 1])));
    }
}

#[test]
fn tool_interface() {
    in_directory("tools", 2, |job| {
        job.clone().arg("auto").passes();
        job.tcp().arg("tcp").passes();
    });
}
