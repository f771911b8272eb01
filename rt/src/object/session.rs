//! Session objects and their process sets. `init` opens and closes them.

use std::sync::Arc;

use rmpi_transport::Peer;

use crate::base::info::Info;

use crate::object::errhandler::ErrhandlerCell;
use crate::object::group::Group;
use crate::object::send_buffer::SendBuffer;
use crate::runtime::job;
use crate::runtime::process::{self, ThreadLevel};
use crate::{Result, error};

/// The names of the process sets, which every session has.
pub const PROCESS_SETS: [&str; 2] = ["mpi://WORLD", "mpi://SELF"];

/// The process sets, in the order of their names in [`PROCESS_SETS`].
#[derive(Clone, Copy)]
pub(crate) enum ProcessSet {
    World,
    This,
}

impl ProcessSet {
    /// The letter case of the name does not matter.
    pub fn named(name: &str) -> Option<ProcessSet> {
        let mut sets = PROCESS_SETS.into_iter().zip([Self::World, Self::This]);
        sets.find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, set)| set)
    }

    /// Whether `peer` is in the set, as this process sees it.
    pub fn contains(self, peer: Peer) -> bool {
        match self {
            Self::World => peer.0 < job::size(),
            Self::This => peer == job::me(),
        }
    }
}

/// A session. It is held in an `Arc`.
#[derive(Debug)]
pub struct Session {
    level: ThreadLevel,
    /// What happens when a call on it fails.
    pub errhandler: ErrhandlerCell,
    /// The space for the buffered sends of communicators that come from it.
    pub send_buffer: SendBuffer,
}

impl Session {
    pub(crate) fn new(level: ThreadLevel, errhandler: ErrhandlerCell) -> Session {
        Session { level, errhandler, send_buffer: SendBuffer::default() }
    }

    /// The hints in force.
    pub fn info(&self) -> Result<Info> {
        let info = Info::new();
        info.set("thread_level", self.level.name())?;
        info.set("mpi_memory_alloc_kinds", "mpi,system")?;
        Ok(info)
    }

    /// The name of the process set with this number.
    pub fn process_set(&self, number: i32) -> Result<&'static str> {
        let last = PROCESS_SETS.len() - 1;
        let name = PROCESS_SETS.get(number as usize).copied();
        name.ok_or_else(|| error!(Arg, "n is {number}, but the process sets are numbered from 0 to {last}"))
    }

    /// The members of a process set. The letter case of its name does not matter.
    pub fn group(self: &Arc<Self>, name: &str) -> Result<Group> {
        let me = process::me()?;
        let members = match ProcessSet::named(name) {
            Some(ProcessSet::World) => (0..job::size()).map(Peer).collect(),
            Some(ProcessSet::This) => Group::from_iter([me]),
            None => {
                let known = PROCESS_SETS.join(" and ");
                return Err(error!(Arg, "there is no process set {name:?}. There are {known}"));
            }
        };
        Ok(members.in_session(Some(self)))
    }

    /// What is known of a process set.
    pub fn process_set_info(self: &Arc<Self>, name: &str) -> Result<Info> {
        let info = Info::new();
        info.set("mpi_size", self.group(name)?.size().to_string())?;
        Ok(info)
    }
}
