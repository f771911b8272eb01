//! What a collective constructor does when one of its arguments is rejected before its body runs.
//!
//! The other ranks are waiting in the same call, so this one takes part, and makes it fail on all of them. A row
//! of the table names one of these functions after `??`. It gets the error, and then arguments as C passed them.
//! If those do not say who the other ranks are, they cannot be told.

use rmpi_rt::io::{DEFAULT_ERRHANDLER, Direction, File, Position};
use rmpi_rt::object::errhandler::Errhandler;
use rmpi_rt::rma::Win;
use rmpi_rt::{Error, Result, Tag, comm};

use crate::abi::Handle;
use crate::kind::{self, FileKind, Pointer, Read, lookup, rank_from};
use crate::objects::{Comm, Group};

/// The other ranks may be far behind, and an error that ends the job should not wait for them.
fn ends_job(handler: &Errhandler) -> bool {
    matches!(handler, Errhandler::Fatal | Errhandler::Abort)
}

/// The parent communicator, if it is valid and its errors return.
fn parent(comm: Handle) -> Option<&'static Comm> {
    lookup::<Comm>(comm, "").ok().map(|comm| &**comm).filter(|comm| !ends_job(&comm.errhandler.get()))
}

/// The group and the string tag of a constructor with no parent, if they are valid and its errors return.
unsafe fn members<'a>(group: Handle, tag: Pointer, errhandler: Handle) -> Option<(&'a Group, &'a [u8])> {
    if lookup::<Errhandler>(errhandler, "").is_ok_and(|handler| ends_job(handler)) {
        return None;
    }
    // SAFETY: the program passed a C string or a null pointer, which lasts as long as its call.
    Some((lookup::<Group>(group, "").ok()?, unsafe { kind::raw_string(tag, "") }.ok()?))
}

pub fn constructor(cause: Error, comm: Handle) -> Error {
    match parent(comm) {
        Some(comm) => comm.fail_constructor(cause),
        None => cause,
    }
}

pub fn idup(cause: Error, comm: Handle) -> Error {
    match parent(comm) {
        Some(comm) => comm.fail_idup(cause),
        None => cause,
    }
}

pub fn create_group(cause: Error, comm: Handle, group: Handle, tag: i32) -> Error {
    match (parent(comm), lookup::<Group>(group, "")) {
        (Some(comm), Ok(group)) => comm.fail_create_group(group, Tag(tag), cause),
        _ => cause,
    }
}

pub unsafe fn from_group(cause: Error, group: Handle, tag: Pointer, errhandler: Handle) -> Error {
    // SAFETY: the tag is the program's argument.
    match unsafe { members(group, tag, errhandler) } {
        Some((group, tag)) => comm::fail_from_group(group, tag, cause),
        None => cause,
    }
}

pub fn intercomm(cause: Error, local: (Handle, i32), remote: (Handle, i32), tag: i32) -> Error {
    let bridge = || Ok((&**lookup::<Comm>(remote.0, "")?, rank_from(remote.1)));
    let failed =
        |comm: &Comm| comm.intercomm((rank_from(local.1), Err(cause.clone())), bridge, Tag(tag)).err();
    parent(local.0).and_then(failed).unwrap_or(cause)
}

pub unsafe fn from_groups(
    cause: Error,
    local: (Handle, i32),
    remote: (Handle, i32),
    tag: Pointer,
    errhandler: Handle,
) -> Error {
    let other = || -> Result<_> { Ok((Group::clone(lookup::<Group>(remote.0, "")?), rank_from(remote.1))) };
    // SAFETY: the tag is the program's argument.
    match unsafe { members(local.0, tag, errhandler) } {
        Some((group, tag)) => comm::fail_from_groups((group, rank_from(local.1)), other, tag, cause),
        None => cause,
    }
}

pub fn window(cause: Error, comm: Handle) -> Error {
    match parent(comm) {
        Some(comm) => Win::fail_constructor(comm, cause),
        None => cause,
    }
}

pub fn file_open(cause: Error, comm: Handle) -> Error {
    match lookup::<Comm>(comm, "") {
        Ok(comm) if !ends_job(&DEFAULT_ERRHANDLER.get()) => File::fail_open(comm, cause),
        _ => cause,
    }
}

/// The file, if it is valid and its errors return.
fn file(handle: usize) -> Option<&'static File> {
    FileKind::read(handle, "").ok().map(|file| &**file).filter(|file| !ends_job(&file.errhandler.get()))
}

pub fn file_view(cause: Error, handle: usize) -> Error {
    match file(handle) {
        Some(file) => file.fail_positioning(cause),
        None => cause,
    }
}

/// A collective read or write goes on without this rank's data. The direction does not matter to the others.
fn stand_aside(cause: Error, handle: usize, position: Position) -> Error {
    file(handle).and_then(|file| file.fail_access(Direction::Read, position).err()).unwrap_or(cause)
}

pub fn file_access(cause: Error, handle: usize) -> Error {
    stand_aside(cause, handle, Position::Individual)
}

pub fn file_ordered(cause: Error, handle: usize) -> Error {
    stand_aside(cause, handle, Position::Shared)
}
