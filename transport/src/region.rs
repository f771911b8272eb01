//! Memory that chosen processes of one host share.
//!
//! A region is a memfd, so it has no name to leak and `/dev/shm` does not limit it. Its creator hands
//! the descriptor over an abstract datagram socket to whoever proves the key in the usual handshake: one datagram
//! holds the greeting, and another the answer and the descriptor. No connection stays open, so a silent stranger
//! holds nothing up.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, UnixAddr, recvmsg, sendmsg};
use nix::sys::time::TimeSpec;
use serde::{Deserialize, Serialize};

use rmpi_control::descriptors::above_stdio;
use rmpi_control::handshake::{Answer, Greeting, Purpose};
use rmpi_control::key::{Key, random};

/// How often a process that waits for a region looks whether its server is still there. The kernel does not say.
const SERVER_CHECK: Duration = Duration::from_millis(5);

/// The name of an abstract Unix socket on this host, such as a [`RegionServer`]'s. It is no secret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SocketName(pub [u8; 16]);

impl SocketName {
    pub(crate) fn generate() -> io::Result<SocketName> {
        random().map(SocketName)
    }

    pub(crate) fn address(self) -> io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(format!("rmpi-{:032x}", u128::from_le_bytes(self.0)))
    }
}

/// A mapping of shared memory, zeroed at first. A page costs nothing until it is touched.
#[derive(Debug)]
pub struct Region(MmapRaw);

/// Hands the descriptor of a [`Region`] to other processes.
#[derive(Debug)]
pub struct RegionServer {
    file: File,
    socket: UnixDatagram,
    name: SocketName,
}

/// Repeats a system call that a signal interrupted.
pub(crate) fn retry<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// Waits until the server, to which `socket` is connected, has sent a datagram.
fn await_answer(socket: &UnixDatagram, server: SocketName) -> io::Result<()> {
    let comes_within = |limit| {
        let mut watched = [PollFd::new(socket.as_fd(), PollFlags::POLLIN)];
        retry(|| Ok(ppoll(&mut watched, Some(TimeSpec::from_duration(limit)), None)? > 0))
    };
    while !comes_within(SERVER_CHECK)? {
        // Connecting again changes nothing while the server is there. It may have answered just before it left.
        if let Err(gone) = socket.connect_addr(&server.address()?) {
            return if comes_within(Duration::ZERO)? { Ok(()) } else { Err(gone) };
        }
    }
    Ok(())
}

impl Region {
    /// Makes a region of `len` bytes.
    pub fn create(len: usize) -> io::Result<(Region, RegionServer)> {
        Region::create_as(SocketName::generate()?, len)
    }

    /// The same under a given name. It fails with `AddrInUse` if another process serves a region under it.
    pub(crate) fn create_as(name: SocketName, len: usize) -> io::Result<(Region, RegionServer)> {
        // Growing a file past this limit raises a fatal signal, even for a memfd.
        let (limit, _) = getrlimit(Resource::RLIMIT_FSIZE)?;
        if len as u64 > limit {
            return Err(io::Error::other(format!("{len} bytes exceed `ulimit -f`, which is {limit} bytes")));
        }
        let socket = above_stdio(|| UnixDatagram::bind_addr(&name.address()?))?;
        let file = File::from(above_stdio(|| memfd_create(c"rmpi", MFdFlags::MFD_CLOEXEC))?);
        file.set_len(len as u64)?;
        Ok((Region::map(&file)?, RegionServer { file, socket, name }))
    }

    fn map(file: &File) -> io::Result<Region> {
        MmapOptions::new().map_raw(file).map(Region)
    }

    /// Maps the region that another process serves. It waits until that process calls [`RegionServer::serve`], and
    /// fails with `ConnectionRefused` if it drops the server or dies instead.
    pub fn fetch(name: SocketName, key: &Key) -> io::Result<Region> {
        let own = SocketName::generate()?.address()?;
        let purpose =
            Purpose::SharedMemory { server: &name.0, client: own.as_abstract_name().unwrap_or_default() };
        let greeting = Greeting::new(key, purpose, 0, random()?);
        let socket = above_stdio(|| UnixDatagram::bind_addr(&own))?;
        socket.connect_addr(&name.address()?)?;
        retry(|| socket.send(&greeting.to_bytes()))?;
        await_answer(&socket, name)?;

        let mut answer = [0; Answer::SIZE];
        let mut control = nix::cmsg_space!(RawFd);
        let mut receive = || {
            let mut parts = [IoSliceMut::new(&mut answer)];
            let flags = MsgFlags::MSG_CMSG_CLOEXEC;
            let reply = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), flags)?;
            // The kernel drops a descriptor that the process has no room for.
            match reply.cmsgs().ok().and_then(|mut all| all.next()) {
                Some(ControlMessageOwned::ScmRights(all)) if !all.is_empty() => Ok(all[0]),
                _ => Err(Errno::EMFILE.into()),
            }
        };
        let descriptor = above_stdio(|| retry(&mut receive))?;
        // SAFETY: `recvmsg` has just installed this descriptor in our process, so it is open and has no other owner.
        let file = File::from(unsafe { OwnedFd::from_raw_fd(descriptor) });
        if greeting.read_answer(key, &answer) != Some(Answer::Accepted) {
            return Err(io::Error::other("the memory was offered by a process without the job's key"));
        }
        Region::map(&file)
    }

    /// The first byte, which is on a page boundary.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    /// The size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether the size is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Backs `range` with memory now, so that a shortage is an error here and not SIGBUS later.
    /// Linux before 5.14 cannot do that, so there a shortage can still be SIGBUS.
    pub fn populate(&self, range: Range<usize>) -> io::Result<()> {
        match retry(|| self.0.advise_range(Advice::PopulateWrite, range.start, range.len())) {
            // Linux before 5.14 lacks the call, and fills pages as they are touched.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
            Err(error) if error.raw_os_error() == Some(libc::EFAULT) => Err(Errno::ENOMEM.into()),
            result => result,
        }
    }
}

