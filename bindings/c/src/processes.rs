//! Dynamic processes.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use rmpi_rt::base::info::Info;
use rmpi_rt::dpm::{self, Command, Spawned, names};
use rmpi_rt::{Rank, Result, ensure};

use crate::abi;
use crate::kind::{self, Array, HasHandles, Lazy, Name, OutArray, Pointer};
use crate::objects::{CODES, Comm};

entry_points!("processes");

/// An element of an array of pointers. All those of a null array are null.
///
/// # Safety
/// `array` must be null or have more than `index` elements.
unsafe fn pointer_at(array: Pointer, index: usize) -> Pointer {
    // SAFETY: the array is not null here, so this function's contract makes element `index` readable.
    if array.is_null() { array } else { unsafe { array.cast::<Pointer>().add(index).read() } }
}

/// A command, followed by a list of arguments that is null or ends with a null pointer.
///
/// # Safety
/// `command` must be null or a C string, and `argv` null or a list of C strings with a null pointer at its end.
unsafe fn words(command: Pointer, name: Name, argv: Pointer) -> Result<Vec<OsString>> {
    // SAFETY: `take_while` stops at the null pointer that this function's contract puts at the end of `argv`, and
    // the same contract makes each word a C string.
    unsafe {
        let arguments = (0..).map(|index| pointer_at(argv, index)).take_while(|word| !word.is_null());
        let word = |word| Ok(OsString::from_vec(kind::raw_string(word, name)?.into()));
        [command].into_iter().chain(arguments).map(word).collect()
    }
}

fn report(spawned: Spawned, errcodes: OutArray<i32>) -> Result<Arc<Comm>> {
    if errcodes.address() != abi::MPI_ERRCODES_IGNORE {
        errcodes
            .fill(spawned.errcodes().map(|class| class.map_or(abi::MPI_SUCCESS, |it| CODES.number(it))))?;
    }
    spawned.comm
}

/// # Safety
/// At the root, `command` and `argv` must be as [`words`] requires.
unsafe fn spawn(
    command: Pointer,
    argv: Pointer,
    ranks: i32,
    info: Lazy<&'static Info>,
    root: Rank,
    comm: &Comm,
    errcodes: OutArray<i32>,
) -> Result<Arc<Comm>> {
    let commands = || {
        // SAFETY: rt calls this closure only at the root, where MPI requires a command and a terminated `argv`.
        let argv = unsafe { words(command, "command", argv) }?;
        Ok(vec![Command { argv, ranks, info: info.get()? }])
    };
    report(dpm::spawn(comm, root, commands), errcodes)
}

/// # Safety
/// At the root, `commands` and `argvs` must each be null, or have `count` elements that are as [`words`] requires.
#[allow(clippy::too_many_arguments, reason = "they are the standard's")]
unsafe fn spawn_multiple(
    count: i32,
    commands: Pointer,
    argvs: Pointer,
    ranks: Array<i32>,
    infos: Array<&'static Info>,
    root: Rank,
    comm: &Comm,
    errcodes: OutArray<i32>,
) -> Result<Arc<Comm>> {
    let command = |index| {
        // SAFETY: this runs only at the root, with `index` below `count`, the length that MPI requires of both arrays.
        let argv =
            unsafe { words(pointer_at(commands, index), "array_of_commands", pointer_at(argvs, index)) }?;
        Ok(Command { argv, ranks: ranks.get(index)?, info: infos.get(index)? })
    };
    let commands = || {
        ensure!(count >= 0, Arg, "count is {count}, and cannot be negative");
        (0..count as usize).map(command).collect()
    };
    report(dpm::spawn(comm, root, commands), errcodes)
}

/// # Safety
/// `name` must be null or a C string.
unsafe fn port(name: Pointer) -> Result<String> {
    // SAFETY: the rows call this only at the root, where MPI requires `port_name` to be a C string.
    unsafe { kind::string(name, "port_name") }.map(String::from)
}

/// # Safety
/// A descriptor that is not negative must stay open until the call returns.
unsafe fn join(fd: i32) -> Result<Arc<Comm>> {
    ensure!(fd >= 0, Arg, "fd is {fd}, which is no descriptor");
    // SAFETY: -1 was refused above, and MPI requires the program to keep its socket open during the call.
    dpm::join(unsafe { BorrowedFd::borrow_raw(fd) })
}

fn publish(service: &[u8], port: &[u8]) -> Result<()> {
    let (length, limit) = (port.len(), abi::MPI_MAX_PORT_NAME as usize - 1);
    ensure!(length <= limit, Port, "port_name has {length} bytes, and the limit is {limit}");
    names::publish(service, port)
}
