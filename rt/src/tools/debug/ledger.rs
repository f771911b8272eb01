//! The requests that the program has yet to complete, and the memory that its receives hold.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use super::{Site, lock, misuse};
use crate::base::buffer::Buffer;

/// A receive is checked for overlap in its first so many runs of bytes.
const MOST_RUNS: usize = 1 << 16;

struct Ledger {
    issued: u64,
    requests: BTreeMap<u64, Site>,
    /// The end of each run that is being received into, and its request, by the run's start.
    runs: BTreeMap<usize, (usize, u64)>,
}

static LEDGER: Mutex<Ledger> =
    Mutex::new(Ledger { issued: 0, requests: BTreeMap::new(), runs: BTreeMap::new() });

/// An active request's place in the ledger, which it gives up when dropped.
pub struct Entry {
    number: u64,
    starts: Vec<usize>,
    pub site: Site,
}

impl Entry {
    /// For the call that this thread is in.
    pub fn open() -> Entry {
        let (site, mut ledger) = (Site::here(), lock(&LEDGER));
        ledger.issued += 1;
        let number = ledger.issued;
        ledger.requests.insert(number, site.clone());
        Entry { number, starts: Vec::new(), site }
    }

    /// Claims a receive's memory. Ends the job if another receive holds any of it.
    pub fn claim(&mut self, buffer: &Buffer) {
        let mut ledger = lock(&LEDGER);
        for Range { start, end } in buffer.runs(MOST_RUNS) {
            match ledger.runs.range(..end).next_back().filter(|(_, (until, _))| *until > start) {
                Some((&from, &(_, other))) => {
                    let (site, address) = (&self.site, from.max(start));
                    if other == self.number {
                        misuse(format_args!("the datatype of {site} would receive into {address:#x} twice"));
                    }
                    misuse(format_args!(
                        "receive buffers overlap at {address:#x}: that of {site}, and that of {}, which is still active",
                        ledger.requests[&other]
                    ));
                }
                None => ledger.runs.insert(start, (end, self.number)),
            };
            self.starts.push(start);
        }
    }

    pub fn release_memory(&mut self) {
        let mut ledger = lock(&LEDGER);
        self.starts.drain(..).for_each(|start| _ = ledger.runs.remove(&start));
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.release_memory();
        lock(&LEDGER).requests.remove(&self.number);
    }
}

/// Ends the job if a request is still active.
pub fn ensure_empty() {
    let ledger = lock(&LEDGER);
    if let Some(oldest) = ledger.requests.values().next() {
        let others = match ledger.requests.len() - 1 {
            0 => String::new(),
            count => format!(", nor were {count} others"),
        };
        misuse(format_args!(
            "the request of {oldest} was never completed before {}{others}. Wait for it, or free it",
            Site::here()
        ));
    }
}
