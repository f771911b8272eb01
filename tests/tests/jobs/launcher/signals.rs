//! The grace period after SIGTERM, and signals that reach the ranks once however they were sent.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rmpi_tests::{Cluster, Hosts, Program, run, together};

use super::failures::launcher_on;
use super::{Running, assert_clean, assert_failed, eventually_none, rmpirun, shell, sorted_lines};

/// Longer than a test may take, so a job that waits for its end fails the test.
const ENDLESS: &str = "--grace-period 600";

fn start(command: &mut Command, ranks: usize) -> Running {
    let mut job = Running::start(command);
    (0..ranks).for_each(|_| assert_eq!(job.line(), "ready"));
    job
}

/// The job's processes on all hosts, once each host has its witness. First come those of rmpirun, then their
/// children: ranks, witnesses and ssh.
fn processes(hosts: &Hosts) -> (Vec<Pid>, Vec<Pid>) {
    let all = || 1..=hosts.count();
    let lacks_witness = |host: &usize| {
        !hosts.processes(*host).iter().any(|process| process.command.ends_with("signal-witness"))
    };
    eventually_none(|| {
        all().filter(lacks_witness).map(|host| format!("node{host} without a witness")).collect()
    });
    let launchers = Vec::from_iter(all().flat_map(|host| launcher_on(hosts, host)));
    let others = all().flat_map(|host| hosts.processes(host));
    let ranks =
        others.filter(|process| launchers.contains(&process.parent) && !launchers.contains(&process.pid));
    (launchers.clone(), ranks.map(|process| process.pid).collect())
}

#[test]
fn ranks_on_all_hosts_use_mpi_and_print_after_sigterm() {
    let Some(hosts) = Hosts::start(3) else { return };
    let program = Program::c("launcher/checkpoint");
    for target in ["the launcher", "an agent", "every process"] {
        let flags = format!("-H node1,node2,node3 --fanout 1 {ENDLESS}");
        let mut job = start(&mut hosts.enter(1, rmpirun(&flags).arg(program.path())), 3);
        let (launchers, ranks) = processes(&hosts);
        let victims = match target {
            "the launcher" => launchers[..1].to_vec(),
            "an agent" => launchers[4..].to_vec(),
            _ => [ranks, launchers].concat(),
        };
        victims.into_iter().for_each(|pid| kill(pid, Signal::SIGTERM).unwrap());
        let outcome = job.finish();
        assert_failed(&outcome, 143, "ended the job on SIGTERM");
        assert_eq!(outcome.stdout, "parent saved after 3 signals\n".repeat(3), "{target}");
        assert_clean(&hosts);
    }
}

#[test]
fn ranks_go_on_using_mpi_after_a_peer_has_died_of_sigterm() {
    let program = Program::c("launcher/checkpoint");
    together(&["auto", "tcp"], |transport| {
        let flags = format!("-n 3 --transport {transport} {ENDLESS}");
        let mut job = start(rmpirun(&flags).arg(program.path()).arg("first-dies"), 3);
        kill(job.pid(), Signal::SIGTERM).unwrap();
        let outcome = job.finish();
        assert_failed(&outcome, 143, "ended the job on SIGTERM");
        assert_eq!(outcome.stdout, "parent saved after 2 signals\n".repeat(2), "{transport}");
    });
}

