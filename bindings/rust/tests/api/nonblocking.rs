//! Scopes and requests.

use std::sync::Arc;

use rmpi::ErrorKind::*;
use rmpi::{ANY, Comm, Pending, Request, Result, op};

use crate::assert_fails;

const LONG: usize = 200_000;

#[rmpi::test(ranks = 3)]
fn a_scope_finishes_what_is_ignored_or_forgotten(world: &Comm) -> Result<()> {
    let (rank, factor) = (world.rank(), 10_usize);
    let (mine, mut theirs, mut digits, mut all) = (vec![rank; LONG], vec![9; LONG], [rank + 1], [true; 3]);
    let odd = [rank == 1];
    world.scope(|scope| {
        #[expect(clippy::forget_non_drop, reason = "nothing may depend on a handle's destructor")]
        std::mem::forget(scope.recv_into(&mut theirs, ANY, 0)?);
        scope.send_synchronous(&mine, (rank + 1) % 3, 0)?;
        scope.all_reduce_in_place(&mut digits, |a: usize, b: usize| a * factor.pow(b.ilog10() + 1) + b)?;
        scope.all_gather_into(&odd, &mut all)?;
        scope.barrier()?.wait()
    })?;
    assert!(theirs == vec![(rank + 2) % 3; LONG]);
    assert_eq!((digits, all), ([123], [false, true, false]));
    Ok(())
}

#[rmpi::test(ranks = 1)]
fn a_scope_that_fails_cancels_its_messages(world: &Comm) -> Result<()> {
    let (mut never, unwanted) = (0, vec![0; LONG]);
    let failed = world.scope(|scope| {
        scope.recv_into(&mut never, 0, 1)?;
        scope.send(&unwanted, 0, 2)?;
        scope.send(&1, 5, 0).map(drop)
    });
    assert_fails(failed, InvalidArgument, "the destination is 5");
    world.send(&8, 0, 1)?;
    assert_eq!((world.recv::<i32>(0, ANY)?, never), (8, 0));

    world.send(&[1, 2], 0, 0)?;
    assert_fails(world.scope(|scope| scope.recv_into(&mut never, 0, 0).map(drop)), Truncated, "8 bytes");
    Ok(())
}

#[rmpi::test(ranks = 1)]
fn a_scope_that_unwinds_leaves_nothing_under_way(world: &Comm) -> Result<()> {
    std::panic::set_hook(Box::new(|_| {}));
    let mut never = 0;
    let body = || world.scope::<()>(|scope| panic!("{:?}", scope.recv_into(&mut never, 0, 0)));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_err());
    world.send(&8, 0, 0)?;
    assert_eq!((world.recv::<i32>(0, 0)?, never), (8, 0));
    Ok(())
}

#[rmpi::test(ranks = 1)]
fn handles_test_cancel_and_choose(world: &Comm) -> Result<()> {
    let (mut first, mut second) = (false, false);
    world.scope(|scope| {
        let mut pending = vec![scope.recv_into(&mut first, 0, 1)?, scope.recv_into(&mut second, 0, 2)?];
        world.send(&true, 0, 2)?;
        assert_eq!(Pending::wait_any(&pending), Some(1));
        assert_eq!(pending.remove(1).wait()?.tag(), Some(2));
        assert!(!pending[0].test());
        pending[0].cancel()?;
        assert!(pending.remove(0).wait()?.is_cancelled());
        assert_eq!(Pending::wait_any(&pending), None);
        Ok(())
    })?;
    assert_eq!((first, second), (false, true));

    let mut requests = vec![world.irecv(0, 0, 1)?, world.irecv(0, 0, 2)?];
    world.send(&5, 0, 2)?;
    assert_eq!(Request::wait_any(&mut requests), Some(1));
    let (value, status) = requests.remove(1).wait_with_status()?;
    assert_eq!((value, status.source()), (5, Some(0)));
    assert!(!requests[0].test());
    requests[0].cancel()?;
    assert!(requests.remove(0).wait_with_status()?.1.is_cancelled());
    Ok(())
}

