//! Checks the fences of the calls that complete operations, under every reordering that C++'s memory model allows.
//!
//! Run with `RUSTFLAGS='--cfg loom' cargo test -p rmpi-rt --lib loom`. The calls are the real ones, on windows of a
//! process that is a job of its own. Loom cannot see the copies that puts and gets are, so a relaxed access to one of
//! its atomics goes with each.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use loom::sync::atomic::AtomicU32;

use super::{LockType, Target, Win};
use crate::base::buffer::Buffer;
use crate::base::info::Info;

use crate::object::op::Op;
use crate::object::types;
use crate::runtime::process::{self, ThreadLevel};
use crate::{Rank, Result, comm};

const ME: Rank = Rank(0);
/// Loom's own stacks are too small for a progress call.
const STACK: usize = 1 << 20;

type Step = fn(&Win) -> Result<()>;

fn window() -> Arc<Win> {
    let win = Win::allocate(comm::this().unwrap(), 8, 1, &Info::new()).unwrap();
    // SAFETY: the window keeps its control alive.
    unsafe { win.control.as_ref() }.drop_guard();
    Arc::new(win)
}

fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> loom::thread::JoinHandle<T> {
    loom::thread::Builder::new().stack_size(STACK).spawn(body).unwrap()
}

fn lock(win: &Win) {
    win.lock(LockType::Shared, ME, false).unwrap();
}

/// One rank writes data and then a flag. Another gets the flag, completes that, and must then find the data.
fn orders_a_get_before_later_loads(name: &'static str, complete: Step) {
    let win = window();
    lock(&win);
    loom::model(move || {
        let (win, written) = (win.clone(), Arc::new([0, 0].map(AtomicU32::new)));
        let read = written.clone();
        let reader = spawn(move || {
            let flag = read[1].load(Relaxed);
            complete(&win).unwrap();
            assert!(flag == 0 || read[0].load(Relaxed) == 1, "a load has overtaken {name}");
        });
        written[0].store(1, Relaxed);
        written[1].store(1, Release);
        reader.join().unwrap();
    });
}

/// Each of two ranks sets its flag, completes that, and reads the other's. One at least must find it set.
fn orders_a_store_before_later_loads(name: &'static str, store: Step, complete: Step) {
    let windows = [window(), window()];
    windows.iter().for_each(|win| lock(win));
    loom::model(move || {
        let flags = Arc::new([0, 0].map(AtomicU32::new));
        let ranks = [0, 1].map(|rank| {
            let (win, flags) = (windows[rank].clone(), flags.clone());
            spawn(move || {
                flags[rank].store(1, Relaxed);
                store(&win).and_then(|()| complete(&win)).unwrap();
                flags[1 - rank].load(Relaxed)
            })
        });
        assert_ne!(ranks.map(|rank| rank.join().unwrap()), [0, 0], "a load has overtaken {name}");
    });
}

fn put(win: &Win) -> Result<()> {
    let target = Target { rank: ME, disp: 0, count: 1, datatype: types::byte() };
    // SAFETY: the byte is a constant.
    unsafe { win.put(&Buffer::bytes(&1, 1), target) }
}

fn add(win: &Win) -> Result<()> {
    let (one, mut old) = (1_i32, 0_i32);
    let (int, sum) = (types::Type::named("MPI_INT").unwrap(), Op::named("MPI_SUM").unwrap());
    // SAFETY: both values outlive the call, which is on mapped memory.
    unsafe { win.fetch_and_op(((&raw const one).cast(), (&raw mut old).cast()), int, (ME, 0), sum) }
}

#[test]
fn completion_orders_the_accesses_around_it() {
    // With threads, every flush would be a full fence.
    process::start_for_test(ThreadLevel::Single);
    let remote: [(_, Step); 3] = [
        ("flush", |win| win.flush(ME)),
        ("flush_all", Win::flush_all),
        ("unlock", |win| win.unlock(ME).map(|()| lock(win))),
    ];
    let local: [(_, Step); 4] = [
        ("flush_local", |win| win.flush_local(ME)),
        ("flush_local_all", Win::flush_local_all),
        ("a request", |win| win.request(ME, || Ok(()))?.wait().map(drop)),
        ("sync", |win| {
            win.sync();
            Ok(())
        }),
    ];
    for (name, complete) in local.into_iter().chain(remote) {
        orders_a_get_before_later_loads(name, complete);
    }
    for (name, complete) in remote {
        orders_a_store_before_later_loads(name, put, complete);
        orders_a_store_before_later_loads(name, add, complete);
    }
}
