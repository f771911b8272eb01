//! Jobs on this host: what the ranks are given.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use rmpi_tests::{Program, installed, run};

use super::{Running, assert_failed, rmpirun, shell, sorted_lines};

#[test]
fn ranks_learn_their_place_under_every_name() {
    let script = "echo $RMPI_RANK$PMI_RANK$OMPI_COMM_WORLD_RANK $RMPI_SIZE$PMI_SIZE$OMPI_COMM_WORLD_SIZE \
                  $RMPI_LOCAL_RANK$MPI_LOCALRANKID$OMPI_COMM_WORLD_LOCAL_RANK $RMPI_LOCAL_SIZE $WHO";
    let mut command = shell("-np 2 -env WHO first", script);
    let outcome = run(command.args([":", "-n", "1", "sh", "-c", script]).env("PMI_RANK", "9")).succeeded();
    assert_eq!(
        sorted_lines(&outcome.stdout),
        ["000 333 000 3 first", "111 333 111 3 first", "222 333 222 3"]
    );
}

#[test]
fn ranks_that_fit_share_the_cores_and_others_are_free() {
    let count = |flags: &str| -> Vec<usize> {
        let outcome = run(rmpirun(flags).arg("nproc").env_remove("OMP_NUM_THREADS")).succeeded();
        outcome.stdout.lines().map(|line| line.parse().unwrap()).collect()
    };
    let (cores, cpus) = (std::thread::available_parallelism().unwrap().get(), count("-n 1")[0]);
    let shares = count("");
    assert!(shares.len() == cores && shares.iter().sum::<usize>() <= cpus, "{shares:?}");
    assert_eq!(count(&format!("-n {}", cores + 1)), vec![cpus; cores + 1]);
    assert_eq!(count("--bind-to none"), vec![cpus; cores]);
    let masks = run(&mut shell("--report-bindings", "grep Cpus_allowed_list /proc/self/status")).succeeded();
    assert!(sorted_lines(&masks.stdout).windows(2).all(|pair| pair[0] != pair[1]), "{masks}");
    assert_eq!(masks.stderr.matches("is bound to CPU").count(), cores, "{masks}");
}

#[test]
fn a_bare_name_is_found_in_the_working_directory() {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("my script");
    fs::write(&script, "echo $PWD").unwrap();
    let launch = || run(rmpirun("-n 1 -wdir").arg(folder.path()).arg("./my script"));
    assert_failed(&launch(), 126, "Permission denied");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    assert_eq!(launch().succeeded().stdout.trim_end(), folder.path().to_str().unwrap());
    run(rmpirun("-n 1").arg("my script").current_dir(folder.path())).succeeded();
    assert_failed(&run(&mut rmpirun("-wdir /nonexistent true")), 1, "working directory /nonexistent");
}

#[test]
fn ranks_start_with_ordinary_signals_and_get_the_users() {
    let status = run(&mut rmpirun("-n 1 grep SigBlk /proc/self/status")).succeeded();
    assert_eq!(status.stdout, "SigBlk:\t0000000000000000\n");
    let mut job =
        Running::start(&mut shell("-n 2", "trap 'echo got; exit 0' USR1; sleep 600 & echo ready; wait"));
    assert_eq!([job.line(), job.line()], ["ready", "ready"]);
    kill(job.pid(), Signal::SIGUSR1).unwrap();
    assert_eq!(job.finish().succeeded().stdout, "got\ngot\n");
}

#[test]
fn a_dry_run_prints_the_placement_and_help_is_short() {
    let outcome = run(&mut shell("--dry-run -H a:2,b", "exit 1")).succeeded();
    let expected = ["0 on a", "1 on a", "2 on b"].map(|rank| format!("rank {rank}: sh -c 'exit 1'\n"));
    assert_eq!(outcome.stdout, expected.concat());
    assert!((20..50).contains(&run(&mut rmpirun("-help")).succeeded().stdout.lines().count()));
}

#[test]
fn a_job_of_256_ranks_runs_under_a_soft_limit_of_1024_descriptors() {
    let ring = Program::c("launcher/ring");
    let limited = |limit: &str| {
        let mut command = Command::new("prlimit");
        run(command.arg(limit).arg(installed("bin/rmpirun")).args(["-n", "256"]).arg(ring.path()))
    };
    assert_eq!(limited("--nofile=1024:").succeeded().stdout, "256 ranks sum to 32640\n");
    assert_failed(&limited("--nofile=200:200"), 1, "ulimit -Hn");
}

#[test]
fn mpi_programs_may_follow_one_another_in_a_script() {
    let ring = Program::c("launcher/ring");
    let outcome = run(shell("-n 3", "$0 && $0").arg(ring.path())).succeeded();
    assert_eq!(outcome.stdout, "3 ranks sum to 3\n".repeat(2));
}

#[test]
fn copies_from_an_unknown_launcher_do_not_run_alone() {
    let ring = Program::c("launcher/ring");
    let under = |name, value| run(Command::new(ring.path()).env(name, value));
    under("OMPI_COMM_WORLD_SIZE", "4").failed_with(&["cannot talk to", "OMPI_COMM_WORLD_SIZE=4", "rmpirun"]);
    under("PMIX_RANK", "1").failed_with(&["cannot talk to"]);
    assert_eq!(under("SLURM_STEP_NUM_TASKS", "1").succeeded().stdout, "1 ranks sum to 0\n");
}
