//! The widest vectors that this crate's copies and sums may use.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static WIDEST: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Keeps copies and sums to vectors of at most this many bytes.
pub fn limit_vectors(bytes: usize) {
    WIDEST.store(bytes, Relaxed);
}

/// Whether vectors of this many bytes are within the limit. The processor may still lack them.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(crate) fn allowed(bytes: usize) -> bool {
    bytes <= WIDEST.load(Relaxed)
}