impl RegionServer {
    /// What the other processes pass to [`Region::fetch`].
    pub fn name(&self) -> SocketName {
        self.name
    }

    /// Hands the region to `processes` callers that know `key`, and ignores all others.
    /// It fails if it has to wait longer than `timeout` for one of them. One that has died since it asked counts as served.
    pub fn serve(&self, processes: usize, key: &Key, timeout: Option<Duration>) -> io::Result<()> {
        self.socket.set_read_timeout(timeout)?;
        let mut served = 0;
        while served < processes {
            let mut bytes = [0; Greeting::SIZE];
            let (_, from) = retry(|| self.socket.recv_from(&mut bytes))?;
            let (greeting, client) =
                (Greeting::from_bytes(bytes), from.as_abstract_name().unwrap_or_default());
            // The proof covers the sender's address, so a replay from another socket gets nothing.
            if !greeting.proves(key, Purpose::SharedMemory { server: &self.name.0, client }) {
                continue;
            }
            let reply = greeting.answer(key, Answer::Accepted);
            let descriptors = [self.file.as_raw_fd()];
            let to = UnixAddr::new_abstract(client)?;
            retry(|| {
                let control = [ControlMessage::ScmRights(&descriptors)];
                let parts = [IoSlice::new(&reply)];
                match sendmsg(self.socket.as_raw_fd(), &parts, &control, MsgFlags::MSG_NOSIGNAL, Some(&to)) {
                    Ok(_) | Err(Errno::ECONNREFUSED) => Ok(()),
                    Err(cause) => Err(cause.into()),
                }
            })?;
            served += 1;
        }
        Ok(())
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_stranger_neither_gets_the_region_nor_uses_up_a_turn() {
        let key = Key::generate().unwrap();
        let (region, server) = Region::create(8192).unwrap();
        unsafe { region.as_ptr().add(5000).write(42) };
        let name = server.name();
        let stranger = UnixDatagram::bind_addr(&SocketName::generate().unwrap().address().unwrap()).unwrap();
        let purpose = Purpose::SharedMemory { server: &name.0, client: b"another socket" };
        for bytes in [&[7; 32][..], &Greeting::new(&key, purpose, 0, [1; 16]).to_bytes()] {
            stranger.send_to_addr(bytes, &name.address().unwrap()).unwrap();
        }
        std::thread::scope(|scope| {
            scope.spawn(|| server.serve(1, &key, None).unwrap());
            let copy = Region::fetch(name, &key).unwrap();
            assert_eq!((copy.len(), unsafe { copy.as_ptr().add(5000).read() }), (8192, 42));
        });
        stranger.set_nonblocking(true).unwrap();
        assert_eq!(stranger.recv(&mut [0; 32]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
    }

    #[test]
    fn a_fetch_fails_if_the_server_goes_away_with_the_greeting_unanswered() {
        let (key, (_region, server)) = (Key::generate().unwrap(), Region::create(4096).unwrap());
        let name = server.name();
        let fetch = std::thread::spawn(move || Region::fetch(name, &key));
        server.socket.recv(&mut [0; Greeting::SIZE]).unwrap();
        drop(server);
        assert_eq!(fetch.join().unwrap().unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
    }

    #[test]
    fn a_caller_that_is_gone_has_had_its_turn() {
        let (key, (_region, server)) = (Key::generate().unwrap(), Region::create(4096).unwrap());
        let (name, own) = (server.name(), SocketName::generate().unwrap().address().unwrap());
        let purpose = Purpose::SharedMemory { server: &name.0, client: own.as_abstract_name().unwrap() };
        let greeting = Greeting::new(&key, purpose, 0, [1; 16]).to_bytes();
        UnixDatagram::bind_addr(&own).unwrap().send_to_addr(&greeting, &name.address().unwrap()).unwrap();
        server.serve(1, &key, Some(Duration::from_secs(60))).unwrap();
    }
}
