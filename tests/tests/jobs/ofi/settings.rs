//! Naming the library and the provider.

use std::process::Command;

use rmpi_tests::{Fabric, Program, installed, run};

use super::start_hosts;

on_both_versions!(
    a_provider_that_does_not_exist_is_named,
    ranks_with_different_providers_name_both,
    libfabrics_variables_reach_other_hosts,
    a_rank_alone_needs_no_launcher,
);

#[test]
fn a_library_that_cannot_be_loaded_is_named() {
    let program = Program::c("launcher/ring");
    // No file, a file that is no library, and a library that is another one.
    for file in ["/no/such/file.so", "/etc/passwd", "libm.so.6"] {
        let job = program.job(2).env("RMPI_TRANSPORT", "ofi").env("RMPI_LIBFABRIC", file);
        job.run().failed_with(&["MPI_Init", "libfabric", file]);
    }
}

#[test]
fn rmpi_info_shows_the_transport() {
    let report = run(Command::new(installed("bin/rmpi-info")).env("RMPI_TRANSPORT", "ofi")).succeeded();
    let line = report.stdout.lines().find(|line| line.contains("Transport within a host"));
    assert!(line.is_some_and(|line| line.ends_with(" ofi")), "{report}");
}

fn a_provider_that_does_not_exist_is_named(fabric: Fabric) {
    let program = Program::c("launcher/ring");
    let job = program.job(2).ofi(fabric).env("FI_PROVIDER", "pigeons");
    job.run().failed_with(&["MPI_Init", "libfabric", "pigeons"]);
}

fn ranks_with_different_providers_name_both(fabric: Fabric) {
    let program = Program::c("launcher/ring");
    let job = program.job(1).ofi(fabric).arg(":").arg("-n").arg("1").arg("env").arg("FI_PROVIDER=sockets");
    job.arg(program.path()).run().failed_with(&["provider", "tcp", "sockets"]);
}

fn libfabrics_variables_reach_other_hosts(fabric: Fabric) {
    let Some(hosts) = start_hosts(2) else { return };
    // The second host counts the packets for the ports that the variables allow.
    let counter = "nft 'add table inet t; add chain inet t c { type filter hook input priority 0; };
                        add rule inet t c tcp dport 20000-20099 counter'";
    hosts.shell(2, counter);
    let program = Program::c("launcher/ring");
    let job = program
        .job(3)
        .ofi(fabric)
        .env("FI_TCP_PORT_LOW_RANGE", "20000")
        .env("FI_TCP_PORT_HIGH_RANGE", "20099");
    assert_eq!(hosts.passes(&job, &[1, 2]).stdout, "3 ranks sum to 3\n");
    let rules = hosts.shell(2, "nft list ruleset");
    assert!(rules.contains("counter packets") && !rules.contains("counter packets 0 "), "{rules}");
}

fn a_rank_alone_needs_no_launcher(fabric: Fabric) {
    let program = Program::c("launcher/ring");
    let launched = program.job(1).offer(fabric).env("RMPI_TRANSPORT", "ofi").command();
    let mut alone = Command::new(program.path());
    alone.envs(launched.get_envs().filter_map(|(name, value)| Some((name, value?))));
    assert_eq!(run(&mut alone).succeeded().stdout, "1 ranks sum to 0\n");
}
