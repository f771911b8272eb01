//! `#[rmpi::test]`, and how failures end a job.

use std::thread;

use rmpi::{Comm, Result};

#[rmpi::test(ranks = 3)]
fn has_three_ranks(world: &rmpi::Comm) {
    assert_eq!(world.size(), 3);
}

#[rmpi::test(ranks = 3)]
#[should_panic(expected = "---- output of rank 2 ----\nlast words")]
fn a_failure_shows_the_output_of_its_rank(world: &Comm) {
    if world.rank() == 2 {
        println!("last words");
        panic!();
    }
    world.barrier().unwrap();
}

#[rmpi::test(ranks = 2)]
#[should_panic(expected = ": out of cheese\n---- output")]
fn a_panic_in_any_thread_ends_the_job_with_its_message(world: &Comm) -> Result<()> {
    if world.rank() == 1 {
        thread::spawn(|| panic!("out of cheese"));
    }
    world.recv(rmpi::ANY, 0)
}

#[rmpi::test(ranks = 2)]
#[should_panic(expected = "Error: the destination is 2, but ranks go from 0 to 1")]
fn an_error_fails_the_test(world: &Comm) -> Result<()> {
    if world.rank() == 1 { world.send(&1, 2, 0) } else { world.recv(1, 0) }
}

#[rmpi::test(ranks = 2, timeout = 1)]
#[should_panic(expected = "ran past its time limit of 1 s")]
fn a_hang_fails_the_test(world: &Comm) {
    while world.rank() == 1 {
        thread::park();
    }
}

#[rmpi::test(ranks = 2, timeout = 20)]
#[should_panic(expected = "deadlock")]
fn a_deadlock_fails_the_test_before_its_time_limit(world: &Comm) -> Result<()> {
    world.recv(1 - world.rank(), 0)
}

#[rmpi::test(ranks = 1, timeout = 20)]
#[should_panic(expected = "in recv at tests/api/harness.rs:")]
fn a_report_names_the_call_and_its_place(world: &Comm) -> Result<()> {
    world.recv::<u8>(0, 0).map(drop)
}

#[rmpi::test(ranks = 1)]
fn a_wait_for_a_thread_that_has_not_yet_used_mpi_is_no_deadlock(world: &Comm) -> Result<()> {
    let copy = world.clone();
    thread::spawn(move || {
        thread::sleep(std::time::Duration::from_secs(2));
        copy.send(&(), 0, 0)
    });
    world.recv(0, 0)
}

#[rmpi::test(ranks = 2)]
#[should_panic(expected = "the operator of a reduction panicked")]
fn a_panic_never_unwinds_through_a_reduction(world: &Comm) {
    std::panic::set_hook(Box::new(|_| {}));
    let _ = world.all_reduce(1, |_: i32, _: i32| -> i32 { panic!() });
}

#[rmpi::test(ranks = 2)]
#[should_panic(expected = "aborted with code 7")]
fn abort_ends_the_job(world: &Comm) -> Result<()> {
    if world.rank() == 0 { world.abort(7) } else { world.barrier() }
}
