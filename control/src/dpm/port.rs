//! A port of `MPI_Open_port`: a listener whose name holds a random key, and that admits one client at a time.
//!
//! A client sends its [`Greeting`] and waits. When its turn comes, it gets the answer and a challenge, which it must
//! confirm. So a greeting that was copied, or whose sender has given up, admits nobody.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use mio::net::TcpListener;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::SockRef;

use super::{Channel, ListenAddresses};
use crate::handshake::{Answer, Greeting, Nonce, Purpose};
use crate::key::{Proof, random};
use crate::listener::LISTENING_SOCKET;
use crate::{Key, Listener, keepalive, log, socket, variables};

const SCHEME: &str = "rmpi:";
/// How long a client whose turn has come may take to confirm, while the others wait.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(10);

/// An open port.
pub struct Port {
    /// The listener's socket, which `close` needs while `accept` holds the lock.
    socket: Arc<TcpListener>,
    listener: Mutex<Listener<Arc<TcpListener>>>,
    key: Key,
    name: String,
}

impl Port {
    /// Starts to listen. See [`ListenAddresses::open`] for the arguments.
    pub fn open(own: IpAddr, any_host: bool) -> io::Result<Port> {
        let mut bound = None;
        let addresses = ListenAddresses::open(own, any_host, |address| {
            bound.insert(socket::listen(address)?).local_addr()
        })?;
        let socket = Arc::new(bound.expect("it has an address"));
        let bound = socket.local_addr()?;
        log!(debug, "opened a port at {bound}");
        let key = Key::generate()?;
        let name = format!("{SCHEME}{}:{addresses}", hex::encode(key.0));
        Ok(Port { listener: Mutex::new(Listener::new(socket.clone())), socket, key, name })
    }

    /// All that a client needs. It is a secret.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Refuses the clients that wait, and makes [`accept`](Self::accept) fail.
    pub fn close(&self) {
        let _ = SockRef::from(&*self.socket).shutdown(Shutdown::Both);
    }

    /// Waits for a client that knows the key.
    pub fn accept(&self) -> io::Result<Channel<TcpStream>> {
        let mut listener = self.listener.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            self.wait(&mut listener);
            let caller = listener.next_caller(|_, _| Ok(()), |sent| sent.proves(&self.key, Purpose::Port));
            let caller = caller.map_err(|error| match error.kind() {
                ErrorKind::InvalidInput => io::Error::other("the port was closed"),
                _ => error,
            })?;
            let Some(caller) = caller else { continue };
            let stream = TcpStream::from(caller.stream);
            match self.challenge(&stream, &caller.greeting) {
                Ok(()) => {
                    log!(debug, "accepted a client at a port");
                    return Ok(Channel::new(stream, self.key.clone()));
                }
                Err(cause) => log!(debug, "dropped a client that did not confirm its greeting: {cause}"),
            }
        }
    }

    /// Waits until the listener has something to do, and tells it what.
    fn wait(&self, listener: &mut Listener<Arc<TcpListener>>) {
        let sockets = listener.unproven().map(|(number, stream)| (number, stream.as_fd()));
        let sockets = sockets.chain([(LISTENING_SOCKET, self.socket.as_fd())]);
        let (numbers, mut watched): (Vec<_>, Vec<_>) =
            sockets.map(|(number, socket)| (number, PollFd::new(socket, PollFlags::POLLIN))).unzip();
        // After a failure nothing is marked as ready, and the caller comes back.
        let _ = poll(&mut watched, PollTimeout::NONE);
        let ready = numbers.into_iter().zip(watched).filter(|(_, socket)| socket.any() != Some(false));
        Vec::from_iter(ready.map(|(number, _)| number))
            .into_iter()
            .for_each(|number| listener.notify(number));
    }

    fn challenge(&self, mut stream: &TcpStream, greeting: &Greeting) -> io::Result<()> {
        let (challenge, mut reply) = (random()?, Proof::default());
        stream.set_nonblocking(false)?;
        keepalive::watch(stream, variables::host_timeout())?;
        stream.set_read_timeout(Some(CONFIRMATION_TIMEOUT))?;
        stream.write_all(&[&greeting.answer(&self.key, Answer::Accepted)[..], &challenge].concat())?;
        stream.read_exact(&mut reply)?;
        match greeting.is_confirmed(&self.key, &challenge, &reply) {
            true => Ok(()),
            false => Err(io::Error::other("it does not know the port's key")),
        }
    }
}

