//! Partitioned communication.
//!
//! When a sender's request is made, it sends a *setup* message with its layout, and when a receiver's is made, it posts
//! a receive for one. So requests match in the order in which they were made. The setup message names the pair's own
//! context, in which each of the sender's partitions is one message, tagged with its number. A
//! partition that the sender [withholds](withhold) is an empty message, on which the receiver fails.

mod check;

use std::collections::VecDeque;
use std::ops::Range;

use std::sync::{Arc, OnceLock};

use rmpi_control::codec;
use rmpi_transport::Peer;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use self::check::{Arguments, ReadyPartition};
use crate::base::buffer::Buffer;
use crate::base::lock::Lock;
use crate::base::memory;
use crate::base::signature::{self, TYPED};
use crate::base::status::{Outcome, Status};
use crate::pt2pt::channel::{Channel, Mode};
use crate::pt2pt::contexts::Purpose;
use crate::pt2pt::p2p::MessageArgs;
use crate::pt2pt::revocation::Dependent;
use crate::runtime::request::many::WaitMode;
use crate::runtime::request::{Operation, Phase, Request};
use crate::runtime::{engine, job, misuse, overrun, process, progress};
use crate::{Class, Context, Error, Rank, Result, Tag, ensure, error};

/// The most partitions of one request. Each takes a request of the engine's while it is under way.
const MOST_PARTITIONS: usize = 1 << 24;
/// The signature of the message that stands in for a withheld partition. The others have none.
const WITHHELD: u32 = 1;

/// How one side divides its buffer.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Layout {
    partitions: usize,
    /// The packed bytes of one.
    each: usize,
}

impl Layout {
    fn bytes(self, partition: usize) -> Range<usize> {
        partition * self.each..(partition + 1) * self.each
    }

    /// The partitions that overlap one of `other`. Where there are no bytes, both divide the same whole.
    fn covering(self, other: Layout, partition: usize) -> Range<usize> {
        let (ours, theirs) = if other.each == 0 {
            (other.partitions, self.partitions)
        } else {
            (self.each.max(1), other.each)
        };
        let (start, end) = (partition * theirs / ours, ((partition + 1) * theirs).div_ceil(ours));
        start.min(self.partitions)..end.min(self.partitions)
    }
}

/// What a sender tells its receiver.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Setup {
    layout: Layout,
    /// No other request of the sender's process has it.
    number: u64,
    /// The [type signature](signature) of its buffer.
    signature: u64,
}

/// What both sides keep.
struct Side {
    /// Where setup messages travel.
    channel: Channel,
    /// The context of the communicator on which errors are raised.
    owner: Context,
    /// Ties the context of the partitions to that communicator.
    data_context: OnceLock<Dependent>,
    buffer: Buffer,
    layout: Layout,
    other: Rank,
    tag: Tag,
    /// Present under `--check`.
    checked: Option<Box<Arguments>>,
}

impl Side {
    fn new(p2p: &Channel, (buffer, other, tag): MessageArgs, partitions: usize) -> Result<Side> {
        ensure!(other != Rank::ANY, Rank, "partitioned communication cannot use MPI_ANY_SOURCE");
        ensure!(tag != Tag::ANY, Tag, "partitioned communication cannot use MPI_ANY_TAG");

        if p2p.check_source(other, tag)? && misuse::is_checking() {
            overrun::check(&buffer);
        }
        ensure!(
            partitions <= MOST_PARTITIONS,
            Arg,
            "there are {partitions} partitions, and the limit is {MOST_PARTITIONS}"
        );
        Ok(Side {
            channel: Channel::new(
                Purpose::Partitioned.under(p2p.context()),
                p2p.lane(),
                p2p.rank(),
                p2p.peers().clone(),
            ),
            owner: p2p.context(),
            data_context: OnceLock::new(),
            layout: Layout { partitions, each: buffer.len() / partitions.max(1) },
            checked: misuse::is_checking().then(|| Arguments::check(&buffer, partitions)),
            buffer,
            other,
            tag,
        })
    }

    /// Where the partitions of the request that sent this setup message travel.
    fn data_channel(&self, setup: Setup) -> Channel {
        let setups = &self.channel;
        let context = setups.context().derive(setup.number);
        self.data_context.get_or_init(|| Dependent::new(self.owner, context));
        Channel::new(context, setups.lane(), setups.rank(), setups.peers().clone())
    }

