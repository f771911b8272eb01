//! Reduce and Allreduce. Operands are combined straight out of the chunks, in the same tree as a schedule's.

use std::ops::Range;

use rmpi_datatype::Kernel;
use rmpi_transport::copy;

use super::region::{CHUNK, ShmColl};
use super::{part, steps};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::coll::call::Reduction;
use crate::coll::plan::{MAX_FLAT, Tree};

/// Bytes reduced at a time from more than two ranks, so that partial results stay in the L1 cache.
const BLOCK: usize = 4096;
/// The most bytes, from all ranks together, to which each rank applies a program's own operator. Beyond that,
/// logarithmic rounds are faster.
pub(super) const MOST_BY_FUNCTION: usize = 8 << 10;

/// The operands of a reduction on this rank.
#[derive(Clone, Copy)]
pub(super) struct Operands {
    pub kernel: Kernel,
    pub input: *const u8,
    /// Where the result goes, if this rank wants it.
    pub output: Option<*mut u8>,
    pub len: usize,
    /// Whether another rank wants a result too.
    pub is_read_by_others: bool,
}

impl ShmColl {
    /// An Allreduce with an operator that has no kernel. That overwrites an operand, so it works on copies of them all.
    ///
    /// # Safety
    /// The reduction's input and output must each be `len` valid bytes, which are elements side by side. All ranks
    /// together must have at most [`MOST_BY_FUNCTION`].
    pub(super) unsafe fn allreduce_by_function(&mut self, reduction: &Reduction, len: usize) -> Result<()> {
        let (padding, count) =
            (reduction.reducer.padding().next_multiple_of(64), len / reduction.datatype.size());
        let stride = padding + len.next_multiple_of(64) + padding;
        // SAFETY: the input has `len` bytes, which are fewer than a chunk.
        let write = |this: &mut Self, step| unsafe {
            this.write_from(step, &Buffer::bytes(reduction.input, len), 0, len)
        };
        // SAFETY: `partials` has room for each rank's `len` bytes and their padding, and the output has `len`.
        let read = |this: &mut Self, step| unsafe {
            this.partials.resize(this.partials.len().max(this.size * stride + 64), 0);
            let first = this.partials.as_mut_ptr().map_addr(|address| address.next_multiple_of(64));
            let operand = |rank: usize| first.add(rank * stride + padding);
            copy(reduction.input, operand(this.rank), len);
            for rank in this.others() {
                copy(this.await_chunk(rank, step), operand(rank), len);
            }
            if !this.has_failed() {
                let apply = |left, right| reduction.reducer.apply(operand(left), operand(right), count);
                fold_into_last(Tree::new(this.size), 0..this.size, &apply);
                copy(operand(this.size - 1), reduction.output, len);
            }
        };
        self.stream(1, write, read)
    }

    /// # Safety
    /// The input must be readable, and any output writable, for `len` bytes of the kernel's values.
    #[inline(always)]
    pub(super) unsafe fn reduce(&mut self, operands: Operands) -> Result<()> {
        let Operands { input, output, len, .. } = operands;
        if self.cost.prefers_shares(self.size, len) {
            // SAFETY: the operands go on unchanged, and `reduce`'s caller keeps their `len` bytes valid.
            return unsafe { self.reduce_in_shares(operands) };
        }
        let write = |this: &mut Self, step| {
            let bytes = if operands.is_read_by_others { part(len, CHUNK, step) } else { 0..0 };
            // SAFETY: the range lies in the input, and the chunk is as long.
            unsafe { this.write_from(step, &Buffer::bytes(input, len), bytes.start, bytes.len()) };
        };
        let read = |this: &mut Self, step| {
            let (Some(output), bytes) = (output, part(len, CHUNK, step)) else { return };
            // SAFETY: `part` keeps the range within a chunk and within `len`, for which `reduce`'s caller keeps the
            // input and the output valid.
            unsafe { this.fold(operands, step, bytes.start, 0..bytes.len(), output.add(bytes.start)) };
        };
        self.stream(steps(len, CHUNK), write, read)
    }

