//! The agents that a node starts on other hosts, and the links to them.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use mio::net::TcpListener;
use mio::{Registry, Token};
use nix::unistd::Pid;
use rmpi_control::handshake::Purpose;
use rmpi_control::network::Interface;
use rmpi_control::{Listener, codec};

use super::event::Event;
use super::starter::Carrier;
use super::ticket::Ticket;
use crate::message::{Down, Failure, Up};
use crate::plan::Plan;
use crate::sys::link::Link;
use crate::sys::listen;

/// The silent beats after which the other end of a link counts as lost.
pub const BEATS: u32 = 8;
/// How long `ssh` or `srun` gets to end by itself after its agent, which leaves the host tidy.
const EXIT_WAIT: Duration = Duration::from_secs(2);
/// The same when the job has failed and must end quickly.
const HURRIED_EXIT_WAIT: Duration = Duration::from_millis(300);

enum State {
    /// The agent has not called yet, after so many beats.
    Starting(u32),
    Linked(Link),
    /// The agent is done, and its carrier is killed if it is still there by then.
    Closing(Instant),
}

struct Branch {
    host: u32,
    carrier: Option<Carrier>,
    state: State,
}

pub struct Branches<'a> {
    plan: &'a Plan,
    listener: Option<Listener<TcpListener>>,
    branches: Vec<Branch>,
    stopping: bool,
}

fn listener_token(number: usize) -> Token {
    Event::BranchListener(number).into()
}

impl<'a> Branches<'a> {
    pub fn new(plan: &'a Plan) -> Branches<'a> {
        Branches { plan, listener: None, branches: vec![], stopping: false }
    }

    /// Starts the agents below `parent`, whose interfaces are `own`.
    pub fn start(
        &mut self,
        parent: Option<u32>,
        own: &[Interface],
        registry: &Registry,
        up: &mut Vec<Up>,
    ) -> io::Result<()> {
        let (plan, remote) = (self.plan, &self.plan.remote);
        let hosts: Vec<_> = plan.children(parent).collect();
        if hosts.is_empty() {
            return Ok(());
        }
        let listener = listen::open(Ipv6Addr::UNSPECIFIED.into(), registry, listener_token)
            .or_else(|_| listen::open(Ipv4Addr::UNSPECIFIED.into(), registry, listener_token))?;
        let port = self.listener.insert(listener).socket().local_addr()?.port();
        let chosen = |own: &&Interface| remote.interface.as_ref().is_some_and(|choice| own.matches(choice));
        // The launcher's host need not be on the network that the ranks use.
        let any_chosen = own.iter().any(|own| chosen(&own));
        let addresses: Vec<_> =
            own.iter().filter(|own| !any_chosen || chosen(own)).map(|own| own.address).collect();
        for (place, host) in hosts.into_iter().enumerate() {
            let (key, addresses) = (plan.key.clone(), addresses.clone());
            let ticket = Ticket { key, host, addresses, port, patience: remote.patience };
            let name = &plan.hosts[host as usize];
            match Carrier::start(remote, name, &ticket, registry, place) {
                Ok(carrier) => {
                    self.branches.push(Branch { host, carrier: Some(carrier), state: State::Starting(0) })
                }
                Err(error) => {
                    up.push(Up::Failed(Failure::new(1, format!("cannot start on host {name}: {error}"))));
                    break;
                }
            }
        }
        Ok(())
    }

    /// Handles an event of the listener.
    pub fn accept(&mut self, number: usize, registry: &Registry) -> io::Result<()> {
        let (key, Some(listener)) = (&self.plan.key, &mut self.listener) else { return Ok(()) };
        for caller in listen::callers(listener, number, key, Purpose::Agent, registry, listener_token)? {
            // An agent calls all our addresses at once, and the first call wins.
            let awaited = |branch: &Branch| {
                branch.host == caller.greeting.sender().index && matches!(branch.state, State::Starting(_))
            };
            if let Some(place) = self.branches.iter().position(awaited) {
                let mut link = listen::answer(caller, key, registry, Event::BranchLink(place).into())?;
                link.send(&Down::Plan(Box::new(self.plan.clone())));
                self.branches[place].state = State::Linked(link);
            }
        }
        self.listener
            .take_if(|_| !self.branches.iter().any(|branch| matches!(branch.state, State::Starting(_))));
        Ok(())
    }

    /// Serves a link.
    pub fn listen(&mut self, place: usize, up: &mut Vec<Up>) {
        let State::Linked(link) = &mut self.branches[place].state else { return };
        link.flush();
        while let Some(message) = link.receive().transpose() {
            match message {
                Ok(Up::Ping) => {}
                Ok(Up::Done) => {
                    let wait = if self.stopping { HURRIED_EXIT_WAIT } else { EXIT_WAIT };
                    return self.branches[place].state = State::Closing(Instant::now() + wait);
                }
                Ok(message) => up.push(message),
                Err(error) => {
                    let cause = match error.kind() {
                        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => "its agent died".into(),
                        _ => error.to_string(),
                    };
                    let name = self.abandon(place);
                    return up.push(Up::Failed(Failure::new(1, format!("lost host {name}: {cause}"))));
                }
            }
        }
    }

    /// Drops a branch at once, and returns its host's name. An agent whose link closes ends its ranks.
    fn abandon(&mut self, place: usize) -> &'a str {
        let branch = &mut self.branches[place];
        (branch.carrier, branch.state) = (None, State::Closing(Instant::now()));
        &self.plan.hosts[branch.host as usize]
    }

