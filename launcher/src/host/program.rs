//! A program made ready to run on this host: its file and its environment.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use nix::unistd::{AccessFlags, access};
use rmpi_control::rank_protocol::{CONTACT_VARIABLE, Contact};

use super::variables;
use crate::plan::{Plan, Program};
use crate::sys::process::{c_string, c_variable};

const RANK: [&str; 3] = ["RMPI_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK"];
const SIZE: [&str; 3] = ["RMPI_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"];
const LOCAL_RANK: [&str; 3] = ["RMPI_LOCAL_RANK", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK"];
const LOCAL_SIZE: [&str; 3] = ["RMPI_LOCAL_SIZE", "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"];

pub struct Prepared {
    pub path: CString,
    pub argv: Vec<CString>,
    pub directory: CString,
    /// All but the [`rank_variables`].
    pub environment: Vec<CString>,
}

impl Prepared {
    pub fn new(plan: &Plan, program: &Program) -> io::Result<Prepared> {
        let directory = Path::new(&program.directory);
        fs::metadata(directory.join(".")).map_err(|error| {
            io::Error::other(format!("cannot enter the working directory {}: {error}", directory.display()))
        })?;
        let mut variables = variables::inherited(&plan.environment);
        variables.extend(program.variables.iter().cloned());
        for name in [RANK, SIZE, LOCAL_RANK, LOCAL_SIZE].as_flattened().iter().chain([&CONTACT_VARIABLE]) {
            variables.remove(OsStr::new(name));
        }
        let path = locate(&program.argv[0], variables.get(OsStr::new("PATH")), directory)?;
        Ok(Prepared {
            path: c_string(path)?,
            argv: program.argv.iter().map(c_string).collect::<Result<_, _>>()?,
            directory: c_string(directory)?,
            environment: variables
                .iter()
                .map(|(name, value)| c_variable(name, value))
                .collect::<Result<_, _>>()?,
        })
    }
}

/// Finds a bare name on the rank's `PATH`, then in its working directory.
pub fn locate(name: &OsStr, path: Option<&OsString>, directory: &Path) -> io::Result<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Ok(name.into());
    }
    let folders = env::split_paths(path.map_or(OsStr::new("/usr/bin:/bin"), |path| path));
    let mut files = folders.chain([".".into()]).map(|folder| directory.join(folder).join(name));
    files.find(|file| access(file, AccessFlags::X_OK).is_ok() && file.is_file()).ok_or_else(|| {
        let cause = format!("no such program on PATH or in {}", directory.display());
        io::Error::new(io::ErrorKind::NotFound, cause)
    })
}

/// The variables that tell a rank its number, and how to reach its agent.
pub fn rank_variables(
    contact: &Contact,
    size: u32,
    local_rank: u32,
    local_size: u32,
) -> io::Result<Vec<CString>> {
    let numbers = [(RANK, contact.index), (SIZE, size), (LOCAL_RANK, local_rank), (LOCAL_SIZE, local_size)];
    let named =
        numbers.into_iter().flat_map(|(names, value)| names.map(|name| c_variable(name, value.to_string())));
    named.chain([c_variable(CONTACT_VARIABLE, contact.to_string())]).collect()
}
