//! A barrier after which any member may exit, and that a member's death cannot hang.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use rmpi_transport::Peer;

use crate::buffer::Buffer;
use crate::channel::{Channel, Mode};
use crate::request::Request;
use crate::status::Status;
use crate::{Context, Rank, Result, Tag, error, job, ties};

/// How long after a peer's connection has ended its last message may still be read from another one.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// Waits for a transfer, unless its peer is lost.
async fn unless_lost(request: Request, peer: Peer) -> Result<()> {
    let is_lost = || ties::lost_since(peer).is_some_and(|since| since.elapsed() > LAST_WORDS);
    poll_fn(|_| if request.is_done() || is_lost() { Poll::Ready(()) } else { Poll::Pending }).await;
    if !request.is_done() {
        return Err(error!(ProcAborted, "{} ended while it was still connected", job::describe(peer)));
    }
    request.finish().map(drop)
}

/// Completes once all `members`, which each lists in the same order, have started it in this context.
///
/// Messages go up a binary tree and down again, so it leaves the members joined by connections.
pub(crate) fn start(context: Context, members: Arc<[Peer]>) -> Result<Request> {
    let me = members.iter().position(|&peer| peer == job::me()).expect("only members are called");
    let channel = Channel::new(context, 0, Rank(me as i32), members.clone());
    let above = me.checked_sub(1).map(|place| place / 2);
    let below = 2 * me + 1..members.len().min(2 * me + 3);
    Request::spawn(async move {
        // Each step is a member, and whether to send to it.
        let steps = below.clone().map(|place| (place, false));
        let steps = steps.chain(above.into_iter().flat_map(|place| [(place, true), (place, false)]));
        for (place, sends) in Vec::from_iter(steps.chain(below.map(|place| (place, true)))) {
            let rank = Rank(place as i32);
            // SAFETY: the messages are empty.
            let request = unsafe {
                if sends {
                    channel.isend(Buffer::EMPTY, rank, Tag(0), Mode::Standard)
                } else {
                    channel.irecv(Buffer::EMPTY, rank, Tag(0))
                }
            };
            unless_lost(request?, members[place]).await?;
        }
        Ok(Status::EMPTY)
    })
}

/// Undoes the ties that `chosen` picks, together with their other members.
pub(crate) fn part(chosen: impl Fn(&ties::Tie) -> bool) -> Result<()> {
    let calls = ties::take(chosen).into_iter().map(|(key, tie)| start(key, tie.members));
    calls.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(|call| call.wait().map(drop))
}
