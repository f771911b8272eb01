//! Messages that are sent and received a partition at a time.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut, Range};
use std::{fmt, ptr};

use rmpi_dispatch::functions::persistent;
use rmpi_dispatch::functions::request::Request;
use rmpi_dispatch::functions::tools::Span;

use crate::datatype::{buffer, validate};
use crate::envelope::ToTag;
use crate::error::ensure;
use crate::persistent::{Role, raw_slice};
use crate::staging::Staging;
use crate::{Comm, Datatype, Destination, Persistent, Result};

/// A slice in equal partitions.
#[derive(Clone, Copy)]
struct Parts<T> {
    all: *mut [T],
    count: usize,
    each: usize,
}

// SAFETY: it is only an address. Its owners say which thread may reach which partition, and a `T` may be on any.
unsafe impl<T: Send + Sync> Send for Parts<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Send + Sync> Sync for Parts<T> {}

impl<T> Parts<T> {
    fn new(data: &mut Vec<T>, count: usize) -> Result<Self> {
        let len = data.len();
        let divides = count > 0 && len.is_multiple_of(count);
        ensure!(
            divides,
            Count,
            "the vector has {len} values, which cannot be split into {count} equal partitions"
        );
        Ok(Parts { all: raw_slice(data), count, each: len / count })
    }

    /// The partition at an index below `count`.
    #[inline]
    fn get(&self, index: usize) -> *mut [T] {
        ptr::slice_from_raw_parts_mut(self.all.cast::<T>().wrapping_add(index * self.each), self.each)
    }
}

/// A persistent send whose partitions leave one by one, as threads fill them.
///
/// ```
/// # let world = rmpi::init()?.world();
/// let (previous, next) = world.grid([0], [true])?.shift(0, 1)?;
/// let mut send = world.partitioned_send_init(vec![0; 400], 4, next, 0)?;
/// let mut recv = world.partitioned_recv_init(vec![0; 400], 4, previous, 0)?;
/// for step in 0..3 {
///     recv.start()?;
///     let partitions = send.start()?;
///     std::thread::scope(|threads| {
///         for mut partition in partitions {
///             threads.spawn(move || {
///                 let value = step + partition.index();
///                 partition.fill(value);
///                 partition.ready().unwrap();
///             });
///         }
///     });
///     assert_eq!(recv.wait_partition(2)?, [step + 2; 100]);
///     send.wait()?;
///     recv.wait()?;
/// }
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// A [`Partition`] that is dropped or forgotten before it is ready is not sent. The waits of this request and of its
/// receiver then fail, and both can be started again. A wait cannot begin while a partition could still be marked:
///
/// ```compile_fail,E0499
/// # let world = rmpi::init()?.world();
/// let mut send = world.partitioned_send_init(vec![0; 4], 1, 0, 0)?;
/// let partition = send.start()?.next().unwrap();
/// send.wait()?;
/// partition.ready()?;
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// Nor can the request go away:
///
/// ```compile_fail,E0505
/// # let world = rmpi::init()?.world();
/// let mut send = world.partitioned_send_init(vec![0; 4], 1, 0, 0)?;
/// let mut partition = send.start()?.next().unwrap();
/// drop(send);
/// partition[0] = 1;
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// If the request is dropped while it is active, the partitions that are ready still arrive.
#[must_use = "a partitioned request does nothing until it is started"]
pub struct PartitionedSend<T: Datatype> {
    request: Persistent<Vec<T>>,
    parts: Parts<T>,
}

impl<T: Datatype> PartitionedSend<T> {
    /// Starts the send, and lends its partitions, which hold the values of the last start. It is an error if it is active.
    #[inline]
    pub fn start(&mut self) -> Result<impl ExactSizeIterator<Item = Partition<'_, T>> + Send + fmt::Debug> {
        self.request.start()?;
        Ok(Partitions { left: 0..self.parts.count, send: self })
    }

    /// Waits until all partitions have been sent, if it is active. Afterwards it is inactive, even if it has failed.
    #[inline]
    pub fn wait(&mut self) -> Result<()> {
        self.request.wait().map(drop)
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&mut self) -> bool {
        self.request.test()
    }

    /// [Waits](Self::wait), frees the request, and gives the data back.
    pub fn into_data(self) -> Result<Vec<T>> {
        self.request.into_data()
    }
}

/// The partitions of a start that have yet to be lent.
struct Partitions<'a, T: Datatype> {
    send: &'a PartitionedSend<T>,
    left: Range<usize>,
}

impl<'a, T: Datatype> Iterator for Partitions<'a, T> {
    type Item = Partition<'a, T>;

