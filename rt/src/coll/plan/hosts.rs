//! Collectives in two levels: among the ranks of each host, and among the hosts' leaders, who alone use the network.
//!
//! A communicator on one host uses the first level alone, if it has a [`HostTree`].

use super::cost::{Algorithm, LinkCost, Pattern, WINDOW};
use super::domains::{HostTree, MAX_FLAT};
use super::moves::Row;
use super::on_host::{Blocks, Host, SHORT};
use super::schedule::{Area, Builder, Span};
use super::{Kind, Shape};

/// The most bytes of all-to-all blocks that a leader passes on, and the most blocks.
const MAX_RELAYED: (usize, usize) = (1 << 20, 1 << 16);

/// Where a communicator's ranks run. Every rank has the same.
#[derive(Clone, Debug)]
pub struct Machine {
    /// Between any two ranks.
    pub all: LinkCost,
    /// Between the ranks of one host.
    pub near: LinkCost,
    /// The ranks on each host, in order.
    pub hosts: Vec<Vec<usize>>,
    /// How many ranks the fullest host has.
    pub most: usize,
}

impl Machine {
    pub fn new(all: LinkCost, near: LinkCost, hosts: Vec<Vec<usize>>) -> Machine {
        Machine { all, near, most: hosts.iter().map(Vec::len).max().unwrap_or(0), hosts }
    }

    /// The number of a rank's host.
    pub fn host_of(&self, rank: usize) -> usize {
        self.hosts.iter().position(|host| host.binary_search(&rank).is_ok()).expect("every rank has a host")
    }

    /// The ranks, host by host.
    fn ranks(&self) -> impl Iterator<Item = usize> + Clone {
        self.hosts.iter().flatten().copied()
    }

    /// Whether going host by host keeps rank order.
    fn consecutive(&self) -> bool {
        self.ranks().enumerate().all(|(place, rank)| place == rank)
    }

    /// `span`, cut into a part for each host, which has `len` bytes for each of its ranks.
    fn by_host(&self, span: Span, len: impl Fn(usize) -> usize) -> Row {
        Row::new(span, self.hosts.iter().map(|host| host.iter().map(|&rank| len(rank)).sum()))
    }

    /// Each rank with its block of such a span.
    fn blocks(&self, span: Span, len: impl Fn(usize) -> usize) -> impl Iterator<Item = (usize, Span)> {
        self.ranks().scan(0, move |end, rank| {
            *end += len(rank);
            Some((rank, span.part(*end - len(rank)..*end)))
        })
    }

    /// Whether an all-to-all of blocks of `len` bytes is faster through the leaders.
    fn relays_alltoall(&self, size: usize, len: usize) -> bool {
        let (most, blocks) = (self.most, self.most * size);
        let far = LinkCost::NETWORK.time_of(
            Pattern::Alltoall,
            Algorithm::Flat,
            self.hosts.len(),
            most * most * len,
        );
        (blocks * len <= MAX_RELAYED.0 && blocks <= MAX_RELAYED.1)
            && far + 2.0 * self.near.time_to_collect(blocks, len)
                < self.all.best(Pattern::Alltoall, size, len).1
    }
}

