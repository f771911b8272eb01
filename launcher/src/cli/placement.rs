//! Giving each rank a host.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::hostlist::Entry;
use super::mapping::Mapping;
use super::spawned::Holding;
use crate::plan::{MAX_RANKS, Seat};

/// The ranks placed so far.
#[derive(Default)]
pub struct Placement {
    /// The hosts that have ranks, in the order of their first.
    pub hosts: Vec<String>,
    pub seats: Vec<Seat>,
    /// For each of `hosts`, its number and how many ranks it has.
    taken: HashMap<String, (u32, u32)>,
    /// The most slots that each listed host has offered.
    offered: HashMap<String, u32>,
}

/// Adds up the offers of the same host, keeping the order of first mention.
fn merge(offers: Vec<Entry>) -> Vec<Entry> {
    let (mut merged, mut places) = (Vec::<Entry>::new(), HashMap::<String, usize>::new());
    for offer in offers {
        if let Some(known) = places.get(&offer.name).map(|place| &mut merged[*place]) {
            let limit = |offer: &Entry| offer.max_slots.unwrap_or(offer.slots);
            known.max_slots =
                known.max_slots.or(offer.max_slots).map(|_| limit(known).saturating_add(limit(&offer)));
            known.slots = known.slots.saturating_add(offer.slots);
        } else {
            places.insert(offer.name.clone(), merged.len());
            merged.push(offer);
        }
    }
    merged
}

impl Placement {
    fn used(&self, offer: &Entry) -> u32 {
        self.taken.get(&offer.name).map_or(0, |(_, used)| *used)
    }

    /// Places `ranks` ranks of `program`, or one on each free slot. When the slots are full it goes
    /// round them again. `per_host` replaces every host's own count.
    pub fn place(
        &mut self,
        program: u32,
        ranks: Option<u32>,
        offers: Vec<Entry>,
        per_host: Option<u32>,
        mapping: Mapping,
    ) -> Result<(), String> {
        let mut offers = merge(offers);
        offers.retain(|offer| offer.slots > 0);
        for offer in &mut offers {
            offer.slots = per_host.unwrap_or((offer.slots / mapping.width.unwrap_or(1)).max(1));
            offer.max_slots = if mapping.strict { Some(offer.slots) } else { offer.max_slots };
            let offered = self.offered.entry(offer.name.clone()).or_default();
            *offered = offer.slots.max(*offered);
        }
        let free = offers.iter().map(|offer| u64::from(offer.slots.saturating_sub(self.used(offer)))).sum();
        let ranks = ranks.map_or(free, u64::from);
        if ranks == 0 {
            return Err("no slot is free for a program without -n".into());
        } else if self.seats.len() as u64 + ranks > MAX_RANKS.into() {
            return Err(format!("the job would have more than {MAX_RANKS} ranks"));
        }
        let turn = |place: usize, used: u32| {
            let Entry { slots, max_slots, .. } = offers[place];
            let order = (used / slots, if mapping.by_node { used % slots } else { 0 }, place, used);
            max_slots.is_none_or(|max| used < max).then_some(Reverse(order))
        };
        let mut queue: BinaryHeap<_> =
            (0..offers.len()).filter_map(|place| turn(place, self.used(&offers[place]))).collect();
        for placed in 0..ranks {
            let Some(Reverse((.., place, used))) = queue.pop() else {
                return Err(format!(
                    "{ranks} ranks were asked for, but the hosts' limits allow only {placed}"
                ));
            };
            let name = &offers[place].name;
            let (host, count) = self.taken.entry(name.clone()).or_insert_with(|| {
                self.hosts.push(name.clone());
                (self.hosts.len() as u32 - 1, 0)
            });
            *count += 1;
            self.seats.push(Seat { host: *host, program });
            queue.extend(turn(place, used + 1));
        }
        Ok(())
    }

    /// All listed hosts, in the order of their names.
    pub fn holdings(&self) -> Vec<Holding> {
        let holding = |(name, &slots): (&String, &u32)| Holding {
            name: name.clone(),
            slots,
            used: self.taken.get(name).map_or(0, |(_, used)| *used),
        };
        let mut holdings = Vec::from_iter(self.offered.iter().map(holding));
        holdings.sort_by(|one, other| one.name.cmp(&other.name));
        holdings
    }

    /// The slots of all listed hosts, and at least the job's size.
    pub fn universe(&self) -> u32 {
        let slots = self.offered.values().fold(0, |sum: u32, slots| sum.saturating_add(*slots));
        slots.clamp(self.seats.len() as u32, MAX_RANKS)
    }
}
