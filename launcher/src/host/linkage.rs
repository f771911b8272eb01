//! Noticing a program that links another MPI, which would run as many jobs of one rank.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::process::Command;

use elf::abi::{DT_NEEDED, SHT_DYNAMIC};
use elf::{ElfStream, endian::NativeEndian};

use crate::plan::MPICH_FOLDER;

/// The names of MPI libraries, up to their versions.
const MPI_LIBRARIES: [&str; 4] = ["libmpi.so.", "libmpich.so.", "libmpifort.so.", "libmpichfort.so."];
const MPICH_VERSION: &str = ".so.12";

/// The program's loader, if that is glibc's and the program does not link rmpi itself.
fn loader(program: &Path) -> Option<String> {
    let file = program.is_file().then(|| File::open(program).ok())??;
    let mut elf = ElfStream::<NativeEndian, _>::open_stream(file).ok()?;
    let section = elf.section_headers().iter().find(|section| section.sh_type == SHT_DYNAMIC)?;
    let table = *elf.section_headers().get(section.sh_link as usize)?;
    let needed = elf.dynamic().ok()??.iter().filter(|entry| entry.d_tag == DT_NEEDED);
    let offsets: Vec<_> = needed.map(|entry| entry.d_val() as usize).collect();
    let strings = elf.section_data_as_strtab(&table).ok()?;
    if offsets.into_iter().any(|at| strings.get(at).is_ok_and(|name| name.starts_with("libmpi_abi.so"))) {
        return None;
    }
    let section = *elf.section_header_by_name(".interp").ok()??;
    let path = str::from_utf8(elf.section_data(&section).ok()?.0).ok()?.trim_end_matches('\0');
    // Another loader would run the program in place of listing its libraries.
    path.contains("/ld-linux").then(|| path.into())
}

/// What to tell the user about `program`, if it or one of its libraries links another MPI.
pub fn foreign_mpi(
    program: &Path,
    directory: &Path,
    variables: &BTreeMap<OsString, OsString>,
) -> Option<String> {
    let program = directory.join(program);
    let mut list = Command::new(loader(&program)?);
    // The loader takes `$ORIGIN` from the path as it is given.
    list.arg(program.canonicalize().ok()?).current_dir(directory);
    let list = list.env_clear().envs(variables).env("LD_TRACE_LOADED_OBJECTS", "1").output().ok()?.stdout;
    let list = String::from_utf8_lossy(&list);
    let (library, _) =
        list.lines().filter_map(|line| line.trim().split_once(" => ")).find(|(name, path)| {
            MPI_LIBRARIES.iter().any(|stem| name.starts_with(stem)) && !path.contains(MPICH_FOLDER)
        })?;
    Some(if !library.ends_with(MPICH_VERSION) {
        format!(
            "links another MPI ({library}), which --mpich-abi cannot replace. Rebuild it with rmpi's mpicc."
        )
    } else if list.contains(MPICH_FOLDER) {
        format!("links MPICH's {library}, which this install of rmpi lacks. Install it again, with Fortran.")
    } else {
        format!("links MPICH ({library}). To run it on rmpi, add --mpich-abi.")
    })
}
