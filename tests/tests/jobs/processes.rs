//! Sessions, partitioned communication and dynamic processes.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rmpi_tests::{Hosts, Job, Outcome, Program, TIME_LIMIT, run};

/// The program by itself, with no launcher on its `PATH`.
fn singleton(program: &Program, role: &str) -> Command {
    let mut command = Command::new(program.path());
    command.arg(role).env_clear().env("PATH", "/usr/bin:/bin");
    command
}

/// Waits until no process runs the program.
pub fn assert_none_left(program: &Program) {
    let runs =
        |entry: fs::DirEntry| fs::read_link(entry.path().join("exe")).is_ok_and(|it| it == program.path());
    let start = Instant::now();
    while fs::read_dir("/proc").unwrap().flatten().any(runs) {
        assert!(start.elapsed() < TIME_LIMIT / 4, "a spawned process was left behind");
        thread::sleep(Duration::from_millis(20));
    }
}

/// The hosts on which the spawned leaves ran.
pub fn leaves(outcome: &Outcome) -> Vec<&str> {
    let lines = outcome.stdout.lines();
    let mut hosts: Vec<_> =
        lines.filter_map(|line| line.strip_prefix("leaf outlives its parents on ")).collect();
    hosts.sort();
    hosts
}

#[test]
fn sessions_come_before_beside_and_after_the_world() {
    let program = Program::c("processes/sessions");
    for order in ["alone", "around", "after", "threads"] {
        program.job(3).arg(order).passes_on_both_transports();
    }
    run(&mut singleton(&program, "alone")).succeeded();
    program.job(2).arg("leak").run().failed_with(&["rank 0", "without calling"]);
    program.job(2).arg("leak-after").run().failed_with(&["rank 0", "without calling MPI_Session_finalize"]);
}

#[test]
fn partitions_arrive_one_by_one() {
    Program::c("processes/partitioned").job(2).passes_everywhere();
}

#[test]
fn spawned_jobs_talk_and_are_waited_for() {
    let program = Program::c("processes/spawn");
    assert_eq!(leaves(&program.job(2).arg("family").passes()).len(), 1);
    assert_eq!(leaves(&program.job(2).arg("family").tcp().checksum().passes()).len(), 1);
    assert_eq!(leaves(&program.job(1).arg("threads").passes()).len(), 3);
    assert_eq!(leaves(&run(&mut singleton(&program, "family")).succeeded()).len(), 1);
}

#[test]
fn jobs_that_differ_meet_through_a_third() {
    Program::c("processes/spawn").job(2).arg("siblings").passes_on_both_transports();
}

#[test]
fn jobs_share_windows_and_files_and_then_part() {
    Program::c("processes/spawn").job(2).arg("share").passes();
}

#[test]
fn a_failure_ends_parents_and_children() {
    let program = Program::c("processes/spawn");
    for (role, code, phrases) in [
        ("child-aborts", 42, &["spawned job", "rank 1", "MPI_Abort"][..]),
        ("child-fails-late", 9, &["spawned job", "exited with code 9"]),
    ] {
        for outcome in [program.job(2).arg(role).run(), run(&mut singleton(&program, role))] {
            let outcome = outcome.failed_with(phrases);
            assert_eq!((outcome.status.code(), outcome.stderr.lines().count()), (Some(code), 1), "{outcome}");
        }
    }
    program.job(2).arg("parent-dies").run().failed_with(&["SIGKILL"]);
    run(&mut singleton(&program, "parent-dies")).failed_with(&[]);
    assert_none_left(&program);
}

#[test]
fn spawned_jobs_fill_the_free_slots_of_other_hosts() {
    let Some(hosts) = Hosts::start(3) else { return };
    let program = Program::c("processes/spawn");
    let outcome = hosts.passes(&program.job(1).arg("place"), &[2, 1, 4]);
    assert_eq!(leaves(&outcome), ["node1", "node2", "node3"]);
    let outcome = hosts.passes(&program.job(1).arg("place").arg("node3"), &[1]);
    assert_eq!(leaves(&outcome), ["node3"; 3]);
    hosts.passes(&program.job(2).arg("siblings"), &[1, 1, 2]);
    hosts.run(&program.job(2).arg("child-aborts"), &[1, 1, 2]).failed_with(&["rank 1 on node3", "MPI_Abort"]);
    assert_none_left(&program);
}

