//! Making intercommunicators, and merging them.

use std::sync::Arc;

use rmpi_control::{ProcessName, codec};

use super::create::{from_origin, tag_context};
use super::leader_exchange::{LeaderExchange, LeaderLink};
use super::{Comm, CommSpec, Purpose, with_names};
use crate::base::buffer::Buffer;
use crate::object::errhandler::ErrhandlerCell;
use crate::object::group::Group;
use crate::pt2pt::channel::{Channel, Mode};
use crate::runtime::{failures, process};
use crate::{Context, Error, Rank, Result, Tag, ensure, error};

/// What a leader tells the other: a fresh context of its group and the members, or else the class and the message
/// of the error that keeps its group from going on.
type GroupInfo = Result<(u64, Vec<ProcessName>), (i32, String)>;

/// An intercommunicator with no parent, or `None` if a group is empty. `remote` gives the other group and
/// its leader, and is asked only on the local leader.
pub fn from_groups(
    (local, leader): (&Group, Rank),
    remote: impl FnOnce() -> Result<(Group, Rank)>,
    tag: &[u8],
    errhandler: Result<ErrhandlerCell>,
) -> Result<Option<Arc<Comm>>> {
    if local.size() == 0 {
        return errhandler.map(|_| None);
    }
    let origin = Purpose::Bridge.under(tag_context(tag)?);
    let side = from_origin(local, (origin, None), Ok(errhandler.clone().unwrap_or_default()))?;
    side.leave_connected_set();
    side.bridge(leader, errhandler.map(drop), || {
        let (remote, remote_leader) = remote()?;
        if remote.size() == 0 {
            return Ok(Box::new(|_| Ok(codec::encode(&GroupInfo::Ok(Default::default())))));
        }
        let process = process::get()?;
        let mut leaders = [process.me(), remote.peer(remote_leader)?];
        process.await_peers(&leaders[1..])?;
        leaders.sort_by_key(|&peer| process.name_of(peer));
        let own = i32::from(leaders[1] == process.me());
        let channel = Channel::new(with_names(process, origin, &leaders), 0, Rank(own), leaders.into());
        Ok(Box::new(move |bytes| swap(&channel, Rank(1 - own), Tag(0), bytes)))
    })
}

/// As [`Comm::fail_constructor`], for [`from_groups`].
pub fn fail_from_groups(
    local: (&Group, Rank),
    remote: impl FnOnce() -> Result<(Group, Rank)>,
    tag: &[u8],
    cause: Error,
) -> Error {
    let _ = from_groups(local, remote, tag, Err(cause.clone()));
    cause
}

/// Sends `bytes` to `other`, and returns what it sent.
fn swap(channel: &Channel, other: Rank, tag: Tag, bytes: &[u8]) -> Result<Vec<u8>> {
    // SAFETY: the send is waited for below, whatever else happens.
    let sending =
        unsafe { channel.isend(Buffer::bytes(bytes.as_ptr(), bytes.len()), other, tag, Mode::Standard) }?;
    let received = channel.probe(other, tag).and_then(|status| {
        let mut theirs = vec![0; status.bytes];
        // SAFETY: the vector outlives the blocking receive.
        unsafe { channel.recv(Buffer::bytes(theirs.as_mut_ptr(), theirs.len()), other, tag) }?;
        Ok(theirs)
    });
    sending.wait().and(received)
}

impl Comm {
    /// An intercommunicator between this group and another. `bridge` gives a communicator that holds both
    /// leaders, and the other's rank in it; it is asked only on `leader`. `ready` is an error on a member that
    /// cannot go on.
    pub fn intercomm<'a>(
        &self,
        (leader, ready): (Rank, Result<()>),
        bridge: impl FnOnce() -> Result<(&'a Comm, Rank)>,
        tag: Tag,
    ) -> Result<Arc<Comm>> {
        let check_tag = || {
            ensure!(tag.0 >= 0, Tag, "the tag is {tag}, but it must be 0 to {}", Tag::MAX);
            Ok(())
        };
        self.require_intra()?;
        let comm = self.bridge(leader, ready.and_then(|()| check_tag()), || {
            check_tag()?;
            let (bridge, other) = bridge()?;
            let reach = bridge.remote.as_ref().unwrap_or(&bridge.group);
            let inside = self.group.rank_of(reach.peer(other)?).is_some();
            ensure!(!inside, Rank, "the remote leader, rank {other}, is in the local group");
            let channel = Channel::new(
                Purpose::Bridge.under(bridge.context),
                bridge.lane,
                bridge.rank,
                reach.peers().clone(),
            );
            Ok(Box::new(move |bytes| swap(&channel, other, tag, bytes)))
        })?;
        comm.ok_or_else(|| error!(Intern, "the remote leader named no processes"))
    }

