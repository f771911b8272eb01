//! Non-blocking operations that borrow their data.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};

use rmpi_dispatch::functions::p2p::Mode;
use rmpi_dispatch::functions::tools::Span;

use crate::operation::Operation;
use crate::{Comm, Data, DataMut, Destination, Error, Result, Source, Status, Tag, exit};

/// The most entries for which a thread keeps room between scopes.
const MOST_SPARE_ENTRIES: usize = 4096;

thread_local! {
    /// The empty list of this thread's last scope, so that a scope in a loop allocates nothing.
    static SPARE: Cell<Option<Box<RefCell<Operations>>>> = const { Cell::new(None) };
}

/// The operations of a scope that nobody has waited for.
#[derive(Default)]
struct Operations {
    entries: Vec<Option<Operation>>,
    vacant: Vec<usize>,
}

impl Operations {
    #[inline]
    fn get(&self, index: usize) -> &Operation {
        self.entries[index].as_ref().expect("an operation keeps its index until its handle waits")
    }

    /// The index of an entry that is `None`.
    #[inline(always)]
    fn vacancy(&mut self) -> usize {
        self.vacant.pop().unwrap_or_else(|| {
            self.entries.push(None);
            self.entries.len() - 1
        })
    }

    #[inline(always)]
    fn take(&mut self, index: usize) -> Operation {
        self.vacant.push(index);
        self.entries[index].take().expect("a handle waits once")
    }

    /// Cancels the receives, and says whether all operations are then done.
    fn stop(&self) -> bool {
        self.entries.iter().flatten().filter(|operation| !operation.stop()).count() == 0
    }

    /// Waits for all, and returns the first error.
    fn finish(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for (index, operation) in self.entries.iter_mut().filter_map(Option::take).enumerate() {
            if let (Err(error), Ok(())) = (operation.finish(index > 0), &outcome) {
                outcome = Err(error);
            }
        }
        // SAFETY: all entries have been taken, so none needs dropping.
        unsafe { self.entries.set_len(0) };
        self.vacant.clear();
        outcome
    }

    /// Ends the operations that an error or a panic has left. The caller is to see that one, so theirs are discarded.
    #[cold]
    fn abandon(&mut self) {
        self.entries.iter().flatten().for_each(|operation| drop(operation.cancel()));
        drop(self.finish());
    }
}

/// Holds the list of a scope, which is [`SPARE`] before and afterwards.
struct Lease(ManuallyDrop<Box<RefCell<Operations>>>);

impl Lease {
    #[inline(always)]
    fn new() -> Lease {
        Lease(ManuallyDrop::new(SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default()))
    }
}

impl Drop for Lease {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: this is the destructor, so nothing uses the field after it has been taken.
        let mut list = unsafe { ManuallyDrop::take(&mut self.0) };
        let operations = list.get_mut();
        if !operations.entries.is_empty() {
            operations.abandon();
        }
        if operations.entries.capacity() <= MOST_SPARE_ENTRIES {
            let _ = SPARE.try_with(|spare| spare.set(Some(list)));
        }
    }
}

/// Starts non-blocking operations on borrowed data, within [`Comm::scope`].
///
/// Its methods are those of [`Comm`] that fill or send the caller's memory, under the same names.
pub struct Scope<'scope, 'env: 'scope> {
    pub(crate) comm: &'env Comm,
    operations: &'scope RefCell<Operations>,
    /// Neither lifetime may shrink, or data could be borrowed for less than the whole scope.
    invariant: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// An operation of a [`Scope`]. It may be ignored: the end of the scope waits for it.
pub struct Pending<'scope> {
    operations: &'scope RefCell<Operations>,
    index: usize,
}

