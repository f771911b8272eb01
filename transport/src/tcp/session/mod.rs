//! A stream of bytes that can be encrypted, and can outlive its sockets. It has no socket and no clock of its own.
//!
//! Bytes travel in records, each of which acknowledges the opposite direction. The sender keeps what has not been
//! acknowledged. On each new socket a handshake tells both ends how much the other has received, and they go on from
//! there. So a reset and damage are mended alike: by dropping the socket, and making another.

mod handshake;
mod record;
mod unacknowledged;

use std::io::{self, ErrorKind, IoSliceMut, Read};

use rmpi_control::Key;

use self::handshake::{Backlog, Phase};
use self::record::{Protection, RecordReader, RecordWriter, damaged};
use self::unacknowledged::Unacknowledged;
use super::network::Output;
use super::policy::Policy;
use crate::region::retry;

/// Set in the acknowledgement of a record whose sender waits for one in return.
const ANSWER_NOW: u64 = 1 << 63;
/// An acknowledgement goes by itself once this share of the window is owed.
const WINDOW_SHARES: usize = 8;
/// A body of at least this share of the window is lent. For a shorter one an acknowledgement costs more than a copy.
const LENT_SHARES: usize = 32;

/// What a session has been through.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mishaps {
    /// Sockets that have taken over from an earlier one.
    pub reconnections: u64,
    /// Records that came damaged, here and at the peer.
    pub damaged_here: u64,
    /// See `damaged_here`.
    pub damaged_there: u64,
}

pub struct Session {
    policy: Policy,
    key: Key,
    phase: Phase,
    protection: Protection,
    writer: RecordWriter,
    reader: RecordReader,
    /// The bytes from the position `acknowledged` on. It stays empty without retransmission.
    unacknowledged: Unacknowledged,
    acknowledged: u64,
    /// The position of the next byte to go out on this socket.
    sent: u64,
    /// The position of the next byte to be read, and how far the peer has been told.
    received: u64,
    reported: u64,
    /// A record must go out soon, even if it has no payload.
    owes_record: bool,
    /// The peer waits to hear that we have read up to this position.
    answer_at: Option<u64>,
    /// This process is about to exit, so it waits for every acknowledgement.
    is_leaving: bool,
    /// What had been acknowledged when a body had to wait for the window.
    wanted_since: Option<u64>,
    /// The next [`send`](Self::send) may borrow its second part.
    may_borrow: bool,
    /// The number of our last dial, and of the peer's last that we know of.
    dials: u64,
    peers_dials: u64,
    has_opened: bool,
    /// What was on its way when the last socket opened, if one has.
    backlog: Option<Backlog>,
    /// The socket before this one got something through, or had nothing to carry.
    has_progressed: bool,
    /// What a read has met after it had some bytes to return.
    error: Option<io::Error>,
    pub mishaps: Mishaps,
}

/// The `len` bytes at `offset` of two slices that follow each other.
fn range_of([first, second]: [&[u8]; 2], offset: usize, len: usize) -> [&[u8]; 2] {
    let (first, second) = (&first[offset.min(first.len())..], &second[offset.saturating_sub(first.len())..]);
    [&first[..len.min(first.len())], &second[..len.saturating_sub(first.len())]]
}

impl Session {
    pub fn new(policy: Policy, key: Key) -> Session {
        Session {
            policy,
            key,
            phase: Phase::Down,
            protection: Protection::None,
            writer: RecordWriter::default(),
            reader: RecordReader::new(),
            unacknowledged: Unacknowledged::new(policy.window),
            acknowledged: 0,
            sent: 0,
            received: 0,
            reported: 0,
            owes_record: false,
            is_leaving: false,
            answer_at: None,
            wanted_since: None,
            may_borrow: false,
            dials: 0,
            peers_dials: 0,
            has_opened: false,
            backlog: None,
            has_progressed: false,
            error: None,
            mishaps: Mishaps::default(),
        }
    }

    /// The position behind the last byte that it has taken.
    #[inline]
    fn end(&self) -> u64 {
        self.acknowledged + self.unacknowledged.len() as u64
    }

