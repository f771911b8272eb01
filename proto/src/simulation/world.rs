//! One run: builds a job from a seed, schedules its ranks and its network, and checks the invariants.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use rmpi_transport::tcp::Tcp;
use rmpi_transport::{Fault, Peer, Policy, Transport};

use super::coverage::Coverage;
use super::fabric::{Fabric, FabricEndpoint};
use super::job::{Job, Process};
use super::model::{Model, Queues};
use super::network::{HOST_TIMEOUT, Interface, Internet, random_policy};
use super::port::{Port, Tap};
use super::program::Program;
use super::random::Random;
use super::shared_memory::{Segment, SharedMemory};
use super::windows::Window;
use crate::endpoint::cost;
use crate::state::Payload;
use crate::transfer::Stage;
use crate::wire::Kind;
use crate::{Config, Failure, Lane, RequestId, RequestTable};

/// No legal run comes near this many steps.
const MOST_STEPS: usize = 2_000_000;
/// Steps that the launcher takes to end the job for a dead rank or a lost connection.
const GRACE_STEPS: usize = 1000;

/// The one kind of thing that goes wrong in a run.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Accident {
    Reset,
    Damage,
    Death,
    /// A rank is cut off from the others for good.
    Cut,
    /// Several resets, flipped bits and an outage, all of which retransmission mends.
    BadNetwork,
}

/// What a run has been through.
#[derive(Default)]
pub struct Summary {
    /// A bit for each kind of frame.
    pub kinds: u32,
    /// A bit for each path of RDMA.
    pub rdma_paths: u32,
    pub messages: usize,
    pub remote_reads: u64,
    pub crossings: usize,
    pub damage_reports: usize,
    pub aborted: bool,
    /// It has ended for a link that got nothing through.
    pub timed_out: bool,
    /// Sockets that have replaced others, records that were sent again for damage, and links on second addresses.
    pub reconnections: u64,
    pub mended_damage: u64,
    pub detours: usize,
    /// It was left for the launcher to end, for a loss in `MPI_Finalize`.
    pub lost_in_finalize: bool,
}

pub struct World {
    random: Random,
    job: Job,
    model: Rc<RefCell<Model>>,
    segment: Rc<RefCell<Segment>>,
    internet: Rc<RefCell<Internet>>,
    /// If there is one, hosts use it in place of TCP.
    fabric: Option<Rc<RefCell<Fabric>>>,
    windows: Rc<RefCell<Vec<Window>>>,
    coverage: Coverage,
    /// The ranks that are alive.
    programs: Vec<Program>,
    /// For each rank, the step until which it computes.
    computing: Vec<usize>,
    credit: usize,
    /// What is to go wrong, and from which step on.
    planned: Option<(Accident, usize)>,
    happened: Option<Accident>,
    /// What a bad network may still do.
    mishaps_left: usize,
    policy: Policy,
}