    /// As [`connect`](Self::connect), for two groups that each expect the other. A failure here fails both.
    fn bridge<'a>(
        &self,
        leader: Rank,
        ready: Result<()>,
        open: impl FnOnce() -> Result<LeaderLink<'a>>,
    ) -> Result<Option<Arc<Comm>>> {
        match self.prepare_to_connect(leader, ready) {
            Ok(spec) => self.exchange_groups(spec, leader, open),
            Err(error) => {
                if self.rank == leader {
                    let refusal = GroupInfo::Err((error.class() as i32, error.to_string()));
                    // This group's error stands, whether or not the other can be told of it.
                    let _ = open().and_then(|mut link| link(&codec::encode(&refusal)));
                }
                Err(error)
            }
        }
    }

    /// Joins this group to the one with whose leader ours talks, over the link that `open` makes.
    pub(crate) fn connect<'a>(
        &self,
        leader: Rank,
        open: impl FnOnce() -> Result<LeaderLink<'a>>,
    ) -> Result<Option<Arc<Comm>>> {
        self.exchange_groups(self.prepare_to_connect(leader, Ok(()))?, leader, open)
    }

    fn prepare_to_connect(&self, leader: Rank, ready: Result<()>) -> Result<CommSpec> {
        let spec = self.child(self.group.clone());
        self.agree_on_child(spec.context, ready.and_then(|()| self.group.peer(leader))).map(|_| spec)
    }

    fn exchange_groups<'a>(
        &self,
        spec: CommSpec,
        leader: Rank,
        open: impl FnOnce() -> Result<LeaderLink<'a>>,
    ) -> Result<Option<Arc<Comm>>> {
        let process = process::get()?;
        let ours =
            (spec.context.0, Vec::from_iter(self.group.peers().iter().map(|&peer| process.name_of(peer))));
        let mut exchange = LeaderExchange::new(self, leader, (self.rank == leader).then(open));
        let theirs = exchange.swap(Ok(&ours))?;
        if theirs.1.is_empty() {
            return Ok(None);
        }
        let spans_jobs = ours.1.iter().chain(&theirs.1).any(|name| name.job != process.job().id);
        if spans_jobs {
            exchange.exchange_cards(&ours.1, &theirs.1)?;
        }
        exchange.finish()?;
        let remote = theirs.1.into_iter().map(|name| process.peer_of(name)).collect::<Result<Group>>()?;
        let shared = remote.intersection(&self.group).size();
        ensure!(shared == 0, Comm, "the local and remote groups have {shared} processes in common");
        process.await_peers(remote.peers())?;
        let context = Context(ours.0.min(theirs.0)).derive(ours.0.max(theirs.0));
        let comm = CommSpec { context, lane: context.0 as usize, remote: Some(remote), ..spec }.build()?;
        if spans_jobs && !failures::is_tolerated() {
            // The connections that this leaves are how each job learns of another's death.
            comm.exit_barrier()?;
        }
        Ok(Some(comm))
    }

    /// One communicator of both groups. A group that is `high` comes after one that is not.
    pub fn merge(&self, high: bool) -> Result<Arc<Comm>> {
        let spec = self.child(self.group.clone());
        let remote = self.agree_on_child(spec.context, self.remote_group())?;
        let group = match (high, self.coll.allgather(u8::from(high))?[0] != 0) {
            (false, true) => self.group.union(remote),
            (true, false) => remote.union(&self.group),
            _ => self.coll.peers().iter().copied().collect(),
        };
        CommSpec { group, ..spec }.build()
    }
}
