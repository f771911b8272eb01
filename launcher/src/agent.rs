//! `rmpirun --agent`: runs the ranks of another host for the launcher.

use std::collections::BTreeMap;
use std::env;
use std::io::{self, BufRead, ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::Waker;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use rmpi_control::agent_protocol::{Down, Failure, Up};
use rmpi_control::log;
use rmpi_control::network::HostNetwork;

use crate::host::{AgentContact, Node};
use crate::link::{Call, Dial, HEARTBEAT_LIMIT, Link, Wire};
use crate::logging;
use crate::plan::Plan;
use crate::sys::process::watch;
use crate::sys::supervisor;

/// The longest line of contact information.
const CONTACT_LIMIT: u64 = 64 << 10;
/// The host timeout is divided by this to give the time that the parent's better addresses get, once a worse one has
/// answered. It is spent only where a firewall drops calls in silence.
const PATIENCE_DIVISOR: u32 = 20;

/// Connects to the node that started this agent, and serves it until the job ends or the node is lost.
pub fn run() -> Result<u8, Failure> {
    let signals = supervisor::split()?;
    let mut line = String::new();
    io::stdin().lock().take(CONTACT_LIMIT).read_line(&mut line)?;
    let contact = AgentContact::from_line(&line)?;
    let mut parent = Parent::new(&contact)?;
    let (mut plan, address) = parent.receive_plan(contact.host_timeout)?;
    if !plan.remote.agent_choices.is_empty() {
        use_own_install(&mut plan)?;
    }
    parent.call.key = plan.key.clone();
    // The environment that counts is the launcher's, and not that of the login.
    let log_filter =
        plan.environment.iter().find(|(name, _)| name == log::VARIABLE).map(|(_, value)| &**value);
    logging::start(log_filter, &format!("agent on {}", plan.hosts[contact.host as usize]))?;
    log!(debug, "connected to its parent at port {} of {address}", contact.port);
    let mut node = Node::new(&plan, Some(contact.host), Some(address), Some(signals))?;
    parent.serve(&mut node)
}

/// Makes the paths in `plan` that lead into the launcher's install lead into this host's, which may lie elsewhere.
fn use_own_install(plan: &mut Plan) -> io::Result<()> {
    let own = env::current_exe()?;
    let [theirs, ours] = [Path::new(&plan.remote.agent), &own]
        .map(|rmpirun| format!("{}/lib/rmpi/", rmpirun.ancestors().nth(2).unwrap_or(rmpirun).display()));
    for (_, value) in plan.programs.iter_mut().flat_map(|program| &mut program.variables) {
        if let Some(text) = value.to_str() {
            *value = text.replace(&theirs, &ours).into();
        }
    }
    plan.spawn_context.launcher = Some(own.into());
    Ok(())
}

/// The link to the node that started this agent.
struct Parent {
    link: Link,
    call: Call,
    /// The calls for a new wire, while they are under way.
    dial: Option<Dial>,
}

impl Parent {
    fn new(contact: &AgentContact) -> io::Result<Parent> {
        let network = HostNetwork::own(None)?;
        let own = &network.interfaces;
        // An address that this host has too would connect to this host. If all are such, the parent runs here.
        let mut addresses: Vec<IpAddr> =
            contact.addresses.iter().copied().filter(|&to| own.iter().all(|own| own.address != to)).collect();
        // The parent has listed its best first. One that needs no router is better still.
        addresses.sort_by_key(|&to| !own.iter().any(|own| own.holds(to) && !network.is_bridged(own)));
        if addresses.is_empty() {
            addresses.push(Ipv4Addr::LOCALHOST.into());
        }
        let call = Call {
            addresses: addresses.into_iter().map(|address| SocketAddr::new(address, contact.port)).collect(),
            key: contact.key.clone(),
            host: contact.host,
            limit: contact.host_timeout / if contact.retransmit { 4 } else { 2 },
            repeats: contact.retransmit,
        };
        Ok(Parent { link: Link::new(contact.retransmit), call, dial: None })
    }

    /// Returns the address at which this host reached the parent too.
    fn receive_plan(&mut self, host_timeout: Duration) -> io::Result<(Plan, IpAddr)> {
        // Give up before the parent does, so that it can print the reason.
        let (mut reached, mut deadline) = (Ipv4Addr::LOCALHOST.into(), Instant::now() + host_timeout * 3 / 4);
        let mut received = 0;
        loop {
            if let Some(plan) = self.receive()? {
                return Ok((plan, reached));
            } else if std::mem::replace(&mut received, self.link.received()) < received {
                deadline = Instant::now() + host_timeout * 3 / 4;
            }
            let left = deadline.saturating_duration_since(Instant::now());
            match self.link.wire() {
                _ if left.is_zero() => {
                    let fault = self.link.fault().map_or("it fell silent".into(), io::Error::to_string);
                    return Err(io::Error::other(format!("the agent got no plan from its parent: {fault}")));
                }
                Some(wire) => {
                    let left = PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX);
                    let _ = poll(&mut [PollFd::new(wire.as_fd(), PollFlags::POLLIN)], left);
                }
                None => {
                    let (wire, address) = self.connect(deadline, host_timeout / PATIENCE_DIVISOR)?;
                    reached = address.ip();
                    self.link.attach(wire, None)?;
                }
            }
        }
    }

    /// Returns the connection to the best address at which the parent proves the key. The job's network follows from
    /// that address, so it must not be the winner of a race.
    fn connect(&self, mut deadline: Instant, patience: Duration) -> io::Result<(Wire, SocketAddr)> {
        let (dial, mut wires, mut faults) = (self.call.start(|| ())?, BTreeMap::new(), BTreeMap::new());
        while let Some(left) = deadline.checked_duration_since(Instant::now())
            && let Ok((address, outcome)) = dial.outcomes.recv_timeout(left)
        {
            match outcome {
                Ok(wire) => {
                    wires.insert(address, wire);
                    deadline = deadline.min(Instant::now() + patience);
                }
                Err(error) => _ = faults.insert(address, error),
            }
            let is_live = |to: &&SocketAddr| wires.contains_key(*to) || !faults.contains_key(*to);
            if self.call.addresses.iter().find(is_live).is_some_and(|best| wires.contains_key(best)) {
                break;
            }
        }
        if let Some(best) = self.call.addresses.iter().find_map(|to| Some((wires.remove(to)?, *to))) {
            return Ok(best);
        }
        let describe = |address: &SocketAddr| match faults.get(address) {
            Some(error) => format!("{}: {error}", address.ip()),
            None => format!("{}: no answer", address.ip()),
        };
        let (port, faults) =
            (self.call.addresses[0].port(), Vec::from_iter(self.call.addresses.iter().map(describe)));
        Err(io::Error::other(format!("the agent cannot call back to port {port} ({})", faults.join("; "))))
    }

    /// The next message. If it is damaged, the parent is told, since the other direction may well work.
    fn receive<T: serde::de::DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.link.receive().inspect_err(|error| {
            if error.kind() == ErrorKind::InvalidData {
                self.link.send(&Up::Leaving(error.to_string()));
            }
        })
    }

    fn serve(&mut self, node: &mut Node) -> Result<u8, Failure> {
        let (registry, token) = node.owner_events();
        let waker = Arc::new(Waker::new(registry, token)?);
        self.link.wire().map_or(Ok(()), |wire| watch(registry, wire, token))?;
        let (mut done, mut is_quiet, mut last_message) = (false, false, Instant::now());
        loop {
            while let Some(message) = self.receive().transpose() {
                // Whether the job is over or the parent is lost, dropping the node ends what is left.
                let Some(message) = message.ok().filter(|message| !matches!(message, Down::Exit)) else {
                    return Ok(u8::from(!done));
                };
                last_message = Instant::now();
                node.deliver(message);
            }
            self.mend(std::mem::take(&mut is_quiet), node, &waker)?;
            node.up.drain(..).for_each(|message| self.link.send(&message));
            // If we left before the parent has answered, unsent output could be lost.
            if !done && node.is_done() {
                done = true;
                self.link.send(&Up::Done);
            }
            let wakeup = node.run_once(None)?;
            if let Some(signal) = wakeup.end {
                let verb = if signal == Signal::SIGKILL { "was killed by" } else { "got" };
                node.up.push(Up::Leaving(format!("its agent {verb} {signal}")));
            }
            if wakeup.heartbeat {
                self.link.send(&Up::Heartbeat);
                let missed = self.link.heartbeat();
                // Heartbeats are faster while the job is being stopped, so their count alone would give up too soon.
                if missed >= HEARTBEAT_LIMIT && last_message.elapsed() >= node.host_timeout() / 2 {
                    return Err(Failure::new(1, "the launcher fell silent"));
                }
                is_quiet = missed == HEARTBEAT_LIMIT / 2;
            }
        }
    }

    /// With `--retransmit`, replaces a wire that has broken, or that `is_quiet` and may have lost its reset.
    fn mend(&mut self, is_quiet: bool, node: &Node, waker: &Arc<Waker>) -> io::Result<()> {
        let connected =
            self.dial.iter().flat_map(|dial| dial.outcomes.try_iter()).find_map(|(_, call)| call.ok());
        if let Some(wire) = connected {
            let (registry, token) = node.owner_events();
            watch(registry, &wire, token)?;
            self.dial = None;
            self.link.attach(wire, None)?;
        } else if self.call.repeats && self.dial.is_none() && (is_quiet || self.link.wire().is_none()) {
            let waker = waker.clone();
            self.dial = Some(self.call.start(move || drop(waker.wake()))?);
        }
        Ok(())
    }
}
