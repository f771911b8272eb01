//! Which transport a job chooses, and what it says about that.

use rmpi_tests::{Fabric, Hosts, Outcome, Program};

on_both_versions!(
    verbose_names_the_provider_and_its_domain,
    hosts_without_adapters_use_tcp_and_load_nothing,
    an_adapter_that_is_not_used_gets_one_warning,
);

const TCP_BETWEEN_HOSTS: &str = "rmpi: transport: shared memory within a host, TCP between hosts, since ";

/// Two hosts whose `/sys/class` lists no adapter, whatever this machine has.
fn hosts_without_adapters() -> Option<Hosts> {
    let hosts = Hosts::start(2)?;
    (1..=2).for_each(|host| {
        _ = hosts.shell(host, "mount -n -t tmpfs classes /sys/class; mkdir /sys/class/infiniband")
    });
    Some(hosts)
}

/// Asserts that standard error is one line, which has that start, and returns the rest of it.
#[track_caller]
fn only_line<'a>(outcome: &'a Outcome, start: &str) -> &'a str {
    assert!(outcome.status.success() && outcome.stderr.lines().count() == 1, "{outcome}");
    outcome.stderr.trim_end().strip_prefix(start).unwrap_or_else(|| panic!("expected {start:?}: {outcome}"))
}

#[test]
fn verbose_names_the_transport_once() {
    let program = Program::c("launcher/ring");
    let job = program.job(3);
    for verbose in [job.clone().flags(["-v"]), job.clone().flags(["--verbose"]), job.env("RMPI_VERBOSE", "1")]
    {
        assert_eq!(only_line(&verbose.run(), "rmpi: transport: "), "shared memory");
        assert_eq!(only_line(&verbose.tcp().run(), "rmpi: transport: "), "TCP");
    }
}

fn verbose_names_the_provider_and_its_domain(fabric: Fabric) {
    let outcome = Program::c("ofi/loaded").job(3).ofi(fabric).flags(["-v"]).run();
    // Before version 1.18, only ofi_rxm gives the tcp provider reliable datagrams.
    let rest = only_line(&outcome, "rmpi: transport: libfabric (provider tcp");
    assert_eq!(rest.trim_start_matches(";ofi_rxm"), ", domain lo)");
    assert_eq!(outcome.stdout, "3 ranks have loaded libfabric\n");
}

fn hosts_without_adapters_use_tcp_and_load_nothing(fabric: Fabric) {
    let Some(hosts) = hosts_without_adapters() else { return };
    let program = Program::c("ofi/loaded");
    let job = program.job(3).offer(fabric);
    assert_eq!(hosts.passes(&job, &[2, 1]).stdout, "0 ranks have loaded libfabric\n");
    assert_ne!(only_line(&hosts.run(&job.flags(["-v"]), &[2, 1]), TCP_BETWEEN_HOSTS), "");
}

fn an_adapter_that_is_not_used_gets_one_warning(fabric: Fabric) {
    let Some(hosts) = hosts_without_adapters() else { return };
    let program = Program::c("launcher/ring");
    let job = program.job(4).offer(fabric);
    let warns = |job, cause: &str| {
        let outcome = hosts.run(job, &[2, 2]);
        let warning = only_line(&outcome, "rmpi: warning:");
        assert!(warning.contains("TCP") && warning.contains(cause), "{cause:?}: {outcome}");
        assert_eq!(outcome.stdout, "4 ranks sum to 6\n");
    };
    // Rank 0 is not on the host that has the adapter.
    hosts.shell(2, "mkdir /sys/class/infiniband/mlx5_0");
    warns(&job, "");
    hosts.shell(1, "mkdir -p /sys/class/cxi/cxi0");
    warns(&job, "provider");
    let without_library = job.clone().env("RMPI_LIBFABRIC", "/no/such/file.so");
    warns(&without_library, "/no/such/file.so");

    // Nothing falls back where the user asks for TCP, or where no message leaves the host.
    let by_interface = job.clone().flags(["--iface", "eth0"]);
    hosts.passes(&by_interface, &[2, 2]);
    assert_ne!(only_line(&hosts.run(&by_interface.flags(["-v"]), &[2, 2]), TCP_BETWEEN_HOSTS), "");
    hosts.passes(&job.clone().tcp(), &[2, 2]);
    hosts.passes(&job, &[4]);
}
