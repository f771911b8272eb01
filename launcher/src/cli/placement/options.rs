//! The options that say where ranks run.

use std::path::PathBuf;

use clap::Args;

use super::binding::{BindTo, MemoryBinding};
use super::display::Topics;
use super::intel;
use super::mapping::{Mapping, Ranking};
use super::rankfile::RankMap;
use crate::cli::options::count;
use crate::plan::binding::Numbers;

/// Those of the whole job.
#[derive(Args, Default)]
#[command(about = None, long_about = None)]
pub struct JobPlacementOptions {
    /// Print each rank's CPUs as it starts [see also: --display map,allocation,topo]
    #[arg(long)]
    pub report_bindings: bool,
    /// Print the map, bindings, allocation or topo
    #[arg(long, hide = true, value_name = "WHAT")]
    pub display: Vec<Topics>,
    #[arg(long, hide = true, aliases = ["display-devel-map", "display-diffable-map", "print-rank-map"])]
    pub display_map: bool,
    #[arg(long, hide = true, alias = "display-devel-allocation")]
    pub display_allocation: bool,
    #[arg(long, hide = true)]
    pub display_topo: bool,
}

/// Those that each program has for itself. The first program's are the default for the others.
#[derive(Args, Default)]
#[command(about = None, long_about = None)]
pub struct PlacementOptions {
    /// Start N ranks [default: one for each slot]
    #[arg(short, long, short_alias = 'c', alias = "n", value_name = "N", value_parser = count())]
    pub np: Option<u32>,
    /// Run on these hosts, as in a:4,b:4,node[01-04] [also: -hosts]
    #[arg(short = 'H', long, aliases = ["hosts", "H", "hosts-group"], value_name = "LIST")]
    pub host: Vec<String>,
    /// Read the hosts from FILE, one a line [also: -machinefile]
    #[arg(short = 'f', long, aliases = ["machinefile", "machine"], value_name = "FILE")]
    pub hostfile: Option<PathBuf>,
    /// Put N ranks on each host [also: -npernode, -perhost]
    #[arg(short = 'N', long, aliases = ["npernode", "perhost", "grr"], value_name = "N", value_parser = count())]
    pub ppn: Option<u32>,
    /// slot, node, core, numa, socket, seq or ppr:N:node, with :PE=CORES [see also: --rank-by, --rankfile]
    #[arg(long, alias = "mapby", value_name = "HOW")]
    pub map_by: Option<Mapping>,
    /// Number the ranks by slot, node, fill or span
    #[arg(long, hide = true, alias = "rankby", value_name = "HOW")]
    pub rank_by: Option<Ranking>,
    /// none, hwthread, core, l3cache, numa or socket [default: equal shares] [see also: --cpu-set]
    #[arg(long, alias = "bindto", value_name = "WHAT")]
    pub bind_to: Option<BindTo>,
    /// Use only these cores of each host, as in 0-3,8
    #[arg(long, hide = true, alias = "cpu-list", value_name = "LIST")]
    pub cpu_set: Option<Numbers>,
    /// Read each rank's host and cores from FILE
    #[arg(long, hide = true, alias = "rf", value_name = "FILE")]
    pub rankfile: Option<PathBuf>,

    // Open MPI's
    #[arg(long, hide = true)]
    pub default_hostfile: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub add_host: Vec<String>,
    #[arg(long, hide = true)]
    pub add_hostfile: Vec<PathBuf>,
    #[arg(long, hide = true, alias = "loadbalance")]
    pub bynode: bool,
    #[arg(long, hide = true)]
    pub byslot: bool,
    #[arg(long, hide = true)]
    pub bycore: bool,
    #[arg(long, hide = true)]
    pub bysocket: bool,
    #[arg(long, hide = true, alias = "rr")]
    pub pernode: bool,
    #[arg(long, hide = true, value_parser = count())]
    pub npersocket: Option<u32>,
    #[arg(long, hide = true, value_parser = |text: &str| format!("ppr:{text}").parse::<Mapping>())]
    pub ppr: Option<Mapping>,
    #[arg(long, hide = true, alias = "cpus-per-rank", value_parser = count())]
    pub cpus_per_proc: Option<u32>,
    #[arg(long, hide = true)]
    pub bind_to_core: bool,
    #[arg(long, hide = true)]
    pub bind_to_socket: bool,
    #[arg(long, hide = true)]
    pub bind_to_none: bool,
    #[arg(long, hide = true)]
    pub use_hwthread_cpus: bool,
    #[arg(long, hide = true, overrides_with = "nooversubscribe")]
    pub oversubscribe: bool,
    #[arg(long, hide = true)]
    pub nooversubscribe: bool,
    #[arg(long, hide = true)]
    pub nolocal: bool,

    // Hydra's
    #[arg(long, hide = true)]
    pub rankmap: Option<RankMap>,
    #[arg(long, hide = true, value_parser = ["ascending", "descending"], ignore_case = true)]
    pub order_nodes: Option<String>,
    #[arg(long, hide = true)]
    pub membind: Option<MemoryBinding>,

    // Intel MPI's
    #[arg(long, hide = true, value_parser = intel::binding)]
    pub binding: Option<BindTo>,
    #[arg(long, hide = true, value_parser = intel::cpu_bind)]
    pub cpu_bind: Option<BindTo>,
}

impl PlacementOptions {
    /// So many `ranks` on `hosts`, a list as `--host` takes it.
    pub fn on_hosts(ranks: u32, hosts: String) -> PlacementOptions {
        // The parents of a spawned job are already bound to the cores that binding would choose.
        PlacementOptions {
            np: Some(ranks),
            host: vec![hosts],
            bind_to_none: true,
            ..PlacementOptions::default()
        }
    }
}
