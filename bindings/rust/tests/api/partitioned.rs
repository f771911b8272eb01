//! Partitioned sends and receives.

use std::thread;

use rmpi::ErrorKind::{InvalidArgument, Other, Truncated, TypeMismatch};
use rmpi::{Comm, Partition, Result};

use crate::assert_fails;

/// The two sides split the message differently, and its values have padding and are validated.
#[rmpi::test(ranks = 3)]
fn threads_fill_and_read_partitions(world: &Comm) -> Result<()> {
    let (me, next, previous) = (world.rank(), (world.rank() + 1) % 3, (world.rank() + 2) % 3);
    for len in [0, 12, 60_000] {
        let mut send = world.partitioned_send_init(vec![(false, 0); len], 4, next, 0)?;
        let mut recv = world.partitioned_recv_init(vec![(false, 0); len], 3, previous, 0)?;
        let values = |rank, round| Vec::from_iter((0..len).map(|at| (at % 3 == rank, at + round)));
        for round in 0..3 {
            let (mine, theirs) = (&values(me, round), &values(previous, round));
            recv.start()?;
            let (partitions, reading) = (send.start()?, &recv);
            assert_eq!(partitions.len(), 4);
            thread::scope(|threads| {
                for at in 0..3 {
                    let expected = &theirs[at * len / 3..][..len / 3];
                    threads.spawn(move || assert_eq!(reading.wait_partition(at).unwrap(), expected));
                }
                for mut partition in partitions {
                    let part = &mine[partition.index() * len / 4..][..len / 4];
                    threads.spawn(move || {
                        partition.copy_from_slice(part);
                        partition.ready().unwrap();
                    });
                }
            });
            while !send.test() || !recv.test() {}
            send.wait().and(recv.wait())?;
            assert_eq!(recv.data()?, theirs);
        }
        assert_eq!([send.into_data()?, recv.into_data()?], [values(me, 2), values(previous, 2)]);
    }
    Ok(())
}

#[rmpi::test(ranks = 2)]
fn a_partition_is_read_before_the_others_are_ready(world: &Comm) -> Result<()> {
    let other = 1 - world.rank();
    let mut send = world.partitioned_send_init(vec![1, 2, 3, 4], 2, other, 0)?;
    let mut recv = world.partitioned_recv_init(vec![0; 4], 2, other, 0)?;
    recv.start()?;
    let [first, second] = Vec::from_iter(send.start()?).try_into().unwrap();
    second.ready()?;
    let early = recv.wait_partition(1)?;
    assert_eq!((recv.try_partition(0)?, recv.try_partition(1)?), (None, Some(early)));
    assert_fails(recv.data(), Other, "is active");
    assert_fails(recv.try_partition(2), InvalidArgument, "no partition 2");
    world.barrier()?;
    first.ready()?;
    assert_eq!([recv.wait_partition(0)?, early], [[1, 2], [3, 4]]);
    assert_fails(send.start(), Other, "is active");
    send.wait().and(recv.wait())
}

#[rmpi::test(ranks = 2)]
fn a_partition_that_is_never_ready_fails_both_sides(world: &Comm) -> Result<()> {
    let other = 1 - world.rank();
    let mut send = world.partitioned_send_init(vec![1, 2, 3], 3, other, 0)?;
    let mut recv = world.partitioned_recv_init(vec![0; 3], 3, other, 0)?;

    // The receiver learns of a dropped partition at once, and not only when the sender waits.
    recv.start()?;
    send.start()?.filter(|partition| partition.index() != 1).try_for_each(Partition::ready)?;
    assert_fails(recv.wait_partition(1), Other, &format!("rank {other} never marked its partition 1 ready"));
    assert_fails(recv.wait(), Other, "partition 1");
    assert_fails(send.wait(), Other, "partition 1 was never marked ready");

    recv.start()?;
    send.start()?.take(2).try_for_each(Partition::ready)?;
    assert_fails(recv.wait(), Other, "partition 2");
    assert_fails(send.wait(), Other, "partition 2");

    recv.start()?;
    std::mem::forget(send.start()?);
    assert_fails(send.wait(), Other, "partition 0");
    assert_fails(recv.wait(), Other, "partition 0");

    recv.start()?;
    send.start()?.try_for_each(Partition::ready)?;
    send.wait().and(recv.wait())?;
    assert_eq!(recv.data()?, [1, 2, 3]);

    recv.start()?;
    send.start()?.for_each(std::mem::forget);
    drop(send);
    assert_fails(recv.wait(), Other, "partition 0");
    Ok(())
}

#[rmpi::test(ranks = 2)]
fn the_two_sides_must_agree(world: &Comm) -> Result<()> {
    let other = 1 - world.rank();
    assert_fails(world.partitioned_send_init(vec![0; 5], 2, other, 0), InvalidArgument, "2 equal partitions");
    assert_fails(world.partitioned_recv_init(vec![0; 0], 0, other, 0), InvalidArgument, "0 equal partitions");
    assert_fails(world.partitioned_recv_init(vec![0; 0], 1 << 25, other, 0), InvalidArgument, "the limit is");
    assert_fails(world.partitioned_send_init(vec![0], 1, 2, 0), InvalidArgument, "2");
    let send =
        || world.partitioned_send_init(vec![2_u8; 4], 2, other, 0)?.start()?.try_for_each(Partition::ready);

    for (len, kind) in [(2, Truncated), (6, InvalidArgument)] {
        let mut recv = world.partitioned_recv_init(vec![0_u8; len], 2, other, 0)?;
        recv.start().and(send())?;
        assert_fails(recv.wait_partition(1), kind, "sends 4 bytes");
        assert_fails(recv.wait(), kind, "sends 4 bytes");
    }
    let mut recv = world.partitioned_recv_init(vec![false; 4], 2, other, 0)?;
    recv.start().and(send())?;
    assert_fails(recv.wait_partition(0), TypeMismatch, "sent u8");
    assert_fails(recv.wait(), TypeMismatch, "sent u8");
    assert_fails(recv.data(), rmpi::ErrorKind::InvalidData, "bool");
    assert_fails(recv.try_partition(1), rmpi::ErrorKind::InvalidData, "bool");
    assert_fails(recv.into_data(), rmpi::ErrorKind::InvalidData, "bool");

    let mut nothing = world.partitioned_recv_init(vec![5; 2], 2, None, 0)?;
    nothing.start()?;
    assert_eq!(nothing.into_data()?, [5; 2]);
    world.barrier()
}

#[rmpi::test(ranks = 2)]
fn a_dropped_request_finishes_by_itself(world: &Comm) -> Result<()> {
    let (other, len) = (1 - world.rank(), 200_000);
    world.partitioned_recv_init(vec![0_u64; len], 2, other, 0)?.start()?;
    world.partitioned_send_init(vec![7_u64; len], 4, other, 1)?.start()?.try_for_each(Partition::ready)?;
    // This would take the place of vectors that had been freed too early.
    let junk = vec![vec![9_u64; len]; 4];
    let mut send = world.partitioned_send_init(vec![1_u64; len], 2, other, 0)?;
    let mut recv = world.partitioned_recv_init(vec![0_u64; len], 2, other, 1)?;
    recv.start()?;
    send.start()?.try_for_each(Partition::ready)?;
    send.wait()?;
    assert_eq!(recv.into_data()?, vec![7; len]);
    world.barrier()?;
    assert_eq!(junk, vec![vec![9; len]; 4]);

    // Nothing is ever sent to this one, which must not keep the job from ending.
    world.partitioned_recv_init(vec![0], 1, other, 2)?.start()
}
