//! The hints that steer collective access and data sieving.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Direction;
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

/// The default span of one sieved access. It should stay in the cache between the kernel's copy and ours.
const SIEVE_BUFFER: usize = 512 << 10;
/// The longest.
const LONGEST_SIEVE_BUFFER: u64 = 1 << 30;

/// The values of a hint that switches something.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    Automatic,
    Enable,
    Disable,
}

impl Choice {
    const NAMES: [(&str, Choice); 3] =
        [("automatic", Choice::Automatic), ("enable", Choice::Enable), ("disable", Choice::Disable)];

    fn named(name: &str) -> Option<Choice> {
        Choice::NAMES.iter().find(|row| row.0.eq_ignore_ascii_case(name.trim())).map(|row| row.1)
    }
}

/// In a collective call, rank 0's stripe and count apply.
#[derive(Clone, Copy)]
pub(super) struct Hints {
    pub aggregates: bool,
    pub stripe: u64,
    pub aggregators: u32,
    sieves_reads: Choice,
    pub sieves_writes: Choice,
    read_buffer: usize,
    write_buffer: usize,
}

impl Hints {
    pub fn new(comm: &Comm) -> Result<Hints> {
        let process = process::get()?;
        let hosts: HashSet<_> = comm.group().peers().iter().map(|&peer| process.host_of(peer)).collect();
        // Different jobs count hosts differently.
        let hosts = if process.spans_jobs(comm.group().peers()) { 1 } else { hosts.len() };
        let aggregators = comm.size().min(hosts * AGGREGATORS_PER_HOST) as u32;
        Ok(Hints {
            aggregates: true,
            stripe: STRIPE.load(Relaxed),
            aggregators,
            sieves_reads: Choice::Automatic,
            sieves_writes: Choice::Automatic,
            read_buffer: SIEVE_BUFFER,
            write_buffer: SIEVE_BUFFER,
        })
    }

    /// The longest span to sieve at a time, which is 0 if there is to be no sieving.
    pub fn sieve_buffer(&self, direction: Direction) -> usize {
        let (choice, len) = match direction {
            Direction::Read => (self.sieves_reads, self.read_buffer),
            Direction::Write => (self.sieves_writes, self.write_buffer),
        };
        if choice == Choice::Disable { 0 } else { len }
    }

    /// Takes the hints that make sense, and ignores the rest.
    pub fn update(&mut self, info: &Info, ranks: usize) {
        let number = |key| info.get(key)?.parse::<u64>().ok().filter(|&number| number > 0);
        self.aggregates = info.flag("collective_buffering").unwrap_or(self.aggregates);
        self.stripe = number("cb_buffer_size").map_or(self.stripe, |len| len.min(LONGEST_STRIPE));
        self.aggregators =
            number("cb_nodes").map_or(self.aggregators, |count| count.min(ranks as u64) as u32);
        let choice = |key| Choice::named(&info.get(key)?);
        let buffer = |key| number(key).map(|len| len.min(LONGEST_SIEVE_BUFFER) as usize);
        self.sieves_reads = choice("romio_ds_read").unwrap_or(self.sieves_reads);
        self.sieves_writes = choice("romio_ds_write").unwrap_or(self.sieves_writes);
        self.read_buffer = buffer("ind_rd_buffer_size").unwrap_or(self.read_buffer);
        self.write_buffer = buffer("ind_wr_buffer_size").unwrap_or(self.write_buffer);
    }

    pub fn report(&self, info: &Info) -> Result<()> {
        info.set("collective_buffering", self.aggregates.to_string())?;
        info.set("cb_buffer_size", self.stripe.to_string())?;
        info.set("romio_ds_read", Choice::NAMES[self.sieves_reads as usize].0)?;
        info.set("romio_ds_write", Choice::NAMES[self.sieves_writes as usize].0)?;
        info.set("ind_rd_buffer_size", self.read_buffer.to_string())?;
        info.set("ind_wr_buffer_size", self.write_buffer.to_string())?;
        info.set("cb_nodes", self.aggregators.to_string())
    }
}
