//! One rank with a real lane. In each round it exchanges messages in a context of that round, which it may revoke, and
//! then agrees. All the while it exchanges others in a context that nobody revokes.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Instant;

use rmpi_transport::Peer;

use super::ledger::Ledger;
use super::member::Member;
use super::traffic::{Message, Traffic};
use crate::ids::Context;
use crate::simulation::job::Job;
use crate::simulation::port::Port;
use crate::simulation::program::Sleep;
use crate::simulation::random::Random;
use crate::{Awaited, Config, Environment, Error, Failure, Lane};

/// A round's context is its number.
pub const BACKGROUND: Context = Context(8);

/// What a lane tells its process.
enum News {
    Failure(Failure),
    /// One byte is the context that its sender has revoked. More are a packet of an agreement.
    Notice(Peer, Vec<u8>),
}

struct Process(Job, Sender<News>);

impl Environment for Process {
    fn now(&self) -> Instant {
        self.0.now()
    }

    fn report(&mut self, failure: Failure) {
        self.1.send(News::Failure(failure)).unwrap();
    }

    fn notice(&mut self, from: Peer, bytes: Vec<u8>) {
        self.1.send(News::Notice(from, bytes)).unwrap();
    }
}

/// The messages of a run.
pub struct Plans {
    pub rounds: Vec<Vec<Message>>,
    pub background: Vec<Message>,
    /// A rank revokes its round's context at one error in this many, and for no reason in one call in ten times as many.
    pub revoke_one_in: usize,
}

pub struct Program {
    pub me: usize,
    pub lane: Lane<Port>,
    pub sleep: Option<Sleep>,
    random: Random,
    ledger: Rc<RefCell<Ledger>>,
    plans: Rc<Plans>,
    news: Receiver<News>,
    member: Member,
    /// How many rounds' messages it has begun.
    begun: usize,
    round: Traffic,
    background: Traffic,
    /// The contexts that it has revoked, and that the others may still take to be in order.
    unannounced: Vec<Context>,
}

impl Program {
    pub fn new(
        (port, config): (Port, Config),
        (credit, checksum): (usize, bool),
        member: Member,
        ledger: Rc<RefCell<Ledger>>,
        plans: Rc<Plans>,
    ) -> Program {
        let (me, random, (sender, news)) = (config.index, port.random.clone(), channel());
        let (process, requests) = (Process(port.tap.job.clone(), sender), port.tap.requests);
        let mut lane = Lane::new(port, config, requests, Box::new(process));
        lane.join_job(member.group.len(), credit, checksum);
        let mut background = Traffic::default();
        background.add(&plans.background, me, &member.group);
        let (sleep, begun, round, unannounced) = Default::default();
        Program {
            me,
            lane,
            sleep,
            random,
            ledger,
            plans,
            news,
            member,
            begun,
            round,
            background,
            unannounced,
        }
    }

    /// Whether it has a call to make other than a wait.
    pub fn has_call_to_make(&self) -> bool {
        self.round.can_start()
            || !self.unannounced.is_empty()
            || self.background.can_start()
            || (self.round.is_over() && self.member.may_start())
    }

    pub fn is_finished(&self) -> bool {
        self.member.is_finished() && self.background.is_over()
    }

    /// Makes one call.
    pub fn step(&mut self) {
        self.sleep = None;
        match self.random.below(5) {
            _ if !self.has_call_to_make() => self.wait(),
            0 => drop(self.lane.advance(Awaited::Anything)),
            1 => self.background.start_next(&mut self.lane),
            2 => self.announce(),
            _ if self.round.can_start() => self.round.start_next(&mut self.lane),
            _ if !(self.round.is_over() && self.member.may_start()) => {}
            _ if self.begun == self.member.started => {
                self.round.add(&self.plans.rounds[self.begun], self.me, &self.member.group);
                self.begun += 1;
            }
            _ => self.member.start(),
        }
        if !self.round.is_over() && self.random.one_in(10 * self.plans.revoke_one_in) {
            self.revoke(Context(self.begun as u64 - 1));
        }
        self.react();
    }

