//! The job that `MPI_Comm_spawn` requests.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path};

use clap::Parser;
use rmpi_control::agent_protocol::Failure;
use rmpi_control::bootstrap::allowed_cores;
use rmpi_control::codec;
use rmpi_control::rank_protocol::ERRHANDLER_VARIABLE;
use rmpi_control::spawn_protocol::{Program, SpawnContext, SpawnRequest};
use rmpi_control::variables::{INTERNAL_TRACE, TRACE};

use super::allocation::remote;
use super::exports::ExportOptions;
use super::options::{Options, ProgramOptions};
use super::placement::PlacementOptions;
use super::{ParseError, build};
use crate::USAGE;
use crate::plan::{Allocation, Environment, HostSlots, Job, MAX_RANKS, Plan, Remote};

/// The job that `request` describes. It avoids `lost_hosts`, unless the request names one.
pub fn spawned(request: SpawnRequest, lost_hosts: &[String]) -> Result<Job, Failure> {
    interpret(request, lost_hosts).map_err(|cause| Failure::new(USAGE, cause))
}

fn interpret(request: SpawnRequest, lost_hosts: &[String]) -> Result<Job, ParseError> {
    let ranks: u64 = request.programs.iter().map(|program| u64::from(program.ranks)).sum();
    if ranks > MAX_RANKS.into() {
        return Err(format!("the job would have more than {MAX_RANKS} ranks").into());
    }
    let options = Options::try_parse_from(["rmpirun"])?;
    // A timeline is of one job, and so is an initial error handler.
    let is_inherited =
        |name: &OsString| [TRACE, INTERNAL_TRACE, ERRHANDLER_VARIABLE].iter().all(|own| name != own);
    let environment = Environment(env::vars_os().filter(|(name, _)| is_inherited(name)).collect());
    let own = remote(&options.remote, &[], &environment)?;
    let Allocation { mut hosts, remote } = if request.spawn_context.allocation.is_empty() {
        let hosts = vec![HostSlots { name: "localhost".into(), slots: allowed_cores(), used: 1 }];
        Allocation { hosts, remote: None }
    } else {
        codec::decode(&request.spawn_context.allocation)?
    };
    let remote = Remote { agent: own.agent.clone(), ..remote.unwrap_or(own) };
    hosts.retain(|host| !lost_hosts.contains(&host.name));
    let local_host = hosts.iter().position(|host| host.name == request.host).unwrap_or(0);
    hosts.rotate_left(local_host);

    let mut slots = Slots::new(&hosts);
    slots.take(request.running);
    let mut parts = Vec::new();
    for program in &request.programs {
        let hosts = program.hosts.clone().unwrap_or_else(|| slots.take(program.ranks));
        let own = ProgramOptions {
            placement: PlacementOptions::on_hosts(program.ranks, hosts),
            exports: ExportOptions::setting(program.variables.clone()),
            wdir: program.directory.clone().map(Into::into),
            ..ProgramOptions::default()
        };
        parts.push((
            own,
            vec![locate(program)?].into_iter().chain(program.argv[1..].iter().cloned()).collect(),
        ));
    }
    let mut job = build(&options, &parts, true, environment, remote)?;
    for (planned, program) in job.plan.programs.iter_mut().zip(&request.programs) {
        planned.appnum = program.appnum;
        planned
            .variables
            .extend(job.plan.remote.interface.as_ref().map(|name| ("RMPI_IFACE".into(), name.into())));
    }
    inherit(&mut job.plan, hosts, request.spawn_context);
    Ok(Job { timeout: None, ..job })
}

fn inherit(plan: &mut Plan, mut hosts: Vec<HostSlots>, parents: SpawnContext) {
    let total = |count: fn(&HostSlots) -> u32| hosts.iter().map(count).fold(0, u32::saturating_add);
    plan.universe =
        total(|host| host.slots).max(total(|host| host.used).saturating_add(plan.size())).min(MAX_RANKS);
    for host in &mut hosts {
        let listed = plan.hosts.iter().position(|name| *name == host.name).map(|number| number as u32);
        let number = if host.name == "localhost" { plan.local_host } else { listed };
        host.used += plan.locations.iter().filter(|location| Some(location.host) == number).count() as u32;
    }
    plan.readers.clear();
    let is_away = plan.local_host.is_none() || plan.hosts.len() > 1;
    let spawn_context = Allocation { hosts, remote: Some(plan.remote.clone()) }.spawn_context();
    plan.spawn_context = SpawnContext {
        parents: parents.parents,
        has_other_hosts: spawn_context.has_other_hosts || is_away,
        ..spawn_context
    };
}

/// A program's file, if its `path` has it, or if it lies here and not in the directory that it is to run in.
fn locate(program: &Program) -> std::io::Result<OsString> {
    let name = &program.argv[0];
    let has = |folder: &OsStr| Path::new(folder).join(name).is_file();
    let moved = program.directory.as_ref().is_some_and(|directory| !has(directory));
    let here = (moved && name.as_bytes().contains(&b'/')).then(|| ".".into());
    let mut folders = program.path.iter().flat_map(env::split_paths).chain(here);
    folders
        .find(|folder| has(folder.as_os_str()))
        .map_or(Ok(name.clone()), |folder| path::absolute(folder.join(name)).map(Into::into))
}

/// Gives out free slots, host by host. When all are full it goes round them again.
struct Slots<'a> {
    hosts: &'a [HostSlots],
    /// For each host: how often its slots have been filled, its index, and its ranks.
    queue: BinaryHeap<Reverse<(u32, usize, u32)>>,
}

impl<'a> Slots<'a> {
    fn new(hosts: &'a [HostSlots]) -> Self {
        let turn = |(place, host): (usize, &HostSlots)| Reverse((host.used / host.slots, place, host.used));
        Slots { hosts, queue: hosts.iter().enumerate().map(turn).collect() }
    }

    /// The hosts of so many ranks, as `--host` takes them.
    fn take(&mut self, ranks: u32) -> String {
        let mut counts = vec![0; self.hosts.len()];
        for _ in 0..ranks {
            let Some(Reverse((_, place, used))) = self.queue.pop() else { break };
            self.queue.push(Reverse(((used + 1) / self.hosts[place].slots, place, used + 1)));
            counts[place] += 1;
        }
        let entries = self.hosts.iter().zip(counts).filter(|(_, count)| *count > 0);
        let entry = |(host, count): (&HostSlots, u32)| match host.name.contains(':') {
            true => format!("[{}]:{count}", host.name),
            false => format!("{}:{count}", host.name),
        };
        Vec::from_iter(entries.map(entry)).join(",")
    }
}
