//! A listener whose name holds a random key, and that admits one caller at a time.
//!
//! A caller sends a [`Hello`] and waits. When its turn comes it gets the door's proof and a nonce, and
//! proves the key on that too. So a greeting that was copied, or whose sender has given up, admits nobody.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::SockRef;

use super::{Whereabouts, connect, listener};
use crate::Key;
use crate::bootstrap::wire::{Hello, Role, VERSION};
use crate::descriptors::above_stdio;
use crate::key::{Proof, random};

const SCHEME: &str = "rmpi:";
/// Connections that may owe their greeting. Past it the oldest is dropped, so strangers cannot use up the
/// descriptors.
const WAITING_LIMIT: usize = 64;
/// How long a caller whose turn has come may keep the others waiting.
const TURN: Duration = Duration::from_secs(10);

/// An open port.
pub struct Door {
    listener: TcpListener,
    key: Key,
    name: String,
    waiting: Mutex<VecDeque<(TcpStream, Vec<u8>)>>,
}

fn send(stream: &TcpStream, bytes: &[u8]) -> io::Result<()> {
    // A fresh socket has room for so little.
    SockRef::from(stream).send_with_flags(bytes, libc::MSG_NOSIGNAL).map(drop)
}

impl Door {
    /// Starts to listen. See [`Whereabouts::open`] for the arguments.
    pub fn open(own: IpAddr, wide: bool) -> io::Result<Door> {
        let mut bound = None;
        let whereabouts =
            Whereabouts::open(own, wide, |address| bound.insert(listener(address)?).local_addr())?;
        let key = Key::generate()?;
        let name = format!("{SCHEME}{}:{whereabouts}", hex::encode(key.0));
        Ok(Door { listener: bound.expect("it has an address"), key, name, waiting: Mutex::default() })
    }

    /// All that a caller needs.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Turns away those who wait, and makes [`admit`](Self::admit) fail.
    pub fn close(&self) {
        let _ = SockRef::from(&self.listener).shutdown(Shutdown::Both);
    }

    /// Waits for a caller that knows the key.
    pub fn admit(&self) -> io::Result<TcpStream> {
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            match above_stdio(|| self.listener.accept()) {
                Ok((stream, _)) => {
                    waiting.extend(stream.set_nonblocking(true).map(|()| (stream, Vec::new())))
                }
                Err(error) if error.kind() == ErrorKind::InvalidInput => {
                    return Err(io::Error::other("the port was closed"));
                }
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionAborted) => {}
                Err(error) => drop(waiting.pop_front().ok_or(error)?),
            }
            for _ in 0..waiting.len() {
                let Some((stream, mut heard)) = waiting.pop_front() else { break };
                match (&stream).take((Hello::SIZE - heard.len()) as u64).read_to_end(&mut heard) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => waiting.push_back((stream, heard)),
                    Ok(_) if self.examine(&stream, &heard).unwrap_or(false) => return Ok(stream),
                    _ => {}
                }
            }
            if waiting.len() > WAITING_LIMIT {
                waiting.pop_front();
            }
            let sockets = waiting.iter().map(|(stream, _)| stream.as_fd()).chain([self.listener.as_fd()]);
            let mut watched = Vec::from_iter(sockets.map(|socket| PollFd::new(socket, PollFlags::POLLIN)));
            // Every failure is just an early return.
            let _ = poll(&mut watched, PollTimeout::NONE);
        }
    }

    fn examine(&self, mut stream: &TcpStream, greeting: &[u8]) -> io::Result<bool> {
        let hello = Hello::verify(greeting, &self.key, Role::Rank).filter(|hello| hello.version() == VERSION);
        let Some(hello) = hello else { return Ok(false) };
        let (nonce, mut proof) = (random::<16>()?, Proof::default());
        stream.set_nonblocking(false)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TURN))?;
        send(stream, &[&hello.answer(&self.key)[..], &nonce].concat())?;
        stream.read_exact(&mut proof)?;
        Ok(self.key.verify(&[b"door", &nonce], &proof))
    }
}

/// Calls the door with this name, and waits up to `patience` to be admitted.
pub fn knock(name: &str, patience: Duration) -> io::Result<TcpStream> {
    let parse = || {
        let (key, rest) = name.strip_prefix(SCHEME)?.split_once(':')?;
        Some((Key(hex::FromHex::from_hex(key).ok()?), Whereabouts::parse(rest)?))
    };
    let (key, whereabouts) =
        parse().ok_or_else(|| io::Error::other("the name is not one that MPI_Open_port of rmpi gives"))?;
    let address = whereabouts.choose()?;
    let call = || {
        let (mut stream, mut nonce) = (connect(address, patience)?, [0; 16]);
        stream.set_read_timeout(Some(patience))?;
        Hello::new(&key, Role::Rank, 0, VERSION)?.introduce(&stream, &key)?;
        stream.read_exact(&mut nonce)?;
        stream.write_all(&key.prove(&[b"door", &nonce]))?;
        Ok(stream)
    };
    call().map_err(|error: io::Error| {
        io::Error::other(match error.kind() {
            ErrorKind::WouldBlock => format!("nobody accepted at {address} in {} s", patience.as_secs_f64()),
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
