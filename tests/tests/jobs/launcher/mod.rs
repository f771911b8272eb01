//! rmpirun: on one host, on many, and under Slurm.

mod aborts;
mod connections;
mod failures;
mod foreign;
mod hosts;
mod integrity;
mod job_scripts;
mod links;
mod logging;
mod losses;
mod networks;
mod one_host;
mod option_table;
mod other_launchers;
mod output_options;
mod outputs;
mod peers;
mod placement;
mod redirect;
mod schedulers;
mod scripted_pmi;
mod signals;
mod slurm;
mod strangers;
mod streams;

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rmpi_tests::{Hosts, Outcome, TIME_LIMIT, installed};

/// `rmpirun` with `flags`, which are split at spaces.
fn rmpirun(flags: &str) -> Command {
    let mut command = Command::new(installed("bin/rmpirun"));
    command.args(flags.split_whitespace()).env_remove("LD_LIBRARY_PATH");
    command
}

/// The same, with every rank running `script`.
fn shell(flags: &str, script: &str) -> Command {
    let mut command = rmpirun(flags);
    command.args(["sh", "-c", script]);
    command
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// Asserts a failure with `code` and one line of explanation, which holds `phrase`.
#[track_caller]
fn assert_failed(outcome: &Outcome, code: i32, phrase: &str) {
    assert_eq!(outcome.status.code(), Some(code), "{outcome}");
    assert!(outcome.stderr.lines().count() == 1 && outcome.stderr.contains(phrase), "{phrase:?}: {outcome}");
}

/// Waits until `remaining` lists nothing.
#[track_caller]
fn eventually_none(mut remaining: impl FnMut() -> Vec<String>) {
    let deadline = Instant::now() + TIME_LIMIT / 4;
    while let left @ [_, ..] = &remaining()[..] {
        assert!(Instant::now() < deadline, "still there: {left:?}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Waits until the hosts run nothing but what they started with.
#[track_caller]
fn assert_clean(hosts: &Hosts) {
    let own = |command: &str| {
        command == "cat" || command.contains(" holder node") || command.contains("[listener]")
    };
    let all = || (1..=hosts.count()).flat_map(|host| hosts.processes(host));
    eventually_none(|| all().map(|process| process.command).filter(|command| !own(command)).collect());
}

/// A command that a test talks to while it runs. It is killed at the time limit, or if the test fails.
struct Running {
    command: String,
    child: Child,
    input: Option<ChildStdin>,
    output: Option<BufReader<ChildStdout>>,
    errors: File,
    _watchdog: mpsc::Sender<()>,
}

impl Running {
    fn start(command: &mut Command) -> Running {
        Running::start_with_input(command, Stdio::piped())
    }

    fn start_with_input(command: &mut Command, input: Stdio) -> Running {
        let errors = tempfile::tempfile().unwrap();
        command.stdin(input).stdout(Stdio::piped()).stderr(errors.try_clone().unwrap());
        let mut child = command.spawn().unwrap();
        let (pid, (_watchdog, ended)) = (Pid::from_raw(child.id() as i32), mpsc::channel());
        thread::spawn(move || {
            if ended.recv_timeout(TIME_LIMIT) == Err(mpsc::RecvTimeoutError::Timeout) {
                let _ = kill(pid, Signal::SIGKILL);
            }
        });
        let (input, output) = (child.stdin.take(), child.stdout.take().map(BufReader::new));
        Running { command: format!("{command:?}"), child, input, output, errors, _watchdog }
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    fn output(&mut self) -> &mut BufReader<ChildStdout> {
        self.output.as_mut().unwrap()
    }

    #[track_caller]
    fn line(&mut self) -> String {
        let line = self.output().lines().next();
        line.unwrap_or_else(|| panic!("its output ended early: {}", self.finish())).unwrap()
    }

    /// Closes its input, and waits for the rest of its output and for its end.
    fn finish(&mut self) -> Outcome {
        self.input = None;
        let (mut stdout, mut stderr) = (String::new(), String::new());
        self.output.take().map(|mut output| output.read_to_string(&mut stdout).unwrap());
        let status = self.child.wait().unwrap();
        self.errors.rewind().and_then(|()| self.errors.read_to_string(&mut stderr)).unwrap();
        Outcome { command: self.command.clone(), status, stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
