//! A number that the members of a communicator add to, with no help from each other's programs.
//!
//! It lies in shared memory if it can. Otherwise rank 0 keeps it, and the others add to it by active message: a packet
//! holds the amount, and the reply holds the old value.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use rmpi_transport::{LANES, Region};

use crate::base::buffer::Buffer;
use crate::base::lock::hold;
use crate::comm::Comm;
use crate::pt2pt::active_message::{self, Dispatcher, Handler, Protocol, Registration};
use crate::pt2pt::channel::{Channel, Mode};
use crate::runtime::request::Request;
use crate::runtime::{engine, process};
use crate::{Rank, Result, Tag, error};

const BYTES: usize = size_of::<u64>();
const NOUN: &str = "the shared file pointer";
/// The tag of replies, in the communicator's context.
const REPLY: Tag = Tag(1);

/// It starts at 0, and wraps.
pub(super) enum Counter {
    /// There is no other member.
    Private(AtomicU64),
    /// All members share memory, and rank 0 had a spare word there. It alone has the word's index.
    Word(&'static AtomicU64, Option<usize>),
    /// All share memory, and it had none.
    Shared(Region),
    /// They do not, and this is rank 0.
    Served(Arc<AtomicU64>, Mutex<Option<Registration<Server>>>),
    /// They do not, and this is another rank.
    Remote(Client),
}

pub(super) struct Server {
    value: Arc<AtomicU64>,
    replies: Channel,
}

impl Handler for Server {
    const PROTOCOL: Protocol = Protocol::Counter;

    fn dispatchers() -> &'static [Dispatcher<Server>; LANES] {
        static DISPATCHERS: [Dispatcher<Server>; LANES] = [const { Dispatcher::new() }; LANES];
        &DISPATCHERS
    }

    async fn serve(&mut self, origin: Rank, packet: &[u8]) -> Result<()> {
        let amount = packet.try_into().map(u64::from_ne_bytes).map_err(|_| {
            error!(
                Intern,
                "rank {origin} of a file sent {} bytes to add to {NOUN}, not {BYTES}",
                packet.len()
            )
        })?;
        let old = self.value.fetch_add(amount, SeqCst).to_ne_bytes();
        // SAFETY: `old` is part of this future, which the dispatcher polls until the send is done.
        let sending =
            unsafe { self.replies.isend(Buffer::bytes(old.as_ptr(), BYTES), origin, REPLY, Mode::Standard) }?;
        sending.await.map(drop)
    }
}

pub(super) struct Client {
    packets: Channel,
    /// The number of rank 0's server.
    number: Tag,
    replies: Channel,
    /// Held while a thread starts its send and its receive. Replies come in the order of the packets, so the receives
    /// must be posted in that order too.
    order: Mutex<()>,
}

impl Client {
    fn fetch_add(&self, amount: u64) -> Result<u64> {
        let (amount, mut old) = (amount.to_ne_bytes(), [0; BYTES]);
        let order = hold(&self.order);
        // SAFETY: both arrays are locals, and each transfer that has started is waited for before this returns.
        let (sending, receiving) = unsafe {
            let sending = self.packets.isend(
                Buffer::bytes(amount.as_ptr(), BYTES),
                Rank(0),
                self.number,
                Mode::Standard,
            )?;
            (sending, self.replies.irecv(Buffer::bytes(old.as_mut_ptr(), BYTES), Rank(0), REPLY))
        };
        drop(order);
        sending.wait().and(receiving.and_then(Request::wait))?;
        Ok(u64::from_ne_bytes(old))
    }
}

impl Counter {
    /// Collective, and fails on all members or none. It takes over the point-to-point context of `comm`.
    pub fn new(comm: &Comm) -> Result<Counter> {
        let (process, replies) = (process::get()?, comm.internal_channel());
        if comm.size() == 1 {
            return Ok(Counter::Private(AtomicU64::new(0)));
        }
        if comm.group().peers().iter().all(|&peer| process.shares_memory(peer)) {
            let (fabric, owner) = (&engine::get().fabric, comm.group().peers()[0]);
            let claimed = (comm.rank() == Rank(0)).then(|| fabric.claim_word()).flatten();
            if let [number @ (1..)] = comm.coll().maximum([claimed.map_or(0, |index| index as u64 + 1)])? {
                let word = fabric.word(owner, number as usize - 1).expect("rank 0 shares memory");
                return Ok(Counter::Word(word, claimed));
            }
            let region = comm.map_shared_region(BYTES);
            comm.allgather_or_fail(NOUN, region.as_ref().map(|_| 0_u8).map_err(Clone::clone))?;
            return Ok(Counter::Shared(region?));
        }
        rmpi_control::log!(debug, "the ranks of a file share no memory, so rank 0 serves {NOUN} by message");
        let value = Arc::new(AtomicU64::new(0));
        let serve = || {
            active_message::register(
                replies.lane(),
                Server { value: value.clone(), replies: replies.clone() },
            )
        };
        let server = (comm.rank() == Rank(0)).then(serve).transpose();
        let number = server.as_ref().map(|server| server.as_ref().map_or(0, |server| server.number().0));
        let number = Tag(comm.allgather_or_fail(NOUN, number.map_err(Clone::clone))?[0]);
        Ok(match server? {
            Some(server) => Counter::Served(value, Mutex::new(Some(server))),
            None => {
                let packets = Protocol::Counter.channel(&replies);
                Counter::Remote(Client { packets, number, replies, order: Mutex::new(()) })
            }
        })
    }

    /// Adds to it, and returns what it was.
    pub fn fetch_add(&self, amount: u64) -> Result<u64> {
        let value = match self {
            Counter::Private(value) => value,
            Counter::Word(value, _) => value,
            // SAFETY: `new` mapped the region with `BYTES` bytes at the start of a page, it stays mapped as long as
            // `self` lives, and every member touches it only through this atomic.
            Counter::Shared(region) => unsafe { AtomicU64::from_ptr(region.as_ptr().cast()) },
            Counter::Served(value, _) => value,
            Counter::Remote(client) => return client.fetch_add(amount),
        };
        Ok(value.fetch_add(amount, SeqCst))
    }

    /// Gives up its server or its word. No member may use it again.
    pub fn close(&self) {
        match self {
            Counter::Served(_, server) => {
                let server = hold(server).take();
                server.into_iter().for_each(Registration::unregister);
            }
            Counter::Word(_, Some(index)) => engine::get().fabric.release_word(*index),
            _ => {}
        }
    }
}
