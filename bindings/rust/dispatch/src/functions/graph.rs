//! Distributed graphs.

pub use rmpi_rt::comm::topology::Edge;
use rmpi_rt::comm::topology::{DistGraph, Topology};
use rmpi_rt::{Rank, Result};

use super::comm::Comm;
use crate::Shared;
use crate::marshal::marshal_as;
use crate::table::functions;

marshal_as!(Edge, (Rank, i32), |edge| (edge.rank, edge.weight), |(rank, weight)| Edge { rank, weight });

functions!(
    /// `MPI_Dist_graph_create_adjacent`.
    pub fn create_adjacent(
        comm: &Shared<Comm>,
        sources: Vec<Edge>,
        destinations: Vec<Edge>,
        weighted: bool,
    ) -> Result<Option<Shared<Comm>>> {
        let topology = Topology::DistGraph(DistGraph { sources, destinations, weighted });
        Ok(comm.enter()?.with_topology(topology)?.map(Shared::new))
    }

    /// `MPI_Dist_graph_create`. Each edge comes with its source.
    pub fn create(
        comm: &Shared<Comm>,
        edges: Vec<(Rank, Edge)>,
        weighted: bool,
    ) -> Result<Option<Shared<Comm>>> {
        Ok(comm.enter()?.with_edges(edges.into_iter(), weighted)?.map(Shared::new))
    }

    /// `MPI_Dist_graph_neighbors`: the sources and the destinations.
    pub fn neighbors(comm: &Shared<Comm>) -> Result<(Vec<Edge>, Vec<Edge>)> {
        comm.get().dist_graph().map(|graph| (graph.sources.clone(), graph.destinations.clone()))
    }
);
