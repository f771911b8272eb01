//! The target's side of operations that travel as messages.
//!
//! A server carries out one record at a time, which keeps accumulations in order. It waits only for messages
//! that the origin has already started, and never for a lock: those who must wait for one stand in a queue.
//!
//! It trusts nothing in a record. What a correct origin could not have known to be wrong is refused, and becomes
//! an error there. Anything else that is wrong is returned as an error here, before it has touched the window.
//!
//! `failure` has what it does when a member dies.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use rmpi_datatype::{Datatype, Primitive};
use rmpi_transport::LANES;
use zerocopy::{FromBytes, IntoBytes};

use super::accumulate::UpdateOp;
use super::local::LocalWindow;
use super::outbox::Outboxes;
use super::rwlock::{LockType, RwLock, Waiter};
use super::wire::{COMPLETED, FENCED, Grant, Header, LOCK_REPLY, Opcode, PAYLOAD, REPLY, Refusal};
use crate::base::buffer::Buffer;
use crate::base::hash::FastMap;
use crate::base::memory;
use crate::pt2pt::active_message::{Dispatcher, Handler, Protocol};
use crate::pt2pt::channel::{Channel, Mode};
use crate::runtime::failures::{self, unless_interrupted};
use crate::{Class, Error, Rank, Result, ensure, error};

mod failure;
#[cfg(all(test, not(loom)))]
mod tests;

pub(super) struct Server {
    /// Absent if every member reaches the memory directly, and only locks are served.
    local_window: Option<Arc<LocalWindow>>,
    channel: Channel,
    lock: RwLock,
    /// What each origin holds or waits for.
    claims: FastMap<Rank, LockType>,
    /// Those who wait for the lock, oldest first.
    queue: Vec<(Rank, Waiter)>,
    /// Who asked for the lock last, and who has a lease on it that has not been recalled.
    last_claimant: Option<Rank>,
    lessees: Vec<Rank>,
    /// This process's outboxes, once the window has been made.
    outboxes: Arc<OnceLock<Arc<Outboxes>>>,
    /// The origins that have reached a fence which others have not, and the packets that they have sent since.
    fenced: Vec<Rank>,
    held_back: VecDeque<(Rank, Vec<u8>)>,
    /// For each origin, the first access that was refused since its last ack.
    refused: FastMap<Rank, (isize, Refusal)>,
    /// The last datatype that came, and its description. Loops repeat theirs.
    layout: Option<(Vec<u8>, Datatype)>,
    /// The members that have died.
    lost: Vec<Rank>,
    /// One of them had the exclusive lock.
    is_lock_broken: bool,
    /// The window has been freed here, and other members may still use it.
    is_closed: bool,
}

/// Memory of the server's own, and the buffer that names it.
fn scratch(len: usize) -> Option<(Vec<u8>, Buffer)> {
    let mut bytes = memory::with_capacity(len).ok()?;
    let buffer = Buffer::bytes(bytes.as_mut_ptr(), len);
    Some((bytes, buffer))
}

#[cold]
fn malformed(origin: Rank, fault: impl std::fmt::Display) -> Error {
    error!(Intern, "rank {origin} of a window sent {fault}. Run with --checksum to see if data is damaged")
}

impl Handler for Server {
    const PROTOCOL: Protocol = Protocol::Window;

    fn dispatchers() -> &'static [Dispatcher<Server>; LANES] {
        static DISPATCHERS: [Dispatcher<Server>; LANES] = [const { Dispatcher::new() }; LANES];
        &DISPATCHERS
    }

    async fn serve(&mut self, origin: Rank, packet: &[u8]) -> Result<()> {
        if origin.0 as usize >= self.channel.peers().len() {
            return Err(malformed(origin, "a packet, but the window has no such rank"));
        }
        if self.lost.contains(&origin) {
            return Ok(());
        }
        // An origin that has yet to reach the fence may be waiting for a recalled lock.
        if self.fenced.contains(&origin) && packet != Header::new(Opcode::Recall).as_bytes() {
            self.held_back.push_back((origin, packet.to_vec()));
            return Ok(());
        }
        let was_fencing = !self.fenced.is_empty();
        self.execute_all(origin, packet).await?;
        if was_fencing && self.fenced.is_empty() {
            // No origin has sent more than its next fence, which it cannot leave before this process has reached it.
            self.execute_held_back().await?;
        }
        Ok(())
    }

    async fn note_failures(&mut self) -> Result<()> {
        self.go_on_without_the_dead().await
    }

    fn has_timeout(&self) -> bool {
        self.queue.iter().any(|(_, waiter)| waiter.has_timeout())
    }

    fn poll_timeout(&mut self) -> Result<()> {
        self.grant()
    }
}

