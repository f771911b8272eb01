//! Receives the packets of one protocol on one lane, and passes each to the handler that its tag names.
//!
//! There is one posted receive however many handlers there are. So a handler that gets no packets costs a poll
//! nothing, and does not lengthen the queue in which other messages look for their receives.

use std::future::poll_fn;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rmpi_transport::LANES;

use super::{Handler, PACKET, Protocol};
use crate::base::buffer::Buffer;
use crate::base::lock::hold;
use crate::base::status::Status;
use crate::pt2pt::channel::Channel;
use crate::runtime::engine::{REQUESTS, RequestState};
use crate::runtime::failures::unless_interrupted;
use crate::runtime::{job, progress};
use crate::{Rank, Result, Tag, error};

/// Values of [`Awaited`] that name no receive: the dispatcher needs every poll, or does not run.
const BUSY: u32 = 0;
const STOPPED: u32 = u32::MAX;

/// The tag of an empty packet from this process to itself: some process has failed.
const FAILURES: Tag = Tag::MAX;

/// The index of the receive whose completion is all that a dispatcher waits for. It becomes `BUSY` before the next
/// receive is posted, so the lane's lock shows the change to whichever thread completes that one.
pub(super) struct Awaited(AtomicU32);

/// By lane and protocol.
pub(super) static AWAITED: [[Awaited; Protocol::COUNT]; LANES] =
    [const { [const { Awaited(AtomicU32::new(STOPPED)) }; Protocol::COUNT] }; LANES];

impl Awaited {
    /// Whether a poll of [`Dispatcher::run`] might do something. It takes no lock.
    #[inline]
    pub fn has_work(&self) -> bool {
        match self.0.load(Relaxed) {
            STOPPED => false,
            BUSY => true,
            index => !REQUESTS.at(index).is_some_and(|id| id.is(RequestState::Active)),
        }
    }
}

/// Has every handler [note](Handler::note_failures) the processes that have just failed, after their last packets.
pub(crate) fn announce_failures() {
    for (lane, dispatchers) in AWAITED.iter().enumerate() {
        for protocol in
            Protocol::ALL.into_iter().filter(|&it| dispatchers[it as usize].0.load(Relaxed) != STOPPED)
        {
            let channel = Channel::new(protocol.context(), lane, Rank(0), Arc::new([job::me()]));
            channel.signal_self(Rank(0), FAILURES).unwrap_or_else(|cause| job::fail(cause));
        }
    }
}

/// A handler's number, which is the tag of its packets, is its index in `handlers`.
struct Table<H> {
    /// An entry is empty if it is vacant, or while its handler is at work on a packet.
    handlers: Vec<Option<Box<H>>>,
    vacant: Vec<usize>,
    /// The handlers that have a timeout.
    timed: Vec<usize>,
    /// A thread waits to remove or visit the handler that is at work.
    removal_waits: bool,
}

/// The handlers of one protocol on one lane.
pub(crate) struct Dispatcher<H>(Mutex<Table<H>>);

impl<H: Handler> Dispatcher<H> {
    pub const fn new() -> Self {
        Self(Mutex::new(Table {
            handlers: Vec::new(),
            vacant: Vec::new(),
            timed: Vec::new(),
            removal_waits: false,
        }))
    }

    fn set_awaited(lane: usize, value: u32) {
        AWAITED[lane][H::PROTOCOL as usize].0.store(value, Relaxed);
    }

    /// Adds a handler, and returns its number. The caller sees to it that [`run`](Self::run) is under way.
    pub(super) fn add(lane: usize, handler: H) -> Tag {
        let mut table = hold(&H::dispatchers()[lane].0);
        let number = table.vacant.pop().unwrap_or_else(|| {
            table.handlers.push(None);
            table.handlers.len() - 1
        });
        table.handlers[number] = Some(Box::new(handler));
        Self::set_awaited(lane, BUSY);
        Tag(number as i32)
    }