/// # Non-blocking calls that borrow their data
impl Comm {
    /// Runs `body`, which may start operations on borrowed data, and then waits for all of them.
    ///
    /// It returns the error of `body`, or else that of an operation. If `body` fails, its sends and receives
    /// are first cancelled.
    ///
    /// ```
    /// # let world = rmpi::init()?.world();
    /// let next = (world.rank() + 1) % world.size();
    /// let (mine, mut theirs) = ([1.0; 100], [0.0; 100]);
    /// world.scope(|scope| {
    ///     scope.recv_into(&mut theirs, rmpi::ANY, 0)?;
    ///     scope.send(&mine, next, 0)?;
    ///     // Compute here.
    ///     Ok(())
    /// })?;
    /// assert_eq!(theirs, mine);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    ///
    /// Until the scope ends, data that is received into cannot be read, even if its handle is forgotten,
    ///
    /// ```compile_fail,E0503
    /// # let world = rmpi::init()?.world();
    /// let mut data = [0; 4];
    /// world.scope(|scope| {
    ///     std::mem::forget(scope.recv_into(&mut data, 0, 0)?);
    ///     Ok(data[0])
    /// })?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    ///
    /// data that is sent cannot be changed,
    ///
    /// ```compile_fail,E0506
    /// # let world = rmpi::init()?.world();
    /// let mut data = [0; 4];
    /// world.scope(|scope| {
    ///     scope.send(&data, 0, 0)?;
    ///     data[0] = 1;
    ///     Ok(())
    /// })?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    ///
    /// and neither data nor what an operator refers to can go away.
    ///
    /// ```compile_fail,E0597
    /// # let world = rmpi::init()?.world();
    /// world.scope(|scope| {
    ///     let data = vec![0; 4];
    ///     scope.send(&data, 0, 0)?;
    ///     Ok(())
    /// })?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    ///
    /// ```compile_fail,E0373
    /// # let world = rmpi::init()?.world();
    /// let mut data = [1; 4];
    /// world.scope(|scope| {
    ///     let modulus = 7;
    ///     scope.all_reduce_in_place(&mut data, |a: i32, b: i32| (a + b) % modulus)?;
    ///     Ok(())
    /// })?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn scope<'env, R>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        self.try_scope(body)
    }

    /// As [`scope`](Self::scope), for a `body` that has an error type of its own.
    ///
    /// ```
    /// # let world = rmpi::init()?.world();
    /// let (next, mut text) = ((world.rank() + 1) % world.size(), [0_u8; 2]);
    /// let steps = world.try_scope(|scope| {
    ///     scope.recv_into(&mut text, rmpi::ANY, 0)?;
    ///     scope.send(b"ok", next, 0)?;
    ///     Ok::<u32, Box<dyn std::error::Error>>("100".parse()?)
    /// })?;
    /// assert_eq!((steps, &text), (100, b"ok"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// No operation outlives it, even if `body` fails:
    ///
    /// ```compile_fail,E0521
    /// # let world = rmpi::init()?.world();
    /// let (mut data, mut escaped) = ([0; 4], None);
    /// world.try_scope(|scope| {
    ///     escaped = Some(scope.recv_into(&mut data, 0, 0)?);
    ///     Err::<(), Box<dyn std::error::Error>>("gave up".into())
    /// })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn try_scope<'env, R, E: From<Error>>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R, E>,
    ) -> Result<R, E> {
        let lease = Lease::new();
        let operations = &**lease.0;
        let at_exit = || if operations.borrow().stop() { Ok(()) } else { Err("a scope") };
        let scope = Scope { comm: self, operations, invariant: PhantomData };
        let value = exit::guard(&at_exit, || body(&scope))?;
        let _span = Span::enter("scope");
        operations.borrow_mut().finish()?;
        Ok(value)
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Keeps an operation until it is waited for, at the end of the scope at the latest.
    #[inline(always)]
    pub(crate) fn keep(&self, operation: Operation) -> Pending<'scope> {
        // Any code that could drop an operation would move this one to memory.
        let operation = ManuallyDrop::new(operation);
        let operations = &mut *self.operations.borrow_mut();
        let index = operations.vacancy();
        let entry = &mut operations.entries[index];
        mem::forget(entry.replace(ManuallyDrop::into_inner(operation)));
        Pending { operations: self.operations, index }
    }

    /// Starts [`Comm::send`].
    #[inline]
    pub fn send<D: Data + ?Sized>(
        &self,
        data: &'scope D,
        dest: impl Destination,
        tag: u32,
    ) -> Result<Pending<'scope>> {
        let _span = Span::enter("Scope::send");
        // SAFETY: `data` is borrowed for `'scope`, and `keep` gives the send to the scope, which finishes it before
        // that borrow ends.
        Ok(self.keep(unsafe { Operation::send(self.comm, (data, dest, tag), Mode::Standard) }?))
    }

    /// Starts [`Comm::send_synchronous`].
    pub fn send_synchronous<D: Data + ?Sized>(
        &self,
        data: &'scope D,
        dest: impl Destination,
        tag: u32,
    ) -> Result<Pending<'scope>> {
        let _span = Span::enter("Scope::send_synchronous");
        // SAFETY: `data` is borrowed for `'scope`, and the scope waits for the synchronous send, even when unwinding,
        // before that borrow ends.
        Ok(self.keep(unsafe { Operation::send(self.comm, (data, dest, tag), Mode::Synchronous) }?))
    }

    /// Starts [`Comm::recv_into`].
    #[inline]
    pub fn recv_into<D: DataMut + ?Sized>(
        &self,
        data: &'scope mut D,
        source: impl Source,
        tag: impl Tag,
    ) -> Result<Pending<'scope>> {
        let _span = Span::enter("Scope::recv_into");
        // SAFETY: `data` is mutably borrowed for `'scope`, and the scope finishes or cancels the receive before that
        // borrow ends.
        Ok(self.keep(unsafe { Operation::receive(self.comm, (data, source, tag)) }?))
    }
}

impl Pending<'_> {
    /// Waits for the operation. Its data stays borrowed until the scope ends.
    #[inline]
    pub fn wait(self) -> Result<Status> {
        let _span = Span::enter("wait");
        let operation = self.operations.borrow_mut().take(self.index);
        operation.finish(false)
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    #[inline]
    pub fn test(&self) -> bool {
        let _span = Span::enter("test");
        self.operations.borrow().get(self.index).test()
    }

    /// Asks that a send or receive does not happen. [`Status::is_cancelled`] tells whether that was in time.
    pub fn cancel(&self) -> Result<()> {
        self.operations.borrow().get(self.index).cancel()
    }

    /// Waits until one of the operations is done, and returns its index. That is `None` if there are none.
    pub fn wait_any(pending: &[Self]) -> Option<usize> {
        let _span = Span::enter("wait_any");
        let scopes = Vec::from_iter(pending.iter().map(|each| each.operations.borrow()));
        Operation::wait_any(pending.iter().zip(&scopes).map(|(each, scope)| scope.get(each.index)))
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").field("comm", self.comm).finish_non_exhaustive()
    }
}

impl fmt::Debug for Pending<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
