//! One rank's agreements, whatever carries their packets.

use std::cell::RefCell;
use std::rc::Rc;

use rmpi_transport::Peer;

use super::ledger::Ledger;
use crate::agreement::{Agreements, Contribution};
use crate::ids::Context;
use crate::simulation::random::Random;

pub struct Member {
    me: usize,
    random: Random,
    ledger: Rc<RefCell<Ledger>>,
    agreements: Agreements,
    /// The rank in each place.
    pub group: Vec<usize>,
    /// The ranks that it knows to be dead.
    known_dead: Vec<usize>,
    /// How many rounds it has started.
    pub started: usize,
    /// Those that it has not decided, each with its group.
    undecided: Vec<(usize, Vec<usize>)>,
    /// Packets that the protocol has given out, and that have yet to be sent.
    pub outbox: Vec<(Peer, Vec<u8>)>,
}

impl Member {
    pub fn new(
        me: usize,
        group: Vec<usize>,
        radix: usize,
        ledger: Rc<RefCell<Ledger>>,
        random: &Random,
    ) -> Member {
        let (agreements, random) = (Agreements::with_radix(radix), random.clone());
        let (known_dead, undecided, outbox) = Default::default();
        Member { me, random, ledger, agreements, group, known_dead, started: 0, undecided, outbox }
    }

    /// Whether there is a next round, and no earlier one holds it up.
    pub fn may_start(&self) -> bool {
        let rounds = &self.ledger.borrow().rounds;
        self.started < rounds.len() && self.undecided.iter().all(|&(round, _)| rounds[round].is_nonblocking)
    }

    pub fn is_finished(&self) -> bool {
        self.undecided.is_empty() && !self.may_start()
    }

    pub fn start(&mut self) {
        let (round, places) = (self.started, 0..self.group.len());
        let place = places.clone().find(|&place| self.group[place] == self.me).expect("it is alive");
        let known_dead = Vec::from_iter(places.filter(|&place| self.known_dead.contains(&self.group[place])));
        let acknowledges_all = !self.random.one_in(4);
        let mine = Contribution {
            flag: !(1 << place),
            side: (place >= self.ledger.borrow().rounds[round].second_group).into(),
            acknowledged: known_dead
                .iter()
                .copied()
                .filter(|_| acknowledges_all || self.random.one_in(2))
                .collect(),
            numbers: [(); 3].map(|()| self.random.word()),
        };
        trace!("rank {} starts round {round} among {:?}: {mine:?}", self.me, self.group);
        self.ledger.borrow_mut().note_start(round, place, &mine, known_dead);
        self.started += 1;
        self.undecided.push((round, self.group.clone()));
        let peers = self.group.iter().map(|&rank| Peer(rank as u32)).collect();
        self.agreements.start(Context(round as u64), peers, place, mine);
        self.take_outputs();
    }

    pub fn receive(&mut self, from: usize, packet: &[u8]) {
        trace!(
            "rank {} gets a packet of kind {} for round {} from rank {from}",
            self.me, packet[8], packet[0]
        );
        let (was_idle, sent) = (self.undecided.is_empty(), self.outbox.len());
        self.agreements.receive(Peer(from as u32), packet).unwrap();
        self.take_outputs();
        if was_idle {
            self.ledger.borrow_mut().summary.answers_after_deciding += self.outbox.len() - sent;
        }
    }

    pub fn hear_of_death(&mut self, rank: usize) {
        trace!("rank {} hears that rank {rank} is dead", self.me);
        self.known_dead.push(rank);
        self.agreements.peer_failed(Peer(rank as u32));
        self.take_outputs();
    }

    fn take_outputs(&mut self) {
        self.outbox.extend(std::iter::from_fn(|| self.agreements.next_packet()));
        let ledger = &mut *self.ledger.borrow_mut();
        self.undecided.retain(|(round, group)| {
            let Some(decision) = self.agreements.take_decision(Context(*round as u64)) else { return true };
            ledger.check_decision(*round, self.me, group, &decision);
            if ledger.rounds[*round].shrinks {
                self.group.retain(|rank| !decision.failed.iter().any(|&place| group[place] == *rank));
            }
            false
        });
    }

    /// Call it once nothing more can happen.
    pub fn check_end(&self) {
        assert!(self.is_finished(), "rank {} hangs in {:?}", self.me, self.undecided);
        assert!(self.agreements.is_idle(), "rank {} keeps something of its agreements", self.me);
    }
}
