//! Runs the servers of this process's windows: in every progress call, and on the progress thread while the
//! program makes none.
//!
//! The thread lives only as long as some window needs messages. It polls the lanes and the servers, but no task,
//! so it never runs a user's code. While the program itself polls, the thread does not even listen, which would
//! make every message wake it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::thread;
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow};

use super::hold;
use super::home::Home;
use crate::debug::{self, need::Need, vigil::Vigil};
use crate::engine::{self, Engine};
use crate::request::Request;
use crate::status::Status;
use crate::{Result, error, job, lock, process, progress, task};

/// How long the thread stands back after the program has polled. It is the delay that an origin may see when its
/// target starts to compute. Less would interrupt the program more often.
const NAP: Duration = Duration::from_millis(1);
/// The longest sleep. Nothing else ends a reader's courtesy, or shows that MPI has been finalised.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

type Server = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

/// The task and the thread each end when they find no server, and say so here.
struct Service {
    servers: Vec<(Arc<Home>, Server)>,
    has_task: bool,
    has_thread: bool,
}

static SERVICE: Mutex<Service> =
    Mutex::new(Service { servers: Vec::new(), has_task: false, has_thread: false });
/// One of the program's threads has polled since the progress thread last looked.
static ATTENDED: AtomicBool = AtomicBool::new(false);

impl Service {
    /// Advances every server. Returns whether any is left.
    fn advance(&mut self) -> bool {
        self.servers.retain_mut(|(home, server)| {
            let Poll::Ready(outcome) = task::step(server.as_mut()) else { return true };
            outcome.unwrap_or_else(|cause| {
                job::fail(format_args!("as the target of a one-sided operation: {cause}"))
            });
            home.stopped.store(true, Release);
            progress::wake_threads();
            false
        });
        !self.servers.is_empty()
    }
}

/// Keeps `server` running until [`retire`] is called on its home.
pub(super) fn start(
    home: Arc<Home>,
    server: impl Future<Output = Result<()>> + Send + 'static,
) -> Result<()> {
    lock::engage();
    let mut service = hold(&SERVICE);
    if !service.has_thread {
        spawn().map_err(|cause| error!(Other, "cannot start the progress thread: {cause}"))?;
        service.has_thread = true;
    }
    service.servers.push((home, Box::pin(server)));
    service.advance();
    let has_task = std::mem::replace(&mut service.has_task, true);
    drop(service);
    if has_task { Ok(()) } else { Request::spawn(poll_fn(|_| attend()))?.free() }
}

/// Stops a server that no origin will send to again, and waits until it has let go of the window's memory.
pub(super) fn retire(home: &Home) {
    home.stopping.store(true, Relaxed);
    progress::wait_until(|| home.stopped.load(Acquire));
}

/// The program's share of the work.
fn attend() -> Poll<Status> {
    ATTENDED.store(true, Relaxed);
    let mut service = hold(&SERVICE);
    service.has_task = service.advance();
    if service.has_task { Poll::Pending } else { Poll::Ready(Status::EMPTY) }
}

fn spawn() -> std::io::Result<()> {
    // The thread inherits the mask, so no signal can reach it even as it starts.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let body = || {
        std::panic::catch_unwind(run).unwrap_or_else(|_| job::fail("internal error in the progress thread"))
    };
    let spawned = thread::Builder::new().name("rmpi-progress".into()).spawn(body);
    mask.thread_set_mask()?;
    spawned.map(drop)
}

fn run() {
    let Engine { fabric, lanes, .. } = engine::get();
    let wants_room = || lanes.iter().any(|lane| lane.lock().wants_room());
    // Returns whether a lane has done something, or `None` when the thread is to end.
    let advance = || {
        let happened = lanes.iter().fold(false, |any, lane| lane.lock().poll(true) | any);
        let mut service = hold(&SERVICE);
        service.has_thread = service.advance();
        service.has_thread.then_some(happened)
    };
    // The deadlock detector must know that this thread, too, has found nothing to do.
    let (_service, mut vigil) = (debug::serve_on_this_thread(), None);
    while process::get().is_ok() {
        if ATTENDED.swap(false, Relaxed) {
            thread::sleep(NAP);
            continue;
        }
        let Some(mut happened) = advance() else { return };
        if !happened {
            let wanted_room = wants_room();
            let sleep = fabric.prepare_to_sleep(wanted_room);
            let Some(meanwhile) = advance() else { return };
            happened = meanwhile || (!wanted_room && wants_room());
            if !happened && !vigil.get_or_insert_with(Vigil::begin).look(Need::Pending) {
                sleep.begin(
                    lanes.iter().filter_map(|lane| lane.lock().alarm()).min().unwrap_or(LONGEST_SLEEP),
                );
            }
        }
        if happened {
            vigil = None;
        }
    }
    hold(&SERVICE).has_thread = false;
}
