//! The algorithms that combine data. All keep rank order, and all but the scans follow the [`Tree`].
//!
//! Everywhere `input` may be the same span as `output`.

use std::ops::Range;

use super::cost::{Algorithm, Pattern};
use super::moves::{Row, doublings};
use super::schedule::{Builder, Span};
use super::tree::Tree;

impl Builder {
    /// Only the root's `output` is used.
    pub(super) fn reduce_to(&mut self, input: Span, output: Span, root: usize) {
        let algorithm = self.choose(Pattern::Reduce, input.len);
        self.reduce_by(algorithm, input, output, root);
    }

    fn reduce_by(&mut self, algorithm: Algorithm, input: Span, output: Span, root: usize) {
        let output = (self.rank == root).then_some(output);
        match algorithm {
            Algorithm::Tree => self.reduce_tree(input, output, root),
            Algorithm::Flat => {
                let operands = output.map_or_else(Vec::new, |_| self.operands(input));
                self.gather_flat(input, |rank| operands[rank], root);
                output.into_iter().for_each(|output| self.fold(&operands, output));
            }
            Algorithm::Halving => self.halving(input, output, Some(root)),
            _ => {
                let row = Row { span: output.unwrap_or(input), cuts: self.cuts(input.len, self.size) };
                let mine = row.block(self.rank);
                let mine = if output.is_some() { mine } else { self.scratch(mine.len) };
                self.reduce_shares(&Row { span: input, cuts: row.cuts.clone() }, mine);
                self.gather_by(Algorithm::Flat, mine, &row, root);
            }
        }
    }

    fn reduce_tree(&mut self, input: Span, output: Option<Span>, root: usize) {
        let edges = Tree::new(self.size).edges(root, self.rank);
        let mut partial = input;
        if !edges.children.is_empty() {
            let sum = output.unwrap_or_else(|| self.scratch(input.len));
            for &(child, _) in edges.children.iter().rev() {
                self.combine(child, partial, sum);
                self.wait();
                partial = sum;
            }
        }
        match edges.parent {
            Some(parent) => self.send(parent, partial),
            None => output.into_iter().for_each(|output| self.copy(partial, output)),
        }
        self.wait();
    }

    pub(super) fn allreduce(&mut self, input: Span, output: Span) {
        match self.choose(Pattern::Allreduce, input.len) {
            Algorithm::Doubling => self.doubling(input, output),
            Algorithm::Halving => self.halving(input, Some(output), None),
            Algorithm::Flat => {
                let operands = self.operands(input);
                self.exchange(|_| Some(input), |rank| Some(operands[rank]), self.size);
                self.fold(&operands, output);
            }
            Algorithm::Shares => {
                let row = Row { span: output, cuts: self.cuts(input.len, self.size) };
                let mine = row.block(self.rank);
                self.reduce_shares(&Row { span: input, cuts: row.cuts.clone() }, mine);
                self.exchange(|_| Some(mine), |rank| Some(row.block(rank)), self.size);
            }
            there_and_back => {
                let algorithm =
                    if there_and_back == Algorithm::Star { Algorithm::Flat } else { Algorithm::Tree };
                self.reduce_by(algorithm, input, output, 0);
                self.bcast_by(algorithm, output, 0);
            }
        }
    }

    /// Where each rank's operand will lie: `mine` where it is, and the others in scratch.
    fn operands(&mut self, mine: Span) -> Vec<Span> {
        (0..self.size).map(|rank| if rank == self.rank { mine } else { self.scratch(mine.len) }).collect()
    }

    /// Combines what [`Self::operands`] laid out, overwriting all but this rank's own.
    fn fold(&mut self, operands: &[Span], output: Span) {
        let result = self.fold_node(operands, 0..self.size, Some(output));
        self.copy(result, output);
    }

    fn fold_node(&mut self, operands: &[Span], node: Range<usize>, output: Option<Span>) -> Span {
        if node.len() == 1 {
            return operands[node.start];
        }
        let (left, right) = Tree::new(self.size).halves(node);
        let (left, right) = (self.fold_node(operands, left, None), self.fold_node(operands, right, None));
        let own = right == operands[self.rank];
        let to = output.unwrap_or_else(|| if own { self.scratch(right.len) } else { right });
        self.reduce(left, right, to);
        to
    }

    /// Sends each rank its share of `input`, and combines the shares that arrive into `mine`.
    fn reduce_shares(&mut self, input: &Row, mine: Span) {
        let operands = self.operands(input.block(self.rank));
        self.exchange(|rank| Some(input.block(rank)), |rank| Some(operands[rank]), self.size);
        self.fold(&operands, mine);
    }