    #[inline]
    fn next(&mut self) -> Option<Partition<'a, T>> {
        let (PartitionedSend { request, parts }, index) = (self.send, self.left.next()?);
        Some(Partition { request: request.request(), parts, index, borrow: PhantomData })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.left.size_hint()
    }
}

impl<T: Datatype> ExactSizeIterator for Partitions<'_, T> {}

impl<T: Datatype> Drop for Partitions<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if !self.left.is_empty() {
            persistent::withhold(self.send.request.request(), self.left.start, self.left.end);
        }
    }
}

/// A partition of a [`PartitionedSend`] that has yet to be marked ready. It is a slice, and may go to another thread.
///
/// Once it is in flight it cannot be touched:
///
/// ```compile_fail,E0382
/// # let world = rmpi::init()?.world();
/// let mut send = world.partitioned_send_init(vec![0; 4], 2, 0, 0)?;
/// for mut partition in send.start()? {
///     partition.ready()?;
///     partition[0] = 1;
/// }
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// ```compile_fail,E0505
/// # let world = rmpi::init()?.world();
/// let mut send = world.partitioned_send_init(vec![0; 4], 2, 0, 0)?;
/// for mut partition in send.start()? {
///     let values = &mut partition[..];
///     partition.ready()?;
///     values[0] = 1;
/// }
/// # Ok::<(), rmpi::Error>(())
/// ```
#[must_use = "the send fails unless each partition is marked ready"]
pub struct Partition<'a, T> {
    request: &'a Request,
    parts: &'a Parts<T>,
    /// No other partition of this start has it.
    index: usize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<T> Partition<'_, T> {
    /// Its number, from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Lets it be sent.
    #[inline]
    pub fn ready(self) -> Result<()> {
        let (this, _span) = (ManuallyDrop::new(self), Span::enter("ready"));
        Ok(persistent::ready(this.request, this.index as i32)?)
    }
}

impl<T> Deref for Partition<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: `start` has borrowed the request exclusively, and lends each partition once. The runtime reads one only
        // after `ready` has consumed it.
        unsafe { &*self.parts.get(self.index) }
    }
}

impl<T> DerefMut for Partition<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, nothing else can reach these values.
        unsafe { &mut *self.parts.get(self.index) }
    }
}

impl<T> Drop for Partition<'_, T> {
    fn drop(&mut self) {
        persistent::withhold(self.request, self.index, self.index + 1);
    }
}

/// A persistent receive whose partitions can be read as they arrive, by any threads. [`PartitionedSend`] has an example.
///
/// It cannot be cancelled: if it is dropped while it is active, it takes the message and discards it. What has been read
/// cannot be kept over the next start,
///
/// ```compile_fail,E0502
/// # let world = rmpi::init()?.world();
/// let mut recv = world.partitioned_recv_init(vec![0; 4], 2, 0, 0)?;
/// let first = recv.wait_partition(0)?;
/// recv.start()?;
/// println!("{first:?}");
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// and cannot be changed, since other threads may be reading it.
///
/// ```compile_fail,E0594
/// # let world = rmpi::init()?.world();
/// world.partitioned_recv_init(vec![0; 4], 2, 0, 0)?.wait_partition(0)?[0] = 1;
/// # Ok::<(), rmpi::Error>(())
/// ```
#[must_use = "a partitioned request does nothing until it is started"]
pub struct PartitionedRecv<T: Datatype> {
    /// The vector's length is 0, since what arrives may be no `T`. Values are validated each time that they are lent.
    request: Persistent<Vec<T>>,
    parts: Parts<T>,
}

impl<T: Datatype> PartitionedRecv<T> {
    /// Starts the receive. It is an error if it is active.
    #[inline]
    pub fn start(&mut self) -> Result<()> {
        self.request.start()
    }

    /// Makes progress, and returns a partition if it has arrived, or if the request is inactive.
    #[doc(alias = "parrived")]
    #[inline]
    pub fn try_partition(&self, index: usize) -> Result<Option<&[T]>> {
        let _span = Span::enter("try_partition");
        self.partition(index, false)
    }

    /// As [`try_partition`](Self::try_partition), but it waits for the partition.
    #[inline]
    pub fn wait_partition(&self, index: usize) -> Result<&[T]> {
        let _span = Span::enter("wait_partition");
        Ok(self.partition(index, true)?.expect("the wait ends when the partition has arrived"))
    }

