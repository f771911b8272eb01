//! The processes that have failed, as far as this one knows, and the news that progress has yet to act on.
//!
//! News comes from the thread that listens to the launcher, or from inside a lane, and neither can act on it. So they
//! leave it in an inbox, and the next poll tells the lanes. Only then does a process count as failed.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::time::Instant;

use rmpi_control::bootstrap::Bootstrap;
use rmpi_transport::Peer;

use crate::base::lock::hold;
use crate::runtime::stall_watch::{self, ExternalWakeup};
use crate::runtime::{engine, job, progress};
use crate::{Error, Result, error};

static IS_TOLERATED: AtomicBool = AtomicBool::new(false);
static IS_DISTURBED: AtomicBool = AtomicBool::new(false);
static HAS_NEWS: AtomicBool = AtomicBool::new(false);
/// The length of [`FAILED`].
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// Each failed process, with the number of those before it and the time. It is held while the lanes are told, so a
/// thread whose request has failed finds the cause here. No thread takes it while it holds a lane.
static FAILED: Mutex<BTreeMap<Peer, (usize, Instant)>> = Mutex::new(BTreeMap::new());
/// No other lock is taken inside this one.
static INBOX: Mutex<Inbox> =
    Mutex::new(Inbox { dead: Vec::new(), notices: Vec::new(), suspects: Vec::new() });

/// Acts on notices, each with its sender, and then on the processes that have just failed. One call runs at a time.
type NewsHook = fn(Vec<(Peer, Vec<u8>)>, &[Peer]);

/// Filled by `init`.
pub(crate) static NEWS_HOOK: OnceLock<NewsHook> = OnceLock::new();

struct Inbox {
    dead: Vec<Peer>,
    notices: Vec<(Peer, Vec<u8>)>,
    suspects: Vec<Suspect>,
}

/// A process of this job that cannot be reached, and that the launcher has not declared dead.
struct Suspect {
    peer: Peer,
    deadline: Instant,
    if_alive: Box<dyn FnOnce() + Send>,
    /// The launcher's word may end a wait.
    _external_wakeup: ExternalWakeup,
}

/// From now on the job goes on without a process that fails. The engine must be running.
pub(crate) fn tolerate(bootstrap: &Bootstrap) -> Result<()> {
    IS_TOLERATED.store(true, Relaxed);
    let on_loss = |index| {
        report_dead(Peer(index));
        engine::get().fabric.wake_after_death();
    };
    if bootstrap.watch_losses(on_loss).map_err(|cause| error!(Other, "{cause}"))? {
        stall_watch::ignore_thread();
    }
    Ok(())
}

/// Whether the job goes on without a process that fails: `--with-ft ulfm`.
#[inline(always)]
pub fn is_tolerated() -> bool {
    IS_TOLERATED.load(Relaxed)
}

/// Whether any process has failed, or any communicator has been revoked. Until then no call needs to ask which.
#[inline(always)]
pub(crate) fn is_disturbed() -> bool {
    IS_DISTURBED.load(Relaxed)
}

pub(crate) fn mark_disturbed() {
    IS_DISTURBED.store(true, Relaxed);
}

/// How many processes have failed. It grows only in a poll, which then counts as progress.
#[inline(always)]
pub fn count() -> usize {
    COUNT.load(Acquire)
}

/// Whether a process has failed. If so, all of its messages that will ever arrive have done so.
#[inline]
pub fn has_failed(peer: Peer) -> bool {
    first_among(&[peer]).is_some()
}

/// Whether a process has failed, or will have after the next poll. It is for a wait that cannot poll.
pub(crate) fn is_reported_dead(peer: Peer) -> bool {
    let is_news = has_news() && hold(&INBOX).dead.contains(&peer);
    is_news || has_failed(peer)
}

/// The first of `peers` to have failed.
#[inline]
pub fn first_among(peers: &[Peer]) -> Option<Peer> {
    if is_disturbed() { among(peers).first().map(|&(peer, _)| peer) } else { None }
}

/// Those of `peers` that have failed, in the order in which this process learnt of it, and when.
pub(crate) fn among(peers: &[Peer]) -> Vec<(Peer, Instant)> {
    let failed = hold(&FAILED);
    let mut found = Vec::from_iter(peers.iter().filter_map(|&peer| Some((peer, *failed.get(&peer)?))));
    found.sort_by_key(|&(_, (number, _))| number);
    found.into_iter().map(|(peer, (_, since))| (peer, since)).collect()
}

