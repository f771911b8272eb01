//! The safe API, on real processes.

mod collectives;
mod communicators;
mod datatypes;
mod files;
mod harness;
mod messages;
mod nonblocking;
mod windows;

use std::fmt::Debug;

use rmpi::{ErrorKind, Result};

#[track_caller]
fn assert_fails(result: Result<impl Debug>, kind: ErrorKind, text: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(text), "{:?}: {error}", error.kind());
}
