//! Under `--check`, the handles that the program has not freed, and where it got them.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rmpi_rt::base::call_site::CallSite;
use rmpi_rt::base::handle;
use rmpi_rt::runtime::misuse;

/// The most calls that the warning names.
const MOST_SHOWN: usize = 5;

type Open = BTreeMap<u32, (&'static str, CallSite)>;

fn open() -> MutexGuard<'static, Open> {
    static OPEN: Mutex<Open> = Mutex::new(BTreeMap::new());
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cold]
pub fn opened(handle: u32, noun: &'static str) {
    if !handle::is_predefined(handle) {
        open().entry(handle).or_insert_with(|| (noun, CallSite::here()));
    }
}

#[cold]
pub fn closed(handle: u32) {
    open().remove(&handle);
}

/// Warns of what is still open.
pub fn report() {
    if rmpi_rt::runtime::process::get().is_ok() {
        // A session goes on.
        return;
    }
    let mut counts = BTreeMap::<_, usize>::new();
    open().values().for_each(|(noun, site)| *counts.entry(format!("{noun} from {site}")).or_default() += 1);
    // These give a handle that the program need not free.
    let lenders = ["MPI_Type_create_f90_", "MPI_Type_get_value_index", "MPI_Comm_get_parent"];
    counts.retain(|what, _| !lenders.iter().any(|lender| what.contains(lender)));
    let mut lines: Vec<_> = counts.iter().map(|(what, count)| format!("\n  {count} x {what}")).collect();
    if lines.len() > MOST_SHOWN {
        lines.splice(MOST_SHOWN.., ["\n  and more".into()]);
    }
    if !lines.is_empty() {
        misuse::warn(format_args!("handles were not freed before MPI_Finalize:{}", lines.concat()));
    }
}
