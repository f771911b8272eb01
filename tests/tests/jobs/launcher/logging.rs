//! `RMPI_LOG`.

use std::collections::BTreeSet;
use std::process::Command;

use rmpi_tests::{Hosts, Outcome, Program, run};

use super::{assert_failed, rmpirun};

/// The process, module and message of each line on standard error, all of which must be whole log lines.
#[track_caller]
fn lines(outcome: &Outcome) -> Vec<[&str; 3]> {
    fn parse(line: &str) -> Option<[&str; 3]> {
        let (time, rest) = line.split_once("Z ")?;
        let (level, rest) = rest.split_once(" [")?;
        let (process, rest) = rest.split_once("] ")?;
        let (module, message) = rest.split_once(": ")?;
        let is_time = time.len() == "2000-01-01T00:00:00.000000".len();
        (is_time && ["WARN", "INFO", "DEBUG"].contains(&level)).then_some([process, module, message])
    }
    outcome.stderr.lines().map(|line| parse(line).unwrap_or_else(|| panic!("{line:?}: {outcome}"))).collect()
}

fn processes(outcome: &Outcome) -> Vec<&str> {
    BTreeSet::from_iter(lines(outcome).into_iter().map(|[process, ..]| process)).into_iter().collect()
}

#[track_caller]
fn assert_logged(outcome: &Outcome, process: &str, phrase: &str) {
    let found = lines(outcome).iter().any(|line| line[0] == process && line[2].contains(phrase));
    assert!(found, "{process}, {phrase:?}: {outcome}");
}

#[test]
fn debug_logs_every_process_to_standard_error() {
    let ring = Program::c("launcher/ring");
    let outcome = ring.job(2).env("RMPI_LOG", "debug").run().succeeded();
    assert_eq!(outcome.stdout, "2 ranks sum to 1\n");
    assert_eq!(processes(&outcome), ["rank 0", "rank 1", "rmpirun"]);
    assert_logged(&outcome, "rank 1", "through rmpirun");
    assert_logged(&outcome, "rmpirun", "started rank 1");
    for off in ["", "off", "error"] {
        ring.job(2).env("RMPI_LOG", off).passes();
    }

    let alone = run(Command::new(ring.path()).env("RMPI_LOG", "debug")).succeeded();
    assert_eq!(processes(&alone), ["rank 0"]);
    assert_logged(&alone, "rank 0", "no launcher");
}

#[test]
fn a_list_picks_modules() {
    let ring = Program::c("launcher/ring");
    let modules = |value| {
        let outcome = ring.job(2).env("RMPI_LOG", value).run().succeeded();
        let first_part = |[_, module, _]: [&str; 3]| module.split("::").next().unwrap().to_owned();
        Vec::from_iter(BTreeSet::from_iter(lines(&outcome).into_iter().map(first_part))).join(" ")
    };
    assert_eq!(modules("bootstrap"), "control");
    assert_eq!(modules(" Transport = DEBUG , coll=debug"), "rt transport");
    assert_eq!(modules("debug,rt=off,proto=off,transport=off,control=off"), "launcher");
}

#[test]
fn a_bad_value_is_named_before_anything_starts() {
    let cause = r#"RMPI_LOG is "tcp=loud", but "loud" is no level"#;
    for outcome in [
        run(rmpirun("-n 4 echo started").env("RMPI_LOG", "tcp=loud")),
        run(&mut rmpirun("-n 4 -x RMPI_LOG=tcp=loud echo started")),
    ] {
        assert_failed(&outcome, 2, cause);
        assert_eq!(outcome.stdout, "");
    }
    run(rmpirun("--help").env("RMPI_LOG", "tcp=loud")).succeeded();
    let ring = Program::c("launcher/ring");
    run(Command::new(ring.path()).env("RMPI_LOG", "tcp=loud")).failed_with(&[cause]);
}

#[test]
fn other_hosts_log_too_and_no_secret_shows() {
    let Some(hosts) = Hosts::start(2) else { return };
    let ring = Program::c("launcher/ring");
    let job = ring.job(2).env("RMPI_LOG", "debug").env("RMPI_SSH", "env PASSWORD=hunter2 ssh");
    let outcome = hosts.run(&job, &[1, 1]).succeeded();
    assert_eq!(processes(&outcome), ["agent on node2", "rank 0", "rank 1", "rmpirun"]);
    assert_logged(&outcome, "rmpirun", "starting an agent: env ... node2");
    assert_logged(&outcome, "rmpirun", "host node2 uses");
    assert_logged(&outcome, "agent on node2", "started rank 1");
    // A key is 64 hexadecimal digits.
    let longest_number = outcome.stderr.split(|letter: char| !letter.is_ascii_hexdigit()).map(str::len).max();
    assert!(longest_number < Some(32) && !outcome.stderr.contains("hunter2"), "{outcome}");
}
