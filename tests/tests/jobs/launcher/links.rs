//! The links between agents, and the connections to ports: they are encrypted, and with `--retransmit` mended.

use std::io::Write;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use rmpi_tests::{Hosts, Program, run};

use super::failures::launcher_on;
use super::{Running, assert_clean, assert_failed, rmpirun, shell};

/// Asserts that what `work` sends to and from node2 holds none of the secrets that it returns.
#[track_caller]
fn assert_hidden(hosts: &Hosts, work: impl FnOnce() -> Vec<Vec<u8>>) {
    let (secrets, capture) = hosts.capture(work);
    assert!(capture.holds(rmpi_control::VERSION.as_bytes()), "no greeting was captured");
    for secret in secrets {
        assert!(!capture.holds(&secret), "{} crossed the network in the clear", secret.escape_ascii());
    }
}

/// Makes the bridge change the byte at `offset` of the segments that `choice` picks, except ssh's.
fn damage(hosts: &Hosts, choice: &str, offset: usize) {
    let byte = format!("@th,{},8", offset * 8);
    hosts.on_switch(&format!(
        "nft 'flush ruleset; add table bridge t; add chain bridge t c {{ type filter hook forward priority 0; }};
              add chain bridge t d; add rule bridge t d {byte} 0x5a {byte} set 0 accept; add rule bridge t d {byte} set 0x5a;
              add rule bridge t c tcp sport 22 accept; add rule bridge t c tcp dport 22 accept;
              add rule bridge t c meta l4proto tcp {choice} jump d'"
    ));
}

/// A job whose only rank, on node2, has just echoed a line of its input.
fn start_echo(hosts: &Hosts, flags: &str) -> Running {
    let mut job = Running::start(&mut hosts.enter(1, &rmpirun(&format!("-H node2 {flags} cat"))));
    assert_echoes(&mut job, "hello");
    job
}

#[track_caller]
fn assert_echoes(job: &mut Running, line: &str) {
    writeln!(job.input.as_ref().unwrap(), "{line}").unwrap();
    assert!(job.line() == line, "{}", job.finish());
}

#[test]
fn a_capture_holds_none_of_the_environment_input_or_output() {
    let Some(hosts) = Hosts::start(2) else { return };
    assert_hidden(&hosts, || {
        let script = "echo ${RMPI_CONTACT##*,}; echo $VALUE | tr a-z A-Z; cat # hidden-argument";
        let mut job =
            Running::start(&mut hosts.enter(1, shell("-H node2", script).env("VALUE", "hidden-variable")));
        let key = job.line();
        assert_eq!(job.line(), "HIDDEN-VARIABLE");
        assert_echoes(&mut job, "hidden-input");
        job.finish().succeeded();
        let contact: rmpi_control::rank_protocol::Contact = format!("1,0,{key}").parse().unwrap();
        let texts = ["hidden-argument", "hidden-variable", "HIDDEN-VARIABLE", "hidden-input", &key];
        texts.into_iter().map(Vec::from).chain([contact.key.0.into()]).collect()
    });
}

#[test]
fn a_capture_holds_nothing_of_a_spawn() {
    let Some(hosts) = Hosts::start(2) else { return };
    let program = Program::c("launcher/spawn_away");
    assert_hidden(&hosts, || {
        assert_eq!(
            hosts.passes(&program.job(1).arg("hidden-argument"), &[1, 1]).stdout,
            "spawned on node2\n"
        );
        // The plan holds the port's name.
        vec![b"hidden-argument".into(), b"rmpi:".into()]
    });
}