impl Server {
    pub fn new(
        local_window: Option<Arc<LocalWindow>>,
        channel: Channel,
        outboxes: Arc<OnceLock<Arc<Outboxes>>>,
    ) -> Server {
        let (lock, claims, queue, last_claimant, lessees, fenced, held_back, refused) = Default::default();
        Server {
            local_window,
            channel,
            lock,
            claims,
            queue,
            last_claimant,
            lessees,
            outboxes,
            fenced,
            held_back,
            refused,
            layout: None,
            lost: Vec::new(),
            is_lock_broken: false,
            is_closed: false,
        }
    }

    async fn execute_held_back(&mut self) -> Result<()> {
        while let Some((origin, packet)) = self.held_back.pop_front() {
            unless_interrupted(self.execute_all(origin, &packet).await)?;
        }
        Ok(())
    }

    /// Carries out the records of a packet.
    async fn execute_all(&mut self, origin: Rank, mut packet: &[u8]) -> Result<()> {
        while !packet.is_empty() {
            let unreadable = || malformed(origin, "a record that cannot be read");
            let (header, after) = Header::read_from_prefix(packet).map_err(|_| unreadable())?;
            let (body, after) =
                after.split_at_checked(header.inline_len().unwrap_or(0)).ok_or_else(unreadable)?;
            self.execute(origin, header.opcode().ok_or_else(unreadable)?, header, body).await?;
            packet = after;
        }
        Ok(())
    }

    async fn execute(&mut self, origin: Rank, opcode: Opcode, header: Header, body: &[u8]) -> Result<()> {
        let waiting = |queue: &[(Rank, Waiter)]| queue.iter().position(|entry| entry.0 == origin);
        match opcode {
            Opcode::Put | Opcode::Get => self.access(origin, None, header, body).await,
            Opcode::Update(update_op) => self.access(origin, Some(update_op), header, body).await,
            Opcode::Flush => self.send_ack(origin).await,
            Opcode::Lock(_) | Opcode::TryToShare if self.is_lock_broken => {
                self.send_grant(origin, Grant::Broken)
            }
            Opcode::Lock(kind) => {
                // A lessee that died between two epochs would break an exclusive lock for no reason.
                let may_lease = self.last_claimant == Some(origin)
                    && (kind == LockType::Shared || !failures::is_tolerated())
                    && self.queue.is_empty()
                    && self.outboxes.get().is_some();
                self.claim(origin, kind)?;
                if self.lock.try_lock(kind) {
                    self.lessees.extend(may_lease.then_some(origin));
                    return self.send_grant(origin, if may_lease { Grant::Leased } else { Grant::Granted });
                }
                self.recall_leases()?;
                self.queue.push((origin, self.lock.enqueue(kind)));
                self.grant()
            }
            Opcode::TryToShare => {
                self.claim(origin, LockType::Shared)?;
                let granted = self.lock.try_lock(LockType::Shared);
                if !granted {
                    self.recall_leases()?;
                }
                self.send_lock_reply(origin, granted)
            }
            Opcode::Withdraw => match waiting(&self.queue) {
                Some(at) if self.queue[at].1.kind() == LockType::Shared => {
                    let granted = self.lock.withdraw(self.queue.remove(at).1);
                    self.send_lock_reply(origin, granted)
                }
                Some(_) => Err(malformed(origin, "a withdrawal of an exclusive lock")),
                // The lock was granted while this record was on its way.
                None => Ok(()),
            },
            Opcode::Unlock(kind) => {
                if self.claims.remove(&origin) != Some(kind) || waiting(&self.queue).is_some() {
                    return Err(malformed(origin, "an unlock for a lock that it does not hold"));
                }
                self.lock.unlock(kind);
                self.lessees.retain(|&lessee| lessee != origin);
                self.grant()?;
                self.send_ack(origin).await
            }
            Opcode::Recall => {
                let outboxes =
                    self.outboxes.get().ok_or_else(|| malformed(origin, "a recall of no lease"))?;
                outboxes.on_recall(origin)
            }
            Opcode::Complete => self.channel.signal_self(origin, COMPLETED),
            Opcode::Fence => {
                self.fenced.push(origin);
                if self.fenced.len() + 1 >= self.channel.peers().len() || !self.lost.is_empty() {
                    self.fenced.clear();
                }
                self.channel.signal_self(origin, FENCED)
            }
        }
    }

