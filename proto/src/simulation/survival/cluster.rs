//! One run with real lanes: builds the job from a seed, schedules its ranks and its network, and kills ranks.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use rmpi_transport::Peer;
use rmpi_transport::tcp::Tcp;

use super::ledger::{Ledger, Summary};
use super::member::Member;
use super::rank::{BACKGROUND, Plans, Program};
use super::traffic::plan;
use crate::ids::Context;
use crate::simulation::coverage::Coverage;
use crate::simulation::fabric::{Fabric, FabricEndpoint};
use crate::simulation::job::Job;
use crate::simulation::network::{HOST_TIMEOUT, Interface, Internet, random_policy};
use crate::simulation::port::{Port, Tap};
use crate::simulation::random::Random;
use crate::simulation::shared_memory::{Segment, SharedMemory};
use crate::{Config, RequestTable};

/// No legal run comes near this many steps.
const MOST_STEPS: usize = 2_000_000;

pub struct Cluster {
    random: Random,
    job: Job,
    ledger: Rc<RefCell<Ledger>>,
    segment: Rc<RefCell<Segment>>,
    internet: Rc<RefCell<Internet>>,
    /// If there is one, hosts use it in place of TCP.
    fabric: Option<Rc<RefCell<Fabric>>>,
    /// The ranks that are alive.
    programs: Vec<Program>,
    /// Dead ranks whose sockets stay open, as if their host had gone silent.
    silent: Vec<Program>,
    /// For each rank, the step until which it computes.
    computing: Vec<usize>,
    /// The step from which a rank can hear of another's death, and those two.
    notices: Vec<(usize, usize, usize)>,
    /// The deaths to come, and their chance in each call.
    deaths: usize,
    death_one_in: usize,
    /// The resets, flipped bits and outages to come, all of which retransmission mends.
    mishaps: usize,
    credit: usize,
    step: usize,
}

impl Cluster {
    pub fn new(seed: u64, requests: &'static RequestTable) -> Cluster {
        let random = Random::new(seed);
        let ranks = random.pick(&[2, 2, 3, 3, 3, 4, 4, 6]);
        let (job, ledger) = (Job::new(ranks), Rc::new(RefCell::new(Ledger::new(&random, ranks))));
        let segment = Rc::new(RefCell::new(Segment::new(&random, ranks)));
        let internet = Rc::new(RefCell::new(Internet::new(&random, ranks)));
        let fabric = random.one_in(4).then(|| Fabric::new(&random, &Coverage::default(), ranks));
        let fabric = fabric.map(|fabric| Rc::new(RefCell::new(fabric)));
        let rounds = 0..ledger.borrow().rounds.len() as u64;
        let plans = Rc::new(Plans {
            rounds: rounds.map(|round| plan(&random, Context(round), ranks)).collect(),
            background: plan(&random, BACKGROUND, ranks),
            revoke_one_in: random.pick(&[1, 2, 1000]),
        });
        let (per_host, radix) = (random.pick(&[1, 2, ranks]), random.pick(&[1, 2, 8]));
        // Retransmission starts each connection with a key exchange, which takes longer than a whole run without.
        let mishaps = if fabric.is_none() && random.one_in(3) { 1 + random.below(12) } else { 0 };
        let (credit, checksum) =
            (random.pick(&[1 << 10, 4 << 10, 64 << 10]), mishaps > 0 || random.one_in(4));
        let policy = random_policy(&random, mishaps > 0, checksum);
        let eager_limit = random.pick(&[100, 600, 3000]);
        trace!(
            "{ranks} ranks, {per_host} on a host, fabric {}, credit {credit}, {policy:?}",
            fabric.is_some()
        );
        let program = |me| {
            let is_local = Vec::from_iter((0..ranks).map(|rank| rank / per_host == me / per_host));
            let has_network = is_local.contains(&false);
            let interface = Interface { internet: internet.clone(), job: job.clone(), me };
            let port = Port {
                shm: SharedMemory { segment: segment.clone(), me },
                tcp: (has_network && fabric.is_none())
                    .then(|| interface.into_tcp((0..ranks).filter(|&rank| !is_local[rank]), policy)),
                fabric: fabric.clone().filter(|_| has_network).map(|fabric| FabricEndpoint { fabric, me }),
                is_local,
                tap: Tap::off(job.clone(), me, requests),
                random: random.clone(),
            };
            let config = Config { me: Peer(me as u32), index: me, eager_limit };
            let member = Member::new(me, (0..ranks).collect(), radix, ledger.clone(), &random);
            Program::new((port, config), (credit, checksum), member, ledger.clone(), plans.clone())
        };
        Cluster {
            programs: (0..ranks).map(program).collect(),
            silent: Vec::new(),
            computing: vec![0; ranks],
            notices: Vec::new(),
            deaths: random.below(ranks),
            death_one_in: ranks * random.pick(&[5, 15, 40]),
            mishaps,
            credit,
            step: 0,
            random,
            job,
            ledger,
            segment,
            internet,
            fabric,
        }
    }

    fn is_awake(&self, program: &Program) -> bool {
        let Some(sleep) = program.sleep else { return true };
        let doorbell = self.segment.borrow().doorbells[program.me];
        doorbell.data
            || (doorbell.room && sleep.wants_room)
            || program.has_call_to_make()
            || self.notice_for(program.me).is_some()
            || sleep.until.is_some_and(|until| self.job.lock().now >= until)
            || self.internet.borrow().has_events(program.me)
            || self.fabric.as_ref().is_some_and(|fabric| fabric.borrow().has_events(program.me))
    }

