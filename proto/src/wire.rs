//! The frames of the point-to-point protocol.
//!
//! | message | frames |
//! | --- | --- |
//! | short | `Eager` |
//! | short and synchronous | `EagerSync`, and `Fin` back once a receive has it |
//! | medium | `EagerFirst`, then `EagerMore` until it is complete |
//! | long and contiguous, where there is RDMA | `RtsRdma`, and `Fin` back once the receiver has read it |
//! | any other | `Rts`, `Cts` back, `Data` until it is complete, and `Fin` back if the sender's memory was exposed |

use std::array;
use std::sync::LazyLock;

use rmpi_transport::{HEAD, Head, RemoteAddress};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Envelope;
use crate::ids::{Context, Rank, Tag};

/// What a frame is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// An envelope and all of its data.
    Eager,
    /// An envelope whose data follows at once.
    EagerFirst,
    /// A piece of the data behind the last `EagerFirst`.
    EagerMore,
    /// Ready to send: an envelope whose data waits for a receive.
    Rts,
    /// Clear to send: a receive has matched an `Rts`.
    Cts,
    /// A piece of a rendezvous message. Those are sent in the order of their `Cts` frames, and numbered so.
    Data,
    /// The receiver has all of a message, and will not read the sender's memory again.
    Fin,
    /// Withdraws an `Rts` or an `EagerSync`, if it is still unmatched.
    Cancel,
    /// The message has been withdrawn.
    CancelAck,
    /// Nothing but the credit that every header can carry.
    Credit,
    /// As `Eager`, from a sender that waits for a `Fin`. It has no sums, and names its request in their place.
    EagerSync,
    /// As `Rts`, for data that the receiver may read by RDMA. It then sends a `Fin` in place of the `Cts`.
    RtsRdma,
    /// A piece of a notice, which is for the lane's owner and matches no receive. Its tag is 1 if more follows.
    Notice,
}

/// The bytes of a header that its own sum covers.
const SUMMED: usize = HEAD - size_of::<u32>();

/// In the `bytes` of a `Cancel` that a revocation has caused. The message keeps its place in the queue, so that no later
/// one is received in its stead.
pub const LEAVE_GAP: u64 = 1;

/// The unit of [`Header::credit`].
pub const CREDIT_UNIT: usize = 1024;

/// Starts every frame. All processes of a job have the same byte order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Header {
    /// An envelope's context, or the number of a `Data` frame's message.
    pub context: u64,
    pub source: i32,
    pub tag: i32,
    /// Stands for the type signature, or is zero.
    pub signature: u32,
    kind: u8,
    /// One bit for each optional extension that starts the body. None is defined, so it is zero.
    extensions: u8,
    /// Room for unexpected data that the frame's sender gives back.
    pub credit: u16,
    pub body_sum: u32,
    /// Covers everything above.
    pub head_sum: u32,
}

/// The body of an `RtsRdma`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct RdmaHeader {
    /// The message's length.
    pub bytes: u64,
    /// The index of the sender's request.
    pub request: u32,
    /// The data's CRC-32, if checksums are on.
    pub sum: u32,
    /// Where the data is.
    pub source: RemoteAddress,
}

/// The body of every other frame that carries no data.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct RendezvousHeader {
    /// The message's length.
    pub bytes: u64,
    /// Where the receiver may read it in the sender's memory, or zero.
    pub address: u64,
    /// The index of the sender's request.
    pub request: u64,
}

impl RendezvousHeader {
    /// One that only names a request.
    #[inline]
    pub fn about(request: u32) -> RendezvousHeader {
        RendezvousHeader { request: request.into(), ..RendezvousHeader::default() }
    }
}

impl Header {
    #[inline(always)]
    pub fn new(kind: Kind, envelope: Envelope, signature: u32) -> Header {
        Header {
            context: envelope.context.0,
            source: envelope.source.0,
            tag: envelope.tag.0,
            signature,
            ..Header::bare(kind)
        }
    }

