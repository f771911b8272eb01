//! The compiler wrappers, the build systems that look for MPI, and rmpi-info, on an install that has been moved.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rmpi_tests::{Outcome, installed, repository, run, skip};
use tempfile::TempDir;

/// A project with one MPI program, beside a copy of the install.
struct Project {
    directory: TempDir,
    prefix: PathBuf,
}

impl Project {
    fn new(prefix: &str, files: &[(&str, &str)]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let prefix = directory.path().join(prefix);
        run(Command::new("cp").arg("-a").arg(installed("")).arg(&prefix)).succeeded();
        fs::copy(repository("tests/c/environment/profiling.c"), directory.path().join("main.c")).unwrap();
        fs::copy(repository("tests/c/environment/throwing.cpp"), directory.path().join("main.cpp")).unwrap();
        fs::copy(repository("tests/c/check.h"), directory.path().join("check.h")).unwrap();
        for (name, text) in files {
            fs::write(directory.path().join(name), text).unwrap();
        }
        Self { directory, prefix }
    }

    /// Runs a script as a user would, with nothing set up but the install on `PATH` and in `$prefix`.
    fn shell(&self, script: &str) -> Outcome {
        let path = format!("{}/bin:{}", self.prefix.display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.directory).env_remove("LD_LIBRARY_PATH");
        run(shell.env("PATH", path).env("prefix", &self.prefix))
    }
}

fn has(tool: &str) -> bool {
    let found = Command::new(tool).arg("--version").output().is_ok();
    if !found {
        skip(&format!("{tool} is not installed"));
    }
    found
}

#[test]
fn the_wrappers_work_from_an_awkward_path() {
    let project = Project::new("my mpi, v$1", &[]);
    let script = r#"
        mpicc -c main.c -o "a b.o" && mpicc "a b.o" -o linked && mpiexec -n 2 ./linked
        eval "$(mpicc -show main.c '-DUNUSED="a `b` $c"' -o shown)" && ./shown
        eval "cc $(mpicc -showme:compile) main.c -o parts $(mpicc --showme:link)" && ./parts
        ln -s "$prefix/bin/mpicxx" mpicxx && ./mpicxx main.cpp -o cxx && mpirun -n 2 ./cxx
        ldd ./cxx | grep -F "$prefix/lib/libmpi_abi.so.1"
        mpicc -v"#;
    project.shell(&script.replace(" && ", "\n")).succeeded();
    assert!(!project.shell("mpicc -show -c x.c").succeeded().stdout.contains("-lmpi_abi"));
    assert!(
        project.shell("RMPI_CC='ccache clang' mpicc -show").succeeded().stdout.starts_with("ccache clang -I")
    );
    let fortran =
        project.shell(r#"ln -s "$prefix/bin/mpicc" mpif90; OMPI_FC=f95 ./mpif90 -show a.f"#).succeeded();
    assert!(
        fortran.stdout.starts_with("f95 -I") && fortran.stdout.ends_with(" -lmpifort_abi -lmpi_abi\n"),
        "{fortran}"
    );
    project.shell("mpicc -showme:colour").failed_with(&["unknown query -showme:colour"]);
}

#[test]
fn cmake_finds_it() {
    let lists = "cmake_minimum_required(VERSION 3.20)
        project(user C CXX)
        find_package(MPI 5.0 REQUIRED)
        add_executable(c main.c)
        add_executable(cxx main.cpp)
        target_link_libraries(c MPI::MPI_C)
        target_link_libraries(cxx MPI::MPI_CXX)";
    if has("cmake") {
        let script = "cmake -B out .; cmake --build out; rmpirun -n 2 out/c; rmpirun -n 2 out/cxx";
        Project::new("my mpi", &[("CMakeLists.txt", lists)]).shell(script).succeeded();
    }
}

#[test]
fn meson_finds_it() {
    let build =
        "project('user', 'c')\nexecutable('c', 'main.c', dependencies: dependency('mpi', language: 'c'))";
    if has("meson") {
        let script = "meson setup out; meson compile -C out; ldd out/c | grep libmpi_abi; rmpirun -n 2 out/c";
        Project::new("my mpi", &[("meson.build", build)]).shell(script).succeeded();
    }
}

#[test]
fn autoconf_finds_it() {
    let configure = "AC_INIT([user], [1])
        AC_PROG_CC
        AC_CHECK_HEADER([mpi.h], [], [AC_MSG_ERROR([no header])])
        AC_CHECK_FUNC([MPI_Init], [], [AC_MSG_ERROR([no library])])
        AC_OUTPUT\n";
    if has("autoconf") {
        Project::new("my mpi", &[("configure.ac", configure)])
            .shell("autoconf; ./configure CC=mpicc")
            .succeeded();
    }
}

#[test]
fn pkg_config_finds_it() {
    let script = r#"export PKG_CONFIG_PATH="$prefix/lib/pkgconfig"
        eval "cc main.c -o c $(pkg-config --cflags --libs rmpi)"
        rmpirun -n 2 ./c"#;
    if has("pkg-config") {
        Project::new("my mpi", &[]).shell(script).succeeded();
    }
}

/// The words that follow `label` on the line of rmpi-info's report that starts with it.
fn entry<'a>(report: &'a Outcome, label: &str) -> Option<Vec<&'a str>> {
    let mut lines = report.stdout.lines();
    let rest = lines.find_map(|line| line.trim_start().strip_prefix(label)?.strip_prefix(' '))?;
    Some(rest.split_whitespace().collect())
}

