//! This process's place in its job, from initialisation to finalisation.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use rmpi_transport::bootstrap::{Bootstrap, JobInfo};
use rmpi_transport::{Fabric, Options, Peer, ProcessName};

use crate::engine::{self, Engine};
pub use crate::job::abort;
use crate::settings::Settings;
use crate::{Result, ensure, error, job, lock, progress};

/// How long a finalising process waits for the launcher between looks at its lanes, at first and at
/// last. Peers may still need its data, and nothing but this wakes it for them.
const FINALIZE_NAPS: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(20));

/// How a program's threads use MPI. The numbers are those of the standard ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(i32)]
pub enum ThreadLevel {
    /// There is one thread.
    Single = 0,
    /// Only the main thread calls MPI.
    Funneled = 1024,
    /// One thread at a time calls MPI.
    Serialized = 2048,
    /// Any threads call MPI at any time.
    Multiple = 4096,
}

/// A process that has joined its job.
pub struct Process {
    bootstrap: &'static Bootstrap,
    engine: &'static Engine,
    settings: Settings,
}

static PROCESS: OnceLock<Process> = OnceLock::new();
static FINALIZED: AtomicBool = AtomicBool::new(false);

/// Joins the job, unless that has been done, and makes MPI safe for the threads that `level` allows.
pub fn init(level: ThreadLevel) -> Result<()> {
    static JOINING: Mutex<()> = Mutex::new(());
    let _one_at_a_time = JOINING.lock().unwrap_or_else(PoisonError::into_inner);
    ensure!(!FINALIZED.load(Acquire), Other, "MPI has been finalised, and cannot be initialised again");
    let threaded = level == ThreadLevel::Multiple;
    if threaded {
        lock::engage();
    }
    if PROCESS.get().is_none() {
        let bootstrap = job::join()?;
        let settings = Settings::read()?;
        let options = Options { tcp_only: settings.tcp_only, checksum: settings.checksum, threaded };
        let (fabric, ports) = Fabric::open(bootstrap, options).map_err(|cause| error!(Other, "{cause}"))?;
        let engine = engine::start(fabric, ports, bootstrap.job().size as usize, settings.checksum);
        PROCESS.get_or_init(|| Process { bootstrap, engine, settings });
    }
    Ok(())
}

/// Waits until every process of the job has come here, and serves those that have not.
pub fn finalize() -> Result<()> {
    let bootstrap = get()?.bootstrap;
    let explain = |cause| error!(Other, "{cause}");
    job::begin_ending();
    bootstrap.begin_finalize().map_err(explain)?;
    let mut nap = FINALIZE_NAPS.0;
    loop {
        while progress::poll_thoroughly() {
            nap = FINALIZE_NAPS.0;
        }
        if bootstrap.finalized(nap).map_err(explain)? {
            FINALIZED.store(true, Release);
            return Ok(());
        }
        nap = (nap * 2).min(FINALIZE_NAPS.1);
    }
}

/// The process, between initialisation and finalisation.
#[inline]
pub fn get() -> Result<&'static Process> {
    ensure!(!FINALIZED.load(Acquire), Other, "MPI has been finalised");
    PROCESS.get().ok_or_else(|| error!(Other, "MPI has not been initialised. Call MPI_Init first"))
}

impl Process {
    /// What the launcher has said about the job.
    #[inline]
    pub fn job(&self) -> &JobInfo {
        self.bootstrap.job()
    }

    /// The job's settings.
    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// This process.
    #[inline]
    pub fn me(&self) -> Peer {
        Peer(self.job().index)
    }

    /// The name by which other processes know a peer.
    pub fn name_of(&self, peer: Peer) -> ProcessName {
        ProcessName { job: self.job().id, index: peer.0 }
    }

    /// The peer that has a name.
    pub fn peer_of(&self, name: ProcessName) -> Result<Peer> {
        let known = name.job == self.job().id && name.index < self.job().size;
        ensure!(known, Other, "process {} of job {:x} is not connected to this one", name.index, name.job.0);
        Ok(Peer(name.index))
    }

    /// Whether messages to a peer go through shared memory.
    #[inline]
    pub fn shares_memory(&self, peer: Peer) -> bool {
        self.engine.fabric.shares_memory(peer)
    }

    /// The number of a peer's host.
    #[inline]
    pub fn host_of(&self, peer: Peer) -> u32 {
        self.job().host_of[peer.index()]
    }

    /// Whether a host has more of the job's processes than cores. All processes get the same answer.
    #[inline]
    pub fn crowded(&self, host: u32) -> bool {
        self.engine.fabric.is_crowded(host)
    }

    /// The number of lanes, which is the same in all of the job's processes.
    #[inline]
    pub fn lanes(&self) -> usize {
        self.engine.lanes.len()
    }

    /// Ends the sleep of a peer that shares memory with this process, after a change that it may wait for.
    #[inline]
    pub fn wake(&self, peer: Peer) {
        self.engine.fabric.wake(peer);
    }
}
