//! The constructors that copy a communicator, or start from a group.

use std::sync::Arc;

use super::agreement::agree;
use super::{Comm, CommSpec, Purpose, with_names};
use crate::coll::{CollContext, Place};
use crate::object::errhandler::ErrhandlerCell;
use crate::object::group::Group;
use crate::pt2pt::channel::Channel;
use crate::pt2pt::revocation::Dependent;
use crate::runtime::process;
use crate::runtime::request::Request;
use crate::{Context, Error, Result, Tag, ensure, error};

/// The longest string tag, in bytes.
const MAX_STRING_TAG: usize = 1023;

/// The communicator of `group`, which its members make without the help of any other process. They agree on it in the
/// context that `origin` and their names give. `errhandler` is an error on a member that cannot go on. Revoking the
/// `parent` interrupts them.
pub(super) fn from_origin(
    group: &Group,
    (origin, parent): (Context, Option<&Comm>),
    errhandler: Result<ErrhandlerCell>,
) -> Result<Arc<Comm>> {
    let rank =
        group.rank_of(process::me()?).ok_or_else(|| error!(Group, "this process is not in the group"))?;
    let process = process::get()?;
    process.await_peers(group.peers())?;
    let agreement_context = with_names(process, Purpose::Group.under(origin), group.peers());
    let place = Place { rank: rank.0 as usize, size: group.size(), sides: None, neighbors: None };
    // The number tells apart the communicators that have the same origin and members.
    let number = if rank.0 == 0 { process.unique_number() } else { 0 };
    let coll = CollContext::new(agreement_context, 0, group.peers().clone(), place);
    let _dependent = parent.map(|parent| Dependent::new(parent.context, coll.channel().context()));
    let (errhandler, [number, _]) = agree(&coll, errhandler, [number, 0])?;
    let context = agreement_context.derive(number);
    CommSpec::new(context, context.0 as usize, group.clone(), errhandler).build()
}

/// The context that a string tag stands for.
pub(super) fn tag_context(tag: &[u8]) -> Result<Context> {
    let len = tag.len();
    ensure!(len <= MAX_STRING_TAG, Arg, "the string tag has {len} bytes, and the limit is {MAX_STRING_TAG}");
    Ok(tag.iter().fold(Context(1), |context, &byte| context.derive(byte.into())))
}

/// A communicator with no parent, or `None` for the empty group. All members give the same `tag`.
pub fn from_group(
    group: &Group,
    tag: &[u8],
    errhandler: Result<ErrhandlerCell>,
) -> Result<Option<Arc<Comm>>> {
    if group.size() == 0 {
        return errhandler.map(|_| None);
    }
    from_origin(group, (tag_context(tag)?, None), errhandler).map(Some)
}

/// As [`Comm::fail_constructor`], for [`from_group`].
pub fn fail_from_group(group: &Group, tag: &[u8], cause: Error) -> Error {
    let _ = from_group(group, tag, Err(cause.clone()));
    cause
}

impl Comm {
    fn copy(&self, spec: CommSpec) -> Result<Arc<Comm>> {
        let copy =
            CommSpec { remote: self.remote.clone(), topology: self.topology.clone(), ..spec }.build()?;
        self.attributes.copy_to(&copy.attributes).inspect_err(|_| copy.discard())?;
        Ok(copy)
    }

    /// A communicator of the same group, with none of this one's attributes, for a window or a file to use.
    pub(crate) fn internal_dup(&self) -> Result<Arc<Comm>> {
        self.child(self.group.clone()).build()
    }

    /// A channel in its point-to-point context that the tools do not observe. It is for an [`internal_dup`](Self::internal_dup).
    pub(crate) fn internal_channel(&self) -> Channel {
        Channel::new(self.context, self.lane, self.rank, self.group.peers().clone())
    }

    /// A copy with its own context, the topology, and the attributes that their keys pass on.
    pub fn dup(&self) -> Result<Arc<Comm>> {
        Ok(self.construct(|spec| self.copy(spec).map(Some))?.expect("every member has a copy"))
    }

    /// The same with a request, which completes once every member has made its copy.
    pub fn idup(&self) -> Result<(Arc<Comm>, Request)> {
        self.start_constructing(|spec| self.copy(spec))
    }

    fn require_subgroup(&self, group: &Group) -> Result<()> {
        let outsiders = if *group == self.group { 0 } else { group.difference(&self.group).size() };
        ensure!(outsiders == 0, Group, "{outsiders} of the group's processes are not in {}", self.describe());
        Ok(())
    }

    /// The communicator of `group`, for its members. All members of this one call it.
    pub fn create(&self, group: &Group) -> Result<Option<Arc<Comm>>> {
        self.require_subgroup(group).map_err(|cause| self.fail_constructor(cause))?;
        if !self.is_inter() {
            return self.construct(|spec| CommSpec { group: group.clone(), ..spec }.build_if_member());
        }
        let rank = group.rank_of(process::get()?.me());
        self.split(rank.map(|_| 0), rank.map_or(0, |rank| rank.0))
    }

    /// The communicator of `group`, for its members. Only they need call it.
    pub fn create_group(&self, group: &Group, tag: Tag) -> Result<Option<Arc<Comm>>> {
        self.create_among(group, tag, Ok(self.errhandler.clone()))
    }

    /// As [`create_group`](Self::create_group) of all members, for a binding's own use within one call. The program cannot
    /// disconnect it, so it does not keep its members connected.
    pub fn create_temporary(&self, tag: Tag) -> Result<Arc<Comm>> {
        let comm = self.create_group(&self.group, tag)?.expect("a rank is in its own group");
        comm.leave_connected_set();
        Ok(comm)
    }

    /// As [`fail_constructor`](Self::fail_constructor), for [`create_group`](Self::create_group).
    pub fn fail_create_group(&self, group: &Group, tag: Tag, cause: Error) -> Error {
        let _ = self.create_among(group, tag, Err(cause.clone()));
        cause
    }

    fn create_among(
        &self,
        group: &Group,
        tag: Tag,
        errhandler: Result<ErrhandlerCell>,
    ) -> Result<Option<Arc<Comm>>> {
        self.require_intra()?;
        self.require_subgroup(group)?;
        ensure!(tag.0 >= 0, Tag, "the tag is {tag}, but it must be 0 to {}", Tag::MAX);
        if group.rank_of(process::get()?.me()).is_none() {
            return Ok(None);
        }
        from_origin(group, (Purpose::Group.under(self.context).derive(tag.0 as u64), Some(self)), errhandler)
            .map(Some)
    }
}
