//! The encrypted exchange between the leaders of two groups, which carries the secrets of their processes.

use std::cmp::Ordering;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, recv};
use socket2::SockRef;

use crate::noise::{HANDSHAKE, Initiator, Responder};
use crate::records::{LONGEST, Records};
use crate::{Key, codec};

/// The handshake fails between Arm and x86-64, which differ in `long double` and `char`.
const PROLOGUE: &[u8] = if cfg!(target_arch = "aarch64") { b"leaders on Arm" } else { b"leaders" };

/// One end of a stream socket, on which both ends take the same steps.
pub struct Channel<S> {
    socket: S,
    key: Key,
    /// Absent until the first exchange.
    records: Option<Records>,
}

impl<S: AsFd> Channel<S> {
    /// A channel to a process that has `key`.
    pub(super) fn new(socket: S, key: Key) -> Channel<S> {
        Channel { socket, key, records: None }
    }

    /// A channel to whoever holds the other end of `socket`. It is as secret as any, but only the socket vouches
    /// for who that is.
    pub fn unauthenticated(socket: S) -> Channel<S> {
        Channel::new(socket, Key::PUBLIC)
    }

    /// Sends `bytes` to the other end, which does the same, and returns what it sent. It reads nothing past that.
    pub fn exchange(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let socket = self.socket.as_fd();
        let records = match &mut self.records {
            Some(records) => records,
            none => none.insert(shake_hands(socket, &self.key)?),
        };
        let mut sealed = Vec::new();
        // The first record that is not full ends a message.
        let last = bytes.chunks_exact(LONGEST).remainder();
        bytes.chunks_exact(LONGEST).chain([last]).for_each(|body| records.seal(body, &mut sealed));
        let (mut duplex, mut theirs) = (Duplex { socket, unsent: &sealed }, Vec::new());
        while theirs.len() <= codec::LIMIT {
            let Some(body) = records.open(&duplex.receive(records.wanted())?)? else { continue };
            theirs.extend_from_slice(&body);
            if body.len() < LONGEST {
                return duplex.finish().map(|()| theirs);
            }
        }
        Err(io::Error::other(format!("its message is longer than {} bytes", codec::LIMIT)))
    }
}

/// Neither end is the caller, so both begin a handshake, and the one whose message is the lesser answers the other's.
fn shake_hands(socket: BorrowedFd, key: &Key) -> io::Result<Records> {
    let (initiator, ours) = Initiator::start(key, PROLOGUE, &[])?;
    let mut duplex = Duplex { socket, unsent: &ours };
    let theirs = duplex.receive(HANDSHAKE)?;
    duplex.finish()?;
    let (responder, _) = Responder::read(key, PROLOGUE, &theirs).map_err(|_| {
        io::Error::other(
            "it does not run this version of rmpi on this kind of processor, or its handshake was damaged or \
             tampered with",
        )
    })?;
    match ours.cmp(&theirs) {
        Ordering::Greater => {
            initiator.finish(&duplex.receive(HANDSHAKE)?).map(|(cipher, _)| Records::new(cipher))
        }
        Ordering::Less => {
            let (cipher, answer) = responder.answer(&[])?;
            Duplex { socket, unsent: &answer }.finish().map(|()| Records::new(cipher))
        }
        Ordering::Equal => Err(io::Error::other("it only echoes what it is sent")),
    }
}

/// A stream socket that goes on writing while it is read, whether or not it is set to block.
struct Duplex<'a> {
    socket: BorrowedFd<'a>,
    unsent: &'a [u8],
}

/// Turns `WouldBlock` and `Interrupted` into `None`.
fn some_bytes(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(None),
        result => result.map(Some),
    }
}

impl Duplex<'_> {
    fn send_some(&mut self) -> io::Result<()> {
        if !self.unsent.is_empty() {
            let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
            let sent = some_bytes(SockRef::from(&self.socket).send_with_flags(self.unsent, flags))?;
            self.unsent = &self.unsent[sent.unwrap_or(0)..];
        }
        Ok(())
    }

    fn receive(&mut self, size: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.read_exact(&mut bytes).map(|()| bytes).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => io::Error::other("the other end closed the socket"),
            _ => error,
        })
    }

    /// Sends the rest.
    fn finish(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            self.wait(PollFlags::empty());
            self.send_some()?;
        }
        Ok(())
    }

    fn wait(&self, mut events: PollFlags) {
        events.set(PollFlags::POLLOUT, !self.unsent.is_empty());
        // If `poll` fails, the caller simply tries again.
        let _ = poll(&mut [PollFd::new(self.socket, events)], PollTimeout::NONE);
    }
}

impl Read for Duplex<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            self.send_some()?;
            let got = recv(self.socket.as_raw_fd(), into, MsgFlags::MSG_DONTWAIT).map_err(io::Error::from);
            match some_bytes(got)? {
                Some(got) => return Ok(got),
                None => self.wait(PollFlags::POLLIN),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::Shutdown;
    use std::os::unix::net::UnixStream;
    use std::thread;

    use super::*;

    const SECRET: &[u8] = b"the secret of a pair";

    #[test]
    fn both_ends_may_send_more_than_a_socket_holds() {
        let (near, far) = UnixStream::pair().unwrap();
        let (ones, twos) = (vec![1; 400_000], vec![2; 40 * LONGEST]);
        let talk = |socket, ours: &[u8], theirs: &[u8]| {
            let mut channel = Channel::unauthenticated(socket);
            assert!(channel.exchange(ours).unwrap() == theirs && channel.exchange(&[]).unwrap().is_empty());
        };
        thread::scope(|scope| {
            scope.spawn(|| talk(far, &twos, &ones));
            talk(near, &ones, &twos);
        });
    }

    /// Exchanges `SECRET` through a relay that changes the byte at `damaged`, counted on the way to the far end.
    /// Returns what that end gets, and what the relay saw.
    fn relay(damaged: usize) -> (io::Result<Vec<u8>>, Vec<u8>) {
        let [(near, from_near), (far, to_far)] = [(); 2].map(|()| UnixStream::pair().unwrap());
        thread::scope(|scope| {
            scope.spawn(|| Channel::new(near, Key([1; 32])).exchange(SECRET));
            let got = scope.spawn(|| Channel::new(far, Key([1; 32])).exchange(b""));
            scope.spawn(|| (io::copy(&mut &to_far, &mut &from_near), from_near.shutdown(Shutdown::Write)));
            let (mut seen, mut byte) = (Vec::new(), [0]);
            while (&from_near).read_exact(&mut byte).is_ok() {
                let _ = (&to_far).write_all(&[byte[0] ^ u8::from(seen.len() == damaged)]);
                seen.extend(byte);
            }
            let _ = to_far.shutdown(Shutdown::Write);
            (got.join().unwrap(), seen)
        })
    }

    #[test]
    fn the_wire_shows_nothing_and_any_change_is_an_error() {
        let (got, seen) = relay(usize::MAX);
        assert_eq!(got.unwrap(), SECRET);
        assert!(!seen.windows(6).any(|part| part == b"secret"));
        // The end that answers the handshake sends more, so this is the least that is sent.
        for damaged in 0..HANDSHAKE + 2 + SECRET.len() + 2 * crate::noise::TAG {
            let error = relay(damaged).0.unwrap_err().to_string();
            assert!(error.contains("tampered"), "byte {damaged}: {error}");
        }
    }
}
