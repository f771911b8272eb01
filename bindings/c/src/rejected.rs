//! Converts the arguments of a collective call for [`rmpi_rt::init::abi::rejected`], once one has been rejected.
//!
//! A row of the table names one of these functions after `??`. It gets the error, and then arguments as C passed them.

use rmpi_rt::init::abi::rejected;
use rmpi_rt::io::Position;
use rmpi_rt::{Error, Tag};

use crate::abi::Handle;
use crate::kind::{self, FileKind, HasHandles, Pointer, Read, lookup, rank_from};
use crate::objects::{Comm, File, Group};

fn valid<T: HasHandles>(handle: Handle) -> Option<&'static T> {
    lookup::<T>(handle, "").ok().map(|object| &**object)
}

fn valid_file(handle: usize) -> Option<&'static File> {
    FileKind::read(handle, "").ok().map(|file| &**file)
}

/// The group and the string tag of a constructor with no parent, if both are valid.
///
/// # Safety
/// `tag` must be null, or a C string that lasts for `'call`.
unsafe fn members<'call>(group: Handle, tag: Pointer) -> Option<(&'call Group, &'call [u8])> {
    // SAFETY: this function's contract makes `tag` null, which is refused, or a C string for `'call`.
    Some((valid(group)?, unsafe { kind::raw_string(tag, "") }.ok()?))
}

pub fn constructor(cause: Error, comm: Handle) -> Error {
    rejected::constructor(cause, valid(comm))
}

pub fn idup(cause: Error, comm: Handle) -> Error {
    rejected::idup(cause, valid(comm))
}

pub fn create_group(cause: Error, comm: Handle, group: Handle, tag: i32) -> Error {
    rejected::create_group(cause, valid(comm), valid(group), Tag(tag))
}

/// # Safety
/// `tag` must be null or a C string.
pub unsafe fn from_group(cause: Error, group: Handle, tag: Pointer, errhandler: Handle) -> Error {
    // SAFETY: the entry point passes the program's `stringtag`, which MPI requires to be a C string for the call.
    rejected::from_group(cause, unsafe { members(group, tag) }, valid(errhandler))
}

pub fn intercomm(cause: Error, local: (Handle, i32), remote: (Handle, i32), tag: i32) -> Error {
    let bridge = || Ok((&**lookup::<Comm>(remote.0, "")?, rank_from(remote.1)));
    rejected::intercomm(cause, (valid(local.0), rank_from(local.1)), bridge, Tag(tag))
}

/// # Safety
/// `tag` must be null or a C string.
pub unsafe fn from_groups(
    cause: Error,
    local: (Handle, i32),
    remote: (Handle, i32),
    tag: Pointer,
    errhandler: Handle,
) -> Error {
    let other = || Ok((Group::clone(lookup::<Group>(remote.0, "")?), rank_from(remote.1)));
    // SAFETY: `tag` is the `stringtag` of `MPI_Intercomm_create_from_groups`, which the program keeps for the call.
    let members = unsafe { members(local.0, tag) };
    rejected::from_groups(cause, (members, rank_from(local.1)), other, valid(errhandler))
}

pub fn window(cause: Error, comm: Handle) -> Error {
    rejected::window(cause, valid(comm))
}

pub fn file_open(cause: Error, comm: Handle) -> Error {
    rejected::file_open(cause, valid(comm))
}

pub fn file_view(cause: Error, file: usize) -> Error {
    rejected::file_view(cause, valid_file(file))
}

pub fn file_access(cause: Error, file: usize) -> Error {
    rejected::file_access(cause, valid_file(file), Position::Individual)
}

pub fn file_ordered(cause: Error, file: usize) -> Error {
    rejected::file_access(cause, valid_file(file), Position::Shared)
}
