//! The agents that a node starts on other hosts, and the connections to them.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use mio::net::TcpListener;
use mio::{Interest, Registry, Token};
use nix::unistd::Pid;
use rmpi_control::agent_protocol::{Down, Failure, Termination, Up};
use rmpi_control::bootstrap::host_name;
use rmpi_control::handshake::{Greeting, Purpose};
use rmpi_control::listener::Caller;
use rmpi_control::network::{HostNetwork, Interface};
use rmpi_control::{Key, Listener, codec, log};

use super::contact::AgentContact;
use super::event::Event;
use super::starter::{Commands, StarterProcess};
use crate::link::{Candidate, HEARTBEAT_LIMIT, Link, Progress};
use crate::plan::Plan;
use crate::sys::connection::Connection;
use crate::sys::listen;

/// The most unfinished handshakes of one agent. Beyond that the oldest is given up.
const CANDIDATE_LIMIT: usize = 32;
/// How long a starter gets to end by itself after its agent, which leaves the host tidy.
const EXIT_WAIT: Duration = Duration::from_secs(2);
/// The same when the job has failed and must end quickly.
const STOPPING_EXIT_WAIT: Duration = Duration::from_millis(300);

enum State {
    /// The agent has not connected yet, after this many heartbeats.
    Starting(u32),
    Connected(Box<Link>),
    /// The agent is done, and has been told to exit. Its link can be mended until then, so that it hears that.
    Dismissed(Box<Link>, Instant),
    /// The agent has no link any more, and its starter is killed if it is still there by then.
    Closing(Instant),
}

struct Agent {
    host: u32,
    starter: Option<StarterProcess>,
    /// Why each of the starters that were tried before this one failed.
    failures: Vec<String>,
    state: State,
    /// The key in its [`AgentContact`].
    invitation: Key,
    candidates: Vec<Candidate>,
    /// The last of its handshakes that failed for damage.
    damage: Option<io::Error>,
}

/// Which of the `agents` has sent `greeting`, and with which key.
fn identify(plan: &Plan, agents: &[Agent], greeting: &Greeting) -> Option<(usize, Key)> {
    let index = agents.iter().position(|agent| agent.host == greeting.sender().index)?;
    let invitation = &agents[index].invitation;
    let keys = match &agents[index].state {
        State::Starting(_) => vec![invitation],
        // Until the agent has spoken, the plan may not have reached it.
        State::Connected(link) if plan.retransmit && link.received() == 0 => vec![invitation, &plan.key],
        State::Connected(_) | State::Dismissed(..) if plan.retransmit => vec![&plan.key],
        _ => vec![],
    };
    keys.into_iter().find(|key| greeting.proves(key, Purpose::Agent)).map(|key| (index, key.clone()))
}

pub struct Agents<'a> {
    plan: &'a Plan,
    /// This host's name, if it has started agents.
    own_name: String,
    commands: Commands<'a>,
    listener: Option<Listener<TcpListener>>,
    /// Where agents call the listener: the addresses, with the best first, and the port.
    reached_at: (Vec<IpAddr>, u16),
    agents: Vec<Agent>,
    stopping: bool,
    /// Whether the user has been told that a starter failed and another worked.
    has_noted_fallback: bool,
}

fn host_lost(plan: &Plan, host: u32, cause: &str) -> Up {
    Up::HostLost {
        host,
        failure: Failure::new(1, format!("lost host {}: {cause}", plan.hosts[host as usize])),
    }
}

fn listener_token(number: usize) -> Token {
    Event::AgentListener(number).into()
}

