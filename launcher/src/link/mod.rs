//! The link between an agent and its parent, which is always encrypted.
//!
//! A link carries frames over one `wire` at a time. With `--retransmit` it outlasts a wire that is reset or damaged:
//! the agent `dial`s again, and each `stream` resumes where its receiver left off. A wire that is closed in good
//! order ends the link, since only a process that means to, or has died, does that.

mod dial;
mod stream;
mod wire;

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use rmpi_control::{codec, log};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::dial::{Call, Dial};
use self::stream::Streams;
pub use self::wire::{Candidate, Progress, Wire};

/// The heartbeats without a message after which the other end counts as lost.
pub const HEARTBEAT_LIMIT: u32 = 8;
/// The most bytes that may wait for a link to be mended. Output and input are held back at their sources, so only
/// logs and traces can come near it.
const BACKLOG_LIMIT: usize = 2 * codec::LIMIT;

pub struct Link {
    streams: Streams,
    wire: Option<Wire>,
    mends: bool,
    /// What broke the last wire, unless data has arrived since.
    fault: Option<io::Error>,
    missed_heartbeats: u32,
    wires: u32,
    /// Where the other end of the last connection was.
    peer: Option<SocketAddr>,
}

impl Link {
    /// A link with no wire yet.
    pub fn new(mends: bool) -> Link {
        Link {
            streams: Streams::default(),
            wire: None,
            mends,
            fault: None,
            missed_heartbeats: 0,
            wires: 0,
            peer: None,
        }
    }

    /// Goes on over `wire`, from which the record `first` may have been read.
    pub fn attach(&mut self, wire: Wire, first: Option<&[u8]>) -> io::Result<()> {
        self.peer = wire.connection.peer().or(self.peer);
        if let Some(old) = self.wire.replace(wire) {
            old.connection.reset();
        }
        self.wires += 1;
        first.map_or(Ok(()), |body| self.streams.take_record(body))?;
        self.streams.restart();
        self.flush();
        Ok(())
    }

    /// The address and port of the other end.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.peer
    }

    pub fn wire(&self) -> Option<&Wire> {
        self.wire.as_ref()
    }

    /// The bytes that have ever arrived.
    pub fn received(&self) -> u64 {
        self.streams.received()
    }

    /// How often it has got a new wire.
    pub fn times_mended(&self) -> u32 {
        self.wires.saturating_sub(1)
    }

    /// From now on a broken wire ends the link, even one that has broken already.
    pub fn stop_mending(&mut self) {
        self.mends = false;
    }

    pub fn send(&mut self, message: &impl Serialize) {
        self.send_frame(&codec::frame(message));
    }

    pub fn send_frame(&mut self, frame: &[u8]) {
        self.streams.send(frame);
        self.flush();
    }

    pub fn flush(&mut self) {
        let Some(wire) = &mut self.wire else { return };
        wire.connection.flush();
        while wire.connection.is_flushed()
            && let Some(body) = self.streams.next_record()
        {
            wire.send(&body);
        }
    }

    /// The next message, or `None` until more arrives. An error is the link's end.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        loop {
            if let Some(message) = self.streams.receive()? {
                return Ok(Some(message));
            }
            match self.wire.as_mut().map(Wire::receive) {
                None if !self.mends => return self.fault.take().map_or(Ok(None), Err),
                None if self.streams.backlog() > BACKLOG_LIMIT => {
                    return Err(io::Error::other(format!(
                        "over {BACKLOG_LIMIT} bytes wait for a broken link"
                    )));
                }
                None | Some(Ok(None)) => {
                    // An acknowledgement may be due.
                    self.flush();
                    return Ok(None);
                }
                Some(Ok(Some(body))) => {
                    let before = self.streams.received();
                    self.streams.take_record(&body)?;
                    if self.streams.received() > before {
                        (self.missed_heartbeats, self.fault) = (0, None);
                    }
                }
                Some(Err(error)) if self.mends && error.kind() != ErrorKind::UnexpectedEof => {
                    log!(info, "a link between agents has broken, and is to be mended: {error}");
                    self.wire.take().into_iter().for_each(|wire| wire.connection.reset());
                    self.fault = Some(error);
                }
                Some(Err(error)) => return Err(error),
            }
        }
    }

    /// Counts one more heartbeat, and returns how many have passed since data arrived. Unlike a clock, the count
    /// stands still while this process is stopped, so that is not mistaken for a silent peer.
    pub fn heartbeat(&mut self) -> u32 {
        self.missed_heartbeats += 1;
        self.missed_heartbeats
    }

    /// What broke its last wire, unless data has arrived since.
    pub fn fault(&self) -> Option<&io::Error> {
        self.fault.as_ref()
    }
}