    fn partition(&self, number: i32) -> Result<usize> {
        let count = self.layout.partitions;
        ensure!(
            (number as usize) < count,
            Arg,
            "there is no partition {number} in a request that has {count}"
        );
        Ok(number as usize)
    }

    /// As many of these bytes as the buffer has.
    fn window(&self, bytes: Range<usize>) -> Buffer {
        let (start, end) = (bytes.start.min(self.buffer.len()), bytes.end.min(self.buffer.len()));
        self.buffer.window(start, end - start).with_signature(0)
    }

    /// Fails unless this receiver takes all that the sender has. One with a typed buffer must also be filled by it.
    fn accept(&self, Setup { layout, signature, .. }: Setup) -> Result<()> {
        let (Side { other, tag, .. }, ours) = (self, self.buffer.signature());
        signature::check(other.0 as usize, signature as u32, ours)?;
        let (sent, room) = (layout.partitions * layout.each, self.buffer.len());
        let is_short = sent < room && ours & TYPED != 0 && *other != Rank::NULL;
        if sent <= room && !is_short {
            return Ok(());
        }
        Err(Error::new(
            if is_short { Class::Count } else { Class::Truncate },
            format_args!(
                "rank {other} sends {sent} bytes in partitions with tag {tag}, but the buffer holds {room}"
            ),
        ))
    }

    fn outcome(&self, status: Status, error: Option<Error>) -> Outcome {
        Outcome { status, error: error.map(|error| error.on(self.owner)) }
    }

    /// The other side's process and this side's arguments, if the two compare those. Another job may not be checking.
    fn compared(&self) -> Option<(Peer, &Arguments)> {
        let checked = self.checked.as_deref()?;
        let &peer = self.channel.peers().get(self.other.0 as usize).filter(|peer| peer.0 < job::size())?;
        Some((peer, checked))
    }

    fn check_free(&self, is_active: impl FnOnce() -> bool) {
        self.checked.as_ref().filter(|_| is_active()).inspect(|checked| checked.report_freed_while_active());
    }

    fn refuse_cancel(&self) -> Result<()> {
        Err(error!(Request, "a partitioned request cannot be cancelled").on(self.owner))
    }
}

/// Fails if a transfer has failed, or has brought word of a withheld partition.
fn check_transfer(outcome: Outcome) -> Result<()> {
    let Status { source, tag, signature, .. } = outcome.into_result()?;
    ensure!(signature != WITHHELD, Other, "rank {source} never marked its partition {tag} ready");
    Ok(())
}

/// The transfers of one start, oldest first.
#[derive(Default)]
struct Round {
    active: bool,
    /// Transfers that have yet to be added.
    missing: usize,
    transfers: VecDeque<Request>,
    /// How many have left that queue.
    retired: usize,
    error: Option<Error>,
}

impl Round {
    fn begin(&mut self, missing: usize) {
        (self.active, self.missing, self.retired, self.error) = (true, missing, 0, None);
    }

    /// Makes room for the transfers of one start.
    fn reserve(&mut self, transfers: usize) -> Result<()> {
        self.transfers.try_reserve_exact(transfers).map_err(|_| memory::exhausted::<Request>(transfers))
    }

    fn add(&mut self, transfer: Result<Request>) {
        self.missing -= 1;
        self.transfers.push_back(transfer.unwrap_or_else(|error| {
            self.error.get_or_insert(error);
            Request::sent()
        }));
    }

    fn phase(&mut self) -> Phase {
        while self.transfers.front().is_some_and(Request::is_done) {
            self.retired += 1;
            let error = self.transfers.pop_front().and_then(|oldest| check_transfer(oldest.settle().0).err());
            self.error = self.error.take().or(error);
        }
        match (self.active, self.missing + self.transfers.len()) {
            (false, _) => Phase::Inactive,
            (true, 0) => Phase::Done,
            (true, _) => Phase::Active,
        }
    }
}

struct Sender {
    end: Side,
    data: Channel,
    /// The round, and which partitions are ready.
    state: Lock<(Round, Vec<bool>)>,
    /// Under `--check`, the partitions that have been marked since the start.
    watched: Lock<Vec<ReadyPartition>>,
}

