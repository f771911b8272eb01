//! Exchanges between two groups through their leaders, and the exchange of addresses between different jobs.
//!
//! Each process has a card with its address and a secret. The key of a pair comes from both their secrets, so any
//! two that are introduced can call each other, whoever introduced them.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Mutex, OnceLock};

use rmpi_control::dpm::{self, ListenAddresses};
use rmpi_control::{Key, ProcessName, codec, network};
use rmpi_transport::{Contact, OfiContact, Policy};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Comm;
use crate::base::lock::hold;
use crate::runtime::{connected_jobs, engine, process};
use crate::{Class, Error, Rank, Result, error};

/// Room for a card, or for why a process has none. An endpoint of libfabric follows as a frame of its own if it fits.
const CARD_BYTES: usize = 512;
/// The most of a host's name that a card holds, as in Linux.
const HOST_BYTES: usize = 64;

/// Sends bytes to the other leader, and returns what it sent.
pub(crate) type LeaderLink<'a> = Box<dyn FnMut(&[u8]) -> Result<Vec<u8>> + 'a>;

#[derive(Serialize, Deserialize)]
struct Card {
    addresses: ListenAddresses,
    /// Where else the same port can be dialled.
    other_addresses: Vec<IpAddr>,
    host: String,
    secret: Key,
    policy: Policy,
    fault_tolerant: bool,
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    codec::decode(bytes).map_err(|cause| error!(Other, "the other side is not at the same step: {cause}"))
}

fn secret() -> std::io::Result<&'static Key> {
    static SECRET: OnceLock<Key> = OnceLock::new();
    Key::generate().map(|fresh| SECRET.get_or_init(|| fresh))
}

/// One group's side of the exchange.
pub(super) struct LeaderExchange<'comm, 'link> {
    comm: &'comm Comm,
    leader: Rank,
    /// The leader alone has one.
    link: Option<Result<LeaderLink<'link>>>,
    /// Why the leader could not pass on the last answer. The other leader, who waits in the next swap, is told there.
    failure: Option<Error>,
}

/// An error as it travels: its class and its message.
fn portable(error: &Error) -> (i32, String) {
    (error.class() as i32, error.to_string())
}

impl<'comm, 'link> LeaderExchange<'comm, 'link> {
    pub fn new(comm: &'comm Comm, leader: Rank, link: Option<Result<LeaderLink<'link>>>) -> Self {
        LeaderExchange { comm, leader, link, failure: None }
    }

    /// Gives every member what the other leader says in return for what ours does, or either leader's error. If `ours`
    /// is an error, which it is when a collective has been interrupted, both groups stop here.
    pub fn swap<T: Serialize + DeserializeOwned>(&mut self, ours: Result<&T>) -> Result<T> {
        let (ours, mut bytes) = (self.failure.take().map_or(ours, Err), Vec::new());
        if let Some(link) = &mut self.link {
            let message = codec::encode(&ours.as_ref().map_err(portable));
            let theirs = link.as_mut().map_err(|error| error.clone()).and_then(|link| link(&message));
            bytes = codec::encode(&theirs.map_err(|error| portable(&error)));
        }
        ours?;
        match self.comm.coll.bcast_bytes(&mut bytes, self.leader) {
            Err(error) if self.link.is_none() => return Err(error),
            passed_on => self.failure = passed_on.err(),
        }
        let theirs: Result<Vec<u8>, (i32, String)> = decode(&bytes)?;
        let theirs: Result<T, (i32, String)> =
            decode(&theirs.map_err(|(number, message)| Error::new(Class::from_number(number), message))?)?;
        theirs.map_err(|(number, cause)| {
            Error::new(Class::from_number(number), format_args!("in the remote group, {cause}"))
        })
    }

    /// Fails if the last swap has not reached every member.
    pub fn finish(self) -> Result<()> {
        self.failure.map_or(Ok(()), Err)
    }

