//! Data that the network reads and writes in place.

use rmpi_tests::{Fabric, Hosts, Program, repository};

use super::start_hosts;

macro_rules! on_each {
    ($($module:ident: $library:ident $provider:literal),+) => {$(
        on_provider!($module, $library, $provider:
            large_messages_puts_and_gets_go_by_rdma,
            checksums_catch_damaged_data,
            new_pages_at_an_old_address_are_registered_anew,
            send_buffers_may_be_read_only,
            a_large_send_can_be_cancelled,
            a_large_message_may_be_truncated_or_scattered
        );
    )+};
}

on_each!(system_rxm: System "tcp;ofi_rxm", conda_forge_rxm: CondaForge "tcp;ofi_rxm", conda_forge: CondaForge "tcp");

/// A program whose long messages go by RDMA. The tcp provider of libfabric 2 gets up to 4 MiB at once.
fn sized_for(fabric: Fabric, name: &str) -> Program {
    let flags: &[&str] =
        if fabric.provider == "tcp" { &["-O1", "-DLONGEST_EAGER=(4 << 20)"] } else { &["-O1"] };
    Program::build(&repository(&format!("tests/c/ofi/{name}.c")), flags)
}

#[test]
fn the_other_transports_count_no_rdma() {
    Program::c("ofi/counted").job(2).passes_on_both_transports();
}

fn large_messages_puts_and_gets_go_by_rdma(fabric: Fabric) {
    let program = sized_for(fabric, "counted");
    let job = program.job(2).ofi(fabric).arg("messages");
    job.clone().arg("windows").passes();
    job.checksum().passes();
}

fn checksums_catch_damaged_data(fabric: Fabric) {
    let Some(hosts) = start_hosts(2) else { return };
    let traffic = Program::c("launcher/traffic");
    let job = |kind| traffic.job(2).ofi(fabric).arg(kind);
    assert_eq!(hosts.passes(&job("rendezvous").checksum(), &[1, 1]).stdout, "right data\n");
    hosts.damage(Hosts::PAYLOAD);
    for kind in ["eager", "rendezvous", "put", "get"] {
        assert_eq!(hosts.passes(&job(kind), &[1, 1]).stdout, "wrong data\n", "{kind}");
        let outcome = hosts.run(&job(kind).checksum(), &[1, 1]);
        assert_eq!(outcome.failed_with(&["checksum mismatch", "rank 1 on node2"]).stdout, "", "{kind}");
    }
}

fn new_pages_at_an_old_address_are_registered_anew(fabric: Fabric) {
    sized_for(fabric, "remapped").job(2).ofi(fabric).passes();
}

fn passes_with_and_without_checksums(fabric: Fabric, cases: &[&str]) {
    let program = sized_for(fabric, "large");
    let job = cases.iter().fold(program.job(2).ofi(fabric), |job, case| job.arg(case));
    job.passes();
    job.checksum().passes();
}

fn send_buffers_may_be_read_only(fabric: Fabric) {
    passes_with_and_without_checksums(fabric, &["read_only"]);
}

fn a_large_send_can_be_cancelled(fabric: Fabric) {
    passes_with_and_without_checksums(fabric, &["cancelled"]);
}

fn a_large_message_may_be_truncated_or_scattered(fabric: Fabric) {
    passes_with_and_without_checksums(fabric, &["truncated", "strided"]);
}
