//! The process that starts an agent on another host, such as `ssh` or `srun`.

#[cfg_attr(not(feature = "cli"), path = "no_command.rs")]
mod command;
#[cfg(feature = "cli")]
mod srun;

use std::ffi::CString;
use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::{env, time::Instant};

use mio::Registry;
use nix::unistd::Pid;
use rmpi_control::agent_protocol::Termination;
use rmpi_control::log;

pub use self::command::Commands;
use super::contact::{AgentContact, ContactFile};
use super::event::Event;
use crate::plan::{Starter, Tool};
use crate::sys::process::{Child, Spawn, c_string, c_variable, set_nonblocking, watch};

/// The only argument of an agent.
pub const AGENT_FLAG: &str = "--agent";

/// How much of the end of its standard error is kept, to explain a failure.
const TAIL: usize = 1024;

pub struct StarterProcess {
    name: String,
    child: Child,
    errors: PipeReader,
    tail: Vec<u8>,
    contact_file: Option<ContactFile>,
}

/// A command line for the log. The user's own options are left out, since they may hold a password.
fn describe(starter: &Starter, argv: &[CString]) -> String {
    let mut words = Vec::from_iter(argv.iter().map(|word| word.to_string_lossy()));
    if starter.tool != Tool::Fork && starter.command.len() > 1 && *starter != Starter::ssh() {
        words.splice(1..starter.command.len(), ["...".into()]);
    }
    words.join(" ")
}

impl StarterProcess {
    pub fn start(
        commands: &Commands,
        starter: &Starter,
        host: &str,
        contact: &AgentContact,
        registry: &Registry,
        index: usize,
    ) -> io::Result<StarterProcess> {
        // PBS passes no input to the tasks that it starts.
        let contact_file =
            matches!(starter.tool, Tool::PbsTmrsh | Tool::Pbsdsh).then(|| contact.to_file()).transpose()?;
        let argv = commands.for_host(starter, host, contact_file.as_ref().map(ContactFile::path))?;
        let argv: Vec<_> = argv.iter().map(c_string).collect::<Result<_, _>>()?;
        let name = argv[0].to_string_lossy().into_owned();
        log!(info, "starting an agent: {}", describe(starter, &argv));
        let variables = env::vars_os().filter(|(name, _)| command::gets(starter.tool, name));
        let variables: Vec<_> =
            variables.map(|(name, value)| c_variable(name, value)).collect::<Result<_, _>>()?;
        let ((input, mut contact_pipe), (errors, errors_end)) = (io::pipe()?, io::pipe()?);
        // The line is far shorter than a pipe holds, so this cannot block.
        contact_pipe.write_all(contact.to_line().as_bytes())?;
        // Whatever a login script prints is dropped.
        let null = File::create("/dev/null")?;
        let spawn = Spawn {
            path: &argv[0],
            argv: &argv,
            environment: variables.iter().map(CString::as_c_str).collect(),
            stdio: [input.as_fd(), null.as_fd(), errors_end.as_fd()],
            directory: None,
            cpus: None,
            detached: true,
        };
        let child = spawn.start().map_err(|error| io::Error::other(format!("cannot run {name}: {error}")))?;
        set_nonblocking(&errors)?;
        watch(registry, &errors, Event::AgentErrors(index))?;
        watch(registry, &child, Event::AgentExit(index))?;
        Ok(StarterProcess { name, child, errors, tail: vec![], contact_file })
    }

    /// Removes what only an agent that has not connected needs.
    pub fn agent_connected(&mut self) {
        self.contact_file = None;
    }

    pub fn pid(&self) -> Pid {
        self.child.pid()
    }

    pub fn read_errors(&mut self) {
        let mut buffer = [0; TAIL];
        while let Ok(size @ 1..) = self.errors.read(&mut buffer) {
            self.tail.extend_from_slice(&buffer[..size]);
            self.tail.drain(..self.tail.len().saturating_sub(TAIL));
        }
    }

    /// If it has ended, returns how, and the same in words with the last line of its standard error.
    pub fn reap(&mut self) -> Option<(Termination, String)> {
        let termination = self.child.reap(Instant::now())?;
        self.read_errors();
        let tail = String::from_utf8_lossy(&self.tail);
        let lines = || tail.lines().map(str::trim).filter(|line| !line.is_empty());
        // srun adds a line of its own after the agent's.
        let words = lines().find_map(|line| line.strip_prefix("rmpirun: ")).or(lines().next_back());
        let words = words.map_or(String::new(), |words| format!(": {words}"));
        Some((termination, format!("{} {termination}{words}", self.name)))
    }
}
