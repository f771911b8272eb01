//! A barrier after which any member may exit, and that a member's death cannot hang.

use std::collections::{BTreeSet, HashSet};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use rmpi_transport::Peer;

use crate::base::buffer::Buffer;
use crate::base::status::Status;
use crate::pt2pt::channel::{Channel, Mode};
use crate::pt2pt::contexts::Purpose;
use crate::runtime::request::Request;
use crate::runtime::{connected_jobs, failures, job, process, progress};
use crate::{Context, Rank, Result, Tag, error};

/// How long after a peer's connection has ended its last message may still be read from another one.
const LAST_MESSAGE_GRACE: Duration = Duration::from_secs(1);

/// How long the barrier may go on after a connection has ended with messages undelivered. If those only returned
/// credit to a member that has left, the barrier still completes. Otherwise that member may wait for them for ever.
const UNDELIVERED_WAIT: Duration = Duration::from_secs(5);

/// What a member does with a neighbour in the tree.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Send,
    Receive,
    /// Waits until the neighbour has had our last message: it says so, or it exits.
    Confirm,
}

/// Waits for the transfer of one step, unless a lost connection keeps it from ending.
async fn unless_lost(request: Request, step: Step, peer: Peer, members: &[Peer]) -> Result<()> {
    poll_fn(|_| {
        if request.is_done() {
            return Poll::Ready(Ok(()));
        }
        match (connected_jobs::lost_since(peer), connected_jobs::undelivered_to(members)) {
            (_, Some((since, failure))) if since.elapsed() > UNDELIVERED_WAIT => {
                Poll::Ready(Err(error!(ProcAborted, "{failure}")))
            }
            (Some(_), _) if step == Step::Confirm && connected_jobs::undelivered_to(&[peer]).is_none() => {
                Poll::Ready(request.cancel())
            }
            (Some(since), _) if since.elapsed() > LAST_MESSAGE_GRACE => {
                Poll::Ready(Err(match connected_jobs::undelivered_to(&[peer]) {
                    Some((_, failure)) => error!(ProcAborted, "{failure}"),
                    None => error!(ProcAborted, "{} ended while it was still connected", job::describe(peer)),
                }))
            }
            _ => Poll::Pending,
        }
    })
    .await?;
    request.await.map(drop)
}

/// Completes once all `members`, which each lists in the same order, have started it in this context.
///
/// Messages go up a binary tree and down again, so it leaves the members joined by connections. Those that go
/// down are confirmed, since an exit may discard what a socket still holds.
pub(crate) fn start(context: Context, members: Arc<[Peer]>) -> Result<Request> {
    let me = members.iter().position(|&peer| peer == job::me()).expect("only members are called");
    let channel = Channel::new(context, 0, Rank(me as i32), members.clone());
    let above = me.checked_sub(1).map(|place| place / 2);
    let below = |step| (2 * me + 1..members.len().min(2 * me + 3)).map(move |place| (place, step));
    let with_parent = |place| [Step::Send, Step::Receive, Step::Send].map(|step| (place, step));
    let steps = below(Step::Receive).chain(above.into_iter().flat_map(with_parent));
    let steps = Vec::from_iter(steps.chain(below(Step::Send)).chain(below(Step::Confirm)));
    Request::spawn(async move {
        for (place, step) in steps {
            let rank = Rank(place as i32);
            // SAFETY: the messages are empty.
            let request = unsafe {
                if step == Step::Send {
                    channel.isend(Buffer::EMPTY, rank, Tag(0), Mode::Standard)
                } else {
                    channel.irecv(Buffer::EMPTY, rank, Tag(0))
                }
            };
            unless_lost(request?, step, members[place], &members).await?;
        }
        Ok(Status::EMPTY)
    })
}

/// The exit barrier of a job that goes on without a process that fails, where no tree holds. It sends a farewell to each
/// of `told`, and waits until each of `awaited`, which are among those, has sent its own or has ended.
///
/// It stops waiting once `gives_up` says so. That is safe, since such a process's exit ends no other.
pub(crate) fn say_farewell(
    context: Context,
    told: &[Peer],
    awaited: &[Peer],
    gives_up: impl Fn() -> bool,
) -> Result<()> {
    let (process, mut transfers) = (process::wait(), Vec::new());
    let channel = |sender, other| {
        let name = process.name_of(sender);
        Channel::new(context.derive(name.job.0).derive(name.index.into()), 0, Rank(0), [other].into())
    };
    let awaited = HashSet::<&Peer>::from_iter(awaited);
    for &peer in told.iter().filter(|&&peer| peer != process.me()) {
        // SAFETY: the messages are empty.
        unsafe {
            let sending =
                channel(process.me(), peer).isend(Buffer::EMPTY, Rank(0), Tag(0), Mode::Standard)?;
            if awaited.contains(&peer) {
                transfers.extend([sending, channel(peer, peer).irecv(Buffer::EMPTY, Rank(0), Tag(0))?]);
            }
        }
    }
    progress::wait_until(|| {
        while transfers.pop_if(|last| last.is_done()).is_some() {}
        transfers.is_empty() || gives_up()
    });
    transfers.iter().try_for_each(Request::cancel)
}

/// Disconnects the connected sets that `chosen` picks, with an exit barrier among the members of each. `job_has_met`
/// says that the processes of this job have just been through the launcher's barrier.
pub(crate) fn disconnect(
    chosen: impl Fn(&connected_jobs::ConnectedSet) -> bool,
    job_has_met: bool,
) -> Result<()> {
    let sets = connected_jobs::take_sets(chosen);
    if failures::is_tolerated() {
        // A constructor may have failed on some members only, so they need not agree on the sets. Any process of
        // another job may be waiting for this one.
        let members = sets.iter().flat_map(|(_, set)| set.members.iter().copied());
        let awaited = Vec::from_iter(members.filter(|peer| !job_has_met || peer.0 >= job::size()));
        let told = BTreeSet::from_iter(connected_jobs::foreign_peers().into_iter().chain(awaited.clone()));
        return say_farewell(Purpose::ExitBarrier.under(Context(0)), &Vec::from_iter(told), &awaited, || {
            false
        });
    }
    let calls = sets.into_iter().map(|(key, set)| start(key, set.members));
    calls.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(|call| call.wait().map(drop))
}
