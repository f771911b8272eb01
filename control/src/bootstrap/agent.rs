//! A rank's side of the connection to rmpirun's agent.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nix::poll::PollFlags;

use super::wire::{Contact, FromRank, ToRank};
use super::{Cards, Error, JobInfo, Result, lock, ready};
use crate::descriptors::above_stdio;
use crate::handshake::{Greeting, Purpose};
use crate::key::random;
use crate::{codec, socket};

pub struct Agent {
    socket: TcpStream,
    /// Keeps frames whole when one thread aborts while another finalizes.
    writing: Mutex<()>,
    /// Messages that were read in search of a question. Its holder alone reads the socket.
    mail: Mutex<VecDeque<ToRank>>,
    /// The newest question that has not been taken, or 0.
    question: AtomicU64,
    /// The cards that have come and have not been taken.
    cards: Mutex<Cards>,
}

impl Agent {
    pub fn join(contact: &str) -> Result<(Agent, JobInfo)> {
        let Contact { port, index, key } = contact.parse()?;
        let socket = above_stdio(|| TcpStream::connect((Ipv4Addr::LOCALHOST, port)))?;
        socket::greet(&socket, &Greeting::new(&key, Purpose::Rank, index, random()?), &key)?;
        let agent = Agent {
            socket,
            writing: Mutex::new(()),
            mail: Mutex::default(),
            question: AtomicU64::new(0),
            cards: Mutex::default(),
        };
        match agent.receive()? {
            ToRank::Welcome(job) => Ok((agent, *job)),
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
        let mut mail = lock(&self.mail);
        loop {
            match mail.pop_front() {
                Some(message) => return Ok(message),
                None => self.read_into(&mut mail)?,
            }
        }
    }

    fn read_into(&self, mail: &mut VecDeque<ToRank>) -> io::Result<()> {
        match codec::read_frame(&self.socket)? {
            ToRank::Ask(number) => self.question.store(number, Relaxed),
            ToRank::Cards(all) => lock(&self.cards).extend((0..).zip(all)),
            ToRank::SomeCards(some) => lock(&self.cards).extend(some),
            message => mail.push_back(message),
        }
        Ok(())
    }

    /// Whether `receive` would return at once. Waits up to `timeout`, unless another thread is reading.
    pub fn has_mail(&self, timeout: Duration) -> bool {
        let Ok(mut mail) = self.mail.try_lock() else { return false };
        let mut timeout = Some(timeout).filter(|_| mail.is_empty());
        while ready(&self.socket, PollFlags::POLLIN, timeout.take().unwrap_or_default()) {
            if self.read_into(&mut mail).is_err() {
                return true;
            }
        }
        !mail.is_empty()
    }

    pub fn take_question(&self) -> Option<u64> {
        self.has_mail(Duration::ZERO);
        Some(self.question.swap(0, Relaxed)).filter(|&number| number != 0)
    }

    pub fn take_cards(&self, timeout: Duration) -> Result<Cards> {
        let mut mail = lock(&self.mail);
        if lock(&self.cards).is_empty() && ready(&self.socket, PollFlags::POLLIN, timeout) {
            self.read_into(&mut mail)?;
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