#[test]
fn ranks_save_their_work_when_slurm_cancels_or_signals_the_job() {
    let Some(cluster) = Cluster::start() else { return };
    let program = Program::c("launcher/checkpoint");
    fs::write(cluster.hosts.home().join("job.sh"), "#!/bin/sh\nexec rmpirun $1\n").unwrap();
    for nodes in [1, 3] {
        for how in ["", "--signal TERM --batch", "--signal TERM --full"] {
            let script = format!(
                "rm -f job.out; job=$(sbatch --parsable -N {nodes} -o job.out job.sh $0)
                until [ \"$(grep -sc ready job.out)\" = {nodes} ]; do sleep 0.1; done
                sleep 0.5; scancel {how} $job
                while squeue -h | grep -q .; do sleep 0.1; done; cat job.out"
            );
            let outcome = cluster.run(&script, &program).succeeded();
            let saved = outcome.stdout.matches(&format!("saved after {nodes} signals")).count();
            assert_eq!(saved, nodes, "{outcome}");
        }
    }
}

#[test]
fn spawned_jobs_and_their_parents_do_not_cut_each_other_short() {
    let program = Program::c("launcher/checkpoint");
    let (child, parent) = ("child saved after 2 signals", "parent saved after 1 signals");
    let cases = [
        (ENDLESS, "both-save", &[child, child, parent][..]),
        (ENDLESS, "parents-die", &[child, child]),
        ("", "children-die", &[parent]),
        ("--grace-period 600 --with-ft ulfm", "both-save", &[child, child, parent]),
        ("--grace-period 600 --with-ft ulfm", "parents-die", &[child, child]),
    ];
    together(&cases, |(flags, mode, expected)| {
        let mut job = start(rmpirun(&format!("-n 1 {flags}")).arg(program.path()).arg(mode), 3);
        kill(job.pid(), Signal::SIGTERM).unwrap();
        let outcome = job.finish();
        assert_failed(&outcome, 143, "ended the job on SIGTERM");
        assert_eq!(sorted_lines(&outcome.stdout), *expected, "{outcome}");
    });
}

#[test]
fn a_job_spawned_on_another_host_gets_one_sigterm_when_every_rmpirun_does() {
    let Some(hosts) = Hosts::start(2) else { return };
    let program = Program::c("launcher/checkpoint");
    let mut command = rmpirun(&format!("-H node1,node2:2 -n 1 {ENDLESS}"));
    let mut job = start(&mut hosts.enter(1, command.arg(program.path()).arg("both-save")), 3);
    let is_launcher =
        |pid: &Pid| fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|exe| exe.ends_with("rmpirun"));
    let all = [1, 2].into_iter().flat_map(|host| hosts.processes(host)).map(|process| process.pid);
    Vec::from_iter(all.filter(is_launcher)).into_iter().for_each(|pid| kill(pid, Signal::SIGTERM).unwrap());
    let outcome = job.finish();
    assert_failed(&outcome, 143, "ended the job on SIGTERM");
    let child = "child saved after 2 signals";
    assert_eq!(sorted_lines(&outcome.stdout), [child, child, "parent saved after 1 signals"]);
    assert_clean(&hosts);
}

#[test]
fn the_end_of_one_rank_or_of_a_wrapper_cuts_nothing_short() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"case $RMPI_RANK in
        0) echo ready; exec sleep 600;;
        1) trap 'exit 3' TERM; sleep 600 & echo ready; wait;;
        2) sh -c 'trap "sleep 1; echo saved >file; exit" TERM; sleep 600 >&- & echo ready; exec >&-; wait' 2>&- &
           exec >&- 2>&-; wait;;
    esac"#;
    let mut job = start(shell(&format!("-n 3 {ENDLESS}"), script).current_dir(&folder), 3);
    kill(job.pid(), Signal::SIGTERM).unwrap();
    assert_failed(&job.finish(), 143, "ended the job on SIGTERM");
    assert_eq!(fs::read_to_string(folder.path().join("file")).unwrap(), "saved\n");
}

#[test]
fn the_grace_period_is_ten_seconds_unless_it_is_set() {
    together(&[("", "", 10), ("", "1", 1), ("--grace-period 2", "600", 2)], |&(flag, variable, seconds)| {
        let mut command = shell(&format!("-n 2 {flag}"), "trap '' TERM; echo ready; sleep 600");
        let (mut job, since) = (start(command.env("RMPI_GRACE_PERIOD", variable), 2), Instant::now());
        kill(job.pid(), Signal::SIGTERM).unwrap();
        assert_failed(&job.finish(), 143, &format!("SIGTERM. Killed what still ran after {seconds} s"));
        assert!(since.elapsed() >= Duration::from_secs(seconds));
    });
    assert_failed(&run(rmpirun("true").env("RMPI_GRACE_PERIOD", "soon")), 2, "RMPI_GRACE_PERIOD=soon");
}

