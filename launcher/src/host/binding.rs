//! Dividing a host's CPUs among its ranks.

use std::io;

use rmpi_control::agent_protocol::Up;

use crate::plan::{Binding, Level, Plan, Target};
use crate::sys::topology::{self, groups};

/// The CPUs for each of this host's `ranks`, or `None` for one that is left free. The job may use so many `cores` here.
pub fn bind(plan: &Plan, ranks: &[u32], cores: u32, up: &mut Vec<Up>) -> io::Result<Vec<Option<Vec<usize>>>> {
    let machine = Machine { cpus: topology::allowed(), usable: cores as usize, label: topology::label };
    let shares = match machine.divide(plan.binding, ranks.len()) {
        Some(shares) => shares.into_iter().map(Some).collect(),
        None => vec![None; ranks.len()],
    };
    for (rank, share) in ranks.iter().zip(&shares).filter(|_| plan.report_bindings) {
        up.push(Up::Note(format!("rmpirun: {} {}", plan.name_rank(*rank), describe_share(share.as_deref()))));
    }
    Ok(shares)
}

pub fn describe_share(share: Option<&[usize]>) -> String {
    let Some(cpus) = share else { return "is not bound".into() };
    let run = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<_> = cpus.chunk_by(|cpu, next| cpu + 1 == *next).map(run).collect();
    format!("is bound to CPU{} {}", if cpus.len() == 1 { "" } else { "s" }, runs.join(","))
}

/// The CPUs of one host.
pub struct Machine<F> {
    pub cpus: Vec<usize>,
    /// How many of them the CPU quota allows.
    pub usable: usize,
    /// Labels each CPU's group at a level.
    pub label: F,
}

impl<F: Fn(usize, Level) -> String> Machine<F> {
    fn groups(&self, cpus: &[usize], level: Level) -> Vec<Vec<usize>> {
        groups(cpus, |cpu| (self.label)(cpu, level))
    }

    /// The CPUs for each of `ranks` ranks, or `None` if they are left free.
    pub fn divide(&self, binding: Binding, ranks: usize) -> Option<Vec<Vec<usize>>> {
        let crowded = ranks * binding.width.unwrap_or(1) as usize > self.usable;
        if self.cpus.is_empty()
            || binding.target == Target::Nothing
            || binding.target == Target::Share && crowded
        {
            return None;
        }
        let cpus = self.groups(&self.cpus, Level::Socket).concat();
        let (domains, run) = match binding.spread {
            Some((level, run)) => (self.groups(&cpus, level), run as usize),
            None => (vec![cpus.clone()], 1),
        };
        let mut shares = vec![vec![]; ranks];
        for (number, domain) in domains.iter().enumerate() {
            let members: Vec<_> = (0..ranks).filter(|rank| rank / run % domains.len() == number).collect();
            for (rank, share) in members.iter().zip(self.divide_domain(domain, binding, members.len())) {
                shares[*rank] = share;
            }
        }
        if let Target::One(level @ (Level::Cache | Level::Numa | Level::Socket)) = binding.target {
            let wholes = self.groups(&cpus, level);
            for share in &mut shares {
                *share = wholes.iter().find(|whole| whole.contains(&share[0]))?.clone();
            }
        }
        shares.iter_mut().for_each(|share| share.sort_unstable());
        Some(shares)
    }

    fn divide_domain(&self, cpus: &[usize], binding: Binding, ranks: usize) -> Vec<Vec<usize>> {
        let width = binding.width.map(|width| width as usize);
        let mut units = self.groups(cpus, Level::Core);
        // Ranks share a core only when there are too few to go round.
        if binding.target == Target::One(Level::Thread) || ranks * width.unwrap_or(1) > units.len() {
            units = units.concat().into_iter().map(|cpu| vec![cpu]).collect();
        }
        let each = match (width, binding.target) {
            (Some(width), _) => width.min(units.len()),
            (None, Target::Share) => (units.len() / ranks.max(1)).max(1),
            (None, _) => 1,
        };
        let share = |rank: usize| {
            (0..each).flat_map(|unit| units[(rank * each + unit) % units.len()].clone()).collect()
        };
        (0..ranks).map(share).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets of two cores of two threads, with CPUs numbered across the sockets first.
    fn divide(binding: Binding, ranks: usize, usable: usize) -> String {
        let label = |cpu: usize, level| match level {
            Level::Thread => cpu.to_string(),
            Level::Core => (cpu % 4).to_string(),
            _ => (cpu % 2).to_string(),
        };
        let shares = Machine { cpus: (0..8).collect(), usable, label }.divide(binding, ranks);
        let digits = |share: &Vec<usize>| share.iter().map(usize::to_string).collect::<String>();
        shares.map_or("free".into(), |shares| shares.iter().map(digits).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn ranks_that_fit_get_equal_shares() {
        let share = Binding::default();
        assert_eq!(divide(share, 1, 8), "01234567");
        assert_eq!(divide(share, 2, 8), "0246 1357");
        assert_eq!(divide(share, 3, 8), "04 26 15");
        assert_eq!(divide(share, 8, 8), "0 4 2 6 1 5 3 7");
        assert_eq!(divide(share, 9, 8), "free");
        assert_eq!(divide(share, 3, 2), "free");
    }

    #[test]
    fn explicit_requests_are_followed() {
        let to = |level| Binding { target: Target::One(level), ..Binding::default() };
        assert_eq!(divide(to(Level::Core), 2, 8), "04 26");
        assert_eq!(divide(to(Level::Thread), 2, 8), "0 4");
        assert_eq!(divide(to(Level::Core), 9, 8), "0 4 2 6 1 5 3 7 0");
        assert_eq!(divide(to(Level::Socket), 3, 8), "0246 0246 1357");
        assert_eq!(divide(Binding { spread: Some((Level::Socket, 1)), ..to(Level::Core) }, 3, 8), "04 15 26");
        assert_eq!(divide(Binding { spread: Some((Level::Socket, 2)), ..to(Level::Core) }, 3, 8), "04 26 15");
        assert_eq!(divide(Binding { width: Some(2), ..Binding::default() }, 1, 8), "0246");
        assert_eq!(divide(Binding { target: Target::Nothing, ..Binding::default() }, 2, 8), "free");
    }
}
