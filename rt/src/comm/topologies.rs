//! The constructors that give a communicator a topology. Ranks keep their order.

use std::sync::Arc;

use super::{Comm, Recipe};
use crate::topology::{Cart, DistGraph, Edge, Graph, Topology};
use crate::{Rank, Result, error};

impl Comm {
    /// Its grid.
    pub fn cart(&self) -> Result<&Cart> {
        let Some(Topology::Cart(cart)) = &self.topology else { return Err(self.lacks("Cartesian")) };
        Ok(cart)
    }

    /// Its graph.
    pub fn graph(&self) -> Result<&Graph> {
        let Some(Topology::Graph(graph)) = &self.topology else { return Err(self.lacks("graph")) };
        Ok(graph)
    }

    /// This rank's edges in its distributed graph.
    pub fn dist_graph(&self) -> Result<&DistGraph> {
        let Some(Topology::DistGraph(graph)) = &self.topology else {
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
        self.require_intra()?;
        let size = match &topology {
            Topology::Cart(cart) => cart.size(),
            Topology::Graph(graph) => graph.ends().len(),
            Topology::DistGraph(graph) => {
                let mut edges =
                    graph.sources.iter().chain(&graph.destinations).filter(|edge| edge.rank != Rank::NULL);
                edges.try_for_each(|edge| edge.check(self.size()))?;
                self.size()
            }
        };
        let group = self.group.peers().iter().copied().take(size).collect();
        Recipe { topology: Some(topology), ..self.child(group) }.build_if_member()
    }

    /// The communicator of the ranks whose coordinates differ from this one's only along the kept axes.
    pub fn cart_sub(&self, keep: &[bool]) -> Result<Arc<Comm>> {
        let (cart, ranks) = self.cart()?.slice(self.rank, keep)?;
        Recipe { topology: Some(Topology::Cart(cart)), ..self.child(self.group.include(&ranks)?) }.build()
    }

    /// Tells each rank its own edges, when every rank knows some of the graph's: a source, and where it leads.
    pub fn distribute_edges(&self, edges: &[(Rank, Edge)], weighted: bool) -> Result<DistGraph> {
        self.require_intra()?;
        let mut lists = vec![Vec::new(); self.size()];
        // A rank with a bad edge still takes part, so that the others do not wait for it.
        let checked: Result<()> = edges.iter().try_for_each(|&(source, edge)| {
            edge.check(self.size())?;
            Edge { rank: source, ..edge }.check(self.size())?;
            lists[source.0 as usize].push([1, edge.rank.0, edge.weight]);
            lists[edge.rank.0 as usize].push([0, source.0, edge.weight]);
            Ok(())
        });
        let mut graph = DistGraph { sources: Vec::new(), destinations: Vec::new(), weighted };
        for [leaves, rank, weight] in self.team.alltoall_lists(&lists)?.concat() {
            let edges = if leaves == 1 { &mut graph.destinations } else { &mut graph.sources };
            edges.push(Edge { rank: Rank(rank), weight });
        }
        checked.map(|()| graph)
    }
}
