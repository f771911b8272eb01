//! A number that the members of a communicator add to, with no help from each other's programs.
//!
//! It is a window of one word at rank 0, with only what that needs: in particular, no other member runs a server.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use rmpi_datatype::{Operator, Primitive};
use rmpi_transport::Region;

use super::accumulate::Change;
use super::create::{agree, channel_of};
use super::local::{Allocation, LocalWindow};
use super::outbox::{Outboxes, Spot};
use super::server::Server;
use super::service::{self, Registration};
use super::wire::Order;
use super::{hold, sharing};
use crate::base::buffer::Buffer;
use crate::comm::Comm;
use crate::runtime::process;
use crate::{Rank, Result, Tag};

const BYTES: usize = size_of::<u64>();
const ADD: Change = Change::Combine(Operator::Sum, Primitive::U64);
const NOUN: &str = "the shared file pointer";

/// It starts at 0, and wraps.
pub(crate) struct Counter(Place);

enum Place {
    /// There is no other member.
    Private(AtomicU64),
    /// All members share memory.
    Shared(Region),
    /// They do not, and this is rank 0.
    Served(Arc<LocalWindow>, Mutex<Option<Registration>>),
    /// They do not, and this is another rank.
    Remote(Outboxes),
}

impl Counter {
    /// Collective, and fails on all members or none. It takes over the point-to-point context of `comm`.
    pub fn new(comm: &Comm) -> Result<Counter> {
        let (process, channel) = (process::get()?, channel_of(comm));
        if comm.size() == 1 {
            return Ok(Counter(Place::Private(AtomicU64::new(0))));
        }
        if comm.group().peers().iter().all(|&peer| process.shares_memory(peer)) {
            let region = sharing::map(comm, &channel, BYTES);
            agree(comm, NOUN, region.as_ref().map(|_| 0_u8).map_err(Clone::clone))?;
            return Ok(Counter(Place::Shared(region?)));
        }
        let serve = || {
            let allocation = Allocation::new(BYTES, BYTES)?;
            let base = allocation.base();
            // SAFETY: the allocation has that many bytes.
            unsafe { base.write_bytes(0, BYTES) };
            let local_window = Arc::new(LocalWindow::private(Rank(0), base, BYTES, Some(allocation)));
            Ok((local_window.clone(), service::start(Server::new(Some(local_window), channel.clone()))?))
        };
        let served: Result<_> = (comm.rank() == Rank(0)).then(serve).transpose();
        let number = served.as_ref().map(|it| it.as_ref().map_or(0, |(_, server)| server.number().0));
        let number = Tag(agree(comm, NOUN, number.map_err(Clone::clone))?[0]);
        Ok(Counter(match served? {
            Some((local_window, server)) => Place::Served(local_window, Mutex::new(Some(server))),
            None => Place::Remote(Outboxes::new(channel, [number], false)),
        }))
    }

    /// Adds to it, and returns what it was.
    pub fn fetch_add(&self, amount: u64) -> Result<u64> {
        let mut old = 0_u64;
        let operand = Buffer::bytes((&raw const amount).cast(), BYTES);
        let result = Buffer::bytes((&raw mut old).cast(), BYTES);
        match &self.0 {
            Place::Private(word) => return Ok(word.fetch_add(amount, SeqCst)),
            Place::Shared(region) => {
                // SAFETY: the region is one aligned word, which every member uses only here.
                return Ok(unsafe { AtomicU64::from_ptr(region.as_ptr().cast()) }.fetch_add(amount, SeqCst));
            }
            Place::Served(local_window, _) => {
                // SAFETY: each buffer is one live word, and the server takes the same guard.
                let add = || unsafe {
                    ADD.apply(&Buffer::bytes(local_window.base, BYTES), &operand, Some(&result))
                };
                local_window.control().guarded(std::iter::empty(), add);
            }
            Place::Remote(outboxes) => {
                let spot = Spot { rank: Rank(0), offset: 0, count: 1, layout: &Primitive::U64.into() };
                // SAFETY: both words live until the flush has returned.
                unsafe { outboxes.issue(Order::Update(ADD), spot, &operand, Some(&result)) }?;
                outboxes.flush(0..1, false)?;
            }
        }
        Ok(old)
    }

    /// Stops serving it, once no member will use it again.
    pub fn retire(&self) {
        if let Place::Served(_, server) = &self.0
            && let Some(server) = hold(server).take()
        {
            server.retire();
        }
    }
}
