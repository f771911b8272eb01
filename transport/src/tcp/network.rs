//! All that TCP asks of the operating system. A simulation supplies its own, and so runs the same state machine.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use rmpi_control::handshake::Nonce;
use rmpi_control::listener::Acceptor;

/// A change in a socket's state. As with edge-triggered epoll, a state that has not changed is not reported again.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    /// What the socket is watched under.
    pub token: usize,
    /// It has bytes, or a connection to accept.
    pub readable: bool,
    /// It takes bytes, or has failed.
    pub writable: bool,
    /// The other end has finished writing, or the connection has failed.
    pub closed: bool,
}

/// What the kernel knows of a connection's other end.
#[derive(Clone, Copy, Debug)]
pub struct Health {
    /// The dial has been answered.
    pub is_connected: bool,
    /// Counts all that has come, keepalive probes and their answers included.
    pub segments_received: u32,
    /// Counts the bytes that the peer's host has acknowledged.
    pub bytes_acknowledged: u64,
    /// Some bytes are on their way, and the peer's host has room for them.
    pub awaits_acknowledgement: bool,
}

/// Takes bytes, and never blocks.
pub trait Output {
    /// Writes as much of `first`, and then of `second`, as there is room for.
    fn send(&mut self, first: &[u8], second: &[u8]) -> io::Result<usize>;
}

/// A connection that never blocks. Dropping it closes it.
pub trait Stream: Read + Output {
    /// Closes it with a reset, which the other end can tell from the end of a process.
    fn abort(self);
    /// What the kernel knows, unless it keeps no counts.
    fn health(&self) -> Option<Health>;
    /// Ends the stream behind what has been written.
    fn finish(&mut self) -> io::Result<()>;
    /// Turns Nagle's algorithm on or off.
    fn set_batching(&mut self, on: bool);
    /// Acknowledges what has arrived, with no delay.
    fn acknowledge(&mut self);
    /// Whether the peer's host has acknowledged every byte. It can be asked of a broken connection too.
    fn is_acknowledged(&self) -> bool;
}

/// Sockets, a poller for them, the time and chance.
pub trait Network {
    /// A connection.
    type Stream: Stream;
    /// A listening socket.
    type Acceptor: Acceptor<Stream = Self::Stream>;

    /// Starts to listen, and watches the socket. Returns its address too.
    fn listen(&mut self, address: IpAddr, token: usize) -> io::Result<(Self::Acceptor, SocketAddr)>;
    /// Has a listening socket reported again, if it still has connections to accept.
    fn rearm(&mut self, acceptor: &mut Self::Acceptor, token: usize) -> io::Result<()>;
    /// Starts to connect. Writes find no room until that is done.
    fn connect(&mut self, address: SocketAddr) -> io::Result<Self::Stream>;
    /// Starts to watch a connection.
    fn watch(&mut self, stream: &mut Self::Stream, token: usize) -> io::Result<()>;
    /// Watches it under another token, and has its state reported again.
    fn rewatch(&mut self, stream: &mut Self::Stream, token: usize) -> io::Result<()>;
    /// Stops watching it.
    fn unwatch(&mut self, stream: &mut Self::Stream);
    /// Appends what has happened, without waiting.
    fn poll(&mut self, events: &mut Vec<Event>) -> io::Result<()>;
    /// The time.
    fn now(&self) -> Instant;
    /// Random bytes for a handshake.
    fn nonce(&mut self) -> io::Result<Nonce>;
}
