//! Collectives between the two groups of an intercommunicator, whose ranks are numbered as one sequence.

use std::ops::Range;

use super::cost::Pattern;
use super::moves::Row;
use super::schedule::{Area, Builder, Span};
use super::{Kind, Shape};

/// The ranks of the two groups.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sides {
    /// This rank's group.
    pub local: Range<usize>,
    /// The other group.
    pub remote: Range<usize>,
}

pub(super) fn build(builder: &mut Builder, shape: &Shape, sides: &Sides) {
    let Sides { local, remote } = sides.clone();
    let (input, output) = (shape.input.span(Area::Input, 0), shape.output.span(Area::Output, 0));
    let outgoing = |rank: usize| shape.input.span(Area::Input, rank - remote.start);
    let incoming = |rank: usize| shape.output.span(Area::Output, rank - remote.start);
    let (cost, ours) = (builder.cost, Vec::from_iter(local.clone()));
    let (leads, is_root) = (builder.rank == local.start, shape.root == Some(builder.rank));
    let reduce_locally = |builder: &mut Builder| {
        let sum = if leads { builder.scratch(input.len) } else { input };
        builder.among(&ours, cost, |builder| builder.reduce_to(input, sum, 0));
        sum
    };
    let swap_between_leaders = |builder: &mut Builder, from: Span, to: Span| {
        if leads {
            builder.send(remote.start, from);
            builder.receive(remote.start, to);
            builder.wait();
        }
    };
    match (shape.kind, shape.root) {
        (Kind::Barrier, _) => builder.allreduce(input, output),
        (Kind::Bcast, Some(root)) => {
            let members = Vec::from_iter([root].into_iter().chain(if is_root { remote } else { local }));
            builder.among(&members, cost, |builder| builder.bcast(output, 0));
        }
        (Kind::Gather, Some(_)) if is_root => remote.clone().for_each(|at| builder.receive(at, incoming(at))),
        (Kind::Gather, Some(root)) => builder.send(root, input),
        (Kind::Scatter, Some(_)) if is_root => remote.clone().for_each(|at| builder.send(at, outgoing(at))),
        (Kind::Scatter, Some(root)) => builder.receive(root, output),
        (Kind::Reduce, Some(_)) if is_root => builder.receive(remote.start, output),
        (Kind::Reduce, Some(root)) => {
            let sum = reduce_locally(builder);
            if leads {
                builder.send(root, sum);
            }
        }
        (Kind::Allgather, _) if !shape.varying => {
            let row = Row::new(builder.scratch(local.len() * input.len), local.map(|_| input.len));
            let all = Span::whole(Area::Output, remote.len() * output.len);
            builder.among(&ours, cost, |builder| {
                let algorithm = builder.choose(Pattern::Gather, input.len);
                builder.gather_by(algorithm, input, &row, 0);
            });
            swap_between_leaders(builder, row.span, all);
            builder.among(&ours, cost, |builder| builder.bcast(all, 0));
        }
        (Kind::Allgather | Kind::Alltoall, _) => {
            for rank in remote.clone() {
                builder.send(rank, if shape.kind == Kind::Alltoall { outgoing(rank) } else { input });
            }
            remote.clone().for_each(|rank| builder.receive(rank, incoming(rank)));
        }
        (Kind::Allreduce, _) => {
            let sum = reduce_locally(builder);
            swap_between_leaders(builder, sum, output);
            builder.among(&ours, cost, |builder| builder.bcast(output, 0));
        }
        (Kind::ReduceScatter, _) => {
            let sum = reduce_locally(builder);
            let theirs = if leads { builder.scratch(input.len) } else { input };
            swap_between_leaders(builder, sum, theirs);
            let row = Row::new(theirs, shape.shares().iter().copied());
            builder.among(&ours, cost, |builder| {
                let algorithm = builder.choose(Pattern::Gather, input.len / builder.size);
                builder.scatter_by(algorithm, &row, output, 0);
            });
        }
        // The other members of the root's group take no part.
        _ => {}
    }
    builder.wait();
}
