//! Jobs across hosts.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use rmpi_tests::{Hosts, Program, installed, run};

use super::{Running, assert_clean, assert_failed, rmpirun, shell, sorted_lines};

#[test]
fn arguments_directory_and_environment_arrive_byte_for_byte() {
    let Some(hosts) = Hosts::start(3) else { return };
    let awkward = OsStr::from_bytes(b"it's \"$(a)\" `b` *;\\\n\xff");
    let folder = hosts.home().join(awkward);
    fs::create_dir(&folder).unwrap();
    // The launcher's own path is the one thing that a remote shell sees.
    fs::copy(installed("bin/rmpirun"), folder.join("rmpirun")).unwrap();
    let mut command = Command::new(folder.join("rmpirun"));
    let script = r#"printf '%s|' "$@" "$VALUE" "$(pwd -P)" "$DISPLAY" > "$HOME/seen-$(hostname)""#;
    command
        .args(["-H", "node[1-3]", "--", "sh", "-c", script, "sh", "", ":"])
        .arg(awkward)
        .current_dir(&folder);
    command.env("VALUE", awkward).env("HOME", hosts.home()).env("DISPLAY", ":7");
    let outcome = run(&mut hosts.enter(1, &command)).succeeded();
    assert!(outcome.stdout.is_empty() && outcome.stderr.is_empty(), "the banner should not show: {outcome}");
    for (host, display) in [("node1", ":7"), ("node2", ""), ("node3", "")] {
        let fields: [&[u8]; 7] = [
            b"",
            b":",
            awkward.as_bytes(),
            awkward.as_bytes(),
            folder.as_os_str().as_bytes(),
            display.as_bytes(),
            b"",
        ];
        assert_eq!(
            fs::read(hosts.home().join(format!("seen-{host}"))).unwrap(),
            fields.join(&b'|'),
            "{host}"
        );
    }
}

#[test]
fn one_login_a_host_fans_out_as_a_tree_and_hides_the_key() {
    let Some(hosts) = Hosts::start(4) else { return };
    let mut command = shell(
        "-H node[2-4]:2 --fanout 2",
        "echo $(hostname) $RMPI_RANK $RMPI_LOCAL_RANK ${RMPI_CONTACT##*,}; cat",
    );
    let mut job = Running::start(&mut hosts.enter(1, command.env("RMPI_SSH", "ssh -o 'ConnectTimeout 30'")));
    let mut lines = [(); 6].map(|()| job.line());
    lines.sort();
    let key = lines[0].rsplit(' ').next().unwrap();
    let places = ["2 0 0", "2 1 1", "3 2 0", "3 3 1", "4 4 0", "4 5 1"];
    assert_eq!((&lines, key.len()), (&places.map(|place| format!("node{place} {key}")), 64));
    let commands = |host| hosts.processes(host).into_iter().map(|process| process.command);
    assert!((1..=4).flat_map(commands).all(|command| !command.contains(key)));
    let logins =
        |host| commands(host).filter(|command| command.starts_with("ssh -o ConnectTimeout 30 node")).count();
    assert!(logins(1) <= 2 && logins(2) <= 1 && logins(1) >= 1 && logins(3) + logins(4) == 0);
    job.finish().succeeded();
    assert_clean(&hosts);
    let parents =
        run(&mut hosts.enter(1, &shell("-H node[2-4] --fanout 2", "echo $(hostname) ${SSH_CLIENT%% *}")))
            .succeeded();
    assert_eq!(sorted_lines(&parents.stdout), ["node2 192.0.2.1", "node3 192.0.2.1", "node4 192.0.2.2"]);
}