/// `MPI_Psend_init`, for a buffer that holds all the partitions.
///
/// # Safety
/// A partition must be readable and unchanged from when it is marked ready until the request is done.
pub unsafe fn send_init(p2p: &Channel, args: MessageArgs, partitions: usize) -> Result<Request> {
    let end = Side::new(p2p, args, partitions)?;
    let (mut round, marks) = (Round::default(), memory::collect(std::iter::repeat_n(false, partitions))?);
    round.reserve(partitions)?;
    let (number, signature) = (process::get()?.unique_number(), end.buffer.signature().into());
    let setup = Setup { layout: end.layout, number, signature };
    let mut message = setup.as_bytes().to_vec();
    message.extend(end.compared().into_iter().flat_map(|(_, arguments)| codec::encode(arguments)));
    end.channel.post(message, end.other, end.tag)?;
    Request::custom(Arc::new(Sender {
        data: end.data_channel(setup),
        end,
        state: Lock::new((round, marks)),
        watched: Lock::default(),
    }))
}

impl Sender {
    fn ready(&self, numbers: impl Iterator<Item = i32> + Clone) -> Result<()> {
        let end = &self.end;
        self.claim(numbers.clone())?;
        for number in numbers {
            let data = end.window(end.layout.bytes(number as usize));
            if end.checked.is_some() {
                // SAFETY: `send_init`'s caller makes a partition readable before it is marked ready.
                let partition = unsafe { ReadyPartition::new(number, &data) };
                self.watched.lock().push(partition);
            }
            // SAFETY: the partition has just been marked ready, so `send_init`'s caller keeps it readable and unchanged
            // until the request is done, which waits for this transfer.
            unsafe { self.send(data, number) };
        }
        Ok(())
    }

    /// Sends the message of a partition that this thread has marked.
    ///
    /// # Safety
    /// The data must stay readable and unchanged until the request is done.
    #[inline(always)]
    unsafe fn send(&self, data: Buffer, number: i32) {
        // SAFETY: the request is done only once this transfer is, and `send`'s caller lends the data until then.
        let transfer = unsafe { self.data.isend(data, self.end.other, Tag(number), Mode::Standard) };
        let mut state = self.state.lock();
        state.0.add(transfer);
        if state.0.missing == 0 && crate::base::lock::is_engaged() {
            drop(state);
            progress::wake_threads();
        }
    }

    fn withhold(&self, numbers: Range<usize>) {
        for number in numbers.start..numbers.end.min(self.end.layout.partitions) {
            let mut state = self.state.lock();
            let (round @ Round { missing: 1.., .. }, marks) = &mut *state else { return };
            if !std::mem::replace(&mut marks[number], true) {
                round.error.get_or_insert_with(|| error!(Other, "partition {number} was never marked ready"));
                drop(state);
                // SAFETY: the buffer is empty.
                unsafe { self.send(Buffer::EMPTY.with_signature(WITHHELD), number as i32) };
            }
        }
    }

    /// Marks all of these partitions, or none.
    fn claim(&self, numbers: impl Iterator<Item = i32> + Clone) -> Result<()> {
        numbers.clone().try_for_each(|number| self.end.partition(number).map(drop))?;
        let mut state = self.state.lock();
        let (Round { active: true, .. }, marks) = &mut *state else {
            return Err(error!(Request, "the request is inactive. Start it before marking partitions ready"));
        };
        for (marked, number) in numbers.clone().enumerate() {
            if std::mem::replace(&mut marks[number as usize], true) {
                numbers.take(marked).for_each(|number| marks[number as usize] = false);
                return Err(error!(Request, "partition {number} has been marked ready already"));
            }
        }
        Ok(())
    }
}

/// The elements in `partitions` partitions of `count` each.
pub fn total_count(partitions: usize, count: isize) -> Result<usize> {
    ensure!(count >= 0, Count, "count is {count}, and cannot be negative");
    let total = partitions.checked_mul(count as usize);
    total.ok_or_else(|| error!(Count, "{partitions} partitions of {count} elements do not fit in memory"))
}

