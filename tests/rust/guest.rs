//! A Rust library for `tests/c/rust/host.c` and `tests/python/host.py` to load. A panic in it aborts the rank.

use std::ffi::{CStr, c_char};
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Wake};
use std::{env, fs};

use rmpi::{Comm, Port, PortName, Program, Request, View, op};

/// The communicator that the host and the guest pass to each other.
static KEPT: Mutex<Option<Comm>> = Mutex::new(None);

fn kept() -> Comm {
    KEPT.lock().unwrap().clone().unwrap()
}

/// The sum of all ranks' values, or -1 if MPI is not running.
#[unsafe(no_mangle)]
extern "C" fn guest_sum(value: i32) -> i32 {
    rmpi::try_world().map_or(-1, |world| world.all_reduce(value, op::Sum).unwrap())
}

/// Keeps the communicator, and returns whether that has gone as `error` says: well if it is null.
#[unsafe(no_mangle)]
unsafe extern "C" fn guest_keep(handle: usize, error: *const c_char) -> bool {
    // SAFETY: the host has one thread, and passes a terminated string.
    let (comm, error) =
        unsafe { (Comm::from_raw(handle), (!error.is_null()).then(|| CStr::from_ptr(error))) };
    match (comm, error) {
        (Ok(comm), None) => KEPT.lock().unwrap().replace(comm).is_none(),
        (Err(found), Some(wanted)) => found.to_string().contains(wanted.to_str().unwrap()),
        _ => false,
    }
}

/// Keeps a communicator of all ranks in reverse, and returns its handle.
#[unsafe(no_mangle)]
extern "C" fn guest_reverse() -> usize {
    let world = rmpi::world();
    let reversed = world.split(0, world.size() - world.rank()).unwrap();
    KEPT.lock().unwrap().insert(reversed).as_raw().unwrap()
}

#[unsafe(no_mangle)]
extern "C" fn guest_fortran_handle() -> i32 {
    kept().as_fortran().unwrap()
}

#[unsafe(no_mangle)]
extern "C" fn guest_fits_an_int() -> bool {
    kept().as_raw::<i32>().is_ok()
}

#[unsafe(no_mangle)]
extern "C" fn guest_info_null() -> usize {
    rmpi::raw_info_null().unwrap()
}

#[unsafe(no_mangle)]
extern "C" fn guest_drop() {
    KEPT.lock().unwrap().take();
}

/// Receives doubles, and sends every other one back.
#[unsafe(no_mangle)]
extern "C" fn guest_answer(source: usize) {
    let values = kept().recv_vec::<f64>(source, 1).unwrap();
    kept().send(&View::strided(&values, values.len() / 2, 1, 2).unwrap(), source, 2).unwrap();
}

/// Has threads pass messages round a ring, and reduce with a closure.
#[unsafe(no_mangle)]
extern "C" fn guest_threads() {
    let comms = [(); 3].map(|()| kept().duplicate().unwrap());
    std::thread::scope(|threads| {
        for comm in &comms {
            threads.spawn(|| {
                let (rank, size) = (comm.rank(), comm.size());
                for round in 0..200 {
                    let mut token = (round, rank);
                    comm.send_recv_in_place(&mut token, (rank + 1) % size, rmpi::ANY, 0).unwrap();
                    assert_eq!(token, (round, (rank + size - 1) % size));
                    assert_eq!(comm.all_reduce(1, |a: usize, b: usize| a + b).unwrap(), size);
                }
            });
        }
    });
}

/// Runs on two hosts with a rank each. They cannot share memory, but meet at a port, and one spawns on the other.
#[unsafe(no_mangle)]
extern "C" fn guest_hosts() {
    let (world, alone) = (rmpi::world(), rmpi::comm_self().unwrap());
    if let Some(parent) = rmpi::parent().unwrap() {
        return parent.send_serde(&fs::read_to_string("/proc/sys/kernel/hostname").unwrap(), 0, 0).unwrap();
    }
    let refusal = world.shared_window(1, 0_u8).unwrap_err().to_string();
    assert!(refusal.contains("host"), "{refusal}");
    assert_eq!(world.split_shared().unwrap().shared_window(1, 5_u8).unwrap().freeze().unwrap()[..], [5]);

    let other = if world.rank() == 0 {
        let port = Port::open().unwrap();
        world.send_serde(&port.name().to_string(), 1, 0).unwrap();
        alone.accept(&port, 0)
    } else {
        alone.connect(&world.recv_serde::<String>(0, 0).unwrap().parse::<PortName>().unwrap(), 0)
    };
    assert_eq!(other.unwrap().all_gather(world.rank()).unwrap(), [1 - world.rank()]);

    if world.rank() == 0 {
        let program = Program::new(env::current_exe().unwrap()).args(env::args_os().skip(1)).hosts("node2");
        let child = alone.spawn(&[program], 0).unwrap();
        assert_eq!(child.recv_serde::<String>(0, 0).unwrap(), "node2\n");
    }
}

/// Exits while a send is using borrowed data.
#[unsafe(no_mangle)]
extern "C" fn guest_exit_in_a_scope() {
    let (world, data) = (rmpi::world(), vec![1_u8; 8]);
    world
        .scope(|scope| scope.send_synchronous(&data, world.rank(), 0).map(|_| std::process::exit(0)))
        .unwrap()
}

/// A receive that nothing matches, and whether its task has been woken.
struct Task(Mutex<Request<Vec<u8>>>, AtomicBool);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.1.store(true, Relaxed);
    }
}

/// Polls a future, which the first call starts, and prints what has come of it.
#[unsafe(no_mangle)]
extern "C" fn guest_poll() {
    static TASK: OnceLock<Arc<Task>> = OnceLock::new();
    let start = || Task(rmpi::world().irecv_vec(rmpi::ANY, 9).unwrap().into(), false.into()).into();
    let task = TASK.get_or_init(start);
    let was_woken = task.1.load(Relaxed);
    match Pin::new(&mut *task.0.lock().unwrap()).poll(&mut Context::from_waker(&task.clone().into())) {
        Poll::Pending => println!("pending"),
        Poll::Ready(result) => println!("woken: {was_woken}, {}", result.unwrap_err()),
    }
}

/// Starts MPI, which the exit ends.
#[unsafe(no_mangle)]
extern "C" fn guest_init() {
    rmpi::init().unwrap();
}

/// Prints the world's handle, or why it has none.
#[unsafe(no_mangle)]
extern "C" fn guest_print_handle() {
    println!("{:?}", rmpi::world().as_raw::<usize>());
}
