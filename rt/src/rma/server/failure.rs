//! What a window's server does when a member has died, and when its own process has freed the window since.

use std::sync::Arc;

use super::Server;
use crate::rma::local::LocalWindow;
use crate::rma::rwlock::LockType;
use crate::rma::wire::{Grant, Header, Refusal};
use crate::runtime::failures;
use crate::{Rank, Result};

impl Server {
    /// Stops waiting for dead members, at the lock and at a fence.
    pub(super) async fn go_on_without_the_dead(&mut self) -> Result<()> {
        let ranks = (0..).map(Rank).zip(self.channel.peers().iter());
        self.lost = ranks.filter(|&(_, &peer)| failures::has_failed(peer)).map(|(rank, _)| rank).collect();
        if self.lost.is_empty() {
            return Ok(());
        }
        for dead in &self.lost {
            self.lessees.retain(|lessee| lessee != dead);
            self.held_back.retain(|(origin, _)| origin != dead);
            match self.claims.remove(dead).filter(|_| self.queue.iter().all(|(waiter, _)| waiter != dead)) {
                Some(LockType::Shared) => _ = self.lock.unlock(LockType::Shared),
                // What the lock protects may be half changed.
                Some(LockType::Exclusive) => self.is_lock_broken = true,
                None => {}
            }
        }
        if self.is_lock_broken {
            for (origin, _) in std::mem::take(&mut self.queue) {
                self.send_grant(origin, Grant::Broken)?;
            }
        }
        self.grant()?;
        self.fenced.clear();
        self.execute_held_back().await
    }

    /// From now on it refuses every access. Returns the memory that it has served.
    pub fn close(&mut self) -> Option<Arc<LocalWindow>> {
        self.is_closed = true;
        self.local_window.take()
    }

    pub(super) async fn refuse_as_closed(&mut self, origin: Rank, header: Header) -> Result<()> {
        if header.layout_len > 0 && header.inline_len().is_none() {
            self.discard(origin).await?;
        }
        self.refuse(origin, header, Refusal::Freed).await
    }
}
