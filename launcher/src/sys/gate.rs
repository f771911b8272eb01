//! A listening socket that admits only those who know the job's key.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;

use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
use rmpi_control::Key;
use rmpi_control::bootstrap::wire::{Hello, Role};
use socket2::{Domain, Socket, Type};

use super::link::Link;

/// Connections that may owe their greeting. Past it the oldest is dropped, so strangers cannot use up
/// the descriptors.
const WAITING_LIMIT: usize = 64;
/// Connections accepted in one go, so that a flood does not starve the rest of the event loop.
const BATCH: usize = 256;
/// Seconds for which the kernel keeps a silent connection to itself.
const DEFER_SECONDS: libc::c_int = 30;

pub struct Gate {
    listener: TcpListener,
    token: Token,
    role: Role,
    key: Key,
    waiting: VecDeque<(TcpStream, Vec<u8>)>,
}

/// A caller that has proved itself. Dropping it turns it away.
pub struct Caller {
    pub hello: Hello,
    stream: TcpStream,
}

fn bind(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}

impl Gate {
    /// Listens for ranks on loopback, or for agents on every address.
    pub fn open(role: Role, key: &Key, registry: &Registry, token: Token) -> io::Result<Gate> {
        let socket = match role {
            Role::Rank => bind((Ipv4Addr::LOCALHOST, 0).into()),
            Role::Agent => {
                bind((Ipv6Addr::UNSPECIFIED, 0).into()).or_else(|_| bind((Ipv4Addr::UNSPECIFIED, 0).into()))
            }
        }?;
        socket.set_tcp_nodelay(true)?;
        let (value, size) = (std::ptr::from_ref(&DEFER_SECONDS).cast(), size_of::<libc::c_int>() as u32);
        // SAFETY: `value` points to an int of `size` bytes. Without the option the gate still works.
        unsafe {
            libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, value, size)
        };
        socket.listen(i32::MAX)?;
        let mut listener = TcpListener::from_std(socket.into());
        registry.register(&mut listener, token, Interest::READABLE)?;
        Ok(Gate { listener, token, role, key: key.clone(), waiting: VecDeque::new() })
    }

    pub fn port(&self) -> io::Result<u16> {
        Ok(self.listener.local_addr()?.port())
    }

    /// The callers that have proved themselves since the last time.
    pub fn admit(&mut self, registry: &Registry) -> io::Result<Vec<Caller>> {
        let mut callers = vec![];
        for (stream, heard) in std::mem::take(&mut self.waiting) {
            self.listen_to(stream, heard, &mut callers);
        }
        for _ in 0..BATCH {
            match self.listener.accept() {
                Ok((mut stream, _)) => {
                    registry.register(&mut stream, self.token, Interest::READABLE)?;
                    self.listen_to(stream, vec![], &mut callers);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(callers),
                Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                    self.waiting.pop_front().ok_or(error)?;
                }
                // The fault is that one connection's.
                Err(_) => {}
            }
        }
        registry.reregister(&mut self.listener, self.token, Interest::READABLE)?;
        Ok(callers)
    }

    fn listen_to(&mut self, stream: TcpStream, mut heard: Vec<u8>, callers: &mut Vec<Caller>) {
        match (&stream).take((Hello::SIZE - heard.len()) as u64).read_to_end(&mut heard) {
            Ok(_) => callers
                .extend(Hello::verify(&heard, &self.key, self.role).map(|hello| Caller { hello, stream })),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                if self.waiting.len() == WAITING_LIMIT {
                    self.waiting.pop_front();
                }
                self.waiting.push_back((stream, heard));
            }
            Err(_) => {}
        }
    }
}

impl Caller {
    /// Proves our side in turn, and reports the connection's events under `token` from now on.
    pub fn welcome(mut self, key: &Key, registry: &Registry, token: Token) -> io::Result<Link> {
        registry.reregister(&mut self.stream, token, Interest::READABLE | Interest::WRITABLE)?;
        // A fresh socket has room for this, and a broken one shows when it is read.
        let _ = self.stream.write_all(&self.hello.answer(key));
        Ok(Link::new(self.stream))
    }
}