#[rmpi::test(ranks = 2)]
fn requests_own_their_data(world: &Comm) -> Result<()> {
    let (rank, other) = (world.rank(), 1 - world.rank());
    let shared: Arc<[usize]> = vec![rank; LONG].into();
    drop(world.irecv(vec![0_usize; LONG], other, 1)?);
    std::mem::forget(world.irecv(vec![0_usize; LONG], other, 2)?);
    world.ibarrier()?.wait()?;
    drop(world.isend(shared.clone(), other, 1)?);
    world.isend(shared.clone(), other, 2)?.wait()?;
    assert!(world.irecv(vec![9; LONG], other, 1)?.wait()? == vec![other; LONG]);

    let sum = world.iall_reduce(vec![rank + 1; LONG], op::Sum)?;
    drop(world.iall_reduce(vec![rank + 1; LONG], op::Max)?);
    let letter = world.ibroadcast(['a', 'b'][rank], 1)?;
    assert_eq!(letter.wait()?, 'b');
    assert!(std::thread::spawn(|| sum.wait()).join().unwrap()? == vec![3; LONG]);
    while Arc::strong_count(&shared) > 1 {
        world.try_probe(ANY, ANY)?;
    }
    Ok(())
}

#[rmpi::test(ranks = 2)]
fn a_dropped_receive_may_fail(world: &Comm) -> Result<()> {
    for len in [2, LONG] {
        if world.rank() == 0 {
            (0..2).try_for_each(|_| world.send(&vec![1_u64; len], 1, 0))?;
        } else {
            let mut finished = world.irecv(0_u64, 0, 0)?;
            while !finished.test() {}
            drop(finished);
            // This one has matched, so it is too late to cancel it, and a long message has yet to arrive.
            world.probe(0, 0)?;
            drop(world.irecv(0_u64, 0, 0)?);
        }
        assert_eq!(world.all_gather(len)?, [len; 2]);
    }
    Ok(())
}

#[derive(Debug)]
enum Failure {
    Mpi(rmpi::Error),
    GaveUp,
}

impl From<rmpi::Error> for Failure {
    fn from(error: rmpi::Error) -> Failure {
        Failure::Mpi(error)
    }
}

#[rmpi::test(ranks = 2)]
fn a_scope_returns_the_callers_own_error(world: &Comm) -> Result<()> {
    let (other, mut room) = (1 - world.rank(), [0_u32]);
    let gave_up = world.try_scope(|scope| {
        scope.recv_into(&mut room, other, 0)?;
        Err::<(), _>(Failure::GaveUp)
    });
    assert!(matches!(gave_up, Err(Failure::GaveUp)));
    world.barrier()?;

    // The first receive has been cancelled, so this one gets the message, and fails at the end of the scope.
    let too_long = world.try_scope(|scope| {
        scope.recv_into(&mut room, other, 0)?;
        scope.send(&[1_u32, 2], other, 0)?;
        Ok(())
    });
    assert!(matches!(too_long, Err(Failure::Mpi(error)) if error.kind() == rmpi::ErrorKind::Truncated));
    Ok(())
}

#[rmpi::test(ranks = 1)]
fn scopes_that_nest_and_follow_one_another_keep_their_own_operations(world: &Comm) -> Result<()> {
    // The first round is too long for its list to be kept.
    for len in [5000, 7, 9] {
        let (mut received, mut inner) = (vec![0; len], 0);
        world.scope(|scope| {
            let mut places = received.iter_mut().zip(0_u32..);
            let mut post = || places.next().map(|(place, tag)| scope.recv_into(place, 0, tag)).transpose();
            let (first, second, third) = (post()?.unwrap(), post()?.unwrap(), post()?.unwrap());
            (0..len as u32).try_for_each(|tag| world.send(&(tag + 1), 0, tag))?;
            // These two leave places for those that follow.
            assert_eq!((second.wait()?.tag(), third.wait()?.tag()), (Some(1), Some(2)));
            world.scope(|nested| {
                nested.recv_into(&mut inner, 0, 1 << 20)?;
                while post()?.is_some() {}
                nested.send(&8_u8, 0, 1 << 20).map(drop)
            })?;
            first.wait().map(|status| assert_eq!(status.tag(), Some(0)))
        })?;
        assert_eq!((received, inner), (Vec::from_iter(1..=len as u32), 8_u8));
    }
    Ok(())
}

#[rmpi::test(ranks = 1)]
fn a_request_may_move_whether_it_holds_its_values_or_points_to_them(world: &Comm) -> Result<()> {
    let array = world.irecv([0; 2], 0, 0)?;
    let moved =
        Box::new((array, world.irecv(vec![0; 2], 0, 0)?, world.irecv(Box::<[i32]>::from([0; 2]), 0, 0)?));
    let data: [&dyn rmpi::Data<Item = i32>; 3] =
        [&vec![1, 2], &std::sync::Arc::<[i32]>::from([3, 4]), &&[5, 6][..]];
    data.into_iter().try_for_each(|data| world.send(data, 0, 0))?;
    assert_eq!([&moved.0.wait()?[..], &moved.1.wait()?, &moved.2.wait()?], [[1, 2], [3, 4], [5, 6]]);
    Ok(())
}
