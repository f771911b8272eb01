//! Moves a session to a new socket.
//!
//! The caller sends a greeting that holds the number of its dial, and a message of Noise. The listener answers with
//! another. Each of those holds a [`Status`]. No payload is sent before that, so when both ends dial at once, one of
//! the two sockets is simply dropped.

use std::io::{self, ErrorKind};
use std::mem;

use rmpi_control::ProcessName;
use rmpi_control::handshake::{Greeting, Nonce, Purpose};
use rmpi_control::noise::{self, Cipher, Initiator, Responder};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Session;
use super::record::{Protection, damaged};

/// The peer's dials that are refused for the sake of one of ours.
const MOST_REFUSALS: u32 = 2;

pub enum Phase {
    /// There is no socket.
    Down,
    /// We have dialled, and wait for the answer. It counts the peer's dials that have come meanwhile.
    Calling(Initiator, u32),
    /// We have accepted this greeting, and wait for the message behind it.
    Answering(Greeting),
    Open,
}

/// What each end tells the other.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Status {
    /// The positions behind the last byte that it has received, and the last that it has sent.
    received: U64,
    end: U64,
    /// The number of its last dial. A greeting of that or an earlier one is void, should it still arrive.
    dials: U64,
    /// How many damaged records it has met.
    damaged: U64,
}

/// For each direction that had bytes to send again, the position of the first.
#[derive(Clone, Copy)]
pub struct Backlog {
    incoming: Option<u64>,
    outgoing: Option<u64>,
}

fn dial_of(greeting: &Greeting) -> u64 {
    u128::from_le_bytes(greeting.nonce()) as u64
}

impl Session {
    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    /// Whether our dial is still worth waiting for, when another of the peer's crosses it. A peer that keeps dialling
    /// has lost ours, though our kernel may not know.
    pub fn insists_on_own_dial(&mut self) -> bool {
        let Phase::Calling(_, refusals) = &mut self.phase else { return false };
        *refusals += 1;
        *refusals <= MOST_REFUSALS || !self.policy.retransmit
    }

    pub fn has_been_open(&self) -> bool {
        self.backlog.is_some()
    }

    /// Whether another socket may take this one's place.
    pub fn may_reconnect(&self) -> bool {
        self.policy.retransmit || !self.has_been_open()
    }

    /// Whether a valid greeting is neither a replay, nor of a dial that the peer has given up.
    pub fn welcomes(&self, greeting: &Greeting) -> bool {
        self.may_reconnect() && dial_of(greeting) > self.peers_dials
    }

    fn status(&self) -> Status {
        let [received, end, dials, damaged] =
            [self.received, self.end(), self.dials, self.mishaps.damaged_here].map(U64::new);
        Status { received, end, dials, damaged }
    }

    /// Whether bytes that were lost with the last socket have not got through on this one either.
    fn is_stalled(&self) -> bool {
        self.backlog
            .is_some_and(|it| it.incoming == Some(self.received) || it.outgoing == Some(self.acknowledged))
    }

    /// Forgets the socket, which has failed for `cause` or is being replaced. Returns whether the link has got
    /// anything through since the call before.
    pub fn disconnect(&mut self, cause: Option<&io::Error>) -> bool {
        let was_open = matches!(mem::replace(&mut self.phase, Phase::Down), Phase::Open);
        let is_damage = was_open && cause.is_some_and(|cause| cause.kind() == ErrorKind::InvalidData);
        self.mishaps.damaged_here += u64::from(is_damage);
        (self.protection, self.error, self.owes_record) = (Protection::None, None, false);
        self.answer_at = None;
        self.unacknowledged.copy_loans();
        self.writer.queue.clear();
        self.reader.clear();
        mem::take(&mut self.has_progressed) || (was_open && !self.is_stalled())
    }

    /// Starts on a socket that we have dialled.
    pub fn call(&mut self, purpose: Purpose, me: ProcessName, mut nonce: Nonce) -> io::Result<()> {
        self.dials += 1;
        nonce[..size_of::<u64>()].copy_from_slice(&self.dials.to_le_bytes());
        let greeting = Greeting::from_process(&self.key, purpose, me, nonce).to_bytes();
        let (initiator, message) = Initiator::start(&self.key, &greeting, self.status().as_bytes())?;
        self.writer.queue.bytes.extend(greeting.iter().chain(&message));
        self.phase = Phase::Calling(initiator, 0);
        Ok(())
    }

    /// Starts on a socket that the peer has dialled.
    pub fn accept(&mut self, greeting: Greeting) {
        self.peers_dials = dial_of(&greeting);
        self.phase = Phase::Answering(greeting);
    }

    /// Takes the peer's message of the handshake. Returns `false` if that has not come yet.
    #[cold]
    pub(super) fn read_handshake(&mut self) -> io::Result<bool> {
        let ours = self.status();
        let Some(message) = self.reader.take_raw(noise::HANDSHAKE + size_of::<Status>()) else {
            return Ok(false);
        };
        let (cipher, theirs) = match mem::replace(&mut self.phase, Phase::Down) {
            Phase::Calling(initiator, _) => initiator.finish(message)?,
            Phase::Answering(greeting) => {
                let (responder, theirs) = Responder::read(&self.key, &greeting.to_bytes(), message)?;
                let (cipher, answer) = responder.answer(ours.as_bytes())?;
                self.writer.queue.bytes.extend(answer);
                (cipher, theirs)
            }
            Phase::Down | Phase::Open => unreachable!("only a new socket is read for a handshake"),
        };
        self.open(cipher, Status::read_from_bytes(&theirs).expect("the message has this length"))
            .map(|()| true)
    }

    fn open(&mut self, cipher: Cipher, theirs: Status) -> io::Result<()> {
        let resumed = theirs.received.get();
        if !(self.acknowledged..=self.end()).contains(&resumed) {
            return Err(damaged());
        }
        self.release(resumed);
        (self.sent, self.reported, self.phase) = (resumed, self.received, Phase::Open);
        self.protection = match self.policy {
            policy if policy.encrypt => Protection::Encryption(cipher.into()),
            policy if policy.checksum => Protection::Checksum,
            _ => Protection::None,
        };
        self.peers_dials = self.peers_dials.max(theirs.dials.get());
        self.mishaps.reconnections += u64::from(self.has_been_open());
        self.mishaps.damaged_there = theirs.damaged.get();
        (self.has_opened, self.has_progressed) = (true, !self.is_stalled());
        self.backlog = Some(Backlog {
            incoming: (self.received < theirs.end.get()).then_some(self.received),
            outgoing: (resumed < self.end()).then_some(resumed),
        });
        Ok(())
    }
}
