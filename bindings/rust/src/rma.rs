//! Windows: memory that other ranks read and write without its owner's help.
//!
//! Every epoch borrows its window mutably, and ends before its call returns. While [`Window::local`] lends the
//! memory, this rank is therefore in no fence, so nobody is, and its lock keeps out everybody else.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::LazyLock;

use rmpi_dispatch::functions::rma::{self, LockType, Target};
use rmpi_dispatch::functions::tools::Span;
use rmpi_dispatch::functions::{comm, process};
use rmpi_dispatch::{Element, Shared};
use rmpi_rt::base::buffer::Buffer;
use rmpi_rt::{Rank, Tag};

use crate::data::{Readable, Writable};
use crate::datatype::buffer;
use crate::envelope::ToRank;
use crate::error::{ensure, error};
use crate::op::{self, Builtin, Named};
use crate::{Comm, Datatype, Result, exit, staging};

type Win = Shared<rma::Win>;

/// The tag of the communicators on which windows are made. [`Comm::create`] never uses it.
const WINDOW_TAG: Tag = Tag(1);

/// An array on each rank that all ranks can read and write, in *epochs* that a closure delimits.
///
/// ```
/// # let world = rmpi::init()?.world();
/// let mut counter = world.window(1, 0_usize)?;
/// let ticket = counter.lock_shared(0, |epoch| epoch.fetch_and_op(1, 0, 0, rmpi::op::Sum))?;
/// assert!(ticket < world.size());
///
/// let (mut inbox, next) = (world.window(2, 0.0)?, (world.rank() + 1) % world.size());
/// inbox.fence(|epoch| epoch.put(&[1.5, 2.5], next, 0))?;
/// assert_eq!(inbox.local(|mine| mine.to_vec())?, [1.5, 2.5]);
/// # counter.free()?;
/// inbox.free()?;
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// Only the atomic operations may meet other accesses to the same value. If a `put` meets any, the values are
/// unspecified. So that they are at least valid, `T` can have no `bool`, `char` or enum in it:
///
/// ```compile_fail,E0080
/// # let world = rmpi::init()?.world();
/// world.window(1, true)?;
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// In a job that [goes on when a rank dies](Comm::shrink), an epoch under a lock fails if its target has died. A fence
/// then ends the job, since no rank could tell which others are still in its epoch.
///
/// A window that is dropped without [`free`](Self::free) stays in memory, because others may still use it.
pub struct Window<T> {
    pub(crate) win: ManuallyDrop<Win>,
    pub(crate) rank: usize,
    values: PhantomData<T>,
}

/// The operations on a [`Window`]. Each names a rank, and the index in its array at which to start.
///
/// They are complete when the epoch ends, and their data is borrowed until then:
///
/// ```compile_fail,E0503
/// # let mut window = rmpi::init()?.world().window(1, 0)?;
/// let mut data = [0];
/// window.fence(|epoch| {
///     epoch.get(&mut data, 0, 0)?;
///     Ok(data[0])
/// })?;
/// # Ok::<(), rmpi::Error>(())
/// ```
pub struct Epoch<'scope, 'env: 'scope, T> {
    win: &'env Win,
    locked: bool,
    /// Whether an operation on borrowed data has been issued since the last flush.
    unflushed: Cell<bool>,
    /// Neither lifetime may shrink, and other threads may not issue operations.
    invariant: PhantomData<(*mut &'scope T, *mut &'env T)>,
}

/// # Windows
impl Comm {
    /// Makes a window, in which this rank's array is `len` copies of `value`. All ranks call this.
    pub fn window<T: Datatype>(&self, len: usize, value: T) -> Result<Window<T>> {
        let _span = Span::enter("window");
        self.allocate(len, value, false)
    }

