//! Finding the CPUs that the user has named: by number, by position, or by a device that they are near.

use std::collections::HashSet;

use super::list;
use crate::plan::binding::{Device, Layout, Level, Numbers, Place, Policy};
use crate::sys::topology::Topology;

/// The CPUs that a program may use, in the order in which they are given out.
pub fn usable(topology: &Topology, policy: &Policy) -> Result<Vec<usize>, String> {
    let mut cpus = topology.in_order();
    if let Some(set) = &policy.set {
        let chosen =
            HashSet::<usize>::from_iter(select(topology, &cpus, &[(policy.unit(), Some(set.clone()))])?);
        cpus.retain(|cpu| chosen.contains(cpu));
    }
    match &policy.layout {
        Layout::Compact => {}
        Layout::Numbered => cpus.sort_unstable(),
        Layout::Scattered => {
            // Each CPU's position in its core, and that core's in its socket.
            let mut positions = vec![(0, 0); topology.table_size()];
            for socket in topology.groups(&cpus, Level::Socket) {
                for (core, threads) in topology.groups(&socket, Level::Core).iter().enumerate() {
                    threads.iter().enumerate().for_each(|(thread, cpu)| positions[*cpu] = (thread, core));
                }
            }
            cpus.sort_by_key(|cpu| positions[*cpu]);
        }
        Layout::Near(device) => {
            let close = HashSet::<usize>::from_iter(near(topology, &cpus, device, 1, Some(0))?.concat());
            cpus.sort_by_key(|cpu| !close.contains(cpu));
        }
    }
    Ok(cpus)
}

/// Those of `cpus` that the steps of a selection lead to.
fn select(
    topology: &Topology,
    cpus: &[usize],
    steps: &[(Level, Option<Numbers>)],
) -> Result<Vec<usize>, String> {
    let Some(((level, numbers), further)) = steps.split_first() else { return Ok(cpus.to_vec()) };
    let (groups, mut chosen) = (topology.groups(cpus, *level), vec![]);
    for number in numbers.as_ref().unwrap_or(&Numbers(vec![0..=groups.len() - 1])).iter() {
        let missing =
            || format!("there is no {level} {number}: the last that the job may use is {}", groups.len() - 1);
        chosen.extend(select(topology, groups.get(number).ok_or_else(missing)?, further)?);
    }
    Ok(chosen)
}

pub fn place(topology: &Topology, place: &Place) -> Result<Option<Vec<usize>>, String> {
    match place {
        Place::Free => Ok(None),
        Place::Cpus(cpus) => match cpus.iter().find(|cpu| topology.allowed.binary_search(cpu).is_err()) {
            Some(cpu) => {
                Err(format!("CPU {cpu} is not among those that the job may use, {}", list(&topology.allowed)))
            }
            None => Ok(Some(cpus.iter().collect())),
        },
        Place::Logical(selections) => {
            let cpus = topology.in_order();
            let parts = selections.iter().map(|steps| select(topology, &cpus, steps));
            Ok(Some(parts.collect::<Result<Vec<_>, _>>()?.concat()))
        }
    }
}

/// Those of `cpus` that are near each `count` such devices, or near the `only` one.
pub fn near(
    topology: &Topology,
    cpus: &[usize],
    device: &Device,
    count: u32,
    only: Option<u32>,
) -> Result<Vec<Vec<usize>>, String> {
    let mut devices = topology.near(device);
    let found = devices.len();
    if let Some(only) = only {
        devices = devices.into_iter().skip(only as usize).take(1).collect();
    }
    let usable = |devices: &[Numbers]| {
        let close = HashSet::<usize>::from_iter(devices.iter().flat_map(Numbers::iter));
        Vec::from_iter(cpus.iter().copied().filter(|cpu| close.contains(cpu)))
    };
    let groups = Vec::from_iter(devices.chunks(count as usize).map(usable).filter(|group| !group.is_empty()));
    match (&devices[..], &groups[..]) {
        ([], _) => Err(format!("the device to be near is missing: the host has {found} of its kind")),
        (_, []) => Err("the job may use no CPU near the device".into()),
        _ => Ok(groups),
    }
}
