//! Cuts a session's bytes into records, and checks the records that arrive.
//!
//! A record starts with its payload's length and a check of that length. Next comes either the acknowledgement, a
//! CRC-32 and the payload, or one message of Noise that holds the acknowledgement and the payload.

use std::io::{self, ErrorKind, IoSliceMut, Read};

use rmpi_control::noise::{self, Cipher};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::tcp::network::Output;
use crate::tcp::queue::SendQueue;
use crate::tcp::reader::{LONGEST_BODY, PREFIX};

/// The longest payload that is checked. Damage costs a whole record, and this one just fits a segment of 64 KiB.
const LONGEST_CHECKED: usize = 64_000;
/// The bytes that are read at once, if payloads are checked.
const READ_AHEAD: usize = 256 << 10;
/// A shorter payload is copied behind its header, which is cheaper than a second part for the system call.
const SHORTEST_BORROWED: usize = 4 << 10;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Length {
    len: U32,
    check: U32,
}

/// What follows the length, unless the record is encrypted.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Fields {
    acknowledgement: U64,
    /// Zero unless payloads are summed.
    sum: U32,
}

const HEADER: usize = size_of::<Length>() + size_of::<Fields>();
const ACKNOWLEDGEMENT: usize = size_of::<U64>();

/// How payloads are checked.
pub enum Protection {
    None,
    Checksum,
    Encryption(Box<Cipher>),
}

impl Protection {
    pub fn longest_payload(&self) -> usize {
        if matches!(self, Protection::None) { PREFIX + LONGEST_BODY } else { LONGEST_CHECKED }
    }
}

/// It covers the payload's position in the stream, so a record that is lost or repeated whole fails it too.
fn check(len: u32, position: u64) -> u32 {
    !(len ^ (position as u32).rotate_left(20)).wrapping_mul(0x9e37_79b1).rotate_left(16)
}

fn sum(acknowledgement: U64, payload: [&[u8]; 2]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    [acknowledgement.as_bytes(), payload[0], payload[1]].iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

pub fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "data was damaged or tampered with in transit")
}

#[derive(Default)]
pub struct RecordWriter {
    pub queue: SendQueue,
    plaintext: Vec<u8>,
}

impl RecordWriter {
    /// Sends one record, whose payload is given in two parts and starts at `position`.
    #[inline]
    pub fn write(
        &mut self,
        socket: &mut impl Output,
        protection: &mut Protection,
        (position, acknowledgement): (u64, u64),
        payload @ [first, second]: [&[u8]; 2],
    ) -> io::Result<()> {
        let (len, acknowledgement) = ((first.len() + second.len()) as u32, U64::new(acknowledgement));
        let out = &mut self.queue.bytes;
        out.extend_from_slice(Length { len: len.into(), check: check(len, position).into() }.as_bytes());
        let sum = match protection {
            Protection::None => 0,
            Protection::Checksum => sum(acknowledgement, payload),
            Protection::Encryption(cipher) => {
                self.plaintext.clear();
                [acknowledgement.as_bytes(), first, second].iter().for_each(|it| self.plaintext.extend(*it));
                let start = out.len();
                out.resize(start + self.plaintext.len() + noise::TAG, 0);
                cipher.seal(&self.plaintext, &mut out[start..]);
                return self.queue.flush(socket);
            }
        };
        out.extend_from_slice(Fields { acknowledgement, sum: sum.into() }.as_bytes());
        let [copied, borrowed] =
            if second.is_empty() && first.len() >= SHORTEST_BORROWED { [second, first] } else { payload };
        out.extend_from_slice(copied);
        self.queue.write(socket, borrowed)
    }
}

pub struct RecordReader {
    /// What has come off the socket. The bytes from `start` to `end` have yet to be taken.
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
    /// The content of the last encrypted record.
    plaintext: Vec<u8>,
    /// The bytes of the current record's payload that have yet to be taken.
    left: usize,
}

