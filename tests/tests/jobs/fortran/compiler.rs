//! Builds Fortran programs for each ABI.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rmpi_tests::{Program, installed, peer_package, repository, skip};
use tempfile::TempDir;

/// Callbacks ignore some arguments, and programs ignore most of `mpif.h`.
const FLAGS: [&str; 2] = ["-Wno-unused-dummy-argument", "-Wno-unused-parameter"];

/// In the order of the columns of `constants.txt`.
#[derive(Clone, Copy, PartialEq)]
pub enum Abi {
    Standard,
    Mpich,
    OpenMpi,
}

impl Abi {
    /// For another MPI's ABI, the name of its folders.
    fn peer(self) -> Option<&'static str> {
        [None, Some("mpich"), Some("openmpi")][self as usize]
    }

    /// The libraries that a Fortran program links. The one with the procedures is the last but one.
    pub fn libraries(self) -> Vec<PathBuf> {
        let (folder, names): (_, &[_]) = match self {
            Self::Standard => ("lib", &["libmpifort_abi.so.1", "libmpi_abi.so.1"]),
            Self::Mpich => ("lib/mpich-abi", &["libmpifort.so.12", "libmpi.so.12"]),
            Self::OpenMpi => (
                "lib/openmpi-abi",
                &[
                    "libmpi_usempif08.so.40",
                    "libmpi_usempi_ignore_tkr.so.40",
                    "libmpi_mpifh.so.40",
                    "libmpi.so.40",
                ],
            ),
        };
        names.iter().map(|name| installed(folder).join(name)).collect()
    }
}

/// The compilers of one ABI. For MPICH's and Open MPI's, Fortran has only `mpif.h`.
pub struct Compiler {
    pub abi: Abi,
    /// Holds the modules that programs define, and the constants of a peer's `mpif.h`.
    folder: TempDir,
}

impl Compiler {
    /// Reports the test as skipped if there is none.
    pub fn new(abi: Abi) -> Option<Self> {
        if !installed("bin/mpifort").exists() {
            skip("gfortran is not installed");
            return None;
        }
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("constants.h"), constants(abi)).unwrap();
        Some(Self { abi, folder })
    }

    /// The flag of `tests/fortran/binding.h` for each interface that there is.
    pub fn bindings(&self) -> &'static [&'static str] {
        if self.abi == Abi::Standard { &["-DINCLUDED", "-DMODERN"] } else { &["-DINCLUDED"] }
    }

    /// Builds a file, by its path from `tests/fortran`.
    #[track_caller]
    pub fn fortran(&self, name: &str, flags: &[&str]) -> Program {
        let mut compiler = Command::new(installed("bin/mpifort"));
        if let Some(peer) = self.abi.peer() {
            compiler = Command::new("gfortran");
            compiler.args(["-fallow-argument-mismatch", "-I"]).arg(repository("tests/fortran").join(peer));
        }
        compiler.arg("-J").arg(self.folder.path()).arg("-I").arg(self.folder.path()).args(FLAGS);
        // Without interfaces, gfortran warns of buffers that differ in type.
        compiler.args(flags.contains(&"-DINCLUDED").then_some("-w"));
        self.build(compiler, name, flags)
    }

    /// Builds the C file `tests/fortran/NAME`, or reports the test as skipped if there is no `mpi.h`.
    #[track_caller]
    pub fn c(&self, name: &str, flags: &[&str]) -> Option<Program> {
        let mut compiler = Command::new(installed("bin/mpicc"));
        if let Some(peer) = self.abi.peer() {
            compiler = Command::new("cc");
            compiler.arg("-isystem").arg(peer_package(peer)?.join("include"));
        }
        Some(self.build(compiler, name, flags))
    }

    #[track_caller]
    fn build(&self, compiler: Command, name: &str, flags: &[&str]) -> Program {
        let libraries = if self.abi == Abi::Standard { Vec::new() } else { self.abi.libraries() };
        let mut flags = flags.to_vec();
        flags.extend(libraries.iter().map(|path| path.to_str().unwrap()));
        if let Some(library) = libraries.first() {
            flags.extend(["-Xlinker", "-rpath", "-Xlinker", library.parent().unwrap().to_str().unwrap()]);
        }
        Program::build_with(compiler, &repository("tests/fortran").join(name), &flags)
    }
}

/// The declarations that the peers' `mpif.h` have alike, apart from the values.
fn constants(abi: Abi) -> String {
    let mut code = String::from(
        "integer, parameter :: MPI_ADDRESS_KIND = 8\n\
         double precision, external :: MPI_Wtick\n\
         integer(8), external :: MPI_Aint_add, MPI_Aint_diff\n\
         external :: MPI_NULL_DELETE_FN\n",
    );
    let table = fs::read_to_string(repository("bindings/c/api/constants.txt")).unwrap();
    for row in table.lines().filter(|line| line.starts_with("MPI_") && !line.starts_with("MPI_T_")) {
        let fields: Vec<_> = row.split_whitespace().collect();
        let (name, text) = (fields[0], fields[2 + abi as usize].rsplit('=').next().unwrap());
        let value = text.strip_prefix("0x").map_or(text.parse(), |hex| i64::from_str_radix(hex, 16));
        let Some(value) = value.ok().filter(|_| !fields[1].ends_with('*')) else { continue };
        let is_key =
            name == "MPI_TAG_UB" || ["MPI_WIN_BASE", "MPI_WIN_SIZE", "MPI_WIN_DISP_UNIT"].contains(&name);
        // Fortran counts the fields of a status from 1, and MPICH adds 1 to its predefined keys.
        let is_field = ["MPI_F_SOURCE", "MPI_F_TAG", "MPI_F_ERROR"].contains(&name);
        let value = value as i32 + i32::from(is_field || is_key && abi == Abi::Mpich);
        code += &format!("integer, parameter :: {} = {value}\n", name.replace("MPI_F_", "MPI_"));
    }
    code
}
