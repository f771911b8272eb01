//! The options that say how other hosts are reached.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use crate::cli::options::count;
use crate::plan::environment::seconds;

#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct RemoteOptions {
    /// Log in with this command in place of ssh [env: RMPI_SSH]
    #[arg(long, value_name = "COMMAND", help_heading = "Network")]
    pub ssh: Option<OsString>,
    /// Start agents with ssh, rsh, slurm, lsf, sge, pbs or fork
    #[arg(long, alias = "bootstrap", value_name = "KIND", help_heading = "Network")]
    pub launcher: Option<String>,
    /// Look for rmpirun in DIR/bin first on other hosts
    #[arg(long, value_name = "DIR", help_heading = "Network")]
    pub prefix: Option<PathBuf>,
    /// Use TCP on this network between hosts [env: RMPI_IFACE]
    #[arg(long, value_name = "NAME|CIDR", help_heading = "Network")]
    pub iface: Option<String>,
    /// Give up on a silent host after this long [default: 20] [env: RMPI_HOST_TIMEOUT]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Network")]
    pub host_timeout: Option<Duration>,
    /// Log in to at most N hosts from each host [default: 16]
    #[arg(long, value_name = "N", value_parser = count(), help_heading = "Network")]
    pub fanout: Option<u32>,

    // The rest are here for other launchers' scripts.
    #[arg(long, hide = true, alias = "bootstrap-exec")]
    pub launcher_exec: Option<OsString>,
    #[arg(long, hide = true, alias = "launcher-exec-args")]
    pub bootstrap_exec_args: Option<OsString>,
    #[arg(long, hide = true, overrides_with = "disable_x")]
    pub enable_x: bool,
    #[arg(long, hide = true)]
    disable_x: bool,
    #[arg(long, hide = true)]
    pub rmk: Option<String>,
    #[arg(long, hide = true, aliases = ["no-prefix", "hybrid-hosts"])]
    pub noprefix: bool,
    #[arg(long, hide = true)]
    pub launch_agent: Option<OsString>,
    #[arg(long, hide = true)]
    pub no_tree_spawn: bool,
    #[arg(long, hide = true)]
    pub branch_count: Option<i32>,
    #[arg(long, hide = true)]
    pub localhost: Option<String>,
}