/// Finds the first failure in one list of processes, and searches the list only when some process has failed since.
#[derive(Default)]
pub(crate) struct FirstFailure {
    /// A [`count`] at which none of the list had failed.
    sound_at: AtomicUsize,
}

impl Clone for FirstFailure {
    fn clone(&self) -> FirstFailure {
        FirstFailure { sound_at: self.sound_at.load(Relaxed).into() }
    }
}

impl FirstFailure {
    /// The first of `peers` to have failed, and when. Every call must give the same list.
    pub fn among(&self, peers: &[Peer]) -> Option<(Peer, Instant)> {
        let count = count();
        if self.sound_at.load(Relaxed) == count {
            return None;
        }
        let first = among(peers).first().copied();
        if first.is_none() {
            self.sound_at.store(count, Relaxed);
        }
        first
    }
}

/// The error of an operation that needs a process which has failed.
#[cold]
pub fn error(peer: Peer) -> Error {
    error!(ProcFailed, "{} is lost", job::describe(peer))
}

/// Drops an error that a failure or a revocation has caused, for a step that has then done all it can.
#[inline]
pub(crate) fn unless_interrupted(result: Result<()>) -> Result<()> {
    result.or_else(|error| if error.is_interruption() { Ok(()) } else { Err(error) })
}

fn post(add: impl FnOnce(&mut Inbox)) {
    let mut inbox = hold(&INBOX);
    add(&mut inbox);
    HAS_NEWS.store(true, Release);
    drop(inbox);
    progress::wake_threads();
}

/// Reports a process that is dead. Any thread may call it, even with a lane's lock.
pub(crate) fn report_dead(peer: Peer) {
    post(|inbox| inbox.dead.push(peer));
}

/// Reports a notice that a lane has received.
pub(crate) fn report_notice(from: Peer, bytes: Vec<u8>) {
    post(|inbox| inbox.notices.push((from, bytes)));
}

/// Reports a process that cannot be reached. Unless it is reported dead by the `deadline`, a poll calls `if_alive`.
pub(crate) fn suspect(peer: Peer, deadline: Instant, if_alive: impl FnOnce() + Send + 'static) {
    let (if_alive, _external_wakeup) = (Box::new(if_alive), ExternalWakeup::default());
    post(|inbox| inbox.suspects.push(Suspect { peer, deadline, if_alive, _external_wakeup }));
}

/// Whether a poll should call [`act_on_news`].
#[inline(always)]
pub(crate) fn has_news() -> bool {
    HAS_NEWS.load(Relaxed)
}

/// Empties the inbox. Returns whether there was more in it than suspects. The caller holds no lane.
#[cold]
pub(crate) fn act_on_news() -> bool {
    static ACTING: Mutex<()> = Mutex::new(());
    // Whoever has it may leave news behind, so this thread must not sleep yet.
    let Ok(_acting) = ACTING.try_lock() else { return true };
    let mut failed = hold(&FAILED);
    let (dead, notices) = {
        let mut inbox = hold(&INBOX);
        (std::mem::take(&mut inbox.dead), std::mem::take(&mut inbox.notices))
    };
    for &peer in &dead {
        if !failed.contains_key(&peer) {
            rmpi_control::log!(debug, "{} has failed", job::describe(peer));
            mark_disturbed();
            engine::get().fail_peer(peer);
            let number = failed.len();
            failed.insert(peer, (number, Instant::now()));
            COUNT.store(failed.len(), Release);
        }
    }
    let settled = {
        let Inbox { dead, notices, suspects } = &mut *hold(&INBOX);
        let now = Instant::now();
        let is_settled = |it: &mut Suspect| {
            failed.contains_key(&it.peer) || (now > it.deadline && !dead.contains(&it.peer))
        };
        let settled = Vec::from_iter(suspects.extract_if(.., is_settled));
        HAS_NEWS.store(!(dead.is_empty() && notices.is_empty() && suspects.is_empty()), Relaxed);
        Vec::from_iter(settled.into_iter().map(|it| (failed.contains_key(&it.peer), it)))
    };
    drop(failed);
    settled.into_iter().filter(|(is_dead, _)| !is_dead).for_each(|(_, suspect)| (suspect.if_alive)());
    let happened = !(dead.is_empty() && notices.is_empty());
    if happened {
        NEWS_HOOK.get().expect("init fills the hooks before the process joins its job")(notices, &dead);
        progress::wake_threads();
    }
    happened
}
