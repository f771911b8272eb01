//! An agent's calls to its parent, on all of the parent's addresses at once.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use rmpi_control::handshake::{Greeting, Purpose};
use rmpi_control::key::random;
use rmpi_control::noise::{HANDSHAKE, Initiator};
use rmpi_control::{Key, socket};

use super::Wire;
use crate::sys::connection::Connection;

/// The pause before an address is called again, at first and at most.
const PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(100));

/// Whom to call, and how.
#[derive(Clone)]
pub struct Call {
    /// The best comes first.
    pub addresses: Vec<SocketAddr>,
    pub key: Key,
    /// The caller's number in the plan.
    pub host: u32,
    /// How long one attempt may wait to connect, and then for the answer.
    pub limit: Duration,
    /// Whether each address is called again and again.
    pub repeats: bool,
}

/// Calls that are under way. They end soon after this is dropped.
pub struct Dial {
    /// How each attempt went.
    pub outcomes: Receiver<(SocketAddr, io::Result<Wire>)>,
}

impl Call {
    /// Starts a thread for each address, which calls `wake` after each attempt.
    pub fn start(&self, wake: impl Fn() + Send + Sync + 'static) -> io::Result<Dial> {
        let ((sender, outcomes), wake) = (mpsc::channel(), Arc::new(wake));
        for &address in &self.addresses {
            let (call, sender, wake, mut pause) = (self.clone(), sender.clone(), wake.clone(), PAUSES.0);
            thread::Builder::new().spawn(move || {
                loop {
                    let outcome = call.attempt(address);
                    let is_last = outcome.is_ok() || !call.repeats;
                    let is_wanted = sender.send((address, outcome)).is_ok();
                    wake();
                    if is_last || !is_wanted {
                        return;
                    }
                    thread::sleep(pause);
                    pause = PAUSES.1.min(2 * pause);
                }
            })?;
        }
        Ok(Dial { outcomes })
    }

    fn attempt(&self, address: SocketAddr) -> io::Result<Wire> {
        let greeting = Greeting::new(&self.key, Purpose::Agent, self.host, random()?).to_bytes();
        let (initiator, first) = Initiator::start(&self.key, &greeting, &[])?;
        let (mut stream, mut answer) = (socket::connect(address, self.limit)?, [0; HANDSHAKE]);
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(self.limit))?;
        stream.write_all(&[&greeting[..], &first].concat())?;
        stream.read_exact(&mut answer).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => ErrorKind::TimedOut.into(),
            ErrorKind::UnexpectedEof => {
                io::Error::other("the handshake was refused, or was damaged in transit")
            }
            _ => error,
        })?;
        let (cipher, _) = initiator.finish(&answer)?;
        stream.set_nonblocking(true)?;
        Ok(Wire::new(Connection::new(mio::net::TcpStream::from_std(stream)), cipher))
    }
}
