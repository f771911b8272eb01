//! A bridge that damages packets in a way that TCP does not notice.

use rmpi_tests::{Hosts, Program};

/// Bytes into a TCP segment, header included, at which the program's payload is surely found.
const PAYLOAD: usize = 200;

/// Makes the bridge change the byte at `offset` of each segment that carries the program's payload. Some bytes of a
/// header are random, so no one value would always be a change.
fn damage(hosts: &Hosts, offset: usize) {
    let (found, changed) = (PAYLOAD * 8, offset * 8);
    hosts.on_switch(&format!(
        "nft 'flush ruleset; add table bridge t; add chain bridge t c {{ type filter hook forward priority 0; }};
              add rule bridge t c meta l4proto tcp @th,{found},32 0xa5a5a5a5 @th,{changed},8 0x5a @th,{changed},8 set 0 accept;
              add rule bridge t c meta l4proto tcp @th,{found},32 0xa5a5a5a5 @th,{changed},8 set 0x5a'"
    ));
}

#[test]
fn checksums_catch_what_otherwise_arrives_wrong() {
    let Some(hosts) = Hosts::start(2) else { return };
    let traffic = Program::c("launcher/traffic");
    assert_eq!(hosts.passes(&traffic.job(2).checksum().arg("strided"), &[1, 1]).stdout, "right data\n");
    damage(&hosts, PAYLOAD);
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
        damage(&hosts, offset);
        let outcome =
            hosts.run(&traffic.job(2).checksum().arg("eager"), &[1, 1]).failed_with(&["checksum mismatch"]);
        assert_eq!(outcome.stdout, "", "byte {offset}");
    }
}
