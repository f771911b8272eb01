//! Filling the hosts' slots with ranks.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::mapping::Mapping;
use crate::cli::allocation::Entry;
use crate::cli::spawned::HostSlots;
use crate::plan::{Location, MAX_RANKS};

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

/// Adds up the entries of the same host, keeping the order of first mention.
fn merge(entries: Vec<Entry>) -> Vec<Entry> {
    let (mut merged, mut places) = (Vec::<Entry>::new(), HashMap::<String, usize>::new());
    for entry in entries {
        if let Some(known) = places.get(&entry.name).map(|place| &mut merged[*place]) {
            let limit = |entry: &Entry| entry.max_slots.unwrap_or(entry.slots);
            known.max_slots =
                known.max_slots.or(entry.max_slots).map(|_| limit(known).saturating_add(limit(&entry)));
            known.slots = known.slots.saturating_add(entry.slots);
        } else {
            places.insert(entry.name.clone(), merged.len());
            merged.push(entry);
        }
    }
    merged
}

impl Placement {
    fn used(&self, entry: &Entry) -> u32 {
        self.taken.get(&entry.name).map_or(0, |(_, used)| *used)
    }

    /// Places `ranks` ranks of `program`, or one on each free slot. When the slots are full it goes
    /// round them again. `per_host` replaces every host's own count.
    pub fn place(
        &mut self,
        program: u32,
        ranks: Option<u32>,
        entries: Vec<Entry>,
        per_host: Option<u32>,
        mapping: Mapping,
    ) -> Result<(), String> {
        let mut entries = merge(entries);
        entries.retain(|entry| entry.slots > 0);
        for entry in &mut entries {
            entry.slots = per_host.unwrap_or((entry.slots / mapping.width.unwrap_or(1)).max(1));
            entry.max_slots = if mapping.strict { Some(entry.slots) } else { entry.max_slots };
            let listed_slots = self.listed_slots.entry(entry.name.clone()).or_default();
            *listed_slots = entry.slots.max(*listed_slots);
        }
        let free = entries.iter().map(|entry| u64::from(entry.slots.saturating_sub(self.used(entry)))).sum();
        let ranks = ranks.map_or(free, u64::from);
        if ranks == 0 {
            return Err("no slot is free for a program without -n".into());
        } else if self.locations.len() as u64 + ranks > MAX_RANKS.into() {
            return Err(format!("the job would have more than {MAX_RANKS} ranks"));
        }
        let turn = |place: usize, used: u32| {
            let Entry { slots, max_slots, .. } = entries[place];
            let order = (used / slots, if mapping.by_node { used % slots } else { 0 }, place, used);
            max_slots.is_none_or(|max| used < max).then_some(Reverse(order))
        };
        let mut queue: BinaryHeap<_> =
            (0..entries.len()).filter_map(|place| turn(place, self.used(&entries[place]))).collect();
        for placed in 0..ranks {
            let Some(Reverse((.., place, used))) = queue.pop() else {
                return Err(format!(
                    "{ranks} ranks were asked for, but the hosts' limits allow only {placed}"
                ));
            };
            let name = &entries[place].name;
            let (host, count) = self.taken.entry(name.clone()).or_insert_with(|| {
                self.hosts.push(name.clone());
                (self.hosts.len() as u32 - 1, 0)
            });
            *count += 1;
            self.locations.push(Location { host: *host, program });
            queue.extend(turn(place, used + 1));
        }
        Ok(())
    }

    /// All listed hosts, in the order of their names.
    pub fn allocated(&self) -> Vec<HostSlots> {
        let host_slots = |(name, &slots): (&String, &u32)| HostSlots {
            name: name.clone(),
            slots,
            used: self.taken.get(name).map_or(0, |(_, used)| *used),
        };
        let mut allocated = Vec::from_iter(self.listed_slots.iter().map(host_slots));
        allocated.sort_by(|one, other| one.name.cmp(&other.name));
        allocated
    }

    /// The slots of all listed hosts, and at least the job's size.
    pub fn universe(&self) -> u32 {
        let slots = self.listed_slots.values().fold(0, |sum: u32, slots| sum.saturating_add(*slots));
        slots.clamp(self.locations.len() as u32, MAX_RANKS)
    }
}
