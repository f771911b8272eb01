//! Operations on the private memory of another process of this host, which the kernel copies with no help from it.
//!
//! Messages are faster while the target waits in MPI. When it computes, or has no core, they wait for its progress
//! thread, and a copy does not.

use std::slice;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rmpi_transport::Peer;

use super::accumulate::UpdateOp;
use super::outbox::{Outboxes, RemoteTarget};
use super::{Flavor, Member, Win};
use crate::base::buffer::Buffer;
use crate::pt2pt::active_message::PACKET;
use crate::runtime::{engine, failures};

/// The longest accumulation that is done by reading and writing back. The target's guard is held meanwhile.
const LONGEST_UPDATE: usize = 256;

/// Where a member's part lies in its own process.
pub(super) struct CrossCopy {
    peer: Peer,
    base: usize,
    /// The kernel has refused a copy.
    refused: AtomicBool,
}

impl CrossCopy {
    pub fn new(peer: Peer, base: usize) -> CrossCopy {
        CrossCopy { peer, base, refused: false.into() }
    }

    fn read(&self, address: usize, into: &mut [u8]) -> bool {
        self.note(engine::get().fabric.read_memory(self.peer, address, into))
    }

    fn write(&self, address: usize, bytes: &[u8]) -> bool {
        self.note(engine::get().fabric.write_memory(self.peer, address, bytes))
    }

    fn note(&self, copied: bool) -> bool {
        if !copied {
            rmpi_control::log!(
                debug,
                "cannot copy to or from rank {}'s memory, so its window is reached by messages",
                self.peer.0
            );
            self.refused.store(true, Relaxed);
        }
        copied
    }
}

/// The first `len` bytes of a target, for one operation.
pub(super) struct Reach<'a> {
    outboxes: &'a Outboxes,
    member: &'a Member,
    target: &'a RemoteTarget<'a>,
    len: usize,
}

impl<'a> Reach<'a> {
    pub fn new(
        outboxes: &'a Outboxes,
        member: &'a Member,
        target: &'a RemoteTarget<'a>,
        len: usize,
    ) -> Reach<'a> {
        Reach { outboxes, member, target, len }
    }
}

/// Each of these returns `false` if the operation must go by message instead.
impl Win {
    /// The way to the target and its address there, if a cross-process copy is allowed and is the better way.
    fn cross_copy<'a>(&self, reach: &Reach<'a>) -> Option<(&'a CrossCopy, usize)> {
        let &Reach { outboxes, member, target, len } = reach;
        let way = member.cross_copy.as_ref().filter(|way| !way.refused.load(Relaxed))?;
        let address = way.base.wrapping_add_signed(target.offset + target.layout.contiguous(target.count)?);
        // The target of an active epoch must come to MPI in any case.
        let is_passive = self.access.get().is_passive() || member.access.get().is_passive();
        let is_better = is_passive && !engine::get().fabric.is_polling(way.peer);
        let is_attached = || {
            self.flavor != Flavor::Dynamic
                || member.control().is_some_and(|it| it.lists(&self.local_window, address, len))
        };
        (is_better && is_attached() && outboxes.may_bypass(target.rank, len <= PACKET))
            .then_some((way, address))
    }

    /// Gives `copy` those two, if there are any.
    #[inline]
    fn copy_across(&self, reach: &Reach, copy: impl FnOnce(&CrossCopy, usize) -> bool) -> bool {
        let Some((way, address)) = self.cross_copy(reach) else { return false };
        let Some(target) = reach.member.control().filter(|_| failures::is_tolerated()) else {
            return copy(way, address);
        };
        // A dead process's ID may be another's by now.
        !failures::has_failed(way.peer)
            && self.local_window.control().unless_closed(target, || copy(way, address))
    }

    /// # Safety
    /// The origin must be readable, and as long as the reach.
    pub(super) unsafe fn put_across(&self, reach: Reach, origin: &Buffer) -> bool {
        let Some(from) = origin.as_contiguous() else { return false };
        // SAFETY: the caller passes this many readable bytes.
        let bytes = unsafe { slice::from_raw_parts(from, reach.len) };
        self.copy_across(&reach, |way, address| way.write(address, bytes))
    }

    /// # Safety
    /// The origin must be writable, and at least as long as the reach.
    pub(super) unsafe fn get_across(&self, reach: Reach, origin: &Buffer) -> bool {
        let Some(to) = origin.as_contiguous() else { return false };
        // SAFETY: the caller passes this many writable bytes.
        let room = unsafe { slice::from_raw_parts_mut(to, reach.len) };
        self.copy_across(&reach, |way, address| way.read(address, room))
    }

    /// Holds the same guard as the target's server does, so it is atomic with accumulations that go by message.
    ///
    /// # Safety
    /// The buffers must be valid, and the operand must suit the update of a target as long as the reach.
    pub(super) unsafe fn update_across(
        &self,
        reach: Reach,
        update_op: UpdateOp,
        (operand, result): (&Buffer, Option<&Buffer>),
    ) -> bool {
        let Some(control) = reach.member.control().filter(|_| reach.len <= LONGEST_UPDATE) else {
            return false;
        };
        let mut copies = [[0; LONGEST_UPDATE]; 2];
        let [old, new] = copies.each_mut().map(|copy| &mut copy[..reach.len]);
        let updated = self.copy_across(&reach, |way, address| {
            control.guarded(&self.local_window, || {
                way.read(address, old) && {
                    new.copy_from_slice(old);
                    // SAFETY: the copy stands for the target, and the caller provides the rest.
                    unsafe { update_op.apply(&Buffer::bytes(new.as_mut_ptr(), new.len()), operand, None) };
                    new == old || way.write(address, new)
                }
            })
        });
        if let Some(result) = result.filter(|_| updated) {
            // SAFETY: the caller passes a writable result.
            unsafe { result.copy_from(&Buffer::bytes(old.as_ptr(), old.len())) };
        }
        updated
    }
}
