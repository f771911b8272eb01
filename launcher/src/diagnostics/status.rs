//! Both ends of `rmpirun --status PID`. They use an abstract socket that is named after the process.

use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use mio::{Registry, Token};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{Uid, getpid, getppid};
use rmpi_control::agent_protocol::Failure;

use crate::sys::process::watch;

/// How long a client waits for a launcher, which may be stopped.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

fn address(pid: i32) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("rmpirun-status-{pid}"))
}

fn user_of(stream: &UnixStream) -> io::Result<Uid> {
    Ok(getsockopt(stream, PeerCredentials)?.uid().into())
}

/// The launcher's end.
pub struct StatusServer {
    /// One for each of rmpirun's two processes, since a user may name either.
    listeners: [UnixListener; 2],
    clients: Vec<UnixStream>,
}

impl StatusServer {
    pub fn open(registry: &Registry, token: Token) -> io::Result<StatusServer> {
        let listen = |pid: i32| {
            let listener = UnixListener::bind_addr(&address(pid)?)?;
            listener.set_nonblocking(true)?;
            watch(registry, &listener, token).map(|()| listener)
        };
        Ok(StatusServer {
            listeners: [listen(getppid().as_raw())?, listen(getpid().as_raw())?],
            clients: Vec::new(),
        })
    }

    /// Returns whether the job's user, or root, has just asked.
    pub fn accept(&mut self) -> bool {
        let before = self.clients.len();
        let callers = self.listeners.iter().flat_map(|listener| listener.incoming().map_while(Result::ok));
        let allowed = |user: Uid| user.is_root() || user == Uid::effective();
        self.clients.extend(callers.filter(|caller| user_of(caller).is_ok_and(allowed)));
        self.clients.len() > before
    }

    pub fn reply(&mut self, status: &str) {
        for mut client in self.clients.drain(..) {
            // A client that has gone, or does not read, must not hold up the job.
            let _ = client.set_nonblocking(true).and_then(|()| client.write_all(status.as_bytes()));
        }
    }
}

/// Prints what the ranks of the launcher with this process id are doing.
pub fn print_status(pid: i32) -> Result<u8, Failure> {
    let failure = |cause: &str| Failure::new(1, format!("--status: process {pid} {cause}"));
    let mut launcher =
        UnixStream::connect_addr(&address(pid)?).map_err(|_| failure("is no rmpirun on this host"))?;
    if !Uid::effective().is_root() && user_of(&launcher)? != Uid::effective() {
        return Err(failure("belongs to another user"));
    }
    launcher.set_read_timeout(Some(REPLY_TIMEOUT))?;
    let mut status = String::new();
    if launcher.read_to_string(&mut status).unwrap_or(0) == 0 {
        return Err(failure("gave no answer: it is stopped, or its job has just ended"));
    }
    writeln!(io::stdout(), "The job of rmpirun {pid}:\n{status}")?;
    Ok(0)
}
