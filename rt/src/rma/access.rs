//! Put and get, and the checks that every operation shares.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use rmpi_transport::Direction;

use super::cross_copy::Reach;
use super::local::unattached;
use super::observer::{Effect, WindowObserver};
use super::outbox::{Outboxes, RemoteTarget};
use super::wire::Opcode;
use super::{Access, Flavor, Member, Win, fence};
use crate::base::buffer::Buffer;
use crate::object::types::{Type, signature};
use crate::runtime::request::Request;
use crate::runtime::{misuse, overrun};
use crate::{Rank, Result, ensure, error};

/// Data in a member's part of a window.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// The member, or [`Rank::NULL`].
    pub rank: Rank,
    /// Where element 0 is, in the member's displacement unit.
    pub disp: isize,
    /// How many elements there are.
    pub count: usize,
    /// Their type.
    pub datatype: &'a Type,
}

impl Target<'_> {
    /// For `--check`: compares its first `len` bytes with those of the buffer that has this role.
    #[cold]
    pub(super) fn check_type(self, (role, buffer): (&str, &Buffer), len: usize) {
        signature::check_match(
            len,
            [(role, buffer.signature()), ("target", self.datatype.signature_number())],
        );
    }
}

/// How to reach a target.
pub(super) enum Route<'a> {
    Mapped(Buffer),
    Remote(&'a Outboxes, RemoteTarget<'a>),
}

pub(super) fn ensure_fits((from, len): (&str, usize), (to, room): (&str, usize)) -> Result<()> {
    ensure!(len <= room, Truncate, "the {from} data has {len} bytes, but the {to} data has room for {room}");
    Ok(())
}

impl Win {
    /// The member and the address, if `len` bytes at `disp` are mapped, in bounds and in an open epoch.
    #[inline(always)]
    pub(super) fn mapped_address(&self, rank: Rank, disp: isize, len: usize) -> Option<(&Member, *mut u8)> {
        let member = self.members.get(rank.0 as usize)?;
        let offset = (disp as usize).checked_mul(member.part.unit)?;
        let allowed = offset.checked_add(len)? <= member.direct_len
            && (self.access.get().is_open() || member.access.get().is_open());
        allowed.then(|| (member, member.part.base.wrapping_add(offset)))
    }

    /// The addresses of both sides, if each is one run of the same length and the target is mapped here.
    #[inline(always)]
    fn runs(&self, origin: &Buffer, target: Target) -> Option<(*mut u8, *mut u8)> {
        let len = target.datatype.dense_len(target.count).filter(|&len| len == origin.len())?;
        Some((origin.as_contiguous()?, self.mapped_address(target.rank, target.disp, len)?.1))
    }

    /// Checks the rank and the epoch. Returns the member and the target's bytes, or `None` for `MPI_PROC_NULL`.
    pub(super) fn check_target(&self, target: Target) -> Result<Option<(&Member, usize)>> {
        let len = target.datatype.checked_len(target.count)?;
        let Some(member) = self.member(target.rank)? else { return Ok(None) };
        match self.access.get() {
            Access::Fenced => self.access.set(Access::Fence),
            all => ensure!(
                all.is_open() || member.access.get().is_open(),
                RmaSync,
                "no epoch gives access to rank {}. Open one with MPI_Win_fence, MPI_Win_start or MPI_Win_lock",
                target.rank
            ),
        }
        Ok(Some((member, len)))
    }

    /// Checks the bounds, as far as this process knows them, of a target that has some bytes.
    pub(super) fn route<'a>(&'a self, member: &Member, target: Target<'a>) -> Result<Route<'a>> {
        let Target { rank, disp, count, datatype } = target;
        let layout = datatype.datatype();
        let span = layout.span(count)?;
        let offset = disp as i128 * member.part.unit as i128;
        let (start, end, size) = (offset + span.start as i128, offset + span.end as i128, member.part.size);
        ensure!(
            self.flavor == Flavor::Dynamic || (start >= 0 && end <= size as i128),
            RmaRange,
            "displacement {disp} puts the data at bytes {start} to {} of rank {rank}'s window, which has {size}",
            end - 1
        );
        let offset = isize::try_from(offset).ok().filter(|_| start >= 0 && end <= isize::MAX as i128);
        let offset = offset.ok_or_else(|| unattached(rank, disp))?;
        Ok(match &self.outboxes {
            Some(outboxes) if !member.is_mapped => {
                Route::Remote(outboxes, RemoteTarget { rank, offset, count, layout })
            }
            _ if rank == self.rank() => Route::Mapped(
                self.local_window.locate(offset, count, layout).ok_or_else(|| unattached(rank, offset))?,
            ),
            _ => Route::Mapped(Buffer::typed(member.part.base.wrapping_offset(offset), count, layout)?),
        })
    }

    /// `MPI_Put`.
    ///
    /// # Safety
    /// The origin must stay readable and unchanged until the operation is complete here.
    #[inline(always)]
    pub unsafe fn put(&self, origin: &Buffer, target: Target) -> Result<()> {
        self.stored.store(true, Relaxed);
        // SAFETY: `put`'s caller keeps the origin readable until the operation is complete. `runs` gives an address
        // only if as many bytes from there are mapped and in the window.
        unsafe {
            match self.runs(origin, target) {
                Some((from, to)) => rmpi_transport::copy(from, to, origin.len()),
                None => {
                    self.put_any(&origin.view(), (target.rank, target.disp), target.count, target.datatype)?
                }
            }
        }
        Ok(())
    }

