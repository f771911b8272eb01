//! The event loop of one host: its ranks, and the agents that it started on further hosts.

mod binding;
mod branches;
mod event;
mod linkage;
mod pipes;
mod program;
mod ranks;
mod starter;
mod ticket;

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Registry, Token};
use nix::sys::signal::Signal;
use nix::unistd::getsid;
use rmpi_control::bootstrap::wire::ToRank;
use rmpi_control::network::{self, Survey};

pub use self::branches::BEATS;
use self::branches::Branches;
use self::event::Event;
use self::ranks::Ranks;
pub use self::starter::AGENT_FLAG;
pub use self::ticket::Ticket;
use crate::message::{Down, Failure, Up};
use crate::plan::Plan;
use crate::sys::process::{reap_orphans, sweep, watch};
use crate::sys::supervisor::{Request, Signals};

/// The beat while a job is being stopped, so that a dead host does not hold up the end.
const HURRIED_BEAT: Duration = Duration::from_millis(100);
/// Events taken from the kernel at once.
const EVENTS: usize = 256;

pub struct Node<'a> {
    plan: &'a Plan,
    host: Option<u32>,
    poll: Poll,
    events: Events,
    /// Absent when the job runs inside another program, whose signals and children are not ours.
    signals: Option<Signals>,
    ranks: Ranks<'a>,
    branches: Branches<'a>,
    next_beat: Instant,
    /// What the owner is to pass towards the launcher.
    pub up: Vec<Up>,
}

/// What a turn of the loop leaves to the node's owner.
#[derive(Default)]
pub struct Turn {
    /// It is time for a sign of life.
    pub beat: bool,
    /// This process was told to end.
    pub end: Option<Signal>,
}

