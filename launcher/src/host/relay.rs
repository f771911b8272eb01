//! Passes each signal on to a host's ranks once, however many of the job's processes it was sent to.
//!
//! `kill` signals one of rmpirun's two processes, and `pkill rmpirun` both, on one host or on all. A scheduler may
//! signal every process of the job, and then the ranks have the signal already. To tell that case from the others,
//! the host keeps a *witness*: an idle child that is not called rmpirun, and that dies of what all processes get.

use std::io::{self, PipeWriter};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use rmpi_control::agent_protocol::Termination;
use rmpi_control::log;

use crate::sys::process::{Child, Spawn};
use crate::sys::supervisor::Route;

/// How long a sender may take to go through the job's processes. A signal is held back for so long.
pub const SIGNAL_SPREAD: Duration = Duration::from_millis(100);
/// For how long the same signal counts as a copy if it comes by another route.
pub const COPY_WINDOW: Duration = Duration::from_secs(1);
/// How old a job is when it gets its witness, so that starting a job costs no further process.
const WITNESS_DELAY: Duration = Duration::from_millis(100);

struct Witness {
    child: Child,
    /// It reads this pipe, to which nothing is written.
    _input: PipeWriter,
}

impl Witness {
    fn start() -> io::Result<Witness> {
        let (reader, _input) = io::pipe()?;
        let spawn = Spawn {
            path: c"/bin/sh",
            argv: &[c"sh", c"-c", c"read line", c"signal-witness"].map(Into::into),
            environment: vec![],
            stdio: [reader.as_fd(); 3],
            directory: Some(c"/"),
            cpus: None,
            detached: false,
        };
        Ok(Witness { child: spawn.start()?, _input })
    }
}

/// A signal, with its copies.
struct Arrival {
    signal: Signal,
    at: Instant,
    routes: Vec<Route>,
    /// Whether it has yet to be passed to the ranks.
    is_held: bool,
}

pub struct Relay {
    arrivals: Vec<Arrival>,
    /// For how long the same signal counts as a copy even if it comes by the same route.
    repeat_window: Duration,
    witness: Option<Witness>,
    witness_at: Option<Instant>,
}

impl Relay {
    /// The launcher of a job that `is_spawned` gets by one route both its own signals and those passed to its parent.
    pub fn new(is_spawned: bool) -> Relay {
        let repeat_window = if is_spawned { COPY_WINDOW } else { SIGNAL_SPREAD };
        Relay { arrivals: vec![], repeat_window, witness: None, witness_at: None }
    }

    pub fn ranks_started(&mut self, now: Instant) {
        self.witness_at = Some(now + WITNESS_DELAY);
    }

    pub fn ranks_ended(&mut self) {
        (self.witness, self.witness_at) = (None, None);
    }

    /// Takes a signal. Returns whether the hosts below have yet to be told of it.
    pub fn take(&mut self, signal: Signal, route: Route, now: Instant) -> bool {
        self.arrivals.retain(|earlier| {
            let window = if earlier.routes.contains(&route) { self.repeat_window } else { COPY_WINDOW };
            earlier.signal != signal || earlier.is_held || now < earlier.at + window
        });
        let place = self.arrivals.iter().position(|earlier| earlier.signal == signal).unwrap_or_else(|| {
            self.arrivals.push(Arrival { signal, at: now, routes: vec![], is_held: true });
            self.arrivals.len() - 1
        });
        let arrival = &mut self.arrivals[place];
        let is_news = arrival.routes.iter().all(|route| *route == Route::Witness);
        arrival.is_held &= route != Route::Witness;
        arrival.routes.push(route);
        is_news
    }

    /// If the witness has died by the `deadline`, takes the signal that killed it, and has it replaced.
    pub fn reap_witness(&mut self, deadline: Instant) {
        let Some(end) = self.witness.as_mut().and_then(|witness| witness.child.reap(deadline)) else {
            return;
        };
        self.witness = None;
        if let Termination::Signal(number) = end {
            let now = Instant::now();
            self.witness_at = Some(now);
            if let Ok(signal) = Signal::try_from(number) {
                self.take(signal, Route::Witness, now);
            }
        }
    }

    /// Returns the signals that the ranks are to get now.
    pub fn advance(&mut self, now: Instant) -> Vec<Signal> {
        let is_due = |arrival: &Arrival| arrival.is_held && arrival.at + SIGNAL_SPREAD <= now;
        if let Some(witness) = self.witness.as_ref().filter(|_| self.arrivals.iter().any(is_due)) {
            // On a busy host it may not have had a turn to die. Its status names the first fatal signal all the same.
            witness.child.signal(Signal::SIGKILL);
            self.reap_witness(now + COPY_WINDOW);
        }
        if self.witness_at.take_if(|at| *at <= Instant::now()).is_some() {
            let started = Witness::start().inspect_err(|cause| log!(debug, "no witness of signals: {cause}"));
            self.witness = started.ok();
        }
        let release = |arrival: &mut Arrival| {
            arrival.is_held = false;
            arrival.signal
        };
        self.arrivals.iter_mut().filter(|arrival| is_due(arrival)).map(release).collect()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let held = self.arrivals.iter().filter(|arrival| arrival.is_held);
        held.map(|arrival| arrival.at + SIGNAL_SPREAD).chain(self.witness_at).min()
    }

    pub fn owns(&self, pid: Pid) -> bool {
        self.witness.as_ref().is_some_and(|witness| witness.child.pid() == pid)
    }
}
