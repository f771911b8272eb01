//! The target's side of operations that travel as messages.
//!
//! A server carries out one record at a time, which keeps accumulations in order. It waits only for messages
//! that the origin has already started, and never for a lock: those who must wait for one stand in a queue.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rmpi_datatype::{Datatype, Primitive};
use zerocopy::{FromBytes, IntoBytes};

use super::accumulate::Change;
use super::control::{Claim, LockType};
use super::home::Home;
use super::wire::{ENCLOSURE, Header, Order, PACKET, RECORDS, REPLY, VERDICT};
use crate::buffer::{Buffer, reserve};
use crate::channel::{Channel, Mode};
use crate::status::Status;
use crate::{Class, Rank, Result, error};

struct Server<'a> {
    home: &'a Home,
    channel: &'a Channel,
    /// Those who wait for the lock, oldest first.
    queue: Vec<(Rank, Claim<'a>)>,
    /// For each origin, the first address that was refused since its last receipt.
    refused: HashMap<Rank, isize>,
    /// The last datatype that came, and its description. Loops repeat theirs.
    layout: Option<(Vec<u8>, Datatype)>,
}

/// Serves a window until its home says to stop. No call could return a failure here, so it ends the job.
pub(super) async fn serve(home: Arc<Home>, channel: Channel) -> Result<()> {
    let mut server =
        Server { home: &home, channel: &channel, queue: Vec::new(), refused: HashMap::new(), layout: None };
    let mut packet = vec![0; PACKET];
    loop {
        let status = server.next_packet(&mut packet).await?;
        if status.cancelled {
            return Ok(());
        }
        let mut rest = &packet[..status.bytes];
        while !rest.is_empty() {
            let unreadable = || error!(Intern, "rank {} sent a record that cannot be read", status.source);
            let (header, after) = Header::read_from_prefix(rest).map_err(|_| unreadable())?;
            let (body, after) =
                after.split_at_checked(header.inline_len().unwrap_or(0)).ok_or_else(unreadable)?;
            server.obey(status.source, header.order().ok_or_else(unreadable)?, header, body).await?;
            rest = after;
        }
    }
}

/// Memory of the server's own, and the buffer that names it.
fn scratch(len: usize) -> Result<(Vec<u8>, Buffer)> {
    let mut bytes = reserve(len)?;
    let buffer = Buffer::bytes(bytes.as_mut_ptr(), len);
    Ok((bytes, buffer))
}

