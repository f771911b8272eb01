//! Executes schedules over a channel.
//!
//! After an error a rank still takes every step, so that the others do not wait for it, but it sends empty
//! messages that are marked as failed. Whoever depends on its data then fails too, instead of returning a wrong result.
//! The same holds when a member has died. But a rank may then never call the collective, so the others wait only for a while.

use std::mem::MaybeUninit;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::call::Call;
use super::plan::{Area, Schedule, Span, Stage, Step};
use super::shm::{ShmColl, Staging};
use crate::base::buffer::Buffer;
use crate::base::signature;
use crate::base::status::Outcome;
use crate::pt2pt::channel::{Channel, Combine, Mode};
use crate::runtime::failures;
use crate::runtime::request::Request;
use crate::{Class, Error, Rank, Result, Tag, error};

/// A communicator keeps scratch memory up to this size. Larger blocks pass through one spare for the whole process.
const MAX_KEPT: usize = 16 << 10;
/// A spare above this size goes back to the system, and is faulted in again by the next call that needs it.
const MAX_SPARE: usize = 128 << 20;
const ALIGNMENT: usize = 64;
/// The signature of a message that stands in for data which its sender could not produce. No type has this one.
const FAILED: u32 = 1;
/// The same if the cause is a process's failure.
const INTERRUPTED: u32 = 2;
/// How long a rank that hears of a failure that way waits to be told who has failed.
const NEWS_TIMEOUT: Duration = Duration::from_secs(1);

static SPARE: Mutex<Vec<MaybeUninit<u8>>> = Mutex::new(Vec::new());

/// The error for a block whose size is not what the receiver's arguments say.
#[cold]
pub(super) fn mismatch(sender: usize, sent: usize, expected: usize) -> Error {
    let advice = "Counts and datatypes must describe the same data on all ranks";
    if sent > expected {
        error!(Truncate, "rank {sender} gave {sent} bytes, but only {expected} fit. {advice}")
    } else {
        error!(Other, "rank {sender} gave {sent} bytes, but {expected} were expected. {advice}")
    }
}

/// What a run works on, all of it fixed while it lasts.
#[derive(Clone, Copy)]
pub(super) struct Task<'a> {
    pub channel: &'a Channel,
    pub schedule: &'a Schedule,
    pub call: &'a Call,
    pub tag: Tag,
}

/// A schedule in progress. A finished run can be used again, and keeps its allocations.
#[derive(Default)]
pub(super) struct Run {
    next: usize,
    /// Transfers in flight, and for a receive its sender and length.
    requests: Vec<(Request, Option<(u32, usize)>)>,
    failure: Option<Error>,
    /// Since when the last step has been taken, while the cause of the failure is unknown.
    unexplained_since: Option<Instant>,
    memory: Vec<MaybeUninit<u8>>,
    /// The scratch area within `memory`, and how far its first element's origin is from the start.
    scratch: Option<(Buffer, isize)>,
}

impl Drop for Run {
    fn drop(&mut self) {
        if !self.requests.is_empty() {
            // Abandoned transfers finish by themselves, into this memory.
            std::mem::forget(std::mem::take(&mut self.memory));
        }
    }
}

impl Run {
    /// Begins a task. If memory for it is short, the run fails, but takes its steps all the same.
    #[inline(always)]
    pub fn begin(&mut self, task: Task) {
        self.failure = task.channel.interruption();
        let prepared = self.prepare(task);
        self.note(prepared);
    }

    /// Makes room for the task's scratch area, in the user's layout if a function is to reduce in it.
    #[inline(always)]
    fn prepare(&mut self, task: Task) -> Result<()> {
        (self.next, self.scratch) = (0, None);
        let len = task.schedule.scratch;
        if len == 0 {
            return Ok(());
        }
        let Some(operands) = task.call.operands.as_ref().filter(|_| task.call.kernel().is_none()) else {
            let origin = self.reserve(0, len)?;
            self.scratch = Some((Buffer::bytes(self.at(origin), len), origin));
            return Ok(());
        };
        let datatype = &operands.datatype;
        let count = len / datatype.size();
        let span = datatype.span(count)?;
        let padding = operands.reducer.padding();
        let origin = self.reserve(span.start - padding as isize, span.len() + 2 * padding)?;
        self.scratch = Some((Buffer::typed(self.at(origin), count, datatype)?, origin));
        Ok(())
    }

