//! Files that the ranks of a communicator have open together.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use rmpi_datatype::{Datatype as Layout, Primitive};
use rmpi_dispatch::Shared;
use rmpi_dispatch::functions::io::{self, Direction};
use rmpi_dispatch::functions::tools::Span;
use rmpi_rt::base::buffer::Buffer;

use crate::error::{ensure, error};
use crate::staging::{self, Staging};
use crate::view::{refused, within};
use crate::{Comm, Data, DataMut, Datatype, Result};

/// A file that the ranks of a communicator have open together.
///
/// Values are stored as [`pack`](crate::pack) lays them out, and offsets are in bytes. All ranks call the methods
/// that take `&mut self`, which gather many small pieces into few large accesses. It is an error to read past
/// the end.
///
/// ```
/// # let world = rmpi::init()?.world();
/// # let directory = tempfile::tempdir().unwrap();
/// # let path = directory.path().join("matrix");
/// // Each rank has one column of a matrix.
/// let (rank, size) = (world.rank(), world.size());
/// let mut file = rmpi::File::create(&world, path)?;
/// file.write_subarray_all(&vec![rank as f64; 100], 0, [100, size], [0..100, rank..rank + 1])?;
/// file.sync()?;
///
/// let mut first_row = vec![-1.0; size];
/// file.read_at(&mut first_row, 0)?;
/// assert_eq!(first_row[rank], rank as f64);
/// file.close()?;
/// # Ok::<(), rmpi::Error>(())
/// ```
pub struct File(Shared<io::File>);

/// Reads or writes so many bytes at an address, and returns how many it has moved.
type Transfer<'a> = &'a dyn Fn(Direction, *mut u8, usize) -> Result<usize>;

/// Saturates, so that the runtime refuses an offset that is too large, and does so on all ranks.
fn signed(offset: u64) -> i64 {
    offset.try_into().unwrap_or(i64::MAX)
}

fn write<D: Data + ?Sized>(data: &D, transfer: Transfer) -> Result<()> {
    let data = data.buffer()?;
    match data.as_contiguous() {
        Some(start) => transfer(Direction::Write, start, data.len()),
        // SAFETY: the buffer describes the `data` argument, which is borrowed, and so readable, for this whole
        // function.
        None => transfer(
            Direction::Write,
            unsafe { data.to_vec() }.map_err(rmpi_rt::Error::from)?.as_mut_ptr(),
            data.len(),
        ),
    }
    .map(drop)
}

fn read<D: DataMut + ?Sized>(data: &mut D, transfer: Transfer) -> Result<()> {
    let mut staging = Staging::default();
    // SAFETY: the `data` argument is mutably borrowed for this whole function, which ends with the commit.
    let data = unsafe { staging.stage::<D::Item>(data.buffer_mut()?) }?;
    let len = data.len();
    let mut packed = if data.as_contiguous().is_some() { Vec::new() } else { staging::repeated(0, len)? };
    let found = transfer(Direction::Read, data.as_contiguous().unwrap_or(packed.as_mut_ptr()), len)?;
    ensure!(found == len, Io, "the file ends after {found} of the {len} bytes that were to be read");
    // SAFETY: the target is the mutably borrowed argument or its staging buffer, and the source is the local vector
    // `packed`, so they do not overlap.
    unsafe { data.copy_from(&Buffer::bytes(packed.as_ptr(), packed.len())) };
    staging.commit(len)
}

impl File {
    /// Opens a file for reading. All ranks call this.
    pub fn open(comm: &Comm, path: impl AsRef<Path>) -> Result<File> {
        File::with_mode(comm, path.as_ref(), false)
    }

    /// Opens a file for reading and writing, and creates it if there is none. All ranks call this.
    pub fn open_writable(comm: &Comm, path: impl AsRef<Path>) -> Result<File> {
        File::with_mode(comm, path.as_ref(), true)
    }

    /// As [`open_writable`](Self::open_writable), and empties the file.
    pub fn create(comm: &Comm, path: impl AsRef<Path>) -> Result<File> {
        let mut file = File::open_writable(comm, path)?;
        file.set_size(0).map(|()| file)
    }

    fn with_mode(comm: &Comm, path: &Path, writable: bool) -> Result<File> {
        let _span = Span::enter("open");
        Ok(File(io::open(comm.shared(), path.into(), writable)?))
    }