// A server is polled to its end and never dropped early, so every buffer below outlives its request.
impl Server<'_> {
    async fn next_packet(&mut self, packet: &mut [u8]) -> Result<Status> {
        let buffer = Buffer::bytes(packet.as_mut_ptr(), packet.len());
        // SAFETY: see above.
        let request = unsafe { self.channel.irecv(buffer, Rank::ANY, RECORDS) }?;
        let mut arrival = std::pin::pin!(request);
        poll_fn(|context| {
            // A reader's courtesy ends with time alone.
            self.grant()?;
            if self.home.stopping.load(Relaxed) {
                arrival.cancel()?;
            }
            arrival.as_mut().poll(context)
        })
        .await
    }

    async fn obey(&mut self, origin: Rank, order: Order, header: Header, body: &[u8]) -> Result<()> {
        let control = self.home.control();
        match order {
            Order::Put | Order::Get => self.access(origin, None, header, body).await,
            Order::Update(change) => self.access(origin, Some(change), header, body).await,
            Order::Flush => self.send_receipt(origin).await,
            Order::Lock(kind) => {
                self.queue.push((origin, control.claim(kind)));
                self.grant()
            }
            Order::TryToShare { polite } => self.judge(origin, control.try_lock(LockType::Shared, polite)),
            Order::Unlock(kind) => {
                control.unlock(kind);
                self.grant()?;
                self.send_receipt(origin).await
            }
        }
    }

    /// Gives the lock to each waiter whose turn has come.
    fn grant(&mut self) -> Result<()> {
        while let Some(index) = self.queue.iter().position(|(_, claim)| claim.attempt()) {
            let (origin, _) = self.queue.remove(index);
            self.judge(origin, true)?;
        }
        Ok(())
    }

    fn judge(&self, origin: Rank, granted: bool) -> Result<()> {
        let verdict: &'static u8 = if granted { &1 } else { &0 };
        // SAFETY: the byte is a constant.
        unsafe { self.channel.isend(Buffer::bytes(verdict, 1), origin, VERDICT, Mode::Standard) }?.free()
    }

    async fn reply(&self, origin: Rank, buffer: Buffer) -> Result<()> {
        // SAFETY: see above.
        unsafe { self.channel.isend(buffer, origin, REPLY, Mode::Standard) }?.await.map(drop)
    }

    async fn send_receipt(&mut self, origin: Rank) -> Result<()> {
        let refused = self.refused.remove(&origin);
        let address = refused.as_slice().as_bytes();
        self.reply(origin, Buffer::bytes(address.as_ptr(), address.len())).await
    }

    async fn receive(&self, origin: Rank, buffer: Buffer) -> Result<()> {
        // SAFETY: see above.
        unsafe { self.channel.irecv(buffer, origin, ENCLOSURE) }?.await.map(drop)
    }

    async fn receive_bytes(&self, origin: Rank, len: usize) -> Result<Vec<u8>> {
        let (mut bytes, buffer) = scratch(len)?;
        if len > 0 {
            self.receive(origin, buffer).await?;
        }
        // SAFETY: the message has filled them.
        unsafe { bytes.set_len(len) };
        Ok(bytes)
    }

    fn locate(&mut self, header: Header, description: &[u8]) -> Result<Option<Buffer>> {
        if description.is_empty() {
            return Ok(self.home.locate(header.offset, header.count, &Primitive::Byte.into()));
        }
        let (_, layout) = match &mut self.layout {
            Some(last) if last.0 == description => last,
            last => last.insert((description.to_vec(), Datatype::from_bytes(description)?)),
        };
        Ok(self.home.locate(header.offset, header.count, layout))
    }

    /// Carries out a put or a get, or with a change an accumulation.
    async fn access(
        &mut self,
        origin: Rank,
        change: Option<Change>,
        header: Header,
        body: &[u8],
    ) -> Result<()> {
        let (fetches, inline) = (header.fetches != 0, header.inline_len().is_some());
        let (target, operand) = if inline {
            let (description, operand) = body.split_at(header.layout_len);
            (self.locate(header, description)?, operand)
        } else {
            let description = self.receive_bytes(origin, header.layout_len).await?;
            (self.locate(header, &description)?, body)
        };
        let enclosed = !inline && header.operand_len > 0;
        let Some(target) = target else { return self.refuse(origin, header, enclosed).await };
        let Some(change) = change else {
            return match (fetches, enclosed) {
                (true, _) => self.reply(origin, target).await,
                (_, true) => self.receive(origin, target).await,
                _ => {
                    // SAFETY: the target lies in the window, and the origin has checked that the operand fits.
                    unsafe { target.unpack(0, operand.as_ptr(), operand.len()) };
                    Ok(())
                }
            };
        };
        let arrived = self.receive_bytes(origin, if enclosed { header.operand_len } else { 0 }).await?;
        let operand =
            Buffer::bytes(if enclosed { arrived.as_ptr() } else { operand.as_ptr() }, header.operand_len);
        let (_old, result) = scratch(if fetches { target.len() } else { 0 })?;
        // SAFETY: the target lies in the window, and the origin has checked the operand against it.
        let apply = || unsafe { change.apply(&target, &operand, Some(&result)) };
        // Memory that is reached by messages has always been guarded, so no origin need be waited for.
        self.home.control().guarded(std::iter::empty(), apply);
        if fetches { self.reply(origin, result).await } else { Ok(()) }
    }

    async fn refuse(&mut self, origin: Rank, header: Header, enclosed: bool) -> Result<()> {
        if enclosed {
            let discarded = self.receive(origin, Buffer::EMPTY).await;
            discarded.or_else(|error| if error.class() == Class::Truncate { Ok(()) } else { Err(error) })?;
        }
        if header.fetches != 0 {
            return self.reply(origin, Buffer::EMPTY).await;
        }
        self.refused.entry(origin).or_insert(header.offset);
        Ok(())
    }
}
