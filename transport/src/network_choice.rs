//! Chooses between libfabric and TCP for the processes that share no memory.
//!
//! Each process opens libfabric if it can, and says so in its business card. All see a card of each kind, so all choose
//! alike, with no further message. A process that uses only sessions may have to choose when it has just some cards.
//! So an endpoint stays open whatever the choice, and its process takes frames from both.

use std::sync::{Mutex, Once, PoisonError};
use std::{fmt, io};

use rmpi_control::bootstrap::{Bootstrap, JobInfo, print_error};
use rmpi_control::{ProcessName, log};
use serde::{Deserialize, Serialize};

use crate::fabric::on_my_host;
use crate::ofi::{self, Ofi, Provider};
use crate::{OfiContact, Options, Peer, Port};

/// What `RMPI_TRANSPORT` asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TransportKind {
    /// Shared memory within a host. Between hosts, libfabric if all have a hardware provider, and else TCP.
    #[default]
    Auto,
    /// TCP between all processes.
    Tcp,
    /// libfabric between all processes.
    Ofi,
}

/// What a process has of libfabric.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Offer {
    /// An endpoint's address for each lane.
    Open { provider: Provider, addresses: Vec<Vec<u8>> },
    /// Nothing, for this cause. `adapter` names one that goes unused.
    Closed { cause: String, adapter: Option<String> },
    /// Nothing, since the user has chosen TCP or the job needs no network.
    Unwanted,
    /// Nothing, since libfabric cannot do what this option asks.
    Unfit(String),
}

impl Offer {
    fn of(transports: &[Ofi]) -> io::Result<Offer> {
        let addresses = transports.iter().map(Ofi::address).collect::<io::Result<_>>()?;
        Ok(Offer::Open { provider: transports[0].provider(), addresses })
    }

    /// Opens a hardware provider if the host has one. `open` is called only if the kernel lists an adapter.
    fn of_hardware(open: impl FnOnce() -> io::Result<Vec<Ofi>>) -> (Offer, Vec<Ofi>) {
        let adapter = ofi::adapter_name();
        let opened = match adapter {
            None => Err(io::Error::other("it has no adapter for libfabric")),
            Some(_) => open().and_then(|transports| Ok((Offer::of(&transports)?, transports))),
        };
        opened.unwrap_or_else(|cause| (Offer::Closed { cause: cause.to_string(), adapter }, Vec::new()))
    }

    fn provider(&self) -> Option<&Provider> {
        if let Offer::Open { provider, .. } = self { Some(provider) } else { None }
    }

    /// All of it that bears on the choice.
    pub fn kind(&self) -> impl Serialize {
        let has_idle_adapter = matches!(self, Offer::Closed { adapter: Some(_), .. });
        (self.provider().cloned(), has_idle_adapter, matches!(self, Offer::Unwanted))
    }

    /// Its endpoints' addresses, if `other` can reach them.
    pub fn addresses_for(&self, other: &Offer) -> &[Vec<u8>] {
        match self {
            Offer::Open { addresses, .. } if self.provider() == other.provider() => addresses,
            _ => &[],
        }
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "provider {} (address format {})", self.name, self.address_format)
    }
}

/// What the cards that have come so far allow.
#[derive(Default)]
struct Tally {
    /// The first offer, and whose it is. The others must be like it.
    first: Option<(Peer, Option<Provider>)>,
    /// Why libfabric cannot join all processes, and whether an adapter has failed for that cause.
    obstacle: Option<(String, bool)>,
    /// The lowest process whose host has an adapter. It is the one that warns if that goes unused.
    first_with_adapter: Option<Peer>,
    /// The user has been told of the choice.
    is_announced: bool,
}

impl Tally {
    /// `name` gives a process in words. That may ask the launcher, so it is called only for an obstacle that is kept.
    fn consider(&mut self, name: impl Fn(Peer) -> String, peer: Peer, offer: &Offer) {
        let (other, theirs) = self.first.get_or_insert_with(|| (peer, offer.provider().cloned()));
        // An adapter that has failed is the cause that the user can do most about.
        let obstacle = match (offer, theirs, &self.obstacle) {
            (_, _, Some((_, true))) => None,
            (Offer::Closed { cause, adapter: Some(adapter) }, ..) => {
                Some((format!("{} cannot use {adapter}: {cause}", name(peer)), true))
            }
            (Offer::Open { provider, .. }, Some(theirs), _) if provider != theirs => Some((
                format!("{} has libfabric's {theirs}, and {} its {provider}", name(*other), name(peer)),
                true,
            )),
            (Offer::Open { .. }, ..) | (_, _, Some(_)) => None,
            (Offer::Closed { cause, .. }, ..) => {
                Some((format!("{} cannot use libfabric: {cause}", name(peer)), false))
            }
            (Offer::Unwanted, ..) => Some(("--iface or RMPI_IFACE names the network".into(), false)),
            (Offer::Unfit(option), ..) => Some((format!("libfabric cannot do what {option} asks"), false)),
        };
        self.obstacle = obstacle.or(self.obstacle.take());
        if matches!(offer, Offer::Open { .. } | Offer::Closed { adapter: Some(_), .. }) {
            self.first_with_adapter = Some(self.first_with_adapter.map_or(peer, |first| first.min(peer)));
        }
    }

    /// Why the choice is TCP, if it is.
    fn obstacle(&self) -> Option<&str> {
        self.obstacle.as_ref().map(|(cause, _)| &**cause)
    }

    /// The line that `me` must print, if adapters go unused.
    fn warning_from(&self, me: Peer) -> Option<String> {
        let cause = self.obstacle().filter(|_| self.first_with_adapter == Some(me))?;
        Some(format!("rmpi: warning: hosts use TCP, since {cause}. --iface chooses TCP with no warning"))
    }
}

