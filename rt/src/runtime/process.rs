//! This process's place in its job, from initialisation to finalisation.

use std::fmt::Display;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use rmpi_control::ProcessName;
use rmpi_control::bootstrap::{Bootstrap, JobInfo};
use rmpi_transport::{Fabric, Options, Peer, SegmentServer};

use crate::base::lock;
use crate::base::settings::Settings;
use crate::pt2pt::exit_barrier;
use crate::runtime::cards::Cards;
use crate::runtime::engine::{self, Engine};
pub use crate::runtime::job::abort;
use crate::runtime::{connected_jobs, job, progress};
use crate::tools::debug;
use crate::tools::debug::need::WaitReason;
use crate::tools::debug::vigil::StallWatch;
use crate::{Error, Result, dpm, ensure, error};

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

impl ThreadLevel {
    /// Every level, from the lowest.
    pub const ALL: [ThreadLevel; 4] = [Self::Single, Self::Funneled, Self::Serialized, Self::Multiple];

    /// The name of its constant.
    pub fn name(self) -> String {
        format!("MPI_THREAD_{self:?}").to_uppercase()
    }
}

/// A process that has joined its job.
pub struct Process {
    bootstrap: &'static Bootstrap,
    engine: &'static Engine,
    job: &'static JobInfo,
    settings: Settings,
    cards: Cards,
}

static PROCESS: OnceLock<Process> = OnceLock::new();
/// The ID of the process, once it has begun to join its job. A thread may still be at work on [`PROCESS`].
static PID: OnceLock<u32> = OnceLock::new();
/// Every user of MPI that there has been has ended. Another may come.
static FINALIZED: AtomicBool = AtomicBool::new(false);

/// How many use MPI: the world model, and each session.
fn users() -> MutexGuard<'static, usize> {
    static USERS: Mutex<usize> = Mutex::new(0);
    USERS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn explain(cause: impl Display) -> Error {
    error!(Other, "{cause}")
}

/// Adds the world model as a user of MPI, and waits until every process of the job has joined it.
pub fn init(level: ThreadLevel) -> Result<()> {
    let mut server = None;
    add_user(level, |bootstrap, settings, threaded| {
        let process;
        (process, server) = Process::open(bootstrap, settings, threaded)?;
        PROCESS.get_or_init(|| process);
        Ok(())
    })?;
    server.map_or(Ok(()), SegmentServer::serve).map_err(explain)?;
    get()?.cards.await_all()
}

/// Adds a session as a user of MPI. It waits for no other process: a thread does what needs them.
pub(crate) fn init_locally(level: ThreadLevel) -> Result<()> {
    add_user(level, |bootstrap, settings, threaded| {
        if bootstrap.job().is_none() {
            // Under PMI even the job's key and hosts come from an exchange among all.
            return in_background(move || {
                let (process, server) = Process::open(bootstrap, settings, threaded)?;
                server.map_or(Ok(()), SegmentServer::serve).map_err(explain)?;
                process.cards.await_all()?;
                PROCESS.get_or_init(|| process);
                Ok(())
            });
        }
        let (process, server) = Process::open(bootstrap, settings, threaded)?;
        PROCESS.get_or_init(|| process);
        server.map_or(Ok(()), |server| in_background(|| server.serve().map_err(explain)))
    })
}

/// Starts a thread whose failure ends the job.
fn in_background(work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    let run = || work().unwrap_or_else(|error| job::fail(format_args!("MPI_Session_init: {error}")));
    let thread = dpm::without_signals(|builder| builder.spawn(run));
    thread.map(drop).map_err(|cause| error!(Other, "cannot start a thread: {cause}"))
}

/// Counts a user of MPI, and makes MPI safe for the threads that `level` allows. For the first user, `join`
/// sees to it that [`PROCESS`] gets set.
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
        join(job::join()?, Settings::read()?, threaded)?;
        PID.get_or_init(std::process::id);
        // The linker keeps only what is used.
        std::hint::black_box(&AT_EXIT);
    }
    debug::start(threaded);
    *users += 1;
    FINALIZED.store(false, Release);
    Ok(())
}

/// Whether MPI has a user besides the one that asks.
pub(crate) fn is_shared() -> bool {
    *users() > 1
}

/// Undoes one [`init`], and waits for nobody.
pub(crate) fn release() {
    let mut users = users();
    *users -= 1;
    if *users == 0 {
        dpm::close_all();
    }
    FINALIZED.store(*users == 0, Release);
}

/// Undoes the world model's [`init`], once every process of the job has come here. Unless a session is open,
/// it also waits for the processes of other jobs that are still connected.
pub fn finalize() -> Result<()> {
    leave_job(get()?.bootstrap)?;
    let parted = if is_shared() { Ok(()) } else { exit_barrier::part(|tie| tie.spans_jobs) };
    release();
    parted
}

/// Waits until every process of the job has come here, and serves those that have not.
fn leave_job(bootstrap: &Bootstrap) -> Result<()> {
    debug::finish();
    job::begin_ending();
    bootstrap.begin_finalize().map_err(explain)?;
    let (mut nap, mut vigil) = (FINALIZE_NAPS.0, None);
    loop {
        while progress::poll_thoroughly() {
            (nap, vigil) = (FINALIZE_NAPS.0, None);
        }
        if nap == FINALIZE_NAPS.1 {
            vigil.get_or_insert_with(StallWatch::begin).look(WaitReason::Finalize);
        }
        if bootstrap.finalized(nap).map_err(explain)? {
            return Ok(());
        }
        nap = (nap * 2).min(FINALIZE_NAPS.1);
    }
}

