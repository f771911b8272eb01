//! Support for tests that need several jobs, or ranks that start MPI themselves.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::{self, ExitCode};
use std::time::Duration;

use rmpi::Program;
use rmpi_launcher::Failure;
use tempfile::TempDir;

/// Tells a process of [`run`] what it is to do.
const ROLE: &str = "API_TEST_ROLE";

/// Makes this program rmpirun if it is started with one of that's internal flags, which the test harness would refuse.
#[used]
#[unsafe(link_section = ".init_array")]
static AS_RMPIRUN: extern "C" fn() = {
    extern "C" fn as_rmpirun() {
        if env::args_os().nth(1).is_some_and(|flag| flag.as_encoded_bytes().starts_with(b"--internal-")) {
            // SAFETY: ignoring a signal runs no code. Rust does the same before `main`.
            unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
            let status = rmpi_launcher::main();
            process::exit((0..=255).find(|&code| ExitCode::from(code) == status).unwrap().into());
        }
    }
    as_rmpirun
};

/// A folder that has an rmpirun, and room for published names.
pub fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(env::current_exe().unwrap(), folder.path().join("rmpirun")).unwrap();
    folder
}

/// The variables that make a process use such a folder, and keep its ports on loopback.
fn variables(folder: &Path) -> Vec<(OsString, OsString)> {
    let path =
        env::join_paths([folder.into()].into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap())));
    let all = [("PATH", path.unwrap()), ("RMPI_NAME_DIR", folder.into()), ("RMPI_IFACE", "lo".into())];
    all.map(|(name, value)| (name.into(), value)).into()
}

/// Gives this rank a [`folder`] of its own.
pub fn enter_folder() -> TempDir {
    let folder = folder();
    // SAFETY: a rank calls this first, when no other thread reads the environment except through `std`, which locks it.
    variables(folder.path()).into_iter().for_each(|(name, value)| unsafe { env::set_var(name, value) });
    folder
}

/// This program with its arguments, so that it runs the same test.
pub fn same_test() -> Program {
    Program::new(env::current_exe().unwrap()).args(env::args_os().skip(1))
}

/// What this process is to do, if [`run`] or [`run_alone`] has started it.
pub fn role() -> Option<String> {
    env::var(ROLE).ok()
}

fn command(test: &str) -> Vec<OsString> {
    let arguments = ["--exact", test, "--nocapture", "--test-threads=1"].map(Into::into);
    [env::current_exe().unwrap().into()].into_iter().chain(arguments).collect()
}

/// Runs a `#[test]` as a job, whose ranks have this role.
pub fn run(test: &str, (role, ranks): (&str, u32), folder: &Path) -> Result<(), Failure> {
    let variables = variables(folder).into_iter().chain([(ROLE.into(), role.into())]).collect();
    let job = rmpi_launcher::capture(ranks, command(test), variables, Duration::from_secs(60));
    let output = String::from_utf8_lossy(&job.output.concat()).into_owned();
    println!("{output}");
    assert!(output.contains("running 1 test"), "there is no test named {test}");
    job.failure.map_or(Ok(()), Err)
}

/// Runs it as one process with no launcher, and checks that it succeeds.
pub fn run_alone(test: &str, role: &str, folder: &Path) {
    let mut limited = process::Command::new("timeout");
    let output =
        limited.arg("60").args(command(test)).envs(variables(folder)).env(ROLE, role).output().unwrap();
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stdout).contains("1 passed"),
        "{output:?}"
    );
}
