//! Passive-target synchronisation: locks and flushes.

use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::time::Duration;

use super::rwlock::{LockType, RwLock};
use super::wire::Opcode;
use super::{ATOMICS_ARE_FENCES, Access, Win, fence, poll_for};
use crate::runtime::process;
use crate::{Rank, Result, ensure};

/// How long `MPI_Win_lock_all` first holds some locks while it waits for others, and the factor by which that
/// grows. It must grow faster than the time for which a reader waits behind a writer.
const FIRST_TIME_LIMIT: Duration = Duration::from_millis(1);
const TIME_LIMIT_GROWTH: u32 = 4;

impl Win {
    /// `MPI_Win_lock`. It waits for the lock, unless `unchecked` promises that no other conflicts with it.
    pub fn lock(&self, kind: LockType, rank: Rank, unchecked: bool) -> Result<()> {
        let Some(member) = self.member(rank)? else { return Ok(()) };
        {
            let mut epochs = self.epochs.lock();
            self.ensure_none_for_all()?;
            epochs.ensure_not_started()?;
            let free = member.access.get() == Access::Closed;
            ensure!(free, RmaSync, "this process has locked rank {rank} already. Call MPI_Win_unlock first");
            self.access.set(Access::Closed);
            member.access.set(Access::Locking);
            epochs.locks += 1;
        }
        if !unchecked {
            self.acquire(rank.0 as usize, kind)?;
        }
        member.access.set(match kind {
            _ if unchecked => Access::Unchecked,
            LockType::Shared => Access::Shared,
            LockType::Exclusive => Access::Exclusive,
        });
        Ok(())
    }

    /// `MPI_Win_unlock`.
    pub fn unlock(&self, rank: Rank) -> Result<()> {
        let Some(member) = self.member(rank)? else { return Ok(()) };
        let access = {
            let mut epochs = self.epochs.lock();
            let access = member.access.get();
            ensure!(
                access.is_passive(),
                RmaSync,
                "this process has not locked rank {rank} with MPI_Win_lock"
            );
            member.access.set(Access::Closed);
            epochs.locks -= 1;
            access
        };
        self.end_passive(std::iter::once(rank.0 as usize), access)
    }

    /// `MPI_Win_lock_all`.
    ///
    /// Waiting for one lock while holding another could deadlock, and never doing so could starve. So it waits for a
    /// limited time. If that runs out, it releases every lock, pauses for as long, and retries with a longer limit.
    pub fn lock_all(&self, unchecked: bool) -> Result<()> {
        {
            let epochs = self.epochs.lock();
            self.ensure_no_access(&epochs)?;
            self.access.set(if unchecked { Access::Unchecked } else { Access::Locking });
        }
        if unchecked {
            return Ok(());
        }
        let (mut held, mut time_limit) = (None, Duration::ZERO);
        loop {
            let ranks = Vec::from_iter((0..self.members.len()).filter(|&rank| Some(rank) != held));
            let granted = self.try_to_share(&ranks, time_limit)?;
            let Some(refused) = granted.iter().position(|granted| !granted) else { break };
            let taken = ranks.iter().zip(&granted).filter(|pair| *pair.1).map(|pair| *pair.0);
            self.release(taken.chain(held), LockType::Shared)?;
            poll_for(time_limit, || false);
            time_limit = FIRST_TIME_LIMIT.max(time_limit * TIME_LIMIT_GROWTH);
            self.acquire(ranks[refused], LockType::Shared)?;
            held = Some(ranks[refused]);
        }
        self.access.set(Access::Shared);
        Ok(())
    }

    /// `MPI_Win_unlock_all`.
    pub fn unlock_all(&self) -> Result<()> {
        let access = {
            let _epochs = self.epochs.lock();
            let access = self.access.get();
            ensure!(access.is_passive(), RmaSync, "no epoch of MPI_Win_lock_all is open");
            self.access.set(Access::Closed);
            access
        };
        self.end_passive(0..self.members.len(), access)
    }

    /// `MPI_Win_flush`.
    #[inline(always)]
    pub fn flush(&self, rank: Rank) -> Result<()> {
        if !self.is_locked_with_no_messages(rank) {
            return self.flush_any(rank, true);
        }
        self.complete_mapped();
        self.count_call();
        Ok(())
    }

    /// `MPI_Win_flush_local`.
    #[inline(always)]
    pub fn flush_local(&self, rank: Rank) -> Result<()> {
        if !self.is_locked_with_no_messages(rank) {
            return self.flush_any(rank, false);
        }
        // No later access may overtake the loads of a get.
        fence(Acquire);
        self.count_call();
        Ok(())
    }

