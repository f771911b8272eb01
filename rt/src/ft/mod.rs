//! User-level failure mitigation (ULFM): what a program calls to go on without a process that has failed.
//!
//! The lower layers see to it that no operation waits for a dead process. This one has the calls that repair a
//! communicator. They send notices, not messages, and so work whatever has failed or has been revoked.
//! `docs/fault-tolerance.md` gives the rules.

mod agree;
mod revoke;

use rmpi_transport::Peer;

pub use self::agree::{Agreed, agree, iagree, ishrink, shrink};
pub use self::revoke::{is_revoked, revoke};
use crate::Context;
use crate::comm::Comm;
use crate::object::group::Group;
use crate::runtime::{engine, failures, job, progress};

/// The first byte of a notice. A communicator's context follows it.
const REVOKE: u8 = 0;
/// A packet of an agreement follows it.
const AGREEMENT: u8 = 1;

/// All notices use the first lane, which every process has, and so keep their order.
fn notify(peer: Peer, kind: u8, body: &[u8]) {
    engine::get().lanes[0].lock().notify(peer, &[&[kind], body].concat());
}

/// Acts on notices, each with its sender, and then on the processes that have just failed.
pub(crate) fn act_on_news(notices: Vec<(Peer, Vec<u8>)>, dead: &[Peer]) {
    for (from, notice) in notices {
        let understood = match notice.split_first() {
            Some((&REVOKE, body)) => {
                body.try_into().map(|body| revoke::on_notice(from, Context(u64::from_le_bytes(body)))).is_ok()
            }
            Some((&AGREEMENT, packet)) => agree::on_packet(from, packet),
            _ => false,
        };
        if !understood {
            let from = job::describe(from);
            job::fail(format_args!(
                "a notice from {from} makes no sense. Run with --checksum to see if data is damaged"
            ));
        }
    }
    agree::on_failures(dead);
    revoke::relay();
}

fn group_in(comm: &Comm, members: impl Iterator<Item = Peer>) -> Group {
    Group::from_iter(members).in_session(comm.group().session())
}

/// `MPIX_Comm_get_failed`: the members of either group that are known here to have failed. Later ones join at its end.
pub fn failed(comm: &Comm) -> Group {
    progress::poll();
    group_in(comm, failures::among(comm.coll().peers()).into_iter().map(|(peer, _)| peer))
}

/// `MPIX_Comm_ack_failed`: acknowledges the first `most` of the [`failed`]. Returns how many are acknowledged.
pub fn ack_failed(comm: &Comm, most: usize) -> usize {
    progress::poll();
    comm.p2p().acknowledgements().map_or(0, |it| it.acknowledge(most))
}

/// `MPIX_Comm_failure_get_acked`: the members whose failure has been acknowledged.
pub fn acknowledged(comm: &Comm) -> Group {
    group_in(comm, comm.p2p().acknowledgements().into_iter().flat_map(|it| it.acknowledged()))
}
