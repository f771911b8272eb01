//! Filling the hosts' slots with ranks.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::mapping::{Ranking, Scheme};
use super::request::Request;
use crate::cli::allocation::Entry;
use crate::plan::{HostSlots, Location, MAX_RANKS};
use crate::sys::topology::Topology;

/// The ranks placed so far.
#[derive(Default)]
pub struct Placement {
    /// The hosts that have ranks, in the order of their first.
    pub hosts: Vec<String>,
    pub locations: Vec<Location>,
    /// For each of `hosts`, its number and how many ranks it has.
    taken: HashMap<String, (u32, u32)>,
    /// The most slots that each host was listed with.
    listed_slots: HashMap<String, u32>,
}

/// Puts `hosts`, which has a number for each rank, in the order of a `ranking`. `span` takes so many at a time.
fn number_ranks(hosts: &mut Vec<usize>, ranking: Ranking, span: impl FnOnce() -> u32) {
    let at_a_time = match ranking {
        Ranking::Node => 1,
        Ranking::Span(_) => span(),
        Ranking::Slot | Ranking::Fill | Ranking::Across(_) => u32::MAX,
    };
    hosts.sort_unstable();
    let turns = hosts
        .chunk_by(usize::eq)
        .flat_map(|ranks| (0..).zip(ranks).map(|(turn, host)| (turn / at_a_time, *host)));
    let mut turns = Vec::from_iter(turns);
    turns.sort_unstable();
    *hosts = turns.into_iter().map(|(_, host)| host).collect();
}

impl Placement {
    pub fn size(&self) -> u32 {
        self.locations.len() as u32
    }

    pub fn used(&self, host: &str) -> u32 {
        self.taken.get(host).map_or(0, |(_, used)| *used)
    }

    /// Notes the slots of hosts that the job may use.
    pub fn list(&mut self, entries: &[Entry]) {
        for entry in entries.iter().filter(|entry| entry.slots > 0) {
            let listed_slots = self.listed_slots.entry(entry.name.clone()).or_default();
            *listed_slots = entry.slots.max(*listed_slots);
        }
    }

    /// Adds a rank of `program` on each of `hosts`.
    pub fn add<'a>(
        &mut self,
        program: u32,
        hosts: impl ExactSizeIterator<Item = &'a Entry>,
    ) -> Result<(), String> {
        self.check_size(hosts.len() as u64)?;
        for Entry { name, .. } in hosts {
            let (host, count) = self.taken.entry(name.clone()).or_insert_with(|| {
                self.hosts.push(name.clone());
                self.listed_slots.entry(name.clone()).or_insert(1);
                (self.hosts.len() as u32 - 1, 0)
            });
            *count += 1;
            self.locations.push(Location { host: *host, program });
        }
        Ok(())
    }

    fn check_size(&self, added: u64) -> Result<(), String> {
        match u64::from(self.size()) + added > MAX_RANKS.into() {
            true => Err(format!("the job would have more than {MAX_RANKS} ranks")),
            false => Ok(()),
        }
    }

    /// Places the ranks of `program`, or one on each free slot. When the slots are full it goes round them again.
    /// Each host has one of `entries`. Its groups of CPUs are taken to be like those of `topology`.
    pub fn fill(
        &mut self,
        program: u32,
        request: &Request,
        mut entries: Vec<Entry>,
        topology: &Topology,
    ) -> Result<(), String> {
        let mapping = &request.mapping;
        let spread = mapping.spread.filter(|_| mapping.per.is_some());
        let groups =
            spread.map_or(1, |scope| topology.groups(&topology.allowed, scope.level).len().max(1) as u32);
        entries.retain(|entry| entry.slots > 0);
        for entry in &mut entries {
            entry.slots = request.ranks_per_host(entry.slots, groups);
        }
        self.list(&entries);
        // For each host, the ranks that count against its slots, and how many more it may take.
        let (used, mut room): (Vec<u32>, Vec<u32>) = (entries.iter())
            .map(|entry| {
                let all = self.used(&entry.name);
                let used = if request.has_own_slots { 0 } else { all };
                let free = (mapping.oversubscribes == Some(false)).then(|| entry.slots.saturating_sub(used));
                (used, free.or(entry.max_slots.map(|max| max.saturating_sub(all))).unwrap_or(u32::MAX))
            })
            .unzip();
        let free =
            entries.iter().zip(&used).map(|(entry, used)| u64::from(entry.slots.saturating_sub(*used))).sum();
        let ranks = request.ranks.map_or(free, u64::from);
        if ranks == 0 {
            return Err("no slot is free for a program without -n".into());
        }
        self.check_size(ranks)?;
        let at_a_time = match mapping.scheme {
            Scheme::Nodes => 1,
            Scheme::Span => request.span(topology),
            _ => u32::MAX,
        };
        let turn = |host: usize, used: u32| {
            let slots = entries[host].slots;
            Reverse((used / slots, used % slots / at_a_time, host, used))
        };
        let mut queue = BinaryHeap::from_iter(
            (0..entries.len()).filter(|host| room[*host] > 0).map(|host| turn(host, used[host])),
        );
        let mut hosts = vec![];
        for placed in 0..ranks {
            let Some(Reverse((.., host, used))) = queue.pop() else {
                return Err(format!(
                    "{ranks} ranks were asked for, but the hosts' limits allow only {placed}"
                ));
            };
            hosts.push(host);
            room[host] -= 1;
            queue.extend((room[host] > 0).then(|| turn(host, used + 1)));
        }
        if let Some(ranking) = request.ranking {
            number_ranks(&mut hosts, ranking, || request.span(topology));
        }
        self.add(program, hosts.iter().map(|host| &entries[*host]))
    }

    /// All listed hosts, in the order of their names.
    pub fn allocated(&self) -> Vec<HostSlots> {
        let host_slots =
            |(name, &slots): (&String, &u32)| HostSlots { name: name.clone(), slots, used: self.used(name) };
        let mut allocated = Vec::from_iter(self.listed_slots.iter().map(host_slots));
        allocated.sort_by(|one, other| one.name.cmp(&other.name));
        allocated
    }

    /// The slots of all listed hosts, and at least the job's size.
    pub fn universe(&self) -> u32 {
        let slots = self.listed_slots.values().fold(0, |sum: u32, slots| sum.saturating_add(*slots));
        slots.clamp(self.size(), MAX_RANKS)
    }
}