impl<'a> Node<'a> {
    /// Starts the agents below `host`. `proven` is the address by which this host called its parent.
    pub fn new(
        plan: &'a Plan,
        host: Option<u32>,
        proven: Option<IpAddr>,
        signals: Option<Signals>,
    ) -> io::Result<Node<'a>> {
        let poll = Poll::new()?;
        signals.iter().try_for_each(|signals| watch(poll.registry(), &signals.0, Event::Outer))?;
        let alone = plan.hosts.len() == 1 && plan.home.is_some();
        let interfaces = if alone { vec![] } else { network::interfaces()? };
        let (mut branches, mut up) = (Branches::new(plan), vec![]);
        branches.start(host, &interfaces, poll.registry(), &mut up)?;
        up.extend(host.map(|host| Up::Ready { host, survey: Survey { interfaces, proven } }));
        let ranks = Ranks::new(plan, host, signals.is_some());
        let (events, next_beat) =
            (Events::with_capacity(EVENTS), Instant::now() + plan.remote.patience / BEATS);
        Ok(Node { plan, host, poll, events, signals, ranks, branches, next_beat, up })
    }

    /// Where the owner registers what else should end a turn.
    pub fn outer(&self) -> (&Registry, Token) {
        (self.poll.registry(), Event::Outer.into())
    }

    /// Waits for events, at most until `deadline` and not at all if `up` holds any, and handles them.
    pub fn turn(&mut self, deadline: Option<Instant>) -> io::Result<Turn> {
        let wake = [deadline, self.ranks.deadline(), self.branches.deadline()].into_iter().flatten();
        let wait = wake.fold(self.next_beat, Instant::min).saturating_duration_since(Instant::now());
        match self.poll.poll(&mut self.events, Some(if self.up.is_empty() { wait } else { Duration::ZERO })) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        let mut turn = Turn::default();
        let events: Vec<Event> = self.events.iter().map(|event| event.token().into()).collect();
        for event in events {
            let result = self.handle(event, &mut turn);
            self.report(result);
        }
        let now = Instant::now();
        if self.next_beat <= now {
            let beat = if self.is_stopping() { HURRIED_BEAT } else { self.plan.remote.patience / BEATS };
            (self.next_beat, turn.beat) = (now + beat, true);
            self.branches.beat(&mut self.up);
        }
        self.advance(now);
        Ok(turn)
    }

    fn handle(&mut self, event: Event, turn: &mut Turn) -> io::Result<()> {
        let (registry, up) = (self.poll.registry(), &mut self.up);
        match event {
            Event::Outer => self.take_signals(turn),
            Event::RankListener(number) => self.ranks.accept(number, registry, up)?,
            Event::RankInput => self.ranks.pump_input(&[], up),
            Event::RankLink(place) => self.ranks.listen(place, up),
            Event::RankOutput(place) => self.ranks.pump_output(place, up),
            Event::RankExit(place) => self.ranks.reap(place, up),
            Event::BranchListener(number) => self.branches.accept(number, registry)?,
            Event::BranchLink(place) => self.branches.listen(place, up),
            Event::BranchErrors(place) => self.branches.read_errors(place),
            Event::BranchExit(place) => self.branches.reap(place, up),
        }
        Ok(())
    }

    fn take_signals(&mut self, turn: &mut Turn) {
        while let Some(request) = self.signals.as_ref().and_then(Signals::next) {
            match request {
                Request::End(signal) => turn.end = Some(signal),
                Request::Pass(signal) => self.deliver(Down::Signal(signal as i32)),
                Request::Reap => reap_orphans(|pid| self.ranks.owns(pid) || self.branches.owns(pid)),
            }
        }
    }

    fn report(&mut self, result: io::Result<()>) {
        if let Err(error) = result {
            self.up.push(Up::Failed(Failure::new(1, format!("on {}: {error}", self.name()))));
        }
    }

    fn advance(&mut self, now: Instant) {
        self.branches.advance(now);
        if self.ranks.advance(now, &mut self.up) && self.signals.is_some() {
            // After a success, a daemon that a rank has put in a session of its own may stay.
            let daemon = |pid| !self.is_stopping() && getsid(Some(pid)) != getsid(None);
            sweep(|pid| self.branches.owns(pid) || daemon(pid));
        }
    }

    /// Carries out an order here, and passes it on to the hosts below that it concerns.
    pub fn deliver(&mut self, order: Down) {
        let only = match &order {
            Down::Plan(_) | Down::Ping => return,
            Down::Resume(source) => Some(self.plan.host_of(source.rank)),
            Down::SomeCards { rank, .. } => Some(self.plan.host_of(*rank)),
            Down::Input(_) => Some(self.plan.host_of(0)),
            _ => None,
        };
        if only.is_none() || only != self.host {
            self.branches.send(&order, only);
        }
        let up = &mut self.up;
        match order {
            Down::Start(addresses) => {
                let result = self.ranks.start(&addresses, self.poll.registry(), up);
                self.report(result);
                self.advance(Instant::now());
            }
            Down::Cards(cards) => self.ranks.tell_all(&ToRank::Cards(cards)),
            Down::SomeCards { rank, cards } => self.ranks.tell(rank, &ToRank::SomeCards(cards)),
            Down::Finalized => self.ranks.tell_all(&ToRank::Finalized),
            Down::Ask(number) => self.ranks.tell_all(&ToRank::Ask(number)),
            Down::Resume(source) => self.ranks.resume(source, up),
            Down::Input(bytes) if bytes.is_empty() => self.ranks.end_input(),
            Down::Input(bytes) => self.ranks.pump_input(&bytes, up),
            Down::Signal(number) => match Signal::try_from(number) {
                // The kernel discards SIGTSTP for a process group without a terminal to return to.
                Ok(Signal::SIGTSTP) => self.ranks.signal(Signal::SIGSTOP),
                signal => signal.into_iter().for_each(|signal| self.ranks.signal(signal)),
            },
            Down::Stop(number) => {
                self.ranks.stop(Signal::try_from(number).unwrap_or(Signal::SIGKILL), up);
                self.branches.stop();
                self.next_beat = Instant::now();
            }
            Down::Plan(_) | Down::Ping => {}
        }
    }

    /// Whether it runs as rmpirun, and not inside another program.
    pub fn is_a_command(&self) -> bool {
        self.signals.is_some()
    }

    /// This host's name.
    pub fn name(&self) -> String {
        self.host
            .map_or_else(rmpi_control::bootstrap::host_name, |host| self.plan.hosts[host as usize].clone())
    }

    /// How long a host may stay silent.
    pub fn patience(&self) -> Duration {
        self.plan.remote.patience
    }

    pub fn is_stopping(&self) -> bool {
        self.ranks.is_stopping()
    }

    /// Whether everything here and below has ended, and all of it is reported.
    pub fn is_done(&self) -> bool {
        self.up.is_empty() && self.ranks.is_done() && self.branches.is_done()
    }
}

impl Drop for Node<'_> {
    fn drop(&mut self) {
        if self.signals.is_some() && (self.is_stopping() || !self.is_done()) {
            // The children must be reaped by their owners before the sweep finds what is left.
            self.branches = Branches::new(self.plan);
            self.ranks = Ranks::new(self.plan, None, true);
            sweep(|_| false);
        }
    }
}