    #[inline(always)]
    pub fn bare(kind: Kind) -> Header {
        Header { kind: kind as u8, ..Header::default() }
    }

    #[inline]
    pub fn eager_sync(envelope: Envelope, signature: u32, request: u32) -> Header {
        Header { body_sum: request, ..Header::new(Kind::EagerSync, envelope, signature) }
    }

    /// The index of the request that sent an `EagerSync`.
    #[inline]
    pub fn request(&self) -> u32 {
        self.body_sum
    }

    #[inline]
    pub fn data(number: u64) -> Header {
        Header { context: number, ..Header::bare(Kind::Data) }
    }

    #[inline(always)]
    pub fn envelope(&self) -> Envelope {
        Envelope { context: Context(self.context), source: Rank(self.source), tag: Tag(self.tag) }
    }

    #[inline(always)]
    pub fn is(&self, kind: Kind) -> bool {
        self.kind == kind as u8
    }

    #[inline]
    pub fn kind(&self) -> Option<Kind> {
        use Kind::*;
        [
            Eager, EagerFirst, EagerMore, Rts, Cts, Data, Fin, Cancel, CancelAck, Credit, EagerSync, RtsRdma,
            Notice,
        ]
        .get(usize::from(self.kind))
        .copied()
    }

    /// What `head_sum` should be.
    #[inline(always)]
    pub fn sum(self) -> u32 {
        let [context, envelope, details, sums] = self.encode();
        sum_of_words(context, envelope, details, sums as u32)
    }

    /// Shifts keep the fields in registers, where a transmutation would pass them through memory.
    #[inline(always)]
    pub fn encode(self) -> Head {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let small = u32::from(self.kind) | u32::from(self.extensions) << 8 | u32::from(self.credit) << 16;
        [
            self.context,
            pair(self.source as u32, self.tag as u32),
            pair(self.signature, small),
            pair(self.body_sum, self.head_sum),
        ]
    }

    #[inline(always)]
    pub fn decode(&[context, envelope, details, sums]: &Head) -> Header {
        Header {
            context,
            source: envelope as i32,
            tag: (envelope >> 32) as i32,
            signature: details as u32,
            kind: (details >> 32) as u8,
            extensions: (details >> 40) as u8,
            credit: (details >> 48) as u16,
            body_sum: sums as u32,
            head_sum: (sums >> 32) as u32,
        }
    }
}

/// For each place in a header, what each value of the byte there adds to the CRC-32.
static PLACES: LazyLock<(u32, [[u32; 256]; SUMMED])> = LazyLock::new(|| {
    let empty = crc32fast::hash(&[0; SUMMED]);
    let share = |place: usize, value: usize| {
        let mut bytes = [0; SUMMED];
        bytes[place] = value as u8;
        crc32fast::hash(&bytes) ^ empty
    };
    (empty, array::from_fn(|place| array::from_fn(|value| share(place, value))))
});

/// The CRC-32 of a header's bytes. The look-ups are independent, which makes it several times as fast as the
/// library is on so few.
#[inline(never)]
fn sum_of_words(first: u64, second: u64, third: u64, last: u32) -> u32 {
    let (empty, places) = &*PLACES;
    let words = [first, second, third, last.into()];
    (0..SUMMED).fold(*empty, |sum, at| sum ^ places[at][usize::from((words[at / 8] >> (at % 8 * 8)) as u8)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_survives_encoding_and_its_sum_is_the_crc_of_its_bytes() {
        for seed in 1..200_u64 {
            let head: Head = array::from_fn(|at| (seed << at).wrapping_mul(0x9e37_79b9_7f4a_7c15));
            let header = Header::decode(&head);
            assert_eq!(header.encode(), head);
            assert_eq!(header.sum(), crc32fast::hash(&head.map(u64::to_le_bytes).as_flattened()[..SUMMED]));
        }
    }
}
