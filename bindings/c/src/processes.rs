//! Dynamic processes.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use rmpi_rt::base::info::Info;
use rmpi_rt::dpm::{self, Command, Spawned, names};
use rmpi_rt::runtime::process;
use rmpi_rt::{Class, Rank, Result, ensure};

use crate::kind::{self, Array, Held, Lazy, Name, Object, OutArray, Pointer};
use crate::objects::Comm;
use crate::{abi, codes};

entry_points!("processes");

/// An element of an array of pointers. All those of a null array are null.
unsafe fn pointer_at(array: Pointer, index: usize) -> Pointer {
    // SAFETY: the caller's array has this element.
    if array.is_null() { array } else { unsafe { array.cast::<Pointer>().add(index).read() } }
}

/// A command, followed by a list of arguments that is null or ends with a null pointer.
unsafe fn words(command: Pointer, name: Name, argv: Pointer) -> Result<Vec<OsString>> {
    // SAFETY: the caller's list and strings.
    unsafe {
        let arguments = (0..).map(|index| pointer_at(argv, index)).take_while(|word| !word.is_null());
        let word = |word| Ok(OsString::from_vec(kind::raw_string(word, name)?.into()));
        [command].into_iter().chain(arguments).map(word).collect()
    }
}

fn report(Spawned { asked, comm }: Spawned, errcodes: OutArray<i32>) -> Result<Arc<Comm>> {
    if errcodes.address() != abi::MPI_ERRCODES_IGNORE {
        let code = if comm.is_ok() { abi::MPI_SUCCESS } else { codes::number(Class::Spawn) };
        errcodes.fill(std::iter::repeat_n(code, asked))?;
    }
    comm
}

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
        // SAFETY: the root's arguments are as MPI requires.
        let argv = unsafe { words(command, "command", argv) }?;
        Ok(vec![Command { argv, ranks, info: info.get()? }])
    };
    report(dpm::spawn(comm, root, commands), errcodes)
}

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
        // SAFETY: the root's arrays have `count` elements.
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

fn parent_comm() -> Result<Option<Arc<Comm>>> {
    process::get()?;
    Ok(dpm::parent(|parent| Comm::table().holds(parent) > 0))
}

unsafe fn port(name: Pointer) -> Result<String> {
    // SAFETY: the root passed a C string.
    unsafe { kind::string(name, "port_name") }.map(String::from)
}

unsafe fn join(fd: i32) -> Result<Arc<Comm>> {
    ensure!(fd >= 0, Arg, "fd is {fd}, which is no descriptor");
    // SAFETY: the program keeps its socket open during the call.
    dpm::join(unsafe { BorrowedFd::borrow_raw(fd) })
}

fn disconnect(comm: Held<Comm>) -> Result<()> {
    let (held, is_predefined) = (Arc::clone(&comm), comm.constant().is_some());
    // Delete callbacks may still communicate, and the others must not wait in vain if one fails.
    let freed = comm.free();
    if is_predefined { freed } else { held.disconnect().and(freed) }
}

fn publish(service: &[u8], port: &[u8]) -> Result<()> {
    let (length, limit) = (port.len(), abi::MPI_MAX_PORT_NAME as usize - 1);
    ensure!(length <= limit, Port, "port_name has {length} bytes, and the limit is {limit}");
    names::publish(service, port)
}
