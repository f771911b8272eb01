//! Collectives. Roots rotate, so calls cannot simply queue up.

use rmpi::op::{Commutative, Sum};
use rmpi::{Comm, Result};

use crate::harness::{Bench, Case, KIB, MIB, aligned, pattern, zeros};

pub const CASES: &[Case] = &[
    ("barrier", |bench| bench.measure(1, || bench.world.barrier())),
    ("allreduce_8B", |bench| all_reduce(bench, 8)),
    ("allreduce_16K", |bench| all_reduce(bench, 16 * KIB)),
    ("allreduce_4M", |bench| all_reduce(bench, 4 * MIB)),
    ("iallreduce_8B", |bench| {
        summing(bench, 8, 1, |world, mine, sums| {
            world.scope(|scope| scope.all_reduce_into(mine, sums, Sum).map(drop))
        })
    }),
    ("bcast_8B", broadcast),
    ("allgather_8B", |bench| moving(bench, 8, 1, |world, mine, all| world.all_gather_into(&mine[..8], all))),
    ("alltoall_8B", |bench| moving(bench, 8, 1, |world, mine, all| world.all_to_all_into(mine, all))),
    ("comm_split", |bench| bench.measure(1, || bench.world.split(0, bench.other).map(drop))),
];

pub const MORE_CASES: &[Case] = &[
    ("reduce_8B", |bench| {
        summing(bench, 8, 2, |world, mine, sums| {
            (0..2).try_for_each(|root| world.reduce_into(mine, sums, Sum, root))
        })
    }),
    ("allreduce_user_1K", |bench| {
        summing(bench, KIB, 1, |world, mine, sums| {
            world.all_reduce_into(mine, sums, Commutative(|a: f64, b| a + b))
        })
    }),
    ("allreduce_init_64B", persistent),
    ("gather_64B", |bench| {
        moving(bench, 64, 2, |world, mine, all| {
            (0..2).try_for_each(|root| world.gather_into(&mine[..64], all, root))
        })
    }),
    ("ialltoall_64B", |bench| {
        moving(bench, 64, 1, |world, mine, all| {
            world.scope(|scope| scope.all_to_all_into(mine, all).map(drop))
        })
    }),
    ("ibarrier", |bench| bench.measure(1, || bench.world.ibarrier()?.wait())),
    ("neighbor_allgather_8K", neighbors),
];

/// The numbers that a rank adds to a sum.
fn terms(bytes: usize, rank: usize) -> Vec<f64> {
    Vec::from_iter((0..bytes / 8).map(|at| (at + rank) as f64))
}

fn are_sums(sums: &[f64]) -> bool {
    sums.iter().enumerate().all(|(at, &sum)| sum == (2 * at + 1) as f64)
}

/// Each step makes so many `calls`, after which both ranks have the sum.
fn summing(
    bench: &Bench,
    bytes: usize,
    calls: usize,
    step: impl Fn(&Comm, &[f64], &mut [f64]) -> Result<()>,
) -> Result<()> {
    let (mine, sums) = (aligned(&terms(bytes, bench.rank)), zeros(bytes / 8));
    bench.measure(calls, || step(&bench.world, mine, sums))?;
    assert!(are_sums(sums));
    Ok(())
}

fn all_reduce(bench: &Bench, bytes: usize) -> Result<()> {
    summing(bench, bytes, 1, |world, mine, sums| world.all_reduce_into(mine, sums, Sum))
}

fn persistent(bench: &Bench) -> Result<()> {
    let mut request = bench.world.all_reduce_init(terms(64, bench.rank), vec![0.0; 8], Sum)?;
    bench.measure(1, || request.start().and_then(|()| request.wait()).map(drop))?;
    assert!(are_sums(request.data()?.1));
    Ok(())
}

/// Each step makes so many `calls`, after which both ranks have a block from each. It is given its own block twice.
fn moving(
    bench: &Bench,
    bytes: usize,
    calls: usize,
    step: impl Fn(&Comm, &[u8], &mut [u8]) -> Result<()>,
) -> Result<()> {
    let (mine, all) = (aligned(&pattern(bytes, bench.rank).repeat(2)), zeros(2 * bytes));
    bench.measure(calls, || step(&bench.world, mine, all))?;
    assert!(*all == [pattern(bytes, 0), pattern(bytes, 1)].concat());
    Ok(())
}

fn broadcast(bench: &Bench) -> Result<()> {
    let data = bench.one_sided_pattern(8);
    bench.measure(2, || (0..2).try_for_each(|root| bench.world.broadcast(data, root)))?;
    assert!(*data == pattern(8, 0));
    Ok(())
}

fn neighbors(bench: &Bench) -> Result<()> {
    let ring = bench.world.grid([2], [true])?;
    let (mine, theirs) = (aligned(&pattern(8 * KIB, bench.rank)), zeros(16 * KIB));
    bench.measure(1, || ring.neighbor_all_gather_into(mine, theirs))?;
    assert!(*theirs == pattern(8 * KIB, bench.other).repeat(2));
    Ok(())
}