impl World {
    pub fn new(seed: u64, requests: &'static RequestTable) -> World {
        let random = Random::new(seed);
        let ranks = random.pick(&[1, 2, 2, 2, 2, 3, 3, 4, 6]);
        let accident = random.pick(&[
            None,
            None,
            None,
            None,
            Some(Accident::Reset),
            Some(Accident::Reset),
            Some(Accident::Damage),
            Some(Accident::Death),
            Some(Accident::Cut),
            Some(Accident::BadNetwork),
            Some(Accident::BadNetwork),
            Some(Accident::BadNetwork),
        ]);
        let model = Model { ranks: vec![Queues::default(); ranks], ..Model::default() };
        let coverage = Coverage::default();
        // Only TCP has connections to break.
        let has_fabric =
            matches!(accident, None | Some(Accident::Damage | Accident::Death)) && random.one_in(3);
        let is_bad = accident == Some(Accident::BadNetwork);
        let checksum = is_bad || accident == Some(Accident::Damage) || random.one_in(4);
        let policy = random_policy(&random, is_bad || random.one_in(4), checksum);
        let mut world = World {
            job: Job::new(ranks),
            model: Rc::new(model.into()),
            segment: Rc::new(Segment::new(&random, ranks).into()),
            internet: Rc::new(Internet::new(&random, ranks).into()),
            fabric: has_fabric.then(|| Rc::new(Fabric::new(&random, &coverage, ranks).into())),
            windows: Rc::default(),
            coverage,
            programs: Vec::new(),
            computing: vec![0; ranks],
            credit: random.pick(&[1 << 10, 4 << 10, 8 << 10, 64 << 10]),
            planned: accident.map(|accident| (accident, random.below(random.pick(&[30, 100, 300])))),
            happened: None,
            mishaps_left: 1 + random.below(12),
            policy,
            random: random.clone(),
        };
        let eager_limit = random.pick(&[100, 600, 3000]);
        let (per_host, most_sends) =
            (random.pick(&[1, 1, 2, ranks]), random.pick(&[4, 16, 40, 80]) / ranks + 2);
        trace!(
            "{ranks} ranks, {per_host} on a host, fabric {has_fabric}, credit {}, {policy:?}, {:?}",
            world.credit, world.planned
        );
        // As in the runtime, one-sided data goes by RDMA only with checksums off.
        let has_windows = has_fabric && !checksum && random.one_in(2);
        for me in 0..ranks {
            let is_local = (0..ranks).map(|rank| rank / per_host == me / per_host).collect();
            let mut port = world.port(me, is_local, checksum, requests);
            if has_windows {
                world.windows.borrow_mut().push(Window::new(me, &mut port));
            }
            let config = Config { me: Peer(me as u32), index: me, eager_limit };
            let mut lane =
                Lane::new(port, config, requests, Box::new(Process { job: world.job.clone(), me }));
            lane.join_job(ranks, world.credit, checksum);
            let destination = |_| if random.one_in(2) { (me + 1) % ranks } else { random.below(ranks) };
            let sends = Vec::from_iter((0..random.below(most_sends)).map(destination));
            sends.iter().for_each(|&to| world.model.borrow_mut().ranks[to].to_come += 1);
            world.programs.push(Program::new(lane, sends, world.windows.clone()));
        }
        world
    }

    fn port(&self, me: usize, is_local: Vec<bool>, checksum: bool, requests: &'static RequestTable) -> Port {
        let fabric = self.fabric.clone().filter(|_| is_local.contains(&false));
        let tcp = (fabric.is_none() && is_local.contains(&false)).then(|| {
            let interface = Interface { internet: self.internet.clone(), job: self.job.clone(), me };
            interface.into_tcp((0..is_local.len()).filter(|&rank| !is_local[rank]), self.policy)
        });
        let tap = Tap {
            is_on: true,
            model: self.model.clone(),
            job: self.job.clone(),
            me,
            checksum,
            rendezvous: Vec::new(),
            kinds: 0,
            rdma_messages: Vec::new(),
            coverage: self.coverage.clone(),
            requests,
        };
        Port {
            shm: SharedMemory { segment: self.segment.clone(), me },
            tcp,
            fabric: fabric.map(|fabric| FabricEndpoint { fabric, me }),
            is_local,
            tap,
            random: self.random.clone(),
        }
    }

    fn is_awake(&self, program: &Program) -> bool {
        let Some(sleep) = program.sleep else { return true };
        let doorbell = self.segment.borrow().doorbells[program.me];
        doorbell.data
            || (doorbell.room && sleep.wants_room)
            || sleep.until.is_some_and(|until| self.job.lock().now >= until)
            || self.internet.borrow().has_events(program.me)
            || self.fabric.as_ref().is_some_and(|fabric| fabric.borrow().has_events(program.me))
            || program.has_call_to_make()
    }

    /// Lets some rank that is awake make a call. Returns `false` if there is none.
    fn step_a_rank(&mut self, step: usize) -> bool {
        let (first, count) = (self.random.below(self.programs.len()), self.programs.len());
        let is_ready =
            |&at: &usize| self.computing[self.programs[at].me] <= step && self.is_awake(&self.programs[at]);
        let Some(at) = (first..count).chain(0..first).find(is_ready) else { return false };
        self.programs[at].step();
        self.check_fabric(&self.programs[at]);
        if self.random.one_in(24) {
            self.computing[self.programs[at].me] = step + self.random.below(200);
        }
        if self.happened.is_none() {
            self.check_bounds(&self.programs[at]);
        }
        true
    }

    fn step_the_network(&mut self) -> bool {
        self.internet.borrow_mut().step()
            | self.segment.borrow_mut().step()
            | self.fabric.as_ref().is_some_and(|fabric| fabric.borrow_mut().step())
    }

