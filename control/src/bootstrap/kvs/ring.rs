//! A process's watch on the next one, since Slurm and Flux let the other tasks run on when one dies.
//!
//! It connects to a listener that never accepts. The kernel resets that connection when the listener's owner dies,
//! and answers its keepalive probes for as long as the host can be reached.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::PollFlags;

use crate::bootstrap::{HANGUP, ready};
use crate::descriptors::above_stdio;
use crate::{keepalive, variables};

/// The pause before a failed dial is tried again.
const REDIAL_PAUSE: Duration = Duration::from_millis(50);

/// Why the next process counts as lost.
pub enum Loss {
    Died,
    Unreachable(io::Error),
}

enum State {
    Connected(TcpStream),
    /// A dial is under way, which began then.
    Dialling(TcpStream, Instant),
    /// The next dial is due then.
    Pausing(Instant),
}

pub struct Watch {
    pub address: SocketAddr,
    pub limit: Duration,
    /// Whether a reset may be the network's doing, so that only failing to connect again shows a loss.
    redials: bool,
    state: State,
    /// While there is no connection: when to give up.
    deadline: Instant,
}

impl Watch {
    pub fn new(address: SocketAddr) -> Watch {
        let (limit, now) = (variables::host_timeout(), Instant::now());
        let redials = variables::is_set(variables::RETRANSMIT);
        Watch { address, limit, redials, state: State::Pausing(now), deadline: now + limit }
    }

    /// Waits for the first connection.
    pub fn connect(&mut self) -> Result<(), Loss> {
        loop {
            self.check()?;
            match &self.state {
                State::Connected(_) => return Ok(()),
                State::Dialling(stream, _) => _ = ready(stream, PollFlags::POLLOUT, REDIAL_PAUSE),
                State::Pausing(_) => thread::sleep(REDIAL_PAUSE),
            }
        }
    }

    /// Takes the next step, without blocking.
    pub fn check(&mut self) -> Result<(), Loss> {
        let now = Instant::now();
        match &self.state {
            State::Connected(stream) if ready(stream, HANGUP, Duration::ZERO) => match error_of(stream) {
                Some(error) if is_silence(&error) => Err(Loss::Unreachable(error)),
                _ if !self.redials => Err(Loss::Died),
                _ => {
                    self.deadline = now + self.limit;
                    self.dial(now)
                }
            },
            State::Dialling(stream, began) if ready(stream, PollFlags::POLLOUT, Duration::ZERO) => {
                if let Some(error) = error_of(stream) {
                    return self.retry(error, *began, now);
                }
                if let State::Dialling(stream, _) = std::mem::replace(&mut self.state, State::Pausing(now)) {
                    self.state = State::Connected(stream);
                }
                Ok(())
            }
            State::Dialling(_, began) if now >= self.deadline.max(*began + REDIAL_PAUSE) => {
                Err(Loss::Unreachable(ErrorKind::TimedOut.into()))
            }
            State::Pausing(until) if now >= *until => self.dial(now),
            _ => Ok(()),
        }
    }

    fn dial(&mut self, now: Instant) -> Result<(), Loss> {
        let stream = above_stdio(|| mio::net::TcpStream::connect(self.address));
        match stream.and_then(|stream| keepalive::watch(&stream, self.limit).map(|()| stream)) {
            Ok(stream) => self.state = State::Dialling(stream.into(), now),
            Err(error) => self.retry(error, now, now)?,
        }
        Ok(())
    }

    /// A dial that `began` then has failed. This process may have computed since, so only a dial that began after the
    /// deadline is the last.
    fn retry(&mut self, error: io::Error, began: Instant, now: Instant) -> Result<(), Loss> {
        self.state = State::Pausing(now + REDIAL_PAUSE);
        if began >= self.deadline { Err(Loss::Unreachable(error)) } else { Ok(()) }
    }
}

fn error_of(stream: &TcpStream) -> Option<io::Error> {
    stream.take_error().unwrap_or_else(Some)
}

/// Whether the kernel has given up on its probes. It then reports the last complaint from the network, if any.
fn is_silence(error: &io::Error) -> bool {
    !matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted | ErrorKind::BrokenPipe)
}
