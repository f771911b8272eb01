//! The hints that steer collective access.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Result;
use crate::base::info::Info;
use crate::comm::Comm;
use crate::runtime::process;

/// The default stripe. A longer one makes fewer system calls and rounds, and keeps fewer aggregators busy.
pub static STRIPE: AtomicU64 = AtomicU64::new(4 << 20);
/// The longest stripe, whose offsets must fit in 32 bits with room to spare.
pub const LONGEST_STRIPE: u64 = 1 << 30;
/// More aggregators share the copying, and each of them costs every rank a message in each round.
pub const AGGREGATORS_PER_HOST: usize = 4;

/// In a collective call, rank 0's stripe and count apply.
#[derive(Clone, Copy)]
pub(super) struct Hints {
    pub aggregates: bool,
    pub stripe: u64,
    pub aggregators: u32,
}

impl Hints {
    pub fn new(comm: &Comm) -> Result<Hints> {
        let process = process::get()?;
        let hosts: HashSet<_> = comm.group().peers().iter().map(|&peer| process.host_of(peer)).collect();
        // Different jobs count hosts differently.
        let hosts = if process.spans_jobs(comm.group().peers()) { 1 } else { hosts.len() };
        let aggregators = comm.size().min(hosts * AGGREGATORS_PER_HOST) as u32;
        Ok(Hints { aggregates: true, stripe: STRIPE.load(Relaxed), aggregators })
    }

    /// Takes the hints that make sense, and ignores the rest.
    pub fn update(&mut self, info: &Info, ranks: usize) {
        let number = |key| info.get(key)?.parse::<u64>().ok().filter(|&number| number > 0);
        self.aggregates = info.flag("collective_buffering").unwrap_or(self.aggregates);
        self.stripe = number("cb_buffer_size").map_or(self.stripe, |len| len.min(LONGEST_STRIPE));
        self.aggregators =
            number("cb_nodes").map_or(self.aggregators, |count| count.min(ranks as u64) as u32);
    }

    pub fn report(&self, info: &Info) -> Result<()> {
        info.set("collective_buffering", self.aggregates.to_string())?;
        info.set("cb_buffer_size", self.stripe.to_string())?;
        info.set("cb_nodes", self.aggregators.to_string())
    }
}
