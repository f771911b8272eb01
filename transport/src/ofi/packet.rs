//! A packet is one message of libfabric's: a header, and then frames. Each frame is a prefix and its body.

use rmpi_control::{Key, ProcessName};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::frame::{GRAIN, Head};

/// The longest packet. With the headers below it, it fills just two of the kernel's largest TCP segments.
pub const PACKET: usize = (128 << 10) - 200;
/// The longest body in a packet, which leaves room for a short frame before it.
pub const LONGEST_BODY: usize = (PACKET - HEADER - 2 * PREFIX - 32) / GRAIN * GRAIN;
/// The longest [tail](super::tail). Longer ones save calls, and keep control frames waiting longer.
pub const LONGEST_TAIL: usize = 1 << 20;
/// Set in the position of a packet whose last frame has a tail. Costs are even, so the bit is free.
pub const HAS_TAIL: u32 = 1;
/// What a packet takes of the window besides its bytes, since a provider may keep it in a larger buffer.
const OVERHEAD: usize = 512;

/// The start of a packet.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    /// The sender's [`token`].
    pub token: u64,
    /// The [`cost`] of the packets that it has sent this receiver before. It wraps around.
    pub position: u32,
    /// The cost of those that it has received from there, without a gap.
    pub acknowledged: u32,
}

/// The start of a frame.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Prefix {
    /// The bytes of the body that follow here, and those that come as a tail.
    pub len: u32,
    pub tail: u32,
    pub head: Head,
}

pub const HEADER: usize = size_of::<Header>();
pub const PREFIX: usize = size_of::<Prefix>();

/// How far a packet of `len` bytes moves the position. One with no frames only acknowledges, and is free.
#[inline]
pub fn cost(len: usize) -> u32 {
    if len == HEADER { 0 } else { (len + OVERHEAD).next_multiple_of(2) as u32 }
}

/// Names a sender. Only those who know the key can compute it. Within a job, tokens differ in their upper half by the
/// senders' indices, so a receiver needs no table of them.
pub fn token(key: &Key, sender: ProcessName) -> u64 {
    let proof = key.prove(&[b"ofi", &sender.job.0.to_le_bytes()]);
    u64::from_le_bytes(std::array::from_fn(|at| proof[at])) ^ u64::from(sender.index) << 32
}

/// The index of the sender that `token` names, if that is of the job whose first process has the token `first`.
#[inline]
pub fn index_in_job(token: u64, first: u64) -> Option<u32> {
    (token as u32 == first as u32).then_some(((token ^ first) >> 32) as u32)
}

/// The prefix and the body of the frame that `bytes` start with, unless it runs past their end.
#[inline]
pub fn first_frame(bytes: &[u8]) -> Option<(Prefix, &[u8])> {
    let (prefix, rest) = Prefix::read_from_prefix(bytes).ok()?;
    Some((prefix, rest.get(..prefix.len as usize)?))
}
