//! Collectives that span hosts, through one leader on each where the cost model says that it helps.

use super::cost::{Algorithm, LinkCost, Pattern};
use super::moves::Row;
use super::schedule::{Builder, Span};

/// Where a communicator's ranks run. Every rank has the same.
#[derive(Clone, Debug)]
pub struct Machine {
    /// Between any two ranks.
    pub all: LinkCost,
    /// Between the ranks of one host.
    pub near: LinkCost,
    /// The ranks on each host, in order.
    pub hosts: Vec<Vec<usize>>,
}

/// This rank's view of a collective in two levels.
struct Levels<'a> {
    local: &'a [usize],
    /// Where this host's leader is in `local`.
    leader: usize,
    leaders: Vec<usize>,
    /// Where the root is in `leaders`.
    root: usize,
}

impl Machine {
    /// Whether going host by host keeps rank order.
    fn consecutive(&self) -> bool {
        self.hosts.iter().flatten().enumerate().all(|(place, &rank)| place == rank)
    }

    /// The two levels, if the `local` phases and the leaders' beat `pattern` among all ranks.
    fn levels(
        &self,
        builder: &Builder,
        (pattern, bytes): (Pattern, usize),
        local: &[(Pattern, usize)],
        root: usize,
    ) -> Option<Levels<'_>> {
        if !(2..builder.size).contains(&self.hosts.len()) {
            return None;
        }
        let most = self.hosts.iter().map(Vec::len).max()?;
        let near: f64 = local.iter().map(|&(pattern, bytes)| self.near.best(pattern, most, bytes).1).sum();
        let host_bytes = if pattern == Pattern::Allgather { bytes * most } else { bytes };
        let far = LinkCost::NETWORK.best(pattern, self.hosts.len(), host_bytes).1;
        if near + far >= self.all.best(pattern, builder.size, bytes).1 {
            return None;
        }
        let leader = |host: &[usize]| host.iter().position(|&rank| rank == root).unwrap_or(0);
        let local = self.hosts.iter().find(|host| host.contains(&builder.rank))?;
        let leaders: Vec<usize> = self.hosts.iter().map(|host| host[leader(host)]).collect();
        Some(Levels { local, leader: leader(local), root: leader(&leaders), leaders })
    }

    pub(super) fn bcast(&self, builder: &mut Builder, data: Span, root: usize) {
        let phase = (Pattern::Bcast, data.len);
        let Some(levels) = self.levels(builder, phase, &[phase], root) else {
            return builder.bcast(data, root);
        };
        builder.among(&levels.leaders, LinkCost::NETWORK, |builder| builder.bcast(data, levels.root));
        builder.among(levels.local, self.near, |builder| builder.bcast(data, levels.leader));
    }

    pub(super) fn reduce(
        &self,
        builder: &mut Builder,
        input: Span,
        output: Span,
        root: usize,
        commutes: bool,
    ) {
        let phase = (Pattern::Reduce, input.len);
        let levels = self.levels(builder, phase, &[phase], root).filter(|_| commutes || self.consecutive());
        let Some(levels) = levels else { return builder.reduce_to(input, output, root) };
        let relays = builder.rank != root && levels.leaders.contains(&builder.rank);
        let sum = if relays { builder.scratch(input.len) } else { output };
        builder.among(levels.local, self.near, |builder| builder.reduce_to(input, sum, levels.leader));
        builder.among(&levels.leaders, LinkCost::NETWORK, |builder| builder.reduce_to(sum, sum, levels.root));
    }

    pub(super) fn allreduce(&self, builder: &mut Builder, input: Span, output: Span, commutes: bool) {
        let local = [(Pattern::Reduce, input.len), (Pattern::Bcast, input.len)];
        let levels = self.levels(builder, (Pattern::Allreduce, input.len), &local, 0);
        let Some(levels) = levels.filter(|_| commutes || self.consecutive()) else {
            return builder.allreduce(input, output);
        };
        builder.among(levels.local, self.near, |builder| builder.reduce_to(input, output, 0));
        builder.among(&levels.leaders, LinkCost::NETWORK, |builder| builder.allreduce(output, output));
        builder.among(levels.local, self.near, |builder| builder.bcast(output, 0));
    }

    pub(super) fn allgather(&self, builder: &mut Builder, mine: Span, row: &Row) {
        let local = [(Pattern::Gather, mine.len), (Pattern::Bcast, row.span.len)];
        let levels = self.levels(builder, (Pattern::Allgather, mine.len), &local, 0);
        let Some(levels) = levels.filter(|_| self.consecutive()) else { return builder.allgather(mine, row) };
        let by_host = Row::new(row.span, self.hosts.iter().map(|host| host.len() * mine.len));
        let ours = row.blocks(levels.local[0]..levels.local[0] + levels.local.len());
        let our_row = Row::new(ours, levels.local.iter().map(|_| mine.len));
        builder
            .among(levels.local, self.near, |builder| builder.gather_by(Algorithm::Flat, mine, &our_row, 0));
        builder.among(&levels.leaders, LinkCost::NETWORK, |builder| builder.allgather(ours, &by_host));
        builder.among(levels.local, self.near, |builder| builder.bcast(row.span, 0));
    }
}
