//! Programs that were built for another MPI run on rmpi.

use rmpi_tests::{Program, run};

use super::shell;

#[test]
fn the_old_flag_leaves_our_own_programs_alone() {
    let program = Program::c("launcher/identify");
    assert_eq!(program.job(3).flags(["--mpich-abi"]).passes().stdout, "3 ranks sum to 3 on rmpi\n");
}

#[test]
fn the_users_auditors_come_first_and_ours_is_listed_once() {
    let auditors = |flags: &str| {
        let inherited = "/old/lib/rmpi/$PLATFORM/redirect.so:/my/auditor.so";
        let mut command = shell(&format!("-n 1 {flags} -x LD_AUDIT={inherited}"), "echo \"$LD_AUDIT\"");
        run(&mut command).succeeded().stdout
    };
    let on = auditors("");
    assert!(
        matches!(on.split(':').collect::<Vec<_>>()[..], ["/my/auditor.so", ours] if !ours.starts_with("/old"))
    );
    assert_eq!(auditors("--no-redirect"), "/my/auditor.so\n");
}