fn unfit(option: &str) -> io::Error {
    io::Error::other(format!("libfabric cannot do what {option} asks. Set RMPI_TRANSPORT to auto or tcp"))
}

/// Opens libfabric for this many lanes, or fewer.
fn open_ofi(job: &JobInfo, options: Options, lanes: usize) -> io::Result<Vec<Ofi>> {
    let locals = on_my_host(job);
    let request = ofi::Request {
        file: ofi::library_file(),
        provider: None,
        hardware_only: options.transport == TransportKind::Auto,
        between_hosts: !job.address.is_loopback(),
        me: ProcessName { job: job.id, index: job.index },
        address: job.address,
        local_rank: locals.partition_point(|peer| peer.0 < job.index),
        local_size: locals.len(),
        job_size: job.size as usize,
        lanes,
    };
    request.open()
}

/// One process's part in the choice.
pub struct NetworkChoice {
    options: Options,
    /// Some process of the job shares no memory with this one.
    has_remotes: bool,
    pub(crate) offer: Offer,
    /// Its provider and domain, in words.
    description: String,
    tally: Mutex<Tally>,
    late_opening: Once,
}

impl NetworkChoice {
    /// Opens libfabric, if the job may use it. Returns a transport for each lane, or for fewer.
    pub(crate) fn open(
        job: &JobInfo,
        options: Options,
        lanes: usize,
        has_remotes: bool,
    ) -> io::Result<(NetworkChoice, Vec<Ofi>)> {
        let open = || open_ofi(job, options, lanes);
        let (offer, transports) = match (options.transport, options.policy.tcp_only_option()) {
            (TransportKind::Ofi, Some(option)) => return Err(unfit(option)),
            (TransportKind::Ofi, None) => open().and_then(|all| Ok((Offer::of(&all)?, all)))?,
            (TransportKind::Auto, Some(option)) => (Offer::Unfit(option.into()), Vec::new()),
            (TransportKind::Auto, None) if has_remotes && !options.has_interface => Offer::of_hardware(open),
            (TransportKind::Auto | TransportKind::Tcp, _) => (Offer::Unwanted, Vec::new()),
        };
        let description = transports.first().map(Ofi::describe).unwrap_or_default();
        Ok((
            NetworkChoice {
                options,
                has_remotes,
                offer,
                description,
                tally: Mutex::default(),
                late_opening: Once::new(),
            },
            transports,
        ))
    }

    /// Takes the offers of some processes, each with whether it shares memory with this one. If `are_all_kinds`,
    /// the job has no other kind of offer. Returns whether libfabric is to carry the frames that shared memory does not.
    pub(crate) fn choose<'a>(
        &self,
        bootstrap: &Bootstrap,
        offers: impl Iterator<Item = (Peer, &'a Offer, bool)>,
        are_all_kinds: bool,
    ) -> io::Result<bool> {
        let mut tally = self.tally.lock().unwrap_or_else(PoisonError::into_inner);
        let mut is_settled = are_all_kinds || !self.has_remotes;
        for (peer, offer, is_local) in offers {
            tally.consider(|peer| bootstrap.name_rank(peer.0), peer, offer);
            is_settled |= !is_local;
        }
        if let (TransportKind::Ofi, Some(obstacle)) = (self.options.transport, tally.obstacle()) {
            return Err(io::Error::other(format!("{obstacle}. Set FI_PROVIDER to one that all ranks have")));
        }
        if is_settled && !std::mem::replace(&mut tally.is_announced, true) {
            self.announce(&tally, Peer(bootstrap.index()));
        }
        Ok(self.has_remotes && tally.obstacle().is_none())
    }

    fn announce(&self, tally: &Tally, me: Peer) {
        let libfabric = format!("libfabric ({})", self.description);
        let transports = match (self.options.transport, tally.obstacle()) {
            (TransportKind::Tcp, _) => "TCP".into(),
            (TransportKind::Ofi, _) => libfabric,
            _ if !self.has_remotes => "shared memory".into(),
            (_, Some(cause)) => format!("shared memory within a host, TCP between hosts, since {cause}"),
            (_, None) => format!("shared memory within a host, {libfabric} between hosts"),
        };
        log!(debug, "transport: {transports}");
        let verbose =
            (self.options.verbose && me == Peer(0)).then(|| format!("rmpi: transport: {transports}"));
        verbose.into_iter().chain(tally.warning_from(me)).for_each(|line| print_error(&line));
    }

    /// The endpoint that the first lane's `port` offers to the processes of other jobs, which are on other machines
    /// too if `wide`. A job on one host opens its adapter only now. The port must be listening.
    pub fn offer_to_other_jobs(&self, job: &JobInfo, port: &mut Port, wide: bool) -> Option<OfiContact> {
        let Options { transport, has_interface, policy, .. } = self.options;
        if policy.tcp_only_option().is_some() {
            return None;
        }
        if wide && transport == TransportKind::Auto && !has_interface && !self.has_remotes {
            self.late_opening.call_once(|| {
                let (offer, transports) = Offer::of_hardware(|| open_ofi(job, self.options, 1));
                let mut tally = Tally::default();
                tally.consider(|me| format!("rank {} on {}", me.0, job.host_name()), Peer(job.index), &offer);
                tally.warning_from(Peer(0)).iter().for_each(|line| print_error(line));
                // A port that cannot take the endpoint goes on with TCP.
                transports.into_iter().for_each(|ofi| drop(port.attach(ofi)));
            });
        }
        let is_on_loopback = job.address.is_loopback() && !port.ofi()?.is_hardware();
        port.ofi_contact().filter(|_| !(wide && is_on_loopback))
    }
}
