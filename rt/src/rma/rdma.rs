//! Puts and gets that the network carries out by RDMA, with no record for the target's server.
//!
//! Accumulations never go this way. An adapter's atomics are not atomic with the processor's, which the target's own
//! accumulations and those that no adapter offers must use.

use rmpi_transport::{Direction, Exposure, RemoteAddress, Transport};

use super::Member;
use super::local::LocalWindow;
use super::outbox::{Outboxes, RemoteTarget};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::runtime::engine;

/// This process's part of a window, which other members can reach until this is dropped.
pub(super) struct ExposedPart {
    lane: usize,
    exposure: Option<Exposure>,
}

impl ExposedPart {
    /// Returns `None` if the lane has no RDMA, or cannot register the memory.
    ///
    /// # Safety
    /// The result must be dropped before the part's memory is freed.
    pub unsafe fn new(lane: usize, part: &LocalWindow) -> Option<ExposedPart> {
        let lanes = (part.size > 0).then(|| &engine::get().lanes)?;
        // SAFETY: a window's memory is readable and writable, and the caller keeps it so.
        let exposure = unsafe { lanes[lane].lock().transport().expose(part.base, part.size, true) };
        exposure.is_some().then(|| ExposedPart { lane, exposure })
    }

    pub fn start(&self) -> Option<RemoteAddress> {
        self.exposure.as_ref().map(|exposure| exposure.start)
    }
}

impl Drop for ExposedPart {
    fn drop(&mut self) {
        if let Some(exposure) = self.exposure.take() {
            engine::get().lanes[self.lane].lock().transport().withdraw(exposure);
        }
    }
}

impl Member {
    /// Starts to move the first `len` bytes of an origin and a target. Returns `false` if they must go another way.
    ///
    /// # Safety
    /// The origin must stay valid until the next flush, and both must have that many bytes.
    #[inline]
    pub(super) unsafe fn start_rdma(
        &self,
        outboxes: &Outboxes,
        direction: Direction,
        (origin, target): (&Buffer, &RemoteTarget),
        len: usize,
    ) -> Result<bool> {
        let Some(base) = self.rdma_base else { return Ok(false) };
        let Some(first) = target.layout.contiguous(target.count) else { return Ok(false) };
        // `Win::route` has checked that the target lies in the member's part.
        let remote = base.plus((target.offset + first) as usize);
        // SAFETY: the caller lends the origin until the next flush.
        unsafe { outboxes.issue_rdma(target.rank, direction, &origin.window(0, len), remote) }
    }
}
