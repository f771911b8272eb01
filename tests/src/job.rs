//! Jobs, run through `rmpirun`.

use std::ffi::{OsStr, OsString};
use std::process::Command;
use std::time::Duration;

use crate::{Fabric, Outcome, Program, TIME_LIMIT, installed, run_within};

/// A job to run, any number of times.
#[derive(Clone)]
#[must_use]
pub struct Job<'a> {
    program: &'a Program,
    flags: Vec<OsString>,
    arguments: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
    limit: Duration,
}

impl<'a> Job<'a> {
    pub(crate) fn new(program: &'a Program, ranks: usize) -> Self {
        let flags = vec!["-n".into(), ranks.to_string().into()];
        Self { program, flags, arguments: Vec::new(), environment: Vec::new(), limit: TIME_LIMIT }
    }

    /// Adds an argument for the program.
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.arguments.push(argument.as_ref().into());
        self
    }

    /// Adds arguments for `rmpirun`.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.flags.extend(flags.into_iter().map(|flag| flag.as_ref().into()));
        self
    }

    /// Sets a variable for `rmpirun`, and so for the ranks.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.into(), value.as_ref().into()));
        self
    }

    /// Uses TCP in place of shared memory.
    pub fn tcp(self) -> Self {
        self.flags(["--transport", "tcp"])
    }

    /// Uses `fabric` between all ranks.
    pub fn ofi(self, fabric: Fabric) -> Self {
        self.offer(fabric).flags(["--transport", "ofi"])
    }

    /// Names the library and the provider of `fabric`, and leaves the choice of transport to the ranks.
    pub fn offer(self, fabric: Fabric) -> Self {
        let job = self.env("FI_PROVIDER", fabric.provider);
        match fabric.library.file() {
            Some(file) => job.env("RMPI_LIBFABRIC", file),
            None => job,
        }
    }

    /// Turns checksums on.
    pub fn checksum(self) -> Self {
        self.flags(["--checksum"])
    }

    /// Replaces the default time limit.
    pub fn time_limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    /// The command, for a test that must handle the process itself.
    pub fn command(&self) -> Command {
        let mut command = Command::new(installed("bin/rmpirun"));
        command.args(&self.flags).arg(self.program.path()).args(&self.arguments);
        // Cargo sets a library path, and the programs must do without one.
        command.env_remove("LD_LIBRARY_PATH").envs(self.environment.iter().cloned());
        command
    }

    /// Runs the job to its end.
    #[track_caller]
    pub fn run(&self) -> Outcome {
        run_within(&mut self.command(), self.limit)
    }

    /// Asserts that the job succeeds with nothing on standard error.
    #[track_caller]
    pub fn passes(&self) -> Outcome {
        let outcome = self.run().succeeded();
        assert!(outcome.stderr.is_empty(), "a right program should cause no messages: {outcome}");
        outcome
    }

    /// Asserts that it passes on shared memory and on TCP.
    #[track_caller]
    pub fn passes_on_both_transports(&self) {
        self.passes();
        self.clone().tcp().passes();
    }

    /// Asserts that it passes on both transports, with and without checksums.
    #[track_caller]
    pub fn passes_everywhere(&self) {
        self.passes_on_both_transports();
        self.clone().checksum().passes_on_both_transports();
    }
}
