//! Requests as futures, on tokio and on an executor that only parks its thread.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;
use std::{env, fs, process, thread};

use rmpi::ErrorKind::*;
use rmpi::{ANY, Comm, Request, Result, op};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};

use crate::{assert_fails, failure_with};

const LONG: usize = 200_000;

/// A waker that calls a closure.
struct OnWake<F>(F);

impl<F: Fn()> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn waker(on_wake: impl Fn() + Send + Sync + 'static) -> Waker {
    Arc::new(OnWake(on_wake)).into()
}

/// Polls a future once at the start and once after each wake, and never otherwise.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    let (mut future, (wake, woken)) = (pin!(future), mpsc::channel());
    let waker = waker(move || _ = wake.send(()));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => woken.recv().unwrap(),
        }
    }
}

#[track_caller]
fn leave_waiting<D: Send>(request: &mut Request<D>, waker: &Waker) {
    assert!(Pin::new(request).poll(&mut Context::from_waker(waker)).is_pending());
}

fn current_thread() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

fn multi_thread() -> Runtime {
    Builder::new_multi_thread().worker_threads(3).enable_time().build().unwrap()
}

/// The kernel's record of the thread that wakes futures, if there is one.
fn waker_thread() -> Option<String> {
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    threads
        .flat_map(|thread| fs::read_to_string(thread.path().join("status")))
        .find(|it| it.contains("rmpi-waker"))
}

/// The process's processor time, and how often its threads have gone to sleep.
fn usage() -> (Duration, i64) {
    // SAFETY: the struct has only integers, and the call only writes to it.
    let usage = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        assert_eq!(libc::getrusage(libc::RUSAGE_SELF, &mut usage), 0);
        usage
    };
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, 1000 * time.tv_usec as u32);
    (time(usage.ru_utime) + time(usage.ru_stime), usage.ru_nvcsw)
}

async fn await_each_kind(world: Comm) -> Result<()> {
    let (rank, next, previous) = (world.rank(), (world.rank() + 1) % 3, (world.rank() + 2) % 3);
    let receiving = world.irecv(vec![9; LONG], previous, 0)?;
    world.isend(vec![rank; LONG], next, 0)?.await?;
    assert!(receiving.await? == vec![previous; LONG]);

    let mut receiving = world.irecv_serde::<String>(ANY, ANY)?;
    world.isend_serde(&rank.to_string(), next, 7)?.await?;
    let (text, status) = receiving.with_status().await?;
    assert_eq!((text, status.source(), status.tag()), (previous.to_string(), Some(previous), Some(7)));

    world.ibarrier()?.await?;
    assert_eq!(world.ibroadcast(['a', 'b', 'c'][rank], 1)?.await?, 'b');
    assert!(world.iall_reduce(vec![rank; LONG], op::Sum)?.await? == vec![3; LONG]);
    assert_eq!(world.iall_reduce(vec![rank + 1], |a: usize, b: usize| a * b)?.await?, [6]);
    assert_eq!(world.iagree(!(1 << rank))?.await?, !0b111);
    assert_eq!(world.ishrink()?.await?.size(), 3);

    let too_short = world.irecv(0_u8, previous, 1)?;
    world.isend([1_u8, 2], next, 1)?.await?;
    assert_fails(too_short.await, Truncated, "2 bytes");
    Ok(())
}

#[rmpi::test(ranks = 3)]
fn every_request_can_be_awaited_on_any_executor(world: &Comm) -> Result<()> {
    block_on(await_each_kind(world.clone()))?;
    for runtime in [current_thread(), multi_thread()] {
        runtime.block_on(runtime.spawn(await_each_kind(world.clone()))).unwrap()?;
    }
    Ok(())
}

/// Each message is sent only once the one before has arrived, so one lost wake-up stops both ranks.
async fn ping_pong(world: Comm, tag: u32, rounds: usize) -> Result<()> {
    let other = 1 - world.rank();
    for round in 0..rounds {
        let len = if round % 64 == 0 { LONG } else { round % 7 };
        if round % 2 == world.rank() {
            world.isend(vec![round as u8; len], other, tag)?.await?;
        } else {
            assert!(world.irecv_vec::<u8>(other, tag)?.await? == vec![round as u8; len]);
        }
    }
    Ok(())
}

