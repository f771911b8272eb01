//! What a member's death means for a window, in a job that goes on without it. `docs/one-sided.md` has the rules.
//!
//! Messages to and from a dead member fail by themselves. What is left is to end the waits that it has caused in shared
//! memory, and to let each survivor free the window alone.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::server::Server;
use super::{Access, Win, poll_for};
use crate::pt2pt::active_message::Registration;
use crate::runtime::failures::{self, unless_interrupted};
use crate::{Error, Rank, Result, error};

/// How long an origin that hears of a death from a lock's server waits to be told who has died.
const NEWS_TIMEOUT: Duration = Duration::from_secs(1);

/// Ends a window's server. If origins `may_still_send`, it stays for good, only to refuse them.
pub(super) fn end_server(server: Option<Registration<Server>>, may_still_send: bool) {
    match server {
        Some(server) if may_still_send => {
            server.visit(Server::close).inspect(|local_window| local_window.control().close(local_window));
        }
        Some(server) => server.unregister(),
        None => {}
    }
}

impl Win {
    /// Fails if any member is known to be dead.
    #[inline]
    pub(super) fn ensure_all_alive(&self) -> Result<()> {
        self.channel.interruption().map_or(Ok(()), Err)
    }

    /// Fails if one of these members is known to be dead.
    #[inline]
    pub(super) fn ensure_alive(&self, ranks: impl Iterator<Item = usize>) -> Result<()> {
        if self.ensure_all_alive().is_ok() {
            return Ok(());
        }
        let peers = Vec::from_iter(ranks.map(|rank| self.channel.peers()[rank]));
        failures::first_among(&peers).map_or(Ok(()), |dead| Err(failures::error(dead)))
    }

    /// Shows the other members that this one is about to touch a lock in shared memory.
    #[inline]
    pub(super) fn note_claim(&self, rank: usize) {
        if failures::is_tolerated() {
            self.local_window.control().claims_on(rank).fetch_add(1, SeqCst);
        }
    }

    /// Shows them that it neither holds that lock nor waits for it any more.
    #[inline]
    pub(super) fn end_claim(&self, rank: usize) {
        if failures::is_tolerated() {
            self.local_window.control().claims_on(rank).fetch_sub(1, SeqCst);
        }
    }

    /// Whether a lock in shared memory is a dead member's own, or one that it held or waited for. The lock's words do
    /// not say how far that member had got, so they cannot be repaired.
    pub(super) fn is_lock_broken(&self, rank: usize) -> bool {
        let breaks = |other: usize| {
            let has_claim =
                self.members[other].control().is_some_and(|it| it.claims_on(rank).load(SeqCst) > 0);
            (other == rank || has_claim) && failures::has_failed(self.channel.peers()[other])
        };
        self.ensure_all_alive().is_err() && (0..self.members.len()).any(breaks)
    }

    /// The error for a lock that a death keeps from coming. The program may go on to ask who has died.
    #[cold]
    pub(super) fn broken_lock(&self, rank: usize) -> Error {
        poll_for(NEWS_TIMEOUT, || self.ensure_all_alive().is_err());
        let own_death = self.ensure_alive(std::iter::once(rank)).err();
        own_death.unwrap_or_else(|| {
            error!(ProcFailed, "a lost process held or waited for the lock of rank {rank}")
        })
    }

    /// Ends the epochs that a program has left open on its way to recovery. Other survivors may be waiting for its locks.
    pub(super) fn end_interrupted_epochs(&self) -> Result<()> {
        if !(failures::is_tolerated() && failures::is_disturbed()) {
            return Ok(());
        }
        let (is_started, posted) = {
            let mut epochs = self.epochs.lock();
            (epochs.started.is_some(), epochs.posted.take())
        };
        for signal in posted.into_iter().flatten() {
            signal.cancel()?;
        }
        if is_started {
            unless_interrupted(self.complete())?;
        }
        for rank in (0..self.members.len()).filter(|&rank| self.members[rank].access.get().is_passive()) {
            unless_interrupted(self.unlock(Rank(rank as i32)))?;
        }
        if self.access.get().is_passive() {
            unless_interrupted(self.unlock_all())?;
        }
        self.access.set(Access::Closed);
        unless_interrupted(self.complete_at(0..self.members.len()))
    }
}
