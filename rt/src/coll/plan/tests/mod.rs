//! Holds every algorithm to a serial reference and to its bounds.

mod levels;

use std::ops::Range;

use super::checker::{Cell, JUNK, Node, run};
use super::*;
use crate::Context;

/// Neither associative nor commutative, so equal results mean equal trees.
fn exact(left: Cell, right: Cell) -> Cell {
    Context(left).derive(right).0
}

/// Composes maps `x -> a * x + b`: associative, but not commutative.
fn ordered(left: Cell, right: Cell) -> Cell {
    let [(a, b), (c, d)] = [left, right].map(|map| (map as u32, (map >> 32) as u32));
    u64::from(a.wrapping_mul(c)) | u64::from(b.wrapping_mul(c).wrapping_add(d)) << 32
}

/// The bytes that rank `from` has for rank `to`.
fn data(from: usize, to: usize, len: usize) -> Vec<Cell> {
    Vec::from_iter((0..len).map(|index| Context((from << 20 | to) as u64).derive(index as u64).0 | 1))
}

#[derive(Clone, Debug)]
struct Case {
    kind: Kind,
    algorithm: Option<Algorithm>,
    size: usize,
    root: usize,
    len: usize,
    grain: usize,
    in_place: bool,
    varying: bool,
    commutes: bool,
    /// The size of the first group of an intercommunicator.
    first_group: Option<usize>,
    machine: Machine,
    /// One for each host, or none.
    trees: Vec<HostTree>,
    op: fn(Cell, Cell) -> Cell,
}

impl Case {
    fn new(kind: Kind, size: usize, len: usize) -> Case {
        let machine = Machine::new(LinkCost::MEMORY, LinkCost::MEMORY, Vec::new());
        let op = if matches!(kind, Kind::Scan | Kind::Exscan) { ordered } else { exact };
        let (in_place, varying, commutes, grain) = (false, false, false, 1);
        let (algorithm, first_group, root) = (None, None, size * 2 / 3);
        Case {
            kind,
            algorithm,
            size,
            root,
            len,
            grain,
            in_place,
            varying,
            commutes,
            first_group,
            machine,
            trees: Vec::new(),
            op,
        }
    }

    fn sides(&self, rank: usize) -> Option<Sides> {
        let (low, high) = (0..self.first_group?, self.first_group?..self.size);
        Some(if low.contains(&rank) {
            Sides { local: low, remote: high }
        } else {
            Sides { local: high, remote: low }
        })
    }

    /// The length of a block between two ranks.
    fn between(&self, a: usize, b: usize) -> usize {
        if self.varying { (a + b) % 3 * self.len } else { self.len }
    }

    fn sum(&self, tree: Tree, first: usize, node: Range<usize>, len: usize) -> Vec<Cell> {
        if node.len() == 1 {
            return data(first + node.start, 0, len);
        }
        let (left, right) = tree.halves(node);
        let (left, right) = (self.sum(tree, first, left, len), self.sum(tree, first, right, len));
        Vec::from_iter(left.into_iter().zip(right).map(|(left, right)| (self.op)(left, right)))
    }

