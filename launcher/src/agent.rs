//! `rmpirun --agent`: runs the ranks of another host for the launcher.

use std::io::{self, BufRead, Read};
use std::net::{IpAddr, Ipv4Addr, TcpStream};
use std::sync::mpsc;
use std::{thread, time::Instant};

use nix::sys::signal::Signal;
use rmpi_control::agent_protocol::{Failure, Up};
use rmpi_control::handshake::{Greeting, Purpose};
use rmpi_control::key::random;
use rmpi_control::{codec, log, network, socket};

use crate::host::{AgentContact, HEARTBEAT_LIMIT, Node};
use crate::logging;
use crate::plan::Plan;
use crate::sys::connection::Connection;
use crate::sys::process::watch;
use crate::sys::supervisor;

/// The longest line of contact information.
const CONTACT_LIMIT: u64 = 64 << 10;

/// Connects to the node that started this agent, and serves it until the job ends or the node is lost.
pub fn run() -> Result<u8, Failure> {
    let signals = supervisor::split()?;
    let mut line = String::new();
    io::stdin().lock().take(CONTACT_LIMIT).read_line(&mut line)?;
    let contact = AgentContact::from_line(&line)?;
    let stream = connect_to_parent(&contact)?;
    let mut plan: Plan = codec::read_frame(&stream)?;
    plan.key = contact.key;
    // The environment that counts is the launcher's, and not that of the login.
    let log_filter =
        plan.environment.iter().find(|(name, _)| name == log::VARIABLE).map(|(_, value)| &**value);
    logging::start(log_filter, &format!("agent on {}", plan.hosts[contact.host as usize]))?;
    let (reachable, parent) = (stream.local_addr()?.ip(), stream.peer_addr()?);
    log!(debug, "connected to its parent at {parent}, from {reachable}");
    let mut node = Node::new(&plan, Some(contact.host), Some(reachable), Some(signals))?;
    stream.set_nonblocking(true)?;
    let (registry, token) = node.owner_events();
    watch(registry, &stream, token)?;
    serve(&mut node, contact.host, Connection::new(mio::net::TcpStream::from_std(stream)))
}

fn serve(node: &mut Node, host: u32, mut parent: Connection) -> Result<u8, Failure> {
    let (mut done, mut last_message) = (false, Instant::now());
    loop {
        node.up.drain(..).for_each(|message| parent.send(&message));
        // The parent answers by closing the connection. If we closed it, unsent output could be lost.
        if !done && node.is_done() {
            done = true;
            parent.send(&Up::Done);
        }
        let wakeup = node.run_once(None)?;
        parent.flush();
        while let Some(message) = parent.receive().transpose() {
            // Whether the job is over or the parent is lost, dropping the node ends what is left.
            let Ok(message) = message else { return Ok(u8::from(!done)) };
            last_message = Instant::now();
            node.deliver(message);
        }
        if let Some(signal) = wakeup.end {
            let verb = if signal == Signal::SIGKILL { "was killed by" } else { "got" };
            let cause = format!("lost host {}: its agent {verb} {signal}", node.name());
            node.up.push(Up::HostLost { host, failure: Failure::new(1, cause) });
        }
        if wakeup.heartbeat {
            parent.send(&Up::Heartbeat);
            // Heartbeats are faster while the job is being stopped, so their count alone would give up too soon.
            if parent.heartbeat() >= HEARTBEAT_LIMIT && last_message.elapsed() >= node.host_timeout() / 2 {
                return Err(Failure::new(1, "the launcher fell silent"));
            }
        }
    }
}

/// Connects to all of the parent's addresses at once, and keeps the first connection on which it proves the key.
fn connect_to_parent(contact: &AgentContact) -> io::Result<TcpStream> {
    let own: Vec<_> = network::interfaces()?.into_iter().map(|own| own.address).collect();
    // An address that this host has too would connect to this host. If all are such, the parent runs here.
    let mut addresses: Vec<IpAddr> =
        contact.addresses.iter().copied().filter(|to| !own.contains(to)).collect();
    if addresses.is_empty() {
        addresses.push(Ipv4Addr::LOCALHOST.into());
    }
    let (sender, results) = mpsc::channel();
    for address in addresses {
        // Give up before the parent does, so that it can print the reason.
        let (sender, key, port, limit) =
            (sender.clone(), contact.key.clone(), contact.port, contact.host_timeout / 2);
        let greeting = Greeting::new(&key, Purpose::Agent, contact.host, random()?);
        let attempt = move || {
            let stream = socket::connect((address, port).into(), limit)?;
            stream.set_read_timeout(Some(limit))?;
            socket::greet(&stream, &greeting, &key).map(|()| stream)
        };
        thread::Builder::new().spawn(move || sender.send((address, attempt())).ok())?;
    }
    drop(sender);
    let mut faults = vec![];
    for (address, result) in results {
        match result {
            Ok(stream) => return Ok(stream),
            Err(error) => faults.push(format!("{address}: {error}")),
        }
    }
    Err(io::Error::other(format!(
        "the agent cannot call back to port {} ({})",
        contact.port,
        faults.join("; ")
    )))
}
