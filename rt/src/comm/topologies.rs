//! The constructors that give a communicator a topology. Ranks keep their order.

use std::sync::Arc;

use super::{Comm, CommSpec};
use crate::base::memory;
use crate::comm::topology::{Cart, DistGraph, Edge, Graph, Topology};
use crate::{Rank, Result, error};

impl Comm {
    /// Its grid.
    pub fn cart(&self) -> Result<&Cart> {
        let Some(Topology::Cart(cart)) = self.topology() else { return Err(self.lacks("Cartesian")) };
        Ok(cart)
    }

    /// Its graph.
    pub fn graph(&self) -> Result<&Graph> {
        let Some(Topology::Graph(graph)) = self.topology() else { return Err(self.lacks("graph")) };
        Ok(graph)
    }

    /// This rank's edges in its distributed graph.
    pub fn dist_graph(&self) -> Result<&DistGraph> {
        let Some(Topology::DistGraph(graph)) = self.topology() else {
            return Err(self.lacks("distributed graph"));
        };
        Ok(graph)
    }

    fn lacks(&self, kind: &str) -> crate::Error {
        error!(Topology, "{} has no {kind} topology", self.describe())
    }

    /// This process's rank in a topology of `nodes` ranks, if it would be in it.
    pub fn map(&self, nodes: usize) -> Result<Option<Rank>> {
        self.require_intra()?;
        Ok(((self.rank.0 as usize) < nodes).then_some(self.rank))
    }

    /// A communicator with this topology, for as many of the first ranks as it has room for.
    pub fn with_topology(&self, topology: Topology) -> Result<Option<Arc<Comm>>> {
        self.construct(|spec| {
            self.require_intra()?;
            let size = match &topology {
                Topology::Cart(cart) => cart.size(),
                Topology::Graph(graph) => graph.ends().len(),
                Topology::DistGraph(graph) => {
                    let edges = graph.sources.iter().chain(&graph.destinations);
                    edges
                        .filter(|edge| edge.rank != Rank::NULL)
                        .try_for_each(|edge| edge.check(self.size()))?;
                    self.size()
                }
            };
            let group = self.group.peers().iter().copied().take(size).collect();
            CommSpec { topology: Some(topology.into()), group, ..spec }.build_if_member()
        })
    }

    /// The communicator of the ranks whose coordinates differ from this one's only along the kept axes.
    pub fn cart_sub(&self, keep: &[bool]) -> Result<Arc<Comm>> {
        let part = self.construct(|spec| {
            let (cart, ranks) = self.cart()?.slice(self.rank, keep)?;
            let group = self.group.include(&ranks)?;
            CommSpec { topology: Some(Topology::Cart(cart).into()), group, ..spec }.build().map(Some)
        })?;
        Ok(part.expect("every rank is in some part"))
    }

    /// A communicator with the graph of which every rank knows some edges: a source, and where it leads.
    pub fn with_edges(
        &self,
        edges: impl Iterator<Item = (Rank, Edge)>,
        weighted: bool,
    ) -> Result<Option<Arc<Comm>>> {
        let mut lists = vec![Vec::new(); self.size()];
        self.construct(|_| {
            self.require_intra()?;
            for (source, edge) in edges {
                edge.check(self.size())?;
                Edge { rank: source, ..edge }.check(self.size())?;
                memory::push(&mut lists[source.0 as usize], [1, edge.rank.0, edge.weight])?;
                memory::push(&mut lists[edge.rank.0 as usize], [0, source.0, edge.weight])?;
            }
            Ok(None)
        })?;
        let received = self.coll.alltoall_lists(&lists)?;
        let mut graph = DistGraph { sources: Vec::new(), destinations: Vec::new(), weighted };
        let sorted = received.into_iter().flatten().try_for_each(|[leaves, rank, weight]| {
            let edges = if leaves == 1 { &mut graph.destinations } else { &mut graph.sources };
            memory::push(edges, Edge { rank: Rank(rank), weight })
        });
        sorted.map_err(|cause| self.fail_constructor(cause))?;
        self.with_topology(Topology::DistGraph(graph))
    }
}
