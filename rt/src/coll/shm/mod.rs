//! Blocking collectives straight through shared memory, with no messages and no matching.
//!
//! Data is copied in once, and every reader copies or reduces it straight out. Unless a call has a program's own
//! operator, its path does not depend on its size, so ranks whose counts disagree still take the same path, and get an error.

mod domain;
mod mapping;
mod reductions;
mod region;
mod stages;
mod uneven;

use std::ops::Range;

pub(super) use domain::own_domain;
pub(super) use mapping::set_up;
use reductions::{MOST_BY_FUNCTION, Operands};
use region::CHUNK;
pub(super) use region::ShmColl;
use rmpi_transport::{TransportKind, copy};
pub(crate) use stages::STAGES;
pub(super) use stages::Staging;

use super::call::{Call, Data, Reduction};
use super::plan::{Kind, Machine, Place};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::runtime::process::Process;

/// A broadcast's chunk. It is smaller than the others, because readers idle while the first is written.
const BCAST_CHUNK: usize = 16 << 10;
/// From this size up, a block repays the system call that reads it from another process.
const FETCHED_BLOCK: usize = 64 << 10;

/// Why a communicator cannot use shared memory for its collectives, if it cannot. All its ranks agree on that.
pub(super) fn obstacle(process: &Process, place: &Place, machine: &Machine) -> Option<&'static str> {
    match machine.most {
        _ if place.sides.is_some() => Some("it is an intercommunicator"),
        0 => Some("its ranks belong to different jobs"),
        1 => Some("it has one rank on each host"),
        _ if process.settings().transport != TransportKind::Auto => Some("its ranks do not share memory"),
        _ => None,
    }
}

/// Whether a single group can do the whole of this call.
#[inline]
pub(super) fn serves(call: &Call, ranks: usize) -> bool {
    let has_kernel = || call.kernel().is_some_and(|kernel| kernel.width().is_power_of_two());
    match call.kind {
        Kind::Barrier | Kind::Bcast | Kind::Allgather => true,
        Kind::Alltoall => !call.varying,
        Kind::Reduce | Kind::ReduceScatter => has_kernel(),
        Kind::Allreduce => has_kernel() || suits_function(call, ranks),
        _ => false,
    }
}

/// Whether an Allreduce has no kernel, and a few elements that lie side by side.
fn suits_function(call: &Call, ranks: usize) -> bool {
    let is_dense = |it: &Reduction| it.datatype.contiguous(2) == Some(0);
    call.kernel().is_none()
        && call.operands.as_ref().is_some_and(is_dense)
        && (1..=MOST_BY_FUNCTION / ranks).contains(&call.output.packed_len())
}

/// The bytes of `total` that step `step` carries, at `each` bytes a step.
#[inline]
fn part(total: usize, each: usize, step: usize) -> Range<usize> {
    total.min(step * each)..total.min((step + 1) * each)
}

/// Even an empty collective takes a step, in which sizes are compared.
#[inline]
fn steps(total: usize, each: usize) -> usize {
    if total <= each { 1 } else { total.div_ceil(each) }
}

impl ShmColl {
    /// Runs a call that [`serves`] accepts. Returns `None`, on all ranks, if a schedule must do it after all.
    ///
    /// # Safety
    /// The call's buffers must be valid.
    #[inline]
    pub(super) unsafe fn run(&mut self, call: &Call) -> Option<Result<()>> {
        let (input, output) = (call.input.buffer(0), call.output.buffer(0));
        let each = match (&call.input, &call.output) {
            (_, Data::Even { each, .. }) | (Data::Even { each, .. }, _) => *each,
            _ => 0,
        };
        let root = call.root.unwrap_or(0);
        self.begin(call.code(root), call.signature, each);
        // SAFETY: `run`'s caller keeps the buffers valid. `Call`'s constructors have checked that they hold a block of
        // `each` bytes for every rank that the kind needs, and a call has a kernel only if its data is dense.
        unsafe {
            Some(match (call.kind, output, call.kernel()) {
                (_, _, Some(kernel)) => {
                    let output = output.and_then(Buffer::as_contiguous);
                    let input =
                        input.and_then(Buffer::as_contiguous).or(output).expect("a kernel's data is dense");
                    let is_read_by_others = call.root != Some(self.rank);
                    let operands = Operands { kernel, input, output, len: each, is_read_by_others };
                    if call.kind == Kind::ReduceScatter {
                        return self.reduce_scatter(
                            Operands { len: call.input.packed_len(), ..operands },
                            &call.shares,
                        );
                    }
                    self.reduce(operands)
                }
                (Kind::Allreduce, ..) => self.allreduce_by_function(call.operands.as_ref()?, each),
                (Kind::Allgather, ..) if call.varying => {
                    let Data::Blocks(blocks) = &call.output else { unreachable!("a v form has blocks") };
                    return self.allgatherv(input, blocks);
                }
                (Kind::Bcast, Some(buffer), _) => self.bcast(buffer, root),
                (Kind::Allgather, Some(output), _) => self.allgather(input, output, each),
                (Kind::Alltoall, Some(output), _) => self.alltoall(input, output, each),
                _ => self.stream(1, |this, step| this.write(step, 0, |_| {}), |_, _| {}),
            })
        }
    }