/// Plans a call in two levels, if that suits it. Returns whether it has.
pub(super) fn build(
    builder: &mut Builder,
    shape: &Shape,
    machine: &Machine,
    tree: Option<&HostTree>,
) -> bool {
    let (rank, size, root) = (builder.rank, builder.size, shape.root.unwrap_or(0));
    let spans_hosts = machine.hosts.len() > 1;
    if machine.most < 2
        || !(spans_hosts || tree.is_some())
        || (shape.varying && shape.kind != Kind::Allgather)
    {
        return false;
    }
    let here = machine.host_of(rank);
    let host = Host { ranks: &machine.hosts[here], cost: machine.near, tree, leader: Some(0) };
    let levels = Levels { machine, here, host };
    let (input, output) = shape.first_blocks();
    let reduces = || {
        if spans_hosts {
            shape.commutes || machine.consecutive()
        } else {
            host.reduces_in_stages(builder, input.len)
        }
    };
    // A long block goes straight between its rank and the root.
    let is_relayed = |len| machine.all.best(Pattern::Gather, size, len).0 == Algorithm::Tree;
    let (sent, received) =
        (|rank| shape.input.span(Area::Input, rank), |rank| shape.output.span(Area::Output, rank));
    match shape.kind {
        Kind::Bcast => levels.bcast(builder, output, root),
        Kind::Reduce if reduces() => levels.reduce(builder, input, output, root),
        Kind::Barrier | Kind::Allreduce if reduces() => levels.allreduce(builder, input, output),
        Kind::ReduceScatter if reduces() && (spans_hosts || input.len <= SHORT) => {
            levels.reduce_scatter(builder, input, output, shape.shares());
        }
        Kind::Scan | Kind::Exscan
            if spans_hosts && machine.most * input.len <= SHORT && machine.consecutive() =>
        {
            levels.scan(builder, input, output, shape.kind == Kind::Exscan);
        }
        Kind::Gather if is_relayed(input.len) => {
            levels.gather(builder, if shape.in_place { received(rank) } else { input }, received, root);
        }
        Kind::Scatter if is_relayed(if shape.in_place { input.len } else { output.len }) => {
            levels.scatter(builder, sent, (!shape.in_place).then_some(output), root);
        }
        Kind::Allgather if tree.is_some() || !shape.varying => {
            let blocks = Vec::from_iter((0..size).map(received));
            if !spans_hosts && size <= MAX_FLAT && blocks.iter().map(|block| block.len).sum::<usize>() > SHORT
            {
                return false;
            }
            // A short block travels with the rest of its room, since the others do not know its length.
            builder.copy(if shape.in_place { blocks[rank] } else { input }, blocks[rank]);
            levels.allgather(
                builder,
                &blocks,
                (!shape.varying).then(|| Span { len: size * output.len, ..output }),
            );
        }
        Kind::Alltoall if spans_hosts && tree.is_some() && machine.relays_alltoall(size, output.len) => {
            let outputs = Vec::from_iter((0..size).map(received));
            let inputs = if shape.in_place { outputs.clone() } else { (0..size).map(sent).collect() };
            levels.alltoall(builder, &inputs, &outputs);
        }
        _ => return false,
    }
    true
}

/// One rank's view of the two levels.
struct Levels<'a> {
    machine: &'a Machine,
    /// The number of its host.
    here: usize,
    /// That host, led by its first rank.
    host: Host<'a>,
}

impl<'a> Levels<'a> {
    /// Runs `body` among the hosts' first ranks. A `root` takes the place of its own host's.
    fn among_leaders(&self, builder: &mut Builder, root: Option<usize>, body: impl FnOnce(&mut Builder)) {
        let mut leaders = Vec::from_iter(self.machine.hosts.iter().map(|host| host[0]));
        root.into_iter().for_each(|root| leaders[self.machine.host_of(root)] = root);
        builder.among(&leaders, LinkCost::NETWORK, body);
    }

