//! `process::exit` while operations borrow data. It drops the thread's locals before MPI ends.

use std::cell::RefCell;
use std::time::Duration;
use std::{process, thread};

use rmpi::{Comm, Result};

use crate::failure_over;

thread_local! {
    /// The allocator unmaps a block this large when it is freed, so any later access faults.
    static BLOCK: RefCell<Vec<u8>> = RefCell::new(vec![0; 100 << 20]);
}

/// Lets the other rank get as far as ending MPI.
fn linger() {
    thread::sleep(Duration::from_millis(300));
}

#[rmpi::test(ranks = 2, timeout = 20)]
fn an_exit_cancels_the_receives_of_every_open_scope(world: &Comm) -> Result<()> {
    if world.rank() == 0 {
        BLOCK.with_borrow_mut(|block| {
            let (outer, inner) = block.split_at_mut(50 << 20);
            world.scope(|scope| {
                scope.recv_into(outer, 1, 1)?;
                world.scope(|scope| {
                    scope.recv_into(inner, 1, 2)?;
                    scope.send(&(), 1, 0)?;
                    process::exit(0)
                })
            })
        })
    } else {
        world.recv::<()>(0, 0)?;
        linger();
        [1, 2].into_iter().try_for_each(|tag| world.send(&[1_u8; 100], 0, tag))?;
        linger();
        Ok(())
    }
}

/// Makes MPI progress when it is dropped, until rank 1 has answered.
struct ProgressOnDrop(Comm);

impl Drop for ProgressOnDrop {
    fn drop(&mut self) {
        self.0.send_recv(&(), 1, &mut (), 1, 0).unwrap();
    }
}

#[rmpi::test(ranks = 2, timeout = 20)]
fn an_exit_cancels_receives_before_a_destructor_calls_mpi(world: &Comm) -> Result<()> {
    thread_local!(static PROGRESS_ON_DROP: RefCell<Option<ProgressOnDrop>> = const { RefCell::new(None) });
    if world.rank() == 1 {
        world.recv::<()>(0, 0)?;
        world.send(&[1_u8; 100], 0, 1)?;
        return world.send(&(), 0, 0);
    }
    // It is made before the block, and so dropped after it.
    PROGRESS_ON_DROP.set(Some(ProgressOnDrop(world.clone())));
    BLOCK.with_borrow_mut(|block| {
        world.scope(|scope| {
            scope.recv_into(block, 1, 1)?;
            process::exit(0)
        })
    })
}

fn exit_while_sending(world: &Comm, code: i32) -> Result<()> {
    if world.rank() == 1 {
        linger();
        return world.recv_vec::<u8>(0, 0).map(drop);
    }
    BLOCK.with_borrow(|block| {
        world.scope(|scope| {
            scope.send(block, 1, 0)?;
            process::exit(code)
        })
    })
}

#[rmpi::test(ranks = 2, timeout = 20)]
#[should_panic(expected = "exited inside a scope")]
fn an_exit_never_goes_on_to_send_borrowed_data(world: &Comm) -> Result<()> {
    exit_while_sending(world, 0)
}

#[rmpi::test(ranks = 2, timeout = 20)]
#[should_panic(expected = "code 9")]
fn an_exit_in_a_scope_keeps_its_code_if_that_is_a_failure(world: &Comm) -> Result<()> {
    exit_while_sending(world, 9)
}

#[rmpi::test(ranks = 2, timeout = 20)]
#[should_panic(expected = "exited inside the operator of a reduction")]
fn an_exit_in_an_operator_never_goes_on_with_the_call_around_it(world: &Comm) -> Result<()> {
    if world.rank() == 1 {
        world.recv::<()>(0, 0)?;
        linger();
        drop(world.iall_reduce(vec![1], |a: u8, _: u8| a)?);
        linger();
        return world.send(&[1_u8; 100], 0, 1);
    }
    drop(world.iall_reduce(vec![1], |_: u8, _: u8| -> u8 { process::exit(0) })?);
    world.send(&(), 1, 0)?;
    BLOCK.with_borrow_mut(|block| world.recv_into(block, 1, 1).map(drop))
}

/// Only the exiting thread's locals are dropped, so another thread's operations go on.
#[rmpi::test(ranks = 2, timeout = 20)]
fn an_exit_on_another_thread_lets_a_scope_send(world: &Comm) -> Result<()> {
    const LEN: usize = 1 << 20;
    if world.rank() == 1 {
        linger();
        assert!(world.recv_vec::<u8>(0, 0)? == [3; LEN]);
        return Ok(());
    }
    let data = vec![3_u8; LEN];
    world.scope(|scope| {
        scope.send(&data, 1, 0)?;
        thread::spawn(|| process::exit(0)).join().unwrap()
    })
}

fn exit_while_getting(world: &Comm, flush: bool) -> Result<()> {
    let mut window = world.window(1000, 1_u8)?;
    if world.rank() == 1 {
        linger();
        return Ok(());
    }
    let mut data = vec![0; 1000];
    window.lock_shared(1, |epoch| {
        epoch.get(&mut data, 1, 0)?;
        if flush {
            epoch.flush()?;
        }
        process::exit(0)
    })
}

#[rmpi::test(ranks = 2, timeout = 20)]
#[ignore = "another test runs it over each transport"]
fn exit_after_a_get(world: &Comm) -> Result<()> {
    exit_while_getting(world, false)
}

#[rmpi::test(ranks = 2, timeout = 20)]
#[ignore = "another test runs it over each transport"]
fn exit_after_a_flush(world: &Comm) -> Result<()> {
    exit_while_getting(world, true)
}

#[test]
fn an_exit_in_an_epoch_is_refused_only_while_data_is_in_flight() {
    let failure = failure_over("tcp", "exits::exit_after_a_get").unwrap();
    assert!(failure.contains("exited inside an epoch"), "{failure}");
    assert_eq!(failure_over("tcp", "exits::exit_after_a_flush"), None);
    assert_eq!(failure_over("auto", "exits::exit_after_a_get"), None);
}
