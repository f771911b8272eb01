//! Virtual topologies: grids and graphs over the ranks of a communicator.

use crate::base::memory;
use crate::coll::Neighbors;
use crate::{Rank, Result, ensure, error};

/// The topology of a communicator.
#[derive(Clone, Debug)]
pub enum Topology {
    /// A Cartesian grid.
    Cart(Cart),
    /// A graph that every rank knows whole.
    Graph(Graph),
    /// A graph of which each rank knows its own edges.
    DistGraph(DistGraph),
}

impl Topology {
    pub(crate) fn neighbors(&self, rank: Rank) -> Result<Neighbors> {
        fn present(ranks: impl IntoIterator<Item = Rank>) -> Result<Vec<Option<usize>>> {
            memory::collect(ranks.into_iter().map(|rank| usize::try_from(rank.0).ok()))
        }
        let symmetric = |ranks: &[Rank]| [(); 2].map(|()| present(ranks.iter().copied()));
        let [sources, destinations] = match self {
            Self::Cart(cart) => {
                let shifts = (0..cart.axes.len()).map(|axis| cart.shift(rank, axis as i32, 1));
                symmetric(memory::try_collect(shifts)?.as_flattened())
            }
            Self::Graph(graph) => symmetric(graph.neighbors(rank)?),
            Self::DistGraph(graph) => {
                [&graph.sources, &graph.destinations].map(|edges| present(edges.iter().map(|edge| edge.rank)))
            }
        };
        Ok(Neighbors {
            sources: sources?,
            destinations: destinations?,
            cartesian: matches!(self, Self::Cart(_)),
        })
    }
}

/// One dimension of a grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The number of ranks along it.
    pub len: i32,
    /// Whether its ends are joined.
    pub periodic: bool,
}

impl Axis {
    fn wrap(self, coordinate: i64) -> Option<i32> {
        let len = i64::from(self.len);
        (self.periodic || (0..len).contains(&coordinate)).then(|| coordinate.rem_euclid(len) as i32)
    }
}

/// A grid, whose ranks are in row-major order.
#[derive(Clone, Debug)]
pub struct Cart {
    axes: Vec<Axis>,
}

impl Cart {
    /// A grid that must fit in `ranks` processes. With a dimension of 0 it is empty, so no communicator has it.
    pub fn new(axes: Vec<Axis>, ranks: usize) -> Result<Cart> {
        let lens = memory::collect(axes.iter().map(|axis| axis.len))?;
        ensure!(lens.iter().all(|&len| len >= 0), Dims, "the dimensions {lens:?} include a negative one");
        let cart = Cart { axes };
        ensure!(
            cart.size() <= ranks,
            Arg,
            "a grid of {lens:?} needs more than the {ranks} processes at hand"
        );
        Ok(cart)
    }

    /// Its dimensions.
    pub fn axes(&self) -> &[Axis] {
        &self.axes
    }

    /// The number of ranks in it.
    pub fn size(&self) -> usize {
        self.axes.iter().fold(1, |size: usize, axis| size.saturating_mul(axis.len as usize))
    }

    /// The coordinates of a rank.
    pub fn coordinates(&self, rank: Rank) -> Result<Vec<i32>> {
        let size = self.size();
        ensure!((rank.0 as usize) < size, Rank, "rank {rank} is not in a grid of {size} processes");
        let mut stride = size as i32;
        let coordinate = |axis: &Axis| {
            stride /= axis.len;
            rank.0 / stride % axis.len
        };
        memory::collect(self.axes.iter().map(coordinate))
    }

    /// The rank at some coordinates, which wrap round in periodic dimensions.
    pub fn rank(&self, coordinates: &[i32]) -> Result<Rank> {
        self.axes.iter().zip(coordinates).try_fold(Rank(0), |rank, (axis, &coordinate)| {
            let wrapped = axis.wrap(coordinate.into()).ok_or_else(|| {
                error!(
                    Arg,
                    "coordinate {coordinate} is outside a dimension of {} that is not periodic", axis.len
                )
            })?;
            Ok(Rank(rank.0 * axis.len + wrapped))
        })
    }