fn parse_name(name: &str) -> io::Result<(Key, ListenAddresses)> {
    let parse = || {
        let (key, rest) = name.strip_prefix(SCHEME)?.split_once(':')?;
        Some((Key(hex::FromHex::from_hex(key).ok()?), ListenAddresses::parse(rest)?))
    };
    parse().ok_or_else(|| io::Error::other("the name is not one that MPI_Open_port of rmpi gives"))
}

/// Fails unless the text has the form of a port's name.
pub fn check_name(name: &str) -> io::Result<()> {
    parse_name(name).map(drop)
}

/// Connects to the port with this name, and waits up to `timeout` to be accepted.
pub fn connect(name: &str, timeout: Duration) -> io::Result<Channel<TcpStream>> {
    let (key, addresses) = parse_name(name)?;
    let address = addresses.choose()?;
    log!(debug, "connecting to the port at {address}");
    let host_timeout = variables::host_timeout();
    let attempt = || {
        let (mut stream, mut challenge) =
            (socket::connect(address, timeout.min(host_timeout))?, Nonce::default());
        keepalive::watch(&stream, host_timeout)?;
        stream.set_read_timeout(Some(timeout))?;
        let greeting = Greeting::new(&key, Purpose::Port, 0, random()?);
        socket::greet(&stream, &greeting, &key)?;
        stream.read_exact(&mut challenge)?;
        stream.write_all(&greeting.confirmation(&key, &challenge))?;
        Ok(Channel::new(stream, key.clone()))
    };
    attempt().map_err(|error: io::Error| {
        io::Error::other(match error.kind() {
            ErrorKind::WouldBlock => format!("nobody accepted at {address} in {} s", timeout.as_secs_f64()),
            ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset => {
                format!("the port at {address} is closed")
            }
            ErrorKind::UnexpectedEof => {
                format!("the port at {address} refused the name's key, or belongs to another version of rmpi")
            }
            _ => format!("cannot reach {address}: {error}"),
        })
    })
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::thread;

    use super::*;

    const WAIT: Duration = Duration::from_secs(10);

    #[test]
    fn neither_a_replay_nor_a_client_that_gave_up_is_accepted() {
        let port = Port::open(Ipv4Addr::LOCALHOST.into(), false).unwrap();
        let gave_up = connect(port.name(), Duration::from_millis(200)).err().unwrap();
        assert!(gave_up.to_string().starts_with("nobody accepted"), "{gave_up}");

        let address = port.socket.local_addr().unwrap();
        let copied = Greeting::new(&port.key, Purpose::Port, 0, [1; 16]);
        let mut replay = socket::connect(address, WAIT).unwrap();
        replay
            .write_all(&[&copied.to_bytes()[..], &copied.confirmation(&port.key, &[2; 16])].concat())
            .unwrap();
        let _silent = socket::connect(address, WAIT).unwrap();

        thread::scope(|scope| {
            scope.spawn(|| connect(port.name(), WAIT).unwrap().exchange(b"the client").unwrap());
            assert_eq!(port.accept().unwrap().exchange(&[]).unwrap(), b"the client");
        });
    }

    #[test]
    fn closing_ends_a_wait_for_clients() {
        let port = Port::open(Ipv4Addr::LOCALHOST.into(), false).unwrap();
        thread::scope(|scope| {
            let server = scope.spawn(|| port.accept().err().unwrap());
            port.close();
            assert_eq!(server.join().unwrap().to_string(), "the port was closed");
        });
    }
}
