//! Collective access. Where the ranks' pieces interleave, a few ranks do the system calls for all.
//!
//! The file is cut into stripes, which are dealt out to the aggregators in turn, and a round gives each
//! of them one. A rank whose bounds reach into a stripe sends its aggregator a count, then the list of its
//! pieces there, then any data to write. It gets back an `errno`, then any data that was read.
//!
//! A rank that runs out of memory still takes part: a client asks for nothing more, and an aggregator discards what
//! it is sent and answers `ENOMEM`.
//!
//! If a rank dies, the others go on without its messages, and each that has missed one fails. A survivor may never have
//! begun the exchange, so they wait for each other only for a while.

use std::future::poll_fn;
use std::io;
use std::ops::Range;
use std::sync::OnceLock;
use std::task::Poll;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::hints::Hints;
use super::posix::{Direction, grow};
use super::stripe::{self, Coverage, Run};
use super::transfer::{SIEVED_PER_PIECE, Transfer};
use super::writer::Writer;
use crate::base::buffer::Buffer;
use crate::base::status::Status;
use crate::coll::{Data, Kind};
use crate::comm::Comm;
use crate::pt2pt::channel::{Channel, Mode};
use crate::runtime::request::Request;
use crate::runtime::{failures, job};
use crate::{Class, Error, Rank, Result, Tag};

/// With fewer pieces in the average stripe, the system calls saved do not pay for the messages.
const PIECES_PER_STRIPE: u64 = 8;
/// A rank that needs one byte in this many of a cached file reads them all for less than the messages would cost.
const DENSE_READ: u64 = 4;

/// What a rank tells the others about its part.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct AccessSummary {
    start: u64,
    end: u64,
    pieces: u64,
    stripe: u64,
    /// 0 if this rank cannot take part in aggregation.
    aggregators: u32,
    direction: u16,
    /// Whether it would be quicker alone.
    prefers_alone: u16,
}

impl AccessSummary {
    fn reaches(&self, stripe: &Range<u64>) -> bool {
        self.start.max(stripe.start) < self.end.min(stripe.end)
    }
}

/// How the file is dealt out. All ranks derive the same one.
struct Plan {
    bounds: Range<u64>,
    stripe: u64,
    aggregators: usize,
}

impl Plan {
    /// `None` if each rank does better alone.
    fn new(summaries: &[AccessSummary]) -> Option<Plan> {
        let AccessSummary { stripe, aggregators, direction, .. } = summaries[0];
        let agreed =
            summaries.iter().all(|summary| summary.aggregators > 0 && summary.direction == direction);
        let mut busy = Vec::from_iter(summaries.iter().filter(|summary| summary.pieces > 0));
        busy.sort_unstable_by_key(|summary| summary.start);
        let interleaved = busy.windows(2).any(|pair| pair[1].start < pair[0].end);
        let bounds = busy.first()?.start..busy.iter().map(|summary| summary.end).max()?;
        let gaps: u64 = busy.iter().map(|summary| summary.pieces - 1).sum();
        let pays = gaps / PIECES_PER_STRIPE >= (bounds.end - bounds.start).div_ceil(stripe);
        let obstacle = match (agreed, interleaved, pays) {
            (false, ..) => Some("a rank's hints, atomic mode or view rule out aggregation"),
            (_, false, _) => Some("the ranks' pieces do not interleave"),
            (.., false) => Some("there are too few pieces for aggregation to pay"),
            _ if busy.iter().all(|summary| summary.prefers_alone != 0) => {
                Some("each reads much of a local file")
            }
            _ => None,
        };
        match obstacle {
            Some(obstacle) => {
                rmpi_control::log!(debug, "each rank does its own part of a collective access: {obstacle}")
            }
            None => rmpi_control::log!(
                debug,
                "a collective access goes through {aggregators} aggregators, in stripes of {stripe} bytes"
            ),
        }
        obstacle.is_none().then_some(Plan { bounds, stripe, aggregators: aggregators as usize })
    }

    /// The stripes, of which the first and last are cut to the bounds.
    fn stripes(&self) -> impl Iterator<Item = Range<u64>> + Send + '_ {
        let Plan { bounds, stripe, .. } = self;
        (bounds.start / stripe..bounds.end.div_ceil(*stripe))
            .map(move |index| bounds.start.max(index * stripe)..bounds.end.min((index + 1) * stripe))
    }
}

