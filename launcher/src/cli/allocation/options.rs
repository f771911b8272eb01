//! The options that say how other hosts are reached.

use std::ffi::OsString;
use std::time::Duration;

use clap::Args;

use crate::cli::options::{count, seconds};

#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct RemoteOptions {
    /// Log in with this command in place of ssh [env: RMPI_SSH]
    #[arg(long, value_name = "COMMAND", help_heading = "Network")]
    pub ssh: Option<OsString>,
    /// Use TCP on this network between hosts [env: RMPI_IFACE]
    #[arg(long, value_name = "NAME|CIDR", help_heading = "Network")]
    pub iface: Option<String>,
    /// Give up on a silent host after this long [default: 20] [env: RMPI_HOST_TIMEOUT]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Network")]
    pub host_timeout: Option<Duration>,
    /// Log in to at most N hosts from each host
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = count(), help_heading = "Network")]
    pub fanout: u32,
}
