//! The jobs that a host's ranks have spawned, if a rank's death does not end the job.
//!
//! Such a job outlives the rank that started it. So its launcher holds a connection to the agent, which waits for
//! it, passes signals on to it, and takes its result if that rank is dead.

use std::collections::BTreeMap;
use std::io;

use mio::Registry;
use mio::net::TcpStream;
use nix::sys::signal::Signal;
use rmpi_control::agent_protocol::{Failure, Up};
use rmpi_control::listener::Caller;
use rmpi_control::spawn_protocol::SpawnResult;
use rmpi_control::{JobId, Key};

use super::event::Event;
use crate::sys::connection::Connection;
use crate::sys::listen;

/// The job in the greeting of a spawned job's launcher. A rank gives zero.
pub const SPAWNED_LAUNCHER: JobId = JobId(1);

#[derive(Default)]
pub struct SpawnedJobs {
    launchers: BTreeMap<usize, Connection>,
    /// The names of the hosts that the job has lost, where nothing more is to be spawned.
    pub lost_hosts: Vec<String>,
}

impl SpawnedJobs {
    pub fn add(&mut self, caller: Caller<TcpStream>, key: &Key, registry: &Registry) -> io::Result<()> {
        let number = self.launchers.last_key_value().map_or(0, |(last, _)| last + 1);
        let mut connection = listen::answer(caller, key, registry, Event::SpawnedJob(number).into())?;
        connection.send(&self.lost_hosts);
        self.launchers.insert(number, connection);
        Ok(())
    }

    pub fn read_result(&mut self, number: usize, up: &mut Vec<Up>) {
        let Some(connection) = self.launchers.get_mut(&number) else { return };
        connection.flush();
        while let Some(result) = connection.receive::<SpawnResult>().transpose() {
            match result {
                Ok(Ok(())) => up.push(Up::OrphanSucceeded),
                Ok(Err((code, cause))) => {
                    up.push(Up::Aborted(Failure::new(code, format!("a spawned job failed: {cause}"))));
                }
                Err(_) => return drop(self.launchers.remove(&number)),
            }
        }
    }

    pub fn signal(&mut self, signal: Signal) {
        self.launchers.values_mut().for_each(|connection| connection.send(&(signal as i32)));
    }

    pub fn is_empty(&self) -> bool {
        self.launchers.is_empty()
    }
}