    /// A window whose memory is `shared`, or need not be.
    pub(crate) fn allocate<T: Datatype>(&self, len: usize, value: T, shared: bool) -> Result<Window<T>> {
        const {
            assert!(!T::SHAPE.restricted, "a window cannot hold a bool, a char or an enum");
            assert!(size_of::<T>() > 0, "a window cannot hold a type with no bytes");
        }
        let bytes = len.checked_mul(size_of::<T>()).and_then(|bytes| isize::try_from(bytes).ok());
        // The types are compared on a communicator that nothing else can use, and whose only child is the window.
        // So the ranks' calls that are compared are the calls that are joined, whatever else has been constructed.
        let members = Comm::new(comm::create_temporary(self.shared(), WINDOW_TAG)?);
        let kind = (T::SHAPE.label, T::SHAPE.layout_hash()?, size_of::<T>());
        let all = members.all_gather((kind, bytes.is_some(), shared))?;
        for (rank, (theirs, fits, is_shared)) in all.into_iter().enumerate() {
            ensure!(
                is_shared == shared,
                Arg,
                "of this rank and rank {rank}, only one is making a shared window"
            );
            ensure!(fits, Size, "the window's array on rank {rank} does not fit in memory");
            ensure!(
                theirs == kind,
                Type,
                "type mismatch: rank {rank}'s window does not hold {}",
                std::any::type_name::<T>()
            );
        }
        let win = rma::allocate(
            members.shared(),
            bytes.unwrap_or(0),
            size_of::<T>() as isize,
            align_of::<T>(),
            shared,
        )?;
        let window = Window::<T> { win: ManuallyDrop::new(win), rank: self.rank(), values: PhantomData };
        let first = window.array(window.rank)?.cast::<T>();
        // SAFETY: `allocate` has made room for `len` values, `array` has checked the alignment, and no rank can
        // access the window before the fence below.
        (0..len).for_each(|at| unsafe { first.add(at).write(value) });
        Ok(rma::fence(&window.win, true).map(|()| window)?)
    }
}

/// Ends an epoch, even while unwinding.
struct EpochGuard<F: Fn() -> rmpi_rt::Result<()>>(F);

impl<F: Fn() -> rmpi_rt::Result<()>> Drop for EpochGuard<F> {
    fn drop(&mut self) {
        // If that fails, operations may be under way on data that is about to be freed.
        self.0()
            .unwrap_or_else(|error| process::fail(format_args!("at the end of a window's epoch: {error}")));
    }
}

impl<T: Datatype> Window<T> {
    /// A rank's values, if this process can load from them.
    pub(crate) fn array(&self, rank: usize) -> Result<*mut [T]> {
        let (base, size) = rma::part(&self.win, rank.to_rank()?)?;
        let first = if size == 0 { NonNull::dangling().as_ptr() } else { base.cast::<T>() };
        assert!(first.is_aligned(), "the runtime follows the hint on alignment");
        Ok(ptr::slice_from_raw_parts_mut(first, size / size_of::<T>()))
    }

    fn epoch<'env, R>(
        &'env self,
        (name, locked): (&'static str, bool),
        open: impl Fn(&Win) -> rmpi_rt::Result<()>,
        close: impl Fn(&Win) -> rmpi_rt::Result<()>,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let spanned = |step: &dyn Fn(&Win) -> rmpi_rt::Result<()>| {
            let _span = Span::enter(name);
            step(&self.win)
        };
        spanned(&open)?;
        let loss = Cell::new(Ok(()));
        let guard = EpochGuard(|| match spanned(&close) {
            // An unlock leaves no operation under way even then. A fence may, and other ranks may still be in its epoch.
            Err(error) if locked && error.class() == rmpi_rt::Class::ProcFailed => {
                loss.set(Err(error.into()));
                Ok(())
            }
            closed => closed,
        });
        let epoch = Epoch { win: &self.win, locked, unflushed: Cell::new(false), invariant: PhantomData };
        let at_exit =
            || if epoch.unflushed.get() && rma::uses_messages(&self.win) { Err("an epoch") } else { Ok(()) };
        let value = exit::guard(&at_exit, || body(&epoch));
        drop(guard);
        value.and_then(|value| loss.into_inner().map(|()| value))
    }

    /// Lends this rank's array to `body`, while no other rank can reach it.
    pub fn local<R>(&mut self, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let array = self.array(self.rank)?;
        // SAFETY: any bytes are values of `T`, as `Comm::allocate` asserts. `&mut self` means that this rank is in no
        // fence, so no rank is, and the exclusive lock keeps out every other access while `body` runs.
        self.lock(self.rank, |_| Ok(body(unsafe { &mut *array })))
    }