    fn wait(&mut self) {
        if self.lane.advance(Awaited::Anything) || self.random.one_in(2) {
            return;
        }
        let wants_room = self.lane.wants_room();
        self.lane.transport.shm.segment.borrow_mut().doorbells[self.me] = Default::default();
        if !self.lane.poll(true) && (wants_room || !self.lane.wants_room()) {
            let until = self.lane.timeout().map(|timeout| self.lane.transport.tap.job.lock().now + timeout);
            self.sleep = Some(Sleep { wants_room, until });
        }
    }

    pub fn hear_of_death(&mut self, rank: usize) {
        self.sleep = None;
        self.lane.fail_peer(Peer(rank as u32));
        self.member.hear_of_death(rank);
        self.react();
    }

    fn revoke(&mut self, context: Context) {
        if self.lane.revocation(context).is_none() {
            trace!("rank {} revokes {context:?}", self.me);
            self.lane.revoke(&[context], None);
            self.unannounced.push(context);
            self.sleep = None;
        }
    }

    /// Each rank passes a revocation on, since the first may die before it has told all.
    fn announce(&mut self) {
        for context in std::mem::take(&mut self.unannounced) {
            for rank in (0..self.lane.state.endpoints.next_peer().index()).filter(|&rank| rank != self.me) {
                self.lane.notify(Peer(rank as u32), &[context.0 as u8]);
            }
        }
    }

    /// Acts on all that the last call has brought.
    fn react(&mut self) {
        while self.take_news() | self.take_results() | self.send_packets() {
            self.sleep = None;
        }
    }

    fn take_news(&mut self) -> bool {
        let Ok(news) = self.news.try_recv() else { return false };
        match news {
            News::Notice(_, bytes) if bytes.len() == 1 => self.revoke(Context(bytes[0].into())),
            News::Notice(from, packet) => self.member.receive(from.index(), &packet),
            News::Failure(Failure::Transport(fault)) => {
                let is_dead = |peer: Peer| self.ledger.borrow().is_dead[peer.index()];
                assert!(fault.peer().is_some_and(is_dead), "rank {} has a false alarm: {fault:?}", self.me);
            }
            News::Failure(failure) => panic!("rank {} reports {failure:?}", self.me),
        }
        true
    }

    fn take_results(&mut self) -> bool {
        let errors = [self.round.collect(&mut self.lane), self.background.collect(&mut self.lane)].concat();
        for (error, other) in &errors {
            match *error {
                Error::PeerFailed { context, peer } => {
                    assert!(peer.index() == *other && self.ledger.borrow().is_dead[*other], "{error:?}");
                    self.ledger.borrow_mut().summary.failed_operations += 1;
                    if context != BACKGROUND && self.random.one_in(self.plans.revoke_one_in) {
                        self.revoke(context);
                    }
                }
                Error::Revoked { context } if self.lane.revocation(context).is_some() => {
                    self.ledger.borrow_mut().summary.revoked_operations += 1;
                }
                _ => panic!("an operation of rank {} with rank {other} ends with {error:?}", self.me),
            }
        }
        !errors.is_empty()
    }

    fn send_packets(&mut self) -> bool {
        let has_packets = !self.member.outbox.is_empty();
        for (to, packet) in self.member.outbox.drain(..) {
            self.lane.notify(to, &packet);
        }
        has_packets
    }

    /// Drops the messages that have come in contexts that were revoked already, as the next revocation would.
    pub fn sweep(&mut self) {
        self.lane.revoke(&[], None);
        self.sleep = None;
    }

    /// Call it once nothing more can happen.
    pub fn check_end(&mut self) {
        let (me, lane) = (self.me, &mut self.lane);
        self.round.check_end(me);
        self.background.check_end(me);
        self.member.check_end();
        let is_dead = &self.ledger.borrow().is_dead;
        assert!(lane.unreceived().iter().all(|it| is_dead[it.peer.index()]), "rank {me} keeps a message");
        assert!(lane.has_nothing_in_transit(), "rank {me} is not idle");
        let counts = (lane.state.active, lane.state.storing, lane.state.entries_in_use());
        assert_eq!(counts, (0, 0, 0), "rank {me} has leaked requests");
    }
}
