//! `MPIX_Comm_agree` and `MPIX_Comm_shrink`, each of which is one run of the protocol in `rmpi_proto::agreement`.

use std::collections::HashSet;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use rmpi_proto::agreement::{Agreements, Contribution, Decision};
use rmpi_transport::Peer;

use super::{AGREEMENT, notify, revoke};
use crate::base::lock::hold;
use crate::comm::{self, Comm};
use crate::object::group::Group;
use crate::pt2pt::revocation;
use crate::runtime::{engine, failures, job, progress};
use crate::{Context, Result, error};

/// A lane's lock may be taken inside this one.
static AGREEMENTS: Mutex<Agreements> = Mutex::new(Agreements::new());

/// Gives the protocol an input, and sends the packets that result.
fn drive<T>(input: impl FnOnce(&mut Agreements) -> T) -> T {
    let mut agreements = hold(&AGREEMENTS);
    let result = input(&mut agreements);
    while let Some((peer, packet)) = agreements.next_packet() {
        notify(peer, AGREEMENT, &packet);
    }
    result
}

/// Returns whether the packet makes sense.
pub(super) fn on_packet(from: Peer, packet: &[u8]) -> bool {
    drive(|agreements| agreements.receive(from, packet).is_ok())
}

pub(super) fn on_failures(dead: &[Peer]) {
    drive(|agreements| dead.iter().for_each(|&peer| agreements.peer_failed(peer)));
}

/// 1 for the second group of an intercommunicator, and otherwise 0.
fn side(comm: &Comm) -> usize {
    comm.coll().place().sides.as_ref().map_or(0, |sides| usize::from(sides.local.start > 0))
}

/// Begins the communicator's next agreement, and returns its name. When the future is ready, this process knows of each
/// failure in the decision, and has sent all that the others need.
fn begin(comm: &Comm, flag: u32) -> (Context, impl Future<Output = Decision> + Send + use<>) {
    progress::poll();
    revoke::relay();
    let (id, context, members) = (comm.next_agreement(), comm.context(), comm.coll().peers().clone());
    let known = HashSet::<Peer>::from_iter(
        comm.p2p().acknowledgements().into_iter().flat_map(|it| it.acknowledged()),
    );
    let acknowledged = Vec::from_iter((0..members.len()).filter(|&member| known.contains(&members[member])));
    let numbers = [(!revocation::is_revoked(context)).into(), 0, 0];
    let mine = Contribution { flag, side: side(comm), acknowledged, numbers };
    drive(|agreements| agreements.start(id, members.clone(), comm.coll().place().rank, mine));
    let future = async move {
        let decision =
            poll_fn(|_| hold(&AGREEMENTS).take_decision(id).map_or(Poll::Pending, Poll::Ready)).await;
        let [any_is_unrevoked, ..] = decision.numbers;
        if any_is_unrevoked == 0 {
            revoke::forget(context);
        }
        let lost = Vec::from_iter(decision.failed.iter().map(|&member| members[member]));
        if lost.contains(&job::me()) {
            job::fail("a process of another job could not reach this one, and has taken it for dead");
        }
        lost.iter()
            .filter(|&&peer| !failures::has_failed(peer))
            .for_each(|&peer| failures::report_dead(peer));
        poll_fn(|_| {
            let is_known = lost.iter().all(|&peer| failures::has_failed(peer));
            if is_known && engine::get().lanes[0].lock().has_sent_notices(&members) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
        decision
    };
    (id, future)
}

/// How an agreement has ended. Both parts are the same on every survivor of a group.
pub struct Agreed {
    /// The bitwise AND of the flags that were given. Between two groups, it is that of the other group's.
    pub flag: i32,
    /// `MPIX_ERR_PROC_FAILED` if a member has failed, and some survivor had not acknowledged that.
    pub result: Result<()>,
}

/// `MPIX_Comm_iagree`. Its place among the communicator's agreements is fixed here, not at the first poll.
pub fn iagree(comm: &Comm, flag: i32) -> Result<impl Future<Output = Agreed> + Send + use<>> {
    let (_, decision) = begin(comm, flag as u32);
    let (wanted, context) = (side(comm) ^ usize::from(comm.is_inter()), comm.context());
    let members = comm.coll().peers().clone();
    Ok(async move {
        let Decision { flags, failed, unacknowledged, .. } = decision.await;
        let error = unacknowledged.then(|| {
            let (first, more) = (job::describe(members[failed[0]]), failed.len() - 1);
            let lost = if more == 0 { format!("{first} is") } else { format!("{first} and {more} more are") };
            error!(ProcFailed, "{lost} lost, and not every survivor had called MPIX_Comm_ack_failed for that")
                .on(context)
        });
        Agreed { flag: flags[wanted] as i32, result: error.map_or(Ok(()), Err) }
    })
}

/// `MPIX_Comm_agree`.
pub fn agree(comm: &Comm, flag: i32) -> Agreed {
    iagree(comm, flag).map_or_else(|error| Agreed { flag, result: Err(error) }, progress::block_on)
}

/// `MPIX_Comm_ishrink`. Its place among the communicator's agreements is fixed here, not at the first poll.
pub fn ishrink(comm: &Comm) -> Result<impl Future<Output = Result<Arc<Comm>>> + Send + use<>> {
    let (id, decision) = begin(comm, 0);
    // The program may free its handle meanwhile.
    let comm = comm::by_context(comm.context()).expect("the caller holds it");
    Ok(async move {
        let lost =
            Group::from_iter(decision.await.failed.into_iter().map(|member| comm.coll().peers()[member]));
        comm.without(&lost, id).map_err(|error| error.on(comm.context()))
    })
}

/// `MPIX_Comm_shrink`: a communicator of the survivors, in their old order. It may have members that fail meanwhile.
pub fn shrink(comm: &Comm) -> Result<Arc<Comm>> {
    progress::block_on(ishrink(comm)?)
}
