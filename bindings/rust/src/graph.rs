//! Distributed graphs of ranks.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Deref;

use rmpi_dispatch::Shared;
use rmpi_dispatch::functions::comm;
use rmpi_dispatch::functions::graph::{self, Edge};
use rmpi_dispatch::functions::tools::Span;

use crate::envelope::{ToRank, int};
use crate::error::ensure;
use crate::{Comm, Result, op};

/// A communicator whose ranks are the nodes of a directed graph. Each knows only its own edges.
///
/// Its neighbourhood collectives, such as [`neighbor_all_to_all_varying`](Comm::neighbor_all_to_all_varying), send to
/// the [`destinations`](Self::destinations) and receive from the [`sources`](Self::sources), in the order of those
/// lists. An edge may lead from a rank to itself, and may be repeated: the first block for a rank then arrives as its
/// first from this one, and so on.
///
/// ```
/// # let world = rmpi::init()?.world();
/// // Every rank has something for rank 0, which does not know that.
/// let graph = world.graph_from_edges([(world.rank(), 0)])?;
/// let heard = graph.neighbor_all_gather(10 * world.rank())?;
/// assert_eq!(heard.len(), if world.rank() == 0 { world.size() } else { 0 });
/// for (source, value) in graph.sources().iter().zip(heard) {
///     assert_eq!(value, 10 * source);
/// }
/// # Ok::<(), rmpi::Error>(())
/// ```
#[doc(alias = "dist_graph")]
#[derive(Clone, Debug)]
pub struct Graph {
    comm: Comm,
    sources: Neighbors,
    destinations: Neighbors,
}

/// The far ends of a rank's edges in one direction.
#[derive(Clone, Debug)]
struct Neighbors {
    ranks: Vec<usize>,
    weights: Vec<usize>,
}

impl From<Vec<Edge>> for Neighbors {
    fn from(edges: Vec<Edge>) -> Neighbors {
        let (ranks, weights) = edges.iter().map(|edge| (edge.rank.0 as usize, edge.weight as usize)).unzip();
        Neighbors { ranks, weights }
    }
}

fn edge((rank, weight): (usize, usize)) -> Result<Edge> {
    Ok(Edge { rank: rank.to_rank()?, weight: int(weight, "weight")? })
}

/// # Distributed graphs
///
/// All ranks call the same one of these, and keep their numbers. A weight is below 2³¹.
impl Comm {
    /// The graph in which each rank lists those that send to it and those that it sends to. It is an error on all ranks
    /// unless both ends list an edge equally often. Checking that is one more small collective.
    ///
    /// ```
    /// # let world = rmpi::init()?.world();
    /// let (me, size) = (world.rank(), world.size());
    /// let ring = world.graph(&[(me + size - 1) % size], &[(me + 1) % size])?;
    /// assert_eq!(ring.neighbor_all_gather(me)?, ring.sources());
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn graph(&self, sources: &[usize], destinations: &[usize]) -> Result<Graph> {
        let _span = Span::enter("graph");
        self.adjacent([sources, destinations].map(|ranks| ranks.iter().map(|&rank| (rank, 1))), false)
    }

    /// As [`graph`](Self::graph), with pairs of a rank and a weight.
    pub fn weighted_graph(
        &self,
        sources: &[(usize, usize)],
        destinations: &[(usize, usize)],
    ) -> Result<Graph> {
        let _span = Span::enter("weighted_graph");
        self.adjacent([sources, destinations].map(|edges| edges.iter().copied()), true)
    }

    /// The graph of the edges that all ranks give, each as its source and its destination. A rank may give any edges,
    /// so it can learn from the graph who will send to it.
    ///
    /// A rank's neighbours are in the order of the ranks that gave the edges, and then in the order given.
    pub fn graph_from_edges(&self, edges: impl IntoIterator<Item = (usize, usize)>) -> Result<Graph> {
        let _span = Span::enter("graph_from_edges");
        self.general(edges.into_iter().map(|(source, dest)| (source, dest, 1)), false)
    }

