//! Jobs under LSF, Grid Engine and PBS, none of which runs here. Their files and variables are in the documented formats.
//! Scripts stand in for their tools: each takes that tool's arguments, and treats input and the shell as it does.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rmpi_tests::{Hosts, Outcome, Program, installed, run};

use super::{assert_clean, assert_failed, sorted_lines};

/// Runs the remaining arguments on `$host` through a shell, with input.
const WITH_SHELL: &str = r#"exec ssh "$host" "HOST=${0##*/}" "$@""#;
/// Runs them as they are, without input.
const WITHOUT_SHELL: &str = r#"printf '%s\0' "$@" | ssh "$host" "HOST=${0##*/}" xargs -0 env"#;

/// A scheduler's job with two slots on node1, one on node2 and two on node3.
struct Allocation {
    variable: &'static str,
    file: &'static str,
    tool: &'static str,
    /// How the tool finds `$host` in its arguments, and what it does then.
    script: [&'static str; 2],
}

const ONE_LINE_A_SLOT: &str = "node1\nnode1\nnode2\nnode3\nnode3\n";
const ALLOCATIONS: [Allocation; 4] = [
    Allocation {
        variable: "LSB_DJOB_HOSTFILE",
        file: ONE_LINE_A_SLOT,
        tool: "blaunch",
        script: ["host=$1; shift", WITH_SHELL],
    },
    Allocation {
        variable: "PE_HOSTFILE",
        file: "node1 2 all.q@node1 UNDEFINED\nnode2 1 all.q@node2 <NULL>\nnode3 2 all.q@node3 0,0:0,1\n",
        tool: "qrsh",
        script: ["[ $1 = -inherit ]; host=$2; shift 2", WITH_SHELL],
    },
    Allocation {
        variable: "PBS_NODEFILE",
        file: ONE_LINE_A_SLOT,
        tool: "pbs_tmrsh",
        script: ["host=$1; shift", WITHOUT_SHELL],
    },
    Allocation {
        variable: "PBS_NODEFILE",
        file: ONE_LINE_A_SLOT,
        tool: "pbsdsh",
        script: ["[ $1 = -h ]; host=$2; shift 2", WITHOUT_SHELL],
    },
];

impl Allocation {
    /// Runs the ring with `flags` from a folder that has an awkward name, and `tool` as the tool's script if given.
    fn run(&self, hosts: &Hosts, flags: &[&str], tool: Option<&str>) -> Outcome {
        let folder = tempfile::Builder::new().prefix("it's $here ").tempdir_in(hosts.home()).unwrap();
        let file = |name| folder.path().join(name);
        fs::write(file("hosts"), self.file).unwrap();
        fs::copy(installed("bin/rmpirun"), file("rmpirun")).unwrap();
        if let Some(script) = tool {
            fs::write(file(self.tool), format!("#!/bin/sh -e\n{script}\n")).unwrap();
            fs::set_permissions(file(self.tool), fs::Permissions::from_mode(0o755)).unwrap();
        }
        let ring = Program::c("launcher/ring");
        let mut command = Command::new(file("rmpirun"));
        command.args(flags).args(["sh", "-c", "echo $RMPI_RANK $(hostname) $HOST; exec $0"]).arg(ring.path());
        command.env(self.variable, file("hosts")).env("HOME", hosts.home()).env_remove("HOST");
        run(&mut hosts.enter(1, command.env("PATH", format!("{}:/usr/bin:/bin", folder.path().display()))))
    }
}

#[track_caller]
fn assert_placed(outcome: &Outcome, tool: &str) {
    let expected =
        format!("0 node1, 1 node1, 2 node2{tool}, 3 node3{tool}, 4 node3{tool}, 5 ranks sum to 10");
    assert!(outcome.status.success() && sorted_lines(&outcome.stdout).join(", ") == expected, "{outcome}");
}

#[test]
fn a_schedulers_own_tool_starts_the_agents_in_its_allocation() {
    let Some(hosts) = Hosts::start(3) else { return };
    for allocation in ALLOCATIONS {
        let outcome = allocation.run(&hosts, &[], Some(&allocation.script.join("\n")));
        assert_placed(&outcome, &format!(" {}", allocation.tool));
        assert!(outcome.stderr.is_empty(), "{outcome}");
    }
    assert_eq!(hosts.shell(1, "find . -name '.rmpi-agent-*'"), "");
    assert_clean(&hosts);
}

#[test]
fn pbs_agents_get_their_key_from_a_private_file() {
    let Some(hosts) = Hosts::start(3) else { return };
    let allocation = &ALLOCATIONS[2];
    let check = r#"stat -c %a "$5" >> modes; case "$*" in *"$(cut -d ' ' -f 3 "$5")"*) exit 1; esac"#;
    let script = [check, allocation.script[0], allocation.script[1]].join("\n");
    assert_placed(&allocation.run(&hosts, &[], Some(&script)), " pbs_tmrsh");
    assert_eq!(hosts.shell(1, "cat modes"), "600\n600\n");
}

#[test]
fn ssh_starts_the_agents_if_the_tool_is_missing_or_closed_to_the_job() {
    let Some(hosts) = Hosts::start(3) else { return };
    let closed = Some("echo not for this job >&2; exit 1");
    for allocation in &ALLOCATIONS[..3] {
        let outcome = allocation.run(&hosts, &[], None);
        assert_placed(&outcome, "");
        assert!(outcome.stderr.is_empty(), "{outcome}");
        let outcome = allocation.run(&hosts, &[], closed);
        assert_placed(&outcome, "");
        let cause = format!("{} exited with code 1: not for this job\n", allocation.tool);
        assert!(outcome.stderr.lines().count() == 1 && outcome.stderr.ends_with(&cause), "{outcome}");
    }
    assert_failed(&ALLOCATIONS[0].run(&hosts, &["-launcher", "lsf"], closed), 1, "not for this job\n");
    fs::remove_file(hosts.home().join(".ssh/authorized_keys")).unwrap();
    assert_failed(
        &ALLOCATIONS[0].run(&hosts, &[], closed),
        1,
        "not for this job; then ssh exited with code 255",
    );
    assert_clean(&hosts);
}