#[test]
fn another_signal_ends_the_grace_period_unless_it_follows_at_once() {
    together(&[Signal::SIGTERM, Signal::SIGINT], |&second| {
        let script = "trap '' INT; trap 'sleep 2; echo still here' TERM; echo ready; while :; do sleep 600 & wait; done";
        let mut job = start(&mut shell(&format!("-n 1 {ENDLESS}"), script), 1);
        kill(job.pid(), Signal::SIGTERM).unwrap();
        kill(job.pid(), Signal::SIGTERM).unwrap();
        assert_eq!(job.line(), "still here");
        kill(job.pid(), second).unwrap();
        assert_failed(&job.finish(), 143, "ended the job on SIGTERM");
    });
}

#[test]
fn a_stalled_reader_does_not_keep_a_terminated_job_open() {
    let mut job = Running::start(&mut rmpirun(&format!("-n 2 {ENDLESS} yes")));
    assert_eq!(job.line(), "y");
    kill(job.pid(), Signal::SIGTERM).unwrap();
    assert_eq!(job.child.wait().unwrap().code(), Some(143));
}

#[test]
fn a_signal_reaches_each_rank_once_whoever_was_sent_it() {
    let Some(hosts) = Hosts::start(3) else { return };
    let mut job = start(&mut hosts.enter(1, &shell("-H node1,node2,node3 --fanout 1", COUNTER)), 3);
    for target in ["the launcher", "the launcher", "rmpirun here", "every rmpirun", "every process"] {
        let (launchers, ranks) = processes(&hosts);
        let victims = match target {
            "the launcher" => launchers[..1].to_vec(),
            "rmpirun here" => launchers[..2].to_vec(),
            "every rmpirun" => launchers,
            _ => [ranks, launchers].concat(),
        };
        victims.into_iter().for_each(|pid| kill(pid, Signal::SIGUSR1).unwrap());
        assert_eq!([(); 3].map(|()| job.line()), ["got"; 3], "{target}");
        // Any copy has come by then, and the next signal is not taken for one.
        thread::sleep(Duration::from_millis(1200));
    }
    kill(processes(&hosts).0[0], Signal::SIGUSR2).unwrap();
    assert_eq!(job.finish().succeeded().stdout, "end\n".repeat(3));
}

/// Prints each SIGUSR1, and ends on SIGUSR2.
const COUNTER: &str = "trap 'echo got' USR1; trap 'echo end; exit 0' USR2
    (trap '' USR1; echo ready; exec sleep 600) & while :; do wait; done";

#[test]
fn a_signal_from_slurm_reaches_each_rank_once() {
    let Some(cluster) = Cluster::start() else { return };
    let (home, unused) = (cluster.hosts.home(), Program::c("launcher/checkpoint"));
    fs::write(home.join("rank.sh"), COUNTER).unwrap();
    fs::write(home.join("job.sh"), "#!/bin/sh\nexec rmpirun sh rank.sh\n").unwrap();
    for (nodes, ways) in [(1, &["--batch", "--full"][..]), (3, &["--batch", "--full", "--quiet"])] {
        let script = format!(
            "rm -f job.out; job=$(sbatch --parsable -N {nodes} -o job.out job.sh)
            until [ \"$(grep -sc ready job.out)\" = {nodes} ]; do sleep 0.1; done
            for how in {}; do sleep 1.5; scancel --signal USR1 $how $job; done
            sleep 1.5; scancel --signal USR2 --batch $job
            while squeue -h | grep -q .; do sleep 0.1; done; cat job.out",
            ways.join(" ")
        );
        let outcome = cluster.run(&script, &unused).succeeded();
        let counts = ["got", "end"].map(|word| outcome.stdout.matches(word).count());
        assert_eq!(counts, [nodes * ways.len(), nodes], "{outcome}");
    }
}
