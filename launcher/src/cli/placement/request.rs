//! What one program asks for, whichever options it was spelled with, and with the first program's as defaults.

use super::binding::BindTo;
use super::mapping::{Mapping, Ranking, Scheme};
use super::options::PlacementOptions;
use crate::plan::binding::{Layout, Level, Memory, Numbers, Order, Place, Policy, Target};
use crate::sys::topology::Topology;

pub struct Request {
    pub ranks: Option<u32>,
    pub mapping: Mapping,
    pub ranking: Option<Ranking>,
    pub bind: BindTo,
    /// The ranks for each host, from `-ppn`.
    pub ppn: Option<u32>,
    /// Whether the number of ranks for each host is this program's own, so that earlier programs' do not count.
    pub has_own_slots: bool,
    memory: Option<Memory>,
}

impl PlacementOptions {
    fn ppn(&self) -> Option<u32> {
        self.ppn.or(self.pernode.then_some(1))
    }

    /// `--map-by`, changed by the options that stand for it, if there is any of them.
    fn mapping(&self) -> Option<Mapping> {
        let mut mapping = self.map_by.clone().or(self.ppr.clone()).or(self.byslot.then(Mapping::default));
        if let Some(ppr) = &self.ppr {
            let mapping = mapping.get_or_insert_default();
            (mapping.per, mapping.spread) = (ppr.per, ppr.spread);
        }
        if self.bycore || self.bysocket || self.npersocket.is_some() {
            let mapping = mapping.get_or_insert_default();
            let level = if self.bysocket || self.npersocket.is_some() { Level::Socket } else { Level::Core };
            (mapping.per, mapping.spread) = (self.npersocket.or(mapping.per), Some(level.into()));
        }
        if self.bynode {
            mapping.get_or_insert_default().scheme = Scheme::Nodes;
        }
        if let Some(map) = &self.rankmap {
            mapping.get_or_insert_default().scheme = Scheme::RankMap(map.0.clone());
        }
        if self.rankfile.is_some() {
            let mapping = mapping.get_or_insert_default();
            (mapping.scheme, mapping.file) = (Scheme::RankFile, self.rankfile.clone());
        }
        mapping
    }

    fn bind(&self) -> Option<BindTo> {
        let flags = [
            (self.bind_to_none, Target::Nothing),
            (self.bind_to_core, Target::One(Level::Core.into())),
            (self.bind_to_socket, Target::One(Level::Socket.into())),
        ];
        let flag = flags.into_iter().find(|(is_given, _)| *is_given).map(|(_, target)| target.into());
        // `--bind-to` comes last, since it may be only a site's default, from an MCA parameter.
        flag.or([&self.binding, &self.cpu_bind, &self.bind_to].into_iter().flatten().next().cloned())
    }

    fn oversubscribes(&self) -> Option<bool> {
        (self.oversubscribe || self.nooversubscribe).then_some(self.oversubscribe)
    }
}

impl Request {
    pub fn new(own: &PlacementOptions, first: &PlacementOptions) -> Request {
        let own_mapping = own.mapping();
        let has_own_ppr = own_mapping.as_ref().is_some_and(|mapping| mapping.per.is_some());
        let mut mapping = own_mapping.or_else(|| first.mapping()).unwrap_or_default();
        // These options stand for modifiers of `--map-by`.
        mapping.width = own.cpus_per_proc.or(mapping.width).or(first.cpus_per_proc);
        mapping.set = own.cpu_set.clone().or(mapping.set).or(first.cpu_set.clone());
        mapping.oversubscribes = own.oversubscribes().or(mapping.oversubscribes).or(first.oversubscribes());
        mapping.counts_threads =
            mapping.counts_threads.or((own.use_hwthread_cpus || first.use_hwthread_cpus).then_some(true));
        mapping.avoids_local_host |= own.nolocal || first.nolocal;
        Request {
            ranks: own.np,
            mapping,
            ranking: own.rank_by.or(first.rank_by),
            bind: own.bind().or_else(|| first.bind()).unwrap_or_default(),
            ppn: own.ppn().or(first.ppn().filter(|_| !has_own_ppr)),
            has_own_slots: has_own_ppr || own.ppn().is_some(),
            memory: own.membind.as_ref().or(first.membind.as_ref()).and_then(|binding| binding.0.clone()),
        }
    }

