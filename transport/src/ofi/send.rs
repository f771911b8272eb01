//! Fills packets with frames, and posts them.

use std::io;
use std::time::Instant;

use rmpi_control::log;

use super::buffers::PacketBuffer;
use super::link::WINDOW;
use super::packet::{HAS_TAIL, HEADER, Header, PACKET, PREFIX, Prefix, cost};
use super::{Ofi, Purpose, sys};
use crate::Peer;
use crate::frame::{Fault, Head};

/// The most send buffers. More would let more peers be slow at once, and lock more memory.
const MOST_BUFFERS: usize = 128;
/// The most that one peer holds. Once half of all are in use, it holds only one.
const BUFFERS_EACH: u32 = 8;

/// A packet that has yet to be posted.
#[derive(Clone, Copy)]
pub struct Packet {
    pub to: Peer,
    pub buffer: PacketBuffer,
    len: usize,
    pub position: u32,
}

impl Ofi {
    /// Adds a frame to the open packet, or to a new one. Returns `false` if there is no room for it now.
    #[inline]
    pub(super) fn append(
        &mut self,
        to: Peer,
        (len, tail): (usize, usize),
        fill: impl FnOnce(*mut u8, usize) -> Head,
    ) -> bool {
        let Some(frame) = self.reserve(to, PREFIX + len) else { return self.drop_if_failed(to) };
        let head = fill(frame.wrapping_add(PREFIX), len);
        // SAFETY: `reserve` has set these bytes of a send buffer aside for the frame.
        unsafe {
            frame.cast::<Prefix>().write_unaligned(Prefix { len: len as u32, tail: tail as u32, head })
        };
        true
    }

    /// Sets `len` bytes of a packet aside.
    fn reserve(&mut self, to: Peer, len: usize) -> Option<*mut u8> {
        if self.open.is_some_and(|open| open.to != to || open.len + len > PACKET) {
            self.post_open();
        }
        if self.open.is_none() {
            // Only completions make room, and reading them may take a system call.
            if !self.may_begin(to) {
                self.reap();
            }
            self.open = self.may_begin(to).then(|| self.begin(to)).flatten();
        }
        let open = self.open.as_mut()?;
        open.len += len;
        Some(open.buffer.at(open.len - len))
    }

    #[inline]
    fn may_begin(&self, to: Peer) -> bool {
        let (link, pool) = (&self.links[to], &self.send_buffers);
        let in_use = pool.capacity() - pool.free.len();
        let share = if in_use < MOST_BUFFERS / 2 { BUFFERS_EACH } else { u32::from(in_use < MOST_BUFFERS) };
        !link.is_blocked() && link.failure.is_none() && link.unacknowledged() < WINDOW && link.sends < share
    }

    /// An empty packet, if there is a buffer.
    #[inline]
    fn begin(&mut self, to: Peer) -> Option<Packet> {
        if self.send_buffers.free.is_empty()
            && self.send_buffers.capacity() < MOST_BUFFERS
            && let Err(cause) = self.send_buffers.grow(&mut self.endpoint, sys::FI_SEND)
        {
            log!(debug, "sends wait for the buffers that there are: {cause}");
        }
        Some(Packet { to, buffer: self.send_buffers.free.pop()?, len: HEADER, position: self.link(to).sent })
    }

    /// If the peer has failed, has the next poll report that a frame for it is lost, and returns `true`.
    #[cold]
    pub(super) fn drop_if_failed(&mut self, peer: Peer) -> bool {
        let Some(failure) = &self.links[peer].failure else { return false };
        let is_reported =
            |fault: &Fault| matches!(*fault, Fault::Lost { peer: it, undelivered: true, .. } if it == peer);
        if !self.links[peer].is_abandoned && !self.faults.iter().any(is_reported) {
            self.faults.push_back(Fault::Lost {
                peer,
                undelivered: true,
                cause: io::Error::other(&**failure),
            });
        }
        true
    }

    /// Posts the open packet, if there is one.
    #[inline]
    pub(super) fn post_open(&mut self) {
        let Some(packet) = self.open.take() else { return };
        self.link(packet.to).sent = packet.position.wrapping_add(cost(packet.len));
        self.watch_sends(packet.to);
        let began = self.burst.wants_post_time().then(Instant::now);
        self.post(packet);
        if self.sends_need_progress {
            self.reap();
        }
        if let Some(began) = began {
            self.burst.post_time = began.elapsed();
        }
    }

    /// Gives a packet to the provider, or keeps it for a later poll.
    fn post(&mut self, packet @ Packet { to, buffer, len, position }: Packet) {
        let link = &mut self.links[to];
        let address = link.address.expect("packets are begun only for peers with an address");
        let has_tail = len > HEADER && link.outgoing_tail.is_some();
        let position = position | if has_tail { HAS_TAIL } else { 0 };
        let header = Header { token: link.token, position, acknowledged: link.received };
        let injects = len <= self.endpoint.inject_limit && !link.is_foreign && !self.is_leaving;
        // SAFETY: the buffer belongs to this packet, and returns to the pool only once the provider is done with it.
        let posted = unsafe {
            buffer.at(0).cast::<Header>().write_unaligned(header);
            match injects {
                true => self.endpoint.inject(address, buffer.bytes(len)),
                false => self.endpoint.send(
                    address,
                    buffer.first(len),
                    buffer.descriptor,
                    Purpose::Send(to, buffer),
                ),
            }
        };
        match posted {
            Ok(true) => {
                link.reported = header.acknowledged;
                if injects {
                    self.send_buffers.free.push(buffer)
                } else {
                    link.sends += 1
                }
                if has_tail {
                    self.post_tails(to);
                }
            }
            Ok(false) => {
                link.refused = Some(packet);
                self.mark_pending(to);
            }
            Err(cause) => {
                self.send_buffers.free.push(buffer);
                self.fail(to, cause);
            }
        }
    }

    /// Sends a packet that only acknowledges, if it can. No packet may be open.
    pub(super) fn acknowledge(&mut self, peer: Peer) {
        let link = self.link(peer);
        if link.address.is_some()
            && !link.is_blocked()
            && link.failure.is_none()
            && let Some(packet) = self.begin(peer)
        {
            self.post(packet);
        }
    }

    /// Tries to post what waits for each pending peer. Returns whether something has left.
    pub(super) fn post_pending(&mut self) -> bool {
        let mut posted = false;
        for _ in 0..self.pending.len() {
            let peer = self.pending.pop_front().expect("each turn takes one");
            self.link(peer).is_pending = false;
            let was_blocked = self.link(peer).is_blocked();
            if let Some(packet) = self.link(peer).refused.take() {
                self.post(packet);
            }
            self.post_tails(peer);
            posted |= was_blocked && !self.link(peer).is_blocked();
            if self.link(peer).unreported() >= WINDOW / 4 {
                self.acknowledge(peer);
            }
            posted |= self.post_chunks(peer);
        }
        posted
    }
}
