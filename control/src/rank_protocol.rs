//! What a rank and its agent say to each other, in frames of [`codec`](crate::codec) after the handshake.
//!
//! Rust programs link rmpi statically, so a rank may be older than its rmpirun. So no variant or field may
//! change its place, here or in the types that these messages hold, if a release knows it. New variants go at the end.

use std::net::IpAddr;
use std::time::Duration;
use std::{fmt, io, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::bootstrap::{BusinessCards, JobInfo};
use crate::diagnostics::Diagnostic;
use crate::spawn_protocol::SpawnContext;
use crate::{JobId, Key};

/// How long the report of a lost connection is held back, since a report of the peer's death would be more useful.
pub const LOSS_GRACE: Duration = Duration::from_secs(3);

/// The environment variable that holds a rank's [`Contact`].
pub const CONTACT_VARIABLE: &str = "RMPI_CONTACT";

/// How the namespace of PMIx starts that rmpirun gives its ranks, in order to catch those that initialise another MPI.
pub const DECOY_NAMESPACE: &str = "rmpirun-";

/// The environment variable that names a rank's initial error handler.
pub const ERRHANDLER_VARIABLE: &str = "RMPI_INITIAL_ERRHANDLER";

/// Its values, as the standard spells them. The first is the default.
pub const ERRHANDLERS: [&str; 3] = ["mpi_errors_are_fatal", "mpi_errors_abort", "mpi_errors_return"];

/// How a rank reaches the agent on its host.
#[derive(Clone, Debug, PartialEq)]
pub struct Contact {
    /// The agent's port on loopback.
    pub port: u16,
    /// The rank's index in the job.
    pub index: u32,
    /// The job's key.
    pub key: Key,
}

impl fmt::Display for Contact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{},{}", self.port, self.index, hex::encode(self.key.0))
    }
}

impl FromStr for Contact {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Contact> {
        let parse = || {
            let mut fields = text.split(',');
            let (port, index) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
            Some(Contact { port, index, key: Key(hex::FromHex::from_hex(fields.next()?).ok()?) })
        };
        parse().ok_or_else(|| io::Error::other(format!("{CONTACT_VARIABLE} is not as rmpirun sets it")))
    }
}

/// From a rank to its agent.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromRank {
    /// Its business card.
    BusinessCard(Vec<u8>),
    /// It has reached `MPI_Finalize`.
    Finalize,
    /// It ends the job.
    Abort {
        /// The code to pass on.
        code: i32,
        /// The line to print.
        message: String,
    },
    /// A report for deadlock detection, status, profile or trace.
    Diagnostic(Diagnostic),
    /// It wants the cards of these ranks.
    GetBusinessCards(Vec<u32>),
    /// It has lost a connection since `Finalize`. Unless all ranks finalise, the job is to end with this line.
    Lost(String),
}

/// A [`JobInfo`] as the first release reads it.
#[derive(Debug, Serialize, Deserialize)]
pub struct FirstJobInfo {
    id: JobId,
    key: Key,
    index: u32,
    size: u32,
    host_of: Vec<u32>,
    host_names: Vec<String>,
    address: IpAddr,
    appnum: u32,
    universe: u32,
    cores: u32,
    agent_pid: Option<u32>,
    spawn_context: SpawnContext,
}

impl From<JobInfo> for FirstJobInfo {
    fn from(job: JobInfo) -> FirstJobInfo {
        let JobInfo {
            id, key, index, size, address, appnum, universe, cores, agent_pid, spawn_context, ..
        } = job;
        let host_of = (0..size).filter_map(|rank| job.hosts.host_of(rank)).collect();
        let host_names = job.host_names.into_values().collect();
        FirstJobInfo {
            id,
            key,
            index,
            size,
            host_of,
            host_names,
            address,
            appnum,
            universe,
            cores,
            agent_pid,
            spawn_context,
        }
    }
}

/// From an agent to a rank.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToRank {
    /// A rank of the first release has joined.
    Welcome(Box<FirstJobInfo>),
    /// It may not join, for this reason.
    Refused(String),
    /// Every rank's card, for a rank of the first release.
    AllBusinessCards(Vec<Vec<u8>>),
    /// Every rank has reached `MPI_Finalize`.
    Finalized,
    /// Asks for a [`Diagnostic::State`] when the rank next waits. This may come at any time, and its number is not 0.
    Query(u64),
    /// The cards that it has asked for.
    BusinessCards(BusinessCards),
    /// The rank has joined.
    Joined(Box<JobInfo>),
    /// These ranks are dead, and the job goes on without them. Only a fault-tolerant job gets this.
    RanksLost(Vec<u32>),
    /// The job has got SIGTERM, so peers may go at any time. Ranks of the first release do not get this.
    Terminating,
    /// Every rank has published its card. These are the ones of this host, and the first of each kind.
    Introduction(BusinessCards),
}
