//! The agents that a node starts on other hosts, and the connections to them.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use mio::net::TcpListener;
use mio::{Registry, Token};
use nix::unistd::Pid;
use rmpi_control::agent_protocol::{Down, Failure, Up};
use rmpi_control::handshake::Purpose;
use rmpi_control::network::Interface;
use rmpi_control::{Listener, codec, log};

use super::contact::AgentContact;
use super::event::Event;
use super::starter::StarterProcess;
use crate::plan::Plan;
use crate::sys::connection::Connection;
use crate::sys::listen;

/// The heartbeats without a message after which the other end of a connection counts as lost.
pub const HEARTBEAT_LIMIT: u32 = 8;
/// How long `ssh` or `srun` gets to end by itself after its agent, which leaves the host tidy.
const EXIT_WAIT: Duration = Duration::from_secs(2);
/// The same when the job has failed and must end quickly.
const STOPPING_EXIT_WAIT: Duration = Duration::from_millis(300);

enum State {
    /// The agent has not connected yet, after this many heartbeats.
    Starting(u32),
    Connected(Connection),
    /// The agent is done, and its `ssh` or `srun` is killed if it is still there by then.
    Closing(Instant),
}

struct Agent {
    host: u32,
    starter: Option<StarterProcess>,
    state: State,
}

pub struct Agents<'a> {
    plan: &'a Plan,
    listener: Option<Listener<TcpListener>>,
    agents: Vec<Agent>,
    stopping: bool,
}

fn listener_token(number: usize) -> Token {
    Event::AgentListener(number).into()
}

impl<'a> Agents<'a> {
    pub fn new(plan: &'a Plan) -> Agents<'a> {
        Agents { plan, listener: None, agents: vec![], stopping: false }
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
            .inspect_err(|cause| log!(debug, "cannot listen on IPv6 ({cause}), so agents must use IPv4"))
            .or_else(|_| listen::open(Ipv4Addr::UNSPECIFIED.into(), registry, listener_token))?;
        let port = self.listener.insert(listener).socket().local_addr()?.port();
        let chosen = |own: &&Interface| remote.interface.as_ref().is_some_and(|choice| own.matches(choice));
        // The launcher's host need not be on the network that the ranks use.
        let any_chosen = own.iter().any(|own| chosen(&own));
        let addresses: Vec<_> =
            own.iter().filter(|own| !any_chosen || chosen(own)).map(|own| own.address).collect();
        log!(debug, "listening for agents on port {port} of {addresses:?}");
        for (index, host) in hosts.into_iter().enumerate() {
            let (key, addresses) = (plan.key.clone(), addresses.clone());
            let contact = AgentContact { key, host, addresses, port, host_timeout: remote.host_timeout };
            let name = &plan.hosts[host as usize];
            match StarterProcess::start(remote, name, &contact, registry, index) {
                Ok(starter) => {
                    self.agents.push(Agent { host, starter: Some(starter), state: State::Starting(0) })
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
            // An agent connects to all our addresses at once. The first connection wins, and any later one is dropped.
            let awaited = |agent: &Agent| {
                agent.host == caller.greeting.sender().index && matches!(agent.state, State::Starting(_))
            };
            if let Some(index) = self.agents.iter().position(awaited) {
                log!(
                    debug,
                    "the agent on {} has connected",
                    self.plan.hosts[self.agents[index].host as usize]
                );
                let mut connection =
                    listen::answer(caller, key, registry, Event::AgentConnection(index).into())?;
                connection.send(self.plan);
                self.agents[index].state = State::Connected(connection);
            }
        }
        self.listener.take_if(|_| !self.agents.iter().any(|agent| matches!(agent.state, State::Starting(_))));
        Ok(())
    }

    /// Flushes the connection to an agent, and reads its messages.
    pub fn read_messages(&mut self, index: usize, up: &mut Vec<Up>) {
        let State::Connected(connection) = &mut self.agents[index].state else { return };
        connection.flush();
        while let Some(message) = connection.receive().transpose() {
            match message {
                Ok(Up::Heartbeat) => {}
                Ok(Up::Done) => {
                    let wait = if self.stopping { STOPPING_EXIT_WAIT } else { EXIT_WAIT };
                    return self.agents[index].state = State::Closing(Instant::now() + wait);
                }
                // The agent was told to end. Unless that ends the job, nobody else will stop it.
                Ok(message @ Up::HostLost { .. }) if self.plan.fault_tolerant => {
                    self.abandon(index);
                    return up.push(message);
                }
                Ok(message) => up.push(message),
                Err(error) => {
                    let cause = match error.kind() {
                        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => "its agent died".into(),
                        _ => error.to_string(),
                    };
                    let name = self.abandon(index);
                    let failure = Failure::new(1, format!("lost host {name}: {cause}"));
                    return up.push(Up::HostLost { host: self.agents[index].host, failure });
                }
            }
        }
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

    pub fn reap(&mut self, index: usize, up: &mut Vec<Up>) {
        let agent = &mut self.agents[index];
        let Some(cause) = agent.starter.as_mut().and_then(StarterProcess::reap) else { return };
        agent.starter = None;
        if matches!(agent.state, State::Starting(_)) {
            let name = self.abandon(index);
            up.push(Up::Failed(Failure::new(1, format!("cannot start on host {name}: {cause}"))));
        }
    }

    /// Sends `message` to every agent, or only towards `host`.
    pub fn send(&mut self, message: &Down, host: Option<u32>) {
        let mut frame = None;
        for agent in &mut self.agents {
            if let State::Connected(connection) = &mut agent.state
                && host.is_none_or(|host| self.plan.leads_to(agent.host, host))
            {
                connection.send_frame(frame.get_or_insert_with(|| codec::frame(message)));
            }
        }
    }

    /// Gives up on the agents that have not connected yet.
    pub fn stop(&mut self) {
        (self.stopping, self.listener) = (true, None);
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
            let (heartbeats, fault) = match &mut self.agents[index].state {
                State::Starting(heartbeats) => {
                    *heartbeats += 1;
                    (*heartbeats, "did not answer within")
                }
                State::Connected(connection) => (connection.heartbeat(), "has been silent for"),
                State::Closing(_) => continue,
            };
            if heartbeats >= HEARTBEAT_LIMIT {
                let (name, seconds) = (self.abandon(index), self.plan.remote.host_timeout.as_secs_f64());
                let cause = format!("host {name} {fault} {seconds} s (--host-timeout sets the limit)");
                let (host, failure) = (self.agents[index].host, Failure::new(1, cause));
                up.extend((!self.stopping).then_some(Up::HostLost { host, failure }));
            }
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let closing = |agent: &Agent| match agent.state {
            State::Closing(until) if agent.starter.is_some() => Some(until),
            _ => None,
        };
        self.agents.iter().filter_map(closing).min()
    }

    pub fn advance(&mut self, now: Instant) {
        for agent in &mut self.agents {
            agent.starter.take_if(|_| matches!(agent.state, State::Closing(until) if until <= now));
        }
    }

    pub fn is_done(&self) -> bool {
        self.agents.iter().all(|agent| agent.starter.is_none() && matches!(agent.state, State::Closing(_)))
    }

    pub fn owns(&self, pid: Pid) -> bool {
        self.agents.iter().filter_map(|agent| agent.starter.as_ref()).any(|starter| starter.pid() == pid)
    }
}
