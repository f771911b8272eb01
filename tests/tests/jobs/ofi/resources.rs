//! What libfabric takes from a process and its host, and what it leaves as it was.

use rmpi_tests::{Fabric, Hosts, Program, together};

on_both_versions!(
    receive_buffers_do_not_grow_with_the_ranks,
    waiting_ranks_sleep,
    a_burst_of_blocking_sends_needs_no_later_call,
    signal_handlers_stay_as_they_are,
    a_job_on_one_host_listens_on_loopback,
);
on_provider!(system_shm, System, "shm": no_file_is_left_in_dev_shm);
on_provider!(conda_forge_shm, CondaForge, "shm": no_file_is_left_in_dev_shm);

fn receive_buffers_do_not_grow_with_the_ranks(fabric: Fabric) {
    /// The provider keeps some state for each connection.
    const KIB_FOR_A_PEER: u64 = 64;
    let program = Program::c("ofi/footprint");
    let kib = |ranks| program.job(ranks).ofi(fabric).passes().stdout.trim().parse::<u64>().unwrap();
    let (few, many) = (kib(4), kib(20));
    assert!(many <= few + 16 * KIB_FOR_A_PEER, "a rank takes {few} KiB among 4, and {many} KiB among 20");
}

fn waiting_ranks_sleep(fabric: Fabric) {
    let program = Program::c("p2p/limits");
    together(&[2, 4], |&ranks| _ = program.job(ranks).ofi(fabric).arg("idle").passes());
}

fn a_burst_of_blocking_sends_needs_no_later_call(fabric: Fabric) {
    let program = Program::c("ofi/burst");
    program.job(2).ofi(fabric).passes();
    program.job(2).ofi(fabric).arg("stuck").run().failed_with(&["deadlock", "MPI_Recv"]);
}

fn signal_handlers_stay_as_they_are(fabric: Fabric) {
    let program = Program::c("ofi/signals");
    program.job(2).ofi(fabric).passes();
    program.job(2).ofi(fabric).arg("handled").passes();
}

fn a_job_on_one_host_listens_on_loopback(fabric: Fabric) {
    let Some(hosts) = Hosts::start(1) else { return };
    let outcome = hosts.passes(&Program::c("ofi/listeners").job(2).ofi(fabric), &[2]);
    let addresses = outcome.stdout.lines().filter_map(|line| line.split_whitespace().nth(3));
    let of_the_job: Vec<_> = addresses.filter(|address| !address.ends_with(":22")).collect();
    let is_loopback = |address: &&str| address.starts_with("127.") || address.starts_with("[::1]");
    assert!(of_the_job.len() >= 2 && of_the_job.iter().all(is_loopback), "{outcome}");
}

fn no_file_is_left_in_dev_shm(fabric: Fabric) {
    let Some(hosts) = Hosts::start(1) else { return };
    hosts.shell(1, "mount -n -t tmpfs shm /dev/shm");
    hosts.passes(&Program::c("launcher/ring").job(3).ofi(fabric), &[3]);
    assert_eq!(hosts.shell(1, "ls -A /dev/shm"), "");
    let fault = Program::c("launcher/fault");
    hosts.run(&fault.job(3).ofi(fabric).arg("abort").arg("1").arg("9"), &[3]).failed_with(&["MPI_Abort"]);
    assert_eq!(hosts.shell(1, "ls -A /dev/shm"), "", "after MPI_Abort");
}