impl RecordReader {
    pub fn new() -> RecordReader {
        RecordReader { buffer: vec![0; READ_AHEAD].into(), start: 0, end: 0, plaintext: Vec::new(), left: 0 }
    }

    /// Drops what has come off an earlier socket.
    pub fn clear(&mut self) {
        (self.start, self.end, self.left) = (0, 0, 0);
    }

    /// The next `len` bytes as they are, if they have come.
    pub fn take_raw(&mut self, len: usize) -> Option<&[u8]> {
        let bytes = self.buffer[self.start..self.end].get(..len)?;
        self.start += len;
        Some(bytes)
    }

    /// Starts on the next record, once the last one's payload has been taken and enough has come to check this one.
    /// Returns its acknowledgement.
    #[inline]
    pub fn next_record(&mut self, protection: &mut Protection, position: u64) -> io::Result<Option<u64>> {
        let bytes = if self.left == 0 { &self.buffer[self.start..self.end] } else { &[] };
        let Ok((length, rest)) = Length::read_from_prefix(bytes) else { return Ok(None) };
        let len = length.len.get() as usize;
        if length.check != check(length.len.get(), position) || len > protection.longest_payload() {
            return Err(damaged());
        }
        if let Protection::Encryption(cipher) = protection {
            let Some(message) = rest.get(..ACKNOWLEDGEMENT + len + noise::TAG) else { return Ok(None) };
            self.plaintext.resize(ACKNOWLEDGEMENT + len, 0);
            cipher.open(message, &mut self.plaintext)?;
            (self.start, self.left) = (self.start + size_of::<Length>() + message.len(), len);
            return Ok(self.plaintext.first_chunk().copied().map(u64::from_le_bytes));
        }
        let Ok((fields, rest)) = Fields::read_from_prefix(rest) else { return Ok(None) };
        if matches!(protection, Protection::Checksum) {
            let Some(payload) = rest.get(..len) else { return Ok(None) };
            if fields.sum != sum(fields.acknowledgement, [payload, &[]]) {
                return Err(damaged());
            }
        }
        (self.start, self.left) = (self.start + HEADER, len);
        Ok(Some(fields.acknowledgement.get()))
    }

    /// Copies as much of the current record's payload as has come and fits.
    #[inline]
    pub fn take_payload(&mut self, protection: &Protection, into: &mut [u8]) -> usize {
        let mut len = self.left.min(into.len());
        if matches!(protection, Protection::Encryption(_)) {
            into[..len].copy_from_slice(&self.plaintext[self.plaintext.len() - self.left..][..len]);
        } else {
            len = len.min(self.end - self.start);
            into[..len].copy_from_slice(&self.buffer[self.start..][..len]);
            self.start += len;
        }
        self.left -= len;
        len
    }

    /// Reads the socket once, when nothing more can be taken. A payload that needs no check goes straight to `into`.
    /// Returns how much did, and whether the socket has run dry.
    #[inline]
    pub fn fill(
        &mut self,
        socket: &mut impl Read,
        protection: &Protection,
        into: &mut [u8],
    ) -> io::Result<(usize, bool)> {
        if self.start == self.end || self.start > READ_AHEAD / 2 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let direct = self.left.min(into.len());
        let ahead = match protection {
            // Whatever is read ahead is copied twice.
            Protection::None => HEADER + PREFIX + (into.len() - direct),
            Protection::Checksum | Protection::Encryption(_) => READ_AHEAD,
        };
        let room = &mut self.buffer[self.end..READ_AHEAD.min(self.end + ahead)];
        let asked = direct + room.len();
        let got = match direct {
            0 => socket.read(room)?,
            _ => socket.read_vectored(&mut [IoSliceMut::new(&mut into[..direct]), IoSliceMut::new(room)])?,
        };
        if got == 0 {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "the other end closed it"));
        }
        (self.left, self.end) = (self.left - got.min(direct), self.end + got.saturating_sub(direct));
        Ok((got.min(direct), got < asked))
    }
}
