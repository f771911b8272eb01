//! Conjugate gradients on an unstructured mesh. Random points in a square are joined to all others within reach. Each
//! takes in heat according to its position, passes it along its edges, and loses a share to the air.
//!
//!     cargo build --release -p rmpi-examples && rmpirun -n 4 target/release/conjugate_gradient [NODES] [SEED]

use std::collections::{BTreeMap, BTreeSet};

use rmpi::{Comm, Halo, Persistent, op};

/// The share of a node's heat that goes to the air, which makes the matrix positive definite.
const LOSS: f64 = 0.05;

type Point = [f64; 2];

fn scatter(count: usize, mut seed: u64) -> Vec<Point> {
    let mut random = || {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 32) as f64 / 2_f64.powi(32)
    };
    (0..count).map(|_| [random(), random()]).collect()
}

fn distance(a: Point, b: Point) -> f64 {
    (a[0] - b[0]).hypot(a[1] - b[1])
}

/// A rank's part of the mesh. Nodes are numbered by their places in `values`.
struct Part {
    /// Each node that the rank owns, with the nodes that it is joined to.
    rows: Vec<(usize, Vec<usize>)>,
    /// The heat that each of those takes in.
    heat: Vec<f64>,
    /// A value for each owned node, and among them the ghosts of other ranks' nodes, which a start updates.
    values: Persistent<Vec<f64>>,
}

fn partition(world: &Comm, points: &[Point]) -> rmpi::Result<Part> {
    // Rank `r` owns the nodes that are nearest to node `r`.
    let apart = |a: usize, b: usize| distance(points[a], points[b]);
    let ranks = 0..world.size().min(points.len());
    let owner = |node| ranks.clone().min_by(|&a, &b| apart(node, a).total_cmp(&apart(node, b))).unwrap();
    let mine = Vec::from_iter((0..points.len()).filter(|&node| owner(node) == world.rank()));
    let reach = (3.0 / points.len() as f64).sqrt();
    let joined = |node| (0..points.len()).filter(move |&other| other != node && apart(node, other) < reach);
    let edges = Vec::from_iter(mine.iter().map(|&node| Vec::from_iter(joined(node))));

    let nodes = Vec::from_iter(BTreeSet::from_iter(mine.iter().chain(edges.iter().flatten()).copied()));
    let places =
        |list: &Vec<usize>| Vec::from_iter(list.iter().map(|node| nodes.binary_search(node).unwrap()));
    let mut ghosts = BTreeMap::<usize, Vec<usize>>::new();
    for &node in nodes.iter().filter(|&&node| owner(node) != world.rank()) {
        ghosts.entry(owner(node)).or_default().push(node);
    }

    // Each rank asks the owners of its ghosts for them. The values then travel along the same edges, backwards.
    let asking = world.graph_from_edges(ghosts.keys().map(|&owner| (world.rank(), owner)))?;
    let wanted = asking.neighbor_all_to_all_varying(&Vec::from_iter(ghosts.values()))?;
    let graph = world.graph(asking.destinations(), asking.sources())?;
    let halo =
        Halo::new(&Vec::from_iter(wanted.iter().map(places)), &Vec::from_iter(ghosts.values().map(places)))?;
    Ok(Part {
        rows: places(&mine).into_iter().zip(edges.iter().map(places)).collect(),
        heat: mine.iter().map(|&node| points[node][0] * points[node][1]).collect(),
        values: graph.neighbor_all_to_all_each_init(vec![0.0; nodes.len()], |values| halo.views(values))?,
    })
}

impl Part {
    /// The heat that leaves each owned node at these temperatures: the matrix times `x`.
    fn multiply(&mut self, x: &[f64]) -> rmpi::Result<Vec<f64>> {
        let values = self.values.data_mut()?;
        self.rows.iter().zip(x).for_each(|((node, _), &x)| values[*node] = x);
        self.values.start()?;
        self.values.wait()?;
        let values = self.values.data()?;
        let row = |(node, others): &(usize, Vec<usize>)| {
            LOSS * values[*node] + others.iter().map(|&other| values[*node] - values[other]).sum::<f64>()
        };
        Ok(self.rows.iter().map(row).collect())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let count = std::env::args().nth(1).map_or(Ok(5000), |text| text.parse())?;
    let seed = std::env::args().nth(2).map_or(Ok(1), |text| text.parse())?;
    let world = rmpi::init()?.world();
    let mut part = partition(&world, &scatter(count, seed))?;
    let dot =
        |a: &[f64], b: &[f64]| world.all_reduce(a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>(), op::Sum);

    let (mut x, mut residual, mut direction) =
        (vec![0.0; part.heat.len()], part.heat.clone(), part.heat.clone());
    let (mut error, mut steps) = (dot(&residual, &residual)?, 0);
    let goal = 1e-24 * error;
    while error > goal {
        let product = part.multiply(&direction)?;
        let length = error / dot(&direction, &product)?;
        x.iter_mut().zip(&direction).for_each(|(x, direction)| *x += length * direction);
        residual.iter_mut().zip(&product).for_each(|(residual, product)| *residual -= length * product);
        let last = std::mem::replace(&mut error, dot(&residual, &residual)?);
        direction.iter_mut().zip(&residual).for_each(|(it, residual)| *it = residual + error / last * *it);
        steps += 1;
    }

    let norm = dot(&x, &x)?.sqrt();
    if let Some(hottest) = world.reduce(x.into_iter().fold(0.0, f64::max), op::Max, 0)? {
        println!(
            "After {steps} steps the temperatures have a norm of {norm:.9} and a maximum of {hottest:.9}"
        );
    }
    Ok(())
}