    #[inline(always)]
    fn write(&mut self, step: usize, len: usize, fill: impl FnOnce(*mut u8)) {
        let chunk = self.claim(step, len);
        fill(chunk);
        self.post(step, chunk, len);
    }

    /// Posts the `len` packed bytes of a buffer from `start` on.
    ///
    /// # Safety
    /// The buffer must be readable, and hold at least `start + len` bytes.
    #[inline(always)]
    unsafe fn write_from(&mut self, step: usize, buffer: &Buffer, start: usize, len: usize) {
        let chunk = self.claim(step, len);
        // SAFETY: `write_from`'s caller keeps the source range readable. `claim` has given this rank a chunk of `len`
        // bytes that nobody reads, and a long one starts a cache line, as the copier needs.
        unsafe {
            match buffer.as_contiguous() {
                Some(from) => _ = self.copier.copy(from.wrapping_add(start), chunk, len, false),
                None => buffer.pack(start, chunk, len),
            }
        }
        self.post(step, chunk, len);
    }

    /// Runs a collective in which every rank posts in every step, with writing a window ahead of reading.
    #[inline(always)]
    fn stream(
        &mut self,
        steps: usize,
        write: impl Fn(&mut Self, usize),
        read: impl Fn(&mut Self, usize),
    ) -> Result<()> {
        let ahead = steps.min(self.window());
        for step in 0..ahead {
            write(self, step);
        }
        self.compare_calls()?;
        self.stream_from(ahead, steps, write, read)
    }

    /// The rest of [`stream`](Self::stream), once the first steps have been `written` and the calls compared.
    #[inline(always)]
    fn stream_from(
        &mut self,
        mut written: usize,
        steps: usize,
        write: impl Fn(&mut Self, usize),
        read: impl Fn(&mut Self, usize),
    ) -> Result<()> {
        for step in 0..steps {
            if written < steps.min(step + self.window()) {
                write(self, written);
                written += 1;
            }
            read(self, step);
            self.release(step);
        }
        self.end(steps)
    }

    /// # Safety
    /// The buffer must be readable on the root, and writable on the other ranks.
    unsafe fn bcast(&mut self, buffer: &Buffer, root: usize) -> Result<()> {
        let total = buffer.len();
        if self.rank == root {
            for step in 0..steps(total, BCAST_CHUNK) {
                let bytes = part(total, BCAST_CHUNK, step);
                // SAFETY: the range lies in the buffer, and the chunk is as long.
                unsafe { self.write_from(step, buffer, bytes.start, bytes.len()) };
                self.release(step);
                if step == 0 {
                    self.wake_others();
                }
            }
            return self.end(steps(total, BCAST_CHUNK));
        }
        // The root does not wait for anyone, so a reader that disagrees must still follow its steps.
        let sent = self.disagreement(root).unwrap_or(total);
        for step in 0..steps(sent, BCAST_CHUNK) {
            let (chunk, bytes) = (self.await_chunk(root, step), part(total.min(sent), BCAST_CHUNK, step));
            // SAFETY: the range lies in the buffer, and is no longer than a chunk.
            unsafe { buffer.unpack_arrived(bytes.start, chunk, bytes.len()) };
            self.release(step);
        }
        self.end(steps(sent, BCAST_CHUNK))
    }

    /// With no `input`, the call is in place.
    ///
    /// # Safety
    /// `output` must be writable and hold `each` bytes for every rank. `input` must be readable, and hold at most
    /// `each`.
    unsafe fn allgather(&mut self, input: Option<&Buffer>, output: &Buffer, each: usize) -> Result<()> {
        let own = self.rank * each;
        if let Some(short) = input.filter(|input| input.len() < each) {
            // A short block travels with the rest of its room, as in a schedule.
            // SAFETY: the window is this rank's block of `output`, which `allgather`'s caller keeps writable, and
            // `short` is shorter than it.
            return unsafe {
                output.window(own, each).copy_from(short);
                self.allgather(None, output, each)
            };
        }
        let write = |this: &mut Self, step| {
            let bytes = part(each, CHUNK, step);
            let (source, start) = input.map_or((output, own + bytes.start), |input| (input, bytes.start));
            // SAFETY: the ranges lie in this rank's blocks, and the chunk is as long.
            unsafe {
                this.write_from(step, source, start, bytes.len());
                if input.is_some() {
                    output
                        .window(own + bytes.start, bytes.len())
                        .copy_from(&source.window(start, bytes.len()));
                }
            }
        };
        let read = |this: &mut Self, step| {
            let bytes = part(each, CHUNK, step);
            for rank in this.others() {
                // SAFETY: the range lies in that rank's block, and is no longer than a chunk.
                unsafe {
                    output.unpack_arrived(
                        rank * each + bytes.start,
                        this.await_chunk(rank, step),
                        bytes.len(),
                    )
                };
            }
        };
        self.stream(steps(each, CHUNK), write, read)
    }