    /// Drops a handler. If it is at work, this returns `false`, and the process is woken when it has finished.
    pub(super) fn remove(lane: usize, number: Tag) -> bool {
        let (mut table, number) = (hold(&H::dispatchers()[lane].0), number.0 as usize);
        if table.handlers[number].take().is_none() {
            table.removal_waits = true;
            return false;
        }
        table.vacant.push(number);
        table.timed.retain(|&other| other != number);
        Self::set_awaited(lane, BUSY);
        true
    }

    /// Runs `work` on a handler. If that is at work, this returns `None`, and the process is woken when it has finished.
    pub(super) fn visit<T>(lane: usize, number: Tag, work: impl FnOnce(&mut H) -> T) -> Option<T> {
        let mut table = hold(&H::dispatchers()[lane].0);
        let result = table.handlers[number.0 as usize].as_deref_mut().map(work);
        table.removal_waits |= result.is_none();
        result
    }

    /// Serves packets until no handler is left. It must be polled to its end, and not while a handler is added
    /// or removed.
    pub(super) async fn run(lane: usize) -> Result<()> {
        let this = &H::dispatchers()[lane];
        let channel = Channel::new(H::PROTOCOL.context(), lane, Rank(0), Arc::new([]));
        let mut packet = vec![0; PACKET];
        loop {
            let Status { source, tag, bytes, cancelled, .. } = match this.receive(&channel, &mut packet).await
            {
                // The origin has died in the middle of the packet.
                Err(error) if error.is_interruption() => continue,
                received => received?,
            };
            if cancelled {
                Self::set_awaited(lane, STOPPED);
                return Ok(());
            }
            if tag == FAILURES {
                let count = hold(&this.0).handlers.len();
                for number in 0..count {
                    let Some(mut handler) = this.take(number) else { continue };
                    handler.note_failures().await?;
                    this.put_back(number, handler);
                }
                continue;
            }
            let number = tag.0 as usize;
            let mut handler = this
                .take(number)
                .ok_or_else(|| error!(Win, "rank {source} of a window sent to it after it was freed"))?;
            unless_interrupted(handler.serve(source, &packet[..bytes]).await)?;
            this.put_back(number, handler);
        }
    }

    /// Takes a handler out of the table while it works.
    #[inline]
    fn take(&self, number: usize) -> Option<Box<H>> {
        hold(&self.0).handlers.get_mut(number).and_then(Option::take)
    }

    #[inline]
    fn put_back(&self, number: usize, handler: Box<H>) {
        let mut table = hold(&self.0);
        if handler.has_timeout() && !table.timed.contains(&number) {
            table.timed.push(number);
        }
        table.handlers[number] = Some(handler);
        if std::mem::take(&mut table.removal_waits) {
            progress::wake_threads();
        }
    }

    /// Waits for a packet. The receive is cancelled when no handler is left.
    async fn receive(&self, channel: &Channel, packet: &mut [u8]) -> Result<Status> {
        // SAFETY: the packet belongs to `run`, which the service polls to its end, so it outlives the request.
        let request =
            unsafe { channel.irecv(Buffer::bytes(packet.as_mut_ptr(), packet.len()), Rank::ANY, Tag::ANY) }?;
        let (index, mut arrival) = (request.innermost().index(), std::pin::pin!(request));
        poll_fn(|context| {
            let mut table = hold(&self.0);
            let Table { handlers, vacant, timed, .. } = &mut *table;
            for number in std::mem::take(timed) {
                let handler = handlers[number].as_mut().expect("no handler is at work");
                handler.poll_timeout()?;
                timed.extend(handler.has_timeout().then_some(number));
            }
            if vacant.len() == handlers.len() {
                arrival.cancel()?;
            }
            let arrived = arrival.as_mut().poll(context);
            Self::set_awaited(
                channel.lane(),
                if arrived.is_pending() && timed.is_empty() { index } else { BUSY },
            );
            arrived
        })
        .await
    }
}