    /// A rank's node, and the blocks that it must end with. `sums` remembers reductions.
    fn node(&self, rank: usize, sums: &mut Vec<(Range<usize>, Vec<Cell>)>) -> (Node, Vec<Vec<Cell>>) {
        let (&Case { kind, root, len, .. }, sides) = (self, self.sides(rank));
        let (ours, theirs) = sides.clone().map_or((0..self.size, 0..self.size), |at| (at.local, at.remote));
        let (is_root, has_root) = (rank == root, theirs.contains(&root));
        let rooted = matches!(kind, Kind::Bcast | Kind::Gather | Kind::Scatter | Kind::Reduce);
        let total = if sides.is_some() { ours.len() * theirs.len() * len } else { self.size * len };
        let share = total / ours.len();
        let mut sum = |ranks: Range<usize>, len| {
            if sums.last().is_none_or(|last| last.0 != ranks) {
                let sum = self.sum(Tree::new(ranks.len()), ranks.start, 0..ranks.len(), len);
                sums.push((ranks, sum));
            }
            vec![sums.last().unwrap().1.clone()]
        };
        let block = |from, to| data(from, to, self.between(from, to));
        let when = |condition: bool, blocks: &mut dyn FnMut() -> Vec<Vec<Cell>>| {
            if condition { blocks() } else { vec![] }
        };
        let own = vec![data(rank, 0, len)];
        let (mut input, expected) = match kind {
            Kind::Bcast => (vec![], when(is_root || has_root, &mut || vec![data(root, 0, len)])),
            Kind::Gather => (
                when(has_root, &mut || vec![block(rank, root)]),
                when(is_root, &mut || theirs.clone().map(|from| block(from, root)).collect()),
            ),
            Kind::Scatter => (
                when(is_root, &mut || theirs.clone().map(|to| block(root, to)).collect()),
                when(has_root, &mut || vec![block(root, rank)]),
            ),
            Kind::Allgather => (vec![block(rank, 0)], theirs.clone().map(|from| block(from, 0)).collect()),
            Kind::Alltoall => (
                theirs.clone().map(|to| block(rank, to)).collect(),
                theirs.clone().map(|from| block(from, rank)).collect(),
            ),
            Kind::Reduce => (own, when(is_root, &mut || sum(theirs.clone(), len))),
            Kind::ReduceScatter => {
                let mine = sum(theirs.clone(), total)[0][(rank - ours.start) * share..][..share].to_vec();
                (vec![data(rank, 0, total)], vec![mine])
            }
            Kind::Scan => (own, sum(0..rank + 1, len)),
            Kind::Exscan if rank == 0 => {
                (own.clone(), if self.in_place { own } else { vec![vec![JUNK; len]] })
            }
            Kind::Exscan => (own, sum(0..rank, len)),
            _ => (own, sum(theirs.clone(), len)),
        };
        let mut output = Vec::from_iter(expected.iter().map(|block| vec![JUNK; block.len()]));
        let in_place = self.in_place && kind != Kind::Bcast && (is_root || !rooted);
        match kind {
            Kind::Bcast if is_root => output.clone_from(&expected),
            _ if !in_place => {}
            Kind::Scatter => output.clear(),
            Kind::Gather | Kind::Allgather => output[rank] = input.remove(0),
            _ => output = std::mem::take(&mut input),
        }
        let expected = if output.is_empty() { vec![] } else { expected };
        let sizes = |blocks: Vec<Vec<Cell>>| match blocks.first() {
            Some(_) if self.varying => (Sizes::Blocks(blocks.iter().map(Vec::len).collect()), blocks),
            first => (Sizes::Each(first.map_or(0, Vec::len)), vec![blocks.concat()]),
        };
        let ((input_sizes, input), (output_sizes, output)) = (sizes(input), sizes(output));
        let shape = Shape {
            kind,
            root: (rooted && (is_root || has_root)).then_some(root),
            input: input_sizes,
            output: output_sizes,
            shares: (kind == Kind::ReduceScatter).then(|| vec![share; ours.len()]),
            varying: self.varying,
            allows_short: false,
            in_place,
            grain: self.grain,
            commutes: self.commutes,
            dense: !self.size.is_multiple_of(3),
        };
        let place = Place { rank, size: self.size, sides, neighbors: None };
        let host = (!self.trees.is_empty()).then(|| self.machine.host_of(rank));
        let tree = host.map(|host| &self.trees[host]);
        let mut node = Node::new(plan_by(self.algorithm, &shape, &place, &self.machine, tree), input, output);
        if let Some((host, tree)) = host.map(|host| &self.machine.hosts[host]).zip(tree) {
            let groups =
                tree.groups.iter().map(|group| Vec::from_iter(group.members().map(|place| host[place])));
            node.groups = groups.filter(|group| group.contains(&rank)).collect();
        }
        (node, expected)
    }

    fn check(&self) -> Vec<Node> {
        let checked = std::panic::catch_unwind(|| {
            let mut sums = Vec::new();
            let digest =
                |cells: &[Cell]| (cells.len(), cells.iter().fold(1, |digest, &cell| exact(digest, cell)));
            let node = |rank| {
                let (node, expected) = self.node(rank, &mut sums);
                (node, digest(&expected.concat()))
            };
            let (mut nodes, digests): (Vec<_>, Vec<_>) = (0..self.size).map(node).unzip();
            run(&mut nodes, self.op);
            for (rank, (node, expected)) in nodes.iter().zip(digests).enumerate() {
                assert_eq!(digest(&node.memory[1].concat()[..expected.0]), expected, "rank {rank} is wrong");
            }
            nodes
        });
        checked.unwrap_or_else(|_| panic!("{self:?}"))
    }

