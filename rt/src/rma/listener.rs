//! Receives the packets of all windows of one lane, and hands each to its window's server.
//!
//! There is one posted receive however many windows there are, so a window that gets no packets costs a poll
//! nothing, and does not lengthen the queue in which other messages look for their receives.

use std::future::poll_fn;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::hold;
use super::server::Server;
use super::wire::{PACKET, PACKETS};
use crate::base::buffer::Buffer;
use crate::base::status::Status;
use crate::pt2pt::channel::Channel;
use crate::runtime::engine::{RequestId, State};
use crate::runtime::progress;
use crate::{Rank, Result, Tag, error};

/// Values of [`Listener::awaited`] that name no receive: the listener needs every poll, or does not run.
const BUSY: u32 = 0;
const STOPPED: u32 = u32::MAX;

/// The servers of a lane. A window's number, which is the tag of its packets, is its place in `servers`.
struct Table {
    /// An entry is empty if it is vacant, or while its server is at work on a packet.
    servers: Vec<Option<Box<Server>>>,
    vacant: Vec<usize>,
    /// The servers that need polls with no packet, because time alone will give somebody their lock.
    timed: Vec<usize>,
    /// A thread waits for the server that is at work.
    wanted: bool,
}

pub(super) struct Listener {
    table: Mutex<Table>,
    /// The index of the receive whose completion is all that it waits for. It becomes `BUSY` before the next
    /// receive is posted, so the lane's lock shows the change to whichever thread completes that one.
    awaited: AtomicU32,
}

impl Listener {
    pub const fn new() -> Listener {
        let table = Table { servers: Vec::new(), vacant: Vec::new(), timed: Vec::new(), wanted: false };
        Listener { table: Mutex::new(table), awaited: AtomicU32::new(STOPPED) }
    }

    /// Whether a poll of [`run`](Self::run) might do something. It takes no lock.
    #[inline]
    pub fn has_work(&self) -> bool {
        match self.awaited.load(Relaxed) {
            STOPPED => false,
            BUSY => true,
            index => !RequestId::at(index).is_some_and(|slot| slot.is(State::Active)),
        }
    }

    /// Adds a server, and returns its number. The caller sees to it that [`run`](Self::run) is under way.
    pub fn add(&self, server: Server) -> Tag {
        let mut table = hold(&self.table);
        let number = table.vacant.pop().unwrap_or_else(|| {
            table.servers.push(None);
            table.servers.len() - 1
        });
        table.servers[number] = Some(Box::new(server));
        self.awaited.store(BUSY, Relaxed);
        Tag(number as i32)
    }

    /// Drops a server, unless it is at work. Then the caller's process is woken when it has finished.
    pub fn remove(&self, number: Tag) -> bool {
        let (mut table, number) = (hold(&self.table), number.0 as usize);
        if table.servers[number].take().is_none() {
            table.wanted = true;
            return false;
        }
        table.vacant.push(number);
        table.timed.retain(|&other| other != number);
        self.awaited.store(BUSY, Relaxed);
        true
    }

    /// Serves packets until no server is left. It must be polled to its end, and not while a server is added
    /// or removed.
    pub async fn run(&self, lane: usize) -> Result<()> {
        let (channel, mut packet) = (Channel::new(PACKETS, lane, Rank(0), Arc::new([])), vec![0; PACKET]);
        loop {
            let Status { source, tag, bytes, cancelled, .. } = self.receive(&channel, &mut packet).await?;
            if cancelled {
                self.awaited.store(STOPPED, Relaxed);
                return Ok(());
            }
            let number = tag.0 as usize;
            let server = hold(&self.table).servers.get_mut(number).and_then(Option::take);
            let mut server = server
                .ok_or_else(|| error!(Win, "rank {source} of a window sent to it after it was freed"))?;
            server.serve(source, &packet[..bytes]).await?;
            let mut table = hold(&self.table);
            if server.has_timeout() && !table.timed.contains(&number) {
                table.timed.push(number);
            }
            table.servers[number] = Some(server);
            if std::mem::take(&mut table.wanted) {
                progress::wake_threads();
            }
        }
    }

    /// Waits for a packet. The receive is cancelled when no server is left.
    async fn receive(&self, channel: &Channel, packet: &mut [u8]) -> Result<Status> {
        // SAFETY: `run` is polled to its end, so the packet outlives the request.
        let request =
            unsafe { channel.irecv(Buffer::bytes(packet.as_mut_ptr(), packet.len()), Rank::ANY, Tag::ANY) }?;
        let (index, mut arrival) = (request.innermost().index(), std::pin::pin!(request));
        poll_fn(|context| {
            let mut table = hold(&self.table);
            let Table { servers, vacant, timed, .. } = &mut *table;
            for number in std::mem::take(timed) {
                let server = servers[number].as_mut().expect("no server is at work");
                server.grant()?;
                timed.extend(server.has_timeout().then_some(number));
            }
            if vacant.len() == servers.len() {
                arrival.cancel()?;
            }
            let arrived = arrival.as_mut().poll(context);
            self.awaited.store(if arrived.is_pending() && timed.is_empty() { index } else { BUSY }, Relaxed);
            arrived
        })
        .await
    }
}
