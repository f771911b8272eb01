//! Spawned jobs, ports and published names. What only the root uses may be an error, which then fails all ranks.

use std::ffi::OsString;

use rmpi_rt::base::info::Info;
pub use rmpi_rt::dpm::Program;
use rmpi_rt::dpm::{self, names};
use rmpi_rt::{Rank, Result};

use super::comm::Comm;
use super::process::enter_world_model;
use crate::Shared;
use crate::entry::enter;
use crate::marshal::marshal_as;
use crate::table::functions;

marshal_as!(
    Program,
    (Vec<OsString>, u32, Option<String>, Option<OsString>, Option<OsString>, Vec<OsString>, Option<u32>),
    |Program { argv, ranks, hosts, directory, path, variables, appnum }| {
        (argv, ranks, hosts, directory, path, variables, appnum)
    },
    |(argv, ranks, hosts, directory, path, variables, appnum)| {
        Program { argv, ranks, hosts, directory, path, variables, appnum }
    }
);

functions!(
    /// `MPI_Comm_spawn_multiple`.
    pub fn spawn(comm: &Shared<Comm>, programs: Result<Vec<Program>>, root: Rank) -> Result<Shared<Comm>> {
        dpm::spawn_programs(comm.enter()?, root, || programs).comm.map(Shared::new)
    }

    /// `MPI_Comm_get_parent`.
    pub fn parent() -> Result<Option<Shared<Comm>>> {
        enter_world_model()?;
        Ok(dpm::connected_parent().map(Shared::new))
    }

    /// `MPI_Open_port`.
    pub fn open_port() -> Result<String> {
        enter().and_then(|()| dpm::open_port())
    }

    /// `MPI_Close_port`.
    pub fn close_port(name: &str) -> Result<()> {
        dpm::close_port(name)
    }

    /// `MPI_Comm_accept`.
    pub fn accept(comm: &Shared<Comm>, port: Result<&str>, root: Rank) -> Result<Shared<Comm>> {
        dpm::accept(comm.enter()?, root, || port.map(String::from)).map(Shared::new)
    }

    /// `MPI_Comm_connect`, with the hint `timeout`.
    pub fn connect(
        comm: &Shared<Comm>,
        port: Result<&str>,
        timeout: Option<&str>,
        root: Rank,
    ) -> Result<Shared<Comm>> {
        let hints = Info::new();
        let target = || {
            timeout.map_or(Ok(()), |seconds| hints.set("timeout", seconds))?;
            Ok((port?.into(), &hints))
        };
        dpm::connect(comm.enter()?, root, target).map(Shared::new)
    }

    /// `MPI_Publish_name`.
    pub fn publish(service: &str, port: &str) -> Result<()> {
        names::publish(service.as_bytes(), port.as_bytes())
    }

    /// `MPI_Unpublish_name`.
    pub fn unpublish(service: &str, port: &str) -> Result<()> {
        names::unpublish(service.as_bytes(), port.as_bytes())
    }

    /// `MPI_Lookup_name`.
    pub fn lookup(service: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&names::lookup(service.as_bytes())?).into_owned())
    }
);
