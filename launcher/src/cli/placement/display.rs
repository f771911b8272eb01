//! What `--display` and its kin print.

use std::str::FromStr;

use rmpi_control::bootstrap::allowed_cores;

use super::options::JobPlacementOptions;
use super::words::expand;
use crate::host::binding;
use crate::plan::{HostSlots, Location, Plan, Program};
use crate::sys::topology::Topology;

/// What the user wants to see.
#[derive(Clone, Copy, Debug, Default)]
pub struct Topics {
    map: bool,
    allocation: bool,
    pub bindings: bool,
    pub topology: bool,
}

impl FromStr for Topics {
    type Err = String;

    fn from_str(text: &str) -> Result<Topics, String> {
        let mut topics = Topics::default();
        // Every host reports, whichever `topo=HOSTS` names, and there is one format, whatever follows a colon.
        for item in text.split(',').map(|item| item.split(['=', ':']).next().unwrap_or_default()) {
            let name = expand(item, ["map", "map-devel", "bindings", "allocation", "topology", "cpus"]);
            match name.ok_or("expected map, bindings, allocation or topo")? {
                "bindings" => topics.bindings = true,
                "allocation" => topics.allocation = true,
                "topology" | "cpus" => topics.topology = true,
                _ => topics.map = true,
            }
        }
        Ok(topics)
    }
}

impl JobPlacementOptions {
    pub(super) fn topics(&self) -> Topics {
        let any = |topic: fn(&Topics) -> bool| self.display.iter().any(topic);
        let map = self.display_map || any(|topics| topics.map);
        Topics {
            map,
            allocation: self.display_allocation || any(|topics| topics.allocation),
            bindings: map || self.report_bindings || any(|topics| topics.bindings),
            topology: self.display_topo || any(|topics| topics.topology),
        }
    }

    /// What is printed before the job starts, or in its place in a `dry_run`.
    pub fn preview(&self, plan: &Plan, allocated: &[HostSlots], dry_run: bool) -> Result<String, String> {
        let (topics, mut text) = (self.topics(), String::new());
        for HostSlots { name, slots, used } in allocated.iter().filter(|_| topics.allocation) {
            text += &format!("host {name}: slots={slots} ranks={used}\n");
        }
        if topics.map || dry_run {
            text += &map(plan);
        }
        if dry_run && (plan.binding.reports_ranks || plan.binding.reports_topology) {
            // No host is asked, so each is taken to be like this one.
            let (topology, cores) = (Topology::of_this_host(), allowed_cores());
            let mut ranks = Vec::from_iter(0..plan.size());
            ranks.sort_by_key(|rank| plan.host_of(*rank));
            for ranks in ranks.chunk_by(|one, next| plan.host_of(*one) == plan.host_of(*next)) {
                text.extend(
                    binding::resolve(plan, ranks, &topology, cores)?.1.into_iter().map(|line| line + "\n"),
                );
            }
        }
        Ok(text)
    }
}

/// The placement, one rank a line.
fn map(plan: &Plan) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    let command = |program: &Program| {
        let words: Vec<_> = program.argv.iter().map(|word| word.to_string_lossy()).collect();
        quoter.join(words.iter().map(|word| &**word)).unwrap_or_default()
    };
    let commands: Vec<_> = plan.programs.iter().map(command).collect();
    let line = |(rank, location): (u32, &Location)| {
        format!("{}: {}\n", plan.name_rank(rank), commands[location.program as usize])
    };
    (0..).zip(&plan.locations).map(line).collect()
}
