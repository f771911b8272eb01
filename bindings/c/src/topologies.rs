//! Virtual topologies.

use std::sync::Arc;

use rmpi_rt::base::memory;
use rmpi_rt::comm::Comm;
use rmpi_rt::comm::topology::{self, Axis, Cart, DistGraph, Edge, Graph, Topology};
use rmpi_rt::{Rank, Result, ensure};

use crate::abi;
use crate::kind::{Array, OutArray, Pointer};

entry_points!("topologies");

fn kind_of(topology: &Topology) -> i32 {
    match topology {
        Topology::Cart(_) => abi::MPI_CART,
        Topology::Graph(_) => abi::MPI_GRAPH,
        Topology::DistGraph(_) => abi::MPI_DIST_GRAPH,
    }
}

/// # Safety
/// `dims` must be null or point to `count` writable `int`s.
unsafe fn dims_create(nodes: i32, count: i32, dims: Pointer) -> Result<()> {
    ensure!(count >= 0, Dims, "ndims is {count}, and cannot be negative");
    ensure!(count == 0 || !dims.is_null(), Arg, "dims is a null pointer");
    let dims = if count == 0 { std::ptr::dangling_mut() } else { dims.cast() };
    // SAFETY: `dims` is dangling only for a `count` of 0. Otherwise null was refused above, and this function's
    // contract makes `count` elements writable.
    topology::dims_create(nodes, unsafe { std::slice::from_raw_parts_mut(dims, count as usize) })
}

fn cart(comm: &Comm, dims: &[i32], periods: &[bool]) -> Result<Cart> {
    let axes = dims.iter().zip(periods).map(|(&len, &periodic)| Axis { len, periodic });
    Cart::new(memory::collect(axes)?, comm.size())
}

/// A communicator with the topology. If that could not be made here, the constructor fails on every rank.
fn construct(comm: &Comm, topology: Result<Topology>) -> Result<Option<Arc<Comm>>> {
    comm.with_topology(topology.map_err(|cause| comm.fail_constructor(cause))?)
}

fn cart_sub(comm: &Comm, keep: Array<bool>) -> Result<Arc<Comm>> {
    let keep = comm.cart().and_then(|cart| keep.read(cart.axes().len()));
    comm.cart_sub(&keep.map_err(|cause| comm.fail_constructor(cause))?)
}

fn cart_coords(comm: &Comm, rank: Rank, coords: OutArray<i32>) -> Result<()> {
    let coordinates = comm.cart()?.coordinates(rank)?;
    coordinates.into_iter().enumerate().try_for_each(|(index, coordinate)| coords.set(index, coordinate))
}

fn cart_get(comm: &Comm, dims: OutArray<i32>, periods: OutArray<bool>, coords: OutArray<i32>) -> Result<()> {
    cart_coords(comm, comm.rank(), coords)?;
    let axes = comm.cart()?.axes();
    dims.fill(axes.iter().map(|axis| axis.len))?;
    periods.fill(axes.iter().map(|axis| axis.periodic))
}

fn graph(comm: &Comm, index: &[i32], edges: Array<Rank>) -> Result<Graph> {
    let count = index.last().map_or(0, |&count| count.max(0) as usize);
    Graph::new(memory::collect(index.iter().copied())?, edges.read(count)?, comm.size())
}

fn graph_get(comm: &Comm, index: OutArray<i32>, edges: OutArray<Rank>) -> Result<()> {
    index.fill(comm.graph()?.ends().iter().copied())?;
    edges.fill(comm.graph()?.edges().iter().copied())
}

fn is_weighted(weights: isize) -> bool {
    weights != abi::MPI_UNWEIGHTED
}

fn edges(ranks: &[Rank], weights: &Array<i32>) -> Result<Vec<Edge>> {
    let count = ranks.len();
    ensure!(
        count == 0 || weights.address() != abi::MPI_WEIGHTS_EMPTY,
        Arg,
        "{count} edges have MPI_WEIGHTS_EMPTY"
    );
    let weight = |index| if is_weighted(weights.address()) { weights.get(index) } else { Ok(1) };
    memory::try_collect(
        ranks.iter().enumerate().map(|(index, &rank)| Ok(Edge { rank, weight: weight(index)? })),
    )
}

fn distributed(
    comm: &Comm,
    sources: &[Rank],
    degrees: &[usize],
    destinations: Array<Rank>,
    weights: Array<i32>,
) -> Result<Option<Arc<Comm>>> {
    let ends = destinations.read(degrees.iter().sum()).and_then(|ranks| edges(&ranks, &weights));
    let ends = ends.map_err(|cause| comm.fail_constructor(cause))?;
    let starts =
        sources.iter().zip(degrees).flat_map(|(&source, &degree)| std::iter::repeat_n(source, degree));
    comm.with_edges(starts.zip(ends), is_weighted(weights.address()))
}

fn adjacent(
    comm: &Comm,
    from: (&[Rank], Array<i32>),
    to: (&[Rank], Array<i32>),
) -> Result<Option<Arc<Comm>>> {
    let weighted = is_weighted(from.1.address()) && is_weighted(to.1.address());
    let graph =
        || Ok(DistGraph { sources: edges(from.0, &from.1)?, destinations: edges(to.0, &to.1)?, weighted });
    construct(comm, graph().map(Topology::DistGraph))
}

fn dist_graph_neighbors(
    comm: &Comm,
    sources: OutArray<Rank>,
    source_weights: OutArray<i32>,
    destinations: OutArray<Rank>,
    destination_weights: OutArray<i32>,
) -> Result<()> {
    let graph = comm.dist_graph()?;
    let report = |edges: &[Edge], ranks: OutArray<Rank>, weights: OutArray<i32>| {
        if graph.weighted && is_weighted(weights.address()) && weights.address() != abi::MPI_WEIGHTS_EMPTY {
            weights.fill(edges.iter().map(|edge| edge.weight))?;
        }
        ranks.fill(edges.iter().map(|edge| edge.rank))
    };
    report(&graph.sources, sources, source_weights)?;
    report(&graph.destinations, destinations, destination_weights)
}
