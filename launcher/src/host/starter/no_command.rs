//! Takes the place of `command.rs` without the feature `cli`. An agent is the rmpirun command, so there is none to start,
//! and no job has a second host.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;

use crate::plan::{Remote, Starter, Tool};

pub struct Commands<'a>(&'a Remote);

impl<'a> Commands<'a> {
    pub fn new(remote: &'a Remote) -> Commands<'a> {
        Commands(remote)
    }

    pub fn for_host(&self, _: &Starter, host: &str, _: Option<&Path>) -> io::Result<Vec<OsString>> {
        Err(io::Error::other(format!("only rmpirun can start ranks on {host}")))
    }
}

pub fn gets(_: Tool, _: &OsStr) -> bool {
    true
}
