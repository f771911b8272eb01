//! Windows.

use std::sync::Arc;

use rmpi_datatype::Operator;
use rmpi_rt::base::buffer::Buffer;
use rmpi_rt::base::info::Info;
use rmpi_rt::rma;
pub use rmpi_rt::rma::{LockType, Win};
use rmpi_rt::{Rank, Result};

use super::comm::Comm;
use crate::entry::enter;
use crate::marshal::{marshal_as, marshal_enum};
use crate::table::functions;
use crate::{Element, Shared};

/// Elements in a rank's part of a window.
#[derive(Clone, Copy)]
pub struct Target {
    /// The rank.
    pub rank: Rank,
    /// Where the first is, in that rank's unit.
    pub disp: isize,
    /// How many there are.
    pub count: usize,
    /// Their type.
    pub element: &'static Element,
}

impl Target {
    #[inline(always)]
    fn get(self) -> rma::Target<'static> {
        rma::Target { rank: self.rank, disp: self.disp, count: self.count, datatype: self.element }
    }
}

marshal_enum!(LockType: Shared, Exclusive);
marshal_as!(
    Target,
    (Rank, isize, usize, &'static Element),
    |Target { rank, disp, count, element }| (rank, disp, count, element),
    |(rank, disp, count, element)| Target { rank, disp, count, element }
);

impl Shared<Win> {
    #[inline(always)]
    pub(crate) fn enter(&self) -> Result<&Arc<Win>> {
        enter().map(|()| self.get())
    }
}

functions!(
    /// `MPI_Win_allocate`, or `MPI_Win_allocate_shared`, in which the parts then lie side by side.
    pub fn allocate(
        comm: &Shared<Comm>,
        size: isize,
        unit: isize,
        alignment: usize,
        shared: bool,
    ) -> Result<Shared<Win>> {
        let hints = Info::new();
        hints.set("mpi_minimum_memory_alignment", alignment.to_string())?;
        let allocate = if shared { Win::allocate_shared } else { Win::allocate };
        allocate(comm.enter()?, size, unit, &hints).map(Shared::new)
    }

    /// The start and the bytes of a rank's part. It has none if this process cannot load from it.
    pub fn part(win: &Shared<Win>, rank: Rank) -> Result<(*mut u8, usize)> {
        win.get().shared_query(rank).map(|part| (part.base, part.size))
    }

    /// `MPI_Win_sync`.
    pub fn sync(win: &Shared<Win>) -> Result<()> {
        win.enter().map(|win| win.sync())
    }

    /// Whether an operation can still be using its data after its call has returned.
    pub fn uses_messages(win: &Shared<Win>) -> bool {
        win.get().uses_messages()
    }

    /// `MPI_Win_free`.
    pub fn free(win: &Shared<Win>) -> Result<()> {
        win.enter()?.free()
    }

    /// `MPI_Win_fence`. No epoch follows the `last` one.
    pub fn fence(win: &Shared<Win>, last: bool) -> Result<()> {
        win.enter()?.fence(last)
    }

    /// `MPI_Win_lock`.
    #[inline]
    pub fn lock(win: &Shared<Win>, kind: LockType, rank: Rank) -> Result<()> {
        win.enter()?.lock(kind, rank, false)
    }

    /// `MPI_Win_unlock`.
    #[inline]
    pub fn unlock(win: &Shared<Win>, rank: Rank) -> Result<()> {
        win.enter()?.unlock(rank)
    }

    /// `MPI_Win_lock_all`.
    pub fn lock_all(win: &Shared<Win>) -> Result<()> {
        win.enter()?.lock_all(false)
    }

    /// `MPI_Win_unlock_all`.
    pub fn unlock_all(win: &Shared<Win>) -> Result<()> {
        win.enter()?.unlock_all()
    }

    /// `MPI_Win_flush`.
    #[inline]
    pub fn flush(win: &Shared<Win>, rank: Rank) -> Result<()> {
        win.enter()?.flush(rank)
    }

    /// `MPI_Win_flush_all`.
    #[inline]
    pub fn flush_all(win: &Shared<Win>) -> Result<()> {
        win.enter()?.flush_all()
    }

    /// `MPI_Put`.
    ///
    /// # Safety
    /// The buffer must stay readable until the operation is complete.
    #[inline(always)]
    pub unsafe fn put(win: &Shared<Win>, origin: Buffer, target: Target) -> Result<()> {
        // SAFETY: `put`'s caller lends the buffer until the operation is complete.
        unsafe { win.enter()?.put(&origin, target.get()) }
    }

    /// `MPI_Get`.
    ///
    /// # Safety
    /// The buffer must stay writable until the operation is complete.
    #[inline(always)]
    pub unsafe fn get(win: &Shared<Win>, origin: Buffer, target: Target) -> Result<()> {
        // SAFETY: `get`'s caller lends the buffer until the operation is complete.
        unsafe { win.enter()?.get(&origin, target.get()) }
    }

    /// `MPI_Accumulate`, from elements of the target's type.
    ///
    /// # Safety
    /// The buffer must stay readable until the operation is complete.
    #[inline(always)]
    pub unsafe fn accumulate(win: &Shared<Win>, origin: Buffer, target: Target, op: Operator) -> Result<()> {
        // SAFETY: `accumulate`'s caller lends the buffer until the operation is complete.
        unsafe { win.enter()?.accumulate((&origin, target.element), target.get(), &op.into()) }
    }

    /// `MPI_Fetch_and_op`, or for several elements `MPI_Get_accumulate`. The operands are the values, and room for the
    /// old ones.
    ///
    /// # Safety
    /// Each must have the target's elements, and stay valid until the operation is complete.
    #[inline(always)]
    pub unsafe fn fetch_and_op(
        win: &Shared<Win>,
        operands: (*const u8, *mut u8),
        target: Target,
        op: Operator,
    ) -> Result<()> {
        let (win, op, Target { rank, disp, count, element }) = (win.enter()?, op.into(), target);
        // SAFETY: `fetch_and_op`'s caller lends both operands until the operation is complete.
        unsafe {
            if count == 1 {
                return win.fetch_and_op(operands, element, (rank, disp), &op);
            }
            let (origin, old) = (element.buffer(operands.0, count)?, element.buffer(operands.1, count)?);
            win.get_accumulate((&origin, element), &old, target.get(), &op)
        }
    }

    /// `MPI_Compare_and_swap`. The operands are the new value, the expected one, and room for the old one.
    ///
    /// # Safety
    /// Each must be one element of the target's type, and stay valid until the operation is complete.
    #[inline(always)]
    pub unsafe fn compare_and_swap(
        win: &Shared<Win>,
        operands: (*const u8, *const u8, *mut u8),
        target: Target,
    ) -> Result<()> {
        // SAFETY: `compare_and_swap`'s caller lends the three elements until the operation is complete.
        unsafe { win.enter()?.compare_and_swap(operands, target.element, (target.rank, target.disp)) }
    }
);
