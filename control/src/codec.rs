//! The encoding of control messages, and its framing on a stream.
//!
//! A frame is a little-endian 32-bit length and that many bytes.

use std::io::{self, Read};

use bincode::config::{self, Config};
use serde::{Serialize, de::DeserializeOwned};

/// The most bytes in one control message. It bounds what a damaged length can make us allocate.
pub const LIMIT: usize = 64 << 20;

const PREFIX: usize = size_of::<u32>();

fn format() -> impl Config {
    config::standard().with_limit::<LIMIT>()
}

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("malformed control message: {}", cause.to_string()))
}

fn append<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, out, format()).expect("control messages are plain data");
}

/// The bytes of `value`.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    append(value, &mut bytes);
    bytes
}

/// The value that fills `bytes` exactly.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    match bincode::serde::decode_from_slice(bytes, format()).map_err(invalid)? {
        (value, used) if used == bytes.len() => Ok(value),
        (_, used) => Err(invalid(format_args!("{} bytes follow its end", bytes.len() - used))),
    }
}

/// `value` as one frame. The reader refuses it if it is longer than [`LIMIT`].
pub fn frame<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = vec![0; PREFIX];
    append(value, &mut bytes);
    let length = u32::try_from(bytes.len() - PREFIX).unwrap_or(u32::MAX);
    bytes[..PREFIX].copy_from_slice(&length.to_le_bytes());
    bytes
}

fn length(prefix: [u8; PREFIX]) -> io::Result<usize> {
    match u32::from_le_bytes(prefix) as usize {
        length @ ..=LIMIT => Ok(length),
        length => Err(invalid(format_args!("it claims {length} bytes, and the limit is {LIMIT}"))),
    }
}

/// The first frame of `bytes` and its size, or `None` while it is incomplete.
pub fn split_frame<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<Option<(T, usize)>> {
    let Some((prefix, rest)) = bytes.split_first_chunk() else { return Ok(None) };
    let Some(body) = rest.get(..length(*prefix)?) else { return Ok(None) };
    Ok(Some((decode(body)?, PREFIX + body.len())))
}

/// Reads one frame from a blocking stream, and nothing past it.
pub fn read_frame<T: DeserializeOwned>(mut stream: impl Read) -> io::Result<T> {
    let mut prefix = [0; PREFIX];
    stream.read_exact(&mut prefix)?;
    let mut body = vec![0; length(prefix)?];
    stream.read_exact(&mut body)?;
    decode(&body)
}
