//! Windows.

use rmpi::ErrorKind::*;
use rmpi::{Comm, Result, op};

use crate::assert_fails;

#[rmpi::test(ranks = 3)]
fn a_fence_completes_every_ranks_operations(world: &Comm) -> Result<()> {
    const LEN: usize = 20_000;
    let (rank, next, previous) = (world.rank(), (world.rank() + 1) % 3, (world.rank() + 2) % 3);
    let mut window = world.window(LEN + rank, (9_u8, 9_usize))?;
    let mine = Vec::from_iter((0..LEN - 1).map(|at| (rank as u8, 2 * at)));
    window.fence(|epoch| epoch.put(&mine, next, 1))?;
    window.local(|values| {
        assert_eq!((values.len(), values[0]), (LEN + rank, (9, 9)));
        assert!(values[1..LEN].iter().enumerate().all(|(at, &value)| value == (previous as u8, 2 * at)));
        values[0] = (0, rank);
    })?;
    let mut two = [(7, 7); 2];
    window.fence(|epoch| epoch.get(&mut two, next, 0))?;
    assert_eq!(two, [(0, next), (rank as u8, 0)]);
    window.free()?;

    let mut sums = world.window(if rank == 0 { 2 } else { 0 }, [0.5; 2])?;
    sums.fence(|epoch| epoch.accumulate(&[[1.0, 2.0]], 0, 1, op::Sum))?;
    assert_eq!(sums.local(|sums| sums.concat())?, if rank == 0 { &[0.5, 0.5, 3.5, 6.5][..] } else { &[] });
    Ok(())
}

#[rmpi::test(ranks = 3)]
fn locks_and_atomics_lose_no_update(world: &Comm) -> Result<()> {
    let mut window = world.window(3, 0_u64)?;
    let mut tickets = Vec::new();
    for _ in 0..30 {
        tickets.push(window.lock_shared(1, |epoch| epoch.fetch_and_op(1, 1, 0, op::Sum))?);
        window.lock_all(|epoch| {
            let mut guess = 0;
            while let found = epoch.compare_and_swap(guess, guess + 1, 1, 1)?
                && found != guess
            {
                guess = found;
            }
            epoch.flush()
        })?;
        match world.rank() {
            1 => window.local(|values| values[2] += 1)?,
            _ => window.lock(1, |epoch| epoch.store(epoch.load(1, 2)? + 1, 1, 2))?,
        }
    }
    let mut all = world.all_gather_varying(&tickets)?.concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..90));
    assert_eq!(window.local(|values| values.to_vec())?, [if world.rank() == 1 { 90 } else { 0 }; 3]);
    window.free()
}

#[rmpi::test(ranks = 2)]
fn misuse_of_a_window_is_an_error(world: &Comm) -> Result<()> {
    let mismatched =
        if world.rank() == 0 { world.window(1, 0_u64).map(drop) } else { world.window(1, 0.0).map(drop) };
    assert_fails(mismatched, TypeMismatch, "window does not hold");
    assert_fails(world.window(usize::MAX * world.rank(), 0), InvalidArgument, "on rank 1 does not fit");
    let mut window = world.window(2, 0)?;
    assert_fails(window.fence(|epoch| epoch.put(&[1, 2], 1, 1)), InvalidArgument, "which has 8");
    assert_fails(window.fence(|epoch| epoch.put(&[1], 1, usize::MAX)), InvalidArgument, "outside the window");
    assert_fails(window.fence(|epoch| epoch.load(0, 0)), Other, "in a fence");
    assert_fails(window.lock(0, |epoch| epoch.load(1, 0)), Other, "no epoch gives access to rank 1");
    assert_fails(window.lock(2, |_| Ok(())), InvalidArgument, "the target is 2");
    assert_eq!(window.local(|values| values.to_vec())?, [0, 0]);
    window.free()
}

#[rmpi::test(ranks = 2, timeout = 20)]
fn windows_pair_up_whatever_other_threads_construct(world: &Comm) -> Result<()> {
    let other = 1 - world.rank();
    std::thread::scope(|threads| {
        // Rank 0 begins its duplicate before the windows, and rank 1 after them.
        let early = (world.rank() == 0).then(|| threads.spawn(|| world.duplicate()));
        std::thread::sleep(std::time::Duration::from_millis(100));
        let (mut bytes, mut words) = (world.window(8, 0_u8)?, world.window(1, 0_u64)?);
        bytes.fence(|epoch| epoch.put(&[9; 8], other, 0))?;
        assert_eq!((bytes.local(|mine| mine[7])?, words.local(|mine| mine[0])?), (9, 0));
        let duplicate = early.map_or_else(|| world.duplicate(), |early| early.join().unwrap())?;
        duplicate.barrier()
    })
}

/// A put goes where the origin's own type has its fields, which for the target would be padding.
#[rmpi::test(ranks = 2)]
fn a_window_has_one_layout_on_all_ranks(world: &Comm) {
    let mismatched = if world.rank() == 0 {
        #[derive(Clone, Copy, rmpi::Datatype)]
        #[repr(C)]
        struct Cell(u8, u32);
        world.window(1, Cell(0, 0)).map(drop)
    } else {
        // The compiler puts the wider field first.
        #[derive(Clone, Copy, rmpi::Datatype)]
        struct Cell(u8, u32);
        world.window(1, Cell(0, 0)).map(drop)
    };
    assert_fails(mismatched, TypeMismatch, "window does not hold");
}

#[rmpi::test(ranks = 2)]
fn an_array_is_fetched_and_combined_number_by_number(world: &Comm) -> Result<()> {
    let (rank, other) = (world.rank(), 1 - world.rank());
    let mut window = world.window(2, [rank, 10, 20])?;
    assert_eq!(
        window.lock(other, |epoch| epoch.fetch_and_op([4, 5, 6], other, 1, op::Sum))?,
        [other, 10, 20]
    );
    world.barrier()?;
    assert_eq!(window.local(|values| values.to_vec())?, [[rank, 10, 20], [rank + 4, 15, 26]]);
    window.free()
}
