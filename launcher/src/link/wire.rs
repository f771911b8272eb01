//! One encrypted connection of a link, and the parent's side of its handshake.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rmpi_control::Key;
use rmpi_control::handshake::Greeting;
use rmpi_control::noise::{Cipher, HANDSHAKE, Responder};
use rmpi_control::records::Records;

use crate::sys::connection::Connection;

pub struct Wire {
    pub(super) connection: Connection,
    records: Records,
}

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.connection.as_fd()
    }
}

impl Wire {
    pub(super) fn new(connection: Connection, cipher: Cipher) -> Wire {
        Wire { connection, records: Records::new(cipher) }
    }

    pub(super) fn send(&mut self, body: &[u8]) {
        let mut record = Vec::new();
        self.records.seal(body, &mut record);
        self.connection.send_bytes(&record);
    }

    /// The body of the next record, or `None` until more arrives.
    pub(super) fn receive(&mut self) -> io::Result<Option<Vec<u8>>> {
        while let Some(part) = self.connection.receive_bytes(self.records.wanted())? {
            if let Some(body) = self.records.open(part)? {
                return Ok(Some(body));
            }
        }
        Ok(None)
    }
}

/// A connection whose greeting is valid. That and the handshake's first message could be a replay, and an agent
/// calls on several addresses at once, so the connection counts only once its first record has opened.
pub enum Candidate {
    Greeted(Connection, Key, Greeting),
    Answered(Wire),
}

pub enum Progress {
    Waiting(Candidate),
    /// The connection, and its first record.
    Proven(Wire, Vec<u8>),
    Failed(io::Error),
}

impl Candidate {
    pub fn advance(self) -> Progress {
        match self {
            Candidate::Greeted(mut connection, key, greeting) => {
                let answer = |first| Responder::read(&key, &greeting.to_bytes(), first)?.0.answer(&[]);
                match connection.receive_bytes(HANDSHAKE).and_then(|first| first.map(answer).transpose()) {
                    Ok(None) => Progress::Waiting(Candidate::Greeted(connection, key, greeting)),
                    Ok(Some((cipher, answer))) => {
                        connection.send_bytes(&answer);
                        Candidate::Answered(Wire::new(connection, cipher)).advance()
                    }
                    Err(error) => Progress::Failed(error),
                }
            }
            Candidate::Answered(mut wire) => match wire.receive() {
                Ok(None) => Progress::Waiting(Candidate::Answered(wire)),
                Ok(Some(first)) => Progress::Proven(wire, first),
                Err(error) => {
                    wire.connection.reset();
                    Progress::Failed(error)
                }
            },
        }
    }

    /// Gives up on it. The agent may have chosen it, and must not think that the job is over.
    pub fn reset(self) {
        let (Candidate::Greeted(connection, ..) | Candidate::Answered(Wire { connection, .. })) = self;
        connection.reset();
    }
}