    /// Each rank reduces one share of every chunk and posts it in a second step, a window of chunks at a time.
    ///
    /// # Safety
    /// The input must be readable, and any output writable, for `len` bytes of the kernel's values.
    unsafe fn reduce_in_shares(&mut self, operands: Operands) -> Result<()> {
        let Operands { input, output, len, .. } = operands;
        let (chunks, size, window) = (steps(len, CHUNK), self.size, self.window());
        for first in (0..chunks).step_by(window) {
            let count = window.min(chunks - first);
            // Each chunk's bytes, and the steps that carry its operands and its results.
            let batch =
                (0..count).map(|at| (part(len, CHUNK, first + at), 2 * first + at, 2 * first + count + at));
            let share = |bytes: &Range<usize>, rank| {
                part(bytes.len(), bytes.len().div_ceil(size).next_multiple_of(64), rank)
            };
            // SAFETY: a chunk's bytes lie in both buffers, and its shares in the chunk.
            unsafe {
                for (bytes, step, _) in batch.clone() {
                    let (own, from) = (share(&bytes, self.rank), input.add(bytes.start));
                    self.write(step, bytes.len(), |chunk| {
                        copy(from, chunk, own.start);
                        copy(from.add(own.end), chunk.add(own.end), bytes.len() - own.end);
                    });
                }
                if first == 0 {
                    self.compare_calls()?;
                }
                for (bytes, step, result_step) in batch.clone() {
                    let own = share(&bytes, self.rank);
                    let result = self.claim(result_step, own.len());
                    self.fold(operands, step, bytes.start, own.clone(), result);
                    self.post(result_step, result, own.len());
                    self.release(step);
                }
                for (bytes, _, step) in batch {
                    for (output, rank) in
                        output.into_iter().flat_map(|output| (0..size).map(move |rank| (output, rank)))
                    {
                        let share = share(&bytes, rank);
                        copy(
                            self.await_chunk(rank, step),
                            output.add(bytes.start + share.start),
                            share.len(),
                        );
                    }
                    self.release(step);
                }
            }
        }
        self.end(2 * chunks)
    }

    /// Combines `bytes` of every rank's chunk of `step` into `to`. The chunks start at `start` in the input.
    ///
    /// # Safety
    /// `bytes` must lie in a chunk, and from `start` on in the input. `to` must be writable for as many bytes.
    #[inline]
    pub(super) unsafe fn fold(
        &mut self,
        operands: Operands,
        step: usize,
        start: usize,
        bytes: Range<usize>,
        to: *mut u8,
    ) {
        let own = operands.input.wrapping_add(start);
        for rank in self.others() {
            self.await_chunk(rank, step);
        }
        let block = if self.size == 2 { CHUNK } else { BLOCK };
        // Two blocks for each level of the tree, and room to align them.
        const PARTIALS: usize = (2 * MAX_FLAT.ilog2() as usize + 1) * BLOCK;
        if self.size > 2 && self.partials.len() < PARTIALS {
            self.partials = vec![0; PARTIALS];
        }
        let partials = self.partials.as_mut_ptr().map_addr(|address| address.next_multiple_of(64));
        let mut at = bytes.start;
        while at < bytes.end {
            let leaf = |rank| if rank == self.rank { own } else { self.awaited(rank, step) }.wrapping_add(at);
            let elements = block.min(bytes.end - at) >> operands.kernel.width().trailing_zeros();
            let fold = Fold { tree: Tree::new(self.size), kernel: operands.kernel, elements, leaf };
            // SAFETY: the block lies within `bytes`, for which `fold`'s caller keeps `to` and the input valid. The
            // other ranks' chunks have been awaited and not released, and `partials` has two blocks for each level of
            // the tree.
            unsafe { fold.node(0..self.size, to.add(at - bytes.start), partials) };
            at += block;
        }
    }
}

/// Leaves the result of a node of the tree in its last rank's operand. `apply` overwrites the second rank's.
fn fold_into_last(tree: Tree, ranks: Range<usize>, apply: &impl Fn(usize, usize)) {
    if ranks.len() > 1 {
        let (left, right) = tree.halves(ranks);
        fold_into_last(tree, left.clone(), apply);
        fold_into_last(tree, right.clone(), apply);
        apply(left.end - 1, right.end - 1);
    }
}

/// Evaluates the tree of a reduction for one block of elements.
struct Fold<F> {
    tree: Tree,
    kernel: Kernel,
    elements: usize,
    /// Where a rank's operand is.
    leaf: F,
}

impl<F: Fn(usize) -> *const u8> Fold<F> {
    /// Only the last operation writes `to`, so it may be this rank's own operand.
    ///
    /// # Safety
    /// `to` and every leaf must be valid for `elements` values, and `partials` for two blocks at each level below this
    /// node.
    unsafe fn node(&self, ranks: Range<usize>, to: *mut u8, partials: *mut u8) {
        let (left, right) = self.tree.halves(ranks);
        // SAFETY: each level of the tree has two blocks of `partials` to itself.
        unsafe {
            let value = |ranks: Range<usize>, place: *mut u8| {
                if ranks.len() == 1 {
                    return (self.leaf)(ranks.start);
                }
                self.node(ranks, place, partials.add(2 * BLOCK));
                place.cast_const()
            };
            let (left, right) = (value(left, partials), value(right, partials.wrapping_add(BLOCK)));
            self.kernel.combine(left, right, to, self.elements);
        }
    }
}
