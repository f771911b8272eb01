//! Distributed graphs, and the neighbourhood collectives.

use rmpi::ErrorKind::{InvalidArgument, Other, Truncated, TypeMismatch};
use rmpi::{Comm, Graph, Halo, Result, View, ViewMut};

use crate::assert_fails;

/// It has a repeated edge and a loop. Rank 0 only sends, rank 2 only receives, and rank 4 has no edges.
const EDGES: [(usize, usize); 7] = [(0, 1), (0, 2), (0, 1), (1, 2), (1, 1), (3, 1), (1, 3)];

/// The numbers of the edges that arrive at this rank, and of those that leave it.
fn own_edges(comm: &Comm) -> (Vec<usize>, Vec<usize>) {
    let those =
        |end: fn((usize, usize)) -> usize| (0..7).filter(|&at| end(EDGES[at]) == comm.rank()).collect();
    (those(|edge| edge.1), those(|edge| edge.0))
}

fn each<T>(edges: &[usize], value: impl Fn(usize) -> T) -> Vec<T> {
    edges.iter().copied().map(value).collect()
}

fn lopsided(world: &Comm) -> Result<Graph> {
    world.graph_from_edges(EDGES.into_iter().filter(|_| world.rank() == 4))
}

#[rmpi::test(ranks = 5)]
fn all_constructors_give_the_same_graph(world: &Comm) -> Result<()> {
    let (arriving, leaving) = own_edges(world);
    let (sources, destinations) = (each(&arriving, |at| EDGES[at].0), each(&leaving, |at| EDGES[at].1));
    for graph in [lopsided(world)?, world.graph(&sources, &destinations)?] {
        assert_eq!((graph.sources(), graph.destinations()), (&sources[..], &destinations[..]));
        assert_eq!(graph.source_weights(), vec![1; sources.len()]);
        assert_eq!((graph.rank(), graph.size()), (world.rank(), 5));
    }
    let given = (0..7).filter(|at| at / 2 == world.rank()).map(|at| (EDGES[at].0, EDGES[at].1, at));
    let adjacent = (each(&arriving, |at| (EDGES[at].0, at)), each(&leaving, |at| (EDGES[at].1, at)));
    for graph in [world.weighted_graph_from_edges(given)?, world.weighted_graph(&adjacent.0, &adjacent.1)?] {
        assert_eq!((graph.sources(), graph.destinations()), (&sources[..], &destinations[..]));
        assert_eq!((graph.source_weights(), graph.destination_weights()), (&arriving[..], &leaving[..]));
    }
    Ok(())
}

#[rmpi::test(ranks = 3)]
fn one_ranks_bad_edge_fails_the_graph_everywhere(world: &Comm) -> Result<()> {
    let on_one = |list: &'static [usize]| if world.rank() == 1 { list } else { &[] };
    assert_fails(world.graph(on_one(&[3]), &[]), InvalidArgument, "names rank 3");
    assert_fails(world.graph(&[], on_one(&[usize::MAX])), InvalidArgument, "no rank is above");
    assert_fails(world.graph_from_edges(each(on_one(&[7]), |it| (it, 0))), InvalidArgument, "names rank 7");
    let heavy = each(on_one(&[1 << 31]), |weight| (0, 0, weight));
    assert_fails(world.weighted_graph_from_edges(heavy), InvalidArgument, "the weight is");
    assert_fails(world.graph(&[], on_one(&[2])), InvalidArgument, "from rank 1 to rank 2 number 1 in");
    assert_fails(world.graph(on_one(&[1, 1]), on_one(&[1])), InvalidArgument, "but 2 in the second");
    world.graph(on_one(&[1]), on_one(&[1]))?.barrier()
}

#[rmpi::test(ranks = 5)]
fn blocks_follow_their_edges(world: &Comm) -> Result<()> {
    let (graph, (arriving, leaving), me) = (lopsided(world)?, own_edges(world), world.rank());
    assert_eq!(graph.neighbor_all_gather(me)?, graph.sources());
    assert_eq!(graph.neighbor_all_to_all(&leaving)?, arriving);
    let is_odd = |at| (at % 2 == 1, at as u32);
    assert_eq!(graph.neighbor_all_to_all(&each(&leaving, is_odd))?, each(&arriving, is_odd));
    assert_eq!(graph.neighbor_all_gather_varying(&vec![me; me])?, each(graph.sources(), |it| vec![it; it]));
    let list = |at| vec![at; at * 9000];
    assert_eq!(graph.neighbor_all_to_all_varying(&each(&leaving, list))?, each(&arriving, list));

    let pairs = |edges: &[usize]| each(edges, |at| [at, !at]).concat();
    let (mine, send) = (pairs(&[me]), pairs(&leaving));
    let mut recv = [(); 4].map(|()| vec![0; 2 * arriving.len()]);
    let [gathered, exchanged, gathered_later, exchanged_later] = &mut recv;
    graph.neighbor_all_gather_into(&mine, gathered)?;
    graph.neighbor_all_to_all_into(&send, exchanged)?;
    graph.scope(|scope| {
        scope.neighbor_all_gather_into(&mine, gathered_later)?;
        scope.neighbor_all_to_all_into(&send, exchanged_later).map(drop)
    })?;
    assert_eq!(recv, [graph.sources(), &arriving, graph.sources(), &arriving].map(pairs));

    let mut requests = [
        graph.neighbor_all_gather_init(mine, vec![0; 2 * arriving.len()])?,
        graph.neighbor_all_to_all_init(send, vec![0; 2 * arriving.len()])?,
    ];
    for _ in 0..2 {
        rmpi::Persistent::start_all(&mut requests)?;
        for (request, expected) in requests.iter_mut().zip(&recv) {
            request.wait()?;
            assert_eq!(request.data()?.1, expected);
            request.data_mut()?.1.fill(0);
        }
    }
    Ok(())
}