    /// The host, led by `root` if that is on it.
    fn led_by(&self, root: usize) -> Host<'a> {
        Host { leader: Some(self.host.ranks.binary_search(&root).unwrap_or(0)), ..self.host }
    }

    /// The host, for a result that every rank wants. If there is no other, its whole top group works that out.
    fn for_all(&self) -> Host<'a> {
        Host { leader: (self.machine.hosts.len() > 1).then_some(0), ..self.host }
    }

    /// `len` bytes of scratch memory on the ranks that are `users`. On others it is a length, which no step touches.
    fn scratch_on(builder: &mut Builder, users: &[usize], len: usize) -> Span {
        if users.contains(&builder.rank) { builder.scratch(len) } else { Span::whole(Area::Scratch, len) }
    }

    /// Such memory on the host's first rank.
    fn at_leader(&self, builder: &mut Builder, len: usize) -> Span {
        Self::scratch_on(builder, &self.host.ranks[..1], len)
    }

    /// Sends `data` from one rank to the same span of another, if they differ.
    fn hand_over(builder: &mut Builder, data: Span, from: usize, to: usize) {
        match builder.rank {
            _ if from == to => {}
            rank if rank == from => builder.send(to, data),
            rank if rank == to => builder.receive(from, data),
            _ => {}
        }
        builder.wait();
    }

    /// Gathers or scatters a block for each of the host's ranks. The leader has them side by side in `ours`.
    fn move_blocks(
        &self,
        builder: &mut Builder,
        movement: impl FnOnce(&mut Builder, Blocks),
        (mine, ours): (Span, Span),
        len: impl Fn(usize) -> usize,
    ) {
        let row = Row::new(ours, self.host.ranks.iter().map(|&rank| len(rank)));
        let len = |place: usize| row.block(place).len;
        movement(builder, Blocks { mine: &[mine], len: &len, at_leader: &|place| vec![row.block(place)] });
    }

    fn bcast(&self, builder: &mut Builder, data: Span, root: usize) {
        self.among_leaders(builder, Some(root), |builder| builder.bcast(data, self.machine.host_of(root)));
        self.led_by(root).bcast(builder, &[data]);
    }

    fn reduce(&self, builder: &mut Builder, input: Span, output: Span, root: usize) {
        let relays = builder.rank == self.host.ranks[0] && self.here != self.machine.host_of(root);
        let sum = if relays { builder.scratch(input.len) } else { output };
        self.led_by(root).reduce(builder, input, sum);
        self.among_leaders(builder, Some(root), |builder| {
            builder.reduce_to(sum, sum, self.machine.host_of(root))
        });
    }

    fn allreduce(&self, builder: &mut Builder, input: Span, output: Span) {
        self.for_all().reduce(builder, input, output);
        if self.machine.hosts.len() > 1 {
            self.among_leaders(builder, None, |builder| builder.allreduce(output, output));
        }
        self.for_all().bcast(builder, &[output]);
    }

    fn reduce_scatter(&self, builder: &mut Builder, input: Span, output: Span, shares: &[usize]) {
        let (leads, share) = (builder.rank == self.host.ranks[0], |rank: usize| shares[rank]);
        let mut sum = builder.scratch(if leads { input.len } else { 0 });
        self.host.reduce(builder, input, sum);
        let ours = self.at_leader(builder, self.host.ranks.iter().map(|&rank| shares[rank]).sum());
        self.among_leaders(builder, None, |builder| {
            if !self.machine.consecutive() {
                let by_rank = Row::new(sum, shares.iter().copied());
                sum = builder.scratch(input.len);
                builder.copy_all(self.machine.blocks(sum, share).map(|(rank, to)| (by_rank.block(rank), to)));
            }
            builder.reduce_scatter(&self.machine.by_host(sum, share), ours);
        });
        let mine = output.part(0..shares[builder.rank]);
        self.move_blocks(builder, |builder, blocks| self.host.scatter(builder, blocks), (mine, ours), share);
    }

    /// The leader scans its host's operands, and puts the total of the hosts before it in front of each result.
    fn scan(&self, builder: &mut Builder, input: Span, output: Span, is_exclusive: bool) {
        let (len, count) = (input.len, self.host.ranks.len());
        // That total comes first, so that the results of an exclusive scan lie side by side too.
        let all = self.at_leader(builder, (count + 1) * len);
        let slot = |slot: usize| all.part(slot * len..(slot + 1) * len);
        let operands = all.part(len..all.len);
        self.move_blocks(
            builder,
            |builder, blocks| self.host.gather(builder, blocks),
            (input, operands),
            |_| len,
        );
        self.among_leaders(builder, None, |builder| {
            (1..count).for_each(|at| builder.reduce(slot(at), slot(at + 1), slot(at + 1)));
            builder.exscan(slot(count), slot(0));
            if self.here > 0 {
                (1..=count).for_each(|at| builder.reduce(slot(0), slot(at), slot(at)));
            }
        });
        let len_of = |rank| if is_exclusive && rank == 0 { 0 } else { len };
        let results = if is_exclusive && self.here > 0 { all } else { operands };
        let ends = (output.part(0..len_of(builder.rank)), results);
        self.move_blocks(builder, |builder, blocks| self.host.scatter(builder, blocks), ends, len_of);
    }

    /// Room for a block of `len` bytes for each rank, host by host, on `root` and on the first rank of its host.
    fn row_at(&self, builder: &mut Builder, root: usize, len: usize) -> (Row, usize) {
        let leader = self.machine.hosts[self.machine.host_of(root)][0];
        let all = Self::scratch_on(builder, &[root, leader], builder.size * len);
        (self.machine.by_host(all, |_| len), leader)
    }

    fn gather(&self, builder: &mut Builder, mine: Span, place: impl Fn(usize) -> Span, root: usize) {
        let ours = self.at_leader(builder, self.host.ranks.len() * mine.len);
        let (row, leader) = self.row_at(builder, root, mine.len);
        self.move_blocks(
            builder,
            |builder, blocks| self.host.gather(builder, blocks),
            (mine, ours),
            |_| mine.len,
        );
        self.among_leaders(builder, None, |builder| {
            let algorithm = builder.choose(Pattern::Gather, self.machine.most * mine.len);
            builder.gather_by(algorithm, ours, &row, self.machine.host_of(root));
        });
        Self::hand_over(builder, row.span, leader, root);
        if builder.rank == root {
            builder.copy_all(
                self.machine.blocks(row.span, |_| mine.len).map(|(rank, from)| (from, place(rank))),
            );
        }
    }

    /// A root that is in place has no `mine`.
    fn scatter(&self, builder: &mut Builder, block: impl Fn(usize) -> Span, mine: Option<Span>, root: usize) {
        let len = mine.filter(|_| builder.rank != root).unwrap_or_else(|| block(root)).len;
        let mine = mine.map_or_else(|| builder.scratch(len), |mine| mine.part(0..len));
        let ours = self.at_leader(builder, self.host.ranks.len() * len);
        let (row, leader) = self.row_at(builder, root, len);
        if builder.rank == root {
            builder.copy_all(self.machine.blocks(row.span, |_| len).map(|(rank, to)| (block(rank), to)));
        }
        Self::hand_over(builder, row.span, root, leader);
        self.among_leaders(builder, None, |builder| {
            let algorithm = builder.choose(Pattern::Gather, self.machine.most * len);
            builder.scatter_by(algorithm, &row, ours, self.machine.host_of(root));
        });
        self.move_blocks(
            builder,
            |builder, blocks| self.host.scatter(builder, blocks),
            (mine, ours),
            |_| len,
        );
    }

    /// Each rank has its own block in place. The blocks may lie side by side in a `whole`.
    fn allgather(&self, builder: &mut Builder, blocks: &[Span], whole: Option<Span>) {
        let (host, mine, len) = (self.for_all(), blocks[builder.rank], |rank: usize| blocks[rank].len);
        if self.machine.hosts.len() == 1 {
            host.gather(builder, Blocks { mine: &[mine], len: &len, at_leader: &|rank| vec![blocks[rank]] });
        } else {
            let in_order = whole.filter(|_| self.machine.consecutive());
            let all = in_order.unwrap_or_else(|| self.at_leader(builder, (0..blocks.len()).map(len).sum()));
            let row = self.machine.by_host(all, len);
            let ours = row.block(self.here);
            self.move_blocks(builder, |builder, blocks| host.gather(builder, blocks), (mine, ours), len);
            self.among_leaders(builder, None, |builder| {
                builder.allgather(ours, &row);
                builder.copy_all(self.machine.blocks(all, len).map(|(rank, from)| (from, blocks[rank])));
            });
        }
        host.bcast(builder, whole.as_ref().map_or(blocks, std::slice::from_ref));
    }

    /// A leader sends each other leader one message, in which the blocks are in order of sender, then of receiver.
    fn alltoall(&self, builder: &mut Builder, inputs: &[Span], outputs: &[Span]) {
        let (size, len, count) = (builder.size, outputs[0].len, self.host.ranks.len());
        let [outgoing, incoming] = [(); 2]
            .map(|()| self.machine.by_host(self.at_leader(builder, count * size * len), |_| count * len));
        // For each rank: its host, and its place there.
        let mut places = vec![(0, 0); size];
        for (host, ranks) in self.machine.hosts.iter().enumerate() {
            ranks.iter().enumerate().for_each(|(place, &rank)| places[rank] = (host, place));
        }
        let block = |row: &Row, host, number: usize| row.block(host).part(number * len..(number + 1) * len);
        let sent_by = |ours: usize| {
            let to = |&(host, theirs): &(usize, _)| {
                block(&outgoing, host, ours * self.machine.hosts[host].len() + theirs)
            };
            places.iter().map(to).collect()
        };
        let sent_to = |ours| {
            places.iter().map(|&(host, theirs)| block(&incoming, host, theirs * count + ours)).collect()
        };
        self.host.gather(builder, Blocks { mine: inputs, len: &|_| size * len, at_leader: &sent_by });
        self.among_leaders(builder, None, |builder| {
            builder.exchange(|host| Some(outgoing.block(host)), |host| Some(incoming.block(host)), WINDOW);
        });
        self.host.scatter(builder, Blocks { mine: outputs, len: &|_| size * len, at_leader: &sent_to });
    }
}
