//! Waits until other processes of the job have published their business cards, after which they can be sent to.
//!
//! `MPI_Init` waits for all. A session waits for none, and a communicator made from a group for its members.

use std::time::Duration;

use rmpi_control::bootstrap::Bootstrap;
use rmpi_transport::Peer;

use crate::runtime::{engine, progress};
use crate::{Result, error};

/// The first and the longest wait for the launcher between two polls of the lanes. Peers may need data from this
/// process meanwhile, and their messages do not end that wait.
const POLL_INTERVALS: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(20));

/// Waits for some distinct processes of the job.
pub(crate) fn await_some(bootstrap: &Bootstrap, peers: impl Iterator<Item = Peer> + Clone) -> Result<()> {
    if peers.clone().any(|peer| peer.0 != bootstrap.index()) {
        // All fail here alike. If only those did that need a card, the others would wait for them.
        bootstrap.ensure_cards_in_reach().map_err(|cause| error!(Other, "{cause}"))?;
    }
    let directory = &engine::get().fabric.directory;
    if directory.is_introduced() {
        return Ok(());
    }
    let peers = Vec::from_iter(peers);
    // The launcher introduces the whole job unasked.
    if peers.len() == bootstrap.size() as usize && peers.len() > 1 {
        return await_all();
    }
    let missing = directory.unknown_among(&peers);
    if missing.is_empty() {
        return Ok(());
    }
    bootstrap.ask_for_cards(missing).map_err(|cause| error!(Other, "{cause}"))?;
    take_until(|| directory.is_introduced() || directory.unknown_among(&peers).is_empty())
}

/// Waits for every process of the job.
pub(crate) fn await_all() -> Result<()> {
    take_until(|| engine::get().fabric.directory.is_introduced())
}

fn take_until(done: impl Fn() -> bool) -> Result<()> {
    let mut interval = Duration::ZERO;
    loop {
        let timeout = if done() { Duration::ZERO } else { interval };
        engine::get().fabric.directory.take_cards(timeout).map_err(|cause| error!(Other, "{cause}"))?;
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
