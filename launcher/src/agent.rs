//! `rmpirun --agent`: the launcher's deputy on another host.

use std::io::{self, BufRead, Read};
use std::net::{IpAddr, Ipv4Addr, TcpStream};
use std::sync::mpsc;
use std::{thread, time::Instant};

use nix::sys::signal::Signal;
use rmpi_control::handshake::{Greeting, Purpose};
use rmpi_control::key::random;
use rmpi_control::{codec, network, socket};

use crate::host::{BEATS, Node, Ticket};
use crate::message::{Down, Failure, Up};
use crate::sys::link::Link;
use crate::sys::process::watch;
use crate::sys::supervisor;

/// The longest ticket.
const TICKET_LIMIT: u64 = 64 << 10;

/// Calls the node that started this agent, and serves it until the job ends or the node is lost.
pub fn run() -> Result<u8, Failure> {
    let signals = supervisor::split()?;
    let mut line = String::new();
    io::stdin().lock().take(TICKET_LIMIT).read_line(&mut line)?;
    let ticket = Ticket::from_line(&line)?;
    let stream = call(&ticket)?;
    let Down::Plan(mut plan) = codec::read_frame(&stream)? else {
        return Err(Failure::new(1, "the launcher sent no plan"));
    };
    plan.key = ticket.key;
    let proven = stream.local_addr()?.ip();
    let mut node = Node::new(&plan, Some(ticket.host), Some(proven), Some(signals))?;
    stream.set_nonblocking(true)?;
    let (registry, token) = node.outer();
    watch(registry, &stream, token)?;
    serve(&mut node, Link::new(mio::net::TcpStream::from_std(stream)))
}

fn serve(node: &mut Node, mut parent: Link) -> Result<u8, Failure> {
    let (mut done, mut heard) = (false, Instant::now());
    loop {
        node.up.drain(..).for_each(|message| parent.send(&message));
        // The parent answers by closing the link. If we closed it, unsent output could be lost.
        if !done && node.is_done() {
            done = true;
            parent.send(&Up::Done);
        }
        let turn = node.turn(None)?;
        parent.flush();
        while let Some(order) = parent.receive().transpose() {
            // Whether the job is over or the parent is lost, dropping the node ends what is left.
            let Ok(order) = order else { return Ok(u8::from(!done)) };
            heard = Instant::now();
            node.deliver(order);
        }
        if let Some(signal) = turn.end {
            let verb = if signal == Signal::SIGKILL { "was killed by" } else { "got" };
            let cause = format!("lost host {}: its agent {verb} {signal}", node.name());
            node.up.push(Up::Failed(Failure::new(1, cause)));
        }
        if turn.beat {
            parent.send(&Up::Ping);
            // Beats are quick while the job is stopped, so their count alone would be too hasty.
            if parent.beat() >= BEATS && heard.elapsed() >= node.patience() / 2 {
                return Err(Failure::new(1, "the launcher fell silent"));
            }
        }
    }
}

/// Calls all of the parent's addresses at once, and keeps the connection on which it proves itself.
fn call(ticket: &Ticket) -> io::Result<TcpStream> {
    let own: Vec<_> = network::interfaces()?.into_iter().map(|own| own.address).collect();
    // An address that this host has too leads here. If all do, the parent is here.
    let mut addresses: Vec<IpAddr> =
        ticket.addresses.iter().copied().filter(|to| !own.contains(to)).collect();
    if addresses.is_empty() {
        addresses.push(Ipv4Addr::LOCALHOST.into());
    }
    let (sender, results) = mpsc::channel();
    for address in addresses {
        // Give up before the parent does, so that it can print the reason.
        let (sender, key, port, limit) =
            (sender.clone(), ticket.key.clone(), ticket.port, ticket.patience / 2);
        let greeting = Greeting::new(&key, Purpose::Agent, ticket.host, random()?);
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
        ticket.port,
        faults.join("; ")
    )))
}
