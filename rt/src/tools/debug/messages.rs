//! The program's own sends and receives, while they are observed.
//!
//! Under `--check` a *legend* travels ahead of each message, in a context of its own. It says what the message
//! holds and which call sent it, and its tag is a number that the message carries in place of a label.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use rmpi_control::codec;
use rmpi_transport::Peer;
use serde::{Deserialize, Serialize};

use super::ledger::Entry;
use super::watched::watch;
use super::{Content, Site, Span, count_bytes, is_checking, misuse, need, record, span};
use crate::base::buffer::Buffer;
use crate::base::status::{Outcome, Status};
use crate::pt2pt::channel::{Channel, Mode};
use crate::runtime::request::Request;
use crate::runtime::{engine, job, process};
use crate::{Context, Rank, Result, Tag};

const LEGENDS: Context = Context(0).derive(u64::MAX - 1);
/// Bytes of a send buffer that are packed at a time, to be summed.
const SUM_STEP: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
struct Legend {
    content: Content,
    site: String,
}

/// Its ranks are the indices in the job. Messages to other jobs have no legend.
fn legends() -> Option<&'static Channel> {
    static CHANNEL: OnceLock<Channel> = OnceLock::new();
    let job = process::get().ok()?.job();
    let peers = || (0..job.size).map(Peer).collect();
    Some(CHANNEL.get_or_init(|| Channel::new(LEGENDS, 0, Rank(job.index as i32), peers())))
}

/// Sends the legend of a message, if it can have one. Returns the number that the message carries.
fn send_legend(to: Peer, buffer: &Buffer, site: &Site) -> Result<u32> {
    static SENT: AtomicU32 = AtomicU32::new(0);
    let Some(content) = Content::of(buffer.signature(), buffer.len()) else { return Ok(buffer.signature()) };
    let Some(channel) = legends().filter(|channel| to.index() < channel.peers().len()) else { return Ok(0) };
    let number = SENT.fetch_add(1, Relaxed) % Tag::MAX.0 as u32 + 1;
    let legend = codec::encode(&Legend { content, site: site.to_string() });
    channel.post(legend, Rank(to.0 as i32), Tag(number as i32)).map(|()| number)
}

fn take_legend(from: Peer, number: u32) -> Option<Legend> {
    let (message, status) = legends()?.take_arrived(Rank(from.0 as i32), Tag(number.try_into().ok()?))?;
    let mut bytes = vec![0_u8; status.bytes];
    // SAFETY: the receive is over before the bytes are used.
    unsafe { message.start_receive(Buffer::bytes(bytes.as_mut_ptr(), bytes.len())) }.ok()?.wait().ok()?;
    codec::decode(&bytes).ok()
}

unsafe fn sum(buffer: &Buffer) -> u32 {
    let (mut sum, mut step) = (crc32fast::Hasher::new(), vec![0; buffer.len().min(SUM_STEP)]);
    for offset in (0..buffer.len()).step_by(SUM_STEP) {
        let step = &mut step[..SUM_STEP.min(buffer.len() - offset)];
        // SAFETY: the caller vouches for the buffer.
        unsafe { buffer.pack(offset, step.as_mut_ptr(), step.len()) };
        sum.update(step);
    }
    sum.finalize()
}

/// Starts a send whose envelope has been checked.
///
/// # Safety
/// As for [`Channel::isend`].
#[cold]
#[inline(never)]
pub unsafe fn send(channel: &Channel, buffer: &Buffer, to: Peer, tag: Tag, mode: Mode) -> Result<Request> {
    let _span = Span::enter("send");
    count_bytes(buffer.len());
    record::message(channel.context(), to, tag, buffer.len(), false);
    // SAFETY: the caller's promise, which lasts until the program learns that the send is complete.
    unsafe {
        if !is_checking() {
            return channel.send_unobserved(buffer, to, tag, mode);
        }
        let entry = Entry::open();
        let buffer = buffer.clone().with_signature(send_legend(to, buffer, &entry.site)?);
        if mode == Mode::Buffered {
            return channel.send_unobserved(&buffer, to, tag, mode);
        }
        // A right program finishes whether or not its standard sends are buffered.
        let request = channel.send_unobserved(&buffer, to, tag, Mode::Synchronous)?;
        let (before, site) = ((mode != Mode::Attended).then(|| sum(&buffer)), entry.site.clone());
        watch(request, Some(entry), move |_| {
            if before.is_some_and(|before| before != sum(&buffer)) {
                let (receiver, completion) = (job::describe(to), Site::here());
                misuse(format_args!(
                    "the buffer of {site}, for {receiver} with tag {tag}, was changed before {completion} completed the send"
                ));
            }
        })
    }
}

/// Starts a receive with `start`. `peers` are the processes that its sources stand for.
#[cold]
#[inline(never)]
pub fn receive(
    (context, peers): (Context, Arc<[Peer]>),
    buffer: &Buffer,
    start: &mut dyn FnMut(Buffer) -> Result<Request>,
) -> Result<Request> {
    let _span = Span::enter("receive");
    count_bytes(0);
    let mut entry = is_checking().then(Entry::open);
    entry.iter_mut().for_each(|entry| entry.claim(buffer));
    let (label, function, site) =
        (buffer.signature(), span::name(), entry.as_ref().map(|it| it.site.clone()));
    watch(start(buffer.clone())?, entry, move |&Outcome { status, ref error }| {
        let Some(&from) = peers.get(status.source.0 as usize).filter(|_| !status.cancelled) else { return };
        let _span = Span::enter("receive");
        match function {
            Some(function) if span::name() != Some(function) => record::credit(function, status.bytes),
            _ => count_bytes(status.bytes),
        }
        record::message(context, from, status.tag, status.bytes, true);
        if let Some(site) = site
            && let Some(legend) = take_legend(from, status.signature).filter(|_| error.is_none())
        {
            compare(&legend, (from, status, context), label, &site);
        }
    })
}

fn compare(legend: &Legend, (from, status, context): (Peer, Status, Context), label: u32, site: &Site) {
    if let Some(received) = Content::of(label, status.bytes).filter(|ours| !ours.matches(&legend.content)) {
        misuse(format_args!(
            "the datatypes of a message with tag {} on {} do not match:\n  {} sent {} in {}\n  {} received it as \
             {received} in {site}",
            status.tag,
            need::communicator(context),
            job::describe(from),
            legend.content,
            legend.site,
            job::describe(job::me())
        ));
    }
}

/// Ends the job if one of the program's messages has come, and has not been received.
pub fn ensure_all_received() {
    let lanes = engine::get().lanes.iter();
    let unmatched: Vec<_> = lanes.flat_map(|lane| lane.lock().unreceived()).collect();
    for message in unmatched.into_iter().filter(|message| message.key.context != LEGENDS) {
        if let Some(Legend { content, site }) = take_legend(message.peer, message.signature) {
            misuse(format_args!(
                "a message was never received before {}: {} sent {content} with tag {} on {} in {site}",
                Site::here(),
                job::describe(message.peer),
                message.key.tag,
                need::communicator(message.key.context)
            ));
        }
    }
}

/// Whether a context is that of the legends, which reports leave out.
pub fn is_legend(context: Context) -> bool {
    context == LEGENDS
}
