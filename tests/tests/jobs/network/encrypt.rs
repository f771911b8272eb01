//! `--encrypt`: nothing crosses the network in the clear, and nothing that has been changed is taken.

use rmpi_tests::{Hosts, Libfabric, Program, run};

use super::Network;

/// Every other word of what `network/steps` sends.
const PAYLOAD: &[u8] = b"PAYLOAD!";

#[test]
fn a_capture_holds_none_of_the_payload() {
    let Some(network) = Network::start() else { return };
    for (flags, is_private) in [("", false), ("--encrypt", true), ("--encrypt --retransmit --checksum", true)]
    {
        let (messages, capture) = network.hosts.capture(|| network.passes(flags, &["traffic:2"]));
        assert_eq!((&*messages, capture.holds(PAYLOAD)), ("", !is_private), "{flags}");
    }
}

#[test]
fn spawned_jobs_encrypt_too() {
    let Some(network) = Network::start() else { return };
    for (flags, is_private) in [("", false), ("--encrypt", true)] {
        let job = network.command(1, flags, &["spawn:node3", "traffic:2"]);
        let (outcome, capture) = network.hosts.capture(|| run(&mut network.hosts.enter(2, &job)));
        assert_eq!(
            (&*outcome.succeeded().stdout, capture.holds(PAYLOAD)),
            ("done\n", !is_private),
            "{flags}"
        );
    }
}

#[test]
fn connected_jobs_encrypt_if_either_asks() {
    let Some(network) = Network::start() else { return };
    for (flags, is_private) in [(["", ""], false), (["--encrypt", ""], true), (["", "--encrypt"], true)] {
        let (outcomes, capture) = network.hosts.capture(|| network.run_connected(flags, &["traffic:2"]));
        let [server, _] = outcomes.map(|outcome| outcome.succeeded());
        assert_eq!((&*server.stdout, capture.holds(PAYLOAD)), ("done\n", !is_private), "{flags:?}");
    }
}

#[test]
fn tampering_ends_the_job() {
    let Some(network) = Network::start() else { return };
    network.damage_some(900);
    let outcome =
        network.run("--encrypt", &["traffic:10"]).failed_with(&["tampered", "on node2", "on node3"]);
    assert!(outcome.stdout.is_empty() && !outcome.stderr.contains("steps.c"), "{outcome}");
}

#[test]
fn libfabric_is_passed_over_by_default_and_refused_when_asked_for() {
    let (Some(hosts), Some(fabric)) = (Hosts::start(2), Libfabric::CondaForge.provider("tcp")) else {
        return;
    };
    let ring = Program::c("launcher/ring");
    for (option, variable) in [("--encrypt", "RMPI_ENCRYPT"), ("--retransmit", "RMPI_RETRANSMIT")] {
        let outcome = hosts.run(&ring.job(2).offer(fabric).flags(["-v", option]), &[1, 1]).succeeded();
        assert!(
            outcome.stderr.contains(&format!("TCP between hosts, since libfabric cannot do what {option}")),
            "{outcome}"
        );
        ring.job(2).ofi(fabric).flags([option]).run().failed_with(&["libfabric", option]);
        // A rank that sets the variable itself gets past rmpirun's check.
        let mut alone = std::process::Command::new(ring.path());
        run(alone.env("RMPI_TRANSPORT", "ofi").env(variable, "1")).failed_with(&["libfabric", option]);
    }
}

#[test]
fn ranks_must_agree_and_give_sound_values() {
    let ring = Program::c("launcher/ring");
    let job = |setting: &str| {
        let script = format!("[ $RMPI_RANK = 0 ] || export {setting}; exec $0");
        ring.job(2).tcp().flags(["sh", "-c", &script]).run()
    };
    job("RMPI_ENCRYPT=1").failed_with(&["ranks 0 and 1 disagree", "RMPI_ENCRYPT"]);
    job("RMPI_RETRANSMIT=maybe").failed_with(&["RMPI_RETRANSMIT", "must be 0 or 1"]);
    job("RMPI_HOST_TIMEOUT=soon").failed_with(&["RMPI_HOST_TIMEOUT", "number of seconds"]);
}