    /// The source and destination of a shift along an axis, or [`Rank::NULL`] beyond its ends.
    pub fn shift(&self, rank: Rank, axis: i32, distance: i32) -> Result<[Rank; 2]> {
        let (index, count) = (axis as usize, self.axes.len());
        ensure!(count > 0, Topology, "a grid with no dimensions has no direction to shift in");
        ensure!(index < count, Arg, "direction {axis} is not among the grid's {count} dimensions");
        let own = self.coordinates(rank)?[index];
        let stride: i32 = self.axes[index + 1..].iter().map(|axis| axis.len).product();
        let moved =
            |by: i64| self.axes[index].wrap(i64::from(own) + by).map(|to| Rank(rank.0 + (to - own) * stride));
        Ok([-i64::from(distance), distance.into()].map(|by| moved(by).unwrap_or(Rank::NULL)))
    }

    /// The grid of the kept axes, and the ranks of this grid that form it together with `rank`.
    pub(crate) fn slice(&self, rank: Rank, keep: &[bool]) -> Result<(Cart, Vec<Rank>)> {
        let mut ranks = vec![Rank(0)];
        for ((axis, own), &kept) in self.axes.iter().zip(self.coordinates(rank)?).zip(keep) {
            let along = if kept { 0..axis.len } else { own..own + 1 };
            ranks = ranks
                .iter()
                .flat_map(|rank| along.clone().map(move |at| Rank(rank.0 * axis.len + at)))
                .collect();
        }
        let axes = self.axes.iter().zip(keep).filter(|(_, kept)| **kept).map(|(axis, _)| *axis).collect();
        Ok((Cart { axes }, ranks))
    }
}

/// A graph, as lists of neighbours laid end to end.
#[derive(Clone, Debug)]
pub struct Graph {
    ends: Vec<i32>,
    edges: Vec<Rank>,
}

impl Graph {
    /// A graph that must fit in `ranks` processes. Node `i`'s neighbours end at `ends[i]` in `edges`.
    pub fn new(ends: Vec<i32>, edges: Vec<Rank>, ranks: usize) -> Result<Graph> {
        let nodes = ends.len();
        ensure!(
            nodes <= ranks,
            Arg,
            "a graph of {nodes} nodes needs more than the {ranks} processes at hand"
        );
        let complete = ends.first() >= Some(&0) && ends.last() == Some(&(edges.len() as i32));
        ensure!(
            ends.is_sorted() && (complete || nodes == 0),
            Arg,
            "the index of the graph is negative or decreases"
        );
        if let Some(edge) = edges.iter().find(|edge| edge.0 as usize >= nodes) {
            return Err(error!(Arg, "an edge leads to node {edge}, but the graph has {nodes} nodes"));
        }
        Ok(Graph { ends, edges })
    }

    /// Where each node's neighbours end in [`Self::edges`].
    pub fn ends(&self) -> &[i32] {
        &self.ends
    }

    /// The neighbours of all nodes.
    pub fn edges(&self) -> &[Rank] {
        &self.edges
    }

    /// The neighbours of one node.
    pub fn neighbors(&self, rank: Rank) -> Result<&[Rank]> {
        let (node, nodes) = (rank.0 as usize, self.ends.len());
        ensure!(node < nodes, Rank, "rank {rank} is not in a graph of {nodes} nodes");
        let start = node.checked_sub(1).map_or(0, |before| self.ends[before]);
        Ok(&self.edges[start as usize..self.ends[node] as usize])
    }
}

/// The far end of an edge in a distributed graph.
#[derive(Clone, Copy, Debug)]
pub struct Edge {
    /// The neighbour.
    pub rank: Rank,
    /// The weight, which is 1 in a graph without weights.
    pub weight: i32,
}

impl Edge {
    pub(crate) fn check(self, ranks: usize) -> Result<()> {
        let Edge { rank, weight } = self;
        ensure!(
            (rank.0 as usize) < ranks,
            Rank,
            "an edge names rank {rank}, but there are {ranks} processes"
        );
        ensure!(weight >= 0, Arg, "the edge with rank {rank} has the negative weight {weight}");
        Ok(())
    }
}

/// One rank's edges in a distributed graph.
#[derive(Clone, Debug)]
pub struct DistGraph {
    /// The edges that lead here.
    pub sources: Vec<Edge>,
    /// The edges that start here.
    pub destinations: Vec<Edge>,
    /// Whether the user gave weights.
    pub weighted: bool,
}

