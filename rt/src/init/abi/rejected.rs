//! What a collective call does when the binding has rejected one of its arguments.
//!
//! The other ranks are waiting in the same call, so this one takes part. A constructor then fails on all of them,
//! and a collective read or write goes on without this rank's data. There are two exceptions:
//!
//! - The arguments that say who the other ranks are may be invalid themselves. They are `None` here.
//! - An error that ends the job does not wait for the other ranks, which may be far behind.
//!
//! Each function takes the `cause` of the rejection, and returns the error for the call to report.

use crate::comm::{self, Comm};
use crate::io::{self, Direction, File, Position};
use crate::object::errhandler::Errhandler;
use crate::object::group::Group;
use crate::rma::Win;
use crate::{Error, Rank, Result, Tag};

/// The communicator, if its errors return.
fn surviving(comm: Option<&Comm>) -> Option<&Comm> {
    comm.filter(|comm| !comm.errhandler.get().ends_job())
}

/// The file, if its errors return.
fn surviving_file(file: Option<&File>) -> Option<&File> {
    file.filter(|file| !file.errhandler.get().ends_job())
}

/// A blocking constructor that all ranks of `parent` call.
pub fn constructor(cause: Error, parent: Option<&Comm>) -> Error {
    match surviving(parent) {
        Some(parent) => parent.fail_constructor(cause),
        None => cause,
    }
}

/// `MPI_Comm_idup`.
pub fn idup(cause: Error, parent: Option<&Comm>) -> Error {
    match surviving(parent) {
        Some(parent) => parent.fail_idup(cause),
        None => cause,
    }
}

/// `MPI_Comm_create_group`.
pub fn create_group(cause: Error, parent: Option<&Comm>, group: Option<&Group>, tag: Tag) -> Error {
    match surviving(parent).zip(group) {
        Some((parent, group)) => parent.fail_create_group(group, tag, cause),
        None => cause,
    }
}

/// `MPI_Comm_create_from_group`. `members` are the group and the string tag.
pub fn from_group(cause: Error, members: Option<(&Group, &[u8])>, errhandler: Option<&Errhandler>) -> Error {
    match members.filter(|_| !errhandler.is_some_and(Errhandler::ends_job)) {
        Some((group, tag)) => comm::fail_from_group(group, tag, cause),
        None => cause,
    }
}

/// `MPI_Intercomm_create`. `bridge` is as for [`Comm::intercomm`].
pub fn intercomm<'a>(
    cause: Error,
    (local, leader): (Option<&Comm>, Rank),
    bridge: impl FnOnce() -> Result<(&'a Comm, Rank)>,
    tag: Tag,
) -> Error {
    let fail = |local: &Comm| local.intercomm((leader, Err(cause.clone())), bridge, tag).err();
    surviving(local).and_then(fail).unwrap_or(cause)
}

/// `MPI_Intercomm_create_from_groups`. `members` are the local group and the string tag, and `remote` is as for
/// [`comm::from_groups`].
pub fn from_groups(
    cause: Error,
    (members, leader): (Option<(&Group, &[u8])>, Rank),
    remote: impl FnOnce() -> Result<(Group, Rank)>,
    errhandler: Option<&Errhandler>,
) -> Error {
    match members.filter(|_| !errhandler.is_some_and(Errhandler::ends_job)) {
        Some((group, tag)) => comm::fail_from_groups((group, leader), remote, tag, cause),
        None => cause,
    }
}

/// The constructors of windows.
pub fn window(cause: Error, comm: Option<&Comm>) -> Error {
    match surviving(comm) {
        Some(comm) => Win::fail_constructor(comm, cause),
        None => cause,
    }
}

/// `MPI_File_open`, whose errors go to the handler of `MPI_FILE_NULL`.
pub fn file_open(cause: Error, comm: Option<&Comm>) -> Error {
    match comm.filter(|_| !io::errhandler_of(None).get().ends_job()) {
        Some(comm) => File::fail_open(comm, cause),
        None => cause,
    }
}

/// `MPI_File_set_view`.
pub fn file_view(cause: Error, file: Option<&File>) -> Error {
    match surviving_file(file) {
        Some(file) => file.fail_positioning(cause),
        None => cause,
    }
}

/// A collective read or write at `position`. The direction does not matter to the other ranks.
pub fn file_access(cause: Error, file: Option<&File>, position: Position) -> Error {
    match surviving_file(file) {
        Some(file) => file_data(cause, file, Direction::Read, position),
        None => cause,
    }
}

/// A collective read or write whose buffer, count or datatype is bad. It takes part whatever the error handler.
pub fn file_data(cause: Error, file: &File, direction: Direction, position: Position) -> Error {
    file.fail_access(direction, position).err().unwrap_or(cause)
}