/// Unlike a handler of `atexit`, it runs after all of the program's own, which may still end sessions.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

/// Only an exit shows that no further session will come, so this is where the sessions model ends.
/// Spawned jobs may run on until here.
extern "C" fn at_exit() {
    // A forked child is no member of the job.
    if PID.get() != Some(&std::process::id()) {
        return;
    }
    if !FINALIZED.load(Acquire) {
        // The launcher reports an early exit only until the process has left the job.
        if !job::is_ending() {
            return;
        } else if connected_jobs::any() {
            job::fail("exited without calling MPI_Session_finalize");
        }
    }
    let left = if job::is_ending() { Ok(()) } else { leave_job(PROCESS.wait().bootstrap) };
    left.and_then(|()| exit_barrier::part(|_| true)).unwrap_or_else(|error| job::fail(error));
    dpm::wait_for_children();
}

/// The process, between initialisation and finalisation.
#[inline]
pub fn get() -> Result<&'static Process> {
    ensure!(!FINALIZED.load(Acquire), Other, "MPI has been finalised");
    PROCESS.get().map_or_else(await_process, Ok)
}

/// Waits for the thread that a session has started to join the job, if there is one.
#[cold]
fn await_process() -> Result<&'static Process> {
    me().map(|_| PROCESS.wait())
}

/// This process, between initialisation and finalisation. Unlike [`get`], it never waits for others to start.
pub fn me() -> Result<Peer> {
    ensure!(!FINALIZED.load(Acquire), Other, "MPI has been finalised");
    ensure!(PID.get().is_some(), Other, "MPI has not been initialised. Call MPI_Init first");
    Ok(job::me())
}

impl Process {
    fn open(
        bootstrap: &'static Bootstrap,
        settings: Settings,
        threaded: bool,
    ) -> Result<(Process, Option<SegmentServer>)> {
        // The checks rely on one order of messages between each pair.
        let threaded = threaded && !settings.check;
        let options = Options { tcp_only: settings.tcp_only, checksum: settings.checksum, threaded };
        let job = bootstrap.await_job().map_err(explain)?;
        let (fabric, ports, server) = Fabric::open(bootstrap, options).map_err(explain)?;
        let engine = engine::start(fabric, ports, job.size as usize, settings.checksum);
        Ok((Process { bootstrap, engine, job, settings, cards: Cards::new(bootstrap, job) }, server))
    }

    /// Waits until these distinct processes have joined the job, and makes them reachable. Those of other
    /// jobs are so already.
    pub(crate) fn await_peers(&self, peers: &[Peer]) -> Result<()> {
        self.cards.await_some(peers.iter().copied().filter(|&peer| self.is_ours(peer)))
    }

    /// What the launcher has said about the job.
    #[inline]
    pub fn job(&self) -> &JobInfo {
        self.job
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
        if self.is_ours(peer) {
            return ProcessName { job: self.job().id, index: peer.0 };
        }
        connected_jobs::name_of(peer).expect("a peer of another job is numbered when its name is learnt")
    }

    /// The peer that has a name.
    pub fn peer_of(&self, name: ProcessName) -> Result<Peer> {
        let ours = name.job == self.job().id && name.index < self.job().size;
        ours.then_some(Peer(name.index)).or_else(|| connected_jobs::peer_of(name)).ok_or_else(|| {
            error!(Other, "process {} of job {:x} is not connected to this one", name.index, name.job.0)
        })
    }

    #[inline]
    fn is_ours(&self, peer: Peer) -> bool {
        peer.0 < self.job().size
    }

    /// Whether any of `peers` belongs to another job. All of them get the same answer if this one is among them.
    pub fn spans_jobs(&self, peers: &[Peer]) -> bool {
        connected_jobs::has_reached_out() && !peers.iter().all(|&peer| self.is_ours(peer))
    }

    /// Whether messages to a peer go through shared memory.
    #[inline]
    pub fn shares_memory(&self, peer: Peer) -> bool {
        self.engine.fabric.shares_memory(peer)
    }

    /// The number of a peer's host. The processes of other jobs all count as one further host.
    #[inline]
    pub fn host_of(&self, peer: Peer) -> u32 {
        self.job().host_of.get(peer.index()).copied().unwrap_or(u32::MAX)
    }

    /// Whether a host has more of the job's processes than cores. All processes get the same answer.
    #[inline]
    pub fn crowded(&self, host: u32) -> bool {
        self.engine.fabric.is_crowded(host)
    }

    /// The number of lanes that all of `peers` have. All of them get the same answer. Processes of different
    /// jobs share one lane.
    pub fn lanes_among(&self, peers: &[Peer]) -> usize {
        let lanes = |&peer: &Peer| if self.is_ours(peer) { self.engine.fabric.lanes_of(peer) } else { 1 };
        if self.engine.lanes.len() == 1 { 1 } else { peers.iter().map(lanes).min().unwrap_or(1).max(1) }
    }

    /// Ends the sleep of a peer that shares memory with this process, after a change that it may wait for.
    #[inline]
    pub fn wake(&self, peer: Peer) {
        self.engine.fabric.wake(peer);
    }
}
