//! The launcher of a job that `MPI_Comm_spawn` starts. It reports to the process that spawned the job.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{self, Pid};
use rmpi_control::agent_protocol::Failure;
use rmpi_control::spawn_protocol::{SpawnRequest, SpawnResult};
use rmpi_control::{VERSION, codec};

use crate::{cli, root};

/// Reads a request on standard input, runs its job, and replies with the result.
pub fn run() -> Result<u8, Failure> {
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    unistd::dup2_stdin(File::open("/dev/null")?).map_err(io::Error::from)?;
    let outcome: SpawnResult = run_request(&socket).map_err(|Failure { code, message }| {
        (code, message.split_once(": ").map_or(&*message, |(_, cause)| cause).to_owned())
    });
    // If the parent is gone, its own launcher reports that.
    let _ = socket.write_all(&codec::frame(&outcome));
    Ok(outcome.map_or_else(|(code, _)| code, |()| 0))
}

fn run_request(socket: &UnixStream) -> Result<(), Failure> {
    let version: String = codec::read_frame(socket)?;
    if version != VERSION {
        return Err(Failure::new(
            1,
            format!("the program runs rmpi {version}, but rmpirun is rmpi {VERSION}"),
        ));
    }
    let request: SpawnRequest = codec::read_frame(socket)?;
    prctl::set_pdeathsig(Signal::SIGTERM).map_err(io::Error::from)?;
    if unistd::getppid().as_raw() as u32 != request.pid {
        return Err(Failure::new(1, "the process that spawned the job is gone"));
    }
    // The job may use all the cores that its parents' job may, if their agent's process is visible.
    if let Some(Ok(cpus)) = request.agent_pid.map(|agent| sched_getaffinity(Pid::from_raw(agent as i32))) {
        sched_setaffinity(Pid::from_raw(0), &cpus).map_err(io::Error::from)?;
    }
    root::launch(cli::spawned(request)?)?.map_or(Ok(()), Err)
}