#[rmpi::test(ranks = 2)]
#[ignore = "another test runs it over each transport, and under the checks"]
fn many_rounds(world: &Comm) -> Result<()> {
    block_on(ping_pong(world.clone(), 0, 1000))?;
    for runtime in [current_thread(), multi_thread()] {
        let tasks = Vec::from_iter((0..8).map(|tag| runtime.spawn(ping_pong(world.clone(), tag, 128))));
        // Meanwhile this thread takes messages off the wire too.
        (0..50).try_for_each(|_| world.barrier())?;
        tasks.into_iter().try_for_each(|task| runtime.block_on(task).unwrap())?;
    }
    Ok(())
}

#[test]
fn no_wake_up_is_lost() {
    for variable in [("RMPI_TRANSPORT", "auto"), ("RMPI_TRANSPORT", "tcp"), ("RMPI_CHECK", "1")] {
        assert_eq!(failure_with(&[variable], "futures::many_rounds"), None, "{variable:?}");
    }
}

#[rmpi::test(ranks = 2)]
fn a_long_wait_takes_two_polls_and_next_to_no_processor_time(world: &Comm) -> Result<()> {
    if world.rank() == 1 {
        world.recv::<()>(0, 0)?;
        thread::sleep(Duration::from_secs(2));
        return world.send(&7, 0, 0);
    }
    let (mut receiving, mut polls) = (world.irecv(0, 1, 0)?, 0);
    let before = usage();
    let value = block_on(poll_fn(|context| {
        let poll = Pin::new(&mut receiving).poll(context);
        polls += 1;
        if polls == 1 {
            world.send(&(), 1, 0)?;
        }
        poll
    }))?;
    let after = usage();
    assert_eq!((value, polls), (7, 2));
    // A loop would use all the time that it gets, and a timer of 10 ms would sleep 200 times.
    assert!(
        after.0 - before.0 < Duration::from_millis(100) && after.1 - before.1 < 100,
        "{before:?} {after:?}"
    );
    Ok(())
}

#[rmpi::test(ranks = 1)]
fn the_thread_starts_with_the_first_wait_and_rests_after_the_last(world: &Comm) -> Result<()> {
    let receiving = world.irecv(0, 0, 0)?;
    block_on(world.isend(1, 0, 0)?)?;
    assert_eq!((block_on(receiving)?, waker_thread()), (1, None));

    leave_waiting(&mut world.irecv(0, 0, 0)?, Waker::noop());
    // The record has the thread's counts of context switches. In the runtime's wait, time and messages would add to them.
    let switches = || waker_thread().and_then(|status| Some(status.split_once("\nvoluntary")?.1.to_owned()));
    loop {
        let before = switches();
        world.send(&2, 0, 0)?;
        assert_eq!(world.recv::<i32>(0, 0)?, 2);
        thread::sleep(Duration::from_millis(600));
        if before.is_some() && switches() == before {
            return Ok(());
        }
    }
}

#[rmpi::test(ranks = 1)]
fn a_timeout_cancels_the_receive_that_it_owns_and_keeps_the_one_that_it_borrows(world: &Comm) -> Result<()> {
    current_thread().block_on(async {
        let soon = Duration::from_millis(5);
        assert!(timeout(soon, world.irecv_vec::<u8>(0, 0)?).await.is_err());
        let mut kept = world.irecv_vec::<u8>(0, 0)?;
        assert!(timeout(soon, &mut kept).await.is_err());
        world.send(&[1_u8, 2], 0, 0)?;
        assert_eq!((&mut kept).await?, [1, 2]);

        kept.cancel()?;
        let mut requests = [world.irecv_vec(0, 0)?, kept];
        assert_eq!(Request::wait_any(&mut requests), Some(1));
        let [mut cancelled, mut kept] = requests;
        assert!(kept.test());
        assert_fails(kept.await, InvalidArgument, "already");

        assert!(timeout(soon, &mut cancelled).await.is_err());
        cancelled.cancel()?;
        assert!(cancelled.with_status().await?.1.is_cancelled());
        Ok(())
    })
}

#[rmpi::test(ranks = 1)]
fn only_the_latest_waker_is_kept_and_only_while_the_request_lives(world: &Comm) -> Result<()> {
    let wakes = Arc::new(AtomicUsize::new(0));
    let counting = || {
        let wakes = wakes.clone();
        waker(move || _ = wakes.fetch_add(1, Relaxed))
    };
    let (mut moved, mut dropped) = (world.irecv(0, 0, 1)?, world.irecv(0, 0, 2)?);
    leave_waiting(&mut moved, &counting());
    leave_waiting(&mut dropped, &counting());
    assert_eq!(Arc::strong_count(&wakes), 3);
    drop(dropped);
    let (wake, woken) = mpsc::channel();
    leave_waiting(&mut moved, &waker(move || wake.send(()).unwrap()));
    world.send(&5, 0, 1)?;
    woken.recv().unwrap();
    assert_eq!((moved.wait()?, Arc::strong_count(&wakes), wakes.load(Relaxed)), (5, 1, 0));
    Ok(())
}

