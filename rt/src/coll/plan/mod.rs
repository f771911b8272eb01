//! Plans collectives: from the sizes in a call to one rank's [`Schedule`], with no I/O.
//!
//! Every choice depends only on values that all ranks of a correct program share.

#[cfg(test)]
mod checker;
mod cost;
mod domains;
mod hosts;
mod inter;
mod moves;
mod on_host;
mod reductions;
mod schedule;
mod stage;
#[cfg(test)]
mod tests;
mod tree;

pub use cost::LinkCost;
use cost::{Algorithm, Pattern, WINDOW};
pub use domains::{ALWAYS_ONE_GROUP, Domain, HostTree, MAX_FLAT};
pub use hosts::Machine;
pub use inter::Sides;
use moves::Row;
use schedule::Builder;
pub use schedule::{Area, Schedule, Span, Step};
pub use stage::{Pieces, Read, Stage};
pub use tree::Tree;

/// The collective operations. The v and w forms differ from these only in their blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are the standard's")]
pub enum Kind {
    Barrier,
    Bcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
    NeighborAllgather,
    NeighborAlltoall,
}

/// The packed sizes of the blocks on one side of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sizes {
    /// Blocks of this size, one after another in one buffer.
    Each(usize),
    /// A buffer for each block.
    Blocks(Vec<usize>),
}

impl Sizes {
    fn span(&self, area: Area, block: usize) -> Span {
        match self {
            Self::Each(len) => Span { area, block: 0, start: block * len, len: *len },
            Self::Blocks(lens) => Span { block: block as u32, ..Span::whole(area, lens[block]) },
        }
    }
}

/// All that a schedule depends on in a call. Calls of one shape can share a schedule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    pub kind: Kind,
    pub root: Option<usize>,
    pub input: Sizes,
    pub output: Sizes,
    /// The packed size of each rank's part of a reduce-scatter.
    pub shares: Option<Vec<usize>>,
    /// Whether this is a v or w form, in which a rank does not know all the sizes.
    pub varying: bool,
    /// Whether a block may be shorter than the room for it, though this is no v or w form.
    pub allows_short: bool,
    pub in_place: bool,
    /// The packed size of an element of a reduction, or else 1.
    pub grain: usize,
    pub commutes: bool,
    /// Whether receives can combine.
    pub dense: bool,
}

impl Shape {
    /// The first block of the input, wherever that is, and of the output.
    fn first_blocks(&self) -> (Span, Span) {
        let output = self.output.span(Area::Output, 0);
        (
            if self.in_place && self.kind != Kind::Scatter {
                output
            } else {
                self.input.span(Area::Input, 0)
            },
            output,
        )
    }

    fn shares(&self) -> &[usize] {
        self.shares.as_deref().unwrap_or_default()
    }
}

/// The ranks that a neighbourhood collective talks to. `None` is `MPI_PROC_NULL`.
#[derive(Clone, Debug, Default)]
pub struct Neighbors {
    /// Who fills each block of the receive buffer.
    pub sources: Vec<Option<usize>>,
    /// Who gets each block of the send buffer.
    pub destinations: Vec<Option<usize>>,
    /// Whether blocks come in pairs of opposite directions. What is sent up then arrives from below, even
    /// when both neighbours are one process.
    pub cartesian: bool,
}

/// A rank's place among the ranks of a collective.
#[derive(Clone, Debug)]
pub struct Place {
    pub rank: usize,
    pub size: usize,
    /// The two groups, in an intercommunicator.
    pub sides: Option<Sides>,
    pub neighbors: Option<Neighbors>,
}

/// The schedule of the rank at `place`. It may have stages if there is a `tree`, which all hosts then have.
pub fn plan(shape: &Shape, place: &Place, machine: &Machine, tree: Option<&HostTree>) -> Schedule {
    plan_by(None, shape, place, machine, tree)
}

fn plan_by(
    forced: Option<Algorithm>,
    shape: &Shape,
    place: &Place,
    machine: &Machine,
    tree: Option<&HostTree>,
) -> Schedule {
    let mut builder = Builder::new(place.rank, place.size, machine.all, shape.grain, shape.dense);
    builder.forced = forced;
    // Only a block that goes straight to its place can be short without shifting others.
    builder.schedule.lenient = match (shape.kind, place.sides.is_some()) {
        (Kind::Allgather, is_inter) => shape.varying && is_inter,
        (Kind::NeighborAllgather, _) | (_, true) => shape.varying || shape.allows_short,
        _ => shape.varying,
    };
    match (shape.kind, &place.sides, &place.neighbors) {
        (Kind::NeighborAllgather | Kind::NeighborAlltoall, _, Some(neighbors)) => {
            neighborhood(&mut builder, shape, neighbors);
        }
        (_, Some(sides), _) => inter::build(&mut builder, shape, sides),
        _ if hosts::build(&mut builder, shape, machine, tree) => {}
        _ if shape.varying => varying(&mut builder, shape),
        _ => regular(&mut builder, shape),
    }
    builder.schedule
}

