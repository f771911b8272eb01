//! What a fault of the transport means for the job.

use std::io;

use rmpi_control::bootstrap::wire::LOSS_GRACE;
use rmpi_transport::Fault;

use crate::runtime::stall_watch::ExternalWakeup;
use crate::runtime::{connected_jobs, job};

/// Ends the job, unless the fault may be just a peer that has finalised first, or has disconnected.
/// In that case the barrier that this process is in decides: the launcher's, or a roll call.
#[cold]
pub(super) fn report(fault: Fault) -> bool {
    let (peer, undelivered, cause) = match fault {
        Fault::Lost { peer, undelivered, ref cause } => (peer, undelivered, cause),
        Fault::Connect { peer, ref cause, .. } => (peer, true, cause),
        Fault::Damaged { peer } => job::fail(format_args!("receiving from {}: {fault}", job::describe(peer))),
        Fault::Local(ref cause) => job::fail(format_args!("{fault}{}", advice(cause))),
    };
    let message = format!("cannot reach {}: {fault}{}", job::describe(peer), advice(cause));
    let is_ours = connected_jobs::name_of(peer).is_none();
    if connected_jobs::is_connected(peer) || (is_ours && !job::is_ending()) {
        // If the peer has died, the launcher ends this process meanwhile, and names the first cause.
        std::thread::sleep(LOSS_GRACE);
        job::fail(message);
    }
    if is_ours {
        // The peer may wait for a lost message, which is no deadlock.
        std::mem::forget(ExternalWakeup::default());
        job::lose_connection(&message);
    }
    connected_jobs::note_lost(peer, undelivered.then_some(message));
    true
}

fn advice(cause: &io::Error) -> &'static str {
    let is_at_limit = cause.raw_os_error() == Some(libc::EMFILE);
    if is_at_limit {
        ". Each peer over TCP takes a descriptor: raise `ulimit -n` and `ulimit -Hn`"
    } else {
        ""
    }
}