    fn claim(&mut self, origin: Rank, kind: LockType) -> Result<()> {
        self.last_claimant = Some(origin);
        let earlier = self.claims.insert(origin, kind);
        earlier.map_or(Ok(()), |_| Err(malformed(origin, "a second request for the lock")))
    }

    fn recall_leases(&mut self) -> Result<()> {
        let Some(outboxes) = self.outboxes.get() else { return Ok(()) };
        self.lessees.drain(..).try_for_each(|lessee| outboxes.recall(lessee))
    }

    /// Gives the lock to each waiter whose turn has come.
    fn grant(&mut self) -> Result<()> {
        while let Some(index) = self.queue.iter_mut().position(|(_, waiter)| self.lock.attempt(waiter)) {
            let (origin, waiter) = self.queue.remove(index);
            if self.lost.contains(&origin) {
                // A writer's ticket cannot be withdrawn, so the dead take their turn too.
                self.lock.unlock(waiter.kind());
            } else {
                self.send_lock_reply(origin, true)?;
            }
        }
        Ok(())
    }

    fn send_lock_reply(&mut self, origin: Rank, granted: bool) -> Result<()> {
        if !granted {
            self.claims.remove(&origin);
        }
        self.send_grant(origin, if granted { Grant::Granted } else { Grant::Refused })
    }

    fn send_grant(&self, origin: Rank, grant: Grant) -> Result<()> {
        let reply = Buffer::EMPTY.with_signature(grant as u32);
        // SAFETY: the buffer is empty.
        unsafe { self.channel.isend(reply, origin, LOCK_REPLY, Mode::Standard) }?.free()
    }

    async fn reply(&self, origin: Rank, buffer: Buffer) -> Result<()> {
        // SAFETY: the buffer is the window's memory, which this server keeps alive, or a local of the calling future.
        // The dispatcher polls that future to its end, so the send is awaited.
        unsafe { self.channel.isend(buffer, origin, REPLY, Mode::Standard) }?.await.map(drop)
    }

    async fn send_ack(&mut self, origin: Rank) -> Result<()> {
        let Some((offset, why)) = self.refused.remove(&origin) else {
            return self.reply(origin, Buffer::EMPTY).await;
        };
        let offset = offset.as_bytes();
        self.reply(origin, Buffer::bytes(offset.as_ptr(), offset.len()).with_signature(why as u32)).await
    }

    /// Fills a buffer with the origin's next separate payload.
    async fn receive(&self, origin: Rank, buffer: Buffer) -> Result<()> {
        let len = buffer.len();
        // SAFETY: the buffer is a checked part of the window, or scratch memory of the calling future. The dispatcher
        // polls that future to its end, so the receive is awaited.
        let came = unsafe { self.channel.irecv(buffer, origin, PAYLOAD) }?.await?.bytes;
        if came == len {
            Ok(())
        } else {
            Err(malformed(origin, format_args!("{came} bytes in place of {len}")))
        }
    }

    async fn discard(&self, origin: Rank) -> Result<()> {
        let discarded = self.receive(origin, Buffer::EMPTY).await;
        discarded.or_else(|error| if error.class() == Class::Truncate { Ok(()) } else { Err(error) })
    }