    /// As [`graph_from_edges`](Self::graph_from_edges), with a weight after each destination.
    pub fn weighted_graph_from_edges(
        &self,
        edges: impl IntoIterator<Item = (usize, usize, usize)>,
    ) -> Result<Graph> {
        let _span = Span::enter("weighted_graph_from_edges");
        self.general(edges.into_iter(), true)
    }

    fn adjacent(&self, lists: [impl Iterator<Item = (usize, usize)>; 2], weighted: bool) -> Result<Graph> {
        let [sources, destinations] = lists.map(|list| list.map(edge).collect::<Result<_>>());
        let (sources, destinations) =
            self.or_fail_constructor(sources.and_then(|it| Ok((it, destinations?))))?;
        let graph = Graph::new(graph::create_adjacent(self.shared(), sources, destinations, weighted)?)?;
        graph.require_both_ends().map(|()| graph)
    }

    fn general(&self, edges: impl Iterator<Item = (usize, usize, usize)>, weighted: bool) -> Result<Graph> {
        let edges = edges.map(|(source, dest, weight)| Ok((source.to_rank()?, edge((dest, weight))?)));
        Graph::new(graph::create(self.shared(), self.or_fail_constructor(edges.collect())?, weighted)?)
    }
}

impl Graph {
    fn new(comm: Option<Shared<comm::Comm>>) -> Result<Graph> {
        let comm = Comm::new(comm.expect("a distributed graph has all ranks"));
        let (sources, destinations) = graph::neighbors(comm.shared())?;
        Ok(Graph { comm, sources: sources.into(), destinations: destinations.into() })
    }

    /// Fails on all ranks if only one end lists some edge. Its blocks would be lost, or be awaited for ever.
    fn require_both_ends(&self) -> Result<()> {
        let (me, hasher) = (self.rank(), BuildHasherDefault::<DefaultHasher>::new());
        // The hashes of an edge's two ends cancel out, so only a graph that is wrong needs the search below.
        let leaving = self.destinations().iter().map(|&dest| hasher.hash_one((me, dest)));
        let arriving = self.sources().iter().map(|&source| hasher.hash_one((source, me)).wrapping_neg());
        if self.all_reduce(leaving.chain(arriving).fold(0, u64::wrapping_add), op::Sum)? == 0 {
            return Ok(());
        }
        let tally = |ranks: &[usize]| {
            let mut counts = vec![0_usize; self.size()];
            ranks.iter().for_each(|&rank| counts[rank] += 1);
            counts
        };
        let (theirs, ours) = (self.all_to_all(&tally(self.destinations()))?, tally(self.sources()));
        let wrong = (0..self.size()).find(|&source| theirs[source] != ours[source]);
        let report = wrong.map_or([0; 4], |source| [source, me, theirs[source], ours[source]]);
        for [source, dest, leaving, arriving] in self.all_gather(report)? {
            ensure!(
                leaving == arriving,
                Topology,
                "the edges from rank {source} to rank {dest} number {leaving} in the first one's destinations, but \
                 {arriving} in the second one's sources. List each edge at both ends, or use graph_from_edges"
            );
        }
        Ok(())
    }

    /// The ranks whose edges lead to this one, once for each edge.
    pub fn sources(&self) -> &[usize] {
        &self.sources.ranks
    }

    /// The ranks to which this one's edges lead, once for each edge.
    pub fn destinations(&self) -> &[usize] {
        &self.destinations.ranks
    }

    /// The weights of the edges from the [`sources`](Self::sources). They are 1 unless the graph was given weights.
    pub fn source_weights(&self) -> &[usize] {
        &self.sources.weights
    }

    /// The same for the [`destinations`](Self::destinations).
    pub fn destination_weights(&self) -> &[usize] {
        &self.destinations.weights
    }
}

impl Deref for Graph {
    type Target = Comm;

    fn deref(&self) -> &Comm {
        &self.comm
    }
}
