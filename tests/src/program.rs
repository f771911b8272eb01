//! Test programs, built with the compiler wrappers.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Job, installed, repository, run};

/// A built program. Its file lasts as long as this value.
pub struct Program {
    directory: TempDir,
}

impl Program {
    /// Builds `tests/c/NAME.c`.
    #[track_caller]
    pub fn c(name: &str) -> Self {
        Self::build(&repository(&format!("tests/c/{name}.c")), &[])
    }

    /// Builds any C file, or C++ if it ends in `.cpp`, with `flags` added.
    #[track_caller]
    pub fn build(source: &Path, flags: &[&str]) -> Self {
        let is_cxx = source.extension().is_some_and(|extension| extension == "cpp");
        Self::build_with(
            Command::new(installed(if is_cxx { "bin/mpicxx" } else { "bin/mpicc" })),
            source,
            flags,
        )
    }

    /// Builds `source` with another compiler.
    #[track_caller]
    pub fn build_with(mut compiler: Command, source: &Path, flags: &[&str]) -> Self {
        let program = Self { directory: tempfile::tempdir().unwrap() };
        compiler.args(["-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-I"]).arg(repository("tests/c"));
        run(compiler.arg(source).arg("-o").arg(program.path()).args(flags).arg("-lm")).succeeded();
        program
    }

    /// The executable.
    pub fn path(&self) -> PathBuf {
        self.directory.path().join("program")
    }

    /// A job of this program on `ranks` ranks.
    pub fn job(&self, ranks: usize) -> Job<'_> {
        Job::new(self, ranks)
    }
}
