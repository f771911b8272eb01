//! What `#[rmpi::test]` runs: the test program starts itself again as each rank, for just that test.

use std::fmt::Write;
use std::process::{self, ExitCode, Termination};
use std::time::Duration;
use std::{env, io, thread};

use crate::Comm;

/// In a rank, the name of the test that it is to run.
const VARIABLE: &str = "RMPI_INTERNAL_TEST";
/// A rank prints this when it has found its test. What comes before is the test harness's.
const MARK: &str = "rmpi: the test begins\n";

/// Runs the test whose function has this `path`, on `ranks` ranks and for at most `seconds`.
#[track_caller]
pub fn run_test<R: Termination>(path: &str, ranks: u32, seconds: u64, test: fn(&Comm) -> R) {
    let name = path.split_once("::").map_or(path, |(_crate, name)| name);
    if env::var_os(VARIABLE).is_some_and(|wanted| wanted == name) {
        run_rank(test);
    }
    let program = env::current_exe().expect("the test program has a path");
    let arguments = ["--exact", name, "--include-ignored", "--nocapture", "--test-threads=1"];
    let command = [program.into()].into_iter().chain(arguments.map(Into::into)).collect();
    let variables = vec![(VARIABLE.into(), name.into())];
    let job = rmpi_launcher::capture(ranks, command, variables, Duration::from_secs(seconds));

    let (mut report, mut failure) = (String::new(), job.failure.map(|failure| failure.message));
    for (rank, output) in job.output.iter().enumerate() {
        let output = String::from_utf8_lossy(output);
        let own = output.split_once(MARK).map_or(&*output, |(_, own)| own);
        if output.contains("running 0 tests") && !output.contains(MARK) {
            failure.get_or_insert(format!("rank {rank} found no test named {name}"));
        }
        if !own.trim().is_empty() {
            let _ = writeln!(report, "---- output of rank {rank} ----\n{}", own.trim_end());
        }
    }
    match failure {
        Some(failure) => panic!("{failure}\n{report}"),
        None => print!("{report}"),
    }
}

fn run_rank<R: Termination>(test: fn(&Comm) -> R) -> ! {
    print!("{MARK}");
    if thread::current().name() != Some("main") {
        rmpi_dispatch::functions::process::ignore_thread();
    }
    let mpi = crate::init().expect("a rank can join its job");
    let passed = test(&mpi.world()).report() == ExitCode::SUCCESS;
    let _ = io::Write::flush(&mut io::stdout());
    if !passed {
        rmpi_dispatch::functions::process::fail("the test returned an error");
    }
    process::exit(0)
}
