//! Runs the servers of this process's windows: in every progress call, and on the progress thread while the
//! program makes none.
//!
//! The thread lives only as long as some window needs messages. It polls the lanes and the servers, but no task,
//! so it never runs a user's code. While the program itself polls, the thread does not even listen, which would
//! make every message wake it.

use std::pin::Pin;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Poll;
use std::thread;
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow};
use rmpi_transport::LANES;

use super::hold;
use super::listener::Listener;
use super::server::Server;
use crate::base::lock;
use crate::runtime::engine::{self, Engine};
use crate::runtime::stall_watch;
use crate::runtime::stall_watch::{StallWatch, WaitReason};
use crate::runtime::{job, process, progress, task};

use crate::{Result, Tag, error};

/// How long the thread stands back after the program has polled. It is the delay that an origin may see when its
/// target starts to compute. Less would interrupt the program more often.
const NAP: Duration = Duration::from_millis(1);
/// The longest sleep. Nothing else ends a reader's courtesy, or shows that MPI has been finalised.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

type Listening = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

struct Service {
    /// The run of each lane's listener, while the lane has servers.
    listening: [Option<Listening>; LANES],
    /// The thread ends when it finds no server, and says so here.
    has_thread: bool,
}

/// Its lock also keeps the listeners from being polled while a server is added or removed.
static SERVICE: Mutex<Service> =
    Mutex::new(Service { listening: [const { None }; LANES], has_thread: false });
static LISTENERS: [Listener; LANES] = [const { Listener::new() }; LANES];
/// One of the program's threads has polled since the progress thread last looked.
static ATTENDED: AtomicBool = AtomicBool::new(false);

/// Polls that had a packet or a timeout to serve, which `MPI_T` shows.
pub(crate) static SERVER_POLLS: AtomicU64 = AtomicU64::new(0);

impl Service {
    /// Advances the listeners that have work. Returns whether any listener is left.
    fn advance(&mut self) -> bool {
        let mut ended = false;
        for (listening, listener) in self.listening.iter_mut().zip(&LISTENERS) {
            let Some(run) = listening.as_mut().filter(|_| listener.has_work()) else { continue };
            SERVER_POLLS.fetch_add(1, Relaxed);
            if let Poll::Ready(outcome) = task::step(run.as_mut()) {
                // No call could return this failure.
                outcome.unwrap_or_else(|cause| {
                    job::fail(format_args!("as the target of a one-sided operation: {cause}"))
                });
                (*listening, ended) = (None, true);
            }
        }
        let running = self.listening.iter().any(Option::is_some);
        if ended && !running {
            task::set_hook(attend, false);
            progress::wake_threads();
        }
        running
    }
}

/// Names a running server. If this is dropped, the server runs on.
pub(super) struct Registration {
    lane: usize,
    number: Tag,
}

/// Keeps `server` running until it is retired.
pub(super) fn start(server: Server) -> Result<Registration> {
    lock::engage();
    let mut service = hold(&SERVICE);
    if !service.has_thread {
        spawn().map_err(|cause| error!(Other, "cannot start the progress thread: {cause}"))?;
        service.has_thread = true;
    }
    let lane = server.lane();
    let number = LISTENERS[lane].add(server);
    service.listening[lane].get_or_insert_with(|| Box::pin(LISTENERS[lane].run(lane)));
    task::set_hook(attend, true);
    service.advance();
    Ok(Registration { lane, number })
}

impl Registration {
    /// The tag with which origins send packets to the server.
    pub fn number(&self) -> Tag {
        self.number
    }

    /// Stops a server that no origin will send to again, and waits until it has let go of the window's memory.
    pub fn retire(self) {
        progress::wait_until(|| {
            let mut service = hold(&SERVICE);
            let removed = LISTENERS[self.lane].remove(self.number);
            if removed {
                service.advance();
            }
            removed
        });
    }
}

/// The program's share of the work.
fn attend() {
    ATTENDED.store(true, Relaxed);
    if LISTENERS[..engine::get().lanes.len()].iter().any(Listener::has_work) {
        hold(&SERVICE).advance();
    }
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
    let (_service, mut vigil) = (stall_watch::mark_progress_thread(), None);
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
            if !happened && !vigil.get_or_insert_with(StallWatch::begin).check(WaitReason::Pending) {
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
