//! Runs the schedules of all ranks in one process, on symbolic data.
//!
//! No send completes before its receive is posted, so a schedule that finishes here needs no buffering. Likewise
//! no member of a group gets past a stage before all have come to it.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use super::{Area, Pieces, Read, Schedule, Span, Stage, Step, Tree};

/// Stands for one byte.
pub type Cell = u64;
/// A byte that nothing has written, or that has been destroyed.
pub const JUNK: Cell = 0;
/// Races are looked for among the steps of rounds no longer than this, since that takes quadratic time.
const MAX_RACE_CHECK: usize = 40;

/// One rank, with its memory by area and block.
#[derive(Default)]
pub struct Node {
    pub schedule: Schedule,
    pub memory: [Vec<Vec<Cell>>; 3],
    /// The longest chain of messages that has led here.
    pub rounds: usize,
    /// Messages and bytes.
    pub sent: (usize, usize),
    pub received: (usize, usize),
    /// The ranks in each of its groups, by level.
    pub groups: Vec<Vec<usize>>,
    /// The rank behind each flag that it has waited for in a stage.
    pub flags: Vec<usize>,
    /// The stages to come, each in one group: the steps before it, its level, and whether all members wait for all.
    stages: VecDeque<(usize, usize, bool, Stage)>,
    next: usize,
    pending: usize,
    latest: usize,
}

impl Node {
    pub fn new(schedule: Schedule, input: Vec<Vec<Cell>>, output: Vec<Vec<Cell>>) -> Node {
        let scratch = vec![vec![JUNK; schedule.scratch]];
        let mut stages = VecDeque::new();
        for (at, stage) in schedule.stages.iter().cloned() {
            match stage {
                Stage::Exchange { level, .. } | Stage::Reduce { level, .. } => {
                    stages.push_back((at, level, true, stage))
                }
                Stage::Bcast { data, source, relays } => {
                    let longest = data.end();
                    let part = |level, post, reads| {
                        (at, level, false, Stage::Exchange { level, longest, post, reads })
                    };
                    let read = |member| vec![Read { member, posted: longest, to: data.clone() }];
                    stages.extend(source.map(|(level, member)| part(level, Pieces::default(), read(member))));
                    stages.extend(relays.into_iter().map(|level| part(level, data.clone(), Vec::new())));
                }
            }
        }
        Node { schedule, memory: [input, output, scratch], stages, ..Node::default() }
    }

    /// The group in which it has come to a stage.
    fn waiting_group(&self) -> Option<&Vec<usize>> {
        self.stages.front().filter(|stage| stage.0 == self.next).map(|stage| &self.groups[stage.1])
    }

    fn cells(&mut self, span: Span) -> &mut [Cell] {
        &mut self.memory[span.area as usize][span.block as usize][span.start..span.start + span.len]
    }

    fn read(&mut self, span: Span) -> Vec<Cell> {
        let cells = self.cells(span).to_vec();
        assert!(!cells.contains(&JUNK), "{span:?} is read before it is written");
        cells
    }

    fn write(&mut self, span: Span, cells: &[Cell]) {
        assert!(span.area != Area::Input || span.len == 0, "the send buffer is written");
        self.cells(span).copy_from_slice(cells);
    }
}

fn overlap(a: Span, b: Span) -> bool {
    (a.area, a.block) == (b.area, b.block) && a.start.max(b.start) < (a.start + a.len).min(b.start + b.len)
}

/// What a step reads, and what it writes.
fn accesses(step: Step) -> ([Option<Span>; 2], Option<Span>) {
    match step {
        Step::Send { from, .. } => ([Some(from), None], None),
        Step::Receive { to, .. } => ([None, None], Some(to)),
        Step::Combine { operand: from, to, .. } | Step::Copy { from, to } => ([Some(from), None], Some(to)),
        Step::Reduce { left, right, to } => ([Some(left), Some(right)], Some(to)),
        Step::Wait => ([None, None], None),
    }
}

/// No step may touch what a transfer in flight writes, or write what one reads.
fn assert_free_of_races(schedule: &Schedule) {
    let clobbers = |writer: Step, other: Step| {
        let (reads, write) = accesses(other);
        accesses(writer).1.is_some_and(|to| reads.iter().chain([&write]).flatten().any(|&at| overlap(to, at)))
    };
    for round in
        schedule.steps.split(|&step| step == Step::Wait).filter(|round| round.len() <= MAX_RACE_CHECK)
    {
        for (index, &step) in round.iter().enumerate() {
            let (reads, write) = accesses(step);
            let askew = |&from: &Span| write.is_some_and(|to| from != to && overlap(from, to));
            assert!(!reads.iter().flatten().any(askew), "{step:?} overlaps itself");
            if !matches!(step, Step::Copy { .. } | Step::Reduce { .. }) {
                for &later in &round[index + 1..] {
                    assert!(!clobbers(step, later) && !clobbers(later, step), "{step:?} races {later:?}");
                }
            }
        }
    }
}

fn fold(operands: &[Vec<Cell>], node: Range<usize>, op: fn(Cell, Cell) -> Cell) -> Vec<Cell> {
    if node.len() == 1 {
        return operands[node.start].clone();
    }
    let (left, right) = Tree::new(operands.len()).halves(node);
    let (left, right) = (fold(operands, left, op), fold(operands, right, op));
    Vec::from_iter(left.into_iter().zip(right).map(|(left, right)| op(left, right)))
}