    /// An epoch of all ranks together, with access to all. Afterwards the operations of every rank are complete.
    pub fn fence<'env, R>(
        &'env mut self,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        // The other ranks may have gone on into the epoch, so this one cannot return to its memory.
        let open = |win: &Win| match rma::fence(win, false) {
            Err(error) if process::is_usable() => process::fail(error),
            opened => opened,
        };
        self.epoch(("fence", false), open, |win| rma::fence(win, true), body)
    }

    /// An epoch in which no other rank has access to `rank`. That rank need not take part.
    pub fn lock<'env, R>(
        &'env mut self,
        rank: usize,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let rank = rank.to_rank()?;
        self.epoch(
            ("lock", true),
            |win| rma::lock(win, LockType::Exclusive, rank),
            |win| rma::unlock(win, rank),
            body,
        )
    }

    /// An epoch with access to `rank`, which other ranks may have too.
    pub fn lock_shared<'env, R>(
        &'env mut self,
        rank: usize,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let rank = rank.to_rank()?;
        self.epoch(
            ("lock_shared", true),
            |win| rma::lock(win, LockType::Shared, rank),
            |win| rma::unlock(win, rank),
            body,
        )
    }

    /// As [`lock_shared`](Self::lock_shared), on every rank.
    pub fn lock_all<'env, R>(
        &'env mut self,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.epoch(("lock_all", true), rma::lock_all, rma::unlock_all, body)
    }

    /// Gives the memory back. All ranks call this.
    pub fn free(self) -> Result<()> {
        let _span = Span::enter("free");
        rma::free(&self.win)?;
        drop(ManuallyDrop::into_inner(self.win));
        Ok(())
    }
}

fn displacement(index: usize) -> Result<isize> {
    index.try_into().map_err(|_| error!(RmaRange, "index {index} is outside the window"))
}

/// The `bytes` of a message of `T`s, at an index of a rank's array.
#[inline(always)]
fn values<T: Datatype>(bytes: usize, rank: usize, index: usize) -> Result<Target> {
    let (rank, disp) = (rank.to_rank()?, displacement(index)?);
    static BYTE: LazyLock<Element> = LazyLock::new(|| Element::named("MPI_BYTE"));
    let (count, element) =
        if T::SHAPE.dense { (bytes, &*BYTE) } else { (T::SHAPE.count(bytes), T::SHAPE.datatype()?) };
    Ok(Target { rank, disp, count, element })
}

/// The same for `len` values, as the numbers that an operator combines.
#[inline(always)]
fn numbers<T, O: Named<T>>(len: usize, rank: usize, index: usize) -> Result<Target> {
    let (rank, disp) = (rank.to_rank()?, displacement(index)?);
    Ok(Target { rank, disp, count: len * O::COUNT, element: O::element() })
}

