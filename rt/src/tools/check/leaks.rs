//! Under `--check`, the handles that the program has not freed, and where it got them.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::base::call_site::CallSite;
use crate::base::handle;
use crate::runtime::{misuse, process};

/// The most calls that the warning names.
const MOST_SHOWN: usize = 5;
/// The calls that return a handle which the program need not free.
const EXEMPT: [&str; 3] = ["MPI_Type_create_f90_", "MPI_Type_get_value_index", "MPI_Comm_get_parent"];

/// The noun for each live handle's kind, and the call that returned it.
type Live = BTreeMap<u32, (&'static str, CallSite)>;

fn live() -> MutexGuard<'static, Live> {
    static LIVE: Mutex<Live> = Mutex::new(BTreeMap::new());
    LIVE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Records that the current call returns `handle`.
#[cold]
pub(crate) fn record(handle: u32, noun: &'static str) {
    if !handle::is_predefined(handle) {
        live().entry(handle).or_insert_with(|| (noun, CallSite::here()));
    }
}

/// Records that `handle` has been freed.
#[cold]
pub(crate) fn forget(handle: u32) {
    live().remove(&handle);
}

/// Warns of the handles that are still live after `MPI_Finalize`, unless a session is open and may yet free them.
pub(crate) fn report() {
    if process::get().is_ok() {
        return;
    }
    let lines = summary(live().values().map(|(noun, site)| format!("{noun} from {site}")));
    if !lines.is_empty() {
        misuse::warn(format_args!("handles were not freed before MPI_Finalize:{lines}"));
    }
}

/// One line for each distinct origin, with the number of its handles.
fn summary(origins: impl Iterator<Item = String>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for origin in origins.filter(|origin| !EXEMPT.iter().any(|call| origin.contains(call))) {
        *counts.entry(origin).or_default() += 1;
    }
    let lines = counts.iter().take(MOST_SHOWN).map(|(origin, count)| format!("\n  {count} x {origin}"));
    lines.chain((counts.len() > MOST_SHOWN).then(|| "\n  and more".into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_summary_counts_by_origin_and_omits_handles_that_need_no_free() {
        let origins = ["group from A", "datatype from MPI_Type_create_f90_real", "group from A"];
        assert_eq!(summary(origins.into_iter().map(String::from)), "\n  2 x group from A");
        assert!(summary((0..9).map(|n| n.to_string())).ends_with("\n  1 x 4\n  and more"));
    }
}