    #[inline]
    fn partition(&self, index: usize, wait: bool) -> Result<Option<&[T]>> {
        let count = self.parts.count;
        ensure!(index < count, Arg, "there is no partition {index} in a request that has {count}");
        if self.request.is_active() && !persistent::arrived(self.request.request(), index as i32, wait)? {
            return Ok(None);
        }
        // SAFETY: the runtime is done with the partition.
        unsafe { self.lend(self.parts.get(index)) }.map(Some)
    }

    /// # Safety
    /// The values must be the request's, and the runtime must have no use for them until the next start.
    #[inline]
    unsafe fn lend(&self, values: *const [T]) -> Result<&[T]> {
        // SAFETY: the vector was initialised and has only been received into. A start needs `&mut self`, so by this
        // method's contract nothing writes the values while they are borrowed.
        unsafe { validate(values.cast::<T>(), values.len()).map(|()| &*values) }
    }

    /// Waits until all partitions have arrived, if it is active. Afterwards it is inactive, even if it has failed. Its
    /// values are then unspecified.
    #[inline]
    pub fn wait(&mut self) -> Result<()> {
        self.request.wait().and_then(|_| self.data()).map(drop)
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&mut self) -> bool {
        self.request.test()
    }

    /// The values of all partitions. It is an error if the request is active.
    #[inline]
    pub fn data(&self) -> Result<&[T]> {
        self.request.require_inactive()?;
        // SAFETY: the request is inactive.
        unsafe { self.lend(self.parts.all) }
    }

    /// [Waits](Self::wait), frees the request, and gives the data back.
    pub fn into_data(mut self) -> Result<Vec<T>> {
        self.wait()?;
        let mut data = self.request.into_data()?;
        // SAFETY: this was the vector's length, and `wait` has validated all its values.
        unsafe { data.set_len(self.parts.all.len()) };
        Ok(data)
    }
}

macro_rules! debug {
    ($($type:ident $(<$life:lifetime>)?: $($name:ident = $($field:ident).+),+;)*) => {$(
        impl<T: Datatype> fmt::Debug for $type<$($life,)? T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($type))$(.field(stringify!($name), &self.$($field).+))+.finish_non_exhaustive()
            }
        }
    )*};
}

debug! {
    PartitionedSend: request = request, partitions = parts.count;
    PartitionedRecv: request = request, partitions = parts.count;
    Partitions<'_>: left = left;
    Partition<'_>: index = index;
}

/// # Partitioned sends and receives
///
/// A partitioned send matches only a partitioned receive, once and for all its starts. Those with the same ranks and tag
/// match in the order in which they are made. Both have the same number of values, which each may split differently, into
/// at most 2²⁴ equal partitions.
impl Comm {
    /// A send of `data` in so many `partitions`.
    #[doc(alias = "psend_init")]
    pub fn partitioned_send_init<T: Datatype>(
        &self,
        mut data: Vec<T>,
        partitions: usize,
        dest: impl Destination,
        tag: u32,
    ) -> Result<PartitionedSend<T>> {
        let _span = Span::enter("partitioned_send_init");
        let parts = Parts::new(&mut data, partitions)?;
        let message = (buffer(parts.all.cast::<T>(), data.len())?, dest.to_rank()?, tag.to_tag()?);
        // SAFETY: the `Persistent` owns the vector. Only a `Partition` changes it, and marking one ready consumes it.
        let request = unsafe {
            let request = persistent::psend_init(self.shared(), message, partitions)?;
            Persistent::new(self, (request, Staging::default()), data, Role::PartitionedSend)
        };
        Ok(PartitionedSend { request, parts })
    }

    /// A receive into `data` in so many `partitions`. The `source` is a rank or an `Option` of one, and never
    /// [`ANY`](crate::ANY).
    #[doc(alias = "precv_init")]
    pub fn partitioned_recv_init<T: Datatype>(
        &self,
        mut data: Vec<T>,
        partitions: usize,
        source: impl Destination,
        tag: u32,
    ) -> Result<PartitionedRecv<T>> {
        let _span = Span::enter("partitioned_recv_init");
        let parts = Parts::new(&mut data, partitions)?;
        let message = (buffer(parts.all.cast::<T>(), data.len())?, source.to_rank()?, tag.to_tag()?);
        // SAFETY: a `T` has nothing to drop. The `Persistent` owns the vector, of which an active request lends only the
        // partitions that have arrived.
        let request = unsafe {
            data.set_len(0);
            let request = persistent::precv_init(self.shared(), message, partitions)?;
            Persistent::new(self, (request, Staging::default()), data, Role::PartitionedReceive)
        };
        Ok(PartitionedRecv { request, parts })
    }
}
