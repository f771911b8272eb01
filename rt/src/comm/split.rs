//! The constructors that divide a communicator.

use std::ops::Range;
use std::sync::Arc;

use rmpi_transport::Peer;

use super::Comm;
use crate::base::info::Info;
use crate::coll::{CollContext, Place};
use crate::object::group::Group;
use crate::object::session::ProcessSet;
use crate::pt2pt::revocation::Dependent;
use crate::runtime::process;
use crate::{Result, error};

const HARDWARE_HINT: &str = "mpi_hw_resource_type";
const PROCESS_SET_HINT: &str = "mpi_pset_name";
const HOST_RESOURCE: &str = "hwloc://Machine";

/// The ways of `MPI_Comm_split_type`. The host is the one level of hardware that rmpi knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    /// By host.
    Shared,
    /// By the hardware that the hints name.
    HardwareGuided,
    /// By the hardware or the process set that the hints name.
    ResourceGuided,
    /// By the largest resource that divides the group.
    Unguided,
}

/// The levels of hardware that [`Comm::split_type`] knows, each with whether this process is confined to one.
pub fn hardware_resources() -> Result<Info> {
    let info = Info::new();
    info.set(HOST_RESOURCE, "true")?;
    Ok(info)
}

impl Comm {
    /// The communicator of the ranks with this colour, ordered by key and then by rank.
    pub fn split(&self, color: Option<i32>, key: i32) -> Result<Option<Arc<Comm>>> {
        if let Some(color @ ..0) = color {
            let cause =
                error!(Arg, "the colour is {color}, but it must not be negative unless it is MPI_UNDEFINED");
            return Err(self.fail_constructor(cause));
        }
        self.split_where(color, key, |_| true)
    }

    /// The communicator of the ranks that share some resource with this one.
    pub fn split_type(&self, split: Option<Split>, key: i32, info: &Info) -> Result<Option<Arc<Comm>>> {
        let resource = info.get(HARDWARE_HINT).map(|resource| resource.to_ascii_lowercase());
        if let Some(name) = info.get(PROCESS_SET_HINT).filter(|_| split == Some(Split::ResourceGuided)) {
            if resource.is_some() {
                let cause =
                    error!(Info, "the hints have both {HARDWARE_HINT} and {PROCESS_SET_HINT}. Give one");
                return Err(self.fail_constructor(cause));
            }
            return self.split_by_process_set(&name, key);
        }
        let process = process::get()?;
        let near = |peer| process.host_of(peer) == process.host_of(process.me());
        let joins = match split {
            None => false,
            Some(Split::Shared) => true,
            Some(Split::HardwareGuided | Split::ResourceGuided) => resource
                .as_ref()
                .is_some_and(|name| name == "mpi_shared_memory" || name.eq_ignore_ascii_case(HOST_RESOURCE)),
            Some(Split::Unguided) => !self.group.peers().iter().all(|&peer| near(peer)),
        };
        let comm = self.split_where(joins.then_some(0), key, near)?;
        if let Some(comm) = comm.as_ref().filter(|_| split != Some(Split::Shared)) {
            comm.hints.set(HARDWARE_HINT, resource.as_deref().unwrap_or("mpi_shared_memory"))?;
        }
        Ok(comm)
    }

    /// The communicator of the ranks that name the same process set, and are in it. An unknown name gives none.
    fn split_by_process_set(&self, name: &str, key: i32) -> Result<Option<Arc<Comm>>> {
        let set = ProcessSet::named(name);
        // Colour 0 is that of the ranks that split by hardware.
        let color = set.map(|set| set as i32 + 1);
        let comm = self.split_where(color, key, |peer| set.is_some_and(|set| set.contains(peer)))?;
        comm.iter().try_for_each(|comm| comm.hints.set(PROCESS_SET_HINT, name))?;
        Ok(comm)
    }

    fn split_where(
        &self,
        color: Option<i32>,
        key: i32,
        admits: impl Fn(Peer) -> bool,
    ) -> Result<Option<Arc<Comm>>> {
        let (mine, place, peers) = ([color.unwrap_or(-1), key], self.coll.place(), self.coll.peers());
        let mut spec = self.child(self.group.clone());
        self.agree_on_child(spec.context, Ok(()))?;
        let all = if self.is_inter() {
            let united = Place { sides: None, ..place.clone() };
            let coll = CollContext::new(spec.context, self.lane, peers.clone(), united);
            let _dependent = Dependent::new(self.context, coll.channel().context());
            coll.allgather(mine)?
        } else {
            self.coll.allgather(mine)?
        };
        if color.is_none() {
            return Ok(None);
        }
        let members = |ranks: Range<usize>| {
            let mut ranks =
                Vec::from_iter(ranks.filter(|&rank| all[rank][0] == mine[0] && admits(peers[rank])));
            ranks.sort_by_key(|&rank| all[rank][1]);
            Group::from_iter(ranks.into_iter().map(|rank| peers[rank]))
        };
        spec.group = members(place.sides.as_ref().map_or(0..place.size, |sides| sides.local.clone()));
        spec.remote = place.sides.as_ref().map(|sides| members(sides.remote.clone()));
        spec.remote.as_ref().is_none_or(|remote| remote.size() > 0).then(|| spec.build()).transpose()
    }
}
