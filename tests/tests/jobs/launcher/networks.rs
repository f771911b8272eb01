//! The choice of the network between hosts.

use std::process::Command;

use rmpi_tests::{Cluster, Hosts, Program, run};

use super::{rmpirun, sorted_lines};

/// The address of each host, from the log of `command` on node1.
#[track_caller]
fn addresses(hosts: &Hosts, command: &mut Command) -> Vec<String> {
    let outcome = run(&mut hosts.enter(1, command.env("RMPI_LOG", "info"))).succeeded();
    let choices =
        outcome.stderr.lines().filter_map(|line| line.split_once("host node")?.1.split_once(" uses "));
    choices.map(|(_, address)| address.into()).collect()
}

/// Gives each host's `docker0` an address of its own, from a pattern with `N` for the host's number.
fn renumber_bridges(hosts: &Hosts, pattern: &str) {
    for host in 1..=hosts.count() {
        let address = pattern.replace('N', &host.to_string());
        hosts.shell(host, &format!("ip address flush docker0; ip address add {address} dev docker0"));
    }
}

/// A subnet for each bridge, and one subnet that they only seem to share.
const BRIDGES: [&str; 2] = ["172.2N.0.1/16", "172.17.0.N/16"];

#[test]
fn hosts_on_routed_subnets_do_not_choose_their_bridges() {
    let Some(hosts) = Hosts::start_routed(3) else { return };
    let ring = Program::c("launcher/ring");
    for pattern in BRIDGES {
        renumber_bridges(&hosts, pattern);
        let mut command = ring.job(3).flags(["-H", "node[1-3]"]).command();
        assert_eq!(addresses(&hosts, &mut command), ["192.0.2.11", "192.0.2.21", "192.0.2.31"], "{pattern}");
    }
    // A second gateway, which leads to no other host.
    hosts.shell(1, "ip route add 203.0.113.0/24 via 172.17.0.99");
    assert_eq!(addresses(&hosts, &mut rmpirun("-H node[1-2] true")), ["192.0.2.11", "192.0.2.21"]);
}

#[test]
fn tasks_of_srun_on_routed_subnets_do_not_choose_their_bridges() {
    let Some(cluster) = Hosts::start_routed(3).map(Cluster::on) else { return };
    let ring = Program::c("launcher/ring");
    for pattern in BRIDGES {
        renumber_bridges(&cluster.hosts, pattern);
        // Other launchers do not say which address works.
        for wrapper in ["", "env -u SLURM_LAUNCH_NODE_IPADDR"] {
            let outcome = cluster.run(&format!("srun --mpi=pmi2 -N 3 {wrapper} $0"), &ring).succeeded();
            assert_eq!(sorted_lines(&outcome.stdout), ["3 ranks sum to 3"], "{pattern}");
        }
    }
}

#[test]
fn ipv4_is_chosen_even_if_ipv6_answers_first() {
    let Some(hosts) = Hosts::start(2) else { return };
    // The first call over IPv4 is lost, and TCP repeats it after a second.
    hosts.shell(
        1,
        "nft 'add table ip t; add chain ip t c { type filter hook input priority 0; };
              add rule ip t c tcp flags syn / syn,ack quota until 100 bytes counter drop'",
    );
    assert_eq!(
        addresses(&hosts, &mut rmpirun("-H node[1-2] --host-timeout 600 true")),
        ["192.0.2.1", "192.0.2.2"]
    );
    assert!(hosts.shell(1, "nft list ruleset").contains("counter packets 1 "));
}

#[test]
fn other_mpis_settings_choose_among_the_networks_that_exist() {
    let Some(hosts) = Hosts::start(2) else { return };
    let (v4, v6) = (["192.0.2.1", "192.0.2.2"], ["fd00::1", "fd00::2"]);
    for (flags, expected) in [
        ("--mca btl_tcp_if_include fd00::/64", v6),
        ("--mca btl_tcp_if_exclude lo,192.0.2.0/24", v6),
        ("--mca btl_tcp_if_include ib0,docker0", v4),
    ] {
        assert_eq!(
            addresses(&hosts, &mut rmpirun(&format!("-H node[1-2] {flags} true"))),
            expected,
            "{flags}"
        );
    }
    assert_eq!(addresses(&hosts, rmpirun("-H node[1-2] true").env("HYDRA_IFACE", "fd00::/64")), v6);
}
