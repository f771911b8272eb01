//! Sessions, mostly in processes that never call `init`.

use std::cell::RefCell;
use std::{process, thread};

use rmpi::ErrorKind::{InvalidArgument, Other};
use rmpi::op::Sum;
use rmpi::{Comm, File, InterComm, Result, Session};

use crate::{assert_fails, jobs};

/// Runs `body` on two ranks that have not started MPI. The job must succeed, or else fail with this code and text.
fn job(test: &str, failure: Option<(u8, &str)>, body: fn() -> Result<()>) {
    if jobs::role().is_some() {
        return body().unwrap();
    }
    match (jobs::run(&format!("sessions::{test}"), ("rank", 2), jobs::folder().path()), failure) {
        (Ok(()), None) => {}
        (Err(actual), Some((code, text))) if actual.code == code && actual.message.contains(text) => {}
        (actual, _) => panic!("{actual:?}"),
    }
}

/// The communicator of all ranks, from a session that is closed at once.
fn all(tag: &str) -> Result<Comm> {
    Comm::from_group(&Session::open()?.group(Session::WORLD)?, tag)
}

#[rmpi::test(ranks = 3)]
fn process_sets_give_groups_and_communicators(world: &Comm) -> Result<()> {
    let session = Session::open()?;
    assert_eq!(session.process_sets(), [Session::WORLD, Session::SELF]);
    let (all, me) = (session.group("MPI://world")?, session.group(Session::SELF)?);
    assert_eq!((&all, &me), (&world.group(), &rmpi::comm_self()?.group()));
    assert_fails(session.group("mpi://NODE"), InvalidArgument, "no process set \"mpi://NODE\"");
    assert_fails(Comm::from_group(&all.difference(&me), ""), InvalidArgument, "not in the group");
    assert_fails(Comm::from_group(&all.include([])?, ""), InvalidArgument, "the group is empty");
    assert_fails(Comm::from_group(&all, &"x".repeat(1024)), InvalidArgument, "the limit is 1023");

    let (pair, single) = (all.include([2, 0])?, all.include([1])?);
    if world.rank() != 1 {
        assert_eq!(Comm::from_group(&pair, "pair")?.all_gather(world.rank())?, [2, 0]);
    }
    let (local, remote) = if world.rank() == 1 { (single, pair) } else { (pair, single) };
    assert_eq!(InterComm::from_groups(&local, 0, &remote, 0, "both")?.all_reduce(1, Sum)?, remote.size());
    Ok(())
}

#[test]
fn objects_outlive_their_session() {
    job("objects_outlive_their_session", None, || {
        let session = Session::open()?;
        let comm = Comm::from_group(&session.group(Session::WORLD)?, "first")?;
        let (me, other) = (comm.rank(), 1 - comm.rank());
        let receiving = comm.irecv(vec![9; 100_000], other, 0)?;
        let mut window = comm.window(1, me)?;
        let mut file = File::create(
            &comm,
            std::path::Path::new(&std::env::var_os("RMPI_NAME_DIR").unwrap()).join("file"),
        )?;
        drop(session);

        comm.send(&vec![me; 100_000], other, 0)?;
        assert_eq!(receiving.wait()?, vec![other; 100_000]);
        assert_eq!(window.lock(other, |epoch| epoch.fetch_and_op(0, other, 0, Sum))?, other);
        file.write_at_all(&[1_u8; 3], 3 * me as u64)?;
        assert_eq!(all("second")?.all_reduce(1, Sum)?, 2);
        assert_fails(rmpi::try_world(), Other, "not initialised");
        // Nothing is closed or freed, and one receive is never matched.
        std::mem::forget((Session::open()?, comm.irecv(0, other, 1)?, file));
        Ok(())
    });
}

#[test]
fn sessions_work_before_beside_and_after_init() {
    job("sessions_work_before_beside_and_after_init", None, || {
        let before = all("before")?;
        let mpi = rmpi::init()?;
        let (world, beside) = (mpi.world(), all("beside")?);
        assert_eq!(world.all_reduce(1, Sum)?, 2);
        mpi.finalize()?;
        assert_fails(world.barrier(), Other, "after MPI_Finalize");
        [before, beside, all("after")?]
            .iter()
            .try_for_each(|comm| comm.all_gather(comm.rank()).map(|all| assert_eq!(all, [0, 1])))
    });
}

#[test]
fn a_first_session_after_the_end_does_not_revive_the_world() {
    job("a_first_session_after_the_end_does_not_revive_the_world", None, || {
        let mpi = rmpi::init()?;
        let world = mpi.world();
        mpi.finalize()?;
        assert_eq!(all("late")?.all_reduce(1, Sum)?, 2);
        assert_fails(world.barrier(), Other, "after MPI_Finalize");
        Ok(())
    });
}

fn exchange_often(tag: usize) -> Result<()> {
    let comm = all(&tag.to_string())?;
    (0..100)
        .try_for_each(|round| comm.all_reduce(tag + round, Sum).map(|sum| assert_eq!(sum, 2 * (tag + round))))
}

#[test]
fn threads_open_the_first_sessions_at_once() {
    job("threads_open_the_first_sessions_at_once", None, || {
        let threads = [0, 1, 2].map(|tag| thread::spawn(move || exchange_often(tag)));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    });
}

#[test]
fn threads_may_start_after_the_first_session() {
    job("threads_may_start_after_the_first_session", None, || {
        exchange_often(0)?;
        let thread = thread::spawn(|| exchange_often(1));
        exchange_often(2).and(thread.join().unwrap())
    });
}

/// Rank 1 gives up while rank 0 is busy outside MPI, so that only the end of the job can stop that.
fn give_up(how: fn()) -> Result<()> {
    let comm = all("doomed")?;
    while comm.rank() == 0 {
        thread::park();
    }
    how();
    Ok(())
}

#[test]
fn a_panic_ends_the_job() {
    job("a_panic_ends_the_job", Some((101, "out of cheese")), || {
        give_up(|| drop(thread::spawn(|| panic!("out of cheese")).join()))
    });
}

#[test]
fn a_failure_ends_the_job_though_its_session_is_closed() {
    job("a_failure_ends_the_job_though_its_session_is_closed", Some((3, "rank 1")), || {
        give_up(|| process::exit(3))
    });
}

#[test]
fn a_failure_after_finalize_ends_the_job() {
    job("a_failure_after_finalize_ends_the_job", Some((3, "rank 1")), || {
        rmpi::init()?.finalize()?;
        give_up(|| process::exit(3))
    });
}

thread_local! {
    /// The exit unmaps it, so any later access faults.
    static BLOCK: RefCell<Vec<u8>> = RefCell::new(vec![0; 100 << 20]);
}

#[test]
fn an_exit_with_borrowed_data_in_flight_is_refused() {
    job("an_exit_with_borrowed_data_in_flight_is_refused", Some((1, "exited inside a scope")), || {
        let comm = all("exit")?;
        while comm.rank() == 0 {
            thread::park();
        }
        BLOCK.with_borrow(|block| comm.scope(|scope| scope.send(block, 0, 0).map(|_| process::exit(0))))
    });
}
