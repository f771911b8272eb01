//! Cuts a byte stream into frames.
//!
//! A frame is its body's length, a check of that length, the head and the body. The check is always
//! there, since a damaged length would otherwise leave the reader waiting for bytes that never come.

use std::io::{self, IoSliceMut, Read};
use std::ptr::NonNull;
use std::slice;

use zerocopy::{IntoBytes, transmute};

use crate::Peer;
use crate::frame::{Fault, Flow, HEAD, Head, Sink, WHOLE_BODY};

/// The bytes of a frame before its body.
pub const PREFIX: usize = 8 + HEAD;
/// The longest body. Longer ones save system calls, and keep control frames waiting longer.
pub const LONGEST_BODY: usize = 512 << 10;
/// The bytes that are read ahead. Whatever part of a long body is among them is copied twice.
const READ_AHEAD: usize = WHOLE_BODY + 2 * PREFIX;
/// The same while the sender is batching, when the system calls that this saves cost more.
const BATCH_READ_AHEAD: usize = 256 << 10;
/// Set in the length of a frame behind which the sender's kernel may be holding more.
const HELD: u32 = 1 << 31;

fn check(word: u32) -> u32 {
    !word.wrapping_mul(0x9e37_79b1).rotate_left(16)
}

/// The bytes that start a frame.
#[inline]
pub fn prefix(head: &Head, len: usize, held: bool) -> [u8; PREFIX] {
    let word = len as u32 | if held { HELD } else { 0 };
    let mut bytes = [0; PREFIX];
    bytes[..4].copy_from_slice(&word.to_le_bytes());
    bytes[4..8].copy_from_slice(&check(word).to_le_bytes());
    bytes[8..].copy_from_slice(head.as_bytes());
    bytes
}

/// A body that is being read into the sink's memory.
struct Placed {
    head: Head,
    start: NonNull<u8>,
    len: usize,
    filled: usize,
}

#[derive(Default)]
pub struct Reader {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    placed: Option<Placed>,
    /// The bytes of the frame at `start`, if the sink has had no place for it.
    unplaced: usize,
    /// The last frame was part of a batch.
    in_batch: bool,
    /// The sender is batching, and its kernel sends the rest when ours acknowledges what came.
    pub owes_acknowledgement: bool,
}

// SAFETY: the only pointer is `Placed::start`. `Sink`'s contract keeps that memory writable until its frame is
// delivered, on whichever thread, and it is used only through `&mut Reader`.
unsafe impl Send for Reader {}

impl Reader {
    /// Whether the stream so far ends with a whole, delivered frame.
    pub fn is_between_frames(&self) -> bool {
        self.start == self.end && self.placed.is_none()
    }