    fn at(&self, offset: isize) -> *mut u8 {
        self.memory.as_ptr().cast::<u8>().cast_mut().wrapping_offset(offset)
    }

    /// An aligned origin in `memory`, such that `len` bytes are ours from `start` bytes after it.
    #[inline]
    fn reserve(&mut self, start: isize, len: usize) -> Result<isize> {
        let len = len + ALIGNMENT;
        if self.memory.capacity() < len {
            if len > MAX_KEPT {
                self.memory = std::mem::take(&mut SPARE.lock().unwrap_or_else(PoisonError::into_inner));
            }
            let reserved = self.memory.try_reserve_exact(len);
            reserved.map_err(|_| error!(NoMem, "the collective needs {len} bytes of temporary memory"))?;
        }
        Ok((self.at(-start).addr().wrapping_neg() % ALIGNMENT) as isize - start)
    }

    /// Takes the steps that are possible now, and returns the outcome after the last.
    /// If `BLOCKING`, it waits instead, and so always has an outcome.
    ///
    /// # Safety
    /// The call's buffers must be valid, and left alone, until the outcome is known.
    #[inline]
    pub unsafe fn advance<const BLOCKING: bool>(&mut self, task: Task) -> Option<Result<()>> {
        let steps = &task.schedule.steps;
        if !BLOCKING && failures::is_disturbed() {
            task.channel.give_up_if_overdue();
        }
        while let Some(&step) = steps.get(self.next) {
            // SAFETY: the step is the next one of the task's schedule. `advance`'s caller keeps the call's buffers valid
            // until the outcome is known, which is after the last `Wait`.
            if !unsafe { self.take_or_wait::<BLOCKING>(task, step) } {
                return None;
            }
            self.next += 1;
        }
        self.conclude(task.channel, BLOCKING)
    }

    /// The outcome, once the last step is done.
    #[inline(always)]
    fn conclude(&mut self, channel: &Channel, is_blocking: bool) -> Option<Result<()>> {
        if self.memory.capacity() > MAX_KEPT {
            self.give_back();
        }
        if self.failure.is_none() {
            Some(Ok(()))
        } else {
            self.explain_failure(channel, is_blocking).map(Err)
        }
    }

    /// Returns whether the step is done, as it always is if `BLOCKING`.
    ///
    /// # Safety
    /// As for [`take`](Self::take).
    #[inline(always)]
    unsafe fn take_or_wait<const BLOCKING: bool>(&mut self, task: Task, step: Step) -> bool {
        if step != Step::Wait {
            // SAFETY: the caller's promises are those that `take` needs.
            let outcome = unsafe { self.take::<BLOCKING>(task, step) };
            self.note(outcome);
            return true;
        }
        while let Some((request, expected)) = self.requests.pop_if(|last| BLOCKING || last.0.is_done()) {
            if BLOCKING && failures::is_tolerated() {
                block_unless_overdue(task.channel, &request);
            } else if BLOCKING {
                request.block_with_others();
            }
            self.note(check(task, request.settle().0, expected));
        }
        self.requests.is_empty()
    }

    /// Runs a schedule that may have stages to its end. `groups` are the rank's, by level.
    ///
    /// # Safety
    /// The schedule must have been planned for those groups, and the call's buffers must be valid until this returns.
    pub unsafe fn finish_with_stages(&mut self, task: Task, groups: &mut [ShmColl]) -> Result<()> {
        let mut stages = task.schedule.stages.iter().peekable();
        for next in 0..=task.schedule.steps.len() {
            self.next = next;
            // SAFETY: steps and stages are taken in the schedule's order, and the caller keeps the buffers valid.
            unsafe {
                while let Some((_, stage)) = stages.next_if(|(steps_before, _)| *steps_before == next) {
                    self.take_stage(task, stage, groups);
                }
                if let Some(&step) = task.schedule.steps.get(next) {
                    self.take_or_wait::<true>(task, step);
                }
            }
        }
        self.conclude(task.channel, true).expect("a blocking run finishes")
    }

