//! The records in which an encrypted control connection carries its bytes. It does no I/O.
//!
//! A record is its length in 16 bits, sealed, and then its body, sealed. So a damaged length is noticed at once, and
//! does not leave the reader waiting for bytes that never come.

use std::io;

use crate::noise::{Cipher, TAG};

/// The most bytes in a record. A short record is likelier to get through a link that damages packets.
pub const LONGEST: usize = 8 << 10;

const LENGTH: usize = size_of::<u16>();

/// Both directions of a connection.
pub struct Records {
    cipher: Cipher,
    /// The length of the body that is to be opened next, once it is known.
    body: Option<usize>,
}

impl Records {
    /// Takes over from a handshake.
    pub fn new(cipher: Cipher) -> Records {
        Records { cipher, body: None }
    }

    /// Appends the record for `body`, of at most [`LONGEST`] bytes.
    pub fn seal(&mut self, body: &[u8], out: &mut Vec<u8>) {
        for part in [&(body.len() as u16).to_le_bytes(), body] {
            let start = out.len();
            out.resize(start + part.len() + TAG, 0);
            self.cipher.seal(&[], part, &mut out[start..]);
        }
    }

    /// How many bytes [`open`](Self::open) takes next.
    pub fn wanted(&self) -> usize {
        self.body.unwrap_or(LENGTH) + TAG
    }

    /// Opens the next part of a record, and returns the body after its last.
    pub fn open(&mut self, sealed: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let mut part = vec![0; self.wanted() - TAG];
        self.cipher.open(&[], sealed, &mut part)?;
        if self.body.take().is_some() {
            return Ok(Some(part));
        }
        self.body = Some(u16::from_le_bytes([part[0], part[1]]).into());
        Ok(None)
    }
}
