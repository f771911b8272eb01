//! Processes in which Rust shares MPI with C or Python.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rmpi_tests::{Hosts, Outcome, Program, installed, peer_package, repository, run, run_within};

use crate::abi::built_for_mpich;
use crate::openmpi_abi::built_for_openmpi;

const HOST: &str = "tests/c/rust/host.c";

/// Builds one of the workspace's examples, and returns its file. Naming the whole workspace keeps the features, and so
/// the builds of all other crates, as they are for the tests.
fn example(name: &str, flags: &[&str], libraries: &Path) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--locked", "--workspace", "--message-format=json", "--example", name]).args(flags);
    cargo.current_dir(repository("")).env("LIBRARY_PATH", libraries);
    let report = run_within(&mut cargo, Duration::from_secs(170)).succeeded().stdout;
    let mut lines = report.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let artifact = lines.rfind(|line| line["target"]["name"] == name).unwrap();
    artifact["filenames"][0].as_str().unwrap().into()
}

fn guest() -> PathBuf {
    example("guest", &[], Path::new(""))
}

fn rmpirun(ranks: usize) -> Command {
    let mut command = Command::new(installed("bin/rmpirun"));
    command.args(["-n", &ranks.to_string()]).env_remove("LD_LIBRARY_PATH");
    command
}

#[test]
fn a_c_program_shares_mpi_with_a_rust_library() {
    let (host, guest) = (Program::build(&repository(HOST), &["-ldl"]), guest());
    host.job(3).arg(&guest).passes_on_both_transports();
    host.job(2).arg(&guest).flags(["--check"]).passes();
    host.job(2).arg(&guest).arg("exit").run().failed_with(&["exited inside a scope"]);

    let profile = host.job(2).arg(&guest).flags(["--profile"]).run().succeeded();
    assert!(
        ["MPI_Isend", "recv_vec", "guest.rs:"].iter().all(|text| profile.stderr.contains(text)),
        "{profile}"
    );
}

#[test]
fn a_rust_library_connects_and_spawns_across_hosts_but_shares_no_memory_there() {
    let (host, guest) = (Program::build(&repository(HOST), &["-ldl"]), guest());
    let Some(hosts) = Hosts::start(2) else { return };
    hosts.passes(&host.job(2).arg(&guest).arg("hosts"), &[1, 2]);
}

#[test]
fn mpich_abi_shares_mpi_with_a_rust_library() {
    let Some(package) = peer_package("mpich") else { return };
    built_for_mpich(&package, HOST).job(2).arg(guest()).passes();
}

#[test]
fn openmpi_abi_shares_mpi_with_a_rust_library() {
    let Some(package) = peer_package("openmpi") else { return };
    built_for_openmpi(&package, &repository(HOST), &["-ldl"]).job(2).arg(guest()).passes();
}

#[test]
fn python_shares_mpi_if_the_c_library_is_loaded_before_mpi_starts() {
    let guest = guest();
    let python = |order: &str| -> Outcome {
        let (script, library) = (repository("tests/python/host.py"), installed("lib/libmpi_abi.so.1"));
        run(rmpirun(2).arg("python3").arg(script).arg(order).arg(library).arg(&guest))
    };
    for order in ["c-first", "loaded-first"] {
        let outcome = python(order).succeeded();
        // That is `MPI_COMM_WORLD` in the standard ABI.
        assert_eq!(
            ["Ok(257)", "sum 14"].map(|text| outcome.stdout.matches(text).count()),
            [2; 2],
            "{outcome}"
        );
        // A future learns that C has ended MPI.
        let future = ["pending", "woken: true, MPI cannot be used after MPI_Finalize"];
        assert!(order != "c-first" || future.iter().all(|text| outcome.stdout.contains(text)), "{outcome}");
    }
    let late = python("rust-first").failed_with(&["a second MPI library"]);
    assert!(late.stdout.contains("was loaded after MPI had started in Rust"), "{late}");
}

/// The HDF5 is conda-forge's, which was built for MPICH. Its own tool reads the file.
#[test]
fn mpich_abi_lets_the_hdf5_example_write_what_a_serial_loop_computes() {
    const SIDE: usize = 50;
    let Some(package) = peer_package("hdf5") else { return };
    let libraries = package.join("lib");
    let program = example("hdf5", &["--features", "rmpi-examples/hdf5"], &libraries);
    let steps = |at: usize| {
        let c = (3.0 * (at % SIDE) as f64 / SIDE as f64 - 2.0, 3.0 * (at / SIDE) as f64 / SIDE as f64 - 1.5);
        let orbit = std::iter::successors(Some((0.0, 0.0)), |&(x, y): &(f64, f64)| {
            Some((x * x - y * y + c.0, 2.0 * x * y + c.1))
        });
        orbit.take(255).take_while(|(x, y)| x * x + y * y <= 4.0).count() as u8
    };
    let expected = Vec::from_iter((0..SIDE * SIDE).map(steps));
    let inside = expected.iter().filter(|&&steps| steps == 255).count();

    for ranks in [1, 3, 4] {
        let folder = tempfile::tempdir().unwrap();
        let (file, bytes) = (folder.path().join("set.h5"), folder.path().join("bytes"));
        let mut job = rmpirun(ranks);
        job.arg(&program).arg(&file).arg(SIDE.to_string()).env("LD_LIBRARY_PATH", &libraries);
        assert_eq!(run(&mut job).succeeded().stdout, format!("{inside} points are in the set.\n"));
        run(Command::new(package.join("bin/h5dump")).args(["-d", "steps", "-b", "-o"]).args([&bytes, &file]))
            .succeeded();
        assert!(fs::read(bytes).unwrap() == expected, "on {ranks} ranks");
    }
}
