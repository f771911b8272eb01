//! TCP sockets for the [handshake](crate::handshake). None gets the number of a standard stream.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::Key;
use crate::descriptors::above_stdio;
use crate::handshake::{Answer, Greeting};
use crate::listener::Acceptor;

/// A listening socket that does not block, on a port that the kernel chooses. On the unspecified IPv6 address it
/// takes IPv4 too.
pub fn listen(address: IpAddr) -> io::Result<mio::net::TcpListener> {
    let address = SocketAddr::new(address, 0);
    let socket = above_stdio(|| Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None))?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    socket.listen(i32::MAX)?;
    Ok(mio::net::TcpListener::from_std(socket.into()))
}

/// A blocking connection, made within `timeout`.
pub fn connect(address: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
    let socket = above_stdio(|| Socket::new(Domain::for_address(address), Type::STREAM, None))?;
    socket.connect_timeout(&address.into(), timeout)?;
    Ok(socket.into())
}

/// Sends a greeting on a blocking connection, and checks the answer.
pub fn greet(mut stream: &TcpStream, greeting: &Greeting, key: &Key) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.write_all(&greeting.to_bytes())?;
    let mut reply = [0; Answer::SIZE];
    stream.read_exact(&mut reply)?;
    match greeting.read_answer(key, &reply) {
        Some(Answer::Accepted) => Ok(()),
        _ => Err(io::Error::other("the other end does not know the job's key")),
    }
}

/// Its connections have Nagle's algorithm off.
impl Acceptor for mio::net::TcpListener {
    type Stream = mio::net::TcpStream;

    fn accept(&self) -> io::Result<Self::Stream> {
        let aborted = |error| io::Error::new(ErrorKind::ConnectionAborted, error);
        match above_stdio(|| mio::net::TcpListener::accept(self)) {
            Ok((stream, _)) => stream.set_nodelay(true).map(|()| stream).map_err(aborted),
            Err(error) if error.raw_os_error().is_some_and(|code| NETWORK_ERRORS.contains(&code)) => {
                Err(aborted(error))
            }
            Err(error) => Err(error),
        }
    }

    fn refuse(&self, stream: Self::Stream) {
        // A forked child may hold the socket too, and then closing it would tell the other end nothing.
        let _ = stream.shutdown(Shutdown::Write);
    }
}

/// Errors of a new connection that Linux reports from `accept`. See accept(2).
const NETWORK_ERRORS: [i32; 8] = [
    libc::ENETDOWN,
    libc::EPROTO,
    libc::ENOPROTOOPT,
    libc::EHOSTDOWN,
    libc::ENONET,
    libc::EHOSTUNREACH,
    libc::EOPNOTSUPP,
    libc::ENETUNREACH,
];

/// A socket that another thread can shut down.
impl<A: Acceptor> Acceptor for Arc<A> {
    type Stream = A::Stream;

    fn accept(&self) -> io::Result<A::Stream> {
        A::accept(self)
    }

    fn refuse(&self, stream: A::Stream) {
        A::refuse(self, stream);
    }
}
