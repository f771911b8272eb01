//! File handles, which are as wide as a pointer in every ABI.

use std::sync::Arc;

use rmpi_rt::init::abi::ErrorTarget;
use rmpi_rt::io::{self, File};
use rmpi_rt::object::errhandler::ErrhandlerCell;
use rmpi_rt::{Result, error};

use super::{Kind, Name, Pointer, Read, Write, lookup, non_null, register, release};
use crate::abi::{self, Handle};
use crate::objects::ABI;

fn null() -> usize {
    abi::handle(abi::MPI_FILE_NULL)
}

/// A file that may not be null as an input.
pub struct FileKind;

/// A file, or `MPI_FILE_NULL`.
pub struct OptionalFile;

impl Kind for FileKind {
    type Raw = usize;
}

impl Kind for OptionalFile {
    type Raw = usize;
}

impl Read for FileKind {
    type Value = &'static Arc<File>;

    fn read(raw: usize, name: Name) -> Result<Self::Value> {
        let handle =
            Handle::try_from(raw).map_err(|_| error!(File, "{name} is {raw:#x}, which is no file"))?;
        rmpi_rt::runtime::process::get().and(lookup(handle, name))
    }
}

impl Read for OptionalFile {
    type Value = Option<&'static Arc<File>>;

    fn read(raw: usize, name: Name) -> Result<Self::Value> {
        (raw != null()).then(|| FileKind::read(raw, name)).transpose()
    }
}

impl Write<Arc<File>> for FileKind {
    fn write(file: Arc<File>, _: Name) -> Result<usize> {
        Ok(register(file)? as usize)
    }
}

/// The handler of a file, or that of `MPI_FILE_NULL`.
pub fn file_errhandler(file: Option<&Arc<File>>) -> &ErrhandlerCell {
    io::errhandler_of(file.map(|file| &**file))
}

impl FileKind {
    /// The argument as the source of the call's error handler.
    pub fn errhandler_source(raw: usize) -> ErrorTarget {
        ABI.file_target(
            OptionalFile::read(raw, "").ok().flatten().map(|file| (abi::number(raw) as u32, &**file)),
        )
    }

    /// The same for an `inout` argument.
    ///
    /// # Safety
    /// `pointer` must be null or point to an `MPI_File`.
    pub unsafe fn errhandler_source_at(pointer: Pointer) -> ErrorTarget {
        // SAFETY: `as_ref` handles null, and this function's contract makes any other pointer a readable `MPI_File`.
        Self::errhandler_source(unsafe { pointer.cast::<usize>().as_ref() }.map_or(null(), |raw| *raw))
    }
}

/// An `inout` file.
pub struct InOutFile(*mut usize, Arc<File>);

impl InOutFile {
    /// # Safety
    /// `pointer` must be null, or point to an `MPI_File` that stays readable and writable while the result lives.
    pub unsafe fn new(pointer: Pointer, name: Name) -> Result<InOutFile> {
        let pointer = non_null::<usize>(pointer, name)?;
        // SAFETY: the pointer is not null, so this function's contract makes it a readable `MPI_File`.
        Ok(InOutFile(pointer, FileKind::read(unsafe { pointer.read() }, name)?.clone()))
    }

    /// Frees the handle, makes the caller's null, and returns the file.
    pub fn release(self) -> Arc<File> {
        // SAFETY: `new` refused a null pointer, and its contract keeps the `MPI_File` writable while `self` lives.
        release::<File>(unsafe { self.0.replace(null()) } as Handle);
        self.1
    }
}