/// Begins the collective call that is `number` in the file's order. The future yields the bytes moved.
///
/// # Safety
/// The transfer's buffer must stay valid until the future is ready.
pub(super) unsafe fn begin(
    comm: &Comm,
    number: u32,
    hints: Hints,
    transfer: Transfer,
) -> Result<impl Future<Output = Result<usize>> + Send + use<>> {
    let outline = transfer.region.outline();
    let sieves_cached =
        transfer.direction == Direction::Read && transfer.descriptor.is_local && transfer.sieve_buffer > 0;
    let is_dense = (outline.bounds.end - outline.bounds.start) / DENSE_READ <= transfer.region.len as u64;
    let mine = AccessSummary {
        start: outline.bounds.start,
        end: outline.bounds.end,
        pieces: outline.pieces,
        stripe: hints.stripe,
        aggregators: if hints.aggregates && outline.ascends { hints.aggregators } else { 0 },
        direction: transfer.direction as u16,
        prefers_alone: (sieves_cached && is_dense).into(),
    };
    let mut summaries = vec![mine; comm.size()];
    let all = Data::Even { buffer: target(&mut summaries), each: size_of::<AccessSummary>() };
    let call = comm.coll().moving((Kind::Allgather, None, false), |_| Ok(Data::InPlace), |_| Ok(all))?;
    // SAFETY: the call's only buffer is the heap memory of `summaries`, which the future below owns, and does not touch
    // until the call is ready.
    let gathered = unsafe { comm.coll().future(call) }?;
    // The file's communicator has no children, so nothing else derives this context.
    let (own, tag) = (comm.p2p(), (number << 1) as i32 & Tag::MAX.0);
    let channel = Channel::new(own.context().derive(0), own.lane(), own.rank(), own.peers().clone());
    Ok(async move {
        gathered.await?;
        let Some(plan) = Plan::new(&summaries) else {
            // SAFETY: the future is not ready yet, so `begin`'s caller still keeps the transfer's buffer valid.
            return unsafe { transfer.run() };
        };
        Exchange {
            channel,
            request_tag: Tag(tag),
            reply_tag: Tag(tag + 1),
            summaries,
            transfer,
            interruption: OnceLock::new(),
        }
        .run(plan)
        .await
    })
}

fn source<T: IntoBytes + Immutable>(values: &[T]) -> Buffer {
    Buffer::bytes(values.as_ptr().cast(), size_of_val(values))
}

fn target<T: FromBytes>(values: &mut [T]) -> Buffer {
    Buffer::bytes(values.as_mut_ptr().cast(), size_of_val(values))
}

/// After a lost or damaged message the ranks no longer agree on what comes next, and the file is at risk.
fn or_abort<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| job::fail(error))
}

fn errno<T>(result: &io::Result<T>) -> i32 {
    result.as_ref().err().map_or(0, |cause| cause.raw_os_error().unwrap_or(libc::EIO))
}

/// What a rank asks of the aggregator of one stripe, and the `errno` that comes back.
struct StripeRequest {
    aggregator: usize,
    runs: Vec<Run>,
    count: [usize; 1],
    errno: [i32; 1],
}

/// One rank's side of an aggregated access, as a client and perhaps as an aggregator.
struct Exchange {
    channel: Channel,
    request_tag: Tag,
    reply_tag: Tag,
    summaries: Vec<AccessSummary>,
    transfer: Transfer,
    /// The error of the first message that a death has kept from passing.
    interruption: OnceLock<Error>,
}

impl Exchange {
    fn send(&self, buffer: Buffer, rank: usize, tag: Tag) -> Request {
        // SAFETY: the buffer is the user's, which `begin`'s caller keeps valid, or a local of `run` or `serve`, which
        // await this request before they drop it.
        or_abort(unsafe { self.channel.isend(buffer, Rank(rank as i32), tag, Mode::Standard) })
    }

    fn receive(&self, buffer: Buffer, rank: usize, tag: Tag) -> Request {
        // SAFETY: the buffer is the user's, which `begin`'s caller keeps writable, or a local that `run` and `serve`
        // neither read nor drop until they have awaited this request.
        or_abort(unsafe { self.channel.irecv(buffer, Rank(rank as i32), tag) })
    }

