//! Waits for the business cards of the job's other processes. A card holds the addresses at which its process is reached.
//!
//! `MPI_Init` waits for all. A session waits for none, and a communicator made from a group for its members'.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use rmpi_control::bootstrap::{Bootstrap, JobInfo};
use rmpi_transport::Peer;

use crate::runtime::{engine, progress};
use crate::{Result, error};

/// The first and the longest wait for the launcher between two polls of the lanes. Peers may need data from this
/// process meanwhile, and their messages do not end that wait.
const POLL_INTERVALS: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(20));

pub(crate) struct Cards {
    bootstrap: &'static Bootstrap,
    job: &'static JobInfo,
    /// Held by the one thread that takes cards from the launcher. It keeps the first failure for the others.
    outcome: Mutex<Result<()>>,
}

fn has_card_of(peer: Peer) -> bool {
    engine::get().fabric.lanes_of(peer) > 0
}

impl Cards {
    pub fn new(bootstrap: &'static Bootstrap, job: &'static JobInfo) -> Cards {
        Cards { bootstrap, job, outcome: Mutex::new(Ok(())) }
    }

    /// Waits for the cards of some distinct processes of the job.
    pub fn await_some(&self, peers: impl Iterator<Item = Peer> + Clone) -> Result<()> {
        let missing = Vec::from_iter(peers.clone().filter(|&peer| !has_card_of(peer)).map(|peer| peer.0));
        if missing.is_empty() {
            return Ok(());
        }
        // The launcher sends the whole job's cards unasked, and only once to each host.
        if peers.clone().count() < self.job.size as usize {
            self.bootstrap.ask_for_cards(missing).map_err(|cause| error!(Other, "{cause}"))?;
        }
        self.admit_until(|| peers.clone().all(has_card_of))
    }

    /// Waits for every card. Under PMI even a job of one process must, to end its exchange.
    pub fn await_all(&self) -> Result<()> {
        self.admit_until(|| (0..self.job.size).map(Peer).all(has_card_of))
    }

    fn admit_until(&self, done: impl Fn() -> bool) -> Result<()> {
        let mut interval = Duration::ZERO;
        loop {
            match self.outcome.try_lock() {
                Ok(mut outcome) => {
                    *outcome = outcome
                        .clone()
                        .and_then(|()| self.admit(if done() { Duration::ZERO } else { interval }));
                    outcome.clone()?;
                }
                // The thread that has the lock admits ours too.
                Err(_) => thread::sleep(interval),
            }
            if done() {
                return Ok(());
            }
            interval = if progress::poll_thoroughly() {
                Duration::ZERO
            } else {
                (interval * 2).clamp(POLL_INTERVALS.0, POLL_INTERVALS.1)
            };
        }
    }

    /// Admits the cards that come within `timeout`.
    fn admit(&self, timeout: Duration) -> Result<()> {
        let cards = self.bootstrap.take_cards(timeout).map_err(|cause| error!(Other, "{cause}"))?;
        engine::get().admit(self.job, &cards).map_err(|cause| error!(Other, "{cause}"))
    }
}
