//! Schedules: what one rank does in one collective, as plain data.

use std::ops::Range;

use super::stage::Stage;

/// The three memories that a schedule addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Area {
    /// The user's send buffer. No step writes it.
    Input,
    /// The user's receive buffer.
    Output,
    /// Temporary memory.
    Scratch,
}

/// A run of packed bytes. An area of the v and w forms has one block for each rank; others have one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub area: Area,
    pub block: u32,
    pub start: usize,
    pub len: usize,
}

impl Span {
    /// The first `len` bytes of an area.
    pub fn whole(area: Area, len: usize) -> Span {
        Span { area, block: 0, start: 0, len }
    }

    /// Whether `next` starts where this ends.
    pub(super) fn precedes(self, next: Span) -> bool {
        (self.area, self.block, self.start + self.len) == (next.area, next.block, next.start)
    }

    /// A part of this span.
    pub fn part(self, bytes: Range<usize>) -> Span {
        debug_assert!(bytes.start <= bytes.end && bytes.end <= self.len);
        Span { start: self.start + bytes.start, len: bytes.len(), ..self }
    }
}

/// One action. Transfers start in order and are complete after the next `Wait`; the rest act at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Send {
        to: u32,
        from: Span,
    },
    Receive {
        from: u32,
        to: Span,
    },
    /// Receives and combines in one pass. `operand` may be `to`.
    Combine {
        from: u32,
        operand: Span,
        to: Span,
        incoming_is_left: bool,
    },
    Copy {
        from: Span,
        to: Span,
    },
    /// `to = left op right`. When `to` is `left`, this may destroy `right`.
    Reduce {
        left: Span,
        right: Span,
        to: Span,
    },
    Wait,
}

/// One rank's part in a collective.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    pub steps: Vec<Step>,
    /// What it does in shared memory, each with the number of steps before it. No transfer is in flight then.
    pub stages: Vec<(usize, Stage)>,
    /// The packed size of the scratch area.
    pub scratch: usize,
    /// Whether a message may be shorter than its receive, as in point-to-point calls.
    pub lenient: bool,
}

/// Below this many bytes a plain receive and a separate reduction beat a combining receive.
const MIN_COMBINING_RECEIVE: usize = 1024;

/// Writes a schedule. Algorithms see ranks `0..size`, which may stand for any subset of the real ones.
pub(super) struct Builder {
    pub rank: usize,
    pub size: usize,
    /// Data is cut only at multiples of this: the size of an element in a reduction, or else 1.
    pub grain: usize,
    pub cost: super::cost::LinkCost,
    /// Overrides the cost model's next choice, so that the checker reaches every algorithm.
    pub forced: Option<super::cost::Algorithm>,
    pub schedule: Schedule,
    /// The real rank of each member; empty while they are the same.
    members: Vec<u32>,
    can_combine: bool,
    /// Reductions to do once this round's messages have arrived.
    deferred: Vec<Step>,
    /// Where such a message landed last time, free for the next round.
    staging: Option<Span>,
    in_flight: bool,
}

impl Builder {
    pub fn new(
        rank: usize,
        size: usize,
        cost: super::cost::LinkCost,
        grain: usize,
        can_combine: bool,
    ) -> Self {
        Builder {
            rank,
            size,
            grain,
            cost,
            forced: None,
            schedule: Schedule::default(),
            members: Vec::new(),
            can_combine,
            deferred: Vec::new(),
            staging: None,
            in_flight: false,
        }
    }

    /// Runs `body` among `members` alone, if this rank is one of them.
    pub fn among(&mut self, members: &[usize], cost: super::cost::LinkCost, body: impl FnOnce(&mut Self)) {
        let Some(rank) = members.iter().position(|&member| member == self.rank) else { return };
        let real = members.iter().map(|&member| self.real(member)).collect();
        let outer = (self.rank, self.size, self.cost, std::mem::replace(&mut self.members, real));
        (self.rank, self.size, self.cost) = (rank, members.len(), cost);
        body(self);
        (self.rank, self.size, self.cost, self.members) = outer;
    }