    fn check_bounds(&self, pattern: Pattern, algorithm: Algorithm) {
        let nodes = Case { algorithm: Some(algorithm), ..self.clone() }.check();
        let mut load = pattern.load(algorithm, self.size, self.len, self.machine.all);
        if self.kind == Kind::Exscan {
            let shifted = |(messages, bytes)| (messages + 1, bytes + self.len);
            (load.rounds, load.busiest, load.mean) =
                (load.rounds + 1, shifted(load.busiest), shifted(load.mean));
        }
        let within = |(messages, bytes): (usize, usize), bound: (usize, usize), ranks: usize| {
            messages <= bound.0 * ranks && bytes <= bound.1 * ranks + (messages + self.size) * self.grain
        };
        for Node { rounds, sent, received, .. } in &nodes {
            let fits = *rounds <= load.rounds
                && within(*sent, load.busiest, 1)
                && within(*received, load.busiest, 1);
            assert!(fits, "{rounds} rounds, {sent:?} out, {received:?} in: {algorithm:?} {load:?} {self:?}");
        }
        let total = nodes.iter().fold((0, 0), |total, node| (total.0 + node.sent.0, total.1 + node.sent.1));
        assert!(within(total, load.mean, self.size), "{total:?} in all: {algorithm:?} {load:?} {self:?}");
    }
}

const KINDS: [(Kind, Pattern); 10] = [
    (Kind::Bcast, Pattern::Bcast),
    (Kind::Gather, Pattern::Gather),
    (Kind::Scatter, Pattern::Gather),
    (Kind::Allgather, Pattern::Allgather),
    (Kind::Alltoall, Pattern::Alltoall),
    (Kind::Reduce, Pattern::Reduce),
    (Kind::Allreduce, Pattern::Allreduce),
    (Kind::ReduceScatter, Pattern::ReduceScatter),
    (Kind::Scan, Pattern::Scan),
    (Kind::Exscan, Pattern::Scan),
];

fn every_algorithm() -> impl Iterator<Item = (Kind, Pattern, Algorithm)> {
    KINDS
        .into_iter()
        .flat_map(|(kind, pattern)| pattern.algorithms().iter().map(move |&one| (kind, pattern, one)))
}

#[test]
fn every_algorithm_is_right_and_within_bounds_up_to_64_ranks() {
    for (kind, pattern, algorithm) in every_algorithm() {
        let cut = matches!(algorithm, Algorithm::Halving | Algorithm::Shares);
        for size in 1..=64 {
            let case = Case { grain: 3, ..Case::new(kind, size, if cut { 3 * 101 } else { 3 }) };
            case.check_bounds(pattern, algorithm);
            Case { in_place: true, root: size - 1, ..case.clone() }.check_bounds(pattern, algorithm);
            if size <= 9 {
                for (root, len) in (0..size).zip([0, 6, 4200].into_iter().cycle()) {
                    Case { root, len, in_place: root % 2 == 1, ..case.clone() }
                        .check_bounds(pattern, algorithm);
                }
            }
        }
    }
}

#[test]
fn every_algorithm_scales() {
    for (kind, pattern, algorithm) in every_algorithm() {
        let everyone_to_everyone = pattern.load(algorithm, 4096, 1, LinkCost::MEMORY).mean.0 > 4000;
        let quadratic = everyone_to_everyone || matches!(kind, Kind::Alltoall | Kind::ReduceScatter);
        for &size in if quadratic {
            &[300][..]
        } else if kind == Kind::Allgather {
            &[1000][..]
        } else {
            &[1000, 4096]
        } {
            Case::new(kind, size, 1).check_bounds(pattern, algorithm);
        }
    }
    Case::new(Kind::Allgather, 4096, 1).check_bounds(Pattern::Allgather, Algorithm::Doubling);
}

