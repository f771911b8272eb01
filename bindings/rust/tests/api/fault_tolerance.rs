//! Going on without a rank that is killed.

use rmpi::ErrorKind::{ProcessFailed, Revoked};
use rmpi::{ANY, Comm, Result, op};

use crate::{assert_fails, failure_with};

fn die_if(condition: bool) {
    if condition {
        // SAFETY: raising SIGKILL runs no code of this process.
        unsafe { libc::raise(libc::SIGKILL) };
    }
}

#[rmpi::test(ranks = 4, timeout = 20)]
#[ignore = "another test runs it with fault tolerance"]
fn recover(world: &Comm) -> Result<()> {
    let me = world.rank();
    die_if(me == 1);
    assert_fails(world.recv::<u8>(1, 0), ProcessFailed, "rank 1");
    drop(world.isend(vec![0_u8; 8 << 20], 1, 0)?);
    assert_eq!(world.failed()?, world.group().include([1])?);
    assert_fails(world.agree(1), ProcessFailed, "rank 1");
    assert_eq!((world.acknowledge_failed(usize::MAX)?, world.is_revoked()?), (1, false));
    assert_eq!(world.iagree(!(1 << me))?.wait()?, !0b1101);

    if me == 0 {
        world.revoke()?;
    }
    assert_fails(world.recv::<u8>(0, 0), Revoked, "revoked");
    assert!(world.is_revoked()?);
    let rest = world.shrink()?;
    assert_eq!(rest.size(), 3);
    die_if(me == 3);
    assert_eq!(rest.ishrink()?.wait()?.all_reduce(me, op::Sum)?, 2);
    Ok(())
}

/// A receive that stayed posted would take the later message, and write it to data that is no longer borrowed.
#[rmpi::test(ranks = 3, timeout = 20)]
#[ignore = "another test runs it with fault tolerance"]
fn receive_from_any(world: &Comm) -> Result<()> {
    die_if(world.rank() == 2);
    if world.rank() == 1 {
        world.recv::<()>(0, 0)?;
        return world.send(&7_u8, 0, 1);
    }
    let mut borrowed = 0_u8;
    assert_fails(
        world.scope(|scope| scope.recv_into(&mut borrowed, ANY, 1).map(drop)),
        ProcessFailed,
        "rank 2",
    );
    assert_fails(world.irecv(vec![0_u8], ANY, 1)?.wait(), ProcessFailed, "rank 2");
    assert_fails(world.recv_vec::<u8>(ANY, 1), ProcessFailed, "rank 2");
    drop(world.irecv(vec![0_u8], ANY, 1)?);
    world.acknowledge_failed(1)?;
    world.send(&(), 1, 0)?;
    assert_eq!((world.recv::<u8>(ANY, 1)?, borrowed), (7, 0));
    Ok(())
}

#[rmpi::test(ranks = 3, timeout = 20)]
#[ignore = "another test runs it with fault tolerance"]
fn lock_a_window(world: &Comm) -> Result<()> {
    let mut window = world.window(1, world.rank())?;
    if world.rank() == 2 {
        (0..2).try_for_each(|rank| world.recv::<()>(rank, 0))?;
        die_if(true);
    }
    let mut value = [9];
    let dying = window.lock_shared(2, |epoch| {
        world.send(&(), 2, 0)?;
        assert_fails(world.recv::<()>(2, 0), ProcessFailed, "rank 2");
        epoch.get(&mut value, 2, 0)
    });
    assert_fails(dying, ProcessFailed, "rank 2");
    window.lock_shared(1, |epoch| epoch.get(&mut value, 1, 0))?;
    assert_eq!(value, [1]);
    world.shrink().and_then(|_| window.free())
}

#[test]
fn survivors_go_on() {
    for transport in ["auto", "tcp"] {
        for test in ["recover", "receive_from_any", "lock_a_window"] {
            let variables = [("RMPI_WITH_FT", "ulfm"), ("RMPI_TRANSPORT", transport)];
            assert_eq!(failure_with(&variables, &format!("fault_tolerance::{test}")), None);
        }
    }
}
