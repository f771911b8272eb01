//! The launcher of a job that `MPI_Comm_spawn` starts. It reports to the process that spawned the job.
//!
//! The job ends with that process, unless the parents' job is fault-tolerant. Then it ends with that job's agent.

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::{env, thread};

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{self, Pid};
use rmpi_control::affinity::Mask;
use rmpi_control::agent_protocol::Failure;
use rmpi_control::handshake::{Greeting, Purpose};
use rmpi_control::key::random;
use rmpi_control::rank_protocol::{CONTACT_VARIABLE, Contact};
use rmpi_control::spawn_protocol::{SpawnRequest, SpawnResult};
use rmpi_control::{ProcessName, VERSION, codec, socket, variables};

use crate::host::SPAWNED_LAUNCHER;
use crate::sys::supervisor::{self, PARENT_DIED};
use crate::{cli, root};

/// Reads a request on standard input, runs its job, and replies with the result.
pub fn run() -> Result<u8, Failure> {
    let mut parent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    unistd::dup2_stdin(File::open("/dev/null")?).map_err(io::Error::from)?;
    let mut agent = None;
    let outcome = run_request(&parent, &mut agent);
    // The parents survive the death of all their children, which has been reported as it happened.
    let is_extinct = outcome == Err(root::no_survivor());
    let outcome: SpawnResult = outcome.or_else(|Failure { code, message }| match is_extinct {
        true => Ok(()),
        false => Err((code, message.split_once(": ").map_or(&*message, |(_, cause)| cause).to_owned())),
    });
    let frame = codec::frame(&outcome);
    if parent.write_all(&frame).is_err()
        && let Some(mut agent) = agent.filter(|_| !is_extinct)
    {
        // If the agent is gone too, its own launcher reports that.
        let _ = agent.write_all(&frame);
    }
    Ok(outcome.map_or_else(|(code, _)| code, |()| 0))
}

fn run_request(parent: &UnixStream, agent: &mut Option<TcpStream>) -> Result<(), Failure> {
    let version: String = codec::read_frame(parent)?;
    if version != VERSION {
        return Err(Failure::new(
            1,
            format!("the program runs rmpi {version}, but rmpirun is rmpi {VERSION}"),
        ));
    }
    let request: SpawnRequest = codec::read_frame(parent)?;
    if variables::is_set(variables::WITH_FT) {
        // What is left of a dead rank's process group is killed.
        unistd::setpgid(Pid::this(), Pid::this()).map_err(io::Error::from)?;
        *agent = connect_to_agent()?;
    } else {
        prctl::set_pdeathsig(PARENT_DIED).map_err(io::Error::from)?;
    }
    if unistd::getppid().as_raw() as u32 != request.pid {
        // Nobody waits for this job, so the agent is to hear nothing of it.
        *agent = None;
        return Err(Failure::new(1, "the process that spawned the job is gone"));
    }
    // The job may use all the cores that its parents' job may, if their agent's process is visible.
    if let Some(Ok(cpus)) = request.agent_pid.map(Mask::of_process) {
        cpus.bind().map_err(io::Error::from)?;
    }
    let lost_hosts: Vec<String> = agent.as_ref().map_or(Ok(vec![]), codec::read_frame)?;
    let job = cli::spawned(request, &lost_hosts)?;
    let signals = supervisor::split()?;
    if let Some(agent) = agent.as_ref().map(TcpStream::try_clone).transpose()? {
        thread::Builder::new().spawn(move || take_signals(&agent))?;
    }
    root::launch(job, signals)?.map_or(Ok(()), Err)
}

/// Connects to the agent of the rank that has started this process, if it has one.
fn connect_to_agent() -> io::Result<Option<TcpStream>> {
    let Ok(contact) = env::var(CONTACT_VARIABLE) else { return Ok(None) };
    let Contact { port, index, key } = contact.parse()?;
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    let name = ProcessName { job: SPAWNED_LAUNCHER, index };
    socket::greet(&stream, &Greeting::from_process(&key, Purpose::Rank, name, random()?), &key)?;
    Ok(Some(stream))
}

/// Raises each signal that the agent passes on, and ends the job when the agent is gone.
fn take_signals(agent: &TcpStream) {
    while let Ok(number) = codec::read_frame::<i32>(agent) {
        let _ = Signal::try_from(number).and_then(|signal| kill(Pid::this(), signal));
    }
    let _ = kill(Pid::this(), PARENT_DIED);
}
