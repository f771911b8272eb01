//! The processes of other jobs that this one knows, and the processes that it must wait for before it exits.
//!
//! The launcher keeps a job's processes alive until all have called `MPI_Finalize`. That does not cover a
//! communicator that spans jobs, or that comes from a session. Its members stay *connected* until they disconnect it,
//! or else run an exit barrier at their end. Every member counts the same communicators, so all agree on the connected
//! sets without a message.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rmpi_control::ProcessName;
use rmpi_transport::Peer;

use crate::Context;

/// The members of one or more communicators that keep them connected, in the order of their names.
pub(crate) struct ConnectedSet {
    pub members: Arc<[Peer]>,
    pub spans_jobs: bool,
    comms: usize,
}

struct Registry {
    sets: BTreeMap<u64, ConnectedSet>,
    /// The processes of other jobs, by peer and by name.
    names: BTreeMap<Peer, ProcessName>,
    peers: BTreeMap<ProcessName, Peer>,
    /// The names of their hosts.
    hosts: BTreeMap<Peer, String>,
    /// The peers whose connection has ended, and when.
    lost: BTreeMap<Peer, Instant>,
    /// Those of them to which some message was not delivered, with the time and the cause.
    undelivered: BTreeMap<Peer, (Instant, String)>,
}

static IS_OPEN_TO_OTHER_JOBS: AtomicBool = AtomicBool::new(false);

/// A lane's lock may be held around this one, and is never taken inside it.
fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
        sets: BTreeMap::new(),
        names: BTreeMap::new(),
        peers: BTreeMap::new(),
        hosts: BTreeMap::new(),
        lost: BTreeMap::new(),
        undelivered: BTreeMap::new(),
    });
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether this process has ever opened a port, connected, accepted, joined, spawned, been spawned or met a
/// process of another job. If so, something outside the job may end any of its waits.
#[inline]
pub(crate) fn is_open_to_other_jobs() -> bool {
    IS_OPEN_TO_OTHER_JOBS.load(Relaxed)
}

pub(crate) fn open_to_other_jobs() {
    IS_OPEN_TO_OTHER_JOBS.store(true, Relaxed);
}

/// Records a process of another job.
pub(crate) fn add_foreign_peer(peer: Peer, name: ProcessName, host: String) {
    let mut registry = registry();
    registry.hosts.insert(peer, host);
    registry.names.insert(peer, name);
    registry.peers.insert(name, peer);
}

/// The name of a peer, if it belongs to another job.
pub(crate) fn name_of(peer: Peer) -> Option<ProcessName> {
    registry().names.get(&peer).copied()
}

/// A process of another job, in words.
pub(crate) fn describe(peer: Peer) -> String {
    let Registry { names, hosts, .. } = &*registry();
    match names.get(&peer).zip(hosts.get(&peer)) {
        Some((name, host)) => format!("rank {} of another job on {host}", name.index),
        None => "a process of another job".into(),
    }
}

/// Every process of another job that this one has heard of.
pub(crate) fn foreign_peers() -> Vec<Peer> {
    registry().names.keys().copied().collect()
}

pub(crate) fn peer_of(name: ProcessName) -> Option<Peer> {
    registry().peers.get(&name).copied()
}

/// Counts one more communicator of these members, whose names `key` stands for.
pub(crate) fn add_comm(key: Context, members: Arc<[Peer]>, spans_jobs: bool) {
    registry().sets.entry(key.0).or_insert(ConnectedSet { members, spans_jobs, comms: 0 }).comms += 1;
}

/// Undoes one [`add_comm`].
pub(crate) fn remove_comm(key: Context) {
    let sets = &mut registry().sets;
    if let Some(set) = sets.get_mut(&key.0) {
        set.comms -= 1;
        if set.comms == 0 {
            sets.remove(&key.0);
        }
    }
}

/// Removes the sets that `chosen` picks, and returns them with their keys.
pub(crate) fn take_sets(chosen: impl Fn(&ConnectedSet) -> bool) -> Vec<(Context, ConnectedSet)> {
    let sets = &mut registry().sets;
    let keys: BTreeSet<u64> = sets.iter().filter(|(_, set)| chosen(set)).map(|(key, _)| *key).collect();
    keys.into_iter().filter_map(|key| Some((Context(key), sets.remove(&key)?))).collect()
}

/// The members of each connected set that spans jobs.
pub(crate) fn spanning_sets() -> Vec<Arc<[Peer]>> {
    registry().sets.values().filter(|set| set.spans_jobs).map(|set| set.members.clone()).collect()
}

pub(crate) fn any_connected() -> bool {
    !registry().sets.is_empty()
}

/// Whether a peer is a member of some connected set, and so must not exit yet.
pub(crate) fn is_connected(peer: Peer) -> bool {
    registry().sets.values().any(|set| set.members.contains(&peer))
}

/// Notes that the connection with a peer has ended. `failure` says how, if messages were left undelivered.
pub(crate) fn note_lost(peer: Peer, failure: Option<String>) {
    let mut registry = registry();
    registry.lost.entry(peer).or_insert_with(Instant::now);
    if let Some(failure) = failure {
        registry.undelivered.entry(peer).or_insert_with(|| (Instant::now(), failure));
    }
}

/// When the connection with a peer ended.
pub(crate) fn lost_since(peer: Peer) -> Option<Instant> {
    registry().lost.get(&peer).copied()
}

/// When and how a connection with one of `peers` ended with messages undelivered.
pub(crate) fn undelivered_to(peers: &[Peer]) -> Option<(Instant, String)> {
    registry()
        .undelivered
        .iter()
        .filter(|(peer, _)| peers.contains(peer))
        .map(|(_, loss)| loss)
        .min()
        .cloned()
}
