//! The call that each thread is in, while calls are observed.

use std::cell::Cell;

use super::{lateness, record};
use crate::base::call_site::CallSite;
use crate::runtime::instrumentation::{SETTINGS, is_on};

/// A call with no more bytes than this passes flags or counters, rather than data that takes time to move.
const MOST_FLAG_BYTES: usize = 4096;

/// What is known of a call.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub name: &'static str,
    /// Only a profile needs it.
    pub site: Option<CallSite>,
    pub start: u64,
    /// The largest buffer among its arguments.
    named: usize,
    /// The data that it is known to have moved, which is reported in place of that.
    moved: Option<usize>,
    /// It has started or completed a message, or has started a collective.
    pub is_event: bool,
    /// It has posted a receive, which a loop may do, and cancel, for each poll.
    pub posts_receive: bool,
    /// It is a test or a probe that has found nothing.
    pub has_failed: bool,
}

impl Call {
    pub fn bytes(&self) -> usize {
        self.moved.unwrap_or(self.named)
    }

    pub fn has_bulk_data(&self) -> bool {
        self.bytes() > MOST_FLAG_BYTES
    }
}

thread_local! {
    static CURRENT: Cell<Option<Call>> = const { Cell::new(None) };
}

/// One call of an interface's function, for profiles and traces. Calls within it are part of it.
#[must_use]
pub struct Span(bool);

impl Span {
    /// Begins a call of the function `name`, which lasts until the span is dropped.
    #[inline(always)]
    pub fn enter(name: &'static str) -> Span {
        Span(is_on() && begin(name))
    }
}

impl Drop for Span {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0 {
            end();
        }
    }
}

/// Begins a call while calls are observed, and returns whether [`end`] must follow. A [`Span`] does both.
#[cold]
#[inline(never)]
pub fn begin(name: &'static str) -> bool {
    let outermost = (SETTINGS.profile || SETTINGS.trace) && CURRENT.get().is_none();
    if outermost {
        // The clock starts afterwards, since the search for the site is no time in MPI.
        let site = SETTINGS.profile.then(CallSite::here);
        let start = record::now();
        CURRENT.set(Some(Call {
            name,
            site,
            start,
            named: 0,
            moved: None,
            is_event: false,
            posts_receive: false,
            has_failed: false,
        }));
    }
    outermost
}

/// Ends the call that this thread is in.
#[cold]
#[inline(never)]
pub extern "C" fn end() {
    let end = record::now();
    if let Some(call) = CURRENT.take() {
        record::call(&call, end, lateness::take(end - call.start));
    }
}

/// The call that this thread is in.
pub(super) fn current() -> Option<Call> {
    CURRENT.get()
}

fn update(change: impl FnOnce(Call) -> Call) {
    CURRENT.set(CURRENT.get().map(change));
}

/// The function that this thread is in.
pub fn name() -> Option<&'static str> {
    CURRENT.get().map(|call| call.name)
}

/// The call has a buffer of this many bytes.
pub fn name_bytes(bytes: usize) {
    update(|call| Call { named: call.named.max(bytes), ..call });
}

/// The call moves this many more bytes.
pub fn count_bytes(bytes: usize) {
    update(|call| Call { moved: Some(call.moved.unwrap_or(0) + bytes), ..call });
}

/// The call starts or completes a message, or starts a collective.
pub fn mark_event() {
    update(|call| Call { is_event: true, ..call });
}

/// The call posts a receive, which has moved nothing yet.
pub fn mark_receive() {
    update(|call| Call { posts_receive: true, moved: call.moved.or(Some(0)), ..call });
}

/// The call is a test or a probe that has found nothing.
pub(super) fn mark_failed() {
    update(|call| Call { has_failed: true, ..call });
}
