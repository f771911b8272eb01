//! The chapter on files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use rmpi_rt::init::abi::rejected;
use rmpi_rt::io::Direction::{self, Read, Write};
use rmpi_rt::io::Position::{self, At, Individual, Shared};
use rmpi_rt::io::{self, Access, Conversion, Converter, File, Mode, Whence};
use rmpi_rt::object::errhandler::{Errhandler, Owner};
use rmpi_rt::runtime::misuse;
use rmpi_rt::{Result, error};

use crate::abi::{self, Handle};
use crate::callbacks::{MPI_Datarep_extent_function, MPI_File_errhandler_function};
use crate::entry;
use crate::kind::{
    Data, FileKind, OptionalFile, Pointer, Read as _, Width, file_errhandler, register, release,
};
use crate::objects::{ABI, Comm, Datatype, Info};

entry_points!("files");

const MODES: [(i32, Mode); 9] = [
    (abi::MPI_MODE_APPEND, Mode::APPEND),
    (abi::MPI_MODE_CREATE, Mode::CREATE),
    (abi::MPI_MODE_DELETE_ON_CLOSE, Mode::DELETE_ON_CLOSE),
    (abi::MPI_MODE_EXCL, Mode::EXCL),
    (abi::MPI_MODE_RDONLY, Mode::RDONLY),
    (abi::MPI_MODE_RDWR, Mode::RDWR),
    (abi::MPI_MODE_SEQUENTIAL, Mode::SEQUENTIAL),
    (abi::MPI_MODE_UNIQUE_OPEN, Mode::UNIQUE_OPEN),
    (abi::MPI_MODE_WRONLY, Mode::WRONLY),
];

fn amode(mode: Mode) -> i32 {
    MODES.iter().filter(|row| mode.has(row.1)).map(|row| row.0).sum()
}

fn path(name: &[u8]) -> &Path {
    OsStr::from_bytes(name).as_ref()
}

fn open(comm: &Comm, name: &[u8], bits: i32, info: &Info) -> Result<Arc<File>> {
    let mode = MODES.iter().filter(|row| bits & row.0 != 0).fold(Mode::default(), |mode, row| mode | row.1);
    if amode(mode) != bits {
        misuse::tolerate(format_args!("amode is {bits:#x}, which has bits that are no mode of a file"));
    }
    File::open(comm, path(name), mode, info)
}

fn view(file: &File) -> Result<(u64, Arc<Datatype>, Arc<Datatype>, String)> {
    let view = file.view();
    Ok((view.displacement, view.etype.clone(), view.filetype.clone(), view.datarep.clone()))
}

fn whence(whence: i32) -> Result<Whence> {
    match whence {
        abi::MPI_SEEK_SET => Ok(Whence::Start),
        abi::MPI_SEEK_CUR => Ok(Whence::Current),
        abi::MPI_SEEK_END => Ok(Whence::End),
        _ => Err(error!(Arg, "whence is {whence}, not MPI_SEEK_SET, MPI_SEEK_CUR or MPI_SEEK_END")),
    }
}

fn seek_shared(file: &File, offset: isize, origin: i32) -> Result<()> {
    file.seek_shared(offset as i64, whence(origin).map_err(|fault| file.fail_positioning(fault))?)
}

fn independent(direction: Direction, position: Position, data: Data) -> Result<Access> {
    let (count, datatype) = (data.count()?, data.datatype()?.clone());
    let base = data.address.checked(count, &datatype)?;
    Ok(Access { direction, position, base, count, datatype })
}

fn collective(file: &File, direction: Direction, position: Position, data: Data) -> Result<Access> {
    independent(direction, position, data)
        .map_err(|cause| rejected::file_data(cause, file, direction, position))
}

/// `MPI_Datarep_conversion_function` or its `_c` form, by the type of its count.
type ConversionFunction<Count> =
    unsafe extern "C-unwind" fn(Pointer, Handle, Count, Pointer, i64, usize) -> i32;

/// Calls a callback with a handle for `datatype`. The user may have freed the original, so this one lasts for the call.
fn with_handle(datatype: &Arc<Datatype>, callback: &str, call: impl FnOnce(Handle) -> i32) -> Result<()> {
    let handle = register(datatype.clone())?;
    let code = call(handle);
    release::<Datatype>(handle);
    Converter::check_code(callback, code, datatype)
}

fn register_datarep<Count: Width + 'static>(
    name: &str,
    read: Option<ConversionFunction<Count>>,
    write: Option<ConversionFunction<Count>>,
    extent: Option<MPI_Datarep_extent_function>,
    state: Pointer,
) -> Result<()> {
    let extent = extent.ok_or_else(|| error!(Arg, "dtype_file_extent_fn is a null pointer"))?;
    let state = state.expose_provenance();
    let conversion = |function: ConversionFunction<Count>| -> Conversion {
        Box::new(move |access, values, stored| {
            let count = Count::try_from(values as i64).map_err(|_| {
                error!(ValueTooLarge, "an int cannot count {values} values. Use MPI_Register_datarep_c")
            })?;
            // SAFETY: the program registered a function with this signature. rt sizes `stored` for `values` values, and
            // the program's buffer at `access.base` holds at least as many.
            let call =
                |handle| unsafe { function(access.base, handle, count, stored.as_mut_ptr(), 0, state) };
            with_handle(&access.datatype, "conversion", call)
        })
    };
    let extent = Box::new(move |datatype: &Arc<Datatype>| {
        let mut len = 0;
        // SAFETY: the program registered a function with this signature, and its output `len` is a local.
        with_handle(datatype, "extent", |handle| unsafe { extent(handle, &mut len, state) })?;
        Converter::check_extent(len, datatype)
    });
    io::register(name, Converter { read: read.map(conversion), write: write.map(conversion), extent })
}

fn create_errhandler(function: Option<MPI_File_errhandler_function>) -> Result<Errhandler> {
    let function = function.ok_or_else(|| error!(Arg, "the handler's function is a null pointer"))?;
    // SAFETY: the program registered a function that takes pointers to an `MPI_File` and to a code, and both point
    // to locals.
    let call = move |number, mut code| unsafe {
        function(&mut abi::handle(number), &mut code);
        code
    };
    Ok(Errhandler::User(Owner::File, Box::new(call)))
}

/// The handler runs outside `entry::run`, so that it may throw.
fn call_errhandler(raw: usize, code: i32) -> i32 {
    let check = || OptionalFile::read(raw, "fh").map(drop);
    let result = entry::run("MPI_File_call_errhandler", FileKind::errhandler_source(raw), check);
    if result == abi::MPI_SUCCESS {
        ABI.call_errhandler(&FileKind::errhandler_source(raw), code);
    }
    result
}
