//! Windows in shared memory.

use rmpi::ErrorKind::*;
use rmpi::{Comm, Result};

use crate::{assert_fails, failure_with};

#[rmpi::test(ranks = 4)]
fn the_parts_are_one_array_in_the_order_of_ranks(world: &Comm) -> Result<()> {
    let rank = world.rank();
    let mut window = world.shared_window([0, 3, 0, 2][rank], (rank as u8, 0_u64))?;
    assert_eq!([0, 1, 2, 3].map(|rank| window.range(rank).unwrap()), [0..0, 0..3, 3..3, 3..5]);
    assert_eq!(window.read(|all| Vec::from_iter(all.iter().map(|value| value.0)))?, [1, 1, 1, 3, 3]);
    world.barrier()?;
    window.write_part((rank + 1) % 4, |part| part.iter_mut().for_each(|value| value.1 = 10 + rank as u64))?;
    world.barrier()?;
    assert_eq!(window.read_part(3, <[_]>::to_vec)?, [(3, 12); 2]);
    assert_eq!(window.local(|mine| mine.len())?, window.range(rank)?.len());

    let table = window.freeze()?;
    assert_eq!((&table[2..4], table.range(3)?), (&[(1, 10), (3, 12)][..], 3..5));
    table.free()?;
    assert_eq!(*world.shared_window(0, 1.0)?.freeze()?, []);
    Ok(())
}

#[rmpi::test(ranks = 3)]
fn a_reader_never_sees_half_a_write(world: &Comm) -> Result<()> {
    const ROUNDS: u32 = 300;
    let mut window = world.shared_window(2000, 0_u32)?;
    let is_even = |part: &[u32]| part.iter().all(|&value| value == part[0]);
    for round in 0..ROUNDS as usize {
        window.write_part(round % 3, |part| part.iter_mut().for_each(|value| *value += 1))?;
        assert!(window.read(|all| all.chunks(2000).all(is_even))?);
        assert!(window.read_part((round + 1) % 3, is_even)?);
    }
    assert!(window.freeze()?.iter().all(|&value| value == ROUNDS));
    Ok(())
}

#[rmpi::test(ranks = 2)]
fn bad_arguments_are_errors(world: &Comm) -> Result<()> {
    let mut window = world.shared_window(1, 0_u8)?;
    assert_fails(window.range(2), InvalidArgument, "ranks are 0 to 1");
    assert_fails(window.write_part(2, |_| ()), InvalidArgument, "2");
    window.free()?;
    let is_first = world.rank() == 0;
    let mixed =
        if is_first { world.shared_window(1, 0_u8).map(drop) } else { world.window(1, 0_u8).map(drop) };
    assert_fails(mixed, InvalidArgument, "only one is making a shared window");
    let mixed = if is_first {
        world.shared_window(1, 0_u8).map(drop)
    } else {
        world.shared_window(1, 0_i8).map(drop)
    };
    assert_fails(mixed, TypeMismatch, "window does not hold");
    Ok(())
}

#[test]
fn the_locks_hold_when_they_go_by_message_and_under_the_checks() {
    let test = "shared_memory::a_reader_never_sees_half_a_write";
    assert_eq!(failure_with(&[("RMPI_TRANSPORT", "tcp")], test), None);
    assert_eq!(failure_with(&[("RMPI_CHECK", "1")], test), None);
}
