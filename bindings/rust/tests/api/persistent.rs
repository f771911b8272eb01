//! Persistent sends, receives and collectives.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use rmpi::ErrorKind::{InvalidArgument, Other, Truncated, TypeMismatch};
use rmpi::{ANY, Comm, Persistent, Result, op};

use crate::{assert_fails, failure_with};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller has the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller has the same contract.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller has the same contract.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[rmpi::test(ranks = 3)]
fn messages_are_repeated(world: &Comm) -> Result<()> {
    let (me, next, previous) = (world.rank(), (world.rank() + 1) % 3, (world.rank() + 2) % 3);
    for len in [0, 3, 100_000] {
        let mut requests = [
            world.recv_init(vec![0; len + 1], ANY, 1)?,
            world.recv_init(vec![0; len], next, 2)?,
            world.send_init(vec![0; len], next, 1)?,
            world.send_synchronous_init(vec![0; len], previous, 2)?,
            world.send_init(vec![0; len], None, 0)?,
        ];
        for round in 0..4 {
            requests[2].data_mut()?.fill(10 * round + me);
            requests[3].data_mut()?.fill(20 * round + me);
            Persistent::start_all(&mut requests)?;
            let status = requests[0].wait()?;
            assert_eq!(
                (status.source(), status.tag(), status.count::<usize>()?),
                (Some(previous), Some(1), len)
            );
            let mut done = Vec::new();
            while let Some(at) = Persistent::wait_any(&mut requests) {
                assert!(requests[at].test() && requests[at].is_active());
                done.push(requests[at].wait().map(|_| at)?);
            }
            done.sort_unstable();
            assert_eq!(done, [1, 2, 3, 4]);
            assert_eq!(requests[0].data()?, [vec![10 * round + previous; len], vec![0]].concat());
            assert_eq!(requests[1].data()?, vec![20 * round + next; len]);
        }
    }
    Ok(())
}

#[rmpi::test(ranks = 1)]
fn a_start_and_its_wait_allocate_nothing(world: &Comm) -> Result<()> {
    let mut numbers = [world.recv_init(vec![0; 4], 0, 0)?, world.send_init(vec![1; 4], 0, 0)?];
    let mut staged = [world.recv_init(vec![false; 4], 0, 1)?, world.send_init(vec![true; 4], 0, 1)?];
    let mut allocations = || -> Result<usize> {
        let before = ALLOCATIONS.get();
        Persistent::start_all(&mut numbers).and(Persistent::start_all(&mut staged))?;
        Persistent::wait_all(&mut numbers).and(Persistent::wait_all(&mut staged))?;
        Ok(ALLOCATIONS.get() - before)
    };
    // The transport makes its queues during the first messages.
    (0..50).try_for_each(|_| allocations().map(drop))?;
    assert_eq!((0..50).map(|_| allocations()).sum::<Result<usize>>()?, 0);
    assert_eq!((numbers[0].data()?, staged[0].data()?), (&[1; 4][..], &[true; 4][..]));
    Ok(())
}

/// Each is compared with its blocking form, on new values in every round.
#[rmpi::test(ranks = 3)]
fn collectives_are_repeated(world: &Comm) -> Result<()> {
    let me = world.rank();
    let values = |len, round: usize| Vec::from_iter((0..len).map(|at| 100 * round + 10 * me + at));
    macro_rules! same {
        ($($init:ident = $blocking:ident([$send:expr, $recv:expr] $(, $rest:expr)*);)*) => {$(
            let mut request = world.$init(vec![0; $send], vec![0; $recv] $(, $rest)*)?;
            for round in 0..3 {
                let (send, mut recv) = (values($send, round), vec![0; $recv]);
                request.data_mut()?.0.copy_from_slice(&send);
                request.start()?;
                world.$blocking(&send, &mut recv $(, $rest)*)?;
                request.wait()?;
                assert_eq!(request.data()?, (&send[..], &recv[..]), stringify!($init));
            }
        )*};
        ($($init:ident = $blocking:ident($len:expr => $kept:expr $(, $rest:expr)*);)*) => {$(
            let mut request = world.$init(vec![0; $len] $(, $rest)*)?;
            for round in 0..3 {
                let mut data = values($len, round);
                request.data_mut()?.copy_from_slice(&data);
                request.start()?;
                world.$blocking(&mut data $(, $rest)*)?;
                request.wait()?;
                assert_eq!(request.data()?[$kept], data[$kept], stringify!($init));
            }
        )*};
    }
    let (first, rooted) = (|a: usize, _: usize| a, if me == 1 { 6 } else { 2 });
    same! {
        gather_init = gather_into([2, 6], 1);
        scatter_init = scatter_into([6, 2], 2);
        all_gather_init = all_gather_into([2, 6]);
        all_to_all_init = all_to_all_into([6, 6]);
        reduce_init = reduce_into([4, 4], op::Max, 1);
        all_reduce_init = all_reduce_into([4, 4], first);
        reduce_scatter_init = reduce_scatter_into([6, 2], op::Sum);
        scan_init = scan_into([4, 4], op::Sum);
        exclusive_scan_init = exclusive_scan_into([4, 4], op::Sum);
    }
    same! {
        broadcast_init = broadcast(4 => .., 2);
        gather_in_place_init = gather_in_place(rooted => .., 1);
        scatter_in_place_init = scatter_in_place(rooted => .., 1);
        all_gather_in_place_init = all_gather_in_place(6 => ..);
        all_to_all_in_place_init = all_to_all_in_place(6 => ..);
        reduce_in_place_init = reduce_in_place(4 => .., first, 1);
        all_reduce_in_place_init = all_reduce_in_place(4 => .., op::Sum);
        reduce_scatter_in_place_init = reduce_scatter_in_place(6 => ..2, op::Sum);
        scan_in_place_init = scan_in_place(4 => .., op::Sum);
        exclusive_scan_in_place_init = exclusive_scan_in_place(4 => .., op::Sum);
    }

    // These values are staged.
    let (mut all, mut barrier) =
        (world.all_reduce_in_place_init(vec![false; 3], op::And)?, world.barrier_init()?);
    for round in 0..3 {
        all.data_mut()?.fill(true);
        all.data_mut()?[round] = me != round;
        all.start()?;
        all.wait()?;
        assert_eq!(all.data()?, [0, 1, 2].map(|at| at != round));
        if me == 0 {
            barrier.start()?;
            assert!(!barrier.test());
        }
        world.barrier()?;
        if me != 0 {
            barrier.start()?;
        }
        barrier.wait()?;
    }
    Ok(())
}

