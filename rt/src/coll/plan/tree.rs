//! The one tree in which every algorithm combines operands.
//!
//! Floating-point addition is not associative, so this is what makes the bits of a result independent of
//! the algorithm. Its leaves are the ranks in order. The first few pair up, to leave a power of two of
//! *virtual ranks* (vranks), and neighbouring vranks then pair up level by level.

use std::ops::Range;

/// The tree over some number of ranks.
#[derive(Clone, Copy, Debug)]
pub struct Tree {
    /// The largest power of two that does not exceed the number of ranks.
    pub pof2: usize,
    /// How many vranks hold two ranks.
    pairs: usize,
}

/// A rank's edges when the tree is hung from a root. Each comes with the ranks at and under its lower end.
pub(super) struct TreeEdges {
    pub parent: Option<usize>,
    pub subtree: Range<usize>,
    /// The largest subtree comes first.
    pub children: Vec<(usize, Range<usize>)>,
}

impl Tree {
    #[inline]
    pub fn new(ranks: usize) -> Tree {
        let pof2 = 1 << ranks.ilog2();
        Tree { pof2, pairs: ranks - pof2 }
    }

    /// The ranks in a vrank.
    pub(super) fn ranks(self, vrank: usize) -> Range<usize> {
        self.first(vrank)..self.first(vrank + 1)
    }

    #[inline]
    fn first(self, vrank: usize) -> usize {
        vrank + vrank.min(self.pairs)
    }

    #[inline]
    pub(super) fn vrank(self, rank: usize) -> usize {
        rank - rank.div_ceil(2).min(self.pairs)
    }

    /// The two children of an inner node.
    #[inline]
    pub fn halves(self, node: Range<usize>) -> (Range<usize>, Range<usize>) {
        let middle = match node.len() {
            2 => node.start + 1,
            _ => self.first((self.vrank(node.start) + self.vrank(node.end)) / 2),
        };
        (node.start..middle, middle..node.end)
    }

    /// The largest nodes whose leaves are all among `ranks`, which ascend.
    pub(super) fn nodes(self, ranks: &[usize]) -> Vec<Range<usize>> {
        let (mut found, mut open) = (Vec::new(), Vec::from_iter(Some(0..self.pof2 + self.pairs)));
        while let Some(node) = open.pop() {
            let before = |end| ranks.partition_point(|&rank| rank < end);
            match before(node.end) - before(node.start) {
                0 => {}
                leaves if leaves == node.len() => found.push(node),
                _ => {
                    let (left, right) = self.halves(node);
                    open.extend([right, left]);
                }
            }
        }
        found
    }

    /// The rank that acts for a node: the root if it is there, or else the first.
    pub(super) fn holder(node: &Range<usize>, root: usize) -> usize {
        if node.contains(&root) { root } else { node.start }
    }

    pub(super) fn edges(self, root: usize, rank: usize) -> TreeEdges {
        let mut node = 0..self.pof2 + self.pairs;
        let mut edges = TreeEdges { parent: None, subtree: node.clone(), children: Vec::new() };
        while node.len() > 1 {
            let holder = Self::holder(&node, root);
            let (left, right) = self.halves(node);
            let (mine, other) = if left.contains(&rank) { (left, right) } else { (right, left) };
            if holder == rank {
                edges.children.push((Self::holder(&other, root), other));
            } else if Self::holder(&mine, root) == rank {
                (edges.parent, edges.subtree) = (Some(holder), mine.clone());
            }
            node = mine;
        }
        edges
    }
}