    fn notice_for(&self, rank: usize) -> Option<usize> {
        self.notices.iter().position(|&(from, to, _)| to == rank && from <= self.step)
    }

    /// Lets some rank that is awake make a call. Returns `false` if there is none.
    fn step_a_rank(&mut self) -> bool {
        let (first, count) = (self.random.below(self.programs.len()), self.programs.len());
        let is_ready = |&at: &usize| {
            self.computing[self.programs[at].me] <= self.step && self.is_awake(&self.programs[at])
        };
        let Some(at) = (first..count).chain(0..first).find(is_ready) else { return false };
        let (me, decisions) = (self.programs[at].me, self.ledger.borrow().summary.decisions);
        match self.notice_for(me) {
            Some(notice) => self.programs[at].hear_of_death(self.notices.swap_remove(notice).2),
            None => self.programs[at].step(),
        }
        self.fabric.iter().for_each(|fabric| fabric.borrow().adapters.check_exposures(me));
        if self.random.one_in(24) {
            self.computing[me] = self.step + self.random.below(200);
        }
        let has_decided = self.ledger.borrow().summary.decisions > decisions;
        if self.deaths > 0 && self.random.one_in(if has_decided { 2 * count } else { self.death_one_in }) {
            self.kill(at);
        }
        true
    }

    fn kill(&mut self, at: usize) {
        let dead = self.programs.swap_remove(at);
        self.deaths -= 1;
        self.ledger.borrow_mut().note_death(dead.me);
        self.segment.borrow_mut().readable[dead.me] = false;
        self.fabric.iter().for_each(|fabric| fabric.borrow_mut().adapters.remove_rank(dead.me));
        self.notices.retain(|&(_, to, _)| to != dead.me);
        let longest = self.random.pick(&[1, 30, 500]);
        self.notices
            .extend(self.programs.iter().map(|it| (self.step + self.random.below(longest), it.me, dead.me)));
        self.silent.extend(self.random.one_in(3).then_some(dead));
    }

    fn step_the_network(&mut self) -> bool {
        self.internet.borrow_mut().step()
            | self.segment.borrow_mut().step()
            | self.fabric.as_ref().is_some_and(|fabric| fabric.borrow_mut().step())
    }

    /// Runs until nothing can happen any more.
    fn settle(&mut self) {
        let network_one_in = self.random.pick(&[2, 3, 8]);
        loop {
            self.step += 1;
            assert!(self.step < MOST_STEPS, "the job never comes to rest");
            self.job.lock().now += Duration::from_micros(self.random.below(30) as u64);
            if self.mishaps > 0
                && self.random.one_in(30)
                && self.internet.borrow_mut().misbehave(self.job.now())
            {
                trace!("the network misbehaves");
                self.mishaps -= 1;
            }
            self.internet.borrow_mut().heal(self.job.lock().now);
            let moved = self.random.one_in(network_one_in) && self.step_the_network();
            if moved || self.step_a_rank() || self.step_the_network() {
                continue;
            }
            let pauses = self.computing.iter().copied().chain(self.notices.iter().map(|notice| notice.0));
            match pauses.filter(|&until| until > self.step).min() {
                Some(until) => self.step = until - 1,
                None if self.is_done() || !self.pass_time() => return,
                None => {}
            }
        }
    }

    /// Ends every sleep, as the runtime's longest one ends. Returns `false` if no rank would gain by that.
    fn pass_time(&mut self) -> bool {
        let (now, timeout) = (self.job.now(), self.programs.iter().filter_map(|it| it.sleep?.until).min());
        if timeout.is_none() && !self.internet.borrow().needs_time() {
            return false;
        }
        self.job.lock().now = timeout.into_iter().fold(now + HOST_TIMEOUT / 64, Ord::min).max(now);
        self.programs.iter_mut().for_each(|program| program.sleep = None);
        true
    }

    fn is_done(&self) -> bool {
        self.programs.iter().all(|program| program.is_finished() && program.lane.has_nothing_in_transit())
    }

    pub fn run(mut self) -> Summary {
        self.settle();
        (self.deaths, self.mishaps) = (0, 0);
        self.programs.iter_mut().for_each(Program::sweep);
        self.settle();
        self.programs.iter_mut().for_each(Program::check_end);
        for ours in &self.programs {
            self.fabric.iter().for_each(|fabric| fabric.borrow().adapters.check_nothing_is_exposed(ours.me));
            for theirs in &self.programs {
                let owed = theirs.lane.state.endpoints.credit_with(ours.me).1;
                let credit = ours.lane.state.endpoints.credit_with(theirs.me).0 + owed;
                assert_eq!(credit, self.credit, "the credit of rank {} with rank {}", ours.me, theirs.me);
            }
        }
        let repairs = self.programs.iter().flat_map(|it| &it.lane.transport.tcp).flat_map(Tcp::repairs);
        Summary {
            reconnections: repairs.clone().map(|link| link.mishaps.reconnections).sum(),
            mended_damage: repairs.map(|link| link.mishaps.damaged_here).sum(),
            ..std::mem::take(&mut self.ledger.borrow_mut().summary)
        }
    }
}
