//! Windows and files of which a member dies.

use rmpi_tests::{Job, Program, together};

use crate::fault_tolerance::{leaves, on_each_transport, tolerant};

fn with_each_kind_of_window(cases: &[&str]) {
    let program = Program::c("ft/windows");
    for case in cases {
        let jobs = ["allocate", "create"].map(|kind| tolerant(&program, 4).arg(kind).arg(case));
        together(&[jobs.clone(), jobs.map(Job::tcp)].concat(), |job| _ = leaves(job, 3));
    }
}

#[test]
fn no_lock_waits_for_a_dead_rank() {
    with_each_kind_of_window(&["exclusive", "waiter", "computing", "accumulation"]);
}

#[test]
fn no_epoch_waits_for_a_dead_rank() {
    with_each_kind_of_window(&["target", "fence", "start"]);
}

#[test]
fn each_survivor_can_free_a_window_alone() {
    with_each_kind_of_window(&["freed", "free"]);
}

#[test]
fn no_call_on_a_file_waits_for_a_dead_rank() {
    let program = Program::c("ft/files");
    for victim in ["0", "3"] {
        together(&[tolerant(&program, 4), tolerant(&program, 4).tcp()], |job| {
            let directory = tempfile::tempdir().unwrap();
            leaves(&job.clone().arg(directory.path()).arg(victim), 3);
        });
    }
}

#[test]
fn windows_and_files_survive_two_random_kills() {
    let program = Program::c("ft/window_and_file_kills");
    for seed in 0..3 {
        together(&on_each_transport(&tolerant(&program, 5)), |job| {
            let directory = tempfile::tempdir().unwrap();
            leaves(&job.clone().arg(directory.path()).arg(seed.to_string()), 3);
        });
    }
}
