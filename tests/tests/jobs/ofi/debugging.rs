//! Deadlock reports and `--status`.

use rmpi_tests::{Fabric, Program, together};

use crate::debugging::assert_status_is_told;

on_both_versions!(a_deadlock_is_explained_and_a_long_wait_is_not, a_running_job_says_what_it_does);

fn a_deadlock_is_explained_and_a_long_wait_is_not(fabric: Fabric) {
    let program = Program::c("debug/deadlock");
    // A case without phrases is a right program.
    let cases: [(&[&str], &[&str]); 7] = [
        (&["ring"], &["deadlock", "cycle: 0 -> 1 -> 0", "from rank 1 with tag 5 on MPI_COMM_WORLD"]),
        (&["tags"], &["deadlock", "rank 0: in MPI_Finalize", "rank 0 sent tag 7; rank 1 waits for tag 8"]),
        (&["synchronous"], &["deadlock", "rank 1: in MPI_Ssend", "for rank 0 to receive tag 3"]),
        (&["threads"], &["deadlock", "with tag 9", "with tag 0"]),
        (&["threads", "right"], &[]),
        (&["slow"], &[]),
        (&["stopped"], &[]),
    ];
    together(&cases, |(arguments, phrases)| {
        let job = arguments.iter().fold(program.job(2).ofi(fabric), |job, argument| job.arg(argument));
        _ = if phrases.is_empty() { job.passes() } else { job.run().failed_with(phrases) };
    });
}

fn a_running_job_says_what_it_does(fabric: Fabric) {
    assert_status_is_told(Program::c("debug/deadlock").job(3).ofi(fabric));
}
