//! Chooses between libfabric and TCP for the processes that share no memory.
//!
//! Each process opens libfabric if it can, and says so in its business card. All see the same cards, so all choose
//! alike, with no further message. A process that uses only sessions may have to choose when it has just some cards.
//! So an endpoint stays open whatever the choice, and its process takes frames from both.

use std::{fmt, io};

use rmpi_control::bootstrap::JobInfo;
use serde::{Deserialize, Serialize};

use crate::Peer;
use crate::ofi::{self, Ofi, Provider};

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
}

impl Offer {
    pub fn of(transports: &[Ofi]) -> io::Result<Offer> {
        let addresses = transports.iter().map(Ofi::address).collect::<io::Result<_>>()?;
        Ok(Offer::Open { provider: transports[0].provider(), addresses })
    }

    /// Opens a hardware provider if the host has one. `open` is called only if the kernel lists an adapter.
    pub fn of_hardware(open: impl FnOnce() -> io::Result<Vec<Ofi>>) -> (Offer, Vec<Ofi>) {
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
pub(crate) struct NetworkChoice {
    /// The first offer, and whose it is. The others must be like it.
    first: Option<(Peer, Option<Provider>)>,
    /// Why libfabric cannot join all processes, and whether an adapter has failed for that cause.
    obstacle: Option<(String, bool)>,
    /// The lowest process whose host has an adapter. It is the one that warns if that goes unused.
    first_with_adapter: Option<Peer>,
}

impl NetworkChoice {
    pub fn consider(&mut self, job: &JobInfo, peer: Peer, offer: &Offer) {
        let name =
            |peer: Peer| format!("rank {} on {}", peer.0, job.host_names[job.host_of[peer.index()] as usize]);
        let (other, theirs) = self.first.get_or_insert_with(|| (peer, offer.provider().cloned()));
        let obstacle = match (offer, theirs) {
            (Offer::Closed { cause, adapter: Some(adapter) }, _) => {
                Some((format!("{} cannot use {adapter}: {cause}", name(peer)), true))
            }
            (Offer::Closed { cause, .. }, _) => {
                Some((format!("{} cannot use libfabric: {cause}", name(peer)), false))
            }
            (Offer::Unwanted, _) => Some(("--iface or RMPI_IFACE names the network".into(), false)),
            (Offer::Open { provider, .. }, Some(theirs)) if provider != theirs => Some((
                format!("{} has libfabric's {theirs}, and {} its {provider}", name(*other), name(peer)),
                true,
            )),
            (Offer::Open { .. }, _) => None,
        };
        // An adapter that has failed is the cause that the user can do most about.
        if obstacle.as_ref().map(|it| it.1) > self.obstacle.as_ref().map(|it| it.1) {
            self.obstacle = obstacle;
        }
        if matches!(offer, Offer::Open { .. } | Offer::Closed { adapter: Some(_), .. }) {
            self.first_with_adapter = Some(self.first_with_adapter.map_or(peer, |first| first.min(peer)));
        }
    }

    /// Why the choice is TCP, if it is.
    pub fn obstacle(&self) -> Option<&str> {
        self.obstacle.as_ref().map(|(cause, _)| &**cause)
    }

    /// The line that `me` must print, if adapters go unused.
    pub fn warning_from(&self, me: Peer) -> Option<String> {
        let cause = self.obstacle().filter(|_| self.first_with_adapter == Some(me))?;
        Some(format!("rmpi: warning: hosts use TCP, since {cause}. --iface chooses TCP with no warning"))
    }
}