    fn real(&self, member: usize) -> u32 {
        debug_assert!(member < self.size);
        self.members.get(member).copied().unwrap_or(member as u32)
    }

    /// The rank `distance` places after this one, round the ring.
    pub fn after(&self, distance: usize) -> usize {
        (self.rank + distance) % self.size
    }

    /// The rank `distance` places before this one, round the ring.
    pub fn before(&self, distance: usize) -> usize {
        self.after(self.size - distance)
    }

    /// Where each of `pieces` near-equal pieces of `len` bytes starts, and where the last ends.
    pub fn cuts(&self, len: usize, pieces: usize) -> Vec<usize> {
        let elements = len / self.grain;
        let (each, rest) = (elements / pieces, elements % pieces);
        (0..=pieces).map(|piece| (piece * each + piece.min(rest)) * self.grain).collect()
    }

    pub fn scratch(&mut self, len: usize) -> Span {
        let start = self.schedule.scratch;
        self.schedule.scratch += len;
        Span { area: Area::Scratch, block: 0, start, len }
    }

    fn transfer(&mut self, step: Step) {
        self.schedule.steps.push(step);
        self.in_flight = true;
    }

    pub fn send(&mut self, to: usize, from: Span) {
        self.transfer(Step::Send { to: self.real(to), from });
    }

    pub fn receive(&mut self, from: usize, to: Span) {
        self.transfer(Step::Receive { from: self.real(from), to });
    }

    /// Receives the operand of rank `from` and combines it with `operand`, the lower rank's on the left.
    pub fn combine(&mut self, from: usize, operand: Span, to: Span) {
        let incoming_is_left = from < self.rank;
        if to.len == 0 {
            return self.receive(from, to);
        }
        if self.can_combine && to.len >= MIN_COMBINING_RECEIVE {
            return self.transfer(Step::Combine { from: self.real(from), operand, to, incoming_is_left });
        }
        let incoming = match self.staging {
            _ if to != operand && !incoming_is_left => to,
            Some(staging) if self.deferred.is_empty() && staging.len >= to.len => staging.part(0..to.len),
            _ => {
                let staging = self.scratch(to.len);
                *self.staging.insert(staging)
            }
        };
        self.receive(from, incoming);
        let (left, right) = if incoming_is_left { (incoming, operand) } else { (operand, incoming) };
        self.deferred.push(Step::Reduce { left, right, to });
    }

    pub fn copy(&mut self, from: Span, to: Span) {
        if from != to && from.len > 0 {
            self.schedule.steps.push(Step::Copy { from, to });
        }
    }

    /// Copies from the first span of each pair to the second, and in one step where both sides run on.
    pub fn copy_all(&mut self, pairs: impl Iterator<Item = (Span, Span)>) {
        let mut runs: Vec<(Span, Span)> = Vec::new();
        for (from, to) in pairs {
            match runs.last_mut() {
                Some(last) if last.0.len == last.1.len && last.0.precedes(from) && last.1.precedes(to) => {
                    (last.0.len, last.1.len) = (last.0.len + from.len, last.1.len + to.len);
                }
                _ => runs.push((from, to)),
            }
        }
        runs.into_iter().for_each(|(from, to)| self.copy(from, to));
    }

    /// Whether a [`Stage::Reduce`] can combine the data, which it cuts at powers of two.
    pub fn has_kernel(&self) -> bool {
        self.can_combine && self.grain.is_power_of_two()
    }

    /// Ends the round, and adds a stage.
    pub fn stage(&mut self, stage: Stage) {
        self.wait();
        self.schedule.stages.push((self.schedule.steps.len(), stage));
    }

    pub fn reduce(&mut self, left: Span, right: Span, to: Span) {
        if to.len > 0 {
            self.schedule.steps.push(Step::Reduce { left, right, to });
        }
    }

    /// Ends the round.
    pub fn wait(&mut self) {
        if std::mem::take(&mut self.in_flight) {
            self.schedule.steps.push(Step::Wait);
            self.schedule.steps.append(&mut self.deferred);
        }
    }
}
