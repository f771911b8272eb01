//! This process's own part of a window, which outlives the window for as long as its server runs.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use rmpi_datatype::Datatype;
use rmpi_transport::{Peer, Region};

use super::control::Control;
use crate::base::buffer::Buffer;
use crate::base::lock::hold;
use crate::comm::Comm;
use crate::{Error, Rank, Result, ensure, error};

/// Memory from the heap.
pub(super) struct Allocation(NonNull<u8>, Layout);

impl Allocation {
    pub fn new(size: usize, alignment: usize) -> Result<Allocation> {
        // SAFETY: `alloc` needs a layout of some bytes, and `max(1)` below sees to that.
        let allocate = |layout| Some(Allocation(NonNull::new(unsafe { alloc::alloc(layout) })?, layout));
        let allocation = Layout::from_size_align(size.max(1), alignment).ok().and_then(allocate);
        allocation.ok_or_else(|| error!(NoMem, "cannot allocate {size} bytes"))
    }

    pub fn base(&self) -> *mut u8 {
        self.0.as_ptr()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.base(), self.1) }
    }
}

pub(super) enum Memory {
    /// Only this process can load from it. Without an allocation, it is the user's. If the members can share
    /// memory, `controls` has every member's control, by rank, from before the first operation on. `control` is then unused.
    Private { control: Box<Control>, controls: OnceLock<Region>, _allocation: Option<Allocation> },
    /// Every member's control, by rank, and then every member's part.
    Shared(Region),
}

pub(super) struct LocalWindow {
    pub memory: Memory,
    pub rank: Rank,
    /// The members.
    pub peers: Arc<[Peer]>,
    pub base: *mut u8,
    /// The bytes from the base on that operations may touch.
    pub size: usize,
    /// Present in a dynamic window, whose base is null.
    pub attached: Option<Mutex<Attached>>,
}

// SAFETY: the allocation and the region may be freed on any thread, and `base` is only an address until an unsafe
// call uses it.
unsafe impl Send for LocalWindow {}
// SAFETY: shared access reads only fields that never change, atomics, and `attached` under its mutex.
unsafe impl Sync for LocalWindow {}

impl LocalWindow {
    /// This process's part of a window on `comm`.
    pub fn new(comm: &Comm, memory: Memory, base: *mut u8, size: usize) -> LocalWindow {
        LocalWindow {
            memory,
            rank: comm.rank(),
            peers: comm.group().peers().clone(),
            base,
            size,
            attached: None,
        }
    }

    /// Memory that only this process can load from.
    pub fn private(comm: &Comm, base: *mut u8, size: usize, allocation: Option<Allocation>) -> LocalWindow {
        let memory =
            Memory::Private { control: Box::default(), controls: OnceLock::new(), _allocation: allocation };
        LocalWindow::new(comm, memory, base, size)
    }

    /// The control of a member, if that is mapped here.
    pub fn control_of(&self, rank: usize) -> Option<&Control> {
        let region = match &self.memory {
            Memory::Shared(region) => region,
            Memory::Private { control, controls, .. } => match controls.get() {
                Some(region) => region,
                None => return (rank == self.rank.0 as usize).then_some(control),
            },
        };
        // SAFETY: the region starts with a control for each rank, and zeros are a valid one.
        Some(unsafe { &*region.as_ptr().cast::<Control>().add(rank) })
    }

    pub fn control(&self) -> &Control {
        self.control_of(self.rank.0 as usize).expect("a process maps its own part")
    }

    pub fn attached(&self) -> Result<MutexGuard<'_, Attached>> {
        let attached = self.attached.as_ref().map(hold);
        attached.ok_or_else(|| error!(RmaFlavor, "the window was not made by MPI_Win_create_dynamic"))
    }

    /// `count` elements at `offset`, unless they leave the window. The numbers may be anything.
    pub fn locate(&self, offset: isize, count: usize, layout: &Datatype) -> Option<Buffer> {
        let span = layout.span(count).ok()?;
        let start_of = |displacement| usize::try_from(offset.checked_add(displacement)?).ok();
        let inside = match self.attached.as_ref().map(hold) {
            None => start_of(span.start)?.checked_add(span.len())? <= self.size,
            Some(attached) => {
                let covers = |from, len| start_of(from).is_some_and(|start| attached.covers(start, len));
                let len = layout.packed_len(count).ok()?;
                covers(span.start, span.len())
                    || layout.segments(0, len).all(|run| covers(run.displacement, run.len))
            }
        };
        inside.then_some(())?;
        Buffer::typed(self.base.wrapping_offset(offset), count, layout).ok()
    }
}

pub(super) fn unattached(rank: Rank, address: isize) -> Error {
    error!(RmaRange, "an access at address {address:#x} reaches memory that rank {rank} has not attached")
}

/// The memory of a dynamic window.
#[derive(Default)]
pub(super) struct Attached {
    /// The end of each range, by its start.
    ranges: BTreeMap<usize, usize>,
    /// Where ranges of no bytes were attached. They overlap nothing.
    empty: Vec<usize>,
}

impl Attached {
    pub fn insert(&mut self, start: usize, len: usize) -> Result<()> {
        if len == 0 {
            self.empty.push(start);
            return Ok(());
        }
        let end = start.saturating_add(len);
        let clear = self.ranges.range(..end).next_back().is_none_or(|(_, &other)| other <= start);
        ensure!(clear, RmaAttach, "the {len} bytes at {start:#x} overlap memory that is attached already");
        self.ranges.insert(start, end);
        Ok(())
    }

    pub fn remove(&mut self, start: usize) -> Result<()> {
        match self.empty.iter().position(|&other| other == start) {
            Some(index) => drop(self.empty.swap_remove(index)),
            None => {
                ensure!(self.ranges.remove(&start).is_some(), Base, "no memory was attached at {start:#x}")
            }
        }
        Ok(())
    }

    /// Whether these bytes lie in one range, or in several that touch.
    fn covers(&self, mut start: usize, len: usize) -> bool {
        let Some(end) = start.checked_add(len) else { return false };
        while start < end {
            match self.ranges.range(..=start).next_back() {
                Some((_, &reached)) if reached > start => start = reached,
                _ => return false,
            }
        }
        true
    }
}
