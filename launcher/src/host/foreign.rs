//! Catches a rank that initialises another MPI, which would otherwise run as a job of its own.
//!
//! Every MPI looks in its environment for a launcher. So the ranks' variables name a port of this host as a server
//! of PMI-1, which MPICH and its relatives use, and of PMIx, which Open MPI uses. The port serves neither. It only
//! reads who calls, so that the job can end with an explanation. That works for static and renamed libraries too,
//! and leaves alone a process that loads an MPI and never initialises it.

use std::collections::VecDeque;
use std::ffi::CString;
use std::io::{self, ErrorKind, Read};
use std::net::Ipv4Addr;

use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry};
use rmpi_control::{key, log, rank_protocol, socket};

use super::event::Event;
use crate::plan::MAX_RANKS;
use crate::sys::process::c_variable;

/// What precedes a rank's secret number in the first message of each protocol.
const PMI_PREFIX: &str = "pmiid=";
const PMIX_PREFIX: &str = rank_protocol::DECOY_NAMESPACE;
/// Each release of PMIx looks for its server under a name of its own.
const PMIX_SERVERS: [&str; 5] =
    ["PMIX_SERVER_URI2", "PMIX_SERVER_URI21", "PMIX_SERVER_URI3", "PMIX_SERVER_URI4", "PMIX_SERVER_URI41"];
/// Without it, Open MPI 3 and 4 do not look for a PMIx server.
pub const ORTE_DAEMON: &str = "OMPI_MCA_orte_local_daemon_uri";

/// The most connections that may owe their first message. The oldest makes room.
const UNANSWERED_LIMIT: usize = 32;
/// After this many connections the port closes, so that a stranger cannot end the job by trying all numbers.
const CONNECTION_LIMIT: u32 = 4096;

/// The protocol with which an MPI has called.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Pmi,
    Pmix,
}

pub struct ForeignMpiPort {
    listener: Option<TcpListener>,
    port: u16,
    /// The secret number of this host's first rank. The others follow it.
    first_id: u32,
    ranks: u32,
    accepted: u32,
    unanswered: VecDeque<TcpStream>,
    /// Whether a rank has called. All connections then stay open and unanswered, or their MPIs might go on alone.
    has_caught: bool,
}

impl ForeignMpiPort {
    /// Listens for the calls of this many ranks.
    pub fn open(ranks: u32, registry: &Registry) -> io::Result<ForeignMpiPort> {
        let mut listener = socket::listen(Ipv4Addr::LOCALHOST.into())?;
        registry.register(&mut listener, Event::ForeignMpi.into(), Interest::READABLE)?;
        Ok(ForeignMpiPort {
            port: listener.local_addr()?.port(),
            listener: Some(listener),
            // PMI-1 takes it as an int.
            first_id: u32::from_le_bytes(key::random()?) % (i32::MAX as u32 - MAX_RANKS),
            ranks,
            accepted: 0,
            unanswered: VecDeque::new(),
            has_caught: false,
        })
    }

    /// The variables that lead another MPI here.
    pub fn variables(&self, rank: u32, local_rank: u32) -> io::Result<Vec<CString>> {
        let (address, id) = (format!("127.0.0.1:{}", self.port), self.first_id + local_rank);
        let servers = PMIX_SERVERS.map(|name| (name, format!("rmpirun.0;tcp4://{address}")));
        let others = [
            ("PMI_PORT", address),
            ("PMI_ID", id.to_string()),
            // MPICH 5 refuses to choose between the two protocols.
            ("MPIR_CVAR_PMI_VERSION", "1".into()),
            ("PMIX_NAMESPACE", format!("{PMIX_PREFIX}{id}")),
            ("PMIX_RANK", rank.to_string()),
            (ORTE_DAEMON, "0.0;".into()),
        ];
        servers.into_iter().chain(others).map(|(name, value)| c_variable(name, value)).collect()
    }

    /// Handles an event. Returns the local rank that has called and its protocol, for the first such call only.
    pub fn poll(&mut self, registry: &Registry) -> Option<(usize, Protocol)> {
        if self.has_caught {
            return None;
        }
        let mut unread = std::mem::take(&mut self.unanswered);
        while let Some(mut stream) = unread.pop_front().or_else(|| self.accept(registry)) {
            // Both protocols send their first message in one piece.
            let mut message = [0; 1024];
            match stream.read(&mut message).map(|size| self.identify(&message[..size])) {
                Ok(Some(caller)) => {
                    self.has_caught = true;
                    self.unanswered.extend(unread.into_iter().chain([stream]));
                    return Some(caller);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.unanswered.drain(..self.unanswered.len().saturating_sub(UNANSWERED_LIMIT - 1));
                    self.unanswered.push_back(stream);
                }
                _ => log!(debug, "closed a connection to the port for other MPIs"),
            }
        }
        None
    }

    fn accept(&mut self, registry: &Registry) -> Option<TcpStream> {
        self.listener.take_if(|_| self.accepted == CONNECTION_LIMIT);
        let (mut stream, _) = self.listener.as_ref()?.accept().ok()?;
        self.accepted += 1;
        registry.register(&mut stream, Event::ForeignMpi.into(), Interest::READABLE).ok()?;
        Some(stream)
    }

    fn identify(&self, message: &[u8]) -> Option<(usize, Protocol)> {
        let text = String::from_utf8_lossy(message);
        [(PMI_PREFIX, Protocol::Pmi), (PMIX_PREFIX, Protocol::Pmix)].into_iter().find_map(
            |(prefix, protocol)| {
                let id: u32 =
                    text.split_once(prefix)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
                let local_rank =
                    id.checked_sub(self.first_id).filter(|local_rank| *local_rank < self.ranks)?;
                Some((local_rank as usize, protocol))
            },
        )
    }
}