/// Fills in the zeros of `dims` so that its product is `nodes`, with sizes that are as close to one another
/// as they can be and do not increase.
pub fn dims_create(nodes: i32, dims: &mut [i32]) -> Result<()> {
    ensure!(nodes > 0, Arg, "the number of nodes is {nodes}, which is not positive");
    ensure!(dims.iter().all(|&len| len >= 0), Dims, "the dimensions {dims:?} include a negative one");
    let fixed = dims.iter().fold(1, |product: i64, &len| product.saturating_mul(len.max(1).into()));
    let free = dims.iter().filter(|&&len| len == 0).count();
    let rest = i64::from(nodes) / fixed;
    ensure!(
        rest * fixed == nodes.into() && (free > 0 || rest == 1),
        Dims,
        "no grid of {dims:?} has {nodes} nodes"
    );
    let pairs =
        (1..=rest.isqrt()).filter(|factor| rest % factor == 0).flat_map(|factor| [factor, rest / factor]);
    let mut divisors = Vec::from_iter(pairs);
    divisors.sort_unstable();
    divisors.dedup();
    // At most 31 factors exceed 1, so one more stands for all the rest.
    let mut search = Factoring { divisors, count: free.min(32), chosen: Vec::new(), best: Vec::new() };
    search.extend(rest);
    let mut factors = search.best.into_iter();
    dims.iter_mut().filter(|len| **len == 0).for_each(|len| *len = factors.next().unwrap_or(1) as i32);
    Ok(())
}

/// A search for the `count` factors, largest first, with the least difference between largest and smallest.
/// A tie goes to the larger factors, compared from the smallest up: MPICH's programs expect that grid.
struct Factoring {
    divisors: Vec<i64>,
    count: usize,
    chosen: Vec<i64>,
    best: Vec<i64>,
}

impl Factoring {
    fn extend(&mut self, rest: i64) {
        let left = (self.count - self.chosen.len()) as u32;
        if left == 0 {
            // The bounds below let nothing this far that is less even than the best.
            let spread = |factors: &[i64]| Some(factors.first()? - factors.last()?);
            if spread(&self.chosen) != spread(&self.best)
                || self.chosen.iter().rev().gt(self.best.iter().rev())
            {
                self.best.clone_from(&self.chosen);
            }
            return;
        }
        for index in 0..self.divisors.len() {
            let factor = self.divisors[index];
            if factor > rest || self.chosen.last().is_some_and(|&last| factor > last) {
                break;
            }
            if rest % factor != 0 || factor.saturating_pow(left) < rest {
                continue;
            }
            if let (Some(largest), Some(smallest)) = (self.best.first(), self.best.last()) {
                // To do as well, every factor from here on must be at least this.
                let floor = (self.chosen.first().unwrap_or(&factor) - (largest - smallest)).max(1);
                if factor < floor || floor.saturating_pow(left - 1) > rest / factor {
                    continue;
                }
            }
            self.chosen.push(factor);
            self.extend(rest / factor);
            self.chosen.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(nodes: i32, dims: &[i32]) -> Option<Vec<i32>> {
        let mut dims = dims.to_vec();
        dims_create(nodes, &mut dims).ok().map(|()| dims)
    }

    #[test]
    fn dimensions_are_as_even_as_possible() {
        for nodes in 1..400 {
            let triples = (1..=nodes).flat_map(|a| (1..=a).map(move |b| [a, b, nodes / (a * b)]));
            let best =
                triples.filter(|[a, b, c]| a * b * c == nodes && b >= c).min_by_key(|[a, _, c]| (a - c, -c));
            assert_eq!(filled(nodes, &[0; 3]).unwrap(), best.unwrap());
        }
        assert_eq!(filled(5040, &[0; 3]).unwrap(), [21, 16, 15]);
        assert_eq!(filled(98_784, &[0; 5]).unwrap(), [14, 14, 9, 8, 7]);
        assert_eq!(filled(6, &[0, 3, 0]).unwrap(), [2, 3, 1]);
        assert_eq!(filled(i32::MAX, &[0, 0]).unwrap(), [i32::MAX, 1]);
        assert_eq!(filled(2_095_133_040, &[0; 40]).unwrap()[..4], [19, 17, 13, 11]);
        assert_eq!(filled(1, &[]).unwrap(), []);
        for (nodes, dims) in [(7, &[0, 3, 0][..]), (6, &[3]), (6, &[-1, 0]), (0, &[0])] {
            assert_eq!(filled(nodes, dims), None);
        }
    }
}
