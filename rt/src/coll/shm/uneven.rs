//! The collectives in which each rank's block has a size of its own: Allgatherv and Reduce_scatter.
//!
//! Every rank knows all the sizes, and posts their hash with its first step. If any two hashes differ, all ranks leave
//! the call to a schedule, which finds out what is wrong.

use super::region::{CHUNK, ShmColl};
use super::{Operands, part, steps};
use crate::Result;
use crate::base::buffer::Buffer;

/// Stands for a list of sizes in a header.
fn hash(sizes: impl Iterator<Item = usize>) -> usize {
    sizes.fold(0, |hash: usize, size| {
        (hash.rotate_left(23) ^ size).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    })
}

impl ShmColl {
    /// As [`stream`](Self::stream), for blocks of these `sizes`. Returns `None` on all ranks, with nothing read, if
    /// their sizes differ or one of them is not `able`.
    #[inline(always)]
    fn stream_if_agreed(
        &mut self,
        (sizes, able): (impl Iterator<Item = usize>, bool),
        steps: usize,
        write: impl Fn(&mut Self, usize),
        read: impl Fn(&mut Self, usize),
    ) -> Option<Result<()>> {
        // A rank that is not able has a hash that no other has.
        self.set_total(hash(sizes.chain((!able).then_some(self.rank))));
        let ahead = if able { steps.min(self.window()) } else { 1 };
        (0..ahead).for_each(|step| if able { write(self, step) } else { self.write(step, 0, |_| {}) });
        match self.totals_agree() {
            Ok(true) => Some(self.stream_from(ahead, steps, write, read)),
            agreed => agreed.err().map(Err),
        }
    }

    /// With no `input`, the call is in place.
    ///
    /// # Safety
    /// There must be a writable block for each rank, and `input` must be readable.
    pub(super) unsafe fn allgatherv(
        &mut self,
        input: Option<&Buffer>,
        blocks: &[Buffer],
    ) -> Option<Result<()>> {
        let own = &blocks[self.rank];
        let source = input.unwrap_or(own);
        // SAFETY: this is called only if the source is as long as this rank's block, and `part` keeps within that.
        let write = |this: &mut Self, step| unsafe {
            let bytes = part(own.len(), CHUNK, step);
            this.write_from(step, source, bytes.start, bytes.len());
            if input.is_some() {
                own.window(bytes.start, bytes.len()).copy_from(&source.window(bytes.start, bytes.len()));
            }
        };
        let read = |this: &mut Self, step| {
            for rank in this.others() {
                let bytes = part(blocks[rank].len(), CHUNK, step);
                // SAFETY: the range lies in that rank's block, and is no longer than a chunk.
                unsafe {
                    blocks[rank].unpack_arrived(bytes.start, this.await_chunk(rank, step), bytes.len())
                };
            }
        };
        let sizes = blocks.iter().map(Buffer::len);
        let longest = sizes.clone().max().unwrap_or(0);
        self.stream_if_agreed((sizes, source.len() == own.len()), steps(longest, CHUNK), write, read)
    }

    /// Short data takes one step. Otherwise each step carries a chunk of one rank's share, for the ranks in turn.
    ///
    /// # Safety
    /// The input must be readable for all the `shares`, and the output writable for this rank's. They must be
    /// the same, or not overlap.
    pub(super) unsafe fn reduce_scatter(
        &mut self,
        operands: Operands,
        shares: &[usize],
    ) -> Option<Result<()>> {
        let (input, size) = (Buffer::bytes(operands.input, operands.len), self.size);
        let (output, is_short) = (operands.output.expect("every rank has a share"), operands.len <= CHUNK);
        let start_of = |rank: usize| shares[..rank].iter().sum::<usize>();
        let own = start_of(self.rank);
        // SAFETY: each range lies in the input, and is no longer than a chunk.
        let write = |this: &mut Self, step: usize| unsafe {
            let (owner, bytes) = (step % size, part(shares[step % size], CHUNK, step / size));
            match is_short {
                true => this.write_from(step, &input, 0, input.len()),
                false if owner == this.rank => this.write(step, 0, |_| {}),
                false => this.write_from(step, &input, start_of(owner) + bytes.start, bytes.len()),
            }
        };
        // SAFETY: each range lies in the step's chunks and in this rank's share, as the output does.
        let read = |this: &mut Self, step: usize| unsafe {
            let bytes = part(shares[this.rank], CHUNK, step / size);
            if is_short {
                this.fold(operands, step, 0, own..own + bytes.len(), output);
            } else if step % size == this.rank {
                this.fold(
                    operands,
                    step,
                    own + bytes.start,
                    0..bytes.len(),
                    output.wrapping_add(bytes.start),
                );
            }
        };
        let longest = shares.iter().copied().max().unwrap_or(0);
        let steps = if is_short { 1 } else { size * steps(longest, CHUNK) };
        // In place, results would overwrite operands that have yet to be posted.
        let is_apart = operands.input != output || shares.iter().all(|&share| share == 0);
        self.stream_if_agreed((shares.iter().copied(), is_apart), steps, write, read)
    }
}
