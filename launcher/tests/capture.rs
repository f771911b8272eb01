//! Jobs started from inside another program.

use std::{thread, time::Duration};

use rmpi_launcher::{Captured, capture};

fn shell(script: &str, limit: Duration) -> Captured {
    capture(2, ["sh", "-c", script].map(Into::into).into(), vec![("WORD".into(), "hello".into())], limit)
}

#[test]
fn jobs_in_several_threads_keep_their_output_apart() {
    let job = |number| {
        let captured =
            shell(&format!("cat; echo $WORD {number} $RMPI_RANK; sleep 600 &"), Duration::from_secs(60));
        assert_eq!(captured.failure, None);
        assert_eq!(captured.output, [0, 1].map(|rank| format!("hello {number} {rank}\n").into_bytes()));
    };
    thread::scope(|scope| (0..4).for_each(|number| drop(scope.spawn(move || job(number)))));
}

#[test]
fn a_failure_comes_with_the_ranks_output() {
    let captured = shell("[ $RMPI_RANK = 0 ] && sleep 600; echo broken >&2; exit 7", Duration::from_secs(60));
    let failure = captured.failure.unwrap();
    assert!(failure.code == 7 && failure.message.contains("rank 1 on"), "{failure:?}");
    assert_eq!(captured.output[1], b"broken\n");
}

#[test]
fn a_hang_ends_at_the_time_limit() {
    let failure = shell("sleep 600", Duration::from_millis(50)).failure.unwrap();
    let start =
        "rmpirun: the job ran past its time limit of 0.05 s\n  ranks 0-1: not waiting in MPI, but blocked";
    assert!(failure.message.starts_with(start), "{failure}");
}

#[test]
fn a_job_past_a_limit_is_refused() {
    for (ranks, limit, cause) in [
        (0, Duration::ZERO, "0 ranks, but must have from 1 to 1048576"),
        (u32::MAX, Duration::ZERO, "must have from 1 to 1048576"),
        (1, Duration::MAX, "must be at most 1000000000 seconds"),
    ] {
        let failure = capture(ranks, vec!["true".into()], vec![], limit).failure.unwrap();
        assert!(failure.code == 2 && failure.message.contains(cause), "{failure:?}");
    }
}
