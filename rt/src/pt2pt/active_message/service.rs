//! Runs the dispatchers: in every progress call, and on the progress thread while the program makes none.
//!
//! The thread lives only as long as some handler is registered. It polls the lanes and the dispatchers, but no task,
//! so it never runs a user's code. While the program itself polls, the thread sleeps on a timer and not on the
//! transport, where every message would wake it.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Poll;
use std::thread;
use std::time::Duration;

use rmpi_transport::LANES;

use super::dispatcher::{AWAITED, Awaited, Dispatcher};
use super::{Handler, Protocol};
use crate::base::lock::{self, hold};
use crate::base::threads::without_signals;
use crate::runtime::engine::{self, Engine};
use crate::runtime::stall_watch;
use crate::runtime::stall_watch::{StallWatch, WaitReason};
use crate::runtime::{failures, job, process, progress, task};

use crate::{Result, Tag, error};

/// How long the thread sleeps after the program has polled. It is the delay that an origin may see when its
/// target starts to compute. Less would interrupt the program more often.
const BACK_OFF: Duration = Duration::from_millis(1);
/// The longest sleep. Nothing else wakes the thread for a handler's timeout, or when MPI is finalised.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

type Running = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

struct Service {
    /// By lane and protocol, the run of each dispatcher that has handlers.
    running: [[Option<Running>; Protocol::COUNT]; LANES],
    /// The thread ends when it finds no handler, and says so here.
    has_thread: bool,
}

/// Its lock also keeps the dispatchers from being polled while a handler is added or removed.
static SERVICE: Mutex<Service> =
    Mutex::new(Service { running: [const { [const { None }; Protocol::COUNT] }; LANES], has_thread: false });

/// One of the program's threads has polled since the progress thread last looked.
static PROGRAM_HAS_POLLED: AtomicBool = AtomicBool::new(false);

/// Polls that had a packet or a timeout to serve, which `MPI_T` shows.
pub(crate) static SERVER_POLLS: AtomicU64 = AtomicU64::new(0);

impl Service {
    /// Advances the dispatchers that have work. Returns whether any is still running.
    fn advance(&mut self) -> bool {
        let mut ended = false;
        for (running, awaited) in self.running.as_flattened_mut().iter_mut().zip(AWAITED.as_flattened()) {
            let Some(run) = running.as_mut().filter(|_| awaited.has_work()) else { continue };
            SERVER_POLLS.fetch_add(1, Relaxed);
            if let Poll::Ready(outcome) = task::step(run.as_mut()) {
                // No call could return this failure.
                outcome.unwrap_or_else(|cause| {
                    job::fail(format_args!("as the target of a one-sided operation: {cause}"))
                });
                (*running, ended) = (None, true);
            }
        }
        let running = self.running.as_flattened().iter().any(Option::is_some);
        if ended && !running {
            task::enable_poll_hook(false);
            progress::wake_threads();
        }
        running
    }
}

/// Names a registered handler. If this is dropped, the handler runs on.
pub(crate) struct Registration<H> {
    lane: usize,
    number: Tag,
    handler: PhantomData<fn() -> H>,
}

/// Has `handler` serve its packets on a lane until it is unregistered.
pub(crate) fn register<H: Handler>(lane: usize, handler: H) -> Result<Registration<H>> {
    lock::engage_for_progress_thread();
    let mut service = hold(&SERVICE);
    if !service.has_thread {
        spawn().map_err(|cause| error!(Other, "cannot start the progress thread: {cause}"))?;
        rmpi_control::log!(debug, "started the progress thread");
        service.has_thread = true;
    }
    let number = Dispatcher::add(lane, handler);
    service.running[lane][H::PROTOCOL as usize].get_or_insert_with(|| Box::pin(Dispatcher::<H>::run(lane)));
    task::enable_poll_hook(true);
    service.advance();
    Ok(Registration { lane, number, handler: PhantomData })
}

impl<H: Handler> Registration<H> {
    /// The tag with which origins send packets to the handler.
    pub fn number(&self) -> Tag {
        self.number
    }

    /// Runs `work` on the handler, between two packets.
    pub fn visit<T>(&self, mut work: impl FnMut(&mut H) -> T) -> T {
        progress::wait(None, engine::Awaited::Anything, || {
            Dispatcher::visit(self.lane, self.number, &mut work)
        })
    }

    /// Drops a handler that no origin will send to again. If it is at work on a packet, this waits for that to end.
    pub fn unregister(self) {
        progress::wait_until(|| {
            let mut service = hold(&SERVICE);
            let removed = Dispatcher::<H>::remove(self.lane, self.number);
            if removed {
                service.advance();
            }
            removed
        });
    }
}

/// Serves packets from one of the program's threads. It is the hook of every progress call while a handler is registered.
pub(crate) fn poll_from_program() {
    PROGRAM_HAS_POLLED.store(true, Relaxed);
    if AWAITED[..engine::get().lanes.len()].as_flattened().iter().any(Awaited::has_work) {
        hold(&SERVICE).advance();
    }
}

fn spawn() -> std::io::Result<()> {
    let body = || {
        std::panic::catch_unwind(run).unwrap_or_else(|_| job::fail("internal error in the progress thread"))
    };
    without_signals("rmpi-progress", |builder| builder.spawn(body)).map(drop)
}

fn run() {
    let Engine { fabric, lanes, .. } = engine::get();
    let wants_room = || lanes.iter().any(|lane| lane.lock().wants_room());
    // Returns whether a lane has done something, or `None` when the thread is to end.
    let advance = || {
        let happened = lanes.iter().fold(false, |any, lane| lane.lock().poll(true) | any)
            | (failures::has_news() && failures::act_on_news());
        let mut service = hold(&SERVICE);
        service.has_thread = service.advance();
        service.has_thread.then_some(happened)
    };
    // The deadlock detector must know that this thread, too, has found nothing to do.
    let (_mark, mut watch) = (stall_watch::mark_progress_thread(), None);
    while process::get().is_ok() {
        if PROGRAM_HAS_POLLED.swap(false, Relaxed) {
            thread::sleep(BACK_OFF);
            continue;
        }
        let Some(mut happened) = advance() else { return };
        if !happened {
            let wanted_room = wants_room();
            let sleep = fabric.prepare_to_sleep(wanted_room);
            let Some(meanwhile) = advance() else { return };
            happened = meanwhile || (!wanted_room && wants_room());
            if !happened && !watch.get_or_insert_with(StallWatch::begin).check(WaitReason::Pending) {
                sleep.begin(
                    lanes.iter().filter_map(|lane| lane.lock().timeout()).min().unwrap_or(LONGEST_SLEEP),
                );
            }
        }
        if happened {
            watch = None;
        }
    }
    hold(&SERVICE).has_thread = false;
}