    /// Reads once, after `deliver` has taken all that it can. Returns the bytes read and asked for.
    #[inline(always)]
    pub fn fill(&mut self, mut stream: impl Read) -> io::Result<(usize, usize)> {
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
        }
        let ahead = if self.in_batch { BATCH_READ_AHEAD } else { READ_AHEAD };
        if self.buffer.len() < ahead {
            self.buffer.resize(ahead, 0);
        }
        let Some(placed) = &mut self.placed else {
            let limit = self.buffer.len().min((self.end + ahead).max(self.start + self.unplaced + PREFIX));
            let room = &mut self.buffer[self.end..limit];
            let (got, asked) = (stream.read(room)?, room.len());
            self.end += got;
            return Ok((got, asked));
        };
        let missing = placed.len - placed.filled;
        // SAFETY: `Sink::place` gave `len` bytes that stay writable until their frame is delivered, which has not
        // happened while `self.placed` is set. `filled + missing` is `len`.
        let rest = unsafe { slice::from_raw_parts_mut(placed.start.as_ptr().add(placed.filled), missing) };
        // Taking only the next prefix along lets the next body be placed whole.
        let got = stream
            .read_vectored(&mut [IoSliceMut::new(rest), IoSliceMut::new(&mut self.buffer[..PREFIX])])?;
        placed.filled += got.min(missing);
        self.end = got.saturating_sub(missing);
        Ok((got, missing + PREFIX))
    }

    /// Hands over the frames that are whole, and makes room for the rest of the next one.
    #[inline]
    pub fn deliver(&mut self, from: Peer, sink: &mut impl Sink) -> Result<Flow, Fault> {
        if let Some(placed) = self.placed.take_if(|placed| placed.filled == placed.len) {
            // SAFETY: `Sink`'s contract keeps the `len` bytes valid until the delivery below, and `filled == len`
            // shows that `fill` has written them all.
            let body = unsafe { slice::from_raw_parts(placed.start.as_ptr(), placed.len) };
            if sink.frame(from, &placed.head, body) == Flow::Stop {
                return Ok(Flow::Stop);
            }
        }
        while let Some((prefix, rest)) = self.buffer[self.start..self.end].split_first_chunk::<PREFIX>() {
            let [word, sum] = [0, 4].map(|at| u32::from_le_bytes([0, 1, 2, 3].map(|i| prefix[at + i])));
            let len = (word & !HELD) as usize;
            if sum != check(word) || len > LONGEST_BODY {
                return Err(Fault::Damaged { peer: from });
            }
            (self.in_batch, self.unplaced) = (word & HELD != 0, 0);
            self.owes_acknowledgement |= self.in_batch;
            let head: &Head =
                &transmute!(*prefix.last_chunk::<HEAD>().expect("the prefix ends with the head"));
            if let Some(body) = rest.get(..len) {
                self.start += PREFIX + len;
                if sink.frame(from, head, body) == Flow::Stop {
                    return Ok(Flow::Stop);
                }
            } else if let Some(start) = sink.place(from, head, len) {
                // SAFETY: `Sink::place` has just given `len` writable bytes, which are not in our buffer, and `rest`
                // is shorter than `len` since `get` failed above.
                unsafe { start.as_ptr().copy_from_nonoverlapping(rest.as_ptr(), rest.len()) };
                self.placed = Some(Placed { head: *head, start, len, filled: rest.len() });
                self.start = self.end;
            } else {
                self.unplaced = PREFIX + len;
                self.make_room(PREFIX + len);
                return Ok(Flow::Continue);
            }
        }
        if self.start != self.end {
            self.make_room(PREFIX);
        }
        Ok(Flow::Continue)
    }

    fn make_room(&mut self, frame: usize) {
        if self.start + frame > self.buffer.len() {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            self.buffer.resize(self.buffer.len().max(frame + PREFIX), 0);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Offers a place to the frames whose head starts with an odd byte.
    #[derive(Default)]
    struct Collector {
        frames: Vec<(Head, Vec<u8>)>,
        place: Vec<u8>,
    }

    unsafe impl Sink for Collector {
        fn frame(&mut self, _: Peer, head: &Head, body: &[u8]) -> Flow {
            self.frames.push((*head, body.to_vec()));
            if head[1] % 2 == 1 { Flow::Stop } else { Flow::Continue }
        }

        fn place(&mut self, _: Peer, head: &Head, len: usize) -> Option<NonNull<u8>> {
            self.place = vec![0; len];
            NonNull::new(self.place.as_mut_ptr()).filter(|_| head[0] % 2 == 1)
        }

        fn rdma_done(&mut self, _: u32) {
            unreachable!("TCP has no RDMA")
        }
    }

    fn read(mut bytes: &[u8], cuts: &[usize]) -> Result<Vec<(Head, Vec<u8>)>, Fault> {
        let (mut reader, mut sink) = (Reader::default(), Collector::default());
        for &cut in cuts.iter().cycle() {
            while reader.deliver(Peer(0), &mut sink)? == Flow::Stop {}
            assert!(reader.buffer.len() <= LONGEST_BODY + 2 * PREFIX);
            if bytes.is_empty() {
                break;
            }
            let (got, _) = reader.fill(&bytes[..cut.min(bytes.len())]).unwrap();
            assert!(got > 0);
            bytes = &bytes[got..];
        }
        Ok(sink.frames)
    }

    fn stream(frames: &[(Head, Vec<u8>)]) -> Vec<u8> {
        frames
            .iter()
            .flat_map(|(head, body)| [&prefix(head, body.len(), head[2] % 2 == 1)[..], body].concat())
            .collect()
    }

    fn frames() -> impl Strategy<Value = Vec<(Head, Vec<u8>)>> {
        let body = prop_oneof![0..100usize, 0..40_000usize]
            .prop_map(|len| (0..len).map(|i| (i % 251) as u8).collect());
        vec((any::<Head>(), body), 1..8)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_cut_of_the_stream_gives_the_same_frames(frames in frames(), cuts in vec(1..20_000usize, 1..6)) {
            prop_assert_eq!(read(&stream(&frames), &cuts).unwrap(), frames);
        }

        #[test]
        fn a_damaged_length_is_noticed(frames in frames(), at in 0..8usize, flip in 1..=255u8) {
            let mut bytes = stream(&frames);
            bytes[at] ^= flip;
            let damaged = matches!(read(&bytes, &[1000]), Err(Fault::Damaged { .. }));
            prop_assert!(damaged);
        }

        #[test]
        fn junk_behind_any_length_is_refused_or_bounded(len in any::<u32>(), shift in 0..32u32, junk in vec(any::<u8>(), 0..3000)) {
            let bytes = [&prefix(&Head::default(), (len >> shift) as usize, false)[..], &junk].concat();
            if let Ok(frames) = read(&bytes, &[97]) {
                prop_assert!(frames.iter().map(|(_, body)| PREFIX + body.len()).sum::<usize>() <= bytes.len());
            }
        }
    }
}
