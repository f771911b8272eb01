//! The safe API, on real processes.

mod any_length;
mod checks;
mod collectives;
mod communicators;
mod datatypes;
mod encoding;
mod exits;
mod fault_tolerance;
mod files;
mod futures;
mod graphs;
mod handles;
mod harness;
mod indexed;
mod intercommunicators;
mod jobs;
mod memory;
mod messages;
mod nonblocking;
mod numbers;
mod operators;
mod partitioned;
mod persistent;
mod ports;
mod profile;
mod serde_collectives;
mod sessions;
mod shared_memory;
mod spawning;
mod stacks;
mod windows;
mod wrappers;

use std::fmt::Debug;

use rmpi::{ErrorKind, Result};

#[track_caller]
fn assert_fails(result: Result<impl Debug>, kind: ErrorKind, text: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(text), "{:?}: {error}", error.kind());
}

/// Runs a test of this program over a transport. Returns its output if it fails.
fn failure_over(transport: &str, test: &str) -> Option<String> {
    failure_with(&[("RMPI_TRANSPORT", transport)], test)
}

/// The same with any variables.
fn failure_with(variables: &[(&str, &str)], test: &str) -> Option<String> {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let output = command
        .args(["--exact", test, "--include-ignored"])
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(text.contains("running 1 test"), "{text}");
    (!output.status.success()).then_some(text)
}