#[rmpi::test(ranks = 2)]
fn misuse_is_an_error_and_leaves_the_request_usable(world: &Comm) -> Result<()> {
    let other = 1 - world.rank();
    assert_fails(world.send_init(vec![0], 2, 0), InvalidArgument, "2");
    assert_fails(world.recv_init(vec![0], 2, 0), InvalidArgument, "2");
    assert_fails(world.all_gather_init(vec![0], vec![0; 3]), InvalidArgument, "2 blocks of 1");
    assert_fails(world.broadcast_init(vec![0], 2), InvalidArgument, "root");

    let mut requests = [world.recv_init(vec!['a'], None, 0)?, world.recv_init(vec!['a'; 2], other, 0)?];
    assert_eq!(requests[1].wait()?.source(), None);
    requests[1].start()?;
    assert_fails(Persistent::start_all(&mut requests), Other, "is active");
    let [idle, mut request] = requests;
    assert!(!idle.is_active() && !request.test());
    assert_fails(request.start(), Other, "is active");
    assert_fails(request.data(), Other, "is active");
    assert_fails(request.data_mut(), Other, "is active");
    request.cancel()?;
    assert!(request.wait()?.is_cancelled());
    world.barrier()?;

    request.start()?;
    world.send(&[0xd800_u32; 2], other, 0)?;
    assert_fails(request.wait(), TypeMismatch, "u32");
    request.start()?;
    world.send(&['b'; 3], other, 0)?;
    assert_fails(request.wait(), Truncated, "");
    assert_eq!(request.data()?, ['a'; 2]);
    request.start()?;
    world.send(&'c', other, 0)?;
    assert_eq!(request.into_data()?, ['c', 'a']);
    Ok(())
}

#[rmpi::test(ranks = 2)]
fn a_request_may_be_dropped_or_forgotten_while_active(world: &Comm) -> Result<()> {
    let (other, len) = (1 - world.rank(), 200_000);
    let comm = world.duplicate()?;
    drop(comm.recv_init(vec![0_u64; len], other, 0)?);
    comm.recv_init(vec![0_u64; len], other, 0)?.start()?;
    let mut forgotten = comm.recv_init(vec![0_u64; len], other, 1)?;
    forgotten.start()?;
    std::mem::forget(forgotten);
    comm.barrier()?;

    comm.send_init(vec![7_u64; len], other, 0)?.start()?;
    let mut sum = comm.all_reduce_in_place_init(vec![1_u64; len], op::Sum)?;
    sum.start()?;
    let sum = (other == 0).then_some(sum);
    // This would take the place of vectors that had been freed too early.
    let junk = vec![vec![9_u64; len]; 4];
    comm.send(&junk[0], other, 1)?;
    assert_eq!(comm.recv_vec::<u64>(other, 0)?, vec![7; len]);
    drop(comm);
    if let Some(sum) = sum {
        assert_eq!(sum.into_data()?, vec![2; len]);
    }
    world.barrier()?;
    assert_eq!(junk, vec![vec![9; len]; 4]);
    Ok(())
}

#[rmpi::test(ranks = 2)]
#[ignore = "another test runs it"]
fn a_correct_program(world: &Comm) -> Result<()> {
    let other = 1 - world.rank();
    let graph = world.graph(&[other], &[other])?;
    let halo = rmpi::Halo::new(&[[3, 0]], &[[1, 4]])?;
    let mut requests = [
        graph.neighbor_all_to_all_each_init(vec![other; 5], |data| halo.views(data))?,
        world.recv_init(vec![0], other, 0)?,
        world.send_init(vec![0], other, 0)?,
        world.all_reduce_in_place_init(vec![0], op::Sum)?,
    ];
    let mut send = world.partitioned_send_init(vec![0; 4], 2, other, 0)?;
    let mut recv = world.partitioned_recv_init(vec![0; 4], 4, other, 0)?;
    for ready in [2, 1, 2] {
        Persistent::start_all(&mut requests).and(recv.start())?;
        send.start()?.take(ready).try_for_each(rmpi::Partition::ready)?;
        assert_eq!([send.wait().is_ok(), recv.wait().is_ok()], [ready == 2; 2]);
        Persistent::wait_all(&mut requests)?;
    }
    Ok(())
}

#[test]
fn check_accepts_graphs_and_persistent_requests() {
    assert_eq!(failure_with(&[("RMPI_CHECK", "1")], "persistent::a_correct_program"), None);
}
