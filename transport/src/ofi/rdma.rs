//! RDMA transfers, which are posted in chunks as the provider has room.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rmpi_control::log;

use super::endpoint::{Descriptor, Registration};
use super::{Ofi, Purpose, sys};
use crate::Peer;
use crate::rdma::{Direction, Exposure, Rdma};

/// The longest chunk. Each that completes shows that a slow transfer is alive. Shorter ones slow the `tcp` provider.
const CHUNK: usize = 4 << 20;
/// The most chunks under way with one peer, so that one that stalls leaves room for the others.
const CHUNKS_EACH: u32 = 32;

/// Bytes that this process has started to read from others' memory, which `MPI_T` shows.
pub static BYTES_READ: AtomicU64 = AtomicU64::new(0);
/// The same for writes.
pub static BYTES_WRITTEN: AtomicU64 = AtomicU64::new(0);

struct Transfer {
    peer: Peer,
    /// What has yet to be posted.
    rest: Rdma,
    /// That of the local memory, if the provider needs one.
    registration: Option<Registration>,
    chunks: u32,
}

#[derive(Default)]
pub struct Transfers {
    all: Vec<Option<Transfer>>,
    vacant: Vec<usize>,
    /// The tokens of those that are complete, until a poll reports them.
    pub done: Vec<u32>,
}

impl Ofi {
    /// A failure costs only speed, since the caller then sends the bytes in frames.
    ///
    /// # Safety
    /// As for [`Endpoint::register`](super::Endpoint::register).
    unsafe fn register(&mut self, start: *const u8, len: usize, access: u64) -> Option<Registration> {
        // SAFETY: the caller provides the memory.
        let registered = unsafe { self.endpoint.register(start, len, access) };
        registered.inspect_err(|cause| log!(debug, "{len} bytes go without RDMA: {cause}")).ok()
    }

    /// # Safety
    /// As for [`Transport::expose`](crate::Transport::expose).
    pub(super) unsafe fn register_for_peers(
        &mut self,
        start: *mut u8,
        len: usize,
        writable: bool,
    ) -> Option<Exposure> {
        self.is_chosen.then_some(())?;
        let access = sys::FI_REMOTE_READ | if writable { sys::FI_REMOTE_WRITE } else { 0 };
        // SAFETY: the caller keeps the memory valid until the exposure is withdrawn.
        unsafe { self.register(start, len, access) }.map(|it| Exposure { id: it.id, start: it.start })
    }

    /// # Safety
    /// As for [`Transport::start_rdma`](crate::Transport::start_rdma).
    pub(super) unsafe fn start_transfer(&mut self, peer: Peer, rdma: Rdma) -> bool {
        let (access, counter) = match rdma.direction {
            Direction::Read => (sys::FI_READ, &BYTES_READ),
            Direction::Write => (sys::FI_WRITE, &BYTES_WRITTEN),
        };
        if !self.reaches(peer) || self.link(peer).failure.is_some() {
            return false;
        }
        let mut registration = None;
        if self.endpoint.needs_local_registration() && !self.endpoint.injects(&rdma) {
            // SAFETY: the caller keeps the memory valid until the transfer is done, which ends the registration.
            registration = unsafe { self.register(rdma.local, rdma.len, access) };
            if registration.is_none() {
                return false;
            }
        }
        counter.fetch_add(rdma.len as u64, Relaxed);
        let Transfers { all, vacant, .. } = &mut self.transfers;
        let index = vacant.pop().unwrap_or_else(|| {
            all.push(None);
            all.len() - 1
        });
        all[index] = Some(Transfer { peer, rest: rdma, registration, chunks: 0 });
        self.link(peer).transfers.push_back(index);
        self.watch_sends(peer);
        self.post_chunks(peer);
        true
    }

    /// Posts as many of a peer's chunks as there is room for. Returns whether there were any.
    pub(super) fn post_chunks(&mut self, peer: Peer) -> bool {
        let mut posted = false;
        loop {
            let link = &mut self.links[peer];
            let has_room = link.chunks < CHUNKS_EACH && link.failure.is_none();
            let (Some(&index), Some(address), true) = (link.transfers.front(), link.address, has_room) else {
                return posted;
            };
            let Transfer { rest, registration, chunks, .. } =
                self.transfers.all[index].as_mut().expect("a link lists only transfers that are under way");
            let len = rest.len.min(CHUNK).min(self.endpoint.message_limit);
            let descriptor = registration.as_ref().map_or(Descriptor::NONE, |it| it.descriptor);
            // SAFETY: whoever has started the transfer keeps its memory valid until it is done.
            match unsafe {
                self.endpoint.rdma(address, Rdma { len, ..*rest }, descriptor, Purpose::Chunk(index))
            } {
                Ok(true) => posted = true,
                Ok(false) => break self.mark_pending(peer),
                Err(cause) => break self.fail(peer, cause),
            }
            (rest.local, rest.remote, rest.len) =
                (rest.local.wrapping_add(len), rest.remote.plus(len), rest.len - len);
            (link.chunks, *chunks) = (link.chunks + 1, *chunks + 1);
            if rest.len == 0 {
                link.transfers.pop_front();
            }
        }
        posted
    }

    /// A transfer with a failed chunk is never done.
    pub(super) fn on_chunk(&mut self, index: usize, outcome: io::Result<usize>) {
        let place = &mut self.transfers.all[index];
        let transfer = place.as_mut().expect("a transfer lasts until its chunks have completed");
        let peer = transfer.peer;
        if let Err(cause) = outcome {
            self.fail(peer, cause);
            self.link(peer).chunks -= 1;
            return;
        }
        transfer.chunks -= 1;
        if let Some(Transfer { rest, registration, .. }) =
            place.take_if(|it| it.chunks == 0 && it.rest.len == 0)
        {
            registration.into_iter().for_each(|it| self.endpoint.deregister(it.id));
            self.transfers.vacant.push(index);
            self.transfers.done.push(rest.token);
        }
        self.note_activity(peer);
        self.link(peer).chunks -= 1;
        if !self.link(peer).transfers.is_empty() {
            self.mark_pending(peer);
        }
    }
}
