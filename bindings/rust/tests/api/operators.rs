//! The operands that operators are given, and panics in operators.

use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;

use rmpi::{Comm, Datatype, Result, op};

use crate::failure_over;

/// It has no bytes, and gives a struct that holds it its alignment.
#[derive(Clone, Copy, Datatype)]
#[repr(align(262144))]
struct Alignment;

/// Two bytes of data, each followed by a quarter of a mebibyte of padding.
#[derive(Clone, Copy, Datatype)]
#[repr(C, packed)]
struct Sparse<A>(Spaced<A>, Spaced<A>);

#[derive(Clone, Copy, Datatype)]
#[repr(C)]
struct Spaced<A>(u8, A);

#[rmpi::test(ranks = 4)]
fn operands_have_room_for_any_padding(world: &Comm) -> Result<()> {
    let of = |number: u8| Sparse(Spaced(number, Alignment), Spaced(number, Alignment));
    let number = |value: Sparse<Alignment>| { black_box(value).1 }.0;
    let add = move |left, right| black_box(of(number(left) + number(right)));
    let reduce = || {
        let rank = world.rank() as u8;
        assert_eq!(number(world.all_reduce(of(1), add)?), 4);
        assert_eq!(world.reduce(of(1), add, 1)?.map(number), (rank == 1).then_some(4));
        assert_eq!(number(world.scan(of(1), add)?), rank + 1);
        assert_eq!(world.exclusive_scan(of(1), add)?.map(number), (rank > 0).then_some(rank));
        assert_eq!(number(world.reduce_scatter(&Vec::from_iter((0..4).map(of)), add)?), 4 * rank);
        assert_eq!(number(world.iall_reduce(vec![of(2); 3], add)?.wait()?[2]), 8);
        Ok(())
    };
    let roomy = thread::Builder::new().stack_size(256 << 20);
    thread::scope(|threads| roomy.spawn_scoped(threads, reduce).unwrap().join().unwrap())
}

/// The payload of a panic. Dropping it starts another.
struct PanicsOnDrop;

impl Drop for PanicsOnDrop {
    fn drop(&mut self) {
        resume_unwind(Box::new("again"));
    }
}

#[rmpi::test(ranks = 2, timeout = 20)]
#[should_panic(expected = "the operator of a reduction panicked")]
fn a_payload_that_panics_never_unwinds_through_a_reduction(world: &Comm) {
    let explode = |_: u8, _: u8| -> u8 { resume_unwind(Box::new(PanicsOnDrop)) };
    drop(catch_unwind(AssertUnwindSafe(|| world.all_reduce(1, explode))));
}

/// Nothing is in flight, so there is no reason to end the process.
#[test]
fn a_panic_in_a_local_reduction_unwinds() {
    let mut totals = [1, 2, 3];
    let add = |a: i32, b: i32| if b < 3 { a + b } else { resume_unwind(Box::new(())) };
    assert!(catch_unwind(AssertUnwindSafe(|| rmpi::reduce_local(&[10; 3], &mut totals, add))).is_err());
    assert_eq!(totals, [11, 12, 3]);
}

/// All operands are 0, so any other result has come from temporary memory that nothing had written.
#[rmpi::test(ranks = 4)]
#[ignore = "another test runs it over each transport"]
fn reduce_unequal_lengths(world: &Comm) -> Result<()> {
    // SAFETY: it only has the allocator fill each new block with a pattern.
    unsafe { libc::mallopt(libc::M_PERTURB, 0x55) };
    for len in [130, 300, 1000] {
        // The operands are long enough to be combined as they arrive, and rank 1's is one too short.
        let zeros = vec![0_u64; len - usize::from(world.rank() == 1)];
        let mut result = zeros.clone();
        assert!(
            world.scope(|scope| scope.all_reduce_into(&zeros, &mut result, op::BitOr).map(drop)).is_err()
        );
        assert_eq!(result.iter().find(|&&value| value != 0), None, "{len} values");
    }
    Ok(())
}

/// The transports get different algorithms.
#[test]
fn a_reduction_that_fails_reads_no_unwritten_memory() {
    for transport in ["auto", "tcp"] {
        assert_eq!(failure_over(transport, "operators::reduce_unequal_lengths"), None);
    }
}