impl<'a> Agents<'a> {
    pub fn new(plan: &'a Plan) -> Agents<'a> {
        Agents {
            plan,
            own_name: String::new(),
            commands: Commands::new(&plan.remote),
            listener: None,
            reached_at: (vec![], 0),
            agents: vec![],
            stopping: false,
            has_noted_fallback: false,
        }
    }

    /// Starts the agents below `parent`, which has this `network`.
    pub fn start(
        &mut self,
        parent: Option<u32>,
        network: &HostNetwork,
        registry: &Registry,
        up: &mut Vec<Up>,
    ) -> io::Result<()> {
        let (plan, remote) = (self.plan, &self.plan.remote);
        let hosts: Vec<_> = plan.children(parent).collect();
        if hosts.is_empty() {
            return Ok(());
        }
        self.own_name = parent.map_or_else(host_name, |host| plan.hosts[host as usize].clone());
        let listener = listen::open(Ipv6Addr::UNSPECIFIED.into(), registry, listener_token)
            .inspect_err(|cause| log!(debug, "cannot listen on IPv6 ({cause}), so agents must use IPv4"))
            .or_else(|_| listen::open(Ipv4Addr::UNSPECIFIED.into(), registry, listener_token))?;
        let port = self.listener.insert(listener).socket().local_addr()?.port();
        let chosen = |own: &&Interface| remote.interface.as_ref().is_some_and(|choice| own.matches(choice));
        // The launcher's host need not be on the network that the ranks use.
        let any_chosen = network.interfaces.iter().any(|own| chosen(&own));
        let mut offered = Vec::from_iter(network.interfaces.iter().filter(|own| !any_chosen || chosen(own)));
        offered.sort_by_key(|own| (network.is_bridged(own), own.address));
        let mut addresses =
            if remote.launcher.is_here() { remote.launcher.addresses.clone() } else { vec![] };
        offered.retain(|own| !addresses.contains(&own.address));
        addresses.extend(offered.iter().map(|own| own.address));
        log!(debug, "listening for agents on port {port} of {addresses:?}");
        self.reached_at = (addresses, port);
        for (index, host) in hosts.into_iter().enumerate() {
            self.agents.push(Agent {
                host,
                starter: None,
                failures: vec![],
                state: State::Starting(0),
                invitation: Key::generate()?,
                candidates: vec![],
                damage: None,
            });
            if let Err(failure) = self.run_starter(index, registry) {
                up.push(Up::Failed(failure));
                break;
            }
        }
        Ok(())
    }

    /// Runs the next starter that an agent has not tried, and gives the agent up if there is none.
    fn run_starter(&mut self, index: usize, registry: &Registry) -> Result<(), Failure> {
        let (plan, agent) = (self.plan, &mut self.agents[index]);
        let name = &plan.hosts[agent.host as usize];
        let contact = AgentContact {
            key: agent.invitation.clone(),
            host: agent.host,
            addresses: self.reached_at.0.clone(),
            port: self.reached_at.1,
            host_timeout: plan.remote.host_timeout,
            retransmit: plan.retransmit,
        };
        for starter in plan.remote.starters(name).skip(agent.failures.len()) {
            match StarterProcess::start(&self.commands, starter, name, &contact, registry, index) {
                Ok(process) => {
                    (agent.starter, agent.state) = (Some(process), State::Starting(0));
                    return Ok(());
                }
                Err(error) => agent.failures.push(error.to_string()),
            }
        }
        let causes = agent.failures.join("; then ");
        Err(Failure::new(1, format!("cannot start on host {}: {causes}", self.abandon(index))))
    }

    /// Handles an event of the listener.
    pub fn accept(&mut self, number: usize, registry: &Registry, up: &mut Vec<Up>) -> io::Result<()> {
        let (plan, Some(listener)) = (self.plan, &mut self.listener) else { return Ok(()) };
        let is_valid = |greeting: &Greeting| identify(plan, &self.agents, greeting).is_some();
        for Caller { mut stream, greeting } in
            listen::callers(listener, number, is_valid, registry, listener_token)?
        {
            let Some((index, key)) = identify(plan, &self.agents, &greeting) else { continue };
            let token = Event::AgentConnection(index).into();
            registry.reregister(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
            let candidates = &mut self.agents[index].candidates;
            candidates.push(Candidate::Greeted(Connection::new(stream), key, greeting));
            if candidates.len() > CANDIDATE_LIMIT {
                candidates.remove(0).reset();
            }
            self.read_messages(index, up);
        }
        Ok(())
    }

    /// Goes on with an agent's handshakes, and makes the first that succeeds the wire of its link.
    fn advance_handshakes(&mut self, index: usize, up: &mut Vec<Up>) -> io::Result<()> {
        let (plan, agent) = (self.plan, &mut self.agents[index]);
        for candidate in std::mem::take(&mut agent.candidates) {
            match (candidate.advance(), &mut agent.state) {
                (Progress::Waiting(candidate), _) => agent.candidates.push(candidate),
                (Progress::Proven(wire, first), State::Starting(_)) => {
                    let name = &plan.hosts[agent.host as usize];
                    log!(debug, "the agent on {name} has connected");
                    agent.starter.iter_mut().for_each(StarterProcess::agent_connected);
                    if let Some(cause) = agent.failures.first()
                        && !std::mem::replace(&mut self.has_noted_fallback, true)
                    {
                        up.push(Up::Note(format!(
                            "rmpirun: started on host {name} in another way, since {cause}"
                        )));
                    }
                    let mut link = Box::new(Link::new(plan.retransmit));
                    link.send(plan);
                    link.attach(wire, Some(&first))?;
                    agent.state = State::Connected(link);
                }
                (Progress::Proven(wire, first), State::Connected(link) | State::Dismissed(link, _))
                    if plan.retransmit =>
                {
                    log!(info, "the agent on {} has connected again", plan.hosts[agent.host as usize]);
                    link.attach(wire, Some(&first))?;
                }
                (Progress::Proven(..), _) => {}
                (Progress::Failed(error), _) => {
                    agent.damage = Some(error)
                        .filter(|error| error.kind() == ErrorKind::InvalidData)
                        .or(agent.damage.take());
                }
            }
        }
        let is_starting = |agent: &Agent| matches!(agent.state, State::Starting(_));
        self.listener.take_if(|_| !plan.retransmit && !self.agents.iter().any(is_starting));
        Ok(())
    }

    /// Flushes the link to an agent, and reads its messages.
    pub fn read_messages(&mut self, index: usize, up: &mut Vec<Up>) {
        if let Err(error) = self.advance_handshakes(index, up) {
            return self.lose(index, &error.to_string(), up);
        }
        let Agent { host, state, .. } = &mut self.agents[index];
        if let State::Dismissed(link, until) = state {
            if std::iter::from_fn(|| link.receive::<Up>().transpose()).any(|message| message.is_err()) {
                *state = State::Closing(*until);
            }
            return;
        }
        let State::Connected(link) = state else { return };
        while let Some(message) = link.receive().transpose() {
            match message {
                Ok(Up::Heartbeat) => {}
                Ok(Up::Done) => {
                    if let times @ 1.. = link.times_mended() {
                        let (own, name) = (&self.own_name, &self.plan.hosts[*host as usize]);
                        let times = if times == 1 { "once".into() } else { format!("{times} times") };
                        up.push(Up::Note(format!(
                            "rmpirun: mended its own link between {own} and {name} {times}"
                        )));
                    }
                    let wait = if self.stopping { STOPPING_EXIT_WAIT } else { EXIT_WAIT };
                    link.send(&Down::Exit);
                    let link = std::mem::replace(&mut **link, Link::new(false));
                    *state = State::Dismissed(link.into(), Instant::now() + wait);
                    return self.read_messages(index, up);
                }
                Ok(Up::Leaving(cause)) if self.plan.fault_tolerant => return self.lose(index, &cause, up),
                // The job ends, and the link stays so that this host's ranks are stopped like all others.
                Ok(Up::Leaving(cause)) => up.push(host_lost(self.plan, *host, &cause)),
                Ok(message) => up.push(message),
                Err(error) => {
                    let cause = match error.kind() {
                        ErrorKind::UnexpectedEof => "its agent died".into(),
                        ErrorKind::ConnectionReset => {
                            "its agent died, or the connection to it was reset".into()
                        }
                        _ => error.to_string(),
                    };
                    return self.lose(index, &cause, up);
                }
            }
        }
    }

    fn lose(&mut self, index: usize, cause: &str, up: &mut Vec<Up>) {
        self.abandon(index);
        up.push(host_lost(self.plan, self.agents[index].host, cause));
    }

    /// Drops an agent at once, and returns its host's name. An agent whose connection closes ends its ranks.
    fn abandon(&mut self, index: usize) -> &'a str {
        let agent = &mut self.agents[index];
        (agent.starter, agent.state) = (None, State::Closing(Instant::now()));
        &self.plan.hosts[agent.host as usize]
    }

    pub fn read_errors(&mut self, index: usize) {
        self.agents[index].starter.iter_mut().for_each(StarterProcess::read_errors);
    }

    pub fn reap(&mut self, index: usize, registry: &Registry, up: &mut Vec<Up>) {
        let agent = &mut self.agents[index];
        let Some((termination, cause)) = agent.starter.as_mut().and_then(StarterProcess::reap) else {
            return;
        };
        agent.starter = None;
        match &mut agent.state {
            State::Starting(_) => {
                agent.failures.push(agent.damage.take().map_or(cause, |damage| damage.to_string()));
                up.extend(self.run_starter(index, registry).err().map(Up::Failed));
            }
            // An agent that dies with unread data resets its connection, as a bad network would. The status that ssh
            // passes on tells the two apart: 255 is for the failures of ssh's own connection.
            State::Connected(link) if matches!(termination, Termination::Code(1..=254)) => {
                link.stop_mending();
                self.read_messages(index, up);
            }
            State::Dismissed(..) => agent.state = State::Closing(Instant::now()),
            State::Connected(_) | State::Closing(_) => {}
        }
    }

    /// Sends `message` to every agent, or only towards `host`.
    pub fn send(&mut self, message: &Down, host: Option<u32>) {
        let mut frame = None;
        for agent in &mut self.agents {
            if let State::Connected(link) = &mut agent.state
                && host.is_none_or(|host| self.plan.leads_to(agent.host, host))
            {
                link.send_frame(frame.get_or_insert_with(|| codec::frame(message)));
            }
        }
    }

    /// Gives up on the agents that have not connected yet.
    pub fn stop(&mut self) {
        self.stopping = true;
        self.listener.take_if(|_| !self.plan.retransmit);
        for index in 0..self.agents.len() {
            if matches!(self.agents[index].state, State::Starting(_)) {
                self.abandon(index);
            }
        }
    }

    /// Sends heartbeats, and drops the hosts that have sent none for too long.
    pub fn heartbeat(&mut self, up: &mut Vec<Up>) {
        self.send(&Down::Heartbeat, None);
        for index in 0..self.agents.len() {
            let mut detail = String::new();
            let (heartbeats, fault) = match &mut self.agents[index].state {
                State::Starting(heartbeats) => {
                    *heartbeats += 1;
                    (*heartbeats, "did not answer within")
                }
                State::Connected(link) => {
                    detail.extend(
                        link.peer().map(|peer| format!(". Nothing from {peer} reaches {}", host_name())),
                    );
                    detail.extend(
                        link.fault().map(|fault| format!(". Its link broke, and was not mended: {fault}")),
                    );
                    (link.heartbeat(), "has been silent for")
                }
                State::Dismissed(..) | State::Closing(_) => continue,
            };
            if heartbeats >= HEARTBEAT_LIMIT {
                let (name, seconds) = (self.abandon(index), self.plan.remote.host_timeout.as_secs_f64());
                let cause =
                    format!("host {name} {fault} {seconds} s (--host-timeout sets the limit){detail}");
                let (host, failure) = (self.agents[index].host, Failure::new(1, cause));
                up.extend((!self.stopping).then_some(Up::HostLost { host, failure }));
            }
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let closing = |agent: &Agent| match agent.state {
            State::Dismissed(_, until) => Some(until),
            State::Closing(until) if agent.starter.is_some() => Some(until),
            _ => None,
        };
        self.agents.iter().filter_map(closing).min()
    }

    pub fn advance(&mut self, now: Instant) {
        for agent in &mut self.agents {
            if let State::Dismissed(_, until) | State::Closing(until) = agent.state
                && until <= now
            {
                (agent.starter, agent.state) = (None, State::Closing(until));
            }
        }
    }

    pub fn is_done(&self) -> bool {
        self.agents.iter().all(|agent| agent.starter.is_none() && matches!(agent.state, State::Closing(_)))
    }

    pub fn owns(&self, pid: Pid) -> bool {
        self.agents.iter().filter_map(|agent| agent.starter.as_ref()).any(|starter| starter.pid() == pid)
    }
}