/// Characters are staged, and numbers are not.
#[rmpi::test(ranks = 5)]
fn each_neighbor_has_its_own_data(world: &Comm) -> Result<()> {
    fn run<T: rmpi::Datatype + Default + PartialEq + std::fmt::Debug>(
        graph: &Graph,
        of: fn(u8) -> T,
    ) -> Result<()> {
        let (arriving, leaving) = own_edges(graph);
        let list = |at| Vec::from_iter((0..at).map(|nth| of((10 * at + nth) as u8)));
        let (send, mut recv) = (each(&leaving, list), each(&arriving, |at| vec![T::default(); at]));
        let mut later = recv.clone();
        graph.neighbor_all_to_all_each(&send, &mut recv)?;
        graph.scope(|scope| scope.neighbor_all_to_all_each(&send, &mut later).map(drop))?;
        assert_eq!([recv, later], [(); 2].map(|()| each(&arriving, list)));

        // Edge `at` takes its values from column `at` of the first rows, and puts them upside down in the last.
        let column =
            |at, rows: &mut dyn Iterator<Item = usize>| Vec::from_iter(rows.take(at).map(|row| 7 * row + at));
        let from = |at| column(at, &mut (0..7));
        let to = |at| column(at, &mut (7..14).rev());
        let halo = Halo::new(&each(&leaving, from), &each(&arriving, to))?;
        let mut request =
            graph.neighbor_all_to_all_each_init(vec![T::default(); 98], |data| halo.views(data))?;
        for round in 0..3 {
            let mut expected = Vec::from_iter((0..98).map(|at| of(at + round)));
            request.data_mut()?.copy_from_slice(&expected);
            request.start()?;
            request.wait()?;
            for (from, to) in arriving.iter().flat_map(|&at| from(at).into_iter().zip(to(at))) {
                expected[to] = expected[from];
            }
            assert_eq!(request.data()?, expected);
        }
        Ok(())
    }
    let graph = lopsided(world)?;
    run(&graph, char::from).and_then(|()| run(&graph, f64::from))
}

#[rmpi::test(ranks = 2)]
fn the_ends_of_a_grid_have_no_neighbors(world: &Comm) -> Result<()> {
    let (line, me) = (world.grid([0], [false])?, world.rank());
    assert_eq!(line.neighbor_all_gather(me)?, [0, 1]);
    assert_eq!(line.neighbor_all_to_all(&['<', '>'])?, [['<'; 2], ['>'; 2]][me]);
    let lists = [[&[][..], &[1]], [&[0], &[]]][me];
    assert_eq!(line.neighbor_all_gather_varying(&[me])?, lists);
    assert_eq!(line.neighbor_all_to_all_varying(&[[me]; 2])?, lists);

    let mut cells = line.neighbor_all_to_all_each_init(vec![9, me, 2 + me, 9], |cells| {
        let [left, first, last, right] =
            ViewMut::subarrays(cells, [4], [0, 1, 2, 3].map(|at| [at..at + 1; 1]))?;
        Ok((vec![first.into(), last.into()], vec![left, right]))
    })?;
    cells.start()?;
    assert_eq!(cells.into_data()?, [[9, 0, 2, 1], [2, 1, 3, 9]][me]);
    Ok(())
}

#[rmpi::test(ranks = 2)]
fn wrong_blocks_are_errors(world: &Comm) -> Result<()> {
    let other = 1 - world.rank();
    let graph = world.graph(&[other; 2], &[other; 2])?;
    assert_fails(world.neighbor_all_gather(0), InvalidArgument, "topology");
    assert_fails(
        graph.neighbor_all_to_all(&[0]),
        InvalidArgument,
        "1 values, but this rank has 2 destinations",
    );
    assert_fails(graph.neighbor_all_to_all_varying(&[[0]; 3]), InvalidArgument, "3 lists");
    assert_fails(graph.neighbor_all_to_all_into(&[0; 3], &mut [0; 3]), InvalidArgument, "2 equal blocks");
    assert_fails(graph.neighbor_all_to_all_into(&[0; 2], &mut [0; 4]), InvalidArgument, "2 blocks of 1");
    assert_fails(graph.neighbor_all_to_all_each(&[0], &mut [0; 2]), InvalidArgument, "1 blocks to send");
    assert_fails(graph.neighbor_all_to_all_each(&[0; 2], &mut [0]), InvalidArgument, "has 2 sources");
    let foreign =
        graph.neighbor_all_to_all_each_init(vec![0], |_| Ok((vec![View::indexed(&[5], &[0])?], vec![])));
    assert_fails(foreign, InvalidArgument, "own data");

    assert_fails(
        graph.neighbor_all_to_all_each(&[[0_u8; 1]; 2], &mut [[0; 1]; 0]),
        InvalidArgument,
        "0 blocks",
    );
    let mut rooms = [vec![0_u8; 2], vec![0; 2]];
    assert_fails(graph.neighbor_all_to_all_each(&[vec![0; 2], vec![0]], &mut rooms), Other, "gave 1 bytes");
    assert_fails(graph.neighbor_all_to_all_each(&[vec![0; 2], vec![0; 3]], &mut rooms), Truncated, "3 bytes");
    let mixed = match other {
        0 => graph.neighbor_all_to_all_varying(&[[2_u8]; 2]).map(drop),
        _ => graph.neighbor_all_to_all_varying(&[[true]; 2]).map(drop),
    };
    assert_fails(mixed, TypeMismatch, "u8");
    Ok(())
}
