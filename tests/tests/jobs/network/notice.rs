//! A link that gets nothing through ends the job, and a rank that is only busy does not.

use rmpi_tests::Libfabric;

use super::{CUT, Network, RESET, apply, assert_unreachable, nft};

const QUICK: &str = "--host-timeout 3";

#[test]
fn a_cut_link_ends_a_job_that_sends() {
    let Some(network) = Network::start() else { return };
    assert_unreachable(network.run(QUICK, &["barrier", &apply(CUT), "traffic:1"]));
}

#[test]
fn a_cut_link_ends_a_job_that_only_waits() {
    let Some(network) = Network::start() else { return };
    assert_unreachable(network.run(QUICK, &["barrier", &apply(CUT), "await:never", "receive"]));
}

#[test]
fn a_cut_link_ends_a_job_whose_receiver_has_no_room() {
    let Some(network) = Network::start() else { return };
    let later = format!("sh:(sleep 2; {}) &", nft(CUT));
    assert_unreachable(network.run(QUICK, &["barrier", &later, "await:never", "flood"]));
}

#[test]
fn a_link_that_loses_only_long_packets_ends_the_job() {
    let Some(network) = Network::start() else { return };
    assert_unreachable(network.run(QUICK, &[&apply(&["meta length > 1000 drop"]), "traffic:1"]));
}

#[test]
fn a_firewall_ends_the_job() {
    let Some(network) = Network::start() else { return };
    for rules in [CUT, RESET] {
        network.hosts.shell(2, &nft(rules));
        assert_unreachable(network.run(QUICK, &["send"]));
    }
}

#[test]
fn a_cut_link_ends_a_job_on_libfabric() {
    let Some(network) = Network::start() else { return };
    let Some(fabric) = Libfabric::CondaForge.provider("tcp") else { return };
    let job = network.steps.job(2).ofi(fabric).flags(["-H", "node2,node3", "--host-timeout", "3"]);
    let job = job.arg("barrier").arg(apply(CUT)).arg("traffic:1");
    assert_unreachable(rmpi_tests::run(&mut network.hosts.enter(1, &job.command())));
}

#[test]
fn a_connected_job_whose_host_is_gone_ends_the_other() {
    let Some(network) = Network::start() else { return };
    network
        .run_connected([QUICK; 2], &["barrier", "sh:ip link set eth0 down", "hang"])
        .into_iter()
        .for_each(assert_unreachable);
}

#[test]
fn a_rank_that_has_never_talked_to_the_other_job_notices_too() {
    let Some(network) = Network::start() else { return };
    let steps = ["barrier", "sh:ip link set eth0 down", "idle", "hang"];
    let job = |host, first| {
        let command = network.command(5 - host, QUICK, &[&[first], &steps[..]].concat());
        rmpi_tests::run(&mut network.hosts.enter(host, &command))
    };
    std::thread::scope(|scope| {
        scope.spawn(|| assert_unreachable(job(3, "connect:port")));
        assert_unreachable(job(2, "accept:port"));
    });
}

/// Each kind of pause outlasts the timeout: before the pair connects, with a full socket, and with an idle one.
fn a_pause_is_no_loss(flags: &str, pause: &str) {
    let Some(network) = Network::start() else { return };
    let steps = [pause, "flood", pause, "receive"];
    assert_eq!(network.passes(&format!("{QUICK} {flags}"), &steps), "");
}

#[test]
fn a_rank_that_computes_is_not_lost() {
    a_pause_is_no_loss("", "compute:5");
}

#[test]
fn a_rank_that_is_stopped_is_not_lost() {
    a_pause_is_no_loss("--retransmit --encrypt", "stop:5");
}

#[test]
fn a_failed_dial_is_tried_again() {
    let Some(network) = Network::start() else { return };
    for rules in [CUT, RESET] {
        network.hosts.shell(2, &nft(rules));
        network.passes("--iface 192.0.2.0/24", &["sh:(sleep 1; nft flush ruleset) &", "traffic:1"]);
    }
}

#[test]
fn a_failed_dial_is_tried_on_the_peers_other_address() {
    let Some(network) = Network::start() else { return };
    for (flags, rule) in
        [("", "ip version 4 drop"), ("--encrypt", "ip version 4 tcp flags == syn reject with tcp reset")]
    {
        network.hosts.shell(2, &nft(&[rule]));
        let report = network.passes(&format!("--host-timeout 4 {flags}"), &["send", "traffic:1"]);
        assert!(report.contains("rank 1 on node3") && report.contains("moved to [fd00::3]:"), "{report}");
    }
    assert_unreachable(network.run("--host-timeout 3 --iface 192.0.2.0/24", &["send"]));
}

#[test]
fn a_firewall_that_lets_one_side_dial_is_enough() {
    let Some(network) = Network::start() else { return };
    for (host, flags) in [(2, ""), (3, ""), (2, "--retransmit"), (3, "--retransmit")] {
        let rules = "flush ruleset; add table inet t; add chain inet t c { type filter hook output priority 0; };
                     add rule inet t c ip daddr 192.0.2.1 accept; add rule inet t c oifname eth0 tcp flags == syn drop";
        network.hosts.shell(5 - host, "nft flush ruleset");
        network.hosts.shell(host, &format!("nft '{rules}'"));
        network.passes(flags, &["barrier", "traffic:1"]);
    }
}
