//! With `--with-ft ulfm` the launcher names who is lost, and counts only the survivors.

use nix::sys::signal::{Signal, kill};
use rmpi_tests::{Hosts, Outcome, Program, run, together};

use super::failures::launcher_on;
use super::{Running, assert_clean, shell};

/// Runs `script` on each rank, with the program as `$0`.
fn tolerant(program: &Program, ranks: usize, script: &str) -> Outcome {
    run(shell(&format!("-n {ranks} --with-ft ulfm"), script).arg(program.path()))
}

#[track_caller]
fn assert_survived(outcome: &Outcome, survivors: usize, phrase: &str) {
    assert!(outcome.status.success() && outcome.stderr.contains(phrase), "{phrase:?}: {outcome}");
    assert_eq!(outcome.stdout.matches("survived").count(), survivors, "{outcome}");
}

#[test]
fn each_way_to_die_is_named_once() {
    let program = Program::c("launcher/losses");
    let cases = [
        ("exec $0 kill", 2, "which was killed by SIGKILL"),
        ("exec $0 exit", 2, "which exited with code 3 without calling MPI_Finalize"),
        ("exec $0 after", 3, "which was killed by SIGKILL"),
        ("$0 wrapper; true", 2, "which was killed by SIGKILL"),
        ("$0 exit || sleep 1", 2, "which ended its MPI program without calling MPI_Finalize"),
    ];
    together(&cases, |&(script, survivors, phrase)| {
        let outcome = tolerant(&program, 3, script);
        assert_survived(&outcome, survivors, phrase);
        assert!(
            outcome.stderr.starts_with("rmpirun: lost rank ") && outcome.stderr.lines().count() == 1,
            "{outcome}"
        );
    });
}

#[test]
fn a_job_that_cannot_go_on_fails() {
    let program = Program::c("launcher/losses");
    let cases = [
        ("exec $0 all", "no rank has survived"),
        ("[ $RMPI_RANK = 1 ] && kill -9 $$; exec $0 kill", "was killed by SIGKILL"),
        ("[ $RMPI_RANK = 1 ] || exec $0 kill", "exited without calling MPI_Init"),
        ("$0 exit && $0 exit", "has started another MPI program, which cannot do without rank 0"),
        ("$0 exit && exit 7", "exited with code 7"),
    ];
    together(&cases, |&(script, phrase)| _ = tolerant(&program, 3, script).failed_with(&[phrase]));
}

#[test]
fn a_spawned_job_outlives_its_only_parent_and_decides_the_outcome() {
    let program = Program::c("launcher/losses");
    together(&["orphan", "orphan-aborts", "orphan-dies"], |&case| {
        let outcome = tolerant(&program, 1, &format!("exec $0 {case}"));
        match case {
            "orphan" => assert_survived(&outcome, 1, "lost rank 0"),
            "orphan-aborts" => {
                assert_eq!(
                    outcome.failed_with(&["a spawned job failed", "MPI_Abort"]).status.code(),
                    Some(42)
                );
            }
            _ => _ = outcome.failed_with(&["of a spawned job, which was killed", "no rank has survived"]),
        }
    });
}

#[test]
fn a_host_whose_agent_dies_takes_no_other_with_it_and_gets_no_replacement() {
    let Some(hosts) = Hosts::start(3) else { return };
    let program = Program::c("launcher/losses");
    // Without fault tolerance node3 would hang below node2, which has the only free slots.
    let flags = "--with-ft ulfm --fanout 1 --map-by node".split(' ');
    for (which, signal) in [(1, Signal::SIGKILL), (0, Signal::SIGKILL), (0, Signal::SIGTERM)] {
        let mut job =
            Running::start(&mut hosts.command(&program.job(3).flags(flags.clone()).arg("host"), &[1, 3, 1]));
        assert_eq!(job.line(), "ready");
        kill(launcher_on(&hosts, 2)[which], signal).unwrap();
        let outcome = job.finish();
        assert_survived(&outcome, 3, "lost host node2: its agent");
        assert!(
            outcome.stderr.contains("lost rank 1 ") && outcome.stdout.contains("replaced on node1"),
            "{outcome}"
        );
        assert_clean(&hosts);
    }
}
