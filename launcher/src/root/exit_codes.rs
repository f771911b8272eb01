//! The line that `-print-all-exitcodes` prints.

use rmpi_control::agent_protocol::Termination;

use crate::plan::Plan;

/// Each rank's code, as a shell would report it, if it is known.
pub struct ExitCodes(Vec<Option<u8>>);

impl ExitCodes {
    pub fn new(plan: &Plan) -> ExitCodes {
        ExitCodes(vec![None; plan.locations.len()])
    }

    pub fn add(&mut self, rank: u32, termination: Termination) {
        self.0[rank as usize] = Some(termination.code());
    }

    /// The codes host by host, as Hydra lists them.
    pub fn line(&self, plan: &Plan) -> String {
        let mut lists = vec![vec![]; plan.hosts.len()];
        for (location, code) in plan.locations.iter().zip(&self.0) {
            lists[location.host as usize].push(code.map_or("?".into(), |code| code.to_string()));
        }
        let hosts =
            plan.hosts.iter().zip(lists).map(|(name, codes)| format!(" [{name}] {}", codes.join(",")));
        format!("rmpirun: Exit codes:{}", String::from_iter(hosts))
    }
}
