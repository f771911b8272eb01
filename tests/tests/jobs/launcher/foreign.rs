//! A program that cannot be redirected never runs as many jobs of one rank, and two MPIs in a process are reported.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use rmpi_tests::{Hosts, Outcome, Program, TIME_LIMIT, installed, run};

use super::peers::{INITIALISE_ALL, LOAD_LATE, Peer};
use super::{Running, assert_failed, rmpirun, shell};

#[track_caller]
fn assert_stopped(outcome: Outcome, library: &str, reason: &str) {
    assert_failed(&outcome, 1, &format!("has initialised {library}"));
    assert!(outcome.stdout.is_empty() && outcome.stderr.contains(reason), "{outcome}");
}

/// Copies an ELF file, with one name in it replaced by another of the same length.
fn copy_renamed(from: &Path, to: &Path, old: &str, new: &str) {
    let (mut bytes, old) = (fs::read(from).unwrap(), format!("{old}\0"));
    let at = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
    bytes[at..][..new.len()].copy_from_slice(new.as_bytes());
    fs::write(to, bytes).unwrap();
}

/// Builds the library for a copy of `peer` that has the soname `name`, as a Python wheel's copy has another.
fn library_for_renamed(peer: &Peer, name: &str, folder: &Path) -> Program {
    // The copy finds its own libraries beside it.
    run(Command::new("cp").arg("-as").arg(peer.lib.join(".")).arg(folder)).succeeded();
    let copy = folder.join(name);
    copy_renamed(&peer.lib.join(peer.soname), &copy, peer.soname, name);
    let rpath = format!("-Wl,-rpath,{}", folder.display());
    peer.compile("identify", &["-shared", "-fPIC", copy.to_str().unwrap(), &rpath])
}

#[test]
fn without_redirection_another_mpi_is_stopped_unless_it_is_alone() {
    let Some([mpich, openmpi, _]) = Peer::all() else { return };
    for (peer, library) in [(mpich, "MPICH"), (openmpi, "Open MPI")] {
        let program = peer.program(&[]);
        assert_stopped(program.job(2).flags(["--no-redirect"]).run(), library, "--no-redirect");
        let script = run(shell("-n 3", "$0; true").arg(program.path()).env("RMPI_REDIRECT", "0"));
        assert_stopped(script, library, "RMPI_REDIRECT");
        if library == "MPICH" {
            let alone = program
                .job(1)
                .flags(["--no-redirect"])
                .env("FI_PROVIDER", "shm")
                .env("UCX_TLS", "self")
                .run();
            assert!(alone.succeeded().stdout.starts_with("1 ranks sum to 0 on MPICH"));
        }
    }
}

#[test]
fn a_renamed_mpich_abi_or_openmpi_abi_is_stopped_when_it_is_initialised() {
    let Some([mpich, openmpi, _]) = Peer::all() else { return };
    for (peer, name, library) in [(mpich, "libmpi-1f.so", "MPICH"), (openmpi, "libmpi.so.20", "Open MPI")] {
        let folder = tempfile::tempdir().unwrap();
        let renamed = library_for_renamed(&peer, name, folder.path());
        let python = |code: &str| run(rmpirun("-n 2 python3 -c").arg(code).arg(renamed.path()));
        assert_stopped(python(LOAD_LATE), library, "renamed");
        assert_eq!(python("import ctypes, sys; ctypes.CDLL(sys.argv[1])").succeeded().stderr, "");
    }
}

#[test]
fn a_rank_of_another_mpi_on_another_host_is_named() {
    let (Some([mpich, ..]), Some(hosts)) = (Peer::all(), Hosts::start(2)) else { return };
    let (ours, theirs) = (Program::c("launcher/identify"), mpich.program(&[]));
    let mut command = rmpirun("-H node1,node2:2 -n 2");
    command.arg(ours.path()).args([":", "-n", "1", "-x", "RMPI_REDIRECT=0"]).arg(theirs.path());
    assert_failed(&run(&mut hosts.enter(1, &command)), 1, "rank 2 on node2 has initialised MPICH");
}