    /// The target comes in parts, which are passed in registers.
    ///
    /// # Safety
    /// The origin must stay readable and unchanged until the operation is complete here.
    #[inline(never)]
    unsafe fn put_any(
        &self,
        origin: &Buffer,
        at: (Rank, isize),
        count: usize,
        datatype: &Type,
    ) -> Result<()> {
        let target = Target { rank: at.0, disp: at.1, count, datatype };
        let Some((member, len)) = self.check_target(target)?.filter(|_| !origin.is_empty()) else {
            return Ok(());
        };
        ensure_fits(("origin", origin.len()), ("target", len))?;
        if misuse::is_checking() {
            overrun::check(origin);
            target.check_type(("origin", origin), origin.len());
        }
        // Other libraries check the bounds only of the target's elements that the origin fills.
        let route = self.route(member, target).or_else(|outside| {
            let filled = Target { count: origin.len().div_ceil(datatype.size()), ..target };
            self.route(member, filled).inspect(|_| misuse::tolerate(&outside)).map_err(|_| outside)
        })?;
        // SAFETY: the origin fits the target, and `route` has checked that mapped memory lies in the window. An outbox
        // reads the origin until the next flush, and `put_any`'s caller lends it until then.
        unsafe {
            match route {
                Route::Mapped(memory) => memory.copy_from(origin),
                Route::Remote(outboxes, remote) => {
                    if !self.put_across(Reach::new(outboxes, member, &remote, origin.len()), origin)
                        && !member.start_rdma(outboxes, Direction::Write, (origin, &remote), origin.len())?
                    {
                        outboxes.issue(Opcode::Put, remote, origin, None)?;
                    }
                }
            }
            if self.observer.is_some() {
                return self.observe_issued(Effect::Put, (member, target, origin.len()), &[origin], None);
            }
        }
        Ok(())
    }

    /// `MPI_Get`.
    ///
    /// # Safety
    /// The origin must stay writable, and be left alone, until the operation is complete here.
    #[inline(always)]
    pub unsafe fn get(&self, origin: &Buffer, target: Target) -> Result<()> {
        // SAFETY: `get`'s caller keeps the origin writable until the operation is complete. `runs` gives an address
        // only if as many bytes from there are mapped and in the window.
        unsafe {
            match self.runs(origin, target) {
                Some((to, from)) => rmpi_transport::copy(from, to, origin.len()),
                None => {
                    self.get_any(&origin.view(), (target.rank, target.disp), target.count, target.datatype)?
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// The origin must stay writable, and be left alone, until the operation is complete here.
    #[inline(never)]
    unsafe fn get_any(
        &self,
        origin: &Buffer,
        at: (Rank, isize),
        count: usize,
        datatype: &Type,
    ) -> Result<()> {
        let target = Target { rank: at.0, disp: at.1, count, datatype };
        let Some((member, len @ 1..)) = self.check_target(target)? else { return Ok(()) };
        ensure_fits(("target", len), ("origin", origin.len()))?;
        if misuse::is_checking() {
            overrun::check_read(origin, || len as u64);
            target.check_type(("origin", origin), len);
        }
        // SAFETY: the target fits the origin, and `route` has checked that mapped memory lies in the window. An outbox
        // writes the origin until the next flush, and `get_any`'s caller lends it until then.
        unsafe {
            match self.route(member, target)? {
                Route::Mapped(memory) => origin.copy_from(&memory),
                Route::Remote(outboxes, remote) => {
                    if !self.get_across(Reach::new(outboxes, member, &remote, len), origin)
                        && !member.start_rdma(outboxes, Direction::Read, (origin, &remote), len)?
                    {
                        outboxes.issue(Opcode::Get, remote, &Buffer::EMPTY, Some(origin))?;
                    }
                }
            }
            if self.observer.is_some() {
                return self.observe_issued(Effect::Get, (member, target, len), &[], Some(origin));
            }
        }
        Ok(())
    }

    /// The request form of the operation on `rank` that `start` issues. The request is done when the
    /// operation is complete here, as after [`Win::flush_local`].
    #[inline]
    pub fn request(&self, rank: Rank, start: impl FnOnce() -> Result<()>) -> Result<Request> {
        match &self.observer {
            Some(observer) => self.request_observed(&**observer, rank, Box::new(start)),
            None => self.issue_with_request(self.member(rank)?, rank, start),
        }
    }

    #[cold]
    #[inline(never)]
    fn request_observed(
        &self,
        observer: &dyn WindowObserver,
        rank: Rank,
        start: Box<dyn FnOnce() -> Result<()> + '_>,
    ) -> Result<Request> {
        // The standard allows only a passive-target epoch, and other libraries any.
        let member = self.locked(rank)?;
        let issue = || self.issue_with_request(member, rank, start);
        if member.is_some() { observer.request(rank.0 as usize, Box::new(issue)) } else { issue() }
    }

    #[inline(always)]
    fn issue_with_request(
        &self,
        member: Option<&Member>,
        rank: Rank,
        start: impl FnOnce() -> Result<()>,
    ) -> Result<Request> {
        start()?;
        // No later access may overtake the loads from mapped memory.
        fence(Acquire);
        self.count_call();
        match (&self.outboxes, member) {
            (Some(outboxes), Some(member)) if !member.is_mapped => outboxes.request(rank),
            _ => Ok(Request::sent()),
        }
    }

    /// The member, which must be in a passive-target epoch, or `None` for `MPI_PROC_NULL`.
    pub(super) fn locked(&self, rank: Rank) -> Result<Option<&Member>> {
        match self.member(rank)? {
            Some(member) if !self.access.get().is_passive() && !member.access.get().is_passive() => {
                Err(error!(RmaSync, "rank {rank} is not locked. Call MPI_Win_lock or MPI_Win_lock_all first"))
            }
            member => Ok(member),
        }
    }
}
