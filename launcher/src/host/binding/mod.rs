//! Dividing a host's CPUs among its ranks.

mod dealing;
mod named;

use std::collections::HashSet;
use std::{fmt, io};

use rmpi_control::agent_protocol::Up;

use self::dealing::{Deal, Usage};
use crate::plan::Plan;
use crate::plan::binding::{Level, Memory, Policy, Scope, Target};
use crate::sys::pinning::Pinning;
use crate::sys::topology::Topology;

/// What one rank gets.
#[derive(Clone)]
pub struct Share {
    /// In increasing order, or `None` for a rank that is left free.
    pub cpus: Option<Vec<usize>>,
    memory: Option<Memory>,
}

impl Share {
    pub fn pinning(&self) -> Pinning {
        Pinning::new(self.cpus.as_deref(), self.memory.as_ref())
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cpus {
            Some(cpus) => {
                write!(f, "is bound to CPU{} {}", if cpus.len() == 1 { "" } else { "s" }, list(cpus))
            }
            None => f.write_str("is not bound"),
        }
    }
}

/// As the kernel writes a list of CPUs: `0-3,8`.
pub fn list(cpus: &[usize]) -> String {
    let run = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    Vec::from_iter(cpus.chunk_by(|cpu, next| cpu + 1 == *next).map(run)).join(",")
}

/// The shares of this host's `ranks`. The job may use so many `cores` here, and that number is lowered if the ranks
/// are bound to too few CPUs to have one each, so that they know to yield when they wait.
pub fn bind(plan: &Plan, ranks: &[u32], cores: &mut u32, up: &mut Vec<Up>) -> io::Result<Vec<Share>> {
    let (shares, report) =
        resolve(plan, ranks, &Topology::of_this_host(), *cores).map_err(io::Error::other)?;
    up.extend(report.into_iter().map(|line| Up::Note(format!("rmpirun: {line}"))));
    if let Some(bound) = shares.iter().map(|share| share.cpus.as_ref()).collect::<Option<Vec<_>>>() {
        let used = HashSet::<&usize>::from_iter(bound.into_iter().flatten()).len();
        if used < ranks.len() {
            *cores = (*cores).min(used as u32);
        }
    }
    Ok(shares)
}

/// The shares of one host's `ranks`, and the lines of any report that was asked for.
pub fn resolve(
    plan: &Plan,
    ranks: &[u32],
    topology: &Topology,
    cores: u32,
) -> Result<(Vec<Share>, Vec<String>), String> {
    let policies = Vec::from_iter((0..plan.programs.len()).map(|program| policy(plan, program)));
    let wanted = ranks.iter().map(|rank| (*rank, &policies[plan.locations[*rank as usize].program as usize]));
    let shares = divide(topology, cores as usize, &Vec::from_iter(wanted))
        .map_err(|(rank, cause)| format!("cannot bind {}: {cause}", plan.name_rank(rank)))?;
    let mut report = vec![];
    if let Some(rank) = ranks.first().filter(|_| plan.binding.reports_topology) {
        for level in [Level::Socket, Level::Numa, Level::Cache(3), Level::Core] {
            let mut groups = topology.groups(&topology.in_order(), level);
            groups.iter_mut().for_each(|group| group.sort_unstable());
            let groups = Vec::from_iter(groups.iter().map(|group| list(group))).join(" | ");
            report.push(format!(
                "the CPUs of each {level} of {}: {groups}",
                plan.hosts[plan.host_of(*rank) as usize]
            ));
        }
    }
    if plan.binding.reports_ranks {
        report.extend(
            ranks.iter().zip(&shares).map(|(rank, share)| format!("{} {share}", plan.name_rank(*rank))),
        );
    }
    Ok((shares, report))
}

/// A program's policy, with its number of OpenMP threads filled in.
fn policy(plan: &Plan, program: usize) -> Policy {
    let mut policy = plan.binding.policies[program].clone();
    if policy.target == Target::OpenMp {
        let mut variables = plan.environment.iter().chain(&plan.programs[program].variables);
        let threads =
            variables.rfind(|(name, _)| name == "OMP_NUM_THREADS").and_then(|(_, value)| value.to_str());
        let count =
            threads.and_then(|list| list.split(',').next()?.trim().parse().ok()).filter(|count| *count > 0);
        policy.target =
            Target::One(count.map_or(Level::Host.into(), |count| Scope { level: Level::Thread, count }));
    }
    policy
}

/// Whether a policy leaves the size of a rank's share open.
fn shares_equally(policy: &Policy) -> bool {
    matches!(policy, Policy { target: Target::Implied, spread: None, width: None, set: None, .. })
}

