//! Noticing a program that links another MPI, which would run as many jobs of one rank.

use std::ffi::OsStr;
use std::fs::File;
use std::path::Path;

use elf::abi::{DT_NEEDED, DT_RPATH, DT_RUNPATH, SHT_DYNAMIC};
use elf::{ElfStream, endian::NativeEndian};

use crate::plan::MPICH_FOLDER;

/// The libraries that a program needs, and the folders that it names for them.
fn dynamic_strings(program: &Path) -> Option<Vec<String>> {
    let file = program.is_file().then(|| File::open(program).ok())??;
    let mut elf = ElfStream::<NativeEndian, _>::open_stream(file).ok()?;
    let section = elf.section_headers().iter().find(|section| section.sh_type == SHT_DYNAMIC)?;
    let table = *elf.section_headers().get(section.sh_link as usize)?;
    let entries =
        elf.dynamic().ok()??.iter().filter(|entry| [DT_NEEDED, DT_RPATH, DT_RUNPATH].contains(&entry.d_tag));
    let offsets: Vec<_> = entries.map(|entry| entry.d_val() as usize).collect();
    let strings = elf.section_data_as_strtab(&table).ok()?;
    offsets.into_iter().map(|offset| strings.get(offset).ok().map(str::to_owned)).collect()
}

/// What to tell the user about `program`, if it links another MPI. `search` is its `LD_LIBRARY_PATH`.
pub fn foreign_mpi(program: &Path, search: Option<&OsStr>) -> Option<String> {
    let strings = dynamic_strings(program)?;
    let library =
        strings.iter().find(|name| name.starts_with("libmpi.so.") || name.starts_with("libmpich.so."))?;
    let mut folders = strings.iter().map(Into::into).chain(search.map(OsStr::to_string_lossy));
    if !["libmpi.so.12", "libmpich.so.12"].contains(&library.as_str()) {
        Some(format!(
            "links another MPI ({library}), which --mpich-abi cannot replace. Rebuild it with rmpi's mpicc."
        ))
    } else if folders.any(|folders| folders.contains(MPICH_FOLDER)) {
        None
    } else {
        Some(format!("links MPICH ({library}). To run it on rmpi, add --mpich-abi."))
    }
}
