//! Dealing ranks out to a host's groups of CPUs.
//!
//! Each rank takes some cores as its own, even if it is then bound to their whole socket. That is how a group is
//! known to be full.

use std::collections::{HashMap, HashSet};

use crate::plan::binding::{Level, Order, Policy, Scope, Target};
use crate::sys::topology::{Labels, Topology, groups};

/// The cores or hardware threads that a rank needs, at least.
pub fn width(policy: &Policy) -> usize {
    match (policy.width, &policy.target) {
        (Some(width), _) => width as usize,
        (None, Target::One(Scope { level: Level::Thread | Level::Core, count })) => *count as usize,
        _ => 1,
    }
}

/// What the ranks so far have taken. Both tables are by CPU number.
pub struct Usage {
    /// How many ranks have taken each CPU.
    load: Vec<u32>,
    /// How many ranks have it as their first.
    ranks: Vec<u32>,
}

impl Usage {
    pub fn new(topology: &Topology) -> Usage {
        Usage { load: vec![0; topology.table_size()], ranks: vec![0; topology.table_size()] }
    }

    pub fn take(&mut self, cpus: &[usize]) {
        self.ranks[cpus[0]] += 1;
        cpus.iter().for_each(|cpu| self.load[*cpu] += 1);
    }

    fn has_room(&self, units: &[usize], width: usize) -> bool {
        units.iter().filter(|unit| self.load[**unit] == 0).count() >= width
    }

    /// The first of `groups` with the fewest ranks, counted in steps of `per`. Without `per`, a full group comes last.
    fn emptiest(&self, groups: &[Vec<usize>], width: usize, per: Option<u32>) -> usize {
        let fullness = |group: &[usize]| {
            let ranks: u32 = group.iter().map(|unit| self.ranks[*unit]).sum();
            (per.is_none() && !self.has_room(group, width), ranks / per.unwrap_or(1))
        };
        (0..groups.len()).min_by_key(|number| fullness(&groups[*number])).unwrap_or(0)
    }
}

/// A policy with nothing left open.
pub struct Deal<'a> {
    pub policy: &'a Policy,
    /// In the order in which they are given out.
    pub cpus: Vec<usize>,
    /// What ranks take: cores or hardware threads.
    pub unit: Level,
    /// How many each takes.
    pub width: usize,
    /// The groups that ranks are dealt out to.
    pub spread: Option<Scope>,
    /// The groups that ranks are bound to, if not just to what they take.
    pub bound: Option<Scope>,
}

/// What one rank has taken.
struct Seat {
    /// Its group of `Deal::spread`, and within that its group of `Deal::bound`.
    group: (usize, usize),
    cpus: Vec<usize>,
}

impl Deal<'_> {
    /// Numbers the groups of `scope` in the order of their CPUs.
    fn labels(&self, topology: &Topology, scope: Scope) -> Labels {
        let mut labels = vec![0; topology.table_size()];
        for (number, group) in topology.groups(&self.cpus, scope.level).iter().enumerate() {
            group.iter().for_each(|cpu| labels[*cpu] = number / scope.count as usize);
        }
        labels.into()
    }

    /// All CPUs in the groups that `taken` touches.
    fn widen(&self, taken: &[usize], labels: &[usize]) -> Vec<usize> {
        let touched = HashSet::<usize>::from_iter(taken.iter().map(|cpu| labels[*cpu]));
        self.cpus.iter().copied().filter(|cpu| touched.contains(&labels[*cpu])).collect()
    }

    /// Those groups of `units` that could hold a rank. If none could, all `units` are one group.
    fn split(&self, units: &[usize], labels: Option<&Labels>) -> Vec<Vec<usize>> {
        let mut groups = labels.map_or(vec![], |labels| groups(units, labels));
        groups.retain(|group| group.len() >= self.width);
        if groups.is_empty() { vec![units.to_vec()] } else { groups }
    }

    /// The CPUs for each of so many `ranks`.
    pub fn run(
        mut self,
        topology: &Topology,
        usage: &mut Usage,
        ranks: usize,
    ) -> Result<Vec<Vec<usize>>, String> {
        let bound = self.bound.map(|scope| self.labels(topology, scope));
        if let Some(labels) = &bound {
            let count = self.cpus.iter().map(|cpu| labels[*cpu] + 1).max().unwrap_or(1);
            self.cpus.sort_by_key(|cpu| labels[*cpu] < self.policy.offset as usize % count);
        }
        // From here on, a unit's first CPU stands for it.
        let units = Vec::from_iter(topology.groups(&self.cpus, self.unit).iter().map(|unit| unit[0]));
        let outer = self.split(&units, self.spread.map(|scope| self.labels(topology, scope)).as_ref());
        let inner = Vec::from_iter(outer.iter().map(|group| self.split(group, bound.as_ref())));
        let (sockets, unit_labels) = (topology.labels(Level::Socket), topology.labels(self.unit));
        let mut seats = vec![];
        for _ in 0..ranks {
            let first = usage.emptiest(&outer, self.width, self.policy.per.filter(|_| self.spread.is_some()));
            let second = usage.emptiest(&inner[first], self.width, None);
            let group = &inner[first][second];
            if self.policy.refuses_overload && !usage.has_room(group, self.width) {
                return Err(format!(
                    "there are too few {}s for {ranks} ranks, and overload is refused",
                    self.unit
                ));
            }
            // A rank has cores of two sockets only if no socket has room for it.
            let in_one_socket =
                groups(group, &sockets).into_iter().find(|part| usage.has_room(part, self.width));
            let mut taken = in_one_socket.unwrap_or_else(|| group.clone());
            taken.sort_by_key(|unit| usage.load[*unit]);
            taken.truncate(self.width);
            let cpus = self.widen(&taken, &unit_labels);
            usage.take(&cpus);
            seats.push(Seat { group: (first, second), cpus });
        }
        self.order(topology, &mut seats);
        let share =
            |seat: Seat| bound.as_ref().map(|labels| self.widen(&seat.cpus, labels)).unwrap_or(seat.cpus);
        Ok(seats.into_iter().map(share).collect())
    }

    /// Puts `seats` in the order of their ranks.
    fn order(&self, topology: &Topology, seats: &mut Vec<Seat>) {
        if self.policy.order != Order::Dealt {
            seats.sort_by_key(|seat| seat.group);
        }
        if let Order::Across(level) = self.policy.order {
            let (labels, mut counts) = (self.labels(topology, level.into()), HashMap::new());
            let mut turn = |seat: &Seat| {
                let group = labels[seat.cpus[0]];
                (*counts.entry(group).and_modify(|count| *count += 1).or_insert(0), group)
            };
            let mut turns = Vec::from_iter(seats.drain(..).map(|seat| (turn(&seat), seat)));
            turns.sort_by_key(|(turn, _)| *turn);
            seats.extend(turns.into_iter().map(|(_, seat)| seat));
        }
    }
}
