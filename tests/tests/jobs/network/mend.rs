//! `--retransmit`: resets and damage cost only time.

use rmpi_tests::{Hosts, Program};

use super::{CUT, Network, RESET, apply, assert_unreachable, nft};

/// Resets the connection at one packet in 40.
const SOME_RESETS: &[&str] = &["tcp flags & rst == 0 numgen inc mod 40 == 39 reject with tcp reset"];

/// The number before `what` in a job's report of its repairs.
#[track_caller]
fn count(errors: &str, what: &str) -> u32 {
    let report = errors.lines().find(|line| line.starts_with("rmpi: link from rank 0")).unwrap_or_default();
    assert!(report.contains("rank 0 on node2") && report.contains("rank 1 on node3"), "{errors}");
    let number =
        report.split_once(what).and_then(|(before, _)| before.split_whitespace().last()?.parse().ok());
    number.unwrap_or_else(|| panic!("no count of {what}: {errors}"))
}

#[test]
fn a_sound_network_needs_no_report() {
    let Some(network) = Network::start() else { return };
    assert_eq!(network.passes("--retransmit", &["traffic:3"]), "");
}

#[test]
fn resets_are_mended_and_reported() {
    let Some(network) = Network::start() else { return };
    let steps = ["barrier", &apply(SOME_RESETS), "traffic:20"];
    network.run("", &steps).failed_with(&["cannot reach"]);
    for flags in ["--retransmit", "--retransmit --checksum", "--retransmit --encrypt"] {
        let report = network.passes(flags, &steps);
        assert!(count(&report, " reset") > 5 && !report.contains("damaged"), "{report}");
    }
}

#[test]
fn an_outage_within_the_timeout_is_survived_with_bounded_memory() {
    let Some(network) = Network::start() else { return };
    for rules in [CUT, RESET] {
        let outage = format!("sh:{}; (sleep 3; nft flush ruleset) &", nft(rules));
        network.passes("--retransmit --host-timeout 6", &["barrier", &outage, "flood", "traffic:1"]);
    }
}

#[test]
fn a_link_moves_to_another_address_when_its_own_is_cut() {
    let Some(network) = Network::start() else { return };
    let report = network
        .passes("--retransmit --host-timeout 6", &["barrier", &apply(&["ip version 4 drop"]), "traffic:1"]);
    assert!(count(&report, " reset") == 1 && report.contains("moved to [fd00::"), "{report}");
}

#[test]
fn a_lost_message_is_sent_again_while_its_sender_computes() {
    let Some(network) = Network::start() else { return };
    // Rank 1's message is reset on its way, and rank 1 makes no call until rank 0 has it.
    let outage = format!("sh:{}; touch cut; (sleep 1; nft flush ruleset) &", nft(RESET));
    let steps = ["barrier", &outage, "await:cut", "receive", "sh:touch received", "await:received"];
    assert!(count(&network.passes("--retransmit", &steps), " reset") > 0);
}

#[test]
fn damage_to_any_part_of_a_record_is_mended() {
    let Some(network) = Network::start() else { return };
    // TCP's header takes 32 bytes. A record's length, acknowledgement and sum follow, then a frame's header and body.
    for offset in [32, 41, 49, 52, 70, 900] {
        network.damage_some(offset);
        for flags in ["--retransmit --checksum", "--retransmit --encrypt"] {
            let report = network.passes(flags, &["traffic:10"]);
            assert!(count(&report, " damaged") > 0, "byte {offset}: {report}");
        }
    }
}

#[test]
fn a_link_that_damages_every_attempt_ends_the_job() {
    let Some(hosts) = Hosts::start(2) else { return };
    hosts.damage(Hosts::PAYLOAD);
    let traffic = Program::c("launcher/traffic");
    let job = traffic.job(2).checksum().flags(["--retransmit", "--host-timeout", "3"]).arg("eager");
    let outcome = hosts.run(&job, &[1, 1]).failed_with(&["node1", "node2", "--host-timeout", "damaged"]);
    assert_eq!(outcome.stdout, "");
}

#[test]
fn a_link_that_stays_down_ends_the_job() {
    let Some(network) = Network::start() else { return };
    for rules in [CUT, RESET, &["meta length > 1000 reject with tcp reset"]] {
        network.hosts.shell(2, "nft flush ruleset");
        assert_unreachable(
            network.run("--retransmit --host-timeout 3", &["barrier", &apply(rules), "traffic:1"]),
        );
    }
}

#[test]
fn connected_jobs_retransmit_if_either_asks() {
    let Some(network) = Network::start() else { return };
    for flags in [["--retransmit", ""], ["", "--retransmit --encrypt"]] {
        network.hosts.shell(2, "nft flush ruleset");
        let [server, _] =
            network.run_connected(flags, &[&apply(SOME_RESETS), "traffic:10"]).map(|it| it.succeeded());
        assert!(server.stdout == "done\n" && server.stderr.contains(" resets"), "{server}");
    }
}

#[test]
fn rules_that_hit_the_launchers_link_too_are_survived() {
    let Some(network) = Network::start() else { return };
    let rules = "nft 'add table inet t; add chain inet t c { type filter hook input priority 0; };
                      add rule inet t c iifname eth0 meta l4proto tcp tcp flags & rst == 0 tcp dport != 22 \
                          reject with tcp reset'";
    let outage = format!("sh:{rules}; (sleep 2; nft flush ruleset) &");
    let report = network.passes("--retransmit --host-timeout 8", &["barrier", &outage, "traffic:2"]);
    assert!(count(&report, " reset") > 0 && report.contains("its own link"), "{report}");
}

#[test]
fn a_deadlock_is_still_found() {
    let Some(network) = Network::start() else { return };
    network.run("--retransmit --encrypt", &["traffic:1", "hang"]).failed_with(&["deadlock"]);
}
