//! One tool's view of a performance variable, which it starts, stops and sets without affecting others.

use std::sync::atomic::Ordering::Relaxed;

use super::Pvar;

/// A sum starts stopped, at 0.
pub struct PvarHandle {
    pvar: &'static Pvar,
    value: u64,
    /// While it runs, the sum up to which `value` has counted.
    seen: Option<u64>,
}

impl PvarHandle {
    /// A view of `pvar`.
    pub fn new(pvar: &'static Pvar) -> PvarHandle {
        PvarHandle { pvar, value: 0, seen: None }
    }

    /// Whether it can be started, stopped and set.
    pub fn is_sum(&self) -> bool {
        !matches!(self.pvar, Pvar::Level(_))
    }

    /// The value.
    pub fn read(&mut self) -> u64 {
        self.run(self.seen.is_some());
        self.value
    }

    /// Starts or stops it.
    pub fn run(&mut self, running: bool) {
        match self.pvar {
            Pvar::Level(level) => self.value = level(),
            Pvar::Counter(total) | Pvar::Aggregate(total) => {
                let total = total.load(Relaxed);
                self.value = self.value.wrapping_add(total.wrapping_sub(self.seen.unwrap_or(total)));
                self.seen = running.then_some(total);
            }
        }
    }

    /// Sets a sum, and returns what it was.
    pub fn replace(&mut self, value: u64) -> u64 {
        self.read();
        std::mem::replace(&mut self.value, value)
    }
}