    fn bound_level(&self) -> Option<Level> {
        if let Target::One(scope) = self.bind.policy.target { Some(scope.level) } else { None }
    }

    /// What the numbers of a CPU list or a rank file count.
    pub fn unit(&self) -> Level {
        let implied = self.bound_level() == Some(Level::Thread) && self.mapping.scheme == Scheme::RankFile;
        if self.mapping.counts_threads.unwrap_or(implied) { Level::Thread } else { Level::Core }
    }

    /// The groups that `span` goes through.
    fn span_level(&self) -> Option<Level> {
        match self.ranking {
            Some(Ranking::Span(Some(level))) => Some(level),
            _ => self.mapping.spread.map(|scope| scope.level).or(self.bound_level()),
        }
    }

    /// How many ranks a host gets at a time from `span`, if it is like the launcher's. Cores are not counted, so that
    /// they are balanced among the hosts.
    pub fn span(&self, topology: &Topology) -> u32 {
        let level = self.span_level().filter(|level| !matches!(level, Level::Core | Level::Thread));
        level.map_or(1, |level| topology.groups(&topology.allowed, level).len().max(1) as u32)
    }

    /// How many ranks a host with so many `slots` takes before the next gets any.
    pub fn ranks_per_host(&self, slots: u32, groups: u32) -> u32 {
        let cores = self.mapping.set.as_ref().map_or(u32::MAX, |set| set.iter().count() as u32);
        let ppr = self.mapping.per.map(|per| per.saturating_mul(groups.min(cores)));
        self.ppn.or(ppr).unwrap_or((slots.min(cores) / self.mapping.width.unwrap_or(1)).max(1))
    }

    /// How hosts are to bind its ranks. A rank file's places are `listed`.
    pub fn policy(&self, listed: Option<Target>) -> Result<Policy, String> {
        let (mapping, unit, mut policy) = (&self.mapping, self.unit(), self.bind.policy.clone());
        policy.spread = mapping.spread.or(policy.spread);
        (policy.per, policy.width, policy.set) = (mapping.per, mapping.width, mapping.set.clone());
        (policy.counts_threads, policy.memory) = (unit == Level::Thread, self.memory.clone());
        if let Some(device) = &mapping.nearest {
            policy.layout = Layout::Near(device.clone());
        }
        policy.order = match self.ranking.or((mapping.scheme == Scheme::Span).then_some(Ranking::Span(None)))
        {
            Some(Ranking::Slot | Ranking::Node) => Order::Dealt,
            Some(Ranking::Fill) => Order::Fill,
            Some(Ranking::Across(level)) => Order::Across(level),
            Some(Ranking::Span(_)) => self.span_level().map_or(Order::Fill, Order::Across),
            None if mapping.is_hydras => Order::Dealt,
            None => policy.order,
        };
        let mut listed = listed.or(mapping.target.clone().filter(|_| policy.target == Target::Implied));
        if mapping.is_ordered || self.bind.is_ordered {
            let set =
                Vec::from_iter(mapping.set.as_ref().ok_or("ordered needs pe-list= or --cpu-list")?.iter());
            let place = |cores: &[usize]| {
                Place::Logical(cores.iter().map(|core| vec![(unit, Some(Numbers::one(*core)))]).collect())
            };
            listed =
                Some(Target::Listed(set.chunks(mapping.width.unwrap_or(1) as usize).map(place).collect()));
        }
        if let Some(listed) = listed.filter(|_| policy.target != Target::Nothing) {
            policy.target = listed;
        }
        Ok(policy)
    }
}