#[rmpi::test(ranks = 2, timeout = 30)]
#[should_panic(expected = "deadlock")]
fn a_thread_at_rest_hides_no_deadlock(world: &Comm) -> Result<()> {
    leave_waiting(&mut world.irecv(0, ANY, 1)?, Waker::noop());
    world.recv(1 - world.rank(), 0)
}

/// The variable with the seconds after which a timer has the ranks send.
const DELAY: &str = "SECONDS_BEFORE_SENDING";

#[rmpi::test(ranks = 2)]
#[ignore = "another test runs it with a delay"]
fn receive_until_a_timer_sends(world: &Comm) -> Result<()> {
    let (other, copy) = (1 - world.rank(), world.clone());
    current_thread().block_on(async {
        tokio::spawn(async move {
            sleep(Duration::from_secs(env::var(DELAY).unwrap().parse().unwrap())).await;
            copy.send(&(), other, 3)
        });
        world.irecv((), other, 3)?.await
    })?;
    // Only a test that fails shows its warnings.
    world.abort(42)
}

#[test]
fn ranks_that_all_await_are_warned_of_a_stall_and_go_on() {
    // A busy machine may take longer to see the stall.
    let is_warned = ["4", "12", "36"].into_iter().any(|delay| {
        let variables = [(DELAY, delay), ("RMPI_STALL_REPORT", "1")];
        let report = failure_with(&variables, "futures::receive_until_a_timer_sends").unwrap();
        assert!(report.contains("aborted with code 42"), "{report}");
        report.contains("rank 0: in .await, for a message from rank 1 with tag 3")
    });
    assert!(is_warned);
}

#[rmpi::test(ranks = 2)]
fn an_exit_ends_the_thread_and_wakes_no_task(world: &Comm) -> Result<()> {
    let mut never = world.irecv(0, ANY, 0)?;
    leave_waiting(&mut never, &waker(|| process::abort()));
    process::exit(0)
}

#[rmpi::test(ranks = 2)]
fn a_waker_may_exit(world: &Comm) -> Result<()> {
    let mut receiving = world.irecv(0, world.rank(), 0)?;
    leave_waiting(&mut receiving, &waker(|| process::exit(0)));
    world.send(&1, world.rank(), 0)?;
    loop {
        thread::park();
    }
}

#[test]
#[ignore = "another test runs it in a process of its own"]
fn finalize_with_a_future_left() -> Result<()> {
    let mpi = rmpi::init()?;
    let (mut never, (wake, woken)) = (mpi.world().irecv(0, 0, 0)?, mpsc::channel());
    leave_waiting(&mut never, &waker(move || wake.send(()).unwrap()));
    mpi.finalize()?;
    assert_eq!(woken.try_recv(), Ok(()));
    assert_fails(block_on(never), Other, "after MPI_Finalize");
    // The kernel may list a thread for a moment after it has been joined.
    assert!((0..1000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        waker_thread().is_none()
    }));
    Ok(())
}

#[test]
fn finalize_ends_the_thread_and_fails_the_futures_that_are_left() {
    assert_eq!(failure_with(&[], "futures::finalize_with_a_future_left"), None);
}

#[rmpi::test(ranks = 3, timeout = 30)]
#[ignore = "another test runs it with fault tolerance"]
fn await_a_rank_that_dies(world: &Comm) -> Result<()> {
    if world.rank() == 2 {
        (0..2).try_for_each(|rank| world.recv::<()>(rank, 0))?;
        process::exit(1);
    }
    let (from_it, mut from_any) = (world.irecv_vec::<u8>(2, 0)?, world.irecv_serde::<u8>(ANY, 1)?);
    leave_waiting(&mut from_any, Waker::noop());
    world.send(&(), 2, 0)?;
    assert_fails(block_on(from_any), ProcessFailed, "rank 2");
    assert_fails(block_on(from_it), ProcessFailed, "rank 2");
    Ok(())
}

#[test]
fn a_death_wakes_the_futures_that_need_the_rank() {
    assert_eq!(failure_with(&[("RMPI_WITH_FT", "ulfm")], "futures::await_a_rank_that_dies"), None);
}
