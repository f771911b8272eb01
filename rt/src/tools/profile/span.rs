//! The call that each thread is in, while calls are observed.

use std::cell::Cell;

use super::record;
use crate::runtime::instrumentation::{SETTINGS, is_on};

#[derive(Clone, Copy)]
struct Current {
    name: &'static str,
    start: u64,
    /// The largest buffer among its arguments.
    named: usize,
    /// The data that it is known to have moved, which is reported in place of that.
    moved: Option<usize>,
}

thread_local! {
    static CURRENT: Cell<Option<Current>> = const { Cell::new(None) };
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

#[cold]
#[inline(never)]
fn begin(name: &'static str) -> bool {
    let outermost = (SETTINGS.profile || SETTINGS.trace) && CURRENT.get().is_none();
    if outermost {
        CURRENT.set(Some(Current { name, start: record::now(), named: 0, moved: None }));
    }
    outermost
}

#[cold]
#[inline(never)]
extern "C" fn end() {
    if let Some(Current { name, start, named, moved }) = CURRENT.take() {
        record::call(name, start, moved.unwrap_or(named));
    }
}

/// The function that this thread is in.
pub fn name() -> Option<&'static str> {
    CURRENT.get().map(|current| current.name)
}

/// The call has a buffer of this many bytes.
pub fn name_bytes(bytes: usize) {
    CURRENT.set(CURRENT.get().map(|current| Current { named: current.named.max(bytes), ..current }));
}

/// The call moves this many more bytes.
pub fn count_bytes(bytes: usize) {
    let moved = |current: Current| Some(current.moved.unwrap_or(0) + bytes);
    CURRENT.set(CURRENT.get().map(|current| Current { moved: moved(current), ..current }));
}
