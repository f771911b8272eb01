//! Counts the users of MPI, which are the world model and each session. The first one starts the process, and its
//! exit ends it.

use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use rmpi_control::bootstrap::Bootstrap;
use rmpi_transport::{Port, SegmentServer};

use super::hooks;
use crate::base::lock;
use crate::base::settings::Settings;
use crate::base::threads::without_signals;
use crate::object::errhandler;
use crate::pt2pt::exit_barrier;
use crate::runtime::process::{self, Process, ThreadLevel, explain};
use crate::runtime::request::wakers;
use crate::runtime::stall_watch::{self, StallWatch, WaitReason};
use crate::runtime::{connected_jobs, debugger, engine, instrumentation, job, progress, repairs};
use crate::tools::{crash, profile};
use crate::{Result, dpm, error};

/// The first and the longest wait for the launcher between two polls of the lanes, while a process finalises. Peers
/// may still need its data, and their messages do not end that wait.
const FINALIZE_POLL_INTERVALS: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(20));

/// The ID of the process, once it has begun to join its job.
static PID: OnceLock<u32> = OnceLock::new();

/// How many use MPI: the world model, and each session.
fn users() -> MutexGuard<'static, usize> {
    static USERS: Mutex<usize> = Mutex::new(0);
    lock::hold(&USERS)
}

/// Adds the world model as a user of MPI, and waits until every process of the job has joined it.
pub(super) fn add_world(level: ThreadLevel) -> Result<()> {
    let mut server = None;
    add_user(level, |bootstrap, settings, threaded| {
        let process;
        (process, server) = Process::open(bootstrap, settings, threaded)?;
        process.publish();
        Ok(())
    })?;
    server.map_or(Ok(()), SegmentServer::serve).map_err(explain)?;
    process::get()?.await_all_peers()?;
    debugger::await_attachment();
    Ok(())
}

/// Adds a session as a user of MPI. It waits for no other process: a thread does what needs them.
pub(super) fn add_session(level: ThreadLevel) -> Result<()> {
    add_user(level, |bootstrap, settings, threaded| {
        if bootstrap.job().is_none() {
            // Under PMI and PMIx even the job's key and hosts come from an exchange among all.
            return in_background(move || {
                let (process, server) = Process::open(bootstrap, settings, threaded)?;
                server.map_or(Ok(()), SegmentServer::serve).map_err(explain)?;
                process.await_all_peers()?;
                process.publish();
                Ok(())
            });
        }
        let (process, server) = Process::open(bootstrap, settings, threaded)?;
        process.publish();
        server.map_or(Ok(()), |server| in_background(|| server.serve().map_err(explain)))
    })
}

/// Starts a thread whose failure ends the job.
fn in_background(work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    lock::engage_from_any_thread();
    let run = || work().unwrap_or_else(|error| job::fail(format_args!("MPI_Session_init: {error}")));
    let thread = without_signals("rmpi", |builder| builder.spawn(run));
    thread.map(drop).map_err(|cause| error!(Other, "cannot start a thread: {cause}"))
}

/// Counts a user of MPI, and makes MPI safe for the threads that `level` allows. For the first user, `join`
/// must see to it that [`Process::publish`] is called.
fn add_user(
    level: ThreadLevel,
    join: impl FnOnce(&'static Bootstrap, Settings, bool) -> Result<()>,
) -> Result<()> {
    let mut users = users();
    let threaded = level == ThreadLevel::Multiple;
    if threaded {
        lock::engage();
    }
    if PID.get().is_none() {
        lock::engage_unless_it_can_wait();
        hooks::install();
        let bootstrap = job::join()?;
        crash::watch(bootstrap.index())?;
        errhandler::initial_position()?;
        join(bootstrap, Settings::read()?, threaded)?;
        process::mark_joining();
        PID.get_or_init(std::process::id);
        // The linker keeps only what is used.
        std::hint::black_box(&AT_EXIT);
    }
    if threaded {
        stall_watch::allow_threads();
    }
    if instrumentation::is_wanted() {
        profile::start();
        instrumentation::turn_on();
    }
    *users += 1;
    process::set_finalized(false);
    Ok(())
}

/// Whether MPI has a user besides the one that asks.
pub(super) fn is_shared() -> bool {
    *users() > 1
}

/// Removes one user, and waits for nobody.
pub(super) fn remove() {
    let mut users = users();
    *users -= 1;
    if *users == 0 {
        dpm::close_all();
    }
    process::set_finalized(*users == 0);
}

/// Removes the world model as a user, once every process of the job has come here. Unless a session is open,
/// it also waits for the processes of other jobs that are still connected.
pub(super) fn remove_world() -> Result<()> {
    let bootstrap = process::get()?.bootstrap();
    leave_job(bootstrap)?;
    let disconnected =
        if is_shared() { Ok(()) } else { exit_barrier::disconnect(|set| set.spans_jobs, true) };
    repairs::report();
    // An open session may yet need the launcher, to find a peer.
    let left = if is_shared() { Ok(()) } else { bootstrap.leave(true).map_err(explain) };
    remove();
    disconnected.and(left)
}

/// Waits until every process of the job has come here, and serves those that have not.
fn leave_job(bootstrap: &Bootstrap) -> Result<()> {
    if instrumentation::is_on() {
        profile::finish()?;
    }
    job::begin_ending();
    bootstrap.begin_finalize().map_err(explain)?;
    let (mut interval, mut watch) = (FINALIZE_POLL_INTERVALS.0, None);
    loop {
        while progress::poll_thoroughly() {
            (interval, watch) = (FINALIZE_POLL_INTERVALS.0, None);
        }
        if interval == FINALIZE_POLL_INTERVALS.1 {
            watch.get_or_insert_with(StallWatch::begin).check(WaitReason::Finalize);
        }
        if bootstrap.finalized(interval).map_err(explain)? {
            return Ok(());
        }
        interval = (interval * 2).min(FINALIZE_POLL_INTERVALS.1);
    }
}

/// Waits until no peer can need a message sent again. One that is stopped gets the host timeout.
fn linger() {
    let may_exit = || engine::get().lanes.iter().all(|lane| lane.lock().transport().may_exit());
    if !may_exit() {
        let deadline = Instant::now() + process::wait().settings().policy.timeout;
        progress::wait_until(|| may_exit() || Instant::now() > deadline);
    }
}

/// Unlike a handler of `atexit`, it runs after all of the program's own, which may still end sessions.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

/// Ends the sessions model, which can happen only at exit, since until then the program may open another session.
/// It also waits for the jobs that this process has spawned.
extern "C" fn at_exit() {
    // A forked child is no member of the job.
    if PID.get() != Some(&std::process::id()) {
        return;
    }
    if !process::is_finalized() {
        // The launcher reports an early exit only until the process has left the job.
        if !job::is_ending() {
            return job::report_early_exit();
        } else if connected_jobs::any_connected() {
            job::fail("exited without calling MPI_Session_finalize");
        }
    }
    // No future is woken, since the program has ended.
    std::mem::forget(wakers::stop());
    let had_left = job::is_ending();
    let left = if had_left { Ok(()) } else { leave_job(process::wait().bootstrap()) };
    engine::get().for_each_port(Port::prepare_to_exit);
    left.and_then(|()| exit_barrier::disconnect(|_| true, !had_left))
        .unwrap_or_else(|error| job::fail(error));
    linger();
    repairs::report();
    engine::get().for_each_port(Port::close);
    process::wait().bootstrap().leave(false).unwrap_or_else(|error| job::fail(error));
    dpm::wait_for_children();
}
