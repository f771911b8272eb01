//! One program of a job.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Component, Path};
use std::{env, fs, io};

use rmpi_control::variables::{WITH_FT, is_on};
use serde::{Deserialize, Serialize};

use super::{Environment, Variables};
use crate::redirect;

/// The variable that chooses among the builds in mpi4py's wheel.
pub const MPI4PY_ABI: &str = "MPI4PY_MPIABI";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    /// Its name, then its arguments.
    pub argv: Vec<OsString>,
    /// Folders in which to look for it before those of `PATH`.
    pub path: Option<OsString>,
    pub directory: Directory,
    /// Whether it is found in `directory`, but runs in a temporary one.
    pub is_in_session_directory: bool,
    pub umask: Option<u32>,
    /// Whether its name, as it sees it, ends with its rank.
    pub has_rank_in_name: bool,
    /// Set on every host, over the plan's environment. Later ones win.
    pub variables: Variables,
    /// The variables of the plan's environment that it does not get.
    pub withheld: Vec<OsString>,
    /// Its own file, if the hosts are not to look for that.
    pub binary: Option<PreloadedFile>,
    /// Files for its working directory.
    pub files: Vec<PreloadedFile>,
    /// Its `MPI_APPNUM`, if that is not its place among the programs.
    pub appnum: Option<u32>,
}

impl Program {
    /// A program that runs in the `wanted` directory, or else the current one. It gets `variables`, and those that make
    /// it load rmpi in place of another MPI.
    pub fn new(
        argv: Vec<OsString>,
        mut variables: Variables,
        wanted: Option<&Path>,
        environment: &Environment,
    ) -> Result<Program, String> {
        let value = |name: &str| environment.get_under(&variables, name);
        let mut added = redirect::variables(|name| value(name).map(Into::into))?;
        // mpi4py's wheel has fault tolerance only in its build for Open MPI.
        if is_on(WITH_FT, value(WITH_FT))?
            && value(MPI4PY_ABI).is_none()
            && redirect::offers_openmpi(value(redirect::SWITCH))
        {
            added.push((MPI4PY_ABI.into(), "openmpi".into()));
        }
        variables.extend(added);
        Ok(Program {
            argv,
            path: None,
            directory: directory(wanted, environment.get("PWD"))
                .map_err(|error| format!("cannot find the working directory: {error}"))?,
            is_in_session_directory: false,
            umask: None,
            has_rank_in_name: false,
            variables,
            withheld: vec![],
            binary: None,
            files: vec![],
            appnum: None,
        })
    }

    /// The folders in which to look for it, given its `PATH`.
    pub fn search_path(&self, variable: Option<&OsStr>) -> Option<OsString> {
        let parts = Vec::from_iter(self.path.as_deref().into_iter().chain(variable));
        (!parts.is_empty()).then(|| parts.join(":".as_ref()))
    }
}

/// A working directory. Behind a symbolic link it has two names, of which another host may have only one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Directory {
    /// The name by which the user has entered it, if that is not the other.
    pub named: Option<OsString>,
    pub resolved: OsString,
}

/// A file that is copied from the launcher's host to those of the ranks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PreloadedFile {
    pub name: OsString,
    pub mode: u32,
    pub bytes: Vec<u8>,
}

/// The `wanted` directory, or else the current one. `known_as` is the value of `PWD`.
fn directory(wanted: Option<&Path>, known_as: Option<&OsStr>) -> io::Result<Directory> {
    let resolved = wanted.map_or_else(env::current_dir, path::absolute)?;
    let is_current = |path: &&Path| {
        let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        path.is_absolute()
            && !path.components().any(|part| part == Component::ParentDir)
            && identity(path).is_some_and(|file| Some(file) == identity(".".as_ref()))
    };
    let start = known_as.map(Path::new).filter(|path| *path != resolved).filter(is_current);
    let named = start.map(|start| Iterator::collect(start.join(wanted.unwrap_or(".".as_ref())).components()));
    Ok(Directory {
        named: named.filter(|named| *named != resolved).map(path::PathBuf::into),
        resolved: resolved.into(),
    })
}
