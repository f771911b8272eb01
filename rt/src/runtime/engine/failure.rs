//! Ends the job for the failures that a lane reports, unless a peer has merely left first, or has died in a job that
//! goes on without it.

use std::io;
use std::time::{Duration, Instant};

use rmpi_control::log;
use rmpi_control::rank_protocol::LOSS_GRACE;
use rmpi_proto::peer_failure::{Relation, Verdict};
use rmpi_proto::{Environment, Failure};
use rmpi_transport::{Fault, Peer};

use super::errors::damaged;
use crate::Error;
use crate::runtime::stall_watch::ExternalWakeup;
use crate::runtime::{connected_jobs, failures, job};

/// The real clock and the real job.
pub(super) struct ThisProcess;

impl Environment for ThisProcess {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn notice(&mut self, from: Peer, bytes: Vec<u8>) {
        failures::report_notice(from, bytes);
    }

    fn report(&mut self, failure: Failure) {
        match failure {
            Failure::Transport(fault) => report_fault(fault),
            Failure::DamagedHeader { from, tag, checksums } => {
                job::fail(damaged("header", from, tag, checksums))
            }
            Failure::Malformed { from } => job::fail(format_args!(
                "a frame from {} makes no sense. Run with --checksum to see if data is damaged",
                job::describe(from)
            )),
            Failure::Unexpected(error) => {
                job::fail(format_args!("{} for an unexpected message", Error::from(error)))
            }
            Failure::FreedRequest(error) => match Error::from(error) {
                // The lane drops such an error of a transfer, but cannot look into that of a task.
                error if error.is_interruption() => {}
                error => job::fail(format_args!("a request that had been freed failed: {error}")),
            },
        }
    }
}

/// If it returns, the barrier that this process is in decides: the launcher's, or an exit barrier.
fn report_fault(fault: Fault) {
    let (peer, undelivered, cause) = match fault {
        Fault::Lost { peer, undelivered, ref cause } => (peer, undelivered, cause),
        Fault::Connect { peer, ref cause, .. } | Fault::Unreachable { peer, ref cause, .. } => {
            (peer, true, cause)
        }
        Fault::Damaged { peer } | Fault::Tampered { peer } => {
            job::fail(format_args!("receiving from {}: {fault}", job::describe(peer)))
        }
        Fault::Fabric(_) => job::fail(fault),
        Fault::Local(ref cause) => job::fail(format_args!("{fault}{}", advice(cause))),
    };
    let message = format!("cannot reach {}: {fault}{}", job::describe(peer), advice(cause));
    let is_timeout = matches!(fault, Fault::Unreachable { .. });
    if !failures::is_tolerated() || cause.raw_os_error() == Some(libc::EMFILE) {
        // If the peer has died, the launcher ends this process meanwhile, and names the first cause.
        return judge(peer, message, undelivered, if is_timeout { Duration::ZERO } else { LOSS_GRACE });
    }
    log!(debug, "{message}");
    if peer.0 >= job::size() {
        // No launcher tells this process of another job's losses.
        return failures::report_dead(peer);
    }
    // The launcher takes as long to miss a dead host as the transport does.
    let patience = match fault {
        Fault::Unreachable { seconds, .. } => LOSS_GRACE.max(Duration::from_secs_f32(seconds / 2.0)),
        _ => LOSS_GRACE,
    };
    failures::suspect(peer, Instant::now() + patience, move || {
        judge(peer, message, undelivered, Duration::ZERO)
    });
}

/// Acts on the end of a connection with a peer that may be alive. If that ends the job, it does so after a `delay`.
fn judge(peer: Peer, message: String, undelivered: bool, delay: Duration) {
    let same_job = connected_jobs::name_of(peer).is_none();
    let verdict =
        Relation { same_job, connected: connected_jobs::is_connected(peer), finalizing: job::is_ending() }
            .verdict();
    log!(debug, "{message} ({verdict:?})");
    match verdict {
        // This process may still save its work without the peer, and rmpirun ends it in time.
        Verdict::Fatal if job::wait_for_termination(delay) => {}
        Verdict::Fatal => job::fail(message),
        Verdict::FatalUnlessAllFinalize => {
            // The peer may wait for a lost message, which is no deadlock.
            std::mem::forget(ExternalWakeup::default());
            job::lose_connection(&message);
        }
        Verdict::Harmless => {}
    }
    connected_jobs::note_lost(peer, undelivered.then_some(message));
}

fn advice(cause: &io::Error) -> &'static str {
    let is_at_limit = cause.raw_os_error() == Some(libc::EMFILE);
    if is_at_limit {
        ". Each peer over TCP takes a descriptor: raise `ulimit -n` and `ulimit -Hn`"
    } else {
        ""
    }
}
