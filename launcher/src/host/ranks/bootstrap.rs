//! The agent's side of the connections that its ranks' MPI libraries make.

use std::io;
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::{Registry, Token};
use rmpi_control::agent_protocol::{Failure, Stage, Up};
use rmpi_control::bootstrap::exit_code;
use rmpi_control::handshake::{Greeting, Purpose};
use rmpi_control::listener::Caller;
use rmpi_control::rank_protocol::{FromRank, ToRank};
use rmpi_control::{FIRST_RELEASE, VERSION, codec, log};

use super::Ranks;
use crate::host::event::Event;
use crate::host::foreign::Protocol;
use crate::host::spawned_jobs::SPAWNED_LAUNCHER;
use crate::redirect;
use crate::sys::listen;

/// How long to wait for the exit status of a rank whose connection has closed, since that gives a better message.
const STATUS_WAIT: Duration = Duration::from_millis(400);

pub(super) fn listener_token(number: usize) -> Token {
    Event::RankListener(number).into()
}

impl Ranks<'_> {
    /// Handles an event of the listener.
    pub fn accept(&mut self, number: usize, registry: &Registry, up: &mut Vec<Up>) -> io::Result<()> {
        let Some((listener, _)) = &mut self.bootstrap else { return Ok(()) };
        let is_valid = |greeting: &Greeting| greeting.proves(&self.plan.key, Purpose::Rank);
        let callers = listen::callers(listener, number, is_valid, registry, listener_token)?;
        callers.into_iter().try_for_each(|caller| self.on_greeting(caller, registry, up))
    }

    /// Handles an event of the port at which another MPI would look for its launcher.
    pub fn catch_foreign_mpi(&mut self, registry: &Registry, up: &mut Vec<Up>) {
        let caller = self.foreign_mpi_port.as_mut().and_then(|port| port.poll(registry));
        let Some((Some(rank), protocol)) = caller.map(|(local, protocol)| (self.ranks.get(local), protocol))
        else {
            return;
        };
        let (library, folder) = match protocol {
            Protocol::Pmi => ("MPICH or a relative of it", "mpich-abi"),
            Protocol::Pmix => ("Open MPI or another user of PMIx", "openmpi-abi"),
        };
        let program = &self.plan.programs[self.plan.locations[rank.index as usize].program as usize];
        let mut variables = self.plan.environment.iter().chain(&program.variables);
        let switch = variables.rfind(|(name, _)| name == redirect::SWITCH).map(|(_, value)| &**value);
        let cause = format!(
            "{} has initialised {library} in place of rmpi, so each rank would run alone. {}",
            self.plan.name_rank(rank.index),
            redirect::why_not(switch, folder)
        );
        up.push(Up::Failed(Failure::new(1, cause)));
    }

    fn on_greeting(
        &mut self,
        caller: Caller<TcpStream>,
        registry: &Registry,
        up: &mut Vec<Up>,
    ) -> io::Result<()> {
        let (plan, greeting) = (self.plan, &caller.greeting);
        let (index, version, nonce) = (greeting.sender().index, greeting.version(), greeting.nonce());
        let is_new = |local_rank: &usize| !self.ranks[*local_rank].nonces.contains(&nonce);
        let Some(local_rank) = self.local_rank_of(index).filter(is_new) else { return Ok(()) };
        if greeting.sender().job == SPAWNED_LAUNCHER {
            return self.spawned_jobs.add(caller, &plan.key, registry);
        }
        if version != VERSION && (version != FIRST_RELEASE || plan.needs_current_ranks) {
            let need = match version == FIRST_RELEASE {
                true => ". That release has no --with-ft, --retransmit or --encrypt",
                false => "",
            };
            let cause =
                format!("{} runs rmpi {version}, but rmpirun is rmpi {VERSION}{need}", plan.name_rank(index));
            up.push(Up::Failed(Failure::new(1, cause)));
            return Ok(());
        }
        // A script may run one MPI program after another, and the last one's close may be unread.
        self.read_messages(local_rank, up);
        let mut connection =
            listen::answer(caller, &plan.key, registry, Event::RankConnection(local_rank).into())?;
        let (rank, Some((_, job))) = (&mut self.ranks[local_rank], &mut self.bootstrap) else {
            return Ok(());
        };
        if matches!(rank.stage, Stage::Initialized | Stage::Aborted) {
            connection.send(&ToRank::Refused(format!(
                "another process has already joined the job as rank {index}, or a second MPI library of this \
                 process has. To run an MPI program from within a rank, start it with rmpirun."
            )));
        } else {
            let program = plan.locations[index as usize].program;
            (job.index, job.appnum) = (index, plan.programs[program as usize].appnum.unwrap_or(program));
            job.round = rank.nonces.len() as u32;
            rank.nonces.push(nonce);
            log!(debug, "rank {index} has joined the job");
            connection.send(&if version == FIRST_RELEASE {
                ToRank::Welcome(Box::new(job.clone().into()))
            } else {
                ToRank::Joined(job.clone().into())
            });
            rank.version = version;
            (rank.connection, rank.stage) = (Some(connection), Stage::Initialized);
        }
        Ok(())
    }

    /// Flushes the connection to a rank, and reads its messages.
    pub fn read_messages(&mut self, local_rank: usize, up: &mut Vec<Up>) {
        let rank = &mut self.ranks[local_rank];
        let Some(connection) = &mut rank.connection else { return };
        connection.flush();
        while let Some(message) = connection.receive().transpose() {
            match message {
                Ok(FromRank::BusinessCard(card)) => {
                    up.push(Up::BusinessCard { rank: rank.index, version: rank.version.clone(), card })
                }
                Ok(FromRank::GetBusinessCards(wanted)) => {
                    match self.cards.look_up(&wanted, rank.nonces.len()) {
                        Some(cards) => connection.send(&cards),
                        None => up.push(Up::GetBusinessCards { rank: rank.index, wanted }),
                    }
                }
                Ok(FromRank::Diagnostic(diagnostic)) => {
                    up.push(Up::Diagnostic { rank: rank.index, diagnostic })
                }
                Ok(FromRank::Finalize) => {
                    rank.stage = Stage::Finalized;
                    up.push(Up::Finalizing { rank: rank.index });
                }
                Ok(FromRank::Lost(message)) => {
                    up.push(Up::Lost { rank: rank.index, failure: Failure { code: 1, message } });
                }
                Ok(FromRank::Abort { code, message }) => {
                    rank.stage = Stage::Aborted;
                    up.push(Up::Aborted(Failure { code: exit_code(code), message }));
                }
                Err(_) => {
                    if self.plan.fault_tolerant && rank.stage != Stage::Aborted && self.sent.is_empty() {
                        up.push(Up::HungUp { rank: rank.index });
                    }
                    if self.is_in_grace && rank.stage != Stage::Finalized && !self.plan.fault_tolerant {
                        // The others must not wait for it in `MPI_Finalize`.
                        up.push(Up::Finalizing { rank: rank.index });
                    }
                    if rank.stage == Stage::Initialized && self.sent.is_empty() {
                        self.hung_up.push((local_rank, Instant::now() + STATUS_WAIT));
                    }
                    rank.connection = None;
                    return;
                }
            }
        }
    }

    /// Sends to a rank, if it is on this host.
    pub fn send(&mut self, index: u32, message: &ToRank) {
        if let Some(connection) =
            self.local_rank_of(index).and_then(|local_rank| self.ranks[local_rank].connection.as_mut())
        {
            connection.send(message);
        }
    }

    /// Tells the ranks that all have published these cards.
    pub fn introduce(&mut self, cards: Vec<Vec<u8>>) {
        let Some(first) = self.ranks.first() else { return };
        let message = match first.version == FIRST_RELEASE {
            true => ToRank::AllBusinessCards(cards),
            false => self.cards.fill(cards, first.nonces.len(), self.ranks.iter().map(|rank| rank.index)),
        };
        self.broadcast(&message);
    }

    pub fn broadcast(&mut self, message: &ToRank) {
        let frame = codec::frame(message);
        self.ranks
            .iter_mut()
            .filter_map(|rank| rank.connection.as_mut())
            .for_each(|connection| connection.send_bytes(&frame));
    }
}
