//! Puts into words what a thread waits for.

use std::fmt::Write;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use rmpi_control::diagnostics::{RankText, Wait};
use rmpi_transport::Peer;

use super::check::{collectives, messages};
use crate::base::call_site::CallSite;
use crate::comm::{self, Comm};
use crate::runtime::engine::{self, Envelope, Pending, Unreceived};
use crate::runtime::request::Request;
use crate::runtime::stall_watch::WaitReason;
use crate::runtime::{job, process};
use crate::{Context, Rank, Tag};

/// Operations, and messages that nearly fit, that one wait lists.
const MOST_LISTED: usize = 3;

/// What a context is for.
enum ContextUse {
    Messages(Arc<Comm>),
    Collectives(Arc<Comm>),
    Unknown,
}

impl ContextUse {
    fn of(context: Context) -> ContextUse {
        let contexts = |comm: &Comm| {
            [comm.context(), comm.coll().channel().context(), collectives::context_of(comm.coll())]
        };
        match comm::find(|comm| contexts(comm).contains(&context)) {
            Some(comm) if comm.context() == context => ContextUse::Messages(comm),
            Some(comm) => ContextUse::Collectives(comm),
            None => ContextUse::Unknown,
        }
    }

    fn peer(&self, source: Rank) -> Option<Peer> {
        match self {
            ContextUse::Messages(comm) => comm.p2p().peers().get(source.0 as usize).copied(),
            ContextUse::Collectives(comm) => comm.coll().peers().get(source.0 as usize).copied(),
            ContextUse::Unknown => None,
        }
    }
}

/// What to call the communicator whose messages have this context.
pub fn communicator(context: Context) -> String {
    comm::by_context(context).map_or("a communicator that has been freed".into(), |comm| comm.describe())
}

/// The words for a process, which is also added to a phrase's ranks if it is one of the job's.
fn mention(description: &mut RankText, peer: Peer) -> String {
    if process::get().is_ok_and(|process| peer.0 >= process.job().size) {
        return job::describe(peer);
    }
    description.ranks.push(peer.0);
    RankText::RANK.into()
}

fn tag(tag: Tag) -> String {
    if tag == Tag::ANY { "any tag".into() } else { format!("tag {tag}") }
}

fn add(description: &mut RankText, operation: &Pending) {
    let (envelope, usage) = (operation.envelope, ContextUse::of(operation.envelope.context));
    let who = match operation.peer.or(usage.peer(envelope.source)) {
        Some(peer) => mention(description, peer),
        None if envelope.source == Rank::ANY => "any rank".into(),
        None => "another rank".into(),
    };
    let _ = match (usage, operation.sends) {
        (ContextUse::Messages(comm), true) => {
            write!(description.text, "for {who} to receive {} on {}", tag(envelope.tag), comm.describe())
        }
        (ContextUse::Messages(comm), false) => {
            write!(
                description.text,
                "for a message from {who} with {} on {}",
                tag(envelope.tag),
                comm.describe()
            )
        }
        (ContextUse::Collectives(comm), _) => {
            write!(description.text, "for {who} in a collective on {}", comm.describe())
        }
        (ContextUse::Unknown, _) => write!(description.text, "for {who}"),
    };
}

/// Describes a message that a receive would take but for one part of its envelope.
fn hint(wanted: Envelope, message: &Unreceived) -> Option<RankText> {
    let (ContextUse::Messages(ours), ContextUse::Messages(theirs)) =
        (ContextUse::of(wanted.context), ContextUse::of(message.envelope.context))
    else {
        return None;
    };
    let (mut description, sent) = (RankText::default(), message.envelope.tag);
    let source = ours.p2p().peers().get(wanted.source.0 as usize).copied();
    let (sender, me) = (mention(&mut description, message.peer), mention(&mut description, job::me()));
    let fits = (source.is_none_or(|it| it == message.peer), [Tag::ANY, sent].contains(&wanted.tag));
    description.text = match (fits, Arc::ptr_eq(&ours, &theirs)) {
        ((true, false), true) => format!("{sender} sent tag {sent}; {me} waits for tag {}", wanted.tag),
        ((false, true), true) => {
            format!("{sender} sent tag {sent}; {me} waits for it from {}", mention(&mut description, source?))
        }
        ((true, true), false) => {
            format!(
                "{sender} sent tag {sent} on {}; {me} waits for it on {}",
                theirs.describe(),
                ours.describe()
            )
        }
        _ => return None,
    };
    Some(description)
}

/// The wait of the calling thread. `verb` is "in" or the like, and goes before the call's name.
pub fn describe(reason: WaitReason, verb: &str) -> Wait {
    let reason = match reason {
        WaitReason::Request(request) => {
            WaitReason::Request(ManuallyDrop::new(Request::from_id(request)).innermost())
        }
        other => other,
    };
    let lanes = || engine::get().lanes.iter();
    let mut pending: Vec<Pending> = match reason {
        WaitReason::Message(envelope) => vec![Pending { request: None, envelope, peer: None, sends: false }],
        WaitReason::Member(context, peer) => {
            let envelope = Envelope { context, source: Rank::ANY, tag: Tag::ANY };
            vec![Pending { request: None, envelope, peer: Some(peer), sends: false }]
        }
        WaitReason::Finalize => Vec::new(),
        WaitReason::Pending | WaitReason::Request(_) | WaitReason::Futures => {
            lanes().flat_map(|lane| lane.lock().pending_ops()).collect()
        }
    };
    match reason {
        WaitReason::Request(request) if request.is_transfer() => {
            pending.retain(|operation| operation.request == Some(request))
        }
        WaitReason::Pending | WaitReason::Request(_) | WaitReason::Futures => {
            // Windows and the like keep receives of their own posted.
            let is_known = |operation: &Pending| {
                !matches!(ContextUse::of(operation.envelope.context), ContextUse::Unknown)
            };
            pending = pending.into_iter().filter(is_known).take(MOST_LISTED + 1).collect();
        }
        _ => {}
    }
    let text = match reason {
        WaitReason::Futures => format!("{verb} .await"),
        _ => format!("{verb} {}", CallSite::here()),
    };
    let mut what = RankText { text, ranks: Vec::new() };
    for (at, operation) in pending.iter().enumerate() {
        what.text += if at == 0 { ", " } else { ", and " };
        if at < MOST_LISTED { add(&mut what, operation) } else { what.text += "for more" }
    }
    let mut unreceived: Vec<_> = lanes().flat_map(|lane| lane.lock().unreceived()).collect();
    unreceived.retain(|message| !messages::is_info_context(message.envelope.context));
    let receives = pending.iter().filter(|operation| !operation.sends && operation.peer.is_none());
    let for_others =
        matches!(reason, WaitReason::Finalize) || receives.clone().any(|it| it.envelope.source == Rank::ANY);
    let hints =
        receives.flat_map(|receive| unreceived.iter().filter_map(|message| hint(receive.envelope, message)));
    Wait { seconds: 0.0, what, for_others, hints: hints.take(MOST_LISTED).collect() }
}
