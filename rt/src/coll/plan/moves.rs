//! The algorithms that move data without changing it.

use std::ops::Range;

use super::cost::{Algorithm, Pattern, WINDOW};
use super::schedule::{Builder, Span};
use super::tree::Tree;

/// Above this many bytes in all, an in-place all-to-all swaps block by block: slower, but with no second copy.
const MAX_STAGED: usize = 1 << 20;

/// One span cut into a block for each rank.
pub(super) struct Row {
    pub span: Span,
    /// Where each block starts, and where the last ends.
    pub cuts: Vec<usize>,
}

impl Row {
    pub fn new(span: Span, lengths: impl Iterator<Item = usize>) -> Row {
        let ends = lengths.scan(0, |end, length| {
            *end += length;
            Some(*end)
        });
        Row { span, cuts: std::iter::once(0).chain(ends).collect() }
    }

    pub fn blocks(&self, ranks: Range<usize>) -> Span {
        self.span.part(self.cuts[ranks.start]..self.cuts[ranks.end])
    }

    pub fn block(&self, rank: usize) -> Span {
        self.blocks(rank..rank + 1)
    }
}

impl Builder {
    pub(super) fn bcast(&mut self, data: Span, root: usize) {
        let algorithm = self.choose(Pattern::Bcast, data.len);
        self.bcast_by(algorithm, data, root);
    }

    pub(super) fn bcast_by(&mut self, algorithm: Algorithm, data: Span, root: usize) {
        match algorithm {
            Algorithm::Flat => self.scatter_flat(|_| data, data, root),
            Algorithm::Tree => self.down_tree(root, |_| data),
            Algorithm::Chain => {
                let place = self.before(root);
                let (previous, next) = (self.before(1), self.after(1));
                self.chain(data, (place > 0).then_some(previous), (next != root).then_some(next), None);
            }
            _ => {
                let row = Row { span: data, cuts: self.cuts(data.len, self.size) };
                self.down_tree(root, |ranks| row.blocks(ranks));
                self.allgather_doubling(&row, Some(root));
            }
        }
    }

    /// Passes `data` on in segments. With an `operand`, each is combined with it on the way.
    pub(super) fn chain(
        &mut self,
        data: Span,
        from: Option<usize>,
        to: Option<usize>,
        operand: Option<Span>,
    ) {
        let cuts = self.cuts(data.len, self.cost.segments(self.size, data.len));
        for segment in cuts.windows(2).map(|ends| ends[0]..ends[1]) {
            let part = data.part(segment.clone());
            match (from, operand) {
                (Some(from), Some(operand)) => self.combine(from, operand.part(segment), part),
                (Some(from), None) => self.receive(from, part),
                (None, Some(operand)) => self.copy(operand.part(segment), part),
                (None, None) => {}
            }
            self.wait();
            if let Some(to) = to {
                self.send(to, part);
            }
        }
        self.wait();
    }

    /// Hands each subtree its data, from the root down.
    fn down_tree(&mut self, root: usize, data: impl Fn(Range<usize>) -> Span) {
        let edges = Tree::new(self.size).edges(root, self.rank);
        if let Some(parent) = edges.parent {
            self.receive(parent, data(edges.subtree));
            self.wait();
        }
        for (child, ranks) in edges.children {
            self.send(child, data(ranks));
        }
        self.wait();
    }

    /// Where a rank keeps its subtree's blocks: the root in the row, a leaf in `mine`, others in scratch.
    fn subtree_store(&mut self, row: &Row, mine: Span, root: usize) -> impl Fn(Range<usize>) -> Span + use<> {
        let subtree = Tree::new(self.size).edges(root, self.rank).subtree;
        let cuts = row.cuts[subtree.start..=subtree.end].to_vec();
        let store = match subtree.len() {
            _ if self.rank == root => row.span,
            1 => mine,
            ranks => self.scratch(cuts[ranks] - cuts[0]),
        };
        move |ranks| {
            store.part(cuts[ranks.start - subtree.start] - cuts[0]..cuts[ranks.end - subtree.start] - cuts[0])
        }
    }

    /// Only the root's `row` has a span that counts, but all have its cuts.
    pub(super) fn scatter_by(&mut self, algorithm: Algorithm, row: &Row, mine: Span, root: usize) {
        if algorithm == Algorithm::Flat {
            return self.scatter_flat(|rank| row.block(rank), mine, root);
        }
        let store = self.subtree_store(row, mine, root);
        self.down_tree(root, &store);
        self.copy(store(self.rank..self.rank + 1), mine);
    }

    pub(super) fn scatter_flat(&mut self, block: impl Fn(usize) -> Span, mine: Span, root: usize) {
        if self.rank == root {
            (1..self.size).for_each(|distance| self.send(self.after(distance), block(self.after(distance))));
            self.copy(block(root), mine);
        } else {
            self.receive(root, mine);
        }
        self.wait();
    }

    pub(super) fn gather_by(&mut self, algorithm: Algorithm, mine: Span, row: &Row, root: usize) {
        if algorithm == Algorithm::Flat {
            return self.gather_flat(mine, |rank| row.block(rank), root);
        }
        let store = self.subtree_store(row, mine, root);
        let edges = Tree::new(self.size).edges(root, self.rank);
        self.copy(mine, store(self.rank..self.rank + 1));
        for (child, ranks) in edges.children {
            self.receive(child, store(ranks));
        }
        self.wait();
        if let Some(parent) = edges.parent {
            self.send(parent, store(edges.subtree));
            self.wait();
        }
    }

    pub(super) fn gather_flat(&mut self, mine: Span, block: impl Fn(usize) -> Span, root: usize) {
        if self.rank == root {
            self.copy(mine, block(root));
            (1..self.size)
                .for_each(|distance| self.receive(self.after(distance), block(self.after(distance))));
        } else {
            self.send(root, mine);
        }
        self.wait();
    }

