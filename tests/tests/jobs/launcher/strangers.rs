//! Connections that do not know the job's key neither join, stall nor crash it.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use rmpi_control::handshake::{Greeting, Purpose};
use rmpi_control::rank_protocol::{Contact, FromRank, ToRank};
use rmpi_control::{FIRST_RELEASE, Key, VERSION, codec, socket};
use rmpi_tests::{Hosts, Program};

use super::{Running, assert_failed, shell};

/// Calls every port on its host but sshd's, says how many there are, and stays on the line.
const STRANGER: &str = r#"
    trap '' PIPE
    ports=$(ss -Hltn 'sport != 22' | awk '{ print $4 }')
    for port in $ports; do
        address=$(tr -d '[]' <<<"${port%:*}")
        to=/dev/tcp/${address/\*/127.0.0.1}/${port##*:}
        seq 20000 >"$to"
        exec {huge}>"$to" && head -c 200 /dev/zero | tr '\0' '\377' >&$huge
        for _ in {1..100}; do exec {silent}>"$to" {slow}>"$to" && printf r >&$slow; done
    done 2>/dev/null
    wc -w <<<"$ports"
    read -r
"#;

#[test]
fn strangers_on_every_port_do_no_harm() {
    let Some(hosts) = Hosts::start(2) else { return };
    let ring = Program::c("launcher/ring");
    let wait_for = |file| format!("until [ -e {}/{file} ]; do sleep 0.02; done", hosts.home().display());
    let mut command = shell("-H node1:2,node2", &format!("echo ready; {}; exec $0 talk", wait_for("init")));
    let ssh = format!(r#"sh -c 'touch asked; {}; exec ssh "$@"' sh"#, wait_for("login"));
    let mut job = Running::start(&mut hosts.enter(1, command.arg(ring.path()).env("RMPI_SSH", ssh)));
    let mut strangers = vec![];
    let mut disturb = |host, ports: usize| {
        let mut stranger =
            Running::start(&mut hosts.enter(host, Command::new("bash").args(["-c", STRANGER])));
        assert_eq!(stranger.line(), ports.to_string(), "ports on node{host}");
        strangers.push(stranger);
    };
    // The port for agents, then those for ranks and for other MPIs, then the ranks' own as well.
    hosts.shell(1, &wait_for("asked"));
    disturb(1, 1);
    for (file, ports) in [("login", [2, 2]), ("init", [4, 3])] {
        fs::write(hosts.home().join(file), "").unwrap();
        assert_eq!([(); 3].map(|()| job.line()), ["ready"; 3]);
        disturb(1, ports[0]);
        disturb(2, ports[1]);
    }
    fs::write(hosts.home().join("talk"), "").unwrap();
    let outcome = job.finish().succeeded();
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("3 ranks sum to 3\n", ""));
}

#[test]
fn a_rank_needs_the_key_and_the_same_version() {
    let mut job = Running::start(&mut shell("-n 1", "echo $RMPI_CONTACT; read line; echo alive; sleep 600"));
    let contact: Contact = job.line().parse().unwrap();
    let call = |key: &Key, purpose, version| {
        let stream = TcpStream::connect(("127.0.0.1", contact.port)).unwrap();
        socket::greet(
            &stream,
            &Greeting::new(key, purpose, 0, [1; 16]).with_version(key, purpose, version),
            key,
        )
    };
    assert!(call(&Key::generate().unwrap(), Purpose::Rank, VERSION).is_err());
    assert!(call(&Key::generate().unwrap(), Purpose::Rank, "99.0.1").is_err());
    assert!(call(&contact.key, Purpose::Agent, VERSION).is_err());
    writeln!(job.input.as_ref().unwrap()).unwrap();
    assert_eq!(job.line(), "alive");
    assert!(call(&contact.key, Purpose::Rank, "99.0.1").is_err());
    assert_failed(&job.finish(), 1, &format!("runs rmpi 99.0.1, but rmpirun is rmpi {VERSION}"));
}

#[test]
fn ranks_of_the_first_release_may_join_but_not_mix_with_others() {
    let mut job = Running::start(&mut shell("-n 2", "echo $RMPI_CONTACT; sleep 600"));
    let _streams = [FIRST_RELEASE, VERSION].map(|version| {
        let Contact { port, index, key } = job.line().parse().unwrap();
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        let greeting =
            Greeting::new(&key, Purpose::Rank, index, [1; 16]).with_version(&key, Purpose::Rank, version);
        socket::greet(&stream, &greeting, &key).unwrap();
        let reply = codec::read_frame(&stream).unwrap();
        assert_eq!(matches!(reply, ToRank::Welcome(_)), version == FIRST_RELEASE, "{reply:?}");
        stream.write_all(&codec::frame(&FromRank::BusinessCard(vec![]))).unwrap();
        stream
    });
    assert_failed(&job.finish(), 1, "Build both with one version");
}

#[test]
fn a_replayed_greeting_does_not_join_the_job() {
    let mut job = Running::start(&mut shell("-n 1", "echo $RMPI_CONTACT; read line"));
    let Contact { port, key, .. } = job.line().parse().unwrap();
    let run_program = |nonce| {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        socket::greet(&stream, &Greeting::new(&key, Purpose::Rank, 0, nonce), &key).ok()?;
        let Ok(ToRank::Joined(job)) = codec::read_frame(&stream) else { panic!("no welcome") };
        stream.write_all(&codec::frame(&FromRank::Finalize)).unwrap();
        assert!(matches!(codec::read_frame(&stream), Ok(ToRank::Finalized)));
        Some(job.round)
    };
    assert_eq!([[1; 16], [1; 16], [2; 16]].map(run_program), [Some(0), None, Some(1)]);
    writeln!(job.input.as_ref().unwrap()).unwrap();
    job.finish().succeeded();
}
