//! The part of a collective that stays on a host: between all its ranks and its leader.
//!
//! It is a list of [`Stage`]s if the host has a [`HostTree`], and messages if not. Both combine operands in the host's
//! [`Tree`], so they give the same bits. Ranks are numbered here by their place among those of the host.

use std::collections::HashMap;
use std::ops::Range;

use super::cost::LinkCost;
use super::domains::{HostTree, Membership};
use super::schedule::{Builder, Span};
use super::stage::{Pieces, Read, Stage};
use super::tree::Tree;

/// The most bytes, from all of a host's ranks together, that one rank works through for the others. With more, it pays
/// to share the work.
pub(super) const SHORT: usize = 16 << 10;

/// A rank's host, in one collective.
#[derive(Clone, Copy)]
pub(super) struct Host<'a> {
    /// Its ranks in the communicator.
    pub ranks: &'a [usize],
    pub cost: LinkCost,
    pub tree: Option<&'a HostTree>,
    /// Where data gathers, and where it spreads from. `None` is every member of the tree's top group.
    pub leader: Option<usize>,
}

impl Host<'_> {
    /// The one member of a group that leads, or stands for the leader. `None` if they all lead.
    fn head(&self, at: Membership) -> Option<usize> {
        if at.is_top { self.leader.map(|leader| at.group.member_towards(leader)) } else { Some(0) }
    }

    fn leads(&self, rank: usize, groups: &[Membership]) -> bool {
        self.leader.map_or_else(|| groups.iter().any(|at| at.is_top), |leader| leader == rank)
    }

    /// Gives every rank the leader's `data`, which without a tree must be one span.
    pub fn bcast(&self, builder: &mut Builder, data: &[Span]) {
        builder.among(self.ranks, self.cost, |builder| {
            let leader = self.leader.unwrap_or(0);
            let Some(tree) = self.tree else { return builder.bcast(data[0], leader) };
            let (mut source, mut relays) = (None, Vec::new());
            // The ranks that are furthest away get each chunk first.
            for at in tree.groups_of(builder.rank).into_iter().rev().filter(|&at| self.head(at).is_some()) {
                match at.group.member_towards(leader) {
                    sender if sender == at.member => relays.push(at.level),
                    sender => source = Some((at.level, sender)),
                }
            }
            if source.is_some() || !relays.is_empty() {
                builder.stage(Stage::Bcast { data: Pieces::from(0, data.iter().copied()), source, relays });
            }
        });
    }

    /// Where this rank keeps the blocks of each rank that it stands for, while they pass between `blocks.mine` and the
    /// leader.
    fn stores(&self, builder: &mut Builder, groups: &[Membership], blocks: &Blocks) -> Vec<Vec<Span>> {
        let mut stores = vec![Vec::new(); builder.size];
        if self.leads(builder.rank, groups) {
            stores = (0..builder.size).map(blocks.at_leader).collect();
        } else if let Some(highest) = groups.last() {
            for &rank in &highest.group.subtrees[highest.member][1..] {
                stores[rank] = vec![builder.scratch((blocks.len)(rank))];
            }
        }
        stores[builder.rank] = blocks.mine.to_vec();
        stores
    }

    /// Brings every rank's blocks to the leader, who must be the first rank or the top group.
    pub fn gather(&self, builder: &mut Builder, blocks: Blocks) {
        builder.among(self.ranks, self.cost, |builder| {
            let Some(tree) = self.tree else {
                return builder.gather_flat(blocks.mine[0], |rank| (blocks.at_leader)(rank)[0], 0);
            };
            let groups = tree.groups_of(builder.rank);
            let stores = self.stores(builder, &groups, &blocks);
            for &at in &groups {
                let spans = |member: usize| {
                    at.group.subtrees[member].iter().flat_map(|&rank| &stores[rank]).copied().collect()
                };
                let lens = Vec::from_iter(at.group.subtrees.iter().map(|ranks| blocks.len_of(ranks)));
                exchange_towards(builder, at, self.head(at), &lens, spans);
            }
            if self.leads(builder.rank, &groups) {
                builder.copy_all(blocks.mine.iter().copied().zip((blocks.at_leader)(builder.rank)));
            }
        });
    }

    /// The reverse of [`gather`](Self::gather). The leader must be the first rank.
    pub fn scatter(&self, builder: &mut Builder, blocks: Blocks) {
        builder.among(self.ranks, self.cost, |builder| {
            let Some(tree) = self.tree else {
                return builder.scatter_flat(|rank| (blocks.at_leader)(rank)[0], blocks.mine[0], 0);
            };
            let groups = tree.groups_of(builder.rank);
            let stores = self.stores(builder, &groups, &blocks);
            for &Membership { level, group, member, .. } in groups.iter().rev() {
                let spans = |members: Range<usize>| {
                    group.subtrees[members].iter().flatten().flat_map(|&rank| &stores[rank]).copied()
                };
                let start = |member| group.subtrees[1..member].iter().map(|ranks| blocks.len_of(ranks)).sum();
                let (members, longest) = (group.subtrees.len(), start(group.subtrees.len()));
                let (post, reads) = if member == 0 {
                    (Pieces::from(0, spans(1..members)), Vec::new())
                } else {
                    let to = Pieces::from(start(member), spans(member..member + 1));
                    (Pieces::default(), vec![Read { member: 0, posted: longest, to }])
                };
                builder.stage(Stage::Exchange { level, longest, post, reads });
            }
            if builder.rank == 0 {
                builder.copy_all((blocks.at_leader)(0).into_iter().zip(blocks.mine.iter().copied()));
            }
        });
    }

    /// Whether a reduction of `len` bytes goes up the tree. A long one does only if each group can share the work.
    pub fn reduces_in_stages(&self, builder: &Builder, len: usize) -> bool {
        let is_aligned = |tree: &HostTree| tree.groups.iter().all(|group| group.is_aligned);
        self.tree
            .is_some_and(|tree| self.ranks.len() * len <= SHORT || (builder.has_kernel() && is_aligned(tree)))
    }

    /// Leaves the result in the leader's `output`. Any other rank's is either empty or free for partial results.
    pub fn reduce(&self, builder: &mut Builder, input: Span, output: Span) {
        let tree = self.tree.filter(|_| self.reduces_in_stages(builder, input.len));
        builder.among(self.ranks, self.cost, |builder| {
            let Some(tree) = tree else { return builder.reduce_to(input, output, self.leader.unwrap_or(0)) };
            let (me, order, groups) = (builder.rank, Tree::new(builder.size), tree.groups_of(builder.rank));
            let mut sum = (output.len == input.len).then_some(output);
            // The nodes of the tree of operands whose results this rank has.
            let mut held = HashMap::from([(me..me + 1, input)]);
            for &at in &groups {
                let (Membership { level, group, member, .. }, head) = (at, self.head(at));
                let nodes = Vec::from_iter(group.subtrees.iter().map(|ranks| order.nodes(ranks)));
                let mut ranks = group.subtrees.concat();
                ranks.sort_unstable();
                let (reads, joined) = (head.is_none_or(|head| head == member), order.nodes(&ranks));
                if group.is_aligned && builder.has_kernel() && input.len > 0 {
                    let output = reads.then(|| *sum.get_or_insert_with(|| builder.scratch(input.len)));
                    let (input, is_read_by_others) = (held[&nodes[member][0]], head != Some(member));
                    builder.stage(Stage::Reduce { level, input, output, is_read_by_others });
                    held.extend(output.map(|output| (joined[0].clone(), output)));
                    continue;
                }
                for node in nodes.iter().flatten().filter(|_| reads) {
                    held.entry(node.clone()).or_insert_with(|| builder.scratch(input.len));
                }
                let lens = Vec::from_iter(nodes.iter().map(|nodes| nodes.len() * input.len));
                exchange_towards(builder, at, head, &lens, |of| {
                    nodes[of].iter().map(|node| held[node]).collect()
                });
                for node in joined.into_iter().filter(|_| reads) {
                    let result = fold(builder, &held, input, order, node.clone());
                    held.insert(node, result);
                }
            }
            // The result is in the top group, and the leader may be further down.
            let holder = tree
                .groups
                .last()
                .zip(self.leader)
                .map(|(top, leader)| top.subtrees[top.member_towards(leader)][0]);
            match (held.get(&(0..builder.size)), self.leads(me, &groups)) {
                (Some(&result), true) => builder.copy(result, output),
                (Some(&result), false) => builder.send(self.leader.unwrap_or(0), result),
                (None, true) => builder.receive(holder.unwrap_or(0), output),
                (None, false) => {}
            }
            builder.wait();
        });
    }
}

