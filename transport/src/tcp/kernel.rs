//! The real [`Network`]: the kernel's sockets and epoll.

use std::io::{self, IoSlice};
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use rmpi_control::descriptors::above_stdio;
use rmpi_control::handshake::Nonce;
use rmpi_control::{keepalive, key, socket};
use socket2::SockRef;
use zerocopy::FromZeros;

use super::network::{Event, Health, Network, Output, Stream};

const BOTH_WAYS: Interest = Interest::READABLE.add(Interest::WRITABLE);

const TCP_SYN_SENT: u8 = 2;

/// The start of Linux's `struct tcp_info`, which C libraries declare only in part.
#[derive(FromZeros)]
#[repr(C)]
struct TcpInfo {
    state: u8,
    _to_24: [u8; 23],
    unacked: u32,
    _to_120: [u8; 92],
    bytes_acked: u64,
    _to_140: [u8; 12],
    segments_in: u32,
    _to_228: [u8; 84],
    send_window: u32,
}

pub(crate) struct Kernel {
    epoll: Poll,
    events: Events,
    host_timeout: Duration,
}

impl Kernel {
    pub fn new(host_timeout: Duration) -> io::Result<Kernel> {
        Ok(Kernel { epoll: above_stdio(Poll::new)?, events: Events::with_capacity(256), host_timeout })
    }

    /// A descriptor that is readable when a poll has events.
    pub fn readiness(&self) -> io::Result<OwnedFd> {
        // SAFETY: `self.epoll` keeps the descriptor open during this call.
        unsafe { BorrowedFd::borrow_raw(self.epoll.as_raw_fd()) }.try_clone_to_owned()
    }
}

impl Network for Kernel {
    type Stream = TcpStream;
    type Acceptor = TcpListener;

    fn listen(&mut self, address: IpAddr, token: usize) -> io::Result<(TcpListener, SocketAddr)> {
        let mut listener = socket::listen(address)?;
        // Its connections inherit this, even while they wait to be accepted.
        keepalive::probe(&listener, self.host_timeout)?;
        self.epoll.registry().register(&mut listener, Token(token), Interest::READABLE)?;
        listener.local_addr().map(|bound| (listener, bound))
    }

    fn rearm(&mut self, listener: &mut TcpListener, token: usize) -> io::Result<()> {
        self.epoll.registry().reregister(listener, Token(token), Interest::READABLE)
    }

    fn connect(&mut self, address: SocketAddr) -> io::Result<TcpStream> {
        let stream = above_stdio(|| TcpStream::connect(address))?;
        keepalive::probe(&stream, self.host_timeout)?;
        stream.set_nodelay(true).map(|()| stream)
    }

    fn watch(&mut self, stream: &mut TcpStream, token: usize) -> io::Result<()> {
        self.epoll.registry().register(stream, Token(token), BOTH_WAYS)
    }

    fn rewatch(&mut self, stream: &mut TcpStream, token: usize) -> io::Result<()> {
        self.epoll.registry().reregister(stream, Token(token), BOTH_WAYS)
    }

    fn unwatch(&mut self, stream: &mut TcpStream) {
        // It is about to be closed, so a failure changes nothing.
        let _ = self.epoll.registry().deregister(stream);
    }

    #[inline]
    fn poll(&mut self, events: &mut Vec<Event>) -> io::Result<()> {
        self.epoll.poll(&mut self.events, Some(Duration::ZERO))?;
        events.extend(self.events.iter().map(|event| Event {
            token: event.token().0,
            readable: event.is_readable(),
            writable: event.is_writable() || event.is_error(),
            closed: event.is_read_closed() || event.is_error(),
        }));
        Ok(())
    }

    #[inline]
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn nonce(&mut self) -> io::Result<Nonce> {
        key::random()
    }
}

impl Output for TcpStream {
    #[inline(always)]
    fn send(&mut self, first: &[u8], second: &[u8]) -> io::Result<usize> {
        let socket = SockRef::from(&*self);
        match second {
            [] => socket.send_with_flags(first, libc::MSG_NOSIGNAL),
            _ => socket
                .send_vectored_with_flags(&[IoSlice::new(first), IoSlice::new(second)], libc::MSG_NOSIGNAL),
        }
    }
}

/// A failure to set an option changes only speed, or how the peer learns of the end. So it is ignored.
impl Stream for TcpStream {
    fn abort(self) {
        let _ = SockRef::from(&self).set_linger(Some(Duration::ZERO));
    }

    fn health(&self) -> Option<Health> {
        let mut info = TcpInfo::new_zeroed();
        let mut len = size_of::<TcpInfo>() as libc::socklen_t;
        // SAFETY: the kernel writes at most `len` bytes, which is the size of `info`, and any bytes are valid for it.
        let asked = unsafe {
            libc::getsockopt(
                self.as_raw_fd(),
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                (&raw mut info).cast(),
                &mut len,
            )
        };
        let is_connected = info.state != TCP_SYN_SENT;
        // Before Linux 5.4 there is no window to read.
        let has_window = info.send_window > 0 || (len as usize) < size_of::<TcpInfo>();
        (asked == 0 && (info.segments_in > 0 || !is_connected)).then_some(Health {
            is_connected,
            segments_received: info.segments_in,
            bytes_acknowledged: info.bytes_acked,
            awaits_acknowledgement: info.unacked > 0 && has_window,
        })
    }

    fn finish(&mut self) -> io::Result<()> {
        self.shutdown(Shutdown::Write)
    }

    fn set_batching(&mut self, on: bool) {
        let _ = self.set_nodelay(!on);
    }

    fn acknowledge(&mut self) {
        let _ = SockRef::from(&*self).set_tcp_quickack(true);
    }

    fn is_acknowledged(&self) -> bool {
        let mut unacknowledged: libc::c_int = 0;
        // SAFETY: `TIOCOUTQ` writes one int, to the local above, and `self` keeps the descriptor open.
        let asked = unsafe { libc::ioctl(self.as_raw_fd(), libc::TIOCOUTQ, &raw mut unacknowledged) };
        asked == 0 && unacknowledged == 0
    }
}