/// `MPI_Pready` and its range and list forms. `None` is `MPI_REQUEST_NULL`.
pub fn ready(request: Option<&Request>, partitions: impl Iterator<Item = i32> + Clone) -> Result<()> {
    let request = request.ok_or_else(|| error!(Request, "request is MPI_REQUEST_NULL"))?;
    let sender = request.downcast::<Sender>();
    let sender = sender.ok_or_else(|| error!(Request, "the request does not come from MPI_Psend_init"))?;
    sender.ready(partitions).map_err(|error| error.on(sender.end.owner))
}

/// Gives up on those of these partitions that a send has not marked ready since its start. If there are any, the request
/// and its receiver complete with an error, where they would have waited for ever.
pub fn withhold(request: &Request, partitions: Range<usize>) {
    request.downcast::<Sender>().inspect(|sender| sender.withhold(partitions));
}

impl Operation for Sender {
    fn phase(&self) -> Phase {
        self.state.lock().0.phase()
    }

    fn peek(&self) -> Outcome {
        if self.end.checked.is_some() {
            let watched = std::mem::take(&mut *self.watched.lock());
            // SAFETY: the program is only now learning that the request is done, so the partitions are readable.
            watched.into_iter().for_each(|partition| unsafe { partition.check_unchanged() });
        }
        self.end.outcome(Status::EMPTY, self.state.lock().0.error.clone())
    }

    fn finish(&self) -> Outcome {
        self.state.lock().0.active = false;
        self.peek()
    }

    fn is_persistent(&self) -> bool {
        true
    }

    fn start(&self) -> Result<()> {
        let (round, marks) = &mut *self.state.lock();
        round.begin(marks.len());
        marks.fill(false);
        Ok(())
    }

    fn cancel(&self) -> Result<()> {
        self.end.refuse_cancel()
    }

    fn abandon(&self) -> Result<bool> {
        self.end.check_free(|| self.state.lock().0.active);
        Ok(true)
    }
}

/// The receive of a setup message, and the memory that it arrives in.
struct PendingSetup(Request, Vec<u8>);

impl PendingSetup {
    async fn arrival(self, end: &Side) -> Result<Setup> {
        let PendingSetup(request, message) = self;
        let len = request.await?.bytes;
        let (setup, rest) = Setup::read_from_prefix(&message).expect("there is room for one");
        if let Some((sender, arguments)) = end.compared() {
            arguments.compare(sender, end.tag, &rest[..len.saturating_sub(size_of::<Setup>())]);
        }
        Ok(setup)
    }
}

struct Receiving {
    end: Side,
    /// Until the first start.
    awaited: Lock<Option<PendingSetup>>,
    setup: OnceLock<Result<Setup>>,
    round: Lock<Round>,
}

struct Receiver(Arc<Receiving>);

/// `MPI_Precv_init`, for a buffer that holds all the partitions.
///
/// # Safety
/// Whenever the request is active the buffer must be writable, and be left alone but for the partitions that
/// have arrived.
pub unsafe fn recv_init(p2p: &Channel, args: MessageArgs, partitions: usize) -> Result<Request> {
    let end = Side::new(p2p, args, partitions)?;
    let mut setup = vec![0; size_of::<Setup>() + end.compared().map_or(0, |_| check::LONGEST)];
    let room = Buffer::bytes(setup.as_mut_ptr(), setup.len());
    // SAFETY: the first start, or else `abandon`, keeps the vector until the receive is over.
    let receiving = unsafe { end.channel.irecv(room, end.other, end.tag) }?;
    let awaited = Lock::new(Some(PendingSetup(receiving, setup)));
    let receiving = Arc::new(Receiving { end, awaited, setup: OnceLock::new(), round: Lock::default() });
    Request::custom(Arc::new(Receiver(receiving.clone()))).inspect_err(|_| _ = receiving.ignore_setup())
}

impl Receiving {
    /// The sender's layout, once it is known.
    fn theirs(&self) -> Option<Layout> {
        Some(self.setup.get()?.as_ref().ok()?.layout)
    }

    /// Lets a request that is never started take its setup message all the same, so that the next one gets its own.
    fn ignore_setup(self: &Arc<Self>) -> Result<()> {
        let Some(awaited) = self.awaited.lock().take() else { return Ok(()) };
        let this = self.clone();
        Request::spawn(async move { awaited.arrival(&this.end).await.map(|_| Status::EMPTY) })?.free()
    }

