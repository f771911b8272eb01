//! Passive-target synchronisation: locks and flushes.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use super::control::{Control, LockType};
use super::wire::Order;
use super::{Access, Win, give_way};
use crate::{Rank, Result, ensure, process};

impl Win {
    /// `MPI_Win_lock`. It waits for the lock, unless `unchecked` promises that no other conflicts with it.
    pub fn lock(&self, kind: LockType, rank: Rank, unchecked: bool) -> Result<()> {
        let Some(member) = self.member(rank)? else { return Ok(()) };
        {
            let mut epochs = self.epochs.lock();
            self.ensure_none_for_all()?;
            epochs.ensure_not_started()?;
            let free = member.gate.get() == Access::Closed;
            ensure!(free, RmaSync, "this process has locked rank {rank} already. Call MPI_Win_unlock first");
            self.gate.set(Access::Closed);
            member.gate.set(Access::Locking);
            epochs.locks += 1;
        }
        if !unchecked {
            self.acquire(rank.0 as usize, kind)?;
        }
        member.gate.set(match kind {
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
            let access = member.gate.get();
            ensure!(
                access.is_passive(),
                RmaSync,
                "this process has not locked rank {rank} with MPI_Win_lock"
            );
            member.gate.set(Access::Closed);
            epochs.locks -= 1;
            access
        };
        self.end_passive(std::iter::once(rank.0 as usize), access)
    }

    /// `MPI_Win_lock_all`. It holds no lock while it waits for another, and so cannot cause a deadlock.
    pub fn lock_all(&self, unchecked: bool) -> Result<()> {
        {
            let epochs = self.epochs.lock();
            self.ensure_no_access(&epochs)?;
            self.gate.set(if unchecked { Access::Unchecked } else { Access::Locking });
        }
        if unchecked {
            return Ok(());
        }
        let mut held = None;
        loop {
            let ranks = Vec::from_iter((0..self.members.len()).filter(|&rank| Some(rank) != held));
            let granted = self.try_to_share(&ranks, held.is_none())?;
            let Some(refused) = granted.iter().position(|granted| !granted) else { break };
            let taken = ranks.iter().zip(&granted).filter(|pair| *pair.1).map(|pair| *pair.0);
            self.release(taken.chain(held), LockType::Shared)?;
            self.acquire(ranks[refused], LockType::Shared)?;
            held = Some(ranks[refused]);
        }
        self.gate.set(Access::Shared);
        Ok(())
    }

    /// `MPI_Win_unlock_all`.
    pub fn unlock_all(&self) -> Result<()> {
        let access = {
            let _epochs = self.epochs.lock();
            let access = self.gate.get();
            ensure!(access.is_passive(), RmaSync, "no epoch of MPI_Win_lock_all is open");
            self.gate.set(Access::Closed);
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
        self.settle();
        self.tick();
        Ok(())
    }

    /// `MPI_Win_flush_local`.
    #[inline(always)]
    pub fn flush_local(&self, rank: Rank) -> Result<()> {
        if !self.is_locked_with_no_messages(rank) {
            return self.flush_any(rank, false);
        }
        self.tick();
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
        self.tick();
    }

    #[inline(always)]
    fn is_locked_with_no_messages(&self, rank: Rank) -> bool {
        let member = self.members.get(rank.0 as usize).filter(|_| self.outboxes.is_none());
        member.is_some_and(|member| self.gate.get().is_passive() || member.gate.get().is_passive())
    }

    #[inline(never)]
    fn flush_any(&self, rank: Rank, remotely: bool) -> Result<()> {
        self.flush_ranks(self.locked(rank)?.map(|_| rank.0 as usize).into_iter(), remotely)
    }

    fn flush_every(&self, remotely: bool) -> Result<()> {
        let passive = self.gate.get().is_passive() || self.epochs.lock().locks > 0;
        ensure!(passive, RmaSync, "no rank is locked. Call MPI_Win_lock or MPI_Win_lock_all first");
        self.flush_ranks(0..self.members.len(), remotely)
    }

    fn flush_ranks(&self, ranks: impl Iterator<Item = usize> + Clone, remotely: bool) -> Result<()> {
        self.settle();
        self.tick();
        self.outboxes.as_ref().map_or(Ok(()), |outboxes| outboxes.flush(ranks, remotely))
    }

    fn end_passive(&self, ranks: impl Iterator<Item = usize> + Clone, access: Access) -> Result<()> {
        let ended = match access {
            Access::Shared => self.release(ranks, LockType::Shared),
            Access::Exclusive => self.release(ranks, LockType::Exclusive),
            _ => self.complete_at(ranks),
        };
        self.tick();
        ended
    }

    fn control_of(&self, rank: usize) -> &Control {
        self.members[rank].control().expect("in a window with no messages, every member is near")
    }

    fn acquire(&self, rank: usize, kind: LockType) -> Result<()> {
        if let Some(outboxes) = &self.outboxes {
            return outboxes.ask(&[rank], Order::Lock(kind)).map(drop);
        }
        let control = self.control_of(rank);
        if !control.try_lock(kind, true) {
            let claim = control.claim(kind);
            self.channel.wait_until(|| claim.attempt());
        }
        Ok(())
    }

    /// Takes each shared lock that needs no waiting.
    fn try_to_share(&self, ranks: &[usize], polite: bool) -> Result<Vec<bool>> {
        match &self.outboxes {
            Some(outboxes) => outboxes.ask(ranks, Order::TryToShare { polite }),
            None => Ok(ranks
                .iter()
                .map(|&rank| self.control_of(rank).try_lock(LockType::Shared, polite))
                .collect()),
        }
    }

    /// Completes the operations on these members, and gives their locks back.
    fn release(&self, ranks: impl Iterator<Item = usize> + Clone, kind: LockType) -> Result<()> {
        if let Some(outboxes) = &self.outboxes {
            self.settle();
            return outboxes.unlock(ranks, kind);
        }
        if ranks.fold(false, |wanted, rank| self.control_of(rank).unlock(kind) | wanted) {
            let process = process::get()?;
            self.group().peers().iter().for_each(|&peer| process.wake(peer));
            // A loop that locks again at once would otherwise beat every waiter to it.
            give_way();
        }
        Ok(())
    }
}
