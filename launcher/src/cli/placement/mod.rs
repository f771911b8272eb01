//! Giving each rank a host, and saying which CPUs it is to get there.
//!
//! Each program's `options` become a `request`. That fills the `slots` of its `hosts`, unless a `rankfile` or a list
//! names each rank's host. The request's policy for binding goes to the hosts, which know their own CPUs.

mod binding;
mod display;
mod hosts;
mod intel;
mod mapping;
mod options;
mod rankfile;
mod request;
mod slots;
#[cfg(test)]
mod tests;
mod words;

use self::hosts::{Hosts, merge, nth, relative};
use self::mapping::Scheme;
pub use self::options::{JobPlacementOptions, PlacementOptions};
use self::request::Request;
use self::slots::Placement;
use super::ParseError;
use super::allocation::{Entry, hostlist};
use crate::plan::binding::{Binding, Target};
use crate::plan::{Environment, HostSlots, Location, Remote};
use crate::sys::topology::Topology;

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

/// Places the ranks of `programs`.
pub fn place(
    job: &JobPlacementOptions,
    programs: &[&PlacementOptions],
    environment: &Environment,
    remote: &Remote,
) -> Result<Placed, ParseError> {
    place_like(&Topology::of_this_host(), job, programs, Hosts::new(environment, remote))
}

/// The same, where the number of sockets and the like on every host is taken from `topology`.
fn place_like(
    topology: &Topology,
    job: &JobPlacementOptions,
    programs: &[&PlacementOptions],
    mut hosts: Hosts,
) -> Result<Placed, ParseError> {
    let (topics, mut placement) = (job.topics(), Placement::default());
    let mut binding =
        Binding { policies: vec![], reports_ranks: topics.bindings, reports_topology: topics.topology };
    // The last list that had an entry for each rank, and the rank of its first entry.
    let mut sequence = (vec![], 0);
    for (program, own) in (0..).zip(programs) {
        let (request, first_rank) = (Request::new(own, programs[0]), placement.size());
        let mapping = &request.mapping;
        let mut entries = match (&mapping.scheme, &mapping.file) {
            (Scheme::Sequence, Some(file)) => hosts.rename(hostlist::read_file(file)?)?,
            _ => hosts.listed(own, programs[0], &placement)?,
        };
        if mapping.avoids_local_host {
            entries.retain(|entry| !hosts.is_local(&entry.name));
            if entries.is_empty() && mapping.scheme != Scheme::RankFile {
                return Err("--nolocal leaves no host to run on".to_owned().into());
            }
        }
        let (merged, mut listed) = (merge(entries.clone()), None);
        match &mapping.scheme {
            Scheme::Slots | Scheme::Nodes | Scheme::Span => {
                placement.fill(program, &request, merged, topology)?
            }
            Scheme::RankFile => {
                let file = mapping.file.as_ref().ok_or("--map-by rankfile needs :file=NAME".to_owned())?;
                let lines = rankfile::read(file, first_rank, request.ranks, request.unit())?;
                let host = |line: &rankfile::Line| match line.host.starts_with('+') {
                    true => relative(&merged, &line.host)
                        .cloned()
                        .map_err(|cause| format!("{}: {cause}", file.display())),
                    false => Ok(Entry { name: line.host.clone(), slots: 1, max_slots: None }),
                };
                let named = hosts.rename(lines.iter().map(host).collect::<Result<_, _>>()?)?;
                // The launcher's host, which stands in for a missing list, is no part of a job that is elsewhere.
                if merged.len() > 1
                    || named.iter().any(|host| merged.iter().any(|listed| listed.name == host.name))
                {
                    placement.list(&merged);
                }
                placement.add(program, named.iter())?;
                listed = Some(Target::ByRank {
                    first: first_rank,
                    places: lines.into_iter().map(|line| line.place).collect(),
                });
            }
            Scheme::Sequence | Scheme::RankMap(_) => {
                if let Scheme::RankMap(map) = &mapping.scheme {
                    entries = map
                        .iter()
                        .map(|host| nth(&merged, *host as usize).cloned())
                        .collect::<Result<_, _>>()?;
                }
                // Programs with the same list go on from each other.
                if sequence.0 != entries {
                    sequence = (entries, first_rank);
                }
                let rest = sequence.0.get((first_rank - sequence.1) as usize..).unwrap_or_default();
                let ranks = request.ranks.map_or(rest.len().max(1), |ranks| ranks as usize);
                let short = || {
                    format!("{ranks} ranks were asked for, but the list has hosts for only {}", rest.len())
                };
                placement.list(&merged);
                placement.add(program, rest.get(..ranks).ok_or_else(short)?.iter())?;
            }
        }
        if mapping.is_inherited && program == 0 {
            super::notices::ignore(":INHERIT, since spawned jobs take free slots and are not bound");
        }
        binding.reports_ranks |= request.bind.is_reported;
        binding.policies.push(request.policy(listed)?);
    }
    let local_host = placement.hosts.iter().position(|name| Some(name) == hosts.local.as_ref());
    Ok(Placed {
        local_host: local_host.map(|host| host as u32),
        universe: placement.universe(),
        allocated: placement.allocated(),
        hosts: placement.hosts,
        locations: placement.locations,
        binding,
    })
}
