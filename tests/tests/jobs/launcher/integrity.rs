//! Checksums find what the network damages.

use rmpi_tests::{Hosts, Program};

#[test]
fn checksums_catch_what_otherwise_arrives_wrong() {
    let Some(hosts) = Hosts::start(2) else { return };
    let traffic = Program::c("launcher/traffic");
    assert_eq!(hosts.passes(&traffic.job(2).checksum().arg("strided"), &[1, 1]).stdout, "right data\n");
    hosts.damage(Hosts::PAYLOAD);
    for kind in ["eager", "rendezvous", "strided", "collective", "put", "get"] {
        let job = traffic.job(2).arg(kind);
        assert_eq!(hosts.passes(&job, &[1, 1]).stdout, "wrong data\n", "{kind}");
        let outcome =
            hosts.run(&job.checksum(), &[1, 1]).failed_with(&["checksum mismatch", "rank 1 on node2"]);
        assert_eq!(outcome.stdout, "", "{kind}");
    }
}

#[test]
fn checksums_catch_a_damaged_header() {
    let Some(hosts) = Hosts::start(2) else { return };
    let traffic = Program::c("launcher/traffic");
    // TCP's own header takes 32 bytes, and the 40 of ours follow.
    for offset in (32..72).step_by(4) {
        hosts.damage(offset);
        let outcome =
            hosts.run(&traffic.job(2).checksum().arg("eager"), &[1, 1]).failed_with(&["checksum mismatch"]);
        assert_eq!(outcome.stdout, "", "byte {offset}");
    }
}
