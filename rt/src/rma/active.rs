//! Active-target synchronisation: fence, and post, start, complete and wait.
//!
//! The standard's assertions only promise what need not be done, and all but `MPI_MODE_NOSUCCEED` are ignored.

use super::wire::{COMPLETED, POSTED};
use super::{Access, Win, poll_or_yield};
use crate::base::buffer::Buffer;
use crate::object::group::Group;
use crate::pt2pt::channel::Mode;
use crate::runtime::request::Request;
use crate::{Rank, Result, Tag, error};

fn wait_for_all(requests: Vec<Request>) -> Result<()> {
    requests.into_iter().map(|request| request.wait().map(drop)).fold(Ok(()), Result::and)
}

impl Win {
    /// `MPI_Win_fence`. Unless it is the `last`, operations may follow.
    pub fn fence(&self, last: bool) -> Result<()> {
        {
            let epochs = self.epochs.lock();
            if self.access.get() == Access::Fence {
                self.access.set(Access::Fenced);
            }
            self.ensure_no_epoch(&epochs)?;
        }
        let completed = self.complete_at(0..self.members.len());
        self.comm.coll().barrier()?;
        self.access.set(if last { Access::Closed } else { Access::Fenced });
        completed
    }

    /// `MPI_Win_post`.
    pub fn post(&self, origins: &Group) -> Result<()> {
        let origins = self.ranks_of(origins)?;
        let mut epochs = self.epochs.lock();
        epochs.ensure_not_posted()?;
        if self.access.get() == Access::Fence {
            self.ensure_none_for_all()?;
        }
        let mut requests = self.expect(&origins, COMPLETED)?;
        requests.extend(self.signal(&origins, POSTED)?);
        epochs.posted = Some(requests);
        Ok(())
    }

    /// `MPI_Win_start`. It waits until every target has posted.
    pub fn start(&self, targets: &Group) -> Result<()> {
        let targets = self.ranks_of(targets)?;
        let posts = {
            let mut epochs = self.epochs.lock();
            self.ensure_no_access(&epochs)?;
            let posts = self.expect(&targets, POSTED)?;
            self.access.set(Access::Closed);
            epochs.started = Some(targets.clone());
            posts
        };
        wait_for_all(posts)?;
        targets.iter().for_each(|&rank| self.members[rank].access.set(Access::Start));
        Ok(())
    }

    /// `MPI_Win_complete`.
    pub fn complete(&self) -> Result<()> {
        let targets = self.epochs.lock().started.take();
        let targets = targets.ok_or_else(|| error!(RmaSync, "no epoch of MPI_Win_start is open"))?;
        targets.iter().for_each(|&rank| self.members[rank].access.set(Access::Closed));
        let completed = self.complete_at(targets.iter().copied());
        wait_for_all(self.signal(&targets, COMPLETED)?).and(completed)
    }

    /// `MPI_Win_wait`.
    pub fn wait(&self) -> Result<()> {
        let requests = self.epochs.lock().posted.take();
        wait_for_all(requests.ok_or_else(not_posted)?)
    }

    /// `MPI_Win_test`: ends the epoch if [`Win::wait`] would return at once.
    pub fn test(&self) -> Result<bool> {
        let over = || {
            let epochs = self.epochs.lock();
            epochs
                .posted
                .as_ref()
                .map(|requests| requests.iter().all(Request::is_done))
                .ok_or_else(not_posted)
        };
        if !over()? {
            poll_or_yield();
        }
        if over()? { self.wait().map(|()| true) } else { Ok(false) }
    }

    /// Completes the operations on these members, here and there.
    pub(super) fn complete_at(&self, ranks: impl Iterator<Item = usize> + Clone) -> Result<()> {
        self.complete_mapped();
        self.outboxes.as_ref().map_or(Ok(()), |outboxes| outboxes.flush(ranks, true))
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<usize>> {
        let ranks = Vec::from_iter((0..group.size() as i32).map(Rank));
        let inside = |(rank, found): (usize, Option<Rank>)| {
            let found = found.map(|found| found.0 as usize);
            found.ok_or_else(|| error!(Group, "rank {rank} of the group is not a member of the window"))
        };
        group.translate(&ranks, self.group())?.into_iter().enumerate().map(inside).collect()
    }

    fn signal(&self, ranks: &[usize], tag: Tag) -> Result<Vec<Request>> {
        // SAFETY: a signal has no bytes, so the send reads no memory.
        let send =
            |&rank| unsafe { self.channel.isend(Buffer::EMPTY, Rank(rank as i32), tag, Mode::Standard) };
        ranks.iter().map(send).collect()
    }

    fn expect(&self, ranks: &[usize], tag: Tag) -> Result<Vec<Request>> {
        // SAFETY: a signal has no bytes, so the receive writes no memory.
        ranks
            .iter()
            .map(|&rank| unsafe { self.channel.irecv(Buffer::EMPTY, Rank(rank as i32), tag) })
            .collect()
    }
}

fn not_posted() -> crate::Error {
    error!(RmaSync, "no epoch of MPI_Win_post is open")
}
