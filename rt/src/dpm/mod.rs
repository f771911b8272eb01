//! Dynamic processes: ports, spawned jobs and published names.
//!
//! However two groups find each other, their leaders end up with a socket between them, over which they make an
//! intercommunicator. Its messages then travel on connections of their own.

mod launch;
pub mod names;
mod spawn;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use rmpi_control::dpm::{self, Channel, Port};
pub use rmpi_control::spawn_protocol::Program;

pub(crate) use self::launch::wait_for_children;
pub(crate) use self::spawn::connect_to_parents;
pub use self::spawn::{
    Command, Spawned, connected_parent, errhandler_variable, is_parent, parent, spawn, spawn_programs,
};
use crate::base::info::Info;
use crate::base::lock::hold;
use crate::base::threads::without_signals;
use crate::comm::{self, Comm, LeaderLink};
use crate::runtime::{connected_jobs, process, progress};
use crate::{Class, Error, Rank, Result, error};

/// How long a client waits to be accepted, unless set. Longer suits a busy server, and hides a lost one.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(120);
/// Stands for no limit: over thirty years.
const FOREVER: Duration = Duration::from_secs(1 << 30);

static PORTS: Mutex<Vec<Arc<Port>>> = Mutex::new(Vec::new());

/// Does work that blocks in a thread of its own, while this one makes progress.
fn run_blocking<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let done = AtomicBool::new(false);
    let work = || {
        let result = work();
        done.store(true, Release);
        progress::wake_threads();
        result
    };
    thread::scope(|scope| {
        let worker = without_signals("rmpi", |builder| builder.spawn_scoped(scope, work))?;
        progress::wait_until(|| done.load(Acquire) || worker.is_finished());
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn socket_link<'a>(mut channel: Channel<impl AsFd + Send + 'a>, class: Class) -> LeaderLink<'a> {
    Box::new(move |bytes| {
        run_blocking(|| channel.exchange(bytes))
            .map_err(|cause| Error::new(class, format_args!("cannot talk to the other side: {cause}")))
    })
}

/// Joins `comm` to the group at the other end of the link that `root` opens.
fn connect_groups<'a>(
    comm: &Comm,
    root: Rank,
    open: impl FnOnce() -> Result<LeaderLink<'a>>,
) -> Result<Arc<Comm>> {
    comm.require_intra()?;
    let last = comm.size() - 1;
    if root.0 as usize > last {
        return Err(comm.fail_constructor(error!(Root, "the root is {root}, but ranks go from 0 to {last}")));
    }
    connected_jobs::open_to_other_jobs();
    // Threads often share `MPI_COMM_SELF` for this, and one process alone needs no order among its calls.
    let own = (last == 0).then(|| comm.internal_dup()).transpose()?;
    own.as_deref()
        .unwrap_or(comm)
        .connect(root, open)?
        .ok_or_else(|| error!(Other, "the other side named no processes"))
}

/// `MPI_Open_port`. Whoever has the name that it returns can connect, from any host.
pub fn open_port() -> Result<String> {
    let address = process::get()?.job().address;
    connected_jobs::open_to_other_jobs();
    let port = Port::open(address, true).map_err(|cause| error!(Port, "cannot open a port: {cause}"))?;
    let name = port.name().into();
    hold(&PORTS).push(Arc::new(port));
    Ok(name)
}

/// Fails unless the text has the form of a port's name. It needs no running MPI.
pub fn check_port_name(name: &str) -> Result<()> {
    dpm::check_name(name).map_err(|cause| error!(Arg, "{cause}"))
}

fn find_port(name: &str) -> Result<Arc<Port>> {
    let found = hold(&PORTS).iter().find(|port| port.name() == name).cloned();
    found.ok_or_else(|| error!(Port, "this process has no open port of that name"))
}

/// `MPI_Close_port`.
pub fn close_port(name: &str) -> Result<()> {
    let port = find_port(name)?;
    hold(&PORTS).retain(|other| !Arc::ptr_eq(other, &port));
    port.close();
    Ok(())
}

/// Closes every port, and withdraws every name.
pub(crate) fn close_all() {
    hold(&PORTS).drain(..).for_each(|port| port.close());
    names::withdraw_all();
}

/// `MPI_Comm_accept`. The port's name is asked for only at the root, which must have opened it.
pub fn accept(comm: &Comm, root: Rank, name: impl FnOnce() -> Result<String>) -> Result<Arc<Comm>> {
    connect_groups(comm, root, || {
        let port = find_port(&name()?)?;
        let socket = run_blocking(|| port.accept()).map_err(|cause| error!(Port, "{cause}"))?;
        Ok(socket_link(socket, Class::Port))
    })
}

/// `MPI_Comm_connect`. The port's name and the hints are asked for only at the root.
pub fn connect<'a>(
    comm: &Comm,
    root: Rank,
    target: impl FnOnce() -> Result<(String, &'a Info)>,
) -> Result<Arc<Comm>> {
    connect_groups(comm, root, || {
        target().and_then(|(name, info)| connect_to_port(&name, connect_timeout(info)?))
    })
}

fn connect_to_port(name: &str, timeout: Duration) -> Result<LeaderLink<'static>> {
    let socket = run_blocking(|| dpm::connect(name, timeout)).map_err(|cause| error!(Port, "{cause}"))?;
    Ok(socket_link(socket, Class::Port))
}

fn connect_timeout(info: &Info) -> Result<Duration> {
    const VARIABLE: &str = "RMPI_CONNECT_TIMEOUT";
    let set = || std::env::var(VARIABLE).ok().filter(|text| !text.is_empty()).map(|text| (VARIABLE, text));
    let Some((source, text)) = info.get("timeout").map(|text| ("the hint timeout", text)).or_else(set) else {
        return Ok(CONNECT_TIMEOUT);
    };
    let limit = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let limit =
        limit.ok_or_else(|| error!(InfoValue, "{source} is {text:?}, which is no number of seconds"))?;
    Ok(if limit.is_zero() { FOREVER } else { limit.min(FOREVER) })
}

/// `MPI_Comm_join`. It leaves nothing unread in the socket.
pub fn join(socket: BorrowedFd) -> Result<Arc<Comm>> {
    connect_groups(comm::this()?, Rank(0), || Ok(socket_link(Channel::unauthenticated(socket), Class::Arg)))
}