    /// After a death or a revocation, the rank leaves all its groups for good. That ends the others' waits for it.
    ///
    /// # Safety
    /// The stage must be the next one of the task's schedule, and the call's buffers must be valid.
    unsafe fn take_stage(&mut self, Task { call, tag, .. }: Task, stage: &Stage, groups: &mut [ShmColl]) {
        let has_left = |groups: &[ShmColl]| groups.iter().any(ShmColl::has_left);
        if !has_left(groups) && !self.failure.as_ref().is_some_and(Error::is_interruption) {
            let memory = self.failure.is_none().then_some(|span| self.buffer(call, span));
            // SAFETY: `buffer` checks that each span lies in scratch memory or in one of the call's buffers, which
            // `take_stage`'s caller keeps valid.
            let outcome = unsafe { Staging { groups, call, tag, memory }.run(stage) };
            self.note(outcome);
            if !has_left(groups) {
                return;
            }
        }
        groups.iter_mut().for_each(ShmColl::leave);
        // `explain_failure` puts the cause in its place.
        self.failure = Some(error!(ProcFailed, "the collective has failed on another rank"));
    }

    /// Takes the run's error. If another rank has told of a process's failure, this one must first learn of it too,
    /// since the program may go on to ask who has failed.
    #[cold]
    fn explain_failure(&mut self, channel: &Channel, is_blocking: bool) -> Option<Error> {
        if !self.failure.as_ref()?.is_interruption() {
            return self.failure.take();
        }
        let since = *self.unexplained_since.get_or_insert_with(Instant::now);
        let is_settled = || channel.interruption().is_some() || since.elapsed() > NEWS_TIMEOUT;
        if is_blocking && !is_settled() {
            channel.wait_until(is_settled);
        }
        if !is_settled() {
            return None;
        }
        self.unexplained_since = None;
        channel.interruption().or(self.failure.take())
    }

    fn give_back(&mut self) {
        let mut spare = SPARE.lock().unwrap_or_else(PoisonError::into_inner);
        let memory = std::mem::take(&mut self.memory);
        if (spare.capacity()..=MAX_SPARE).contains(&memory.capacity()) {
            *spare = memory;
        }
    }