#[test]
fn another_version_is_refused_by_name() {
    let Some(hosts) = Hosts::start(2) else { return };
    let mut command = rmpirun("-H node2 --ssh");
    command.args([r#"sh -c 'sed "s/^rmpi [^ ]*/rmpi 99.0.1/" | ssh "$@"' sh"#, "true"]);
    let phrase = format!("this host has rmpi {}, but the launcher is rmpi 99.0.1", rmpi_control::VERSION);
    assert_failed(&run(&mut hosts.enter(1, &command)), 1, &phrase);
}

#[test]
fn ranks_find_the_network_unaided_or_as_told() {
    let Some(hosts) = Hosts::start(3) else { return };
    let ring = Program::c("launcher/ring");
    assert_eq!(hosts.passes(&ring.job(5), &[2, 1, 2]).stdout, "5 ranks sum to 10\n");
    assert_eq!(
        hosts.passes(&ring.job(3).flags(["--iface", "eth0"]), &[0, 2, 1]).stdout,
        "3 ranks sum to 3\n"
    );
    hosts
        .run(&ring.job(3).flags(["--iface", "ib0"]), &[1, 1, 1])
        .failed_with(&["\"ib0\"", "eth0 192.0.2.1/24"]);
    // With IPv4 closed to all but ssh, only the chosen network can carry the job.
    hosts.on_switch(
        "nft 'add table bridge t; add chain bridge t c { type filter hook forward priority 0; };
              add rule bridge t c tcp sport 22 accept; add rule bridge t c tcp dport 22 accept;
              add rule bridge t c ether type ip drop'",
    );
    hosts.passes(&ring.job(3).flags(["--iface", "fd00::/64"]), &[1, 1, 1]);
    hosts.passes(&ring.job(3), &[1, 1, 1]);
    assert_clean(&hosts);
}

#[test]
fn jobs_run_over_ipv6_alone() {
    let Some(hosts) = Hosts::start_ipv6(3) else { return };
    let ring = Program::c("launcher/ring");
    let job = ring.job(4).flags(["-H", "fd00::1,[fd00::2]:2,node3"]);
    assert_eq!(run(&mut hosts.enter(1, &job.command())).succeeded().stdout, "4 ranks sum to 6\n");
}

/// What the ranks of a job from node1 print, with these `variables`, when each runs `script`.
#[track_caller]
fn printed(hosts: &Hosts, variables: &[(&str, &str)], flags: &[&str], script: &str) -> String {
    let mut command = rmpirun("");
    command.envs(variables.iter().copied()).args(flags).args(["sh", "-c", script]);
    let outcome = run(&mut hosts.enter(1, &command)).succeeded();
    assert!(outcome.stderr.is_empty(), "{outcome}");
    sorted_lines(&outcome.stdout).join(", ")
}

#[test]
fn an_ssh_alias_keeps_its_case_and_the_users_gpus_reach_every_host() {
    let Some(hosts) = Hosts::start(2) else { return };
    fs::write(hosts.home().join(".ssh/config"), "Host BigBox\n  HostName node2\n").unwrap();
    let (gpus, script) =
        ([("CUDA_VISIBLE_DEVICES", "3")], "echo $(hostname) $RMPI_LOCAL_SIZE $CUDA_VISIBLE_DEVICES");
    assert_eq!(
        printed(&hosts, &gpus, &["-H", "BigBox,NODE1,bigbox"], script),
        "node1 1 3, node2 2 3, node2 2 3"
    );
}

#[test]
fn other_launchers_options_choose_how_agents_start() {
    let Some(hosts) = Hosts::start(3) else { return };
    hosts.shell(1, r#"printf '#!/bin/sh\nexec ssh -b 192.0.2.9 "$@"' > login; chmod +x login"#);
    let login = hosts.home().join("login").display().to_string();
    let origins = |variables: &[_], flags: &[&str]| {
        printed(
            &hosts,
            variables,
            &[&["-H", "node2,node3"], flags].concat(),
            "echo $(hostname) ${SSH_CLIENT%% *}",
        )
    };
    hosts.shell(1, "ip address add 192.0.2.9/24 dev eth0");
    let (other, bind) = ("node2 192.0.2.9, node3 192.0.2.9", "-b 192.0.2.9");
    assert_eq!(origins(&[], &["-launcher", "ssh", "-launcher-exec", &login]), other);
    assert_eq!(origins(&[], &["-bootstrap", "ssh", "-bootstrap-exec-args", bind]), other);
    assert_eq!(origins(&[], &["--mca", "plm_rsh_args", bind]), other);
    assert_eq!(origins(&[("HYDRA_LAUNCHER", "rsh"), ("HYDRA_LAUNCHER_EXEC", &login)], &[]), other);
    assert_eq!(origins(&[], &["-branch-count", "1"]), "node2 192.0.2.1, node3 192.0.2.2");
    assert_eq!(printed(&hosts, &[], &["-launcher", "fork", "-H", "node2,node3"], "hostname"), "node1, node1");
    assert_eq!(printed(&hosts, &[], &["-localhost", "head", "-H", "head,node2"], "hostname"), "node1, node2");
    let wrapped = ["-H", "node2", "--launch-agent", "env HOST=wrapped orted"];
    assert_eq!(printed(&hosts, &[], &wrapped, "echo $HOST"), "wrapped");
}

#[test]
fn a_prefix_names_the_install_on_the_hosts_that_have_one_there() {
    let Some(hosts) = Hosts::start(3) else { return };
    let prefix = "/run/it's $here";
    let copy = r#"mkdir -p "$1/bin" "$1/lib"; cp "$0/bin/rmpirun" "$1/bin"; cp -r "$0/lib/rmpi" "$1/lib""#;
    run(&mut hosts.enter(2, Command::new("sh").args(["-ec", copy]).arg(installed("")).arg(prefix)))
        .succeeded();
    let script = r#"echo $(hostname) "$(readlink /proc/$PPID/exe)" "${LD_AUDIT%/rmpi/*}""#;
    let own = installed("").canonicalize().unwrap().display().to_string();
    assert_eq!(
        printed(&hosts, &[], &["-H", "node2,node3", "--prefix", prefix], script),
        format!("node2 {prefix}/bin/rmpirun {prefix}/lib, node3 {own}/bin/rmpirun {own}/lib")
    );
    assert_eq!(printed(&hosts, &[], &["-H", "node2", "--noprefix"], "hostname"), "node2");
}
