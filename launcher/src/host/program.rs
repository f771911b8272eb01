//! A program made ready to run on this host: its file and its environment.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use nix::sys::stat::Mode;
use nix::unistd::{AccessFlags, access};
use rmpi_control::rank_protocol::{CONTACT_VARIABLE, Contact};

use super::session::{SessionDirectory, preload};
use super::variables;
use crate::plan::{Directory, Plan, Program};
use crate::sys::process::{c_string, c_variable};

const RANK: [&str; 3] = ["RMPI_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK"];
const SIZE: [&str; 3] = ["RMPI_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"];
const LOCAL_RANK: [&str; 3] = ["RMPI_LOCAL_RANK", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK"];
const LOCAL_SIZE: [&str; 3] = ["RMPI_LOCAL_SIZE", "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"];

pub struct Prepared {
    pub path: CString,
    pub argv: Vec<CString>,
    pub directory: CString,
    pub umask: Option<Mode>,
    /// All but the [`rank_variables`].
    pub environment: Vec<CString>,
}

/// The name that `directory` has on this host.
fn enter(directory: &Directory) -> io::Result<PathBuf> {
    let check = |name: &OsString| match fs::metadata(Path::new(name).join(".")) {
        Ok(_) => Ok(name.into()),
        Err(error) => {
            Err(io::Error::other(format!("cannot enter the working directory {}: {error}", name.display())))
        }
    };
    match &directory.named {
        Some(named) => check(named).or_else(|error| check(&directory.resolved).or(Err(error))),
        None => check(&directory.resolved),
    }
}

impl Prepared {
    pub fn new(plan: &Plan, program: &Program, session: &mut SessionDirectory) -> io::Result<Prepared> {
        let directory =
            if program.is_in_session_directory { session.path()? } else { enter(&program.directory)? };
        let mut variables = variables::inherited(&plan.environment);
        variables.retain(|name, _| !program.withheld.contains(name));
        variables.insert("PWD".into(), directory.clone().into());
        // Python holds back what it prints to a pipe, and a crash would lose that.
        variables.entry("PYTHONUNBUFFERED".into()).or_insert("1".into());
        variables.extend(program.variables.iter().cloned());
        for name in [RANK, SIZE, LOCAL_RANK, LOCAL_SIZE].as_flattened().iter().chain([&CONTACT_VARIABLE]) {
            variables.remove(OsStr::new(name));
        }
        program.files.iter().try_for_each(|file| preload(file, &directory).map(drop))?;
        let folders = program.search_path(variables.get(OsStr::new("PATH")).map(|path| &**path));
        let path = match &program.binary {
            Some(binary) => preload(binary, &session.path()?)?,
            None if program.is_in_session_directory => {
                let home = enter(&program.directory).unwrap_or(directory.clone());
                home.join(locate(&program.argv[0], folders.as_ref(), &home)?)
            }
            None => locate(&program.argv[0], folders.as_ref(), &directory)?,
        };
        Ok(Prepared {
            path: c_string(path)?,
            argv: program.argv.iter().map(c_string).collect::<Result<_, _>>()?,
            directory: c_string(directory)?,
            umask: program.umask.map(Mode::from_bits_truncate),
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