#[test]
fn an_install_that_cannot_redirect_says_why_and_runs_our_own_programs() {
    let Some([mpich, ..]) = Peer::all() else { return };
    let (ours, theirs) = (Program::c("launcher/identify"), mpich.program(&[]));
    let long = "x".repeat(240);
    for (name, reason) in [("lean", "lacks lib/mpich-abi"), ("a:b", "has a `:`"), (&long, "over 254 bytes")] {
        let folder = tempfile::tempdir().unwrap();
        let prefix = folder.path().join(name);
        let script =
            r#"mkdir -p "$1/bin" "$1/lib"; cp "$0/bin/rmpirun" "$1/bin"; cp -a "$0/lib/rmpi" "$1/lib""#;
        run(Command::new("sh").args(["-ec", script]).arg(installed("")).arg(&prefix)).succeeded();
        let launch = |program: &Program| {
            run(Command::new(prefix.join("bin/rmpirun")).args(["-n", "2"]).arg(program.path()))
        };
        assert_stopped(launch(&theirs), "MPICH", reason);
        assert_eq!(launch(&ours).succeeded().stdout, "2 ranks sum to 1 on rmpi\n");
    }
}

#[test]
fn a_process_with_the_mpich_abi_and_another_is_reported() {
    let Some([mpich, openmpi, _]) = Peer::all() else { return };
    let folder = tempfile::tempdir().unwrap();
    let (first, second) = (mpich.library(&[]), openmpi.library(&[]));
    let renamed = library_for_renamed(&mpich, "libmpi-1f.so", folder.path());
    let both = |other: &Program| {
        run(rmpirun("-n 2 python3 -c").arg(INITIALISE_ALL).args([first.path(), other.path()]))
    };
    both(&second).failed_with(&["two MPI libraries, libmpi.so.12 and libmpi.so.40", "second MPI library"]);
    both(&renamed)
        .failed_with(&["two MPI libraries, libmpi.so.12 and libmpi-1f.so", "has initialised MPICH"]);

    // The second is never called.
    let linked =
        openmpi.program(&["-Wl,--no-as-needed", first.path().to_str().unwrap()]).job(1).run().succeeded();
    assert!(linked.stdout.ends_with("on rmpi\n") && linked.stderr.contains("two MPI libraries"), "{linked}");
}

/// A wheel has such stubs in place of symbolic links.
#[test]
fn a_stub_that_loads_the_mpich_abi_is_no_second_mpi() {
    let Some([mpich, ..]) = Peer::all() else { return };
    let folder = tempfile::tempdir().unwrap();
    let stub = folder.path().join("libmpi.so");
    let mut compiler = Command::new("cc");
    run(compiler.args(["-shared", "-Wl,--no-as-needed", "-o"]).arg(&stub).arg(mpich.lib.join(mpich.soname)))
        .succeeded();
    mpich
        .compile(
            "identify",
            &["-Wl,--no-as-needed", stub.to_str().unwrap(), mpich.lib.join(mpich.soname).to_str().unwrap()],
        )
        .job(2)
        .passes();
}

#[test]
fn a_companion_of_the_mpich_abi_that_the_install_lacks_is_reported() {
    let Some([mpich, ..]) = Peer::all() else { return };
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("libmpifort.so.0");
    run(Command::new("cc").args(["-shared", "-x", "c", "/dev/null", "-o"]).arg(&library)).succeeded();
    let outcome = mpich.program(&["-Wl,--no-as-needed", library.to_str().unwrap()]).job(1).run().succeeded();
    assert!(
        outcome.stderr.contains("another MPI's libmpifort.so.0, which this install of rmpi lacks"),
        "{outcome}"
    );
}

#[test]
fn a_caller_without_a_ranks_number_does_not_end_the_job() {
    let mut job =
        Running::start(&mut shell("-n 2", "[ $RMPI_RANK = 1 ] || { echo $PMI_PORT $PMI_ID; cat; }"));
    let line = job.line();
    let (address, id) = line.split_once(' ').unwrap();
    let _silent = Vec::from_iter((0..50).map(|_| TcpStream::connect(address).unwrap()));
    let call = |message: &str| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(TIME_LIMIT)).unwrap();
        stream.write_all(message.as_bytes()).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0, "it is closed unanswered");
    };
    let id: u32 = id.parse().unwrap();
    for message in
        ["GET / HTTP/1.0\r\n\r\n", "cmd=initack pmiid=\n", &format!("cmd=initack pmiid={}\n", id + 2)]
    {
        call(message);
    }
    // The job still runs, and the port still works.
    call(&format!("cmd=initack pmiid={}\n", id + 1));
    assert_failed(&job.finish(), 1, "rank 1 on");
}