    /// With no `input`, the call is in place.
    ///
    /// # Safety
    /// Each buffer must hold `each` bytes for every rank. `input` must be readable, and `output` writable.
    unsafe fn alltoall(&mut self, input: Option<&Buffer>, output: &Buffer, each: usize) -> Result<()> {
        let (own, pieces, source) = (self.rank * each, self.size - 1, input.unwrap_or(output));
        if each * pieces > CHUNK {
            // SAFETY: both algorithms need `each` bytes for every rank in each buffer, which `alltoall`'s caller
            // provides.
            return unsafe {
                if self.fetches && each >= FETCHED_BLOCK && self.alltoall_by_fetching(input, output, each)? {
                    return Ok(());
                }
                self.alltoall_in_pairs(input, output, each)
            };
        }
        // One chunk has the block for every other rank, in the order of `others`.
        // SAFETY: the ranges are blocks of the buffers, and the chunk has room for all but one.
        let write = |this: &mut Self, step| unsafe {
            let others = this.others();
            this.write(step, pieces * each, |chunk| {
                for (place, rank) in others.enumerate() {
                    source.pack(rank * each, chunk.add(place * each), each);
                }
            });
            if let Some(input) = input {
                output.window(own, each).copy_from(&input.window(own, each));
            }
        };
        let read = |this: &mut Self, step| {
            for (place, rank) in this.others().enumerate() {
                let ours = this.await_chunk(rank, step).wrapping_add((pieces - 1 - place) * each);
                // SAFETY: the range is that rank's block, and the piece lies in its chunk.
                unsafe { output.unpack_arrived(rank * each, ours, each) };
            }
        };
        self.stream(1, write, read)
    }

    /// Posts a word, and returns every rank's, unless one of them is 0. This is a collective of one step.
    fn agree(&mut self, word: usize) -> Result<Option<Vec<usize>>> {
        // SAFETY: a chunk is aligned, and this one is a word long.
        self.write(0, size_of::<usize>(), |chunk| unsafe { chunk.cast::<usize>().write(word) });
        self.compare_calls()?;
        // SAFETY: the calls agree, so each rank has posted such a chunk.
        let words: Vec<_> =
            (0..self.size).map(|rank| unsafe { self.awaited(rank, 0).cast::<usize>().read() }).collect();
        self.end(1).map(|()| Some(words).filter(|words| !words.contains(&0)))
    }

    /// Each rank reads its blocks from the others' send buffers. Returns whether that has worked on all.
    ///
    /// # Safety
    /// Each buffer must hold `each` bytes for every rank, and `output` must be writable. Other ranks read `input` until
    /// this returns.
    unsafe fn alltoall_by_fetching(
        &mut self,
        input: Option<&Buffer>,
        output: &Buffer,
        each: usize,
    ) -> Result<bool> {
        let ends = input.and_then(Buffer::as_contiguous).zip(output.as_contiguous());
        let sources = self.agree(ends.map_or(0, |(from, _)| from.expose_provenance()))?;
        let (Some(sources), Some((from, to))) = (sources, ends) else { return Ok(false) };
        let own = self.rank * each;
        // SAFETY: each range is one rank's block of a contiguous buffer, which this function's caller keeps valid.
        let fetched = unsafe {
            copy(from.add(own), to.add(own), each);
            let block = |rank| std::slice::from_raw_parts_mut(to.add(rank * each), each);
            self.others().all(|rank| self.fetch(rank, sources[rank] + own, block(rank)))
        };
        self.fetches = self.agree(fetched.into())?.is_some();
        if !self.fetches {
            rmpi_control::log!(
                debug,
                "ranks cannot read each other's memory, so Alltoall copies through shared memory"
            );
        }
        Ok(self.fetches)
    }

    /// In each step the ranks pair up and swap a chunk. A rank that is paired with itself copies its own.
    ///
    /// # Safety
    /// Each buffer must hold `each` bytes for every rank. `input` must be readable, and `output` writable.
    unsafe fn alltoall_in_pairs(
        &mut self,
        input: Option<&Buffer>,
        output: &Buffer,
        each: usize,
    ) -> Result<()> {
        let (rank, size) = (self.rank, self.size);
        let swap = |step: usize| {
            let (partner, bytes) = ((step + size - rank) % size, part(each, CHUNK, step / size));
            (partner, partner * each + bytes.start, bytes.len())
        };
        // SAFETY: the ranges lie in the partner's blocks, and are no longer than a chunk.
        let write = |this: &mut Self, step| unsafe {
            let (partner, start, len) = swap(step);
            this.write_from(step, input.unwrap_or(output), start, if partner == rank { 0 } else { len });
        };
        // SAFETY: `swap` gives a range of at most a chunk in the partner's block, which this function's caller keeps
        // valid. The partner's chunk stays in place until `stream` releases the step.
        let read = |this: &mut Self, step| unsafe {
            match (swap(step), input) {
                ((partner, start, len), _) if partner != rank => {
                    output.unpack_arrived(start, this.await_chunk(partner, step), len)
                }
                ((_, start, len), Some(input)) => {
                    output.window(start, len).copy_from(&input.window(start, len))
                }
                _ => {}
            }
        };
        self.stream(size * steps(each, CHUNK), write, read)
    }
}
