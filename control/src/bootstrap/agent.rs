//! A rank's side of the connection to rmpirun's agent.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nix::poll::PollFlags;

use super::{BusinessCards, Error, JobInfo, Result, lock, ready};
use crate::descriptors::above_stdio;
use crate::handshake::{Greeting, Purpose};
use crate::key::random;
use crate::rank_protocol::{Contact, FromRank, ToRank};
use crate::{codec, socket};

pub struct Agent {
    socket: TcpStream,
    /// Keeps frames whole when one thread aborts while another finalizes.
    writing: Mutex<()>,
    /// Messages that were read but not yet taken. Only the holder of this lock reads the socket.
    inbox: Mutex<VecDeque<ToRank>>,
    /// The number of the newest query that has not been taken, or 0.
    query: AtomicU64,
    /// The cards that have come and have not been taken.
    cards: Mutex<BusinessCards>,
}

impl Agent {
    pub fn join(contact: &str) -> Result<(Agent, JobInfo)> {
        let Contact { port, index, key } = contact.parse()?;
        let socket = above_stdio(|| TcpStream::connect((Ipv4Addr::LOCALHOST, port)))?;
        socket::greet(&socket, &Greeting::new(&key, Purpose::Rank, index, random()?), &key)?;
        let agent = Agent {
            socket,
            writing: Mutex::new(()),
            inbox: Mutex::default(),
            query: AtomicU64::new(0),
            cards: Mutex::default(),
        };
        match agent.receive()? {
            ToRank::Joined(job, round) => Ok((agent, JobInfo { round, ..*job })),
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
        let mut inbox = lock(&self.inbox);
        loop {
            match inbox.pop_front() {
                Some(message) => return Ok(message),
                None => self.read_into(&mut inbox)?,
            }
        }
    }

    fn read_into(&self, inbox: &mut VecDeque<ToRank>) -> io::Result<()> {
        match codec::read_frame(&self.socket)? {
            ToRank::Query(number) => self.query.store(number, Relaxed),
            ToRank::AllBusinessCards(all) => lock(&self.cards).extend((0..).zip(all)),
            ToRank::BusinessCards(some) => lock(&self.cards).extend(some),
            message => inbox.push_back(message),
        }
        Ok(())
    }

    /// Whether `receive` would return at once. Waits up to `timeout`, unless another thread is reading.
    pub fn has_message(&self, timeout: Duration) -> bool {
        let Ok(mut inbox) = self.inbox.try_lock() else { return false };
        let mut timeout = Some(timeout).filter(|_| inbox.is_empty());
        while ready(&self.socket, PollFlags::POLLIN, timeout.take().unwrap_or_default()) {
            if self.read_into(&mut inbox).is_err() {
                return true;
            }
        }
        !inbox.is_empty()
    }

    pub fn take_query(&self) -> Option<u64> {
        self.has_message(Duration::ZERO);
        Some(self.query.swap(0, Relaxed)).filter(|&number| number != 0)
    }

    pub fn take_cards(&self, timeout: Duration) -> Result<BusinessCards> {
        let mut inbox = lock(&self.inbox);
        if lock(&self.cards).is_empty() && ready(&self.socket, PollFlags::POLLIN, timeout) {
            self.read_into(&mut inbox)?;
        }
        Ok(std::mem::take(&mut lock(&self.cards)))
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
