//! The `ssh` or `srun` process that starts an agent on another host.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::{env, time::Instant};

use mio::Registry;
use nix::unistd::Pid;
use rmpi_control::agent_protocol::Termination;
use rmpi_control::log;

use super::contact::AgentContact;
use super::event::Event;
use crate::plan::{Remote, SSH, Starter};
use crate::sys::process::{Child, Spawn, c_string, c_variable, set_nonblocking, watch};

/// The only argument of an agent.
pub const AGENT_FLAG: &str = "--agent";

/// One task that may use all that the allocation has on its node, beside any other step.
const SRUN: [&str; 9] = [
    "srun",
    "--nodes=1",
    "--ntasks=1",
    "--ntasks-per-node=1",
    "--overlap",
    "--whole",
    "--cpu-bind=none",
    "--mpi=none",
    "--export=ALL",
];
/// Settings for the user's own steps, which would narrow the agent's.
const SRUN_UNSET: [&str; 4] =
    ["SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_LABELIO"];
/// How much of the end of its standard error is kept, to explain a failure.
const TAIL: usize = 1024;

pub struct StarterProcess {
    name: String,
    child: Child,
    errors: PipeReader,
    tail: Vec<u8>,
}

fn command(remote: &Remote, host: &str) -> io::Result<Vec<OsString>> {
    let (mut words, host, agent) = match &remote.starter {
        Starter::Ssh(words) => {
            let quoted = shlex::bytes::try_quote(remote.agent.as_bytes()).map_err(io::Error::other)?;
            (words.clone(), host.into(), OsString::from_vec(quoted.into_owned()))
        }
        Starter::Srun => {
            (SRUN.map(Into::into).into(), format!("--nodelist={host}").into(), remote.agent.clone())
        }
    };
    words.extend([host, agent, AGENT_FLAG.into()]);
    Ok(words)
}

/// A command line for the log. The options of a user's own ssh command are left out, since they may hold a password.
fn describe(remote: &Remote, argv: &[CString]) -> String {
    let mut words = Vec::from_iter(argv.iter().map(|word| word.to_string_lossy()));
    if let Starter::Ssh(command) = &remote.starter
        && command.len() > 1
        && *command != SSH
    {
        words.splice(1..command.len(), ["...".into()]);
    }
    words.join(" ")
}

impl StarterProcess {
    pub fn start(
        remote: &Remote,
        host: &str,
        contact: &AgentContact,
        registry: &Registry,
        index: usize,
    ) -> io::Result<StarterProcess> {
        let argv: Vec<_> = command(remote, host)?.iter().map(c_string).collect::<Result<_, _>>()?;
        let name = argv[0].to_string_lossy().into_owned();
        log!(info, "starting an agent: {}", describe(remote, &argv));
        let variables = env::vars_os().filter(|(name, _)| !SRUN_UNSET.iter().any(|unset| name == unset));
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
        Ok(StarterProcess { name, child, errors, tail: vec![] })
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
