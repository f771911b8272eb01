//! How a communicator that spans jobs, or comes from a session, connects its members, and how they disconnect.

use std::sync::Arc;

use rmpi_transport::Peer;

use super::{Comm, Purpose, with_names};
use crate::base::lock::hold;
use crate::coll::CollContext;
use crate::pt2pt::exit_barrier;
use crate::runtime::engine::{self, Pending};
use crate::runtime::process::{self, Process};
use crate::runtime::{connected_jobs, failures};
use crate::{Context, Result};

fn by_name(process: &Process, peers: &[Peer]) -> Arc<[Peer]> {
    let mut members = peers.to_vec();
    members.sort_by_cached_key(|&peer| process.name_of(peer));
    members.into()
}

/// Records that the members of a new communicator are connected, and returns the key of their set.
pub(super) fn connect_members(process: &Process, peers: &[Peer]) -> Context {
    let members = by_name(process, peers);
    let key = with_names(process, Purpose::ExitBarrier.under(Context(0)), &members);
    connected_jobs::add_comm(key, members, process.spans_jobs(peers));
    key
}

impl Comm {
    /// `MPI_Comm_disconnect`: waits until its messages have left and all members have called this. After that, this
    /// communicator no longer makes any member wait for another at exit.
    pub fn disconnect(&self) -> Result<()> {
        self.send_buffer.detach()?;
        let lane = &engine::get().lanes[self.lane];
        let is_moving =
            |transfer: &Pending| transfer.envelope.context == self.context && transfer.peer.is_some();
        self.p2p.wait_until(|| !lane.lock().pending_ops().iter().any(is_moving));
        self.leave_connected_set();
        self.exit_barrier()
    }

    /// Fails unless every member is freeing the window or the file that this belongs to. Collective.
    ///
    /// A member that hears of a failure may skip to that call, whose collectives then match the others' earlier ones.
    /// So in a job that goes on without a process, it takes a barrier in a context of its own.
    pub(crate) fn confirm_closing(&self) -> Result<()> {
        if !failures::is_tolerated() {
            return Ok(());
        }
        let (peers, place) = (self.coll.peers().clone(), self.coll.place().clone());
        CollContext::new(Purpose::Closing.under(self.context), self.lane, peers, place).barrier()
    }

    /// Disconnects the communicator of a window or a file, if it keeps its members connected. Collective.
    pub(crate) fn disconnect_internal(&self) -> Result<()> {
        if self.leave_connected_set() { self.exit_barrier() } else { Ok(()) }
    }

    /// Whether it keeps its members connected.
    pub(crate) fn is_connected(&self) -> bool {
        hold(&self.connected_set).is_some()
    }

    /// Stops counting it in `connected_jobs`. Returns whether it was counted there.
    pub(super) fn leave_connected_set(&self) -> bool {
        hold(&self.connected_set).take().map(connected_jobs::remove_comm).is_some()
    }

    pub(super) fn exit_barrier(&self) -> Result<()> {
        let (context, members) = (Purpose::ExitBarrier.under(self.context), self.coll.peers());
        if failures::is_tolerated() {
            // After a failure or a revocation some survivors may never come.
            return exit_barrier::say_farewell(context, members, members, || {
                self.coll.channel().give_up_if_overdue();
                self.coll.channel().revocation().is_some()
            });
        }
        exit_barrier::start(context, by_name(process::get()?, members))?.wait().map(drop)
    }
}
