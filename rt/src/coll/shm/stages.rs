//! Does the [`Stage`]s of a schedule, in the groups of a host's tree.
//!
//! A rank that has failed earlier in the collective still takes each stage, so that nobody waits for it. It touches none
//! of its buffers, and marks what it posts, so that those who depend on it fail too.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::region::{CHUNK, ShmColl};
use super::{BCAST_CHUNK, Operands, part, steps};
use crate::base::buffer::Buffer;
use crate::coll::call::Call;
use crate::coll::plan::{Pieces, Read, Span, Stage};
use crate::coll::run::mismatch;
use crate::{Result, Tag, error};

/// How many stages this process has done.
pub static STAGES: AtomicU64 = AtomicU64::new(0);

/// One rank's side of a stage.
pub struct Staging<'a, F> {
    /// The rank's groups, by level.
    pub groups: &'a mut [ShmColl],
    pub call: &'a Call,
    pub tag: Tag,
    /// Where a span is, unless the rank has failed.
    pub memory: Option<F>,
}

impl<F: Fn(Span) -> Buffer> Staging<'_, F> {
    /// # Safety
    /// The buffers that `memory` gives for the stage's spans must be valid.
    pub unsafe fn run(&mut self, stage: &Stage) -> Result<()> {
        STAGES.fetch_add(1, Relaxed);
        // SAFETY: `run`'s caller keeps the spans valid. A reduction is planned only for a kernel's dense data, with an
        // output as long as its input.
        unsafe {
            match *stage {
                Stage::Bcast { ref data, source, ref relays } => self.bcast(data, source, relays),
                Stage::Exchange { level, .. } | Stage::Reduce { level, .. } if self.memory.is_none() => {
                    self.begin(level, usize::MAX);
                    self.groups[level].abstain()
                }
                Stage::Exchange { level, longest, ref post, ref reads } => {
                    self.exchange(level, longest, post, reads)
                }
                Stage::Reduce { level, input, output, is_read_by_others } => {
                    let address = |span| self.memory.as_ref().and_then(|memory| memory(span).as_contiguous());
                    let (len, output) = (input.len, output.and_then(address));
                    let (kernel, input) = self.call.kernel().zip(address(input)).expect("the data is dense");
                    self.begin(level, len);
                    self.groups[level].reduce(Operands { kernel, input, output, len, is_read_by_others })
                }
            }
        }
    }

    fn begin(&mut self, level: usize, total: usize) {
        // With the tag, a stage does not pass for one of the next call, where a rank has chosen another algorithm.
        let mark = (self.call.root.unwrap_or(0) + self.tag.0 as usize) % 128;
        self.groups[level].begin(self.call.code(mark), self.call.signature, total);
    }

    /// Each rank follows the steps of the one before it, so a size that differs is an error only where it does.
    ///
    /// # Safety
    /// The `data` must be readable if there is no `source`, and else writable.
    unsafe fn bcast(
        &mut self,
        data: &Pieces,
        source: Option<(usize, usize)>,
        relays: &[usize],
    ) -> Result<()> {
        let mut sent = if self.memory.is_some() { data.end() } else { 0 };
        if let Some((level, member)) = source {
            self.begin(level, sent);
            sent = self.groups[level].disagreement(member).unwrap_or(sent);
        }
        relays.iter().for_each(|&relay| self.begin(relay, sent));
        let mut is_sound = source.is_some() || self.memory.is_some();
        for step in 0..steps(sent, BCAST_CHUNK) {
            let (bytes, mut chunk) = (part(sent, BCAST_CHUNK, step), None);
            if let Some((level, member)) = source {
                let (found, is_intact) = self.groups[level].await_to_relay(member, step);
                if self.groups[level].has_left() {
                    // The relays are left too, which tells their members the true cause.
                    return self.groups[level].end(1);
                }
                (chunk, is_sound) = (Some(Buffer::bytes(found, bytes.len())), is_sound && is_intact);
            }
            // SAFETY: `part` keeps the range within a chunk, and the source's stays in place until it is released.
            // `bcast`'s caller keeps the data valid.
            unsafe {
                for &relay in relays {
                    let group = &mut self.groups[relay];
                    if !is_sound {
                        group.fail(error!(Other, "the data to pass on is wrong"));
                    }
                    match (&chunk, &self.memory) {
                        (Some(chunk), _) => group.write_from(step, chunk, 0, bytes.len()),
                        (None, Some(memory)) => group.write_pieces(step, data, bytes.clone(), memory),
                        (None, None) => group.write(step, 0, |_| {}),
                    }
                    group.release(step);
                    group.wake_others();
                }
                if let Some((at, memory)) =
                    chunk.and_then(|chunk| chunk.as_contiguous()).zip(self.memory.as_ref())
                {
                    unpack(at, data, bytes, memory);
                }
            }
            source.into_iter().for_each(|(level, _)| self.groups[level].release(step));
        }
        let levels = source.iter().map(|source| &source.0).chain(relays);
        levels.map(|&level| self.groups[level].end(steps(sent, BCAST_CHUNK))).fold(Ok(()), Result::and)
    }

    /// # Safety
    /// The `post` must be readable, and the pieces of the `reads` writable.
    unsafe fn exchange(&mut self, level: usize, longest: usize, post: &Pieces, reads: &[Read]) -> Result<()> {
        self.begin(level, longest);
        let memory = self.memory.as_ref().expect("a rank that has failed abstains");
        // SAFETY: `part` keeps the range within a chunk, and `exchange`'s caller keeps the post readable.
        let write = |group: &mut ShmColl, step| unsafe {
            group.write_pieces(step, post, part(post.end(), CHUNK, step), memory)
        };
        let read = |group: &mut ShmColl, step| {
            for Read { member, posted, to } in reads {
                let (chunk, bytes) = (group.await_chunk(*member, step), part(*posted, CHUNK, step));
                match group.awaited_len(*member, step) {
                    // SAFETY: the chunk has those bytes, and `exchange`'s caller keeps the pieces writable.
                    len if len == bytes.len() => unsafe { unpack(chunk, to, bytes, memory) },
                    len => group.fail(mismatch(group.members[*member], bytes.start + len, *posted)),
                }
            }
        };
        self.groups[level].stream(steps(longest, CHUNK), write, read)
    }
}

impl ShmColl {
    /// Posts `bytes` of a run of pieces.
    ///
    /// # Safety
    /// The pieces must be readable, and cover the range, which is no longer than a chunk.
    unsafe fn write_pieces(
        &mut self,
        step: usize,
        from: &Pieces,
        bytes: Range<usize>,
        memory: impl Fn(Span) -> Buffer,
    ) {
        let len = bytes.len();
        // SAFETY: the caller keeps the pieces readable, and `within` keeps each inside the chunk.
        unsafe {
            match from.within(bytes.clone()).next() {
                Some((_, only)) if only.len == len => self.write_from(step, &memory(only), 0, len),
                _ => self.write(step, len, |chunk| {
                    from.within(bytes).for_each(|(at, span)| memory(span).pack(0, chunk.add(at), span.len));
                }),
            }
        }
    }
}

/// Copies a `chunk`, which has `bytes` of a run, to the pieces that lie there.
///
/// # Safety
/// The chunk must be readable, and the pieces writable.
unsafe fn unpack(chunk: *const u8, to: &Pieces, bytes: Range<usize>, memory: impl Fn(Span) -> Buffer) {
    for (at, span) in to.within(bytes) {
        // SAFETY: `within` keeps the piece inside the chunk, and the caller keeps both valid.
        unsafe { memory(span).unpack_arrived(0, chunk.add(at), span.len) };
    }
}
