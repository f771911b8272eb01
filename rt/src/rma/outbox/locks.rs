//! The origin's side of locks that are taken by message.
//!
//! `MPI_Win_lock` returns with the lock held, which takes a round trip. So an origin that asks twice in a row, with
//! nobody else asking, gets a *lease*: it keeps the lock from one epoch to the next, and an epoch then takes only its
//! data's own round trip. The target recalls the lease when another origin wants the lock.

use std::time::Duration;

use zerocopy::IntoBytes;

use super::{OutboxGuard, Outboxes};
use crate::base::buffer::Buffer;
use crate::rma::poll_for;
use crate::rma::rwlock::LockType;
use crate::rma::wire::{Grant, Header, LOCK_REPLY, Opcode};
use crate::runtime::failures::unless_interrupted;
use crate::runtime::request::Request;
use crate::{Rank, Result, Tag};

/// What an origin may do with one target's lock beyond its epoch.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Lease {
    #[default]
    None,
    /// It has asked for the lock, or is in an epoch, and has heard of no recall.
    InUse,
    /// It holds the lock between epochs.
    Idle(LockType),
}

/// The lock of a dead member counts as broken.
fn await_grant(reply: Request) -> Result<Grant> {
    match reply.wait() {
        Err(error) if error.is_interruption() => Ok(Grant::Broken),
        reply => Ok(Grant::of(reply?.signature)),
    }
}

impl OutboxGuard<'_> {
    /// Ends any lease. A lock that is in use goes back at the end of its epoch.
    pub(super) fn give_up_lease(&mut self) -> Result<()> {
        match std::mem::take(&mut self.outbox.lease) {
            Lease::Idle(kind) => self.ask_for_ack(Opcode::Unlock(kind)),
            Lease::None | Lease::InUse => Ok(()),
        }
    }
}

impl Outboxes {
    /// Waits for one member's lock. Returns `false` if a death keeps it from coming.
    pub fn lock(&self, rank: usize, kind: LockType) -> Result<bool> {
        let mut locked = self.lock_outbox(rank);
        if locked.outbox.lease == Lease::Idle(kind) {
            locked.outbox.lease = Lease::InUse;
            return Ok(true);
        }
        locked.give_up_lease()?;
        // A recall may be served before this thread has seen the grant.
        locked.outbox.lease = Lease::InUse;
        drop(locked);
        self.tell(std::iter::once(rank), Opcode::Lock(kind))?;
        let grant = await_grant(self.expect_grant(rank)?)?;
        if grant != Grant::Leased {
            self.lock_outbox(rank).outbox.lease = Lease::None;
        }
        Ok(grant != Grant::Broken)
    }

    /// Completes the operations on these members, and gives back the locks that are not leased.
    pub fn unlock(&self, ranks: impl Iterator<Item = usize> + Clone, kind: LockType) -> Result<()> {
        self.complete_rdma(ranks.clone())?;
        let leased =
            Vec::from_iter(ranks.clone().filter(|&rank| self.lock_outbox(rank).outbox.lease == Lease::InUse));
        // Until the operations are complete, a recall must find the lease in use.
        let completed = self.flush(leased.into_iter(), true);
        let unlocked = self.drain(ranks, |locked| {
            if locked.outbox.lease == Lease::InUse {
                locked.outbox.lease = Lease::Idle(kind);
                return Ok(());
            }
            locked.ask_for_ack(Opcode::Unlock(kind))
        });
        completed.and(unlocked)
    }

    /// Asks each member for its shared lock, and waits for the replies. With a `limit`, the requests that take longer
    /// are withdrawn.
    pub fn request_locks(
        &self,
        ranks: &[usize],
        opcode: Opcode,
        limit: Option<Duration>,
    ) -> Result<Vec<Grant>> {
        ranks.iter().try_for_each(|&rank| self.lock_outbox(rank).give_up_lease())?;
        self.tell(ranks.iter().copied(), opcode)?;
        let replies: Vec<_> = ranks.iter().map(|&rank| self.expect_grant(rank)).collect::<Result<_>>()?;
        if let Some(limit) = limit {
            poll_for(limit, || replies.iter().all(Request::is_done));
            let late = ranks.iter().zip(&replies).filter(|(_, reply)| !reply.is_done());
            self.tell(late.map(|(&rank, _)| rank), Opcode::Withdraw)?;
        }
        replies.into_iter().map(await_grant).collect()
    }

    /// Sends a request for the lock, or about one. The reply will show whether the member is dead.
    fn tell(&self, ranks: impl Iterator<Item = usize>, opcode: Opcode) -> Result<()> {
        unless_interrupted(self.drain(ranks, |locked| locked.record(Header::new(opcode)).map(drop)))
    }

    fn expect_grant(&self, rank: usize) -> Result<Request> {
        // SAFETY: the buffer is empty.
        unsafe { self.channel.irecv(Buffer::EMPTY, Rank(rank as i32), LOCK_REPLY) }
    }

    /// Gives back every leased lock, and waits until the members have them.
    pub fn give_up_leases(&self) -> Result<()> {
        self.drain(0..self.boxes.len(), |locked| locked.give_up_lease())
    }

    /// For this process's server: recalls the lease that `holder` has on its lock, in a packet of its own. It does not wait.
    pub fn recall(&self, holder: Rank) -> Result<()> {
        let mut locked = self.lock_outbox(holder.0 as usize);
        locked.outbox.unconfirmed = true;
        let (packet, number) = (Header::new(Opcode::Recall).as_bytes().to_vec(), Tag(locked.outbox.number));
        locked.send_bytes(&self.packets, packet, number).map(drop)
    }

    /// For this process's server: `target` has recalled its lock. It does not wait.
    pub fn on_recall(&self, target: Rank) -> Result<()> {
        self.lock_outbox(target.0 as usize).give_up_lease()
    }
}
