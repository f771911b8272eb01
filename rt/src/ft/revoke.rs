//! Spreads the revocation of a communicator to all its members.
//!
//! The revoker sends each member a notice. If it dies, it may have reached only some. So a member that learns of its
//! informant's failure sends the notices again, and the revocation reaches every survivor if it has reached one.

use std::sync::{Arc, Mutex};

use rmpi_transport::Peer;

use super::{REVOKE, notify};
use crate::base::lock::hold;
use crate::comm::{self, Comm};
use crate::pt2pt::revocation;
use crate::runtime::{failures, job, progress};
use crate::{Context, Result};

/// A revocation that this process has heard of, and has not spread itself.
struct Heard {
    context: Context,
    informant: Peer,
    /// `None` until this process has made the communicator.
    members: Option<Arc<[Peer]>>,
}

static HEARD: Mutex<Vec<Heard>> = Mutex::new(Vec::new());

fn announce(context: Context, members: &[Peer]) {
    for &member in members.iter().filter(|&&member| member != job::me()) {
        notify(member, REVOKE, &context.0.to_le_bytes());
    }
}

/// `MPIX_Comm_revoke`. It waits for no other process.
pub fn revoke(comm: &Comm) -> Result<()> {
    // Often all members revoke at once, and those that have been told need tell nobody.
    if !is_revoked(comm) {
        announce(comm.context(), comm.coll().peers());
        revocation::revoke(comm.context());
        progress::wake_threads();
    }
    relay();
    Ok(())
}

/// `MPIX_Comm_is_revoked`: whether the revocation has reached this process.
pub fn is_revoked(comm: &Comm) -> bool {
    progress::poll();
    revocation::is_revoked(comm.context())
}

pub(super) fn on_notice(informant: Peer, context: Context) {
    if !revocation::is_revoked(context) {
        revocation::revoke(context);
        if failures::is_tolerated() {
            hold(&HEARD).push(Heard { context, informant, members: None });
        }
    }
}

/// Spreads each revocation whose informant has failed.
pub(super) fn relay() {
    // To drop a communicator may take progress, so these outlive the lock.
    let mut comms = Vec::new();
    let mut all = hold(&HEARD);
    all.retain_mut(|Heard { context, informant, members }| {
        if members.is_none()
            && let Some(comm) = comm::by_context(*context)
        {
            *members = Some(comm.coll().peers().clone());
            comms.push(comm);
        }
        let orphaned = members.as_ref().filter(|_| failures::has_failed(*informant));
        orphaned.inspect(|members| announce(*context, members)).is_none()
    });
}

/// The survivors of a communicator have met in an agreement, each knowing of its revocation. None needs a relay.
pub(super) fn forget(context: Context) {
    hold(&HEARD).retain(|heard| heard.context != context);
}
