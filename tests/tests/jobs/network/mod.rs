//! Jobs on a network that nftables cuts, resets and damages.
//!
//! Ranks 0 and 1 run on `node2` and `node3`, and rmpirun on `node1`, so the rules hit only the link between ranks.

mod encrypt;
mod mend;
mod notice;

use std::process::Command;

use rmpi_tests::{Hosts, Outcome, Program, run};

/// The command that has `node2` apply `rules` to the TCP packets that it exchanges with `node3`, in place of earlier ones.
fn nft(rules: &[&str]) -> String {
    let mut script = String::from("flush ruleset; add table inet t;");
    for (hook, side) in [("input", "saddr"), ("output", "daddr")] {
        script += &format!("add chain inet t {hook} {{ type filter hook {hook} priority 0; }};");
        for peer in [format!("ip {side} 192.0.2.3"), format!("ip6 {side} fd00::3")] {
            for rule in rules.iter().filter(|rule| !rule.starts_with("ip ") || peer.starts_with("ip ")) {
                script += &format!("add rule inet t {hook} {peer} meta l4proto tcp {rule};");
            }
        }
    }
    format!("nft '{script}'")
}

/// The step of `network/steps` that does so.
fn apply(rules: &[&str]) -> String {
    format!("sh:{}", nft(rules))
}

/// Rules for [`nft`].
const CUT: &[&str] = &["drop"];
const RESET: &[&str] = &["tcp flags & rst == 0 reject with tcp reset"];

struct Network {
    hosts: Hosts,
    steps: Program,
}

impl Network {
    fn start() -> Option<Network> {
        let hosts = Hosts::start(3)?;
        // Jobs take the network on which agents reach rmpirun. So IPv6 is the one that they can fall back on.
        hosts.shell(1, "ip address delete fd00::1/64 dev eth0");
        Some(Network { hosts, steps: Program::c("network/steps") })
    }

    fn command(&self, ranks: usize, flags: &str, steps: &[&str]) -> Command {
        steps
            .iter()
            .fold(self.steps.job(ranks).flags(flags.split_whitespace()), |job, step| job.arg(step))
            .command()
    }

    /// Makes the bridge change a byte of one packet in 20 that have it, in a way that TCP does not notice.
    fn damage_some(&self, offset: usize) {
        let (at, between) = (offset * 8, "iifname { port2, port3 } oifname { port2, port3 }");
        self.hosts.on_switch(&format!(
        "nft 'flush ruleset; add table bridge t; add chain bridge t c {{ type filter hook forward priority 0; }};
              add rule bridge t c {between} meta l4proto tcp tcp flags & syn == 0 @th,{at},8 != 0x5a \
                  numgen inc mod 20 == 19 @th,{at},8 set 0x5a'"
    ));
    }

    /// Runs two ranks.
    #[track_caller]
    fn run(&self, flags: &str, steps: &[&str]) -> Outcome {
        run(&mut self.hosts.enter(1, &self.command(2, &format!("-H node2,node3 {flags}"), steps)))
    }

    /// Asserts that they get through their steps, and returns what they have printed on standard error.
    #[track_caller]
    fn passes(&self, flags: &str, steps: &[&str]) -> String {
        let outcome = self.run(flags, steps).succeeded();
        assert_eq!(outcome.stdout, "done\n", "{outcome}");
        outcome.stderr
    }

    /// Runs a job of one rank on each of the two hosts, with its own rmpirun and flags. They connect and take the steps.
    fn run_connected(&self, flags: [&str; 2], steps: &[&str]) -> [Outcome; 2] {
        let _ = std::fs::remove_file(self.hosts.home().join("port"));
        let job = |host, first| {
            run(&mut self.hosts.enter(host, &self.command(1, flags[host - 2], &[&[first], steps].concat())))
        };
        std::thread::scope(|scope| {
            let client = scope.spawn(|| job(3, "connect:port"));
            [job(2, "accept:port"), client.join().unwrap()]
        })
    }
}

/// Asserts that a job has ended for its link, and has named both hosts, an address and a port.
#[track_caller]
fn assert_unreachable(outcome: Outcome) {
    let outcome = outcome.failed_with(&["on node2", "on node3", "cannot reach", "--host-timeout"]);
    let address = outcome.stderr.split_once("through to ").and_then(|(_, rest)| rest.split(' ').next());
    let address = address.and_then(|text| text.parse::<std::net::SocketAddr>().ok());
    assert!(address.is_some_and(|address| address.port() > 0), "{outcome}");
}