/// Does the stage that all the members of a `group` have come to.
fn take_stage(nodes: &mut [Node], group: &[usize], op: fn(Cell, Cell) -> Cell) {
    let stages = Vec::from_iter(group.iter().map(|&rank| nodes[rank].stages.pop_front().unwrap()));
    let mut posts = Vec::new();
    let mut totals = Vec::new();
    for (&rank, (_, _, is_mutual, stage)) in group.iter().zip(&stages) {
        assert_eq!(nodes[rank].pending, 0, "a transfer is in flight during {stage:?}");
        let (total, post) = match stage {
            Stage::Exchange { longest, post, .. } => {
                (*longest, post.within(0..post.end()).flat_map(|(_, span)| nodes[rank].read(span)).collect())
            }
            Stage::Reduce { input, .. } => (input.len, nodes[rank].read(*input)),
            Stage::Bcast { .. } => unreachable!("it has been taken apart"),
        };
        assert!(post.len() <= total);
        totals.push((total, *is_mutual, std::mem::discriminant(stage)));
        posts.push(post);
    }
    assert!(totals.iter().all(|total| *total == totals[0]), "the stages of {group:?} differ: {stages:?}");
    let readers =
        Vec::from_iter(stages.iter().map(|stage| matches!(stage.3, Stage::Reduce { output: Some(_), .. })));
    for (me, (&rank, (_, _, is_mutual, stage))) in group.iter().zip(stages).enumerate() {
        let node = &mut nodes[rank];
        node.flags.extend(group.iter().filter(|&&other| is_mutual && other != rank));
        match stage {
            Stage::Exchange { reads, .. } => {
                for Read { member, posted, to } in reads {
                    assert_eq!(posts[member].len(), posted);
                    node.flags.extend((!is_mutual).then_some(group[member]));
                    to.within(0..posted)
                        .for_each(|(at, span)| node.write(span, &posts[member][at..at + span.len]));
                }
            }
            Stage::Reduce { output, is_read_by_others, .. } => {
                assert_eq!(is_read_by_others, (0..group.len()).any(|other| other != me && readers[other]));
                output.into_iter().for_each(|output| node.write(output, &fold(&posts, 0..group.len(), op)));
            }
            Stage::Bcast { .. } => {}
        }
    }
}

/// Runs every node to its end, and panics on a deadlock, a race or a message of the wrong length.
pub fn run(nodes: &mut [Node], op: fn(Cell, Cell) -> Cell) {
    nodes.iter().for_each(|node| assert_free_of_races(&node.schedule));
    let combine =
        |left: &[Cell], right: &[Cell]| Vec::from_iter(left.iter().zip(right).map(|(&l, &r)| op(l, r)));
    // For each sender and receiver: unmatched sends, or else unmatched receives, with their rounds.
    let mut queues: HashMap<(usize, usize), VecDeque<(Step, usize)>> = HashMap::new();
    let mut ready = VecDeque::from_iter(0..nodes.len());
    while let Some(rank) = ready.pop_front() {
        loop {
            if let Some(group) = nodes[rank].waiting_group().cloned() {
                if group.iter().all(|&member| nodes[member].waiting_group() == Some(&group)) {
                    take_stage(nodes, &group, op);
                    ready.extend(group);
                }
                break;
            }
            let Some(&step) = nodes[rank].schedule.steps.get(nodes[rank].next) else { break };
            let node = &mut nodes[rank];
            if step == Step::Wait && node.pending > 0 {
                break;
            }
            node.next += 1;
            let (sender, receiver) = match step {
                Step::Send { to, .. } => (rank, to as usize),
                Step::Receive { from, .. } | Step::Combine { from, .. } => (from as usize, rank),
                Step::Copy { from, to } => {
                    let cells = node.read(from);
                    node.write(to.part(0..from.len), &cells);
                    continue;
                }
                Step::Reduce { left, right, to } => {
                    let cells = combine(&node.read(left), &node.read(right));
                    if to == left {
                        node.write(right, &vec![JUNK; right.len]);
                    }
                    node.write(to, &cells);
                    continue;
                }
                Step::Wait => {
                    node.rounds = node.latest;
                    continue;
                }
            };
            node.pending += 1;
            let (queue, posted) = (queues.entry((sender, receiver)).or_default(), (step, node.rounds));
            let is_send = |step| matches!(step, Step::Send { .. });
            let Some(other) = queue.front().copied().filter(|other| is_send(other.0) != is_send(step)) else {
                queue.push_back(posted);
                continue;
            };
            queue.pop_front();
            let ((send, round), (receive, _)) = if is_send(step) { (posted, other) } else { (other, posted) };
            let mut cells = nodes[sender].read(accesses(send).0[0].unwrap());
            if let Step::Combine { operand, incoming_is_left, .. } = receive {
                let operand = nodes[receiver].read(operand);
                cells = if incoming_is_left { combine(&cells, &operand) } else { combine(&operand, &cells) };
            }
            let room = accesses(receive).1.unwrap();
            let filled = if nodes[receiver].schedule.lenient { room.part(0..cells.len()) } else { room };
            nodes[receiver].write(filled, &cells);
            nodes[receiver].latest = nodes[receiver].latest.max(round + 1);
            let count = |tally: &mut (usize, usize)| *tally = (tally.0 + 1, tally.1 + cells.len());
            count(&mut nodes[sender].sent);
            count(&mut nodes[receiver].received);
            for end in [sender, receiver] {
                nodes[end].pending -= 1;
                ready.extend((nodes[end].pending == 0).then_some(end));
            }
        }
    }
    for (rank, node) in nodes.iter().enumerate() {
        let step = node.schedule.steps.get(node.next);
        assert!(
            step.is_none() && node.pending == 0 && node.stages.is_empty(),
            "rank {rank} is stuck at step {}",
            node.next
        );
    }
}
