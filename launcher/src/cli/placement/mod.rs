//! Giving each rank a host, and saying which CPUs it is to get there.

mod mapping;
mod options;
mod slots;

use std::collections::HashMap;

use rmpi_control::bootstrap::host_name;

pub use self::options::{JobPlacementOptions, PlacementOptions};
use super::allocation::{self, LocalHost};
use super::spawned::HostSlots;
use super::{Environment, ParseError};
use crate::plan::{Binding, Location, Remote};
use crate::sys::topology;

/// The fields of a plan that placement decides.
pub struct Placed {
    pub hosts: Vec<String>,
    pub local_host: Option<u32>,
    pub locations: Vec<Location>,
    pub universe: u32,
    pub binding: Binding,
    /// All listed hosts, for the jobs that this one spawns.
    pub allocated: Vec<HostSlots>,
}

/// What all spellings of `[user@]host` share. The case of a host's name means nothing, but that of a user's does.
fn folded(name: &str) -> String {
    let (user, host) = name.split_at(name.rfind('@').unwrap_or(0));
    format!("{user}{}", host.to_ascii_lowercase())
}

/// Places the ranks of `programs`.
pub fn place(
    job: &JobPlacementOptions,
    programs: &[&PlacementOptions],
    environment: &Environment,
    remote: &Remote,
) -> Result<Placed, ParseError> {
    let (mapping, own_name, first) = (job.map_by.unwrap_or_default(), host_name(), programs[0]);
    let groups =
        |level| topology::groups(&topology::allowed(), |cpu| topology::label(cpu, level)).len() as u32;
    let per_host = job.ppn.or(mapping.per.map(|per| per.saturating_mul(mapping.level.map_or(1, groups))));
    let (mut placement, mut local_host) = (slots::Placement::default(), None);
    let mut spellings = HashMap::new();
    for (number, own) in (0..).zip(programs) {
        let list = if own.host.is_empty() { &first.host } else { &own.host };
        let mut entries = allocation::hosts(list, job.hostfile.as_deref(), environment)?;
        let here = LocalHost::new(&own_name, remote, &entries)?;
        for entry in &mut entries {
            entry.name = spellings.entry(folded(&entry.name)).or_insert_with(|| entry.name.clone()).clone();
        }
        for entry in entries.iter_mut().filter(|entry| here.is(&folded(&entry.name))) {
            let listed = if entry.name.eq_ignore_ascii_case("localhost") { &own_name } else { &entry.name };
            entry.name = local_host.get_or_insert_with(|| listed.clone()).clone();
        }
        placement.place(number, own.np, entries, per_host, mapping)?;
    }
    let spread = mapping.level.map(|level| (level, mapping.per.unwrap_or(1)));
    let local_host = placement.hosts.iter().position(|name| Some(name) == local_host.as_ref());
    Ok(Placed {
        local_host: local_host.map(|host| host as u32),
        universe: placement.universe(),
        allocated: placement.allocated(),
        hosts: placement.hosts,
        locations: placement.locations,
        binding: Binding { target: job.bind_to.unwrap_or_default(), spread, width: mapping.width },
    })
}