#[test]
fn long_messages_are_pipelined_or_swapped_in_place() {
    for kind in [Kind::Bcast, Kind::Scan] {
        let nodes = Case { algorithm: Some(Algorithm::Chain), ..Case::new(kind, 7, 50_000) }.check();
        assert!(nodes[1].sent.0 > 5);
    }
    let nodes = Case { in_place: true, ..Case::new(Kind::Alltoall, 3, 400_000) }.check();
    assert_eq!(nodes[0].schedule.scratch, 400_000);
}

#[test]
fn the_v_forms_are_right() {
    for kind in [Kind::Gather, Kind::Scatter, Kind::Allgather, Kind::Alltoall] {
        for size in (1..=20).chain([70]) {
            for in_place in [false, true] {
                Case { varying: true, in_place, ..Case::new(kind, size, 2) }.check();
            }
        }
    }
}

#[test]
fn a_gather_puts_short_blocks_at_the_start_of_their_room() {
    for (algorithm, size) in [(Algorithm::Flat, 5), (Algorithm::Tree, 5), (Algorithm::Tree, 20)] {
        let case = Case::new(Kind::Gather, size, 2);
        let node = |rank| {
            let room = if rank == case.root { 3 } else { 0 };
            let shape = Shape {
                kind: Kind::Gather,
                root: Some(case.root),
                input: Sizes::Each(2),
                output: Sizes::Each(room),
                shares: None,
                varying: false,
                allows_short: true,
                in_place: false,
                grain: 1,
                commutes: true,
                dense: false,
            };
            let place = Place { rank, size, sides: None, neighbors: None };
            let schedule = plan_by(Some(algorithm), &shape, &place, &case.machine, None);
            Node::new(schedule, vec![data(rank, 0, 2)], vec![vec![JUNK; size * room]])
        };
        let mut nodes = Vec::from_iter((0..size).map(node));
        run(&mut nodes, case.op);
        let expected = Vec::from_iter((0..size).flat_map(|rank| [data(rank, 0, 2), vec![JUNK]].concat()));
        assert_eq!(nodes[case.root].memory[1].concat(), expected, "{algorithm:?} on {size} ranks");
    }
}

#[test]
fn collectives_between_two_groups_are_right() {
    for (kind, _) in &KINDS[..8] {
        for (size, first) in (2..=12).flat_map(|size| (1..size).map(move |first| (size, first))) {
            let case = Case { first_group: Some(first), ..Case::new(*kind, size, 2) };
            case.check();
            if matches!(kind, Kind::Gather | Kind::Scatter | Kind::Allgather | Kind::Alltoall) {
                Case { varying: true, ..case }.check();
            }
        }
    }
}

#[test]
fn nobody_leaves_a_barrier_before_all_have_entered() {
    // A barrier is an empty allreduce, so it is enough that the same messages carry a full one.
    let messages =
        |nodes: Vec<Node>| Vec::from_iter(nodes.iter().map(|n| (n.sent.0, n.received.0, n.rounds)));
    for &algorithm in Pattern::Allreduce.algorithms() {
        for size in 1..=20 {
            let case = |kind, len| Case { algorithm: Some(algorithm), ..Case::new(kind, size, len) }.check();
            assert_eq!(messages(case(Kind::Barrier, 0)), messages(case(Kind::Allreduce, 64)));
        }
    }
}

#[test]
fn the_model_wants_few_rounds_for_small_messages_and_few_bytes_for_large() {
    for cost in [LinkCost::MEMORY, LinkCost::NETWORK] {
        for (_, pattern) in KINDS {
            let load = |bytes| pattern.load(cost.best(pattern, 1000, bytes).0, 1000, bytes, cost);
            assert!(load(8).rounds <= 20 && load(8).busiest.0 <= 30, "{pattern:?}");
            let by_block = [Pattern::Gather, Pattern::Allgather, Pattern::Alltoall, Pattern::ReduceScatter];
            let least = if by_block.contains(&pattern) { 1000 << 30 } else { 1 << 30 };
            assert!(load(1 << 30).busiest.1 <= 2 * least, "{pattern:?}");
        }
    }
    assert_eq!(LinkCost::MEMORY.oversubscribed(4.0).best(Pattern::Allreduce, 8, 8).0, Algorithm::Flat);
}