/// The data of a gather or a scatter on a host. Without a tree, a rank has just one block.
pub(super) struct Blocks<'a> {
    pub mine: &'a [Span],
    /// The size of all of a rank's blocks.
    pub len: &'a dyn Fn(usize) -> usize,
    /// Where the leader has a rank's blocks. No other rank asks.
    pub at_leader: &'a dyn Fn(usize) -> Vec<Span>,
}

impl Blocks<'_> {
    fn len_of(&self, ranks: &[usize]) -> usize {
        ranks.iter().map(|&rank| (self.len)(rank)).sum()
    }
}

/// Each member of a group gives its `lens` bytes to the `head`, or else to all. `spans` says where this rank has them.
fn exchange_towards(
    builder: &mut Builder,
    Membership { level, member, .. }: Membership,
    head: Option<usize>,
    lens: &[usize],
    spans: impl Fn(usize) -> Vec<Span>,
) {
    let senders = (0..lens.len()).filter(|&sender| Some(sender) != head);
    let longest = senders.clone().map(|sender| lens[sender]).max().unwrap_or(0);
    let post = if head == Some(member) { Pieces::default() } else { Pieces::from(0, spans(member)) };
    let heard = senders.filter(|&sender| sender != member && head.is_none_or(|head| head == member));
    let read = |member| Read { member, posted: lens[member], to: Pieces::from(0, spans(member)) };
    builder.stage(Stage::Exchange { level, longest, post, reads: heard.map(read).collect() });
}

/// The result of `node`, from the results `held` of nodes below it. It may overwrite any of those but `input`.
fn fold(
    builder: &mut Builder,
    held: &HashMap<Range<usize>, Span>,
    input: Span,
    order: Tree,
    node: Range<usize>,
) -> Span {
    if let Some(&result) = held.get(&node) {
        return result;
    }
    let (left, right) = order.halves(node);
    let [left, right] = [left, right].map(|half| fold(builder, held, input, order, half));
    let to = if right == input { builder.scratch(input.len) } else { right };
    builder.reduce(left, right, to);
    to
}
