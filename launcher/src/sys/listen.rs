//! Runs a [`Listener`] for ranks or agents in a host's event loop.

use std::io::{self, Write};
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
use rmpi_control::handshake::{Answer, Greeting};
use rmpi_control::listener::{Caller, LISTENING_SOCKET};
use rmpi_control::{Key, Listener, socket};

use super::connection::Connection;

/// Seconds for which the kernel holds back a connection that has sent nothing. A rank or agent is therefore
/// accepted together with its greeting, and any number may connect at once.
const DEFER_SECONDS: libc::c_int = 30;

/// Listens on `address`. `token` makes the token for one of the listener's numbers.
pub fn open(
    address: IpAddr,
    registry: &Registry,
    token: impl Fn(usize) -> Token,
) -> io::Result<Listener<TcpListener>> {
    let mut socket = socket::listen(address)?;
    let (value, size) = (std::ptr::from_ref(&DEFER_SECONDS).cast(), size_of::<libc::c_int>() as u32);
    // The listener works without the option too.
    // SAFETY: `value` points to a constant of `size` bytes, which the kernel only reads.
    unsafe { libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, value, size) };
    registry.register(&mut socket, token(LISTENING_SOCKET), Interest::READABLE)?;
    Ok(Listener::new(socket))
}

/// Handles an event for the listener's `number`, and returns the callers whose greeting `is_valid`.
pub fn callers(
    listener: &mut Listener<TcpListener>,
    number: usize,
    is_valid: impl Fn(&Greeting) -> bool,
    registry: &Registry,
    token: impl Fn(usize) -> Token,
) -> io::Result<Vec<Caller<TcpStream>>> {
    listener.notify(number);
    let watch = |stream: &mut TcpStream, number| registry.register(stream, token(number), Interest::READABLE);
    let next = || listener.next_caller(watch, &is_valid).transpose();
    let callers = std::iter::from_fn(next).collect();
    if listener.has_backlog() {
        registry.reregister(listener.socket_mut(), token(LISTENING_SOCKET), Interest::READABLE)?;
    }
    callers
}

/// Answers a caller's greeting, and reports the connection's events under `token` from now on.
pub fn answer(
    caller: Caller<TcpStream>,
    key: &Key,
    registry: &Registry,
    token: Token,
) -> io::Result<Connection> {
    let Caller { mut stream, greeting } = caller;
    registry.reregister(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
    // A new socket has room for this. If it is broken, the next read fails.
    let _ = stream.write_all(&greeting.answer(key, Answer::Accepted));
    Ok(Connection::new(stream))
}