impl<'scope, T: Datatype> Epoch<'scope, '_, T> {
    /// Writes `data` to a rank's array.
    #[inline]
    pub fn put(&self, data: &'scope [T], rank: usize, index: usize) -> Result<()> {
        let (_span, data) = (Span::enter("put"), data.buffer()?);
        let target = values::<T>(data.len(), rank, index)?;
        self.unflushed.set(true);
        // SAFETY: `data` is borrowed for `'scope`, which outlasts the `EpochGuard` that completes the put.
        Ok(unsafe { rma::put(self.win, data, target) }?)
    }

    /// Fills `data` from a rank's array.
    #[inline]
    pub fn get(&self, data: &'scope mut [T], rank: usize, index: usize) -> Result<()> {
        let (_span, data) = (Span::enter("get"), data.buffer_mut()?);
        let target = values::<T>(data.len(), rank, index)?;
        self.unflushed.set(true);
        // SAFETY: `data` is mutably borrowed for `'scope`, which outlasts the `EpochGuard` that completes the get, and
        // `Comm::allocate` asserts that any bytes are values of `T`.
        Ok(unsafe { rma::get(self.win, data, target) }?)
    }

    /// Combines `data` into a rank's array, each number atomically.
    pub fn accumulate<O: Builtin<T>>(
        &self,
        data: &'scope [T],
        rank: usize,
        index: usize,
        _op: O,
    ) -> Result<()> {
        let (_span, target) = (Span::enter("accumulate"), numbers::<T, O>(data.len(), rank, index)?);
        self.unflushed.set(true);
        // SAFETY: `data` is borrowed for `'scope`, which outlasts the `EpochGuard` that completes the accumulate.
        Ok(unsafe { rma::accumulate(self.win, data.buffer()?, target, O::OPERATOR) }?)
    }

    /// Reads one value, and waits for it. This is not allowed in a fence.
    pub fn load(&self, rank: usize, index: usize) -> Result<T> {
        let (_span, target) = (Span::enter("load"), values::<T>(T::SHAPE.size, rank, index)?);
        // SAFETY: `fetch` keeps `old` writable until its flush has completed the get.
        self.fetch(target.rank, |old| unsafe { rma::get(self.win, old, target) })
    }

    /// Writes one value, and waits until it is there. This is not allowed in a fence.
    pub fn store(&self, value: T, rank: usize, index: usize) -> Result<()> {
        let (_span, target) = (Span::enter("store"), values::<T>(T::SHAPE.size, rank, index)?);
        self.require_lock()?;
        // SAFETY: `value` lives until this method returns, and the flush on the next line completes the put before
        // that.
        unsafe { rma::put(self.win, buffer(&value, 1)?, target) }?;
        Ok(rma::flush(self.win, target.rank)?)
    }

    /// Atomically combines `value` with one of a rank's, and returns the old one. This is not allowed in a fence.
    #[inline]
    pub fn fetch_and_op<O: Builtin<T>>(&self, value: T, rank: usize, index: usize, _op: O) -> Result<T> {
        let (_span, target) = (Span::enter("fetch_and_op"), numbers::<T, O>(1, rank, index)?);
        self.fetch(target.rank, |old| {
            let operands = ((&raw const value).cast(), old.as_contiguous().expect("numbers have no gaps"));
            // SAFETY: `value` and `old` each hold the target's numbers, and outlive the flush in `fetch` that completes
            // the operation.
            unsafe { rma::fetch_and_op(self.win, operands, target, O::OPERATOR) }
        })
    }

    /// Atomically replaces an integer with `new` if it is `expected`, and returns the old one. This is not
    /// allowed in a fence.
    pub fn compare_and_swap(&self, expected: T, new: T, rank: usize, index: usize) -> Result<T>
    where
        op::BitAnd: Builtin<T>,
    {
        const { assert!(<op::BitAnd as Named<T>>::COUNT == 1, "an array cannot be swapped atomically") };
        let (_span, target) = (Span::enter("compare_and_swap"), numbers::<T, op::BitAnd>(1, rank, index)?);
        self.fetch(target.rank, |old| {
            let old = old.as_contiguous().expect("an integer has no gaps");
            let operands = ((&raw const new).cast(), (&raw const expected).cast(), old);
            // SAFETY: `new`, `expected` and `old` each hold one integer, and outlive the flush in `fetch` that
            // completes the operation.
            unsafe { rma::compare_and_swap(self.win, operands, target) }
        })
    }

    /// Waits until the operations so far have taken effect on their ranks. This is not allowed in a fence.
    pub fn flush(&self) -> Result<()> {
        let _span = Span::enter("flush");
        self.require_lock()?;
        rma::flush_all(self.win)?;
        self.unflushed.set(false);
        Ok(())
    }

    /// Orders this process's own loads and stores.
    pub(crate) fn sync(&self) -> Result<()> {
        Ok(rma::sync(self.win)?)
    }

    fn require_lock(&self) -> Result<()> {
        ensure!(
            self.locked,
            RmaSync,
            "operations in a fence complete only at its end. Use lock_shared or lock_all"
        );
        Ok(())
    }

    /// The value that `issue` asks `rank` for.
    #[inline(always)]
    fn fetch(&self, rank: Rank, issue: impl FnOnce(Buffer) -> rmpi_rt::Result<()>) -> Result<T> {
        self.require_lock()?;
        staging::value(|old| {
            issue(old)?;
            // The rank is locked, or the operation would have been refused, so this waits whatever it returns.
            Ok(rma::flush(self.win, rank)?)
        })
    }
}

impl<T> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Epoch<'_, '_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Epoch").finish_non_exhaustive()
    }
}
