//! A rank's side of the connection to rmpirun's agent.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, thread};

use nix::poll::PollFlags;

use super::{CardDelivery, Error, JobInfo, Result, lock, ready};
use crate::descriptors::above_stdio;
use crate::handshake::{Greeting, Purpose};
use crate::key::random;
use crate::rank_protocol::{Contact, FromRank, ToRank};
use crate::{codec, socket};

/// What has been read from the agent, and not yet taken.
#[derive(Default)]
struct Inbox {
    replies: VecDeque<ToRank>,
    /// The number of the newest query.
    query: Option<u64>,
    delivery: CardDelivery,
    lost_ranks: Vec<u32>,
    is_terminating: bool,
    /// Why nothing more can be read.
    error: Option<io::Error>,
    /// Whether the thread of [`Agent::watch_losses`] reads the socket. If not, the holder of the inbox does.
    has_reader: bool,
}

impl Inbox {
    fn file(&mut self, message: io::Result<ToRank>) {
        match message {
            Ok(ToRank::Query(number)) => self.query = Some(number),
            Ok(ToRank::Introduction(some)) => {
                self.delivery.cards.extend(some);
                self.delivery.is_introduction = true;
            }
            Ok(ToRank::BusinessCards(some)) => self.delivery.cards.extend(some),
            Ok(ToRank::RanksLost(ranks)) => self.lost_ranks.extend(ranks),
            Ok(ToRank::Terminating) => self.is_terminating = true,
            Ok(reply) => self.replies.push_back(reply),
            Err(error) => self.error = Some(error),
        }
    }

    fn check(&self) -> io::Result<()> {
        self.error.as_ref().map_or(Ok(()), |error| Err(io::Error::new(error.kind(), error.to_string())))
    }
}

pub struct Agent {
    socket: TcpStream,
    /// Keeps frames whole when one thread aborts while another finalizes.
    writing: Mutex<()>,
    inbox: Mutex<Inbox>,
    /// Signalled when the reading thread has added to the inbox.
    arrived: Condvar,
}

impl Agent {
    pub fn join(contact: &str) -> Result<(Arc<Agent>, JobInfo)> {
        let Contact { port, index, key } = contact.parse()?;
        let socket = above_stdio(|| TcpStream::connect((Ipv4Addr::LOCALHOST, port)))?;
        socket::greet(&socket, &Greeting::new(&key, Purpose::Rank, index, random()?), &key)?;
        let job = match codec::read_frame(&socket)? {
            ToRank::Joined(job) => *job,
            other => return Err(unexpected(other)),
        };
        let agent =
            Agent { socket, writing: Mutex::new(()), inbox: Mutex::default(), arrived: Condvar::new() };
        Ok((Arc::new(agent), job))
    }

    pub fn socket(&self) -> &TcpStream {
        &self.socket
    }

    pub fn send(&self, message: &FromRank) -> Result<()> {
        let _whole = lock(&self.writing);
        Ok((&self.socket).write_all(&codec::frame(message))?)
    }

    /// Leaves all reading to a new thread. It calls `on_loss` before it reads on, so a rank never sees a message
    /// before a loss that was announced ahead of it. Deadlock detection relies on that.
    pub fn watch_losses(self: Arc<Self>, mut on_loss: impl FnMut(u32) + Send + 'static) -> io::Result<()> {
        let agent = self.clone();
        let read = move || {
            loop {
                let lost_ranks = mem::take(&mut lock(&agent.inbox).lost_ranks);
                lost_ranks.into_iter().for_each(&mut on_loss);
                let message = codec::read_frame(&agent.socket);
                let is_last = message.is_err();
                lock(&agent.inbox).file(message);
                agent.arrived.notify_all();
                if is_last {
                    return;
                }
            }
        };
        let mut inbox = lock(&self.inbox);
        let started =
            crate::signals::blocked(|| thread::Builder::new().name("rmpi-losses".into()).spawn(read))?;
        inbox.has_reader = started.is_ok();
        started.map(drop)
    }

    /// Takes in what has arrived. Unless the inbox `has` what the caller wants, it first waits up to `timeout`.
    fn refill<'a>(
        &self,
        mut inbox: MutexGuard<'a, Inbox>,
        timeout: Duration,
        has: impl Fn(&Inbox) -> bool,
    ) -> MutexGuard<'a, Inbox> {
        if inbox.has_reader {
            let lacks = |inbox: &mut Inbox| !has(inbox) && inbox.error.is_none();
            return self
                .arrived
                .wait_timeout_while(inbox, timeout, lacks)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        let mut timeout = Some(timeout).filter(|_| !has(&inbox));
        while inbox.error.is_none()
            && ready(&self.socket, PollFlags::POLLIN, timeout.take().unwrap_or_default())
        {
            inbox.file(codec::read_frame(&self.socket));
        }
        inbox
    }

    /// Whether [`end_finalize`](Self::end_finalize) has its reply. Waits up to `timeout`, unless another thread is
    /// reading.
    pub fn has_reply(&self, timeout: Duration) -> bool {
        let Ok(inbox) = self.inbox.try_lock() else { return false };
        let inbox = self.refill(inbox, timeout, |inbox| !inbox.replies.is_empty());
        !inbox.replies.is_empty() || inbox.error.is_some()
    }

    pub fn take_query(&self) -> Option<u64> {
        self.refill(self.inbox.try_lock().ok()?, Duration::ZERO, |_| true).query.take()
    }

    pub fn wait_for_termination(&self, timeout: Duration) -> bool {
        let deadline = Instant::now() + timeout;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let inbox = self.refill(lock(&self.inbox), left, |inbox| inbox.is_terminating);
            if inbox.is_terminating || inbox.error.is_some() || left.is_zero() {
                return inbox.is_terminating;
            }
        }
    }

    pub fn take_cards(&self, timeout: Duration) -> Result<CardDelivery> {
        let mut inbox = self.refill(lock(&self.inbox), timeout, |inbox| !inbox.delivery.cards.is_empty());
        inbox.check()?;
        Ok(mem::take(&mut inbox.delivery))
    }

    pub fn end_finalize(&self) -> Result<()> {
        let mut inbox = lock(&self.inbox);
        match inbox.replies.pop_front() {
            Some(ToRank::Finalized) => Ok(()),
            Some(other) => Err(unexpected(other)),
            None => Ok(inbox.check()?),
        }
    }
}

fn unexpected(message: ToRank) -> Error {
    match message {
        ToRank::Refused(reason) => Error::Refused(reason),
        _ => io::Error::other("it answered out of turn").into(),
    }
}