    /// Whether the socket has every byte that the session has taken.
    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.is_open() && self.writer.queue.is_empty() && self.sent == self.end()
    }

    /// Whether the peer has said that it has every byte, or will never be asked.
    pub fn is_confirmed(&self) -> bool {
        self.unacknowledged.len() == 0
    }

    /// Whether [`send`](Self::send) would take some bytes.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.is_flushed() && self.unacknowledged.len() < self.policy.window
    }

    /// Whether the next read fails, even if the socket has nothing new.
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    /// Whether [`flush`](Self::flush) has an acknowledgement to write.
    #[inline]
    pub fn owes_record(&self) -> bool {
        self.owes_record
    }

    /// Whether a handshake has been completed since the last call. There may be bytes to [`flush`](Self::flush) then.
    #[inline]
    pub fn take_opened(&mut self) -> bool {
        std::mem::take(&mut self.has_opened)
    }

    pub fn prepare_to_exit(&mut self) {
        (self.is_leaving, self.owes_record) = (true, self.owes_record || !self.is_confirmed());
    }

    /// The word for the next record.
    #[inline]
    fn acknowledgement(&mut self, waits: bool) -> u64 {
        (self.reported, self.owes_record) = (self.received, false);
        self.received | if waits { ANSWER_NOW } else { 0 }
    }

    /// Writes what it holds, as far as the socket takes it: the handshake, bytes to send again, an acknowledgement.
    #[inline(never)]
    pub fn flush(&mut self, socket: &mut impl Output) -> io::Result<()> {
        self.writer.queue.flush(socket)?;
        while self.is_open() && self.writer.queue.is_empty() && (self.sent < self.end() || self.owes_record) {
            let len = ((self.end() - self.sent) as usize).min(self.protection.longest_payload());
            let header = (self.sent, self.acknowledgement(self.is_leaving && !self.is_confirmed()));
            let offset = (self.sent - self.acknowledged) as usize;
            let payload =
                if len == 0 { [&[][..]; 2] } else { range_of(self.unacknowledged.as_slices(), offset, len) };
            self.writer.write(socket, &mut self.protection, header, payload)?;
            self.sent += len as u64;
        }
        Ok(())
    }

    /// As [`Output::send`]. It takes nothing while the window is full or the socket is not open.
    #[inline(never)]
    pub fn send(&mut self, socket: &mut impl Output, bytes: [&[u8]; 2]) -> io::Result<usize> {
        if !self.is_flushed() {
            self.flush(socket)?;
        }
        let (total, mut taken) = (bytes[0].len() + bytes[1].len(), 0);
        let borrows = std::mem::take(&mut self.may_borrow);
        while taken < total && self.has_room() {
            let room = self.policy.window - self.unacknowledged.len();
            let len = (total - taken).min(room).min(self.protection.longest_payload());
            let waits = self.policy.retransmit && (self.is_leaving || (borrows && taken + len == total));
            let header = (self.sent, self.acknowledgement(waits));
            let payload = range_of(bytes, taken, len);
            self.writer.write(socket, &mut self.protection, header, payload)?;
            // The receiver is at work on the record while this copy is made.
            self.keep(payload, borrows);
            taken += len;
        }
        Ok(taken)
    }

    #[inline]
    fn keep(&mut self, [first, second]: [&[u8]; 2], borrows: bool) {
        self.sent += (first.len() + second.len()) as u64;
        if !self.policy.retransmit {
            self.acknowledged = self.sent;
            return;
        }
        self.unacknowledged.push(first);
        if borrows && !second.is_empty() {
            // SAFETY: whoever has called `offer_loan` keeps the second part of this send until the loans have ended.
            unsafe { self.unacknowledged.push_lent(second) }
        } else {
            self.unacknowledged.push(second);
        }
    }

    /// Whether a long body had better wait for acknowledgements, since the window would cut it. They are sure to come.
    pub fn would_cut(&mut self, len: usize) -> bool {
        let cuts = len <= self.policy.window / 2 && self.unacknowledged.len() + len > self.policy.window;
        self.wanted_since = self.wanted_since.or(cuts.then_some(self.acknowledged));
        cuts
    }

    /// Whether the window has moved since it last would have cut a body.
    #[inline]
    pub fn take_released_room(&mut self) -> bool {
        self.wanted_since.take_if(|since| *since < self.acknowledged).is_some()
    }

    /// Lets the next send keep its second part with no copy, if that is `len` bytes and so worth it.
    ///
    /// # Safety
    /// That part must stay readable and unchanged while the session [has loans](Self::has_loans).
    pub unsafe fn offer_loan(&mut self, len: usize) {
        self.may_borrow = len >= self.policy.window / LENT_SHARES;
    }

    #[inline]
    pub fn has_loans(&self) -> bool {
        self.unacknowledged.has_loans()
    }

    /// Counts a poll, and copies what is lent if it has waited enough or the process is about to sleep.
    pub fn poll_loans(&mut self, is_last: bool) {
        if self.unacknowledged.is_wait_over() || is_last {
            self.unacknowledged.copy_loans();
        }
    }

    /// Lets go of the bytes before `position`.
    #[inline]
    fn release(&mut self, position: u64) {
        self.unacknowledged.release((position - self.acknowledged) as usize);
        self.acknowledged = position;
    }

    /// As [`Read::read_vectored`]. It returns only bytes that have passed their check. Damage
    /// is an error of the kind `InvalidData`, and the stream's end one of the kind `UnexpectedEof`.
    #[inline(never)]
    pub fn read(&mut self, socket: &mut impl Read, into: &mut [IoSliceMut]) -> io::Result<usize> {
        let before = self.received;
        let outcome = self.error.take().map_or_else(|| self.read_into(socket, into), Err);
        let owed = (self.received - self.reported) as usize;
        let is_awaited = self.answer_at.take_if(|position| *position <= self.received).is_some();
        self.owes_record |=
            self.policy.retransmit && (is_awaited || owed > self.policy.window / WINDOW_SHARES);
        match outcome {
            Err(error) if self.received == before => return Err(error),
            Err(error) if error.kind() != ErrorKind::WouldBlock => self.error = Some(error),
            _ => {}
        }
        Ok((self.received - before) as usize)
    }

    #[inline(always)]
    fn read_into(&mut self, socket: &mut impl Read, into: &mut [IoSliceMut]) -> io::Result<()> {
        let (before, mut is_dry) = (self.received, false);
        for mut room in into.iter_mut().map(|it| &mut **it) {
            while !room.is_empty() {
                let mut got = self.reader.take_payload(&self.protection, room);
                if got == 0 {
                    got = match self.advance(room)? {
                        Some(got) => got,
                        // With no bytes to return, only the socket's `WouldBlock` shows that its end has not come.
                        None if is_dry && self.received > before => return Ok(()),
                        None => {
                            (got, is_dry) = retry(|| self.reader.fill(socket, &self.protection, room))?;
                            got
                        }
                    };
                }
                self.received += got as u64;
                room = &mut room[got..];
            }
        }
        Ok(())
    }

    /// Takes the handshake, or starts on the next record. Returns how many bytes that has put into `room`, or `None` if
    /// more must come first.
    #[inline]
    fn advance(&mut self, room: &mut [u8]) -> io::Result<Option<usize>> {
        if !self.is_open() {
            return Ok(self.read_handshake()?.then_some(0));
        }
        let Some(record) = self.reader.next_record(&mut self.protection, self.received, room)? else {
            return Ok(None);
        };
        if self.policy.retransmit {
            let position = record.acknowledgement & !ANSWER_NOW;
            if !(self.acknowledged..=self.sent).contains(&position) {
                return Err(damaged());
            }
            self.release(position);
            if record.acknowledgement & ANSWER_NOW != 0 {
                // An earlier record that has asked is read by now.
                self.owes_record |= self.answer_at.replace(self.received + record.len as u64).is_some();
            }
        }
        Ok(Some(record.taken))
    }
}