#[test]
fn tampering_in_either_direction_ends_the_job() {
    let Some(hosts) = Hosts::start(2) else { return };
    // TCP's header takes 32 bytes. A record's length follows, and then its body.
    for (port, offset) in [("port1", 32), ("port2", 33), ("port1", 70), ("port2", 70)] {
        hosts.on_switch("nft flush ruleset");
        let mut job = start_echo(&hosts, "");
        damage(&hosts, &format!("iifname {port} meta length > 300"), offset);
        writeln!(job.input.as_ref().unwrap(), "{}", "x".repeat(400)).unwrap();
        let outcome = job.finish();
        assert_failed(&outcome, 1, "lost host node2: encrypted data was damaged or tampered with");
        assert_eq!(outcome.stdout, "");
        assert_clean(&hosts);
    }
    // The plan, and then the answer of the handshake.
    for choice in ["iifname port1 meta length > 300", "iifname port1 meta length > 90"] {
        damage(&hosts, choice, 70);
        assert_failed(&run(&mut hosts.enter(1, &rmpirun("-H node2 true"))), 1, "damaged or tampered with");
    }
}

#[test]
fn resets_are_mended_only_with_retransmit() {
    let Some(hosts) = Hosts::start(2) else { return };
    // This hits every new dial too.
    let reject = |host| {
        hosts.shell(
            host,
            "nft 'add table inet t; add chain inet t c { type filter hook input priority 0; };
                  add rule inet t c iifname eth0 meta l4proto tcp counter reject with tcp reset'",
        )
    };
    let mut job = start_echo(&hosts, "--retransmit --host-timeout 8");
    for host in [1, 2, 1] {
        reject(host);
        writeln!(job.input.as_ref().unwrap(), "during a fault on node{host}").unwrap();
        hosts.shell(host, "while nft list ruleset | grep -q 'packets 0 '; do sleep 0.02; done; sleep 0.1; nft flush ruleset");
        assert_eq!(job.line(), format!("during a fault on node{host}"));
    }
    // ssh was idle, and so has not met the rule.
    let ssh = hosts.processes(1).into_iter().find(|process| process.command.starts_with("ssh "));
    kill(ssh.unwrap().pid, Signal::SIGKILL).unwrap();
    assert_echoes(&mut job, "without ssh");
    let outcome = job.finish().succeeded();
    assert!(outcome.stderr.starts_with("rmpirun: mended its own link between node1 and node2 "), "{outcome}");
    assert_clean(&hosts);

    for (flags, phrase) in
        [("", "the connection to it was reset"), ("--retransmit --host-timeout 2", "was not mended")]
    {
        let mut job = start_echo(&hosts, flags);
        reject(2);
        assert_failed(&job.finish(), 1, phrase);
        hosts.shell(2, "nft flush ruleset");
        assert_clean(&hosts);
    }
}

#[test]
fn damage_is_mended_from_the_first_byte_on() {
    let Some(hosts) = Hosts::start(2) else { return };
    damage(&hosts, "meta length > 90 numgen inc mod 7 == 1", 45);
    let mut command = Command::new("sh");
    let script = "seq 50000 >sent; $0 -H node2 --retransmit cat <sent >got; cmp sent got";
    let outcome =
        run(&mut hosts.enter(1, command.args(["-ec", script]).arg(rmpirun("").get_program()))).succeeded();
    assert_eq!(outcome.stderr.matches("rmpirun: mended its own link").count(), 1, "{outcome}");
    assert_clean(&hosts);
}

#[test]
fn a_dead_agent_is_noticed_at_once_with_retransmit() {
    let Some(hosts) = Hosts::start(2) else { return };
    for has_unread_data in [false, true] {
        let mut job = start_echo(&hosts, "--retransmit --host-timeout 600");
        let agent = launcher_on(&hosts, 2)[1];
        // Its kernel then resets the connection, and does not close it.
        if has_unread_data {
            kill(agent, Signal::SIGSTOP).unwrap();
            hosts.shell(2, "until grep -qs '(rmpirun) T' /proc/[0-9]*/stat; do sleep 0.02; done");
            writeln!(job.input.as_ref().unwrap(), "unread").unwrap();
            hosts.shell(2, "until ss -Htn | grep -q '^ESTAB *[1-9]'; do sleep 0.02; done");
        }
        kill(agent, Signal::SIGKILL).unwrap();
        assert_failed(&job.finish(), 1, "lost host node2: its agent died");
        assert_clean(&hosts);
    }
}
