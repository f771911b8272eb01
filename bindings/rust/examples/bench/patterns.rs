//! Messages as applications send them.

use std::mem::take;

use rmpi::{ANY, Pending, Persistent, Result, Scope};

use crate::harness::{Bench, Case, KIB, aligned, pattern, zeros};

pub const CASES: &[Case] = &[
    ("exchange_8B", |bench| {
        exchange(bench, |scope, mine, theirs| {
            scope.recv_into(theirs, bench.other, 0)?;
            scope.send(mine, bench.other, 0).map(drop)
        })
    }),
    ("exchange_8B+owned", owned_exchange),
    ("polled_8B", |bench| {
        exchange(bench, |scope, mine, theirs| {
            let pair = [scope.recv_into(theirs, ANY, 0)?, scope.send(mine, bench.other, 0)?];
            while !pair.iter().all(Pending::test) {}
            Ok(())
        })
    }),
    ("ssend_8B", |bench| {
        exchange(bench, |scope, mine, theirs| {
            scope.recv_into(theirs, bench.other, 0)?;
            bench.world.send_synchronous(mine, bench.other, 0)
        })
    }),
    ("persistent_1K", persistent),
    ("partitioned_256K", partitioned),
    ("waitany_8B", wait_any),
];

/// Each step is a scope, in which `start` sends 8 bytes and receives 8.
fn exchange(
    bench: &Bench,
    start: impl for<'a> Fn(&Scope<'a, '_>, &'a [u8], &'a mut [u8]) -> Result<()>,
) -> Result<()> {
    let (mine, theirs) = (aligned(&pattern(8, bench.rank)), zeros(8));
    bench.measure(1, || bench.world.scope(|scope| start(scope, mine, theirs)))?;
    assert!(*theirs == pattern(8, bench.other));
    Ok(())
}

/// The same with requests that own their vectors.
fn owned_exchange(bench @ &Bench { ref world, rank, other, .. }: &Bench) -> Result<()> {
    let (mut mine, mut theirs) = (pattern(8, rank), vec![0_u8; 8]);
    bench.measure(1, || {
        let receiving = world.irecv(take(&mut theirs), other, 0)?;
        let sending = world.isend(take(&mut mine), other, 0)?;
        (theirs, mine) = (receiving.wait()?, sending.wait()?);
        Ok(())
    })?;
    assert!(theirs == pattern(8, other));
    Ok(())
}

fn persistent(bench @ &Bench { ref world, rank, other, .. }: &Bench) -> Result<()> {
    let mut pair = [world.recv_init(vec![0; KIB], other, 0)?, world.send_init(pattern(KIB, rank), other, 0)?];
    bench.measure(1, || Persistent::start_all(&mut pair).and_then(|()| Persistent::wait_all(&mut pair)))?;
    assert!(pair[0].data()? == pattern(KIB, other));
    Ok(())
}

/// A vector of these starts on a page boundary, as the buffers in C do.
#[derive(Clone, Copy, PartialEq, rmpi::Datatype)]
#[repr(align(4096))]
struct Page([u8; 4096]);

fn partitioned(bench @ &Bench { ref world, rank, other, .. }: &Bench) -> Result<()> {
    let pages = |rank| Vec::from_iter(pattern(256 * KIB, rank).as_chunks().0.iter().copied().map(Page));
    let mut recv = world.partitioned_recv_init(pages(rank), 16, other, 0)?;
    let mut send = world.partitioned_send_init(pages(rank), 16, other, 0)?;
    bench.measure(1, || {
        recv.start()?;
        send.start()?.try_for_each(|partition| partition.ready())?;
        recv.wait().and_then(|()| send.wait())
    })?;
    assert!(recv.data()? == pages(other));
    Ok(())
}

fn wait_any(bench @ &Bench { ref world, rank, other, .. }: &Bench) -> Result<()> {
    const MANY: usize = 512;
    let data = bench.one_sided_pattern(MANY * 8);
    bench.measure(MANY, || {
        let mut messages = data.chunks_exact_mut(8).zip(0..);
        if rank == 0 {
            world.barrier()?;
            return messages.try_for_each(|(message, tag)| world.send(message, other, tag));
        }
        world.scope(|scope| {
            let receives = messages.map(|(message, tag)| scope.recv_into(message, other, tag));
            let mut pending = receives.collect::<Result<Vec<_>>>()?;
            world.barrier()?;
            while let Some(done) = Pending::wait_any(&pending) {
                pending.remove(done).wait()?;
            }
            Ok(())
        })
    })?;
    assert!(*data == pattern(MANY * 8, 0));
    Ok(())
}
