//! Cuts a session's bytes into records, and checks the records that arrive.
//!
//! A record is a header and a payload. An encrypted payload is one message of Noise, with the header as its associated
//! data.

use std::io::{self, ErrorKind, IoSliceMut, Read};

use rmpi_control::noise::{self, Cipher};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::frame::WHOLE_BODY;
use crate::tcp::network::Output;
use crate::tcp::queue::SendQueue;
use crate::tcp::reader::{LONGEST_BODY, PREFIX};

/// The longest payload that is checked. Damage costs a whole record, and this one just fits a segment of 64 KiB.
const LONGEST_CHECKED: usize = 64_000;
/// The bytes that are read at once, if payloads are checked.
const READ_AHEAD: usize = 256 << 10;
/// A shorter payload is copied behind its header, which is cheaper than a second part for the system call.
const SHORTEST_BORROWED: usize = WHOLE_BODY + PREFIX + 1;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    /// The payload's length, and a [`check`] of that.
    len: U32,
    check: U32,
    acknowledgement: U64,
    /// Zero unless payloads are summed.
    sum: U32,
}

const HEADER: usize = size_of::<Header>();

/// A record that has passed its checks.
pub struct Record {
    pub acknowledgement: u64,
    /// Its payload's length, and how much of that has been taken already.
    pub len: usize,
    pub taken: usize,
}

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
    #[inline(always)]
    pub fn write(
        &mut self,
        socket: &mut impl Output,
        protection: &mut Protection,
        (position, acknowledgement): (u64, u64),
        payload @ [first, second]: [&[u8]; 2],
    ) -> io::Result<()> {
        let (len, acknowledgement) = ((first.len() + second.len()) as u32, U64::new(acknowledgement));
        let sum = if matches!(protection, Protection::Checksum) { sum(acknowledgement, payload) } else { 0 };
        let header =
            Header { len: len.into(), check: check(len, position).into(), acknowledgement, sum: sum.into() };
        let out = &mut self.queue.bytes;
        out.extend_from_slice(header.as_bytes());
        if let Protection::Encryption(cipher) = protection {
            let plaintext = match payload {
                [whole, []] | [[], whole] => whole,
                _ => {
                    self.plaintext.clear();
                    payload.iter().for_each(|part| self.plaintext.extend_from_slice(part));
                    &self.plaintext
                }
            };
            let start = out.len();
            out.resize(start + plaintext.len() + noise::TAG, 0);
            cipher.seal(header.as_bytes(), plaintext, &mut out[start..]);
            return self.queue.flush(socket);
        }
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
    /// An encrypted payload goes straight `into` the caller's memory, if it fits.
    #[inline]
    pub fn next_record(
        &mut self,
        protection: &mut Protection,
        position: u64,
        into: &mut [u8],
    ) -> io::Result<Option<Record>> {
        let bytes = if self.left == 0 { &self.buffer[self.start..self.end] } else { &[] };
        let Ok((header, rest)) = Header::read_from_prefix(bytes) else { return Ok(None) };
        let (len, mut taken) = (header.len.get() as usize, 0);
        if header.check != check(header.len.get(), position) || len > protection.longest_payload() {
            return Err(damaged());
        }
        match protection {
            Protection::None => {}
            Protection::Checksum => match rest.get(..len) {
                None => return Ok(None),
                Some(payload) if header.sum != sum(header.acknowledgement, [payload, &[]]) => {
                    return Err(damaged());
                }
                Some(_) => {}
            },
            Protection::Encryption(cipher) => {
                let Some(message) = rest.get(..len + noise::TAG) else { return Ok(None) };
                if len <= into.len() {
                    cipher.open(header.as_bytes(), message, into)?;
                    taken = len;
                } else {
                    self.plaintext.resize(len, 0);
                    cipher.open(header.as_bytes(), message, &mut self.plaintext)?;
                }
                self.start += message.len();
            }
        }
        (self.start, self.left) = (self.start + HEADER, len - taken);
        Ok(Some(Record { acknowledgement: header.acknowledgement.get(), len, taken }))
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
    #[inline(always)]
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