    pub fn read_errors(&mut self, place: usize) {
        self.branches[place].carrier.iter_mut().for_each(Carrier::read_errors);
    }

    pub fn reap(&mut self, place: usize, up: &mut Vec<Up>) {
        let branch = &mut self.branches[place];
        let Some(cause) = branch.carrier.as_mut().and_then(Carrier::reap) else { return };
        branch.carrier = None;
        if matches!(branch.state, State::Starting(_)) {
            let name = self.abandon(place);
            up.push(Up::Failed(Failure::new(1, format!("cannot start on host {name}: {cause}"))));
        }
    }

    /// Sends `message` to every agent, or only towards `host`.
    pub fn send(&mut self, message: &Down, host: Option<u32>) {
        let mut frame = None;
        for branch in &mut self.branches {
            if let State::Linked(link) = &mut branch.state
                && host.is_none_or(|host| self.plan.leads_to(branch.host, host))
            {
                link.send_frame(frame.get_or_insert_with(|| codec::frame(message)));
            }
        }
    }

    /// Gives up on the agents that have not called yet.
    pub fn stop(&mut self) {
        (self.stopping, self.listener) = (true, None);
        for place in 0..self.branches.len() {
            if matches!(self.branches[place].state, State::Starting(_)) {
                self.abandon(place);
            }
        }
    }

    /// Sends signs of life, and drops the hosts that have sent none for too long.
    pub fn beat(&mut self, up: &mut Vec<Up>) {
        self.send(&Down::Ping, None);
        for place in 0..self.branches.len() {
            let (beats, fault) = match &mut self.branches[place].state {
                State::Starting(beats) => {
                    *beats += 1;
                    (*beats, "did not answer within")
                }
                State::Linked(link) => (link.beat(), "has been silent for"),
                State::Closing(_) => continue,
            };
            if beats >= BEATS {
                let (name, seconds) = (self.abandon(place), self.plan.remote.patience.as_secs_f64());
                let cause = format!("host {name} {fault} {seconds} s (--host-timeout sets the limit)");
                up.extend((!self.stopping).then(|| Up::Failed(Failure::new(1, cause))));
            }
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let closing = |branch: &Branch| match branch.state {
            State::Closing(until) if branch.carrier.is_some() => Some(until),
            _ => None,
        };
        self.branches.iter().filter_map(closing).min()
    }

    pub fn advance(&mut self, now: Instant) {
        for branch in &mut self.branches {
            branch.carrier.take_if(|_| matches!(branch.state, State::Closing(until) if until <= now));
        }
    }

    pub fn is_done(&self) -> bool {
        self.branches
            .iter()
            .all(|branch| branch.carrier.is_none() && matches!(branch.state, State::Closing(_)))
    }

    pub fn owns(&self, pid: Pid) -> bool {
        self.branches.iter().filter_map(|branch| branch.carrier.as_ref()).any(|carrier| carrier.pid() == pid)
    }
}
