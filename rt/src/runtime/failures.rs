//! The processes that have failed, as far as this one knows, and the news that progress has yet to act on.
//!
//! News comes from the thread that listens to the launcher, or from inside a lane, and neither can act on it. So they
//! leave it in an inbox, and the next poll tells the lanes. Only then does a process count as failed.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::time::Instant;

use rmpi_transport::Peer;

use crate::base::lock::hold;
use crate::runtime::stall_watch::ExternalWakeup;
use crate::runtime::{engine, job, progress};
use crate::{Context, Error, error};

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
    Mutex::new(Inbox { dead: Vec::new(), revoked: Vec::new(), suspects: Vec::new() });

/// Acts on the notices of revocation that have come, each with its sender, and on any new failures.
type NewsHook = fn(Vec<(Peer, Context)>);

/// Filled by `init`.
pub(crate) static NEWS_HOOK: OnceLock<NewsHook> = OnceLock::new();

struct Inbox {
    dead: Vec<Peer>,
    revoked: Vec<(Peer, Context)>,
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

/// From now on the job goes on without a process that fails.
pub(crate) fn tolerate() {
    IS_TOLERATED.store(true, Relaxed);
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

/// The error of an operation that needs a process which has failed.
#[cold]
pub fn error(peer: Peer) -> Error {
    error!(ProcFailed, "{} is lost", job::describe(peer))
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

/// Reports a peer's notice that it has revoked the communicator with this context.
pub(crate) fn report_revoked(by: Peer, context: Context) {
    post(|inbox| inbox.revoked.push((by, context)));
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
    let mut failed = hold(&FAILED);
    let (dead, revoked) = {
        let mut inbox = hold(&INBOX);
        (std::mem::take(&mut inbox.dead), std::mem::take(&mut inbox.revoked))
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
        let Inbox { dead, revoked, suspects } = &mut *hold(&INBOX);
        let now = Instant::now();
        let is_settled = |it: &mut Suspect| {
            failed.contains_key(&it.peer) || (now > it.deadline && !dead.contains(&it.peer))
        };
        let settled = Vec::from_iter(suspects.extract_if(.., is_settled));
        HAS_NEWS.store(!(dead.is_empty() && revoked.is_empty() && suspects.is_empty()), Relaxed);
        Vec::from_iter(settled.into_iter().map(|it| (failed.contains_key(&it.peer), it)))
    };
    drop(failed);
    settled.into_iter().filter(|(is_dead, _)| !is_dead).for_each(|(_, suspect)| (suspect.if_alive)());
    let happened = !(dead.is_empty() && revoked.is_empty());
    if happened {
        NEWS_HOOK.get().inspect(|hook| hook(revoked));
        progress::wake_threads();
    }
    happened
}