    /// Returns whether there was anything for it to happen to.
    fn suffer(&mut self, accident: Accident) -> bool {
        match accident {
            Accident::Reset => self.internet.borrow_mut().reset(),
            Accident::Damage => {
                self.internet.borrow_mut().damage()
                    || self.fabric.as_ref().is_some_and(|fabric| fabric.borrow_mut().damage())
                    || self.segment.borrow_mut().damage()
            }
            Accident::Cut => {
                self.internet.borrow_mut().cut_off(false);
                true
            }
            Accident::BadNetwork => self.internet.borrow_mut().misbehave(self.job.now()),
            Accident::Death => {
                let dead = self.programs.swap_remove(self.random.below(self.programs.len()));
                self.segment.borrow_mut().readable[dead.me] = false;
                self.fabric.iter().for_each(|fabric| fabric.borrow_mut().adapters.remove_rank(dead.me));
                true
            }
        }
    }

    /// Runs until the job is ended, or nothing can happen any more.
    pub fn run(mut self) -> Summary {
        let (mut step, network_one_in) = (0, self.random.pick(&[2, 3, 8]));
        let mut grace = GRACE_STEPS;
        while !self.job.is_aborted() && grace > 0 {
            step += 1;
            grace -= usize::from(self.happened == Some(Accident::Death) || self.job.lock().loss_reported);
            assert!(step < MOST_STEPS, "the job never comes to rest");
            self.job.lock().now += Duration::from_micros(self.random.below(30) as u64);
            if let Some((accident, _)) = self.planned.filter(|&(_, from)| step >= from)
                && self.suffer(accident)
            {
                trace!("{accident:?}");
                (self.planned, self.happened) = (None, Some(accident));
                if accident == Accident::BadNetwork {
                    // The ranks must behave as if nothing had happened.
                    self.mishaps_left -= 1;
                    let next = (self.mishaps_left > 0).then(|| (accident, step + self.random.below(60)));
                    (self.planned, self.happened) = (next, None);
                }
            }
            self.internet.borrow_mut().heal(self.job.lock().now);
            let moved = self.random.one_in(network_one_in) && self.step_the_network();
            if !(moved || self.step_a_rank(step) || self.step_the_network()) {
                let has_timeout =
                    |program: &Program| program.sleep.is_some_and(|sleep| sleep.until.is_some());
                match self.computing.iter().filter(|&&until| until > step).min() {
                    None if self.is_mending() => self.pass_time(),
                    _ if self.programs.iter().any(has_timeout) => {}
                    Some(&until) => step = until - 1,
                    None => break,
                }
            }
        }
        self.judge()
    }

    /// Whether a socket is dead unnoticed, or some rank is about to dial again.
    fn is_mending(&self) -> bool {
        let redials =
            |program: &Program| program.lane.transport.tcp.as_ref().and_then(Tcp::timeout).is_some();
        self.internet.borrow().needs_time() || self.programs.iter().any(redials)
    }

    /// Ends every sleep, as the runtime's longest one ends.
    fn pass_time(&mut self) {
        let (now, mut job) = (self.job.now(), self.job.lock());
        let timeouts = self.programs.iter().filter_map(|program| program.sleep?.until);
        job.now = timeouts.chain([now + HOST_TIMEOUT / 64]).min().unwrap().max(now);
        self.programs.iter_mut().for_each(|program| program.sleep = None);
    }

    /// What holds after every call, whatever has gone wrong.
    fn check_fabric(&self, Program { me, lane, .. }: &Program) {
        let Some(fabric) = self.fabric.as_ref().map(|fabric| fabric.borrow()) else { return };
        fabric.adapters.check_exposures(*me);
        assert!(
            !fabric.holds_frames_of(*me) || lane.wants_room(),
            "rank {me} has forgotten a frame that is held"
        );
    }

    /// What holds after every call, as long as nothing has gone wrong.
    fn check_bounds(&self, program: &Program) {
        let Program { me, lane, .. } = program;
        let mut held = [0; 8];
        for (_, (_, message)) in lane.state.unexpected.iter() {
            if !matches!(message.payload, Payload::Rendezvous { .. } | Payload::Rdma { .. }) {
                held[message.peer.index()] += cost(message.total);
            }
        }
        assert!(
            held.iter().all(|&held| held <= self.credit),
            "rank {me} holds unexpected data past its credit"
        );
        let endpoints =
            (0..lane.state.endpoints.next_peer().0).filter_map(|peer| lane.state.endpoints.get(Peer(peer)));
        for (kind, body) in endpoints.flat_map(|endpoint| &endpoint.control) {
            let is_cancelling = |request: RequestId| unsafe { request.transfer() }.stage == Stage::Cancelling;
            let is_stale = *kind == Kind::Cancel
                && !lane.state.requests.at(body.request as u32).is_some_and(is_cancelling);
            assert!(!is_stale, "rank {me} has queued a Cancel that could hit a later send");
        }
        let hides_bytes = self.internet.borrow().holds_bytes_of(*me) && lane.has_nothing_in_transit();
        assert!(!hides_bytes, "rank {me} would tell the deadlock detector that it has nothing in transit");
    }

