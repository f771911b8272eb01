//! What the user is told has been ignored. It is collected while a command line is read, so that `-q` can silence it.

use std::cell::RefCell;
use std::collections::BTreeSet;

thread_local! {
    static IGNORED: RefCell<BTreeSet<String>> = const { RefCell::new(BTreeSet::new()) };
}

/// Says once that `what` is ignored.
pub fn ignore(what: &str) {
    IGNORED.with_borrow_mut(|ignored| ignored.insert(format!("ignoring {what}")));
}

/// The notices since the last call.
pub fn take() -> Vec<String> {
    IGNORED.take().into_iter().collect()
}