    pub(super) fn allgather(&mut self, mine: Span, row: &Row) {
        let algorithm = self.choose(Pattern::Allgather, row.span.len / self.size);
        self.allgather_by(algorithm, mine, row);
    }

    fn allgather_by(&mut self, algorithm: Algorithm, mine: Span, row: &Row) {
        match algorithm {
            Algorithm::Flat => self.exchange(|_| Some(mine), |rank| Some(row.block(rank)), self.size),
            Algorithm::Star => {
                self.gather_by(Algorithm::Flat, mine, row, 0);
                self.bcast_by(Algorithm::Flat, row.span, 0);
            }
            _ => {
                self.copy(mine, row.block(self.rank));
                self.allgather_doubling(row, None);
            }
        }
    }

    /// An allgather into scattered blocks. All but the flat algorithm go through a packed copy.
    pub(super) fn allgatherv(&mut self, mine: Span, blocks: &[Span]) {
        let total = blocks.iter().map(|block| block.len).sum();
        let algorithm = self.choose(Pattern::Allgather, total / self.size);
        if algorithm == Algorithm::Flat || total > MAX_STAGED {
            return self.exchange(|_| Some(mine), |rank| Some(blocks[rank]), self.size);
        }
        let row = Row::new(self.scratch(total), blocks.iter().map(|block| block.len));
        self.allgather_by(algorithm, mine, &row);
        blocks.iter().enumerate().for_each(|(rank, &block)| self.copy(row.block(rank), block));
    }

    /// Bruck's allgather, in place: a run of blocks that wraps round the end goes as two messages.
    /// The rank that is `complete` already has everything, and is sent nothing.
    fn allgather_doubling(&mut self, row: &Row, complete: Option<usize>) {
        let size = self.size;
        for distance in doublings(size) {
            let runs = |first: usize| {
                let end = first + distance.min(size - distance);
                [first..end.min(size), 0..end.saturating_sub(size)].into_iter().filter(|run| !run.is_empty())
            };
            let (to, from) = (self.before(distance), self.after(distance));
            if complete != Some(to) {
                runs(self.rank).for_each(|run| self.send(to, row.blocks(run)));
            }
            if complete != Some(self.rank) {
                runs(from).for_each(|run| self.receive(from, row.blocks(run)));
            }
            self.wait();
        }
    }

    /// Exchanges blocks with every rank directly, `window` ranks in each round.
    pub(super) fn exchange(
        &mut self,
        outgoing: impl Fn(usize) -> Option<Span>,
        incoming: impl Fn(usize) -> Option<Span>,
        window: usize,
    ) {
        let mut own = outgoing(self.rank).map(|from| (from, incoming(self.rank)));
        for first in (1..self.size.max(2)).step_by(window) {
            let distances = first..self.size.min(first + window);
            for distance in distances.clone() {
                let to = self.after(distance);
                outgoing(to).into_iter().for_each(|block| self.send(to, block));
            }
            if let Some((from, to)) = own.take() {
                self.copy(from, to.unwrap_or(Span::whole(super::Area::Scratch, 0)));
            }
            for distance in distances {
                let from = self.before(distance);
                incoming(from).into_iter().for_each(|block| self.receive(from, block));
            }
            self.wait();
        }
    }

    /// An all-to-all of equal blocks. It is in place if the two rows have one span.
    pub(super) fn alltoall(&mut self, mut input: Row, output: &Row) {
        if self.choose(Pattern::Alltoall, output.block(0).len) == Algorithm::Doubling {
            return self.alltoall_doubling(&input, output);
        }
        if input.span == output.span {
            if input.span.len > MAX_STAGED {
                return self.swap_blocks(&(0..self.size).map(|rank| output.block(rank)).collect::<Vec<_>>());
            }
            input.span = self.scratch(output.span.len);
            self.copy(output.span, input.span);
        }
        self.exchange(|rank| Some(input.block(rank)), |rank| Some(output.block(rank)), WINDOW);
    }

    /// Bruck's all-to-all: a block that must go `d` places hops by each power of two in `d`.
    fn alltoall_doubling(&mut self, input: &Row, output: &Row) {
        let len = output.block(0).len;
        let mut places: Vec<Span> =
            (0..self.size).map(|distance| input.block(self.after(distance))).collect();
        let packed = self.scratch(self.size / 2 * len);
        for hop in doublings(self.size) {
            let hopping: Vec<usize> = (0..self.size).filter(|distance| distance & hop != 0).collect();
            let arrived = self.scratch(hopping.len() * len);
            for (index, &distance) in hopping.iter().enumerate() {
                let bytes = index * len..(index + 1) * len;
                self.copy(places[distance], packed.part(bytes.clone()));
                places[distance] = arrived.part(bytes);
            }
            self.send(self.after(hop), packed.part(0..arrived.len));
            self.receive(self.before(hop), arrived);
            self.wait();
        }
        for (distance, &place) in places.iter().enumerate() {
            self.copy(place, output.block(self.before(distance)));
        }
    }

    /// An in-place all-to-all that needs room for only one more block.
    pub(super) fn swap_blocks(&mut self, blocks: &[Span]) {
        let spare = self.scratch(blocks.iter().map(|block| block.len).max().unwrap_or(0));
        for round in 0..self.size {
            let partner = (round + self.size - self.rank) % self.size;
            let block = blocks[partner];
            if partner != self.rank && block.len > 0 {
                self.copy(block, spare.part(0..block.len));
                self.send(partner, spare.part(0..block.len));
                self.receive(partner, block);
                self.wait();
            }
        }
    }
}

/// The powers of two below `limit`.
pub(super) fn doublings(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|level| 1 << level)
}