/// The shares of one host's `ranks`, where the CPU quota allows `usable` CPUs. An error comes with a rank that it concerns.
pub fn divide(
    topology: &Topology,
    usable: usize,
    ranks: &[(u32, &Policy)],
) -> Result<Vec<Share>, (u32, String)> {
    let needed = ranks.iter().map(|(_, policy)| dealing::width(policy)).sum();
    let sharers = ranks.iter().filter(|(_, policy)| shares_equally(policy)).count();
    let mut host =
        Host { topology, usage: Usage::new(topology), is_crowded: needed > usable, needed, sharers };
    // Programs with the same policy are bound as one. Equal shares come last, and divide what is left.
    let batches = Vec::from_iter(ranks.chunk_by(|one, next| std::ptr::eq(one.1, next.1) || one.1 == next.1));
    let mut turns = Vec::from_iter(0..batches.len());
    turns.sort_by_key(|batch| shares_equally(batches[*batch][0].1));
    let mut shares = vec![vec![]; batches.len()];
    for batch in turns {
        let (policy, ranks) =
            (batches[batch][0].1, Vec::from_iter(batches[batch].iter().map(|(rank, _)| *rank)));
        let cpus = match host.choose_cpus(policy, &ranks) {
            Err(_) if policy.is_optional => vec![None; ranks.len()],
            chosen => chosen?,
        };
        if let Some(Memory::Bind(nodes) | Memory::Interleave(nodes)) = &policy.memory
            && let Some(node) = nodes.iter().find(|node| !topology.has_numa_node(*node))
        {
            return Err((ranks[0], format!("there is no NUMA node {node}")));
        }
        for mut cpus in cpus {
            if let Some(cpus) = &mut cpus {
                cpus.sort_unstable();
                cpus.dedup();
            }
            shares[batch].push(Share { cpus, memory: policy.memory.clone() });
        }
    }
    Ok(shares.concat())
}

/// The CPUs of each of some ranks, or `None` for one that is left free.
type Chosen = Vec<Option<Vec<usize>>>;

/// A host whose CPUs are being given out.
struct Host<'a> {
    topology: &'a Topology,
    usage: Usage,
    is_crowded: bool,
    /// The cores that all its ranks need, at least.
    needed: usize,
    /// How many ranks get equal shares.
    sharers: usize,
}

impl Host<'_> {
    fn choose_cpus(&mut self, policy: &Policy, ranks: &[u32]) -> Result<Chosen, (u32, String)> {
        let topology = self.topology;
        let is_free = policy.target == Target::Nothing || policy.target == Target::Implied && self.is_crowded;
        if topology.allowed.is_empty() || is_free && policy.set.is_none() {
            return Ok(vec![None; ranks.len()]);
        }
        let for_all = |cause| (ranks[0], cause);
        let cpus = named::usable(topology, policy).map_err(for_all)?;
        let named = |choose: &dyn Fn(usize, u32) -> Result<Option<Vec<usize>>, String>| {
            let each = ranks
                .iter()
                .enumerate()
                .map(|(turn, rank)| choose(turn, *rank).map_err(|cause| (*rank, cause)));
            each.collect::<Result<Chosen, _>>()
        };
        let chosen = match &policy.target {
            _ if is_free => return Ok(vec![Some(cpus); ranks.len()]),
            Target::Listed(places) => named(&|turn, _| named::place(topology, &places[turn % places.len()]))?,
            Target::ByRank { first, places } => {
                named(&|_, rank| named::place(topology, &places[(rank - first) as usize]))?
            }
            Target::Near { device, count, only } => {
                let near = named::near(topology, &cpus, device, *count, *only).map_err(for_all)?;
                named(&|turn, _| Ok(Some(near[turn % near.len()].clone())))?
            }
            _ => {
                let dealt =
                    self.deal(policy, cpus).run(topology, &mut self.usage, ranks.len()).map_err(for_all)?;
                return Ok(dealt.into_iter().map(Some).collect());
            }
        };
        chosen.iter().flatten().for_each(|cpus| self.usage.take(cpus));
        Ok(chosen)
    }

    /// Fills in what `policy` leaves open.
    fn deal<'a>(&self, policy: &'a Policy, cpus: Vec<usize>) -> Deal<'a> {
        let cores = self.topology.groups(&cpus, Level::Core).len();
        let (mut unit, mut width) = (policy.unit(), dealing::width(policy));
        let bound = match policy.target {
            Target::One(scope) => Some(scope),
            _ if policy.width.is_some() => None,
            _ => policy.spread.or(policy.set.as_ref().map(|_| Level::Host.into())),
        };
        let is_thread = |scope: Option<Scope>| scope.is_some_and(|scope| scope.level == Level::Thread);
        // Where there are too few cores for the ranks' shares or widths, hardware threads may do.
        let falls_back = self.needed > cores && (bound.is_none() || policy.width.is_some());
        if bound.is_some_and(|scope| scope.level == Level::Core && scope.count > 1) {
            unit = Level::Core;
        } else if is_thread(bound) || is_thread(policy.spread) || falls_back {
            unit = Level::Thread;
        }
        let mut spread = policy.spread;
        if shares_equally(policy) && self.needed > cores {
            // Ranks share a core only when every core has one.
            spread = Some(Level::Core.into());
        } else if shares_equally(policy) {
            (unit, width) = (Level::Core, 1 + (cores - self.needed) / self.sharers);
        }
        Deal { policy, cpus, unit, width, spread, bound }
    }
}