    /// Posts a receive for each of the sender's partitions, once its layout is known.
    async fn post(self: Arc<Self>) -> Result<Status> {
        let (end, awaited) = (&self.end, self.awaited.lock().take());
        let arrived = match awaited {
            Some(awaited) => Some(awaited.arrival(end).await),
            None => None,
        };
        let mut round = self.round.lock();
        let setup = self.setup.get_or_init(|| {
            let setup = arrived.expect("the first start awaits the setup message")?;
            round.reserve(setup.layout.partitions).map(|()| setup)
        });
        let setup = match setup {
            Ok(setup) => *setup,
            Err(error) => {
                round.add(Err(error.clone()));
                return Ok(Status::EMPTY);
            }
        };
        let (theirs, data) = (setup.layout, end.data_channel(setup));
        (round.missing, round.error) = (theirs.partitions, end.accept(setup).err());
        for number in 0..theirs.partitions {
            let window = end.window(theirs.bytes(number));
            // SAFETY: the request is active until every transfer of the round is done, and meanwhile `recv_init`'s
            // caller keeps the buffer writable. The sender's partitions do not overlap.
            round.add(unsafe { data.irecv(window, end.other, Tag(number as i32)) });
        }
        Ok(Status::EMPTY)
    }

    fn arrived(&self, partition: usize) -> Result<bool> {
        let mut round = self.round.lock();
        let phase = round.phase();
        if let Some(error) = round.error.as_ref().filter(|_| phase != Phase::Inactive) {
            return Err(error.clone());
        }
        let Some(theirs) = self.theirs().filter(|_| phase == Phase::Active) else {
            return Ok(phase != Phase::Active);
        };
        let needed = theirs.covering(self.end.layout, partition);
        let waiting = needed.start.saturating_sub(round.retired)..needed.end.saturating_sub(round.retired);
        for transfer in round.transfers.range(waiting) {
            if !transfer.is_done() {
                return Ok(false);
            }
            check_transfer(transfer.peek())?;
        }
        Ok(true)
    }
}

/// `MPI_Parrived`. `None` is `MPI_REQUEST_NULL`, all of whose partitions have arrived.
pub fn arrived(request: Option<&Request>, partition: i32) -> Result<bool> {
    request.map_or(Ok(true), |request| arrival(request, partition, WaitMode::Test))
}

/// Tests whether a partition has arrived, or waits until it has.
#[inline]
pub fn arrival(request: &Request, partition: i32, mode: WaitMode) -> Result<bool> {
    let receiver = request.downcast::<Receiver>();
    let receiver =
        receiver.ok_or_else(|| error!(Request, "the request does not come from MPI_Precv_init"))?;
    let receiving = &receiver.0;
    let arrived = receiving.end.partition(partition).and_then(|partition| {
        let settled = || Some(receiving.arrived(partition)).filter(|arrived| !matches!(arrived, Ok(false)));
        match mode {
            WaitMode::Test => {
                progress::attempt(None, engine::Awaited::Anything, settled).unwrap_or(Ok(false))
            }
            WaitMode::Wait => progress::wait(None, engine::Awaited::Anything, settled),
        }
    });
    arrived.map_err(|error| error.on(receiving.end.owner))
}

impl Operation for Receiver {
    fn phase(&self) -> Phase {
        self.0.round.lock().phase()
    }

    fn peek(&self) -> Outcome {
        let Receiving { end, round, .. } = &*self.0;
        let bytes = self.0.theirs().map_or(0, |theirs| theirs.partitions * theirs.each).min(end.buffer.len());
        let status = match end.other {
            Rank::NULL => Status::NO_PROCESS,
            source => Status { source, tag: end.tag, bytes, ..Status::EMPTY },
        };
        end.outcome(status, round.lock().error.clone())
    }

    fn finish(&self) -> Outcome {
        self.0.round.lock().active = false;
        self.peek()
    }

    fn is_persistent(&self) -> bool {
        true
    }

    fn start(&self) -> Result<()> {
        // One transfer stands for all until they are posted.
        self.0.round.lock().begin(1);
        Request::spawn(self.0.clone().post())?.free()
    }

    fn cancel(&self) -> Result<()> {
        self.0.end.refuse_cancel()
    }

    fn abandon(&self) -> Result<bool> {
        self.0.end.check_free(|| self.0.round.lock().active);
        self.0.ignore_setup().map(|()| true)
    }
}
