//! File handles, which are as wide as a pointer in both ABIs.

use std::sync::Arc;

use rmpi_rt::io::{DEFAULT_ERRHANDLER, File};
use rmpi_rt::object::errhandler::{Errhandler, ErrhandlerCell};
use rmpi_rt::{Result, error};

use super::{Kind, Name, Pointer, Read, Write, lookup, non_null, register, release};
use crate::abi::{self, Handle};

const NULL: usize = abi::MPI_FILE_NULL as usize;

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
        let handle = u32::try_from(raw).map_err(|_| error!(File, "{name} is {raw:#x}, which is no file"))?;
        rmpi_rt::runtime::process::get().and(lookup(handle as Handle, name))
    }
}

impl Read for OptionalFile {
    type Value = Option<&'static Arc<File>>;

    fn read(raw: usize, name: Name) -> Result<Self::Value> {
        (raw != NULL).then(|| FileKind::read(raw, name)).transpose()
    }
}

impl Write<Arc<File>> for FileKind {
    fn write(file: Arc<File>, _: Name) -> Result<usize> {
        Ok(register(file)? as usize)
    }
}

/// The handler of a file, or that of `MPI_FILE_NULL`.
pub fn file_errhandler(file: Option<&Arc<File>>) -> &ErrhandlerCell {
    file.map_or(&DEFAULT_ERRHANDLER, |file| &file.errhandler)
}

/// The handle and the handler that take an error. They are found before the call, which may close the file.
pub struct FileCulprit(pub Handle, pub Arc<Errhandler>);

impl FileKind {
    /// Whatever is no file stands for `MPI_FILE_NULL`.
    pub fn blame(raw: usize) -> FileCulprit {
        let file = OptionalFile::read(raw, "").ok().flatten();
        FileCulprit(file.map_or(NULL, |_| raw) as Handle, file_errhandler(file).get())
    }

    pub unsafe fn blame_behind(pointer: Pointer) -> FileCulprit {
        // SAFETY: the pointer is null or the caller's handle.
        Self::blame(unsafe { pointer.cast::<usize>().as_ref() }.map_or(NULL, |raw| *raw))
    }
}

/// An `inout` file.
pub struct HeldFile(*mut usize, Arc<File>);

impl HeldFile {
    pub unsafe fn new(pointer: Pointer, name: Name) -> Result<HeldFile> {
        let place = non_null::<usize>(pointer, name)?;
        // SAFETY: the pointer is the caller's handle.
        Ok(HeldFile(place, FileKind::read(unsafe { place.read() }, name)?.clone()))
    }

    /// Frees the handle, makes the caller's null, and returns the file.
    pub fn release(self) -> Arc<File> {
        // SAFETY: the pointer is the caller's handle.
        release::<File>(unsafe { self.0.replace(NULL) } as Handle);
        self.1
    }
}