fn regular(builder: &mut Builder, shape: &Shape) {
    let (rank, size, root) = (builder.rank, builder.size, shape.root.unwrap_or(0));
    let (input, output) = shape.first_blocks();
    let row = |area, len| Row::new(Span::whole(area, size * len), std::iter::repeat_n(len, size));
    let gathered = if shape.in_place { shape.output.span(Area::Output, rank) } else { input };
    match shape.kind {
        Kind::Bcast => builder.bcast(output, root),
        Kind::Gather => {
            let algorithm = builder.choose(Pattern::Gather, input.len);
            builder.schedule.lenient = shape.allows_short && algorithm == Algorithm::Flat;
            let (places, packed) = (row(Area::Output, output.len), row(Area::Output, input.len));
            if algorithm == Algorithm::Flat {
                builder.gather_by(algorithm, gathered, &places, root);
            } else if output.len > input.len {
                let staged = Row { span: builder.scratch(packed.span.len), ..packed };
                builder.gather_by(algorithm, gathered, &staged, root);
                (0..size).for_each(|rank| builder.copy(staged.block(rank), places.block(rank)));
            } else {
                builder.gather_by(algorithm, gathered, &packed, root);
            }
        }
        Kind::Scatter => {
            let mine = if shape.in_place { shape.input.span(Area::Input, rank) } else { output };
            let algorithm = builder.choose(Pattern::Gather, mine.len);
            builder.schedule.lenient = shape.allows_short && algorithm == Algorithm::Flat;
            let each = if rank == root { input.len } else { mine.len };
            builder.scatter_by(algorithm, &row(Area::Input, each), mine, root);
        }
        Kind::Allgather => {
            // A short block travels with the rest of its room, since the others do not know its length.
            let mine =
                if gathered.len < output.len { shape.output.span(Area::Output, rank) } else { gathered };
            builder.copy(gathered, mine);
            builder.allgather(mine, &row(Area::Output, output.len));
        }
        Kind::Alltoall => builder.alltoall(row(input.area, input.len), &row(Area::Output, output.len)),
        Kind::Reduce => builder.reduce_to(input, output, root),
        Kind::Barrier | Kind::Allreduce => builder.allreduce(input, output),
        Kind::ReduceScatter => {
            let input = Row::new(input, shape.shares().iter().copied());
            builder.reduce_scatter(&input, output.part(0..shape.shares()[rank]));
        }
        Kind::Scan => builder.scan(input, output),
        Kind::Exscan => builder.exscan(input, output),
        kind => unreachable!("{kind:?} needs a topology"),
    }
}

fn varying(builder: &mut Builder, shape: &Shape) {
    let (rank, size, root) = (builder.rank, builder.size, shape.root.unwrap_or(0));
    let input = |block| shape.input.span(Area::Input, block);
    let output = |block| shape.output.span(Area::Output, block);
    let outputs = || Vec::from_iter((0..size).map(output));
    let gathered = if shape.in_place && shape.kind != Kind::Scatter { output(rank) } else { input(0) };
    let unless_empty = |span: Span| (span.len > 0).then_some(span);
    match shape.kind {
        Kind::Gather => builder.gather_flat(gathered, output, root),
        Kind::Scatter => {
            builder.scatter_flat(input, if shape.in_place { input(rank) } else { output(0) }, root)
        }
        Kind::Allgather => builder.allgatherv(gathered, &outputs()),
        Kind::Alltoall if shape.in_place => builder.swap_blocks(&outputs()),
        Kind::Alltoall => {
            builder.exchange(|to| unless_empty(input(to)), |at| unless_empty(output(at)), WINDOW)
        }
        kind => unreachable!("{kind:?} has no v form"),
    }
}

fn neighborhood(builder: &mut Builder, shape: &Shape, neighbors: &Neighbors) {
    for index in 0..neighbors.destinations.len() {
        let index = index ^ usize::from(neighbors.cartesian);
        if let Some(to) = neighbors.destinations[index] {
            let block = if shape.kind == Kind::NeighborAlltoall { index } else { 0 };
            builder.send(to, shape.input.span(Area::Input, block));
        }
    }
    for (index, &from) in neighbors.sources.iter().enumerate() {
        from.into_iter().for_each(|from| builder.receive(from, shape.output.span(Area::Output, index)));
    }
    builder.wait();
}
