//! The one flag that says whether tools observe calls: `--check`, `--profile` or `--trace`.
//!
//! A layer that a tool observes declares a hook, and calls it only while [`is_on`]. `init` fills the hooks before it
//! sets the flag.

use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::base::settings::Settings;

/// Read on first use, which may come before MPI starts. A bad setting is reported when MPI starts.
pub(crate) static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings::read().unwrap_or_default());
static ON: AtomicBool = AtomicBool::new(false);

/// Whether calls are being checked, profiled or traced.
#[inline(always)]
pub fn is_on() -> bool {
    ON.load(Relaxed)
}

/// Whether they will be, once MPI has started.
pub(crate) fn is_wanted() -> bool {
    SETTINGS.check || SETTINGS.profile || SETTINGS.trace
}

pub(crate) fn turn_on() {
    ON.store(true, Release);
}
