//! A rank's side of the connection to rmpirun's agent.

use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Mutex;

use super::wire::{Contact, FromRank, Hello, Role, ToRank, VERSION};
use super::{Error, JobInfo, Result, lock};
use crate::codec;

pub struct Agent {
    socket: TcpStream,
    /// Keeps frames whole when one thread aborts while another finalizes.
    writing: Mutex<()>,
}

impl Agent {
    pub fn join(contact: &str) -> Result<(Agent, JobInfo)> {
        let Contact { port, index, key } = contact.parse()?;
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        Hello::new(&key, Role::Rank, index, VERSION)?.introduce(&socket, &key)?;
        let agent = Agent { socket, writing: Mutex::new(()) };
        match agent.receive()? {
            ToRank::Welcome(job) => Ok((agent, job)),
            other => Err(unexpected(other)),
        }
    }

    pub fn socket(&self) -> &TcpStream {
        &self.socket
    }

    pub fn send(&self, message: &FromRank) -> Result<()> {
        let _whole = lock(&self.writing);
        Ok((&self.socket).write_all(&codec::frame(message))?)
    }

    fn receive(&self) -> io::Result<ToRank> {
        codec::read_frame(&self.socket)
    }

    pub fn exchange(&self, card: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.send(&FromRank::Card(card.to_vec()))?;
        match self.receive()? {
            ToRank::Cards(cards) => Ok(cards),
            other => Err(unexpected(other)),
        }
    }

    pub fn end_finalize(&self) -> Result<()> {
        match self.receive()? {
            ToRank::Finalized => Ok(()),
            other => Err(unexpected(other)),
        }
    }
}

fn unexpected(message: ToRank) -> Error {
    match message {
        ToRank::Refused(reason) => Error::Refused(reason),
        _ => io::Error::other("it answered out of turn").into(),
    }
}
