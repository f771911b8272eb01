//! A job on this host, which no command line describes.

use std::env;
use std::error::Error;
use std::ffi::OsString;
use std::time::Duration;

use rmpi_control::bootstrap::host_name;
use rmpi_control::variables::{INTERNAL_TRACE, TRACE};
use rmpi_control::{JobId, Key, key};

use super::binding::{Binding, Policy, Target};
use super::environment::MAX_SECONDS;
use super::output::Output;
use super::{
    Allocation, Debugged, Environment, HostSlots, Job, Location, MAX_RANKS, Plan, Program, Remote,
    Resilience, Terminals, Variables,
};
use crate::diagnostics::DiagnosticOptions;

impl Job {
    /// What `rmpirun -n RANKS -H localhost --bind-to none --stdin none --timeout LIMIT ARGV` would run, with `variables`
    /// added to the environment. The ranks read a suppression file themselves, as under another launcher.
    pub fn local(
        ranks: u32,
        argv: Vec<OsString>,
        variables: Variables,
        limit: Duration,
    ) -> Result<Job, Box<dyn Error>> {
        if !(1..=MAX_RANKS).contains(&ranks) {
            return Err(format!("the job has {ranks} ranks, but must have from 1 to {MAX_RANKS}").into());
        } else if limit.as_secs_f64() > MAX_SECONDS {
            return Err(
                format!("the time limit is {limit:?}, but must be at most {MAX_SECONDS} seconds").into()
            );
        } else if argv.is_empty() {
            return Err("no program was given".into());
        }
        let inherited = env::vars_os().filter(|(name, _)| variables.iter().all(|(given, _)| given != name));
        let environment = Environment(inherited.chain(variables.iter().cloned()).collect());
        let trace = environment.get(TRACE).map(Into::into);
        let mut variables = variables;
        variables.extend(trace.is_some().then(|| (INTERNAL_TRACE.into(), "1".into())));
        let program = Program::new(argv, variables, None, &environment)?;
        Ok(Job {
            timeout: Some(limit).filter(|limit| !limit.is_zero()),
            grace: environment.grace_period(None)?,
            plan: plan(ranks, program, environment)?,
            output: Output::default(),
            allows_nonzero_exit: false,
            silences_abort: false,
            report_pid: None,
            notices: vec![],
            dry_run: false,
            preview: String::new(),
            diagnostics: DiagnosticOptions { ignore_deadlock: false, trace },
        })
    }
}

fn plan(ranks: u32, program: Program, environment: Environment) -> Result<Plan, Box<dyn Error>> {
    let programs = vec![program];
    let resilience = Resilience::read(&programs, &environment)?;
    let host = HostSlots { name: host_name(), slots: 1, used: ranks };
    let unbound = Policy { target: Target::Nothing, ..Policy::default() };
    Ok(Plan {
        id: JobId(u64::from_le_bytes(key::random()?)),
        key: Key::generate()?,
        programs,
        hosts: vec![host.name.clone()],
        local_host: Some(0),
        locations: vec![Location { host: 0, program: 0 }; ranks as usize],
        universe: environment.universe(None)?.unwrap_or(ranks),
        environment: environment.0,
        binding: Binding { policies: vec![unbound], reports_ranks: false, reports_topology: false },
        readers: vec![],
        merges_streams: false,
        terminals: Terminals::default(),
        debugged: Debugged::default(),
        gpus_per_rank: None,
        reports_stopped_ranks: false,
        fault_tolerant: resilience.fault_tolerant,
        retransmit: resilience.retransmit,
        needs_current_ranks: resilience.is_any_on(),
        remote: Remote::unused(),
        spawn_context: Allocation { hosts: vec![host], remote: None }.spawn_context(),
    })
}
