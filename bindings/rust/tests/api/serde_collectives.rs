//! Collectives of serde values.

use std::fmt::Debug;

use rmpi::ErrorKind::*;
use rmpi::{Comm, Result};
use serde::ser::Error;
use serde::{Deserialize, Serialize, Serializer};

use crate::assert_fails;

#[rmpi::test(ranks = 3)]
fn values_of_different_lengths_reach_their_ranks(world: &Comm) -> Result<()> {
    let text = |from: usize, to: usize| format!("{from}>{to}").repeat(from * to * 20_000 + 1);
    let (rank, all) = (world.rank(), Vec::from_iter((0..3).map(|from| text(from, 1))));
    assert!(world.gather_serde(&all[rank], 2)? == (rank == 2).then(|| all.clone()));
    assert!(world.all_gather_serde(&all[rank])? == all);
    assert!(world.scatter_serde(if rank == 1 { &all } else { &[] }, 1)? == all[rank]);
    let received = world.all_to_all_serde(&[0, 1, 2].map(|to| text(rank, to)))?;
    assert!(received == [0, 1, 2].map(|from| text(from, rank)));
    assert_eq!(world.all_gather_serde(&())?, [(); 3]);

    let (mine, join) = (rank.to_string(), |left, right| format!("({left} {right})"));
    assert_eq!(world.reduce_serde(&mine, join, 1)?.as_deref(), (rank == 1).then_some("((0 1) 2)"));
    assert_eq!(world.all_reduce_serde(&mine, join)?, "((0 1) 2)");
    Ok(())
}

/// A number that cannot be serialized if it is 1.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(transparent)]
struct NotOne(usize);

impl Serialize for NotOne {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        if self.0 == 1 { Err(S::Error::custom("it is one")) } else { self.0.serialize(serializer) }
    }
}

/// Checks that each rank has the error with its text, or none if that is empty.
#[track_caller]
fn assert_errors(world: &Comm, result: Result<impl Debug>, texts: [&str; 3]) {
    match texts[world.rank()] {
        "" => drop(result.unwrap()),
        text => assert_fails(result, InvalidData, text),
    }
}

#[rmpi::test(ranks = 3)]
fn a_value_that_cannot_be_serialized_leaves_nobody_waiting(world: &Comm) -> Result<()> {
    let (mine, own, other) = (NotOne(world.rank()), "it is one", "rank 1 could not serialize");
    assert_errors(world, world.gather_serde(&mine, 0), [other, own, ""]);
    assert_errors(world, world.gather_serde(&mine, 1), ["", own, ""]);
    assert_errors(world, world.all_gather_serde(&mine), [other, own, other]);
    assert_errors(world, world.scatter_serde(&[1, 0, 0].map(NotOne), 1), [other, own, ""]);
    assert_errors(world, world.all_to_all_serde(&[0, 0, mine.0].map(NotOne)), ["", own, other]);
    assert_errors(world, world.reduce_serde(&mine, |left, _| left, 2), ["", own, other]);
    assert_errors(world, world.all_reduce_serde(&mine, |left, _| left), [other, own, other]);
    assert_errors(world, world.all_reduce_serde(&NotOne(0), |_, _| NotOne(1)), [own; 3]);
    assert_eq!(world.all_reduce_serde(&NotOne(2), |left, right| NotOne(left.0 + right.0))?, NotOne(6));
    Ok(())
}

#[rmpi::test(ranks = 2)]
fn wrong_arguments_and_types_are_errors(world: &Comm) -> Result<()> {
    assert_fails(world.gather_serde(&0, 2), InvalidArgument, "root");
    assert_fails(world.all_to_all_serde(&[0; 3]), InvalidArgument, "there are 3");
    assert_fails(world.scatter_serde(&[0], world.rank()), InvalidArgument, "2 blocks");
    if world.rank() == 0 {
        assert_fails(world.all_reduce_serde(&0_u8, u8::max), InvalidData, "from rank 1 is not a u8");
    } else {
        assert_fails(world.all_reduce_serde(&"text".to_owned(), String::max), InvalidData, "is not a u8");
    }
    Ok(())
}
