//! Indexed views, and lists of indices that are compiled once.

use std::cell::Cell;

use rmpi::ErrorKind::*;
use rmpi::{Comm, Data, Datatype, Halo, Indices, Result, View, ViewMut};

use crate::assert_fails;
use crate::datatypes::{packed, particle};

/// Lists below 1000 with no repeats: empty, single, one run, runs, strides, descending, and scattered.
fn lists() -> Vec<Vec<usize>> {
    let scattered = |len| Vec::from_iter((0..len).map(|at| at * 367 % 1000));
    vec![
        vec![],
        vec![999],
        Vec::from_iter(5..900),
        Vec::from_iter((700..1000).chain([3]).chain(10..50)),
        Vec::from_iter((0..1000).step_by(7)),
        Vec::from_iter((0..1000).rev()),
        Vec::from_iter((0..1000).filter(|at| at * at % 11 < 5)),
        scattered(13),
        scattered(1000),
    ]
}

fn agrees_with_indexing<T: Datatype + PartialEq>(value: impl Fn(usize) -> T) -> Result<()> {
    let values = Vec::from_iter((0..1000).map(&value));
    let picked = |list: &[usize]| Vec::from_iter(list.iter().map(|&at| values[at]));
    for list in lists() {
        let doubled = Vec::from_iter(list.iter().flat_map(|&at| [at, at]));
        for list in [&list, &list.repeat(3), &doubled] {
            assert!(packed(&View::indexed(&values, list)?) == packed(&picked(list)), "{list:?}");
        }
        let mut room = vec![value(1001); 1000];
        let mut expected = room.clone();
        list.iter().for_each(|&at| expected[at] = values[at]);
        rmpi::unpack(&mut &packed(&picked(&list))[..], &mut ViewMut::indexed(&mut room, &list)?)?;
        assert!(room == expected, "{list:?}");
    }
    Ok(())
}

#[test]
fn views_agree_with_indexing() -> Result<()> {
    agrees_with_indexing(|at| at as u8)?;
    agrees_with_indexing(|at| at as f64)?;
    agrees_with_indexing(|at| (at as u8, [at; 3]))?;
    agrees_with_indexing(|_| ())?;
    agrees_with_indexing(particle)
}

#[test]
fn consecutive_indices_become_blocks() -> Result<()> {
    fn runs(data: &impl Data) -> Result<usize> {
        Ok(data.buffer()?.runs(usize::MAX).len())
    }
    let (values, lists) = ([0.0; 1000], lists());
    assert_eq!(runs(&View::indexed(&values, &lists[2])?)?, 1);
    assert_eq!(runs(&View::indexed(&values, &lists[3])?)?, 3);
    Ok(())
}

#[test]
fn wrong_lists_are_refused() -> Result<()> {
    let mut values = [0_u32; 4];
    assert_fails(View::indexed(&values, &[0, 4, 1]), InvalidArgument, "index 4 is outside a slice of 4");
    for huge in [usize::MAX, 1 << 63, 1 << 62] {
        assert_fails(View::indexed(&values, &[huge]), InvalidArgument, "is outside any slice");
    }
    assert_fails(ViewMut::indexed(&mut values, &[2, 0, 2]), InvalidArgument, "index 2 is listed twice");

    let repeating = Indices::new(&[3, 3])?;
    repeating.view(&values)?;
    assert_fails(repeating.view(&values[1..]), InvalidArgument, "index 3 is outside a slice of 3");
    assert_fails(repeating.view_mut(&mut values), InvalidArgument, "index 3 is listed twice");

    assert_fails(Halo::<u32>::new(&[], &[[0, 1], [2, 1]]), InvalidArgument, "index 1 is listed twice");
    assert_fails(Halo::<u32>::new(&[[0, 2]], &[[3, 2]]), InvalidArgument, "index 2 is listed both");
    assert_fails(Halo::new(&[[4]], &[[0]])?.views(&mut values), InvalidArgument, "index 4 is outside");
    assert_fails(Halo::new(&[[0]], &[[4]])?.views(&mut values), InvalidArgument, "index 4 is outside");
    Ok(())
}

#[test]
fn a_list_that_changes_cannot_pass_the_check_with_other_indices() -> Result<()> {
    struct Fickle(Cell<&'static [usize]>);
    impl AsRef<[usize]> for Fickle {
        fn as_ref(&self) -> &[usize] {
            self.0.replace(&[0])
        }
    }
    let mut values = [10_u8, 11, 12];
    let (_, views) =
        Halo::new(&[], &[Fickle(Cell::new(&[1])), Fickle(Cell::new(&[2]))])?.views(&mut values)?;
    assert_eq!(Vec::from_iter(views.iter().map(packed)), [[11], [12]]);
    Ok(())
}

/// Every rank sends the same nodes to both neighbours, whose ghosts lie between its own nodes.
#[rmpi::test(ranks = 3)]
fn a_halo_is_exchanged_again_and_again(world: &Comm) -> Result<()> {
    const NODES: usize = 20_011;
    let neighbors = [1, 2].map(|step| (world.rank() + step) % 3);
    let list = |slot, step| Vec::from_iter((0..NODES).map(|node| node * step % NODES * 3 + slot));
    let (own, ghosts) = (list(0, 367), [list(1, 1), list(2, 4099)]);
    let halo = Halo::new(&[&own, &own], &[&ghosts[0], &ghosts[1]])?;
    let value = |rank: usize, round: usize, at: usize| (rank + 3 * round + 100 * at) as f64;
    let mut arrays = [vec![0.0; 3 * NODES], vec![0.0; 4 * NODES]];
    for round in 0..4 {
        let values = &mut arrays[round % 2];
        own.iter().for_each(|&at| values[at] = value(world.rank(), round, at));
        let (edges, mut rooms) = halo.views(values)?;
        world.scope(|scope| {
            for ((edge, room), rank) in edges.iter().zip(&mut rooms).zip(neighbors) {
                scope.recv_into(room, rank, 0)?;
                scope.send(edge, rank, 0)?;
            }
            Ok(())
        })?;
        for (ghosts, rank) in ghosts.iter().zip(neighbors) {
            assert!(ghosts.iter().zip(&own).all(|(&ghost, &at)| values[ghost] == value(rank, round, at)));
        }
        assert!(own.iter().all(|&at| values[at] == value(world.rank(), round, at)));
    }

    let (first, mut whole) = (Indices::new(&own[..2])?, [0_u64; 2]);
    let sent = world.send_recv(&first.view(&arrays[0])?, neighbors[0], &mut whole, neighbors[1], 0);
    assert_fails(sent, TypeMismatch, "sent f64, which is received as u64");
    Ok(())
}
