//! The options that say where ranks run.

use std::path::PathBuf;

use clap::Args;

use super::mapping::{Mapping, parse_target};
use crate::cli::options::count;
use crate::plan::Target;

/// Those of the whole job.
#[derive(Args, Default)]
#[command(about = None, long_about = None)]
pub struct JobPlacementOptions {
    /// Read the hosts from FILE, one a line [also: -machinefile]
    #[arg(short = 'f', long, alias = "machinefile", value_name = "FILE")]
    pub hostfile: Option<PathBuf>,
    /// Put N ranks on each host [also: -npernode, -perhost]
    #[arg(short = 'N', long, aliases = ["npernode", "perhost"], value_name = "N", value_parser = count())]
    pub ppn: Option<u32>,
    /// slot, node, socket, numa or ppr:N:node, with :PE=CORES
    #[arg(long, value_name = "HOW")]
    pub map_by: Option<Mapping>,
    /// none, hwthread, core, l3cache, numa or socket [default: equal shares]
    #[arg(long, value_name = "WHAT", value_parser = parse_target)]
    pub bind_to: Option<Target>,
    /// Print each rank's CPUs as it starts
    #[arg(long)]
    pub report_bindings: bool,
    #[arg(long, hide = true, alias = "use-hwthread-cpus")]
    oversubscribe: bool,
}

/// Those that each program has for itself.
#[derive(Args, Default)]
#[command(about = None, long_about = None)]
pub struct PlacementOptions {
    /// Start N ranks [default: one for each slot]
    #[arg(short, long, short_alias = 'c', alias = "n", value_name = "N", value_parser = count())]
    pub np: Option<u32>,
    /// Run on these hosts, as in a:4,b:4,node[01-04] [also: -hosts]
    #[arg(short = 'H', long, aliases = ["hosts", "H"], value_name = "LIST")]
    pub host: Vec<String>,
}

impl PlacementOptions {
    /// So many `ranks` on `hosts`, a list as `--host` takes it.
    pub fn on_hosts(ranks: u32, hosts: String) -> PlacementOptions {
        PlacementOptions { np: Some(ranks), host: vec![hosts] }
    }
}
