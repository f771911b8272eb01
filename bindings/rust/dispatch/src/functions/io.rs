//! Files.

use std::ffi::OsString;
use std::sync::Arc;

use rmpi_datatype::Datatype;
use rmpi_rt::Result;
use rmpi_rt::base::info::Info;
use rmpi_rt::io::{Access, Mode, Position};
pub use rmpi_rt::io::{Direction, File};
use rmpi_rt::object::types::{self, Type};

use super::comm::Comm;
use crate::Shared;
use crate::entry::enter;
use crate::marshal::marshal_enum;
use crate::table::functions;

marshal_enum!(Direction: Read, Write);

impl Shared<File> {
    fn enter(&self) -> Result<&Arc<File>> {
        enter().map(|()| self.get())
    }
}

functions!(
    /// `MPI_File_open`. A `writable` file is created if there is none.
    pub fn open(comm: &Shared<Comm>, path: OsString, writable: bool) -> Result<Shared<File>> {
        let mode = if writable { Mode::RDWR | Mode::CREATE } else { Mode::RDONLY };
        File::open(comm.enter()?, path.as_ref(), mode, &Info::new()).map(Shared::new)
    }

    /// `MPI_File_set_view`, in bytes. With no `filetype` all of them are visible.
    pub fn set_view(file: &Shared<File>, offset: i64, filetype: Option<Datatype>) -> Result<()> {
        let filetype = filetype.map_or_else(|| types::byte().clone(), |layout| Arc::new(Type::new(layout)));
        filetype.commit()?;
        file.enter()?.set_view(Some(offset), (types::byte(), &filetype), "native", &Info::new())
    }

    /// Reads or writes `count` bytes at an offset of the view, alone or with all ranks. Returns how many it has moved.
    ///
    /// # Safety
    /// The bytes from `base` on must be valid for that direction.
    pub unsafe fn access(
        file: &Shared<File>,
        direction: Direction,
        offset: i64,
        base: *mut u8,
        count: usize,
        collective: bool,
    ) -> Result<usize> {
        let (file, position) = (file.enter()?, Position::At(offset));
        let access = Access { direction, position, base, count, datatype: types::byte().clone() };
        // SAFETY: `access`'s caller keeps the bytes valid until this blocking call returns.
        Ok(unsafe { if collective { file.access_all(access) } else { file.access(access) } }?.bytes)
    }

    /// `MPI_File_get_size`.
    pub fn size(file: &Shared<File>) -> Result<u64> {
        file.enter()?.size()
    }

    /// `MPI_File_set_size`.
    pub fn set_size(file: &Shared<File>, size: i64) -> Result<()> {
        file.enter()?.set_size(size)
    }

    /// `MPI_File_sync`.
    pub fn sync(file: &Shared<File>) -> Result<()> {
        file.enter()?.sync()
    }

    /// `MPI_File_close`.
    pub fn close(file: &Shared<File>) -> Result<()> {
        file.enter()?.close()
    }
);