    /// Lets every member of both groups, whose names are given in order, reach every other.
    pub fn exchange_cards(&mut self, ours: &[ProcessName], theirs: &[ProcessName]) -> Result<()> {
        connected_jobs::open_to_other_jobs();
        let (process, coll) = (process::get()?, &self.comm.coll);
        let here = dpm::machine_id().unwrap_or(0);
        let mut machines = coll.allgather(here);
        machines.iter_mut().for_each(Vec::dedup);
        let others = self.swap(machines.as_ref().map_err(Error::clone))?;
        let wide = others.iter().chain(&machines?).any(|&machine| machine != here);

        let listen = |address| engine::get().listen(address);
        let card = ListenAddresses::open(process.job().address, wide, listen).and_then(|addresses| {
            let (job, may_use_any) = (process.job(), wide && !process.settings().has_interface);
            let interfaces = if may_use_any { network::interfaces()? } else { Vec::new() };
            let host = job.host_name();
            Ok(Card {
                addresses,
                other_addresses: network::other_addresses(job.address, &interfaces),
                host: host.chars().filter(char::is_ascii).take(HOST_BYTES).collect(),
                secret: secret()?.clone(),
                policy: process.settings().policy,
                fault_tolerant: process.settings().fault_tolerant,
            })
        });
        let ofi = card.as_ref().ok().and_then(|_| engine::get().ofi_contact(process.job(), wide));
        let card = card.map_err(|cause| cause.to_string().bytes().take(CARD_BYTES / 2).collect::<Vec<u8>>());
        let (mut frames, mut padded) = (codec::frame(&card), [0; CARD_BYTES]);
        let ofi = ofi.filter(|ofi| frames.len() + codec::frame(ofi).len() <= CARD_BYTES);
        frames.extend(ofi.iter().flat_map(codec::frame));
        padded[..frames.len()].copy_from_slice(&frames);
        let cards = coll.allgather(padded).map(|cards| cards.concat());
        let others = self.swap(cards.as_ref().map_err(Error::clone))?;
        let cards = [cards?, others].concat();

        let names = ours.iter().chain(theirs);
        let outcome = names
            .zip(cards.chunks(CARD_BYTES))
            .try_for_each(|(&name, card)| add_peer(name, card, ofi.as_ref()));
        // Nobody may call a process that has yet to hear of it.
        let ready = coll.allgather(u8::from(outcome.is_ok())).map(|all| !all.contains(&0));
        let ready = self.swap(ready.as_ref().map_err(Error::clone))? && ready?;
        outcome.and(ready.then_some(()).ok_or_else(|| error!(Other, "another process could not connect")))
    }
}

/// Makes a process reachable, unless it is. `our_ofi` is the endpoint on this process's own card.
fn add_peer(name: ProcessName, mut frames: &[u8], our_ofi: Option<&OfiContact>) -> Result<()> {
    static ADDING_PEER: Mutex<()> = Mutex::new(());
    let _guard = hold(&ADDING_PEER);
    let process = process::get()?;
    let failure = |cause: &dyn std::fmt::Display| {
        error!(Other, "cannot connect to rank {} of job {:x}: {cause}", name.index, name.job.0)
    };
    let card: Result<Card, Vec<u8>> = codec::read_frame(&mut frames).map_err(|cause| failure(&cause))?;
    let card = card.map_err(|cause| failure(&String::from_utf8_lossy(&cause)))?;
    if process.peer_of(name).is_ok() {
        return Ok(());
    }
    if card.fault_tolerant != process.settings().fault_tolerant {
        return Err(failure(
            &"only one of the two jobs runs with --with-ft ulfm. Give it to both or to neither",
        ));
    }
    let address: SocketAddr = card.addresses.choose().map_err(|cause| failure(&cause))?;
    let mut secrets = [secret().map_err(|cause| failure(&cause))?, &card.secret];
    secrets.sort_by_key(|secret| secret.0);
    let key = Key(secrets[0].prove(&[b"pair", &secrets[1].0]));
    let ours = network::interfaces().map_err(|cause| failure(&cause))?;
    let other_addresses = network::leading_away(address.ip(), &card.other_addresses, &ours);
    // A job that needs TCP offers no endpoint. One that was told to use libfabric falls back on TCP for such a peer.
    let policy = card.policy.join(process.settings().policy);
    let ofi = codec::read_frame(frames).ok().filter(|theirs| our_ofi.is_some_and(|ours| ours.suits(theirs)));
    let peer =
        engine::get().add_foreign_peer(Contact { name, address, other_addresses, key, policy }, ofi.as_ref());
    connected_jobs::add_foreign_peer(peer.map_err(|cause| failure(&cause))?, name, card.host);
    Ok(())
}
