//! What `--check`, `--profile`, `--trace` and the crash handlers need to hear from the Rust interface.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rmpi_rt::base::{call_site, install, signature};
use rmpi_rt::runtime::{instrumentation, overrun, stall_watch};
use rmpi_rt::tools::{crash, profile};

use crate::table::functions;
use crate::{Callback, library};

/// Whether the runtime has a tool that observes calls.
static OBSERVED: AtomicBool = AtomicBool::new(false);

/// Tells a runtime that has started of the Rust interface: the folder of its source, and the names of its types.
pub fn introduce(folder: &'static str, name_of: fn(u32) -> Option<&'static str>) {
    // The runtime keeps pointers to this code, which may be a library.
    install::stay_loaded();
    signature::supply_names(name_of);
    OBSERVED.store(meet(folder, Callback::new(name_of)), Relaxed);
}

/// Shows `--check` a slice that a call has been given.
#[inline(always)]
pub fn note_slice(start: *const u8, len: usize) {
    if OBSERVED.load(Relaxed) {
        check_slice(start, len);
    }
}

/// One call of the interface, for profiles and traces. Calls within it are part of it.
#[must_use]
pub struct Span(bool);

impl Span {
    /// Begins a call of the function `name`, which lasts until the span is dropped.
    #[inline(always)]
    pub fn enter(name: &'static str) -> Span {
        Span(OBSERVED.load(Relaxed) && begin_call(name))
    }
}

impl Drop for Span {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        extern "C" fn without_unwinding() {
            end_call();
        }
        if self.0 {
            without_unwinding();
        }
    }
}

functions!(
    /// Has a C library that has not started MPI leave stack overflows to Rust's runtime.
    pub fn yield_signals() {
        if library::c_interface().is_some() {
            crash::yield_to_rust();
        }
    }

    /// Returns whether calls are observed.
    fn meet(folder: &'static str, name_of: Callback<u32, Option<&'static str>>) -> bool {
        static NAME_OF: OnceLock<Callback<u32, Option<&'static str>>> = OnceLock::new();
        NAME_OF.get_or_init(|| name_of);
        signature::supply_names(|label| NAME_OF.get()?.call(label));
        call_site::locate_interface(folder);
        // A thread that starts later may end a wait, even before it has made an MPI call.
        stall_watch::allow_threads();
        instrumentation::is_on()
    }

    #[cold]
    #[inline(never)]
    fn check_slice(start: *const u8, len: usize) {
        overrun::note_slice(start, len);
    }

    #[cold]
    #[inline(never)]
    fn begin_call(name: &'static str) -> bool {
        profile::begin(name)
    }

    #[cold]
    fn end_call() {
        profile::end();
    }
);
