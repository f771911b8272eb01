//! Windows whose memory the ranks of a host load from and store to.
//!
//! A slice is lent only under the locks of the parts that it covers: shared ones for `&[T]`, and an exclusive one for
//! `&mut [T]`. No other access exists, so Rust's rules hold between processes, whatever the other ranks do.

use std::fmt;
use std::ops::{Deref, Range};
use std::ptr::{self, NonNull};

use rmpi_dispatch::functions::rma;
use rmpi_dispatch::functions::tools::Span;

use crate::error::error;
use crate::{Comm, Datatype, Result, Window};

/// One array in memory that the ranks of a host share. Each has made a part of it, and they lie in the order of ranks.
///
/// ```
/// # let world = rmpi::init()?.world();
/// let host = world.split_shared()?;
/// let mut squares = host.shared_window(100, 0)?;
/// let mine = squares.range(host.rank())?;
/// squares.local(|part| part.iter_mut().zip(mine).for_each(|(place, at)| *place = at * at))?;
/// host.barrier()?;
/// assert_eq!(squares.read(|all| all[12])?, 144);
/// squares.free()?;
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// A call waits while another rank is writing what it needs, or is reading what it would write. It does not wait for
/// ranks that have yet to come, so put a barrier between the writes and the reads that must see them. To read the
/// neighbours' parts while writing one's own, use two windows.
///
/// A slice cannot leave its closure,
///
/// ```compile_fail,E0521
/// # let mut window = rmpi::init()?.world().shared_window(1, 0)?;
/// let mut kept = None;
/// window.read(|all| kept = Some(all))?;
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// ```compile_fail,E0521
/// # let mut window = rmpi::init()?.world().shared_window(1, 0)?;
/// let mut kept = None;
/// window.local(|mine| kept = Some(mine))?;
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// one that is only read cannot be written,
///
/// ```compile_fail,E0594
/// # let mut window = rmpi::init()?.world().shared_window(1, 0)?;
/// window.read_part(0, |part| part[0] = 1)?;
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// and the window lends one at a time.
///
/// ```compile_fail,E0499
/// # let mut window = rmpi::init()?.world().shared_window(1, 0)?;
/// window.read(|all| window.local(|mine| mine[0] = all[0]))?;
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// `T` is limited as in a [`Window`]. A window that is dropped without [`free`](Self::free) stays in memory.
pub struct SharedWindow<T> {
    window: Window<T>,
    first: NonNull<T>,
    /// Where each rank's part starts, and then where the last one ends.
    bounds: Vec<usize>,
}

// SAFETY: `first` points into the window's memory, which belongs to no thread, and a `Datatype` is `Send`.
unsafe impl<T: Datatype> Send for SharedWindow<T> {}
// SAFETY: through a shared reference the memory is only read, by a `SharedSlice`, and a `Datatype` is `Sync`.
unsafe impl<T: Datatype> Sync for SharedWindow<T> {}

/// A [`SharedWindow`] that no rank can write any more, such as a table of which a host keeps one copy.
///
/// ```
/// # let host = rmpi::init()?.world().split_shared()?;
/// let mut table = host.shared_window(if host.rank() == 0 { 1000 } else { 0 }, 0.0)?;
/// table.local(|part| part.fill(0.5))?;
/// let table = table.freeze()?;
/// assert_eq!(table.iter().sum::<f64>(), 500.0);
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// It cannot be written, or freed while it is in use:
///
/// ```compile_fail,E0594
/// # let mut table = rmpi::init()?.world().shared_window(1, 0)?.freeze()?;
/// table[0] = 1;
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// ```compile_fail,E0505
/// # let table = rmpi::init()?.world().shared_window(1, 0)?.freeze()?;
/// let first = &table[0];
/// table.free()?;
/// println!("{first}");
/// # Ok::<(), rmpi::Error>(())
/// ```
pub struct SharedSlice<T>(SharedWindow<T>);

