//! Writes the Mandelbrot set to one HDF5 file, with each rank's rows in a collective write. HDF5 is a C library, and
//! gets a communicator that Rust has made.
//!
//! It needs a parallel HDF5 of version 1.10 or later, built for rmpi, MPICH or Open MPI:
//!
//!     export LIBRARY_PATH=$HDF5/lib LD_LIBRARY_PATH=$HDF5/lib
//!     cargo build --release -p rmpi-examples --features hdf5 --example hdf5
//!     rmpirun -n 4 target/release/examples/hdf5 FILE [SIDE]

use std::error::Error;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStringExt;
use std::ptr::null;

use rmpi::{Comm, op};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// `hid_t`.
type Id = i64;
/// `MPI_Comm` and `MPI_Info`. Each ABI passes its handles in a register, so this serves for all.
type Handle = usize;

const H5P_DEFAULT: Id = 0;
const H5F_ACC_TRUNC: c_uint = 2;
const H5S_SELECT_SET: c_int = 0;
const H5FD_MPIO_COLLECTIVE: c_int = 1;

#[link(name = "hdf5")]
unsafe extern "C" {
    static mut H5P_CLS_FILE_ACCESS_ID_g: Id;
    static mut H5P_CLS_DATASET_XFER_ID_g: Id;
    static mut H5T_NATIVE_UINT8_g: Id;

    fn H5open() -> c_int;
    fn H5Idec_ref(object: Id) -> c_int;
    fn H5Pcreate(class: Id) -> Id;
    fn H5Pset_fapl_mpio(list: Id, comm: Handle, info: Handle) -> c_int;
    fn H5Pset_dxpl_mpio(list: Id, mode: c_int) -> c_int;
    fn H5Fcreate(name: *const c_char, flags: c_uint, creation: Id, access: Id) -> Id;
    fn H5Screate_simple(rank: c_int, shape: *const u64, limits: *const u64) -> Id;
    fn H5Sselect_hyperslab(
        space: Id,
        op: c_int,
        start: *const u64,
        stride: *const u64,
        count: *const u64,
        block: *const u64,
    ) -> c_int;
    fn H5Dcreate2(
        file: Id,
        name: *const c_char,
        datatype: Id,
        space: Id,
        link: Id,
        creation: Id,
        access: Id,
    ) -> Id;
    fn H5Dwrite(dataset: Id, datatype: Id, memory: Id, file: Id, transfer: Id, data: *const c_void) -> c_int;
}

/// A negative result is a failure, whose cause HDF5 has printed.
fn checked(result: impl Into<Id>) -> Result<Id> {
    Some(result.into()).filter(|&id| id >= 0).ok_or_else(|| "a call of HDF5 has failed".into())
}

/// Writes `rows` of a square image, from row `first` on. All ranks call this.
fn write(comm: &Comm, path: &CStr, side: usize, first: usize, rows: &[u8]) -> Result<()> {
    let (whole, start, mine) =
        ([side as u64; 2], [first as u64, 0], [(rows.len() / side) as u64, side as u64]);
    // SAFETY: these are HDF5's signatures, each array has two dimensions, and `rows` has the bytes that `mine` counts.
    unsafe {
        checked(H5open())?;
        let (access, transfer) =
            (checked(H5Pcreate(H5P_CLS_FILE_ACCESS_ID_g))?, checked(H5Pcreate(H5P_CLS_DATASET_XFER_ID_g))?);
        checked(H5Pset_fapl_mpio(access, comm.as_raw()?, rmpi::raw_info_null()?))?;
        checked(H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE))?;

        let file = checked(H5Fcreate(path.as_ptr(), H5F_ACC_TRUNC, H5P_DEFAULT, access))?;
        let in_file = checked(H5Screate_simple(2, whole.as_ptr(), null()))?;
        let in_memory = checked(H5Screate_simple(2, mine.as_ptr(), null()))?;
        let (name, byte) = (c"steps".as_ptr(), H5T_NATIVE_UINT8_g);
        let dataset = checked(H5Dcreate2(file, name, byte, in_file, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT))?;
        checked(H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start.as_ptr(), null(), mine.as_ptr(), null()))?;
        checked(H5Dwrite(dataset, byte, in_memory, in_file, transfer, rows.as_ptr().cast()))?;

        for object in [dataset, in_memory, in_file, transfer, access, file] {
            checked(H5Idec_ref(object))?;
        }
    }
    Ok(())
}

/// For how many steps the point's orbit stays within 2 of the origin, up to 255.
fn steps(re: f64, im: f64) -> u8 {
    let (mut x, mut y, mut steps) = (0.0, 0.0, 0);
    while steps < u8::MAX && x * x + y * y <= 4.0 {
        (x, y, steps) = (x * x - y * y + re, 2.0 * x * y + im, steps + 1);
    }
    steps
}

fn main() -> Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    let path = CString::new(arguments.next().ok_or("usage: hdf5 FILE [SIDE]")?.into_vec())?;
    let side =
        arguments.next().map_or(Some(1000), |side| side.to_str()?.parse().ok().filter(|&side| side > 0));
    let side: usize = side.ok_or("SIDE must be a positive number")?;

    let comm = rmpi::init()?.world().duplicate()?;
    let [first, end] = [comm.rank(), comm.rank() + 1].map(|rank| rank * side / comm.size());
    let scaled = |at: usize| 3.0 * at as f64 / side as f64;
    let rows = Vec::from_iter(
        (first * side..end * side).map(|at| steps(scaled(at % side) - 2.0, scaled(at / side) - 1.5)),
    );
    write(&comm, &path, side, first, &rows)?;

    let inside = rows.iter().filter(|&&steps| steps == u8::MAX).count();
    if let Some(inside) = comm.reduce(inside, op::Sum, 0)? {
        println!("{inside} points are in the set.");
    }
    Ok(())
}
