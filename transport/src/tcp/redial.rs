//! Replaces a socket that has failed or fallen silent, or gives the peer up.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Instant;

use rmpi_control::handshake::Purpose;
use rmpi_control::log;

use super::liveness::{Failure, Verdict};
use super::session::Mishaps;
use super::{Connection, Network, State, Stream, Tcp};
use crate::Peer;
use crate::frame::Fault;

/// What it has taken to keep up the link to one peer.
#[derive(Clone, Copy, Debug)]
pub struct Repairs {
    /// Who is at its other end.
    pub peer: Peer,
    /// Where the peer listens.
    pub address: SocketAddr,
    /// Another address of the peer's, if the link has had to move there.
    pub detour: Option<SocketAddr>,
    /// Its resets and damage.
    pub mishaps: Mishaps,
}

impl<N: Network> Tcp<N> {
    /// Gives a connection that has no socket a new one.
    #[cold]
    pub(super) fn dial(&mut self, index: usize) {
        let (now, Connection { peer, stream, liveness, .. }) =
            (self.network.now(), self.connections[index].as_mut().expect("it is open"));
        let contact = &self.routes[*peer].contact;
        liveness.restart(contact.address_count(), now);
        let address = contact.address_at(liveness.address);
        log!(debug, "lane {} connects to rank {} at {address}", self.lane, contact.name.index);
        let dialled = self.network.connect(address).and_then(|mut socket| {
            self.network.watch(&mut socket, index)?;
            stream.attach(socket);
            let purpose = Purpose::Data { to: contact.name, lane: self.lane as u8 };
            stream.session.as_mut().map_or(Ok(()), |it| it.call(purpose, self.me, self.network.nonce()?))
        });
        if let Err(cause) = dialled {
            self.fail(index, cause);
        }
    }

    /// Resets a connection's socket, which has failed for `cause` or is being replaced. Returns whether the link has
    /// got anything through since the last time.
    pub(super) fn drop_socket(&mut self, index: usize, cause: Option<&io::Error>) -> bool {
        let connection = self.connections[index].as_mut().expect("it is open");
        if let Some(mut socket) = connection.stream.socket.take() {
            self.network.unwatch(&mut socket.stream);
            socket.stream.abort();
        }
        connection.closing = false;
        connection.stream.session.as_mut().is_some_and(|session| session.disconnect(cause))
    }

    /// Handles the failure of a connection's socket. Unless another can take its place, the next poll has a fault.
    #[cold]
    pub(super) fn fail(&mut self, index: usize, cause: io::Error) {
        let connection = self.connection(index);
        let (peer, is_acknowledged) = (connection.peer, connection.is_acknowledged());
        let (was_open, has_been_open, may_reconnect) = match &connection.stream.session {
            Some(session) => (session.is_open(), session.has_been_open(), session.may_reconnect()),
            // Bytes that the kernel has taken may have arrived, and there is no copy of them.
            None if matches!(connection.state, State::Connecting(_)) => {
                (false, false, !connection.stream.has_written())
            }
            None => (true, true, false),
        };
        if was_open {
            connection.was_acknowledged = is_acknowledged;
        }
        let (dialled, has_written) = (connection.liveness.address, connection.stream.has_written());
        let contact = &self.routes[peer].contact;
        let (address, seconds) = (contact.address_at(dialled), contact.policy.timeout.as_secs_f32());
        let may_have_left = contact.name.job != self.me.job || self.is_leaving;
        log!(
            debug,
            "lane {} has lost its socket to rank {} at {address}: {cause}",
            self.lane,
            contact.name.index
        );

        let lacks_descriptors = matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE));
        let verdict = if may_reconnect && !lacks_descriptors {
            let (has_progressed, now) = (self.drop_socket(index, Some(&cause)), self.network.now());
            let failure = Failure { cause: &cause, has_written, was_open, has_progressed, may_have_left };
            self.connection(index).liveness.on_failure(failure, now)
        } else if cause.kind() == ErrorKind::TimedOut {
            Verdict::Unreachable
        } else {
            Verdict::Gone
        };
        let Connection { liveness, writer, was_acknowledged, .. } = self.connection(index);
        let undelivered = !(*was_acknowledged && writer.is_flushed());
        let failure = cause.to_string();
        let fault = match verdict {
            Verdict::Redial => {
                self.next_redial = liveness.redial_at.into_iter().chain(self.next_redial).min();
                return;
            }
            Verdict::Unreachable => {
                // The peer's first address is the one that the job was meant to use.
                let first = self.route(peer).contact.address;
                let cause = match address == first {
                    true => cause,
                    false => io::Error::new(cause.kind(), format!("{cause} at {address} either")),
                };
                Fault::Unreachable { peer, address: first, seconds, cause }
            }
            Verdict::Gone if was_open && cause.kind() == ErrorKind::InvalidData => Fault::Tampered { peer },
            Verdict::Gone if has_been_open => Fault::Lost { peer, undelivered, cause },
            Verdict::Gone => Fault::Connect { peer, address, cause },
        };
        self.close(index);
        let route = self.route(peer);
        route.sender.take_if(|each| *each == index);
        route.successor.take_if(|each| *each == index);
        route.failure.get_or_insert(failure);
        self.faults.push_back(fault);
    }

    /// Dials and checks the sockets, if it is time for that.
    #[inline]
    pub(super) fn run_timers(&mut self) {
        if self.next_check.is_some() || self.next_redial.is_some() {
            let now = self.network.now();
            if self.next_redial.is_some_and(|due| due <= now) {
                self.redial(now);
            }
            if self.next_check.is_some_and(|due| due <= now) {
                self.check_sockets(now);
            }
        }
    }

    #[cold]
    fn redial(&mut self, now: Instant) {
        self.next_redial = None;
        for index in 0..self.connections.len() {
            match self.connections[index].as_ref().and_then(|connection| connection.liveness.redial_at) {
                Some(due) if due <= now => self.dial(index),
                later => self.next_redial = later.into_iter().chain(self.next_redial).min(),
            }
        }
    }

    #[cold]
    fn check_sockets(&mut self, now: Instant) {
        for index in 0..self.connections.len() {
            let Some(Connection { stream, liveness, .. }) = &mut self.connections[index] else { continue };
            if stream.has_failed() {
                self.mark_ready(index);
            } else if let Some(cause) = liveness.check(stream.health(), now) {
                self.fail(index, cause);
            }
        }
        let intervals =
            self.connections.iter().flatten().map(|connection| connection.liveness.check_interval());
        self.next_check = intervals.min().map(|interval| now + interval);
    }

    pub(super) fn repairs_of(&self, connection: &Connection<N::Stream>) -> Option<Repairs> {
        let Connection { peer, stream, liveness, .. } = connection;
        let contact = &self.routes[*peer].contact;
        let mishaps = stream.session.as_ref().map(|session| session.mishaps).unwrap_or_default();
        let detour = liveness.detour(connection.is_open()).map(|address| contact.address_at(address));
        (detour.is_some() || mishaps.reconnections > 0).then_some(Repairs {
            peer: *peer,
            address: contact.address,
            detour,
            mishaps,
        })
    }

    /// The links that have needed repairs so far.
    pub fn repairs(&self) -> Vec<Repairs> {
        let current = self.connections.iter().flatten().filter_map(|connection| self.repairs_of(connection));
        self.past_repairs.iter().copied().chain(current).collect()
    }
}