    /// The memory that a record names, or `None` if a dynamic window has not attached it.
    fn locate(&mut self, origin: Rank, header: Header, description: &[u8]) -> Result<Option<Buffer>> {
        let Header { offset, count, .. } = header;
        let local_window =
            self.local_window.as_ref().ok_or_else(|| malformed(origin, "data for shared memory"))?;
        let layout = match &mut self.layout {
            _ if description.is_empty() => &Primitive::Byte.into(),
            Some((last, layout)) if last == description => &*layout,
            last => &last.insert((description.to_vec(), Datatype::from_bytes(description)?)).1,
        };
        let target = local_window.locate(offset, count, layout);
        ensure!(
            target.is_some() || local_window.attached.is_some(),
            RmaRange,
            "rank {origin} of a window sent an access to {count} x {} bytes at offset {offset}, which leaves \
             the {} bytes that the window has here",
            layout.size(),
            local_window.size
        );
        Ok(target)
    }

    /// Carries out a put or a get, or with an `update_op` an accumulation.
    async fn access(
        &mut self,
        origin: Rank,
        update_op: Option<UpdateOp>,
        header: Header,
        body: &[u8],
    ) -> Result<()> {
        if self.is_closed {
            return self.refuse_as_closed(origin, header).await;
        }
        let (fetches, len) = (header.fetches != 0, header.operand_len);
        let (target, operand) = if header.inline_len().is_some() {
            let (description, operand) = body.split_at(header.layout_len);
            (self.locate(origin, header, description)?, operand)
        } else {
            let Some((mut description, room)) = scratch(header.layout_len) else {
                self.discard(origin).await?;
                return self.refuse(origin, header, Refusal::NoMemory).await;
            };
            if header.layout_len > 0 {
                self.receive(origin, room).await?;
            }
            // SAFETY: `receive` has filled that many bytes.
            unsafe { description.set_len(header.layout_len) };
            (self.locate(origin, header, &description)?, body)
        };
        let Some(target) = target else { return self.refuse(origin, header, Refusal::Unattached).await };
        let room = target.len();
        if !update_op.map_or(len <= room, |update_op| update_op.suits(len, room)) {
            return Err(malformed(origin, format_args!("{len} bytes that do not suit a target of {room}")));
        }
        let is_separate = header.has_separate_operand();
        let Some(update_op) = update_op else {
            return match (fetches, is_separate) {
                (true, _) => self.reply(origin, target).await,
                (_, true) => self.receive(origin, target.window(0, len)).await,
                _ => {
                    // SAFETY: `locate` has found the target in the window, and the operand fits it.
                    unsafe { target.unpack(0, operand.as_ptr(), operand.len()) };
                    Ok(())
                }
            };
        };
        let both = scratch(if is_separate { len } else { 0 }).zip(scratch(if fetches { room } else { 0 }));
        let Some(((_arrived, arriving), (_old, result))) = both else {
            return self.refuse(origin, header, Refusal::NoMemory).await;
        };
        if is_separate {
            self.receive(origin, arriving.clone()).await?;
        }
        let operand = if is_separate { arriving } else { Buffer::bytes(operand.as_ptr(), operand.len()) };
        // SAFETY: `locate` has found the target in the window, and `suits` has checked the operand against it.
        let apply = || unsafe { update_op.apply(&target, &operand, Some(&result)) };
        let local_window = self.local_window.as_ref().expect("`locate` has used it");
        local_window.control().guarded(local_window, apply);
        if fetches { self.reply(origin, result).await } else { Ok(()) }
    }

    /// Refuses an access whose operand has not been received.
    async fn refuse(&mut self, origin: Rank, header: Header, why: Refusal) -> Result<()> {
        if header.has_separate_operand() {
            self.discard(origin).await?;
        }
        if header.fetches != 0 {
            return self.reply(origin, Buffer::EMPTY.with_signature(why as u32)).await;
        }
        self.refused.entry(origin).or_insert((header.offset, why));
        Ok(())
    }
}