#[test]
fn a_port_admits_only_those_who_have_its_name() {
    let names = tempfile::tempdir().unwrap();
    Program::c("processes/ports").job(3).env("RMPI_NAME_DIR", names.path()).passes();
    assert_eq!(fs::read_dir(names.path()).unwrap().count(), 0);
}

/// Runs a server and then each client. `place` makes the command for the job with that number.
pub fn serve(clients: &[&str], place: impl Fn(usize, Job) -> Command) -> Outcome {
    let (program, names) = (Program::c("processes/ports"), tempfile::tempdir().unwrap());
    let job = |role: &str| program.job(2).arg(role).env("RMPI_NAME_DIR", names.path());
    let mut server = place(0, job("server"));
    thread::scope(|scope| {
        let server = scope.spawn(move || run(&mut server));
        for (number, &role) in (1..).zip(clients) {
            let outcome = run(&mut place(number, job(role)));
            assert_eq!(outcome.status.success(), role == "client", "{outcome}");
        }
        server.join().unwrap()
    })
}

#[test]
fn separate_jobs_connect_and_join() {
    let place = |number, job: Job| if number == 1 { job.checksum().tcp() } else { job }.command();
    serve(&["client", "client"], place).succeeded();
}

#[test]
fn a_server_does_not_wait_for_a_dead_client() {
    serve(&["dying-client"], |_, job| job.command()).failed_with(&["of another job"]);
}

#[test]
fn jobs_on_different_hosts_connect() {
    let Some(hosts) = Hosts::start(2) else { return };
    // The first client is on the server's host, which has then listened on loopback alone.
    serve(&["client", "client"], |number, job| hosts.enter(1 + number / 2, &job.command())).succeeded();
}

#[test]
fn closed_standard_streams_stay_closed() {
    let (program, folder) = (Program::c("processes/descriptors"), tempfile::tempdir().unwrap());
    for role in ["closed-before", "closed-after"] {
        program.job(2).arg(role).env("RMPI_NAME_DIR", folder.path()).passes_on_both_transports();
    }
}

#[test]
fn the_descriptor_limit_grows_with_spawned_ranks() {
    let program = Program::c("processes/descriptors");
    program.job(1).arg("limit").passes();
    program.job(1).arg("hard-limit").run().failed_with(&["Too many open files", "ulimit -Hn"]);
}

#[test]
fn the_initial_error_handler_comes_from_the_launcher_or_the_spawn() {
    let program = Program::c("processes/initial_errhandler");
    let job = |name| program.job(1).arg(name);
    job("mpi_errors_are_fatal").passes();
    job("mpi_errors_return").flags(["-initial-errhandler", "MPI_ERRORS_RETURN"]).passes();
    job("mpi_errors_abort").env("RMPI_INITIAL_ERRHANDLER", "mpi_errors_abort").passes();
    job("none").flags(["-initial-errhandler", "none"]).run().failed_with(&["mpi_errors_return"]);
    job("none").env("RMPI_INITIAL_ERRHANDLER", "none").run().failed_with(&["RMPI_INITIAL_ERRHANDLER"]);
}

#[test]
fn a_session_waits_only_for_the_members_of_its_communicators() {
    let (program, hosts) = (Program::c("processes/late_joiner"), Hosts::start(2));
    for case in ["local", "subsets", "world"] {
        let folders = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let job = |run: usize| program.job(4).arg(case).arg(folders[run].path());
        job(0).passes();
        job(1).tcp().passes();
        hosts.as_ref().map(|hosts| hosts.passes(&job(2), &[2, 2]));
    }
}