    /// The transfer at an offset of the current view, which is `collective` or independent.
    fn at(&self, offset: u64, collective: bool) -> impl Fn(Direction, *mut u8, usize) -> Result<usize> {
        move |direction, base, count| {
            // SAFETY: only `read` and `write` call a `Transfer`, directly or through `subarray`. They pass `count`
            // bytes that stay valid until this blocking access returns.
            Ok(unsafe { io::access(&self.0, direction, signed(offset), base, count, collective) }?)
        }
    }

    /// The transfer of a box of `T`s. A rank with a bad box takes part with no data.
    fn subarray<T: Datatype>(
        &self,
        offset: u64,
        shape: &[usize],
        ranges: &[Range<usize>],
    ) -> impl Fn(Direction, *mut u8, usize) -> Result<usize> {
        move |direction, base, len| {
            let value = Layout::repeated(T::SHAPE.size, &Primitive::Byte.into()).map_err(refused);
            let filetype = value.and_then(|value| within(shape, ranges, &value)).and_then(|layout| {
                let [room, given] = [layout.size(), len].map(|bytes| T::SHAPE.count(bytes));
                let wrong =
                    || error!(Count, "the ranges {ranges:?} hold {room} values, but the data has {given}");
                layout.try_commit().map_err(rmpi_rt::Error::from)?;
                if layout.size() == len { Ok(layout) } else { Err(wrong()) }
            });
            io::set_view(&self.0, signed(offset), filetype.clone().ok())?;
            let moved = self.at(0, true)(direction, base, if filetype.is_ok() { len } else { 0 });
            io::set_view(&self.0, 0, None)?;
            filetype.and(moved)
        }
    }

    /// Fills `data` from `offset` on.
    pub fn read_at<D: DataMut + ?Sized>(&self, data: &mut D, offset: u64) -> Result<()> {
        let _span = Span::enter("read_at");
        read(data, &self.at(offset, false))
    }

    /// Writes `data` from `offset` on.
    pub fn write_at<D: Data + ?Sized>(&self, data: &D, offset: u64) -> Result<()> {
        let _span = Span::enter("write_at");
        write(data, &self.at(offset, false))
    }

    /// As [`read_at`](Self::read_at), on all ranks together.
    pub fn read_at_all<D: DataMut + ?Sized>(&mut self, data: &mut D, offset: u64) -> Result<()> {
        let _span = Span::enter("read_at_all");
        read(data, &self.at(offset, true))
    }

    /// As [`write_at`](Self::write_at), on all ranks together.
    pub fn write_at_all<D: Data + ?Sized>(&mut self, data: &D, offset: u64) -> Result<()> {
        let _span = Span::enter("write_at_all");
        write(data, &self.at(offset, true))
    }

    /// Fills `data` with this rank's box of a row-major array of this `shape`, which starts at `offset`.
    pub fn read_subarray_all<D: DataMut + ?Sized, const N: usize>(
        &mut self,
        data: &mut D,
        offset: u64,
        shape: [usize; N],
        ranges: [Range<usize>; N],
    ) -> Result<()> {
        let _span = Span::enter("read_subarray_all");
        read(data, &self.subarray::<D::Item>(offset, &shape, &ranges))
    }

    /// Writes `data` to this rank's box of a row-major array of this `shape`, which starts at `offset`.
    pub fn write_subarray_all<D: Data + ?Sized, const N: usize>(
        &mut self,
        data: &D,
        offset: u64,
        shape: [usize; N],
        ranges: [Range<usize>; N],
    ) -> Result<()> {
        let _span = Span::enter("write_subarray_all");
        write(data, &self.subarray::<D::Item>(offset, &shape, &ranges))
    }

    /// Its length in bytes.
    pub fn size(&self) -> Result<u64> {
        Ok(io::size(&self.0)?)
    }

    /// Cuts it, or extends it with zeros.
    pub fn set_size(&mut self, size: u64) -> Result<()> {
        let _span = Span::enter("set_size");
        Ok(io::set_size(&self.0, signed(size))?)
    }

    /// Puts what all ranks have written on the storage device, where all can read it.
    pub fn sync(&mut self) -> Result<()> {
        let _span = Span::enter("sync");
        Ok(io::sync(&self.0)?)
    }

    /// Closes it. All ranks call this. Dropping a file closes it too, but alone, and reports no error.
    pub fn close(self) -> Result<()> {
        let _span = Span::enter("close");
        Ok(io::close(&self.0)?)
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File").finish_non_exhaustive()
    }
}
