//! Which processes of other jobs this one knows, and which processes it must see off before it exits.
//!
//! The launcher holds a job together until `MPI_Finalize`. A communicator that spans jobs, or that comes from a
//! session, reaches further, and so ties its members until they disconnect it or part for good. Every member
//! counts the same communicators, so all agree on their ties without a message.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rmpi_control::ProcessName;
use rmpi_transport::Peer;

use crate::Context;

/// The members of some communicators, in the order of their names.
pub(crate) struct Tie {
    pub members: Arc<[Peer]>,
    pub spans_jobs: bool,
    comms: usize,
}

struct Ties {
    ties: BTreeMap<u64, Tie>,
    /// The processes of other jobs, both ways round.
    names: BTreeMap<Peer, ProcessName>,
    peers: BTreeMap<ProcessName, Peer>,
    /// The peers whose connection has ended, and when.
    gone: BTreeMap<Peer, Instant>,
    /// Those of them that have not had all that was sent, with the time and the cause.
    undelivered: BTreeMap<Peer, (Instant, String)>,
}

static REACHED_OUT: AtomicBool = AtomicBool::new(false);

/// A lane's lock may be held around this one, and is never taken inside it.
fn ties() -> MutexGuard<'static, Ties> {
    static TIES: Mutex<Ties> = Mutex::new(Ties {
        ties: BTreeMap::new(),
        names: BTreeMap::new(),
        peers: BTreeMap::new(),
        gone: BTreeMap::new(),
        undelivered: BTreeMap::new(),
    });
    TIES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether this process has ever opened a port, connected, accepted, joined, spawned, been spawned or met a
/// process of another job. If so, something outside the job may end any of its waits.
#[inline]
pub(crate) fn has_reached_out() -> bool {
    REACHED_OUT.load(Relaxed)
}

pub(crate) fn reach_out() {
    REACHED_OUT.store(true, Relaxed);
}

/// Records a process of another job.
pub(crate) fn learn(peer: Peer, name: ProcessName) {
    let mut ties = ties();
    ties.names.insert(peer, name);
    ties.peers.insert(name, peer);
}

/// The name of a peer, if it belongs to another job.
pub(crate) fn name_of(peer: Peer) -> Option<ProcessName> {
    ties().names.get(&peer).copied()
}

pub(crate) fn peer_of(name: ProcessName) -> Option<Peer> {
    ties().peers.get(&name).copied()
}

/// Counts one more communicator of these members, whose names `key` stands for.
pub(crate) fn tie(key: Context, members: Arc<[Peer]>, spans_jobs: bool) {
    ties().ties.entry(key.0).or_insert(Tie { members, spans_jobs, comms: 0 }).comms += 1;
}

/// Undoes one [`tie`].
pub(crate) fn untie(key: Context) {
    let ties = &mut ties().ties;
    if let Some(tie) = ties.get_mut(&key.0) {
        tie.comms -= 1;
        if tie.comms == 0 {
            ties.remove(&key.0);
        }
    }
}

/// Removes the ties that `chosen` picks, and returns them with their keys.
pub(crate) fn take(chosen: impl Fn(&Tie) -> bool) -> Vec<(Context, Tie)> {
    let ties = &mut ties().ties;
    let keys: BTreeSet<u64> = ties.iter().filter(|(_, tie)| chosen(tie)).map(|(key, _)| *key).collect();
    keys.into_iter().filter_map(|key| Some((Context(key), ties.remove(&key)?))).collect()
}

pub(crate) fn any() -> bool {
    !ties().ties.is_empty()
}

/// Whether a peer is a member of some tie, and so is not free to go.
pub(crate) fn binds(peer: Peer) -> bool {
    ties().ties.values().any(|tie| tie.members.contains(&peer))
}

/// Notes that the connection with a peer has ended. `failure` says how, if messages were left undelivered.
pub(crate) fn lose(peer: Peer, failure: Option<String>) {
    let mut ties = ties();
    ties.gone.entry(peer).or_insert_with(Instant::now);
    if let Some(failure) = failure {
        ties.undelivered.entry(peer).or_insert_with(|| (Instant::now(), failure));
    }
}

/// When the connection with a peer ended.
pub(crate) fn lost_since(peer: Peer) -> Option<Instant> {
    ties().gone.get(&peer).copied()
}

/// When and how a connection with one of `peers` ended with messages undelivered.
pub(crate) fn undelivered_to(peers: &[Peer]) -> Option<(Instant, String)> {
    ties().undelivered.iter().filter(|(peer, _)| peers.contains(peer)).map(|(_, loss)| loss).min().cloned()
}