    /// `MPI_Win_flush_all`.
    pub fn flush_all(&self) -> Result<()> {
        self.flush_every(true)
    }

    /// `MPI_Win_flush_local_all`.
    pub fn flush_local_all(&self) -> Result<()> {
        self.flush_every(false)
    }

    /// `MPI_Win_sync`: orders this process's loads and stores. It is allowed in any epoch, and outside one.
    #[inline]
    pub fn sync(&self) {
        fence(SeqCst);
        self.count_call();
    }

    #[inline(always)]
    fn is_locked_with_no_messages(&self, rank: Rank) -> bool {
        let member = self.members.get(rank.0 as usize).filter(|_| self.outboxes.is_none());
        member.is_some_and(|member| self.access.get().is_passive() || member.access.get().is_passive())
    }

    #[inline(never)]
    fn flush_any(&self, rank: Rank, remotely: bool) -> Result<()> {
        self.flush_ranks(self.locked(rank)?.map(|_| rank.0 as usize).into_iter(), remotely)
    }

    fn flush_every(&self, remotely: bool) -> Result<()> {
        let passive = self.access.get().is_passive() || self.epochs.lock().locks > 0;
        ensure!(passive, RmaSync, "no rank is locked. Call MPI_Win_lock or MPI_Win_lock_all first");
        self.flush_ranks(0..self.members.len(), remotely)
    }

    fn flush_ranks(&self, ranks: impl Iterator<Item = usize> + Clone, remotely: bool) -> Result<()> {
        self.complete_mapped();
        self.count_call();
        self.outboxes.as_ref().map_or(Ok(()), |outboxes| outboxes.flush(ranks, remotely))
    }

    fn end_passive(&self, ranks: impl Iterator<Item = usize> + Clone, access: Access) -> Result<()> {
        let ended = match access {
            Access::Shared => self.release(ranks, LockType::Shared),
            Access::Exclusive => self.release(ranks, LockType::Exclusive),
            _ => self.complete_at(ranks),
        };
        self.count_call();
        ended
    }

    fn lock_of(&self, rank: usize) -> &RwLock {
        &self.members[rank].control().expect("members whose locks need no messages share their controls").lock
    }

    fn acquire(&self, rank: usize, kind: LockType) -> Result<()> {
        if let Some(outboxes) = self.lock_outboxes() {
            return outboxes.lock(rank, kind);
        }
        let lock = self.lock_of(rank);
        if !lock.try_lock(kind) {
            let mut waiter = lock.enqueue(kind);
            self.channel.wait_until(|| lock.attempt(&mut waiter));
        }
        Ok(())
    }

    /// Takes each shared lock that comes within `time_limit`.
    fn try_to_share(&self, ranks: &[usize], time_limit: Duration) -> Result<Vec<bool>> {
        let locks = ranks.iter().map(|&rank| self.lock_of(rank));
        match (self.lock_outboxes(), time_limit.is_zero()) {
            (Some(outboxes), true) => outboxes.request_locks(ranks, Opcode::TryToShare, None),
            (Some(outboxes), false) => {
                outboxes.request_locks(ranks, Opcode::Lock(LockType::Shared), Some(time_limit))
            }
            (None, true) => Ok(locks.map(|lock| lock.try_lock(LockType::Shared)).collect()),
            (None, false) => {
                let mut waiters =
                    Vec::from_iter(locks.map(|lock| (lock, Some(lock.enqueue(LockType::Shared)))));
                poll_for(time_limit, || {
                    for (lock, waiter) in &mut waiters {
                        waiter.take_if(|waiter| lock.attempt(waiter));
                    }
                    waiters.iter().all(|(_, waiter)| waiter.is_none())
                });
                Ok(waiters
                    .into_iter()
                    .map(|(lock, waiter)| waiter.is_none_or(|it| lock.withdraw(it)))
                    .collect())
            }
        }
    }

    /// Completes the operations on these members, and gives their locks back.
    fn release(&self, ranks: impl Iterator<Item = usize> + Clone, kind: LockType) -> Result<()> {
        if let Some(outboxes) = self.lock_outboxes() {
            self.complete_mapped();
            return outboxes.unlock(ranks, kind);
        }
        if !ATOMICS_ARE_FENCES {
            self.complete_mapped();
        }
        let completed = self.outboxes.as_ref().map_or(Ok(()), |outboxes| outboxes.flush(ranks.clone(), true));
        if ranks.fold(false, |wanted, rank| self.lock_of(rank).unlock(kind) | wanted) {
            let process = process::get()?;
            self.group().peers().iter().for_each(|&peer| process.wake(peer));
        }
        completed
    }
}