#[test]
fn rmpi_info_describes_its_own_install() {
    let project = Project::new("my mpi [1]", &[]);
    let version = env!("CARGO_PKG_VERSION");
    let report = project.shell(r#"ln -s "$prefix/bin/rmpi-info" info; ./info"#).succeeded();
    assert_eq!(entry(&report, "Version").unwrap(), [version]);
    assert_eq!(entry(&report, "Prefix").unwrap().join(" "), project.prefix.to_str().unwrap());
    assert_eq!(entry(&report, "Transports").unwrap(), ["shm", "tcp", "ofi"]);
    assert!(entry(&report, "standard").unwrap().contains(&"libmpi_abi.so.1"), "{report}");

    assert_eq!(project.shell("rmpi-info --version").succeeded().stdout, format!("rmpi-info {version}\n"));
    assert!(project.shell("rmpi-info --help").succeeded().stdout.starts_with("usage: rmpi-info"));
    project.shell("rmpi-info --colour").failed_with(&["unexpected argument --colour"]);
}

#[test]
fn rmpi_info_lists_the_mpich_abi_only_where_it_is_installed() {
    let project = Project::new("my mpi", &[]);
    let report = project.shell("rmpi-info").succeeded();
    assert!(entry(&report, "mpich").unwrap().contains(&"libmpi.so.12"), "{report}");
    assert!(entry(&report, "openmpi").unwrap().contains(&"libmpi.so.40"), "{report}");

    let report = project.shell(r#"rm -r "$prefix/lib/mpich-abi"; rmpi-info"#).succeeded();
    assert!(entry(&report, "mpich").is_none() && entry(&report, "openmpi").is_some(), "{report}");
}

#[test]
fn rmpi_info_shows_the_settings_and_their_effect() {
    let project = Project::new("my mpi", &[]);
    let info = |settings: &str| project.shell(&format!(r#"env -i {settings} "$prefix/bin/rmpi-info""#));

    let report = info("").succeeded();
    assert_eq!(entry(&report, "Transport within a host").unwrap(), ["shm"]);
    assert_eq!(entry(&report, "RMPI_CXX").unwrap(), ["-", "c++"]);
    assert_eq!(entry(&report, "RMPI_IFACE").unwrap(), ["-", "chosen"]);
    assert_eq!(entry(&report, "RMPI_RANK"), None);
    let level = format!("instruction level {}\n", entry(&report, "Instruction level").unwrap()[0]);
    let job = project.shell(r#"mpicc main.c; env -i RMPI_LOG=debug "$prefix/bin/rmpirun" -n 2 ./a.out"#);
    assert!(job.succeeded().stderr.contains(&level), "a rank does not log {level:?}");

    let report = info("RMPI_TRANSPORT=tcp RMPI_SIMD=baseline").succeeded();
    assert_eq!(entry(&report, "Transport within a host").unwrap(), ["tcp"]);
    assert_eq!(entry(&report, "Instruction level").unwrap(), ["baseline"]);
    assert_eq!(entry(&report, "RMPI_TRANSPORT").unwrap(), ["tcp", "auto"]);

    info("RMPI_SIMD=avx3").failed_with(&["RMPI_SIMD is \"avx3\""]);
    info("RMPI_CHECK=maybe").failed_with(&["RMPI_CHECK is \"maybe\""]);
}
