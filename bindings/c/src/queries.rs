//! The chapter on the ABI: its version, its sizes, and handles as integers.

use rmpi_rt::base::info::Info;
use rmpi_rt::{Result, ensure, error};

use crate::abi;
use crate::kind::{self, Pointer, handle, lookup};
use crate::objects::Datatype;

entry_points!("queries");

fn sizes() -> Result<Info> {
    let info = Info::new();
    info.set("mpi_aint_size", size_of::<kind::MPI_Aint>().to_string())?;
    info.set("mpi_count_size", size_of::<kind::MPI_Count>().to_string())?;
    info.set("mpi_offset_size", size_of::<kind::MPI_Offset>().to_string())?;
    Ok(info)
}

fn fortran_info() -> Result<Info> {
    let info = Info::new();
    for &(name, value) in abi::DATATYPE_VALUES {
        let (name, datatype) = (name.to_ascii_lowercase(), lookup::<Datatype>(handle(value), ""));
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let sized = stem != name && ["mpi_logical", "mpi_integer", "mpi_real", "mpi_complex"].contains(&stem);
        if ["mpi_logical", "mpi_integer", "mpi_real", "mpi_double_precision"].contains(&name.as_str()) {
            info.set(name + "_size", datatype?.datatype().size().to_string())?;
        } else if sized || name == "mpi_double_complex" {
            info.set(name + "_supported", datatype.is_ok().to_string())?;
        }
    }
    Ok(info)
}

fn booleans(size: usize, yes: Pointer, no: Pointer) -> Result<bool> {
    ensure!([1, 2, 4, 8, 16].contains(&size), Arg, "logical_size is {size}, not 1, 2, 4, 8 or 16");
    ensure!(!yes.is_null() && !no.is_null(), Arg, "logical_true or logical_false is a null pointer");
    let lowest = if cfg!(target_endian = "little") { 0 } else { size - 1 };
    // SAFETY: neither pointer is null, so MPI requires the program to have `size` writable bytes at each, and
    // `lowest` is below `size`.
    unsafe {
        no.write_bytes(0, size);
        yes.write_bytes(0, size);
        yes.add(lowest).write(1);
    }
    Ok(true)
}

fn fortran_types_are_fixed() -> Result<()> {
    Err(error!(
        Abi,
        "the Fortran types are fixed at gfortran's defaults. MPI_Abi_get_fortran_info lists them"
    ))
}

/// A status has the same layout in Fortran as in C.
fn copy_status(from: Pointer, to: Pointer) -> Result<()> {
    let is_status = |pointer: Pointer| !pointer.is_null() && pointer as isize != abi::MPI_STATUS_IGNORE;
    ensure!(is_status(from) && is_status(to), Arg, "a status is a null pointer or MPI_STATUS_IGNORE");
    // SAFETY: neither pointer is null or the sentinel, so MPI requires the program to have a status at each, and
    // `copy_from` allows them to overlap.
    unsafe { to.copy_from(from, size_of::<abi::Status>()) };
    Ok(())
}