    #[inline]
    fn note(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.failure.get_or_insert(error);
        }
    }

    /// Takes one step, or starts its transfer.
    ///
    /// # Safety
    /// The step must be the next one of the task's schedule, and the call's buffers must stay valid until the
    /// schedule's next `Wait` is over.
    #[inline(always)]
    unsafe fn take<const BLOCKING: bool>(&mut self, task: Task, step: Step) -> Result<()> {
        let Task { channel, call, tag, schedule } = task;
        let rank = |rank: u32| Rank(rank as i32);
        // SAFETY: `area` checks that each span lies in one of the call's buffers, which `take`'s caller keeps valid, or
        // in scratch memory, which this run keeps until its requests are done. No step of a schedule touches the span
        // of a transfer in flight, as `plan::checker` tests.
        unsafe {
            match step {
                Step::Send { to, from } => {
                    // A block that goes straight from the send buffer does not depend on any step that has failed.
                    let is_sound = self.failure.is_none() || (schedule.lenient && from.area == Area::Input);
                    let buffer = match is_sound {
                        true => self.buffer(call, from).with_signature(call.signature),
                        false if self.failure.as_ref().is_some_and(Error::is_interruption) => {
                            Buffer::EMPTY.with_signature(INTERRUPTED)
                        }
                        false => Buffer::EMPTY.with_signature(FAILED),
                    };
                    let mode = if BLOCKING { Mode::Blocking } else { Mode::Standard };
                    self.requests.push((channel.isend(buffer, rank(to), tag, mode)?, None));
                }
                Step::Receive { from, to } => {
                    let (buffer, expected) = (self.buffer(call, to), Some((from, to.len)));
                    let is_only_receive = || self.requests.iter().all(|(_, expected)| expected.is_none());
                    if BLOCKING
                        && schedule.steps[self.next + 1] == Step::Wait
                        && is_only_receive()
                        && !failures::is_tolerated()
                    {
                        return check(task, channel.recv_outcome(buffer, rank(from), tag)?, expected);
                    }
                    self.requests.push((channel.irecv(buffer, rank(from), tag)?, expected));
                }
                // After a failure, nothing may have written the operand.
                Step::Combine { from, to, .. } if self.failure.is_some() => {
                    self.requests.push((channel.irecv(self.buffer(call, to), rank(from), tag)?, None));
                }
                Step::Combine { from, operand, to, incoming_is_left } => {
                    let kernel = call.kernel().expect("only dense data is combined on arrival");
                    let combine = Combine { kernel, operand: self.bytes(call, operand), incoming_is_left };
                    let request = channel.irecv_combining(self.buffer(call, to), combine, rank(from), tag)?;
                    self.requests.push((request, Some((from, to.len))));
                }
                Step::Copy { .. } | Step::Reduce { .. } if self.failure.is_some() => {}
                Step::Copy { from, to } => self.copy(call, from, to),
                Step::Reduce { left, right, to } => match call.kernel() {
                    Some(kernel) => {
                        let [left, right, out] = [left, right, to].map(|span| self.bytes(call, span));
                        kernel.combine(left, right, out, to.len / kernel.width());
                    }
                    None => self.reduce_in_layout(call, left, right, to),
                },
                Step::Wait => {}
            }
        }
        Ok(())
    }

    /// The buffer in which a span that is not empty lies.
    #[inline]
    fn area<'a>(&'a self, call: &'a Call, span: Span) -> &'a Buffer {
        let buffer = match span.area {
            Area::Input => call.input.buffer(span.block as usize),
            Area::Output => call.output.buffer(span.block as usize),
            Area::Scratch => self.scratch.as_ref().map(|scratch| &scratch.0),
        };
        buffer
            .filter(|buffer| span.start + span.len <= buffer.len())
            .expect("a schedule stays in its buffers")
    }

    #[inline]
    fn buffer(&self, call: &Call, span: Span) -> Buffer {
        match span.len {
            0 => Buffer::EMPTY,
            _ if span.area == Area::Scratch && self.scratch.is_none() => Buffer::EMPTY,
            len => self.area(call, span).window(span.start, len),
        }
    }

    #[inline]
    fn bytes(&self, call: &Call, span: Span) -> *mut u8 {
        self.area(call, span).as_contiguous().expect("a kernel's data is dense").wrapping_add(span.start)
    }

    /// # Safety
    /// The call's buffers must be valid, and no transfer in flight may write `from` or use `to`.
    #[inline]
    unsafe fn copy(&self, call: &Call, from: Span, to: Span) {
        // In the v forms a rank's block for itself may be shorter than the room for it.
        let to = Span { len: from.len.min(to.len), ..to };
        // SAFETY: `buffer` checks that both spans lie in their areas, which `copy`'s caller keeps valid. A schedule's
        // copies never overlap themselves.
        unsafe { self.buffer(call, to).copy_from(&self.buffer(call, Span { len: to.len, ..from })) };
    }

    /// Reduces with a function that overwrites its right operand, and expects the user's layout.
    ///
    /// # Safety
    /// The call's buffers must be valid, and the spans must be those of a `Reduce` step of its schedule.
    unsafe fn reduce_in_layout(&self, call: &Call, left: Span, right: Span, to: Span) {
        let operands = call.operands.as_ref().expect("only reductions reduce");
        let (size, extent) = (operands.datatype.size(), operands.datatype.extent());
        let address = |span: Span| {
            let origin = match span.area {
                Area::Input => operands.input.cast_mut(),
                Area::Output => operands.output,
                Area::Scratch => self.at(self.scratch.as_ref().map_or(0, |scratch| scratch.1)),
            };
            origin.wrapping_offset((span.start / size) as isize * extent)
        };
        let result = if to == left { right } else { to };
        // SAFETY: the spans hold whole elements in the user's layout, in memory that this function's caller keeps
        // valid, and `prepare` has padded the scratch area. A schedule lets `right` be overwritten when `to` is `left`.
        unsafe {
            if result != right {
                self.copy(call, right, result);
            }
            operands.reducer.apply(address(left), address(result), to.len / size);
            if result != to {
                self.copy(call, result, to);
            }
        }
    }
}

#[inline(never)]
fn block_unless_overdue(channel: &Channel, request: &Request) {
    if !request.is_done() {
        channel.wait_until(|| {
            if failures::is_disturbed() {
                channel.give_up_if_overdue();
            }
            request.is_done()
        });
    }
}

#[inline]
fn check(task: Task, outcome: Outcome, expected: Option<(u32, usize)>) -> Result<()> {
    signature::check(outcome.status.source.0 as usize, outcome.status.signature, task.call.signature)?;
    let status = outcome.into_result()?;
    if matches!(status.signature, FAILED | INTERRUPTED) {
        let class = if status.signature == FAILED { Class::Other } else { Class::ProcFailed };
        return Err(Error::new(class, format_args!("the collective failed on rank {}", status.source)));
    }
    match expected {
        Some((from, len)) if status.bytes != len && !task.schedule.lenient => {
            Err(mismatch(from as usize, status.bytes, len))
        }
        _ => Ok(()),
    }
}