impl Comm {
    /// Makes a window in shared memory, in which this rank's part is `len` copies of `value`. All ranks call this, and
    /// must be on one host, as those of [`split_shared`](Self::split_shared) are.
    pub fn shared_window<T: Datatype>(&self, len: usize, value: T) -> Result<SharedWindow<T>> {
        // Each process maps the memory at an address of its own, which is only a multiple of the page size.
        const { assert!(align_of::<T>() <= 4096, "a shared window cannot align a type to over 4096 bytes") };
        let _span = Span::enter("shared_window");
        let window = self.allocate(len, value, true)?;
        let (mut first, mut bounds) = (None, vec![0]);
        for rank in 0..self.size() {
            let (part, start) = (window.array(rank)?, bounds[rank]);
            if !part.is_empty() {
                let first: *mut T = *first.get_or_insert(part.cast());
                assert!(part.cast() == first.wrapping_add(start), "the runtime puts the parts side by side");
            }
            bounds.push(start + part.len());
        }
        Ok(SharedWindow {
            window,
            first: first.and_then(NonNull::new).unwrap_or(NonNull::dangling()),
            bounds,
        })
    }
}

impl<T: Datatype> SharedWindow<T> {
    /// Where a rank's part lies in the whole array.
    pub fn range(&self, rank: usize) -> Result<Range<usize>> {
        let last = self.bounds.len() - 2;
        let missing = || error!(Rank, "the rank is {rank}, but the window's ranks are 0 to {last}");
        (rank <= last).then(|| self.bounds[rank]..self.bounds[rank + 1]).ok_or_else(missing)
    }

    fn all(&self) -> *mut [T] {
        ptr::slice_from_raw_parts_mut(self.first.as_ptr(), self.bounds[self.bounds.len() - 1])
    }

    /// Lends the whole array to `body`, while no rank writes.
    pub fn read<R>(&mut self, body: impl FnOnce(&[T]) -> R) -> Result<R> {
        let all = self.all();
        // SAFETY: any bytes are values of `T`, and the shared locks of all parts keep out every writer while `body` runs.
        self.window.lock_all(|epoch| epoch.sync().map(|()| body(unsafe { &*all })))
    }

    /// Lends a rank's part to `body`, while no rank writes it.
    pub fn read_part<R>(&mut self, rank: usize, body: impl FnOnce(&[T]) -> R) -> Result<R> {
        let part = self.window.array(rank)?;
        // SAFETY: any bytes are values of `T`, and the part's shared lock keeps out every writer while `body` runs.
        self.window.lock_shared(rank, |epoch| epoch.sync().map(|()| body(unsafe { &*part })))
    }

    /// Lends a rank's part to `body`, while no other rank can reach it.
    pub fn write_part<R>(&mut self, rank: usize, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let part = self.window.array(rank)?;
        self.window.lock(rank, |epoch| {
            epoch.sync()?;
            // SAFETY: any bytes are values of `T`, and the part's exclusive lock keeps out every other access while
            // `body` runs.
            let value = body(unsafe { &mut *part });
            epoch.sync().map(|()| value)
        })
    }

    /// As [`write_part`](Self::write_part), for this rank's own.
    pub fn local<R>(&mut self, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        self.write_part(self.window.rank, body)
    }

    /// Ends all writing, so that the array can be read with no locks. All ranks call this, and it waits for them.
    ///
    /// ```compile_fail,E0382
    /// # let mut window = rmpi::init()?.world().shared_window(1, 0)?;
    /// let table = window.freeze()?;
    /// window.local(|mine| mine[0] = 1)?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn freeze(self) -> Result<SharedSlice<T>> {
        let _span = Span::enter("freeze");
        rma::fence(&self.window.win, true)?;
        Ok(SharedSlice(self))
    }

    /// Gives the memory back. All ranks call this.
    pub fn free(self) -> Result<()> {
        self.window.free()
    }
}

impl<T: Datatype> SharedSlice<T> {
    /// Where a rank's part lies in it.
    pub fn range(&self, rank: usize) -> Result<Range<usize>> {
        self.0.range(rank)
    }

    /// Gives the memory back. All ranks call this.
    pub fn free(self) -> Result<()> {
        self.0.free()
    }
}

impl<T: Datatype> Deref for SharedSlice<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the fence in `freeze` has met every rank in a call that consumes its `SharedWindow`, so none can write.
        // This process's mapping lasts until it calls `free`.
        unsafe { &*self.0.all() }
    }
}

impl<T> fmt::Debug for SharedWindow<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedWindow").field("bounds", &self.bounds).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for SharedSlice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedSlice").field("bounds", &self.0.bounds).finish_non_exhaustive()
    }
}
