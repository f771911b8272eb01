//! Runs the point-to-point protocol of `rmpi_proto` on this process's ports, for any number of threads.
//!
//! A process has one [`Lane`], or several if its threads communicate at once. Each has its own port, queues and
//! lock, and a communicator keeps to one. So threads contend for a lock only if their communicators share a lane,
//! or when one of them polls the other lanes.

mod errors;
mod failure;
mod flush_timer;
mod foreign_peers;
pub(crate) mod link_keeper;

use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use rmpi_control::bootstrap::JobInfo;
pub(crate) use rmpi_proto::{
    Awaited, EAGER_LIMIT, Envelope, Pending, QueueLengths, RequestState, Unreceived,
};
use rmpi_proto::{Config, RequestTable, credit_among};
pub use rmpi_proto::{Mode, RequestId};
use rmpi_transport::{Fabric, Peer, Port};

use self::failure::ThisProcess;
use crate::base::lock::{self, Guard, Lock};

type Lane = rmpi_proto::Lane<Port>;

/// The handle table of requests.
pub(crate) static REQUESTS: RequestTable = RequestTable::new();
static ENGINE: OnceLock<Engine> = OnceLock::new();

pub(crate) struct Engine {
    pub fabric: Fabric,
    pub lanes: Box<[SharedLane]>,
}

impl Engine {
    /// Tells the lanes that a peer is dead. Only the first has the processes of other jobs.
    pub fn fail_peer(&self, peer: Peer) {
        let lanes = if peer.0 < super::job::size() { &self.lanes[..] } else { &self.lanes[..1] };
        lanes.iter().for_each(|lane| lane.lock().fail_peer(peer));
    }

    pub fn for_each_port(&self, work: impl Fn(&mut Port)) {
        self.lanes.iter().for_each(|lane| work(lane.lock().transport()));
    }
}

/// Starts the engine. A process does so once.
pub(crate) fn start(fabric: Fabric, ports: Vec<Port>, job: &JobInfo, checksum: bool) -> &'static Engine {
    let lane = |(index, mut port): (usize, Port)| {
        port.set_flush_timer(flush_timer::start);
        let config = Config { me: Peer(job.index), index, eager_limit: EAGER_LIMIT };
        let mut lane = Lane::new(port, config, &REQUESTS, Box::new(ThisProcess));
        lane.join_job(job.size as usize, credit_among(job.size as usize), checksum);
        SharedLane(Lock::new(lane))
    };
    ENGINE.get_or_init(|| Engine { fabric, lanes: ports.into_iter().enumerate().map(lane).collect() })
}

/// The engine, if it has been started.
#[inline(always)]
pub(crate) fn try_get() -> Option<&'static Engine> {
    ENGINE.get()
}

/// The engine, for callers that hold a request or a channel, and so know that it runs.
#[inline(always)]
pub(crate) fn get() -> &'static Engine {
    try_get().expect("requests and channels come from a running engine")
}

/// A lane and its lock, on cache lines of their own.
#[repr(align(128))]
pub(crate) struct SharedLane(Lock<Lane>);

impl SharedLane {
    #[inline(always)]
    pub fn lock(&self) -> LaneGuard<'_> {
        LaneGuard(self.0.lock())
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<LaneGuard<'_>> {
        self.0.try_lock().map(LaneGuard)
    }
}

/// Wakes the process's sleeping threads if its holder has done something that they may wait for.
pub(crate) struct LaneGuard<'a>(Guard<'a, Lane>);

impl Deref for LaneGuard<'_> {
    type Target = Lane;

    #[inline(always)]
    fn deref(&self) -> &Lane {
        &self.0
    }
}

impl DerefMut for LaneGuard<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Lane {
        &mut self.0
    }
}

impl Drop for LaneGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if lock::is_engaged() && self.take_wakeup() {
            wake_threads();
        }
    }
}

#[inline(never)]
fn wake_threads() {
    get().fabric.wake_threads();
}