    async fn outcome(&self, request: Request) -> Result<Status> {
        poll_fn(|_| {
            if failures::is_disturbed() && !request.is_done() {
                self.channel.give_up_if_overdue();
            }
            if request.is_done() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        request.finish()
    }

    /// Waits for a transfer. Returns `None` if a death has ended it.
    async fn finish(&self, request: Request) -> Option<Status> {
        self.unless_interrupted(self.outcome(request).await)
    }

    fn unless_interrupted(&self, outcome: Result<Status>) -> Option<Status> {
        match outcome {
            Err(error) if error.is_interruption() => {
                self.interruption.get_or_init(|| error);
                None
            }
            outcome => Some(or_abort(outcome)),
        }
    }

    async fn run(self, plan: Plan) -> Result<usize> {
        let Transfer { descriptor, direction, region, buffer, .. } = &self.transfer;
        let me = self.channel.rank().0 as usize;
        let (mut stripes, mut pieces) = (plan.stripes().peekable(), region.pieces().peekable());
        let (mut asked, mut read, mut failure, mut space) = (0, 0, 0, Vec::new());
        let mut fits = true;
        while stripes.peek().is_some() {
            let (mut parts, mut served) = (Vec::new(), None);
            for (index, stripe) in stripes.by_ref().take(plan.aggregators).enumerate() {
                let (aggregator, mut runs) = (index * self.summaries.len() / plan.aggregators, Vec::new());
                while let Some(piece) = pieces.peek_mut().filter(|piece| piece.start < stripe.end) {
                    let end = piece.end.min(stripe.end);
                    let within = |at| (at - stripe.start) as usize;
                    if fits && stripe::push(&mut runs, within(piece.start)..within(end)).is_err() {
                        (fits, runs, failure) = (false, Vec::new(), libc::ENOMEM);
                    }
                    piece.start = end;
                    pieces.next_if(Range::is_empty);
                }
                if self.summaries[me].reaches(&stripe) {
                    parts.push(StripeRequest { aggregator, count: [runs.len()], runs, errno: [0] });
                }
                if aggregator == me {
                    served = Some(stripe);
                }
            }

            let (mut requests, mut reads) = (Vec::new(), Vec::new());
            for StripeRequest { aggregator, runs, count, errno } in &mut parts {
                requests.push(self.send(source(count), *aggregator, self.request_tag));
                if runs.is_empty() {
                    continue;
                }
                let data = buffer.window(asked, stripe::total(runs));
                asked += data.len();
                requests.push(self.send(source(runs), *aggregator, self.request_tag));
                requests.push(self.receive(target(errno), *aggregator, self.reply_tag));
                match direction {
                    Direction::Read => reads.push(self.receive(data, *aggregator, self.reply_tag)),
                    Direction::Write => requests.push(self.send(data, *aggregator, self.request_tag)),
                }
            }
            if let Some(stripe) = served {
                self.serve(stripe, &mut space).await;
            }
            for request in requests {
                self.finish(request).await;
            }
            for request in reads {
                read += self.finish(request).await.map_or(0, |status| status.bytes);
            }
            failure = parts.iter().map(|part| part.errno[0]).fold(failure, i32::max);
        }
        self.interruption.get().cloned().map_or(Ok(()), Err)?;
        match failure {
            0 => Ok(if *direction == Direction::Read { read } else { asked }),
            errno => Err(descriptor.failure(*direction, io::Error::from_raw_os_error(errno))),
        }
    }

    /// Takes a client's next message, and keeps none of it.
    async fn discard(&self, rank: usize) {
        match self.outcome(self.receive(Buffer::EMPTY, rank, self.request_tag)).await {
            Err(error) if error.class() == Class::Truncate => {}
            other => _ = self.unless_interrupted(other),
        }
    }

    async fn serve(&self, stripe: Range<u64>, space: &mut Vec<u8>) {
        let (mut clients, mut listed) = (Vec::new(), Ok(()));
        for rank in (0..self.summaries.len()).filter(|&rank| self.summaries[rank].reaches(&stripe)) {
            let mut count = [0_usize];
            let has_come =
                self.finish(self.receive(target(&mut count), rank, self.request_tag)).await.is_some();
            if has_come && count[0] > 0 {
                let mut runs = Vec::<Run>::new();
                listed = listed.and_then(|()| grow(&mut runs, count[0]));
                if listed.is_err() {
                    self.discard(rank).await;
                } else if self.finish(self.receive(target(&mut runs), rank, self.request_tag)).await.is_none()
                {
                    continue;
                }
                clients.push((rank, runs));
            }
        }
        let starts = clients.iter().filter_map(|client| stripe::pieces(&client.1).next());
        let ends = clients.iter().filter_map(|client| stripe::pieces(&client.1).next_back());
        let start = starts.map(|piece| piece.start).min().unwrap_or(0);
        let end = ends.map(|piece| piece.end).max().unwrap_or(0);
        let (longest, mut data) = (clients.iter().map(|client| stripe::total(&client.1)).max(), Vec::new());
        let Some(longest) = longest else { return };
        let room = listed.and_then(|()| grow(space, end)).and_then(|()| grow(&mut data, longest));
        let served = match (room, self.transfer.direction) {
            (Err(cause), _) => Err(cause),
            (Ok(()), Direction::Read) => {
                return self.read(&clients, stripe.start, start, &mut space[..end], &mut data).await;
            }
            (Ok(()), Direction::Write) => {
                self.write(&clients, stripe.start, &mut space[..end], &mut data).await
            }
        };
        if served.is_err() {
            self.refuse(&clients, errno(&served)).await;
        }
    }

    /// Fails a stripe of which no data has moved yet.
    async fn refuse(&self, clients: &[(usize, Vec<Run>)], errno: i32) {
        let errno = [errno];
        for &(rank, _) in clients {
            self.finish(self.send(source(&errno), rank, self.reply_tag)).await;
            match self.transfer.direction {
                Direction::Read => _ = self.finish(self.send(Buffer::EMPTY, rank, self.reply_tag)).await,
                Direction::Write => self.discard(rank).await,
            }
        }
    }

    fn locked<T>(&self, origin: u64, len: usize, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let Transfer { descriptor, direction, locks, .. } = &self.transfer;
        descriptor.locked(*direction, locks.then(|| origin..origin + len as u64), work)
    }

    /// `image` stands for the file from byte `origin` on, and nobody wants its bytes before `start`.
    /// `data` has room for any one client's bytes.
    async fn read(
        &self,
        clients: &[(usize, Vec<Run>)],
        origin: u64,
        start: usize,
        image: &mut [u8],
        data: &mut Vec<u8>,
    ) {
        let found = self.locked(origin, image.len(), || {
            self.transfer.descriptor.read(origin + start as u64, &mut image[start..])
        });
        let (errno, end) = ([errno(&found)], start + found.unwrap_or(0));
        for (rank, runs) in clients {
            data.clear();
            for piece in stripe::pieces(runs).take_while(|piece| piece.start < end) {
                data.extend_from_slice(&image[piece.start..piece.end.min(end)]);
            }
            self.finish(self.send(source(&errno), *rank, self.reply_tag)).await;
            self.finish(self.send(source(data), *rank, self.reply_tag)).await;
        }
    }

    /// Writes the covered bytes of an image, and sieves those that lie close together.
    fn store(&self, coverage: &Coverage, origin: u64, image: &[u8]) -> io::Result<()> {
        let in_file = |bytes: &Range<usize>| origin + bytes.start as u64..origin + bytes.end as u64;
        Writer::with(&self.transfer.descriptor, in_file(&(0..image.len())), |writer| {
            let mut runs = coverage.runs(0).peekable();
            while let Some(first) = runs.next() {
                let mut last = first.clone();
                while let Some(next) = runs.next_if(|next| {
                    (next.end - last.start) as u64 <= SIEVED_PER_PIECE
                        && next.end - first.start <= self.transfer.sieve_buffer
                }) {
                    last = next;
                }
                let span = first.start..last.end;
                let batch = || coverage.runs(span.start).take_while(|run| run.end <= span.end);
                let overlay = |old: &mut [u8]| {
                    batch().for_each(|run| {
                        old[run.start - span.start..][..run.len()].copy_from_slice(&image[run])
                    })
                };
                if span == first {
                    writer.write(origin + first.start as u64, &image[first])?;
                } else if !writer.sieve(in_file(&span), overlay)? {
                    batch().try_for_each(|run| writer.write(origin + run.start as u64, &image[run]))?;
                }
            }
            Ok(())
        })
    }

    /// Answers the clients, unless it fails before it has taken their data. The arguments are as for `read`.
    async fn write(
        &self,
        clients: &[(usize, Vec<Run>)],
        origin: u64,
        image: &mut [u8],
        data: &mut [u8],
    ) -> io::Result<()> {
        let mut coverage = Coverage::new(image.len())?;
        for (rank, runs) in clients {
            let data = &mut data[..stripe::total(runs)];
            if self.finish(self.receive(target(data), *rank, self.request_tag)).await.is_none() {
                continue;
            }
            let mut rest = &data[..];
            for piece in stripe::pieces(runs) {
                image[piece.clone()].copy_from_slice(rest.split_off(..piece.len()).expect("it is as long"));
                coverage.add(piece);
            }
        }
        let errno = [errno(&self.locked(origin, image.len(), || self.store(&coverage, origin, image)))];
        for (rank, _) in clients {
            self.finish(self.send(source(&errno), *rank, self.reply_tag)).await;
        }
        Ok(())
    }
}