    fn judge(mut self) -> Summary {
        let job = self.job.clone();
        let (job, happened) = (job.lock(), self.happened);
        let all_finalized = !job.finalizing.contains(&false);
        let repairs =
            self.programs.iter().flat_map(|program| &program.lane.transport.tcp).flat_map(Tcp::repairs);
        let summary = Summary {
            timed_out: matches!(job.aborted, Some(Failure::Transport(Fault::Unreachable { .. }))),
            reconnections: repairs.clone().map(|link| link.mishaps.reconnections).sum(),
            mended_damage: repairs.clone().map(|link| link.mishaps.damaged_here).sum(),
            detours: repairs.filter(|link| link.detour.is_some()).count(),
            kinds: self.programs.iter().fold(0, |kinds, program| kinds | program.lane.transport.tap.kinds),
            rdma_paths: self.coverage.paths(),
            messages: self.model.borrow().messages.len(),
            remote_reads: self.segment.borrow().remote_reads,
            crossings: self.internet.borrow().crossings(),
            damage_reports: self.programs.iter().map(|program| program.damage_reports).sum(),
            aborted: job.aborted.is_some(),
            lost_in_finalize: job.aborted.is_none() && job.loss_reported && !all_finalized,
        };
        assert!(
            happened.is_some() || !(summary.aborted || job.loss_reported),
            "false alarm: {:?}",
            job.aborted
        );
        assert!(happened == Some(Accident::Damage) || summary.damage_reports == 0, "false report of damage");
        self.programs.iter().for_each(Program::check_retired_memory);
        let is_mendable = happened == Some(Accident::Reset) && self.policy.retransmit;
        assert!(!(is_mendable && (summary.aborted || job.loss_reported)), "not mended: {:?}", job.aborted);
        // The launcher sees a death by itself.
        let is_ended = summary.aborted || job.loss_reported || happened == Some(Accident::Death);
        let unfinished = || Vec::from_iter(self.programs.iter().map(Program::unfinished));
        assert!(is_ended || all_finalized, "the job hangs in silence after {happened:?}: {:?}", unfinished());
        drop(job);
        if !is_ended && (happened != Some(Accident::Reset) || self.policy.retransmit) {
            self.check_nothing_is_left();
        }
        summary
    }

    /// Credit, exposures and memory are back where they began.
    fn check_nothing_is_left(&mut self) {
        assert!(self.segment.borrow().is_empty(), "frames are left in shared memory");
        self.programs.iter().for_each(Program::check_freed_receives);
        for (window, program) in self.windows.borrow_mut().iter_mut().zip(&mut self.programs) {
            window.free(program.lane.transport());
        }
        if let Some(fabric) = self.fabric.as_ref().map(|fabric| fabric.borrow()) {
            assert!(fabric.is_empty(), "frames are left in the fabric");
            self.programs.iter().for_each(|program| fabric.adapters.check_nothing_is_exposed(program.me));
        }
        for (ours, theirs) in
            self.programs.iter().flat_map(|ours| self.programs.iter().map(move |theirs| (ours, theirs)))
        {
            let owed = theirs.lane.state.endpoints.credit_with(ours.me).1;
            let credit = ours.lane.state.endpoints.credit_with(theirs.me).0 + owed;
            assert_eq!(credit, self.credit, "the credit of rank {} with rank {}", ours.me, theirs.me);
        }
        for Program { me, lane, .. } in &mut self.programs {
            assert!(lane.has_nothing_in_transit() && lane.unreceived().is_empty(), "rank {me} is not idle");
            assert_eq!(
                (lane.state.active, lane.state.storing, lane.queue_lengths().posted),
                (0, 0, 0),
                "rank {me} counts requests"
            );
            assert_eq!(lane.state.entries_in_use(), 0, "rank {me} has leaked requests");
        }
    }
}