    /// Runs `body` on one rank of each virtual rank, with the combined operand of its one or two ranks. `body` leaves the
    /// result in `work`. Without a root, the other rank of a pair is then sent it.
    fn among_vranks(
        &mut self,
        input: Span,
        work: Span,
        root: Option<usize>,
        body: impl FnOnce(&mut Self, Span),
    ) {
        let tree = Tree::new(self.size);
        let vrank = tree.ranks(tree.vrank(self.rank));
        if vrank.len() == 1 {
            return body(self, input);
        }
        let mate = self.rank ^ 1;
        let holds = Tree::holder(&vrank, root.unwrap_or(0)) == self.rank;
        if holds {
            self.combine(mate, input, work);
            self.wait();
            body(self, work);
        } else {
            self.send(mate, input);
            self.wait();
        }
        match (root, holds) {
            (None, true) => self.send(mate, work),
            (None, false) => self.receive(mate, work),
            (Some(_), _) => {}
        }
        self.wait();
    }

    fn doubling(&mut self, input: Span, output: Span) {
        let tree = Tree::new(self.size);
        self.among_vranks(input, output, None, |this, mut partial| {
            // A partial result is sent while the next is formed, so they alternate between two places.
            let levels = tree.pof2.ilog2();
            let spare = this.scratch(if levels > 1 || partial == output { input.len } else { 0 });
            let mut into_output = levels % 2 == 1 && partial != output;
            for distance in doublings(tree.pof2) {
                let partner = tree.ranks(tree.vrank(this.rank) ^ distance).start;
                let next = if into_output { output } else { spare };
                this.send(partner, partial);
                this.combine(partner, partial, next);
                this.wait();
                (partial, into_output) = (next, !into_output);
            }
            this.copy(partial, output);
        });
    }

    /// Rabenseifner's algorithm: swap and combine halves, quarters and so on, then retrace the steps.
    fn halving(&mut self, input: Span, output: Option<Span>, root: Option<usize>) {
        let tree = Tree::new(self.size);
        let vrank = tree.vrank(self.rank);
        let work = output.unwrap_or_else(|| self.scratch(input.len));
        self.among_vranks(input, work, root, |this, mut partial| {
            let partner = |distance| Tree::holder(&tree.ranks(vrank ^ distance), root.unwrap_or(0));
            let mut kept = 0..input.len;
            let mut steps = Vec::new();
            for distance in doublings(tree.pof2) {
                let middle = kept.start + this.cuts(kept.len(), 2)[1];
                let (low, high) = (kept.start..middle, middle..kept.end);
                let given;
                (kept, given) = if vrank & distance == 0 { (low, high) } else { (high, low) };
                this.send(partner(distance), partial.part(given.clone()));
                this.combine(partner(distance), partial.part(kept.clone()), work.part(kept.clone()));
                this.wait();
                partial = work;
                steps.push((distance, work.part(kept.clone()), work.part(given)));
            }
            this.copy(partial, work);
            for (distance, kept, given) in steps.into_iter().rev() {
                let leaves = root.is_some_and(|root| (tree.vrank(root) ^ vrank) & distance != 0);
                if root.is_none() || leaves {
                    this.send(partner(distance), kept);
                }
                if !leaves {
                    this.receive(partner(distance), given);
                }
                this.wait();
                if leaves {
                    break;
                }
            }
        });
    }

    /// `output` may overlap any part of `input`.
    pub(super) fn reduce_scatter(&mut self, input: &Row, output: Span) {
        if self.choose(Pattern::ReduceScatter, input.span.len / self.size) == Algorithm::Flat {
            let overlaps = input.span.area == output.area && input.block(self.rank) != output;
            let mine = if overlaps { self.scratch(output.len) } else { output };
            self.reduce_shares(input, mine);
            return self.copy(mine, output);
        }
        let sum = if self.rank == 0 { self.scratch(input.span.len) } else { input.span };
        self.reduce_by(Algorithm::Tree, input.span, sum, 0);
        self.scatter_by(Algorithm::Tree, &Row { span: sum, cuts: input.cuts.clone() }, output, 0);
    }

    pub(super) fn scan(&mut self, input: Span, output: Span) {
        let (rank, size) = (self.rank, self.size);
        if self.choose(Pattern::Scan, input.len) == Algorithm::Chain {
            return self.chain(
                output,
                rank.checked_sub(1),
                (rank + 1 < size).then_some(rank + 1),
                Some(input),
            );
        }
        let incoming = self.scratch(if rank > 0 { input.len } else { 0 });
        let mut partial = input;
        for distance in doublings(size) {
            if rank + distance < size {
                self.send(rank + distance, partial);
            }
            if rank >= distance {
                self.receive(rank - distance, incoming);
                self.wait();
                self.reduce(incoming, partial, output);
                partial = output;
            }
        }
        self.wait();
        self.copy(partial, output);
    }

    /// Shifts the operands up by one rank, and scans those.
    pub(super) fn exscan(&mut self, input: Span, output: Span) {
        let shifted = if input == output { self.scratch(input.len) } else { output };
        if self.rank + 1 < self.size {
            self.send(self.rank + 1, input);
        }
        if self.rank > 0 {
            self.receive(self.rank - 1, shifted);
        }
        self.wait();
        self.among(&Vec::from_iter(1..self.size), self.cost, |this| this.scan(shifted, output));
    }
}
